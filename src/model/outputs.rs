//! The results of a run.

use std::ops::Index;
use std::sync::Arc;

use crate::tensor::Tensor;

/// The tensors that a run computed, in the order and under the names by which they were asked for.
#[derive(Clone, Debug)]
pub struct Outputs {
    names: Arc<[String]>,
    /// The tensors that have not been taken, each with the position of its name.
    tensors: Vec<(usize, Tensor)>,
}

impl Outputs {
    pub(super) fn new(names: Arc<[String]>, tensors: Vec<Tensor>) -> Self {
        Self { names, tensors: tensors.into_iter().enumerate().collect() }
    }

    /// The number of tensors.
    pub fn len(&self) -> usize {
        self.tensors.len()
    }

    /// Whether all tensors have been [taken](Self::take).
    pub fn is_empty(&self) -> bool {
        self.tensors.is_empty()
    }

    /// The tensor with this name.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.position(name).map(|position| &self[position])
    }

    /// Moves the tensor with this name out. Those after it move up by one position.
    pub fn take(&mut self, name: &str) -> Option<Tensor> {
        self.position(name).map(|position| self.tensors.remove(position).1)
    }

    /// Each name with its tensor.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.tensors.iter().map(|(name, tensor)| (self.names[*name].as_str(), tensor))
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.iter().position(|(own, _)| own == name)
    }
}

/// Panics if there are not that many outputs.
impl Index<usize> for Outputs {
    type Output = Tensor;

    fn index(&self, position: usize) -> &Tensor {
        &self.tensors[position].1
    }
}

/// Moves each tensor out, with its name.
impl IntoIterator for Outputs {
    type Item = (String, Tensor);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        let named = self.tensors.into_iter().map(|(name, tensor)| (self.names[name].clone(), tensor));
        named.collect::<Vec<_>>().into_iter()
    }
}

impl<'a> IntoIterator for &'a Outputs {
    type Item = (&'a str, &'a Tensor);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter().collect::<Vec<_>>().into_iter()
    }
}
