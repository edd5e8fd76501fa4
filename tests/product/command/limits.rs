//! The flags that bound a run.

use super::Folder;
use crate::models::*;

/// `y` is a square of `n` by `n` ones, or what an operator makes of two of them.
fn squares(operator: &str) -> Message {
    graph([
        placeholder("n", INT32, &[]),
        node("sizes", "Pack", &["n", "n"]),
        constant("one", FLOAT, &[], packed(&[1f32])),
        node("square", "Fill", &["sizes", "one"]),
        node("y", operator, &["square", "square"]),
    ])
}

#[test]
fn a_limit_names_the_flag_that_raises_it() {
    let folder = Folder::new();
    folder.write("model.pb", squares("AddV2"));
    for flag in ["--max-memory", "--max-tensor"] {
        folder.defrost(&format!("run model.pb -i n=600 {flag} 1MiB")).refuses(&["node `square`", "1 MiB", flag]);
        folder.defrost(&format!("run model.pb -i n=600 {flag} 5mb")).exits(0);
    }
    folder.defrost("run model.pb -i n=1 --max-memory lots").refuses(&["such as 500MB"]);
}

#[test]
fn a_timeout_ends_an_endless_loop() {
    let folder = Folder::new();
    folder.write("model.pb", counting_loop());
    folder.defrost("run model.pb -i n=-1 --timeout 0.1").refuses(&["time limit of 100ms"]);
    folder.defrost("run model.pb -i n=6 --timeout 1e15").exits(0);
    folder.defrost("run model.pb -i n=6 --timeout 0").refuses(&["more than 0"]);
}

#[test]
fn a_timeout_ends_even_one_long_operator() {
    let folder = Folder::new();
    folder.write("model.pb", squares("MatMul"));
    folder.defrost("run model.pb -i n=12000 --timeout 0.5 --threads 1").refuses(&["time limit of 500ms"]);
}

#[cfg(target_os = "linux")]
#[test]
fn memory_that_the_system_refuses_is_an_error() {
    let folder = Folder::new();
    // The first is refused a tensor, and the second its scratch space.
    let sort = graph([
        placeholder("n", INT32, &[]),
        node("size", "Pack", &["n"]),
        constant("one", UINT8, &[], vec![1]),
        node("ones", "Fill", &["size", "one"]),
        node("y", "TopKV2", &["ones", "n"]),
    ]);
    for (model, n) in [(squares("AddV2"), 20_000), (sort, 50_000_000)] {
        folder.write("model.pb", model);
        let script = format!("ulimit -v 600000; exec \"$0\" run model.pb -o y -i n={n} --threads 1");
        let mut shell = std::process::Command::new("sh");
        let output = shell.current_dir(&folder.0).args(["-c", &script, super::DEFROST]).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && message.contains("out of memory"), "{message}");
    }
}
