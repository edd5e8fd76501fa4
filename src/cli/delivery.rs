//! Prints and saves the tensors that `run` and `grad` have computed.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::classes;
use super::job::Job;
use super::terminal::{note, say, say_json};
use crate::cli::io::identity::is_standard_output;
use crate::cli::io::json;
use crate::cli::io::save::save;
use crate::cli::io::top::Top;
use crate::interchange::text::element_text;
use crate::model::Outputs;
use crate::tensor::{DType, Tensor};

/// A tensor of up to this many values, in up to this many rows, is printed whole.
const MOST_VALUES: usize = 200;
const MOST_ROWS: usize = 20;
/// How many values stand for each end of a larger one.
const ENDS: usize = 4;

/// What becomes of the results.
#[derive(Args)]
pub(super) struct Delivery {
    /// Save the outputs as .npz, .safetensors, .json, .csv or .tsv or, if there is just one, as .npy or .png
    #[arg(long, value_name = "FILE")]
    pub(super) save: Option<PathBuf>,
    /// Print every value, as JSON
    #[arg(long)]
    pub(super) json: bool,
}

impl Delivery {
    pub(super) fn give(&self, job: &Job, outputs: &Outputs, top: Option<Top>) -> Result<()> {
        let outputs: Vec<_> = outputs.iter().collect();
        let ranked = top.as_ref().map(|top| top.apply(&outputs)).transpose()?;
        let results = ranked.as_deref().map_or_else(|| outputs.clone(), classes::borrowed);
        if let Some(path) = &self.save {
            save(path, &results, &job.inputs.formats())?;
            note(format_args!("saved {}", path.display()));
            // A summary would become part of the file.
            if is_standard_output(path) && !self.json {
                return Ok(());
            }
        }
        match top {
            _ if self.json => say_json(&json::Named(&results))?,
            Some(top) => {
                for (&(name, tensor), ranking) in outputs.iter().zip(top.rank(&outputs)?) {
                    ranking.map_or_else(|| self.print(name, tensor), |best| classes::print(name, tensor, &best))?;
                }
            }
            None => outputs.iter().try_for_each(|(name, tensor)| self.print(name, tensor))?,
        }
        Ok(())
    }

    fn print(&self, name: &str, tensor: &Tensor) -> Result<()> {
        say(format_args!("{name}: {tensor:?}"))?;
        match tensor.items() {
            _ if self.save.is_some() => Ok(()),
            _ if holds_maps(tensor) => say(format_args!("  {}", serde_json::to_string(&json::Nested(tensor))?)),
            Ok([value]) if tensor.dtype() == DType::Optional => self.print(name, value),
            Ok(items) => {
                let mut shown = items.iter().take(MOST_ROWS).enumerate();
                shown.try_for_each(|(number, item)| self.print(&format!("{name}/{number}"), item))?;
                if items.len() > MOST_ROWS {
                    say(format_args!("... and {} more", items.len() - MOST_ROWS))
                } else {
                    Ok(())
                }
            }
            Err(_) => lines(tensor)?.iter().try_for_each(|line| say(format_args!("  {line}"))),
        }
    }
}

fn holds_maps(tensor: &Tensor) -> bool {
    tensor.dtype() == DType::Map || tensor.items().is_ok_and(|items| items.iter().any(holds_maps))
}

/// A line for each row of the last axis, or a summary.
fn lines(tensor: &Tensor) -> Result<Vec<String>> {
    let len = tensor.len();
    let row_len = tensor.shape().last().map_or(1, |&size| size.max(1));
    let span = |start: usize, count: usize| -> Result<String> {
        Ok((start..start + count).map(|index| element_text(tensor, index)).collect::<Result<Vec<_>, _>>()?.join(" "))
    };
    if len <= MOST_VALUES && len / row_len <= MOST_ROWS {
        return (0..len).step_by(row_len).map(|start| span(start, row_len)).collect();
    }
    let mut lines = vec![format!("{} ... {}", span(0, ENDS)?, span(len - ENDS, ENDS)?)];
    if tensor.dtype().is_real() {
        lines.push(statistics(tensor)?);
    }
    Ok(lines)
}

fn statistics(tensor: &Tensor) -> Result<String> {
    /// The values that are widened at a time. All at once they could take eight times the tensor's memory.
    const PIECE: usize = 4096;
    let mut extremes = None::<[(usize, f64); 2]>;
    let mut count = 0;
    let mut sum = 0.0;
    for start in (0..tensor.len()).step_by(PIECE) {
        let piece = tensor.window(start, &[PIECE.min(tensor.len() - start)])?.floats()?;
        for next in (start..).zip(piece).filter(|(_, value)| !value.is_nan()) {
            let [least, most] = extremes.get_or_insert([next; 2]);
            if next.1 < least.1 {
                *least = next;
            } else if next.1 > most.1 {
                *most = next;
            }
            count += 1;
            sum += next.1;
        }
    }
    let Some([(least, _), (most, _)]) = extremes else { return Ok("all are NaN".to_owned()) };
    let mean = (sum / count as f64) as f32;
    let nans = if count < tensor.len() { format!(", {} NaN", tensor.len() - count) } else { String::new() };
    let min = element_text(tensor, least)?;
    let max = element_text(tensor, most)?;
    Ok(format!("min {min}, max {max} (element {most}), mean {mean:?}{nans}"))
}

#[test]
fn statistics_cover_every_piece() {
    let mut values = vec![2f32; 10_001];
    values[0] = f32::NAN;
    values[5000] = 5.0;
    values[10_000] = -1.0;
    assert_eq!(statistics(&Tensor::vector(&values)).unwrap(), "min -1.0, max 5.0 (element 5000), mean 2.0, 1 NaN");
}
