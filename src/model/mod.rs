//! The library's public face: a loaded model, and sessions that run it.

mod batching;
mod feeds;
mod files;
mod gradient;
mod load_options;
mod options;
mod outputs;
mod port;
mod session;
#[cfg(feature = "cli")]
mod shape_check;

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

pub use self::batching::Batching;
#[cfg(feature = "cli")]
pub(crate) use self::feeds::check as check_feed;
use self::feeds::{Feed, Symbols};
pub use self::load_options::LoadOptions;
pub use self::options::Options;
pub(crate) use self::options::cores;
pub use self::outputs::Outputs;
pub use self::port::Port;
pub use self::session::Session;
use crate::builder::Builder;
use crate::error::{Error, Result};
use crate::exec::{Plan, check_sizes};
use crate::graph::{Fact, Graph};
use crate::import::{self, Input, Source};
use crate::limits::{self, Budget, Charge, Scope};
use crate::optimize::optimize;
use crate::tensor::{DType, ModelFile, Tensor};

/// How many prepared graphs a model keeps. One serves all sizes of the inputs that the model leaves open.
const PREPARED_GRAPHS: usize = 4;

/// A decoded model. It is cheap to clone, and threads can share it.
#[derive(Clone)]
pub struct Model(Arc<Loaded>);

struct Loaded {
    source: Box<dyn Source>,
    /// The file's path, for messages.
    label: Option<String>,
    file: Option<ModelFile>,
    budget: Arc<Budget>,
    /// The most recently used comes last.
    prepared: Mutex<Vec<Arc<Prepared>>>,
}

/// The graph between given feeds and fetches, ready to run.
struct Prepared {
    request: Request,
    plan: Plan,
    _packed_weights: Charge,
}

#[derive(PartialEq)]
struct Request {
    feeds: Vec<Feed>,
    fetches: Arc<[String]>,
    optimize: bool,
}

impl Model {
    /// Loads a model from a file or a SavedModel's folder. The format is told by its content.
    ///
    /// The model keeps its own copy of its files, so they may be rewritten, replaced or deleted once this has returned.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, LoadOptions::default())
    }

    /// Like [`Self::load`], with other choices than the default ones.
    pub fn load_with(path: impl AsRef<Path>, options: LoadOptions) -> Result<Self> {
        let _span = tracing::info_span!("decode").entered();
        let _scope = Scope::of(&Budget::new(options.limits)).enter();
        let label = path.as_ref().display().to_string();
        let path = import::tensorflow::model_file(path.as_ref()).map_err(|error| error.at(&label))?;
        let (file, mut source) = files::load(&path, &options).map_err(|error| error.at(&label))?;
        options.register_operators(source.as_mut())?;
        Ok(Self::new(source, Some(label), Some(file)))
    }

    /// Loads a model from the contents of its file.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Self::from_bytes_with(bytes, LoadOptions::default())
    }

    /// Like [`Self::from_bytes`], with other choices than the default ones.
    pub fn from_bytes_with(bytes: impl Into<Vec<u8>>, options: LoadOptions) -> Result<Self> {
        let _scope = Scope::of(&Budget::new(options.limits)).enter();
        let file = ModelFile::holding(bytes.into().into());
        let mut source = files::decode(&file, &options)?;
        options.register_operators(source.as_mut())?;
        Ok(Self::new(source, None, Some(file)))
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
    pub(crate) fn new(source: Box<dyn Source>, label: Option<String>, file: Option<ModelFile>) -> Self {
        Self(Arc::new(Loaded { source, label, file, budget: Budget::in_force(), prepared: Mutex::default() }))
    }

    pub(crate) fn source(&self) -> &dyn Source {
        self.0.source.as_ref()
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

    fn import(&self, feeds: &[Feed], fetches: &[String]) -> Result<Graph> {
        let _span = tracing::info_span!("import").entered();
        let builder = Builder::new();
        let feeds: Vec<_> = feeds.iter().map(|feed| (feed.name.as_str(), builder.input(feed.fact.clone()))).collect();
        builder.finish(&self.source().import(&builder, &feeds, fetches)?)
    }

    fn prepare(&self, request: Request, team: &defrost_kernels::Team) -> Result<Arc<Prepared>> {
        // The lock is held throughout, so that threads that start together pack the weights once.
        let mut cache = self.0.prepared.lock().unwrap_or_else(PoisonError::into_inner);
        let prepared = match cache.iter().position(|prepared| prepared.request == request) {
            Some(index) => cache.remove(index),
            None => {
                let is_optimized = request.optimize;
                self.build(request, |graph| if is_optimized { optimize(graph, team) } else { Ok(graph) })?
            }
        };
        if cache.len() == PREPARED_GRAPHS {
            cache.remove(0);
        }
        cache.push(prepared.clone());
        Ok(prepared)
    }

    fn build(&self, request: Request, edit: impl FnOnce(Graph) -> Result<Graph>) -> Result<Arc<Prepared>> {
        let graph = self.import(&request.feeds, &request.fetches)?;
        let (graph, _packed_weights) = Scope::keeping(|| edit(graph));
        let graph = graph?;
        // Rewrites give up quietly when they are told to stop, and such a graph must not be kept.
        limits::check()?;
        check_sizes(&graph)?;
        tracing::trace!("the graph to run:\n{graph}");
        self.0.file.iter().for_each(ModelFile::release_pages);
        self.source().release_pages();
        Ok(Arc::new(Prepared { request, plan: Plan::new(&graph), _packed_weights }))
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Model").field("format", &self.source().format()).field("path", &self.0.label).finish()
    }
}
