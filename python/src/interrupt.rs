//! Stops a run for Ctrl-C, or for another thread.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

/// How often a run takes the GIL to let Python's signal handlers work.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

thread_local! {
    /// `None` outside a run, and on threads other than Python's main one.
    static NEXT_LOOK: Cell<Option<Instant>> = const { Cell::new(None) };
    static TOKEN: RefCell<Option<defrost::Cancellation>> = const { RefCell::new(None) };
    /// What a signal's handler has raised.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// Stops the runs that it is given to, from any thread.
#[pyclass(frozen, module = "defrost")]
#[derive(Default)]
pub(crate) struct Cancellation(defrost::Cancellation);

#[pymethods]
impl Cancellation {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// Stops the runs in progress before their next operator, and all later ones until `reset`.
    fn cancel(&self) {
        self.0.cancel();
    }

    /// Lets runs go on again.
    fn reset(&self) {
        self.0.reset();
    }

    /// Whether runs are being stopped.
    #[getter]
    fn is_cancelled(&self) -> bool {
        self.0.is_cancelled()
    }
}

/// Like [`crate::detached`], for work whose sessions poll [`should_stop`].
pub(crate) fn interruptibly<T: Send>(
    py: Python,
    token: Option<&Cancellation>,
    work: impl FnOnce() -> defrost::Result<T> + Send,
) -> PyResult<T> {
    TOKEN.set(token.map(|token| token.0.clone()));
    NEXT_LOOK.set(Some(Instant::now() + SIGNAL_INTERVAL));
    let result = py.detach(work);
    NEXT_LOOK.set(None);
    let raised = RAISED.take();
    crate::warnings::issue(py)?;
    match raised {
        Some(raised) => Err(raised),
        None => result.map_err(|error| crate::exception(py, &error)),
    }
}

pub(crate) fn should_stop() -> bool {
    if NEXT_LOOK.get().is_some_and(|next| Instant::now() >= next) {
        match Python::try_attach(handle_signals).unwrap_or(Ok(false)) {
            Ok(is_main) => NEXT_LOOK.set(is_main.then(|| Instant::now() + SIGNAL_INTERVAL)),
            Err(raised) => {
                NEXT_LOOK.set(None);
                RAISED.set(Some(raised));
            }
        }
    }
    RAISED.with_borrow(Option::is_some)
        || TOKEN.with_borrow(|token| token.as_ref().is_some_and(defrost::Cancellation::is_cancelled))
}

/// Tells whether this is the main thread. No other gets signals, so others need not wait for the GIL again.
fn handle_signals(py: Python) -> PyResult<bool> {
    py.check_signals()?;
    let threading = py.import("threading")?;
    Ok(threading.call_method0("current_thread")?.is(threading.call_method0("main_thread")?))
}
