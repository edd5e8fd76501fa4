//! No item of `defrost batch` gets another's results, or depends on its neighbours.

use serde_json::{Value, json};

use super::Folder;
use crate::models::*;

const WAYS: [&str; 3] = ["--threads 1", "--threads 3", "--threads 2 --batch-size 3"];

/// The output `y` of each row, which must be the same however the job is run.
fn results(model: Message, rows: &str) -> Value {
    let folder = Folder::new();
    folder.write("m.pb", model).write("in.csv", rows);
    let texts = WAYS.map(|way| folder.defrost(&format!("batch m.pb in.csv -o y --json {way}")).exits(0).stdout.clone());
    assert!(texts.iter().all(|text| *text == texts[0]), "{texts:?}");
    texts[0].lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["y"].clone()).collect()
}

fn axis(number: i32) -> Message {
    constant("axis", INT32, &[], packed(&[number]))
}

fn with_noise() -> Message {
    graph([
        placeholder("x", FLOAT, &[-1, 1]),
        node("shape", "Shape", &["x"]),
        node("noise", "RandomUniform", &["shape"]).attr("dtype", message().int(6, FLOAT)),
        node("y", "AddV2", &["x", "noise"]),
    ])
}

#[test]
fn detections_stay_with_their_item_and_keep_their_axis() {
    for size in [-1, 1] {
        let detector = graph([
            placeholder("x", FLOAT, &[size, 2]),
            constant("zero", FLOAT, &[], packed(&[0f32])),
            node("found", "Greater", &["x", "zero"]),
            node("places", "Where", &["found"]),
            node("y", "GatherNd", &["x", "places"]),
        ]);
        assert_eq!(results(detector, "9,0\n1,0\n2,3\n0,0\n"), json!([[9.], [1.], [2., 3.], []]));
    }
}

#[test]
fn a_reduction_across_the_batch_sees_one_item() {
    for size in [-1, 2, 3] {
        let model = graph([
            placeholder("x", FLOAT, &[size, 2]),
            axis(0),
            node("most", "Max", &["x", "axis"]),
            node("y", "AddV2", &["x", "most"]),
        ]);
        assert_eq!(results(model, "1,2\n3,4\n5,6\n7,8\n"), json!([[2., 4.], [6., 8.], [10., 12.], [14., 16.]]));
    }
}

#[test]
fn a_fixed_batch_is_not_filled_up_if_an_output_only_has_its_size() {
    let folder = Folder::new();
    folder.write("m.pb", graph([placeholder("x", FLOAT, &[2, 2]), axis(0), node("y", "Sum", &["x", "axis"])]));
    assert_eq!(folder.write("in.csv", "1,2\n3,4\n").defrost("batch m.pb in.csv").exits(2).stdout, "");
    let ended = folder.write("in.jsonl", "[[1, 2], [3, 4]]\n").defrost("batch m.pb in.jsonl --json");
    assert_eq!(ended.json()["y"], json!([4., 6.]));
}

#[test]
fn each_item_starts_from_the_model_s_own_variables() {
    let variable = node("total", "VarHandleOp", &[])
        .attr("dtype", message().int(6, FLOAT))
        .attr("shape", message().bytes(7, shape(&[1, 1])));
    let model = graph([
        placeholder("x", FLOAT, &[-1, 1]),
        variable,
        node("was_set", "VarIsInitializedOp", &["total"]),
        node("write", "AssignVariableOp", &["total", "x", "^was_set"]),
        node("y", "Identity", &["was_set", "^write"]),
    ]);
    assert_eq!(results(model, &"1\n".repeat(9)), json!([false; 9].to_vec()));
}

#[test]
fn each_item_draws_its_own_numbers_even_in_a_resumed_job() {
    let rows = "0\n".repeat(12);
    let drawn = results(with_noise(), &rows);
    let distinct: std::collections::HashSet<String> = drawn.as_array().unwrap().iter().map(Value::to_string).collect();
    assert_eq!(distinct.len(), 12);

    let folder = Folder::new();
    let command = "batch m.pb in.csv --save out.csv --resume";
    folder.write("m.pb", with_noise()).write("in.csv", &rows).defrost(command).exits(0);
    let whole = folder.text("out.csv");
    folder.write("out.csv", &whole[..whole.len() / 2]).defrost(command).exits(0);
    assert_eq!(folder.text("out.csv"), whole);
    assert_ne!(folder.defrost("batch m.pb in.csv --seed 1").exits(0).stdout, whole);
}

#[test]
fn a_batch_size_that_can_not_be_used_gets_a_note() {
    let folder = Folder::new();
    folder.write("m.pb", with_noise()).write("in.csv", "1\n2\n");
    folder.defrost("batch m.pb in.csv --batch-size 2").exits(0).tells(&["one by one", "`noise`", "random"]);
    folder.write("in.csv", "1,2,3\n").defrost("batch sums.pb in.csv -v").exits(0).tells(&["are independent"]);
}
