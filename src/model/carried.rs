//! The outputs that a session keeps, and feeds to its next run.

use std::sync::Arc;

use defrost_kernels::Team;

use super::Model;
use super::binding::{Expectations, Inputs};
use crate::error::{Error, Result};
use crate::graph::{Dim, fold};
use crate::ops::Transpose;
use crate::optimize::{FROM_TIME_MAJOR, TO_TIME_MAJOR};
use crate::tensor::{Shape, Tensor};

/// A growing value gets room for half its size more, and for at least this many bytes.
const LEAST_ROOM: usize = 16 << 10;

/// An output of one run that is an input of the next.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Carry {
    pub(super) output: String,
    pub(super) input: String,
}

pub(super) struct Carried {
    pub(super) pairs: Arc<[Carry]>,
    /// One for each pair, or none before the first run.
    values: Vec<Stored>,
}

/// A carried value.
#[derive(Clone)]
pub(super) struct Stored {
    /// It always has the model's shape, by which it is checked and a graph is chosen.
    tensor: Tensor,
    /// Whether its elements lie as for [`TO_TIME_MAJOR`] of that shape.
    is_time_major: bool,
    /// Whether a run has copied it although it had room. More room would then be wasted.
    is_copied_anyway: bool,
}

impl Stored {
    fn new(tensor: Tensor) -> Self {
        Self { tensor, is_time_major: false, is_copied_anyway: false }
    }

    /// The value in the model's layout, or with the time-major shape and layout.
    fn laid_out(&self, time_major: bool, team: &Team) -> Result<Tensor> {
        let tensor = if self.is_time_major { relabelled(&self.tensor, TO_TIME_MAJOR)? } else { self.tensor.clone() };
        if time_major == self.is_time_major {
            return Ok(tensor);
        }
        let order = if time_major { TO_TIME_MAJOR } else { FROM_TIME_MAJOR };
        Ok(fold(&Transpose(order.into()), vec![tensor], team)?.swap_remove(0))
    }

    /// Makes room for the next runs, if this value has grown from an earlier one.
    fn make_room(&mut self, earlier: &Self) {
        let old_bytes = earlier.tensor.bytes();
        let bytes = self.tensor.bytes();
        let step = bytes.len().saturating_sub(old_bytes.len());
        if step == 0 || std::ptr::eq(old_bytes.as_ptr(), bytes.as_ptr()) {
            return;
        }
        self.is_copied_anyway = earlier.is_copied_anyway || earlier.tensor.has_room(step);
        // Near the limit on memory, the value does without.
        if !self.is_copied_anyway
            && let Ok(roomy) = self.tensor.with_room(LEAST_ROOM.max(bytes.len() / 2))
        {
            self.tensor = roomy;
        }
    }
}

/// The same elements under a shape whose sizes are in another order.
fn relabelled(tensor: &Tensor, order: [usize; 4]) -> Result<Tensor> {
    tensor.reshaped(&order.map(|axis| tensor.shape()[axis]))
}

impl Carried {
    pub(super) fn new(pairs: Arc<[Carry]>) -> Self {
        Self { pairs, values: Vec::new() }
    }

    pub(super) fn reset(&mut self) {
        self.values.clear();
    }

    pub(super) fn get(&self, input: &str, team: &Team) -> Result<Tensor> {
        match self.pairs.iter().position(|pair| pair.input == input) {
            Some(index) if index < self.values.len() => self.values[index].laid_out(false, team),
            Some(_) => Err(Error::input(format_args!("no run has given `{input}` a value to carry"))),
            None => Err(Error::input(format_args!("the session does not carry a value to `{input}`"))),
        }
    }

    /// Puts the carried inputs last, in the order of the pairs, and gives their values. Each is the one that the caller has
    /// fed, or else the one from the latest run, or else zeros.
    ///
    /// The run gets clones, and so can change none of the session's values. A failed run thus leaves them as they were.
    pub(super) fn complete<'a>(
        &self,
        pairs: &'a [Carry],
        inputs: &mut Inputs<'a>,
        model: &Model,
        expectations: &mut Expectations,
    ) -> Result<Vec<Stored>> {
        let mut values = Vec::with_capacity(pairs.len());
        for (index, pair) in pairs.iter().enumerate() {
            values.push(match inputs.iter().position(|(name, _)| *name == pair.input) {
                Some(position) => Stored::new(inputs.remove(position).1),
                None if index < self.values.len() => self.values[index].clone(),
                None => Stored::new(first_value(&pair.input, inputs, model, expectations)?),
            });
        }
        inputs.extend(pairs.iter().zip(&values).map(|(pair, value)| (pair.input.as_str(), value.tensor.clone())));
        Ok(values)
    }

    /// Takes a run's last results, which it has computed from the `earlier` values.
    pub(super) fn store(&mut self, results: &mut Vec<Tensor>, earlier: Vec<Stored>, time_major: &[bool]) -> Result<()> {
        let mut values = Vec::with_capacity(earlier.len());
        for (mut tensor, &is_time_major) in results.drain(results.len() - earlier.len()..).zip(time_major) {
            // The caller may have lent a fed tensor for this run only.
            tensor.make_owned();
            if is_time_major {
                tensor = relabelled(&tensor, FROM_TIME_MAJOR)?;
            }
            values.push(Stored { is_time_major, ..Stored::new(tensor) });
        }
        self.values = values;
        for (value, earlier) in self.values.iter_mut().zip(earlier) {
            value.make_room(&earlier);
        }
        Ok(())
    }
}

/// Gives the carried inputs, which come last, the layouts that the graph wants.
pub(super) fn lay_out(inputs: &mut Inputs, values: &[Stored], time_major: &[bool], team: &Team) -> Result<()> {
    let first = inputs.len() - values.len();
    for (((_, input), value), &time_major) in inputs[first..].iter_mut().zip(values).zip(time_major) {
        *input = value.laid_out(time_major, team)?;
    }
    Ok(())
}

/// Zeros. A named size is that of a fed input's axis with the same name, and 0 if there is none.
fn first_value(name: &str, fed: &Inputs, model: &Model, expectations: &mut Expectations) -> Result<Tensor> {
    let mut named = Vec::new();
    for (name, tensor) in fed {
        let dims = expectations.of(model, name)?.dims.iter().flatten().cloned();
        named.extend(dims.zip(tensor.shape().iter().copied()));
    }
    let wanted = expectations.of(model, name)?;
    let size = |dim: &Dim| match dim {
        Dim::Formula(_) => Some(named.iter().find(|(other, _)| other == dim).map_or(0, |&(_, size)| size)),
        _ => dim.size(),
    };
    match wanted.dims.as_ref().and_then(|dims| dims.iter().map(size).collect::<Option<Shape>>()) {
        Some(shape) if !wanted.dtype.is_container() => Tensor::zeros(wanted.dtype, &shape),
        _ => Err(Error::input(format_args!("the carried input `{name}` has no first value, since it is any {wanted}"))
            .with_hint("feed it in the first run")),
    }
}
