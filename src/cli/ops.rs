//! `defrost ops`

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::Verdict;
use super::terminal::{say, say_json, say_list};
use crate::import::{onnx, tensorflow};

/// List the supported operators
#[derive(Args)]
pub(super) struct Ops {
    /// Print the lists as JSON
    #[arg(long)]
    json: bool,
}

impl Ops {
    pub(super) fn execute(&self) -> Result<Verdict> {
        let tensorflow = tensorflow::RULES.names();
        let onnx = onnx::RULES.names();
        if self.json {
            say_json(&json!({ "tensorflow": tensorflow, "onnx": onnx }))?;
        } else {
            for (format, names) in [("TensorFlow", tensorflow), ("ONNX", onnx)] {
                say(format_args!("{format} ({}):", names.len()))?;
                say_list(names)?;
            }
        }
        Ok(Verdict::Success)
    }
}
