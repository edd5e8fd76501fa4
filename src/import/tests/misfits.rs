//! Operands that don't fit are refused however little is known before the run, even where they could broadcast.

use crate::builder::{Builder, Value};
use crate::graph::Fact;
use crate::tensor::{DType, Tensor};
use crate::testing::optimize;
use crate::testing::{Case, onnx, random, run, tensor, tensorflow};

#[track_caller]
fn assert_refused(case: Case, inputs: &[Tensor], phrase: &str) {
    let sizes_open = |tensor: &Tensor| Fact::of_rank(tensor.dtype(), tensor.rank());
    let forms: [fn(&Tensor) -> Fact; 2] = [Fact::form_of, sizes_open];
    for [first, others] in forms.into_iter().flat_map(|first| forms.map(|others| [first, others])) {
        let builder = Builder::new();
        let feed = |(at, tensor)| builder.input(if at == 0 { first(tensor) } else { others(tensor) });
        let operands: Vec<Value> = inputs.iter().enumerate().map(feed).collect();
        let graph = case.import(&builder, &operands).and_then(|outputs| builder.finish(&outputs[..1]));
        let result = graph.and_then(|graph| run(&optimize(graph, &defrost_kernels::Team::new(1))?, inputs, 1));
        let error = result.expect_err("it is accepted").to_string();
        assert!(error.contains(phrase), "{error}");
    }
}

fn floats<const N: usize>(shapes: [&[usize]; N]) -> [Tensor; N] {
    shapes.map(|shape| random(shape, 1))
}

#[test]
fn a_parameter_for_each_channel_does_not_broadcast() {
    for (channels, given) in [(1, 3), (3, 1)] {
        let (x, each): (&[usize], &[usize]) = (&[2, channels, channels, channels], &[given]);
        assert_refused(tensorflow("BiasAdd"), &floats([x, each]), "the bias");
        assert_refused(onnx("InstanceNormalization", 18), &floats([x, each, each]), "each channel");
        for case in [onnx("BatchNormalization", 18), tensorflow("FusedBatchNormV3")] {
            assert_refused(case, &floats([x, each, each, each, each]), "each channel");
        }
        assert_refused(onnx("Conv", 18), &floats([x, &[channels, channels, 1, 1], each]), "the bias");
    }
}

#[test]
fn an_operand_that_broadcasts_does_not_make_the_result_larger() {
    assert_refused(onnx("Gemm", 18), &floats([&[2, 3], &[3, 1], &[4]]), "the addend");
    assert_refused(onnx("LayerNormalization", 18), &floats([&[1, 3], &[2, 3]]), "the scale");
    assert_refused(onnx("RMSNormalization", 23), &floats([&[3], &[2, 3]]), "the scale");
    let heads: &[usize] = &[1, 2, 3, 4];
    assert_refused(onnx("Attention", 23), &floats([heads, heads, heads, &[5, 1, 3, 3]]), "the mask");
}

#[test]
fn sizes_that_an_operator_fixes_are_checked() {
    let x = || random([1, 1, 3, 3], 1);
    let ints = |len| tensor([len], vec![1; len]);
    assert_refused(onnx("Conv", 18).attr("kernel_shape", [2, 3]), &[x(), x()], "`kernel_shape`");
    assert_refused(onnx("RNN", 18).attr("hidden_size", 2), &floats([&[1, 1, 3], &[1, 1, 3], &[1, 2, 2]]), "W must");
    assert_refused(onnx("OneHot", 18), &[ints(1), ints(1), ints(3)], "the values");
    assert_refused(tensorflow("Pad"), &[x(), tensor([2, 4], [0; 8])], "the paddings");
    assert_refused(tensorflow("Slice"), &[x(), ints(4), ints(1)], "the sizes");
    assert_refused(tensorflow("StridedSlice"), &[x(), ints(3), ints(2), ints(2)], "the starts");
}

#[test]
fn operands_that_share_a_type_may_not_differ_in_it() {
    let single = random([2], 1);
    let half = single.cast(DType::F16).unwrap();
    for operator in ["GeGLU", "SwiGLU"] {
        assert_refused(onnx(operator, 29), &[half.clone(), single.clone()], "the gate is float16");
    }
    assert_refused(tensorflow("BiasAdd"), &[random([3, 2], 1), half], "the bias is float16");

    let slice = |bounds: [DType; 3]| {
        let bounds = bounds.map(|dtype| tensor([1], [1]).cast(dtype).unwrap());
        [&[single.clone()][..], &bounds].concat()
    };
    assert_refused(tensorflow("StridedSlice"), &slice([DType::I32, DType::I64, DType::I32]), "input 2 is int64");
    assert_refused(tensorflow("StridedSlice"), &slice([DType::I32, DType::I32, DType::I64]), "input 3 is int64");
    assert_refused(tensorflow("StridedSlice"), &slice([DType::F32; 3]), "must be integers");
    assert_refused(tensorflow("Slice"), &slice([DType::F32; 3])[..3], "must be integers");
}

#[test]
fn an_operand_of_size_one_does_not_stretch_to_a_size_that_is_open() {
    let skip = onnx("com.microsoft.SkipLayerNormalization", 1);
    assert_refused(skip, &floats([&[1, 2, 4], &[1, 2, 4], &[1]]), "the scale");
    assert_refused(onnx("com.microsoft.BiasGelu", 1), &floats([&[2, 4], &[1]]), "the bias");
    let [x, cos, sin] = floats([&[1, 1, 3, 4], &[5, 2], &[5, 2]]);
    assert_refused(onnx("com.microsoft.RotaryEmbedding", 1), &[x, tensor([1, 1], [0i64]), cos, sin], "the positions");
    let blocks = onnx("DequantizeLinear", 21).attr("block_size", 2);
    assert_refused(blocks, &[tensor([3, 4], [1i8; 12]), random([1, 2], 1)], "scale");
}

#[test]
fn a_negative_size_reaches_no_shape_rule() {
    let builder = Builder::new();
    let x = builder.input(Fact::new(DType::F32, [2, -1]));
    assert_eq!(x.slice(1, 0, -2).fact().dim(1).known(), None);
}
