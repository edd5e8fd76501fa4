use crate::builder::{Gates, LstmCell, Recurrence, Value};
use crate::error::Result;
use crate::ops::{List, MatMul, Parts, Reducer, Tile};
use crate::optimize::tests::{remaining, weights};
use crate::tensor::DType;

/// `[batch, steps, inputs]`
const SHAPES: [[usize; 3]; 3] = [[1, 4, 3], [5, 1, 3], [7, 6, 3]];
const WIDTH: usize = 9;

fn times(x: Value, outputs: usize) -> Value {
    x.builder().apply(MatMul::default(), &[x, weights(x, &[x.known_size(-1).unwrap(), outputs])])
}

fn zeros(x: Value) -> Value {
    x.builder().zeros(DType::F32, x.size(0).concat_with([WIDTH as i64]))
}

fn count(names: &[String], wanted: &str) -> usize {
    names.iter().filter(|name| *name == wanted).count()
}

/// A layer as ONNX's operators are imported.
fn lstm<'b>(x: Value<'b>, reverse: bool, lengths: Option<Value<'b>>) -> Value<'b> {
    let sequences = [times(x.transpose(&[1, 0, 2]), 4 * WIDTH)];
    let first = [zeros(x); 2];
    let cell = LstmCell {
        activations: [&Value::sigmoid, &Value::tanh, &Value::tanh],
        peepholes: Some([weights(x, &[WIDTH]); 3]),
        coupled: false,
        memory_limit: Some(0.7),
    };
    let pass = Recurrence { sequences: &sequences, first: &first, outputs_like: &first[..1], lengths, reverse };
    let step = |state: &[Value<'b>], inputs: &[Value<'b>]| {
        let sums = (times(state[0], 4 * WIDTH) + inputs[0]).split(1, Parts::Equal(4))?;
        let step = cell.step(Gates { input: sums[0], output: sums[1], forget: sums[2], candidate: sums[3] }, state[1]);
        Ok(vec![step.hidden, step.memory, step.hidden])
    };
    let (last, all) = x.builder().recur(pass, step).unwrap();
    (all[0] + last[1]).transpose(&[1, 0, 2])
}

/// A loop as TensorFlow writes it, over lists, with two states. It takes at most `most` steps.
fn over_lists<'b>(
    x: Value<'b>,
    most: Value<'b>,
    step: impl Fn(Value<'b>, Value<'b>, [Value<'b>; 2]) -> [Value<'b>; 2],
) -> Value<'b> {
    let builder = x.builder();
    let steps = x.size(1).cast(DType::I32);
    let reserve = |item| builder.apply(List::Resize, &[builder.empty_list(item), steps, builder.int(-1)]);
    let slices = x.transpose(&[1, 0, 2]).to_list(0);
    let item = slices.fact().item();
    let inputs = builder.apply(List::Scatter { grows: false }, &[reserve(item.clone()), builder.iota(steps), slices]);
    let outputs = builder.apply(List::Resize, &[builder.empty_list(zeros(x).fact()), steps, zeros(x).shape()]);
    let body = |all: &[Value<'b>]| -> Result<_> {
        let input = builder.apply(List::Get { item: item.clone(), wraps: false }, &[inputs, all[0], builder.int(-1)]);
        let next = step(all[0], input, [all[1], all[2]]);
        Ok(vec![all[0] + 1, next[0], next[1], builder.apply(List::Set { grows: false }, &[all[3], all[0], next[0]])])
    };
    let most = most.cast(DType::I32);
    let first = [steps.alike(0), zeros(x), zeros(x) + 0.5, outputs];
    let last = builder.repeat(&first, |all| Ok(all[0].less(steps) & all[0].less(most)), body).unwrap();
    last[3].list_stack(0) + last[2] + last[0].cast(DType::F32)
}

fn gru<'b>(_: Value<'b>, input: Value<'b>, [state, _]: [Value<'b>; 2]) -> [Value<'b>; 2] {
    let gates = times(input.builder().concat(&[input, state], 1), 2 * WIDTH).sigmoid();
    let [reset, update] = [gates.slice(1, 0, WIDTH as i64), gates.slice(-1, -(WIDTH as i64), i64::MAX)];
    let candidate = times(input.builder().concat(&[input * 0.5, reset * state], 1), WIDTH).tanh();
    [state.gru_update(update, candidate), state]
}

#[test]
fn two_directions_share_a_node_and_stacked_layers_do_not() {
    for shape in SHAPES {
        let names = remaining(&shape, |x| lstm(x, false, None) + lstm(x, true, None));
        assert_eq!([count(&names, "Recurrent"), count(&names, "Block"), count(&names, "List")], [1, 0, 0]);
        assert_eq!(count(&remaining(&shape, |x| lstm(lstm(x, true, None), false, None)), "Recurrent"), 2);
    }
}

#[test]
fn large_cells_share_their_rows_among_threads() {
    assert_eq!(count(&remaining(&[2000, 2, 3], |x| lstm(x, false, None) + lstm(x, true, None)), "Recurrent"), 1);
}

#[test]
fn sequences_may_end_early() {
    for (shape, reverse) in SHAPES.into_iter().flat_map(|shape| [(shape, false), (shape, true)]) {
        let names = remaining(&shape, |x| lstm(x, reverse, Some(x.builder().iota(x.size(0)))));
        assert_eq!(count(&names, "Recurrent"), 1);
    }
}

#[test]
fn lists_go_with_the_loop() {
    for shape in SHAPES {
        let names = remaining(&shape, |x| over_lists(x, x.size(1), gru));
        assert_eq!([count(&names, "Recurrent"), count(&names, "List")], [1, 0], "{names:?}");
    }
}

#[test]
fn a_loop_may_stop_before_its_sequence_does() {
    for (shape, most) in SHAPES.into_iter().flat_map(|shape| [-1, 0, 2, 100].map(|most| (shape, most))) {
        let names =
            remaining(&shape, |x| over_lists(x, x.less(x).cast(DType::I64).reduce_all(Reducer::Sum) + most, gru));
        assert_eq!(count(&names, "Recurrent"), 1);
    }
}

#[test]
fn masks_are_worked_out_ahead_of_the_cell() {
    fn masked<'b>(x: Value<'b>) -> Value<'b> {
        let lengths = x.builder().iota(x.size(0)).cast(DType::I32);
        over_lists(x, x.size(1), |time, input, state| {
            let next = gru(time, input, state)[0];
            let counts = time.less(lengths).unsqueeze(&[1]);
            let tiled = x.builder().apply(Tile, &[counts, x.builder().ints(&[1, WIDTH as i64])]);
            [counts.select(next, 0.0), tiled.select(next, state[1])]
        })
    }
    for shape in SHAPES {
        assert_eq!(count(&remaining(&shape, masked), "Recurrent"), 1);
    }
}

#[test]
fn a_step_that_mixes_rows_stays_a_loop() {
    let names = remaining(&SHAPES[2], |x| {
        over_lists(x, x.size(1), |time, input, [a, b]| gru(time, input, [a - a.reduce(Reducer::Mean, &[0], true), b]))
    });
    assert_eq!([count(&names, "Recurrent"), count(&names, "Block")], [0, 1]);
}

#[test]
fn a_counter_may_lie_at_either_end_of_its_range() {
    for start in [i64::MIN, -1, i64::MAX - 3] {
        let names = remaining(&[5, 2, WIDTH], |x| {
            let open_zero = x.less(x).cast(DType::I64).reduce_all(Reducer::Sum);
            let last = x.builder().repeat(
                &[x.builder().int(0), open_zero + start, x.gather(0, 0)],
                |all| Ok(all[0].less(x.size(0)) & all[1].less(start + 3) & all[1].less(i64::MAX)),
                |all| Ok(vec![all[0] + 1, all[1] + 1, (all[2] + x.gather(all[0], 0)).tanh()]),
            );
            last.unwrap()[2]
        });
        assert_eq!(count(&names, "Recurrent"), 1);
    }
}

#[test]
fn a_loop_that_no_sequence_bounds_stays_a_loop() {
    let indices: [fn(Value) -> Value; 3] = [|step| step.alike(1), |step| step.min(2), |step| step.alike(4) - step];
    for (index, expected) in indices.into_iter().zip([[0, 1], [0, 1], [1, 0]]) {
        let names = remaining(&[5, 2, WIDTH], |x| {
            let last = x.builder().repeat(
                &[x.builder().int(0), x.gather(0, 0)],
                |all| Ok(all[0].less(4)),
                |all| Ok(vec![all[0] + 1, (all[1] + x.gather(index(all[0]), 0)).tanh()]),
            );
            last.unwrap()[1]
        });
        assert_eq!([count(&names, "Recurrent"), count(&names, "Block")], expected);
    }
}
