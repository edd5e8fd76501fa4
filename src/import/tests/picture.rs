//! Image files. They and the expected pixels were made by TensorFlow 2.22.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::error::ErrorKind;
use crate::tensor::Tensor;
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
