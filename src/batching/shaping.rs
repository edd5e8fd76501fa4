//! Operators that take sizes, among which the batch size may be, or that merge the batch axis with others.

use super::form::{BatchedInput, Element, Rows, quotient};
use super::rules::Application;
use crate::graph::{Dim, resolve_axis};
use crate::ops::{Reshape, Resize, Slice, Target};

/// tf2onnx ends a slice here to mean "to the end". No batch is that long.
const FAR_END: i64 = 1_000_000_000;

/// How a vector of sizes depends on the batch size.
pub(super) enum Scaling {
    Shared,
    /// The element at `place` is the batch size times `size`, and the others are shared.
    At {
        place: usize,
        size: Dim,
    },
}

pub(super) fn scaling(sizes: BatchedInput) -> Option<Scaling> {
    if sizes.form.is_shared() {
        return Some(Scaling::Shared);
    }
    let mut found = Scaling::Shared;
    for (place, element) in sizes.elements()?.into_iter().enumerate() {
        match (element, &found) {
            (Element::Shared, _) => {}
            (Element::Scaled(size), Scaling::Shared) if size.is_at_least(0) => found = Scaling::At { place, size },
            _ => return None,
        }
    }
    Some(found)
}

/// Whether the sizes are shared, but for the one at `place`, which may be the whole length of the items' axis.
fn scales_only_with(sizes: BatchedInput, place: Option<usize>, rows: &Rows) -> bool {
    match scaling(sizes) {
        Some(Scaling::Shared) => true,
        Some(Scaling::At { place: own, size }) => Some(own) == place && size == rows.size,
        None => false,
    }
}

impl Application<'_> {
    /// The items stay apart if as many groups come before them in the output as in the input, or as many elements after.
    pub(super) fn reshape(&self, reshape: Reshape) -> Option<Rows> {
        let x = self.inputs[0];
        let rows = x.rows()?;
        let old = x.fact.dims.as_ref()?;
        let new = self.output.dims.as_ref()?;
        let groups = Dim::product(&old[..rows.axis]) * &rows.outer;
        let group_len = Dim::product(&old[rows.axis + 1..]) * quotient(&rows.size, &rows.outer)?;
        let along = |axis: usize, size: Dim| {
            let from_before = quotient(&groups, &Dim::product(&new[..axis]));
            let from_after = || quotient(&size, &quotient(&group_len, &Dim::product(&new[axis + 1..]))?);
            Rows::new(axis, from_before.or_else(from_after)?, size)
        };

        let shape = self.inputs[1];
        if let Scaling::At { place, size } = scaling(shape)? {
            return along(place, size);
        }
        if self.has_fixed_count() {
            return (0..new.len()).find_map(|axis| along(axis, quotient(&new[axis], self.count)?));
        }
        if reshape.zero_copies && shape.number(rows.axis).is(0) {
            return along(rows.axis, rows.size.clone());
        }
        let rest = (0..new.len()).find(|&axis| shape.number(axis).is(-1))?;
        let without = |dims: &[Dim], axis: usize| Dim::product(dims[..axis].iter().chain(&dims[axis + 1..]));
        along(rest, quotient(&(without(old, rows.axis) * &rows.size), &without(new, rest))?)
    }

    pub(super) fn broadcast(&self) -> Option<Rows> {
        let x = self.inputs[0];
        let shape = self.inputs[1];
        let rank = self.output.rank()?;
        let new_axes = rank - x.fact.rank()?;
        let unnamed_axes = rank - shape.elements()?.len();
        match (x.rows(), scaling(shape)?) {
            (Some(rows), Scaling::Shared) => {
                let axis = rows.axis + new_axes;
                let stays = self.has_fixed_count() || axis < unnamed_axes || shape.number(axis - unnamed_axes).is(1);
                stays.then(|| rows.along(axis))
            }
            (Some(rows), Scaling::At { place, size }) => {
                let axis = rows.axis + new_axes;
                (axis == place + unnamed_axes && size == rows.size).then(|| rows.along(axis))
            }
            (None, Scaling::At { place, size }) if x.form.is_shared() => {
                let axis = place + unnamed_axes;
                let is_one_slice = axis < new_axes || x.dim(axis - new_axes).is(1);
                Rows::new(axis, Dim::Known(1), size).filter(|_| is_one_slice)
            }
            (None, _) => None,
        }
    }

    pub(super) fn tile(&self) -> Option<Rows> {
        let x = self.inputs[0];
        let repeats = self.inputs[1];
        match (x.rows(), scaling(repeats)?) {
            (Some(rows), Scaling::Shared) => {
                let times = repeats.number(rows.axis);
                Rows::new(rows.axis, &rows.outer * &times, &rows.size * &times)
            }
            (None, Scaling::At { place, size }) if x.form.is_shared() => {
                Rows::new(place, Dim::Known(1), size * x.dim(place))
            }
            _ => None,
        }
    }

    /// A slice may name the items' axis if it takes all of it, in order.
    pub(super) fn slice(&self, slice: &Slice) -> Option<Rows> {
        let &[x, starts, ends] = self.inputs else { return None };
        let rows = x.rows()?;
        let place = place_of(rows.axis, &slice.axes, x.fact.rank()?);
        if !starts.form.is_shared() || !scales_only_with(ends, place, rows) {
            return None;
        }
        if let Some(place) = place {
            let keeps_size = self.output.dim(rows.axis as i64) == x.dim(rows.axis);
            let reaches_end = !ends.form.is_shared() || ends.number(place).is_at_least(FAR_END);
            let is_whole = starts.number(place).is(0) && reaches_end;
            if slice.steps[place] != 1 || !(keeps_size || is_whole) {
                return None;
            }
        }
        Some(rows.clone())
    }

    /// A resize passes over an axis that keeps its size.
    pub(super) fn resize(&self, resize: &Resize) -> Option<Rows> {
        let x = self.inputs[0];
        let target = self.inputs[1];
        let rows = x.rows()?;
        let Some(place) = place_of(rows.axis, &resize.axes, x.fact.rank()?) else {
            return self.has_shared_settings().then(|| rows.clone());
        };
        let stays = match resize.target {
            Target::Scales => target.fact.value()?.floats().ok()?.get(place) == Some(&1.0),
            Target::Sizes if self.has_fixed_count() => {
                target.form.is_shared() && target.number(place) == x.dim(rows.axis)
            }
            Target::Sizes => !target.form.is_shared() && scales_only_with(target, Some(place), rows),
            Target::Within | Target::Covering => false,
        };
        let has_region = self.inputs.len() > 2;
        (stays && !has_region).then(|| rows.clone())
    }

    /// The place within a block becomes the outermost part of the first axis.
    pub(super) fn space_to_batch(&self, block: &[usize]) -> Option<Rows> {
        let rows = self.inputs[0].rows().filter(|rows| rows.axis == 0 && self.has_shared_settings())?;
        let places = places_in(block);
        Rows::new(0, &rows.outer * &places, &rows.size * &places)
    }

    pub(super) fn batch_to_space(&self, block: &[usize]) -> Option<Rows> {
        let rows = self.inputs[0].rows().filter(|rows| rows.axis == 0 && self.has_shared_settings())?;
        let places = places_in(block);
        Rows::new(0, quotient(&rows.outer, &places)?, quotient(&rows.size, &places)?)
    }
}

fn places_in(block: &[usize]) -> Dim {
    block.iter().fold(Dim::Known(1), |product, &size| product * size)
}

/// Where an axis stands among `axes`, which may count from the end.
fn place_of(axis: usize, axes: &[i64], rank: usize) -> Option<usize> {
    axes.iter().position(|&other| resolve_axis(other, rank).is_ok_and(|other| other == axis))
}
