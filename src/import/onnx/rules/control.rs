//! Branches and loops.

use crate::builder::{Builder, Value};
use crate::error::{Error, Result, bail, ensure};
use crate::graph::Fact;
use crate::import::node::Node;
use crate::import::onnx::Subgraph;
use crate::import::rule::{Rule, Values, rule_many};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule_many(&["If"], branch),
    rule_many(&["Loop"], repeat),
    rule_many(&["Scan"], |node| if node.version() < 9 { scan_batch(node) } else { scan(node) }),
    rule_many(&["SequenceMap"], sequence_map),
];

fn branch(node: Node) -> Result<Values> {
    let (then, otherwise): (Subgraph, Subgraph) = (node.attr("then_branch")?, node.attr("else_branch")?);
    node.builder().branch(node.input(0)?, |holds| if holds { &then } else { &otherwise }.call(node, &[]))
}

/// A loop that counts its rounds, carries a state, and collects further results of each round in lists.
struct Rounds<'a, 'r> {
    builder: &'a Builder,
    count: Option<Value<'a>>,
    state: &'r [Value<'a>],
    /// Whether the first value of the state says if the loop goes on.
    has_condition: bool,
    /// What the file declares for the results that are collected.
    collected: &'r [Fact],
}

impl<'a> Rounds<'a, '_> {
    /// `body` takes the round's number and the state. Both it and the loop give the state, then what is collected.
    fn run(self, body: impl Fn(Value<'a>, &[Value<'a>]) -> Result<Values<'a>>) -> Result<(Values<'a>, Values<'a>)> {
        let builder = self.builder;
        let carried = self.state.len();
        let lists = self.collected.iter().map(|declared| builder.empty_list(Fact::any(declared.dtype)));
        let first: Values = [builder.int(0)].into_iter().chain(self.state.iter().copied()).chain(lists).collect();
        let test = |all: &[Value<'a>]| {
            let tests =
                self.count.map(|count| all[0].less(count)).into_iter().chain(self.has_condition.then(|| all[1]));
            tests.reduce(|a, b| a & b).ok_or_else(|| Error::invalid("the loop has no end"))
        };
        let round = |all: &[Value<'a>]| {
            let (state, lists) = all[1..].split_at(carried);
            let results = body(all[0], state)?;
            let (state, items) = results.split_at(carried);
            let lists = lists.iter().zip(items).map(|(list, &item)| list.list_push(item));
            Ok([all[0] + 1].into_iter().chain(state.iter().copied()).chain(lists).collect())
        };
        let last = builder.repeat(&first, test, round)?;
        Ok((last[1..][..carried].to_vec(), last[1 + carried..].to_vec()))
    }
}

/// The node's own inputs from `first` on, which must all be given.
fn operands<'a>(node: Node<'a>, body: &Subgraph, first: usize) -> Result<Values<'a>> {
    (first..body.operands(node).len()).map(|index| node.input(index)).collect()
}

/// What the body declares for its outputs after the `carried` ones.
fn collected(body: &Subgraph, carried: usize) -> Result<Vec<Fact>> {
    let mut outputs = body.outputs();
    ensure!(outputs.len() >= carried, "the body has {} outputs, and needs at least {carried}", outputs.len());
    Ok(outputs.split_off(carried))
}

fn repeat(node: Node) -> Result<Values> {
    let body = node.attr::<Subgraph>("body")?;
    let builder = node.builder();
    let [count, condition] =
        [0, 1].map(|index| body.operands(node).get(index).copied().flatten().map(Value::as_scalar));
    let mut state = operands(node, &body, 2)?;
    state.insert(0, condition.unwrap_or_else(|| builder.scalar(DType::Bool, 1.0)));
    let declared = body.inputs();
    let collected = collected(&body, state.len())?;
    let as_declared = |index: usize, x| match declared.get(index).and_then(Fact::rank) {
        Some(1) => Value::unsqueeze(x, &[0]),
        _ => x,
    };
    let rounds = Rounds { builder, count, state: &state, has_condition: true, collected: &collected };
    let (state, lists) = rounds.run(|number, state| {
        let mut results =
            body.call(node, &[&[as_declared(0, number), as_declared(1, state[0])], &state[1..]].concat())?;
        let never_stops = results[0].wire() == state[0].wire() && condition.is_none()
            || results[0].fact().value().is_some_and(|goes_on| goes_on.truth().unwrap_or(false));
        ensure!(count.is_some() || !never_stops, "the loop has no end: it has no count, and its condition stays true");
        results[0] = results[0].as_scalar();
        Ok(results)
    })?;
    let stacks = lists.iter().zip(&collected).map(|(&list, declared)| stack(list, declared));
    state[1..].iter().copied().map(Ok).chain(stacks).collect()
}

/// What a loop collected. If it never ran, the sizes that inference left open are the declared ones, or else 0.
fn stack<'a>(list: Value<'a>, declared: &Fact) -> Result<Value<'a>> {
    let builder = list.builder();
    let item = list.fact().item();
    let size = |axis: i64| item.dim(axis).known().or(declared.dim(axis).known());
    let sizes: Vec<Option<i64>> = (0..declared.rank().unwrap_or(0) as i64).map(size).collect();
    let adds_sizes = (0..).zip(&sizes).any(|(axis, size)| *size != item.dim(axis).known());
    if !adds_sizes || !item.admits(declared) || declared.dtype == DType::Unknown {
        return Ok(list.list_stack(0));
    }
    let shape: Vec<i64> = [0].into_iter().chain(sizes.iter().map(|size| size.unwrap_or(0))).collect();
    let arm =
        |is_empty| Ok(vec![if is_empty { builder.zeros(declared.dtype, &shape[..]) } else { list.list_stack(0) }]);
    Ok(builder.branch(list.list_len().equal(0), arm)?[0])
}

/// How a Scan goes along one of its inputs or outputs.
#[derive(Clone, Copy)]
struct Course {
    axis: i64,
    is_reversed: bool,
}

fn courses(node: Node, axes: &str, directions: &str, count: usize) -> Result<Vec<Course>> {
    let axes = node.attr_or(axes, vec![0; count])?;
    let directions = node.attr_or(directions, vec![false; count])?;
    ensure!(axes.len() == count && directions.len() == count, "{count} axes and directions are needed");
    Ok(axes.into_iter().zip(directions).map(|(axis, is_reversed)| Course { axis, is_reversed }).collect())
}

/// The number of a Scan's inputs that are state, which come before those that it goes along.
fn state_count(node: Node, inputs: &[Value]) -> Result<usize> {
    match node.attr::<usize>("num_scan_inputs")? {
        count if (1..=inputs.len()).contains(&count) => Ok(inputs.len() - count),
        count => bail!("{count} of {} inputs can't be scanned", inputs.len()),
    }
}

/// Runs a Scan's body on the first `length` slices of the inputs that follow the state.
fn scan_slices<'a>(
    node: Node<'a>,
    body: &Subgraph,
    inputs: &[Value<'a>],
    courses: &[Course],
    length: Value<'a>,
) -> Result<(Values<'a>, Values<'a>)> {
    let (state, scanned) = inputs.split_at(inputs.len() - courses.len());
    let collected = &collected(body, state.len())?;
    Rounds { builder: node.builder(), count: Some(length), state, has_condition: false, collected }.run(
        |number, state| {
            let slice = |(x, course): (&Value<'a>, &Course)| {
                x.gather(if course.is_reversed { length - number - 1 } else { number }, course.axis)
            };
            body.call(node, &state.iter().copied().chain(scanned.iter().zip(courses).map(slice)).collect::<Vec<_>>())
        },
    )
}

/// The first of some lengths, which the run checks to be equal.
fn common_length<'a>(lengths: impl Iterator<Item = Value<'a>>) -> Result<Value<'a>> {
    let same = |first: Value<'a>, other| {
        first.builder().require(first.equal(other), "the inputs differ in length");
        first
    };
    lengths.reduce(same).ok_or_else(|| Error::invalid("there is no input to go along"))
}

fn scan(node: Node) -> Result<Values> {
    let body: Subgraph = node.attr("body")?;
    let inputs = operands(node, &body, 0)?;
    let carried = state_count(node, &inputs)?;
    let along = courses(node, "scan_input_axes", "scan_input_directions", inputs.len() - carried)?;
    let length = common_length(inputs[carried..].iter().zip(&along).map(|(x, course)| x.size(course.axis)))?;
    let (mut outputs, lists) = scan_slices(node, &body, &inputs, &along, length)?;
    for (list, course) in lists.iter().zip(courses(node, "scan_output_axes", "scan_output_directions", lists.len())?) {
        let stacked = list.list_stack(course.axis);
        outputs.push(if course.is_reversed { stacked.reverse(&[course.axis]) } else { stacked });
    }
    Ok(outputs)
}

/// In opset 8 every input has a batch axis, and each entry of the batch may have its own length.
fn scan_batch(node: Node) -> Result<Values> {
    let body = node.attr::<Subgraph>("body")?;
    let builder = node.builder();
    let inputs = operands(node, &body, 1)?;
    let carried = state_count(node, &inputs)?;
    let along = courses(node, "", "directions", inputs.len() - carried)?;
    let batch = common_length(inputs.iter().map(|x| x.size(0)))?;
    let longest = common_length(inputs[carried..].iter().map(|x| x.size(1)))?;
    let rounds = Rounds { builder, count: Some(batch), state: &[], has_condition: false, collected: &body.outputs() };
    let (_, lists) = rounds.run(|entry, _| {
        let length = node.optional(0).map_or(longest, |lengths| lengths.gather(entry, 0));
        let inputs: Values = inputs.iter().map(|x| x.gather(entry, 0)).collect();
        let (mut outputs, lists) = scan_slices(node, &body, &inputs, &along, length)?;
        for stacked in lists.iter().map(|list| list.list_stack(0)) {
            let zeros = builder.int(0).broadcast(stacked.shape().shape());
            let amounts = builder.vector(&[zeros, longest - length, zeros.slice(0, 1, i64::MAX)]);
            outputs.push(stacked.pad(amounts));
        }
        Ok(outputs)
    })?;
    Ok(lists.iter().map(|list| list.list_stack(0)).collect())
}

fn sequence_map(node: Node) -> Result<Values> {
    let body: Subgraph = node.attr("body")?;
    let inputs = operands(node, &body, 0)?;
    let is_list = |x: &Value| x.dtype() == DType::Sequence;
    let count = Some(common_length(inputs.iter().copied().filter(is_list).map(Value::list_len))?);
    let rounds =
        Rounds { builder: node.builder(), count, state: &[], has_condition: false, collected: &body.outputs() };
    let (_, lists) = rounds.run(|number, _| {
        body.call(node, &inputs.iter().map(|x| if is_list(x) { x.list_get(number) } else { *x }).collect::<Vec<_>>())
    })?;
    Ok(lists)
}
