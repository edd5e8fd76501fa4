//! Runs a model for any number of Python's threads.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use defrost::embedding::{self, Comparing, Opponent};
use defrost::{Options, Session, Tensor};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::interrupt::{Cancellation, interruptibly, should_stop};
use crate::model::Model;
use crate::values::{to_feeds, to_python};

/// For how many lists of outputs sessions are kept. Each list has its own packed weights.
const KEPT_LISTS: usize = 4;

#[pyclass(frozen, module = "defrost._native")]
pub(crate) struct Runner {
    model: defrost::Model,
    options: Options,
    seed: AtomicU64,
    /// The runs that are under way.
    busy: AtomicUsize,
    /// The sessions that were started beside a run. Each has a seed of its own, or threads would draw the same numbers.
    overlapping: AtomicU64,
    /// The sessions that no thread is using, by their outputs. The most recently used comes last.
    idle: Mutex<Vec<(Vec<String>, Vec<Session>)>>,
}

/// The attributes of `defrost._model.Running`.
#[derive(FromPyObject)]
struct Running {
    threads: usize,
    optimize: bool,
    seed: u64,
    timeout: Option<f64>,
}

/// The attributes of `defrost._compare.Request`.
#[derive(FromPyObject)]
struct Request<'py> {
    expected: Bound<'py, PyDict>,
    against: Option<Against<'py>>,
    names: Vec<(String, String)>,
    outputs: Vec<String>,
    isolate: bool,
    rtol: Option<f64>,
    atol: Option<f64>,
}

#[derive(FromPyObject)]
enum Against<'py> {
    Model(Bound<'py, Model>),
    Word(String),
}

#[pymethods]
impl Runner {
    #[new]
    fn new(model: &Model, running: Running) -> PyResult<Self> {
        let Running { threads, optimize, seed, timeout } = running;
        let timeout = timeout.map(Duration::try_from_secs_f64).transpose();
        let timeout = timeout.map_err(|_| PyValueError::new_err("the timeout must be a number of seconds"))?;
        let options = Options::default().threads(threads).optimize(optimize).seed(seed);
        let options = options.cancellation(embedding::polled_cancellation(should_stop));
        let options = timeout.into_iter().fold(options, Options::timeout);
        Ok(Self {
            model: model.0.clone(),
            options,
            seed: seed.into(),
            busy: 0.into(),
            overlapping: 0.into(),
            idle: Mutex::default(),
        })
    }

    /// Starts the random operators anew. Variables keep their values.
    fn reseed(&self, seed: u64) {
        self.seed.store(seed, Ordering::Relaxed);
        for (_, sessions) in self.idle().iter_mut() {
            for (number, session) in sessions.iter_mut().rev().enumerate() {
                session.reseed(if number == 0 { seed } else { self.another_seed() });
            }
        }
    }

    fn run<'py>(
        &self,
        inputs: &Bound<'py, PyDict>,
        outputs: Option<Vec<String>>,
        cancellation: Option<&Cancellation>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (py, feeds, outputs) = (inputs.py(), to_feeds(&self.model, inputs)?, outputs.unwrap_or_default());
        let mut session = self.take(&outputs);
        let computed = interruptibly(py, cancellation, || session.run(feeds.iter().map(|(name, value)| (name, value))));
        self.give_back(outputs, session);
        let named = |(name, tensor): (&str, &Tensor)| (name.to_owned(), tensor.clone());
        // Once these are the only references to their memory, NumPy can take it over.
        let computed: Vec<(String, Tensor)> = computed.map(|computed| computed.iter().map(named).collect())?;
        let results = PyDict::new(py);
        computed.into_iter().try_for_each(|(name, tensor)| results.set_item(name, to_python(py, tensor)?))?;
        Ok(results)
    }

    fn compare(&self, inputs: &Bound<PyDict>, request: Request) -> PyResult<(String, String)> {
        let Request { expected, against, names, outputs, isolate, rtol, atol } = request;
        let against = against.map(|against| match against {
            Against::Model(other) => Ok(Opponent::Model(other.get().0.clone(), names)),
            Against::Word(word) if word == "unoptimized" => Ok(Opponent::Unoptimized),
            Against::Word(word) if word == "float64" => Ok(Opponent::Float64),
            Against::Word(_) => Err(PyValueError::new_err(r#"`against` is a Model, "unoptimized" or "float64""#)),
        });
        let comparing = Comparing {
            feeds: to_feeds(&self.model, inputs)?,
            expected: to_feeds(&self.model, &expected)?,
            against: against.transpose()?,
            outputs,
            isolate,
            tolerance: [rtol, atol],
        };
        interruptibly(inputs.py(), None, || comparing.compare(&self.model, &self.options))
    }
}

/// The lock is only ever taken with the GIL, so a fork never finds it held.
impl Runner {
    fn idle(&self) -> MutexGuard<'_, Vec<(Vec<String>, Vec<Session>)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take(&self, outputs: &[String]) -> Session {
        let kept = self.idle().iter_mut().find(|(own, _)| own == outputs).and_then(|(_, sessions)| sessions.pop());
        let is_alone = self.busy.fetch_add(1, Ordering::Relaxed) == 0;
        kept.unwrap_or_else(|| {
            let seed = if is_alone { self.seed.load(Ordering::Relaxed) } else { self.another_seed() };
            self.model.session(self.options.clone().outputs(outputs).seed(seed))
        })
    }

    /// The large odd factor keeps these seeds away from the small ones that users give to other copies of the model.
    fn another_seed(&self) -> u64 {
        let number = self.overlapping.fetch_add(1, Ordering::Relaxed) + 1;
        self.seed.load(Ordering::Relaxed) ^ number.wrapping_mul(0x9E37_79B9_7F4A_7C15)
    }

    fn give_back(&self, outputs: Vec<String>, session: Session) {
        self.busy.fetch_sub(1, Ordering::Relaxed);
        let mut idle = self.idle();
        let position = idle.iter().position(|(own, _)| *own == outputs);
        let mut entry = position.map_or((outputs, Vec::new()), |position| idle.remove(position));
        entry.1.push(session);
        idle.push(entry);
        if idle.len() > KEPT_LISTS {
            idle.remove(0);
        }
    }
}
