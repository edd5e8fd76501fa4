//! `defrost inspect`, `bench` and `ops`.

use serde_json::json;

use super::Folder;
use crate::models::*;

#[test]
fn inspect_shows_ports_and_operators() {
    let folder = Folder::new();
    let lines =
        ["x: float32 [?, 3]", "likely outputs", "twice: float32 [?, 3]", "Const 2, Cumsum 1", "operators: none"];
    folder.defrost("inspect sums.pb").exits(0).prints(&lines);
    let report = Folder::repository().defrost("inspect testdata/digits/onnx/model.onnx --json").json();
    assert_eq!(report["inputs"], json!([{ "name": "image", "dtype": "float32", "shape": ["batch", 8, 8, 1] }]));
    assert_eq!([&report["operators"]["Conv"], &report["unsupported"]], [&json!(2), &json!({})]);
}

#[test]
fn inspect_lists_every_unsupported_operator_and_still_fits_a_screen() {
    let folder = Folder::new();
    let inputs = (0..60).map(|number| placeholder(&format!("x{number}"), FLOAT, &[]));
    let unknown =
        (0..60).map(|number| node(&format!("y{number}"), &format!("Odd{}", number % 30), &[&format!("x{number}")]));
    let ended = folder.write("model.pb", graph(inputs.chain(unknown))).defrost("inspect model.pb");
    let (_, unsupported) = ended.exits(0).stdout.split_once("unsupported operators:").unwrap();
    assert!((0..30).all(|number| unsupported.contains(&format!("Odd{number} 2"))), "{unsupported}");
    assert!(
        ended.stdout.lines().count() <= 40 && ended.stdout.lines().all(|line| line.len() <= 100),
        "{}",
        ended.stdout
    );
    assert_eq!(folder.defrost("inspect model.pb --json").json()["outputs"].as_array().unwrap().len(), 60);
}

#[test]
fn inspect_counts_parameters_and_multiply_adds() {
    let folder = Folder::new();
    let weights = constant("w", FLOAT, &[30, 50], packed(&[0f32; 1500]));
    folder.write("dense.pb", graph([placeholder("x", FLOAT, &[-1, 30]), weights, node("y", "MatMul", &["x", "w"])]));
    let lines = ["parameters: 1.5 k (6.0 kB)", "multiply-adds of the run below: 1.5 k", "--shape x=1,30"];
    folder.defrost("inspect dense.pb").exits(0).prints(&lines);
    folder.defrost("inspect dense.pb --shape x=4,?").prints(&["y: float32 [4, 50]", "multiply-adds: 6.0 k"]);
    let reports = DIGITS.map(|path| Folder::repository().defrost(&format!("inspect {path} --json")).json());
    assert_eq!(reports[0]["multiply_adds"], reports[1]["multiply_adds"]);
}

#[test]
fn inspect_gives_every_node_its_shape_and_takes_shapes_to_refine_them() {
    let folder = Folder::new();
    let lines = ["x: float32 [rows, 3] = Placeholder", "sums: float32 [rows, 3] = Cumsum(x, axis)", "two: float32 []"];
    folder.defrost("inspect sums.pb --nodes --shape x=rows,3").exits(0).prints(&lines);
    let report = folder.defrost("inspect sums.pb --nodes --shape sums=n,7 --json").json();
    assert_eq!(report["graph"][2]["outputs"], json!([{ "name": "twice", "dtype": "float32", "shape": ["n", 7] }]));
    folder.defrost("inspect sums.pb --shape x=2,4").refuses(&["`x` is float32 [?, 3], so it can't be float32 [2, 4]"]);
    folder.defrost("inspect sums.pb --shape x=-1,3").refuses(&["`-1` is no size"]);
    folder.defrost("inspect sums.pb --shape z=1").refuses(&["no tensor `z`"]);
    let nodes =
        [placeholder("x", FLOAT, &[2]), node("a", "Neg", &["x"]), node("b", "Odd", &["a"]), node("c", "Neg", &["b"])];
    let ended = folder.write("odd.pb", graph(nodes)).defrost("inspect odd.pb --nodes");
    ended.exits(0).prints(&["a: float32 [2] = Neg(x)", "c: unknown [...] = Neg(b)"]);
}

#[test]
fn inspect_fits_a_screen_for_ten_thousand_nodes() {
    let inputs = (0..5000).map(|number| placeholder(&format!("x{number}"), FLOAT, &[-1, 2]));
    let outputs = (0..5000).map(|number| node(&format!("y{number}"), "Neg", &[&format!("x{number}")]));
    let ended = Folder::new().write("wide.pb", graph(inputs.chain(outputs))).defrost("inspect wide.pb");
    let rows: usize = ended.exits(0).prints(&["10000 nodes"]).stdout.lines().map(|line| line.len().div_ceil(100)).sum();
    assert!(rows <= 40, "{}", ended.stdout);
}

#[test]
#[cfg(unix)]
fn the_command_that_inspect_offers_runs_in_a_shell_whatever_the_names() {
    let folder = Folder::new();
    let file = "-it's $(a) model.pb";
    let input = "-x; `b` *\"'";
    folder.write(file, graph([placeholder(input, FLOAT, &[-1, 2, -1]), node("y&", "Neg", &[input])]));
    let report = folder.command("inspect --json -o y& --").arg(file).output().unwrap().stdout;
    let report: serde_json::Value = serde_json::from_slice(&report).unwrap();
    let line = report["command"].as_str().unwrap().replacen("defrost", "\"$0\"", 1);
    let ran =
        std::process::Command::new("sh").current_dir(&folder.0).args(["-c", &line, super::DEFROST]).output().unwrap();
    assert!(String::from_utf8_lossy(&ran.stdout).contains("y&: float32 [1, 2, 64]"), "{line}\n{ran:?}");
}

#[test]
fn no_inferred_shape_contradicts_a_computed_one() {
    Folder::repository().defrost("test testdata --check-shapes").exits(0).prints(&[" passed, 0 failed"]);
}

#[test]
fn a_profile_has_the_file_s_names_and_all_the_work() {
    for (path, convolution) in DIGITS.into_iter().zip(["Conv2D", "Conv"]) {
        let defrost = |arguments: &str| Folder::repository().defrost(&arguments.replace("MODEL", path));
        let report = defrost("inspect MODEL --nodes --json").json();
        for plain in ["", "--no-optimize"] {
            let figures = defrost(&format!("bench MODEL --random-inputs --seconds 0 --profile --json {plain}")).json();
            let [operators, nodes] = ["operators", "nodes"].map(|key| figures["profile"][key].as_array().unwrap());
            let total = |key: &str| nodes.iter().map(|node| node[key].as_f64().unwrap()).sum::<f64>();
            assert_eq!(total("multiply_adds"), report["multiply_adds"]["count"].as_f64().unwrap());
            assert!((total("share") - 1.0).abs() < 1e-9);
            assert!(operators.iter().any(|row| row["name"] == convolution && row["gflops"].as_f64() > Some(0.0)));
            for node in nodes {
                let is_it =
                    |own: &serde_json::Value| own["name"] == node["name"] && own["operator"] == node["operator"];
                assert!(report["graph"].as_array().unwrap().iter().any(is_it), "{node}");
            }
        }
    }
}

#[test]
fn bench_writes_a_trace_and_logs_its_phases() {
    let folder = Folder::new();
    let ended = folder.defrost("bench sums.pb --random-inputs --seconds 0 --profile --trace trace.json -v");
    ended.exits(0).prints(&["GFLOP/s", "sums (Cumsum)"]).tells(&["decode: close", "run:optimize: close", "run: close"]);
    let trace: serde_json::Value = serde_json::from_slice(&folder.read("trace.json")).unwrap();
    let [first, second] = &trace["traceEvents"].as_array().unwrap()[..] else { panic!("{trace}") };
    assert_eq!([&first["name"], &first["cat"], &first["ph"], &second["name"]], ["sums", "Cumsum", "X", "twice"]);
    assert!(first["ts"].as_f64().unwrap() + first["dur"].as_f64().unwrap() <= second["ts"].as_f64().unwrap());
}

#[test]
fn bench_runs_at_least_three_times() {
    let folder = Folder::new();
    let figures = folder.defrost("bench sums.pb --random-inputs --output sums --seconds 0 --threads 1 --json").json();
    assert_eq!([&figures["runs"], &figures["threads"]], [3, 1]);
    assert!(["median_ms", "first_result_ms"].iter().all(|key| figures[key].as_f64().unwrap() > 0.0));
    folder.defrost("bench sums.pb --random-inputs --seconds 0").exits(0).prints(&["median", "first result"]);
    folder.defrost("bench sums.pb --random-inputs --seconds inf").refuses(&["--seconds"]);
}

#[test]
fn ops_lists_both_formats() {
    Folder::new().defrost("ops").exits(0).prints(&["TensorFlow (", "Cumsum", "ONNX (", "CumSum"]);
}
