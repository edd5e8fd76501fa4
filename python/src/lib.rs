//! `defrost._native`. The package's Python modules make the API out of it.

mod interrupt;
mod model;
mod runner;
mod sharing;
mod stream;
mod values;
mod warnings;

use std::ffi::OsString;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<interrupt::Cancellation>()?;
    module.add_class::<model::Batching>()?;
    module.add_class::<model::Model>()?;
    module.add_class::<model::OnnxHeader>()?;
    module.add_class::<runner::Runner>()?;
    module.add_class::<stream::Stream>()?;
    module.add_function(wrap_pyfunction!(command, module)?)
}

/// Runs the command line, and gives its exit status.
#[pyfunction]
fn command(py: Python, arguments: Vec<OsString>) -> u8 {
    py.detach(|| defrost::cli::run(arguments))
}

/// Does the engine's work without the GIL, and raises the exception of its error's kind.
fn detached<T: Send>(py: Python, work: impl FnOnce() -> defrost::Result<T> + Send) -> PyResult<T> {
    let result = py.detach(work);
    warnings::issue(py)?;
    result.map_err(|error| exception(py, &error))
}

fn exception(py: Python, error: &defrost::Error) -> PyErr {
    let details = (format!("{:?}", error.kind()), error.to_string(), error.hint());
    let made = py.import("defrost._errors").and_then(|errors| errors.call_method1("of_kind", details));
    made.map_or_else(|failure| failure, PyErr::from_value)
}
