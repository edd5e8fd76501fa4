//! Describes the nodes of a flat graph. Calls are seen through, and each outermost loop or branch becomes one node.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::flat::{Flat, Kind, Outlet};
use super::structure::{Form, Structure};
use super::variables::is_variable;
use crate::error::Result;
use crate::import::outline::{FileNode, Outline, Role, text};
use crate::import::tensorflow::program::is_placeholder;
use crate::import::tensorflow::rules::is_harmless;

struct Describer<'a> {
    flat: &'a Flat<'a>,
    structure: Structure,
    fed: &'a [&'a str],
    /// Names that mean another tensor than their node's first output.
    keys: HashSet<&'a str>,
    /// For a node that only passes a value on, where that comes from.
    forwarded: Vec<Option<Outlet>>,
}

/// `fed` names the first feeds of the flat graph, and `keys` are those of the signature in force.
pub(crate) fn outline<'a>(flat: &'a Flat, fed: &'a [&str], keys: HashSet<&'a str>) -> Result<Outline> {
    let forwarded = vec![None; flat.nodes.len()];
    let mut describer = Describer { flat, structure: Structure::of(flat)?, fed, keys, forwarded };
    for &node in flat.order.iter().filter(|&&node| matches!(flat.nodes[node].kind, Kind::Forward | Kind::Truth)) {
        if describer.construct_of(node).is_none() {
            describer.forwarded[node] = flat.nodes[node].inputs.first().map(|&input| describer.source(input));
        }
    }
    let results = flat.roots.iter().map(|&root| describer.tensor(root)).collect();
    Outline::new(describer.nodes(), results)
}

impl Describer<'_> {
    fn nodes(&self) -> Vec<FileNode> {
        // A node of its own is a group of one; a construct's key follows those of all nodes.
        let group_of = |node: usize| self.construct_of(node).map_or(node, |number| self.flat.nodes.len() + number);
        let mut groups = BTreeMap::<usize, (Vec<usize>, BTreeSet<Outlet>)>::new();
        for &node in self.flat.order.iter().filter(|&&node| self.is_shown(node)) {
            groups.entry(group_of(node)).or_default().0.push(node);
            for input in self.inputs(node).filter(|input| group_of(input.0) != group_of(node)) {
                groups.entry(group_of(input.0)).or_default().1.insert(input);
            }
        }
        for root in self.flat.roots.iter().map(|&root| self.source(root)).filter(|root| self.is_shown(root.0)) {
            groups.entry(group_of(root.0)).or_default().1.insert(root);
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_by_cached_key(|(members, _)| self.place_in_file(members[members.len() - 1]));
        let describe = |(members, read): (Vec<usize>, BTreeSet<Outlet>)| {
            let node = match self.construct_of(members[0]) {
                Some(number) => self.construct(number, &members),
                None => self.plain(members[0]),
            };
            FileNode { outputs: read.into_iter().map(|outlet| self.tensor(outlet)).collect(), ..node }
        };
        groups.into_iter().map(describe).collect()
    }

    fn plain(&self, index: usize) -> FileNode {
        let node = &self.flat.nodes[index];
        let origin = self.flat.origin(index);
        let (name, operator, role) = match (node.kind, &*origin.operator) {
            (Kind::Fed(number), _) if number < self.fed.len() => {
                let operator = if is_placeholder(&origin.operator) { &origin.operator } else { "Input" };
                return FileNode::leaf(self.fed[number], operator, Role::Input);
            }
            (Kind::Fed(_), operator) | (_, operator @ "Const") => (&origin.name, operator, Role::Stored),
            (_, operator) => {
                (&origin.name, operator, if is_variable(operator) { Role::Stored } else { Role::Operator })
            }
        };
        let telling = node.def.attr.keys().filter(|name| !name.starts_with('_') && !is_harmless(name));
        let attribute = |name: &String| Some((name.clone(), text(&self.flat.attribute(index, name)?)));
        FileNode {
            attributes: telling.filter_map(attribute).collect(),
            inputs: self.inputs(index).map(|input| self.tensor(input)).collect(),
            ..FileNode::leaf(name, operator, role)
        }
    }

    fn construct(&self, number: usize, members: &[usize]) -> FileNode {
        let construct = &self.structure.constructs[number];
        let origin = self.flat.origin(construct.results.first().copied().unwrap_or(construct.opener));
        let operator = match (construct.form, origin.operator.trim_start_matches("Ref")) {
            (Form::Loop(_), "Exit" | "Enter") => "While",
            (_, "Merge" | "Switch") => "If",
            _ => &origin.operator,
        };
        let read = members.iter().flat_map(|&member| self.inputs(member));
        let captured: BTreeSet<Outlet> = read.filter(|input| self.construct_of(input.0) != Some(number)).collect();
        let size = members.iter().filter(|&&member| self.flat.nodes[member].kind == Kind::Op).count();
        FileNode {
            has_body: true,
            attributes: vec![("body".to_owned(), format!("a graph of {size} nodes"))],
            inputs: captured.into_iter().map(|input| self.tensor(input)).collect(),
            ..FileNode::leaf(&origin.name, operator, Role::Operator)
        }
    }

    /// The outermost loop or branch that a node is in, opens or closes.
    fn construct_of(&self, node: usize) -> Option<usize> {
        let constructs = &self.structure.constructs;
        let innermost = self.structure.borders[node].unwrap_or(self.structure.places[node].construct);
        let outwards = |&number: &usize| (constructs[number].depth > 0).then(|| constructs[number].parent.construct);
        std::iter::successors(Some(innermost), outwards).find(|&number| constructs[number].depth == 1)
    }

    fn is_shown(&self, node: usize) -> bool {
        !matches!(self.flat.nodes[node].kind, Kind::Forward | Kind::Truth) || self.construct_of(node).is_some()
    }

    fn source(&self, outlet: Outlet) -> Outlet {
        self.forwarded[outlet.0].unwrap_or(outlet)
    }

    fn inputs(&self, node: usize) -> impl Iterator<Item = Outlet> {
        self.flat.nodes[node].inputs.iter().map(|&input| self.source(input)).filter(|input| self.is_shown(input.0))
    }

    fn tensor(&self, outlet: Outlet) -> String {
        let (index, output) = self.source(outlet);
        let node = &self.flat.nodes[index];
        let name = self.flat.origin(index).name;
        match (node.kind, node.stands_for.unwrap_or(output)) {
            (Kind::Fed(number), _) if number < self.fed.len() => self.fed[number].to_owned(),
            (_, 0) if !self.keys.contains(&*name) && !name.contains(':') => name.to_string(),
            (_, output) => format!("{name}:{output}"),
        }
    }

    fn place_in_file(&self, node: usize) -> Vec<usize> {
        let node = &self.flat.nodes[node];
        self.flat.calls.path(node.call).into_iter().map(|site| site.0).chain([node.index]).collect()
    }
}
