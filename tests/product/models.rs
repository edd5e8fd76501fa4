//! Tiny models and tensors, encoded field by field.

use std::fs;
use std::path::Path;

use prost::encoding::{self, WireType};

/// TensorFlow's codes for element types.
pub const FLOAT: i64 = 1;
pub const DOUBLE: i64 = 2;
pub const INT32: i64 = 3;
pub const UINT8: i64 = 4;
pub const STRING: i64 = 7;
pub const INT64: i64 = 9;
pub const BOOL: i64 = 10;

/// One trained network, in both formats.
pub const DIGITS: [&str; 2] = ["testdata/digits/tensorflow/model.pb", "testdata/digits/onnx/model.onnx"];

/// Holds the SavedModel `vocabulary`, and a meta graph with its checkpoint in `sharded`.
pub const TENSORFLOW_DATA: &str = "testdata/tensorflow";

pub fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in from.read_dir().unwrap().flatten() {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_folder(&entry.path(), &target);
        } else {
            fs::write(target, fs::read(entry.path()).unwrap()).unwrap();
        }
    }
}

#[derive(Clone, Default)]
pub struct Message(Vec<u8>);

impl Message {
    pub fn int(mut self, field: u32, value: i64) -> Self {
        encoding::int64::encode(field, &value, &mut self.0);
        self
    }

    pub fn bytes(mut self, field: u32, value: impl AsRef<[u8]>) -> Self {
        encoding::encode_key(field, WireType::LengthDelimited, &mut self.0);
        encoding::encode_varint(value.as_ref().len() as u64, &mut self.0);
        self.0.extend(value.as_ref());
        self
    }

    pub fn repeated(self, field: u32, values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        values.into_iter().fold(self, |message, value| message.bytes(field, value))
    }

    /// Adds an attribute to a TensorFlow node.
    pub fn attr(self, name: &str, value: Message) -> Self {
        self.bytes(5, message().bytes(1, name).bytes(2, value))
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub fn message() -> Message {
    Message::default()
}

pub fn packed<T: bytemuck::NoUninit>(values: &[T]) -> Vec<u8> {
    bytemuck::cast_slice(values).to_vec()
}

pub fn graph(nodes: impl IntoIterator<Item = Message>) -> Message {
    message().repeated(1, nodes).bytes(4, message().int(1, 1000))
}

pub fn node(name: &str, operator: &str, inputs: &[&str]) -> Message {
    message().bytes(1, name).bytes(2, operator).repeated(3, inputs)
}

/// A size of -1 is open.
pub fn placeholder(name: &str, dtype: i64, sizes: &[i64]) -> Message {
    node(name, "Placeholder", &[])
        .attr("dtype", message().int(6, dtype))
        .attr("shape", message().bytes(7, shape(sizes)))
}

pub fn constant(name: &str, dtype: i64, sizes: &[i64], content: Vec<u8>) -> Message {
    let value = message().bytes(8, tensor_proto(dtype, sizes, content));
    node(name, "Const", &[]).attr("dtype", message().int(6, dtype)).attr("value", value)
}

pub fn tensor_proto(dtype: i64, sizes: &[i64], content: Vec<u8>) -> Message {
    message().int(1, dtype).bytes(2, shape(sizes)).bytes(4, content)
}

pub fn shape(sizes: &[i64]) -> Message {
    message().repeated(2, sizes.iter().map(|&size| message().int(1, size)))
}

/// `sums` are the running sums along the rows of `x`, and `twice` is double that.
pub fn running_sums() -> Message {
    graph([
        placeholder("x", FLOAT, &[-1, 3]),
        constant("axis", INT32, &[], packed(&[1])),
        node("sums", "Cumsum", &["x", "axis"]),
        constant("two", FLOAT, &[], packed(&[2f32])),
        node("twice", "Mul", &["sums", "two"]),
    ])
}

/// Counts in twos until it is at `n`, which for an odd `n` is never. The count is `y`.
pub fn counting_loop() -> Message {
    let enter = |name, input| node(name, "Enter", &[input]).attr("frame_name", message().bytes(2, "loop"));
    graph([
        placeholder("n", INT32, &[]),
        constant("zero", INT32, &[], packed(&[0])),
        constant("two", INT32, &[], packed(&[2])),
        enter("first", "zero"),
        enter("end", "n").attr("is_constant", message().int(5, 1)),
        enter("step", "two").attr("is_constant", message().int(5, 1)),
        node("count", "Merge", &["first", "next"]),
        node("differs", "NotEqual", &["count", "end"]),
        node("test", "LoopCond", &["differs"]),
        node("switch", "Switch", &["count", "test"]),
        node("sum", "AddV2", &["switch:1", "step"]),
        node("next", "NextIteration", &["sum"]),
        node("y", "Exit", &["switch"]),
    ])
}

/// An ONNX model whose output `w` is a vector of floats in another file.
pub fn onnx_external(location: &str, len: i64) -> Message {
    let entry = message().bytes(1, "location").bytes(2, location);
    let weights = message().int(1, len).int(2, FLOAT).bytes(8, "w").bytes(13, entry).int(14, 1);
    let graph = message().bytes(5, weights).bytes(12, message().bytes(1, "w"));
    message().int(1, 8).bytes(7, graph).bytes(8, message().int(2, 18))
}
