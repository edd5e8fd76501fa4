//! A series of runs of one model.

use std::fmt;
use std::sync::Arc;

use defrost_kernels::Team;
use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::feeds::{self, Feed, Symbols};
use super::{Model, Options, Outputs, Prepared, Request, cores};
use crate::error::{Error, Result};
use crate::exec::{Frame, Observer};
use crate::graph::{Context, Fact, Graph, RunState};
use crate::import::names::given_twice;
use crate::limits::Watch;
use crate::ops::Stream;
use crate::tensor::{DType, Shape, Tensor};

/// Runs a model, and keeps its memory, its threads and its variables from run to run.
///
/// The first run prepares the graph; sessions of one model share that work. Give each thread a session of its own.
pub struct Session {
    model: Model,
    fetches: Arc<[String]>,
    optimize: bool,
    team: Team,
    watch: Watch,
    state: RunState,
    frame: Frame,
    latest: Option<Binding>,
}

/// The inputs of the latest run, and the graph that was prepared for them.
struct Binding {
    inputs: Vec<Bound>,
    prepared: Arc<Prepared>,
}

struct Bound {
    name: String,
    expected: Fact,
    dtype: DType,
    shape: Shape,
}

impl Session {
    /// Runs the model on named tensors or ndarray arrays. Any tensor of the model can be fed, not only its inputs.
    pub fn run(&mut self, inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Tensor>)>) -> Result<Outputs> {
        let (names, tensors): (SmallVec<[_; 4]>, SmallVec<[Tensor; 4]>) =
            inputs.into_iter().map(|(name, value)| (name, value.into())).unzip();
        self.run_observed(&names.iter().map(AsRef::as_ref).collect::<SmallVec<[&str; 4]>>(), &tensors, None)
    }

    /// Starts the random operators anew, as in a session with this [seed](Options::seed). Variables keep their values.
    pub fn reseed(&mut self, seed: u64) {
        Stream::restart_all(&mut self.state, seed);
    }
}

impl Session {
    pub(super) fn new(model: Model, options: Options) -> Self {
        let Options { outputs, threads, optimize, seed, watch } = options;
        let fetches = if outputs.is_empty() { model.source().outputs() } else { outputs }.into();
        let team = Team::new(threads.unwrap_or_else(cores));
        Self {
            model,
            fetches,
            optimize,
            team,
            watch,
            state: RunState::seeded(seed),
            frame: Frame::default(),
            latest: None,
        }
    }

    pub(crate) fn run_observed(
        &mut self,
        names: &[&str],
        tensors: &[Tensor],
        observer: Option<Observer>,
    ) -> Result<Outputs> {
        let _scope = self.model.scope().watched(&self.watch).enter();
        let binding = match self.latest.take() {
            Some(latest) if latest.is_for(names, tensors) => latest,
            earlier => self.bind(names, tensors, earlier).map_err(|error| self.model.locate(error))?,
        };
        self.execute(binding, tensors, observer)
    }

    /// Runs what `edit` makes of the imported graph, in place of the optimiser, and gives that graph's results.
    pub(crate) fn run_edited(
        mut self,
        names: &[&str],
        tensors: &[Tensor],
        edit: impl FnOnce(Graph, &Team) -> Result<Graph>,
        observer: Option<Observer>,
    ) -> Result<Vec<Tensor>> {
        let _scope = self.model.scope().watched(&self.watch).enter();
        let bind = || {
            let (inputs, request) = self.request(names, tensors, None)?;
            Ok(Binding { inputs, prepared: self.model.build(request, |graph| edit(graph, &self.team))? })
        };
        let binding = bind().map_err(|error| self.model.locate(error))?;
        Ok(self.execute(binding, tensors, observer)?.tensors)
    }

    fn execute(&mut self, binding: Binding, tensors: &[Tensor], observer: Option<Observer>) -> Result<Outputs> {
        let mut cx = Context::new(&self.team, &mut self.state);
        let tensors =
            self.latest.insert(binding).prepared.plan.run(&mut cx, &mut self.frame, tensors.iter().cloned(), observer);
        self.state.arena.end_run();
        let mut tensors = tensors.map_err(|error| {
            self.state.arena.clear();
            self.model.locate(error)
        })?;
        tensors.iter_mut().for_each(Tensor::disown);
        Ok(Outputs { names: self.fetches.clone(), tensors })
    }

    fn bind(&self, names: &[&str], tensors: &[Tensor], earlier: Option<Binding>) -> Result<Binding> {
        let (inputs, request) = self.request(names, tensors, earlier)?;
        Ok(Binding { inputs, prepared: self.model.prepare(request, &self.team)? })
    }

    fn request(&self, names: &[&str], tensors: &[Tensor], earlier: Option<Binding>) -> Result<(Vec<Bound>, Request)> {
        if self.fetches.is_empty() {
            return Err(Error::input("the model has no outputs").with_hint("name the tensors to compute"));
        }
        let earlier = earlier.into_iter().flat_map(|binding| binding.inputs);
        let mut earlier: HashMap<String, Fact> = earlier.map(|bound| (bound.name, bound.expected)).collect();
        let mut seen = HashSet::default();
        let (mut inputs, mut feeds, mut symbols) = (Vec::<Bound>::new(), Vec::new(), Symbols::default());
        for (&name, tensor) in names.iter().zip(tensors) {
            if !seen.insert(name) {
                return Err(given_twice(name));
            }
            let expected = earlier.remove(name).map_or_else(|| self.model.expected(name), Ok)?;
            feeds::check(name, &expected, tensor)?;
            feeds.push(Feed {
                name: name.to_owned(),
                fact: symbols.generalize(&feeds::wanted(&expected, tensor), tensor),
            });
            inputs.push(Bound { name: name.to_owned(), expected, dtype: tensor.dtype(), shape: tensor.shape().into() });
        }
        Ok((inputs, Request { feeds, fetches: self.fetches.clone(), optimize: self.optimize }))
    }
}

impl Binding {
    fn is_for(&self, names: &[&str], tensors: &[Tensor]) -> bool {
        let is_same = |(bound, (name, tensor)): (&Bound, (&&str, &Tensor))| {
            bound.name == *name
                && bound.dtype == tensor.dtype()
                && bound.shape[..] == *tensor.shape()
                && !bound.dtype.is_container()
        };
        self.inputs.len() == names.len() && self.inputs.iter().zip(names.iter().zip(tensors)).all(is_same)
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Session").field("model", &self.model).field("outputs", &self.fetches).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::random;

    #[test]
    fn a_repeated_run_takes_new_memory_only_for_its_output() {
        let model = Model::load(concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/digits/tensorflow/model.pb")).unwrap();
        let input = model.inputs().unwrap().remove(0);
        let shape: Vec<usize> = input.shape().sizes().unwrap().iter().map(|size| size.known().unwrap_or(5)).collect();
        let mut session = model.session(Options::default().outputs(["digit"]));
        let mut blocks_after_a_run = || {
            session.run([(input.name(), random(&shape, 0))]).unwrap();
            session.state.arena.allocations
        };
        let counts = [(); 5].map(|()| blocks_after_a_run());
        assert!(counts[4] - counts[3] <= 1, "{counts:?}");
    }
}
