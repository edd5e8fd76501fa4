//! How tensors are stored, and which files are refused.

use std::fs;
use std::path::Path;

use super::*;
use crate::import::onnx::decode_value;
use crate::import::wire::tests::shuffled;
use crate::model::LoadOptions;
use crate::testing::tensor;

fn giving(weights: TensorProto) -> ModelProto {
    model(21, GraphProto { initializer: vec![TensorProto { name: "w".into(), ..weights }], ..graph("", [], "w") })
}

fn external(location: &str, offset: &str) -> Vec<u8> {
    let entry = |(key, value): (&str, &str)| StringStringEntryProto { key: key.into(), value: value.into() };
    let external_data = [("location", location), ("offset", offset)].map(entry).into();
    giving(TensorProto { dims: vec![2], data_type: 2, data_location: 1, external_data, ..Default::default() })
        .encode_to_vec()
}

fn weights_of(path: &Path) -> Result<Tensor> {
    let outputs = Model::load(path)?.run(Vec::<(&str, Tensor)>::new())?;
    Ok(outputs.iter().next().unwrap().1.clone())
}

#[test]
fn narrow_elements_are_unpacked() {
    for (data_type, raw, listed, values) in [
        (22, &[0xf8, 0x07][..], &[0xf8, 0x07][..], &[-8.0, -1.0, 7.0][..]),
        (25, &[0b11_10_01_00, 0b10], &[0b11_10_01_00, 0b10], &[0.0, 1.0, 2.0, 3.0, 2.0]),
        (23, &[0xf1], &[0xf1], &[0.5, -6.0]),
        (27, &[0b11_001000, 0b1111], &[0b001000, 0b111111], &[1.0, -7.5]),
        (17, &[0x7e], &[0x7e], &[448.0]),
    ] {
        let blank = TensorProto { dims: vec![values.len() as i64], data_type, ..Default::default() };
        let packed = TensorProto { raw_data: Some(raw.to_vec().into()), ..blank.clone() };
        for proto in [packed, TensorProto { int32_data: listed.into(), ..blank.clone() }] {
            assert_eq!(run(&giving(proto), &[]).unwrap()[0].floats().unwrap(), values);
        }
        assert!(run(&giving(blank), &[]).is_err());
    }
}

#[test]
fn sparse_initializers_take_positions_or_coordinates() {
    let dense = |dims: &[i64], indices: &[i64]| {
        let indices = TensorProto { dims: dims.into(), data_type: 7, int64_data: indices.into(), ..Default::default() };
        let sparse =
            SparseTensorProto { values: Some(floats("w", &[5.0, 6.0])), indices: Some(indices), dims: vec![2, 2] };
        run(&model(13, GraphProto { sparse_initializer: vec![sparse], ..graph("", [], "w") }), &[])
    };
    let expected = [tensor([2, 2], [0f32, 5.0, 6.0, 0.0])];
    assert_eq!(dense(&[2], &[1, 2]).unwrap(), expected);
    assert_eq!(dense(&[2, 2], &[0, 1, 1, 0]).unwrap(), expected);
    assert_fails(dense(&[2, 2], &[0, 2, 1, 0]), "index 2 is out of range");
}

#[test]
fn external_data_must_lie_in_the_models_folder() {
    let root = tempfile::tempdir().unwrap();
    let outside = root.path().join("outside");
    let model = root.path().join("own/model.onnx");
    fs::create_dir_all(root.path().join("own/data")).unwrap();
    fs::write(&outside, [9; 4]).unwrap();
    fs::write(root.path().join("own/data/w"), [1, 2, 3]).unwrap();
    let load =
        |location: &str, offset| fs::write(&model, external(location, offset)).map(|()| weights_of(&model)).unwrap();
    let weights = load("data/w", "1").unwrap();
    weights.release_pages();
    assert_eq!(weights, tensor([2], [2u8, 3]));
    for (location, offset, words) in [
        ("data/w", "2", "`data/w`: the file is too short"),
        ("data/w", "-1", "its offset is \"-1\""),
        ("absent", "0", "initializer `w`: external data `absent`"),
        ("data", "0", "not a regular file"),
        ("../outside", "0", "outside the model's folder"),
        (outside.to_str().unwrap(), "0", "outside the model's folder"),
    ] {
        assert_fails(load(location, offset), words);
    }
}

#[cfg(unix)]
#[test]
fn links_may_lead_only_to_where_the_model_really_is() {
    let root = tempfile::tempdir().unwrap();
    let at = |name: &str| root.path().join(name);
    for folder in ["blobs", "snapshot"] {
        fs::create_dir(at(folder)).unwrap();
    }
    let files = [("blobs/a", "good.onnx", external("in", "0")), ("blobs/b", "bad.onnx", external("out", "0"))];
    for (file, link, contents) in files.into_iter().chain([("blobs/c", "in", vec![1, 2]), ("d", "out", vec![1, 2])]) {
        fs::write(at(file), contents).unwrap();
        std::os::unix::fs::symlink(format!("../{file}"), at("snapshot").join(link)).unwrap();
    }
    assert_eq!(weights_of(&at("snapshot/good.onnx")).unwrap(), tensor([2], [1u8, 2]));
    assert_fails(weights_of(&at("snapshot/bad.onnx")), "a link leads outside");
}

#[test]
fn a_newer_opset_loads_only_on_request() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, model(999, graph("x", [node("Neg x -> y")], "y")).encode_to_vec()).unwrap();
    assert_fails(Model::load(&file), "opset 999");
    let model = Model::load_with(&file, LoadOptions::default().allow_newer_opset(true)).unwrap();
    assert_eq!(model.run([("x", Tensor::scalar(1))]).unwrap().iter().next().unwrap().1, &Tensor::scalar(-1));
}

#[test]
fn fields_may_come_in_any_order() {
    let mut difference = graph("x", [node("Sub x w -> y")], "y");
    difference.initializer.push(floats("w", &[1.0, 2.0]));
    let inner = |message: &str, field| match (message, field) {
        ("Model", 7) => Some("Graph"),
        ("Model", 8) => Some("OperatorSet"),
        ("Graph", 1) => Some("Node"),
        ("Graph", 5) => Some("Tensor"),
        _ => None,
    };
    // With IR version 1 and a producer's name, a model has the two fields of a SavedModel.
    for ir_version in [1, 10] {
        let proto = ModelProto { ir_version, producer_name: "tests\n".into(), ..model(18, difference.clone()) };
        for seed in 0..40 {
            let model = Model::from_bytes(shuffled(&proto.encode_to_vec(), "Model", &inner, seed)).unwrap();
            let x = shuffled(&floats("x", &[5.0, 9.0]).encode_to_vec(), "Tensor", &inner, seed);
            let outputs = model.run([decode_value(x.into(), DType::F32).unwrap()]).unwrap();
            assert_eq!(outputs[0], Tensor::vector(&[4f32, 7.0]));
        }
    }
}
