//! Parts of a gradient that can be built only during the run, when a type, a rank or a size is known.

use super::Values;
use crate::builder::{Builder, Value};
use crate::deferred::Deferred;
use crate::error::{Error, Pending, Result};
use crate::graph::Fact;
use crate::tensor::DType;

pub(super) fn known_type(x: Value) -> Result<DType> {
    Some(x.dtype()).filter(|&dtype| dtype != DType::Unknown).ok_or_else(|| Error::not_yet_known(Pending::Shape))
}

/// `None`, with all that was built taken back, if `build` needs something that only a run will know.
pub(super) fn attempt<T>(builder: &Builder, build: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
    builder.check(Ok(()))?;
    let mark = builder.mark();
    let built = build();
    match builder.check(built) {
        Err(error) if error.pending().is_some() => {
            builder.rewind(mark);
            Ok(None)
        }
        built => built.map(Some),
    }
}

/// Follows the recipe now if it can, and else in the run. Its results fit `declared`.
pub(super) fn now_or_later<'b>(
    builder: &'b Builder,
    inputs: &[Value<'b>],
    declared: Vec<Fact>,
    recipe: impl for<'a> Fn(&'a Builder, &[Value<'a>]) -> Result<Values<'a>> + Send + Sync + 'static,
) -> Result<Values<'b>> {
    match attempt(builder, || recipe(builder, inputs))? {
        Some(values) => Ok(values),
        None => builder.emit(Deferred::new(builder.origin(), declared, recipe), inputs),
    }
}
