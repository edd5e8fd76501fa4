//! What archives of named arrays share: a sequence's items are `NAME/0`, `NAME/1`…

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail, ensure};

use crate::error::Error;
use crate::model::Model;
use crate::tensor::{DType, Tensor};

/// A container that holds nothing is stored as an array without elements, under its name with one of these endings.
const EMPTY_SEQUENCE: &str = "/empty";
const EMPTY_OPTIONAL: &str = "/none";

/// Only the model can tell an item from a tensor whose name ends in a number, as TensorFlow's `concat/0` does.
pub(super) fn gather_sequences(arrays: Vec<(String, Tensor)>, model: &Model) -> Result<Vec<(String, Tensor)>> {
    let is_tensor = |name: &str| model.source().declared(name).is_ok();
    let mut gathered = Vec::new();
    let mut sequences = HashMap::<String, (usize, Vec<(usize, Tensor)>)>::new();
    for (name, tensor) in arrays {
        if tensor.is_empty()
            && !is_tensor(&name)
            && let Some(container) = empty_container(&name)
        {
            gathered.push(container);
            continue;
        }
        let item = name.rsplit_once('/').and_then(|(stem, number)| Some((stem, number.parse::<usize>().ok()?)));
        let Some((stem, number)) =
            item.filter(|(stem, _)| sequences.contains_key(*stem) || (!is_tensor(&name) && is_tensor(stem)))
        else {
            gathered.push((name, tensor));
            continue;
        };
        let (_, items) = sequences.entry(stem.to_owned()).or_insert_with(|| {
            gathered.push((stem.to_owned(), Tensor::sequence(Vec::new())));
            (gathered.len() - 1, Vec::new())
        });
        items.push((number, tensor));
    }
    for (name, (position, mut items)) in sequences {
        items.sort_by_key(|(number, _)| *number);
        if let Some(missing) = (0..items.len()).find(|&number| items[number].0 != number) {
            bail!("the sequence `{name}` lacks its item `{name}/{missing}`");
        }
        gathered[position].1 = Tensor::sequence(items.into_iter().map(|(_, item)| item).collect());
    }
    Ok(gathered)
}

/// The name and the value of the container that an array without elements stands for, if its name says so.
fn empty_container(name: &str) -> Option<(String, Tensor)> {
    if let Some(stem) = name.strip_suffix(EMPTY_SEQUENCE) {
        return Some((stem.to_owned(), Tensor::sequence(Vec::new())));
    }
    let stem = name.strip_suffix(EMPTY_OPTIONAL)?;
    Some((stem.to_owned(), Tensor::container(DType::Optional, Vec::new())))
}

/// The plain arrays in these values, each with its name.
pub(super) fn arrays<'a>(values: impl IntoIterator<Item = (&'a str, &'a Tensor)>) -> Result<Vec<(String, Tensor)>> {
    let mut arrays = Vec::new();
    for (name, value) in values {
        add(&mut arrays, name.to_owned(), value)?;
    }
    let mut names = HashSet::new();
    for (name, _) in &arrays {
        ensure!(names.insert(name), "two arrays would have the name `{name}`: save to a .json file");
    }
    Ok(arrays)
}

fn add(arrays: &mut Vec<(String, Tensor)>, name: String, value: &Tensor) -> Result<()> {
    match (value.dtype(), value.items()) {
        (DType::Map, _) => bail!(
            Error::unsupported(format_args!("`{name}`: an archive can't hold a map"))
                .with_hint("save to a .json file, or choose other tensors with --output")
        ),
        (container, Ok([])) => {
            let ending = if container == DType::Optional { EMPTY_OPTIONAL } else { EMPTY_SEQUENCE };
            arrays.push((name + ending, Tensor::zeros(DType::F32, &[0])?));
        }
        (DType::Optional, Ok([held])) => add(arrays, name, held)?,
        (_, Ok(items)) => {
            for (number, item) in items.iter().enumerate() {
                add(arrays, format!("{name}/{number}"), item)?;
            }
        }
        (_, Err(_)) => arrays.push((name, value.clone())),
    }
    Ok(())
}
