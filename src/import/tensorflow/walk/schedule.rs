//! Orders each block's steps. A branch or a loop is one step of the block around it.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use super::flat::{Flat, Kind};
use super::structure::{Form, Place, Structure};
use crate::error::Result;
use crate::import::walk::needed_in_order;

#[derive(Clone, Copy)]
pub(super) enum Item {
    Node(usize),
    Construct(usize),
}

/// The arms of a loop's place.
pub(super) const TEST_ARM: usize = 0;
pub(super) const BODY_ARM: usize = 1;

pub(super) type Schedule = HashMap<Place, Vec<Item>>;

/// Steps are numbered: first the nodes, then the constructs.
struct Steps<'a> {
    flat: &'a Flat<'a>,
    structure: &'a Structure,
    /// The steps of the same block that each one reads or comes after.
    needs: Vec<Vec<usize>>,
}

pub(super) fn schedule(flat: &Flat, structure: &Structure) -> Result<Schedule> {
    let needs = vec![Vec::new(); flat.nodes.len() + structure.constructs.len()];
    let mut steps = Steps { flat, structure, needs };
    flat.order.iter().for_each(|&node| steps.add_needs(node));
    let is_a = |kind: Kind| (0..flat.nodes.len()).filter(move |&node| flat.nodes[node].kind == kind);
    let in_test = steps.needed_by(is_a(Kind::Test));
    let in_body = steps.needed_by(is_a(Kind::Next));
    let mut schedule = Schedule::new();
    for number in steps.order()? {
        let (step, place) = steps.locate(number);
        let mut add = |arm| schedule.entry(Place { arm, ..place }).or_default().push(step);
        match structure.constructs[place.construct].form {
            // The few steps that both parts of a loop need are done in both.
            Form::Loop(_) => [(in_test[number], TEST_ARM), (in_body[number], BODY_ARM)]
                .into_iter()
                .filter(|(is_needed, _)| *is_needed)
                .for_each(|(_, arm)| add(arm)),
            _ => add(place.arm),
        }
    }
    Ok(schedule)
}

impl Steps<'_> {
    /// The step that gives a node's value.
    fn of(&self, node: usize) -> usize {
        match (self.flat.nodes[node].kind, self.structure.borders[node]) {
            (Kind::Merge | Kind::Exit, Some(construct)) => self.flat.nodes.len() + construct,
            _ => node,
        }
    }

    fn locate(&self, step: usize) -> (Item, Place) {
        match step.checked_sub(self.flat.nodes.len()) {
            Some(construct) => (Item::Construct(construct), self.structure.constructs[construct].parent),
            None => (Item::Node(step), self.structure.places[step]),
        }
    }

    fn add_needs(&mut self, node: usize) {
        let flat = self.flat;
        let structure = self.structure;
        for earlier in flat.predecessors(node) {
            let needed = self.of(earlier);
            let depth = structure.depth(structure.places[earlier]);
            let is_loop_switch = flat.nodes[node].kind == Kind::Switch(None) && structure.borders[node].is_none();
            if needed == self.of(node) || (is_loop_switch && earlier == flat.nodes[node].inputs[1].0) {
                continue;
            }
            let mut step = self.of(node);
            let mut place = structure.places[node];
            while structure.depth(place) > depth {
                step = flat.nodes.len() + place.construct;
                place = structure.constructs[place.construct].parent;
            }
            if structure.depth(place) == depth {
                self.needs[step].push(needed);
            }
        }
    }

    fn needed_by(&self, roots: impl Iterator<Item = usize>) -> Vec<bool> {
        let mut is_needed = vec![false; self.needs.len()];
        let mut pending = roots.collect::<Vec<_>>();
        while let Some(step) = pending.pop() {
            if !std::mem::replace(&mut is_needed[step], true) {
                pending.extend(&self.needs[step]);
            }
        }
        is_needed
    }

    fn order(&self) -> Result<Vec<usize>> {
        let cycle = |step| {
            let node = match self.locate(step).0 {
                Item::Node(node) => node,
                Item::Construct(construct) => self.structure.constructs[construct].opener,
            };
            self.flat.unstructured(node, "a branch or a loop depends on its own result")
        };
        let roots = self.flat.order.iter().map(|&node| self.of(node));
        let order = needed_in_order(self.needs.len(), roots, |step| Ok(self.needs[step].clone()), cycle)?;
        Ok(self.put_off_changes(&order))
    }

    /// Lets all that reads a list go before what changes it, which then has the list to itself and need not copy it.
    fn put_off_changes(&self, order: &[usize]) -> Vec<usize> {
        let mut waiting: Vec<usize> = self.needs.iter().map(Vec::len).collect();
        let mut followers = vec![Vec::new(); self.needs.len()];
        for (rank, &step) in order.iter().enumerate() {
            self.needs[step].iter().for_each(|&needed| followers[needed].push(rank));
        }
        let entry = |rank: usize| Reverse((self.may_change_list(order[rank]), rank));
        let mut ready: BinaryHeap<_> = (0..order.len()).filter(|&rank| waiting[order[rank]] == 0).map(entry).collect();
        let mut result = Vec::with_capacity(order.len());
        while let Some(Reverse((_, rank))) = ready.pop() {
            result.push(order[rank]);
            for &follower in &followers[order[rank]] {
                waiting[order[follower]] -= 1;
                if waiting[order[follower]] == 0 {
                    ready.push(entry(follower));
                }
            }
        }
        result
    }

    fn may_change_list(&self, step: usize) -> bool {
        const CHANGES: [&str; 7] = ["SetItem", "PushBack", "PopBack", "Resize", "ScatterInto", "Write", "Scatter"];
        let Item::Node(node) = self.locate(step).0 else { return true };
        let operator = self.flat.operator(node);
        let action = operator.strip_prefix("TensorList").or(operator.strip_prefix("TensorArray"));
        action.is_some_and(|action| CHANGES.iter().any(|change| action.starts_with(change)))
    }
}
