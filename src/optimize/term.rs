//! A wire as rewrite rules see it, with the means to match what made it.

use bytemuck::Pod;
use defrost_kernels::Activation;

use super::Target;
use super::editor::Editor;
use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::graph::{Action, Dims, Fact, Node, Op, Wire};
use crate::ops::{Binary, Unary};
use crate::tensor::{DType, Tensor};
use crate::weights::Constant;

#[derive(Clone, Copy)]
pub(super) struct Term<'e> {
    editor: &'e Editor<'e>,
    wire: Wire,
}

impl PartialEq for Term<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.wire == other.wire
    }
}

impl<'e> Term<'e> {
    pub(super) fn new(editor: &'e Editor<'e>, wire: Wire) -> Self {
        Self { editor, wire }
    }

    pub(super) fn builder(self) -> &'e Builder {
        &self.editor.builder
    }

    pub(super) fn target(self) -> Target<'e> {
        self.editor.target
    }

    /// For a rule that must not be skipped: an error ends the optimisation.
    pub(super) fn or_fail<T>(self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.editor.failure.replace(Some(error))).ok()
    }

    /// The wire for use in a replacement.
    pub(super) fn value(self) -> Value<'e> {
        self.builder().value(self.wire)
    }

    pub(super) fn fact(self) -> Fact {
        self.value().fact()
    }

    pub(super) fn dims(self) -> Option<Dims> {
        self.value().read(|fact| fact.dims.clone())
    }

    pub(super) fn rank(self) -> Option<usize> {
        self.value().read(Fact::rank)
    }

    pub(super) fn is_last_axis(self, axis: i64) -> bool {
        axis == -1 || self.rank().is_some_and(|rank| axis == rank as i64 - 1)
    }

    pub(super) fn node(self) -> Option<&'e Node> {
        self.editor.producer(self.wire)
    }

    /// The operator that made the wire, if it is a `T`.
    pub(super) fn op<T: Op>(self) -> Option<&'e T> {
        self.node()?.op()
    }

    /// An input of the node that made the wire. Call it once that node has been matched.
    pub(super) fn input(self, index: usize) -> Self {
        self.inputs().nth(index).expect("a matched operator has its inputs")
    }

    pub(super) fn inputs(self) -> impl Iterator<Item = Self> {
        self.node().into_iter().flat_map(|node| &node.inputs).map(move |&wire| Self { wire, ..self })
    }

    pub(super) fn input_values(self) -> Vec<Value<'e>> {
        self.inputs().map(Self::value).collect()
    }

    /// All outputs of the node that made the wire.
    pub(super) fn siblings(self) -> impl Iterator<Item = Self> {
        self.node().into_iter().flat_map(|node| &node.outputs).map(move |&wire| Self { wire, ..self })
    }

    pub(super) fn uses(self) -> usize {
        self.editor.uses(self.wire)
    }

    /// The wire, if it has one use only: what made it can then be taken into its user at no cost.
    pub(super) fn sole(self) -> Option<Self> {
        (self.uses() == 1).then_some(self)
    }

    pub(super) fn f32(self) -> Option<Self> {
        (self.value().dtype() == DType::F32).then_some(self)
    }

    pub(super) fn is_constant(self) -> bool {
        self.op::<Constant>().is_some() || self.value().read(|fact| fact.value().is_some())
    }

    /// The values of a constant that needs no computing. Of the small ones, only dequantised weights need any.
    pub(super) fn known(self) -> Option<Tensor> {
        self.value().read(|fact| fact.value().cloned())
    }

    /// A constant whose values may never be needed.
    pub(super) fn weights(self) -> Option<Constant> {
        if let Some(constant) = self.op::<Constant>() {
            return Some(constant.clone());
        }
        let tensor = self.known()?;
        Some(self.editor.weights.borrow_mut().entry(self.wire).or_insert_with(|| tensor.into()).clone())
    }

    /// The values of any constant. Those of a large one are computed now, so ask for them last.
    pub(super) fn constant(self) -> Option<Tensor> {
        self.known().or_else(|| self.op::<Constant>()?.value(self.target().team).ok())
    }

    /// The value of a real constant with one element.
    pub(super) fn number(self) -> Option<f64> {
        self.known().filter(|tensor| tensor.len() == 1 && tensor.dtype().is_real())?.float().ok()
    }

    /// A constant that has one value for all channels of `x` or for each, and adds no axes to it, as one for each.
    pub(super) fn per_channel<T: Pod>(self, x: Self, channels: usize) -> Option<Vec<T>> {
        let fact = self.is_constant().then(|| self.fact())?;
        let len = fact.known_len()?;
        let fits = len == 1 || (len == channels && fact.dim(-1).size() == Some(channels));
        if !fits || fact.rank()? > x.rank()? {
            return None;
        }
        Some(self.constant()?.values().iter().copied().cycle().take(channels).collect())
    }

    pub(super) fn is_element_wise(self) -> bool {
        self.node().and_then(Node::any_op).is_some_and(Op::is_element_wise)
    }

    /// Whether the two have one rank, and neither is known to broadcast to the other.
    pub(super) fn may_be_shaped_like(self, other: Self) -> bool {
        let Some((own, theirs)) = self.dims().zip(other.dims()) else { return false };
        own.len() == theirs.len() && own.iter().zip(&theirs).all(|(a, b)| a.is(1) == b.is(1))
    }

    /// Matches any activation, and gives its input and its function.
    pub(super) fn activation(self) -> Option<(Self, Activation)> {
        let &Unary::Activate(activation) = self.op()? else { return None };
        Some((self.input(0), activation))
    }

    pub(super) fn unary(self, op: Unary) -> Option<Self> {
        (self.op() == Some(&op)).then(|| self.input(0))
    }

    pub(super) fn activated(self, activation: Activation) -> Option<Self> {
        self.unary(Unary::Activate(activation))
    }

    pub(super) fn binary(self, op: Binary) -> Option<[Self; 2]> {
        (self.op() == Some(&op)).then(|| [self.input(0), self.input(1)])
    }

    /// The operands of `op`, in both orders if it commutes.
    pub(super) fn either(self, op: Binary) -> impl Iterator<Item = [Self; 2]> {
        let orders = if matches!(op, Binary::Add | Binary::Mul | Binary::Max | Binary::Min) { 2 } else { 1 };
        self.binary(op).into_iter().flat_map(move |[a, b]| [[a, b], [b, a]].into_iter().take(orders))
    }

    /// Matches `x op number`, where the number adds no axes to `x`.
    pub(super) fn with_number(self, op: Binary) -> Option<(Self, f64)> {
        self.either(op).find_map(|[x, other]| {
            let number = other.number()?;
            (other.rank()? <= x.rank().unwrap_or(0)).then_some((x, number))
        })
    }

    /// Matches a multiplication or a division by a number, and gives the factor.
    pub(super) fn scaled(self) -> Option<(Self, f64)> {
        self.with_number(Binary::Mul).or_else(|| self.with_number(Binary::Div).map(|(x, divisor)| (x, divisor.recip())))
    }

    /// The input of an operator that only gives it another shape.
    pub(super) fn viewed(self) -> Option<Self> {
        self.node()?.any_op()?.is_view().then(|| self.input(0))
    }

    /// The node that made this wire, on other inputs.
    pub(super) fn redo(self, inputs: &[Value<'e>]) -> Option<Value<'e>> {
        let Action::Op(op) = &self.node()?.action else { return None };
        self.builder().emit_shared(op.clone(), inputs).ok()?.pop()
    }

    /// The node that made this wire, with its first input replaced.
    pub(super) fn redo_on(self, first: Value<'e>) -> Option<Value<'e>> {
        self.redo(&[&[first], &self.input_values()[1..]].concat())
    }

    /// Whether a constant of the model is the number that a formula has, as nearly as the model's types can say it.
    pub(super) fn is_near(self, constant: f64, number: f64) -> bool {
        (constant - number).abs() <= self.editor.constant_error * number.abs()
    }
}
