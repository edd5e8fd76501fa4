//! Attention, and the other fused parts of transformers.

use super::*;
use crate::testing::random;

#[test]
fn attention_masks_by_flags_position_and_length_and_clears_hidden_rows() {
    check(
        onnx("Attention", 24),
        [
            wave([1, 1, 2, 2], 5),
            wave([1, 1, 3, 2], 3),
            wave([1, 1, 3, 2], 7),
            tensor([2, 2], [true, false, false, false]),
        ],
        [tensor([1, 1, 2, 2], [-0.625f32, 0.25, 0.0, 0.0])],
    );
    check(
        onnx("Attention", 25)
            .attr("q_num_heads", 2)
            .attr("kv_num_heads", 1)
            .attr("is_causal", 1)
            .attr("left_window_size", 1)
            .attr("softcap", 0.5),
        [
            wave([1, 2, 4], 5),
            wave([1, 2, 2], 3),
            wave([1, 2, 1], 7),
            absent(),
            wave([1, 1, 1, 2], 2),
            wave([1, 1, 1, 1], 4),
        ],
        [
            tensor([1, 2, 2], [-0.625f32, -0.625, -0.17336, -0.14023]),
            tensor([1, 1, 3, 2], [-0.625f32, -0.375, -0.625, -0.25, 0.125, 0.5]),
            tensor([1, 1, 3, 1], [-0.625f32, -0.625, 0.25]),
        ],
    );
    check(
        onnx("Attention", 24).attr("is_causal", 1),
        [
            wave([1, 1, 3, 2], 5),
            wave([1, 1, 3, 2], 3),
            wave([1, 1, 3, 1], 7),
            absent(),
            absent(),
            absent(),
            tensor([1], [2i64]),
        ],
        [tensor([1, 1, 3, 1], [0.0f32, -0.625, -0.173])],
    );
}

#[test]
fn rotation_takes_halves_or_neighbours() {
    check(
        onnx("RotaryEmbedding", 23).attr("num_heads", 1).attr("rotary_embedding_dim", 4),
        [wave([1, 1, 6], 5), wave([3, 2], 3), wave([3, 2], 7), tensor([1, 1], [2i64])],
        [tensor([1, 1, 6], [-1.0156f32, -0.4375, 0.078125, 0.76562, -0.25, 0.375])],
    );
    check(
        microsoft("RotaryEmbedding").attr("interleaved", 1),
        [wave([1, 2, 4], 5), tensor([1], [1i64]), wave([3, 2], 3), wave([3, 2], 7)],
        [tensor([1, 2, 4], [-0.078125f32, 0.625, 0.20312, -0.51562, -0.5, 0.14062, -1.125, -0.0625])],
    );
}

#[test]
fn fused_attention_agrees_with_onnx_runtime() {
    check(
        microsoft("Attention").attr("num_heads", 2),
        [wave([1, 3, 2], 5), wave([2, 6], 3), wave([6], 7), tensor([2], [3, 1])],
        [tensor([1, 3, 2], [0.6583f32, -0.48255, 0.64986, -0.47956, 0.64794, -0.48048])],
    );
    check(
        microsoft("MultiHeadAttention").attr("num_heads", 1).attr("unidirectional", 1),
        [
            wave([1, 2, 2], 5),
            wave([1, 2, 2], 3),
            wave([1, 2, 2], 7),
            wave([6], 2),
            tensor([1, 3], [0, 1, 1]),
            absent(),
            wave([1, 1, 1, 2], 4),
            wave([1, 1, 1, 2], 6),
        ],
        [
            tensor([1, 2, 2], [-0.25f32, 0.875, -0.37753, 0.74747]),
            tensor([1, 1, 3, 2], [-0.625f32, -0.125, -0.75, -0.125, 0.0, 0.625]),
            tensor([1, 1, 3, 2], [-0.625f32, 0.125, -0.25, 0.875, -0.625, 0.5]),
        ],
    );
    check(
        microsoft("GroupQueryAttention").attr("num_heads", 1).attr("kv_num_heads", 1).attr("local_window_size", 2),
        [
            wave([2, 1, 8], 5),
            wave([2, 1, 8], 3),
            wave([2, 1, 8], 7),
            wave([2, 1, 3, 8], 2),
            wave([2, 1, 3, 8], 4),
            tensor([2], [2, 1]),
            Tensor::scalar(3),
            absent(),
            absent(),
            absent(),
            absent(),
            wave([1], 1),
        ],
        [tensor(
            [2, 1, 8],
            [
                -0.61876f32,
                -0.11873,
                -0.21967,
                0.28036,
                -0.29303,
                -0.39398,
                0.10606,
                0.0051084,
                0.2745,
                0.027668,
                -0.28636,
                0.24456,
                -0.069465,
                -0.3163,
                0.21462,
                -0.099405,
            ],
        )],
    );
}

#[test]
fn the_fused_parts_of_transformers_agree_with_onnx_runtime() {
    check(
        microsoft("SkipLayerNormalization"),
        [wave([1, 1, 3], 5), wave([1, 1, 3], 3), wave([3], 7), wave([3], 2), wave([3], 4)],
        [
            tensor([1, 1, 3], [0.14047f32, -0.375, -1.3497]),
            tensor([1, 1, 1], [-0.375f32]),
            tensor([1, 1, 1], [0.8165f32]),
            tensor([1, 1, 3], [-1.875f32, -0.375, 1.125]),
        ],
    );
    check(
        microsoft("EmbedLayerNormalization"),
        [
            tensor([1, 2], [2, 0]),
            absent(),
            wave([3, 3], 5),
            wave([2, 3], 3),
            absent(),
            wave([3], 7),
            wave([3], 2),
            tensor([1, 2], [1, 0]),
        ],
        [tensor([1, 2, 3], [-1.1423f32, -0.72673, -0.70432, -0.26292, -0.023268, 0.70261]), tensor([1], [1])],
    );
    check(microsoft("FastGelu"), [wave([1, 3], 5), wave([3], 3)], [tensor([1, 3], [-0.13229f32, -0.10032, 0.57996])]);
    check(
        microsoft("FusedMatMul").attr("transBatchA", 1).attr("alpha", 0.5),
        [wave([2, 2, 1], 5), wave([2, 1, 2], 3)],
        [tensor([2, 2, 2], [0.19531f32, 0.078125, -0.19531, -0.078125, 0.0, 0.0, -0.054688, -0.21875])],
    );
    check(
        microsoft("FusedConv").attr("activation", "LeakyRelu").attr("activation_params", [0.5]),
        [wave([1, 1, 3], 5), wave([1, 1, 2], 3), wave([1], 7), wave([1, 1, 2], 2)],
        [tensor([1, 1, 2], [-0.42969f32, -0.57812])],
    );
}

#[test]
fn what_is_not_honoured_is_refused() {
    let heads = |count| wave([1, count, 2, 2], 1);
    refuse(onnx("Attention", 23), [heads(3), heads(2), heads(2)], "must be a multiple");
    let rotary = microsoft("Attention").attr("num_heads", 1).attr("do_rotary", 1);
    refuse(rotary, [wave([1, 1, 2], 1), wave([2, 6], 1)], "`do_rotary` (true) is not supported");
    let grouped = microsoft("GroupQueryAttention").attr("num_heads", 1).attr("kv_num_heads", 1);
    let x = wave([1, 1, 6], 1);
    refuse(
        grouped,
        [x, absent(), absent(), absent(), absent(), tensor([1], [4]), Tensor::scalar(5)],
        "does not fit the cache",
    );
}

#[test]
fn keys_serve_several_heads_even_if_no_rank_is_known() {
    let inputs = [random([1, 4, 2, 3], 0), random([1, 2, 5, 3], 1), random([1, 2, 5, 3], 2)];
    let grouped = onnx("ai.onnx.preview.FlexAttention", 1).one(inputs.clone()).unwrap();
    assert_close(&grouped, &onnx("Attention", 23).one(inputs).unwrap());
}

#[test]
fn a_layer_without_keys_attends_to_the_cache_that_another_has_extended() {
    let attention = microsoft("GroupQueryAttention").attr("num_heads", 2).attr("kv_num_heads", 1).attr("do_rotary", 1);
    // A prompt, one more token, and several more.
    for (new, total) in [(3, 3), (1, 4), (2, 5)] {
        let attend = |keys: usize, cache: &[Tensor]| {
            let own = [random([1, new, 32], 1), random([1, keys, 16], 2), random([1, keys, 16], 3)];
            let lengths = [tensor([1], [total - 1]), Tensor::scalar(total)];
            let angles = [random([8, 8], 4), random([8, 8], 5)];
            attention.many(3, [&own[..], cache, &lengths, &angles].concat())
        };
        let past = [random([1, 1, total as usize - new, 16], 6), random([1, 1, total as usize - new, 16], 7)];
        let extended = attend(new, &past).unwrap();
        let shared = attend(0, &extended[1..]).unwrap();
        for (got, expected) in shared.iter().zip(&extended) {
            assert_close(got, expected);
        }
        assert!(attend(0, &past).unwrap_err().to_string().contains("does not fit the cache"));
        assert!(attend(new + 1, &past).unwrap_err().to_string().contains("a key for each query"));
    }
}

#[test]
fn a_buffer_is_filled_up_to_its_past_length_and_beams_follow_their_indirection() {
    let attention = || microsoft("MultiHeadAttention").attr("num_heads", 1);
    let inputs = |past: i32, beams: Tensor| {
        let [queries, keys, values] = [5, 3, 7].map(|step| wave([2, 1, 2], step));
        let [past_keys, past_values] = [2, 4].map(|step| wave([2, 1, 4, 2], step));
        [queries, keys, values, absent(), absent(), absent(), past_keys, past_values, tensor([1], [past]), beams]
    };
    let beams = |last: i32| tensor([1, 2, 4], [1, 0, 0, 0, 1, last, 0, 0]);
    check(attention(), inputs(2, absent()), [tensor([2, 1, 2], [-0.33884f32, 0.295, -0.5736, 0.036189])]);
    check(attention(), inputs(2, beams(1)), [tensor([2, 1, 2], [-0.43695f32, 0.19423, -0.5736, 0.036189])]);
    refuse(attention(), inputs(4, absent()), "don't fit the cache");
    refuse(attention(), inputs(2, beams(2)), "a beam that does not exist");
}

/// Asking for the scores makes the importer spell attention out, so that the operator can be held against that.
#[test]
fn the_operator_agrees_with_its_steps_in_single_and_double_precision() {
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..24 {
        let [batch, groups, group, queries, keys] = [2, 2, 3, 9, 80].map(|most| rng.usize(1..=most));
        let attention = onnx("Attention", 25)
            .attr("is_causal", rng.bool())
            .attr("left_window_size", rng.i64(-1..3) * rng.i64(0..2))
            .attr("right_window_size", rng.i64(-1..2));
        let dtype = if rng.u8(..4) == 0 { DType::F64 } else { DType::F32 };
        let shapes = [[batch, groups * group, queries, 5], [batch, groups, keys, 5], [batch, groups, keys, 3]];
        let [q, k, v] = shapes.map(|shape| Some(random(shape, rng.u64(..)).cast(dtype).unwrap()));
        let mask =
            rng.bool().then(|| tensor([queries, keys], (0..queries * keys).map(|_| rng.bool()).collect::<Vec<_>>()));
        let lengths: Vec<i64> = (0..batch).map(|_| rng.i64(0..=keys as i64)).collect();
        let inputs = [q, k, v, mask, None, None, rng.bool().then(|| tensor([batch], lengths))];
        assert_close(&attention.one(inputs.clone()).unwrap(), &attention.many(4, inputs).unwrap()[0]);
    }
}

#[test]
fn a_float16_cache_gives_the_results_of_a_float32_one() {
    let attention = microsoft("GroupQueryAttention").attr("num_heads", 4).attr("kv_num_heads", 2);
    for new in [1, 6] {
        let attend = |dtype: DType| {
            let own = [wave([1, new, 32], 1), wave([1, new, 16], 2), wave([1, new, 16], 3)];
            let floats = own.into_iter().chain([wave([1, 2, 70, 8], 4), wave([1, 2, 70, 8], 5)]);
            let lengths = [tensor([1], [69 + new as i32]), Tensor::scalar(70 + new as i32)];
            attention.many(3, floats.map(|input| input.cast(dtype).unwrap()).chain(lengths)).unwrap()
        };
        for (half, single) in attend(DType::F16).iter().zip(attend(DType::F32)) {
            assert_close(half, &single.cast(DType::F16).unwrap());
        }
    }
}
