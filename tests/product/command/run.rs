//! `defrost run`: what it prints and saves.

use std::process::Stdio;

use serde_json::json;

use super::Folder;
use super::files::*;
use crate::models::*;

#[test]
fn guessed_outputs_are_announced_apart_from_the_results() {
    let folder = Folder::new();
    let guessed = folder.defrost("run sums.pb -i x=[[1,2,3],[0,0,0.5]]");
    assert_eq!(guessed.exits(0).tells(&["`twice`"]).stdout, "twice: float32 [2, 3]\n  2.0 6.0 12.0\n  0.0 0.0 1.0\n");
    assert_eq!(
        folder.defrost("run sums.pb -i x=[[1,2,3]] --output twice --no-optimize --threads 1").exits(0).stderr,
        ""
    );
}

#[test]
fn a_large_tensor_is_summed_up() {
    let values: Vec<f32> = (0..1000u16).map(|value| if value == 9 { f32::NAN } else { value.into() }).collect();
    let folder = Folder::new();
    folder.write("model.pb", identity(FLOAT)).write("x.npy", floats("1000,", &values));
    folder.defrost("run model.pb -i x=x.npy").prints(&["3.0 ... 996.0", "min 0.0, max 999.0", "1 NaN"]);
}

#[test]
fn saved_tensors_keep_the_names_that_were_asked_for() {
    let folder = Folder::new();
    folder.defrost("run sums.pb -i x=[[1,2,3]] -o sums:0 -o twice -o twice --save out.npz").exits(0);
    let compared = folder.defrost("compare sums.pb -i x=[[1,2,3]] --expected out.npz");
    compared.exits(0).prints(&["ok   sums:0", "ok   twice", "2 passed, 0 failed"]);
    folder.defrost("run sums.pb -i x=[[1,2,3]] --save out.json").exits(0);
    assert_eq!(folder.read("out.json"), br#"{"twice":[[2.0,6.0,12.0]]}"#);
}

#[test]
fn a_failed_save_leaves_the_folder_as_it_was() {
    let folder = Folder::new();
    folder.write("out.npy", "earlier").write("out.npz", "earlier");
    folder.defrost("run sums.pb -i x=[[1,2,3]] -o sums -o twice --save out.npy").refuses(&["can't save out.npy"]);
    folder.defrost("run sums.pb -i x=[1] --save out.npz").exits(2);
    folder.defrost("run sums.pb -i x=[[1,2,3]] --save missing/out.npz").refuses(&["missing/out.npz"]);
    folder.defrost("run sums.pb -i x=[[1,2,3]] --save out.bmp").refuses(&["the formats for saving are"]);
    folder.defrost("run sums.pb -i x=[[1,2,3]] --save .").refuses(&["not a regular file"]);
    assert_eq!([folder.read("out.npy"), folder.read("out.npz")], [b"earlier"; 2]);
    assert_eq!(folder.0.read_dir().unwrap().count(), 3);
}

#[test]
#[cfg(unix)]
fn a_write_that_fails_midway_leaves_no_half_file() {
    let folder = Folder::new();
    let script = "trap '' XFSZ; ulimit -f 8; exec \"$0\" run sums.pb --random-inputs --shape x=9999,3 --save out.npz";
    let mut shell = std::process::Command::new("sh");
    let output = shell.args(["-c", script, super::DEFROST]).current_dir(&folder.write("out.npz", "earlier").0).output();
    assert!(String::from_utf8_lossy(&output.unwrap().stderr).contains("can't save out.npz"));
    assert_eq!((folder.read("out.npz"), folder.0.read_dir().unwrap().count()), (b"earlier".to_vec(), 2));
}

#[test]
fn a_sequence_is_stored_as_numbered_items() {
    let folder = Folder::new();
    let sequence = message().bytes(4, message().bytes(1, onnx_floats(&["n"])));
    folder.write("model.onnx", onnx_model(&[("x", sequence)], &[onnx_node("Identity", &["x"], "y")]));
    folder.write("in.npz", npz(&[("x/1", floats("1,", &[3.])), ("x/0", floats("2,", &[1., 2.]))]));
    let outputs = folder.defrost("run model.onnx --inputs in.npz --json --save out.npz").json();
    assert_eq!(outputs, json!({ "y": [[1., 2.], [3.]] }));
    folder.defrost("compare model.onnx -i x=[[1,2],[4]] --expected out.npz").exits(1).prints(&["ok   y/0", "FAIL y/1"]);
    folder.defrost("compare model.onnx -i x=[[1,2]] --expected out.npz").exits(1).prints(&["expected sequence of 2"]);
    folder.write("gap.npz", npz(&[("x/1", floats("1,", &[3.]))]));
    folder.defrost("run model.onnx --inputs gap.npz").refuses(&["gap.npz", "lacks its item `x/0`"]);
}

#[test]
fn maps_are_printed_and_saved_as_json() {
    let folder = Folder::new();
    let map = message().bytes(5, message().int(1, 8).bytes(2, onnx_floats(&[])));
    let maps = message().bytes(4, message().bytes(1, map));
    folder.write("model.onnx", onnx_model(&[("x", maps)], &[onnx_node("Identity", &["x"], "y")]));
    let input = r#"-i x=[{"cat":0.25,"dog":0.75}]"#;
    let run = |more: &str| folder.defrost(&format!("run model.onnx {input} {more}"));
    run("").exits(0).prints(&[r#"[{"cat":0.25,"dog":0.75}]"#]);
    run("--save y.npz").refuses(&["can't hold a map", "hint: save to a .json file"]);
    run("--save y.json").exits(0);
    assert_eq!(folder.read("y.json"), br#"{"y":[{"cat":0.25,"dog":0.75}]}"#);
    let compare = |more: &str| folder.defrost(&format!("compare model.onnx {input} --expected {more}"));
    compare(r#"y=[{"dog":0.75,"cat":0.25}]"#).exits(0);
    compare(r#"y=[{"dog":0.25,"cat":0.75}]"#).exits(1);
    compare(r#"y=[{"cat":0.25,"cow":0.75}]"#).exits(1).prints(&["cow"]);
}

#[test]
fn names_from_files_reach_the_terminal_without_control_characters() {
    let folder = Folder::new();
    let name = "a\u{1b}[2J\u{9b}\u{202e}\rb";
    folder.write("model.pb", graph([placeholder("x", FLOAT, &[]), node(name, "Neg", &["x"])]));
    folder.write("unknown.pb", graph([node(name, name, &[])]));
    for arguments in ["run model.pb -i x=1 -vvv", "inspect model.pb", "inspect model.pb --json", "run unknown.pb"] {
        let ended = folder.defrost(arguments);
        let all = ended.stdout + &ended.stderr;
        assert!(all.contains("\\u001b") && !all.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\r']), "{all:?}");
    }
    assert_eq!(folder.defrost("inspect model.pb --json").json()["outputs"][0]["name"], name);
}

#[test]
fn a_closed_pipe_does_not_change_the_exit_status() {
    let folder = Folder::new();
    for (arguments, status) in [
        ("ops", 0),
        ("completions bash", 0),
        ("compare sums.pb -i x=[[1,2,3]] --expected twice=1", 1),
        ("run no.pb", 2),
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = folder.command(arguments);
        command.stdin(Stdio::null()).stdout(writer.try_clone().unwrap()).stderr(writer);
        assert_eq!(command.status().unwrap().code(), Some(status), "{arguments}");
    }
}

#[test]
fn the_highest_verbosity_lists_the_graph() {
    let folder = Folder::new();
    folder.defrost("run sums.pb -i x=[[1,2,3]] -vvv").exits(0).tells(&["the graph to run", "# sums"]);
    assert!(!folder.defrost("-v run sums.pb -i x=[[1,2,3]]").tells(&["import"]).stderr.contains("the graph to run"));
}

#[test]
fn completions_know_the_commands_and_their_options() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        Folder::new().defrost(&format!("completions {shell}")).exits(0).prints(&["batch", "resume"]);
    }
}
