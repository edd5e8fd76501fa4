//! Decoding of connectionist temporal classification: from scores for each step to sequences of labels.

use std::cmp::Ordering;
use std::collections::{BinaryHeap, HashMap};

use super::rows::sparse_layout;
use super::scan::log_add_exp;
use crate::error::{Error, Result, ensure};
use crate::graph::{Context, Dim, Fact, Facts, Op, Tensors, exactly};
use crate::limits;
use crate::tensor::{DType, Tensor};

const IMPOSSIBLE: f64 = f64::NEG_INFINITY;

/// Inputs: scores `[time, batch, classes]`, and the length of each sequence.
///
/// Gives the paths as sparse tensors (the indices of all, then the values, then the shapes), and `[batch, paths]` scores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DecodeCtc {
    pub(crate) search: CtcSearch,
    pub(crate) merge_repeated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CtcSearch {
    /// The best class of each step. The path's score is minus the sum of theirs. A negative blank counts from the end.
    Greedy { blank: i64 },
    /// The likeliest paths and their log-probabilities. The last class is the blank.
    Beam { width: usize, paths: usize },
}

/// Labels, and a score.
type Path = (Vec<i64>, f64);

impl DecodeCtc {
    fn paths(self) -> usize {
        match self.search {
            CtcSearch::Greedy { .. } => 1,
            CtcSearch::Beam { paths, .. } => paths,
        }
    }

    fn decode<'a>(self, steps: impl Iterator<Item = &'a [f64]>, classes: usize) -> Result<Vec<Path>> {
        match self.search {
            CtcSearch::Greedy { blank } => {
                Ok(vec![greedy(steps, blank.rem_euclid(classes as i64), self.merge_repeated)])
            }
            CtcSearch::Beam { width, paths } => {
                let mut beam = Beam::new(width);
                steps.into_iter().try_for_each(|scores| limits::check().and_then(|()| beam.step(scores)))?;
                let best = beam.take_leaves();
                ensure!(best.len() >= paths, "{paths} paths are asked for, but there are only {}", best.len());
                Ok(best[..paths].iter().map(|&leaf| beam.path(leaf, self.merge_repeated)).collect())
            }
        }
    }
}

impl Op for DecodeCtc {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [scores, lengths] = exactly(inputs)?;
        ensure!(scores.dtype.is_float(), "the scores must be floats, but they are {scores}");
        let dims = scores.dims_of_rank(3, "the scores")?;
        let batch = &lengths.dims_of_rank(1, "the lengths")?[0];
        ensure!(lengths.dtype.is_integer() && batch.unify(&dims[1]).is_some(), "{lengths} are no lengths for {scores}");
        let blank = match self.search {
            CtcSearch::Greedy { blank } => blank,
            CtcSearch::Beam { width, paths } => {
                let most = width.min(limits::NODE_OUTPUTS / 4);
                ensure!((1..=most).contains(&paths), "a beam of width {width} can't give {paths} paths");
                -1
            }
        };
        let has_blank = dims[2].known().is_none_or(|classes| (-classes..classes).contains(&blank));
        ensure!(has_blank, "the blank, {blank}, is not among the {} classes", dims[2]);
        let sparse =
            [&[Dim::Unknown, 2.into()][..], &[Dim::Unknown], &[2.into()]].map(|dims| Fact::new(DType::I64, dims));
        let scores = Fact::new(scores.dtype, [dims[1].clone(), self.paths().into()]);
        Ok(sparse.into_iter().flat_map(|fact| vec![fact; self.paths()]).chain([scores]).collect())
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let scores = inputs[0].floats()?;
        let &[time, batch, classes] = exactly(inputs[0].shape())?;
        let decode = |(entry, length): (usize, i64)| {
            ensure!(
                (0..=time as i64).contains(&length),
                "sequence {entry} has length {length}, but there are {time} steps"
            );
            self.decode(scores.chunks(classes).skip(entry).step_by(batch).take(length as usize), classes)
        };
        let decoded = inputs[1].ints()?.into_iter().enumerate().map(decode).collect::<Result<Vec<_>>>()?;
        let sparse = |rank: usize| sparse(&decoded.iter().map(|paths| &paths[rank].0[..]).collect::<Vec<_>>());
        let sparse = (0..self.paths()).map(sparse).collect::<Result<Vec<_>>>()?;
        let totals: Vec<f64> = decoded.iter().flatten().map(|(_, score)| *score).collect();
        let totals = Tensor::new(&cx.output_shape(3 * self.paths())?, &totals)?.cast(inputs[0].dtype())?;
        Ok((0..3).flat_map(|part| sparse.iter().map(move |parts| parts[part].clone())).chain([totals]).collect())
    }
}

fn sparse(rows: &[&[i64]]) -> Result<[Tensor; 3]> {
    let (indices, shape) = sparse_layout(&rows.iter().map(|row| row.len()).collect::<Vec<_>>())?;
    Ok([indices, Tensor::vector(&rows.concat()), shape])
}

fn greedy<'a>(steps: impl Iterator<Item = &'a [f64]>, blank: i64, merge_repeated: bool) -> Path {
    let mut labels = Vec::new();
    let mut total = 0.0;
    for scores in steps {
        let better =
            |best: (i64, f64), (label, &score): (i64, &f64)| if score > best.1 { (label, score) } else { best };
        let (label, score) = (0..).zip(scores).fold((0, scores[0]), better);
        labels.push(label);
        total -= score;
    }
    if merge_repeated {
        labels.dedup();
    }
    labels.retain(|&label| label != blank);
    (labels, total)
}

/// The log-probabilities that the steps so far spell a prefix: ending in a blank, in its last label, and in either.
#[derive(Clone, Copy)]
struct Chances {
    blank: f64,
    label: f64,
    total: f64,
}

const NO_CHANCE: Chances = Chances { blank: IMPOSSIBLE, label: IMPOSSIBLE, total: IMPOSSIBLE };

struct Prefix {
    /// The prefix that is one label shorter, and that label.
    last: Option<(usize, usize)>,
    before: Chances,
    now: Chances,
}

/// A prefix in the beam. The greatest is the least likely, and of equals the newest.
struct Leaf {
    total: f64,
    prefix: usize,
}

impl Ord for Leaf {
    fn cmp(&self, other: &Self) -> Ordering {
        other.total.total_cmp(&self.total).then(self.prefix.cmp(&other.prefix))
    }
}

impl PartialOrd for Leaf {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Leaf {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Leaf {}

/// A prefix search. It visits and drops prefixes in TensorFlow's order, on which a narrow beam's result depends.
struct Beam {
    width: usize,
    prefixes: Vec<Prefix>,
    children: HashMap<(usize, usize), usize>,
    leaves: BinaryHeap<Leaf>,
}

impl Beam {
    fn new(width: usize) -> Self {
        let empty =
            Prefix { last: None, before: NO_CHANCE, now: Chances { blank: 0.0, label: IMPOSSIBLE, total: 0.0 } };
        Self { width, prefixes: vec![empty], children: HashMap::new(), leaves: [Leaf { total: 0.0, prefix: 0 }].into() }
    }

    /// Empties the beam, and gives its prefixes with the likeliest first.
    fn take_leaves(&mut self) -> Vec<usize> {
        std::mem::take(&mut self.leaves).into_sorted_vec().iter().map(|leaf| leaf.prefix).collect()
    }

    fn step(&mut self, scores: &[f64]) -> Result<()> {
        let whole = scores.iter().copied().fold(IMPOSSIBLE, log_add_exp);
        let blank = scores.len() - 1;
        let branches = self.take_leaves();
        branches.iter().for_each(|&prefix| self.prefixes[prefix].before = self.prefixes[prefix].now);
        for &prefix in &branches {
            let Prefix { last, before, .. } = self.prefixes[prefix];
            let label = last.map_or(IMPOSSIBLE, |(parent, label)| {
                let grown = if self.is_alive(parent) { self.chance_to_grow(parent, label) } else { IMPOSSIBLE };
                log_add_exp(before.label, grown) + scores[label] - whole
            });
            let blank = before.total + scores[blank] - whole;
            self.keep(prefix, Chances { blank, label, total: log_add_exp(blank, label) });
        }
        for &parent in &branches {
            if self.has_room_for(self.prefixes[parent].before.total) {
                (0..blank).try_for_each(|label| self.grow(parent, label, scores[label] - whole))?;
            }
        }
        Ok(())
    }

    fn grow(&mut self, parent: usize, label: usize, chance: f64) -> Result<()> {
        let known = self.children.get(&(parent, label)).copied();
        let total = chance + self.chance_to_grow(parent, label);
        if known.is_some_and(|child| self.is_alive(child)) {
            return Ok(());
        }
        if !self.has_room_for(total) {
            if let Some(child) = known {
                self.prefixes[child].before = NO_CHANCE;
            }
            return Ok(());
        }
        if self.leaves.len() == self.width
            && let Some(worst) = self.leaves.pop()
        {
            self.prefixes[worst.prefix].now = NO_CHANCE;
        }
        let child = known.map_or_else(|| self.add(parent, label), Ok)?;
        self.keep(child, Chances { blank: IMPOSSIBLE, label: total, total });
        Ok(())
    }

    fn add(&mut self, parent: usize, label: usize) -> Result<usize> {
        if self.prefixes.len() == limits::BEAM_PREFIXES {
            return Err(Error::limit(format_args!("the search meets over {} prefixes", limits::BEAM_PREFIXES)));
        }
        self.children.insert((parent, label), self.prefixes.len());
        self.prefixes.push(Prefix { last: Some((parent, label)), before: NO_CHANCE, now: NO_CHANCE });
        Ok(self.prefixes.len() - 1)
    }

    fn keep(&mut self, prefix: usize, chances: Chances) {
        self.prefixes[prefix].now = chances;
        self.leaves.push(Leaf { total: chances.total, prefix });
    }

    fn is_alive(&self, prefix: usize) -> bool {
        self.prefixes[prefix].now.total != IMPOSSIBLE
    }

    fn has_room_for(&self, total: f64) -> bool {
        total > self.leaves.peek().filter(|_| self.leaves.len() == self.width).map_or(IMPOSSIBLE, |worst| worst.total)
    }

    /// A label can follow itself only after a blank.
    fn chance_to_grow(&self, prefix: usize, label: usize) -> f64 {
        let Prefix { last, before, .. } = self.prefixes[prefix];
        if last.is_some_and(|(_, own)| own == label) { before.blank } else { before.total }
    }

    fn path(&self, prefix: usize, merge_repeated: bool) -> Path {
        let links = std::iter::successors(self.prefixes[prefix].last, |&(parent, _)| self.prefixes[parent].last);
        let mut labels: Vec<i64> = links.map(|(_, label)| label as i64).collect();
        labels.reverse();
        if merge_repeated {
            labels.dedup();
        }
        (labels, self.prefixes[prefix].now.total)
    }
}
