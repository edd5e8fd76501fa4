//! TensorFlow's ordinary operators, against values that TensorFlow gives.

use num_complex::Complex32;

use crate::tensor::{DType, Tensor};
use crate::testing::{Case, assert_close, random, tensor, tensorflow as op};

const NAN: f32 = f32::NAN;

fn ints<const N: usize>(values: [i32; N]) -> Tensor {
    tensor([N], values)
}

fn longs<const N: usize>(values: [i64; N]) -> Tensor {
    tensor([N], values)
}

fn floats<const N: usize>(values: [f32; N]) -> Tensor {
    tensor([N], values)
}

fn int(value: i32) -> Tensor {
    Tensor::scalar(value)
}

fn float(value: f32) -> Tensor {
    Tensor::scalar(value)
}

/// The numbers from 0 on.
fn counting<const N: usize>(shape: [usize; N]) -> Tensor {
    tensor(shape, (0..shape.iter().product::<usize>() as i32).collect::<Vec<_>>())
}

#[track_caller]
fn check<const I: usize, const O: usize>(case: Case, inputs: [Tensor; I], expected: [Tensor; O]) {
    case.many(O, inputs).unwrap().iter().zip(&expected).for_each(|(got, expected)| assert_close(got, expected));
}

#[test]
fn element_wise_operators_keep_their_edge_cases() {
    check(op("DivNoNan"), [floats([1.0, NAN, 6.0]), floats([0.0, 0.0, 3.0])], [floats([0.0, 0.0, 2.0])]);
    check(op("Xlogy"), [floats([0.0, 2.0]), floats([0.0, 1.0])], [floats([0.0, 0.0])]);
    check(op("TruncateDiv"), [floats([-7.0, 7.0]), float(2.0)], [floats([-3.0, 3.0])]);
    check(op("LeftShift"), [ints([1, 1]), ints([-3, 40])], [ints([1, i32::MIN])]);
    check(op("PopulationCount"), [tensor([3], [-1i8, 0, 77])], [tensor([3], [8u8, 0, 4])]);
    check(op("Conj"), [Tensor::scalar(Complex32::new(1.0, 2.0))], [Tensor::scalar(Complex32::new(1.0, -2.0))]);
    check(op("Digamma"), [floats([1.0, -2.0])], [floats([-0.577_215_7, NAN])]);
    check(op("Erfinv"), [floats([0.5, -1.0, 2.0])], [floats([0.476_936_3, f32::NEG_INFINITY, NAN])]);
    let complex = |real, imaginary| Tensor::scalar(Complex32::new(real, imaginary));
    check(op("SigmoidGrad"), [complex(3.0, 1.5), complex(2.0, 1.0)], [complex(0.0, -18.75)]);
    check(op("TanhGrad"), [complex(3.0, 1.5), complex(2.0, 1.0)], [complex(-2.5, -23.75)]);
    check(op("RealDiv"), [complex(1.0, -2.0), complex(0.0, 0.0)], [complex(f32::INFINITY, f32::NEG_INFINITY)]);
    check(op("RealDiv"), [complex(1.0, -2.0), complex(f32::INFINITY, 0.0)], [complex(0.0, 0.0)]);
    check(op("Sigmoid"), [complex(-1000.0, 0.0)], [complex(0.0, 0.0)]);
    check(op("Cast").attr("DstT", DType::Bool), [complex(0.0, 1.0)], [Tensor::scalar(false)]);
    let lenient = op("Equal").attr("incompatible_shape_error", false);
    check(lenient, [ints([1, 2]), ints([1, 2, 3])], [Tensor::scalar(false)]);
    let rows = tensor([2], [true, false]);
    check(op("Select"), [rows, counting([2, 2]), tensor([2, 2], [9; 4])], [tensor([2, 2], [0, 1, 9, 9])]);
}

#[test]
fn strided_slices_follow_python() {
    let slice = |[starts, ends, steps]: [[i32; 3]; 3]| [counting([2, 3]), ints(starts), ints(ends), ints(steps)];
    // [..., None, -1]
    let case = op("StridedSlice").attr("ellipsis_mask", 1).attr("new_axis_mask", 2).attr("shrink_axis_mask", 4);
    check(case, slice([[0, 0, -1], [0; 3], [1; 3]]), [tensor([2, 1], [2, 5])]);
    // [1, None, ::-2]
    let case = op("StridedSlice").attr("shrink_axis_mask", 1).attr("new_axis_mask", 2);
    check(
        case.attr("begin_mask", 4).attr("end_mask", 4),
        slice([[1, 0, 0], [2, 0, 0], [1, 1, -2]]),
        [tensor([1, 2], [5, 3])],
    );
    let update = [counting([4]), ints([1]), ints([9]), ints([2]), int(7)];
    check(op("TensorStridedSliceUpdate"), update, [ints([0, 7, 2, 7])]);
    let update = [counting([4]), ints([1]), ints([9]), ints([2]), tensor([1, 2], [7, 8])];
    check(op("TensorStridedSliceUpdate"), update, [ints([0, 7, 2, 8])]);
}

#[test]
fn what_tensorflow_refuses_is_an_error() {
    let flags = |shape: &[usize]| Tensor::zeros(DType::Bool, shape).unwrap();
    let image = || random([1, 2, 2, 4], 0);
    let stepping = |operator, steps: [i64; 4]| op(operator).attr("strides", steps).attr("padding", "VALID");
    let pool = |steps| stepping("MaxPool", steps).attr("ksize", steps);
    let spread = |shape| vec![ints(shape), random([1, 1, 1, 4], 0), image()];
    let to_even = op("QuantizeV2").attr("T", DType::I8).attr("round_mode", "HALF_TO_EVEN");
    let unordered = vec![tensor([2, 2], [1i64, 0, 0, 0]), ints([1, 2]), longs([2, 1])];
    for (case, inputs, cause) in [
        (op("GatherV2"), vec![counting([3]), ints([-1]), int(0)], "negative"),
        (op("Slice"), vec![counting([3]), ints([2]), ints([2])], "within"),
        (op("Pad"), vec![counting([3]), tensor([1, 2], [-1, 0])], "negative"),
        (op("MirrorPad").attr("mode", "REFLECT"), vec![counting([3]), tensor([1, 2], [3, 0])], "mirror"),
        (op("Range"), vec![int(5), int(0), int(1)], "away"),
        (op("Pow"), vec![int(2), int(-1)], "negative"),
        (op("Select"), vec![flags(&[1, 2]), counting([2, 2]), counting([2, 2])], "same shape"),
        (op("Select"), vec![flags(&[1]), counting([2, 2]), counting([2, 2])], "for each row"),
        (op("AddN"), vec![counting([2]), counting([1])], "same shape"),
        (op("ReluGrad"), vec![floats([1.0, 2.0]), floats([1.0])], "same shape"),
        (op("BroadcastTo"), vec![counting([1, 2]), ints([2])], "more axes"),
        (op("MirrorPad"), vec![counting([3]), tensor([1, 2], [1, 0])], "`mode` is missing"),
        (op("SparseSoftmaxCrossEntropyWithLogits"), vec![random([2, 2], 0), ints([0])], "for each row"),
        (op("FusedBatchNormV3"), [vec![image()], vec![floats([1.0]); 4]].concat(), "for each channel"),
        (pool([1, 1, 1, 3]), vec![image()], "divide the channels"),
        (pool([1, 2, 2, 2]), vec![image()], "both space and channels"),
        (stepping("Conv2DBackpropInput", [1; 4]), spread([1, 3, 2, 1]), "size of a convolution"),
        (stepping("Conv2DBackpropInput", [1; 4]), spread([5, 2, 2, 1]), "batch"),
        (to_even, vec![floats([0.5]), float(-1.0), float(1.0)], "SCALED"),
        (op("AsString").attr("precision", 3), vec![int(5)], "no precision"),
        (op("AsString").attr("scientific", true).attr("shortest", true), vec![float(5.0)], "exclude"),
        (op("RFFT").attr("Tcomplex", DType::C128), vec![floats([1.0, 2.0]), ints([2])], "complex128"),
        (op("SetSize"), unordered, "out of order"),
        (
            op("TensorListScatterV2").attr("element_dtype", DType::I32),
            vec![ints([7]), ints([3]), int(-1), int(2)],
            "out of range",
        ),
        (op("Sum"), vec![counting([2, 2]), ints([1, -1])], "repeated"),
        (op("SegmentSum"), vec![counting([2]), ints([1, 0])], "decrease"),
        (op("InvertPermutation"), vec![ints([0, 0])], "repeated"),
        (op("MatrixInverse"), vec![tensor([2, 2], [1f32, 2.0, 2.0, 4.0])], "invertible"),
        (op("Fill"), vec![ints([1 << 30, 1 << 30]), float(0.0)], "limit"),
    ] {
        let message = case.one(inputs).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn an_unset_item_has_the_length_that_it_is_joined_with() {
    let of_ints = |operator| op(operator).attr("element_dtype", DType::I32);
    let list = of_ints("TensorListScatterV2").one([counting([1, 2]), ints([0]), ints([-1]), int(2)]).unwrap();
    let inputs = |lengths| [list.clone(), ints([-1]), lengths];
    check(of_ints("TensorListConcatV2"), inputs(longs([])), [ints([0, 1, 0, 0]), longs([2, 2])]);
    let message = of_ints("TensorListConcatV2").one(inputs(longs([2, 3]))).unwrap_err().to_string();
    assert!(message.contains("leading_dims"), "{message}");
}

#[test]
fn segments_without_rows_have_tensorflows_values() {
    check(op("SegmentMax"), [floats([-1.0, -2.0]), ints([0, 2])], [floats([-1.0, 0.0, -2.0])]);
    check(op("SegmentMean"), [ints([3, 4]), ints([1, 1])], [ints([0, 3])]);
    check(op("UnsortedSegmentMax"), [floats([1.0, 2.0]), ints([-1, 1]), int(2)], [floats([f32::MIN, 2.0])]);
    check(op("DenseBincount"), [ints([1, 1, 7]), int(3), floats([])], [floats([0.0, 2.0, 0.0])]);
}

#[test]
fn searches_keep_the_order_of_first_appearance() {
    let expected = [floats([2.0, NAN, 0.0, NAN]), ints([0, 1, 2, 2, 0, 3]), ints([2, 1, 2, 1])];
    check(op("UniqueWithCounts"), [floats([2.0, NAN, 0.0, -0.0, 2.0, NAN])], expected);
    check(op("ListDiff"), [ints([1, 2, 3, 2]), ints([3, 1])], [ints([2, 2]), ints([1, 3])]);
    check(op("Bucketize").attr("boundaries", [0.0, 10.0]), [floats([-5.0, 0.0, 10.0, NAN])], [ints([0, 1, 2, 2])]);
}

#[test]
fn bands_are_packed_by_their_alignment() {
    for (align, packed) in [("RIGHT_LEFT", [9, 1, 5, 0, 4, 8, 3, 7, 9]), ("LEFT_RIGHT", [1, 5, 9, 0, 4, 8, 9, 3, 7])] {
        let packed = tensor([3, 3], packed);
        let band = ints([-1, 1]);
        check(op("MatrixDiagPartV3").attr("align", align), [counting([3, 3]), band.clone(), int(9)], [packed.clone()]);
        let matrix = tensor([3, 3], [0, 1, -1, 3, 4, 5, -1, 7, 8]);
        check(op("MatrixDiagV3").attr("align", align), [packed, band, int(3), int(3), int(-1)], [matrix]);
    }
}

#[test]
fn sparse_and_ragged_tensors_are_rearranged() {
    let indices = tensor([2, 2], [2i64, 1, 0, 1]);
    let shape = longs([3, 2]);
    let filled =
        [tensor([3, 2], [0i64, 1, 1, 0, 2, 1]), ints([6, 9, 5]), tensor([3], [false, true, false]), longs([2, 0])];
    check(op("SparseFillEmptyRows"), [indices.clone(), ints([5, 6]), shape.clone(), int(9)], filled);
    check(op("SparseReshape"), [indices, shape, longs([-1])], [tensor([2, 1], [5i64, 1]), longs([6])]);
    check(op("RaggedRange"), [ints([0, 5]), ints([2, 0]), ints([1, -2])], [longs([0, 2, 5]), ints([0, 1, 5, 3, 1])]);
    let to_dense = op("RaggedTensorToTensor").attr("row_partition_types", ["ROW_SPLITS"]);
    check(to_dense, [longs([-1, 2]), counting([4]), int(9), longs([0, 3, 3, 4])], [tensor([3, 2], [0, 1, 9, 9, 3, 9])]);
}

fn product(a: &Tensor, b: &Tensor, adjoint_b: bool) -> Tensor {
    op("BatchMatMulV2").attr("adj_y", adjoint_b).one([a.clone(), b.clone()]).unwrap()
}

#[test]
fn factors_multiply_back_to_their_matrix() {
    let scaled = |vectors: &Tensor, values: &Tensor| op("Mul").one([vectors.clone(), values.clone()]).unwrap();
    for (seed, shape) in (0..).zip([[4, 4], [5, 2], [2, 5], [1, 1]]) {
        let a = random(shape, seed);
        let qr = op("Qr").many(2, [a.clone()]).unwrap();
        assert_close(&product(&qr[0], &qr[1], false), &a);
        let svd = op("Svd").many(3, [a.clone()]).unwrap();
        assert_close(&product(&scaled(&svd[1], &svd[0]), &svd[2], true), &a);
        let gram = product(&a, &a, true);
        let eigen = op("SelfAdjointEigV2").many(2, [gram.clone()]).unwrap();
        assert_close(&product(&scaled(&eigen[1], &eigen[0]), &eigen[1], true), &gram);
    }
    let a = tensor([2, 2], [4f32, 2.0, 2.0, 10.0]);
    check(op("Cholesky"), [a.clone()], [tensor([2, 2], [2f32, 0.0, 1.0, 3.0])]);
    check(op("MatrixSquareRoot"), [product(&a, &a, false)], [a.clone()]);
    check(op("MatrixSolve"), [a.clone(), tensor([2, 1], [8f32, 22.0])], [tensor([2, 1], [1f32, 2.0])]);
    check(op("MatrixDeterminant"), [a], [float(36.0)]);
    check(op("MatrixDeterminant"), [tensor::<f32>([0, 0], [])], [float(1.0)]);
}

#[test]
fn seeded_numbers_are_tensorflows() {
    let shape = ints([3]);
    let seed = ints([3, -4]);
    check(
        op("StatelessRandomUniform"),
        [shape.clone(), seed.clone()],
        [floats([0.195_488_9, 0.722_706_7, 0.885_259_9])],
    );
    check(op("StatelessRandomNormal"), [shape.clone(), seed.clone()], [floats([-1.780_291, -0.308_329, -0.310_646])]);
    check(op("StatelessRandomUniformInt"), [shape, seed, int(-5), int(90)], [ints([72, 88, 1])]);
    let keyed = [ints([5]), tensor([1], [5u64]), tensor([2], [7u64, 9]), int(1)];
    check(
        op("StatelessTruncatedNormalV2"),
        keyed,
        [floats([-1.624_276, -0.139_049, 1.073_423, -0.848_709, -0.005_956])],
    );
    let stream = op("RandomUniform").attr("seed", 694).attr("seed2", 2);
    check(stream, [ints([2])], [floats([0.436_287_3, 0.568_325_8])]);
}

#[test]
fn sequences_and_sets_are_compared_row_by_row() {
    let indices = tensor([3, 2], [0i64, 0, 0, 1, 1, 0]);
    let shape = longs([2, 2]);
    let pair = [indices.clone(), ints([1, 2, 3]), shape.clone(), indices, ints([1, 5, 3]), shape];
    check(op("EditDistance"), pair.clone(), [floats([0.5, 0.0])]);
    let difference = [tensor([1, 2], [0i64, 0]), ints([2]), longs([2, 1])];
    check(op("SparseToSparseSetOperation").attr("set_operation", "a-b"), pair, difference);
}

#[test]
fn quantisation_keeps_zero_exact() {
    let fake = op("FakeQuantWithMinMaxArgs").attr("min", -0.1).attr("max", 2.9).attr("num_bits", 2);
    check(fake, [floats([-1.0, 0.0, 0.6, 9.0])], [floats([0.0, 0.0, 1.0, 3.0])]);
    let scaled = op("QuantizeV2").attr("T", DType::I8).attr("mode", "SCALED");
    check(scaled, [floats([-2.0, 0.0, 0.5]), float(-1.0), float(1.0)], [tensor([3], [-128i8, 0, 64])]);
    check(op("Dequantize"), [tensor([2], [0u8, 255]), float(-1.0), float(3.0)], [floats([-1.0, 3.0])]);
}

#[test]
fn each_maximum_of_a_volume_gets_the_whole_gradient() {
    let case = op("MaxPool3DGrad").attr("ksize", [1i64, 1, 1, 2, 1]).attr("strides", [1i64; 5]).attr("padding", "SAME");
    let row = |values: [f32; 3]| tensor([1, 1, 1, 3, 1], values);
    check(case, [row([2.0, 2.0, 1.0]), row([2.0, 2.0, 1.0]), row([1.0, 10.0, 100.0])], [row([1.0, 11.0, 100.0])]);
}

#[test]
fn a_list_keeps_the_element_shape_that_the_run_gives_it() {
    let lists = "shape = Placeholder | dtype { type: DT_INT32 }
        rows = Const | value { tensor { dtype: DT_INT32 tensor_shape { dim { size: 0 } dim { size: 3 } } } }
        lengths = Const | value { tensor { dtype: DT_INT64 tensor_shape { dim { size: 0 } } } }
        zero = 0
        any = -1
        empty = EmptyTensorList shape any | element_dtype { type: DT_INT32 }
        reserved = TensorListReserve shape zero | element_dtype { type: DT_INT32 }
        split = TensorListSplit rows shape lengths | element_dtype { type: DT_INT32 }";
    for list in ["empty", "reserved", "split"] {
        let text = super::graph(&format!(
            "{lists}
             kept = TensorListElementShape {list} | shape_type {{ type: DT_INT32 }}
             stacked = TensorListStack {list} any | element_dtype {{ type: DT_INT32 }}"
        ));
        let fetch = |name| super::run(&text, &[("shape", tensor([2], [2, 3]))], name).unwrap();
        assert_eq!(fetch("kept"), tensor([2], [2, 3]), "{list}");
        assert_eq!(fetch("stacked").shape(), [0, 2, 3], "{list}");
    }
}

/// No TensorFlow that installs today runs it, so the values follow from the source of its kernel.
#[test]
fn a_value_s_bucket_is_that_of_the_first_boundary_not_below_it_or_the_last() {
    let inputs = [floats([-1.0, 0.0, 1.0, 2.0, 9.0]), floats([0.0, 1.0, 1.0, 5.0])];
    check(op("BoostedTreesBucketize").attr("num_features", 1), inputs, [ints([0, 0, 1, 3, 3])]);
}
