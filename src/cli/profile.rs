//! Where the time of a run goes, under the names that the model's file has.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::terminal::{note, say};
use crate::cli::io::replace::replace;
use crate::exec::Effort;
use crate::graph::{Op, Origin};
use crate::model::Session;
use crate::tensor::Tensor;

/// The rows of each table in the text form.
const SLOWEST: usize = 20;
/// A long loop would make a trace that no viewer opens.
const MOST_EVENTS: usize = 500_000;

/// Each list starts with the slowest.
#[derive(Serialize)]
pub(super) struct Profile {
    operators: Vec<Entry>,
    nodes: Vec<Entry>,
    /// By our own operators, which the file's have become.
    kernels: Vec<Entry>,
}

#[derive(Default, Serialize)]
struct Entry {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    operator: Option<String>,
    /// The slowest of the steps that a node became, and its results.
    #[serde(skip_serializing_if = "Option::is_none")]
    step: Option<String>,
    calls: usize,
    ms: f64,
    share: f64,
    multiply_adds: usize,
    gflops: Option<f64>,
}

/// All calls of one step of the plan in one run.
struct Timing {
    node: String,
    operator: String,
    kernel: &'static str,
    description: String,
    calls: usize,
    ms: f64,
    multiply_adds: usize,
}

impl Timing {
    /// A fused step goes by its products, and else by the last node that went into it.
    fn new(origin: &Origin, op: &dyn Op, outputs: &[Tensor], effort: Effort) -> Self {
        let origins = if effort.multiply_adds > 0 { origin.multipliers() } else { std::slice::from_ref(origin) };
        let operator = origins.iter().map(|origin| &*origin.operator).collect::<Vec<_>>().join("+");
        let node = origins[0].name.to_string();
        let description = format!("{op:?} -> {outputs:?}");
        Self { node, operator, kernel: op.name(), description, calls: 0, ms: 0.0, multiply_adds: 0 }
    }
}

/// Steps are told apart by where their origins lie in the plan.
fn key(origin: &Origin) -> usize {
    std::ptr::from_ref(origin).addr()
}

impl Profile {
    /// Each step counts with its time in the run where that was least.
    pub(super) fn measure(session: &mut Session, feeds: &[(String, Tensor)], runs: usize) -> Result<Self> {
        let mut best = BTreeMap::<usize, Timing>::new();
        for _ in 0..runs {
            let mut steps = HashMap::<usize, Timing>::new();
            session.run_observed(feeds, &mut |origin, op, outputs, effort| {
                let step = steps.entry(key(origin)).or_insert_with(|| Timing::new(origin, op, outputs, effort));
                step.calls += 1;
                step.ms += effort.time.as_secs_f64() * 1e3;
                step.multiply_adds += effort.multiply_adds;
                Ok(())
            })?;
            steps.retain(|key, step| best.get(key).is_none_or(|earlier| step.ms < earlier.ms));
            best.extend(steps);
        }
        let mut steps: Vec<Timing> = best.into_values().collect();
        steps.sort_by(|a, b| b.ms.total_cmp(&a.ms));
        let of_node = |step: &Timing| Entry {
            operator: Some(step.operator.clone()),
            step: Some(step.description.clone()),
            ..Entry::default()
        };
        Ok(Self {
            operators: table(&steps, |step| &step.operator, |_| Entry::default()),
            nodes: table(&steps, |step| &step.node, of_node),
            kernels: table(&steps, |step| step.kernel, |_| Entry::default()),
        })
    }

    pub(super) fn print(&self) -> Result<()> {
        for (title, entries) in [("operator", &self.operators), ("kernel", &self.kernels), ("node", &self.nodes)] {
            say("")?;
            say(format_args!("       ms   share  GFLOP/s   calls  {title}"))?;
            for Entry { name, operator, step, calls, ms, share, gflops, .. } in entries.iter().take(SLOWEST) {
                let rate = gflops.map(|rate| format!("{rate:.1}")).unwrap_or_default();
                let more =
                    operator.as_ref().zip(step.as_ref()).map(|(operator, step)| format!(" ({operator})  {step}"));
                let percent = 100.0 * share;
                let more = more.unwrap_or_default();
                say(format_args!("{ms:9.3}  {percent:5.1}%  {rate:>7}  {calls:6}  {name}{more}"))?;
            }
            if entries.len() > SLOWEST {
                say(format_args!("{:36}and {} more, which --json lists", "", entries.len() - SLOWEST))?;
            }
        }
        Ok(())
    }
}

/// Sums the steps that share a name, into an entry that is begun for the first of them.
fn table(steps: &[Timing], name: fn(&Timing) -> &str, begin: fn(&Timing) -> Entry) -> Vec<Entry> {
    let total = steps.iter().map(|step| step.ms).sum::<f64>().max(f64::MIN_POSITIVE);
    let mut entries = BTreeMap::<&str, Entry>::new();
    for step in steps {
        let entry = entries.entry(name(step)).or_insert_with(|| Entry { name: name(step).to_owned(), ..begin(step) });
        entry.calls += step.calls;
        entry.ms += step.ms;
        entry.multiply_adds += step.multiply_adds;
        entry.share = entry.ms / total;
        entry.gflops = (entry.multiply_adds > 0).then(|| 2e-6 * entry.multiply_adds as f64 / entry.ms);
    }
    let mut entries: Vec<Entry> = entries.into_values().collect();
    entries.sort_by(|a, b| b.ms.total_cmp(&a.ms));
    entries
}

/// Writes one more run in Chrome's trace event format.
pub(super) fn save_trace(session: &mut Session, feeds: &[(String, Tensor)], path: &Path) -> Result<()> {
    let mut steps = HashMap::new();
    let mut events = Vec::new();
    let mut observe = |origin: &Origin, op: &dyn Op, outputs: &[Tensor], effort: Effort| {
        steps.entry(key(origin)).or_insert_with(|| Timing::new(origin, op, outputs, effort));
        events.extend((events.len() < MOST_EVENTS).then_some((key(origin), effort)));
        Ok(())
    };
    let begun = Instant::now();
    session.run_observed(feeds, &mut observe)?;
    if events.len() == MOST_EVENTS {
        note(format_args!("the trace has only the first {MOST_EVENTS} steps of the run"));
    }
    replace(path, |file| {
        write!(file, r#"{{"displayTimeUnit":"ms","traceEvents":["#)?;
        for (index, (key, Effort { start, time, multiply_adds })) in events.iter().enumerate() {
            let Timing { node, operator, description, .. } = &steps[key];
            let [ts, dur] = [*start - begun, *time].map(|span| span.as_nanos() as f64 / 1e3);
            let args = json!({ "step": description, "multiply_adds": multiply_adds });
            let event = json!({ "name": node, "cat": operator, "ph": "X", "ts": ts, "dur": dur, "pid": 1, "tid": 1, "args": args });
            writeln!(file, "{}{event}", if index > 0 { "," } else { "" })?;
        }
        Ok(writeln!(file, "]}}")?)
    })?;
    note(format_args!("saved {}", path.display()));
    Ok(())
}
