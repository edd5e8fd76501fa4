//! Sorts the nodes of a loop's body into those that need the state, which form the cell, and those that don't.

use std::collections::{HashMap, HashSet};

use crate::builder::{Builder, Value};
use crate::graph::{Action, Dim, Fact, Node, Wire, resolve_axis};
use crate::ops::fused::{Cell, Formula, PackedLayer, Part, Pointwise, Work};
use crate::ops::{Binary, Cast, Concat, Gather, List, Select, Slice, Split, Tile, Unary, Unsqueeze};
use crate::tensor::DType;

/// Far above real layers. It keeps a cell's sums of widths from overflowing, and its scratch space small.
const MOST_WIDTH: usize = 1 << 20;

/// What a wire of the body has become.
#[derive(Clone, Copy)]
pub(super) enum Meaning<'b> {
    /// The same in all steps.
    Fixed(Value<'b>),
    /// A tensor with a new first axis, along which the steps' values lie.
    Each(Value<'b>),
    /// `[rows, width]` values in the cell.
    Part(Part),
    /// A list that the loop writes, and that nothing in it may read.
    Record,
}

pub(super) struct Body<'b> {
    builder: &'b Builder,
    steps: Value<'b>,
    /// One of the first states, which has as many rows as all else in the cell.
    model: Value<'b>,
    rows: Dim,
    meanings: HashMap<Wire, Meaning<'b>>,
    cell: Cell,
    operands: Vec<Value<'b>>,
    /// The wires that have another value in every step, so that a sequence must be as long as the loop to be read by one.
    counters: HashSet<Wire>,
    /// A loop that reads no sequence may be far longer than any tensor.
    reads_a_sequence: bool,
}

impl<'b> Body<'b> {
    pub(super) fn new(builder: &'b Builder, steps: Value<'b>, model: Value<'b>) -> Self {
        let rows = model.fact().dim(0);
        let meanings = HashMap::new();
        let cell = Cell::default();
        let (operands, counters) = Default::default();
        Self { builder, steps, model, rows, meanings, cell, operands, counters, reads_a_sequence: false }
    }

    pub(super) fn counter(&mut self, wire: Wire, values: Value<'b>) -> Meaning<'b> {
        self.counters.insert(wire);
        Meaning::Each(values)
    }

    pub(super) fn define(&mut self, wire: Wire, meaning: Meaning<'b>) {
        self.meanings.insert(wire, meaning);
    }

    pub(super) fn state(&mut self, first: Value, wire: Wire) -> Option<Meaning<'b>> {
        let width = self.width(wire).filter(|_| first.fact().dims == self.fact(wire).dims)?;
        Some(Meaning::Part(self.cell.state(width)))
    }

    pub(super) fn advance(&mut self, state: usize, next: Wire) -> Option<()> {
        let next = self.width(next).and_then(|_| self.part(next))?;
        self.cell.advance(state, next);
        Some(())
    }

    pub(super) fn keep(&mut self, item: Wire) -> Option<()> {
        let item = self.width(item).and_then(|_| self.part(item))?;
        self.cell.keep(item);
        Some(())
    }

    pub(super) fn cell(&self) -> Option<(Cell, &[Value<'b>])> {
        self.reads_a_sequence.then(|| (self.cell.clone(), &self.operands[..]))
    }

    /// The values in all steps of a scalar that does not need the state.
    pub(super) fn each(&self, wire: Wire) -> Option<Value<'b>> {
        match self.meaning(wire) {
            _ if self.fact(wire).rank() != Some(0) => None,
            Meaning::Each(all) => Some(all),
            Meaning::Fixed(one) => Some(one.broadcast(self.steps.flatten())),
            Meaning::Part(_) | Meaning::Record => None,
        }
    }

    pub(super) fn translate(&mut self, node: &Node) -> Option<()> {
        if let Action::Const(tensor) = &node.action {
            self.define(node.outputs[0], Meaning::Fixed(self.builder.constant(tensor.clone())));
            return Some(());
        }
        if self.shifts_a_counter(node) {
            self.counters.extend(&node.outputs);
        }
        let needs_state = node.inputs.iter().any(|&wire| matches!(self.meaning(wire), Meaning::Part(_)));
        let ahead = if needs_state { None } else { self.read(node).or_else(|| self.ahead(node)) };
        let meanings = match ahead {
            Some(all) => vec![Meaning::Each(all)],
            None => self.in_cell(node)?.into_iter().map(Meaning::Part).collect(),
        };
        self.meanings.extend(node.outputs.iter().copied().zip(meanings));
        Some(())
    }

    fn shifts_a_counter(&self, node: &Node) -> bool {
        let varying: Vec<&Wire> = node.inputs.iter().filter(|&&wire| self.fixed(wire).is_none()).collect();
        let shifts = matches!(node.op(), Some(Binary::Add | Binary::Sub)) || node.op() == Some(&Cast(DType::I64));
        shifts && matches!(varying[..], [only] if self.counters.contains(only))
    }

    fn fact(&self, wire: Wire) -> Fact {
        self.builder.value(wire).fact()
    }

    /// A wire that was not defined comes from outside the loop.
    fn meaning(&self, wire: Wire) -> Meaning<'b> {
        self.meanings.get(&wire).copied().unwrap_or(Meaning::Fixed(self.builder.value(wire)))
    }

    fn fixed(&self, wire: Wire) -> Option<Value<'b>> {
        if let Meaning::Fixed(value) = self.meaning(wire) { Some(value) } else { None }
    }

    /// All that a node picks from a list, or from the first axis of a tensor, by a counter.
    fn read(&mut self, node: &Node) -> Option<Value<'b>> {
        let source = self.fixed(*node.inputs.first()?)?;
        let indices = self.each(*node.inputs.get(1)?)?;
        let all = match (node.op(), node.op()) {
            (Some(Gather { axis: 0, batch_axes: 0 }), _) => source.gather(indices, 0),
            (_, Some(List::Get { item, wraps: false })) => {
                let size = |size: &Dim| match size.known() {
                    Some(known) => Some(self.builder.int(known)),
                    None => (*size == self.rows).then(|| self.model.size(0)),
                };
                let sizes: Vec<Value> = self.fact(node.outputs[0]).dims?.iter().map(size).collect::<Option<_>>()?;
                let hint = if sizes.is_empty() { self.builder.ints(&[]) } else { self.builder.vector(&sizes) };
                let join = List::Join { item: item.clone(), axis: 0, new_axis: true };
                let picked = self.builder.apply(List::Pick, &[source, indices]);
                // With no step to take, or no item set, the items would not tell their sizes.
                self.builder.apply(join, &[picked, hint])
            }
            _ => return None,
        };
        self.reads_a_sequence |= self.counters.contains(&node.inputs[1]);
        Some(all)
    }

    /// The results in all steps of a node that works element by element, or row by row.
    fn ahead(&self, node: &Node) -> Option<Value<'b>> {
        let Action::Op(op) = &node.action else { return None };
        let rank = self.fact(*node.outputs.first()?).rank()? as i64;
        let first = if let Meaning::Each(first) = self.meaning(*node.inputs.first()?) { Some(first) } else { None };
        if let Some(Unsqueeze(axes)) = node.op() {
            return Some(first?.unsqueeze(&axes.iter().map(|&axis| axis + i64::from(axis >= 0)).collect::<Vec<_>>()));
        }
        if node.op::<Tile>().is_some() {
            return Some(
                self.builder.apply(Tile, &[first?, self.builder.int(1).concat_with(self.fixed(node.inputs[1])?)]),
            );
        }
        let is_element_wise = op.is_element_wise();
        let is_product =
            node.op().and_then(PackedLayer::matrix).is_some() && self.fact(node.inputs[0]).rank() == Some(2);
        let varies = node.inputs.iter().any(|&wire| matches!(self.meaning(wire), Meaning::Each(_)));
        let fits_in_cell = varies && (is_element_wise || is_product);
        if !fits_in_cell {
            return None;
        }
        let aligned = |&wire: &Wire| match self.meaning(wire) {
            Meaning::Fixed(value) => Some(value),
            Meaning::Each(all) => Some(all.unsqueeze(&(1..=rank - self.fact(wire).rank()? as i64).collect::<Vec<_>>())),
            Meaning::Part(_) | Meaning::Record => None,
        };
        self.builder.emit_shared(op.clone(), &node.inputs.iter().map(aligned).collect::<Option<Vec<_>>>()?).ok()?.pop()
    }

    fn in_cell(&mut self, node: &Node) -> Option<Vec<Part>> {
        let widths: Vec<usize> = node.outputs.iter().map(|&wire| self.width(wire)).collect::<Option<_>>()?;
        let is_across = |axis: i64| resolve_axis(axis, 2).is_ok_and(|axis| axis == 1);
        if node.op::<Split>().is_some_and(|split| is_across(split.axis)) {
            let whole = self.part(node.inputs[0])?;
            let part = |(index, &width)| whole.columns(widths[..index].iter().sum(), width);
            return Some(widths.iter().enumerate().map(part).collect());
        }
        let &[width] = &widths[..] else { return None };
        if node.op::<Slice>().is_some_and(|slice| slice.steps == [1] && is_across(slice.axes[0])) {
            let whole = self.part(node.inputs[0])?;
            let start = self.fact(node.inputs[1]).value()?.int().ok()?;
            let first = if start < 0 { (start + whole.width as i64).max(0) } else { start };
            return Some(vec![whole.columns(first as usize, width)]);
        }
        let mut inputs: Vec<Part> = node.inputs.iter().map(|&wire| self.part(wire)).collect::<Option<_>>()?;
        if node.op::<Concat>().is_some_and(|concat| is_across(concat.axis)) {
            return node.inputs.iter().all(|&wire| self.width(wire).is_some()).then(|| vec![self.cell.join(&inputs)]);
        }
        let work = match (node.op::<PackedLayer>(), node.op(), node.op(), node.op()) {
            (Some(layer), ..) => {
                let fits_widths = layer.matrix()?.shape() == [inputs[0].width, width];
                if !fits_widths {
                    return None;
                }
                if layer.epilogue.has_residual && !(inputs[1].is_whole() && self.width(node.inputs[1]) == Some(width)) {
                    inputs[1] = self.cell.compute(Work::Formula(Formula::Input(0)), vec![inputs[1]], width);
                }
                Work::Product(Box::new(layer.clone()))
            }
            (_, Some(Pointwise(formula)), ..) => Work::Formula(formula.clone()),
            (.., Some(&Unary::Activate(activation)), _) => {
                Work::Formula(Formula::Activate(activation, Formula::Input(0).into()))
            }
            (.., Some(Select)) => Work::Choice,
            _ => return None,
        };
        Some(vec![self.cell.compute(work, inputs, width)])
    }

    /// The width of a wire that is a `float32` matrix with the cell's rows.
    fn width(&self, wire: Wire) -> Option<usize> {
        let fact = self.fact(wire);
        let fits = fact.dtype == DType::F32 && fact.rank() == Some(2) && fact.dim(0) == self.rows;
        fact.dim(1).size().filter(|&width| fits && (1..=MOST_WIDTH).contains(&width))
    }

    /// Where the cell finds a wire, which becomes an operand if it is made outside. Truth values become 0 and 1.
    fn part(&mut self, wire: Wire) -> Option<Part> {
        let (value, step_axes) = match self.meaning(wire) {
            Meaning::Part(part) => return Some(part),
            Meaning::Fixed(value) => (value, 0),
            Meaning::Each(value) => (value, 1),
            Meaning::Record => return None,
        };
        let fact = self.fact(wire);
        let rank = fact.rank().filter(|&rank| rank <= 2 && matches!(fact.dtype, DType::F32 | DType::Bool))? as i64;
        let width = if rank == 0 { 1 } else { fact.dim(-1).size().filter(|width| (1..=MOST_WIDTH).contains(width))? };
        let has_our_rows = rank < 2 || fact.dim(0) == self.rows || fact.dim(0).is(1);
        if !has_our_rows {
            return None;
        }
        self.operands.push(value.cast(DType::F32).unsqueeze(&(step_axes..3 - rank).collect::<Vec<_>>()));
        Some(self.cell.operand(width))
    }
}
