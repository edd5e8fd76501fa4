//! The description of a model's input or output.

use std::fmt;

use crate::graph::{Fact, Shape, TensorType};
use crate::tensor::DType;

/// An input or an output of a model. It displays as `name: float32 [batch, 3]`.
#[derive(Clone, Debug)]
pub struct Port {
    name: String,
    pub(crate) fact: Fact,
    has_default: bool,
}

impl Port {
    pub(super) fn new(name: String, fact: Fact, has_default: bool) -> Self {
        Self { name, fact, has_default }
    }

    /// The name by which to feed or fetch it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.fact.dtype
    }

    /// Its shape, as far as that is known before a run.
    pub fn shape(&self) -> Shape {
        self.tensor_type().shape
    }

    /// Its type and its shape together.
    pub fn tensor_type(&self) -> TensorType {
        TensorType::of(&self.fact)
    }

    /// For a sequence, an optional or a map, the types of what lies in it, from the outside in. Otherwise none.
    pub fn item_dtypes(&self) -> Vec<DType> {
        let inner = |fact: &Fact| fact.dtype.is_container().then(|| fact.item());
        std::iter::successors(inner(&self.fact), inner).map(|fact| fact.dtype).collect()
    }

    /// Whether it is an input that need not be fed.
    pub fn has_default(&self) -> bool {
        self.has_default
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.fact)
    }
}
