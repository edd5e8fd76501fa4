//! `defrost test`

use serde_json::json;

use super::Folder;
use super::files::*;
use crate::models::*;

/// A case that passes if `last` is 12.
fn write_case(folder: &Folder, case: &str, last: f32) {
    folder.write(&format!("{case}/model.pb"), running_sums());
    folder.write(&format!("{case}/inputs.npz"), npz(&[("x", floats("1, 3", &[1., 2., 3.]))]));
    folder.write(&format!("{case}/expected.npz"), npz(&[("twice", floats("1, 3", &[2., 6., last]))]));
}

#[test]
fn the_trained_models_match_their_references() {
    for flags in ["", "--no-optimize", "--threads 1", "--constants-as-inputs"] {
        let ended = Folder::repository().defrost(&format!("test testdata {flags}"));
        assert_eq!(ended.exits(0).stdout, "2 passed, 0 failed\n");
    }
}

#[test]
fn each_failing_case_gets_a_line_with_its_reason() {
    let folder = Folder::new();
    for (case, last) in [("a/deep/good", 12.), ("b", 13.), ("c", 13.), ("d", 12.), ("e", 12.)] {
        write_case(&folder, &format!("suite/{case}"), last);
    }
    folder.write("suite/c/case.json", r#"{"atol": 2, "about": "loose"}"#).write("suite/d/model.pb", "");
    folder.write("suite/e/case.json", r#"{"gradient_of": "twice"}"#).write("suite/f/model.pb", running_sums());
    let ended = folder.defrost("test suite suite/b --threads 1");
    let starts = [
        "FAIL suite/b: `twice`: float32 [1, 3], 1 of 3 values are off, the first at [0, 2] (got 12.0, expected 13.0)",
        "FAIL suite/d: model.pb: the file is empty",
        "FAIL suite/e: `twice`: float32 [1, 3], 3 of 3 values are off",
        "FAIL suite/f: it has neither expected.npz",
        "2 passed, 4 failed",
    ];
    let lines: Vec<_> = ended.exits(1).stdout.lines().collect();
    assert!(lines.len() == 5 && lines.iter().zip(starts).all(|(line, start)| line.starts_with(start)), "{lines:#?}");
    let report = folder.defrost("test suite --json").json();
    assert_eq!(
        [&report["passed"], &report["failed"], &report["cases"][1]["status"]],
        [&json!(2), &json!(4), &json!("failed")]
    );
}

#[test]
fn known_failures_must_fail() {
    let folder = Folder::new();
    for (case, last) in [("good", 12.), ("bad", 13.), ("bad_too", 13.), ("later/one", 13.)] {
        write_case(&folder, &format!("suite/{case}"), last);
    }
    let test = |list: &str| folder.write("known.txt", list).defrost("test suite --known-failures known.txt");
    let known = "# a comment\n\nsuite/bad  a wrong reference\r\nsuite/later/  not built\n";
    test(known).exits(1).prints(&["FAIL suite/bad_too", "2 known to fail\n1 passed, 1 failed"]);
    test(&format!("{known}bad_too  likewise")).exits(0).prints(&["1 passed, 0 failed"]);
    test(&format!("{known}bad_too  likewise\ngood  by mistake")).exits(1).prints(&["FAIL suite/good: it passes"]);
}

#[test]
fn onnx_data_sets_are_fed_in_the_order_of_the_graph() {
    let folder = Folder::new();
    folder.write("case/model.onnx", onnx_difference());
    for (set, difference) in [3., 3.1].into_iter().enumerate() {
        for (file, value) in [("input_0", 5.), ("input_1", 9.), ("input_2", 2.), ("output_0", difference)] {
            folder.write(&format!("case/test_data_set_{set}/{file}.pb"), onnx_vector("", &[value]));
        }
    }
    folder.defrost("test case").exits(1).prints(&["FAIL case: test_data_set_1: `y`"]);
    folder.write("case/data.json", r#"{"rtol": 0.1}"#).defrost("test case").exits(0);
}

#[test]
fn float_constants_can_become_inputs() {
    let folder = Folder::new();
    write_case(&folder, "case", 12.);
    folder.defrost("test case --constants-as-inputs -vv").exits(0).tells(&["feeding the constant `two`"]);
}

#[test]
fn finding_no_case_is_an_error() {
    let folder = Folder::new();
    folder.defrost("test .").refuses(&["no cases"]);
    folder.defrost("test missing").refuses(&["missing"]);
}

#[test]
fn a_case_may_choose_its_signature() {
    let signature = |name: &str, output: &str| {
        format!("signature_def {{ key: '{name}' value {{ outputs {{ key: 'y' value {{ name: '{output}:0' }} }} }} }}")
    };
    let constant = |name: &str, value: f32| {
        let tensor = format!("tensor {{ dtype: DT_FLOAT float_val: {value} }}");
        format!("node {{ name: '{name}' op: 'Const' attr {{ key: 'value' value {{ {tensor} }} }} }}")
    };
    let graph = constant("one", 1.) + &constant("two", 2.);
    let signatures = signature("serving_default", "one") + &signature("other", "two");
    let folder = Folder::new();
    folder
        .write("case/saved_model/saved_model.pbtxt", format!("meta_graphs {{ graph_def {{ {graph} }} {signatures} }}"));
    folder.write("case/expected.npz", npz(&[("y", floats("", &[2.]))]));
    folder.defrost("test case").exits(1);
    folder.defrost("test case --signature other").exits(0);
    folder.write("case/case.json", r#"{"signature": "other"}"#).defrost("test case").exits(0);
    folder.defrost("test case --signature serving_default").exits(0);
}
