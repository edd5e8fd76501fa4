//! Image files. They and the expected pixels were made by TensorFlow 2.22.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::error::ErrorKind;
use crate::tensor::{DType, Tensor};
use crate::testing::{Case, assert_close, onnx, tensor, tensorflow};

const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAMAAAACCAIAAAASFvFNAAAAHElEQVQImWP4xSUid0KD1eYDQ1QUAwMDw////wE9xwcJuVd1DQAA\
    AABJRU5ErkJggg==";
const JPEG: &str = "/9j/4AAQSkZJRgABAQEBLAEsAAD/2wBDAAYEBQYFBAYGBQYHBwYIChAKCgkJChQODwwQFxQYGBcUFhYaHSUfGhsjHBYWICwg\
    IyYnKSopGR8tMC0oMCUoKSj/2wBDAQcHBwoIChMKChMoGhYaKCgoKCgoKCgoKCgoKCgoKCgoKCgoKCgoKCgoKCgoKCgoKCgoKCgoKCgoKCgoKCgoKCj/\
    wAARCAACAAMDASIAAhEBAxEB/8QAFQABAQAAAAAAAAAAAAAAAAAAAAf/xAAdEAACAgMAAwAAAAAAAAAAAAABAgQFAAMHBkFR/8QAFQEBAQAAAAAAAAAA\
    AAAAAAAABQb/xAAdEQAABQUAAAAAAAAAAAAAAAAAAQIDBTM0cXKx/9oADAMBAAIRAxEAPwCm8M8co7bmNXMtaatnTH3S1bfJipt2MFlbVUFmBJAVQB8A\
    A9YxjK2PtGtU8IGP1FZMf//Z";

fn bytes(file: &str) -> Vec<u8> {
    BASE64_STANDARD.decode(file).unwrap()
}

fn contents(bytes: Vec<u8>) -> [Tensor; 1] {
    [Tensor::from_strings(&[], [bytes]).unwrap()]
}

#[test]
fn pixels_are_tensorflows() {
    let decode = || tensorflow("DecodeJpeg");
    let accurate = decode().attr("dct_method", "INTEGER_ACCURATE");
    let table: [(Case, &str, &[u8]); 5] = [
        (decode(), PNG, &[250, 10, 20, 30, 200, 40, 5, 60, 240, 90, 90, 0, 0, 0, 0, 255, 255, 255]),
        (decode().attr("channels", 1), PNG, &[82, 130, 64, 79, 0, 255]),
        (decode(), JPEG, &[108, 94, 31, 145, 131, 68, 38, 62, 160, 82, 68, 5, 17, 3, 0, 221, 245, 255]),
        (decode().attr("channels", 1), JPEG, &[91, 128, 66, 65, 0, 249]),
        (accurate, JPEG, &[109, 93, 31, 146, 130, 68, 38, 62, 160, 85, 69, 7, 18, 2, 0, 223, 247, 255]),
    ];
    for (case, file, pixels) in table {
        assert_close(&case.one(contents(bytes(file))).unwrap(), &tensor([2, 3, pixels.len() / 6], pixels));
    }
}

#[test]
fn a_huge_image_is_refused_by_its_header() {
    let mut jpeg = bytes(JPEG);
    let frame = jpeg.windows(2).position(|marker| marker == b"\xff\xc0").unwrap();
    jpeg[frame + 5..frame + 9].fill(0x80);
    for file in [jpeg, b"P6 60000 60000 255 ".to_vec()] {
        assert_eq!(tensorflow("DecodeImage").one(contents(file)).unwrap_err().kind(), ErrorKind::Limit);
    }
}

#[test]
fn a_damaged_file_is_an_error_in_tensorflow_and_empty_in_onnx() {
    for file in [&bytes(PNG)[..50], &bytes(JPEG)[..200], b"text"] {
        assert_eq!(tensorflow("DecodeImage").one(contents(file.to_vec())).unwrap_err().kind(), ErrorKind::Invalid);
        assert_eq!(onnx("ImageDecoder", 20).one([Tensor::vector(file)]).unwrap().shape(), [0, 0, 3]);
    }
}

/// A PNG file of one row of colours, with the chunks that `describe` asks for.
fn png_row(depth: png::BitDepth, samples: &[u8], describe: impl Fn(&mut png::Encoder<&mut Vec<u8>>)) -> [Tensor; 1] {
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, 4, 1);
    encoder.set_color(png::ColorType::Rgb);
    encoder.set_depth(depth);
    describe(&mut encoder);
    encoder.write_header().unwrap().write_image_data(samples).unwrap();
    contents(file)
}

#[test]
fn grey_is_mixed_in_linear_light_if_a_png_file_states_its_gamma() {
    let colours = [250, 10, 20, 30, 200, 40, 5, 6, 24, 90, 90, 90];
    let grey = tensorflow("DecodePng").attr("channels", 1);
    for (gamma, expected) in [(45_455, [144, 158, 0, 90]), (55_556, [128, 151, 0, 90]), (100_000, [82, 130, 7, 90])] {
        let gamma = png::ScaledFloat::from_scaled(gamma);
        let file = png_row(png::BitDepth::Eight, &colours, |encoder| encoder.set_source_gamma(gamma));
        assert_eq!(grey.one(file).unwrap().ints().unwrap(), expected);
    }
    let srgb = |depth, samples: &[u8]| {
        png_row(depth, samples, |encoder| encoder.set_source_srgb(png::SrgbRenderingIntent::Perceptual))
    };
    assert_eq!(grey.one(srgb(png::BitDepth::Eight, &colours)).unwrap().ints().unwrap(), [144, 158, 0, 90]);

    let deep: Vec<u8> = colours.iter().flat_map(|&colour| (u16::from(colour) * 250).to_be_bytes()).collect();
    for (dtype, expected) in [(DType::U8, [141, 154, 8, 88]), (DType::U16, [36_154, 39_485, 2554, 22_500])] {
        let pixels = grey.clone().attr("dtype", dtype).one(srgb(png::BitDepth::Sixteen, &deep));
        assert_eq!(pixels.unwrap().ints().unwrap(), expected);
    }
}
