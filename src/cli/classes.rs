//! `--top` and `--labels`

use std::num::NonZero;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::terminal::say;
use crate::cli::io::top::{Ranking, Top};
use crate::interchange::text::element_text;
use crate::tensor::Tensor;

const DEFAULT_COUNT: usize = 5;
const MOST_ROWS: usize = 20;

#[derive(Args)]
pub(super) struct Classes {
    /// Give the best K classes in place of all scores [default: 5 if there are labels]
    #[arg(long, value_name = "K")]
    top: Option<NonZero<usize>>,
    /// The classes' names: one in each line, or JSON
    #[arg(long, value_name = "FILE")]
    pub(super) labels: Option<PathBuf>,
}

impl Classes {
    pub(super) fn top(&self) -> Result<Option<Top>> {
        let count = self.top.map(NonZero::get).or(self.labels.as_ref().map(|_| DEFAULT_COUNT));
        count.map(|count| Top::new(count, self.labels.as_deref())).transpose()
    }
}

pub(super) fn borrowed(tensors: &[(String, Tensor)]) -> Vec<(&str, &Tensor)> {
    tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect()
}

/// Prints a line of score, class and label for each of the best.
pub(super) fn print(name: &str, all_scores: &Tensor, Ranking { classes, labels, scores }: &Ranking) -> Result<()> {
    say(format_args!("{name}: {all_scores:?}"))?;
    let count = classes.shape().last().copied().unwrap_or(1);
    let rows = classes.len() / count;
    for index in 0..rows.min(MOST_ROWS) * count {
        if rows > 1 && index.is_multiple_of(count) {
            say(format_args!("  row {}", index / count))?;
        }
        let label = labels.as_ref().map(Tensor::strings).transpose()?.map_or(&[][..], |labels| &labels[index]);
        let score = element_text(scores, index)?;
        let class = element_text(classes, index)?;
        say(format!("  {score:<14} {class:>5}  {}", String::from_utf8_lossy(label)).trim_end())?;
    }
    if rows > MOST_ROWS { say(format_args!("  ... and {} more rows", rows - MOST_ROWS)) } else { Ok(()) }
}
