//! Types and shapes as the public API shows them.

use std::fmt;
use std::ops::{Add, Mul, Sub};

use super::{Dim, Fact, show};
use crate::tensor::DType;

/// The size of an axis, as far as it is known before a run: a number, a name, a formula such as `2*seq+1`, or `?`.
///
/// It converts from a `usize`, and from a `&str`, which is a name or `"?"`.
///
/// ```
/// use defrost::Size;
///
/// assert_eq!((Size::from("seq") * 2 + 1).to_string(), "2*seq+1");
/// assert_eq!((Size::from(3) * 2).known(), Some(6));
/// ```
#[derive(Clone)]
pub struct Size(pub(crate) Dim);

impl Size {
    /// A size of which nothing is known.
    pub const UNKNOWN: Self = Self(Dim::Unknown);

    /// The number, if it is the same in every run.
    pub fn known(&self) -> Option<usize> {
        self.0.size()
    }
}

impl From<usize> for Size {
    fn from(size: usize) -> Self {
        Self(size.into())
    }
}

impl From<&str> for Size {
    fn from(name: &str) -> Self {
        if matches!(name, "" | "?") { Self::UNKNOWN } else { Self(Dim::named(name)) }
    }
}

impl<T: Into<Size>> Add<T> for Size {
    type Output = Self;
    fn add(self, other: T) -> Self {
        Self(self.0 + other.into().0)
    }
}

impl<T: Into<Size>> Sub<T> for Size {
    type Output = Self;
    fn sub(self, other: T) -> Self {
        Self(self.0 - other.into().0)
    }
}

impl<T: Into<Size>> Mul<T> for Size {
    type Output = Self;
    fn mul(self, other: T) -> Self {
        Self(self.0 * other.into().0)
    }
}

/// The [`Size`] of each axis, or not even their number. It displays as `[batch, 2*seq, 384]`, or as `[...]`.
///
/// It converts from an array or a vector of sizes, and from a tuple, which may mix names and numbers:
///
/// ```
/// use defrost::Shape;
///
/// assert_eq!(Shape::from(("batch", "?", 3)).to_string(), "[batch, ?, 3]");
/// assert_eq!(Shape::from([2, 3]).to_string(), "[2, 3]");
/// assert_eq!(Shape::from(()).rank(), Some(0));
/// ```
#[derive(Clone)]
pub struct Shape(Option<Vec<Size>>);

impl Shape {
    /// A shape with any number of axes.
    pub const UNKNOWN: Self = Self(None);

    /// The number of axes, if that is known.
    pub fn rank(&self) -> Option<usize> {
        self.sizes().map(<[Size]>::len)
    }

    /// The size of each axis, if their number is known.
    pub fn sizes(&self) -> Option<&[Size]> {
        self.0.as_deref()
    }
}

impl<T: Into<Size>> From<Vec<T>> for Shape {
    fn from(sizes: Vec<T>) -> Self {
        Self(Some(sizes.into_iter().map(Into::into).collect()))
    }
}

impl<T: Into<Size> + Clone> From<&[T]> for Shape {
    fn from(sizes: &[T]) -> Self {
        sizes.to_vec().into()
    }
}

impl<T: Into<Size>, const N: usize> From<[T; N]> for Shape {
    fn from(sizes: [T; N]) -> Self {
        Vec::from(sizes).into()
    }
}

macro_rules! from_tuples {
    ($(($($part:ident $index:tt),*))*) => {$(
        impl<$($part: Into<Size>),*> From<($($part,)*)> for Shape {
            fn from(_sizes: ($($part,)*)) -> Self {
                Self(Some(vec![$(_sizes.$index.into()),*]))
            }
        }
    )*};
}
from_tuples!(() (A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));

/// What is known of a tensor before it is computed. It displays as `float32 [batch, 3]`.
#[derive(Clone)]
#[non_exhaustive]
pub struct TensorType {
    /// The type of the elements.
    pub dtype: DType,
    /// The shape.
    pub shape: Shape,
}

impl TensorType {
    /// The type of tensors with these elements and this shape.
    pub fn new(dtype: DType, shape: impl Into<Shape>) -> Self {
        Self { dtype, shape: shape.into() }
    }

    pub(crate) fn of(fact: &Fact) -> Self {
        Self::new(fact.dtype, Shape(fact.dims.as_ref().map(|dims| dims.iter().cloned().map(Size).collect())))
    }

    pub(crate) fn fact(&self) -> Fact {
        Fact::with_dims(self.dtype, self.shape.sizes().map(|sizes| sizes.iter().map(|size| size.0.clone()).collect()))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let dims = self.sizes().map(|sizes| sizes.iter().map(|size| size.0.clone()).collect::<Vec<_>>());
        f.write_str(&dims.map_or_else(|| "[...]".to_owned(), |dims| show(&dims)))
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fact().fmt(f)
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self}")
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self}")
    }
}

impl fmt::Debug for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self}")
    }
}
