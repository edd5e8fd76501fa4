//! What a model may take of the machine, and how a run is stopped.

use std::time::Duration;

use defrost::ndarray::{Array2, arr0};
use defrost::{Cancellation, ErrorKind, Limits, LoadOptions, Model, Options, Outputs, Result, Tensor};

use crate::models::*;

const MIB: usize = 1 << 20;

fn load(graph: &Message, limits: Limits) -> Model {
    Model::from_bytes_with(graph.as_ref(), LoadOptions::default().limits(limits)).unwrap()
}

fn run(model: &Model, optimize: bool, n: i32) -> Result<Outputs> {
    model.session(Options::default().outputs(["y"]).optimize(optimize)).run([("n", arr0(n))])
}

#[track_caller]
fn assert_refused(model: &Model, n: i32, flag: &str) {
    for optimize in [false, true] {
        let error = run(model, optimize, n).unwrap_err();
        assert!(error.kind() == ErrorKind::Limit && error.hint().is_some_and(|hint| hint.contains(flag)), "{error}");
    }
}

fn ints(name: &str, values: &[i32]) -> Message {
    constant(name, INT32, &[values.len() as i64], packed(values))
}

fn int(name: &str, value: i32) -> Message {
    constant(name, INT32, &[], packed(&[value]))
}

/// A graph that may use the input `n`, its vector `size`, and the constants `0` and `1`.
fn with_n(nodes: impl IntoIterator<Item = Message>) -> Message {
    let given = [placeholder("n", INT32, &[]), node("size", "Pack", &["n"]), int("0", 0), int("1", 1)];
    graph(given.into_iter().chain(nodes))
}

/// `y` is made of `count` different vectors, whose length is `size`, that are all alive at once.
fn many_vectors(count: i32, size: &str) -> Vec<Message> {
    let names: Vec<String> = (0..count).map(|number| format!("v{number}")).collect();
    let vector = |(number, name): (i32, &String)| {
        [int(&format!("{name}/value"), number), node(name, "Fill", &[size, &format!("{name}/value")])]
    };
    let joined = node("y", "Pack", &names.iter().map(String::as_str).collect::<Vec<_>>());
    (0..).zip(&names).flat_map(vector).chain([joined]).collect()
}

#[test]
fn a_tiny_graph_that_asks_for_a_terabyte_is_refused() {
    let huge = || ints("huge", &[1 << 20, 1 << 20]);
    let repeated = message().int(1, INT32).bytes(2, shape(&[1 << 20, 1 << 20])).int(7, 5);
    let doubled = |step: i32| {
        let name = if step == 40 { "y".to_owned() } else { format!("d{step}") };
        let half = format!("d{}", step - 1);
        node(&name, "ConcatV2", &[&half, &half, "0"])
    };
    let table = [
        vec![node("y", "Const", &[]).attr("value", message().bytes(8, repeated))],
        vec![huge(), node("y", "Fill", &["huge", "1"])],
        vec![node("square", "Pack", &["n", "n"]), node("y", "Fill", &["square", "1"])],
        vec![huge(), constant("x", INT32, &[1, 1], packed(&[1])), node("y", "Tile", &["x", "huge"])],
        vec![int("end", i32::MAX), node("y", "Range", &["0", "end", "1"])],
        [ints("d0", &[1])].into_iter().chain((1..=40).map(doubled)).collect(),
    ];
    for nodes in table {
        assert_refused(&load(&with_n(nodes), Limits::default().memory(16 << 30)), 1 << 20, "Limits::tensor_bytes");
    }
}

#[test]
fn an_operator_s_scratch_space_counts() {
    // The vector takes 4 MiB, and each result less than 16.
    let vector = || node("x", "Range", &["0", "n", "1"]);
    let table = [
        node("y", "TopKV2", &["x", "1"]),
        node("y", "Unique", &["x"]),
        node("y", "Transpose", &["n", "x"]),
        node("y", "TensorListFromTensor", &["x", "none"]).attr("element_dtype", message().int(6, INT32)),
    ];
    for last in table {
        let model = load(&with_n([vector(), ints("none", &[]), last]), Limits::default().memory(24 * MIB));
        assert_refused(&model, 1 << 20, "Limits::memory");
    }
}

#[test]
fn the_padding_of_packed_weights_counts() {
    // The filter takes 4 MiB. Packed, the one weight of each group fills a vector.
    let parts =
        [ints("shape", &[1, 1, 1, 1 << 20]), node("real", "Cast", &["n"]).attr("DstT", message().int(6, FLOAT))];
    let convolution = node("y", "Conv2D", &["x", "x"])
        .attr("strides", message().bytes(1, message().int(3, 1).int(3, 1).int(3, 1).int(3, 1)))
        .attr("padding", message().bytes(2, "VALID"));
    let nodes = parts.into_iter().chain([node("x", "Fill", &["shape", "real"]), convolution]);
    assert_refused(&load(&with_n(nodes), Limits::default().memory(20 * MIB)), 1, "Limits::memory");
}

#[test]
fn the_copies_of_a_depthwise_convolution_s_input_count() {
    // The image takes 512 KiB, and is copied for each of a channel's 256 outputs. The result has one pixel.
    let nodes = [
        node("real", "Cast", &["n"]).attr("DstT", message().int(6, FLOAT)),
        ints("shape", &[1, 256, 256, 2]),
        node("x", "Fill", &["shape", "real"]),
        constant("filter", FLOAT, &[1, 1, 2, 256], packed(&[0.3f32; 512])),
        node("y", "DepthwiseConv2dNative", &["x", "filter"])
            .attr("strides", message().bytes(1, message().int(3, 1).int(3, 256).int(3, 256).int(3, 1)))
            .attr("padding", message().bytes(2, "VALID")),
    ];
    assert_refused(&load(&with_n(nodes), Limits::default().memory(20 * MIB)), 1, "Limits::memory");
}

#[test]
fn memory_is_limited_in_total_and_comes_back() {
    let model = load(&with_n(many_vectors(8, "size")), Limits::default().memory(10 * MIB));
    assert_refused(&model, 1 << 18, "Limits::memory");
    let mut session = model.session(Options::default().outputs(["y"]));
    let kept: Vec<Outputs> = (0..12).map(|step| session.run([("n", arr0((1 << 17) - step * 5000))]).unwrap()).collect();
    assert_eq!(kept[0][0].shape(), [8, 1 << 17]);
}

#[test]
fn known_sizes_are_summed_before_any_is_allocated() {
    let nodes = [many_vectors(1000, "large"), vec![ints("large", &[1 << 28])]].concat();
    assert_refused(&load(&with_n(nodes), Limits::default().memory(100 << 30)), 0, "Limits::memory");
}

#[test]
fn folded_constants_count_too() {
    let layer = |step: i32| {
        let constant = format!("c{step}");
        let sum = if step == 99 { "y".to_owned() } else { format!("s{step}") };
        let before = if step == 0 { "n".to_owned() } else { format!("s{}", step - 1) };
        let value = format!("{constant}/value");
        [int(&value, step), node(&constant, "Fill", &["row", &value]), node(&sum, "AddV2", &[&before, &constant])]
    };
    let graph = with_n((0..100).flat_map(layer).chain([ints("row", &[4096])]));
    assert!(run(&load(&graph, Limits::default().memory(4 * MIB)), true, 0).is_ok());
    assert_eq!(run(&load(&graph, Limits::default().memory(MIB)), true, 0).unwrap_err().kind(), ErrorKind::Limit);
}

#[test]
fn a_long_chain_of_constants_is_not_kept_whole() {
    let link = |step: i32| {
        let name = if step == 12_000 { "y".to_owned() } else { format!("c{step}") };
        node(&name, "Neg", &[&format!("c{}", step - 1)])
    };
    let first = ints("c0", &[7; 4096]);
    let chain = with_n((1..=12_000).map(link).chain([first]));
    let outputs = run(&load(&chain, Limits::default().memory(160 * MIB)), true, 0).unwrap();
    assert_eq!(outputs[0].as_slice::<i32>().unwrap(), [7; 4096]);
}

#[test]
fn the_graph_must_fit_the_memory_too() {
    assert_refused(&load(&with_n(many_vectors(1000, "size")), Limits::default().memory(MIB)), 0, "Limits::memory");
}

#[test]
fn a_list_counts_what_its_small_items_hold() {
    // Once filled with rows of 256 bytes, 5,000 items take over 2 MB. The list's own vector takes under half a MiB.
    let list = [
        node("list", "TensorListReserve", &["size", "n"]).attr("element_dtype", message().int(6, INT32)),
        node("length", "TensorListLength", &["list"]),
        node("y", "AddV2", &["length", "n"]),
    ];
    let model = load(&with_n(list), Limits::default().memory(MIB));
    assert!(run(&model, true, 2000).is_ok());
    assert_refused(&model, 5000, "Limits::memory");
}

#[test]
fn strings_count_too() {
    let text = message().int(1, STRING).bytes(8, [b'x'; 1000]);
    let strings = [
        node("text", "Const", &[]).attr("value", message().bytes(8, text)),
        node("texts", "Fill", &["size", "text"]),
        node("y", "StringJoin", &["texts", "texts"]),
    ];
    let model = load(&with_n(strings), Limits::default().memory(MIB));
    assert!(run(&model, true, 100).is_ok());
    assert_refused(&model, 20_000, "Limits::memory");
}

#[test]
fn a_table_can_not_grow_for_ever() {
    let of_ints = |table: Message, name| table.attr(name, message().int(6, INT32));
    let nodes = [
        ["key_dtype", "value_dtype"].into_iter().fold(node("table", "MutableHashTableV2", &[]), of_ints),
        int("count", 1000),
        node("end", "AddV2", &["n", "count"]),
        node("keys", "Range", &["n", "end", "1"]),
        node("insert", "LookupTableInsertV2", &["table", "keys", "keys"]),
        node("y", "LookupTableSizeV2", &["table", "^insert"]),
    ];
    let mut session = load(&with_n(nodes), Limits::default().memory(MIB)).session(Options::default().outputs(["y"]));
    let mut failures = (0..30).filter_map(|run| Some((run, session.run([("n", arr0(run * 1000))]).err()?.kind())));
    assert!(matches!(failures.next(), Some((3.., ErrorKind::Limit))));
}

#[test]
fn limits_can_be_lowered_and_raised() {
    let many_axes = with_n([ints("ones", &[1; 40]), node("y", "Fill", &["ones", "n"])]);
    let table = [
        (many_axes, Limits::default(), Limits::default().rank(40), "Limits::rank"),
        (
            with_n(many_vectors(1, "size")),
            Limits::default().tensor_bytes(39),
            Limits::default().tensor_bytes(40),
            "Limits::tensor_bytes",
        ),
        (with_n(many_vectors(50, "size")), Limits::default().nodes(60), Limits::default().nodes(600), "Limits::nodes"),
        (counting_loop(), Limits::default().nesting(0), Limits::default().nesting(1), "Limits::nesting"),
    ];
    for (graph, low, high, flag) in table {
        assert_refused(&load(&graph, low), 10, flag);
        run(&load(&graph, high), true, 10).unwrap();
    }
}

#[test]
fn a_timeout_ends_an_endless_loop_and_starts_anew_for_each_run() {
    let model = load(&counting_loop(), Limits::default());
    let _prepared = model.run([("n", arr0(2))]).unwrap();
    let mut session = model.session(Options::default().timeout(Duration::from_millis(50)));
    assert_eq!(session.run([("n", arr0(-1))]).unwrap_err().kind(), ErrorKind::TimedOut);
    // A busy machine may let any one run be late.
    assert!((0..100).any(|_| session.run([("n", arr0(2))]).is_ok()));
}

#[test]
fn another_thread_can_cancel_a_run() {
    let token = Cancellation::new();
    let mut session = load(&counting_loop(), Limits::default()).session(Options::default().cancellation(token.clone()));
    std::thread::scope(|scope| {
        let endless = scope.spawn(|| session.run([("n", arr0(-1))]));
        std::thread::sleep(Duration::from_millis(50));
        token.cancel();
        assert_eq!(endless.join().unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
    });
    assert_eq!(session.run([("n", arr0(4))]).unwrap_err().kind(), ErrorKind::Cancelled);
    token.reset();
    assert_eq!(session.run([("n", arr0(4))]).unwrap()[0].as_slice::<i32>().unwrap(), [4]);
}

#[test]
fn a_deep_graph_needs_no_deep_stack() {
    let name = |step: usize| if step == 0 { "n".to_owned() } else { format!("n{step}") };
    let chain = (0..5000).rev().map(|step| node(&name(step + 1), "Neg", &[&name(step)]));
    let graph = with_n(chain.chain([node("y", "Identity", &[&name(5000)])]));
    let work = move || run(&load(&graph, Limits::default()), true, 7).unwrap();
    let outputs = std::thread::Builder::new().stack_size(256 << 10).spawn(work).unwrap().join().unwrap();
    assert_eq!(outputs[0].as_slice::<i32>().unwrap(), [7]);
}

#[test]
fn the_deepest_branches_that_are_allowed_fit_a_usual_stack() {
    let nested = |depth: usize| {
        let level = |at: usize| {
            let (outer, condition) =
                if at == 0 { ("n".into(), "p".into()) } else { (format!("s{}:1", at - 1), format!("p{}:1", at - 1)) };
            let inner = if at + 1 == depth { format!("s{at}:1") } else { format!("m{}", at + 1) };
            [
                node(&format!("c{at}"), "LogicalAnd", &[&condition, &condition]),
                node(&format!("s{at}"), "Switch", &[&outer, &format!("c{at}")]),
                node(&format!("p{at}"), "Switch", &[&condition, &format!("c{at}")]),
                node(&format!("t{at}"), "Neg", &[&inner]),
                node(&format!("m{at}"), "Merge", &[&format!("s{at}"), &format!("t{at}")]),
            ]
        };
        with_n((0..depth).flat_map(level).chain([node("p", "Less", &["0", "n"]), node("y", "Identity", &["m0"])]))
    };
    assert_eq!(run(&load(&nested(64), Limits::default()), true, 7).unwrap()[0].as_slice::<i32>().unwrap(), [7]);
    assert_refused(&load(&nested(65), Limits::default()), 7, "Limits::nesting");
}

/// Memory that grew from run to run would pass the limit.
#[test]
fn eight_threads_get_one_threads_results_in_steady_memory() {
    let weights: Vec<f32> = (0..60u8).map(|at| f32::from(at).sin()).collect();
    let layer = graph([
        placeholder("x", FLOAT, &[-1, 3]),
        constant("weights", FLOAT, &[3, 20], packed(&weights)),
        node("product", "MatMul", &["x", "weights"]),
        node("y", "Softmax", &["product"]),
    ]);
    let model = &load(&layer, Limits::default().memory(MIB));
    let rows = |count| Array2::from_shape_fn((count, 3), |(y, x)| ((y * 7 + x + count) % 17) as f32 / 16.0);
    let inputs: Vec<Tensor> = (0..20).map(|size| rows(size * size).into()).collect();
    let mut alone = model.session(Options::default().threads(1));
    let cases: &Vec<_> = &inputs.iter().map(|input| (input, alone.run([("x", input)]).unwrap())).collect();
    std::thread::scope(|scope| {
        for thread in 0..8 {
            scope.spawn(move || {
                let mut session = model.session(Options::default().threads(1 + thread % 2));
                let mut rng = fastrand::Rng::with_seed(thread as u64);
                for (input, expected) in (0..10_000 / 8).map(|_| &cases[rng.usize(..cases.len())]) {
                    assert!(session.run([("x", *input)]).unwrap().iter().eq(expected.iter()));
                }
            });
        }
    });
}
