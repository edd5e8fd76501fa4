//! Sharing a sequence's length among its segments.

use crate::error::{Result, ensure};
use crate::graph::{Context, Fact, Facts, Op, Tensors, exactly, one};
use crate::tensor::{DType, Tensor};

/// Inputs: the `int64` lengths `[sequences, segments]`, and the most tokens of a sequence. Gives how many each segment
/// keeps if they take one in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ShareRoundRobin;

impl Op for ShareRoundRobin {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [lengths, _] = exactly(inputs)?;
        ensure!(lengths.admits(&Fact::of_rank(DType::I64, 2)), "expected a matrix of lengths, but found {lengths}");
        one(lengths.form())
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let most = inputs[1].int()?.max(0);
        let shape = inputs[0].shape();
        let kept: Vec<i64> = inputs[0].values().chunks(shape[1]).flat_map(|lengths| share(lengths, most)).collect();
        one(Tensor::new(shape, &kept)?)
    }
}

fn share(lengths: &[i64], most: i64) -> Vec<i64> {
    let mut ascending: Vec<i64> = lengths.iter().map(|&len| len.max(0)).collect();
    ascending.sort_unstable();
    let mut left = most;
    let mut rounds = i64::MAX;
    for (served, &len) in ascending.iter().enumerate() {
        let waiting = (lengths.len() - served) as i64;
        if len > left / waiting {
            rounds = left / waiting;
            left %= waiting;
            break;
        }
        left -= len;
    }
    // The last round is cut short, so it serves only the first segments that still have tokens.
    let kept = |&len: &i64| {
        let extra = i64::from(len > rounds && left > 0);
        left -= extra;
        len.min(rounds) + extra
    };
    lengths.iter().map(kept).collect()
}
