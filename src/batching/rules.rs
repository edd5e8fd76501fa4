//! Chooses the rule that gives an operator's output its form.

use std::sync::Arc;

use super::form::{BatchedInput, Form, Rows};
use crate::graph::{Content, Dim, Fact, Op};
use crate::ops::ml::ZipMap;
use crate::ops::{
    BatchToSpace, Binary, Broadcast, Gather, List, MatMul, Reduce, Reducer, Reshape, Resize, ShapeOf, Slice,
    SpaceToBatch, Tile,
};
use crate::tensor::DType;

/// An operator with its inputs, and one of its outputs.
pub(super) struct Application<'a> {
    pub(super) op: &'a Arc<dyn Op>,
    pub(super) inputs: &'a [BatchedInput<'a>],
    pub(super) output: &'a Fact,
    pub(super) output_index: usize,
    /// The batch size.
    pub(super) count: &'a Dim,
}

impl Application<'_> {
    pub(super) fn is<T: Op>(&self) -> bool {
        self.op.downcast::<T>().is_some()
    }

    pub(super) fn has_fixed_count(&self) -> bool {
        self.count.known().is_some()
    }

    /// The output's form, if a rule proves one.
    pub(super) fn form(&self) -> Option<Form> {
        if let Some(value) = self.output.value() {
            return Some(Form::of_constant(value, self.count));
        }
        if self.inputs.iter().all(|input| input.form.is_shared()) {
            if matches!(self.output.content, Content::Vacant(..)) {
                return Some(Form::Vacant);
            }
            return Some(Form::Shared { repeated: self.repeated_axes() });
        }
        if self.is::<ShapeOf>() {
            return self.shape_of();
        }
        if let Some(list) = self.op.downcast::<List>() {
            return self.list(list);
        }
        if self.is::<ZipMap>() {
            let is_by_item = self.inputs[0].form.is_shared() && self.inputs[1].rows() == Some(&Rows::first());
            return is_by_item.then_some(Form::Entries);
        }
        if self.holds_for_all() {
            return Some(Form::ForAll);
        }
        if let Some(sizes) = self.arithmetic_on_sizes() {
            return Some(sizes);
        }
        self.rows().map(Form::Rows)
    }

    fn rows(&self) -> Option<Rows> {
        if let Some(reshape) = self.op.downcast::<Reshape>() {
            self.reshape(*reshape)
        } else if let Some(slice) = self.op.downcast::<Slice>() {
            self.slice(slice)
        } else if let Some(resize) = self.op.downcast::<Resize>() {
            self.resize(resize)
        } else if let Some(SpaceToBatch(block)) = self.op.downcast() {
            self.space_to_batch(block)
        } else if let Some(BatchToSpace(block)) = self.op.downcast() {
            self.batch_to_space(block)
        } else if self.is::<Broadcast>() {
            self.broadcast()
        } else if self.is::<Tile>() {
            self.tile()
        } else {
            self.along_one_axis()
        }
    }

    /// Whether the output says that a condition holds for all items.
    fn holds_for_all(&self) -> bool {
        if self.output.dtype != DType::Bool || self.output.rank() != Some(0) {
            return false;
        }
        if let Some(reduce) = self.op.downcast::<Reduce>() {
            return reduce.reducer == Reducer::Min && matches!(self.inputs[0].form, Form::Rows(_) | Form::ForAll);
        }
        let is_condition = |input: &BatchedInput| matches!(input.form, Form::ForAll | Form::Shared { .. });
        self.op.downcast() == Some(&Binary::And) && self.inputs.iter().all(is_condition)
    }

    /// Where no rule holds: the batch axis stays if the output has the same sizes up to it, as under a softmax or a
    /// custom operator. The operators that can put another axis in its place are taken to have done so.
    pub(super) fn likely_form(&self) -> Form {
        let may_replace_it = self.is::<Reduce>() || self.is::<MatMul>() || self.is::<Reshape>();
        let is_lookup = self.is::<Gather>() && self.inputs[0].fact.rank() != self.output.rank();
        if may_replace_it || is_lookup {
            return Form::SHARED;
        }
        for input in self.inputs {
            if let Some(rows) = input.rows()
                && (0..=rows.axis).all(|axis| input.dim(axis) == self.output.dim(axis as i64))
            {
                return input.form.clone();
            }
        }
        Form::SHARED
    }
}
