//! `defrost batch`

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use super::Folder;
use super::files::*;
use crate::models::*;

pub(super) fn rows(range: std::ops::Range<usize>) -> String {
    range.map(|row| format!("{row},1,{}\n", row % 7)).collect()
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_folder_is_scored_in_order_and_a_bad_file_does_not_stop_it() {
    let folder = Folder::new();
    folder.write("m.pb", passing(FLOAT, &[-1, 1, 1, 3])).write("in/notes.md", "").write("in/.hidden.png", "");
    folder.write("in/a.png", "not a picture").write("in/b.PNG", png(2, 1, &[1, 2, 3, 1, 2, 3]));
    folder.write("in/c/d.png", png(1, 1, &[4, 5, 6])).write("in/e.png", &png(9, 9, &[7; 243])[..50]);
    folder.write("in/f.npy", floats("1, 1, 3", &[7., 8., 9.]));
    let ended = folder.defrost("batch m.pb in gone.png --normalize bytes");
    ended.exits(2).tells(&["error: in/a.png", "error: in/e.png", "error: gone.png", "1 files", "3 of 6 items failed"]);
    assert_eq!(
        ended.stdout,
        "item,y[0],y[1],y[2]\nin/b.PNG,1.0,2.0,3.0\nin/c/d.png,4.0,5.0,6.0\nin/f.npy,7.0,8.0,9.0\n"
    );
    assert!(!ended.stderr.contains(['\u{1b}', '\r']), "there is no colour or bar without a terminal");
}

#[test]
fn rows_keep_their_identifiers_and_a_bad_row_is_named() {
    let folder = Folder::new();
    folder.write("in.csv", "Export\nid;a;b;c\n007;1;2;3\n\nbad;1;x;3\nlast;0,5;0;0\n");
    let ended = folder.defrost("batch sums.pb in.csv --keep ID --json");
    ended.exits(2).tells(&["in.csv#3, in line 5: column b: `x` is not a number"]);
    let expected = [
        json!({ "item": "in.csv#1", "id": "007", "twice": [2., 6., 12.] }),
        json!({ "item": "in.csv#4", "id": "last", "twice": [1., 1., 1.] }),
    ];
    assert_eq!(json_lines(&ended.stdout), expected);
    folder.defrost("batch sums.pb in.csv").refuses(&["in.csv: for `x`", "hint: --columns", "1 of 1 items failed"]);
}

#[test]
fn a_kept_column_hides_neither_the_item_nor_an_output() {
    let folder = Folder::new();
    let ended = folder
        .write("in.csv", "item,twice,a,b,c\nhat,yes,1,2,3\n")
        .defrost("batch sums.pb in.csv --keep item,twice --json");
    assert_eq!(ended.json(), json!({ "item": "in.csv#1", "item_": "hat", "twice_": "yes", "twice": [2., 6., 12.] }));
}

#[test]
fn results_do_not_depend_on_how_items_are_batched() {
    let folder = Folder::new();
    folder.write("in.csv", rows(0..11)).write("open.pb", passing(FLOAT, &[-1, 3]));
    let expected = folder.defrost("batch open.pb in.csv --batch-size 1").stdout;
    assert_eq!((expected.lines().count(), expected.lines().last()), (12, Some("in.csv#11,10.0,1.0,3.0")));
    for (sizes, options) in [(&[-1, 3][..], ""), (&[-1, 3], "--batch-size 3"), (&[1, 3], ""), (&[4, 3], ""), (&[3], "")]
    {
        let ended = folder.write("m.pb", passing(FLOAT, sizes)).defrost(&format!("batch m.pb in.csv {options}"));
        assert_eq!(ended.exits(0).stdout, expected, "{sizes:?} {options}");
    }
}

#[test]
fn an_output_without_a_batch_axis_is_not_shared_out() {
    let axis = constant("axis", INT32, &[], packed(&[0]));
    let folder = Folder::new();
    folder.write("m.pb", graph([placeholder("x", FLOAT, &[-1, 3]), axis, node("y", "Sum", &["x", "axis"])]));
    let ended = folder.write("in.csv", rows(0..4)).defrost("batch m.pb in.csv --batch-size 3 --json");
    assert_eq!(json_lines(&ended.exits(0).stdout)[3]["y"], json!([3., 1., 3.]));
}

#[test]
fn an_item_on_which_the_model_fails_spares_its_batch() {
    let words = constant("words", FLOAT, &[2], packed(&[5f32, 6.]));
    let axis = constant("axis", INT32, &[], packed(&[0]));
    let folder = Folder::new();
    folder.write(
        "m.pb",
        graph([placeholder("x", INT32, &[-1]), words, axis, node("y", "GatherV2", &["words", "x", "axis"])]),
    );
    let ended = folder.write("in.csv", "0\n1\n2\n0\n").defrost("batch m.pb in.csv");
    assert_eq!(ended.exits(2).tells(&["error: in.csv#3"]).stdout, "item,y\nin.csv#1,5.0\nin.csv#2,6.0\nin.csv#4,5.0\n");
}

#[test]
fn json_lines_feed_several_inputs_of_changing_length() {
    let folder = Folder::new();
    folder.write("m.onnx", onnx_difference());
    folder.write("in.jsonl", "\u{feff}{\"a\": [3], \"b\": [1]}\r\n\r\n{\"a\": [5, 6], \"b\": [1, 1]}\n{\"a\": [1]}\n");
    let ended = folder.defrost("batch m.onnx in.jsonl --json");
    let results = json_lines(&ended.exits(2).tells(&["in.jsonl#4 has no value for `b`"]).stdout);
    assert_eq!([&results[0]["y"], &results[1]["y"]], [&json!(2.), &json!([4., 5.])]);
    folder.defrost("batch m.onnx in.jsonl").exits(2).tells(&["in.jsonl#3: the result has `y[0]`", "use JSON Lines"]);
    folder.defrost("batch m.onnx in.jsonl -i b=[1] --json").exits(0).prints(&[r#""y":0.0"#]);
}

#[test]
fn an_item_that_can_not_be_ranked_does_not_stop_the_job() {
    let folder = Folder::new();
    folder.write("m.pb", passing(FLOAT, &[-1, -1])).write("in.jsonl", "[1, 2]\n[3]\n[5, 4]\n");
    let ended = folder.defrost("batch m.pb in.jsonl --top 1 --json");
    ended.exits(2).tells(&["in.jsonl#2: no output holds the scores", "1 of 3 items failed"]);
    let classes: Vec<Value> = json_lines(&ended.stdout).iter().map(|result| result["y.class"].clone()).collect();
    assert_eq!(classes, [json!([1]), json!([0])]);
}

#[test]
fn large_items_after_a_small_one_keep_their_order() {
    let folder = Folder::new();
    let axis = constant("axis", INT32, &[], packed(&[1]));
    let model = graph([placeholder("x", FLOAT, &[-1, -1]), axis, node("y", "Max", &["x", "axis"])]);
    folder.write("m.pb", model).write("in/00.npy", floats("1, 1", &[0.0]));
    // Each takes 2 MiB, so that chunks end before they have the planned number of items.
    for item in 1..=20u8 {
        let values = f32::from(item).to_le_bytes().repeat(1 << 19);
        folder.write(&format!("in/{item:02}.npy"), npy("<f4", "1, 524288", &values));
    }
    let ended = folder.defrost("batch m.pb in --json --threads 2");
    let results = json_lines(&ended.exits(0).stdout);
    let largest: Vec<f64> = results.iter().map(|result| result["y"].as_f64().unwrap()).collect();
    assert_eq!(largest, Vec::from_iter((0..=20).map(f64::from)));
}

#[test]
fn a_job_ends_when_its_reader_leaves() {
    let folder = Folder::new();
    folder.write("in.csv", rows(0..100_000));
    let mut job = folder.command("batch sums.pb in.csv").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    assert!(BufReader::new(job.stdout.take().unwrap()).lines().next().unwrap().unwrap().starts_with("item,"));
    let ended = job.wait_with_output().unwrap();
    assert!(ended.status.success() && !String::from_utf8_lossy(&ended.stderr).contains("scored 100000"));
}
