//! Decodes TensorFlow's kinds of file, and finds what belongs to each: signatures, checkpoint, assets, initialisers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;

use super::assets::Assets;
use super::checkpoint::{Checkpoint, newest_meta_graph};
use super::encoding::{Container, Encoding};
use super::model::{Parts, TensorFlowModel};
use super::program::Program;
use super::proto::{AssetFileDef, GraphDef, MetaGraphDef, SavedModel};
use super::rules::RULES;
use super::signature::{DEFAULT, Endpoint, Keys, signatures};
use super::text;
use crate::error::{Error, Result};
use crate::import::file::damaged;
use crate::import::{Decoded, Metadata, Settings, Signature, Source, find_signature, wrong_file};

/// What the user has chosen among a model's parts.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Choices {
    pub(crate) signature: Option<String>,
    pub(crate) tags: Option<BTreeSet<String>>,
    pub(crate) checkpoint: Option<PathBuf>,
}

/// The file that holds a folder's graph: a SavedModel's, that of its highest version, or that of its newest checkpoint.
/// Any other path stays as it is.
pub(crate) fn model_file(path: &Path) -> Result<PathBuf> {
    const SAVED_MODEL: [&str; 2] = ["saved_model.pb", "saved_model.pbtxt"];
    if !path.is_dir() {
        return wrong_file::of_prefix(path).map_or_else(|| Ok(path.to_owned()), Err);
    }
    let find = |folder: &Path, names: &[&str]| names.iter().map(|name| folder.join(name)).find(|file| file.exists());
    if let Some(file) = find(path, &SAVED_MODEL).or_else(|| newest_meta_graph(path)) {
        return Ok(file);
    }
    let Some(version) = highest_version(path) else { return Err(wrong_file::of_folder(path)) };
    // An older version is no stand-in for one that is only half there.
    let file = find(&version, &SAVED_MODEL).or_else(|| find(&version, &["model.onnx", "model.pb"]));
    file.ok_or_else(|| wrong_file::of_folder(&version).at(format_args!("its highest version, {}", version.display())))
}

/// Among the folders whose names are numbers, as TensorFlow Serving has them.
fn highest_version(folder: &Path) -> Option<PathBuf> {
    let inner = folder.read_dir().ok()?.flatten().map(|entry| entry.path()).filter(|path| path.is_dir());
    let numbered = inner.filter_map(|path| Some((path.file_name()?.to_str()?.parse::<u64>().ok()?, path)));
    numbered.max().map(|(_, path)| path)
}

pub(crate) fn recognises(bytes: &[u8]) -> bool {
    Encoding::of(bytes).is_some()
}

/// `path` is the file's, if the bytes came from one.
pub(crate) fn decode(bytes: Bytes, path: Option<&Path>, settings: &Settings) -> Result<Decoded> {
    let encoding = Encoding::of(&bytes).ok_or_else(|| Error::invalid("it is no TensorFlow file"))?;
    let choices = &settings.tensorflow;
    let (format, meta_graphs) = meta_graphs(bytes, encoding)?;
    let mut meta = choose(meta_graphs, choices)?;
    let checkpoint = match (&choices.checkpoint, encoding.container, path) {
        (Some(named), ..) => Some(Checkpoint::named(named)?),
        (_, Container::SavedModel, Some(path)) => Checkpoint::at(&path.with_file_name("variables").join("variables"))?,
        (_, Container::MetaGraph, Some(path)) => Checkpoint::beside(path)?,
        _ => None,
    };
    let graph = meta.graph_def.take().unwrap_or_default();
    let program = Program::new(graph, meta.object_graph_def.is_some(), settings.rules(&RULES)?)?;
    let folder = path.and_then(Path::parent).map(|folder| Path::new(".").join(folder));
    let assets = Assets::new(folder.as_deref(), assets(&meta));
    let initialisers = initialisers(&meta);
    let restore = meta.saver_def.map(|saver| saver.restore_op_name).filter(|name| !name.is_empty());
    let parts = Arc::new(Parts::new(program, checkpoint, assets, restore, initialisers));

    let source_for =
        |keys: Option<Keys>| -> Arc<dyn Source> { Arc::new(TensorFlowModel { parts: parts.clone(), keys }) };
    let names = |endpoints: &[Endpoint]| endpoints.iter().map(|endpoint| endpoint.key.clone()).collect();
    let signature = |(name, definition, keys): (String, Vec<u8>, Keys)| Signature {
        name,
        definition,
        inputs: names(&keys.inputs),
        outputs: names(&keys.outputs),
        source: source_for(Some(keys)),
    };
    let signatures: Vec<Signature> = signatures(meta.signature_def, &parts.program).map(signature).collect();
    let chosen = match &choices.signature {
        Some(name) => Some(find_signature(&signatures, name)?),
        None if signatures.is_empty() => None,
        None => Some(find_signature(&signatures, DEFAULT).unwrap_or(0)),
    };
    let source = chosen.map_or_else(|| source_for(None), |index| signatures[index].source.clone());
    let files = parts.checkpoint.iter().flat_map(Checkpoint::files).chain(parts.assets.opened());
    let metadata = Metadata {
        format: format.to_owned(),
        has_guessed_outputs: signatures.is_empty(),
        signatures,
        onnx_header: None,
        operator_counts: operator_counts(&parts.program),
        rules: parts.program.rules.clone(),
        files: files.map(|(path, file)| (path, file.clone())).collect(),
    };
    Ok(Decoded { source, signature: chosen, metadata })
}

/// The name of the file's format, and its graphs.
fn meta_graphs(mut bytes: Bytes, encoding: Encoding) -> Result<(&'static str, Vec<MetaGraphDef>)> {
    let (message, format) = match encoding.container {
        Container::Graph => ("GraphDef", "TensorFlow graph"),
        Container::MetaGraph => ("MetaGraphDef", "TensorFlow meta graph"),
        Container::SavedModel => ("SavedModel", "TensorFlow SavedModel"),
    };
    if encoding.is_text {
        bytes = text::to_binary(&bytes, message)?.into();
    }
    let meta_graphs = match encoding.container {
        Container::Graph => GraphDef::decode(bytes.clone())
            .map(|graph| vec![MetaGraphDef { graph_def: Some(graph), ..Default::default() }]),
        Container::MetaGraph => MetaGraphDef::decode(bytes.clone()).map(|meta| vec![meta]),
        Container::SavedModel => SavedModel::decode(bytes.clone()).map(|model| model.meta_graphs),
    };
    Ok((format, meta_graphs.map_err(|error| damaged(&format!("a {format}"), &bytes, error))?))
}

fn operator_counts(program: &Program) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::<&str, usize>::new();
    for node in program.functions.values().chain([&program.main]).flat_map(|body| &body.nodes) {
        let operator = if program.functions.contains_key(&node.op) { "PartitionedCall" } else { &node.op };
        *counts.entry(operator).or_default() += 1;
    }
    counts.into_iter().map(|(operator, count)| (operator.to_owned(), count)).collect()
}

/// The meta graph with the given tags; without any, the only one or the one for serving.
fn choose(mut all: Vec<MetaGraphDef>, choices: &Choices) -> Result<MetaGraphDef> {
    let tags: Vec<BTreeSet<String>> =
        all.iter().map(|meta| meta.meta_info_def.iter().flat_map(|info| info.tags.clone()).collect()).collect();
    let chosen = match &choices.tags {
        Some(wanted) => tags.iter().position(|tags| tags == wanted),
        None if all.len() == 1 => Some(0),
        None => (0..all.len()).filter(|&index| tags[index].contains("serve")).min_by_key(|&index| tags[index].len()),
    };
    let show = |tags: &BTreeSet<String>| format!("`{}`", tags.iter().cloned().collect::<Vec<_>>().join(","));
    chosen.map(|index| all.swap_remove(index)).ok_or_else(|| {
        let wanted = choices.tags.as_ref().map_or("`serve`".to_owned(), show);
        let held: Vec<String> = tags.iter().filter(|tags| !tags.is_empty()).map(show).collect();
        let hint = if held.is_empty() {
            "it has no tags".to_owned()
        } else {
            format!("LoadOptions::tags may be {}", held.join(" or "))
        };
        Error::input(format_args!("the model has no graph with the tags {wanted}")).with_hint(hint)
    })
}

fn assets(meta: &MetaGraphDef) -> Vec<(String, String)> {
    let packed = meta.collection_def.get("saved_model_assets").and_then(|collection| collection.any_list.as_ref());
    let collected =
        packed.into_iter().flat_map(|list| &list.value).filter_map(|any| AssetFileDef::decode(any.value.clone()).ok());
    let all = meta.asset_file_def.iter().cloned().chain(collected);
    all.filter_map(|asset| Some((asset.tensor_info?.name, asset.filename))).collect()
}

/// The nodes that the model wants run once, after its variables are restored, if it names any.
fn initialisers(meta: &MetaGraphDef) -> Option<Vec<String>> {
    let by_signature = meta.signature_def.get("__saved_model_init_op");
    let by_signature = by_signature.map(|def| def.outputs.values().map(|info| info.name.clone()).collect());
    let collection = |name| Some(meta.collection_def.get(name)?.node_list.as_ref()?.value.clone());
    by_signature
        .or_else(|| ["saved_model_main_op", "legacy_init_op", "table_initializer"].into_iter().find_map(collection))
}
