//! `defrost grad`, and gradient cases.

use super::Folder;

/// `y = x * x * w` with the constant `w = 3`, and `n`, which is `x` as integers.
const MODEL: &str = "
    node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }
    node { name: 'w' op: 'Const' attr { key: 'value' value { tensor { dtype: DT_FLOAT float_val: 3 } } } }
    node { name: 'square' op: 'Square' input: 'x' }
    node { name: 'y' op: 'Mul' input: ['square', 'w'] }
    node { name: 'n' op: 'Cast' input: 'x' attr { key: 'DstT' value { type: DT_INT32 } } }";

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("case/model.pbtxt", MODEL);
    folder.defrost("run case/model.pbtxt -i x=[1,10] -o x --save case/upstream.npy").exits(0);
    folder
}

#[test]
fn gradients_go_by_the_names_of_their_tensors() {
    let folder = folder();
    let grad = |arguments: &str| folder.defrost(&format!("grad case/model.pbtxt -i x=[1,2] --json {arguments}")).json();
    assert_eq!(grad("--of y --wrt x --wrt w"), serde_json::json!({"x": [6.0, 12.0], "w": 5.0}));
    assert_eq!(
        grad("--of y --wrt square:0 --upstream case/upstream.npy"),
        serde_json::json!({"square:0": [3.0, 30.0]})
    );
    assert_eq!(grad("--of n --wrt x"), serde_json::json!({"x": [0.0, 0.0]}));
}

#[test]
fn integers_unknown_names_and_upstreams_of_another_shape_are_errors() {
    let folder = folder();
    for (arguments, cause) in [
        ("-i x=[1,2] --of y --wrt n", "`n`: it is int32"),
        ("-i x=[1,2] --of y --wrt squares", "`square`"),
        ("-i x=[1,2,3] --of y --wrt x --upstream case/upstream.npy", "must have the shape [3], but it is float32 [2]"),
        ("-i x=[[1,2]] --of y --wrt x --upstream case/upstream.npy", "the upstream gradient must have the shape"),
        ("-i x=[1] --of n --wrt x --upstream case/upstream.npy", "must have the shape [1]"),
    ] {
        let ended = folder.defrost(&format!("grad case/model.pbtxt {arguments}"));
        assert!(ended.exits(2).stderr.contains(cause), "{}", ended.stderr);
    }
}

#[test]
fn a_saved_gradient_serves_as_a_case() {
    let folder = folder();
    folder.write("case/case.json", r#"{"gradient_of": "y"}"#);
    folder.defrost("run case/model.pbtxt -i x=[1,2] -o x --save case/inputs.npz").exits(0);
    let grad = "grad case/model.pbtxt --inputs case/inputs.npz --of y --wrt x --wrt w --save case/expected.npz";
    folder.defrost(&format!("{grad} --upstream case/upstream.npy")).exits(0);
    folder.defrost("test case").exits(0).prints(&["1 passed, 0 failed"]);
    folder.defrost(grad).exits(0);
    folder.defrost("test case").exits(1).prints(&["0 passed, 1 failed"]);
}
