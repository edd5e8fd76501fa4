//! The text format, signatures, tags, and the guess at a graph's outputs.

use super::{assert_fails, graph, ints, run};
use crate::import::tensorflow::text::to_binary;
use crate::import::wire::tests::shuffled;
use crate::{Model, Options, Tensor};

#[test]
fn text_may_have_comments_escapes_and_unknown_fields() {
    let text = r#"# A comment.
        node < name: "a" 'b', op: "Const"; device: "/cpu:0" debug { names: ["x", "y"] [some.Type] { n: -1.5e-3f } }
          attr: { key: "value" value { tensor { dtype: DT_STRING_REF string_val: "\101\x42\n\"\u00e9" } } } >"#;
    assert_eq!(run(text, &[], "ab").unwrap(), Tensor::from_strings(&[], ["AB\n\"é"]).unwrap());
}

#[test]
fn bad_text_is_refused_with_its_line() {
    let deep = format!("node {{ {}", "a {".repeat(10_000));
    let table = [
        ("node {\n name: 'a\n }", "line 2: a string is not closed"),
        ("node { name: 3 }", "`3` does not fit"),
        ("node { input: [", "ends too early"),
        (&deep, "nested over 64 deep"),
    ];
    table.into_iter().for_each(|(text, message)| assert_fails(Model::from_bytes(text), &[message]));
}

#[test]
fn every_container_is_told_by_its_content_as_text_and_as_binary() {
    let graph = graph("x = INT32\n y = Neg x");
    let meta = format!("meta_info_def {{ tags: 'serve' }} graph_def {{ {graph} }}");
    let saved = format!("saved_model_schema_version: 1 meta_graphs {{ {meta} }}");
    for (text, message, format) in
        [(graph, "GraphDef", "graph"), (meta, "MetaGraphDef", "meta graph"), (saved, "SavedModel", "SavedModel")]
    {
        for bytes in [to_binary(text.as_bytes(), message).unwrap(), text.into_bytes()] {
            assert_eq!(Model::from_bytes(bytes).unwrap().format(), format!("TensorFlow {format}"));
        }
    }
}

#[test]
fn fields_may_come_in_any_order() {
    let graph = graph("x = INT32\n two = 2\n y = Sub x two");
    let signature = "signature_def { key: 'serving_default' value { outputs { key: 'y' value { name: 'y:0' } } } }";
    let meta = format!("object_graph_def {{}} {signature} graph_def {{ {graph} }} meta_info_def {{ tags: 'serve' }}");
    let saved = format!("meta_graphs {{ {meta} }} saved_model_schema_version: 1");
    for (text, message, format) in
        [(graph, "GraphDef", "graph"), (meta, "MetaGraphDef", "meta graph"), (saved, "SavedModel", "SavedModel")]
    {
        let binary = to_binary(text.as_bytes(), message).unwrap();
        let files = (0..40).map(|seed| shuffled(&binary, message, &inner_message, seed));
        for bytes in files.chain([text.into_bytes()]) {
            let model = Model::from_bytes(bytes).unwrap();
            assert_eq!(model.format(), format!("TensorFlow {format}"));
            let outputs = model.session(Options::default().outputs(["y"])).run([("x", Tensor::scalar(7))]).unwrap();
            assert_eq!(outputs[0], Tensor::scalar(5));
        }
    }
}

fn inner_message(message: &str, field: u32) -> Option<&'static str> {
    match (message, field) {
        ("SavedModel", 2) => Some("MetaGraphDef"),
        ("MetaGraphDef", 1) => Some("MetaInfoDef"),
        ("MetaGraphDef", 2) => Some("GraphDef"),
        ("GraphDef", 1) => Some("NodeDef"),
        ("NodeDef", 5) => Some("AttrEntry"),
        ("AttrEntry", 2) => Some("AttrValue"),
        ("AttrValue", 8) => Some("TensorProto"),
        _ => None,
    }
}

#[cfg(feature = "cli")]
#[test]
fn an_excerpt_keeps_feeds_with_similar_names_apart() {
    let model = Model::from_bytes(graph("a/b = INT32\n a_b = INT32\n y = Sub a/b a_b")).unwrap();
    let like = Tensor::scalar(0);
    let feeds = [("a/b", &like), ("a_b", &like)];
    let excerpt = model.source().excerpt(&feeds, ("y", &like), &|_| unreachable!("it has no variables")).unwrap();
    let inputs = excerpt.inputs.iter().zip([Tensor::scalar(7), Tensor::scalar(2)]);
    let part = Model::from_bytes(excerpt.contents).unwrap();
    let outputs = part.session(Options::default().outputs([excerpt.output])).run(inputs).unwrap();
    assert_eq!(outputs[0], Tensor::scalar(5));
}

#[test]
fn the_graph_wins_over_a_signature_that_disagrees_with_it() {
    for stated in ["dtype: DT_FLOAT", "dtype: DT_INT32 tensor_shape { dim { size: 3 } }"] {
        let text = format!(
            "meta_graphs {{ graph_def {{ {} }} signature_def {{ key: 'serving_default' value {{
               inputs {{ key: 'number' value {{ name: 'x:0' {stated} }} }} }} }} }}",
            graph("x = INT32\n y = Neg x")
        );
        assert_eq!(ints(&text, &[("number", 2)], "y").unwrap(), [-2]);
    }
}

#[test]
fn a_signature_names_tensors_and_may_take_an_inner_one() {
    let text = format!(
        "meta_graphs {{ meta_info_def {{ tags: 'train' }} }}
         meta_graphs {{ meta_info_def {{ tags: 'serve' }} graph_def {{ {} }} signature_def {{ key: 'serving_default' value {{
           inputs {{ key: 'number' value {{ name: 'batch:1' dtype: DT_INT32 }} }}
           outputs {{ key: 'number' value {{ name: 'y:0' }} }} }} }} }}",
        graph("batch = IteratorGetNext\n y = Neg batch:1")
    );
    assert_eq!(ints(&text, &[("number", 2)], "number").unwrap(), [-2]);
    assert_eq!(ints(&text, &[("batch:1", 2)], "y").unwrap(), [-2]);
    assert_fails(ints(&text, &[], "y"), &["no value is given for the input `number`"]);
}

#[test]
fn the_guess_at_outputs_looks_past_saving_and_training() {
    let model = "x = INT32\n w = VariableV2\n w/read = Identity w\n logits = MatMul x w/read\n";
    let table = [
        ("zero = 0\n w/Assign = Assign w zero\n init = NoOp ^w/Assign\n save/SaveV2 = SaveV2 w", "logits"),
        ("labels = INT32\n error = Sub logits labels\n cost = Square error\n step = ApplyAdam w cost", "logits"),
        ("labels = INT32\n y = Softmax logits\n cost = SoftmaxCrossEntropyWithLogits logits labels", "y"),
        ("labels = INT32\n ArgMax = ArgMax logits\n hit = Equal ArgMax labels\n step = ApplyAdam w", "logits"),
        ("loss = Softmax logits", "loss"),
        ("Identity = Identity logits\n layer/Shape = Shape x\n unused_control_flow_input = INT32", "Identity"),
    ];
    for (rest, expected) in table {
        assert_eq!(Model::from_bytes(graph(&format!("{model}{rest}"))).unwrap().source().outputs(), [expected]);
    }
}

#[test]
fn a_node_without_an_operator_is_named() {
    assert_fails(ints("node { name: 'nameless' }", &[], "nameless"), &["`nameless`"]);
}
