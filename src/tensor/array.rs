//! Conversions between tensors and Rust's vectors or ndarray's arrays.

use std::sync::Arc;

use ndarray::{ArrayBase, ArrayD, ArrayViewD, Data, Dimension};

use super::block::Block;
use super::storage::Storage;
use super::{Element, Shape, Tensor};
use crate::error::{Error, Result};

impl Tensor {
    /// A tensor that takes the values over, without a copy. They are in row-major order.
    pub fn from_vec<T: Element>(shape: &[usize], values: Vec<T>) -> Result<Self> {
        Self::owning([values.len()][..].into(), values, 0).reshaped(shape)
    }

    /// The tensor as an array, without a copy. Fails if its elements are not of type `T`.
    pub fn view<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        ArrayViewD::from_shape(self.shape(), self.as_slice()?).map_err(Error::invalid)
    }

    /// The elements in row-major order. Fails if they are not of type `T`.
    ///
    /// The vector takes over the memory of a run's output, or of a tensor that was made from a vector or an owned array.
    /// The values are copied if another tensor or the model shares them, and if a branch or a loop has made them.
    pub fn into_vec<T: Element>(mut self) -> Result<Vec<T>> {
        self.expect(T::DTYPE)?;
        let range = self.byte_range();
        if let Storage::Owned(block) = self.storage {
            let block = match Arc::try_unwrap(block).map(|block| block.into_vec(range)) {
                Ok(Ok(values)) => return Ok(values),
                Ok(Err(block)) => Arc::new(block),
                Err(shared) => shared,
            };
            self.storage = Storage::Owned(block);
        }
        Ok(self.as_slice()?.to_vec())
    }

    /// Like [`Self::into_vec`], as an array of the tensor's shape.
    pub fn into_array<T: Element>(self) -> Result<ArrayD<T>> {
        let shape = self.shape.clone();
        ArrayD::from_shape_vec(&shape[..], self.into_vec()?).map_err(Error::invalid)
    }

    /// The tensor's elements are the values from `start` on.
    fn owning<T: Element>(shape: Shape, values: Vec<T>, start: usize) -> Self {
        let storage = Storage::Owned(Arc::new(Block::from_vec(values)));
        Self { dtype: T::DTYPE, len: shape.iter().product(), shape, start, storage }
    }
}

/// Copies the array, whatever its memory order.
impl<T: Element, S: Data<Elem = T>, D: Dimension> From<&ArrayBase<S, D>> for Tensor {
    fn from(array: &ArrayBase<S, D>) -> Self {
        let values = match array.as_slice() {
            Some(values) => Self::vector(values),
            None => Self::vector(&array.iter().copied().collect::<Vec<_>>()),
        };
        Self { shape: array.shape().into(), ..values }
    }
}

/// Takes an owned array in row-major order over, and copies any other.
impl<T: Element, S: Data<Elem = T>, D: Dimension> From<ArrayBase<S, D>> for Tensor {
    fn from(array: ArrayBase<S, D>) -> Self {
        match array.try_into_owned_nocopy() {
            Ok(owned) if owned.is_standard_layout() => {
                let shape = owned.shape().into();
                let (values, start) = owned.into_raw_vec_and_offset();
                Self::owning(shape, values, start.unwrap_or(0))
            }
            Ok(owned) => Self::from(&owned),
            Err(borrowed) => Self::from(&borrowed),
        }
    }
}

/// Shares the tensor's memory.
impl From<&Tensor> for Tensor {
    fn from(tensor: &Tensor) -> Self {
        tensor.clone()
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{Array2, s};
    use num_complex::Complex32;

    use super::*;

    fn returns_in_place<T: Element + PartialEq + std::fmt::Debug>(values: Vec<T>) {
        let expected = values.clone();
        let address = values.as_ptr();
        let returned = Tensor::from_vec(&[values.len()], values).unwrap().into_vec::<T>().unwrap();
        assert_eq!((returned.as_ptr(), returned), (address, expected));
    }

    #[test]
    fn a_vector_comes_back_in_its_own_memory() {
        returns_in_place(vec![true, false]);
        returns_in_place(vec![Complex32::new(1.0, 2.0); 3]);
        returns_in_place(vec![7u64; 1000]);
        returns_in_place(Vec::<f32>::new());
    }

    #[test]
    fn shared_values_are_copied_and_other_types_refused() {
        let tensor = Tensor::from_vec(&[2], vec![1f32, 2.0]).unwrap();
        assert!(tensor.clone().into_vec::<u32>().is_err());
        assert_eq!(tensor.clone().into_vec::<f32>().unwrap(), tensor.as_slice::<f32>().unwrap());
        assert!(Tensor::from_vec(&[3], vec![1f32]).is_err());
    }

    #[test]
    fn an_owned_array_keeps_its_values_in_any_layout() {
        let whole = || Array2::from_shape_fn((4, 3), |(row, column)| (10 * row + column) as i16);
        for array in
            [whole(), whole().slice_move(s![1..3, ..]), whole().reversed_axes(), whole().slice_move(s![..;-1, ..])]
        {
            assert_eq!(Tensor::from(array.clone()).into_array::<i16>().unwrap(), array.into_dyn());
        }
    }
}
