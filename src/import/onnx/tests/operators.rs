//! The corners of single operators, with values from ONNX Runtime or the standard's examples.

use super::{assert_fails, empty};
use crate::tensor::{DType, Tensor};
use crate::testing::{Case, assert_close, onnx, random, tensor};

fn ints<const N: usize>(values: [i64; N]) -> Tensor {
    tensor([N], values)
}

fn floats<const N: usize>(values: [f32; N]) -> Tensor {
    tensor([N], values)
}

fn bytes<const N: usize>(values: [u8; N]) -> Tensor {
    tensor([N], values)
}

fn strings<const N: usize>(values: [&str; N]) -> Tensor {
    Tensor::from_strings(&[N], values).unwrap()
}

#[track_caller]
fn check<const N: usize>(case: Case, inputs: [Tensor; N], expected: Tensor) {
    assert_close(&case.one(inputs).unwrap(), &expected);
}

#[test]
fn old_versions_keep_their_meaning() {
    let square = || tensor([2, 2], [1f32, -2.0, 3.0, -4.0]);
    let pair = || floats([1.0, 2.0]);
    let legacy = onnx("Add", 6).attr("broadcast", 1).attr("axis", 0);
    check(legacy, [square(), floats([10.0, 20.0])], tensor([2, 2], [11f32, 8.0, 23.0, 16.0]));
    let image = tensor([1, 2, 2], [-1f32; 4]);
    check(onnx("PRelu", 6), [image.clone(), floats([2.0, 3.0])], tensor([1, 2, 2], [-2f32, -2.0, -3.0, -3.0]));
    check(onnx("PRelu", 7), [image, floats([2.0, 3.0])], tensor([1, 2, 2], [-2f32, -3.0, -2.0, -3.0]));
    check(onnx("Clip", 6).attr("min", 0.0), [floats([-1.0, f32::INFINITY])], floats([0.0, f32::MAX]));
    check(onnx("Slice", 9).attr("starts", [1]).attr("ends", [99]), [square()], tensor([1, 2], [3f32, -4.0]));
    check(onnx("Pad", 2).attr("pads", [1, -1]).attr("value", 7.0), [floats([1.0, 2.0])], floats([7.0, 1.0]));
    check(onnx("Reshape", 1).attr("shape", [-1]), [square()], floats([1.0, -2.0, 3.0, -4.0]));
    let testing = onnx("BatchNormalization", 6).attr("is_test", 1);
    assert_fails(testing.many(5, [square(), pair(), pair(), pair(), pair()]), "output 4 is used");
    check(onnx("Cast", 1).attr("to", "INT64"), [floats([-1.9])], ints([-1]));
    check(onnx("TopK", 1).attr("k", 1).attr("axis", 0), [square()], tensor([1, 2], [3f32, -2.0]));
}

#[test]
fn rare_attributes_and_inputs_are_honoured() {
    let in_double = onnx("GroupNormalization", 21).attr("num_groups", 1).attr("stash_type", DType::F64);
    let close = [tensor([1, 1, 3], [1e6f32, 1e6 + 1.0, 1e6 + 3.0]), floats([1.0]), floats([0.0])];
    check(in_double, close, tensor([1, 1, 3], [-1.06904f32, -0.26726, 1.3363]));
    let selu = onnx("com.microsoft.FusedGemm", 1).attr("activation", "Selu").attr("activation_alpha", 1.5);
    let factors = [tensor([1, 1], [1f32]), tensor([1, 2], [-1f32, 2.0])];
    check(selu.attr("activation_gamma", 2.0), factors, tensor([1, 2], [-1.89636f32, 4.0]));
    let boxes = tensor([1, 2, 4], [0f32, 0.0, 1.0, 1.0, 2.0, 2.0, 3.0, 3.0]);
    let scores = tensor([1, 1, 2], [0.5, f32::NEG_INFINITY]);
    check(onnx("NonMaxSuppression", 11), [boxes, scores, ints([2])], tensor([2, 3], [0i64, 0, 0, 0, 0, 1]));
}

#[test]
fn a_mask_of_one_column_broadcasts_in_opset_23_and_is_padded_later() {
    let inputs = || [random([1, 1, 1, 2], 0), random([1, 1, 2, 2], 1), tensor([1, 1, 2, 1], [3f32, 5.0])];
    let masked = |opset| onnx("Attention", opset).one(inputs().into_iter().chain([tensor([1, 1], [true])])).unwrap();
    assert_close(&masked(23), &onnx("Attention", 23).one(inputs()).unwrap());
    assert_close(&masked(24), &tensor([1, 1, 1, 1], [3f32]));
}

#[test]
fn grouped_queries_have_no_negative_cap() {
    let case = || onnx("com.microsoft.GroupQueryAttention", 1).attr("num_heads", 1).attr("kv_num_heads", 1);
    let inputs = || {
        let tokens = (0..3).map(|seed| Some(random([1, 2, 8], seed)));
        tokens.chain([None, None, Some(tensor([1], [1])), Some(Tensor::scalar(2))])
    };
    assert_close(&case().attr("softcap", -0.1).one(inputs()).unwrap(), &case().one(inputs()).unwrap());
    assert_fails(case().attr("causal", 0).attr("local_window_size", 1).one(inputs()), "needs causal");
}

#[test]
fn what_onnx_runtime_refuses_is_an_error() {
    let some = |shapes: &[&[usize]]| shapes.iter().map(|shape| random(shape, 0)).collect::<Vec<_>>();
    let then = |shapes: &[&[usize]], last: Tensor| [some(shapes), vec![last]].concat();
    let (image, filter): (&[usize], &[usize]) = (&[1, 2, 3], &[2, 2, 1]);
    let heads: &[usize] = &[1, 1, 2, 2];
    let unpool = onnx("MaxUnpool", 22).attr("kernel_shape", [1]).attr("dilations", [2]);
    let boxes = [then(&[&[1, 1, 4], &[1, 1, 1]], ints([1])), vec![floats([2.0])]].concat();
    let resize = vec![floats([1.0]), floats([]), floats([2.0])];
    let imputer = onnx("ai.onnx.ml.Imputer", 1).attr("imputed_value_floats", [1.0, 2.0]);
    for (case, inputs, cause) in [
        (onnx("Softmax", 13), some(&[&[2], &[2]]), "input 1 is not supported"),
        (onnx("Conv", 22).attr("auto_pad", "VALID").attr("pads", [1, 0]), some(&[image, filter]), "exclude"),
        (onnx("Conv", 22), some(&[image, filter, &[1]]), "the bias must"),
        (onnx("DeformConv", 22).attr("auto_pad", "SAME_UPPER"), some(&[image, filter, &[1, 1, 3]]), "`auto_pad`"),
        (onnx("DeformConv", 22), some(&[image, filter, &[1, 1, 2]]), "for each window"),
        (unpool, then(&[&[1, 1, 1]], tensor([1, 1, 1], [0i64])), "`dilations`"),
        (onnx("BatchNormalization", 15), some(&[image, &[1], &[2], &[2], &[2]]), "for each channel"),
        (onnx("InstanceNormalization", 22), some(&[image, &[1], &[1]]), "for each channel"),
        (onnx("LayerNormalization", 17), some(&[&[1, 2], &[3, 2]]), "does not broadcast"),
        (onnx("RMSNormalization", 23), some(&[&[1, 2], &[3, 2]]), "does not broadcast"),
        (onnx("com.microsoft.SkipLayerNormalization", 1), some(&[image, &[2, 2, 3], &[3]]), "does not broadcast"),
        (onnx("Attention", 23).attr("q_num_heads", 2), some(&[heads; 3]), "`q_num_heads` is 2"),
        (onnx("Attention", 23), some(&[heads, heads, heads, &[3, 1, 2, 2]]), "does not broadcast"),
        (onnx("RotaryEmbedding", 23), then(&[heads, &[4, 1], &[4, 1]], tensor([1, 2], [0i64, -1])), "negative"),
        (onnx("RNN", 22).attr("clip", 0.0), some(&[&[1usize, 1, 1] as &[usize]; 3]), "positive"),
        (onnx("NonMaxSuppression", 11), boxes, "from 0 to 1"),
        (onnx("Resize", 19).attr("antialias", 1), resize, "`antialias`"),
        (onnx("Split", 18).attr("num_outputs", 2), some(&[&[4]]), "`num_outputs`"),
        (onnx("NegativeLogLikelihoodLoss", 22), then(&[&[3, 2]], ints([0, 1])), "a label for each"),
        (onnx("StringNormalizer", 10).attr("locale", "tr_TR"), vec![strings(["I"])], "locale"),
        (onnx("ai.onnx.ml.ArrayFeatureExtractor", 1), then(&[&[1, 2]], ints([-1])), "negative"),
        (imputer, some(&[&[1, 1]]), "does not broadcast"),
    ] {
        assert_fails(case.one(inputs), cause);
    }
}

#[test]
fn shapes_at_the_edges() {
    let x = || ints([1, 2, 3]);
    check(onnx("Slice", 13), [x(), ints([-9]), ints([-9]), ints([0]), ints([-1])], ints([1]));
    check(onnx("Flatten", 13).attr("axis", 0), [Tensor::scalar(5)], tensor([1, 1], [5]));
    check(onnx("Flatten", 13), [empty(DType::F32, &[0, 3, 2])], empty(DType::F32, &[0, 6]));
    check(onnx("Shape", 15).attr("start", -9).attr("end", -1), [empty(DType::F32, &[0, 3, 2])], ints([0, 3]));
    check(onnx("CenterCropPad", 18), [x(), ints([2])], ints([1, 2]));
    check(onnx("CenterCropPad", 18), [x(), ints([6])], ints([0, 1, 2, 3, 0, 0]));
    let padded = onnx("Pad", 18).one([Some(tensor([1, 1], [4])), Some(ints([1, 0])), None, Some(ints([-1]))]);
    assert_eq!(padded.unwrap(), tensor([1, 2], [0, 4]));
    assert_eq!(onnx("Split", 13).many(2, [x(), ints([0, 3])]).unwrap(), [ints([]), x()]);
    assert_eq!(onnx("Split", 18).attr("num_outputs", 2).many(2, [x()]).unwrap(), [ints([1, 2]), ints([3])]);
}

#[test]
fn arithmetic_at_the_edges() {
    check(onnx("Pow", 15), [tensor([2], [4, 9]), floats([0.5, -1.0])], tensor([2], [2, 0]));
    check(onnx("Mod", 13), [ints([7, -7]), ints([-3, 3])], ints([-2, 2]));
    let rows = tensor([2, 2], [1000.0, 1000.0, f32::NEG_INFINITY, f32::NEG_INFINITY]);
    check(onnx("ReduceLogSumExp", 18).attr("keepdims", 0), [rows, ints([1])], floats([1000.6932, f32::NEG_INFINITY]));
    check(onnx("ReduceSumSquare", 18).attr("noop_with_empty_axes", 1), [ints([2, 3]), ints([])], ints([4, 9]));
    let mean = onnx("ScatterElements", 29).attr("reduction", "mean");
    check(mean, [ints([i64::MAX, -1, 5]), ints([0, 1]), ints([i64::MAX, -2])], ints([i64::MAX, -2, 5]));
    let weighted = [tensor([3, 2], [-1f32, -2.0, -3.0, -4.0, -5.0, -6.0]), ints([1, -100, 0]), floats([1.0, 3.0])];
    check(onnx("NegativeLogLikelihoodLoss", 13).attr("ignore_index", -100), weighted, Tensor::scalar(2.75f32));
}

#[test]
fn casts_saturate_round_and_spell() {
    let cast = |dtype| onnx("Cast", 25).attr("to", dtype);
    let narrow = |dtype, values| floats::<3>(values).cast(dtype).unwrap();
    let e4m3 = DType::F8E4M3FN;
    let e8m0 = DType::F8E8M0;
    let large = || floats([1e6, f32::NEG_INFINITY, f32::NAN]);
    check(cast(e4m3), [large()], narrow(e4m3, [448.0, -448.0, f32::NAN]));
    check(cast(e4m3).attr("saturate", 0), [large()], narrow(e4m3, [f32::NAN; 3]));
    for (mode, powers) in [("up", [4.0, 4.0, 4.0]), ("down", [2.0, 2.0, 4.0]), ("nearest", [2.0, 4.0, 4.0])] {
        check(cast(e8m0).attr("round_mode", mode), [floats([2.5, 3.0, 4.0])], narrow(e8m0, powers));
    }
    check(cast(DType::I4), [ints([7, 8, -9])], narrow(DType::I4, [7.0, -8.0, 7.0]));
    let pattern = onnx("BitCast", 26).attr("to", DType::F4E2M1);
    check(pattern, [narrow(DType::I4, [1.0, -1.0, 7.0])], narrow(DType::F4E2M1, [0.5, -6.0, 6.0]));
    check(
        cast(DType::String),
        [floats([0.1, 1e10, f32::NEG_INFINITY, f32::NAN])],
        strings(["0.1", "1e+10", "-INF", "NaN"]),
    );
    check(cast(DType::F32), [strings(["1E2", "+inf"])], floats([100.0, f32::INFINITY]));
}

#[test]
fn codes_pack_and_unpack() {
    let ternary = |operator| onnx(operator, 29).attr("radix", 3).attr("group_size", 5);
    check(onnx("Pack", 29).attr("bits", 3), [bytes([0, 1, 2, 3, 4, 5, 6, 7])], bytes([136, 198, 250]));
    check(onnx("Pack", 29).attr("bits", 5).attr("output_type", DType::U32), [bytes([1, 2, 3])], tensor([1], [3137u32]));
    check(ternary("Pack"), [bytes([0, 1, 2, 0, 1, 1, 2])], bytes([102, 7]));
    check(ternary("Unpack"), [bytes([102, 7]), Tensor::scalar(7i64)], bytes([0, 1, 2, 0, 1, 1, 2]));
    assert_fails(ternary("Unpack").one([bytes([1]), Tensor::scalar(i64::MAX)]), "don't hold");
    assert_fails(ternary("Pack").one([bytes([3])]), "not under 3");
}

#[test]
fn each_row_meets_the_matrices_that_it_chose() {
    let x = tensor([2, 1], [1f32, 2.0]);
    let weights = tensor([3, 1, 1], [10f32, 20.0, 30.0]);
    let choices = tensor([2, 2], [2, 0, 2, 2]);
    check(
        onnx("GroupedMatMul", 29),
        [x.clone(), weights.clone(), choices],
        tensor([2, 2, 1], [30f32, 10.0, 60.0, 60.0]),
    );
    assert_fails(onnx("GroupedMatMul", 29).one([x, weights, tensor([2, 1], [0, -1])]), "out of range");
}

#[test]
fn random_numbers_have_their_distribution() {
    let mean = |tensor: Tensor| tensor.floats().unwrap().iter().sum::<f64>() / tensor.len() as f64;
    let filled = |value: f32| tensor([4000], [value; 4000]);
    for (case, inputs, expected) in [
        (onnx("RandomUniformLike", 22).attr("low", 2.0).attr("high", 3.0), vec![filled(0.0)], 2.5),
        (onnx("RandomNormal", 22).attr("shape", [4000]).attr("mean", -1.0).attr("scale", 0.5), vec![], -1.0),
        (onnx("Bernoulli", 22), vec![filled(0.2)], 0.2),
        (onnx("Multinomial", 22).attr("sample_size", 4000), vec![tensor([1, 2], [0.0, 3f32.ln()])], 0.75),
        (onnx("Dropout", 22), vec![filled(1.0), Tensor::scalar(0.25f32), Tensor::scalar(true)], 1.0),
    ] {
        assert!((mean(case.attr("seed", 1.0).one(inputs).unwrap()) - expected).abs() < 0.04, "{expected}");
    }
}
