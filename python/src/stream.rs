//! A series of runs that carries outputs over to inputs.

use std::sync::{Mutex, MutexGuard, TryLockError};

use defrost::Session;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::exception;
use crate::interrupt::{Cancellation, interruptibly};
use crate::values::{to_dict, to_feeds, to_python};

#[pyclass(frozen, module = "defrost._native")]
pub(crate) struct Stream {
    model: defrost::Model,
    session: Mutex<Session>,
}

#[pymethods]
impl Stream {
    fn run<'py>(
        &self,
        inputs: &Bound<'py, PyDict>,
        outputs: Option<Vec<String>>,
        cancellation: Option<&Cancellation>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let py = inputs.py();
        let feeds = to_feeds(&self.model, inputs)?;
        let session = &mut *self.session()?;
        to_dict(py, interruptibly(py, cancellation, || session.fetch(feeds, outputs.unwrap_or_default()))?)
    }

    fn carried<'py>(&self, py: Python<'py>, input: &str) -> PyResult<Bound<'py, PyAny>> {
        let tensor = self.session()?.carried(input);
        to_python(py, tensor.map_err(|error| exception(py, &error))?)
    }

    fn reset(&self) -> PyResult<()> {
        self.session()?.reset_carried();
        Ok(())
    }
}

impl Stream {
    pub(crate) fn new(model: defrost::Model, session: Session) -> Self {
        Self { model, session: session.into() }
    }

    /// Runs that overlap would have no order, so a second thread is refused and not made to wait.
    fn session(&self) -> PyResult<MutexGuard<'_, Session>> {
        match self.session.try_lock() {
            Ok(session) => Ok(session),
            Err(TryLockError::Poisoned(poisoned)) => Ok(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => Err(PyRuntimeError::new_err("another thread is using this stream")),
        }
    }
}
