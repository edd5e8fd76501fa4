//! `defrost test`

mod case;
mod known;

use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;

use anyhow::{Result, ensure};
use clap::Args;
use serde::Serialize;
use serde_json::json;

use self::known::KnownFailures;
use super::Verdict;
use super::arguments::{Loading, Running};
use super::terminal::{say, say_json};
use crate::cli::io;
use crate::error::Error;
use crate::model::cores;

/// As much as a main thread has.
const STACK_BYTES: usize = 8 << 20;

/// Run case folders: models with inputs and expected outputs
#[derive(Args)]
pub(super) struct Test {
    /// Folders to search, at any depth
    #[arg(value_name = "DIR", required = true)]
    folders: Vec<PathBuf>,
    /// Cases that must fail: on each line a case or a folder of them, then the reason
    #[arg(long, value_name = "FILE")]
    known_failures: Option<PathBuf>,
    /// Feed a TensorFlow graph's float constants as inputs, so that they are not folded
    #[arg(long)]
    constants_as_inputs: bool,
    /// Also check the inferred type and shape of every node against the computed one
    #[arg(long)]
    check_shapes: bool,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    loading: Loading,
    #[command(flatten)]
    running: Running,
}

#[derive(Serialize)]
struct Outcome {
    case: String,
    status: Status,
    reason: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Passed,
    Failed,
    Known,
}

impl Test {
    pub(super) fn execute(&self) -> Result<Verdict> {
        let known = self.known_failures.as_deref().map(KnownFailures::read).transpose()?.unwrap_or_default();
        let cases = io::case::find(&self.folders)?;
        ensure!(
            !cases.is_empty(),
            Error::input("there are no cases in these folders")
                .with_hint("a case is a folder with model.pb, model.onnx or saved_model/, and expected.npz")
        );
        let outcomes = self.judge_all(&cases, &known)?;
        let count = |status| outcomes.iter().filter(|outcome| outcome.status == status).count();
        let [passed, failed, known] = [Status::Passed, Status::Failed, Status::Known].map(count);
        if self.json {
            say_json(&json!({ "passed": passed, "failed": failed, "known": known, "cases": outcomes }))?;
        } else {
            if known > 0 {
                say(format_args!("{known} known to fail"))?;
            }
            say(format_args!("{passed} passed, {failed} failed"))?;
        }
        Ok(Verdict::of(failed == 0))
    }

    /// Runs as many cases at once as there are cores to spare, and prints failures in order as they come.
    fn judge_all(&self, cases: &[PathBuf], known: &KnownFailures) -> Result<Vec<Outcome>> {
        let next = &AtomicUsize::new(0);
        thread::scope(|scope| {
            let (sender, receiver) = mpsc::channel();
            for sender in vec![sender; (cores() / self.running.threads()).max(1)] {
                let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                let mut indices = indices.take_while(|&index| index < cases.len());
                let work = move || indices.all(|index| sender.send((index, self.judge(&cases[index], known))).is_ok());
                thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work)?;
            }
            let mut outcomes = Vec::new();
            let mut early = BTreeMap::new();
            for (index, outcome) in receiver {
                early.insert(index, outcome);
                while let Some(outcome) = early.remove(&outcomes.len()) {
                    if let (Status::Failed, Some(reason), false) = (outcome.status, &outcome.reason, self.json) {
                        say(format_args!("FAIL {}: {reason}", outcome.case))?;
                    }
                    outcomes.push(outcome);
                }
            }
            Ok(outcomes)
        })
    }

    fn judge(&self, folder: &Path, known: &KnownFailures) -> Outcome {
        let case = folder.display().to_string();
        tracing::info!("running {case}");
        let failure = match panic::catch_unwind(AssertUnwindSafe(|| case::check(self, folder))) {
            // The line starts with the folder already.
            Ok(result) => {
                result.err().map(|error| format!("{error:#}").replace(&*folder.join("").to_string_lossy(), ""))
            }
            Err(_) => {
                return Outcome {
                    case,
                    status: Status::Failed,
                    reason: Some("defrost panicked, which is a bug".into()),
                };
            }
        };
        let (status, reason) = match (failure, known.lists(folder)) {
            (None, false) => (Status::Passed, None),
            (None, true) => (Status::Failed, Some("it passes, but is listed as a known failure".to_owned())),
            (failure, false) => (Status::Failed, failure),
            (failure, true) => (Status::Known, failure),
        };
        Outcome { case, status, reason }
    }
}
