//! Lists in which an item that is missing counts as zero: the gradients of lists, and the tapes of loops and branches.
//!
//! The empty list is the zero of any list, whatever its length, and also stands for a zero item. A ledger that nothing
//! else holds is changed in place, so the gradient of a loop over a list takes linear time.

use crate::error::{Error, Result, bail, ensure};
use crate::graph::{Context, Fact, Facts, Handling, Op, Tensors, one, resolve_axis};
use crate::ops::Binary;
use crate::ops::sequence::{check_len, check_nesting};
use crate::tensor::{DType, Shape, Tensor};

/// Indices never count from the end. A row is as many items in a row as the operator takes or gives.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Ledger {
    /// `(ledger, row, items...)`: with the items added to those of that row.
    Deposit,
    /// `(ledger, row, shapes...)`: the items of that row, which have these facts. The shapes are those of the zeros for
    /// missing items, and may be left out if none is missing.
    Read(Vec<Fact>),
    /// `(ledger, indices, other)`: with each item of the other ledger added at its index.
    Add,
    /// `(ledger, indices)`: the ledger of those items.
    Pick,
    /// `(ledger, indices)`: with zeros in place of those items.
    Clear,
    /// `(ledger, index)`: with a zero put in before that item.
    Open,
    /// `(ledger, index)`: without that item.
    Close,
    /// `(ledger, shape)`: the tensor of this type and shape whose slices along the first axis are the items.
    Stack(DType),
    /// `(ledger, list)`: with zeros like the list's items in place of the missing ones.
    Fill,
    /// `(list)`: each item's size along this axis.
    Sizes(i64),
}

impl Op for Ledger {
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
        let (ledger, operands) = (inputs[0].take(), &mut inputs[1..]);
        one(match self {
            Self::Read(facts) => return read(ledger.items()?, facts, operands),
            Self::Pick => {
                let items = ledger.items()?;
                let pick = |index: usize| items.get(index).cloned().unwrap_or_else(zero);
                Tensor::sequence(indices(&operands[0])?.into_iter().map(pick).collect())
            }
            Self::Stack(dtype) => stack(ledger.items()?, *dtype, &operands[0])?,
            Self::Fill => fill(Some(&ledger), &operands[0])?,
            Self::Sizes(axis) => {
                let size = |item: &Tensor| Ok(item.shape()[resolve_axis(*axis, item.rank())?] as i64);
                Tensor::vector(&ledger.items()?.iter().map(size).collect::<Result<Vec<_>>>()?)
            }
            _ => self.edit(cx, ledger, operands)?,
        })
    }

    fn handling(&self) -> Handling {
        Handling::Unchecked
    }

    fn takes_unknown_types(&self) -> bool {
        true
    }
}

impl Ledger {
    fn edit(&self, cx: &mut Context, mut ledger: Tensor, operands: &mut [Tensor]) -> Result<Tensor> {
        match (self, operands) {
            (Self::Deposit, [row, items @ ..]) => {
                let first = index(row)? * items.len();
                for (at, item) in (first..).zip(items) {
                    deposit(cx, &mut ledger, at, item.take())?;
                }
            }
            (Self::Add, [places, other]) => {
                for (at, item) in indices(places)?.into_iter().zip(other.items()?) {
                    deposit(cx, &mut ledger, at, item.clone())?;
                }
            }
            (Self::Clear, [places]) => {
                let items = ledger.items_mut()?;
                indices(places)?.into_iter().for_each(|at| items.get_mut(at).into_iter().for_each(|item| *item = zero()));
            }
            (Self::Open | Self::Close, [at]) => match (index(at)?, ledger.items_mut()?) {
                (at, items) if at >= items.len() => {}
                (at, items) if *self == Self::Open => items.insert(at, zero()),
                (at, items) => drop(items.remove(at)),
            },
            _ => bail!("{self:?} has the wrong number of inputs"),
        }
        Ok(ledger)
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

fn deposit(cx: &mut Context, ledger: &mut Tensor, at: usize, item: Tensor) -> Result<()> {
    ledger.deepen(item.nesting().max(1));
    check_nesting(ledger.nesting())?;
    let items = ledger.items_mut()?;
    if at >= items.len() {
        items.resize_with(check_len(at)?, zero);
        items.push(item);
    } else if is_zero(&items[at]) {
        items[at] = item;
    } else if item.dtype() == DType::Sequence {
        for (inner, part) in item.items()?.iter().enumerate() {
            deposit(cx, &mut items[at], inner, part.clone())?;
        }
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
        ensure!(item.dtype() == dtype && *item.shape() == shape[1..], "item {number} is {item:?}, which is no slice of {out:?}");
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
