//! Operators that read a shape, or give the same elements another one.

use crate::error::{Error, Result, bail, ensure};
use crate::graph::{Context, Dim, Dims, Fact, Facts, Handling, Op, Tensors, exactly, mark_axes, one, show};
use crate::tensor::{DType, Tensor};

/// A tensor's shape, as an `int64` vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ShapeOf;

impl Op for ShapeOf {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        one(match &x.dims {
            Some(dims) => Fact::new(DType::I64, [dims.len()]).holding(dims),
            None => Fact::of_rank(DType::I64, 1),
        })
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let shape = inputs[0].shape();
        let mut out = cx.buffer(DType::I64, &[shape.len()])?;
        out.values_mut().iter_mut().zip(shape).for_each(|(slot, &size)| *slot = size as i64);
        one(out)
    }

    fn handling(&self) -> Handling {
        Handling::Unchecked
    }
}

/// Inputs: a tensor and its new shape, in which one size may be -1 for "the rest".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reshape {
    /// Whether a size of 0 means the input's size on that axis.
    pub(crate) zero_copies: bool,
}

impl Op for Reshape {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x, shape] = exactly(inputs)?;
        let Some(asked) = shape.elements()? else { return one(Fact::any(x.dtype)) };
        let misfit = || Error::invalid(format_args!("{x} can't be reshaped to {}", show(&asked)));
        let dims = (0..).zip(&asked).map(|(axis, size)| self.size(x, axis, size).ok_or_else(misfit));
        let mut dims = dims.collect::<Result<Dims>>()?;
        if let Some(open) = asked.iter().position(|size| size.is(-1)) {
            dims[open] = Dim::Known(1);
            dims[open] = rest(x, &dims);
        }
        let is_exact = x.shape().is_some() && shape.value().is_some();
        let fact = Fact::new(x.dtype, dims);
        if fact.len().unify(&x.len()).is_none() || (is_exact && fact.shape().is_none()) {
            return Err(misfit());
        }
        ensure!(asked.iter().filter(|size| size.is(-1)).count() <= 1, "only one size of {} may be -1", show(&asked));
        one(fact)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        one(inputs[0].reshaped(&cx.output_shape(0)?)?)
    }

    fn handling(&self) -> Handling {
        Handling::Movement(|input| input == 0)
    }

    fn is_view(&self) -> bool {
        true
    }
}

impl Reshape {
    fn size(self, x: &Fact, axis: i64, asked: &Dim) -> Option<Dim> {
        match asked {
            Dim::Known(0) if self.zero_copies => {
                x.rank().is_none_or(|rank| (axis as usize) < rank).then(|| x.dim(axis))
            }
            Dim::Known(size) => (*size >= -1).then(|| asked.clone()),
            // A formula is the size only if it can't turn out to be one of the two special values.
            _ if asked.is_at_least(self.zero_copies.into()) || *asked == x.dim(axis) => Some(asked.clone()),
            _ => Some(Dim::Unknown),
        }
    }
}

/// The size that -1 stands for. As in TensorFlow, if a size is 0 then the zeros on both sides are left out.
fn rest(x: &Fact, others: &[Dim]) -> Dim {
    if !others.iter().any(|size| size.is(0)) {
        return match (x.len(), Dim::product(others)) {
            // A run in which it leaves a remainder fails.
            (open @ Dim::Formula(_), Dim::Known(divisor)) => open.div_floor(divisor),
            (len, divisor) => len.div_exact(&divisor),
        };
    }
    let filled = |dims: &[Dim]| Dim::product(dims.iter().filter(|size| !size.is(0)));
    x.dims.as_ref().filter(|_| x.shape().is_some()).map_or(Dim::Unknown, |dims| filled(dims).div_exact(&filled(others)))
}

/// Removes these axes, which must have size 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Squeeze(pub(crate) Vec<i64>);

impl Op for Squeeze {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        let Some(dims) = &x.dims else { return one(x.form()) };
        let mut kept = Dims::new();
        for (axis, (dim, removed)) in dims.iter().zip(mark_axes(&self.0, dims.len())?).enumerate() {
            match dim.known() {
                _ if !removed => kept.push(dim.clone()),
                Some(size) if size != 1 => bail!("axis {axis} of {x} can't be removed, since its size is not 1"),
                _ => {}
            }
        }
        one(Fact::new(x.dtype, kept))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        one(inputs[0].reshaped(&cx.output_shape(0)?)?)
    }

    fn handling(&self) -> Handling {
        Handling::Movement(|_| true)
    }

    fn checks_only_shapes(&self) -> bool {
        true
    }

    fn is_view(&self) -> bool {
        true
    }
}

/// Inserts axes of size 1, at these places in the result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Unsqueeze(pub(crate) Vec<i64>);

impl Op for Unsqueeze {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        let Some(dims) = &x.dims else { return one(x.form()) };
        let mut old = dims.iter().cloned();
        let marks = mark_axes(&self.0, dims.len() + self.0.len())?;
        match marks.iter().map(|&is_new| if is_new { Some(Dim::Known(1)) } else { old.next() }).collect() {
            Some(dims) => one(Fact::with_dims(x.dtype, Some(dims))),
            None => bail!("an axis is repeated in {:?}", self.0),
        }
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        one(inputs[0].reshaped(&cx.output_shape(0)?)?)
    }

    fn handling(&self) -> Handling {
        Handling::Movement(|_| true)
    }

    fn checks_only_shapes(&self) -> bool {
        true
    }

    fn is_view(&self) -> bool {
        true
    }
}
