//! What each box of a view says.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::scopes::Group;
use super::{Diagram, Mark};
use crate::cli::page::plain;
use crate::import::Role;

/// How many of the nodes outside a view that feed it are drawn, and of those that read it.
const MOST_NEIGHBOURS: usize = 3;
const MOST_LISTED_INPUTS: usize = 20;
/// Colours go by words in the operator's name. The first match counts, and a stack takes the first that it holds.
const FAMILIES: [(&str, &[&str]); 6] = [
    ("product", &["Conv", "MatMul", "Gemm", "Einsum", "Attention", "LSTM", "GRU", "RNN", "While", "Loop"]),
    ("norm", &["Norm", "LRN"]),
    ("pool", &["Pool", "Reduce", "Mean", "Resize", "Sum"]),
    ("activation", &["Relu", "elu", "Elu", "Sigmoid", "Tanh", "Soft", "Swish", "Clip", "Erf"]),
    ("other", &[]),
    (
        "movement",
        &[
            "hape",
            "queeze",
            "Transpose",
            "Slice",
            "Concat",
            "Pack",
            "Gather",
            "Cast",
            "Identity",
            "Pad",
            "Expand",
            "Split",
        ],
    ),
];
const OTHER: usize = 4;

/// Its texts are free of control characters, but for the line breaks of `details`.
pub(super) struct Tile {
    pub(super) members: Vec<usize>,
    pub(super) heading: String,
    pub(super) shape: String,
    pub(super) caption: String,
    pub(super) details: String,
    pub(super) kind: Kind,
    pub(super) classes: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Node,
    /// With the number of its view.
    Stack(usize),
    /// A node of another view.
    Neighbour,
}

impl Diagram<'_> {
    pub(super) fn tiles(&self, view: usize) -> Vec<Tile> {
        let groups = &self.views[view].groups;
        let inside: BTreeSet<usize> = groups.iter().flat_map(|(group, _)| &group.members).copied().collect();
        let outside = |nodes: BTreeSet<usize>| {
            let others = nodes.into_iter().filter(|node| self.is_shown[*node] && !inside.contains(node));
            others.take(MOST_NEIGHBOURS).collect::<Vec<_>>()
        };
        let before = outside(inside.iter().flat_map(|&node| self.outline.sources(node)).collect());
        let mut after = outside(inside.iter().flat_map(|&node| &self.readers[node]).copied().collect());
        after.retain(|node| !before.contains(node));
        let own = groups.iter().map(|(group, view)| match view {
            Some(view) => self.stack(group, *view),
            None => self.node(group.members[0], Kind::Node),
        });
        let neighbour = |&node: &usize| self.node(node, Kind::Neighbour);
        before.iter().map(neighbour).chain(own).chain(after.iter().map(neighbour)).collect()
    }

    fn node(&self, index: usize, kind: Kind) -> Tile {
        let node = &self.outline.nodes[index];
        let mut lines = vec![node.name.clone(), node.operator.clone(), String::new()];
        lines.extend(node.attributes.iter().map(|(name, value)| format!("{name} = {value}")));
        let with_form = |name: &String| {
            let maker = self.outline.producer(name).filter(|&maker| self.outline.nodes[maker].outputs[0] == *name);
            maker
                .and_then(|maker| self.forms[maker].as_ref())
                .map_or_else(|| name.clone(), |form| format!("{name}: {form}"))
        };
        lines.extend(node.inputs.iter().take(MOST_LISTED_INPUTS).map(|name| format!("← {}", with_form(name))));
        lines.extend(node.outputs.iter().take(MOST_LISTED_INPUTS).map(|name| format!("→ {}", with_form(name))));
        let is_port = node.role == Role::Input || self.is_output[index];
        let colour = self.mark(&[index]).unwrap_or(if is_port { "port" } else { family(&node.operator) });
        Tile {
            members: vec![index],
            heading: plain(&node.operator),
            shape: self.shape(index),
            caption: plain(node.outputs.first().filter(|_| self.is_output[index]).unwrap_or(&node.name)),
            details: lines.iter().map(|line| plain(line)).collect::<Vec<_>>().join("\n"),
            classes: format!("{} {colour}", if kind == Kind::Node { "node" } else { "neighbour" }),
            kind,
        }
    }

    fn stack(&self, Group { label, members }: &Group, view: usize) -> Tile {
        let mut counts = BTreeMap::<&str, usize>::new();
        members.iter().for_each(|&node| *counts.entry(&self.outline.nodes[node].operator).or_default() += 1);
        let mut counts: Vec<_> = counts.into_iter().collect();
        counts.sort_by_key(|&(operator, count)| (family_rank(operator), Reverse(count)));
        let listed: Vec<String> =
            counts.iter().map(|(operator, count)| format!("{count} {}", plain(operator))).collect();
        let caption = format!("{} nodes: {}", members.len(), listed.join(", "));
        Tile {
            members: members.clone(),
            heading: plain(label),
            shape: self.shape(members[members.len() - 1]),
            details: format!("{}\n{caption}", plain(label)),
            caption,
            kind: Kind::Stack(view),
            classes: format!("stack {}", self.mark(members).unwrap_or(family(counts[0].0))),
        }
    }

    fn mark(&self, members: &[usize]) -> Option<&'static str> {
        let marks = self.marks?;
        members.iter().map(|&node| marks[node]).max().map(Mark::class)
    }

    fn shape(&self, node: usize) -> String {
        let sizes = self.forms[node].as_ref().and_then(|form| form.split_once('[')?.1.strip_suffix(']'));
        // `sequence_length` would fill the box.
        let short = |size: &str| match size.split_once('_') {
            Some((word, rest)) if !word.is_empty() && rest.chars().all(char::is_alphabetic) => plain(word),
            _ => plain(size),
        };
        sizes.unwrap_or_default().split(", ").map(short).collect::<Vec<_>>().join("×")
    }
}

fn family(operator: &str) -> &'static str {
    FAMILIES[family_rank(operator)].0
}

fn family_rank(operator: &str) -> usize {
    FAMILIES.iter().position(|(_, words)| words.iter().any(|word| operator.contains(word))).unwrap_or(OTHER)
}
