//! A series of runs of one model.

use std::fmt;
use std::sync::Arc;

use defrost_kernels::Team;
use smallvec::SmallVec;

use super::binding::{Binding, Expectations, Inputs, revision_of};
use super::carried::{self, Carried};
use super::feeds::{self, Feed};
use super::prepared::{Prepared, Request};
use super::{Model, Options, Outputs, cores};
use crate::error::{Error, Result};
use crate::exec::{Frame, Observer};
use crate::graph::{Context, RunState, SessionState};
use crate::ops::Streams;
use crate::tensor::Tensor;

/// Runs a model, and keeps its memory, its threads and its state from run to run.
///
/// The state is one set of variables, tables and random streams, whichever tensors a run feeds or asks for. The first
/// run prepares the graph, and sessions of one model share that work. Give each thread a session of its own: a
/// [new one](Model::session), or one that [shares](Self::share) this one's state.
pub struct Session {
    model: Model,
    options: Options,
    /// The tensors that [`Self::run`] computes.
    fetches: Arc<[String]>,
    team: Team,
    state: RunState,
    frame: Frame,
    expectations: Expectations,
    latest: Option<Binding>,
    carried: Carried,
}

impl Session {
    /// Runs the model on named tensors or ndarray arrays. Any tensor of the model can be fed, not only its inputs.
    ///
    /// The run takes over the memory of a tensor that nothing else shares, and may compute in it. A tensor
    /// [over your bytes](Tensor::over_bytes) is only read, and the session keeps nothing of it; an output may share it.
    pub fn run(&mut self, inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Tensor>)>) -> Result<Outputs> {
        self.fetch(inputs, [""; 0])
    }

    /// Like [`Self::run`], but computes these tensors. With none, it computes the session's [outputs](Options::outputs).
    pub fn fetch(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Tensor>)>,
        outputs: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Outputs> {
        let (names, tensors): (SmallVec<[_; 4]>, SmallVec<[Tensor; 4]>) =
            inputs.into_iter().map(|(name, value)| (name, value.into())).unzip();
        let outputs: SmallVec<[_; 4]> = outputs.into_iter().collect();
        let fetches = self.fetches_named(&outputs.iter().map(AsRef::as_ref).collect::<SmallVec<[&str; 4]>>());
        self.run_inputs(names.iter().map(AsRef::as_ref).zip(tensors).collect(), fetches, None)
    }

    /// Does now what the first run would: prepares the graph from the model's inputs to the session's outputs, packs
    /// the weights, and initialises the variables and tables.
    ///
    /// A run with other inputs or outputs, or with an empty input, gets a graph of its own from the same weights.
    pub fn prepare(&mut self) -> Result<()> {
        let _scope = self.model.scope().watched(&self.options.watch).enter();
        let outcome = self.prepare_declared();
        self.state.end_run();
        outcome.map_err(|error| self.model.locate(error))
    }

    /// A session for another thread, with the same options and the same state. Its memory, its threads and its carried
    /// values are its own.
    ///
    /// Runs that change the state take turns, so that no update is lost. All other runs go side by side.
    pub fn share(&self) -> Self {
        Self::with_state(self.model.clone(), self.options.clone(), self.state.session.clone())
    }

    /// Like [`Self::share`], with other options. The model is this session's, or a [signature](Model::signature) or a
    /// [gradient](Model::gradient) of it. The seed in the options is not used.
    pub fn share_with(&self, model: &Model, options: Options) -> Result<Self> {
        if !model.is_related_to(&self.model) {
            return Err(Error::input("only the signatures and the gradients of one loaded model can share a state"));
        }
        Ok(Self::with_state(model.clone(), options, self.state.session.clone()))
    }

    /// Starts the random operators anew, as in a session with this [seed](Options::seed). Variables keep their values.
    pub fn reseed(&mut self, seed: u64) {
        Streams::restart(&self.state.session, seed);
    }

    /// The [carried](Options::carry) value that the next run would get for this input. A KV cache is copied for that.
    pub fn carried(&self, input: &str) -> Result<Tensor> {
        self.carried.get(input, &self.team)
    }

    /// Drops the [carried](Options::carry) values, so that the next run starts a new sequence.
    pub fn reset_carried(&mut self) {
        self.carried.reset();
    }
}

impl Session {
    pub(super) fn new(model: Model, options: Options) -> Self {
        let state = SessionState::default();
        Streams::restart(&state, options.seed);
        Self::with_state(model, options, state.into())
    }

    fn with_state(model: Model, options: Options, state: Arc<SessionState>) -> Self {
        let mut fetches = options.outputs.clone();
        if fetches.is_empty() {
            fetches = model.source().outputs();
            fetches.retain(|name| options.carried.iter().all(|pair| pair.output != *name));
        }
        Self {
            fetches: fetches.into(),
            team: Team::new(options.threads.unwrap_or_else(cores)),
            state: RunState::of(state),
            frame: Frame::default(),
            expectations: Expectations::default(),
            latest: None,
            carried: Carried::new(options.carried.clone()),
            model,
            options,
        }
    }

    /// Runs the model, and tells the observer of each operator.
    #[cfg(feature = "cli")]
    pub(crate) fn run_observed(&mut self, inputs: &[(String, Tensor)], observer: Observer) -> Result<Outputs> {
        let inputs = inputs.iter().map(|(name, tensor)| (name.as_str(), tensor.clone())).collect();
        self.run_inputs(inputs, self.fetches.clone(), Some(observer))
    }

    /// Runs what `edit` makes of the imported graph, in place of the optimiser, and gives that graph's results.
    #[cfg(feature = "compare")]
    pub(crate) fn run_edited(
        mut self,
        inputs: &[(String, Tensor)],
        edit: impl FnOnce(crate::graph::Graph, crate::optimize::Target) -> Result<crate::graph::Graph>,
        observer: Option<Observer>,
    ) -> Result<Vec<Tensor>> {
        let _scope = self.model.scope().watched(&self.options.watch).enter();
        let mut inputs: Inputs = inputs.iter().map(|(name, tensor)| (name.as_str(), tensor.clone())).collect();
        let run = || {
            let (feeds, positions) = self.expectations.feeds(&self.model, &inputs)?;
            let request = Request { carried: Arc::default(), ..self.request(feeds, self.fetches.clone())? };
            let prepared = self.model.build(&request, &self.state.session, &self.team, edit)?;
            let binding = Binding::new(request, positions, prepared.into(), 0);
            self.execute(binding, &mut inputs, observer)
        };
        run().map_err(|error| self.model.locate(error))
    }

    /// A small model runs in microseconds, so a list that the session has already is not made again.
    fn fetches_named(&self, names: &[&str]) -> Arc<[String]> {
        match &self.latest {
            _ if names.is_empty() => self.fetches.clone(),
            Some(latest) if *latest.fetches == *names => latest.fetches.clone(),
            _ => names.iter().map(ToString::to_string).collect(),
        }
    }

    fn run_inputs(
        &mut self,
        mut inputs: Inputs,
        fetches: Arc<[String]>,
        observer: Option<Observer>,
    ) -> Result<Outputs> {
        let _scope = self.model.scope().watched(&self.options.watch).enter();
        self.state.arena.begin_run();
        let outcome = if self.carried.pairs.is_empty() {
            self.bind(&inputs, &fetches).and_then(|binding| self.execute(binding, &mut inputs, observer))
        } else {
            self.run_carrying(inputs, &fetches, observer)
        };
        self.state.end_run();
        let mut tensors = outcome.map_err(|error| {
            self.state.arena.clear();
            self.model.locate(error)
        })?;
        self.state.arena.hand_over(&mut tensors);
        Ok(Outputs::new(fetches, tensors))
    }

    fn run_carrying(
        &mut self,
        fed: Inputs,
        fetches: &Arc<[String]>,
        observer: Option<Observer>,
    ) -> Result<Vec<Tensor>> {
        let pairs = self.carried.pairs.clone();
        // A `SmallVec` does not shorten the lifetime of its names by itself.
        let mut inputs = Inputs::new();
        for (name, tensor) in fed {
            inputs.push((name, tensor));
        }
        let earlier = self.carried.complete(&pairs, &mut inputs, &self.model, &mut self.expectations)?;
        let binding = self.bind(&inputs, fetches)?;
        let prepared = binding.prepared.clone();
        carried::lay_out(&mut inputs, &earlier, &prepared.time_major, &self.team)?;
        let mut results = self.execute(binding, &mut inputs, observer)?;
        self.carried.store(&mut results, earlier, &prepared.time_major)?;
        Ok(results)
    }

    /// Finds the graph for these inputs and outputs. If that changes the state, this waits for its turn.
    fn bind(&mut self, inputs: &Inputs, fetches: &Arc<[String]>) -> Result<Binding> {
        let mut binding = match self.latest.take() {
            Some(latest) if latest.fetches == *fetches && latest.takes(inputs) => latest,
            _ => self.bind_anew(inputs, fetches)?,
        };
        loop {
            if binding.prepared.plan.changes_state {
                self.state.take_turn()?;
            }
            if binding.is_current(&self.state.session) {
                return Ok(binding);
            }
            binding = self.bind_anew(inputs, fetches)?;
        }
    }

    fn bind_anew(&mut self, inputs: &Inputs, fetches: &Arc<[String]>) -> Result<Binding> {
        let revision = revision_of(&self.state.session);
        let (feeds, positions) = self.expectations.feeds(&self.model, inputs)?;
        let request = self.request(feeds, fetches.clone())?;
        let prepared = self.model.prepare(&request, &self.state.session, &self.team)?;
        if prepared.starts_a_cache {
            // The wait belongs before the first token, and not between two. If this fails, the next run will say why.
            let _ = self.prepare_for(self.expectations.feeds_once_filled(inputs, &positions), fetches.clone());
        }
        Ok(Binding::new(request, positions, prepared, revision))
    }

    fn execute(&mut self, binding: Binding, inputs: &mut Inputs, observer: Option<Observer>) -> Result<Vec<Tensor>> {
        let binding = self.latest.insert(binding);
        if binding.prepared.may_keep_inputs {
            for (_, input) in inputs.iter_mut() {
                input.make_owned();
            }
        }
        let mut cx = Context::new(&self.team, &mut self.state);
        binding.prepared.plan.run(&mut cx, &mut self.frame, binding.arrange(inputs), observer)
    }

    fn prepare_declared(&mut self) -> Result<()> {
        let carried = self.carried.pairs.iter().map(|pair| pair.output.clone());
        let inputs =
            self.model.source().inputs(&[], &self.fetches.iter().cloned().chain(carried).collect::<Vec<_>>())?;
        let prepared = self.prepare_for(feeds::of_declared(inputs), self.fetches.clone())?;
        prepared.plan.initialise(&mut Context::new(&self.team, &mut self.state))
    }

    fn prepare_for(&self, feeds: Vec<Feed>, fetches: Arc<[String]>) -> Result<Arc<Prepared>> {
        self.model.prepare(&self.request(feeds, fetches)?, &self.state.session, &self.team)
    }

    fn request(&self, feeds: Vec<Feed>, fetches: Arc<[String]>) -> Result<Request> {
        let carried = self.carried.pairs.clone();
        if fetches.is_empty() && carried.is_empty() {
            return Err(Error::input("the model has no outputs").with_hint("name the tensors to compute"));
        }
        Ok(Request { signature: self.model.0.signature, feeds, fetches, carried, optimize: self.options.optimize })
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
    use crate::ops::fused::Packed;
    use crate::testing::random;

    fn digits() -> Model {
        Model::load(concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/digits/tensorflow/model.pb")).unwrap()
    }

    fn images(count: usize) -> [(&'static str, Tensor); 1] {
        [("image", random([count, 8, 8, 1], 0))]
    }

    #[test]
    fn a_repeated_run_takes_new_memory_only_for_its_output() {
        let mut session = digits().session(Options::default().outputs(["digit"]));
        let mut blocks_after_a_run = || {
            session.run(images(5)).unwrap();
            session.state.arena.allocations
        };
        let counts = [(); 5].map(|()| blocks_after_a_run());
        assert!(counts[4] - counts[3] <= 1, "{counts:?}");
    }

    #[test]
    fn a_cache_that_is_passed_back_and_forth_seldom_takes_new_memory() -> Result<()> {
        let graph = crate::Graph::new();
        let past = graph.placeholder("past", crate::DType::F32, (2, "length", 16))?;
        let model = graph.finish([("present", graph.concat(&[past, graph.constant(random([2, 1, 16], 0))?], 1)?)])?;
        for gives_it_away in [false, true] {
            let mut session = model.session(Options::default());
            let mut cache = random([2, 400, 16], 1);
            for _ in 0..40 {
                let fed = if gives_it_away { cache.take() } else { cache.clone() };
                cache = session.run([("past", fed)])?.take("present").unwrap();
            }
            assert_eq!(cache.shape(), [2, 440, 16]);
            assert!(session.state.arena.allocations < 8, "{} blocks", session.state.arena.allocations);
        }
        Ok(())
    }

    #[test]
    fn all_graphs_of_a_model_share_their_packed_weights() {
        let model = digits();
        let mut session = model.session(Options::default());
        session.prepare().unwrap();
        let packed = model.0.weights.count::<Packed>();
        assert!(packed > 0);
        session.fetch(images(2), ["digit"]).unwrap();
        session.fetch(images(0), ["digit", "probabilities"]).unwrap();
        model.run(images(1)).unwrap();
        assert_eq!(model.0.weights.count::<Packed>(), packed);
    }

    #[test]
    fn a_first_run_uses_the_graph_that_was_prepared_ahead() {
        let mut session = digits().session(Options::default());
        let inputs = session.model.source().inputs(&[], &session.fetches).unwrap();
        let ahead = session.prepare_for(feeds::of_declared(inputs), session.fetches.clone()).unwrap();
        session.run(images(3)).unwrap();
        assert!(Arc::ptr_eq(&ahead, &session.latest.unwrap().prepared));
    }
}
