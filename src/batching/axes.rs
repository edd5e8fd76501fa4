//! Operators that do the same to each slice along some axes, and where those axes go.

use super::form::{BatchedInput, Rows};
use super::rules::Application;
use crate::graph::{mark_axes, resolve_axis};
use crate::ops::example::{self, ParseExamples};
use crate::ops::ml::{Couple, Forest};
use crate::ops::signal::{Fourier, Mfcc};
use crate::ops::table::TableOp;
use crate::ops::text::{
    CountNgrams, DecodeCsv, DecodeRaw, Fingerprint, FormatNumbers, Join, Measure, ParseNumbers, Rewrite, Substring,
};
use crate::ops::{
    ArgExtreme, Attention, Binary, Bitcast, Broadcast, Cast, Compare, Concat, Conv, ConvTranspose, Dequantize,
    ExtendCache, Gather, GatherElements, GatherNd, Indexing, IntegerConv, IntegerMatMul, Linalg, MatMul, Normalize,
    Pad, Patches, Pool, PoolArgmax, Position, Quantize, Reduce, ReverseSequence, Scan, Scatter, SearchSorted, Select,
    Slice, Softmax, Special, Split, Squeeze, Tile, TopK, Transpose, Unary, Unsqueeze,
};

/// Whether the step's operator has one of these types.
macro_rules! is_any {
    ($step:expr, $($op:ty),+ $(,)?) => {
        $($step.is::<$op>())||+
    };
}

impl Application<'_> {
    /// The form of the output if the items of all inputs go to one of its axes, and nothing else varies along that.
    pub(super) fn along_one_axis(&self) -> Option<Rows> {
        let (first, rows) = self.inputs.iter().enumerate().find_map(|(index, input)| Some((index, input.rows()?)))?;
        let target = self.destination(first, rows.axis)?;
        for (index, input) in self.inputs.iter().enumerate() {
            let source = (0..input.fact.rank()?).find(|&axis| self.destination(index, axis) == Some(target));
            let is_sound = match source {
                None => input.form.is_shared(),
                Some(axis) => input.fits(&rows.along(axis), self.count) || self.spreads(*input, axis),
            };
            if !is_sound {
                return None;
            }
        }
        Some(rows.along(target))
    }

    /// Whether the operator gives all items the one slice that a shared input has along this axis.
    fn spreads(&self, input: BatchedInput, axis: usize) -> bool {
        let broadcasts = self.is_elementwise() || is_any!(self, MatMul, IntegerMatMul, Attention, ExtendCache);
        broadcasts && input.form.is_shared() && input.dim(axis).is(1)
    }

    /// For an output of shared inputs, the axes along which all its slices are equal.
    pub(super) fn repeated_axes(&self) -> Vec<usize> {
        let Some(rank) = self.output.rank().filter(|_| self.has_fixed_count()) else { return Vec::new() };
        let mut is_reached = vec![self.is::<Broadcast>(); rank];
        let mut varies = vec![false; rank];
        for (index, input) in self.inputs.iter().enumerate() {
            let Some(own_rank) = input.fact.rank() else { return Vec::new() };
            for axis in 0..own_rank {
                let target = match index {
                    0 if is_any!(self, Broadcast, Tile) => (axis + rank).checked_sub(own_rank),
                    _ => self.destination(index, axis),
                };
                if let Some(target) = target.filter(|&target| target < rank) {
                    is_reached[target] = true;
                    varies[target] |= !input.dim(axis).is(1) && !input.is_repeated_along(axis);
                }
            }
        }
        (0..rank).filter(|&axis| is_reached[axis] && !varies[axis]).collect()
    }

    /// Whether each element of the output follows from the elements that broadcast to its place.
    pub(super) fn is_elementwise(&self) -> bool {
        is_any!(self, Unary, Binary, Compare, Select, Cast, Special, Dequantize)
    }

    /// The output's axis whose slice `i` is made of slice `i` of this axis of an input, by the same function for each
    /// `i`. `None` if there is no such axis, or if the operator is not known here.
    pub(super) fn destination(&self, input: usize, axis: usize) -> Option<usize> {
        let op = self.op.as_ref();
        let rank = self.inputs[input].fact.rank()?;
        let output_rank = self.output.rank()?;
        let kept_if = |is_kept: bool| is_kept.then_some(axis);
        let is_not = |other: i64| resolve_axis(other, rank).is_ok_and(|other| other != axis);
        let is_data = input == 0;

        if self.is_elementwise() {
            return (axis + output_rank).checked_sub(rank);
        }
        if is_any!(self, Position, Rewrite, Measure, ParseNumbers, FormatNumbers, Substring) {
            return Some(axis);
        }
        if is_any!(self, Quantize, DecodeCsv, Bitcast) {
            return kept_if(is_data && axis < output_rank);
        }
        if is_any!(self, Conv, IntegerConv, ConvTranspose, Pool, PoolArgmax, Patches, Forest, Couple, Mfcc, Fingerprint)
        {
            return kept_if(is_data && axis == 0);
        }
        if is_any!(self, TopK, Join, CountNgrams) {
            return kept_if(is_data && axis + 1 < rank);
        }
        if let Some(attention) = op.downcast::<Attention>() {
            return (axis == attention.batch_axis(input)).then_some(0);
        }
        if is_any!(self, SearchSorted, ExtendCache) {
            return kept_if(axis == 0);
        }
        if self.is::<Linalg>() {
            return kept_if(axis + 2 < rank);
        }
        if let Some(worked_on) = self.axis_worked_on() {
            return kept_if((is_data || self.is::<Concat>()) && is_not(worked_on));
        }
        if let Some(Normalize { axes, .. }) = op.downcast() {
            return kept_if(axes.iter().copied().all(is_not));
        }
        if let Some(Slice { axes, .. }) = op.downcast() {
            return kept_if(is_data && axes.iter().copied().all(is_not));
        }
        if self.is::<Pad>() {
            let amounts = self.inputs[1];
            return kept_if(is_data && amounts.number(axis).is(0) && amounts.number(rank + axis).is(0));
        }
        if let Some(reverse) = op.downcast::<ReverseSequence>() {
            let batch_axis = resolve_axis(reverse.batch_axis, output_rank).ok();
            return if is_data { kept_if(is_not(reverse.time_axis)) } else { batch_axis };
        }
        if let Some(raw) = op.downcast::<DecodeRaw>() {
            return kept_if(raw.length.is_some());
        }
        if let Some(ParseExamples(fields)) = op.downcast() {
            let are_dense = fields.iter().all(|field| matches!(field.form, example::Form::Fixed(_)));
            return kept_if(is_data && are_dense);
        }
        if matches!(op.downcast(), Some(TableOp::Find)) {
            return kept_if(input == 1 && self.inputs[2].fact.rank() == Some(0));
        }
        if is_any!(self, MatMul, IntegerMatMul) {
            return self.destination_in_product(input, rank - axis);
        }
        if is_any!(self, Gather, GatherNd, GatherElements, Scatter) {
            return self.destination_by_indices(input, axis);
        }
        self.destination_among_other_axes(axis, rank)
    }

    /// The one axis that the operator works along. It keeps all axes in their places.
    fn axis_worked_on(&self) -> Option<i64> {
        let op = self.op.as_ref();
        op.downcast::<Concat>()
            .map(|concat| concat.axis)
            .or(op.downcast::<Split>().map(|split| split.axis))
            .or(op.downcast::<Softmax>().map(|softmax| softmax.axis))
            .or(op.downcast::<Scan>().map(|scan| scan.axis))
            .or(op.downcast::<ArgExtreme>().map(|search| search.axis))
            .or(op.downcast::<Fourier>().map(|fourier| fourier.axis))
    }

    /// For the operators that reorder, add or remove axes of their one input.
    fn destination_among_other_axes(&self, axis: usize, rank: usize) -> Option<usize> {
        let op = self.op.as_ref();
        if let Some(Transpose(order)) = op.downcast() {
            return order.iter().position(|&source| source == axis);
        }
        if let Some(Unsqueeze(axes)) = op.downcast() {
            let is_new = mark_axes(axes, rank + axes.len()).ok()?;
            return (0..is_new.len()).filter(|&place| !is_new[place]).nth(axis);
        }
        let (axes, keeps_axes) = match (op.downcast(), op.downcast::<Reduce>()) {
            (Some(Squeeze(axes)), _) => (axes, false),
            (_, Some(reduce)) => (reduce.axes.as_ref()?, reduce.keep_axes),
            _ => return None,
        };
        let is_removed = mark_axes(axes, rank).ok()?;
        if is_removed[axis] {
            return None;
        }
        Some(if keeps_axes { axis } else { is_removed[..axis].iter().filter(|&&is_removed| !is_removed).count() })
    }

    /// `from_end` is 1 for an input's last axis. The zero points of an integer product line up with their operands.
    fn destination_in_product(&self, input: usize, from_end: usize) -> Option<usize> {
        let rank = self.output.rank()?;
        if from_end > 2 {
            return rank.checked_sub(from_end);
        }
        let product = self.op.downcast::<MatMul>();
        if input.is_multiple_of(2) {
            let rows_from_end = if product.is_some_and(|product| product.transpose_a) { 1 } else { 2 };
            (from_end == rows_from_end).then_some(rank - 2)
        } else {
            let columns_from_end = if product.is_some_and(|product| product.transpose_b) { 2 } else { 1 };
            (from_end == columns_from_end).then_some(rank - 1)
        }
    }

    fn destination_by_indices(&self, input: usize, axis: usize) -> Option<usize> {
        let op = self.op.as_ref();
        let data_rank = self.inputs[0].fact.rank()?;
        let index_rank = self.inputs[1].fact.rank()?;
        let is_data = input == 0;
        if let Some(gather) = op.downcast::<Gather>() {
            let indexed = resolve_axis(gather.axis, data_rank).ok()?;
            return match is_data {
                true if axis < indexed => Some(axis),
                true if axis == indexed => None,
                true => Some(axis + index_rank - gather.batch_axes - 1),
                false if axis < gather.batch_axes => Some(axis),
                false => Some(indexed + axis - gather.batch_axes),
            };
        }
        if let Some(gather) = op.downcast::<GatherNd>() {
            let is_kept = if is_data { axis < gather.batch_axes } else { axis + 1 < index_rank };
            return is_kept.then_some(axis);
        }
        if let Some(gather) = op.downcast::<GatherElements>() {
            return (!is_data || resolve_axis(gather.axis, data_rank).ok()? != axis).then_some(axis);
        }
        let Indexing::Elements(indexed) = op.downcast::<Scatter>()?.indexing else { return None };
        // Indices that are shorter than the data along an axis would leave its last slices alone.
        let is_covered = self.inputs[0].dim(axis) == self.inputs[1].dim(axis);
        (is_covered && resolve_axis(indexed, data_rank).ok()? != axis).then_some(axis)
    }

    /// Whether the inputs after the first are the same in all runs.
    pub(super) fn has_shared_settings(&self) -> bool {
        self.inputs[1..].iter().all(|input| input.form.is_shared())
    }
}
