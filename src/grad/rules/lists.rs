//! Lists. The gradient of a list is read and changed by [`GradientList`].

use super::{Backward, BackwardStep, Rule, rule};
use crate::builder::Value;
use crate::error::Result;
use crate::grad::late::known_type;
use crate::grad::sums::{empty_list, gradient_fact};
use crate::ops::List;
use crate::ops::gradient::GradientList;
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[rule::<List>, rule::<GradientList>];

impl Backward for List {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        let builder = step.builder;
        let [list, y, dy] = step.main();
        let inputs = &step.inputs;
        let apply = |op: GradientList, operand| builder.apply(op, &[dy, operand]);
        match self {
            Self::Make(..) => give_row(step, 0, builder.int(0))?,
            Self::Get { wraps, .. } => {
                let index = if *wraps { from_start(inputs[1], list) } else { inputs[1] };
                step.update(0, |sum| builder.apply(GradientList::Deposit, &[sum, index, dy]));
            }
            Self::Pick => step.update(0, |sum| builder.apply(GradientList::Add, &[sum, inputs[1], dy])),
            Self::Set { .. } => {
                give_row(step, 2, inputs[1])?;
                step.give(0, || apply(GradientList::Clear, inputs[1]));
            }
            Self::Scatter { .. } => {
                step.give(2, || apply(GradientList::Pick, inputs[1]));
                step.give(0, || apply(GradientList::Clear, inputs[1]));
            }
            Self::Insert => {
                let index = inputs.get(2).map_or_else(|| list.list_len(), |&index| from_start(index, list));
                give_items(step, 1..2, index)?;
                step.give(0, || apply(GradientList::Close, index));
            }
            Self::Erase => step.give(0, || apply(GradientList::Open, from_start(inputs[1], list))),
            Self::Resize => step.give(0, || apply(GradientList::Pick, builder.iota(list.list_len().min(y.list_len())))),
            Self::Extend => {
                step.give(0, || apply(GradientList::Pick, builder.iota(list.list_len())));
                step.give(1, || apply(GradientList::Pick, builder.iota(inputs[1].list_len()) + list.list_len()));
            }
            &Self::Join { axis, new_axis: true, .. } => step.give(0, || dy.to_list(axis)),
            &Self::Join { axis, .. } => {
                step.give(0, || builder.apply(Self::Cut { axis }, &[dy, list.apply(GradientList::Sizes(axis))]));
            }
            &Self::Unstack { axis } => {
                let moved = if axis == 0 { list } else { list.move_axis(axis, 0) };
                let stacked = apply(GradientList::Stack(known_type(list)?), moved.shape());
                step.give(0, || if axis == 0 { stacked } else { stacked.move_axis(0, axis) });
            }
            &Self::Cut { axis } => {
                step.give(0, || apply(GradientList::Fill, y).list_concat(axis).reshape(list.shape()))
            }
            Self::Len | Self::Lengths | Self::Hint | Self::Zeroed => {}
        }
        Ok(())
    }
}

fn from_start<'b>(index: Value<'b>, list: Value<'b>) -> Value<'b> {
    let index = index.cast(DType::I64);
    index.less(0).select(index + list.list_len(), index)
}

/// Gives the inputs from `first` on their items of one row of the gradient.
fn give_row<'b>(step: &BackwardStep<'b>, first: usize, row: Value<'b>) -> Result<()> {
    give_items(step, first..step.inputs.len(), row)
}

fn give_items<'b>(step: &BackwardStep<'b>, places: std::ops::Range<usize>, row: Value<'b>) -> Result<()> {
    let items = &step.inputs[places.clone()];
    let facts = items.iter().map(|item| gradient_fact(&item.fact())).collect();
    let operands: Vec<Value> =
        [step.gradient(0), row].into_iter().chain(items.iter().map(|item| item.shape())).collect();
    places.zip(step.builder.emit(GradientList::Read(facts), &operands)?).for_each(|(at, item)| step.give(at, || item));
    Ok(())
}

impl Backward for GradientList {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        let builder = step.builder;
        let inputs = &step.inputs;
        let apply = |op: Self| builder.apply(op, &[step.gradient(0), inputs[1]]);
        match self {
            Self::Deposit => {
                give_row(step, 2, inputs[1])?;
                step.give(0, || step.gradient(0));
            }
            Self::Read(_) => step.update(0, |sum| {
                let zero = empty_list(builder);
                let items = step.gradients.iter().map(|gradient| gradient.unwrap_or(zero));
                builder.apply(Self::Deposit, &[sum, inputs[1]].into_iter().chain(items).collect::<Vec<_>>())
            }),
            Self::Add => {
                step.give(2, || apply(Self::Pick));
                step.give(0, || step.gradient(0));
            }
            Self::Pick => step.update(0, |sum| builder.apply(Self::Add, &[sum, inputs[1], step.gradient(0)])),
            Self::Clear => step.give(0, || apply(Self::Clear)),
            Self::Open => step.give(0, || apply(Self::Close)),
            Self::Close => step.give(0, || apply(Self::Open)),
            Self::Stack(_) => step.give(0, || step.gradient(0).to_list(0)),
            Self::Fill => step.give(0, || step.gradient(0)),
            Self::Sizes(_) => {}
        }
        Ok(())
    }
}
