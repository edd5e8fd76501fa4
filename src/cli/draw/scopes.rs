//! Gathers nodes into few enough groups to draw: by name scope, and where names don't help, into stretches of the graph.

use std::collections::HashMap;

use crate::import::Outline;

/// Up to this many nodes or scopes are drawn as they are.
const FEW: usize = 40;
/// A large group is opened only while the boxes stay within this number.
const MOST_BOXES: usize = 60;
/// The least number of scopes that a stretch aims at.
const STRETCH: usize = 10;
/// What lies deeper in a name counts as one scope.
const DEEPEST: usize = 16;

pub(super) struct Group {
    pub(super) label: String,
    /// In graph order.
    pub(super) members: Vec<usize>,
}

pub(super) struct Scopes<'a> {
    outline: &'a Outline,
    paths: Vec<Vec<&'a str>>,
}

impl<'a> Scopes<'a> {
    pub(super) fn new(outline: &'a Outline) -> Self {
        let paths = outline.nodes.iter().map(|node| node.name.trim_start_matches('/').splitn(DEEPEST, '/').collect());
        Self { outline, paths: paths.collect() }
    }

    pub(super) fn single(&self, node: usize) -> Group {
        Group { label: self.paths[node].join("/"), members: vec![node] }
    }

    /// The boxes of a drawing of these nodes.
    pub(super) fn groups(&self, members: &[usize]) -> Vec<Group> {
        if members.len() <= FEW {
            return members.iter().map(|&node| self.single(node)).collect();
        }
        let few_enough = |parts: Vec<Group>| if parts.len() > FEW { self.stretches(&parts) } else { parts };
        let mut groups = few_enough(self.split(members));
        // A box that holds half of the graph shows little, and one that holds nearly all shows nothing.
        while let Some(large) = groups.iter().position(|group| group.members.len() * 2 > members.len()) {
            let mut parts = self.split(&groups[large].members);
            if groups[large].members.len() * 5 > members.len() * 4 {
                parts = few_enough(parts);
            } else {
                parts.iter_mut().for_each(|part| part.label = format!("{}/{}", groups[large].label, part.label));
            }
            if parts.len() > FEW || groups.len() + parts.len() > MOST_BOXES {
                break;
            }
            groups.splice(large..=large, parts);
        }
        groups
    }

    /// Splits two or more nodes at the first scope in which they differ.
    fn split(&self, members: &[usize]) -> Vec<Group> {
        let first = &self.paths[members[0]];
        let shared = |node: &usize| self.paths[*node].iter().zip(first).take_while(|(a, b)| a == b).count();
        let depth = members.iter().map(shared).min().unwrap_or(0);
        let mut groups = Vec::<Group>::new();
        let mut by_scope = HashMap::new();
        for &node in members {
            let scope = self.paths[node].get(depth);
            let index = scope.map_or(groups.len(), |scope| *by_scope.entry(scope).or_insert(groups.len()));
            match groups.get_mut(index) {
                Some(group) => group.members.push(node),
                None => {
                    groups.push(Group { label: scope.or(first.last()).unwrap_or(&"").to_string(), members: vec![node] })
                }
            }
        }
        groups
    }

    /// Joins neighbours. It cuts where the fewest tensors cross, and then where the names change most.
    fn stretches(&self, parts: &[Group]) -> Vec<Group> {
        let size = STRETCH.max(parts.len().div_ceil(FEW / 2));
        let crossing = self.crossing(parts);
        let mut stretches = Vec::new();
        let mut start = 0;
        while start < parts.len() {
            let cost = |&cut: &usize| {
                let likeness = shared_start(&parts[cut - 1].label, &parts[cut].label).len();
                (crossing[cut], likeness, cut.abs_diff(start + size))
            };
            let cuts = start + size.div_ceil(2)..start + size * 3 / 2;
            let end = if cuts.end >= parts.len() { parts.len() } else { cuts.min_by_key(cost).unwrap_or(parts.len()) };
            let mut members: Vec<usize> = parts[start..end].iter().flat_map(|part| &part.members).copied().collect();
            members.sort_unstable();
            stretches.push(Group { label: stretch_label(parts, start, end), members });
            start = end;
        }
        stretches
    }

    /// For each part, how many nodes before it are read by it or by a later one.
    fn crossing(&self, parts: &[Group]) -> Vec<isize> {
        let placed =
            || parts.iter().enumerate().flat_map(|(part, group)| group.members.iter().map(move |&node| (node, part)));
        let part_of: HashMap<usize, usize> = placed().collect();
        let last_read: HashMap<usize, usize> =
            placed().flat_map(|(node, part)| self.outline.sources(node).map(move |source| (source, part))).collect();
        let mut counts = vec![0; parts.len() + 1];
        for (source, last) in last_read {
            if let Some(&first) = part_of.get(&source).filter(|&&first| first < last) {
                counts[first + 1] += 1;
                counts[last + 1] -= 1;
            }
        }
        (1..counts.len()).for_each(|part| counts[part] += counts[part - 1]);
        counts
    }
}

fn shared_start<'a>(a: &'a str, b: &str) -> &'a str {
    &a[..a.chars().zip(b.chars()).take_while(|(a, b)| a == b).map(|(same, _)| same.len_utf8()).sum()]
}

/// What the names of these parts and of no others start with, or else the first and the last.
fn stretch_label(parts: &[Group], start: usize, end: usize) -> String {
    let shared = parts[start..end].iter().fold(&*parts[start].label, |shared, part| shared_start(shared, &part.label));
    let is_own = parts[..start].iter().chain(&parts[end..]).all(|part| !part.label.starts_with(shared));
    match shared.strip_suffix(['_', '.', '-']).filter(|_| is_own) {
        Some(stem) => stem.to_owned(),
        None => format!("{} … {}", parts[start].label, parts[end - 1].label),
    }
}
