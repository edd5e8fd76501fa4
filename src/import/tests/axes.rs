//! The operators that work along an axis, in both formats.

use crate::tensor::{DType, Tensor};
use crate::testing::{assert_close, onnx, tensor, tensorflow};

#[test]
fn scans_honour_exclusive_and_reverse_for_every_type() {
    let table = [
        ("Cumsum", false, false, [2, 5, 9]),
        ("Cumsum", true, false, [0, 2, 5]),
        ("Cumsum", false, true, [9, 7, 4]),
        ("Cumsum", true, true, [7, 4, 0]),
        ("Cumprod", false, false, [2, 6, 24]),
        ("Cumprod", true, true, [12, 4, 1]),
    ];
    for (operator, exclusive, reverse, expected) in table {
        for dtype in [DType::U8, DType::I64, DType::F16, DType::BF16, DType::F64, DType::C64] {
            for (shape, axis) in [([1, 3], -1), ([3, 1], 0)] {
                let typed = |values: [i32; 3]| tensor(shape, values).cast(dtype).unwrap();
                let node = tensorflow(operator).attr("exclusive", exclusive).attr("reverse", reverse);
                assert_close(&node.one([typed([2, 3, 4]), Tensor::scalar(axis)]).unwrap(), &typed(expected));
            }
        }
    }
}

#[test]
fn a_scan_of_an_empty_tensor_is_empty_and_still_checks_its_axis() {
    let empty = Tensor::zeros(DType::F32, &[2, 0]).unwrap();
    assert_close(&onnx("CumSum", 14).one([empty.clone(), Tensor::scalar(1)]).unwrap(), &empty);
    let error = onnx("CumSum", 14).one([empty, Tensor::scalar(2)]).unwrap_err().to_string();
    assert_eq!(error, "node `tested` (CumSum): axis 2 is out of range for a tensor of rank 2");
}

#[test]
fn reverse_sequence_leaves_a_row_of_length_zero_alone() {
    let words = |text: &str| Tensor::from_strings(&[2, 3], text.split(' ')).unwrap();
    let inputs = || [words("a b c d e f"), tensor([2], [0i64, 2])];
    let by_tensorflow = tensorflow("ReverseSequence").attr("seq_dim", 1).one(inputs());
    let by_onnx = onnx("ReverseSequence", 10).attr("time_axis", 1).attr("batch_axis", 0).one(inputs());
    assert_close(&by_tensorflow.unwrap(), &words("a b c e d f"));
    assert_close(&by_onnx.unwrap(), &words("a b c e d f"));
}

#[test]
fn pack_names_the_input_of_another_type() {
    let error = tensorflow("Stack").one([tensor([1], [1f32]), tensor([1], [2f32]), tensor([1], [3i32])]).unwrap_err();
    assert_eq!(error.to_string(), "node `tested` (Stack): input 2 is int32, but input 0 is float32");
}

#[test]
fn unpack_undoes_pack() {
    let parts = [tensor([2], [true, false]), tensor([2], [true, true])];
    let packed = tensorflow("Pack").attr("axis", -1).one(parts.clone()).unwrap();
    assert_close(&packed, &tensor([2, 2], [true, true, false, true]));
    assert_eq!(tensorflow("Unpack").attr("axis", -1).attr("num", 2).many(2, [packed]).unwrap(), parts);
}

#[test]
fn each_format_keeps_its_rule_for_ties_and_nan() {
    let nan = f32::NAN;
    let low = f32::NEG_INFINITY;
    let x = tensor([4, 4], [1., 3., 3., 1., 1., nan, 3., nan, nan, nan, nan, nan, nan, low, nan, nan]);
    let by_tensorflow = |operator| tensorflow(operator).one([x.clone(), Tensor::scalar(1)]).unwrap();
    assert_close(&by_tensorflow("ArgMax"), &tensor([4], [1i64, 2, 0, 0]));
    assert_close(&by_tensorflow("ArgMin"), &tensor([4], [0i64, 0, 0, 1]));
    let by_onnx = |last| onnx("ArgMax", 13).attr("axis", 1).attr("select_last_index", last).one([x.clone()]).unwrap();
    assert_close(&by_onnx(false), &tensor([4, 1], [1i64, 1, 0, 0]));
    assert_close(&by_onnx(true), &tensor([4, 1], [2i64, 3, 3, 3]));
}

#[test]
fn the_maximum_of_many_broadcasts_and_keeps_nan() {
    let inputs = [tensor([2, 1], [0., f32::NAN]), tensor([2], [-1f32, 5.]), Tensor::scalar(2f32)];
    assert_close(&onnx("Max", 13).one(inputs).unwrap(), &tensor([2, 2], [2., 5., f32::NAN, f32::NAN]));
}

#[test]
fn an_attribute_that_no_rule_reads_is_refused() {
    let error = onnx("Max", 13).attr("novel", 1).one([Tensor::scalar(1f32)]).unwrap_err();
    assert_eq!(error.to_string(), "node `tested` (Max): the attribute `novel` (1) is not supported");
}
