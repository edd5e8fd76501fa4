//! What archives of named arrays share: a sequence's items are `NAME/0`, `NAME/1`…

use std::collections::HashMap;

use anyhow::{Result, bail};

use crate::error::Error;
use crate::model::Model;
use crate::tensor::{DType, Tensor};

/// Only the model can tell an item from a tensor whose name ends in a number, as TensorFlow's `concat/0` does.
pub(super) fn gather_sequences(arrays: Vec<(String, Tensor)>, model: &Model) -> Result<Vec<(String, Tensor)>> {
    let is_tensor = |name: &str| model.source().declared(name).is_ok();
    let mut gathered = Vec::new();
    let mut sequences = HashMap::<String, (usize, Vec<(usize, Tensor)>)>::new();
    for (name, tensor) in arrays {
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

/// The plain arrays in these values, each with its name.
pub(super) fn arrays<'a>(values: impl IntoIterator<Item = (&'a str, &'a Tensor)>) -> Result<Vec<(String, &'a Tensor)>> {
    let mut arrays = Vec::new();
    values.into_iter().try_for_each(|(name, value)| add(&mut arrays, name.to_owned(), value))?;
    Ok(arrays)
}

fn add<'a>(arrays: &mut Vec<(String, &'a Tensor)>, name: String, value: &'a Tensor) -> Result<()> {
    match (value.dtype(), value.items()) {
        (DType::Map, _) => bail!(
            Error::unsupported(format_args!("`{name}`: an archive can't hold a map"))
                .with_hint("save to a .json file, or choose other tensors with --output")
        ),
        (DType::Optional, Ok(held)) => held.iter().try_for_each(|held| add(arrays, name.clone(), held)),
        (_, Ok(items)) => (0..).zip(items).try_for_each(|(number, item)| add(arrays, format!("{name}/{number}"), item)),
        (_, Err(_)) => {
            arrays.push((name, value));
            Ok(())
        }
    }
}
