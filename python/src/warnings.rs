//! Turns the engine's warnings into Python's.

use std::cell::RefCell;
use std::fmt::Debug;
use std::sync::Once;

use pyo3::prelude::*;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

thread_local! {
    /// The engine warns while it has released the GIL, so its warnings wait here.
    static PENDING: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// Starts collecting. The command line doesn't call this, because it prints warnings itself.
pub(crate) fn collect() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| drop(tracing::subscriber::set_global_default(Collector)));
}

/// Gives this thread's warnings to Python, whose filters may turn one into an exception.
pub(crate) fn issue(py: Python) -> PyResult<()> {
    for message in PENDING.take() {
        py.import("defrost._errors")?.call_method1("warn", (message,))?;
    }
    Ok(())
}

struct Collector;

impl Subscriber for Collector {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_event() && *metadata.level() <= Level::WARN
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::WARN)
    }

    fn event(&self, event: &Event) {
        event.record(&mut |field: &Field, value: &dyn Debug| {
            if field.name() == "message" {
                PENDING.with_borrow_mut(|pending| pending.push(format!("{value:?}")));
            }
        });
    }

    // No span is enabled.
    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
