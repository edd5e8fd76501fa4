//! Turns loops that count through sequences into [`Recurrent`] cells, however their exporter spelt them.
//!
//! What a step computes without the state is done for all steps at once, before the cell. The lists that the loop
//! wrote are filled after it. A loop that does anything else stays as it is.

mod body;
mod count;
mod pairs;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use self::body::{Body, Meaning};
use self::count::Counter;
use crate::builder::{Builder, Value};
use crate::graph::{Action, Block, Graph, Loop, Node, Wire};
use crate::ops::List;
use crate::ops::fused::Recurrent;
use crate::tensor::DType;

/// Also tells whether any loop was replaced.
pub(super) fn fuse(mut graph: Graph) -> (Graph, bool) {
    let mut body = std::mem::take(&mut graph.body);
    let builder = Builder::resume(graph);
    let mut replaced = HashMap::new();
    fuse_block(&builder, &mut body, &mut replaced);
    (builder.into_graph(body), !replaced.is_empty())
}

fn fuse_block(builder: &Builder, block: &mut Block, replaced: &mut HashMap<Wire, Wire>) {
    let mut nodes = Vec::with_capacity(block.nodes.len());
    for mut node in std::mem::take(&mut block.nodes) {
        redirect(&mut node.inputs, replaced);
        for inner in node.action.blocks_mut() {
            fuse_block(builder, inner, replaced);
        }
        let Action::Loop(repeat) = &node.action else {
            nodes.push(node);
            continue;
        };
        builder.set_origin(node.origin.clone());
        if let Some(results) = builder.tentatively(|| replace(builder, &node, repeat)) {
            replaced.extend(node.outputs.iter().copied().zip(results.into_iter().map(Value::wire)));
            nodes.extend(builder.take_nodes());
        } else {
            nodes.push(node);
        }
    }
    redirect(&mut block.results, replaced);
    block.nodes = pairs::run_side_by_side(nodes);
}

fn redirect(wires: &mut [Wire], replaced: &HashMap<Wire, Wire>) {
    for wire in wires.iter_mut() {
        *wire = replaced.get(wire).copied().unwrap_or(*wire);
    }
}

/// What a value of a loop's state is for.
enum Role<'b> {
    Unchanged,
    Counter(Counter<'b>),
    /// The state of the cell with this number.
    State(usize),
    /// A list that this node writes one item to.
    Record(&'b Node),
}

/// Builds the loop's results without the loop.
fn replace<'b>(builder: &'b Builder, node: &'b Node, repeat: &'b Loop) -> Option<Vec<Value<'b>>> {
    let first: Vec<Value> = node.operands().iter().map(|&wire| builder.value(wire)).collect();
    let roles = roles(builder, repeat, &first)?;
    let counter_of = |wire: Wire| match &roles[repeat.state.iter().position(|&state| state == wire)?] {
        Role::Counter(counter) => Some(*counter),
        _ => None,
    };
    let steps = count::steps(builder, repeat, counter_of)?;
    let states: Vec<Value> =
        roles.iter().zip(&first).filter(|(role, _)| matches!(role, Role::State(_))).map(|(_, &first)| first).collect();
    let mut body = Body::new(builder, steps, *states.first()?);
    for ((role, &wire), &first) in roles.iter().zip(&repeat.state).zip(&first) {
        let meaning = match role {
            Role::Unchanged => Meaning::Fixed(first),
            Role::Counter(counter) => body.counter(wire, counter.values(steps)),
            Role::State(_) => body.state(first, wire)?,
            Role::Record(write) => {
                body.define(write.outputs[0], Meaning::Record);
                Meaning::Record
            }
        };
        body.define(wire, meaning);
    }
    let is_record =
        |node: &Node| roles.iter().any(|role| matches!(role, Role::Record(own) if std::ptr::eq(*own, node)));
    repeat.body.nodes.iter().filter(|node| !is_record(node)).try_for_each(|node| body.translate(node))?;
    for (role, &next) in roles.iter().zip(&repeat.body.results) {
        match role {
            Role::State(index) => body.advance(*index, next)?,
            Role::Record(write) => body.keep(*write.inputs.last()?)?,
            Role::Unchanged | Role::Counter(_) => {}
        }
    }
    let (cell, operands) = body.cell()?;
    let results = builder.emit(Recurrent(vec![cell.into()]), &[&[steps], &states[..], operands].concat()).ok()?;
    let mut kept = results[states.len()..].iter();
    let last = |(role, &first): (&Role<'b>, &Value<'b>)| match role {
        Role::Unchanged => Some(first),
        Role::Counter(counter) => Some(counter.after(steps)),
        Role::State(index) => Some(results[*index]),
        Role::Record(write) => {
            let items = kept.next()?.to_list(0);
            Some(match write.op()? {
                &List::Set { grows } => {
                    builder.apply(List::Scatter { grows }, &[first, body.each(write.inputs[1])?, items])
                }
                _ => builder.apply(List::Extend, &[first, items]),
            })
        }
    };
    roles.iter().zip(&first).map(last).collect()
}

fn roles<'b>(builder: &'b Builder, repeat: &'b Loop, first: &[Value<'b>]) -> Option<Vec<Role<'b>>> {
    /// Far more than any cell has. It bounds the searches through a loop's nodes and state.
    const MOST_VALUES: usize = 512;
    let wires: usize = repeat.body.nodes.iter().map(|node| node.outputs.len()).sum();
    let is_modest = repeat.test.nodes.len() + wires + repeat.state.len() <= MOST_VALUES;
    let mut states = 0..;
    let role = |((&wire, &next), &first): ((&Wire, &Wire), &Value<'b>)| {
        let producer = repeat.body.nodes.iter().find(|node| node.outputs.contains(&next));
        match builder.value(wire).dtype() {
            _ if next == wire => Some(Role::Unchanged),
            DType::F32 => states.next().map(Role::State),
            DType::Sequence => {
                let write = producer.filter(|write| write.inputs.first() == Some(&wire))?;
                let writes_one =
                    matches!((write.op(), write.inputs.len()), (Some(List::Set { .. }), 3) | (Some(List::Insert), 2));
                writes_one.then_some(Role::Record(write))
            }
            _ => Counter::of(first, wire, producer?).map(Role::Counter),
        }
    };
    is_modest.then(|| repeat.state.iter().zip(&repeat.body.results).zip(first).map(role).collect())?
}
