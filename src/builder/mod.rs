//! Builds graphs from expressions, and holds the composites that the importers share.
//!
//! Expressions don't return errors. The first one is kept in the builder, the values that follow from it are void, and
//! [`Builder::check`] hands it over.

mod across;
mod activation;
mod attention;
mod complex;
mod control;
mod custom_gradient;
mod editing;
mod einsum;
mod expecting;
mod image;
mod known;
mod math;
mod network;
mod quantized;
mod random;
mod recurrent;
mod segment;
mod sequence;
mod shaping;
mod signal;
mod text;
mod value;

use std::cell::RefCell;
use std::sync::Arc;

use smallvec::SmallVec;

pub(crate) use self::across::Search;
pub(crate) use self::attention::{Attention, Visibility};
pub(crate) use self::custom_gradient::CustomGradient;
pub(crate) use self::image::BlockOrder;
pub(crate) use self::quantized::Quantization;
pub(crate) use self::recurrent::{Gates, LstmCell, Recurrence};
pub(crate) use self::value::{IntoValue, Value};
use crate::error::{Error, Pending, Result};
use crate::graph::{Action, Block, Dim, Fact, Graph, Node, Op, Origin, SessionState, Symbol, Wire, Wires};
use crate::limits;
use crate::ops::{Assumption, Mutability, Require, VariableId, Variables};
use crate::tensor::{DType, Tensor};

/// Results of up to this many elements are worked out while building, so that rules can use them as constants.
pub(crate) const SMALL: usize = 4096;
/// Such results all stay until the graph is built. Past this many bytes of them, only shapes and the like are added.
const MOST_WORKED_OUT: usize = 128 << 20;

/// The wire of values that follow from an error.
const VOID: Wire = Wire(0);

pub(crate) struct Builder {
    state: RefCell<State>,
    /// Whether results of any size are worked out while building, and not only small ones.
    folds_everything: bool,
    /// The state of the session that the graph is for, if there is one.
    session: Option<Arc<SessionState>>,
}

#[derive(Default)]
struct State {
    facts: Vec<Fact>,
    inputs: Vec<Wire>,
    /// The nodes of the block under construction.
    nodes: Vec<Node>,
    depth: usize,
    loops: control::Loops,
    origin: Origin,
    symbols: usize,
    /// All nodes ever added, with those that were taken back.
    added: usize,
    /// The bytes of the results that have been worked out.
    worked_out: usize,
    assumptions: Vec<Assumption>,
    error: Option<Error>,
}

/// A point in the current block that the builder can go back to.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    facts: usize,
    nodes: usize,
}

impl Builder {
    pub(crate) fn new() -> Self {
        let state = State { facts: vec![Fact::any(DType::Unknown)], ..State::default() };
        Self { state: state.into(), folds_everything: false, session: None }
    }

    pub(crate) fn folding_everything() -> Self {
        Self { folds_everything: true, ..Self::new() }
    }

    /// For a graph that must see what this session has written to its variables.
    pub(crate) fn for_session(session: Arc<SessionState>) -> Self {
        Self { session: Some(session), ..Self::new() }
    }

    /// Whether the graph will run, and is not only looked at.
    pub(crate) fn is_for_a_run(&self) -> bool {
        self.session.is_some()
    }

    /// How the session's other graphs have changed a variable.
    pub(crate) fn mutability_in_session(&self, variable: &VariableId) -> Mutability {
        match &self.session {
            Some(session) => session.with(|variables: &mut Variables| variables.mutability(variable)),
            None => Mutability::Constant,
        }
    }

    /// Notes that the graph is right only while this holds.
    pub(crate) fn assume(&self, assumption: Assumption) {
        self.state.borrow_mut().assumptions.push(assumption);
    }

    pub(crate) fn take_assumptions(&self) -> Vec<Assumption> {
        std::mem::take(&mut self.state.borrow_mut().assumptions)
    }

    /// Adds an input of the graph.
    pub(crate) fn input(&self, fact: Fact) -> Value<'_> {
        let wire = self.add_wire(fact);
        self.state.borrow_mut().inputs.push(wire);
        self.value(wire)
    }

    pub(crate) fn constant(&self, tensor: Tensor) -> Value<'_> {
        let fact = Fact::of(&tensor);
        self.add_node(Action::Const(tensor), Wires::new(), [fact])[0]
    }

    /// A constant with no axes.
    pub(crate) fn scalar(&self, dtype: DType, number: f64) -> Value<'_> {
        self.or_void(Tensor::scalar(number).cast(dtype).map(|tensor| self.constant(tensor)))
    }

    /// An `int64` constant with no axes.
    pub(crate) fn int(&self, number: i64) -> Value<'_> {
        self.constant(Tensor::scalar(number))
    }

    /// An `int64` constant with one axis.
    pub(crate) fn ints(&self, numbers: &[i64]) -> Value<'_> {
        self.constant(Tensor::vector(numbers))
    }

    /// Adds an operator that has one output.
    pub(crate) fn apply<'b>(&'b self, op: impl Op, inputs: &[Value<'b>]) -> Value<'b> {
        self.or_void(self.emit(op, inputs).map(|outputs| outputs[0]))
    }

    /// Adds an operator with any number of outputs.
    pub(crate) fn emit<'b>(&'b self, op: impl Op, inputs: &[Value<'b>]) -> Result<Vec<Value<'b>>> {
        self.emit_shared(Arc::new(op), inputs)
    }

    pub(crate) fn emit_shared<'b>(&'b self, op: Arc<dyn Op>, inputs: &[Value<'b>]) -> Result<Vec<Value<'b>>> {
        self.failure().map_or(Ok(()), Err)?;
        let facts: SmallVec<[Fact; 3]> = inputs.iter().map(|input| input.fact()).collect();
        if facts.iter().any(|fact| fact.dtype == DType::Unknown) && !op.takes_unknown_types() {
            return Err(Error::not_yet_known(Pending::Shape));
        }
        let outputs = known::refine(op.as_ref(), &facts, op.infer(&facts)?, self.largest_folded());
        let values = outputs.iter().filter_map(Fact::value).filter(|value| value.len() <= SMALL);
        self.state.borrow_mut().worked_out += values.map(|value| value.bytes().len()).sum::<usize>();
        Ok(self.add_node(Action::Op(op), inputs.iter().map(|input| input.wire()).collect(), outputs))
    }

    /// The most elements of a result that is worked out now.
    fn largest_folded(&self) -> usize {
        if self.folds_everything {
            usize::MAX
        } else if self.state.borrow().worked_out > MOST_WORKED_OUT {
            2 * limits::RANK
        } else {
            SMALL
        }
    }

    /// Makes the run fail with this message unless all of `condition` is true.
    pub(crate) fn require<'b>(&'b self, condition: Value<'b>, message: &str) {
        if condition.fact().value().is_none_or(|known| known.bytes().contains(&0))
            && let Err(error) = self.emit(Require(message.into()), &[condition])
        {
            self.fail(error);
        }
    }

    /// Says which node of the model's file the next nodes are made for, and returns the one before.
    pub(crate) fn set_origin(&self, origin: Origin) -> Origin {
        std::mem::replace(&mut self.state.borrow_mut().origin, origin)
    }

    pub(crate) fn origin(&self) -> Origin {
        self.state.borrow().origin.clone()
    }

    /// Hands over the first error of the expressions since the last check, and else `result`.
    pub(crate) fn check<T>(&self, result: Result<T>) -> Result<T> {
        self.state.borrow_mut().error.take().map_or(result, Err)
    }

    /// The value, or a void one with the error kept for [`Self::check`].
    pub(crate) fn or_void<'b>(&'b self, result: Result<Value<'b>>) -> Value<'b> {
        result.unwrap_or_else(|error| self.fail(error))
    }

    /// Counts work towards the limit on nodes. Inlining calls it too, as a call may add no node at all.
    pub(crate) fn count_nodes(&self, count: usize) -> Result<()> {
        let mut state = self.state.borrow_mut();
        state.added += count;
        limits::check_nodes(state.added)
    }

    pub(crate) fn mark(&self) -> Mark {
        let state = self.state.borrow();
        Mark { facts: state.facts.len(), nodes: state.nodes.len() }
    }

    /// Whether a node that was added since the mark, or one inside it, passes the test.
    pub(crate) fn has_since(&self, mark: Mark, test: &dyn Fn(&Node) -> bool) -> bool {
        fn any(nodes: &[Node], test: &dyn Fn(&Node) -> bool) -> bool {
            nodes.iter().any(|node| test(node) || node.action.blocks().any(|block| any(&block.nodes, test)))
        }
        any(&self.state.borrow().nodes[mark.nodes..], test)
    }

    /// Takes back all that was added since the mark. Values from that time must not be used again.
    #[inline]
    pub(crate) fn rewind(&self, mark: Mark) {
        let mut state = self.state.borrow_mut();
        state.facts.truncate(mark.facts);
        state.nodes.truncate(mark.nodes);
    }

    pub(crate) fn finish(&self, results: &[Value]) -> Result<Graph> {
        self.refuse_void(results.iter().map(|result| result.wire()));
        self.check(Ok(()))?;
        let mut state = self.state.borrow_mut();
        let body =
            Block { nodes: std::mem::take(&mut state.nodes), results: results.iter().map(|v| v.wire()).collect() };
        Ok(Graph {
            facts: std::mem::take(&mut state.facts),
            inputs: std::mem::take(&mut state.inputs),
            symbols: state.symbols,
            body,
        })
    }

    pub(crate) fn value(&self, wire: Wire) -> Value<'_> {
        Value::new(self, wire)
    }

    fn fail(&self, error: Error) -> Value<'_> {
        self.state.borrow_mut().error.get_or_insert(error);
        self.value(VOID)
    }

    /// A void value must not get into a graph, even if its error has been handed over since.
    fn refuse_void(&self, mut wires: impl Iterator<Item = Wire>) {
        if wires.any(|wire| wire == VOID) {
            self.fail(Error::unsupported("it needs a value that could not be built"));
        }
    }

    fn failure(&self) -> Option<Error> {
        self.state.borrow().error.clone()
    }

    /// Gives each unknown size a symbol of its own, so that what is derived from it can be told to be equal. A negative
    /// size gets one too: the run will fail before it has such a value, and no shape rule need reckon with it.
    pub(crate) fn add_wire(&self, mut fact: Fact) -> Wire {
        let mut state = self.state.borrow_mut();
        for dim in fact.dims.iter_mut().flatten().filter(|dim| matches!(dim, Dim::Unknown | Dim::Known(..0))) {
            *dim = Dim::symbol(Symbol::Inner(state.symbols));
            state.symbols += 1;
        }
        state.facts.push(fact);
        Wire(state.facts.len() - 1)
    }

    fn add_node(&self, action: Action, inputs: Wires, facts: impl IntoIterator<Item = Fact>) -> Vec<Value<'_>> {
        self.refuse_void(inputs.iter().copied());
        let outputs: Wires = facts.into_iter().map(|fact| self.add_wire(fact)).collect();
        let values = outputs.iter().map(|&wire| self.value(wire)).collect();
        // Inlining can multiply both the outputs and the long names of a small file.
        let origin = self.origin();
        if let Err(error) = self.count_nodes(outputs.len().max(1) + origin.name.len() / limits::NODE_BYTES) {
            self.fail(error);
        }
        self.state.borrow_mut().nodes.push(Node { action, inputs, outputs, origin });
        values
    }
}

#[test]
fn a_void_value_stays_an_error_after_its_own_has_been_taken() {
    let builder = Builder::new();
    let void = builder.int(1).squeeze(&[3]);
    assert!(builder.check(Ok(())).is_err());
    assert!(builder.finish(&[void]).is_err());
    assert!(builder.finish(&[builder.list(&[void])]).is_err());
}
