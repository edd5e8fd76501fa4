//! A session's state, what sessions share, and tensors that cross the API by ownership.

use std::sync::mpsc;
use std::sync::{Arc, Barrier, Mutex};

use defrost::compare::{Against, Comparison};
use defrost::ndarray::{Array4, array};
use defrost::{ErrorKind, Limits, LoadOptions, Model, Operator, OperatorError, Options, Session, Tensor, TensorType};

use crate::models::*;

const NO_INPUTS: [(&str, Tensor); 0] = [];

/// The variable `v` starts at 0. `a` adds 1 to it and gives it, `b` does so too and gives twice it, and `peek` only reads.
fn counter() -> Model {
    let nodes = [
        constant("zero", INT32, &[], packed(&[0])),
        constant("one", INT32, &[], packed(&[1])),
        node("v", "VariableV2", &[]).attr("dtype", message().int(6, INT32)),
        node("init", "Assign", &["v", "zero"]),
        node("a", "AssignAdd", &["v", "one"]),
        node("b", "AddV2", &["a", "a"]),
        node("w", "VariableV2", &[]).attr("dtype", message().int(6, INT32)),
        node("init_w", "Assign", &["w", "one"]),
        node("peek", "Mul", &["v", "w"]),
        node("all", "NoOp", &["^init", "^init_w"]),
    ];
    let initialisers = message().bytes(1, "legacy_init_op").bytes(2, message().bytes(1, message().bytes(1, "all")));
    Model::from_bytes(message().bytes(2, graph(nodes)).bytes(4, initialisers).as_ref()).unwrap()
}

fn fetch(session: &mut Session, name: &str) -> i32 {
    session.fetch(NO_INPUTS, [name]).unwrap()[0].as_slice().unwrap()[0]
}

fn vocabulary() -> Model {
    Model::load(format!("{TENSORFLOW_DATA}/vocabulary")).unwrap()
}

fn words() -> [(&'static str, Tensor); 1] {
    [("words", Tensor::from_strings(&[1], ["steam"]).unwrap())]
}

#[test]
fn a_session_has_one_set_of_variables_whatever_is_fetched() {
    let model = counter();
    for optimize in [false, true] {
        let mut session = model.session(Options::default().optimize(optimize));
        assert_eq!(["a", "a", "b", "a", "peek"].map(|name| fetch(&mut session, name)), [1, 2, 6, 4, 4]);
        // More lists of outputs than the model keeps graphs for.
        for count in 2..40 {
            session.fetch(NO_INPUTS, vec!["peek"; count]).unwrap();
        }
        assert_eq!(fetch(&mut session, "a"), 5);
    }
}

#[test]
fn no_update_from_any_thread_is_lost() {
    let mut session = counter().session(Options::default());
    std::thread::scope(|scope| {
        for name in ["a", "b"].repeat(4) {
            let mut shared = session.share();
            scope.spawn(move || {
                for _ in 0..200 {
                    fetch(&mut shared, name);
                }
            });
        }
    });
    assert_eq!(fetch(&mut session, "peek"), 1600);
}

#[test]
fn signatures_share_a_state_that_other_sessions_do_not_see() {
    let model = vocabulary();
    assert_eq!(model.signatures().collect::<Vec<_>>(), ["peek", "serving_default"]);
    let peeking = model.signature("peek").unwrap();
    let mut serve = model.session(Options::default());
    let mut peek = serve.share_with(&peeking, Options::default()).unwrap();
    assert_eq!(fetch(&mut peek, "count"), 40);
    for count in [41, 42] {
        assert_eq!(serve.run(words()).unwrap().get("ids").unwrap().as_slice::<i64>().unwrap(), [2]);
        assert_eq!(fetch(&mut peek, "count"), count);
    }
    assert_eq!(fetch(&mut peeking.session(Options::default()), "count"), 40);
    assert_eq!(serve.share_with(&vocabulary(), Options::default()).unwrap_err().kind(), ErrorKind::Input);
    assert_eq!(model.signature("other").unwrap_err().hint(), Some("it has `peek`, `serving_default`"));
}

/// A table from each of `len` numbers to itself, which only its initialiser writes. `y` is what it has for `x`.
fn table(len: i32) -> Vec<Message> {
    vec![
        placeholder("x", INT32, &[]),
        constant("keys", INT32, &[len.into()], packed(&(0..len).collect::<Vec<_>>())),
        node("table", "HashTableV2", &[])
            .attr("key_dtype", message().int(6, INT32))
            .attr("value_dtype", message().int(6, INT32)),
        node("fill", "InitializeTableV2", &["table", "keys", "keys"]),
        node("y", "LookupTableFindV2", &["table", "x", "x"]),
    ]
}

#[test]
fn sessions_share_the_tables_that_only_their_initialisers_write() {
    // There is room for one table, and not for two.
    let options = LoadOptions::default().limits(Limits::default().memory(2 << 20));
    let model = Model::from_bytes_with(graph(table(10_000)).as_ref(), options).unwrap();
    let mut sessions: Vec<Session> = (0..5).map(|_| model.session(Options::default().outputs(["y"]))).collect();
    for session in &mut sessions {
        session.run([("x", array![7].into_shape_with_order(()).unwrap())]).unwrap();
    }
}

/// Passes its input on. It calls one function in its shape rule, and another when it is evaluated.
struct Hook(Arc<dyn Fn() + Send + Sync>, Arc<dyn Fn() + Send + Sync>);

impl Operator for Hook {
    fn infer(&self, inputs: &[TensorType]) -> Result<Vec<TensorType>, OperatorError> {
        self.0();
        Ok(inputs.to_vec())
    }

    fn eval(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>, OperatorError> {
        self.1();
        Ok(inputs.to_vec())
    }
}

/// [`table`], and `hooked`, which is `y` after a [`Hook`].
fn hooked(in_shape_rule: impl Fn() + Send + Sync + 'static, in_eval: impl Fn() + Send + Sync + 'static) -> Model {
    let mut nodes = table(3);
    nodes.push(node("hooked", "Hook", &["y"]));
    let hook = Hook(Arc::new(in_shape_rule), Arc::new(in_eval));
    let options = LoadOptions::default().operator("Hook", move |_| Ok(Hook(hook.0.clone(), hook.1.clone())));
    Model::from_bytes_with(graph(nodes).as_ref(), options).unwrap()
}

fn one() -> [(&'static str, Tensor); 1] {
    [("x", Tensor::new(&[], &[1]).unwrap())]
}

#[test]
fn runs_that_only_read_the_state_go_side_by_side() {
    let both_are_running = Barrier::new(2);
    let session = hooked(|| (), move || _ = both_are_running.wait()).session(Options::default().outputs(["hooked"]));
    std::thread::scope(|scope| {
        for mut shared in [session.share(), session.share()] {
            scope.spawn(move || shared.run(one()).unwrap());
        }
    });
}

#[test]
fn preparing_one_graph_does_not_block_another() {
    let (tell_begun, has_begun) = mpsc::channel();
    let (release, is_released) = mpsc::channel::<()>();
    let is_released = Mutex::new(is_released);
    let stall = move || {
        tell_begun.send(()).unwrap();
        _ = is_released.lock().unwrap().recv();
    };
    let model = hooked(stall, || ());
    std::thread::scope(|scope| {
        scope.spawn(|| model.session(Options::default().outputs(["hooked"])).prepare().unwrap());
        has_begun.recv().unwrap();
        let outputs = model.session(Options::default()).fetch(one(), ["y"]);
        drop(release);
        assert_eq!(outputs.unwrap()[0].as_slice::<i32>().unwrap(), [1]);
    });
}

#[test]
fn weights_count_once_however_many_graphs_use_them() {
    const SIDE: usize = 512;
    let values: Vec<f32> = (0..SIDE * SIDE).map(|index| (index as f32).sin()).collect();
    let nodes = [
        placeholder("x", FLOAT, &[-1, SIDE as i64]),
        placeholder("shift", FLOAT, &[]),
        constant("weights", FLOAT, &[SIDE as i64; 2], packed(&values)),
        node("product", "MatMul", &["x", "weights"]),
        node("y", "AddV2", &["product", "shift"]),
    ];
    // There is room for the packed weights, and for no second copy.
    let options = LoadOptions::default().limits(Limits::default().memory(3 * size_of_val(&values[..]) / 2));
    let mut session = Model::from_bytes_with(graph(nodes).as_ref(), options).unwrap().session(Options::default());
    for (rows, outputs) in [(1, &["y"][..]), (0, &["y"]), (2, &["y", "product"]), (2, &["product", "y"])] {
        let x = Tensor::from_vec(&[rows, SIDE], vec![1f32; rows * SIDE]).unwrap();
        let mut inputs = [("x", x), ("shift", Tensor::new(&[], &[1f32]).unwrap())];
        session.fetch(inputs.clone(), outputs).unwrap();
        inputs.reverse();
        session.fetch(inputs, outputs).unwrap();
    }
}

#[test]
fn outputs_are_counted_iterated_and_moved_out_without_a_copy() {
    let mut outputs = Model::load(DIGITS[0]).unwrap().run([("image", Array4::<f32>::ones((40, 8, 8, 1)))]).unwrap();
    assert_eq!((outputs.len(), (&outputs).into_iter().count()), (2, 2));
    let probabilities = outputs.take("probabilities").unwrap();
    let address = probabilities.as_slice::<f32>().unwrap().as_ptr();
    let probabilities = probabilities.into_array::<f32>().unwrap();
    assert_eq!((probabilities.as_ptr(), probabilities.shape()), (address, &[40, 10][..]));
    assert!(outputs.take("probabilities").is_none());
    assert_eq!(outputs.into_iter().map(|(name, _)| name).collect::<Vec<_>>(), ["digit"]);
}

#[test]
fn an_owned_input_is_computed_in_and_a_shared_one_is_left_alone() {
    let nodes = [placeholder("x", FLOAT, &[-1]), node("y", "Relu", &["x"])];
    let model = Model::from_bytes(graph(nodes).as_ref()).unwrap();
    let x = array![-1f32, 2.0];
    let shared = Tensor::from(x.clone());
    model.run([("x", &shared)]).unwrap();
    assert_eq!(shared.as_slice::<f32>().unwrap(), [-1.0, 2.0]);
    let address = x.as_ptr();
    let y = model.run([("x", x)]).unwrap().take("y").unwrap().into_vec::<f32>().unwrap();
    assert_eq!((y.as_ptr(), &y[..]), (address, &[0.0, 2.0][..]));
}

#[test]
fn a_comparison_names_the_node_that_diverges() {
    let model = Model::from_bytes(running_sums().as_ref()).unwrap();
    let comparison = Comparison::new(&model, [("x", array![[1f32, 2., 3.]])]);
    let expected = [("sums", array![[1f32, 3., 6.]]), ("twice", array![[2f32, 6., 13.]])];
    let findings = comparison.clone().expected(expected).run().unwrap();
    assert_eq!((findings.passed(), findings.failed()), (1, 1));
    assert_eq!(findings.first_divergence().map(|first| (first.node(), first.operator())), Some(("twice", "Mul")));
    assert_eq!(findings.tensors()[1].max_abs_error(), Some(1.0));
    assert_eq!(comparison.clone().against(Against::Float64).run().unwrap().failed(), 0);
    assert_eq!(comparison.run().unwrap_err().kind(), ErrorKind::Input);
}
