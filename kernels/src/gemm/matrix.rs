//! A borrowed matrix with any strides.

use crate::memory::span;

const _: () = assert!(cfg!(target_endian = "little"), "weights are read as they lie in little-endian files");

/// A borrowed `f32` matrix. Shapes are `[rows, columns]`, and strides count values, not bytes.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a> {
    bytes: &'a [u8],
    shape: [usize; 2],
    strides: [usize; 2],
}

impl<'a> Matrix<'a> {
    /// A row-major matrix without gaps. Panics if there are too few values.
    #[inline]
    pub fn dense(values: &'a [f32], shape: [usize; 2]) -> Self {
        Self::strided(values, shape, [shape[1], 1])
    }

    /// A matrix whose entry `(i, j)` is `values[i * strides[0] + j * strides[1]]`. Panics if there are too few values.
    #[inline]
    pub fn strided(values: &'a [f32], shape: [usize; 2], strides: [usize; 2]) -> Self {
        Self::from_bytes(bytes_of(values), shape, strides)
    }

    /// Like [`strided`](Self::strided), over little-endian bytes of any alignment.
    #[inline]
    pub fn from_bytes(bytes: &'a [u8], shape: [usize; 2], strides: [usize; 2]) -> Self {
        assert!(span(shape, strides) <= bytes.len() / size_of::<f32>(), "the matrix has too few values");
        // The stride of an axis without a second entry means nothing; 1 opens the fast paths.
        let strides = [0, 1].map(|axis| if shape[axis] > 1 && shape[1 - axis] > 0 { strides[axis] } else { 1 });
        Self { bytes, shape, strides }
    }

    /// The transpose, without moving anything.
    #[inline]
    pub fn transposed(self) -> Self {
        Self { shape: [self.shape[1], self.shape[0]], strides: [self.strides[1], self.strides[0]], ..self }
    }

    /// `[rows, columns]`
    #[inline]
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    #[inline]
    pub(crate) fn strides(&self) -> [usize; 2] {
        self.strides
    }

    /// The address of an entry, which may be unaligned.
    #[inline]
    pub(crate) fn at(&self, row: usize, column: usize) -> *const f32 {
        self.bytes.as_ptr().cast::<f32>().wrapping_add(row * self.strides[0] + column * self.strides[1])
    }
}

/// The bytes of some values, for the functions that take weights as they lie in a file.
#[inline]
pub fn bytes_of(values: &[f32]) -> &[u8] {
    // SAFETY: an `f32` is four initialised bytes.
    unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) }
}
