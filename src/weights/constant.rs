//! Constants that are computed only when their values are needed.

use std::fmt;
use std::sync::{Arc, OnceLock};

use defrost_kernels::{Team, fork};

use super::{Id, WeightStore};
use crate::error::Result;
use crate::graph::{Context, Fact, Facts, Handling, Op, Origin, Tensors, fold, one};
use crate::tensor::{DType, Shape, Tensor};

/// The most operators between a constant and the tensors that it is made from. It bounds the recursion here.
const DEEPEST: usize = 16;

/// A tensor, or an operator's result on other constants. In a graph, it is an operator without inputs.
#[derive(Clone)]
pub(crate) struct Constant(Arc<Inner>);

struct Inner {
    dtype: DType,
    shape: Shape,
    /// `None` if the value was given.
    recipe: Option<Recipe>,
    value: OnceLock<Tensor>,
    id: OnceLock<Id>,
}

struct Recipe {
    op: Arc<dyn Op>,
    inputs: Vec<Constant>,
    origin: Origin,
    depth: usize,
}

impl From<Tensor> for Constant {
    fn from(tensor: Tensor) -> Self {
        let shape = tensor.shape().into();
        Self(Arc::new(Inner { dtype: tensor.dtype(), shape, recipe: None, value: tensor.into(), id: OnceLock::new() }))
    }
}

impl Constant {
    /// The one result of an operator, which its shape rule has described. `None` if it should be computed at once.
    pub(crate) fn delayed(op: &Arc<dyn Op>, inputs: &[Constant], result: &Fact, origin: &Origin) -> Option<Self> {
        let depth =
            1 + inputs.iter().filter_map(|input| input.0.recipe.as_ref()).map(|recipe| recipe.depth).max().unwrap_or(0);
        let is_free = op.is_view() && inputs[0].recipe().is_none();
        // A user's operator equals only itself, and so would get a new id in each preparation.
        let is_plain = op.is_element_wise() || op.is_view() || !matches!(op.handling(), Handling::Exact);
        if depth > DEEPEST || is_free || !is_plain || result.dtype.width().is_none() {
            return None;
        }
        Some(Self(Arc::new(Inner {
            dtype: result.dtype,
            shape: result.shape()?,
            recipe: Some(Recipe { op: op.clone(), inputs: inputs.to_vec(), origin: origin.clone(), depth }),
            value: OnceLock::new(),
            id: OnceLock::new(),
        })))
    }

    pub(crate) fn dtype(&self) -> DType {
        self.0.dtype
    }

    pub(crate) fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    pub(crate) fn len(&self) -> usize {
        self.shape().iter().product()
    }

    /// The value, if it needs no computing.
    pub(crate) fn given(&self) -> Option<&Tensor> {
        self.0.value.get().filter(|_| self.0.recipe.is_none())
    }

    /// The operator that makes the constant and its inputs, unless the value was given.
    pub(crate) fn recipe(&self) -> Option<(&dyn Op, &[Constant])> {
        self.0.recipe.as_ref().map(|recipe| (recipe.op.as_ref(), &recipe.inputs[..]))
    }

    /// The values, which stay in memory for as long as the constant.
    pub(crate) fn value(&self, team: &Team) -> Result<Tensor> {
        let value = self.compute(team)?;
        Ok(fork::get_or_init(&self.0.value, || value).clone())
    }

    /// Like [`Self::value`], but keeps nothing.
    fn compute(&self, team: &Team) -> Result<Tensor> {
        let (None, Some(recipe)) = (self.0.value.get(), &self.0.recipe) else {
            return Ok(self.0.value.get().expect("a constant has a value or a recipe").clone());
        };
        let mut inputs = Vec::new();
        for input in &recipe.inputs {
            let has_other_users = Arc::strong_count(&input.0) > 1;
            inputs.push(if has_other_users { input.value(team)? } else { input.compute(team)? });
        }
        let mut outputs = fold(recipe.op.as_ref(), inputs, team).map_err(|error| error.at_node(&recipe.origin))?;
        for input in &recipe.inputs {
            input.release_pages();
        }
        Ok(outputs.swap_remove(0))
    }

    /// If the values lie in a model's file, takes their pages out of the process's memory.
    pub(crate) fn release_pages(&self) {
        if let Some(value) = self.0.value.get() {
            value.release_pages();
        }
    }

    /// What the store knows the constant by. Nothing is computed for that.
    pub(crate) fn id(&self, store: &WeightStore) -> Id {
        *fork::get_or_init(&self.0.id, || match &self.0.recipe {
            Some(recipe) => {
                let inputs: Vec<Id> = recipe.inputs.iter().map(|input| input.id(store)).collect();
                Id::of((store.identify_op(&recipe.op), inputs))
            }
            None => store.identify(self.0.value.get().expect("a constant has a value or a recipe")),
        })
    }
}

impl Op for Constant {
    fn infer(&self, _: &[Fact]) -> Result<Facts> {
        one(Fact::new(self.dtype(), self.shape().iter().copied()))
    }

    fn eval(&self, cx: &mut Context, _: &mut [Tensor]) -> Result<Tensors> {
        one(self.value(cx.team)?)
    }

    fn handling(&self) -> Handling {
        Handling::Unchecked
    }
}

/// Constants are equal if they are sure to be so without a look at their values.
impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        match (self.0.value.get(), other.0.value.get()) {
            (Some(own), Some(theirs)) => own.is_same_memory(theirs),
            _ => Arc::ptr_eq(&self.0, &other.0),
        }
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Constant({} {:?})", self.dtype(), self.shape())
    }
}
