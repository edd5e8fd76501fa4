//! The best classes of a classifier's scores, and their labels.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::{json, text};
use crate::compare::best;
use crate::error::Error;
use crate::tensor::{DType, Tensor};

/// Turns each output of scores into `NAME.class`, `NAME.label` and `NAME.score`.
pub(crate) struct Top {
    count: usize,
    labels: Option<Labels>,
}

struct Labels {
    origin: String,
    names: Vec<String>,
}

/// The best classes of each row, best first. The tensors have one shape.
pub(crate) struct Ranking {
    pub(crate) classes: Tensor,
    pub(crate) labels: Option<Tensor>,
    pub(crate) scores: Tensor,
}

impl Top {
    pub(crate) fn new(count: usize, labels: Option<&Path>) -> Result<Self> {
        Ok(Self { count, labels: labels.map(Labels::read).transpose()? })
    }

    pub(crate) fn count(&self) -> usize {
        self.count
    }

    pub(crate) fn labels(&self) -> Option<&[String]> {
        self.labels.as_ref().map(|labels| &labels.names[..])
    }

    /// For each output, its ranking if it holds scores. Fails if none does.
    pub(crate) fn rank(&self, outputs: &[(&str, &Tensor)]) -> Result<Vec<Option<Ranking>>> {
        let fits = |classes: &usize| self.labels.as_ref().is_none_or(|labels| labels.names.len() == *classes);
        let rank = |(_, tensor): &(&str, &Tensor)| {
            class_axis(tensor).filter(|&axis| fits(&tensor.shape()[axis])).map(|axis| self.ranking(tensor, axis))
        };
        let rankings: Vec<_> = outputs.iter().map(|output| rank(output).transpose()).collect::<Result<_>>()?;
        if rankings.iter().any(Option::is_some) {
            return Ok(rankings);
        }
        let forms: Vec<_> = outputs.iter().map(|(name, tensor)| format!("`{name}` is {tensor:?}")).collect();
        let forms = forms.join(", ");
        let hint = "--output picks the tensor of scores";
        let Some(Labels { origin, names }) = &self.labels else {
            bail!(Error::input(format_args!("no output holds the scores of classes: {forms}")).with_hint(hint));
        };
        let is_one_more = |(_, tensor): &(&str, &Tensor)| tensor.shape().last() == Some(&(names.len() + 1));
        let hint = if outputs.iter().any(is_one_more) { "some models have a first class `background`" } else { hint };
        bail!(Error::input(format_args!("{origin} has {} labels, but {forms}", names.len())).with_hint(hint))
    }

    /// The outputs, with rankings in place of scores.
    pub(crate) fn apply(&self, outputs: &[(&str, &Tensor)]) -> Result<Vec<(String, Tensor)>> {
        let mut tensors = Vec::new();
        for (&(name, tensor), ranking) in outputs.iter().zip(self.rank(outputs)?) {
            let Some(Ranking { classes, labels, scores }) = ranking else {
                tensors.push((name.to_owned(), tensor.clone()));
                continue;
            };
            let parts = [("class", Some(classes)), ("label", labels), ("score", Some(scores))];
            tensors.extend(parts.into_iter().filter_map(|(part, tensor)| Some((format!("{name}.{part}"), tensor?))));
        }
        Ok(tensors)
    }

    fn ranking(&self, tensor: &Tensor, axis: usize) -> Result<Ranking> {
        let width = tensor.shape()[axis];
        let values = tensor.floats()?;
        let count = self.count.min(width);
        let mut classes = Vec::new();
        let mut scores = Vec::new();
        for row in values.chunks(width) {
            let order = best(row, count);
            classes.extend(order.iter().map(|&class| class as i64));
            scores.extend(order.iter().map(|&class| row[class]));
        }
        let shape = [&tensor.shape()[..axis], &[count]].concat();
        let label = |labels: &Labels| {
            Tensor::from_strings(&shape, classes.iter().map(|&class| labels.names[class as usize].as_str()))
        };
        Ok(Ranking {
            labels: self.labels.as_ref().map(label).transpose()?,
            classes: Tensor::new(&shape, &classes)?,
            scores: Tensor::new(&shape, &scores)?.cast(tensor.dtype())?,
        })
    }
}

/// Scores are floats or quantised to bytes, and lie along the last axis of over one element that is not the batch's.
fn class_axis(tensor: &Tensor) -> Option<usize> {
    let is_score = tensor.dtype().is_float() || matches!(tensor.dtype(), DType::U8 | DType::I8);
    tensor.shape().iter().rposition(|&size| size > 1).filter(|&axis| is_score && (axis > 0 || tensor.rank() == 1))
}

impl Labels {
    fn read(path: &Path) -> Result<Self> {
        let names = super::read(path, |bytes| {
            if super::ending(path) == "json" {
                return from_json(&text::parse_json(&json::file_text(&bytes)?)?);
            }
            let text = text::decode(&bytes);
            Ok(text.trim_end().lines().map(|line| line.trim().to_owned()).collect())
        })?;
        Ok(Self { origin: path.display().to_string(), names })
    }
}

/// An array of labels, or an object of them by number, such as Keras's class index or a configuration's `id2label`.
fn from_json(value: &Value) -> Result<Vec<String>> {
    let label = |value: &Value| {
        let value = value.as_array().and_then(|names| names.last()).unwrap_or(value);
        value.as_str().map(str::to_owned).with_context(|| format!("{:.40} is not a label", value.to_string()))
    };
    match value.get("id2label").unwrap_or(value) {
        Value::Array(labels) => labels.iter().map(label).collect(),
        Value::Object(labels) => {
            let entry = |(key, value): (&String, _)| {
                Ok((key.parse().with_context(|| format!("the key `{key}` is no class's number"))?, label(value)?))
            };
            let labels: BTreeMap<usize, String> = labels.iter().map(entry).collect::<Result<_>>()?;
            ensure!(labels.keys().copied().eq(0..labels.len()), "its classes are not numbered from 0 without a gap");
            Ok(labels.into_values().collect())
        }
        _ => bail!("it holds neither an array nor an object of labels"),
    }
}
