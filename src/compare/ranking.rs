//! Whether two sets of scores pick the same classes.

use std::fmt;

use serde::Serialize;

use crate::tensor::Tensor;

const MOST_RANKS: usize = 5;

/// The best classes, best first. Of equal scores, the lower class comes first. NaN comes before all, so that it is seen.
pub(crate) fn best(scores: &[f64], count: usize) -> Vec<usize> {
    let by_score = |a: &usize, b: &usize| {
        let first = scores[*a];
        let second = scores[*b];
        second.partial_cmp(&first).unwrap_or(second.is_nan().cmp(&first.is_nan())).then(a.cmp(b))
    };
    let mut classes: Vec<usize> = (0..scores.len()).collect();
    if count < classes.len() {
        classes.select_nth_unstable_by(count, by_score);
        classes.truncate(count);
    }
    classes.sort_by(by_score);
    classes
}

#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct TopK {
    rows: usize,
    /// The number of rows whose best class is the same.
    same_best: usize,
    k: usize,
    /// The share of the reference's `k` best classes that are among ours.
    overlap: f64,
}

impl TopK {
    /// `None` unless the tensors look like rows of scores: floats with at most two axes of a size above 1.
    pub(super) fn of(got: &Tensor, expected: &Tensor) -> Option<Self> {
        let sizes: Vec<usize> = got.shape().iter().copied().filter(|&size| size != 1).collect();
        let (&([classes] | [_, classes]), true) = (&sizes[..], got.shape() == expected.shape()) else { return None };
        // A column has one score a row.
        let is_column = got.rank() == 2 && got.shape()[1] == 1;
        if is_column || got.is_empty() || !got.dtype().is_float() {
            return None;
        }
        let got = got.floats().ok()?;
        let expected = expected.floats().ok()?;
        let k = MOST_RANKS.min(classes / 2);
        let rows = got.len() / classes;
        let mut same_best = 0;
        let mut shared = 0;
        for (got, expected) in got.chunks(classes).zip(expected.chunks(classes)) {
            let ours = best(got, k);
            let theirs = best(expected, k);
            same_best += usize::from(ours[0] == theirs[0]);
            shared += ours.iter().filter(|class| theirs.contains(class)).count();
        }
        Some(Self { rows, same_best, k, overlap: shared as f64 / (rows * k) as f64 })
    }
}

impl fmt::Display for TopK {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "top-1 agrees in {} of {} rows", self.same_best, self.rows)?;
        if self.k > 1 { write!(f, ", top-{} by {:.1}%", self.k, 100.0 * self.overlap) } else { Ok(()) }
    }
}
