//! Works out ahead of a loop how many steps it will take.

use std::collections::HashSet;

use crate::builder::{Builder, Value};
use crate::graph::{Dim, Loop, Node, Wire};
use crate::ops::{Binary, Compare};
use crate::tensor::DType;

/// An integer that goes up or down by one in each step.
#[derive(Clone, Copy)]
pub(super) struct Counter<'b> {
    first: Value<'b>,
    rises: bool,
}

impl<'b> Counter<'b> {
    /// `advance` is the node that makes the next value of the state `wire`.
    pub(super) fn of(first: Value<'b>, wire: Wire, advance: &Node) -> Option<Self> {
        let (sign, amount) = match (advance.op()?, &advance.inputs[..]) {
            (Binary::Add, &[own, amount] | &[amount, own]) if own == wire => (1, amount),
            (Binary::Sub, &[own, amount]) if own == wire => (-1, amount),
            _ => return None,
        };
        let amount = size(first.builder().value(amount))?.known().filter(|amount| [1, -1].contains(amount))?;
        size(first).map(|_| Self { first, rises: amount == sign })
    }

    /// Its values in all steps.
    pub(super) fn values(self, steps: Value<'b>) -> Value<'b> {
        self.after(steps.builder().iota(steps))
    }

    pub(super) fn after(self, steps: Value<'b>) -> Value<'b> {
        let steps = steps.cast(self.first.dtype());
        match self.rises {
            true if size(self.first).is_some_and(|first| first.is(0)) => steps,
            true => self.first + steps,
            false => self.first - steps,
        }
    }
}

/// The value of an `int32` or `int64` scalar, as far as it is known.
fn size(value: Value) -> Option<Dim> {
    let fact = value.fact();
    let is_index = matches!(fact.dtype, DType::I32 | DType::I64) && fact.rank() == Some(0);
    fact.element().ok().filter(|_| is_index)
}

/// The number of steps as `int64`, if the loop goes on just while some counters have not reached fixed bounds.
pub(super) fn steps<'b>(
    builder: &'b Builder,
    repeat: &Loop,
    counter_of: impl Fn(Wire) -> Option<Counter<'b>>,
) -> Option<Value<'b>> {
    let producer = |wire: Wire| repeat.test.nodes.iter().find(|node| node.outputs.contains(&wire));
    let bound = |wire: Wire| match builder.value(wire).fact().value() {
        Some(known) => Some(builder.constant(known.clone())),
        None => (producer(wire).is_none() && !repeat.state.contains(&wire)).then(|| builder.value(wire)),
    };
    // Any other node might fail, or have an effect.
    let is_plain =
        |node: &Node| node.inputs.is_empty() || node.op() == Some(&Binary::And) || node.op() == Some(&Compare::Less);
    repeat.test.nodes.iter().all(|node| is_plain(node) && !node.action.has_effects()).then_some(())?;
    let mut conditions = repeat.test.results.clone();
    let mut least = None::<Value>;
    let mut seen = HashSet::new();
    while let Some(condition) = conditions.pop() {
        if !seen.insert(condition) {
            continue;
        }
        let node = producer(condition)?;
        let &[a, b] = &node.inputs[..] else { return None };
        if node.op() == Some(&Binary::And) {
            conditions.extend([a, b]);
            continue;
        }
        let own = match (counter_of(a), counter_of(b)) {
            (Some(counter), None) if counter.rises => distance(counter.first, bound(b)?)?,
            (None, Some(counter)) if !counter.rises => distance(bound(a)?, counter.first)?,
            _ => return None,
        };
        let is_same = |least: Value| size(least) == size(own) && size(own) != Some(Dim::Unknown);
        least = Some(least.map_or(own, |least| if is_same(least) { least } else { least.min(own) }));
    }
    least
}

/// How many whole numbers lie from `low` up to `high`, or the largest `int64` if there are more.
fn distance<'b>(low: Value<'b>, high: Value<'b>) -> Option<Value<'b>> {
    let is_sure = (size(high)? - size(low)?).is_at_least(0);
    let [low, high] = [low, high].map(|end| end.cast(DType::I64));
    Some(if is_sure { high - low } else { high.clamp(low, low.min(0) + i64::MAX) - low })
}
