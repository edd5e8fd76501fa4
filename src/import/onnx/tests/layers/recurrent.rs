//! Layers that carry a state.

use super::*;

#[test]
fn layers_agree_with_onnx_runtime_in_each_direction_and_with_lengths() {
    check(
        onnx("RNN", 21)
            .attr("hidden_size", 1)
            .attr("direction", "reverse")
            .attr("activations", ["Affine"])
            .attr("activation_alpha", [0.5])
            .attr("activation_beta", [0.25]),
        [wave([2, 2, 2], 5), wave([1, 1, 2], 3), wave([1, 1, 1], 7), absent(), tensor([2], [1, 2])],
        [tensor([2, 1, 2, 1], [0.44531f32, 0.16406, 0.0, 0.0]), tensor([1, 2, 1], [0.44531f32, 0.16406])],
    );
    check(
        onnx("GRU", 21).attr("hidden_size", 2),
        [wave([2, 1, 2], 5), wave([1, 6, 2], 3), wave([1, 6, 2], 7), wave([1, 12], 2), absent(), wave([1, 1, 2], 4)],
        [tensor([2, 1, 1, 2], [-0.4786f32, -0.035564, -0.39288, 0.74134]), tensor([1, 1, 2], [-0.39288f32, 0.74134])],
    );
    check(
        onnx("GRU", 21).attr("hidden_size", 2).attr("linear_before_reset", 1).attr("clip", 0.5),
        [wave([2, 1, 2], 5), wave([1, 6, 2], 3), wave([1, 6, 2], 7), wave([1, 12], 2), absent(), wave([1, 1, 2], 4)],
        [tensor([2, 1, 1, 2], [-0.35775f32, 0.0012019, -0.2692, 0.2881]), tensor([1, 1, 2], [-0.2692f32, 0.2881])],
    );
    check(
        onnx("LSTM", 21).attr("hidden_size", 1).attr("direction", "bidirectional"),
        [
            wave([2, 2, 2], 5),
            wave([2, 4, 2], 3),
            wave([2, 4, 1], 7),
            wave([2, 8], 2),
            tensor([2], [2, 0]),
            wave([2, 2, 1], 4),
            wave([2, 2, 1], 6),
            wave([2, 3], 9),
        ],
        [
            tensor([2, 2, 2, 1], [-0.2683f32, 0.0, 0.19754, 0.0, -0.34566, 0.0, 0.19626, 0.0]),
            tensor([2, 2, 1], [-0.34566f32, 0.0, 0.19754, 0.0]),
            tensor([2, 2, 1], [-0.95722f32, 0.0, 1.2452, 0.0]),
        ],
    );
    check(
        onnx("LSTM", 21).attr("hidden_size", 1).attr("input_forget", 1),
        [wave([2, 1, 2], 5), wave([1, 4, 2], 3), wave([1, 4, 1], 7)],
        [
            tensor([2, 1, 1, 1], [0.085818f32, 0.0028765]),
            tensor([1, 1, 1], [0.0028765f32]),
            tensor([1, 1, 1], [0.0069095f32]),
        ],
    );
    check(
        microsoft("DynamicQuantizeLSTM").attr("hidden_size", 1),
        [
            wave([2, 1, 2], 5),
            signed([1, 2, 4], 7),
            signed([1, 1, 4], 9),
            absent(),
            absent(),
            absent(),
            absent(),
            absent(),
            tensor([1], [0.02f32]),
            tensor([1], [1i8]),
            tensor([1], [0.03f32]),
            tensor([1], [0i8]),
        ],
        [
            tensor([2, 1, 1, 1], [-0.064658f32, -0.094926]),
            tensor([1, 1, 1], [-0.094926f32]),
            tensor([1, 1, 1], [-0.26723f32]),
        ],
    );
}

#[test]
fn layers_with_a_state_go_on_from_it() {
    check(
        onnx("LinearAttention", 29).attr("q_num_heads", 2).attr("kv_num_heads", 1),
        [
            wave([1, 2, 4], 5),
            wave([1, 2, 2], 3),
            wave([1, 2, 1], 7),
            wave([1, 1, 2, 1], 2),
            wave([1, 2, 2], 4),
            wave([1, 2, 1], 6),
        ],
        [
            tensor([1, 2, 2], [0.30612f32, -0.012731, -0.11042, -0.32091]),
            tensor([1, 1, 2, 1], [-0.99307f32, -1.0785]),
            tensor([1, 2, 1, 2, 1], [-0.69267f32, -0.47419, -0.99307, -1.0785]),
        ],
    );
    check(
        onnx("CausalConvWithState", 29).attr("dilation", 2).attr("activation", "silu"),
        [wave([1, 2, 1], 5), wave([2, 1, 2], 3), wave([2], 7), wave([1, 2, 2], 2)],
        [tensor([1, 2, 1], [-0.037537f32, 0.13086]), tensor([1, 2, 2], [-0.375f32, -0.625, 0.125, 0.0])],
    );
}

#[test]
fn a_sequence_of_no_steps_keeps_the_first_state() {
    let inputs = [wave([0, 2, 3], 1), wave([1, 1, 3], 1), wave([1, 1, 1], 1), absent(), absent(), wave([1, 2, 1], 1)];
    check(onnx("RNN", 22), inputs, [wave([0, 1, 2, 1], 1), wave([1, 2, 1], 1)]);
}

#[test]
fn parts_that_do_not_fit_are_refused() {
    let with = |bias, lengths| [wave([2, 1, 3], 1), wave([1, 1, 3], 1), wave([1, 1, 1], 1), bias, lengths];
    refuse(onnx("RNN", 22), with(absent(), tensor([1], [3])), "from 0 to the input's length");
    refuse(onnx("RNN", 22), with(wave([1, 4], 1), absent()), "B must have the shape [1, 2]");
    refuse(onnx("GRU", 22), with(absent(), absent()), "W must have the shape [1, 3, 3]");
    refuse(onnx("RNN", 22).attr("activations", ["Sine"]), with(absent(), absent()), "\"Sine\" is not supported");
}
