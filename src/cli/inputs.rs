//! The arguments that give a model its inputs.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;

use super::terminal::note;
use crate::cli::io::{Formats, given, random};
use crate::error::Error;
use crate::graph::{Dim, Fact};
use crate::import::Input;
use crate::import::tensorflow::is_training_flag;
use crate::model::Model;
use crate::tensor::{Tensor, checked_len};

/// Further notes on the shapes of random inputs would say nothing new.
const MOST_NOTED_SHAPES: usize = 20;

pub(super) type Feeds = Vec<(String, Tensor)>;

#[derive(Args)]
#[command(next_help_heading = "Inputs")]
pub(super) struct Inputs {
    /// A file of named tensors to feed: .npz, .safetensors, a JSON object, or a table whose header names them
    #[arg(long = "inputs", value_name = "FILE")]
    archives: Vec<String>,
    /// One tensor to feed: NAME=FILE (.npy, picture, WAV, CSV, JSON, TFRecord), NAME=LITERAL (JSON) or NAME=@FILE (raw bytes)
    #[arg(short = 'i', long = "input", value_name = "NAME=VALUE")]
    values: Vec<String>,
    /// Give seeded random values to the inputs that have none
    #[arg(long)]
    random_inputs: bool,
    /// The shape of a random, raw or picture input, such as image=1,224,224,3
    #[arg(long = "shape", value_name = "NAME=SIZES", value_parser = parse_shape)]
    shapes: Vec<(String, Vec<usize>)>,
    #[command(flatten)]
    formats: Formats,
}

fn parse_shape(text: &str) -> Result<(String, Vec<usize>)> {
    let (name, sizes) = text.rsplit_once('=').context("write it as NAME=1,224,224,3")?;
    let sizes = sizes.split_terminator(',').map(|size| size.trim().parse().map_err(|_| anyhow!("`{size}` is no size")));
    Ok((name.to_owned(), sizes.collect::<Result<_>>()?))
}

/// The inputs without a default that the fetches need and that are not fed.
pub(super) fn missing(model: &Model, feeds: &Feeds, fetches: &[String]) -> Result<Vec<Input>> {
    missing_beside(model, &feeds.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>(), fetches)
}

pub(super) fn missing_beside(model: &Model, fed: &[&str], fetches: &[String]) -> Result<Vec<Input>> {
    let inputs = model.source().inputs(fed, fetches).map_err(|error| model.locate(error))?;
    Ok(inputs.into_iter().filter(|input| !input.has_default).collect())
}

/// The value of an input that is not fed, if it is small and constant.
pub(super) fn default_of(model: &Model, input: &Input) -> Option<Tensor> {
    const MOST_VALUES: usize = 8;
    if !input.has_default || input.fact.known_len().is_some_and(|len| len > MOST_VALUES) {
        return None;
    }
    let graph = model.import_for(&[], std::slice::from_ref(&input.name)).ok()?;
    graph.fact(graph.body.results[0]).value().filter(|value| value.len() <= MOST_VALUES).cloned()
}

pub(super) fn leaves_training_on(model: &Model, input: &Input) -> bool {
    is_training_flag(&input.name) && default_of(model, input) == Some(Tensor::scalar(true))
}

impl Inputs {
    pub(super) fn formats(&self) -> Formats {
        self.formats.telling(|line| note(line))
    }

    /// With the features of the model's inputs that are `tf.Example` records.
    pub(super) fn formats_for(&self, model: &Model) -> Formats {
        self.formats().for_inputs_of(model)
    }

    /// The files that the inputs come from.
    pub(super) fn paths(&self) -> Vec<PathBuf> {
        [given::paths(&self.archives), given::paths(&self.values)].concat()
    }

    pub(super) fn read(&self, model: &Model, path: &Path, fetches: &[String], seed: u64) -> Result<Feeds> {
        let ports = || Ok(missing(model, &Vec::new(), fetches)?.into_iter().map(|input| input.name).collect());
        let formats = self.formats_for(model);
        let mut values = given::read_all(&self.archives, model, &formats, ports)?;
        let single = given::read_all(&self.values, model, &formats, ports)?;
        values.retain(|archived| single.iter().all(|value| value.name != archived.name));
        let mut feeds = Feeds::new();
        for value in values.into_iter().chain(single) {
            let wanted = self.wanted(model, &value.name).with_context(|| value.origin.clone())?;
            let tensor = value.fit(&wanted, path)?;
            feeds.push((value.name, tensor));
        }
        for (name, _) in &self.shapes {
            self.wanted(model, name).context("--shape")?;
        }
        if self.random_inputs {
            self.add_random(model, &mut feeds, fetches, seed)?;
        }
        Ok(feeds)
    }

    /// What the model takes for a tensor, narrowed by `--shape`.
    pub(super) fn wanted(&self, model: &Model, name: &str) -> Result<Fact> {
        let declared = model.expected(name).map_err(|error| model.locate(error))?;
        let Some((_, shape)) = self.shapes.iter().rfind(|(own, _)| own == name) else { return Ok(declared) };
        checked_len(declared.dtype, shape)?;
        let shaped = Fact::new(declared.dtype, shape.iter().copied());
        ensure!(declared.admits(&shaped), "input `{name}` is {declared}, so it can't have the shape {shape:?}");
        Ok(shaped)
    }

    pub(super) fn add_random(&self, model: &Model, feeds: &mut Feeds, fetches: &[String], seed: u64) -> Result<()> {
        let formats = self.formats_for(model);
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut draw = |name: &str, fact: &Fact, shape: &[usize]| -> Result<(String, Tensor)> {
            let tensor = match formats.schema(name) {
                Some(schema) => schema.random(shape, &mut rng),
                None if formats.takes_pictures(name) => random::pictures(shape, &mut rng),
                None => random::tensor(name, fact.dtype, shape, &mut rng),
            };
            Ok((name.to_owned(), tensor.with_context(|| format!("input `{name}`"))?))
        };
        for (name, shape) in self.shapes.iter().rev() {
            if feeds.iter().all(|(fed, _)| fed != name) {
                feeds.push(draw(name, &model.expected(name)?, shape)?);
            }
        }
        let named = named_sizes(model, feeds)?;
        for Input { name, fact, .. } in missing(model, feeds, fetches)? {
            let hint = format!("add --shape {name}=SIZE,SIZE,...");
            let Some(dims) = &fact.dims else {
                bail!(Error::input(format_args!("the shape of input `{name}` is unknown")).with_hint(hint));
            };
            let sizes: Vec<_> = dims.iter().map(|dim| dim.size().or_else(|| named.get(dim).copied())).collect();
            let shape: Vec<usize> = sizes.iter().map(|size| size.unwrap_or(1)).collect();
            if sizes.contains(&None) && feeds.len() < MOST_NOTED_SHAPES {
                note(format_args!("input `{name}`, {fact}, gets the shape {shape:?}; for another, {hint}"));
            }
            feeds.push(draw(&name, &fact, &shape)?);
        }
        Ok(())
    }
}

/// What the values so far make of the sizes that the model names, such as `batch`.
fn named_sizes(model: &Model, feeds: &Feeds) -> Result<HashMap<Dim, usize>> {
    let mut sizes = HashMap::new();
    for (name, tensor) in feeds {
        let dims = model.source().declared(name)?.and_then(|fact| fact.dims).unwrap_or_default();
        sizes.extend(dims.into_iter().zip(tensor.shape().iter().copied()).filter(|(dim, _)| *dim != Dim::Unknown));
    }
    Ok(sizes)
}
