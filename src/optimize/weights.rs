//! What the rules need to know about the values of constant `float32` weights. The store remembers each answer.

use super::Target;
use crate::ops::fused::Geometry;
use crate::tensor::{DType, Tensor};
use crate::weights::{Constant, Id};

/// Weights that span fewer bits than this leave room in a `float32` for exact sums of small whole inputs.
const FEW_BITS: i32 = 12;

/// `None` if the weights can't be computed.
fn ask(weights: &Constant, target: Target, question: &str, answer: impl Fn(&Tensor) -> bool) -> Option<bool> {
    let id = Id::of((weights.id(target.weights), question));
    target.weights.get_or_make(id, || Ok(answer(&weights.value(target.team)?))).ok().map(|answer| *answer)
}

pub(super) fn are_finite(weights: &Constant, target: Target) -> bool {
    // Without an early exit, the loop is vectorised.
    let answer = |weights: &Tensor| {
        weights.values().iter().fold(true, |all, &bytes| all & f32::from_le_bytes(bytes).is_finite())
    };
    weights.dtype() == DType::F32 && ask(weights, target, "finite", answer) == Some(true)
}

/// Whether the sums of some output channel can be exact, because its weights are whole numbers or have few bits.
///
/// Such weights count, select or convert units, and what follows may rely on the last bit. Trained weights have no
/// such channel, which the first weight or two of each show.
pub(super) fn can_sum_exactly(geometry: &Geometry, weights: &Constant, target: Target) -> Option<bool> {
    match geometry {
        Geometry::Dense { transposed: true } => ask(weights, target, "a row of few bits", has_row_of_few_bits),
        _ => ask(weights, target, "a column of few bits", has_column_of_few_bits),
    }
}

fn has_row_of_few_bits(weights: &Tensor) -> bool {
    let row_len = weights.shape()[weights.rank() - 1];
    weights.values().chunks_exact(row_len).any(|row| have_few_bits(row.iter()))
}

fn has_column_of_few_bits(weights: &Tensor) -> bool {
    let row_len = weights.shape()[weights.rank() - 1];
    (0..row_len).any(|column| have_few_bits(weights.values()[column..].iter().step_by(row_len)))
}

/// Zeros alone don't count: their sum is exact in any order and at any scale.
fn have_few_bits<'a>(weights: impl Iterator<Item = &'a [u8; 4]>) -> bool {
    const FRACTION_BITS: i32 = f32::MANTISSA_DIGITS as i32 - 1;
    // The exponents of the highest and the lowest bit that any weight has.
    let mut highest = i32::MIN;
    let mut lowest = i32::MAX;
    for weight in weights.map(|&bytes| f32::from_le_bytes(bytes).abs()).filter(|&weight| weight != 0.0) {
        if !weight.is_normal() {
            return false;
        }
        let exponent = (weight.to_bits() >> FRACTION_BITS) as i32 - 127;
        let unused_bits = (weight.to_bits().trailing_zeros() as i32).min(FRACTION_BITS);
        highest = highest.max(exponent);
        lowest = lowest.min(exponent - FRACTION_BITS + unused_bits);
        let are_whole = lowest >= 0 && highest <= FRACTION_BITS;
        if !are_whole && highest - lowest >= FEW_BITS {
            return false;
        }
    }
    lowest <= highest
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::tensor;

    #[test]
    fn one_channel_of_few_bits_makes_sums_exact() {
        let exact = |first: [f32; 3]| {
            let weights = tensor([2, 3], [first, [0.1, 0.2, 0.3]].as_flattened());
            has_row_of_few_bits(&weights)
        };
        assert!(exact([1.0, 0.0, -1.0]) && exact([86400.0, 60.0, 1.0]) && exact([0.0625, 0.125, 0.375]));
        assert!(!exact([0.0; 3]) && !exact([1.0, 0.5, 0.7]) && !exact([1.0, 1.0, 1e-40]) && !exact([f32::NAN; 3]));
    }
}
