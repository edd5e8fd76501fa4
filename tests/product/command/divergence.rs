//! How `compare` and `run --check-numerics` explain what they find.

use serde_json::json;

use super::Folder;
use crate::models::*;

fn scalar(name: &str, value: f32) -> Message {
    constant(name, FLOAT, &[], packed(&[value]))
}

/// `y` is the square of `shifted`, which is `x` plus the offset.
fn squares([x, shifted, y]: [&str; 3], offset: f32) -> Message {
    let offset = scalar("offset", offset);
    graph([placeholder(x, FLOAT, &[4]), offset, node(shifted, "AddV2", &[x, "offset"]), node(y, "Square", &[shifted])])
}

#[test]
fn the_first_divergence_is_first_in_the_graph_and_not_among_the_arguments() {
    let folder = Folder::new();
    let arguments = "compare sums.pb -i x=[[1,2,3]] --expected twice=[[2,6,14]] sums:0=[[1,3,7]]";
    let report = folder.defrost(&format!("{arguments} --json")).exits(1).json();
    let first = &report["first_divergence"];
    let names = [0, 1].map(|index| &report["tensors"][index]["name"]);
    assert_eq!([&first["node"], &first["operator"], names[0], names[1]], ["sums", "Cumsum", "sums:0", "twice"]);
    assert_eq!(first["inputs"][1], json!({ "name": "axis", "value": "int32 [] = 1", "passed": null }));
    folder.defrost(&format!("{arguments} --isolate")).exits(1).prints(&["FAIL sums:0", "ok   twice"]);
    folder.defrost("compare sums.pb -i x=[[1,2,3]] --expected twice=[[2,6,14]]").prints(&["1 node before it has no"]);
}

#[test]
fn isolation_tells_errors_that_build_up_from_a_faulty_node() {
    let folder = Folder::new();
    folder.write("model.pb", squares(["x", "shifted", "y"], 0.0));
    let arguments = "compare model.pb -i x=[1,1,1,1] --expected shifted=[1.0009,1,1,1] y=[1.0018,1,1,1]";
    folder.defrost(arguments).exits(1).prints(&["node: `y`", "the error first leaps at `shifted` (AddV2)"]);
    folder.defrost(&format!("{arguments} --isolate")).exits(0).prints(&["small errors build up", "at `shifted`"]);
}

#[test]
fn a_failure_within_rounding_does_not_hide_a_later_fault() {
    let folder = Folder::new();
    folder.write("model.pb", squares(["x", "shifted", "y"], 0.0));
    let arguments = "compare model.pb -i x=[1000,0,0,0] --expected shifted=[1000,0.001,0,0] y=[5,6,7,8]";
    folder.defrost(arguments).exits(1).prints(&["node: `y`", "before it (1) are slight"]);
    folder.defrost(&format!("{arguments} --atol 1e-4")).exits(1).prints(&["node: `shifted`"]);
    let arguments = "compare model.pb -i x=[1,0,0,0] --expected shifted=[1,0.0002,0,0] y=[5,6,7,8]";
    folder.defrost(arguments).exits(1).prints(&["node: `y`"]);
}

#[test]
fn other_names_are_paired_by_order_or_by_the_map() {
    let folder = Folder::new();
    folder.write("a.pb", squares(["x", "shifted", "y"], 1.0)).write("b.pb", squares(["in", "moved", "out"], 1.0));
    let compare = |more: &str| folder.defrost(&format!("compare a.pb --against b.pb {more}"));
    compare("").exits(0).prints(&["`x` is paired with `in`", "`y` is paired with `out`"]);
    compare("--map y=moved").exits(1).prints(&["first diverging node: `y` (Square)"]);
    compare("--map x=in --map shifted=moved").exits(0).prints(&["ok   shifted", "3 passed"]);
    compare("--map shifted=movd").refuses(&["b.pb", "no tensor `movd`", "`moved`"]);
    compare("--expected y=[1,1,1,1]").refuses(&["only with a comparison against float64"]);
}

#[test]
fn one_name_for_different_tensors_is_harmless_if_the_outputs_agree() {
    let folder = Folder::new();
    let model =
        |operator| graph([placeholder("x", FLOAT, &[4]), node("h", operator, &["x"]), node("y", "Abs", &["h"])]);
    folder.write("a.pb", model("Neg")).write("b.pb", model("Identity"));
    folder.defrost("compare a.pb --against b.pb").exits(0).prints(&["diff h", "factor of -1", "0 failed, 1 harmless"]);
}

#[test]
fn an_input_is_brought_into_the_other_model_s_layout_and_type() {
    let folder = Folder::new();
    let axes = constant("axes", INT32, &[4], packed(&[0, 2, 3, 1]));
    folder.write("a.pb", graph([placeholder("x", FLOAT, &[1, 2, 5, 3]), node("y", "Neg", &["x"])]));
    let half = placeholder("x", 19, &[1, 3, 2, 5]);
    folder.write("b.pb", graph([half, axes, node("t", "Transpose", &["x", "axes"]), node("y", "Neg", &["t"])]));
    folder.defrost("compare a.pb --against b.pb").exits(0).prints(&["fed `x` transposed to the axes [0, 3, 1, 2]"]);
}

#[test]
fn the_optimised_graph_is_checked_as_it_runs() {
    for model in ["tensorflow/model.pb", "onnx/model.onnx"] {
        for way in ["unoptimized", "unoptimized --isolate", "float64", "float64 --isolate"] {
            let arguments = format!("compare testdata/digits/{model} --against {way} --json");
            let report = Folder::repository().defrost(&arguments).exits(0).json();
            let has = |node: &str| report["tensors"].as_array().unwrap().iter().any(|tensor| tensor["node"] == node);
            // The bias is inside the fused layer, and the activation is its result.
            assert!(has("net/conv2/Relu") && !has("net/conv2/BiasAdd") && report["harmless"] == 0, "{report}");
        }
    }
    Folder::new().defrost("compare sums.pb --against unoptimized --no-optimize").refuses(&["the same graph"]);
}

#[test]
fn float64_finds_cancellation_and_judges_between_the_sides() {
    let folder = Folder::new();
    let nodes = [node("sum", "AddV2", &["x", "large"]), node("y", "Sub", &["sum", "large"])];
    folder.write("model.pb", graph([placeholder("x", FLOAT, &[1]), scalar("large", 1e8)].into_iter().chain(nodes)));
    let compare = |more: &str| folder.defrost(&format!("compare model.pb -i x=[3] --against float64 {more}"));
    compare("").exits(1).prints(&["first diverging node: `y` (Sub)", "got 0.0, expected 3.0"]);
    compare("--expected y=[2.5]").exits(1).prints(&["the reference is nearer to float64"]);
    let report = compare("--expected y=[9] --json").exits(1).json();
    assert_eq!(
        report["tensors"][0]["float64"],
        json!({ "defrost_error": 1.0, "reference_error": 2.0, "nearer": "defrost" })
    );
}

#[test]
fn a_picture_that_was_prepared_differently_is_recognised() {
    let folder = Folder::new();
    let weights = constant("weights", FLOAT, &[3], packed(&[1f32, 2., 5.]));
    let nodes = [node("mixed", "Mul", &["image", "weights"]), node("y", "Sin", &["mixed"])];
    folder.write("model.pb", graph([placeholder("image", FLOAT, &[1, 1, 2, 3]), weights].into_iter().chain(nodes)));
    for (theirs, cause) in
        [("[1,0.5,0],[0,0,1]", "swapping RGB and BGR"), ("[-1,0,1],[1,-1,-1]", "scaling by a factor of 2")]
    {
        folder.defrost(&format!("run model.pb -i image=[[[{theirs}]]] --save y.npz")).exits(0);
        let ended = folder.defrost("compare model.pb -i image=[[[[0,0.5,1],[1,0,0]]]] --expected y.npz");
        ended.exits(1).prints(&[&format!("it matches if the input `image` is fed after {cause}")]);
    }
}

#[test]
fn similarity_and_ranking_are_measured() {
    let arguments = "compare sums.pb -i x=[[3,-3,4],[0,0,0]] --expected sums=[[4,0,3],[0,0,0]] --json";
    let report = &Folder::new().defrost(arguments).exits(1).json()["tensors"][0];
    assert_eq!(report["cosine_similarity"], 0.96);
    assert_eq!(report["top_k"], json!({ "rows": 2, "same_best": 1, "k": 1, "overlap": 0.5 }));
    assert_eq!(report["cause"], json!({ "kind": "swapped_channels", "axis": 1 }));
}

#[test]
fn the_first_node_that_yields_nan_or_infinity_is_named() {
    let folder = Folder::new();
    let nodes = [
        placeholder("x", FLOAT, &[2]),
        scalar("bound", f32::INFINITY),
        node("clipped", "Minimum", &["x", "bound"]),
        node("log\x1b[2J", "Log", &["clipped"]),
        node("y", "Mul", &["x", "log\x1b[2J"]),
    ];
    let run = |x: &str| folder.defrost(&format!("run model.pb --check-numerics -i x={x}"));
    folder.write("model.pb", graph(nodes));
    run("[1,1]").exits(0).prints(&["0.0 0.0"]).tells(&["no node yields NaN"]);
    run("[1,-2]").exits(1).prints(&["yields NaN: `log\\u001b[2J` (Log)", "input clipped: float32 [2] = 1.0 -2.0"]);
    run("[1,0]").exits(1).prints(&["yields infinity: `log", "the first NaN comes later, from `y` (Mul)"]);
    let found = &run(r#"["NaN",1] --json"#).exits(1).json()["non_finite"];
    assert_eq!([&found["node"], &found["nans"], &found["outputs_are_finite"]], [&json!("x"), &json!(1), &json!(false)]);
}
