//! Decision trees as files describe them, and their translation into one kind of node.

use crate::error::{Result, ensure};

/// An index into the branches or the leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Link {
    Branch(usize),
    Leaf(usize),
}

#[derive(Clone, Debug)]
pub(crate) struct Branch {
    pub(crate) feature: usize,
    pub(crate) test: Test,
    /// Whether a feature that is NaN passes. It always passes `NotEqual`.
    pub(crate) missing_passes: bool,
    pub(crate) pass: Link,
    pub(crate) fail: Link,
}

#[derive(Clone, Debug)]
pub(crate) enum Test {
    AtMost(f64),
    Below(f64),
    AtLeast(f64),
    Above(f64),
    NotEqual(f64),
    Among(Vec<f64>),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Vote {
    pub(crate) target: usize,
    pub(crate) weight: f64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Trees {
    pub(crate) roots: Vec<Link>,
    pub(crate) branches: Vec<Branch>,
    pub(crate) leaves: Vec<Vec<Vote>>,
}

/// Every test becomes nodes of this kind, so that a walk needs no jumps.
#[derive(Clone, Copy)]
pub(super) struct Node {
    pub(super) threshold: f64,
    pub(super) feature: u32,
    /// For a feature that is at most the threshold, above it, and NaN.
    pub(super) next: [u32; 3],
}

impl Trees {
    /// Every link must lead somewhere, and every walk must end.
    pub(super) fn check(&self) -> Result<()> {
        let children = |branch: &Branch| [branch.pass, branch.fail];
        let exists = |link: Link| match link {
            Link::Branch(index) => index < self.branches.len(),
            Link::Leaf(index) => index < self.leaves.len(),
        };
        let mut links = self.branches.iter().flat_map(children).chain(self.roots.iter().copied());
        ensure!(links.all(exists), "a tree leads to a node that doesn't exist");

        let inner = |branch| children(branch).into_iter().filter_map(Link::branch);
        let mut parents = vec![0usize; self.branches.len()];
        self.branches.iter().flat_map(inner).for_each(|child| parents[child] += 1);
        let mut free: Vec<usize> = (0..parents.len()).filter(|&index| parents[index] == 0).collect();
        while let Some(index) = free.pop() {
            for child in inner(&self.branches[index]) {
                parents[child] -= 1;
                free.extend((parents[child] == 0).then_some(child));
            }
        }
        ensure!(parents.iter().all(|&count| count == 0), "a tree leads back to one of its own nodes");
        Ok(())
    }

    /// The leaves come first and lead to themselves. The branches follow, and then the inner nodes of tests for sets.
    pub(super) fn nodes(&self) -> Result<Vec<Node>> {
        let stay = |index: usize| Node { threshold: 0.0, feature: 0, next: [index as u32; 3] };
        let mut nodes: Vec<Node> = (0..self.leaves.len() + self.branches.len()).map(stay).collect();
        for (index, branch) in self.branches.iter().enumerate() {
            nodes[self.leaves.len() + index] = self.lower(branch, &mut nodes);
        }
        ensure!(u32::try_from(nodes.len()).is_ok(), "the trees have too many nodes");
        Ok(nodes)
    }

    pub(super) fn number(&self, link: Link) -> u32 {
        match link {
            Link::Leaf(index) => index as u32,
            Link::Branch(index) => (self.leaves.len() + index) as u32,
        }
    }

    fn lower(&self, branch: &Branch, nodes: &mut Vec<Node>) -> Node {
        let pass = self.number(branch.pass);
        let fail = self.number(branch.fail);
        let missing = if branch.missing_passes || matches!(branch.test, Test::NotEqual(_)) { pass } else { fail };
        let splits = Splits { feature: branch.feature as u32, missing };
        match branch.test {
            Test::AtMost(t) | Test::Below(t) | Test::AtLeast(t) | Test::Above(t) if t.is_nan() => splits.always(fail),
            Test::AtMost(threshold) => splits.at_most(threshold, pass, fail),
            Test::Above(threshold) => splits.at_most(threshold, fail, pass),
            Test::Below(threshold) => splits.below(threshold, pass, fail),
            Test::AtLeast(threshold) => splits.below(threshold, fail, pass),
            Test::NotEqual(value) => splits.among(&sorted(&[value]), fail, pass, nodes),
            Test::Among(ref values) => splits.among(&sorted(values), pass, fail, nodes),
        }
    }
}

impl Link {
    fn branch(self) -> Option<usize> {
        if let Self::Branch(index) = self { Some(index) } else { None }
    }
}

fn sorted(values: &[f64]) -> Vec<f64> {
    let mut numbers: Vec<f64> = values.iter().copied().filter(|value| !value.is_nan()).collect();
    numbers.sort_by(f64::total_cmp);
    numbers
}

/// Makes the nodes that test one feature.
#[derive(Clone, Copy)]
struct Splits {
    feature: u32,
    missing: u32,
}

impl Splits {
    fn at_most(self, threshold: f64, yes: u32, no: u32) -> Node {
        Node { threshold, feature: self.feature, next: [yes, no, self.missing] }
    }

    fn always(self, next: u32) -> Node {
        self.at_most(0.0, next, next)
    }

    fn below(self, threshold: f64, yes: u32, no: u32) -> Node {
        if threshold == f64::NEG_INFINITY { self.always(no) } else { self.at_most(threshold.next_down(), yes, no) }
    }

    /// A binary search through sorted values.
    fn among(self, values: &[f64], yes: u32, no: u32, nodes: &mut Vec<Node>) -> Node {
        let Some((&middle, higher)) = values[values.len() / 2..].split_first() else { return self.always(no) };
        let [lower, higher] = [&values[..values.len() / 2], higher].map(|side| {
            if side.is_empty() {
                return no;
            }
            let search = self.among(side, yes, no, nodes);
            nodes.push(search);
            nodes.len() as u32 - 1
        });
        nodes.push(self.below(middle, lower, yes));
        self.at_most(middle, nodes.len() as u32 - 1, higher)
    }
}
