//! The library's public face: a loaded model, and sessions that run it.

mod batching;
mod binding;
mod carried;
mod feeds;
mod files;
mod gradient;
mod load_options;
mod options;
mod outputs;
mod port;
mod prepared;
mod session;
#[cfg(feature = "cli")]
mod shape_check;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use defrost_kernels::Team;

pub use self::batching::Batching;
#[cfg(feature = "cli")]
pub(crate) use self::feeds::check as check_feed;
use self::feeds::{Feed, Symbols};
pub use self::load_options::LoadOptions;
pub use self::options::Options;
pub(crate) use self::options::cores;
pub use self::outputs::Outputs;
pub use self::port::Port;
use self::prepared::{Prepared, PreparedGraphs, Request};
pub use self::session::Session;
use crate::builder::Builder;
use crate::error::{Error, Result};
use crate::exec::{Plan, check_sizes};
use crate::graph::{Effect, Fact, Graph, SessionState};
use crate::import::onnx::OnnxHeader;
use crate::import::{self, Decoded, Input, Metadata, Source, find_signature};
use crate::limits::{self, Budget, Scope};
use crate::optimize::{Target, make_time_major, optimize, share_constants, starts_a_cache};
use crate::tensor::{DType, ModelFile, Tensor};
use crate::weights::WeightStore;

/// A decoded model. It is cheap to clone, and threads can share it.
#[derive(Clone)]
pub struct Model(Arc<Loaded>);

/// A model's signatures share all but the first two fields. Its gradients share the last three.
#[derive(Clone)]
struct Loaded {
    source: Arc<dyn Source>,
    /// The index of the SavedModel's signature whose keys the source goes by.
    signature: Option<usize>,
    metadata: Arc<Metadata>,
    prepared: Arc<PreparedGraphs>,
    /// The file's path, for messages.
    label: Option<Arc<str>>,
    budget: Arc<Budget>,
    weights: Arc<WeightStore>,
}

impl Model {
    /// Loads a model from a file or a SavedModel's folder. The format is told by its content. A folder of numbered
    /// versions stands for the highest, and a folder of checkpoints for the newest.
    ///
    /// The model keeps its own copy of its files, so they may be rewritten, replaced or deleted once this has returned.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, LoadOptions::default())
    }

    /// Like [`Self::load`], with other choices than the default ones.
    pub fn load_with(path: impl AsRef<Path>, options: LoadOptions) -> Result<Self> {
        let _span = tracing::info_span!("decode").entered();
        let _scope = Scope::of(&Budget::new(options.limits)).enter();
        let path = path.as_ref();
        let file = import::tensorflow::model_file(path).map_err(|error| error.at(path.display()))?;
        let version = file.parent().filter(|folder| file != path && folder.parent() == Some(path));
        let label = version.unwrap_or(path).display().to_string();
        let decoded = files::load(&file, &options).map_err(|error| error.at(&label))?;
        Ok(Self::new(decoded, Some(label.into())))
    }

    /// Loads a model from the contents of its file.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Self::from_bytes_with(bytes, LoadOptions::default())
    }

    /// Like [`Self::from_bytes`], with other choices than the default ones.
    pub fn from_bytes_with(bytes: impl Into<Vec<u8>>, options: LoadOptions) -> Result<Self> {
        let _scope = Scope::of(&Budget::new(options.limits)).enter();
        let file = ModelFile::holding(bytes.into().into());
        Ok(Self::new(files::decode(file, &options)?, None))
    }

    /// The format of the model's file, such as `TensorFlow SavedModel` or `ONNX, opset 17`.
    pub fn format(&self) -> &str {
        &self.0.metadata.format
    }

    /// What an ONNX file says of itself: its producer, its properties, and the inputs and outputs that it declares.
    pub fn onnx_header(&self) -> Option<&OnnxHeader> {
        self.0.metadata.onnx_header.as_ref()
    }

    /// The names of a SavedModel's signatures. Other models have none.
    pub fn signatures(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.metadata.signatures.iter().map(|signature| signature.name.as_str())
    }

    /// The same SavedModel under the keys of another signature.
    ///
    /// The two share their weights, and their sessions [can share](Session::share_with) variables and tables.
    pub fn signature(&self, name: &str) -> Result<Self> {
        let signatures = &self.0.metadata.signatures;
        let index = find_signature(signatures, name).map_err(|error| self.locate(error))?;
        let source = signatures[index].source.clone();
        Ok(Self(Arc::new(Loaded { source, signature: Some(index), ..Loaded::clone(&self.0) })))
    }

    /// A SavedModel's signature in force, as TensorFlow's `SignatureDef` message in its binary form. It has the keys
    /// with their tensors, the method's name and the defaults, but not the type specs of ragged tensors.
    pub fn signature_def(&self) -> Option<&[u8]> {
        Some(&self.0.metadata.signatures.get(self.0.signature?)?.definition)
    }

    /// The inputs that the model's own outputs depend on.
    pub fn inputs(&self) -> Result<Vec<Port>> {
        let _scope = self.scope().enter();
        let inputs = self.source().inputs(&[], &self.source().outputs()).map_err(|error| self.locate(error))?;
        Ok(inputs.into_iter().map(|input| Port::new(input.name, input.fact, input.has_default)).collect())
    }

    /// The model's own outputs. A frozen graph declares none, so these are the likely ones.
    pub fn outputs(&self) -> Vec<Port> {
        let _scope = self.scope().enter();
        let names = self.source().outputs();
        let facts = self.infer(&names).unwrap_or_else(|_| vec![Fact::any(DType::Unknown); names.len()]);
        names.into_iter().zip(facts).map(|(name, fact)| Port::new(name, fact, false)).collect()
    }

    /// What a value must be like that is fed for this tensor. One for an inner tensor may have any shape.
    pub fn port(&self, name: &str) -> Result<Port> {
        let _scope = self.scope().enter();
        let fact = self.expected(name).map_err(|error| self.locate(error))?;
        Ok(Port::new(name.to_owned(), fact, false))
    }

    /// Runs the model once, from a fresh state, and gives its own outputs. Use a [`Session`] to run it often.
    pub fn run(&self, inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Tensor>)>) -> Result<Outputs> {
        self.session(Options::default()).run(inputs)
    }

    /// Starts a series of runs that share their memory, threads and variables.
    pub fn session(&self, options: Options) -> Session {
        Session::new(self.clone(), options)
    }
}

impl Model {
    /// The model takes over the budget in force.
    fn new(decoded: Decoded, label: Option<Arc<str>>) -> Self {
        let Decoded { source, signature, metadata } = decoded;
        let contents = metadata.files.iter().filter_map(|(_, file)| file.bytes().ok().cloned());
        let weights = Arc::new(WeightStore::new(contents.collect()));
        let metadata = Arc::new(metadata);
        let budget = Budget::in_force();
        Self(Arc::new(Loaded { source, signature, metadata, prepared: Arc::default(), label, budget, weights }))
    }

    /// A model of a graph that was built in Rust, which takes over the budget in force.
    pub(crate) fn built(source: impl Source + 'static) -> Self {
        let metadata = Metadata { format: "a graph built in Rust".to_owned(), ..Metadata::default() };
        Self::new(Decoded { source: Arc::new(source), signature: None, metadata }, None)
    }

    pub(crate) fn source(&self) -> &dyn Source {
        self.0.source.as_ref()
    }

    #[cfg(feature = "cli")]
    pub(crate) fn metadata(&self) -> &Metadata {
        &self.0.metadata
    }

    /// The name of the signature whose keys are in force.
    #[cfg(feature = "cli")]
    pub(crate) fn signature_name(&self) -> Option<&str> {
        self.signatures().nth(self.0.signature?)
    }

    /// Whether the two come from one call of `load`, as its signatures and its gradients do.
    pub(crate) fn is_related_to(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0.weights, &other.0.weights)
    }

    /// Enter it for any work on the model, so that its limits hold.
    pub(crate) fn scope(&self) -> Scope {
        Scope::of(&self.0.budget)
    }

    /// Adds the model's file to an error.
    pub(crate) fn locate(&self, error: Error) -> Error {
        match &self.0.label {
            Some(label) => error.at(label),
            None => error,
        }
    }

    /// What is known of these tensors from the model's declared inputs alone.
    pub(crate) fn infer(&self, names: &[String]) -> Result<Vec<Fact>> {
        let graph = self.import_for(&self.source().inputs(&[], names)?, names)?;
        Ok(graph.body.results.iter().map(|&wire| graph.fact(wire).form()).collect())
    }

    /// The graph as imported for inputs like these, none of whose open sizes is 0. Those with a default keep it.
    pub(crate) fn import_for(&self, inputs: &[Input], fetches: &[String]) -> Result<Graph> {
        let mut symbols = Symbols::default();
        let feed = |input: &Input| Feed { name: input.name.clone(), fact: symbols.open(&input.fact) };
        self.import(&inputs.iter().filter(|input| !input.has_default).map(feed).collect::<Vec<_>>(), fetches)
    }

    /// What a value for this tensor must be like. One for an inner tensor may have any shape.
    pub(crate) fn expected(&self, name: &str) -> Result<Fact> {
        let inner = || Fact::any(self.infer(&[name.to_owned()]).map_or(DType::Unknown, |facts| facts[0].dtype));
        Ok(self.source().declared(name)?.unwrap_or_else(inner))
    }

    /// The graph as imported for a new session.
    fn import(&self, feeds: &[Feed], fetches: &[String]) -> Result<Graph> {
        self.import_with(&Builder::new(), feeds, fetches)
    }

    fn import_with(&self, builder: &Builder, feeds: &[Feed], fetches: &[String]) -> Result<Graph> {
        let _span = tracing::info_span!("import").entered();
        let feeds: Vec<_> = feeds.iter().map(|feed| (feed.name.as_str(), builder.input(feed.fact.clone()))).collect();
        builder.finish(&self.source().import(builder, &feeds, fetches, &[])?)
    }

    fn prepare(&self, request: &Request, session: &Arc<SessionState>, team: &Team) -> Result<Arc<Prepared>> {
        let edit = |mut graph, target: Target| {
            if request.optimize {
                return optimize(graph, target);
            }
            share_constants(&mut graph, target)?;
            Ok(graph)
        };
        self.0.prepared.get_or_build(request, session, &self.0.weights, || self.build(request, session, team, edit))
    }

    /// Imports the graph, and plans what `edit` makes of it.
    fn build(
        &self,
        request: &Request,
        session: &Arc<SessionState>,
        team: &Team,
        edit: impl FnOnce(Graph, Target) -> Result<Graph>,
    ) -> Result<Prepared> {
        let builder = Builder::for_session(session.clone());
        let carried = request.carried.iter().map(|pair| pair.output.clone());
        let fetches: Vec<String> = request.fetches.iter().cloned().chain(carried).collect();
        let mut graph = self.import_with(&builder, &request.feeds, &fetches)?;
        let starts_a_cache = starts_a_cache(&graph);
        let mut time_major = Vec::new();
        let mut carries_containers = false;
        for (result, pair) in (request.fetches.len()..).zip(request.carried.iter()) {
            let dtype = graph.fact(graph.body.results[result]).dtype;
            carries_containers |= dtype.is_container() || dtype == DType::Unknown;
            let input = request.feeds.iter().position(|feed| feed.name == pair.input).filter(|_| request.optimize);
            time_major.push(input.is_some_and(|input| make_time_major(&mut graph, input, result)));
        }
        let graph = edit(graph, Target { team, weights: &self.0.weights })?;
        // Rewrites give up quietly when they are told to stop, and such a graph must not be kept.
        limits::check()?;
        check_sizes(&graph)?;
        tracing::trace!("the graph to run:\n{graph}");
        self.0.weights.release_pages();
        let has_state = |effect| matches!(effect, Effect::ReadsState | Effect::ChangesState | Effect::Unknown);
        let may_keep_inputs = carries_containers || graph.body.has_effect(&has_state);
        Ok(Prepared {
            plan: Plan::new(&graph),
            assumptions: builder.take_assumptions(),
            time_major,
            may_keep_inputs,
            starts_a_cache,
        })
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Model").field("format", &self.format()).field("path", &self.0.label).finish()
    }
}
