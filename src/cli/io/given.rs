//! Values as the command line names them: `[NAME=]FILE`, `NAME=@FILE` and `NAME=LITERAL`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use serde_json::value::RawValue;

use super::{
    Formats, json, literal, npy, npz, picture, proto, raw, safetensors, sound, table, text, tfrecord, with_hint_of,
};
use crate::compare::{Expected, Reference};
use crate::error::Error;
use crate::graph::Fact;
use crate::interchange::convert::{conform, is_convertible};
use crate::interchange::numpy::stored_dtype;
use crate::model::{Model, check_feed};
use crate::tensor::{DType, Tensor};

/// A value for one of the model's tensors. Some forms can be decoded only once the wanted type is known.
pub(crate) struct Given {
    pub(crate) name: String,
    /// Where it comes from, for messages.
    pub(crate) origin: String,
    content: Content,
    formats: Formats,
}

enum Content {
    NumPy(Tensor),
    /// From a source that keeps every type and string as it is.
    Exact(Tensor),
    Proto(Bytes),
    Raw(Bytes),
    Literal(Box<RawValue>),
    /// The records of a TFRecord file.
    Records(Vec<Bytes>),
    Picture(Bytes),
    Sound(Bytes),
    /// With all the tensors that it may be meant for, if it was not given for one.
    Table(Bytes, Vec<(String, Fact)>),
}

impl Given {
    pub(crate) fn decode(&self, wanted: &Fact) -> Result<Tensor> {
        let Self { name, origin, formats, .. } = self;
        let takes_files = wanted.dtype == DType::String || (wanted.dtype == DType::U8 && wanted.rank() == Some(1));
        let tensor = match &self.content {
            Content::NumPy(tensor) | Content::Exact(tensor) => Ok(tensor.clone()),
            Content::Proto(bytes) => proto::decode(bytes.clone(), wanted).map(|(_, tensor)| tensor),
            Content::Literal(value) => match formats.schema(name) {
                Some(schema) => literal::decode_records(value, schema, formats),
                None => literal::decode(value, wanted),
            },
            Content::Records(records) => records_tensor(records.clone(), wanted),
            Content::Picture(bytes) if !takes_files => picture::decode(bytes, origin, wanted, formats),
            Content::Sound(bytes) if !takes_files => sound::decode(bytes, origin, wanted, formats),
            Content::Raw(bytes) | Content::Picture(bytes) | Content::Sound(bytes) => raw::decode(bytes.clone(), wanted),
            Content::Table(bytes, tensors) => table::decode(bytes, origin, tensors, name, wanted, formats),
        };
        tensor.with_context(|| format!("{origin} for `{name}` ({wanted})"))
    }

    /// The value as an input of this model: converted if that loses nothing, and with a batch axis if that is missing.
    pub(crate) fn fit(&self, wanted: &Fact, model: &Path) -> Result<Tensor> {
        let Self { name, origin, formats, .. } = self;
        let held = self.decode(wanted)?;
        let form = Fact::form_of(&held);
        let misfit = || format!("input `{name}` of {} wants {wanted}, but {origin} holds {form}", model.display());
        let mut tensor = conform(&held, wanted, is_convertible).with_context(misfit)?;
        if let Err(error) = check_feed(name, wanted, &tensor) {
            let batched = tensor.reshaped(&[&[1], tensor.shape()].concat()).ok();
            let Some(batched) = batched.filter(|batched| check_feed(name, wanted, batched).is_ok()) else {
                bail!(with_hint_of(Error::input(misfit()), &error.into()));
            };
            formats.note(format_args!("{origin} holds {form} for input `{name}`; added the batch axis"));
            tensor = batched;
        }
        let [from, to] = [&held, &tensor].map(|tensor| innermost(tensor).dtype());
        if from != stored_dtype(to) && from != to {
            formats.note(format_args!("{origin} holds {from} for input `{name}`; converted to {to}"));
        }
        Ok(tensor)
    }
}

impl Expected for Given {
    fn name(&self) -> &str {
        &self.name
    }

    fn reference(&self, like: &Fact) -> crate::Result<Reference> {
        let tensor =
            self.decode(like).map_err(|error| with_hint_of(Error::invalid(format_args!("{error:#}")), &error))?;
        Ok(Reference { name: self.name.clone(), tensor, is_from_numpy: matches!(self.content, Content::NumPy(_)) })
    }
}

/// A vector of records, or the only one as a scalar if that is wanted.
pub(crate) fn records_tensor(records: Vec<Bytes>, wanted: &Fact) -> Result<Tensor> {
    ensure!(wanted.dtype == DType::String, "it holds records, which are strings");
    let shape = if wanted.rank().is_some() { table::shape_for([records.len(), 1], wanted).ok() } else { None };
    Ok(Tensor::from_shared_strings(&shape.unwrap_or(vec![records.len()]), records)?)
}

fn innermost(tensor: &Tensor) -> &Tensor {
    tensor.items().ok().and_then(<[Tensor]>::first).map_or(tensor, innermost)
}

/// Reads the arguments. Values that have no name, there or in their file, go with `ports` in order.
pub(crate) fn read_all(
    arguments: &[String],
    model: &Model,
    formats: &Formats,
    ports: impl Fn() -> Result<Vec<String>>,
) -> Result<Vec<Given>> {
    let reader = Reader { model, formats, ports: &ports };
    let mut values = Vec::new();
    for argument in arguments {
        match name_and_value(argument) {
            Some((name, text)) => values.push(reader.named(name, text)?),
            None => values.extend(reader.file(argument.as_ref(), true)?),
        }
    }
    reader.name_the_rest(values)
}

/// The files that [`read_all`] may read for these arguments.
pub(crate) fn paths(arguments: &[String]) -> Vec<PathBuf> {
    let path = |argument: &String| match name_and_value(argument) {
        Some((_, value)) => value.strip_prefix('@').unwrap_or(value).into(),
        None => argument.into(),
    };
    arguments.iter().map(path).collect()
}

/// A file's own name may have an equals sign.
fn name_and_value(argument: &str) -> Option<(&str, &str)> {
    argument.split_once('=').filter(|_| !Path::new(argument).exists())
}

/// Finds the values in files, and the tensors that they are for.
pub(crate) struct Reader<'a> {
    pub(crate) model: &'a Model,
    pub(crate) formats: &'a Formats,
    pub(crate) ports: &'a dyn Fn() -> Result<Vec<String>>,
}

impl Reader<'_> {
    pub(crate) fn read_file(&self, path: &Path) -> Result<Vec<Given>> {
        self.name_the_rest(self.file(path, true)?)
    }

    pub(crate) fn read_json(&self, origin: &str, text: &str) -> Result<Vec<Given>> {
        let contents = self.json(text::parse_json(text).with_context(|| origin.to_owned())?)?.into_iter();
        self.name_the_rest(contents.map(|(name, content)| self.given(name, origin, content)).collect())
    }

    fn given(&self, name: String, origin: &str, content: Content) -> Given {
        Given { name, origin: origin.to_owned(), content, formats: self.formats.clone() }
    }

    fn is_tensor(&self, name: &str) -> bool {
        !name.is_empty() && self.model.source().declared(name).is_ok()
    }

    fn name_the_rest(&self, mut values: Vec<Given>) -> Result<Vec<Given>> {
        let named: Vec<String> = values.iter().map(|value| value.name.clone()).collect();
        let unnamed: Vec<&mut Given> = values.iter_mut().filter(|value| value.name.is_empty()).collect();
        if let Some(Given { origin, .. }) = unnamed.first() {
            let ports: Vec<String> = (self.ports)()?.into_iter().filter(|port| !named.contains(port)).collect();
            ensure!(
                unnamed.len() == ports.len(),
                Error::input(format_args!("{origin} does not say which tensor it is for"))
                    .with_hint(format_args!("write NAME={origin}; the model has `{}`", ports.join("`, `")))
            );
            unnamed.into_iter().zip(ports).for_each(|(value, port)| value.name = port);
        }
        Ok(values)
    }

    fn named(&self, name: &str, text: &str) -> Result<Given> {
        self.model.source().declared(name).map_err(|error| self.model.locate(error))?;
        let given = |origin: &str, content| self.given(name.to_owned(), origin, content);
        if let Some(path) = text.strip_prefix('@') {
            return Ok(given(path, Content::Raw(super::read(path.as_ref(), Ok)?)));
        }
        match serde_json::from_str(text) {
            Ok(value) => return Ok(given("the literal", Content::Literal(value))),
            Err(_) if Path::new(text).exists() => {}
            Err(error) if text.starts_with(['[', '{', '"']) => {
                bail!("the literal for `{name}` is not valid JSON: {error}")
            }
            Err(_) => bail!(
                Error::input(format_args!("there is no file {text} for `{name}`"))
                    .with_hint(r#"a literal is JSON, such as false, [1,2] or '"text"'"#)
            ),
        }
        let mut values = self.file(text.as_ref(), false)?;
        let position = values.iter().position(|value| value.name == name).or((values.len() == 1).then_some(0));
        let position =
            position.with_context(|| format!("{text} holds {} arrays, and none is `{name}`", values.len()))?;
        Ok(given(text, values.swap_remove(position).content))
    }

    /// A value that its file does not name gets an empty name.
    fn file(&self, path: &Path, may_be_for_several: bool) -> Result<Vec<Given>> {
        let origin = path.display().to_string();
        let padding = self.formats.padding;
        let unnamed = |content| vec![(String::new(), content)];
        let each = |arrays: Vec<(String, Tensor)>, content: fn(Tensor) -> Content| {
            arrays.into_iter().map(|(name, tensor)| (name, content(tensor))).collect()
        };
        let contents = super::read(path, |bytes| {
            ensure!(!bytes.is_empty(), "the file is empty");
            Ok(match super::ending(path).as_str() {
                "xlsx" | "xls" | "ods" => bail!(Error::unsupported("it is a workbook").with_hint("save it as CSV")),
                "heic" | "heif" => bail!(Error::unsupported("it is a HEIF picture").with_hint("save it as JPEG")),
                "mp3" | "flac" | "ogg" | "m4a" => bail!(Error::unsupported("of sounds, only WAV files are read")),
                "safetensors" => each(safetensors::read(&bytes, self.model)?, Content::Exact),
                "json" => self.json(text::parse_json(&json::file_text(&bytes)?)?)?,
                ending if json::LINES_ENDINGS.contains(&ending) => unnamed(Content::Literal(json::lines(&bytes)?)),
                ending if table::ENDINGS.contains(&ending) && may_be_for_several => self.table(bytes, &origin)?,
                ending if table::ENDINGS.contains(&ending) => unnamed(Content::Table(bytes, Vec::new())),
                _ if bytes.starts_with(npz::MAGIC) => {
                    each(npz::read_with(&bytes, self.model, padding)?, Content::NumPy)
                }
                _ if bytes.starts_with(npy::MAGIC) => {
                    unnamed(Content::NumPy(npy::read(&bytes[..], bytes.len() as u64, padding)?))
                }
                _ if tfrecord::recognises(path, &bytes) => unnamed(Content::Records(tfrecord::read_all(bytes)?)),
                _ if sound::is_wav(&bytes) => unnamed(Content::Sound(bytes)),
                // Depending on which field comes first, a TensorProto can start as a BMP or PNM file does.
                ending
                    if picture::ENDINGS.contains(&ending)
                        || (ending != "pb" && image::guess_format(&bytes).is_ok()) =>
                {
                    unnamed(Content::Picture(bytes))
                }
                _ => {
                    let name = proto::decode(bytes.clone(), &Fact::any(DType::Unknown)).map(|(name, _)| name).ok();
                    vec![(name.filter(|name| self.is_tensor(name)).unwrap_or_default(), Content::Proto(bytes))]
                }
            })
        })?;
        Ok(contents.into_iter().map(|(name, content)| self.given(name, &origin, content)).collect())
    }

    /// An object holds named values if one of its keys is a tensor's name, or a feature of a port's records. Otherwise
    /// it is a map.
    fn json(&self, json: Box<RawValue>) -> Result<Vec<(String, Content)>> {
        let Some(mut entries) = literal::entries(&json) else {
            return Ok(vec![(String::new(), Content::Literal(json))]);
        };
        let ports = if self.formats.has_records() { (self.ports)()? } else { Vec::new() };
        let mut values = Vec::new();
        for port in ports.iter().filter(|&port| !entries.contains_key(port)) {
            if self.formats.schema(port).is_some_and(|schema| entries.keys().any(|key| schema.has(key))) {
                values.push((port.clone(), Content::Literal(json.clone())));
            }
        }
        if !values.is_empty() {
            entries.retain(|key, _| ports.contains(key));
        } else if !entries.keys().any(|key| self.is_tensor(key)) {
            return Ok(vec![(String::new(), Content::Literal(json))]);
        }
        values.extend(entries.into_iter().map(|(name, value)| (name, Content::Literal(value.to_owned()))));
        Ok(values)
    }

    /// A table is for each port that its header names.
    fn table(&self, bytes: Bytes, origin: &str) -> Result<Vec<(String, Content)>> {
        let with_fact = |name: String| Ok((name.clone(), self.model.expected(&name)?));
        let ports: Vec<(String, Fact)> = (self.ports)()?.into_iter().map(with_fact).collect::<Result<_>>()?;
        let mut names = table::tensors_in(&bytes, origin, &ports, self.formats)?;
        if names.is_empty() {
            names.push(String::new());
        }
        Ok(names.into_iter().map(|name| (name, Content::Table(bytes.clone(), ports.clone()))).collect())
    }
}
