//! Once a model is loaded, nothing that happens to its files changes it.

use std::fs;
use std::path::Path;

use defrost::{LoadOptions, Model, Options, Tensor};

use crate::models::*;

/// The side of a matrix that is too large to be simply read into memory.
const SIDE: usize = 600;

/// Each is done to every file of a model.
const MISHAPS: [fn(&Path); 4] = [
    |file| fs::write(file, vec![1; fs::read(file).unwrap().len()]).unwrap(),
    |file| fs::write(file, []).unwrap(),
    |file| fs::remove_file(file).unwrap(),
    |file| {
        fs::write(file.with_extension("new"), "other").unwrap();
        fs::rename(file.with_extension("new"), file).unwrap();
    },
];

fn spoil(path: &Path, mishap: fn(&Path)) {
    if path.is_file() {
        return mishap(path);
    }
    let entries: Vec<_> = path.read_dir().unwrap().flatten().collect();
    for entry in entries {
        spoil(&entry.path(), mishap);
    }
}

/// `make` fills a folder and loads it. Each mishap strikes before the model's first run, and then after one. A copy that
/// is made of the model afterwards must give the same results too.
fn check(make: impl Fn(&Path) -> Model, feeds: &[(&str, Tensor)], outputs: &[&str]) {
    let run = |model: &Model, outputs: &[&str]| -> Vec<Tensor> {
        let mut session = model.session(Options::default().outputs(outputs.iter().copied()));
        let results = session.run(feeds.iter().cloned()).unwrap();
        results.iter().map(|(_, tensor)| tensor.clone()).collect()
    };
    let untouched = tempfile::tempdir().unwrap();
    let expected = run(&make(untouched.path()), outputs);
    for mishap in MISHAPS {
        for has_run in [false, true] {
            let folder = tempfile::tempdir().unwrap();
            let model = make(folder.path());
            if has_run {
                run(&model, &outputs[..1]);
            }
            spoil(folder.path(), mishap);
            assert_eq!(run(&model, outputs), expected);
            assert_eq!(run(&copy_of(&model), outputs), expected);
        }
    }
}

fn copy_of(model: &Model) -> Model {
    let folder = tempfile::tempdir().unwrap();
    let files = model.files();
    for (name, contents) in &files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }
    Model::load(folder.path().join(&files[0].0)).unwrap()
}

fn weights() -> Vec<u8> {
    packed(&(0..SIDE * SIDE).map(|index| (index % 13) as f32).collect::<Vec<_>>())
}

#[test]
fn packed_weights_and_their_originals_outlive_the_model_s_file() {
    let side = SIDE as i64;
    let nodes = [
        placeholder("x", FLOAT, &[1, side]),
        constant("w", FLOAT, &[side, side], weights()),
        node("y", "MatMul", &["x", "w"]),
    ];
    let make = |folder: &Path| {
        fs::write(folder.join("model.pb"), graph(nodes.clone())).unwrap();
        Model::load(folder.join("model.pb")).unwrap()
    };
    check(make, &[("x", Tensor::new(&[1, SIDE], &[1f32; SIDE]).unwrap())], &["y", "w"]);
}

#[test]
fn external_data_outlives_its_file() {
    let make = |folder: &Path| {
        fs::create_dir(folder.join("data")).unwrap();
        fs::write(folder.join("data/w"), weights()).unwrap();
        fs::write(folder.join("model.onnx"), onnx_external("./data/w", (SIDE * SIDE) as i64)).unwrap();
        Model::load(folder.join("model.onnx")).unwrap()
    };
    check(make, &[], &["w"]);
}

#[test]
fn checkpoints_and_assets_outlive_their_files() {
    let loading = |name: &'static str| {
        move |folder: &Path| {
            copy_folder(TENSORFLOW_DATA.as_ref(), folder);
            Model::load(folder.join(name)).unwrap()
        }
    };
    let words = Tensor::from_strings(&[2], ["steam", "ice"]).unwrap();
    check(loading("vocabulary"), &[("words", words)], &["ids", "calls"]);
    check(loading("sharded/model.meta"), &[("x", Tensor::new(&[], &[2f32]).unwrap())], &["y", "words"]);
}

#[test]
fn a_named_checkpoint_is_listed_as_the_variables() {
    let options = LoadOptions::default().checkpoint(Path::new(TENSORFLOW_DATA).join("sharded"));
    let model = Model::from_bytes_with(running_sums().as_ref(), options).unwrap();
    let names: Vec<_> = model.files().into_iter().map(|(name, _)| name).collect();
    let prefixed = ["index", "data-00000-of-00002", "data-00001-of-00002"];
    assert_eq!(names[1..], prefixed.map(|ending| Path::new("variables/variables").with_extension(ending)));
}
