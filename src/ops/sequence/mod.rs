//! Lists of tensors: ONNX's sequences, and TensorFlow's lists and tensor arrays. An optional is a list of one or none.
//!
//! A list that nothing else holds is changed in place, so a loop that appends takes linear time. An item that was
//! reserved and never set is an optional that holds its *shape hint*, and reads as zeros. A shape hint is a vector with
//! -1 for each open size, or a scalar if even the rank is open. A list keeps the hint that it was made with, or the
//! shape of the slices that it was made of, for when it has no item to tell.

mod facts;
mod items;
mod sum;
mod tensors;

pub(super) use self::items::check_len;
use self::items::{get, hint_of, lengths, position, zeroed};
pub(crate) use self::sum::AddLists;
use self::tensors::{cut, join, unstack};
use crate::error::Result;
use crate::graph::{Context, Fact, Facts, Handling, Op, Tensors, exactly, one};
use crate::limits;
use crate::tensor::{DType, Tensor};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum List {
    /// `(items...)`: a sequence or an optional. The fact describes the items that an empty one is meant for.
    Make(DType, Fact),
    /// `(list)`: the number of items, as `int64`.
    Len,
    /// `(list, index, hint)`: an item, which is known to fit `item`. A negative index is an error unless `wraps`.
    Get { item: Fact, wraps: bool },
    /// `(list, indices)`: the list of those items.
    Pick,
    /// `(list, index, item)`: with that item replaced. If it `grows`, a short list is first filled with unset items.
    Set { grows: bool },
    /// `(list, indices, items)`: like `Set`, for each item of a second list.
    Scatter { grows: bool },
    /// `(list, item)`, or `(list, item, index)` to put it before another item. A negative index counts from the end.
    Insert,
    /// `(list, index)`: without that item. A negative index counts from the end.
    Erase,
    /// `(list, count, hint)`: cut short, or filled with unset items. The list keeps the hint, if that has a rank.
    Resize,
    /// `(list, other)`: the items of both.
    Extend,
    /// `(list, hint)`: the items, which are known to fit `item`, joined along a new axis or along one that they have.
    Join { item: Fact, axis: i64, new_axis: bool },
    /// `(list)`: each item's size along its first axis.
    Lengths,
    /// `(list)`: its shape hint, as `int64`.
    Hint,
    /// `(list)`: with zeros in place of its items.
    Zeroed,
    /// `(tensor)`: its slices along an axis, without that axis.
    Unstack { axis: i64 },
    /// `(tensor, sizes)`: its parts along an axis. A scalar is the size of all parts but the last, which may be smaller.
    Cut { axis: i64 },
}

impl Op for List {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        one(self.fact(inputs)?)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let output = match self {
            Self::Make(kind, item) => {
                let sizes = item.dims.as_ref().map(|dims| dims.iter().map(|dim| dim.known().unwrap_or(-1)).collect());
                Tensor::container(*kind, inputs.iter_mut().map(Tensor::take).collect()).with_item_shape(sizes)
            }
            Self::Hint => hint_of(&inputs[0]),
            Self::Zeroed => zeroed(&inputs[0])?,
            Self::Len => Tensor::scalar(inputs[0].items()?.len() as i64),
            Self::Lengths => lengths(inputs[0].items()?)?,
            Self::Get { item, wraps } => get(exactly(inputs)?, item, *wraps)?,
            Self::Pick => {
                let items = inputs[0].items()?;
                let indices = inputs[1].ints()?;
                check_len(indices.len())?;
                let pick = |&index| Ok(items[position(index, items.len(), false)?].clone());
                let picked = Tensor::sequence(indices.iter().map(pick).collect::<Result<_>>()?);
                picked.with_item_shape(inputs[0].item_shape().map(Box::from))
            }
            Self::Join { item, axis, new_axis } => join(cx, exactly(inputs)?, item, *axis, *new_axis)?,
            Self::Unstack { axis } => unstack(cx, &inputs[0], *axis)?,
            Self::Cut { axis } => Tensor::sequence(cut(cx, &inputs[0], *axis, &inputs[1])?),
            _ => {
                let mut list = inputs[0].take();
                // These two take the items of their last input; the others put in the input itself.
                let unwraps = usize::from(matches!(self, Self::Scatter { .. } | Self::Extend));
                list.deepen(inputs.iter().map(Tensor::nesting).max().unwrap_or(0).saturating_sub(unwraps));
                list.edit_items(|items| self.edit(items, &mut inputs[1..]))?;
                match (self, &*inputs) {
                    (Self::Resize, [.., hint]) if hint.rank() == 1 => list.with_item_shape(Some(hint.ints()?.into())),
                    _ => list,
                }
            }
        };
        limits::check_nesting(output.nesting(), "lists")?;
        one(output)
    }

    fn handling(&self) -> Handling {
        Handling::Unchecked
    }

    fn takes_unknown_types(&self) -> bool {
        true
    }
}
