//! From an unknown model to a verified one, or to a bug report.

use serde_json::json;

use super::Folder;
use super::files::*;
use crate::models::*;

/// A training graph: its data comes from an iterator unless it is fed, and its flag is true unless it is fed.
fn training_graph() -> Message {
    let with_default = |name, input, dtype: i64, sizes: &[i64]| {
        node(name, "PlaceholderWithDefault", &[input])
            .attr("dtype", message().int(6, dtype))
            .attr("shape", message().bytes(7, shape(sizes)))
    };
    graph([
        placeholder("handle", STRING, &[]),
        node("iterator", "IteratorFromStringHandle", &["handle"]),
        node("next", "IteratorGetNext", &["iterator"]),
        with_default("x", "next", FLOAT, &[-1, 3]),
        constant("yes", BOOL, &[], vec![1]),
        with_default("is_training", "yes", BOOL, &[]),
        node("negated", "Neg", &["x"]),
        node("y", "SelectV2", &["is_training", "negated", "x"]),
        node("save/SaveV2", "SaveV2", &["handle"]),
    ])
}

#[test]
fn inspect_names_what_to_feed_and_its_command_turns_training_off() {
    let folder = Folder::new();
    let ended = folder.write("m.pb", training_graph()).defrost("inspect m.pb");
    ended.exits(0).prints(&["inputs:\n  x: float32 [?, 3]\n  is_training: bool [] (by default true)\n"]);
    assert!(!ended.stdout.contains("handle") && !ended.stdout.contains("SaveV2"), "{}", ended.stdout);
    let command = ended.stdout.lines().find_map(|line| line.trim().strip_prefix("defrost ")).unwrap();
    assert!(command.ends_with("-i is_training=false"));
    assert!(!folder.defrost(command).exits(0).stderr.contains("warning"));

    let ended = folder.defrost("run m.pb -i x=[[1,2,3]] --json");
    assert_eq!(ended.tells(&["warning: ", "`is_training`"]).json(), json!({"y": [[-1.0, -2.0, -3.0]]}));
}

#[test]
fn random_inputs_are_pictures_where_the_model_decodes_them() {
    let nodes = [placeholder("x", STRING, &[]), node("image", "DecodeJpeg", &["x"]), node("y", "Shape", &["image"])];
    let ended = Folder::new().write("m.pb", graph(nodes)).defrost("run m.pb --random-inputs --json");
    assert_eq!(ended.json(), json!({"y": [64, 64, 3]}));
}

#[test]
fn a_refusal_says_where_the_operator_comes_from_and_what_to_feed() {
    let folder = Folder::new();
    for (operator, origin) in [("XlaCallModule", "jax2tf"), ("SimpleMLInferenceOpWithHandle", "Decision Forests")] {
        let nodes = [placeholder("x", FLOAT, &[]), node("inner", operator, &["x"]), node("y", "Neg", &["inner"])];
        folder.write("m.pb", graph(nodes)).defrost("run m.pb -i x=1").refuses(&[operator, origin, "feed `inner`"]);
    }
}

#[test]
fn a_folder_of_versions_means_the_highest() {
    let folder = Folder::new();
    folder.write("models/9/saved_model.pb", "damaged").write("models/notes/saved_model.pb", "damaged");
    copy_folder(&Folder::repository().0.join(TENSORFLOW_DATA).join("vocabulary"), &folder.0.join("models/10"));
    folder.defrost("inspect models").exits(0).tells(&["10"]).prints(&["SavedModel"]);
}

#[test]
fn a_reduced_graph_holds_the_diverging_node_and_fails_in_the_same_way() {
    let folder = Folder::new();
    folder.write("inputs.npz", npz(&[("x", floats("1, 3", &[1., 2., 3.]))]));
    let references = [("sums", floats("1, 3", &[1., 3., 6.])), ("twice", floats("1, 3", &[2., 6., 13.]))];
    folder.write("expected.npz", npz(&references));
    let command = "compare sums.pb --inputs inputs.npz --expected expected.npz --reduce small";
    folder.defrost(command).exits(1).tells(&["runs 1 node"]);
    folder.defrost("test small").exits(1).prints(&["`twice`", "got 12.0, expected 13.0"]);
    let small = folder.defrost("inspect small/model.pb").stdout;
    assert!(small.contains("Mul") && !small.contains("Cumsum"), "{small}");
    folder.defrost(command).refuses(&["exists already"]);
}

#[test]
fn a_reduced_onnx_model_is_an_onnx_model() {
    let folder = Folder::new();
    copy_folder(&Folder::repository().0.join("testdata/digits"), &folder.0.join("digits"));
    let command = "compare digits/faulty.onnx --inputs digits/onnx/inputs.npz --against digits/onnx/model.onnx";
    let findings = folder.defrost(&format!("{command} --reduce small --json")).exits(1).json();
    let operator = findings["first_divergence"]["operator"].as_str().unwrap();
    folder.defrost("inspect small/model.onnx").exits(0).prints(&["ONNX", &format!("{operator} 1")]);
    folder.defrost("test small").exits(1).prints(&["values are off"]);
}
