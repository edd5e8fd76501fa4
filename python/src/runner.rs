//! Runs a model for any number of Python's threads, which share one state.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use defrost::compare::{Against, Comparison};
use defrost::{Options, Session};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::exception;
use crate::interrupt::{Cancellation, interruptibly, should_stop};
use crate::model::Model;
use crate::stream::Stream;
use crate::values::{to_dict, to_feeds};

#[pyclass(frozen, module = "defrost._native")]
pub(crate) struct Runner {
    model: defrost::Model,
    options: Options,
    /// Only ever locked with the GIL, so a fork never finds it held.
    sessions: Mutex<Sessions>,
}

struct Sessions {
    /// Never runs, so that it is always at hand to be shared.
    origin: Session,
    /// Those that no thread is using.
    idle: Vec<Session>,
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
    against: Option<Opponent<'py>>,
    names: Vec<(String, String)>,
    outputs: Vec<String>,
    isolate: bool,
    rtol: Option<f64>,
    atol: Option<f64>,
}

#[derive(FromPyObject)]
enum Opponent<'py> {
    Model(Bound<'py, Model>),
    Word(String),
}

#[pymethods]
impl Runner {
    #[new]
    fn new(model: &Model, running: Running) -> PyResult<Self> {
        let mut options = Options::default()
            .threads(running.threads)
            .optimize(running.optimize)
            .seed(running.seed)
            .cancellation(defrost::Cancellation::polling(should_stop));
        if let Some(seconds) = running.timeout {
            let timeout = Duration::try_from_secs_f64(seconds);
            options =
                options.timeout(timeout.map_err(|_| PyValueError::new_err("the timeout must be a number of seconds"))?);
        }
        Ok(Self::with_origin(model, model.0.session(options.clone()), options))
    }

    /// A runner of a signature or a gradient of the model, with this one's options and state.
    fn share_with(&self, py: Python, model: &Model) -> PyResult<Self> {
        let origin = self.sessions().origin.share_with(&model.0, self.options.clone());
        Ok(Self::with_origin(model, origin.map_err(|error| exception(py, &error))?, self.options.clone()))
    }

    /// Starts the random operators anew. Variables keep their values.
    fn reseed(&self, seed: u64) {
        self.sessions().origin.reseed(seed);
    }

    fn prepare(&self, py: Python) -> PyResult<()> {
        self.with_session(|session| interruptibly(py, None, || session.prepare()))
    }

    fn run<'py>(
        &self,
        inputs: &Bound<'py, PyDict>,
        outputs: Option<Vec<String>>,
        cancellation: Option<&Cancellation>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let py = inputs.py();
        let feeds = to_feeds(&self.model, inputs)?;
        let outputs = outputs.unwrap_or_default();
        let computed =
            self.with_session(|session| interruptibly(py, cancellation, || session.fetch(feeds, outputs)))?;
        to_dict(py, computed)
    }

    /// A series of runs with this runner's options and state, which carries these outputs to these inputs.
    fn stream(&self, py: Python, carry: Vec<(String, String)>) -> PyResult<Stream> {
        let session = self.sessions().origin.share_with(&self.model, self.options.clone().carry(carry));
        Ok(Stream::new(self.model.clone(), session.map_err(|error| exception(py, &error))?))
    }

    /// Gives the findings as JSON, and in a few lines of text.
    fn compare(&self, inputs: &Bound<PyDict>, request: Request) -> PyResult<(String, String)> {
        let mut comparison = Comparison::new(&self.model, to_feeds(&self.model, inputs)?)
            .expected(to_feeds(&self.model, &request.expected)?)
            .names(request.names)
            .isolate(request.isolate)
            .options(self.options.clone().outputs(request.outputs));
        if let Some(opponent) = request.against {
            comparison = comparison.against(opponent.try_into()?);
        }
        if let Some(rtol) = request.rtol {
            comparison = comparison.rtol(rtol);
        }
        if let Some(atol) = request.atol {
            comparison = comparison.atol(atol);
        }
        let findings = interruptibly(inputs.py(), None, || comparison.run())?;
        let json = serde_json::to_string(&findings).map_err(|error| PyRuntimeError::new_err(error.to_string()))?;
        Ok((json, findings.to_string()))
    }
}

impl Runner {
    fn with_origin(model: &Model, origin: Session, options: Options) -> Self {
        Self { model: model.0.clone(), options, sessions: Mutex::new(Sessions { origin, idle: Vec::new() }) }
    }

    fn sessions(&self) -> MutexGuard<'_, Sessions> {
        self.sessions.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with_session<T>(&self, work: impl FnOnce(&mut Session) -> T) -> T {
        let mut session = {
            let mut sessions = self.sessions();
            sessions.idle.pop().unwrap_or_else(|| sessions.origin.share())
        };
        let result = work(&mut session);
        self.sessions().idle.push(session);
        result
    }
}

impl TryFrom<Opponent<'_>> for Against {
    type Error = PyErr;

    fn try_from(opponent: Opponent) -> PyResult<Self> {
        match opponent {
            Opponent::Model(other) => Ok(Self::Model(other.get().0.clone())),
            Opponent::Word(word) if word == "unoptimized" => Ok(Self::Unoptimized),
            Opponent::Word(word) if word == "float64" => Ok(Self::Float64),
            Opponent::Word(_) => Err(PyValueError::new_err(r#"`against` is a Model, "unoptimized" or "float64""#)),
        }
    }
}
