//! Resizing, and reading images between their pixels.

use super::arithmetic::one_minus;
use super::{Backward, BackwardStep, Rule, rule};
use crate::builder::Value;
use crate::error::{Error, Result};
use crate::ops::{
    Binary, Bins, Border, Coordinates, Interpolate, Interpolation, Reducer, RegionPool, RegionTaps, Resize, ResizeBack,
    Rounding, Unary, Update,
};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[rule::<Resize>, rule::<ResizeBack>, rule::<Interpolate>, rule::<RegionPool>];

impl Backward for Resize {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        let operands = [&[step.gradient(0)], &step.inputs[..]].concat();
        step.give(0, || step.builder.apply(ResizeBack(self.clone()), &operands));
        Ok(())
    }
}

impl Backward for ResizeBack {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        let mut resize = self.0.clone();
        if let Coordinates::Crop { fill } = &mut resize.coordinates {
            *fill = 0.0;
        }
        step.give(0, || step.builder.apply(resize, &[&[step.gradient(0)], &step.inputs[2..]].concat()));
        Ok(())
    }
}

/// The operator is spelt out as a reduction of weighted pixels.
impl Backward for RegionPool {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        if step.wants(1) {
            return Err(Error::unsupported("the gradient by the regions is not implemented"));
        }
        step.through(|builder, inputs| {
            let x = inputs[0].of_rank(4);
            let taps = builder.emit(RegionTaps(*self), inputs)?;
            let terms = x.merge_axes(0, 3).gather(taps[1], 0) * taps[2].unsqueeze(&[1]);
            let (update, start) = if matches!(self.bins, Bins::Mean { .. }) {
                (Update::Add, 0.0)
            } else {
                (Update::Max, f64::NEG_INFINITY)
            };
            let regions = inputs[1].size(0);
            let [rows, columns] = self.size.map(|size| size as i64);
            let bins = terms.combine_segments(taps[0], regions * rows * columns, update, x.alike(start));
            Ok(vec![bins.split_axis(0, &[regions, builder.ints(&[rows, columns])])])
        })
    }
}

/// The operator is spelt out as weights and a gather, whose gradients are known.
impl Backward for Interpolate {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        step.through(|builder, inputs| {
            let x = inputs[0].widened();
            let dtype = inputs[0].dtype();
            let axes = x.rank()? as i64 - 2;
            let rank = inputs[1].rank()?;
            let points = inputs[1].cast(x.dtype());
            // For each point, along a last axis: its pixels, their weights, and whether they lie inside.
            let mut pixels = inputs[2].cast(DType::I64).flatten().with_rank(rank);
            let mut weights = x.alike(1.0).with_rank(rank);
            let mut inside = builder.scalar(DType::Bool, 1.0).with_rank(rank);
            for axis in 0..axes {
                let at = points.slice(-1, axis, axis + 1);
                let size = x.size(axis + 1);
                let is_number = at.equal(at);
                let (taps, own_weights) = taps(self.interpolation, is_number.select(at, 0.0).clamp(-2e9, 2e9))?;
                let (own_pixels, own_inside) = resolve(self.border, taps, size);
                let joined = |earlier, op, own| {
                    Value::unsqueeze(earlier, &[-1])
                        .binary(op, Value::unsqueeze(own, &[-2]))
                        .merge_axes(rank as i64 - 1, i64::MAX)
                };
                pixels = joined(pixels * size, Binary::Add, own_pixels);
                weights = joined(weights, Binary::Mul, own_weights);
                inside = joined(inside, Binary::And, own_inside & is_number);
            }
            let values = x.merge_axes(0, axes + 1).gather(pixels, 0);
            let values = inside.unsqueeze(&[-1]).select(values, inputs[3].cast(x.dtype()).as_scalar());
            Ok(vec![(values * weights.unsqueeze(&[-1])).reduce(Reducer::Sum, &[-2], false).cast(dtype)])
        })
    }
}

/// The positions around coordinates whose last axis has size 1, and their weights.
fn taps(interpolation: Interpolation, at: Value) -> Result<(Value, Value)> {
    let builder = at.builder();
    let below = at.apply(Unary::Floor);
    let after = at - below;
    let before = one_minus(at - below);
    let (first, weights) = match interpolation {
        Interpolation::Nearest(rounding) => (nearest(rounding, at), vec![at.alike(1.0).broadcast(at.shape())]),
        Interpolation::Linear => (below, vec![before, after]),
        Interpolation::Cubic(a) => {
            let near = |x| (Value::square(x) * (x * (a + 2.0) - (a + 3.0))) + 1.0;
            let far = |x, other| Value::square(other) * x * a;
            (below - 1.0, vec![far(after, before), near(after), near(before), far(before, after)])
        }
        other => return Err(Error::unsupported(format_args!("the gradient of {other:?} sampling is not implemented"))),
    };
    Ok((first.cast(DType::I64) + builder.iota(weights.len() as i64), builder.concat(&weights, -1)))
}

/// In double precision, so that adding a half does not round.
fn nearest(rounding: Rounding, at: Value) -> Value {
    let at = at.cast(DType::F64);
    match rounding {
        Rounding::Floor | Rounding::ByScale => at.apply(Unary::Floor),
        Rounding::Ceil => at.apply(Unary::Ceil),
        Rounding::HalfDown => (at - 0.5).apply(Unary::Ceil),
        Rounding::HalfUp => (at + 0.5).apply(Unary::Floor),
        Rounding::HalfEven => at.apply(Unary::Round),
        Rounding::HalfAway => (at.abs() + 0.5).apply(Unary::Floor) * at.apply(Unary::Sign),
    }
}

/// The pixel that each tap reads, and whether it reads one rather than the fill value.
fn resolve<'b>(border: Border, taps: Value<'b>, size: Value<'b>) -> (Value<'b>, Value<'b>) {
    let mirrored = |period: Value<'b>, turn: Value<'b>| {
        let within = taps.binary(Binary::FloorMod, period.max(1));
        within.min(turn - within)
    };
    let pixels = match border {
        Border::Fill | Border::Edge => taps.clamp(0, size - 1),
        Border::Reflect => mirrored(size * 2 - 2, size * 2 - 2),
        Border::Symmetric => mirrored(size * 2, size * 2 - 1),
    };
    (pixels, if border == Border::Fill { taps } else { pixels }.equal(pixels))
}
