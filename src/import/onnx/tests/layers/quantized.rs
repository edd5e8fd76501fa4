//! Quantised values and their products.

use super::*;

#[test]
fn integer_products_are_exact_with_every_kind_of_zero_point() {
    check(
        onnx("MatMulInteger", 21),
        [tensor([1, 4], [255u8, 255, 255, 255]), tensor([4, 2], [127i8, -128, 127, -128, 127, -128, 127, -128])],
        [tensor([1, 2], [129540, -130560])],
    );
    check(
        onnx("MatMulInteger", 21),
        [signed([2, 2, 3], 77), bytes([3, 2], 91), tensor([2, 2, 1], [1i8, -2, 3, -128]), tensor([2], [7u8, 255])],
        [tensor([2, 2, 2], [3654, -13587, -2462, -3709, 15822, -3807, 45290, -51401])],
    );
    check(
        onnx("MatMulInteger", 21),
        [bytes([3], 77), signed([2, 3, 2], 91), Tensor::scalar(9u8), tensor([2, 1, 2], [1i8, 2, 3, 4])],
        [tensor([2, 2], [11156, -7562, -19916, 790])],
    );
}

#[test]
fn integer_convolutions_pad_with_the_zero_point() {
    check(
        onnx("ConvInteger", 21).attr("pads", [1, 0]),
        [bytes([1, 2, 3], 77), bytes([2, 2, 2], 91), Tensor::scalar(200u8), Tensor::scalar(5u8)],
        [tensor([1, 2, 3], [-17023, -6341, -30707, -34627, -61269, -34195])],
    );
    check(
        onnx("ConvInteger", 21).attr("pads", [0, 2]).attr("group", 2).attr("dilations", [2]),
        [bytes([1, 2, 3], 77), bytes([2, 1, 2], 91), Tensor::scalar(200u8), Tensor::scalar(5u8)],
        [tensor([1, 2, 3], [-3433, 240, 86, 5100, -26100, -12240])],
    );
    check(
        onnx("QLinearConv", 21).attr("group", 2).attr("auto_pad", "SAME_LOWER"),
        [
            bytes([1, 4, 3], 77),
            Tensor::scalar(0.02f32),
            Tensor::scalar(100u8),
            signed([2, 2, 2], 3),
            tensor([2], [0.01f32, 0.03]),
            tensor([2], [0i8, 0]),
            Tensor::scalar(0.011f32),
            Tensor::scalar(128u8),
            tensor([2], [500, -900]),
        ],
        [tensor([1, 2, 3], [156u8, 142, 142, 255, 71, 0])],
    );
}

#[test]
fn whole_blocks_share_a_scale() {
    let inputs = [tensor([4, 1], [1u8, 2, 3, 4]), tensor([2, 1], [0.5f32, 2.0]), tensor([2, 1], [1u8, 5])];
    check(
        onnx("DequantizeLinear", 21).attr("axis", 0).attr("block_size", 2),
        inputs,
        [tensor([4, 1], [0f32, 0.5, -4.0, -2.0])],
    );
}

#[test]
fn quantisation_rounds_to_even_and_saturates_by_tensor_axis_and_block() {
    check(
        onnx("QuantizeLinear", 21),
        [tensor([5], [0.25f32, 0.75, -1.25, 900.0, -900.0]), Tensor::scalar(0.5f32), Tensor::scalar(1i8)],
        [tensor([5], [1i8, 3, -1, 127, -128])],
    );
    check(
        onnx("QuantizeLinear", 21).attr("axis", 0),
        [wave([2, 3], 5), tensor([2], [0.25f32, 0.001]), tensor([2], [10u8, 128])],
        [tensor([2, 3], [8u8, 10, 12, 0, 0, 255])],
    );
    check(
        onnx("DequantizeLinear", 21).attr("block_size", 2),
        [bytes([2, 3], 77), tensor([2, 2], [0.5f32, 2.0, 0.25, 1.0]), tensor([2, 2], [1u8, 2, 3, 4])],
        [tensor([2, 3], [1.0f32, 39.5, 310.0, 57.75, 13.0, 128.0])],
    );
    check(
        onnx("DynamicQuantizeLinear", 21),
        [tensor([4], [-0.3f32, 0.0, 1.1, 2.0])],
        [tensor([4], [0u8, 33, 155, 255]), Tensor::scalar(0.0090196f32), Tensor::scalar(33u8)],
    );
    check(
        onnx("DynamicQuantizeLinear", 21),
        [tensor([2], [0.0f32, 0.0])],
        [tensor([2], [0u8, 0]), Tensor::scalar(1.0f32), Tensor::scalar(0u8)],
    );
}

#[test]
fn fused_quantised_operators_agree_with_onnx_runtime() {
    check(
        microsoft("DynamicQuantizeMatMul"),
        [wave([2, 3], 5), signed([3, 2], 7), tensor([2], [0.1f32, 0.2]), absent(), tensor([2], [1.0f32, -1.0])],
        [tensor([2, 2], [2.7459f32, 2.4918, 1.4841, -1.0776])],
    );
    check(
        microsoft("QGemm").attr("transB", 1).attr("alpha", 0.5),
        [
            bytes([2, 3], 77),
            Tensor::scalar(0.02f32),
            Tensor::scalar(100u8),
            signed([2, 3], 7),
            Tensor::scalar(0.1f32),
            Tensor::scalar(0i8),
            tensor([2], [50, -90]),
            Tensor::scalar(0.13f32),
            Tensor::scalar(128u8),
        ],
        [tensor([2, 2], [132u8, 121, 132, 151])],
    );
    check(
        microsoft("QLinearAdd"),
        [
            bytes([2, 2], 77),
            Tensor::scalar(0.02f32),
            Tensor::scalar(100u8),
            bytes([2], 91),
            Tensor::scalar(0.03f32),
            Tensor::scalar(7u8),
            Tensor::scalar(0.023f32),
            Tensor::scalar(90u8),
        ],
        [tensor([2, 2], [0u8, 186, 134, 255])],
    );
    check(
        microsoft("QLinearConcat").attr("axis", 0),
        [
            Tensor::scalar(0.03f32),
            Tensor::scalar(9u8),
            bytes([2], 77),
            Tensor::scalar(0.02f32),
            Tensor::scalar(1u8),
            bytes([1], 7),
            Tensor::scalar(0.03f32),
            Tensor::scalar(9u8),
        ],
        [tensor([3], [10u8, 62, 3])],
    );
    check(
        microsoft("QLinearAveragePool").attr("kernel_shape", [2]).attr("channels_last", 1),
        [
            bytes([1, 3, 2], 77),
            Tensor::scalar(0.02f32),
            Tensor::scalar(100u8),
            Tensor::scalar(0.017f32),
            Tensor::scalar(90u8),
        ],
        [tensor([1, 2, 2], [66u8, 157, 97, 188])],
    );
}

#[test]
fn low_bit_weights_are_decoded_block_by_block() {
    check(
        microsoft("MatMulNBits").attr("K", 20).attr("N", 2).attr("block_size", 16),
        [wave([1, 20], 5), bytes([2, 2, 8], 77), tensor([2, 2], [0.1f32, 0.2, 0.3, 0.4]), tensor([2, 1], [31u8, 114])],
        [tensor([1, 2], [1.5375f32, -1.0625])],
    );
    check(
        microsoft("MatMulNBits").attr("K", 16).attr("N", 2).attr("block_size", 16).attr("bits", 2),
        [wave([1, 16], 5), bytes([2, 1, 4], 77), tensor([2, 1], [0.1f32, 0.3])],
        [tensor([1, 2], [0.075f32, -0.675])],
    );
    check(
        microsoft("GatherBlockQuantized").attr("block_size", 16),
        [bytes([3, 2], 77), tensor([2], [-1i64, 3]), tensor([3, 1], [0.5f32, 1.0, 2.0])],
        [tensor([2, 4], [-2.0f32, -10.0, -8.0, 0.0, 0.0, 0.0, 0.0, 0.0])],
    );
}

#[test]
fn each_block_format_decodes_as_the_standard_does() {
    // The values, the bytes, and the sum of the values with the weights 1 to 7 in turn.
    let table: [(&str, i64, usize, f64); 20] = [
        ("q4_0", 32, 18, -2.69537354e+00),
        ("q4_1", 32, 20, 4.95650940e+01),
        ("q5_0", 32, 22, 1.00292969e+00),
        ("q5_1", 32, 24, 8.08126221e+01),
        ("q8_0", 32, 34, -6.73843384e+01),
        ("q8_1", 32, 36, -1.43857727e+01),
        ("q2_k", 256, 84, -1.00366345e+04),
        ("q3_k", 256, 110, 4.82048416e+00),
        ("q4_k", 256, 144, 2.01197247e+03),
        ("q5_k", 256, 176, 9.34172739e+03),
        ("q6_k", 256, 210, 1.07410467e+01),
        ("q8_k", 256, 292, -1.65296570e-04),
        ("iq4_nl", 32, 18, -3.85501099e+01),
        ("iq4_xs", 256, 136, 2.32529248e+03),
        ("tq1_0", 256, 54, 1.59044266e-02),
        ("tq2_0", 256, 66, -4.69940186e-01),
        ("mxfp4", 32, 17, 2.48000000e+02),
        ("nvfp4", 64, 36, -4.61946289e+02),
        ("q1_0", 128, 18, -3.13415527e-02),
        ("q2_0", 64, 18, 3.57293701e+00),
    ];
    for (name, values, len, expected) in table {
        // The cleared bit keeps the scales finite.
        let mut block: Vec<u8> =
            (0..len).map(|index| ((index * 37 + 3) % 251) as u8 & [0xff, 0xbf][index % 2]).collect();
        if name == "mxfp4" {
            block[0] = 130;
        }
        let case = onnx("DequantizePacked", 29).attr("format", format!("gguf:{name}").as_str()).attr("shape", [values]);
        let decoded = case.one([Tensor::vector(&block)]).unwrap().floats().unwrap();
        let sum: f64 = decoded.iter().zip((1..=7).cycle()).map(|(value, weight)| value * f64::from(weight)).sum();
        assert!((sum / expected - 1.0).abs() < 1e-7, "{name} gives {sum}");
    }
}

#[test]
fn parts_that_do_not_fit_are_refused() {
    let blocked = onnx("DequantizeLinear", 21).attr("block_size", 2);
    let packed = onnx("DequantizePacked", 29).attr("shape", [32]);
    refuse(onnx("MatMulInteger", 10), [bytes([2, 3], 1), bytes([3, 2], 1), bytes([3], 1)], "one for each row");
    refuse(onnx("MatMulInteger", 10), [bytes([2, 3], 1), bytes([3, 2], 1), signed([], 1)], "zero point of type int8");
    refuse(onnx("QuantizeLinear", 21), [wave([2, 3], 1), wave([2], 1)], "must have the shape [3]");
    refuse(blocked, [bytes([1, 5], 1), wave([1, 2], 1)], "one scale for each block");
    refuse(packed.clone().attr("format", "gguf:q4_0"), [bytes([17], 1)], "takes 18 bytes");
    refuse(packed.attr("format", "gguf:iq2_xs"), [bytes([17], 1)], "\"gguf:iq2_xs\" is not");
}

#[test]
fn scales_and_zero_points_of_the_wrong_size_are_refused() {
    let scale = || Tensor::scalar(0.5f32);
    let conv = [
        bytes([1, 2, 3, 3], 1),
        scale(),
        bytes([], 1),
        signed([1, 2, 1, 1], 1),
        scale(),
        signed([], 1),
        scale(),
        bytes([], 1),
        tensor([1], [7]),
    ];
    let misfits = [
        (1, wave([2], 1), "one scale and one zero point"),
        (2, bytes([2], 1), "one scale and one zero point"),
        (4, wave([3], 1), "must have the shape [1]"),
        (5, signed([3], 1), "one for each output channel"),
        (6, wave([3], 1), "one scale and one zero point"),
        (8, tensor([2], [7, 7]), "the bias must have the shape [1]"),
    ];
    for (index, misfit, message) in misfits {
        let mut inputs = conv.clone();
        inputs[index] = misfit;
        refuse(onnx("QLinearConv", 21), inputs, message);
    }
    let product = [
        bytes([2, 3], 1),
        scale(),
        bytes([], 1),
        signed([3, 1], 1),
        wave([4], 1),
        signed([], 1),
        scale(),
        bytes([], 1),
    ];
    refuse(onnx("QLinearMatMul", 21), product, "does not broadcast");
    let sum = [bytes([3], 1), wave([3], 1), bytes([], 1), bytes([3], 1), scale(), bytes([], 1), scale(), bytes([], 1)];
    refuse(microsoft("QLinearAdd"), sum, "one scale and one zero point");
}
