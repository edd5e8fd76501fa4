//! The files that the command's tests give it, written without the product's code.

use std::io::{Cursor, Write};

use image::codecs::png::PngEncoder;
use image::{ExtendedColorType, ImageEncoder};
use zip::write::SimpleFileOptions;

use crate::models::{Message, graph, message, node, packed, placeholder};

/// ONNX's code for `float32`.
const FLOAT: i64 = 1;

pub fn npy_with_header(header: &str, data: &[u8]) -> Vec<u8> {
    [b"\x93NUMPY\x01\x00", &(header.len() as u16 + 1).to_le_bytes()[..], header.as_bytes(), b"\n", data].concat()
}

/// The shape is written as in Python, without its brackets.
pub fn npy(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    npy_with_header(&format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({shape}), }}"), data)
}

pub fn floats(shape: &str, values: &[f32]) -> Vec<u8> {
    npy("<f4", shape, &packed(values))
}

pub fn npz(arrays: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, contents) in arrays {
        archive.start_file(format!("{name}.npy"), SimpleFileOptions::default()).unwrap();
        archive.write_all(contents).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// A TensorFlow graph whose `y` is its `x`, of any shape.
pub fn identity(dtype: i64) -> Message {
    graph([node("x", "Placeholder", &[]).attr("dtype", message().int(6, dtype)), node("y", "Identity", &["x"])])
}

/// Like [`identity`], with a stated shape.
pub fn passing(dtype: i64, sizes: &[i64]) -> Message {
    graph([placeholder("x", dtype, sizes), node("y", "Identity", &["x"])])
}

pub fn png(width: u32, height: u32, rgb: &[u8]) -> Vec<u8> {
    let mut file = Vec::new();
    PngEncoder::new(&mut file).write_image(rgb, width, height, ExtendedColorType::Rgb8).unwrap();
    file
}

pub fn onnx_node(operator: &str, inputs: &[&str], output: &str) -> Message {
    message().repeated(1, inputs).bytes(2, output).bytes(4, operator)
}

/// The type of a `float32` tensor whose sizes have these names.
pub fn onnx_floats(sizes: &[&str]) -> Message {
    let shape = message().repeated(1, sizes.iter().map(|size| message().bytes(2, size)));
    message().bytes(1, message().int(1, FLOAT).bytes(2, shape))
}

/// The model's output is `y`.
pub fn onnx_model(inputs: &[(&str, Message)], nodes: &[Message]) -> Message {
    let inputs = inputs.iter().map(|(name, kind)| message().bytes(1, name).bytes(2, kind));
    let graph = message().repeated(1, nodes).repeated(11, inputs).bytes(12, message().bytes(1, "y"));
    message().int(1, 8).bytes(7, graph).bytes(8, message().int(2, 18))
}

pub fn onnx_vector(name: &str, values: &[f32]) -> Message {
    message().int(1, values.len() as i64).int(2, FLOAT).bytes(8, name).bytes(9, packed(values))
}

/// `y = a - b`, with an unused input between the two.
pub fn onnx_difference() -> Message {
    let inputs = ["a", "unused", "b"].map(|name| (name, onnx_floats(&["n"])));
    onnx_model(&inputs, &[onnx_node("Sub", &["a", "b"], "y")])
}
