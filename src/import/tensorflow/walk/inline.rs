//! Collects what the fetches need, through calls, branches and loops, and no more: a loop's unused state is left out.

use bytes::Bytes;
use foldhash::HashMap;
use smallvec::{SmallVec, smallvec};

use super::calls::{Address, BODY, Calls, MAIN, Part, TEST, Use};
use super::flat::{Flat, FlatNode, Kind, Outlet};
use super::survey::stated_outputs;
use crate::error::{Error, Result, bail, ensure};
use crate::import::tensorflow::program::{Program, is_placeholder};
use crate::import::tensorflow::proto::attr_value::Value;
use crate::limits;

/// Stands for an input or output that carries no value, and only ties nodes to their branch or loop.
const PIVOT: usize = usize::MAX;

/// A node of the flat graph: a call, the index of a node of its body, and which of the pieces made for that node it is.
type Key = (usize, usize, Piece);

/// A number alone is that of an input or output, and the first of two is that of a function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Piece {
    Whole,
    Fed(usize),
    /// Comes after the control inputs of a node with functions.
    Before,
    Start(usize),
    Argument(usize, usize),
    /// The pivot comes after the function's effects.
    Result(usize, usize),
    Selector,
    Switch(usize),
    Merge(usize),
    Enter(usize),
    Test,
    Next(usize),
    Exit(usize),
}

#[derive(PartialEq, Eq, Hash)]
enum Frame {
    Named(Bytes),
    OfNode(usize),
}

struct Inliner<'p> {
    calls: Calls<'p>,
    feeds: HashMap<(usize, Part), usize>,
    keys: Vec<Key>,
    by_key: HashMap<Key, usize>,
    frames: HashMap<(usize, Frame), usize>,
}

/// A flat node's kind, inputs, and the nodes that it comes after.
type Definition = (Kind, SmallVec<[Outlet; 2]>, SmallVec<[usize; 2]>);

pub(crate) fn inline<'p>(program: &'p Program, feeds: &[Address], roots: &[Address]) -> Result<Flat<'p>> {
    let (keys, by_key, frames) = Default::default();
    let mut inliner = Inliner { calls: Calls::new(program), feeds: HashMap::default(), keys, by_key, frames };
    for (number, feed) in feeds.iter().enumerate() {
        let call = inliner.follow(feed)?;
        inliner.feeds.entry((call, feed.part)).or_insert(number);
    }
    let root = |root: &Address| inliner.follow(root).map(|call| inliner.outlet(call, root.part));
    let outlets = roots.iter().map(root).collect::<Result<Vec<_>>>()?;
    let mut nodes = Vec::new();
    let mut outputs = 0;
    while let Some(&(call, index, piece)) = inliner.keys.get(nodes.len()) {
        let def = inliner.calls.node(call, index);
        outputs += if piece == Piece::Whole { stated_outputs(def) } else { 0 };
        limits::check_nodes(inliner.keys.len() + outputs)?;
        let defined = inliner.define(call, index, piece);
        let (kind, inputs, after) = defined.map_err(|error| error.at_node(inliner.calls.origin(call, def)))?;
        let stands_for = if let Piece::Merge(output) | Piece::Exit(output) = piece { Some(output) } else { None };
        nodes.push(FlatNode { kind, call, index, def, inputs, after, output_count: 0, stands_for });
    }
    let fetched = outlets.iter().zip(roots).filter(|(_, root)| !matches!(root.part, Part::Node(_)));
    let read: Vec<Outlet> =
        nodes.iter().flat_map(|node| &node.inputs).chain(fetched.map(|pair| pair.0)).copied().collect();
    for (node, output) in read {
        nodes[node].output_count = nodes[node].output_count.max(output + 1);
    }
    let mut flat = Flat { calls: inliner.calls, nodes, roots: outlets, order: Vec::new() };
    flat.add_gates();
    flat.sort()?;
    Ok(flat)
}

impl Inliner<'_> {
    fn follow(&mut self, address: &Address) -> Result<usize> {
        address.path.iter().try_fold(MAIN, |call, &site| self.calls.enter(call, site))
    }

    /// The index of a flat node, which is defined later if it is new.
    fn node(&mut self, key: Key) -> usize {
        *self.by_key.entry(key).or_insert_with(|| {
            self.keys.push(key);
            self.keys.len() - 1
        })
    }

    fn outlet(&mut self, call: usize, part: Part) -> Outlet {
        let (node, output) = match part {
            Part::Output(node, output) => (node, output),
            Part::Node(node) => (node, PIVOT),
            Part::Argument(argument) => {
                let (caller, (node, function)) = self.calls.get(call).caller.expect("only functions have arguments");
                let piece =
                    self.feeds.get(&(call, part)).map_or(Piece::Argument(function, argument), |&fed| Piece::Fed(fed));
                return (self.node((caller, node, piece)), 0);
            }
        };
        let fed = self.feeds.get(&(call, Part::Output(node, if output == PIVOT { 0 } else { output })));
        let piece = match (fed, self.calls.use_of_functions(call, self.calls.node(call, node))) {
            (Some(&fed), _) => Piece::Fed(fed),
            (_, Some(Use::Call)) => Piece::Result(0, output),
            (_, Some(Use::If | Use::Case(_))) => Piece::Merge(output),
            (_, Some(Use::While)) => Piece::Exit(output),
            (_, None) => return (self.node((call, node, Piece::Whole)), if output == PIVOT { 0 } else { output }),
        };
        (self.node((call, node, piece)), 0)
    }

    fn refer(&mut self, call: usize, text: &str) -> Result<Outlet> {
        Ok(self.outlet(call, self.calls.part(call, text)?))
    }

    /// Data inputs come before control inputs.
    fn input(&mut self, call: usize, index: usize, number: usize) -> Result<Outlet> {
        if number == PIVOT {
            return Ok((self.node((call, index, Piece::Before)), 0));
        }
        match self.calls.node(call, index).input.get(number).filter(|text| !text.starts_with('^')) {
            Some(text) => self.refer(call, text),
            None => bail!("input {number} is missing"),
        }
    }

    /// The first `count` data inputs.
    fn inputs(&mut self, call: usize, index: usize, count: usize) -> Result<SmallVec<[Outlet; 2]>> {
        let texts = self.calls.node(call, index).input.iter().filter(|text| !text.starts_with('^'));
        texts.take(count).map(|text| self.refer(call, text)).collect()
    }

    /// A node's control inputs, and the start of the function that it is in.
    fn controls(&mut self, call: usize, index: usize) -> Result<SmallVec<[usize; 2]>> {
        let mut after = SmallVec::new();
        for text in self.calls.node(call, index).input.iter().filter(|text| text.starts_with('^')) {
            match self.calls.part(call, text)? {
                Part::Node(node) if is_placeholder(&self.calls.node(call, node).op) => {}
                part => after.push(self.outlet(call, part).0),
            }
        }
        if let Some((caller, (node, function))) = self.calls.get(call).caller {
            after.push(self.node((caller, node, Piece::Start(function))));
        }
        Ok(after)
    }

    fn frame(&mut self, call: usize, frame: Frame) -> usize {
        let count = self.frames.len();
        *self.frames.entry((call, frame)).or_insert(count)
    }

    fn define(&mut self, call: usize, index: usize, piece: Piece) -> Result<Definition> {
        let usage = self.calls.use_of_functions(call, self.calls.node(call, index));
        match (piece, usage) {
            (Piece::Fed(number), _) => Ok((Kind::Fed(number), smallvec![], smallvec![])),
            (_, None) => self.define_whole(call, index),
            (Piece::Before, _) => {
                // Among switches, it is by its data inputs that a node is in a branch or a loop.
                let count = if self.calls.get(call).body.has_switches { usize::MAX } else { 0 };
                Ok((Kind::Forward, self.inputs(call, index, count)?, self.controls(call, index)?))
            }
            (Piece::Result(function, number), _) => self.define_result(call, index, function, number),
            (_, Some(Use::While)) => self.define_loop(call, index, piece),
            (_, Some(Use::If)) => self.define_choice(call, index, piece, None),
            (_, Some(Use::Case(count))) => self.define_choice(call, index, piece, Some(count)),
            (Piece::Argument(_, number), _) => {
                Ok((Kind::Forward, smallvec![self.input(call, index, number)?], smallvec![]))
            }
            _ => Ok((Kind::Forward, smallvec![], smallvec![self.node((call, index, Piece::Before))])),
        }
    }

    fn define_whole(&mut self, call: usize, index: usize) -> Result<Definition> {
        let node = self.calls.node(call, index);
        let (kind, least, most) = match node.op.as_str() {
            "Switch" | "RefSwitch" => (Kind::Switch(None), 2, 2),
            "_SwitchN" => (Kind::Switch(Some(self.calls.length(call, node, "num_outs"))), 2, 2),
            "Merge" | "RefMerge" => (Kind::Merge, 1, usize::MAX),
            "Enter" | "RefEnter" => {
                let Some(Value::S(name)) = self.calls.attribute(call, node, "frame_name") else {
                    bail!("the attribute `frame_name` is missing")
                };
                (Kind::Enter(self.frame(call, Frame::Named(name.clone()))), 1, 1)
            }
            "LoopCond" => (Kind::Test, 1, 1),
            "NextIteration" | "RefNextIteration" => (Kind::Next, 1, 1),
            "Exit" | "RefExit" => (Kind::Exit, 1, 1),
            // A graph writes nothing to the terminal, so what it would print is not computed.
            "Print" => (Kind::Forward, 1, 1),
            "PrintV2" => (Kind::Forward, 0, 0),
            _ => (Kind::Op, 0, usize::MAX),
        };
        let inputs = match node.op.as_str() {
            // The checkpoint's path is no input of the model.
            "RestoreV2" => smallvec![self.input(call, index, 1)?, self.input(call, index, 2)?],
            _ => self.inputs(call, index, most)?,
        };
        ensure!(inputs.len() >= least, "input {} is missing", inputs.len());
        Ok((kind, inputs, self.controls(call, index)?))
    }

    fn define_result(&mut self, call: usize, index: usize, function: usize, number: usize) -> Result<Definition> {
        let callee = self.calls.enter(call, (index, function))?;
        let body = self.calls.get(callee).body;
        let inside = |error: Error| error.at(format_args!("function `{}`", body.name));
        if number == PIVOT {
            let effect = |name: &String| Ok(self.refer(callee, &format!("^{name}"))?.0);
            let mut after: SmallVec<_> = body.effects.iter().map(effect).collect::<Result<_>>().map_err(inside)?;
            after.push(self.node((call, index, Piece::Start(function))));
            return Ok((Kind::Forward, smallvec![], after));
        }
        let Some((_, text)) = body.results.get(number) else {
            bail!("output {number} is used, but the function `{}` has {}", body.name, body.results.len())
        };
        let result = self.refer(callee, text).map_err(inside)?;
        Ok((Kind::Forward, smallvec![result], smallvec![self.node((call, index, Piece::Result(function, PIVOT)))]))
    }

    fn define_choice(&mut self, call: usize, index: usize, piece: Piece, cases: Option<usize>) -> Result<Definition> {
        let node = |inliner: &mut Self, piece| inliner.node((call, index, piece));
        let (kind, inputs) = match piece {
            Piece::Selector => {
                let kind = if cases.is_some() { Kind::Forward } else { Kind::Truth };
                return Ok((kind, smallvec![self.input(call, index, 0)?], smallvec![node(self, Piece::Before)]));
            }
            Piece::Switch(number) => {
                let data = self.input(call, index, if number == PIVOT { PIVOT } else { number + 1 })?;
                (Kind::Switch(cases), smallvec![data, (node(self, Piece::Selector), 0)])
            }
            Piece::Start(arm) => (Kind::Forward, smallvec![(node(self, Piece::Switch(PIVOT)), arm)]),
            Piece::Argument(arm, number) => (Kind::Forward, smallvec![(node(self, Piece::Switch(number)), arm)]),
            Piece::Merge(number) => {
                ensure!(cases != Some(0), "it has no branches");
                (Kind::Merge, (0..cases.unwrap_or(2)).map(|arm| (node(self, Piece::Result(arm, number)), 0)).collect())
            }
            _ => unreachable!("a choice has no such piece"),
        };
        Ok((kind, inputs, smallvec![]))
    }

    fn define_loop(&mut self, call: usize, index: usize, piece: Piece) -> Result<Definition> {
        let at = |inliner: &mut Self, piece, output| (inliner.node((call, index, piece)), output);
        let (kind, inputs) = match piece {
            Piece::Enter(number) => {
                let kind = Kind::Enter(self.frame(call, Frame::OfNode(index)));
                (kind, smallvec![self.input(call, index, number)?])
            }
            Piece::Merge(number) => {
                (Kind::Merge, smallvec![at(self, Piece::Enter(number), 0), at(self, Piece::Next(number), 0)])
            }
            Piece::Start(TEST) => (Kind::Forward, smallvec![at(self, Piece::Merge(PIVOT), 0)]),
            Piece::Argument(TEST, number) => (Kind::Forward, smallvec![at(self, Piece::Merge(number), 0)]),
            Piece::Selector => (Kind::Truth, smallvec![at(self, Piece::Result(TEST, 0), 0)]),
            Piece::Test => (Kind::Test, smallvec![at(self, Piece::Selector, 0)]),
            Piece::Switch(number) => {
                (Kind::Switch(None), smallvec![at(self, Piece::Merge(number), 0), at(self, Piece::Test, 0)])
            }
            Piece::Start(_) => (Kind::Forward, smallvec![at(self, Piece::Switch(PIVOT), 1)]),
            Piece::Argument(_, number) => (Kind::Forward, smallvec![at(self, Piece::Switch(number), 1)]),
            Piece::Next(PIVOT) => {
                let effects = at(self, Piece::Result(BODY, PIVOT), 0).0;
                return Ok((Kind::Next, smallvec![at(self, Piece::Switch(PIVOT), 1)], smallvec![effects]));
            }
            Piece::Next(number) => (Kind::Next, smallvec![at(self, Piece::Result(BODY, number), 0)]),
            Piece::Exit(number) => (Kind::Exit, smallvec![at(self, Piece::Switch(number), 0)]),
            _ => unreachable!("a loop has no such piece"),
        };
        Ok((kind, inputs, smallvec![]))
    }
}
