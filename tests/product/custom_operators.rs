//! Operators that the user registers.

use defrost::ndarray::array;
use defrost::{
    Attributes, DType, ErrorKind, Graph, LoadOptions, Model, Operator, OperatorError, Outputs, Result, Tensor,
    TensorType,
};

use crate::models::*;

/// Gives the values below a limit, and all values plus the limit.
struct Sift {
    limit: f32,
    lies: bool,
}

impl Sift {
    fn new(attributes: &Attributes) -> Result<Self, OperatorError> {
        Ok(Self { limit: attributes.float("limit")?.ok_or("it needs a limit")?, lies: false })
    }
}

impl Operator for Sift {
    fn infer(&self, inputs: &[TensorType]) -> Result<Vec<TensorType>, OperatorError> {
        match inputs {
            [x] if x.dtype == DType::F32 => Ok(vec![TensorType::new(x.dtype, ["invented"]), x.clone()]),
            _ => Err("it takes one tensor of float32".into()),
        }
    }

    fn eval(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>, OperatorError> {
        let x = inputs[0].view::<f32>()?;
        if x.iter().any(|value| value.is_nan()) {
            return Err("NaN can't be sifted".into());
        }
        let below: Vec<f32> = x.iter().copied().filter(|&value| value < self.limit).collect();
        let below = Tensor::new(&[below.len()], &below)?;
        Ok(vec![below.clone(), if self.lies { below } else { (&x + self.limit).into() }])
    }
}

fn options() -> LoadOptions {
    LoadOptions::default().operator("Sift", Sift::new).operator("org.example.Sift", Sift::new)
}

fn sift(input: &str) -> Message {
    node("sift", "Sift", &[input]).attr("limit", message().int(3, 2)).attr("T", message().int(6, FLOAT))
}

fn around(sift: Message) -> Message {
    graph([placeholder("x", FLOAT, &[-1]), sift, node("below", "Neg", &["sift"]), node("all", "Neg", &["sift:1"])])
}

fn onnx_model() -> Message {
    let limit = message().bytes(1, "limit").int(3, 2).int(20, 2);
    let sift = message().bytes(1, "x").repeated(2, ["a", "b"]).bytes(4, "Sift").bytes(5, limit).bytes(7, "org.example");
    let neg = |input, output| message().bytes(1, input).bytes(2, output).bytes(4, "Neg");
    let shape = message().bytes(1, message().bytes(2, "n"));
    let x = message().bytes(1, "x").bytes(2, message().bytes(1, message().int(1, 1).bytes(2, shape)));
    let outputs = ["below", "all"].map(|name| message().bytes(1, name));
    let graph = message().repeated(1, [sift, neg("a", "below"), neg("b", "all")]).bytes(11, x).repeated(12, outputs);
    message().int(1, 8).bytes(7, graph).bytes(8, message().int(2, 17))
}

fn in_function() -> Message {
    let port = |name| message().bytes(1, name).int(3, FLOAT);
    let signature = message().bytes(1, "body").bytes(2, port("x")).repeated(3, [port("a"), port("b")]);
    let results = [("a", "sift:below:0"), ("b", "sift:all:0")].map(|(name, to)| message().bytes(1, name).bytes(2, to));
    let function = message().bytes(1, signature).bytes(3, sift("x")).repeated(4, results);
    around(node("sift", "body", &["x"])).bytes(2, message().bytes(1, function))
}

fn run(model: &Message, options: LoadOptions) -> Result<Outputs> {
    Model::from_bytes_with(model.as_ref(), options)?.run([("x", array![1f32, 5., 0.5])])
}

#[test]
fn a_registered_operator_runs_in_both_formats() {
    let named = options().operator_outputs("Sift", ["below", "all"]);
    for model in [around(sift("x")), onnx_model(), in_function()] {
        let outputs = run(&model, named.clone()).unwrap();
        assert_eq!(outputs[0].as_slice::<f32>().unwrap(), [-1., -0.5]);
        assert_eq!(outputs[1].as_slice::<f32>().unwrap(), [-3., -7., -2.5]);
        let error = run(&model, LoadOptions::default()).unwrap_err();
        assert!(error.hint().unwrap().contains("LoadOptions::operator"), "{error}");
    }
    let ports = Model::from_bytes_with(onnx_model().as_ref(), options()).unwrap().outputs();
    assert_eq!([ports[0].to_string(), ports[1].to_string()], ["below: float32 [?]", "all: float32 [n]"]);
}

#[test]
fn its_errors_name_the_node() {
    let lying = LoadOptions::default().operator("Sift", |attributes| Ok(Sift { lies: true, ..Sift::new(attributes)? }));
    let nan = constant("nan", FLOAT, &[], packed(&[f32::NAN]));
    for (model, options, cause) in [
        (around(node("sift", "Sift", &["x"])), options(), "it needs a limit"),
        (around(node("sift", "Sift", &["x"]).attr("limit", message().bytes(2, "two"))), options(), "expected a number"),
        (around(sift("x").attr("novel", message().int(3, 1))), options(), "the attribute `novel` (1) is not supported"),
        (around(sift("x").bytes(3, "x")), options(), "it takes one tensor of float32"),
        (around(sift("nan")).bytes(1, nan), options(), "NaN can't be sifted"),
        (around(sift("x")), lying, "output 1 is float32 [2], but its shape rule says float32 [3]"),
        (in_function(), options(), "it has several outputs and stands in a function"),
    ] {
        let error = run(&model, options).unwrap_err().to_string();
        assert!(error.contains("sift` (Sift): ") && error.contains(cause), "{error}");
    }
}

#[test]
fn it_takes_the_place_of_an_operator_but_not_of_structure() {
    let replaced = around(node("sift", "Unique", &["x"]).attr("limit", message().int(3, 2)));
    assert_eq!(run(&replaced, options().operator("Unique", Sift::new)).unwrap()[0].shape(), [2]);
    assert_eq!(run(&replaced, options().operator("While", Sift::new)).unwrap_err().kind(), ErrorKind::Input);
}

#[test]
fn it_can_be_put_into_a_graph_by_hand() -> Result<()> {
    let graph = Graph::new();
    let x = graph.placeholder("x", DType::F32, ["n"])?;
    let parts = graph.apply("sift", Sift { limit: 2.0, lies: false }, &[x])?;
    let error = parts[1].gradient(x).unwrap_err();
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("(sift)"), "{error}");
    let outputs = graph.finish([("sum", parts[0].sum(..)?)])?.run([("x", array![1f32, 5., 0.5])])?;
    assert_eq!(outputs[0].as_slice::<f32>()?, [1.5]);
    Ok(())
}
