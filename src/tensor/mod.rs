//! Tensors: an element type, a shape, and shared row-major storage.

mod arena;
mod array;
mod block;
mod container;
mod convert;
mod dtype;
mod element;
mod growing;
mod mapped;
mod model_file;
mod narrow;
mod storage;

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use bytes::Bytes;
use smallvec::SmallVec;

pub(crate) use self::arena::Arena;
use self::block::{Block, Placement};
pub(crate) use self::convert::convert;
pub use self::dtype::DType;
pub use self::element::Element;
pub(crate) use self::element::{Number, Real, dispatch, wrong_type};
pub(crate) use self::mapped::release_pages;
pub(crate) use self::model_file::ModelFile;
#[cfg(feature = "cli")]
pub(crate) use self::model_file::unique_name;
use self::storage::{Borrowed, Storage};
use crate::error::{Error, Result, ensure};
use crate::limits::{self, Charged, Limits, Size};

pub(crate) type Shape = SmallVec<[usize; 5]>;

/// An array of any element type and rank. Clones share their memory.
///
/// As in TensorFlow, a list of tensors is itself a tensor, with no axes and the type [`DType::Sequence`].
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Shape,
    len: usize,
    /// How many elements of the storage come before the first.
    start: usize,
    storage: Storage,
}

/// The number of elements in a shape, if such a tensor is within the limits.
pub(crate) fn checked_len(dtype: DType, shape: &[usize]) -> Result<usize> {
    let Limits { rank, tensor_bytes, .. } = limits::current();
    if shape.len() > rank {
        let message = format_args!("a tensor has {} axes, and the limit is {rank}", shape.len());
        return Err(limits::over("Limits::rank", message));
    }
    // Sizes beside a 0 are bounded too, so that no product of a tensor's sizes can overflow.
    let extent = shape.iter().try_fold(1usize, |product, &size| product.checked_mul(size.max(1)));
    let is_empty = shape.contains(&0);
    let most = if is_empty { limits::EXTENT } else { tensor_bytes };
    match extent.and_then(|extent| extent.checked_mul(dtype.width().unwrap_or(size_of::<Bytes>()))) {
        Some(bytes) if bytes <= most => Ok(shape.iter().product()),
        _ => Err(limits::over(
            "Limits::tensor_bytes",
            format_args!("a tensor of {dtype} {shape:?} is over the limit of {}", Size(tensor_bytes)),
        )),
    }
}

fn check_count(shape: &[usize], len: usize, given: usize) -> Result<()> {
    ensure!(given == len, "the shape {shape:?} holds {len} values, but there are {given}");
    Ok(())
}

impl Tensor {
    /// A tensor with a copy of the values, which are in row-major order.
    pub fn new<T: Element>(shape: &[usize], values: &[T]) -> Result<Self> {
        Self::vector(values).reshaped(shape)
    }

    /// A tensor of byte strings, which are in row-major order.
    pub fn from_strings(shape: &[usize], values: impl IntoIterator<Item = impl Into<Vec<u8>>>) -> Result<Self> {
        Self::from_shared_strings(shape, values.into_iter().map(|value| Bytes::from(value.into())).collect())
    }

    /// A tensor over packed little-endian values, which are not copied. It keeps `bytes` for as long as it needs them.
    ///
    /// This serves the types that Rust lacks too. Those of fewer than 8 bits take a byte each.
    pub fn over_bytes(dtype: DType, shape: &[usize], bytes: impl AsRef<[u8]> + Send + 'static) -> Result<Self> {
        Self::from_bytes(dtype, shape, Bytes::from_owner(bytes))
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements in row-major order. Fails if they are not of type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        self.expect(T::DTYPE)?;
        if self.len == 0 {
            return Ok(&[]);
        }
        bytemuck::checked::try_cast_slice(self.aligned_bytes()).map_err(Error::invalid)
    }

    /// Like [`Self::as_slice`], for changing the elements. They are copied first if anything else shares their memory.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        self.expect(T::DTYPE)?;
        if self.len == 0 {
            return Ok(&mut []);
        }
        bytemuck::checked::try_cast_slice_mut(self.bytes_mut()).map_err(Error::invalid)
    }

    /// The strings in row-major order. Fails for any other type.
    pub fn as_strings(&self) -> Result<impl ExactSizeIterator<Item = &[u8]>> {
        Ok(self.strings()?.iter().map(|string| &string[..]))
    }

    /// The packed little-endian elements, as [`Self::over_bytes`] takes them. Fails for strings and containers.
    pub fn as_bytes(&self) -> Result<&[u8]> {
        match self.dtype.width() {
            Some(_) => Ok(self.bytes()),
            None => Err(wrong_type(self.dtype)),
        }
    }
}

impl Tensor {
    pub(crate) fn scalar<T: Element>(value: T) -> Self {
        Self { shape: Shape::new(), ..Self::vector(&[value]) }
    }

    pub(crate) fn vector<T: Element>(values: &[T]) -> Self {
        let storage = Storage::Owned(Arc::new(Block::copy_of(bytemuck::cast_slice(values))));
        Self { dtype: T::DTYPE, shape: [values.len()][..].into(), len: values.len(), start: 0, storage }
    }

    /// Zeros, `false` or empty strings.
    pub(crate) fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        let len = checked_len(dtype, shape)?;
        let storage = match dtype.width() {
            Some(width) => Storage::Owned(Arc::new(Block::try_zeroed(len * width, Placement::CacheLine)?)),
            None if dtype == DType::String => {
                limits::afford(len * size_of::<Bytes>())?;
                Storage::Strings(Charged::new(vec![Bytes::new(); len]).into())
            }
            None => return Err(wrong_type(dtype)),
        };
        Ok(Self { dtype, shape: shape.into(), len, start: 0, storage })
    }

    /// A tensor over packed little-endian values, which are not copied.
    pub(crate) fn from_bytes(dtype: DType, shape: &[usize], mut bytes: Bytes) -> Result<Self> {
        let len = checked_len(dtype, shape)?;
        let wanted = len * dtype.width().ok_or_else(|| wrong_type(dtype))?;
        ensure!(bytes.len() == wanted, "{dtype} {shape:?} takes {wanted} bytes, but there are {}", bytes.len());
        if dtype == DType::Bool && bytes.iter().any(|&byte| byte > 1) {
            bytes = Charged::new(bytes.iter().map(|&byte| u8::from(byte != 0)).collect()).into();
        }
        let storage = Storage::Borrowed(Arc::new(Borrowed::new(bytes)));
        Ok(Self { dtype, shape: shape.into(), len, start: 0, storage })
    }

    /// Like [`Self::from_bytes`], for values that a run has made, and that count towards its memory.
    pub(crate) fn from_byte_vec(dtype: DType, shape: &[usize], bytes: Vec<u8>) -> Result<Self> {
        Self::from_bytes(dtype, shape, Charged::new(bytes).into())
    }

    pub(crate) fn from_shared_strings(shape: &[usize], values: Vec<Bytes>) -> Result<Self> {
        let len = checked_len(DType::String, shape)?;
        check_count(shape, len, values.len())?;
        let storage = Storage::Strings(Charged::new(values).into());
        Ok(Self { dtype: DType::String, shape: shape.into(), len, start: 0, storage })
    }

    pub(crate) fn rank(&self) -> usize {
        self.shape.len()
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The same elements in another shape.
    pub(crate) fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        check_count(shape, checked_len(self.dtype, shape)?, self.len)?;
        self.window(0, shape)
    }

    /// A view of the consecutive elements from `start` on, in the given shape.
    pub(crate) fn window(&self, start: usize, shape: &[usize]) -> Result<Self> {
        let len = checked_len(self.dtype, shape)?;
        ensure!(start + len <= self.len, "{shape:?} from element {start} on does not lie within {self:?}");
        ensure!(shape.is_empty() || !self.dtype.is_container(), "a {} has no axes", self.dtype);
        let view = Self {
            dtype: self.dtype,
            shape: shape.into(),
            len,
            start: self.start + start,
            storage: self.storage.clone(),
        };
        Ok(if len < self.len { view.with_own_alignment() } else { view })
    }

    /// Reading one row of a misaligned table must not make an aligned copy of the whole table.
    fn with_own_alignment(mut self) -> Self {
        if let Storage::Borrowed(whole) = &self.storage
            && !whole.is_aligned_to(self.dtype.width().unwrap_or(1))
        {
            self.storage = Storage::Borrowed(Arc::new(Borrowed::new(whole.bytes.slice(self.byte_range()))));
            self.start = 0;
        }
        self
    }

    /// The same bytes as another packed type and shape.
    pub(crate) fn reinterpreted(&self, dtype: DType, shape: &[usize]) -> Result<Self> {
        ensure!(self.dtype.width().is_some(), "{} has no bit pattern", self.dtype);
        let is_aligned_alike = dtype.real_part().width() == self.dtype.real_part().width();
        if dtype.width() == self.dtype.width() && is_aligned_alike && dtype != DType::Bool {
            return Self { dtype, ..self.clone() }.reshaped(shape);
        }
        Self::from_byte_vec(dtype, shape, self.bytes().to_vec())
    }

    /// The packed elements, at any alignment. Empty for strings and containers.
    pub(crate) fn bytes(&self) -> &[u8] {
        match &self.storage {
            Storage::Owned(block) => &block.bytes()[self.byte_range()],
            Storage::Borrowed(borrowed) => &borrowed.bytes[self.byte_range()],
            Storage::Strings(_) | Storage::Items(_) => &[],
        }
    }

    /// The packed elements, aligned for their type.
    pub(crate) fn aligned_bytes(&self) -> &[u8] {
        match &self.storage {
            Storage::Borrowed(borrowed) => &borrowed.aligned_to(self.dtype.width().unwrap_or(1))[self.byte_range()],
            _ => self.bytes(),
        }
    }

    /// The packed elements for writing; shared memory is copied first.
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        if !self.is_writable() && self.dtype.width().is_some() {
            self.storage = Storage::Owned(Arc::new(Block::copy_of(self.bytes())));
            self.start = 0;
        }
        let range = self.byte_range();
        match &mut self.storage {
            Storage::Owned(block) => Arc::get_mut(block).map_or(&mut [], |block| &mut block.bytes_mut()[range]),
            _ => &mut [],
        }
    }

    /// Whether nothing else shares the memory, so that an operator can work in place.
    pub(crate) fn is_writable(&self) -> bool {
        matches!(&self.storage, Storage::Owned(block) if Arc::strong_count(block) == 1)
    }

    /// The elements as `T`, which the caller has matched to the type: the type itself, `u8` for `bool`, or `[u8; N]`.
    pub(crate) fn values<T: Pod>(&self) -> &[T] {
        debug_assert_eq!(self.dtype.width(), Some(size_of::<T>()), "{self:?} read as another type");
        match self.len {
            0 => &[],
            _ if align_of::<T>() == 1 => bytemuck::cast_slice(self.bytes()),
            _ => bytemuck::cast_slice(self.aligned_bytes()),
        }
    }

    /// Like [`Self::values`], for writing; shared memory is copied first.
    pub(crate) fn values_mut<T: Pod>(&mut self) -> &mut [T] {
        debug_assert_eq!(self.dtype.width(), Some(size_of::<T>()), "{self:?} written as another type");
        bytemuck::cast_slice_mut(self.bytes_mut())
    }

    pub(crate) fn strings(&self) -> Result<&[Bytes]> {
        match &self.storage {
            Storage::Strings(strings) => Ok(&strings[self.start..][..self.len]),
            _ => Err(self.mismatch(DType::String)),
        }
    }

    /// Whether the two are the same elements of the same memory.
    pub(crate) fn is_same_memory(&self, other: &Self) -> bool {
        let has_same_form = self.dtype == other.dtype && self.shape == other.shape;
        has_same_form && self.dtype.width().is_some() && std::ptr::eq(self.bytes(), other.bytes())
    }

    /// Copies elements that lie in memory which is not the engine's own.
    pub(crate) fn make_owned(&mut self) {
        if let Storage::Borrowed(_) = self.storage {
            self.bytes_mut();
        }
    }

    /// Moves the tensor out, so that its new owner may change it in place, and leaves an empty one.
    pub(crate) fn take(&mut self) -> Self {
        thread_local!(static NOTHING: Tensor = Tensor::from_shared_strings(&[0], Vec::new()).expect("0 values fill [0]"));
        std::mem::replace(self, NOTHING.with(Self::clone))
    }

    pub(crate) fn expect(&self, dtype: DType) -> Result<&Self> {
        if self.dtype == dtype { Ok(self) } else { Err(self.mismatch(dtype)) }
    }

    fn mismatch(&self, wanted: DType) -> Error {
        Error::invalid(format_args!("expected {wanted}, but found {self:?}"))
    }

    fn byte_range(&self) -> std::ops::Range<usize> {
        let width = self.dtype.width().unwrap_or(0);
        self.start * width..(self.start + self.len) * width
    }
}

/// Tensors are equal if their types, shapes and bits are: NaN equals itself, and 0.0 differs from -0.0.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        let same_form = self.dtype == other.dtype && self.shape == other.shape;
        same_form
            && match &self.storage {
                Storage::Strings(_) => self.strings().ok() == other.strings().ok(),
                Storage::Items(_) => self.items().ok() == other.items().ok(),
                _ => self.bytes() == other.bytes(),
            }
    }
}

/// Shows the type and the shape, not the values.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.storage {
            Storage::Items(items) => write!(f, "{} of {}", self.dtype, items.tensors.len()),
            _ => write!(f, "{} {:?}", self.dtype, self.shape()),
        }
    }
}
