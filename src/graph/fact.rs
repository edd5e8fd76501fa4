//! What is known about a value before it is computed.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use super::Dim;
use crate::error::{Error, Result, ensure};
use crate::limits;
use crate::tensor::{DType, Shape, Tensor};

pub(crate) type Dims = SmallVec<[Dim; 4]>;

/// A value's type, and as much of its shape and contents as is known.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Fact {
    pub(crate) dtype: DType,
    /// `None` if even the rank is unknown.
    pub(crate) dims: Option<Dims>,
    pub(crate) content: Content,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Content {
    Unknown,
    Value(Tensor),
    /// The elements of a small integer tensor that is computed from sizes.
    Sizes(Arc<[Dim]>),
    /// What holds for every item of a container, and their number.
    Items(Arc<Fact>, Dim),
    /// A container in which no item is set yet, the items that it is meant for, and their number.
    Vacant(Arc<Fact>, Dim),
}

impl Fact {
    pub(crate) fn new(dtype: DType, dims: impl IntoIterator<Item = impl Into<Dim>>) -> Self {
        Self::with_dims(dtype, Some(dims.into_iter().map(Into::into).collect()))
    }

    pub(crate) fn with_dims(dtype: DType, dims: Option<Dims>) -> Self {
        Self { dtype, dims, content: Content::Unknown }
    }

    pub(crate) fn scalar(dtype: DType) -> Self {
        Self::with_dims(dtype, Some(Dims::new()))
    }

    /// A tensor of any shape.
    pub(crate) fn any(dtype: DType) -> Self {
        Self::with_dims(dtype, None)
    }

    /// A tensor whose sizes are unknown, and its rank too if that is `None`.
    pub(crate) fn of_rank(dtype: DType, rank: impl Into<Option<usize>>) -> Self {
        let rank = rank.into().filter(|&rank| rank <= limits::RANK);
        Self::with_dims(dtype, rank.map(|rank| Dims::from_elem(Dim::Unknown, rank)))
    }

    /// A sequence, optional or map whose items all fit `item`.
    pub(crate) fn container(dtype: DType, item: &Fact) -> Self {
        Self { content: Content::Items(Arc::new(item.form()), Dim::Unknown), ..Self::scalar(dtype) }
    }

    /// The type and shape of a tensor, without its values.
    pub(crate) fn form_of(tensor: &Tensor) -> Self {
        match tensor.items() {
            Ok([_, values]) if tensor.dtype() == DType::Map => Self::container(DType::Map, &Self::any(values.dtype())),
            // An unset item says nothing about the others.
            Ok([first, ..]) if first.dtype() != DType::Optional => {
                Self::container(tensor.dtype(), &Self::any(first.dtype()))
            }
            _ => Self::new(tensor.dtype(), tensor.shape().iter().copied()),
        }
    }

    /// All about a tensor, its values included.
    pub(crate) fn of(tensor: &Tensor) -> Self {
        if tensor.dtype().is_container() {
            return Self::form_of(tensor);
        }
        Self { content: Content::Value(tensor.clone()), ..Self::new(tensor.dtype(), tensor.shape().iter().copied()) }
    }

    /// The same fact without the values.
    pub(crate) fn form(&self) -> Self {
        match self.content {
            Content::Items(..) | Content::Vacant(..) => self.clone(),
            _ => self.retyped(self.dtype),
        }
    }

    /// The same shape with another type.
    pub(crate) fn retyped(&self, dtype: DType) -> Self {
        Self::with_dims(dtype, self.dims.clone())
    }

    /// Adds the elements of a small integer tensor, as formulas.
    pub(crate) fn holding(self, elements: &[Dim]) -> Self {
        let numbers: Option<Vec<i64>> = elements.iter().map(Dim::known).collect();
        let tensor = numbers.zip(self.shape()).map(|(numbers, shape)| Tensor::new(&shape, &numbers)?.cast(self.dtype));
        let content = match tensor {
            Some(Ok(tensor)) => Content::Value(tensor),
            Some(Err(_)) => Content::Unknown,
            None => Content::Sizes(elements.into()),
        };
        Self { content, ..self }
    }

    pub(crate) fn rank(&self) -> Option<usize> {
        self.dims.as_ref().map(Dims::len)
    }

    /// The size of an axis, which counts from the end if negative. Unknown if there is no such axis.
    pub(crate) fn dim(&self, axis: i64) -> Dim {
        let dim = |dims: &Dims| Some(dims[resolve_axis(axis, dims.len()).ok()?].clone());
        self.dims.as_ref().and_then(dim).unwrap_or(Dim::Unknown)
    }

    /// The shape, if every size is known.
    pub(crate) fn shape(&self) -> Option<Shape> {
        self.dims.as_ref()?.iter().map(Dim::size).collect()
    }

    /// The number of elements.
    pub(crate) fn len(&self) -> Dim {
        self.dims.as_ref().map_or(Dim::Unknown, Dim::product)
    }

    /// The number of elements if it is known, which is far cheaper to tell than its formula.
    pub(crate) fn known_len(&self) -> Option<usize> {
        let dims = self.dims.as_ref()?;
        let is_known = dims.iter().all(|dim| dim.known().is_some()) || dims.contains(&Dim::Known(0));
        is_known.then(|| self.len().size())?
    }

    pub(crate) fn value(&self) -> Option<&Tensor> {
        match &self.content {
            Content::Value(tensor) => Some(tensor),
            _ => None,
        }
    }

    /// What is known of a container's items.
    pub(crate) fn item(&self) -> Fact {
        match &self.content {
            Content::Items(item, _) | Content::Vacant(item, _) => Fact::clone(item),
            _ => Self::any(DType::Unknown),
        }
    }

    /// The number of a container's items.
    pub(crate) fn item_count(&self) -> Dim {
        match &self.content {
            Content::Items(_, count) | Content::Vacant(_, count) => count.clone(),
            _ => Dim::Unknown,
        }
    }

    pub(crate) fn with_item_count(mut self, count: Dim) -> Self {
        if let Content::Items(_, own) | Content::Vacant(_, own) = &mut self.content {
            *own = if count.known().is_some_and(|count| count < 0) { Dim::Unknown } else { count };
        }
        self
    }

    /// The elements of a small integer tensor such as a shape, each as far as it is known. `None` if their number isn't.
    pub(crate) fn elements(&self) -> Result<Option<Dims>> {
        ensure!(self.dtype.is_integer(), "expected integers, but found {self}");
        let Some(len) = self.len().size() else { return Ok(None) };
        ensure!(len <= 2 * limits::RANK, "expected a few integers, but found {self}");
        Ok(Some(match &self.content {
            Content::Value(tensor) => tensor.ints()?.into_iter().map(Dim::Known).collect(),
            Content::Sizes(sizes) => sizes.iter().cloned().collect(),
            _ => Dims::from_elem(Dim::Unknown, len),
        }))
    }

    /// The one element of an integer tensor such as a count, as far as it is known.
    pub(crate) fn element(&self) -> Result<Dim> {
        let Some(mut all) = self.elements()? else { return Ok(Dim::Unknown) };
        ensure!(all.len() == 1, "expected one integer, but found {self}");
        Ok(all.swap_remove(0))
    }

    /// The sizes of a tensor that must have this rank.
    pub(crate) fn dims_of_rank(&self, rank: usize, what: &str) -> Result<Dims> {
        ensure!(self.rank().is_none_or(|own| own == rank), "{what} must have {rank} axes, but it is {self}");
        Ok(self.dims.clone().unwrap_or_else(|| Dims::from_elem(Dim::Unknown, rank)))
    }

    /// Whether one value could have both types and shapes.
    pub(crate) fn admits(&self, other: &Fact) -> bool {
        let agree = |(a, b): (&Dims, &Dims)| a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.unify(b).is_some());
        let is_open = self.dtype == DType::Unknown || other.dtype == DType::Unknown;
        (is_open || self.dtype == other.dtype) && self.dims.as_ref().zip(other.dims.as_ref()).is_none_or(agree)
    }

    /// What holds for a value that is described by one fact or the other.
    pub(crate) fn join(&self, other: &Fact) -> Fact {
        if self.dtype != other.dtype {
            return Self::any(DType::Unknown);
        }
        let dims = self.dims.as_ref().zip(other.dims.as_ref()).filter(|(a, b)| a.len() == b.len());
        let join = |(a, b): (&Dim, &Dim)| if a == b { a.clone() } else { Dim::Unknown };
        let content = match (&self.content, &other.content) {
            (Content::Items(a, m), Content::Items(b, n)) => Content::Items(Arc::new(a.join(b)), join((m, n))),
            (Content::Vacant(a, m), Content::Vacant(b, n)) => Content::Vacant(Arc::new(a.join(b)), join((m, n))),
            (Content::Vacant(_, m), Content::Items(item, n)) | (Content::Items(item, m), Content::Vacant(_, n)) => {
                Content::Items(item.clone(), join((m, n)))
            }
            (a, b) if a == b => a.clone(),
            _ => Content::Unknown,
        };
        Self { dtype: self.dtype, dims: dims.map(|(a, b)| a.iter().zip(b).map(join).collect()), content }
    }
}

/// The index of an axis that counts from the end if negative.
pub(crate) fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let index = if axis < 0 { axis + rank as i64 } else { axis };
    usize::try_from(index)
        .ok()
        .filter(|&index| index < rank)
        .ok_or_else(|| Error::invalid(format_args!("axis {axis} is out of range for a tensor of rank {rank}")))
}

/// For each axis of a tensor, whether it is among `axes`.
pub(crate) fn mark_axes(axes: &[i64], rank: usize) -> Result<SmallVec<[bool; 8]>> {
    let mut marks = SmallVec::from_elem(false, rank);
    for &axis in axes {
        marks[resolve_axis(axis, rank)?] = true;
    }
    Ok(marks)
}

/// The shape that these shapes broadcast to, by NumPy's rule.
pub(crate) fn broadcast_dims<'a>(shapes: impl IntoIterator<Item = &'a [Dim]>) -> Result<Dims> {
    let mut result = Dims::new();
    for dims in shapes {
        let (longer, shorter) = if dims.len() > result.len() { (dims, &result[..]) } else { (&result[..], dims) };
        let mut both: Dims = longer.iter().cloned().collect();
        for (dim, other) in both.iter_mut().rev().zip(shorter.iter().rev()) {
            *dim = dim.broadcast(other).ok_or_else(|| {
                Error::invalid(format_args!("the shapes {} and {} don't broadcast", show(&result), show(dims)))
            })?;
        }
        result = both;
    }
    Ok(result)
}

/// The type that all these inputs must share. `first` is the number of the first of them among the node's inputs.
pub(crate) fn common_dtype(facts: &[Fact], first: usize) -> Result<DType> {
    let dtype = facts.first().ok_or_else(|| Error::invalid("there must be at least one input"))?.dtype;
    for (index, fact) in (first..).zip(facts) {
        ensure!(fact.dtype == dtype, "input {index} is {}, but input {first} is {dtype}", fact.dtype);
    }
    Ok(dtype)
}

/// A shape as messages write it.
pub(crate) fn show(dims: &[Dim]) -> String {
    format!("[{}]", dims.iter().map(Dim::to_string).collect::<Vec<_>>().join(", "))
}

impl fmt::Display for Fact {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (&self.content, &self.dims) {
            (Content::Items(item, _) | Content::Vacant(item, _), _) => write!(f, "{} of {item}", self.dtype),
            _ if self.dtype.is_container() => write!(f, "{}", self.dtype),
            (_, Some(dims)) => write!(f, "{} {}", self.dtype, show(dims)),
            (_, None) => write!(f, "{} [...]", self.dtype),
        }
    }
}
