//! Control flow, functions, and what inputs may be.

use super::*;
use crate::testing::tensor;

fn declared(dims: &[i64]) -> Option<TypeProto> {
    let dim = |&size| tensor_shape_proto::Dimension { dim_value: Some(size), ..Default::default() };
    let shape = Some(TensorShapeProto { dim: dims.iter().map(dim).collect() });
    Some(TypeProto { tensor_type: Some(type_proto::Tensor { elem_type: 1, shape }), ..Default::default() })
}

fn branch(text: &str, then: NodeProto, otherwise: NodeProto) -> NodeProto {
    node(text).graph("then_branch", graph("", [then], "w")).graph("else_branch", graph("", [otherwise], "w"))
}

fn function(name: &str, body: impl Into<Vec<NodeProto>>) -> FunctionProto {
    let input = names("a low");
    let output = names("b");
    FunctionProto { name: name.into(), domain: "own".into(), input, output, node: body.into(), ..Default::default() }
}

fn calling(functions: Vec<FunctionProto>) -> ModelProto {
    ModelProto { functions, ..model(18, graph("x", [node("own.F0 x -> y")], "y")) }
}

#[test]
fn a_loop_carries_a_growing_state_and_collects_each_round() {
    let mut body = graph("i go a", [node("Concat a x -> b").int("axis", 0), node("Neg x -> c")], "go b c");
    body.output[2].r#type = declared(&[2]);
    let model = model(13, graph("count x", [node("Loop count _ x -> y z").graph("body", body)], "y z"));
    for count in [0, 1, 3] {
        let outputs = run(&model, &[Tensor::scalar(count as i64), tensor([2], [1f32, 2.0])]).unwrap();
        let collected = tensor([count, 2], [-1f32, -2.0].repeat(count));
        assert_eq!(outputs, [tensor([2 * count + 2], [1f32, 2.0].repeat(count + 1)), collected]);
    }
}

/// If each level doubled the work, this would pass the limit on nodes, which counts those that are built again too.
#[test]
fn nested_loops_whose_states_change_shape_are_built_in_proportion() {
    let mut inner = node("Identity x -> r0");
    for level in 0..25 {
        let grow = node(&format!("Concat a{level} r{level} -> b{level}")).int("axis", 0);
        let body = graph(&format!("i{level} go{level} a{level}"), [inner, grow], &format!("go{level} b{level}"));
        inner = node(&format!("Loop count _ x -> r{}", level + 1)).graph("body", body);
    }
    let mut graph = graph("count x", [inner], "r25");
    graph.input[1].r#type = declared(&[1]);
    let outputs = run(&model(13, graph), &[Tensor::scalar(1i64), tensor([1], [3f32])]).unwrap();
    assert_eq!(outputs, [tensor([26], [3f32; 26])]);
}

#[test]
fn a_loop_that_can_never_end_is_refused() {
    let body = graph("i go a", [node("Identity go -> on"), node("Neg a -> b")], "on b");
    let model = model(13, graph("x", [node("Loop _ _ x -> y").graph("body", body)], "y"));
    assert_fails(run(&model, &[Tensor::scalar(1f32)]), "the loop has no end");
}

#[test]
fn a_scan_follows_its_axes_and_directions() {
    let body = graph("sum item", [node("Add sum item -> next")], "next next");
    let scan = node("Scan zero x -> total sums").graph("body", body).int("num_scan_inputs", 1);
    let along = scan.clone().ints("scan_input_axes", &[-1]).ints("scan_input_directions", &[1]);
    let along = along.ints("scan_output_axes", &[1]).ints("scan_output_directions", &[1]);
    let x = tensor([2, 3], [1, 2, 3, 4, 5, 6]);
    let outputs = run(&model(11, graph("zero x", [along], "total sums")), &[tensor([2], [0, 0]), x.clone()]);
    assert_eq!(outputs.unwrap(), [tensor([2], [6, 15]), tensor([2, 3], [6, 5, 3, 15, 11, 6])]);

    let batched = NodeProto { input: names("lengths zero x"), ..scan };
    let inputs = [tensor([2], [2i64, 3]), tensor([2], [0, 0]), x];
    let outputs = run(&model(8, graph("lengths zero x", [batched], "total sums")), &inputs);
    assert_eq!(outputs.unwrap(), [tensor([2], [3, 15]), tensor([2, 3], [1, 3, 0, 4, 9, 15])]);
}

#[test]
fn a_branch_that_does_not_fit_the_shapes_fails_only_when_it_is_taken() {
    let choice = branch("If c -> y", node("Squeeze x -> w").ints("axes", &[5]), node("Neg x -> w"));
    let model = model(11, graph("c x", [choice], "y"));
    assert_eq!(run(&model, &[Tensor::scalar(false), tensor([1], [2])]).unwrap(), [tensor([1], [-2])]);
    assert_fails(run(&model, &[Tensor::scalar(true), tensor([1], [2])]), "(Squeeze): axis 5 is out of range");
}

#[test]
fn unsupported_operators_in_needed_subgraphs_are_listed_at_once() {
    let nodes = [branch("If c -> y", node("First -> w"), node("own.Second -> w")), node("Unused -> z")];
    let error = run(&model(11, graph("c", nodes, "y")), &[Tensor::scalar(true)]).unwrap_err().to_string();
    assert!(error.contains("First") && error.contains("own.Second") && !error.contains("Unused"), "{error}");
}

#[test]
fn a_tensor_inside_a_branch_can_not_be_fetched() {
    let proto = model(11, graph("c", [branch("If c -> y", node("Not c -> w"), node("Identity c -> w"))], "y"));
    let mut session = Model::from_bytes(proto.encode_to_vec()).unwrap().session(Options::default().outputs(["w"]));
    assert_fails(session.run([("c", Tensor::scalar(true))]), "inside a loop or a branch");
}

#[test]
fn functions_take_attributes_defaults_and_overloads() {
    let slope = |name: &str, slope| AttributeProto { name: name.into(), f: Some(slope), ..Default::default() };
    let reference = AttributeProto { ref_attr_name: "slope".into(), ..Default::default() };
    let leaky = function("F", [node("LeakyRelu a -> t").with("alpha", reference), node("Clip t low -> b")]);
    let functions = vec![
        FunctionProto { attribute_proto: vec![slope("slope", 0.5)], ..leaky },
        FunctionProto { overload: "other".into(), ..function("F", [node("Abs a -> b")]) },
    ];
    let calls = [
        node("own.F x -> p"),
        node("own.F x -> q").with("slope", slope("", 2.0)),
        node("own.F x low -> r"),
        NodeProto { overload: "other".into(), ..node("own.F x -> s") },
    ];
    let model = ModelProto { functions, ..model(18, graph("x low", calls, "p q r s")) };
    let outputs = run(&model, &[-4f32, -1.0].map(Tensor::scalar)).unwrap();
    assert_eq!(outputs, [-2f32, -8.0, -1.0, 4.0].map(Tensor::scalar));
}

#[test]
fn functions_that_would_inline_without_bound_are_refused() {
    let call = |number: usize, ports: &str| node(&format!("own.F{number} {ports}"));
    let chain = |len: usize, body: &dyn Fn(usize) -> Vec<NodeProto>| {
        let links = (0..len).map(|number| function(&format!("F{number}"), body(number + 1)));
        calling(links.chain([function(&format!("F{len}"), [node("Identity a -> b")])]).collect())
    };
    for (model, words) in [
        (chain(2, &|next| vec![call(next % 2, "a -> b")]), "calls itself"),
        (chain(100, &|next| vec![call(next, "a -> b")]), "nested over"),
        (chain(50, &|next| vec![call(next, "a -> t"), call(next, "t -> b")]), "with its functions inlined"),
    ] {
        assert_fails(run(&model, &[Tensor::scalar(1f32)]), words);
    }
}

#[test]
fn an_initializer_is_its_inputs_default_and_an_unused_input_may_be_fed() {
    let graph = GraphProto { initializer: vec![floats("w", &[3.0])], ..graph("unused w", [node("Neg w -> y")], "y") };
    let model = model(13, graph);
    let given = tensor([1], [5f32]);
    assert_eq!(run(&model, &[]).unwrap(), [tensor([1], [-3f32])]);
    assert_eq!(run(&model, &[given.clone(), given]).unwrap(), [tensor([1], [-5f32])]);
}

#[test]
fn an_optional_input_takes_a_plain_value_or_none() {
    let mut graph = graph("x", [node("OptionalHasElement x -> y")], "y");
    let optional_type = Some(Box::new(type_proto::Container { elem_type: declared(&[1]).map(Box::new) }));
    graph.input[0].r#type = Some(TypeProto { optional_type, ..Default::default() });
    let model = model(18, graph);
    assert_eq!(run(&model, &[]).unwrap(), [Tensor::scalar(false)]);
    assert_eq!(run(&model, &[tensor([1], [1f32])]).unwrap(), [Tensor::scalar(true)]);
    assert_fails(run(&model, &[tensor([1], [1])]), "wants float32 [1]");
}

#[test]
fn a_sequence_is_mapped_item_by_item() {
    let body = graph("item extra", [node("Add item extra -> sum")], "sum");
    let model = model(17, graph("list x", [node("SequenceMap list x -> y").graph("body", body)], "y"));
    let list = |first, rest: [i32; 2]| Tensor::sequence(vec![tensor([1], [first]), tensor([2], rest)]);
    assert_eq!(run(&model, &[list(1, [2, 3]), Tensor::scalar(10)]).unwrap(), [list(11, [12, 13])]);
}

#[test]
fn the_gradient_operator_differentiates_a_part_of_the_graph_at_other_values() {
    let strings = |list: &str| AttributeProto {
        strings: names(list).into_iter().map(Into::into).collect(),
        ..Default::default()
    };
    let gradient = |text: &str, xs: &str, zs: &str, y: &str| {
        let y = AttributeProto { s: Some(y.to_owned().into()), ..Default::default() };
        node(&format!("ai.onnx.preview.training.Gradient {text}"))
            .with("xs", strings(xs))
            .with("zs", strings(zs))
            .with("y", y)
    };
    let evaluate = |nodes: &[NodeProto], outputs: &str| {
        let nodes = [&[node("Mul a a -> square"), node("Mul square b -> y")], nodes].concat();
        let outputs = run(&model(17, graph("a b", nodes, outputs)), &[3f32, 5.0].map(Tensor::scalar))?;
        outputs.iter().map(Tensor::float).collect::<Result<Vec<_>>>()
    };
    assert_eq!(evaluate(&[gradient("b a -> slope", "a", "b", "y")], "y slope").unwrap(), [45.0, 30.0]);
    let twice = [gradient("a b -> _ by_b", "a b", "", "y"), gradient("a b -> both", "a", "b", "by_b")];
    assert_eq!(evaluate(&twice, "by_b both").unwrap(), [9.0, 6.0]);
    assert_fails(evaluate(&[gradient("a b -> slope", "a", "b", "slope")], "slope"), "nested");
    assert_fails(evaluate(&[gradient("a -> slope", "a", "", "y")], "slope"), "no tensor `b`");
}
