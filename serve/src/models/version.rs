//! One version of a model, loaded and ready for requests.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use defrost::{ErrorKind, LoadOptions, Model, Options};
use tonic::Status;

use super::signature::{Interface, Signature, without_path};
use crate::batch::Batcher;
use crate::config::Batching;
use crate::error::{Result, invalid};
use crate::proto::model_spec::VersionChoice;
use crate::proto::{Int64Value, ModelSpec, SignatureDefMap};

const DEFAULT_SIGNATURE: &str = "serving_default";

pub(crate) struct Loading {
    pub(crate) options: LoadOptions,
    pub(crate) batching: Option<Batching>,
}

pub(crate) struct Version {
    pub(super) model: String,
    pub(super) number: i64,
    pub(crate) definitions: SignatureDefMap,
    /// Those that need an unsupported operator are an error.
    signatures: BTreeMap<String, Result<Arc<Signature>>>,
}

impl Version {
    pub(super) fn load(name: &str, number: i64, path: &Path, loading: &Loading) -> anyhow::Result<Self> {
        let path = model_in(path)?;
        let model = Model::load_with(&path, loading.options.clone())?;
        let path = path.display().to_string();
        // Otherwise every server would draw the same numbers.
        let seed = RandomState::new().hash_one(number);
        let state = model.session(Options::default().threads(1).seed(seed));

        let mut models = BTreeMap::new();
        for key in model.signatures() {
            models.insert(key, model.signature(key)?);
        }
        if models.is_empty() {
            models.insert(DEFAULT_SIGNATURE, model.clone());
        }
        let is_alone = models.len() == 1;
        let mut version =
            Self { model: name.to_owned(), number, definitions: <_>::default(), signatures: <_>::default() };
        for (key, model) in models {
            let interface = Interface::of(&model)?;
            version.definitions.signature_def.insert(key.to_owned(), interface.definition.clone());
            let signature = match Signature::new(key, model, interface, path.clone(), &state) {
                Ok(signature) => Ok(version.with_batcher(signature, loading).into()),
                Err(error) if is_unsupported(&error) && key != DEFAULT_SIGNATURE && !is_alone => {
                    let cause = without_path(&error.to_string(), &path);
                    tracing::warn!(model = name, version = number, signature = key, ?cause, "can't serve a signature");
                    Err(Status::unimplemented(cause))
                }
                Err(error) => return Err(error),
            };
            version.signatures.insert(key.to_owned(), signature);
        }
        ensure!(version.signatures.values().any(Result::is_ok), "none of its signatures is supported");
        Ok(version)
    }

    fn with_batcher(&self, mut signature: Signature, loading: &Loading) -> Signature {
        let Some(settings) = loading.batching else { return signature };
        match Batcher::new(signature.model(), &signature.ports, settings) {
            Ok(batcher) => signature.batcher = Some(batcher),
            Err(obstacle) => tracing::info!(
                model = self.model,
                version = self.number,
                signature = signature.name,
                cause = ?obstacle.to_string(),
                "requests run one by one"
            ),
        }
        signature
    }

    /// An empty name stands for the default one.
    pub(crate) fn signature(&self, name: &str) -> Result<&Arc<Signature>> {
        let name = if name.is_empty() { DEFAULT_SIGNATURE } else { name };
        let names = self.signatures.keys();
        let unknown = || invalid(format_args!("the model has no signature `{name}`, but {:?}", Vec::from_iter(names)));
        self.signatures.get(name).ok_or_else(unknown)?.as_ref().map_err(Status::clone)
    }

    /// Tells a client who has answered.
    pub(crate) fn spec(&self, signature: &str) -> ModelSpec {
        ModelSpec {
            name: self.model.clone(),
            version_choice: Some(VersionChoice::Version(Int64Value { value: self.number })),
            signature_name: signature.to_owned(),
        }
    }

    pub(crate) fn number(&self) -> i64 {
        self.number
    }
}

fn is_unsupported(error: &anyhow::Error) -> bool {
    error.downcast_ref::<defrost::Error>().is_some_and(|error| error.kind() == ErrorKind::Unsupported)
}

/// A folder's only ONNX model or graph. The library finds SavedModels and checkpoints itself.
fn model_in(path: &Path) -> anyhow::Result<PathBuf> {
    if !path.is_dir() {
        return Ok(path.to_owned());
    }
    let mut files = Vec::new();
    for entry in path.read_dir().with_context(|| path.display().to_string())? {
        files.push(entry?.path());
    }
    if files
        .iter()
        .any(|file| file.ends_with("checkpoint") || file.file_stem().is_some_and(|stem| stem == "saved_model"))
    {
        return Ok(path.to_owned());
    }
    // A SavedModel's fingerprint may be the first of its files to arrive.
    files.retain(|file| !file.ends_with("fingerprint.pb") && !file.ends_with("keras_metadata.pb"));
    files.retain(|file| file.extension().is_some_and(|ending| ending == "onnx" || ending == "pb" || ending == "pbtxt"));
    ensure!(files.len() <= 1, "{} holds several models", path.display());
    Ok(files.pop().unwrap_or_else(|| path.to_owned()))
}
