//! An ONNX model: its inputs and outputs, and the import of what lies between given tensors.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use prost::encoding::WireType;

use super::body::{Body, BodyNode, Definition, Needs, domain};
use super::external::ExternalFiles;
use super::functions::{Functions, Versions, versions};
use super::header::OnnxHeader;
use super::outline::file_nodes;
use super::proto::ModelProto;
use super::rules::RULES;
use super::types::fact;
use super::walk::{Library, Place, Scope};
use crate::builder::{Builder, Value};
use crate::error::{Error, Result, ensure};
use crate::graph::Fact;
use crate::import::file::damaged;
use crate::import::names::{check_fed, no_such_tensor};
use crate::import::tensorflow::Choices;
use crate::import::wire::has_field;
use crate::import::{Decoded, Input, Metadata, Outline, Settings, Source};
use crate::tensor::DType;
#[cfg(feature = "cli")]
use crate::{import::Excerpt, import::ValueOf, tensor::Tensor};

/// The last operator set of each standard domain whose changes the rules follow.
const NEWEST_OPSETS: [(&str, i64); 4] =
    [("", 29), ("ai.onnx.ml", 5), ("ai.onnx.preview", 1), ("ai.onnx.preview.training", 1)];

struct OnnxModel {
    #[cfg(feature = "cli")]
    file: Bytes,
    graph: Body,
    /// The position of each of the graph's inputs.
    inputs: HashMap<String, usize>,
    versions: Arc<Versions>,
    library: Arc<Library>,
}

/// Whether a file that is none of TensorFlow's has an ONNX model's IR version or its graph.
pub(crate) fn recognises(bytes: &[u8]) -> bool {
    has_field(bytes, 1, WireType::Varint) || has_field(bytes, 7, WireType::LengthDelimited)
}

/// External data is looked for beside `path`.
pub(crate) fn decode(bytes: Bytes, path: Option<&Path>, settings: &Settings) -> Result<Decoded> {
    let (model, header) = OnnxModel::new(bytes, path, settings)?;
    if settings.tensorflow != Choices::default() {
        return Err(Error::input("it is an ONNX model, which has no signatures, tags or checkpoint"));
    }
    Ok(Decoded { metadata: model.metadata(header), signature: None, source: Arc::new(model) })
}

impl OnnxModel {
    fn new(bytes: Bytes, path: Option<&Path>, settings: &Settings) -> Result<(Self, OnnxHeader)> {
        let mut model = ModelProto::decode(bytes.clone()).map_err(|error| damaged("an ONNX model", &bytes, error))?;
        let files = ExternalFiles::of(&model, path)?;
        let graph =
            model.graph.take().ok_or_else(|| Error::invalid("it starts like an ONNX model, but has no graph"))?;
        ensure!(model.ir_version < 3 || !model.opset_import.is_empty(), "it names no operator set: is it truncated?");
        let header = OnnxHeader::new(&model, &graph);
        let versions = versions(&model.opset_import);
        let library =
            Library { functions: Functions::new(model.functions, &versions)?, files, rules: settings.rules(&RULES)? };
        let inputs = graph.input.iter().enumerate().rev().map(|(at, input)| (input.name.clone(), at)).collect();
        let model = Self {
            #[cfg(feature = "cli")]
            file: bytes,
            graph: Body::new(graph)?,
            inputs,
            versions: versions.into(),
            library: library.into(),
        };
        if !settings.allow_newer_opset {
            model.bodies().try_for_each(|(body, versions)| check_opsets(body, versions))?;
        }
        Ok((model, header))
    }

    fn metadata(&self, header: OnnxHeader) -> Metadata {
        let mut operator_counts = BTreeMap::new();
        let steps = self.bodies().flat_map(|(body, _)| body.all_steps());
        for step in steps.filter(|step| self.library.functions.called_by(step).is_none()) {
            *operator_counts.entry(step.operator()).or_default() += 1;
        }
        Metadata {
            format: format!("ONNX, opset {}", self.versions.get("").unwrap_or(&1)),
            onnx_header: Some(header),
            operator_counts,
            rules: self.library.rules.clone(),
            files: self.library.files.all().into_iter().map(|(path, file)| (path, file.clone())).collect(),
            ..Metadata::default()
        }
    }

    fn bodies(&self) -> impl Iterator<Item = (&Body, &Versions)> {
        let functions = self.library.functions.all().map(|function| (&function.nested.body, &function.versions));
        [(&self.graph, &*self.versions)].into_iter().chain(functions)
    }

    fn check_exists(&self, name: &str) -> Result<()> {
        if self.graph.definitions.contains_key(name) {
            return Ok(());
        }
        let defines = |step: &&BodyNode| step.graphs.iter().any(|(_, graph)| graph.body.definitions.contains_key(name));
        Err(match self.graph.all_steps().into_iter().find(defines) {
            Some(step) => Error::input(format_args!(
                "the tensor `{name}` is inside a loop or a branch, {}, so it has no single value",
                step.origin()
            ))
            .with_hint("use the inputs and outputs of that node"),
            None => no_such_tensor(name, self.graph.definitions.keys().map(String::as_str)),
        })
    }

    fn needs(&self, fed: impl IntoIterator<Item = impl AsRef<str>>, fetches: &[String]) -> Result<Needs> {
        fetches.iter().try_for_each(|name| self.check_exists(name))?;
        let fed: Vec<_> = fed.into_iter().collect();
        self.graph.needs(&fed.iter().map(AsRef::as_ref).collect(), fetches.iter())
    }

    fn inputs_for(&self, needs: &Needs) -> Vec<Input> {
        let inputs = self.graph.inputs.iter().filter(|input| needs.leaves.contains(&input.name));
        let describe = |name: &String, fact: Fact| {
            let has_default =
                fact.dtype == DType::Optional || !matches!(self.graph.definitions[name], Definition::Input);
            Input { name: name.clone(), fact, has_default }
        };
        inputs.map(|input| describe(&input.name, fact(input.r#type.as_ref()))).collect()
    }

    /// An optional input may be fed its value alone, and is empty if it isn't fed.
    fn define_optionals<'n, 'b>(
        &'n self,
        builder: &'b Builder,
        feeds: &[(&str, Value<'b>)],
        scope: &mut Scope<'n, 'b>,
    ) {
        for input in &self.graph.inputs {
            let declared = fact(input.r#type.as_ref());
            if declared.dtype != DType::Optional {
                continue;
            }
            let fed = feeds.iter().find(|(name, _)| *name == input.name).map(|&(_, value)| value);
            if fed.is_none_or(|fed| fed.dtype() != DType::Optional) {
                scope.define(&input.name, builder.optional(fed, Fact::any(declared.item().dtype)));
            }
        }
    }
}

/// Exporters list domains that no node uses, and those can do no harm.
fn check_opsets(body: &Body, versions: &Versions) -> Result<()> {
    for (name, newest) in NEWEST_OPSETS {
        if let Some(version) = versions.get(name).filter(|&&version| version > newest)
            && body.all_steps().iter().any(|step| domain(&step.node.domain) == name)
        {
            let name = if name.is_empty() { "ai.onnx" } else { name };
            return Err(Error::unsupported(format_args!("it uses opset {version} of {name}, and the newest known is {newest}"))
                .with_hint("its operators may have changed; to read them as the newest known ones, use LoadOptions::allow_newer_opset"));
        }
    }
    Ok(())
}

impl Source for OnnxModel {
    fn outputs(&self) -> Vec<String> {
        self.graph.outputs.iter().map(|output| output.name.clone()).collect()
    }

    fn inputs(&self, fed: &[&str], fetches: &[String]) -> Result<Vec<Input>> {
        Ok(self.inputs_for(&self.needs(fed, fetches)?))
    }

    fn declared(&self, name: &str) -> Result<Option<Fact>> {
        self.check_exists(name)?;
        Ok(self.inputs.get(name).map(|&at| fact(self.graph.inputs[at].r#type.as_ref())))
    }

    fn outline(&self, fed: &[&str], fetches: &[String]) -> Result<Outline> {
        let nodes = file_nodes(&self.graph, &self.needs(fed, fetches)?, fed, &self.library.files);
        Outline::new(nodes, fetches.to_vec())
    }

    fn import<'b>(
        &self,
        builder: &'b Builder,
        feeds: &[(&str, Value<'b>)],
        fetches: &[String],
        watched: &[String],
    ) -> Result<Vec<Value<'b>>> {
        let fetches = &[fetches, watched].concat();
        let needs = self.needs(feeds.iter().map(|(name, _)| name), fetches)?;
        let steps = self.library.functions.reach(needs.steps.iter().map(|&index| &self.graph.steps[index]))?;
        self.library.rules.check_supported(steps.iter().map(|step| (step.label(), step.operator())))?;
        check_fed(&self.inputs_for(&needs))?;
        let mut scope = Scope::watching(watched.iter().map(String::as_str));
        self.define_optionals(builder, feeds, &mut scope);
        for &(name, value) in feeds {
            scope.define(name, value);
        }
        Place::top(self.library.clone(), self.versions.clone()).import(builder, &self.graph, &needs, &mut scope)?;
        fetches.iter().map(|name| scope.get(name).ok_or_else(|| no_such_tensor(name, []))).collect()
    }

    #[cfg(feature = "cli")]
    fn excerpt(&self, feeds: &[(&str, &Tensor)], fetch: (&str, &Tensor), _: ValueOf) -> Result<Excerpt> {
        let needs = self.needs(feeds.iter().map(|(name, _)| name), &[fetch.0.to_owned()])?;
        // Our graph has given up the nodes' nested graphs, so they come from the file again.
        let file = ModelProto::decode(self.file.clone()).map_err(Error::invalid)?;
        super::excerpt::excerpt(file, (&self.graph, &needs), &self.library, feeds, fetch)
    }
}
