//! Non-maximum suppression: picking boxes by score, and passing over those that overlap a picked one.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use crate::error::{Result, ensure};
use crate::graph::{Context, Dim, Fact, Facts, Op, Tensors, exactly};
use crate::limits;
use crate::tensor::{DType, Tensor};

/// Inputs: boxes `[batch, classes or 1, count, ..]`; scores `[batch, classes, count]`; the most boxes to pick in a
/// class; the overlap above which a box is dropped; the score above which it takes part; and a sigma, which if positive
/// lowers the scores of overlapping boxes and drops none. All but the limit are `float32`.
///
/// Gives the `int64` numbers of the picked boxes and their final scores, best first, as
/// `[batch, classes, min(limit, count)]`. Places that are left over hold -1 and 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Suppress {
    /// A box is the coordinates of two opposite corners, and overlap is intersection over union.
    Corners,
    /// A box is its overlap with each box.
    Overlaps,
}

impl Op for Suppress {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [boxes, scores, limit, overlap, least, sigma] = exactly(inputs)?;
        let mut dims = scores.dims_of_rank(3, "the scores")?;
        let classes = if boxes.dim(1).is(1) || boxes.dim(1).known().is_none() { Dim::Unknown } else { dims[1].clone() };
        let len = if *self == Self::Corners { 4.into() } else { dims[2].clone() };
        let wanted = Fact::new(DType::F32, [dims[0].clone(), classes, dims[2].clone(), len]);
        ensure!(
            scores.dtype == DType::F32 && wanted.admits(boxes),
            "the boxes, {boxes}, don't fit the scores, {scores}"
        );
        for number in [limit, overlap, least, sigma] {
            let is_number = number.dtype.is_real() && number.len().unify(&1.into()).is_some();
            ensure!(is_number, "expected one number, but found {number}");
        }
        let limit = limit.value().map(Tensor::int).transpose()?;
        dims[2] = limit.zip(dims[2].known()).map(|(limit, count)| limit.clamp(0, count)).into();
        Ok([DType::I64, DType::F32].map(|dtype| Fact::new(dtype, dims.clone())).into_iter().collect())
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let [boxes, scores, _, overlap, least, sigma] = exactly(inputs)?;
        let overlap = overlap.float()? as f32;
        let least = least.float()? as f32;
        let sigma = sigma.float()? as f32;
        let mut numbers = cx.output(0)?;
        let mut final_scores = cx.output(1)?;
        let count = scores.shape()[2];
        let limit = numbers.shape()[2];
        let box_len = boxes.shape()[3];
        let selection = Selection { overlap, least, sigma };
        let sharing = scores.shape()[1] / boxes.shape()[1];
        let _places = limits::scratch::<[&[f32]; 2]>(numbers.len() / limit)?;
        let _candidates = limits::scratch::<[Candidate; 2]>(scores.len().min(count * cx.team.threads()))?;
        let mut places: Vec<_> = numbers
            .values_mut::<i64>()
            .chunks_mut(limit)
            .zip(final_scores.values_mut::<f32>().chunks_mut(limit))
            .collect();
        let classes = places.len().div_ceil(cx.team.tasks_for(scores.len() * 64));
        cx.team.for_chunks(&mut places, classes, |chunk, places| {
            for (class, (numbers, final_scores)) in (chunk * classes..).zip(places) {
                let boxes = &boxes.values::<f32>()[class / sharing * count * box_len..];
                let overlap = |a: usize, b: usize| match self {
                    Self::Corners => intersection_over_union(boxes.as_chunks().0[a], boxes.as_chunks().0[b]),
                    Self::Overlaps => boxes[a * count + b],
                };
                let mut picked = selection.pick(&scores.values()[class * count..][..count], limit, overlap).into_iter();
                for (number, score) in numbers.iter_mut().zip(final_scores.iter_mut()) {
                    (*number, *score) = picked.next().map_or((-1, 0.0), |own| (own.number as i64, own.score));
                }
            }
        });
        Ok([numbers, final_scores].into_iter().collect())
    }
}

struct Selection {
    overlap: f32,
    least: f32,
    sigma: f32,
}

impl Selection {
    /// A candidate meets the picked boxes only when it comes to the top, so most never meet any.
    fn pick(&self, scores: &[f32], limit: usize, overlap: impl Fn(usize, usize) -> f32) -> Vec<Candidate> {
        let all = scores.iter().enumerate().map(|(number, &score)| Candidate { score, number, met: 0 });
        let mut queue: BinaryHeap<Candidate> = all.filter(|candidate| candidate.score > self.least).collect();
        let mut picked = Vec::<Candidate>::new();
        while picked.len() < limit
            && let Some(best) = queue.pop()
        {
            let mut overlaps = picked[best.met..].iter().rev().map(|other| overlap(best.number, other.number));
            if self.sigma > 0.0 {
                let score = overlaps.fold(best.score, |score, x| score * (-0.5 / self.sigma * x * x).exp());
                if score == best.score {
                    picked.push(best);
                } else if score > self.least {
                    queue.push(Candidate { score, met: picked.len(), ..best });
                }
            } else if !overlaps.any(|overlap| overlap > self.overlap) {
                picked.push(best);
            }
        }
        picked
    }
}

#[derive(PartialEq)]
struct Candidate {
    /// Never NaN.
    score: f32,
    number: usize,
    /// How many of the picked boxes have lowered the score.
    met: usize,
}

impl Eq for Candidate {}

/// Of equal scores, the first box is the best.
impl Ord for Candidate {
    fn cmp(&self, other: &Self) -> Ordering {
        self.score.partial_cmp(&other.score).unwrap_or(Ordering::Equal).then(other.number.cmp(&self.number))
    }
}

impl PartialOrd for Candidate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

fn intersection_over_union(a: [f32; 4], b: [f32; 4]) -> f32 {
    let [a, b] = [a, b].map(|[y0, x0, y1, x1]| [y0.min(y1), x0.min(x1), y0.max(y1), x0.max(x1)]);
    let area = |[top, left, bottom, right]: [f32; 4]| (bottom - top).max(0.0) * (right - left).max(0.0);
    let shared = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
    if shared > 0.0 { shared / (area(a) + area(b) - shared) } else { 0.0 }
}
