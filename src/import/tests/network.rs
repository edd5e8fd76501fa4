//! Network and image operators against the results of TensorFlow and ONNX Runtime.

use crate::tensor::Tensor;
use crate::testing::{Case, assert_close, onnx, tensor, tensorflow};

fn floats(shape: impl AsRef<[usize]>, values: impl AsRef<[f32]>) -> Tensor {
    tensor(shape, values)
}

/// Whole numbers from -5 to 5, in no simple order.
fn mixed(shape: impl AsRef<[usize]>) -> Tensor {
    let values: Vec<f32> = (0..shape.as_ref().iter().product()).map(|at: usize| (at * 7 % 11) as f32 - 5.0).collect();
    tensor(shape, values)
}

#[track_caller]
fn check<const N: usize>(node: Case, output: usize, inputs: [Tensor; N], expected: Tensor) {
    assert_close(&node.many(output + 1, inputs).unwrap()[output], &expected);
}

#[test]
fn convolutions_pad_and_group() {
    let node = tensorflow("Conv").attr("groups", 2).attr("strides", [1, 2, 2, 1]).attr("padding", "SAME");
    check(
        node,
        0,
        [mixed([1, 3, 4, 4]), mixed([2, 3, 2, 2])],
        floats([1, 2, 2, 2], [-3.0, -8.0, 17.0, -75.0, 28.0, 17.0, 11.0, 7.0]),
    );
    let node = tensorflow("DepthwiseConv2dNative").attr("strides", [1, 1, 1, 1]).attr("padding", "VALID");
    check(
        node,
        0,
        [mixed([1, 2, 3, 2]), mixed([2, 2, 2, 2])],
        floats([1, 1, 2, 4], [-1.0, 16.0, 31.0, 13.0, 25.0, -17.0, -50.0, 5.0]),
    );
    let node = tensorflow("Conv2DBackpropInput").attr("strides", [1, 2, 2, 1]).attr("padding", "SAME");
    check(
        node,
        0,
        [tensor([4], [1, 2, 4, 1]), mixed([2, 3, 1, 2]), mixed([1, 1, 2, 2])],
        floats([1, 2, 4, 1], [29.0, 20.0, 9.0, 29.0, -20.0, 26.0, -13.0, 23.0]),
    );
    let node = onnx("Conv", 22).attr("auto_pad", "SAME_LOWER");
    check(
        node,
        0,
        [mixed([1, 2, 5]), mixed([1, 2, 2]), mixed([1])],
        floats([1, 1, 5], [-30.0, 50.0, -27.0, -5.0, -5.0]),
    );
    let node = onnx("ConvTranspose", 22).attr("strides", [2]).attr("group", 2).attr("output_shape", [4]);
    check(
        node,
        0,
        [mixed([1, 2, 2]), mixed([2, 1, 3])],
        floats([1, 2, 4], [-10.0, 0.0, 4.0, -4.0, -2.0, 31.0, 5.0, -15.0]),
    );
    let node = onnx("DeformConv", 22);
    check(
        node,
        0,
        [mixed([1, 1, 2, 2]), mixed([1, 1, 1, 2]), floats([1, 4, 2, 1], [0.5, 0.0, 0.25, -1.0, 0.0, 0.5, -0.5, 0.0])],
        floats([1, 1, 2, 1], [5.75, 5.0]),
    );
}

#[test]
fn pools_count_and_place_their_taps() {
    let node = onnx("AveragePool", 22)
        .attr("kernel_shape", [3])
        .attr("strides", [2])
        .attr("pads", [1, 1])
        .attr("ceil_mode", 1)
        .attr("count_include_pad", 1);
    check(node, 0, [mixed([1, 1, 6])], floats([1, 1, 4], [-1.0, 1.66667, 1.0, -1.5]));
    let node = onnx("MaxPool", 22).attr("kernel_shape", [2, 2]).attr("storage_order", 1);
    check(node, 1, [mixed([1, 2, 2, 3])], tensor([1, 2, 1, 2], [1i64, 2, 6, 8]));
    let node = onnx("Col2Im", 18).attr("pads", [0, 1, 0, 0]);
    check(
        node,
        0,
        [mixed([1, 2, 3]), tensor([2], [1i64, 3]), tensor([2], [1i64, 2])],
        floats([1, 1, 1, 3], [7.0, -1.0, -3.0]),
    );
    let node = tensorflow("AvgPool").attr("ksize", [1, 2, 2, 1]).attr("strides", [1, 1, 1, 1]).attr("padding", "SAME");
    check(node, 0, [mixed([1, 2, 3, 1])], floats([1, 2, 3, 1], [0.75, -0.5, -2.5, 3.0, -1.0, -3.0]));
    let node = tensorflow("MaxPoolWithArgmax")
        .attr("ksize", [1, 2, 2, 1])
        .attr("strides", [1, 1, 1, 1])
        .attr("padding", "VALID")
        .attr("include_batch_in_index", true);
    check(node, 1, [mixed([2, 2, 2, 2])], tensor([2, 1, 1, 2], [6i64, 3, 14, 9]));
    let node =
        tensorflow("Dilation2D").attr("strides", [1, 1, 1, 1]).attr("rates", [1, 1, 2, 1]).attr("padding", "SAME");
    check(node, 0, [mixed([1, 2, 3, 1]), mixed([2, 2, 1])], floats([1, 2, 3, 1], [6.0, 3.0, -1.0, 3.0, 0.0, -4.0]));
}

#[test]
fn norms_follow_their_versions() {
    let node = onnx("Softmax", 11);
    check(node, 0, [mixed([1, 2, 2])], floats([1, 2, 2], [0.000043, 0.047383, 0.000868, 0.951706]));
    let node = onnx("Softmax", 13).attr("axis", 1);
    check(node, 0, [mixed([1, 2, 2])], floats([1, 2, 2], [0.047426, 0.047426, 0.952574, 0.952574]));
    let node = onnx("GroupNormalization", 21).attr("num_groups", 2);
    check(node, 0, [mixed([1, 4, 1]), mixed([4]), mixed([4])], floats([1, 4, 1], [-0.000002, 4.0, -0.000001, 10.0]));
    let node = onnx("LayerNormalization", 17);
    check(node, 0, [mixed([2, 3]), mixed([3])], floats([2, 3], [5.81238, 2.55745, 0.232495, -6.12372, 0.0, 2.44949]));
    let node = onnx("LRN", 13).attr("size", 3).attr("alpha", 0.5);
    check(node, 0, [mixed([1, 4, 1, 1])], floats([1, 4, 1, 1], [-1.33209, 0.491298, -0.491298, 1.33209]));
    let node = tensorflow("FusedBatchNormV3").attr("exponential_avg_factor", 0.5);
    check(
        node,
        0,
        [mixed([1, 1, 3, 2]), mixed([2]), mixed([2]), mixed([2]), floats([2], [1.0, 2.0])],
        floats([1, 1, 3, 2], [1.12367, 2.40406, -5.0, 4.22233, -11.1237, -0.626384]),
    );
    let node = tensorflow("FusedBatchNormV3").attr("exponential_avg_factor", 0.5);
    check(
        node,
        2,
        [mixed([1, 1, 3, 2]), mixed([2]), mixed([2]), mixed([2]), floats([2], [1.0, 2.0])],
        floats([2], [5.0, 9.16667]),
    );
}

#[test]
fn resizing_follows_each_convention() {
    let node = tensorflow("ResizeBilinear").attr("half_pixel_centers", true);
    check(
        node,
        0,
        [mixed([1, 2, 3, 1]), tensor([2], [3, 2])],
        floats([1, 3, 2, 1], [-3.25, -1.0, 0.375, -1.5, 4.0, -2.0]),
    );
    let node = tensorflow("ResizeNearestNeighbor").attr("align_corners", true);
    check(node, 0, [mixed([1, 2, 3, 1]), tensor([2], [1, 5])], floats([1, 1, 5, 1], [-5.0, 2.0, 2.0, -2.0, -2.0]));
    let node = tensorflow("ResizeBicubic");
    check(
        node,
        0,
        [mixed([1, 2, 3, 1]), tensor([2], [1, 5])],
        floats([1, 1, 5, 1], [-5.0, -0.287176, 1.96755, -1.12694, -2.43186]),
    );
    let node = tensorflow("ResizeArea");
    check(node, 0, [mixed([1, 2, 3, 1]), tensor([2], [1, 2])], floats([1, 1, 2, 1], [0.5, -1.16667]));
    let node = tensorflow("ScaleAndTranslate");
    check(
        node,
        0,
        [mixed([1, 2, 3, 1]), tensor([2], [1, 4]), floats([2], [0.5, 1.25]), floats([2], [0.0, 1.0])],
        floats([1, 1, 4, 1], [0.0, -0.161023, 1.56321, -0.5625]),
    );
    let node = onnx("Resize", 19).attr("mode", "cubic").attr("antialias", 1);
    check(
        node,
        0,
        [mixed([1, 1, 1, 7]), floats([0], []), floats([0], []), tensor([4], [1i64, 1, 1, 3])],
        floats([1, 1, 1, 3], [-1.76765, 1.85813, 0.767645]),
    );
    // By the standard. ONNX Runtime does not crop when the size stays.
    let node = onnx("Resize", 19)
        .attr("mode", "linear")
        .attr("coordinate_transformation_mode", "tf_crop_and_resize")
        .attr("extrapolation_value", 9.0);
    check(
        node,
        0,
        [mixed([2, 3]), floats([4], [0.0, 0.5, 1.0, 1.5]), floats([0], []), tensor([2], [2i64, 3])],
        floats([2, 3], [2.0, -2.0, 9.0, 1.0, -3.0, 9.0]),
    );
    let node = onnx("Resize", 10);
    check(
        node,
        0,
        [mixed([1, 1, 1, 5]), floats([4], [1.0, 1.0, 2.0, 0.6])],
        floats([1, 1, 2, 3], [-5.0, -2.0, 1.0, -5.0, -2.0, 1.0]),
    );
}

#[test]
fn sampling_treats_the_border_as_asked() {
    let node = onnx("GridSample", 22).attr("mode", "cubic").attr("padding_mode", "reflection");
    check(
        node,
        0,
        [mixed([1, 1, 2, 3]), floats([1, 1, 2, 2], [-1.5, 0.2, 0.3, 2.5])],
        floats([1, 1, 1, 2], [2.1397, 0.939407]),
    );
    let node = onnx("RoiAlign", 16).attr("output_width", 2);
    check(
        node,
        0,
        [mixed([1, 1, 4, 4]), floats([1, 4], [0.5, 0.0, 3.0, 5.0]), tensor([1], [0i64])],
        floats([1, 1, 1, 2], [-0.55, 1.4625]),
    );
    let node = tensorflow("CropAndResize").attr("extrapolation_value", 9.0);
    check(
        node,
        0,
        [mixed([1, 2, 3, 1]), floats([1, 4], [0.0, 0.25, 1.0, 1.25]), tensor([1], [0]), tensor([2], [2, 3])],
        floats([1, 2, 3, 1], [-1.5, 0.0, 9.0, 3.0, -1.0, 9.0]),
    );
    let node = tensorflow("ImageProjectiveTransformV3").attr("interpolation", "BILINEAR").attr("fill_mode", "REFLECT");
    check(
        node,
        0,
        [
            mixed([1, 2, 3, 1]),
            floats([1, 8], [1.0, 0.0, -1.25, 0.0, 1.0, 0.0, 0.0, 0.0]),
            tensor([2], [1, 6]),
            floats([], [0.0]),
        ],
        floats([1, 1, 6, 1], [-3.25, -5.0, 0.25, -1.0, -2.0, 1.0]),
    );
}

#[test]
fn suppression_keeps_the_best_boxes() {
    let node = tensorflow("NonMaxSuppressionV4").attr("pad_to_max_output_size", true);
    check(
        node,
        0,
        [
            floats([3, 4], [0.0, 0.0, 1.0, 1.0, 0.0, 0.1, 1.0, 1.1, 1.0, 3.0, 0.0, 2.0]),
            floats([3], [0.5, 0.9, 0.4]),
            tensor([], [4]),
            floats([], [0.5]),
            floats([], [0.0]),
        ],
        tensor([4], [1, 2, 0, 0]),
    );
    let node = tensorflow("NonMaxSuppressionV5");
    check(
        node,
        1,
        [
            floats([3, 4], [0.0, 0.0, 1.0, 1.0, 0.0, 0.1, 1.0, 1.1, 1.0, 3.0, 0.0, 2.0]),
            floats([3], [0.5, 0.9, 0.4]),
            tensor([], [4]),
            floats([], [0.5]),
            floats([], [0.0]),
            floats([], [0.5]),
        ],
        floats([3], [0.9, 0.4, 0.256002]),
    );
    let node = tensorflow("CombinedNonMaxSuppression");
    check(
        node,
        2,
        [
            floats([1, 3, 1, 4], [0.0, 0.0, 1.0, 1.0, 0.0, 0.1, 1.0, 1.1, 1.0, 3.0, 0.0, 2.0]),
            floats([1, 3, 2], [0.5, 0.8, 0.9, 0.1, 0.4, 0.0]),
            tensor([], [2]),
            tensor([], [4]),
            floats([], [0.5]),
            floats([], [0.2]),
        ],
        floats([1, 4], [0.0, 1.0, 0.0, 0.0]),
    );
    let node = onnx("NonMaxSuppression", 11);
    check(
        node,
        0,
        [
            floats([1, 3, 4], [0.0, 0.0, 1.0, 1.0, 0.0, 0.1, 1.0, 1.1, 1.0, 3.0, 0.0, 2.0]),
            floats([1, 1, 3], [0.5, 0.9, 0.4]),
            tensor([1], [5i64]),
            floats([1], [0.5]),
        ],
        tensor([2, 3], [0i64, 0, 1, 0, 0, 2]),
    );
}

#[test]
fn einsum_takes_diagonals_sums_and_broadcasts() {
    let node = onnx("Einsum", 12).attr("equation", "iij,jk->ki");
    check(node, 0, [mixed([2, 2, 3]), mixed([3, 2])], floats([2, 2], [19.0, -18.0, 6.0, 16.0]));
    let node = onnx("Einsum", 12).attr("equation", "...a,...a,b");
    check(node, 0, [mixed([2, 1, 3]), mixed([1, 2, 3]), mixed([1])], floats([2, 2, 1], [-165.0, 85.0, 85.0, -175.0]));
}

#[test]
fn blocks_and_colours_are_rearranged() {
    let node = onnx("DepthToSpace", 13).attr("blocksize", 2).attr("mode", "CRD");
    check(node, 0, [mixed([1, 8, 1, 1])], floats([1, 2, 2, 2], [-5.0, 2.0, -2.0, 5.0, 1.0, -3.0, 4.0, 0.0]));
    let node = tensorflow("SpaceToBatchND");
    check(
        node,
        0,
        [mixed([2, 3]), tensor([1], [2]), tensor([1, 2], [1, 0])],
        floats([4, 2], [0.0, 2.0, 0.0, 1.0, -5.0, -2.0, 5.0, -3.0]),
    );
    let node = tensorflow("BatchToSpaceND");
    check(
        node,
        0,
        [mixed([4, 2]), tensor([1], [2]), tensor([1, 2], [0, 1])],
        floats([2, 3], [-5.0, 1.0, 2.0, -2.0, 4.0, 5.0]),
    );
    let node = tensorflow("RGBToHSV");
    check(
        node,
        0,
        [floats([1, 2, 3], [0.1, 0.5, 0.3, 0.9, 0.2, 0.4])],
        floats([1, 2, 3], [0.416667, 0.8, 0.5, 0.952381, 0.777778, 0.9]),
    );
    let node = tensorflow("AdjustHue");
    check(
        node,
        0,
        [floats([1, 2, 3], [0.1, 0.5, 0.3, 0.9, 0.2, 0.4]), floats([], [-0.3])],
        floats([1, 2, 3], [0.5, 0.38, 0.1, 0.2, 0.26, 0.9]),
    );
    let node = tensorflow("DrawBoundingBoxes");
    check(
        node,
        0,
        [mixed([1, 3, 4, 1]), floats([1, 1, 4], [0.0, 0.4, 1.5, 1.0])],
        floats([1, 3, 4, 1], [-5.0, 1.0, 1.0, 1.0, 1.0, 1.0, 4.0, 1.0, -4.0, 1.0, -1.0, 1.0]),
    );
}

#[test]
fn bad_operands_are_named() {
    let conv = onnx("Conv", 22);
    let pool = onnx("MaxPool", 22);
    let image = mixed([1, 2, 4]);
    let none = floats([0], []);
    for (node, inputs, message) in [
        (conv.clone(), vec![image.clone(), mixed([1, 3, 2])], "has 2 channels, but the filter takes 3"),
        (conv.clone(), vec![image.clone(), mixed([1, 2, 7])], "a window of 7 does not fit"),
        (conv.attr("strides", [0]), vec![image.clone(), mixed([1, 2, 2])], "strides [0] are out of range"),
        (pool.attr("kernel_shape", [0]), vec![image.clone()], "can't have size 0"),
        (onnx("MatMul", 13), vec![image.clone(), image.clone()], "4 columns meet 2 rows"),
        (onnx("Resize", 19), vec![image.clone(), none, floats([3], [1.0, 1.0, 1e12])], "over the limit"),
        (onnx("Einsum", 12).attr("equation", "abc->d"), vec![image], "a label that no operand has"),
        (onnx("RoiAlign", 16), vec![mixed([1, 1, 2, 2]), mixed([1, 4]), tensor([1], [1i64])], "there is no image 1"),
    ] {
        let error = node.one(inputs).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn batch_norm_takes_a_vector_for_one_channel() {
    let [scale, offset, mean, variance] = [3f32, 1.0, 2.0, 4.0].map(|value| tensor([1], [value]));
    let inputs = [tensor([2], [0f32, 8.0]), scale, offset, mean, variance];
    let norm = onnx("BatchNormalization", 15).attr("epsilon", 0.0);
    assert_close(&norm.one(inputs.clone()).unwrap(), &tensor([2], [-2f32, 10.0]));
    let trained = norm.attr("training_mode", true).many(3, inputs).unwrap();
    assert_close(&trained[0], &tensor([2], [-2f32, 4.0]));
    assert_close(&trained[1], &tensor([1], [2.2f32]));
}

#[test]
fn a_thin_region_is_one_pixel_high_and_takes_one_sample() {
    // In `f32`, 1.4 + 1 - 1.4 is a little over 1.
    let column = tensor([1, 1, 4, 1], [0f32, 0.0, 10.0, 0.0]);
    let regions = tensor([2, 4], [0f32, 1.4, 1.0, 1.5, 0.0, 1.4, 1.0, 0.5]);
    for case in [onnx("RoiAlign", 10), onnx("RoiAlign", 16).attr("coordinate_transformation_mode", "output_half_pixel")]
    {
        let pooled = case.one([column.clone(), regions.clone(), tensor([2], [0i64; 2])]).unwrap();
        assert_close(&pooled, &tensor([2, 1, 1, 1], [9f32; 2]));
    }
}

#[test]
fn nearest_resizing_breaks_ties_as_each_engine_does() {
    let counting = |len: i32| tensor([1, 1, len as usize, 1], (0..len).collect::<Vec<_>>());
    let by_onnx: [(&str, &str, i32, &[i64]); 8] = [
        ("half_pixel", "round_prefer_floor", 22, &[0, 2, 4, 5, 7, 9, 10, 12, 14, 16, 17, 19, 21]),
        ("half_pixel", "round_prefer_ceil", 28, &[7, 21]),
        ("half_pixel_symmetric", "round_prefer_floor", 22, &[0, 2, 4, 5, 7, 9, 10, 12, 14, 16, 17, 19, 21]),
        ("half_pixel_symmetric", "round_prefer_ceil", 28, &[7, 21]),
        ("pytorch_half_pixel", "round_prefer_floor", 22, &[0, 2, 4, 5, 7, 9, 10, 12, 14, 16, 17, 19, 21]),
        ("pytorch_half_pixel", "round_prefer_ceil", 28, &[7, 21]),
        ("asymmetric", "round_prefer_floor", 23, &[0, 2, 3, 5, 7, 8, 10, 11, 13, 15, 16, 18, 20, 21]),
        ("asymmetric", "round_prefer_ceil", 7, &[0, 4]),
    ];
    for (coordinates, rounding, len, expected) in by_onnx {
        let resize =
            onnx("Resize", 19).attr("coordinate_transformation_mode", coordinates).attr("nearest_mode", rounding);
        let sizes = tensor([4], [1, 1, expected.len() as i64, 1]);
        let picked = resize.one([Some(counting(len)), None, None, Some(sizes)]).unwrap();
        assert_eq!(picked.ints().unwrap(), expected, "{coordinates}, {rounding}");
    }
    let by_tensorflow: [(&str, i32, &[i64]); 3] = [
        ("half_pixel_centers", 20, &[1, 5, 8, 11, 15, 18]),
        ("half_pixel_centers", 14, &[0, 0, 1, 2, 2, 3, 3, 4, 5, 5, 6, 6, 7, 8, 8, 9, 10, 10, 11, 11, 12, 13, 13]),
        ("align_corners", 2, &[0, 1, 1]),
    ];
    for (flag, len, expected) in by_tensorflow {
        let resize = tensorflow("ResizeNearestNeighbor").attr(flag, true);
        let picked = resize.one([counting(len), tensor([2], [1, expected.len() as i32])]).unwrap();
        assert_eq!(picked.ints().unwrap(), expected, "{flag}");
    }
}

#[test]
fn a_constant_image_is_normalised_to_zeros() {
    let image = tensor([1, 2, 23, 29], [25.3f32; 2 * 23 * 29]);
    let parameters = [tensor([2], [1f32; 2]), tensor([2], [0f32; 2])];
    let by_planes = onnx("InstanceNormalization", 22).attr("epsilon", 1e-12);
    let y = by_planes.one([image.clone()].into_iter().chain(parameters.clone())).unwrap();
    assert!(y.values::<f32>().iter().all(|&value| value == 0.0));

    let by_columns = tensorflow("FusedBatchNormV3").attr("is_training", true);
    let statistics = [(); 2].map(|()| tensor([0], [0f32; 0]));
    let y = by_columns.one([image.reshaped(&[1, 23, 29, 2]).unwrap()].into_iter().chain(parameters).chain(statistics));
    assert!(y.unwrap().values::<f32>().iter().all(|&value| value == 0.0));
}

#[test]
fn batch_norm_subtracts_a_large_mean_first() {
    let [x, scale, offset, mean, variance] = [1_000_001f32, 1.0, 0.0, 1e6, 0.49].map(|value| tensor([1], [value]));
    let y = onnx("BatchNormalization", 15).one([x.reshaped(&[1, 1]).unwrap(), scale, offset, mean, variance]);
    assert_close(&y.unwrap(), &tensor([1, 1], [1.0f32 / 0.7]));
}
