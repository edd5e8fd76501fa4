//! Operators that are left out on purpose: those that reach beyond the graph, and those that hold another runtime.

use crate::error::Error;

/// Why some operators are refused, and the way round them besides feeding their results.
struct Refusal {
    /// The beginnings of their names.
    names: &'static str,
    reason: &'static str,
    advice: &'static str,
}

const WITHOUT_IT: &str = "ask for outputs that don't need it";

const PIPELINE: Refusal = Refusal {
    names: "Iterator OneShotIterator AnonymousIterator MakeIterator MultiDeviceIterator QueueDequeue",
    reason: "it comes from a training job's input pipeline (tf.data or a queue)",
    advice: WITHOUT_IT,
};

const REFUSALS: [Refusal; 7] = [
    Refusal { names: "PyFunc EagerPyFunc", reason: "it calls Python, and a graph is only data", advice: WITHOUT_IT },
    Refusal {
        names: "ReadFile MatchingFiles Restore ImmutableConst LoadAndRemapMatrix GenerateVocabRemapping Reader \
                WholeFileReader TextLineReader TFRecordReader FixedLengthRecordReader TFRecordDataset TextLineDataset \
                FixedLengthRecordDataset CSVDataset LoadDataset",
        reason: "it reads files, and a graph is only data",
        advice: "ask for outputs that don't need it; NAME=@FILE feeds a file's bytes",
    },
    Refusal {
        names: "Write Save MergeV2Checkpoints CreateSummary DatasetToTFRecord",
        reason: "it writes files, and a graph is only data",
        advice: WITHOUT_IT,
    },
    Refusal {
        names: "Rpc TryRpc RemoteCall Send Recv",
        reason: "it calls another process, and a graph is only data",
        advice: WITHOUT_IT,
    },
    Refusal {
        names: "XlaCallModule",
        reason: "it holds a StableHLO program, as jax2tf and Keras on JAX write them",
        advice: "export the model from Keras on TensorFlow, or convert it to ONNX",
    },
    Refusal {
        names: "SimpleML",
        reason: "it comes from TensorFlow Decision Forests",
        advice: "run the trees with the package ydf, which reads this SavedModel",
    },
    PIPELINE,
];

impl Refusal {
    fn holds_for(&self, operator: &str) -> bool {
        self.names.split_whitespace().any(|name| operator.starts_with(name))
    }
}

/// Whether the operator makes or reads a stream of training data.
pub(super) fn is_of_pipeline(operator: &str) -> bool {
    PIPELINE.holds_for(operator)
}

/// Whether the operator only serves saving, restoring or logging, and so says nothing of what a model computes.
#[cfg(feature = "cli")]
pub(crate) fn is_housekeeping(operator: &str) -> bool {
    ["Save", "Restore", "MergeV2Checkpoints", "Sharded"].iter().any(|start| operator.starts_with(start))
        || operator.contains("Summary")
}

/// The error for an operator that is refused. `results` gives the tensors that would take its place if they were fed.
pub(super) fn refusal(operator: &str, results: impl FnOnce() -> Vec<String>) -> Option<Error> {
    let refusal = REFUSALS.iter().find(|refusal| refusal.holds_for(operator));
    let Refusal { reason, advice, .. } = refusal.or(operator.contains("Dataset").then_some(&PIPELINE))?;
    let hint = match &results()[..] {
        [] => advice.to_string(),
        results => format!("feed `{}`, or {advice}", results.join("`, `")),
    };
    Some(Error::unsupported(format_args!("{operator} is refused: {reason}")).with_hint(hint))
}
