//! Operators that move elements about: the gradient goes back the way they came.

use super::reduction::divided;
use super::{Backward, BackwardStep, Rule, rule};
use crate::builder::Value;
use crate::error::{Error, Result};
use crate::graph::Handling;
use crate::ops::gradient::Upstream;
use crate::ops::{
    BatchToSpace, Broadcast, Concat, Gather, GatherElements, GatherNd, Indexing, Pad, Parts, Reshape, ReverseSequence,
    Scatter, Slice, SpaceToBatch, Split, Squeeze, Transpose, Unsqueeze, Update,
};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule::<Reshape>,
    rule::<Squeeze>,
    rule::<Unsqueeze>,
    rule::<Upstream>,
    rule::<Transpose>,
    rule::<Broadcast>,
    rule::<Concat>,
    rule::<Split>,
    rule::<Slice>,
    rule::<Pad>,
    rule::<ReverseSequence>,
    rule::<SpaceToBatch>,
    rule::<BatchToSpace>,
    rule::<Gather>,
    rule::<GatherNd>,
    rule::<GatherElements>,
    rule::<Scatter>,
];

/// The rule for any such operator: it is applied to the numbers of the elements, which shows where each one went.
pub(super) fn by_places(step: &BackwardStep) -> Result<()> {
    let (builder, Handling::Movement(moves)) = (step.builder, step.op.handling()) else {
        return Err(Error::unsupported("its gradient is not implemented"));
    };
    // Number 0 is for the zeros that an operator fills with.
    let mut end = builder.int(1);
    let mut operands = step.inputs.clone();
    let mut starts = Vec::new();
    for (at, operand) in operands.iter_mut().enumerate().filter(|(at, _)| moves(*at)) {
        starts.push((at, end));
        (*operand, end) = ((builder.iota(operand.count()) + end).reshape(operand.shape()), end + operand.count());
    }
    let mut sums = builder.zeros(step.outputs[0].dtype(), end.flatten());
    for (places, gradient) in builder.emit_shared(step.op.clone(), &operands)?.into_iter().zip(&step.gradients) {
        sums = gradient.map_or(sums, |gradient| sums.scatter_rows(places.flatten(), gradient.flatten(), Update::Add));
    }
    for (at, start) in starts {
        let x = step.inputs[at];
        step.give(at, || sums.slice(0, start, start + x.count()).reshape(x.shape()));
    }
    Ok(())
}

impl Backward for Reshape {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        let [x, _, dy] = step.main();
        step.give(0, || dy.reshape(x.shape()));
        Ok(())
    }
}

impl Backward for Squeeze {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        let [x, _, dy] = step.main();
        step.give(0, || dy.reshape(x.shape()));
        Ok(())
    }
}

impl Backward for Unsqueeze {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        step.give(0, || step.gradient(0).squeeze(&self.0));
        Ok(())
    }
}

impl Backward for Upstream {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        step.give(0, || step.gradient(0));
        Ok(())
    }
}

impl Backward for Transpose {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        step.give(0, || step.gradient(0).transpose(&self.inverse().0));
        Ok(())
    }
}

impl Backward for Broadcast {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        step.give_summed(0, || step.gradient(0));
        Ok(())
    }
}

impl Backward for Concat {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        let dy = step.gradient(0);
        let sizes: Option<Vec<i64>> = step.inputs.iter().map(|x| x.fact().dim(self.axis).known()).collect();
        if let Some(sizes) = sizes {
            let parts = dy.split(self.axis, Parts::Sizes(sizes))?;
            parts.into_iter().enumerate().for_each(|(at, part)| step.give(at, || part));
            return Ok(());
        }
        let mut start = step.builder.int(0);
        for (at, x) in step.inputs.iter().enumerate() {
            let end = start + x.size(self.axis);
            step.give(at, || dy.slice(self.axis, start, end));
            start = end;
        }
        Ok(())
    }
}

impl Backward for Split {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        let parts: Vec<Value> = (0..step.outputs.len()).map(|at| step.gradient(at)).collect();
        step.give(0, || step.builder.concat(&parts, self.axis));
        Ok(())
    }
}

/// Pads some axes with zeros, by the amounts before and after each. Negative ones crop.
pub(super) fn pad_axes<'b>(x: Value<'b>, amounts: &[(i64, [Value<'b>; 2])]) -> Result<Value<'b>> {
    let builder = x.builder();
    let rank = x.rank()?;
    let mut all = vec![builder.int(0); 2 * rank];
    for &(axis, [before, after]) in amounts {
        let axis = x.axis(axis)?;
        all[axis] = before;
        all[rank + axis] = after;
    }
    Ok(if amounts.is_empty() { x } else { x.pad(builder.vector(&all)) })
}

impl Backward for Slice {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        if self.steps.iter().any(|stride| stride.unsigned_abs() != 1) {
            return by_places(step);
        }
        let [x, _, dy] = step.main();
        let starts = step.inputs[1].cast(DType::I64).flatten();
        let mut amounts = Vec::new();
        let mut reversed = Vec::new();
        for ((number, &axis), &stride) in (0..).zip(&self.axes).zip(&self.steps) {
            reversed.extend((stride < 0).then_some(axis));
            if x.fact().rank().is_some() && x.fact().dim(axis) == dy.fact().dim(axis) {
                continue;
            }
            let size = x.size(axis);
            let len = dy.size(axis);
            let start = starts.gather(number, 0);
            let start = start.less(0).select(start + size, start);
            let before = if stride > 0 { start.clamp(0, size) } else { start.clamp(-1, size - 1) + 1 - len };
            amounts.push((axis, [before, size - len - before]));
        }
        let padded = pad_axes(if reversed.is_empty() { dy } else { dy.reverse(&reversed) }, &amounts)?;
        step.give(0, || padded);
        Ok(())
    }
}

impl Backward for Pad {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        if *self != Self::Constant || step.wants(2) {
            return by_places(step);
        }
        step.give(0, || step.gradient(0).pad(step.builder.int(0) - step.inputs[1].cast(DType::I64)));
        Ok(())
    }
}

impl Backward for ReverseSequence {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        step.give(0, || step.builder.apply(*self, &[step.gradient(0), step.inputs[1]]));
        Ok(())
    }
}

impl Backward for SpaceToBatch {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        step.give(0, || step.builder.apply(BatchToSpace(self.0.clone()), &[step.gradient(0), step.inputs[1]]));
        Ok(())
    }
}

impl Backward for BatchToSpace {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        step.give(0, || step.builder.apply(SpaceToBatch(self.0.clone()), &[step.gradient(0), step.inputs[1]]));
        Ok(())
    }
}

fn scatter<'b>(indexing: Indexing, update: Update, operands: [Value<'b>; 3]) -> Value<'b> {
    operands[0].builder().apply(Scatter { indexing, update }, &operands)
}

fn gather<'b>(indexing: Indexing, x: Value<'b>, indices: Value<'b>) -> Value<'b> {
    match indexing {
        Indexing::Coordinates => x.gather_nd(indices),
        Indexing::Elements(axis) => x.gather_elements(indices, axis),
    }
}

/// The rule of a gather that a scatter undoes.
fn scatter_back<'b>(step: &BackwardStep<'b>, indexing: Indexing, indices: Value<'b>, dy: Value<'b>) -> Result<()> {
    step.update(0, |sum| scatter(indexing, Update::Add, [sum, indices, dy]));
    Ok(())
}

impl Backward for Gather {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        let [x, _, dy] = step.main();
        let indices = step.inputs[1];
        let axis = if self.axis == 0 { 0 } else { x.axis(self.axis)? };
        if axis == 0 {
            return scatter_back(step, Indexing::Coordinates, indices.unsqueeze(&[-1]), dy);
        }
        // Each index is spread over its slice, so that a loop along this axis adds a slice at a time too.
        let shared = self.batch_axes as i64;
        let added = (indices.rank()? - self.batch_axes) as i64;
        let axis = axis as i64;
        let rank = x.rank()? as i64;
        let slices = dy.merge_axes(axis, axis + added);
        let others: Vec<i64> = (shared..rank).filter(|&other| other != axis).collect();
        let places = indices.merge_axes(shared, shared + added).unsqueeze(&others).broadcast(slices.shape());
        scatter_back(step, Indexing::Elements(axis), places, slices)
    }
}

impl Backward for GatherNd {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        match self.batch_axes {
            0 => scatter_back(step, Indexing::Coordinates, step.inputs[1], step.gradient(0)),
            _ => by_places(step),
        }
    }
}

impl Backward for GatherElements {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        scatter_back(step, Indexing::Elements(self.axis), step.inputs[1], step.gradient(0))
    }
}

impl Backward for Scatter {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        let [x, y, dy] = step.main();
        let indices = step.inputs[1];
        let updates = step.inputs[2];
        let put = |update, into, values| scatter(self.indexing, update, [into, indices, values]);
        let take = |from| gather(self.indexing, from, indices);
        match self.update {
            Update::Add => {
                step.give(2, || take(dy));
                step.give(0, || dy);
            }
            Update::Replace => {
                // Writing the updates' numbers shows which ones a later one overwrites.
                step.give(2, || {
                    let numbers = step.builder.iota(updates.count()).reshape(updates.shape());
                    let last = take(put(Update::Replace, step.builder.zeros(DType::I64, x.shape()), numbers));
                    last.equal(numbers).select(take(dy), 0.0)
                });
                step.give(0, || put(Update::Replace, dy, step.builder.zeros(dy.dtype(), updates.shape())));
            }
            // As in TensorFlow, equal extremes share the gradient.
            Update::Max | Update::Min => {
                let stays = x.equal(y);
                let wins = updates.equal(take(y));
                let share = divided(dy, put(Update::Add, stays.cast(DType::I32), wins.cast(DType::I32)));
                step.give(0, || stays.select(share, 0.0));
                step.give(2, || wins.select(take(share), 0.0));
            }
            Update::Mul => {
                let is_zero = updates.equal(0.0);
                let zeros = is_zero.cast(DType::I32);
                let factors = is_zero.select(x.alike(1.0), updates);
                let other_zeros = take(put(Update::Add, step.builder.zeros(DType::I32, x.shape()), zeros)) - zeros;
                let others = other_zeros.equal(0).select(take(put(Update::Mul, x, factors)) / factors, 0.0);
                step.give(0, || put(Update::Mul, dy, updates.conjugate()));
                step.give(2, || take(dy) * others.conjugate());
            }
        }
        Ok(())
    }
}
