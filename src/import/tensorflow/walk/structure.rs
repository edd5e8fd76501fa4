//! Recovers branches and loops from switches, merges and frames.
//!
//! A node is where the innermost of its inputs is. Each switch opens a choice of its own, and choices on the same
//! condition become one when a node reads from both.

use super::flat::{Flat, Kind, Outlet};
use super::trace::Tracer;
use crate::error::{Error, Result};
use crate::limits;

/// A block: one arm of a choice, the inside of a loop, or the top level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub(super) construct: usize,
    pub(super) arm: usize,
}

pub(super) const TOP: Place = Place { construct: 0, arm: 0 };

pub(crate) struct Structure {
    pub(super) constructs: Vec<Construct>,
    /// Where each node's value is. For a switch of a choice, where its inputs are.
    pub(super) places: Vec<Place>,
    /// The construct that each switch or gate opens, and that each merge or exit closes.
    pub(super) borders: Vec<Option<usize>>,
    /// Each construct's link towards the one that it has been made one with.
    leaders: Vec<usize>,
}

pub(super) struct Construct {
    pub(super) form: Form,
    pub(super) parent: Place,
    pub(super) depth: usize,
    /// A switch of a choice, or the gate of a loop.
    pub(super) opener: usize,
    /// A choice's merges; a loop's exits.
    pub(super) results: Vec<usize>,
    pub(super) test: Option<usize>,
    pub(super) carried: Vec<Carried>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Top,
    /// By a truth value, or by an index among this many.
    Choice {
        selector: Outlet,
        cases: Option<usize>,
    },
    Loop(usize),
}

/// A value that goes round a loop.
pub(super) struct Carried {
    pub(super) merge: usize,
    pub(super) first: Outlet,
    /// `None` if each round hands it on unchanged.
    pub(super) next: Option<usize>,
    pub(super) exits: Vec<usize>,
}

impl Structure {
    pub(crate) fn of(flat: &Flat) -> Result<Self> {
        let count = flat.nodes.len();
        let mut structure =
            Self { constructs: vec![], places: vec![TOP; count], borders: vec![None; count], leaders: vec![] };
        structure.open(Form::Top, TOP, 0)?;
        let mut tracer = Tracer::new(flat);
        for &node in &flat.order {
            structure.place(flat, &mut tracer, node).map_err(|error| error.at_node(flat.origin(node)))?;
        }
        structure.settle();
        structure.collect(flat, &mut tracer)?;
        structure.find_invariants(flat, &mut tracer);
        Ok(structure)
    }

    /// Fails if a tensor, which goes by this name, is inside a loop or a branch.
    pub(crate) fn check_at_top(&self, flat: &Flat, outlet: Outlet, name: &str) -> Result<()> {
        if self.place_of(flat, outlet) == TOP { Ok(()) } else { Err(super::calls::no_single_value(name)) }
    }

    pub(super) fn place_of(&self, flat: &Flat, (node, output): Outlet) -> Place {
        match (flat.nodes[node].kind, self.borders[node]) {
            (Kind::Switch(_), Some(construct)) => Place { construct, arm: output },
            _ => self.places[node],
        }
    }

    pub(super) fn depth(&self, place: Place) -> usize {
        self.constructs[place.construct].depth
    }

    fn open(&mut self, form: Form, parent: Place, opener: usize) -> Result<usize> {
        let depth = if form == Form::Top { 0 } else { self.depth(parent) + 1 };
        limits::check_nesting(depth, "branches and loops")?;
        self.constructs.push(Construct { form, parent, depth, opener, results: vec![], test: None, carried: vec![] });
        self.leaders.push(self.leaders.len());
        Ok(self.leaders.len() - 1)
    }

    fn leader(&mut self, mut construct: usize) -> usize {
        while self.leaders[construct] != construct {
            self.leaders[construct] = self.leaders[self.leaders[construct]];
            construct = self.leaders[construct];
        }
        construct
    }

    /// The inner of two places, if one lies in the other.
    fn meet(&mut self, a: Place, b: Place) -> Option<Place> {
        let (inner, mut outer) = if self.depth(a) >= self.depth(b) { (a, b) } else { (b, a) };
        let mut around = inner;
        while self.depth(around) > self.depth(outer) {
            around = self.constructs[around.construct].parent;
        }
        loop {
            let ours = self.leader(around.construct);
            let theirs = self.leader(outer.construct);
            if around.arm != outer.arm || self.constructs[ours].form != self.constructs[theirs].form {
                return None;
            }
            if ours == theirs {
                return Some(inner);
            }
            self.leaders[ours.max(theirs)] = ours.min(theirs);
            around = self.constructs[ours].parent;
            outer = self.constructs[theirs].parent;
        }
    }

    fn place(&mut self, flat: &Flat, tracer: &mut Tracer, index: usize) -> Result<()> {
        let node = &flat.nodes[index];
        let is_next = |input: &&Outlet| flat.nodes[input.0].kind == Kind::Next;
        let goes_round = node.inputs.iter().any(|input| is_next(&input));
        if goes_round && node.kind != Kind::Merge {
            return Err(flat.unstructured(index, "it reads a loop's next value, which only a merge may"));
        }
        let is_only_case = |&input: &Outlet| {
            matches!(self.constructs[self.place_of(flat, input).construct].form, Form::Choice { cases: Some(1), .. })
        };
        if node.kind == Kind::Merge && !goes_round && (node.inputs.len() > 1 || is_only_case(&node.inputs[0])) {
            return self.close_choice(flat, index);
        }
        let mut place = TOP;
        for &input in node.inputs.iter().filter(|input| !is_next(input)) {
            self.check_read(flat, index, input)?;
            place = self.meet(place, self.place_of(flat, input)).ok_or_else(|| apart(flat, index))?;
        }
        for &earlier in &node.after {
            place = self.meet(place, self.places[earlier]).ok_or_else(|| apart(flat, index))?;
        }
        match node.kind {
            Kind::Switch(cases) => {
                let selector = tracer.source(node.inputs[1]);
                if flat.nodes[selector.0].kind != Kind::Test {
                    self.borders[index] = Some(self.open(Form::Choice { selector, cases }, place, index)?);
                }
            }
            Kind::Gate(frame) => self.borders[index] = Some(self.open(Form::Loop(frame), place, index)?),
            Kind::Enter(_) => {
                place = Place { construct: self.borders[node.after[0]].expect("a gate comes first"), arm: 0 };
            }
            Kind::Exit | Kind::Test | Kind::Next if !matches!(self.constructs[place.construct].form, Form::Loop(_)) => {
                return Err(flat.unstructured(index, "it is part of a loop, but its input is not directly in one"));
            }
            Kind::Exit => {
                (self.borders[index], place) = (Some(place.construct), self.constructs[place.construct].parent)
            }
            _ => {}
        }
        self.places[index] = place;
        Ok(())
    }

    /// Checks that a switch has the output, and that only exits read what a loop's switch gives when the loop ends.
    fn check_read(&self, flat: &Flat, reader: usize, (node, output): Outlet) -> Result<()> {
        let Kind::Switch(cases) = flat.nodes[node].kind else { return Ok(()) };
        if output >= cases.unwrap_or(2) {
            return Err(Error::invalid(format_args!("it reads output {output} of a switch that has fewer")));
        }
        if self.borders[node].is_none() && output == 0 && flat.nodes[reader].kind != Kind::Exit {
            return Err(flat.unstructured(reader, "it reads a loop's last value before that has left the loop"));
        }
        Ok(())
    }

    fn close_choice(&mut self, flat: &Flat, merge: usize) -> Result<()> {
        let node = &flat.nodes[merge];
        let misfit = || flat.unstructured(merge, "it does not merge one value from each branch of one condition");
        let first = self.place_of(flat, node.inputs[0]);
        let Form::Choice { cases, .. } = self.constructs[first.construct].form else { return Err(misfit()) };
        let mut arms = Vec::new();
        for &input in &node.inputs {
            self.check_read(flat, merge, input)?;
            let place = self.place_of(flat, input);
            let is_beside =
                self.depth(place) == self.depth(first) && self.meet(Place { arm: first.arm, ..place }, first).is_some();
            arms.push(is_beside.then_some(place.arm).ok_or_else(misfit)?);
        }
        arms.sort_unstable();
        if !arms.into_iter().eq(0..cases.unwrap_or(2)) {
            return Err(misfit());
        }
        for &earlier in &node.after {
            let place = self.places[earlier];
            let beside = if self.depth(place) == self.depth(first) { Place { arm: first.arm, ..place } } else { place };
            self.meet(first, beside).filter(|&inner| inner == first).ok_or_else(|| apart(flat, merge))?;
        }
        self.borders[merge] = Some(first.construct);
        self.places[merge] = self.constructs[first.construct].parent;
        Ok(())
    }

    /// Replaces each construct by the one that it has been made one with.
    fn settle(&mut self) {
        let leaders: Vec<usize> = (0..self.leaders.len()).map(|construct| self.leader(construct)).collect();
        let places = self.places.iter_mut().chain(self.constructs.iter_mut().map(|construct| &mut construct.parent));
        for construct in places.map(|place| &mut place.construct).chain(self.borders.iter_mut().flatten()) {
            *construct = leaders[*construct];
        }
    }

    /// Lists each construct's results, and each loop's test and state.
    fn collect(&mut self, flat: &Flat, tracer: &mut Tracer) -> Result<()> {
        let mut carried_at = vec![None; flat.nodes.len()];
        for &index in &flat.order {
            let node = &flat.nodes[index];
            let place = self.places[index];
            let kind = |outlet: &Outlet| flat.nodes[outlet.0].kind;
            match (node.kind, self.borders[index]) {
                (Kind::Merge, Some(choice)) => self.constructs[choice].results.push(index),
                (Kind::Merge, None) if node.inputs.len() > 1 => {
                    let enter = node.inputs.iter().find(|input| matches!(kind(input), Kind::Enter(_)));
                    let next = node.inputs.iter().find(|input| kind(input) == Kind::Next);
                    let is_whole =
                        node.inputs.len() == 2 && node.inputs.iter().all(|input| self.places[input.0] == place);
                    let Some((enter, next)) = enter.zip(next).filter(|_| is_whole) else {
                        return Err(flat.unstructured(index, "it does not merge a first and a next value of one loop"));
                    };
                    let carried = &mut self.constructs[place.construct].carried;
                    carried_at[index] = Some((place.construct, carried.len()));
                    carried.push(Carried {
                        merge: index,
                        first: flat.nodes[enter.0].inputs[0],
                        next: Some(next.0),
                        exits: vec![],
                    });
                }
                (Kind::Test, _) if self.constructs[place.construct].test.replace(index).is_some() => {
                    return Err(flat.unstructured(index, "its loop has two conditions"));
                }
                (Kind::Exit, Some(repeat)) => {
                    let (switch, output) = node.inputs[0];
                    let is_last_value =
                        flat.nodes[switch].kind == Kind::Switch(None) && self.borders[switch].is_none() && output == 0;
                    let carried =
                        is_last_value.then(|| carried_at[tracer.source(flat.nodes[switch].inputs[0]).0]).flatten();
                    let Some((_, number)) = carried.filter(|&(construct, _)| construct == repeat) else {
                        return Err(flat.unstructured(index, "what leaves the loop is not a value that goes round it"));
                    };
                    self.constructs[repeat].carried[number].exits.push(index);
                    self.constructs[repeat].results.push(index);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// TensorFlow 2 sends weights and handles round its loops. Taken out of the state, they stay constants.
    fn find_invariants(&mut self, flat: &Flat, tracer: &mut Tracer) {
        tracer.look_outwards(flat);
        let mut inner_first: Vec<&mut Construct> = self.constructs.iter_mut().collect();
        inner_first.sort_by_key(|construct| std::cmp::Reverse(construct.depth));
        for construct in inner_first {
            if let Form::Choice { .. } = construct.form {
                for &merge in construct.results.iter().filter(|&&merge| flat.nodes[merge].output_count <= 1) {
                    let sources: Vec<Outlet> =
                        flat.nodes[merge].inputs.iter().map(|&input| tracer.source(input)).collect();
                    if sources.iter().all(|source| *source == sources[0]) {
                        tracer.link(merge, sources[0]);
                    }
                }
            }
            for carried in &mut construct.carried {
                carried.next.take_if(|next| tracer.source(flat.nodes[*next].inputs[0]) == (carried.merge, 0));
            }
            // Only now, since a value that is replaced by an invariant one does change.
            for carried in construct.carried.iter().filter(|carried| carried.next.is_none()) {
                tracer.link(carried.merge, carried.first);
            }
        }
    }
}

fn apart(flat: &Flat, node: usize) -> Error {
    flat.unstructured(node, "its inputs come from branches or loops that don't lie in one another")
}
