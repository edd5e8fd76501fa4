//! Where the time of a run goes, by operator and by node.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use serde::Serialize;

use super::terminal::say;
use crate::graph::{Op, Origin};
use crate::{Session, Tensor};

/// The nodes that the text form lists.
const SLOWEST: usize = 20;

/// Both lists start with the slowest.
#[derive(Serialize)]
pub(super) struct Profile {
    operators: Vec<Entry>,
    nodes: Vec<Entry>,
}

#[derive(Clone, Default, Serialize)]
struct Entry {
    /// An operator of ours, or the last node of the model's file that went into a step.
    name: String,
    /// For a node: the operator that it became, and its results.
    #[serde(skip_serializing_if = "String::is_empty")]
    step: String,
    calls: usize,
    /// The time of all calls of a run, in the run where that was least.
    ms: f64,
}

impl Profile {
    pub(super) fn measure(session: &mut Session, feeds: &[(String, Tensor)], runs: usize) -> Result<Self> {
        let (names, tensors): (Vec<&str>, Vec<Tensor>) =
            feeds.iter().map(|(name, tensor)| (&name[..], tensor.clone())).unzip();
        // Steps are told apart by where their origins lie in the plan.
        let mut best = BTreeMap::<usize, Entry>::new();
        for _ in 0..runs {
            let mut steps = HashMap::<usize, Entry>::new();
            let mut observe = |origin: &Origin, op: &dyn Op, outputs: &[Tensor], crate::exec::Effort { time, .. }| {
                let describe = || Entry {
                    name: origin.name.to_string(),
                    step: format!("{op:?} -> {outputs:?}"),
                    ..Entry::default()
                };
                let entry = steps.entry(std::ptr::from_ref(origin).addr()).or_insert_with(describe);
                (entry.calls, entry.ms) = (entry.calls + 1, entry.ms + time.as_secs_f64() * 1e3);
                Ok(())
            };
            session.run_observed(&names, &tensors, Some(&mut observe))?;
            for (step, entry) in steps {
                best.entry(step).and_modify(|best| best.ms = best.ms.min(entry.ms)).or_insert(entry);
            }
        }
        let mut operators = BTreeMap::<&str, Entry>::new();
        for node in best.values() {
            let name = node.step.split(['(', ' ']).next().unwrap_or_default();
            let entry = operators.entry(name).or_insert_with(|| Entry { name: name.to_owned(), ..Entry::default() });
            (entry.calls, entry.ms) = (entry.calls + node.calls, entry.ms + node.ms);
        }
        let operators = slowest_first(operators.into_values().collect());
        Ok(Self { operators, nodes: slowest_first(best.into_values().collect()) })
    }

    pub(super) fn print(&self) -> Result<()> {
        let total: f64 = self.operators.iter().map(|entry| entry.ms).sum();
        for (title, entries) in
            [("operator", &self.operators[..]), ("node", &self.nodes[..self.nodes.len().min(SLOWEST)])]
        {
            say("")?;
            say(format_args!("       ms   share   calls  {title}"))?;
            for Entry { name, step, calls, ms } in entries {
                say(format_args!("{ms:9.3}  {:5.1}%  {calls:6}  {name}  {step}", 100.0 * ms / total))?;
            }
        }
        Ok(())
    }
}

fn slowest_first(mut entries: Vec<Entry>) -> Vec<Entry> {
    entries.sort_by(|a, b| b.ms.total_cmp(&a.ms));
    entries
}
