//! Lists in which an item that is missing counts as zero: the gradients of lists, and the tapes of loops and branches.
//!
//! The empty list is the zero of any list, whatever its length, and also stands for a zero item. A gradient list that nothing
//! else holds is changed in place, so the gradient of a loop over a list takes linear time.

use crate::error::{Error, Result, bail, ensure};
use crate::graph::{Context, Fact, Facts, Handling, Op, Tensors, one, resolve_axis};
use crate::limits;
use crate::ops::Binary;
use crate::ops::sequence::check_len;
use crate::tensor::{DType, Shape, Tensor};

/// Indices never count from the end. A row is as many items in a row as the operator takes or gives.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum GradientList {
    /// `(gradients, row, items...)`: with the items added to those of that row.
    Deposit,
    /// `(gradients, row, shapes...)`: the items of that row, which have these facts. The shapes are those of the zeros for
    /// missing items, and may be left out if none is missing.
    Read(Vec<Fact>),
    /// `(gradients, indices, other)`: with each item of the other gradient list added at its index.
    Add,
    /// `(gradients, indices)`: the gradient list of those items.
    Pick,
    /// `(gradients, indices)`: with zeros in place of those items.
    Clear,
    /// `(gradients, index)`: with a zero put in before that item.
    Open,
    /// `(gradients, index)`: without that item.
    Close,
    /// `(gradients, shape)`: the tensor of this type and shape whose slices along the first axis are the items.
    Stack(DType),
    /// `(gradients, list)`: with zeros like the list's items in place of the missing ones.
    Fill,
    /// `(list)`: each item's size along this axis.
    Sizes(i64),
}

impl Op for GradientList {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        one(match self {
            Self::Read(facts) => return Ok(facts.iter().cloned().collect()),
            Self::Stack(dtype) => Fact::with_dims(*dtype, inputs[1].elements()?),
            Self::Fill => inputs[1].form(),
            Self::Sizes(_) => Fact::of_rank(DType::I64, 1),
            _ => Fact::scalar(DType::Sequence),
        })
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let mut gradients = inputs[0].take();
        let operands = &mut inputs[1..];
        one(match self {
            Self::Read(facts) => return read(gradients.items()?, facts, operands),
            Self::Pick => {
                let items = gradients.items()?;
                let pick = |index: usize| items.get(index).cloned().unwrap_or_else(zero);
                Tensor::sequence(indices(&operands[0])?.into_iter().map(pick).collect())
            }
            Self::Stack(dtype) => stack(gradients.items()?, *dtype, &operands[0])?,
            Self::Fill => fill(Some(&gradients), &operands[0])?,
            Self::Sizes(axis) => {
                let size = |item: &Tensor| Ok(item.shape()[resolve_axis(*axis, item.rank())?] as i64);
                Tensor::vector(&gradients.items()?.iter().map(size).collect::<Result<Vec<_>>>()?)
            }
            _ => {
                // `Add` takes the items of its last input, where `Deposit` puts in the inputs themselves.
                let deepest = operands.iter().map(Tensor::nesting).max().unwrap_or(0);
                gradients.deepen(deepest.saturating_sub(usize::from(*self == Self::Add)).max(1));
                limits::check_nesting(gradients.nesting(), "lists")?;
                gradients.edit_items(|items| self.edit(cx, items, operands))?;
                gradients
            }
        })
    }

    fn handling(&self) -> Handling {
        Handling::Unchecked
    }

    fn takes_unknown_types(&self) -> bool {
        true
    }
}

impl GradientList {
    fn edit(&self, cx: &mut Context, items: &mut Vec<Tensor>, operands: &mut [Tensor]) -> Result<()> {
        match (self, operands) {
            (Self::Deposit, [row, given @ ..]) => {
                let first = index(row)? * given.len();
                (first..).zip(given).try_for_each(|(at, item)| deposit(cx, items, at, item.take()))?;
            }
            (Self::Add, [places, other]) => {
                let mut pairs = indices(places)?.into_iter().zip(other.items()?);
                pairs.try_for_each(|(at, item)| deposit(cx, items, at, item.clone()))?;
            }
            (Self::Clear, [places]) => {
                for at in indices(places)? {
                    if let Some(item) = items.get_mut(at) {
                        *item = zero();
                    }
                }
            }
            (Self::Open | Self::Close, [at]) => match index(at)? {
                at if at >= items.len() => {}
                at if *self == Self::Open => items.insert(at, zero()),
                at => drop(items.remove(at)),
            },
            _ => bail!("{self:?} has the wrong number of inputs"),
        }
        Ok(())
    }
}

fn zero() -> Tensor {
    thread_local!(static ZERO: Tensor = Tensor::sequence(Vec::new()));
    ZERO.with(Tensor::clone)
}

fn is_zero(item: &Tensor) -> bool {
    item.dtype() == DType::Sequence && item.items().is_ok_and(<[_]>::is_empty)
}

fn position(index: i64) -> Result<usize> {
    check_len(index.try_into().map_err(|_| Error::invalid(format_args!("index {index} is out of range for a list")))?)
}

fn index(tensor: &Tensor) -> Result<usize> {
    position(tensor.int()?)
}

fn indices(tensor: &Tensor) -> Result<Vec<usize>> {
    tensor.ints()?.into_iter().map(position).collect()
}

fn deposit(cx: &mut Context, items: &mut Vec<Tensor>, at: usize, item: Tensor) -> Result<()> {
    if at >= items.len() {
        items.resize_with(check_len(at)?, zero);
        items.push(item);
    } else if is_zero(&items[at]) {
        items[at] = item;
    } else if item.dtype() == DType::Sequence {
        let mut parts = item.items()?.iter().cloned().enumerate();
        items[at].deepen(item.nesting() - 1);
        items[at].edit_items(|inner| parts.try_for_each(|(at, part)| deposit(cx, inner, at, part)))?;
    } else if item.dtype().has_gradient() {
        items[at] = cx.apply(&Binary::Add, [items[at].take(), item])?;
    }
    Ok(())
}

fn shape_in(tensor: &Tensor) -> Result<Shape> {
    Ok(tensor.ints()?.into_iter().map(|size| size as usize).collect())
}

fn read(items: &[Tensor], facts: &[Fact], operands: &[Tensor]) -> Result<Tensors> {
    let first = index(&operands[0])? * facts.len();
    let item = |(number, fact): (usize, &Fact)| match (items.get(first + number), operands.get(1 + number)) {
        (found, Some(shape)) if found.is_none_or(is_zero) && !fact.dtype.is_container() => {
            Tensor::zeros(fact.dtype, &shape_in(shape)?)
        }
        (found, _) => Ok(found.cloned().unwrap_or_else(zero)),
    };
    facts.iter().enumerate().map(item).collect()
}

fn stack(items: &[Tensor], dtype: DType, shape: &Tensor) -> Result<Tensor> {
    let shape = shape_in(shape)?;
    let mut out = Tensor::zeros(dtype, &shape)?;
    for (number, item) in items.iter().take(shape[0]).enumerate().filter(|(_, item)| !is_zero(item)) {
        ensure!(
            item.dtype() == dtype && *item.shape() == shape[1..],
            "item {number} is {item:?}, which is no slice of {out:?}"
        );
        let len = item.bytes().len();
        out.bytes_mut()[number * len..][..len].copy_from_slice(item.bytes());
    }
    Ok(out)
}

fn fill(gradient: Option<&Tensor>, like: &Tensor) -> Result<Tensor> {
    let gradient = gradient.filter(|gradient| !is_zero(gradient));
    let Ok(models) = like.items() else {
        return gradient.cloned().map_or_else(|| Tensor::zeros(like.dtype(), like.shape()), Ok);
    };
    let items = gradient.map_or(Ok(&[][..]), Tensor::items)?;
    let filled = models.iter().enumerate().map(|(number, model)| fill(items.get(number), model));
    Ok(Tensor::container(like.dtype(), filled.collect::<Result<_>>()?))
}
