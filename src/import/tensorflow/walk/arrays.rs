//! Makes each tensor array's *flow*, which in TensorFlow only orders the operators, fit to carry the list itself.

use std::collections::HashMap;

use super::flat::{Flat, Kind, Outlet};
use super::trace::Tracer;
use crate::error::Result;

/// Returns once every operator on an array takes the flow that holds all the changes before it.
pub(super) fn thread_flows(flat: &mut Flat) -> Result<()> {
    let users: Vec<usize> = flat.order.iter().copied().filter(|&node| takes_flow(flat, node)).collect();
    if users.is_empty() {
        return Ok(());
    }
    let mut tracer = tracer_to_origins(flat, &users);
    let mut by_array = HashMap::<usize, Vec<usize>>::new();
    for &user in &users {
        let array = tracer.source(flat.nodes[user].inputs[0]).0;
        if !matches!(flat.operator(array), "TensorArray" | "TensorArrayV2" | "TensorArrayV3") {
            continue;
        }
        by_array.entry(array).or_default().push(user);
        // Before version 3 an array gave no flow, and any constant started it.
        let start = tracer.source(flow(flat, user)).0;
        if flat.operator(start) == "Const" {
            flat.nodes[start].kind = Kind::Forward;
            flat.nodes[start].inputs = [(array, 1)][..].into();
            flat.nodes[array].output_count = 2;
        }
    }
    for (array, users) in by_array {
        // A change whose flow nothing reads is ordered by control edges. Chaining the flows in that order keeps it.
        if users.iter().any(|&user| changes(flat, user) && flat.nodes[user].output_count == 0) {
            chain(flat, array, &users)?;
        }
    }
    flat.sort()
}

fn takes_flow(flat: &Flat, node: usize) -> bool {
    flat.operator(node).starts_with("TensorArray") && flat.nodes[node].inputs.len() >= 2
}

fn changes(flat: &Flat, node: usize) -> bool {
    ["Write", "Scatter", "Split", "Unpack"].iter().any(|change| flat.operator(node).contains(change))
}

fn flow(flat: &Flat, node: usize) -> Outlet {
    flat.nodes[node].inputs[flat.nodes[node].inputs.len() - 1]
}

/// Follows handles to their array, and flows to where they started.
fn tracer_to_origins(flat: &Flat, users: &[usize]) -> Tracer {
    let mut tracer = Tracer::new(flat);
    tracer.look_outwards(flat);
    for (index, node) in flat.nodes.iter().enumerate().filter(|(_, node)| node.kind == Kind::Merge) {
        if let Some(&first) = node.inputs.iter().find(|input| flat.nodes[input.0].kind != Kind::Next) {
            tracer.link(index, first);
        }
    }
    users.iter().filter(|&&user| changes(flat, user)).for_each(|&user| tracer.link(user, flow(flat, user)));
    tracer
}

fn chain(flat: &mut Flat, array: usize, users: &[usize]) -> Result<()> {
    let mut latest = array;
    for &user in users {
        if flat.nodes[user].inputs[0].0 != array {
            return Err(
                flat.unstructured(user, "a tensor array is changed in a loop or branch that its flow does not leave")
            );
        }
        let output = usize::from(latest == array);
        flat.nodes[latest].output_count = output + 1;
        *flat.nodes[user].inputs.last_mut().expect("it takes a flow") = (latest, output);
        if changes(flat, user) {
            latest = user;
        }
    }
    Ok(())
}
