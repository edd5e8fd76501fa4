//! Plants one fault in each of 20 copies of the trained models, and asks `compare` where it is.

use defrost::{Model, Options, Tensor};
use serde_json::Value;

use super::Folder;
use crate::models::packed;

const GRAPH: &str = "tensorflow/model.pb";
const ONNX: &str = "onnx/model.onnx";

#[derive(Clone, Copy)]
enum Fault {
    /// Multiplies the first value of a stored tensor.
    Weight(&'static str, f32),
    /// Replaces the first bytes of one kind that follow a name's first appearance.
    Bytes(&'static str, &'static [u8], &'static [u8]),
}

use Fault::{Bytes, Weight};

/// A model, a fault, and the node that has it. A TensorFlow weight is a node, and an ONNX one is not.
const FAULTS: [(&str, Fault, &str); 20] = [
    (GRAPH, Weight("net/conv1/convolution/ReadVariableOp/resource", -1.0), ""),
    (GRAPH, Weight("net/conv2/convolution/ReadVariableOp/resource", 3.0), ""),
    (GRAPH, Weight("net/conv2/Reshape/ReadVariableOp/resource", 5.0), ""),
    (GRAPH, Weight("net/norm1/Cast_1/ReadVariableOp/resource", 1.5), ""),
    (GRAPH, Weight("net/logits/Cast/ReadVariableOp/resource", 0.0), ""),
    // The epsilon of the batch norm.
    (GRAPH, Weight("net/norm1/batchnorm/add/y", 0.01), ""),
    (GRAPH, Weight("net/norm1/batchnorm/add/y", 10.0), ""),
    (GRAPH, Bytes("\x12\x06Conv2D", b"\x04\x01\x01\x01\x01", b"\x04\x01\x02\x02\x01"), "net/conv1/convolution"),
    (GRAPH, Bytes("ksize", b"\x01\x02\x02\x01", b"\x01\x02\x01\x01"), "net/pool/MaxPool2d"),
    (GRAPH, Bytes("net/pool/MaxPool2d", b"\x07MaxPool", b"\x07AvgPool"), "net/pool/MaxPool2d"),
    (ONNX, Weight("net/conv1/convolution/merged_input:0", -1.0), "Conv__32"),
    (ONNX, Weight("net/norm1/batchnorm/sub:0", 1.1), "Conv__32"),
    (ONNX, Weight("net/conv2/convolution/ReadVariableOp:0", 3.0), "net/conv2/BiasAdd"),
    (ONNX, Weight("net/logits/Cast/ReadVariableOp:0", 0.0), "net/logits/MatMul"),
    (ONNX, Weight("net/logits/BiasAdd/ReadVariableOp:0", 9.0), "net/logits/BiasAdd"),
    (ONNX, Bytes("Conv__32", b"pads@\x01@\x01@\x01@\x01", b"pads@\x02@\x02@\x00@\x00"), "Conv__32"),
    (ONNX, Bytes("net/conv2/BiasAdd", b"strides@\x01@\x01", b"strides@\x02@\x02"), "net/conv2/BiasAdd"),
    (ONNX, Bytes("MaxPool", b"kernel_shape@\x02@\x02", b"kernel_shape@\x01@\x02"), "net/pool/MaxPool2d"),
    (ONNX, Bytes("Transpose", b"perm@\x00@\x02@\x03", b"perm@\x00@\x03@\x02"), "Transpose__34"),
    (ONNX, Bytes("ArgMax", b"keepdims\x18\x00", b"keepdims\x18\x01"), "digit"),
];

fn find(bytes: &[u8], start: usize, pattern: &[u8]) -> usize {
    start + bytes[start..].windows(pattern.len()).position(|window| window == pattern).unwrap()
}

fn planted(mut bytes: Vec<u8>, fault: Fault) -> Vec<u8> {
    let (at, new) = match fault {
        Bytes(name, old, new) => (find(&bytes, find(&bytes, 0, name.as_bytes()), old), new.to_vec()),
        Weight(name, factor) => {
            let mut session = Model::from_bytes(bytes.clone()).unwrap().session(Options::default().outputs([name]));
            let outputs = session.run([] as [(&str, Tensor); 0]).unwrap();
            let values = outputs[0].as_slice::<f32>().unwrap();
            (find(&bytes, 0, &packed(values)), packed(&[values[0] * factor]))
        }
    };
    bytes[at..at + new.len()].copy_from_slice(&new);
    bytes
}

/// A folder with the healthy `model`, `inputs.npz`, and every tensor of the model in `all.npz`.
fn healthy(model: &str) -> Folder {
    let folder = Folder::new();
    let read = |name: &str| Folder::repository().read(&format!("testdata/digits/{name}"));
    folder.write("model", read(model)).write("inputs.npz", read("onnx/inputs.npz"));
    let report = folder.defrost("compare model --against model --inputs inputs.npz --json").exits(0).json();
    let fetch = |tensor: &Value| format!(" -o {}", tensor["name"].as_str().unwrap());
    let fetches: String = report["tensors"].as_array().unwrap().iter().map(fetch).collect();
    folder.defrost(&format!("run model --inputs inputs.npz --no-optimize --save all.npz{fetches}")).exits(0);
    folder
}

#[test]
fn compare_names_the_node_of_each_planted_fault() {
    for model in [GRAPH, ONNX] {
        let folder = healthy(model);
        for (_, fault, node) in FAULTS.into_iter().filter(|row| row.0 == model) {
            let node = if let (Weight(name, _), "") = (fault, node) { name } else { node };
            folder.write("faulty", planted(folder.read("model"), fault));
            for way in ["--expected all.npz", "--against model", "--expected all.npz --isolate"] {
                let ended = folder.defrost(&format!("compare faulty --inputs inputs.npz {way} --json"));
                let report = ended.json();
                assert_eq!(report["first_divergence"]["node"], node, "{way}");
                let tensors = report["tensors"].as_array().unwrap().iter();
                let failed: Vec<_> = tensors.filter(|tensor| tensor["passed"] == false).collect();
                let keeps_shape = failed[0]["got"] == failed[0]["expected"];
                assert!(!way.contains("isolate") || !keeps_shape || failed.len() == 1, "{node}: {failed:?}");
            }
        }
    }
}

#[test]
fn a_converted_model_is_compared_by_its_inner_tensors_too() {
    let folder = healthy(ONNX);
    folder.write("model.pb", Folder::repository().read(&format!("testdata/digits/{GRAPH}")));
    let report = folder.defrost("compare model.pb --against model --json").exits(0).json();
    assert!(report["passed"].as_u64().unwrap() > 10 && report["harmless"] == 0, "{report}");
    folder.write("faulty", planted(folder.read("model"), FAULTS[17].1));
    folder.defrost("compare model.pb --against faulty --inputs inputs.npz").exits(1).prints(&[
        "the reference is taken after a transposition to the axes",
        "first diverging node: `net/pool/MaxPool2d` (MaxPool)",
        "attribute ksize = [1, 2, 2, 1]",
        "input net/conv2/Relu: float32 [10, 8, 8, 24] from 0.0 to",
        "(matches)",
        "top-1 agrees in",
    ]);
}
