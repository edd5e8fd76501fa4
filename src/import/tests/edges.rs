//! The results that docs/limits.md promises where arithmetic overflows or an index is out of range.

use crate::builder::Builder;
use crate::tensor::{DType, Tensor};
use crate::testing::{Case, assert_close, onnx, tensor, tensorflow};

const MIN: i32 = i32::MIN;
const MAX: i32 = i32::MAX;

#[test]
fn integers_wrap() {
    let table: [(&str, &[i32], i32); 14] = [
        ("AddV2", &[MAX, 1], MIN),
        ("Sub", &[MIN, 1], MAX),
        ("Mul", &[MAX, MAX], 1),
        ("Neg", &[MIN], MIN),
        ("Abs", &[MIN], MIN),
        ("Square", &[65_536], 0),
        ("Pow", &[3, 21], 1_870_418_611),
        ("Div", &[MIN, -1], MIN),
        ("FloorDiv", &[MIN, -1], MIN),
        ("FloorMod", &[MIN, -1], 0),
        ("TruncateMod", &[MIN, -1], 0),
        ("LeftShift", &[1, 31], MIN),
        ("LeftShift", &[1, 99], MIN),
        ("RightShift", &[-8, 99], -1),
    ];
    for (operator, operands, expected) in table {
        let result = tensorflow(operator).one(operands.iter().map(|&operand| Tensor::scalar(operand))).unwrap();
        assert_eq!(result.ints().unwrap(), [i64::from(expected)], "{operator} {operands:?}");
    }
    let large = || tensor([1, 2], [MAX, 2]);
    let axis = || Tensor::scalar(1);
    assert_eq!(tensorflow("Sum").one([large(), axis()]).unwrap(), tensor([1], [MIN + 1]));
    assert_eq!(tensorflow("Prod").one([large(), axis()]).unwrap(), tensor([1], [-2]));
    assert_eq!(tensorflow("Cumsum").one([large(), axis()]).unwrap(), tensor([1, 2], [MAX, MIN + 1]));
    assert_eq!(tensorflow("MatMul").one([large(), tensor([2, 1], [2, 1])]).unwrap(), tensor([1, 1], [0]));
    let shifted = onnx("BitShift", 18).attr("direction", "LEFT").one([tensor([2], [1u8, 1]), tensor([2], [7u8, 8])]);
    assert_eq!(shifted.unwrap(), tensor([2], [128u8, 0]));
}

#[test]
fn an_integer_division_by_zero_is_an_error() {
    let operators = ["Div", "FloorDiv", "TruncateDiv", "FloorMod", "TruncateMod"].map(tensorflow);
    for operator in operators.into_iter().chain([onnx("Div", 18), onnx("Mod", 18)]) {
        let error = operator.one([tensor([2], [1i64, 2]), tensor([2], [1i64, 0])]).unwrap_err();
        assert!(error.to_string().contains("division by zero"), "{error}");
    }
    let quotients = tensorflow("RealDiv").one([tensor([2], [-1f32, 0.]), Tensor::scalar(0f32)]).unwrap();
    assert!(matches!(quotients.values(), [f32::NEG_INFINITY, nan] if nan.is_nan()));
}

#[test]
fn floats_out_of_range_have_defined_casts() {
    let floats = tensor([5], [f32::NAN, f32::INFINITY, -1e30, 300.7, -1.9]);
    let cast = |case: Case| case.one([floats.clone()]).unwrap().ints().unwrap();
    let alike: [(DType, [i64; 5]); 4] = [
        (DType::I32, [0, MAX.into(), MIN.into(), 300, -1]),
        (DType::I64, [0, i64::MAX, i64::MIN, 300, -1]),
        (DType::U64, [0, u64::MAX as i64, 0, 300, 0]),
        (DType::Bool, [1; 5]),
    ];
    for (dtype, expected) in alike {
        assert_eq!(cast(tensorflow("Cast").attr("DstT", dtype)), expected, "{dtype}");
        assert_eq!(cast(onnx("Cast", 21).attr("to", dtype)), expected, "{dtype}");
    }
    let narrow: [(DType, [i64; 5], [i64; 5]); 4] = [
        (DType::U8, [0, 255, 0, 255, 0], [0, 255, 0, 44, 255]),
        (DType::I8, [0, 127, -128, 127, -1], [0, -1, 0, 44, -1]),
        (DType::U16, [0, 65_535, 0, 300, 0], [0, 65_535, 0, 300, 65_535]),
        (DType::I16, [0, 32_767, -32_768, 300, -1], [0, -1, 0, 300, -1]),
    ];
    for (dtype, saturated, wrapped) in narrow {
        assert_eq!(cast(tensorflow("Cast").attr("DstT", dtype)), saturated, "{dtype}");
        assert_eq!(cast(onnx("Cast", 21).attr("to", dtype)), wrapped, "{dtype}");
    }
}

#[test]
fn tensorflow_saturates_every_float_type_but_wraps_integers() {
    let values = tensor([3], [-3f32, 300., 70_000.]);
    for source in [DType::F16, DType::BF16, DType::F64] {
        let words = tensorflow("Cast").attr("DstT", DType::U16).one([values.cast(source).unwrap()]);
        assert_eq!(words.unwrap(), tensor([3], [0u16, 300, 65_535]), "{source}");
    }
    let bytes = tensorflow("Cast").attr("DstT", DType::U8).one([values.cast(DType::I32).unwrap()]);
    assert_eq!(bytes.unwrap(), tensor([3], [253u8, 44, 112]));
}

#[test]
fn a_function_is_nan_outside_its_domain() {
    const INFINITY: f64 = f64::INFINITY;
    let below_minus_one = [-1.5, -2.0, -14_500.0, -6e4, -1e12, -1e30, -INFINITY];
    let table: [(&str, &[f64]); 9] = [
        ("Acosh", &[0.5, 0.0, -1.0]),
        ("Acos", &[1.5, 1e30, INFINITY]),
        ("Asin", &[1.5, 1e30, INFINITY]),
        ("Atanh", &[1.5, 1e30, INFINITY]),
        ("Log", &[-0.5]),
        ("Log1p", &[]),
        ("Sqrt", &[-0.5]),
        ("Rsqrt", &[-0.5]),
        ("Erfinv", &[1.5, INFINITY]),
    ];
    for (operator, others) in table {
        let outside = Tensor::vector(&[others, &below_minus_one].concat());
        for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64] {
            let results = tensorflow(operator).one([outside.cast(dtype).unwrap()]).unwrap().floats().unwrap();
            assert!(results.iter().all(|result| result.is_nan()), "{operator} of {dtype}: {results:?}");
        }
    }
}

#[test]
fn functions_reach_their_limits() {
    const INFINITY: f64 = f64::INFINITY;
    let table: [(&str, &[f64], f64); 13] = [
        ("Acosh", &[1e200], 461.210_165_779_369),
        ("Acosh", &[INFINITY], INFINITY),
        ("Asinh", &[-1e200], -461.210_165_779_369),
        ("Atanh", &[-1.0], -INFINITY),
        ("Softplus", &[1e200], 1e200),
        ("FresnelSin", &[1e200], 0.5),
        ("FresnelCos", &[-1e200], -0.5),
        ("Igamma", &[2.0, INFINITY], 1.0),
        ("Igammac", &[2.0, INFINITY], 0.0),
        ("Sinh", &[-1e200], -INFINITY),
        ("Cosh", &[-1e200], INFINITY),
        ("Expm1", &[-INFINITY], -1.0),
        ("Erfc", &[-INFINITY], 2.0),
    ];
    for (operator, operands, expected) in table {
        let result = tensorflow(operator).one(operands.iter().map(|&operand| Tensor::scalar(operand)));
        assert_close(&result.unwrap(), &Tensor::scalar(expected));
    }
}

#[test]
fn an_index_out_of_range_is_an_error() {
    let values = || tensor([3], [1f32, 2., 3.]);
    for index in [3, -4, i64::MAX, i64::MIN] {
        let flat = || tensor([1], [index]);
        let nested = || tensor([1, 1], [index]);
        let update = || tensor([1], [9f32]);
        let table = [
            (tensorflow("GatherV2"), vec![values(), flat(), Tensor::scalar(0)]),
            (tensorflow("GatherNd"), vec![values(), nested()]),
            (tensorflow("TensorScatterUpdate"), vec![values(), nested(), update()]),
            (onnx("Gather", 18), vec![values(), flat()]),
            (onnx("GatherElements", 18), vec![values(), flat()]),
            (onnx("GatherND", 18), vec![values(), nested()]),
            (onnx("ScatterElements", 18), vec![values(), flat(), update()]),
            (onnx("ScatterND", 18), vec![values(), nested(), update()]),
        ];
        for (operator, inputs) in table {
            let error = operator.one(inputs).unwrap_err().to_string();
            assert!(error.contains("out of range") || error.contains("negative"), "{error}");
        }
        let on = Tensor::scalar(1);
        let off = Tensor::scalar(0);
        assert_eq!(tensorflow("OneHot").one([flat(), Tensor::scalar(3), on, off]).unwrap(), tensor([1, 3], [0; 3]));
        let sliced = onnx("Slice", 18).one([values(), flat(), tensor([1], [i64::MAX])]).unwrap();
        assert_eq!(sliced.len(), if index < 0 { 3 } else { 0 });
    }
}

#[test]
fn an_empty_axis_gives_an_empty_result() {
    let empty = |shape: &[usize]| Tensor::zeros(DType::F32, shape).unwrap();
    assert_eq!(onnx("Hardmax", 18).one([empty(&[2, 0])]).unwrap().shape(), [2, 0]);
    let depthwise = tensorflow("DepthwiseConv2dNative").attr("strides", [1i64; 4]).attr("padding", "SAME");
    assert_eq!(depthwise.one([empty(&[1, 3, 3, 0]), empty(&[2, 2, 0, 2])]).unwrap().shape(), [1, 3, 3, 0]);
}

#[test]
fn a_remainder_of_zero_has_the_sign_that_its_format_gives_it() {
    for (case, signs) in [(tensorflow("FloorMod"), [true, false]), (onnx("Mod", 28), [false, true])] {
        let rests = case.one([tensor([2], [-2f32, 2.]), tensor([2], [1f32, -1.])]).unwrap();
        assert_eq!(rests.values::<f32>().iter().map(|rest| rest.is_sign_negative()).collect::<Vec<_>>(), signs);
    }
}

#[test]
fn nan_is_quantised_to_the_least_value_by_tensor_and_by_axis() {
    for shape in [&[][..], &[2]] {
        let len = shape.iter().product();
        let inputs = [tensor([1, 2], [f32::NAN, 3.]), tensor(shape, vec![1f32; len]), tensor(shape, vec![5i8; len])];
        assert_eq!(onnx("QuantizeLinear", 21).one(inputs).unwrap(), tensor([1, 2], [-128i8, 8]));
    }
}

#[test]
fn an_empty_axis_has_no_extreme_unless_none_is_needed() {
    let search = |shape: [usize; 2]| onnx("ArgMin", 18).one([tensor(shape, [0f32; 0])]);
    assert_eq!(search([0, 0]).unwrap().shape(), [1, 0]);
    assert!(search([0, 2]).unwrap_err().to_string().contains("no extreme"));
}

#[test]
fn a_sum_of_no_products_is_zero_beside_an_infinity() {
    let builder = Builder::new();
    let operands = [tensor([0, 1], [0f32; 0]), tensor([1], [f32::INFINITY])].map(|tensor| builder.constant(tensor));
    assert_eq!(builder.einsum("ij,j->", &operands).unwrap().known_value().unwrap(), Tensor::scalar(0f32));
}
