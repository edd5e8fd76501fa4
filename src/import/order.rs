//! Finds the nodes that the fetches need, in an order in which they can run.

use crate::error::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
enum Visit {
    Not,
    Begun,
    Done,
}

/// The `roots` and all that they depend on among `count` nodes, each after its dependencies.
///
/// `cycle` makes the error for a node that depends on itself.
pub(super) fn needed_in_order(
    count: usize,
    roots: impl IntoIterator<Item = usize>,
    mut dependencies: impl FnMut(usize) -> Result<Vec<usize>>,
    cycle: impl Fn(usize) -> Error,
) -> Result<Vec<usize>> {
    let (mut visits, mut order) = (vec![Visit::Not; count], Vec::new());
    // An explicit stack, since a graph may be far deeper than the thread's.
    let mut path = vec![(None, roots.into_iter().collect::<Vec<_>>().into_iter())];
    while let Some((node, pending)) = path.last_mut() {
        match pending.next().map(|next| (next, visits[next])) {
            Some((_, Visit::Done)) => {}
            Some((next, Visit::Begun)) => return Err(cycle(next)),
            Some((next, Visit::Not)) => {
                visits[next] = Visit::Begun;
                path.push((Some(next), dependencies(next)?.into_iter()));
            }
            None => {
                if let Some(node) = *node {
                    visits[node] = Visit::Done;
                    order.push(node);
                }
                path.pop();
            }
        }
    }
    Ok(order)
}

pub(super) fn cycle_error() -> Error {
    Error::invalid("it depends on its own output: the graph has a cycle")
}
