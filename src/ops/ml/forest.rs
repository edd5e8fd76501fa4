//! Evaluates ensembles of decision trees.

use std::fmt;

use super::trees::{Node, Trees, Vote};
use crate::error::{Result, ensure};
use crate::graph::{Context, Fact, Facts, Op, Tensors, equal_by_identity, exactly, one};
use crate::tensor::{Real, Tensor, dispatch};

/// The trees that are walked side by side, so that their loads overlap.
const LANES: usize = 8;
/// The rows that go through some trees before the next trees, which keeps both in cache.
const BLOCK: usize = 64;
/// About the work of walking one tree.
const WALK_COST: usize = 512;

/// From float features `[rows, features]` to scores `[rows, targets]` of the same type.
pub(crate) struct Forest {
    nodes: Vec<Node>,
    roots: Vec<u32>,
    /// Where each leaf's votes start, and where the last ones end.
    vote_starts: Vec<usize>,
    votes: Vec<Vote>,
    /// The number of features that the trees may look at.
    features: usize,
    targets: usize,
    aggregate: Aggregate,
}

/// A target that gets no vote scores 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Aggregate {
    Sum,
    /// Over all trees.
    Mean,
    Min,
    Max,
}

impl Forest {
    pub(crate) fn new(trees: &Trees, targets: usize, aggregate: Aggregate) -> Result<Self> {
        trees.check()?;
        let votes = trees.leaves.concat();
        ensure!(votes.iter().all(|vote| vote.target < targets), "a leaf votes for a target beyond the {targets}");
        let mut vote_starts = vec![0];
        trees.leaves.iter().for_each(|leaf| vote_starts.push(vote_starts[vote_starts.len() - 1] + leaf.len()));
        Ok(Self {
            nodes: trees.nodes()?,
            roots: trees.roots.iter().map(|&root| trees.number(root)).collect(),
            vote_starts,
            votes,
            features: trees.branches.iter().map(|branch| branch.feature + 1).max().unwrap_or(0),
            targets,
            aggregate,
        })
    }
}

equal_by_identity!(Forest);

impl Op for Forest {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        ensure!(x.dtype.is_float(), "the features must be floats, but they are {}", x.dtype);
        let dims = x.dims_of_rank(2, "the features")?;
        let has_enough = dims[1].size().is_none_or(|given| given >= self.features);
        ensure!(has_enough, "the trees read {} features, but the input is {x}", self.features);
        one(Fact::new(x.dtype, [dims[0].clone(), self.targets.into()]))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let x = &inputs[0];
        let mut out = cx.output(0)?;
        let rows = x.shape()[0];
        let width = x.shape()[1];
        let block = rows.div_ceil(cx.team.tasks_for(rows.saturating_mul(self.roots.len() * WALK_COST))).min(BLOCK);
        dispatch!(Float, x.dtype(), T => cx.team.for_chunks(out.values_mut::<T>(), block * self.targets, |index, out| {
            self.score(&x.values()[index * block * width..], width, out);
        }));
        one(out)
    }
}

impl Forest {
    fn score<T: Real>(&self, x: &[T], width: usize, out: &mut [T]) {
        let unset = T::from_f64(f64::NAN);
        match self.aggregate {
            Aggregate::Sum | Aggregate::Mean => self.collect(x, width, out, T::ZERO, T::plus),
            Aggregate::Min => self.collect(x, width, out, unset, |a, b| if a < b { a } else { b }),
            Aggregate::Max => self.collect(x, width, out, unset, |a, b| if a > b { a } else { b }),
        }
        let trees = self.roots.len().max(1) as f64;
        match self.aggregate {
            Aggregate::Sum => {}
            Aggregate::Mean => out.iter_mut().for_each(|score| *score = T::from_f64(score.to_f64() / trees)),
            _ => out.iter_mut().filter(|score| score.is_nan()).for_each(|score| *score = T::ZERO),
        }
    }

    /// Votes are taken in the order of the trees, so the scores don't depend on the threads or the batch.
    fn collect<T: Real>(&self, x: &[T], width: usize, out: &mut [T], start: T, combine: impl Fn(T, T) -> T) {
        out.fill(start);
        for roots in self.roots.chunks(LANES) {
            let first: [u32; LANES] = std::array::from_fn(|lane| roots[lane.min(roots.len() - 1)]);
            for (row, scores) in out.chunks_mut(self.targets).enumerate() {
                for &leaf in &self.descend(&x[row * width..][..width], first)[..roots.len()] {
                    for vote in &self.votes[self.vote_starts[leaf as usize]..self.vote_starts[leaf as usize + 1]] {
                        scores[vote.target] = combine(scores[vote.target], T::from_f64(vote.weight));
                    }
                }
            }
        }
    }

    fn descend<T: Real>(&self, row: &[T], mut places: [u32; LANES]) -> [u32; LANES] {
        let leaves = self.vote_starts.len() as u32 - 1;
        while places.iter().fold(0, |highest, &place| place.max(highest)) >= leaves {
            for place in &mut places {
                let node = &self.nodes[*place as usize];
                let value = row[node.feature as usize].to_f64();
                *place = node.next[if value.is_nan() { 2 } else { usize::from(value > node.threshold) }];
            }
        }
        places
    }
}

impl fmt::Debug for Forest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Forest({:?} of {} trees)", self.aggregate, self.roots.len())
    }
}
