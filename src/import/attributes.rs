//! A node's attributes in either format, and the adapters from them to the types that rules ask for.

use std::fmt;

use bytes::Bytes;

use crate::error::{Error, Result};
use crate::limits;
use crate::tensor::{DType, Tensor};

#[derive(Clone, Debug)]
pub(crate) enum Attribute {
    Int(i64),
    Float(f64),
    Bytes(Bytes),
    Type(DType),
    Tensor(Tensor),
    /// A TensorFlow shape: `None` if its rank is open, and -1 for an open size.
    Shape(Option<Vec<i64>>),
    List(Vec<Attribute>),
    Graph(super::onnx::Subgraph),
    /// A value that could not be decoded. That matters only to a rule that reads it.
    Broken(Error),
}

impl From<Result<Attribute>> for Attribute {
    fn from(decoded: Result<Attribute>) -> Self {
        decoded.unwrap_or_else(Self::Broken)
    }
}

impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Int(number) => write!(f, "{number}"),
            Self::Float(number) => write!(f, "{number:?}"),
            Self::Bytes(bytes) => write!(f, "{:?}", String::from_utf8_lossy(bytes)),
            Self::Type(dtype) => write!(f, "{dtype}"),
            Self::Tensor(tensor) => write!(f, "{tensor:?}"),
            Self::Shape(shape) => write!(f, "the shape {shape:?}"),
            Self::List(items) => write!(f, "a list of {}", items.len()),
            Self::Graph(graph) => write!(f, "{graph:?}"),
            Self::Broken(error) => write!(f, "{error}"),
        }
    }
}

impl Attribute {
    pub(crate) fn to<T: FromAttribute>(&self) -> Result<T> {
        match self {
            Self::Broken(error) => Err(error.clone()),
            _ => {
                // A tensor that is read as a list becomes an attribute for each element.
                let elements = if let (Self::Tensor(tensor), true) = (self, T::IS_LIST) { tensor.len() } else { 0 };
                let _scratch = limits::scratch::<(Self, i64, i64)>(elements)?;
                T::adapt(self).ok_or_else(|| Error::invalid(format_args!("expected {}, but found {self}", T::EXPECTED)))
            }
        }
    }

    /// The elements of a list or of a tensor; a single value counts as a list of one.
    fn elements(&self) -> Option<Vec<Attribute>> {
        match self {
            Self::List(items) => Some(items.clone()),
            Self::Shape(shape) => Some(shape.as_ref()?.iter().map(|&size| Self::Int(size)).collect()),
            Self::Tensor(tensor) => match tensor.dtype() {
                DType::String => Some(tensor.strings().ok()?.iter().cloned().map(Self::Bytes).collect()),
                dtype if dtype.is_float() => Some(tensor.floats().ok()?.into_iter().map(Self::Float).collect()),
                _ => Some(tensor.ints().ok()?.into_iter().map(Self::Int).collect()),
            },
            single => Some(vec![single.clone()]),
        }
    }

    /// The one element of a tensor, since values move between attributes and inputs; anything else as it is.
    fn single(&self) -> Option<Attribute> {
        match self {
            Self::Tensor(tensor) if tensor.len() == 1 => self.elements()?.pop(),
            _ => Some(self.clone()),
        }
    }
}

/// The sizes of a shape in which nothing may be open.
pub(super) fn fixed_shape(sizes: Option<Vec<i64>>) -> Result<Vec<usize>> {
    Attribute::Shape(sizes).to().map_err(|error| error.at("a tensor's shape"))
}

/// A type that a rule can ask an attribute, or a constant input, to have.
pub(crate) trait FromAttribute: Sized {
    const EXPECTED: &str;
    /// Whether it is an element type, which a format may give by its number.
    const IS_TYPE: bool = false;
    const IS_LIST: bool = false;
    fn adapt(attribute: &Attribute) -> Option<Self>;
}

impl FromAttribute for i64 {
    const EXPECTED: &str = "an integer";
    fn adapt(attribute: &Attribute) -> Option<Self> {
        match attribute.single()? {
            Attribute::Int(number) => Some(number),
            _ => None,
        }
    }
}

/// Sizes and counts stay within 32 bits, so that rules can add and multiply a few without overflow.
impl FromAttribute for usize {
    const EXPECTED: &str = "an integer from 0 to 2147483647";
    fn adapt(attribute: &Attribute) -> Option<Self> {
        i32::try_from(i64::adapt(attribute)?).ok()?.try_into().ok()
    }
}

impl FromAttribute for bool {
    const EXPECTED: &str = "true or false";
    fn adapt(attribute: &Attribute) -> Option<Self> {
        i64::adapt(attribute).map(|number| number != 0)
    }
}

impl FromAttribute for f64 {
    const EXPECTED: &str = "a number";
    fn adapt(attribute: &Attribute) -> Option<Self> {
        match attribute.single()? {
            Attribute::Float(number) => Some(number),
            Attribute::Int(number) => Some(number as f64),
            _ => None,
        }
    }
}

impl FromAttribute for f32 {
    const EXPECTED: &str = "a number";
    fn adapt(attribute: &Attribute) -> Option<Self> {
        f64::adapt(attribute).map(|number| number as f32)
    }
}

impl FromAttribute for Bytes {
    const EXPECTED: &str = "a string";
    fn adapt(attribute: &Attribute) -> Option<Self> {
        match attribute.single()? {
            Attribute::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }
}

impl FromAttribute for String {
    const EXPECTED: &str = "a string in UTF-8";
    fn adapt(attribute: &Attribute) -> Option<Self> {
        String::from_utf8(Bytes::adapt(attribute)?.into()).ok()
    }
}

impl FromAttribute for DType {
    const EXPECTED: &str = "a supported element type";
    const IS_TYPE: bool = true;
    fn adapt(attribute: &Attribute) -> Option<Self> {
        match attribute {
            Attribute::Type(dtype) => Some(*dtype),
            _ => None,
        }
    }
}

impl FromAttribute for Tensor {
    const EXPECTED: &str = "a tensor";
    fn adapt(attribute: &Attribute) -> Option<Self> {
        match attribute {
            Attribute::Tensor(tensor) => Some(tensor.clone()),
            _ => None,
        }
    }
}

impl FromAttribute for Attribute {
    const EXPECTED: &str = "anything";
    fn adapt(attribute: &Attribute) -> Option<Self> {
        Some(attribute.clone())
    }
}

impl<T: FromAttribute> FromAttribute for Vec<T> {
    const EXPECTED: &str = "a list of another kind of values";
    const IS_LIST: bool = true;
    fn adapt(attribute: &Attribute) -> Option<Self> {
        attribute.elements()?.iter().map(T::adapt).collect()
    }
}

impl<T: FromAttribute, const N: usize> FromAttribute for [T; N] {
    const EXPECTED: &str = "a list of another length or kind";
    const IS_LIST: bool = true;
    fn adapt(attribute: &Attribute) -> Option<Self> {
        Vec::adapt(attribute)?.try_into().ok()
    }
}
