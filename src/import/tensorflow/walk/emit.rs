//! Builds our graph from the scheduled steps.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};

use smallvec::{SmallVec, smallvec};

use super::arrays::thread_flows;
use super::calls::MAIN;
use super::flat::{Flat, Kind, Outlet};
use super::schedule::{BODY_ARM, Item, Schedule, TEST_ARM, schedule};
use super::structure::{Construct, Form, Place, Structure, TOP};
use super::variables::Variables;
use crate::builder::{Builder, Value};
use crate::error::{Error, Result, bail};
use crate::import::rule::Values;
use crate::import::tensorflow::checkpoint::Saved;
use crate::import::tensorflow::refused;
use crate::import::tensorflow::rules::truth;
use crate::tensor::DType;

/// A flat graph with its structure and its order.
pub(crate) struct Scheduled<'p> {
    pub(crate) flat: Flat<'p>,
    pub(crate) structure: Structure,
    schedule: Schedule,
}

impl<'p> Scheduled<'p> {
    pub(crate) fn new(mut flat: Flat<'p>) -> Result<Self> {
        thread_flows(&mut flat)?;
        let structure = Structure::of(&flat)?;
        Ok(Self { schedule: schedule(&flat, &structure)?, flat, structure })
    }

    /// Fails if a node outside all branches has no rule. One in a branch matters only if the branch can be taken.
    pub(crate) fn check_supported(&self, excused: &[&str]) -> Result<()> {
        let is_in_branch = |node: usize| {
            let around = |place: &Place| (*place != TOP).then(|| self.structure.constructs[place.construct].parent);
            let mut places = std::iter::successors(Some(self.structure.places[node]), around);
            places.any(|place| matches!(self.structure.constructs[place.construct].form, Form::Choice { .. }))
        };
        if self.without_rule(excused).all(is_in_branch) { Ok(()) } else { Err(self.unsupported(excused)) }
    }

    fn without_rule(&self, excused: &[&str]) -> impl Iterator<Item = usize> {
        self.flat.order.iter().copied().filter(move |&node| self.lacks_rule(node, excused))
    }

    fn lacks_rule(&self, node: usize, excused: &[&str]) -> bool {
        let operator = self.flat.operator(node);
        self.flat.nodes[node].kind == Kind::Op && !self.flat.rules().has(operator) && !excused.contains(&operator)
    }

    /// The error for the nodes that have no rule.
    fn unsupported(&self, excused: &[&str]) -> Error {
        let refusal = |node| {
            let error = refused::refusal(self.flat.operator(node), || self.stand_ins(node))?;
            Some(error.at_node(self.flat.origin(node)))
        };
        let all = self.without_rule(excused).map(|node| (self.flat.origin(node).name, self.flat.operator(node)));
        let listed = || self.flat.rules().check_supported(all).expect_err("one node has no rule");
        // Of the refused nodes, the last is the one whose results can be fed in place of all before it.
        let last = self
            .flat
            .order
            .iter()
            .rev()
            .filter(|&&node| self.lacks_rule(node, excused))
            .find_map(|&node| refusal(node));
        last.unwrap_or_else(listed)
    }

    /// The tensors to feed so that a node is not needed.
    fn stand_ins(&self, node: usize) -> Vec<String> {
        let read = self.flat.nodes.iter().flat_map(|reader| &reader.inputs).chain(&self.flat.roots);
        let outlets: BTreeSet<Outlet> = match refused::is_of_pipeline(self.flat.operator(node)) {
            true => self.flat.pipeline_ends().into_iter().collect(),
            false => read.copied().filter(|outlet| outlet.0 == node).collect(),
        };
        outlets.into_iter().map(|outlet| self.flat.tensor_name(outlet)).collect()
    }
}

/// What a node's output is.
#[derive(Clone)]
pub(super) enum Slot<'b> {
    Value(Value<'b>),
    /// A TensorFlow 1 variable by its handle. Each reader sees the value of that moment.
    Reference(Value<'b>),
    /// A tensor of the checkpoint, which is read only if it is used.
    Saved(Box<Saved>),
    /// What ties nodes to their branch or loop.
    Pivot,
}

pub(super) type Slots<'b> = SmallVec<[Slot<'b>; 1]>;

pub(crate) struct Emitter<'a, 'b> {
    pub(super) builder: &'b Builder,
    pub(super) flat: &'a Flat<'a>,
    pub(super) variables: &'a Variables<'a>,
    scheduled: &'a Scheduled<'a>,
    feeds: &'a [Value<'b>],
    /// Operators without a rule that this graph may use all the same.
    excused: &'a [&'a str],
    /// The tensors that gradients are taken by.
    pub(super) watched: HashSet<Outlet>,
    slots: RefCell<Vec<Slots<'b>>>,
}

impl<'a, 'b> Emitter<'a, 'b> {
    pub(crate) fn new(
        builder: &'b Builder,
        scheduled: &'a Scheduled<'a>,
        variables: &'a Variables<'a>,
        feeds: &'a [Value<'b>],
        excused: &'a [&'a str],
    ) -> Self {
        let slots = vec![Slots::new(); scheduled.flat.nodes.len()].into();
        Self { builder, flat: &scheduled.flat, variables, scheduled, feeds, excused, watched: HashSet::new(), slots }
    }

    pub(crate) fn watching(self, tensors: &[Outlet]) -> Self {
        Self { watched: tensors.iter().copied().collect(), ..self }
    }

    pub(crate) fn run(&self) -> Result<()> {
        self.block(TOP)
    }

    /// The values that were asked for, once the graph has been emitted. A variable gives its value.
    pub(crate) fn fetched(&self) -> Result<Values<'b>> {
        let fetch = |&root: &Outlet| {
            self.builder.set_origin(self.flat.origin(root.0));
            match self.flat.operator(root.0) {
                "VarHandleOp" => self.variables.read(self.value(root)?),
                _ => self.value(root),
            }
        };
        let named =
            |root: &Outlet| self.builder.check(fetch(root)).map_err(|error| error.at_node(self.flat.origin(root.0)));
        self.flat.roots.iter().map(named).collect()
    }

    pub(super) fn slot(&self, (node, output): Outlet) -> Result<Slot<'b>> {
        let slots = &self.slots.borrow()[node];
        // All outputs of a switch are its input.
        let output = if let Kind::Switch(_) = self.flat.nodes[node].kind { 0 } else { output };
        let missing = || Error::invalid(format_args!("{} has no output {output}", self.flat.origin(node)));
        slots.get(output).cloned().ok_or_else(missing)
    }

    pub(super) fn value(&self, outlet: Outlet) -> Result<Value<'b>> {
        self.value_of(self.slot(outlet)?, outlet.0)
    }

    pub(super) fn value_of(&self, slot: Slot<'b>, node: usize) -> Result<Value<'b>> {
        match slot {
            Slot::Value(value) => Ok(value),
            Slot::Reference(handle) => self.variables.read(handle),
            Slot::Saved(saved) => Ok(self.builder.constant(self.variables.restore(&saved)?)),
            Slot::Pivot => bail!("{} has no value", self.flat.origin(node)),
        }
    }

    fn set(&self, node: usize, mut slots: Slots<'b>) {
        self.watch(node, &mut slots);
        self.slots.borrow_mut()[node] = slots;
    }

    fn block(&self, place: Place) -> Result<()> {
        for &step in self.scheduled.schedule.get(&place).into_iter().flatten() {
            match step {
                Item::Node(node) => self.node(node)?,
                Item::Construct(construct) => self.construct(construct)?,
            }
        }
        Ok(())
    }

    /// Builds something in a node's name.
    pub(super) fn as_node<T>(&self, node: usize, build: impl FnOnce() -> Result<T>) -> Result<T> {
        let origin = self.flat.origin(node);
        let outer = self.builder.set_origin(origin.clone());
        let built = build();
        let built = self.builder.check(built);
        self.builder.set_origin(outer);
        built.map_err(|error| error.at_node(origin))
    }

    fn node(&self, index: usize) -> Result<()> {
        let node = &self.flat.nodes[index];
        let slots = match node.kind {
            Kind::Op if self.scheduled.lacks_rule(index, self.excused) => {
                return Err(self.scheduled.unsupported(self.excused));
            }
            Kind::Op => self.as_node(index, || self.operator(index))?,
            Kind::Fed(number) => smallvec![Slot::Value(self.feeds[number])],
            Kind::Truth => smallvec![Slot::Value(self.as_node(index, || truth(self.value(node.inputs[0])?))?)],
            Kind::Gate(_) => return Ok(()),
            // Its loop has set it.
            Kind::Merge if node.inputs.len() > 1 => return Ok(()),
            Kind::Merge => smallvec![self.slot(node.inputs[0])?, Slot::Value(self.builder.zero(DType::I32))],
            _ => smallvec![node.inputs.first().map_or(Ok(Slot::Pivot), |&input| self.passed_on(index, input))?],
        };
        self.set(index, slots);
        Ok(())
    }

    fn operator(&self, index: usize) -> Result<Slots<'b>> {
        if let Some(slots) = super::special::import(self, index)? {
            return Ok(slots);
        }
        Ok(self.by_rule(index, self.inputs(index)?)?.into_iter().map(Slot::Value).collect())
    }

    pub(super) fn inputs(&self, index: usize) -> Result<Values<'b>> {
        self.flat.nodes[index].inputs.iter().map(|&input| self.value(input)).collect()
    }

    pub(super) fn by_rule(&self, index: usize, inputs: Values<'b>) -> Result<Values<'b>> {
        let foreign = self.flat.foreign(index);
        let rules = self.flat.rules();
        let inputs: Vec<_> = inputs.into_iter().map(Some).collect();
        let outputs = rules.get(&foreign.origin)?.import(self.builder, foreign, &inputs)?;
        if let Some(registration) = rules.registration(self.flat.operator(index))
            && self.flat.nodes[index].call != MAIN
        {
            registration.check_outputs_are_named(outputs.len())?;
        }
        self.with_own_gradient(index, outputs)
    }

    fn construct(&self, number: usize) -> Result<()> {
        let construct = &self.scheduled.structure.constructs[number];
        self.as_node(construct.results.first().copied().unwrap_or(construct.opener), || match construct.form {
            Form::Choice { cases, .. } => self.choice(number, construct, cases),
            Form::Loop(_) | Form::Top => self.repeat(number, construct),
        })
    }

    fn choice(&self, number: usize, choice: &Construct, cases: Option<usize>) -> Result<()> {
        let selector = self.value(self.flat.nodes[choice.opener].inputs[1])?;
        let arm = |arm| self.arm(Place { construct: number, arm }, choice);
        let results = match cases {
            None => self.builder.branch(selector, |holds| arm(holds.into()))?,
            // An index that is out of range selects the last arm.
            Some(count) => {
                let last = count as i64 - 1;
                self.cases(selector.less(0).select(selector.alike(last), selector), 0..count, &arm)?
            }
        };
        let mut results = results.into_iter().map(Slot::Value);
        for &merge in &choice.results {
            self.set(merge, results.by_ref().take(self.flat.nodes[merge].output_count.min(2)).collect());
        }
        Ok(())
    }

    /// Gives the outputs of each merge that are used: the value, and the number of the input that it came from.
    fn arm(&self, place: Place, choice: &Construct) -> Result<Values<'b>> {
        self.block(place)?;
        let mut results = Vec::new();
        for merge in choice.results.iter().map(|&merge| &self.flat.nodes[merge]).filter(|merge| merge.output_count > 0)
        {
            let is_ours = |&input: &Outlet| self.scheduled.structure.place_of(self.flat, input) == place;
            let guess = merge.inputs.get(place.arm).filter(|input| is_ours(input)).map(|_| place.arm);
            let number = guess.or_else(|| merge.inputs.iter().position(is_ours)).expect("each arm gives one input");
            results.push(self.value(merge.inputs[number])?);
            results.extend((merge.output_count > 1).then(|| self.builder.scalar(DType::I32, number as f64)));
        }
        Ok(results)
    }

    fn cases(
        &self,
        index: Value<'b>,
        arms: std::ops::Range<usize>,
        arm: &dyn Fn(usize) -> Result<Values<'b>>,
    ) -> Result<Values<'b>> {
        if arms.len() <= 1 {
            return arm(arms.start);
        }
        let middle = arms.start.midpoint(arms.end);
        let half = |is_low| self.cases(index, if is_low { arms.start..middle } else { middle..arms.end }, arm);
        self.builder.branch(index.less(middle as i64), half)
    }

    fn repeat(&self, number: usize, repeat: &Construct) -> Result<()> {
        let Some(test) = repeat.test else {
            return Err(self.flat.unstructured(repeat.opener, "its loop has no condition"));
        };
        let mut state = Vec::new();
        for carried in &repeat.carried {
            match carried.next {
                Some(next) => state.push((carried, next)),
                None => {
                    let first = self.slot(carried.first)?;
                    carried
                        .exits
                        .iter()
                        .chain([&carried.merge])
                        .for_each(|&node| self.set(node, smallvec![first.clone()]));
                }
            }
        }
        let round = |values: &[Value<'b>], arm| {
            state
                .iter()
                .zip(values)
                .for_each(|((carried, _), &value)| self.set(carried.merge, smallvec![Slot::Value(value)]));
            self.block(Place { construct: number, arm })
        };
        let first: Values = state.iter().map(|(carried, _)| self.value(carried.first)).collect::<Result<_>>()?;
        let last = self.builder.repeat(
            &first,
            |values| round(values, TEST_ARM).and_then(|()| self.value((test, 0))),
            |values| {
                round(values, BODY_ARM).and_then(|()| state.iter().map(|&(_, next)| self.value((next, 0))).collect())
            },
        )?;
        for ((carried, _), value) in state.iter().zip(last) {
            carried.exits.iter().for_each(|&exit| self.set(exit, smallvec![Slot::Value(value)]));
        }
        Ok(())
    }
}
