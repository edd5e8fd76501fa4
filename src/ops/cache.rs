//! Adding tokens to a cache of keys or values in which each sequence has its own length.

use super::Concat;
use super::attention::check_lengths;
use super::strided::COPY_COST;
use crate::error::{Error, Result};
use crate::graph::{Context, Fact, Facts, Handling, Op, Tensors, common_dtype, exactly, one};
use crate::tensor::Tensor;

/// Inputs: a cache and new tokens, both `[batch, heads, positions, size]`; how many tokens of the cache each sequence
/// keeps, or all do; and the least number of positions in the result, which has no fewer than the cache.
///
/// Each sequence gets its kept tokens, then as many new ones as fit, then zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ExtendCache {
    /// Whether the cache, the new tokens and the result are `[positions, batch, heads, size]` instead.
    pub(crate) is_time_major: bool,
}

impl ExtendCache {
    fn time_axis(self) -> usize {
        if self.is_time_major { 0 } else { 2 }
    }
}

impl Op for ExtendCache {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [cache, new, kept, least] = exactly(inputs)?;
        let dtype = common_dtype(&inputs[..2], 0)?;
        let mut dims = cache.dims_of_rank(4, "the cache")?;
        let misfit = || Error::invalid(format_args!("the cache, {cache}, does not fit the new tokens, {new}"));
        for (axis, (dim, other)) in dims.iter_mut().zip(&new.dims_of_rank(4, "the new tokens")?).enumerate() {
            *dim = if axis == self.time_axis() {
                (*dim).max(&least.element()?)
            } else {
                other.unify(dim).ok_or_else(misfit)?
            };
        }
        check_lengths(kept, &dims[usize::from(self.is_time_major)])?;
        let room = cache.dim(self.time_axis() as i64).known().unwrap_or(i64::MAX);
        if let Some(misfit) = kept.value().into_iter().flat_map(Tensor::values).find(|kept| !(0..=room).contains(*kept))
        {
            return Err(Error::invalid(format_args!("a past length of {misfit} does not fit the cache, {cache}")));
        }
        one(Fact::new(dtype, dims))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let [cache, new, kept, _] = exactly(inputs)?;
        let kept: &[i64] = kept.values();
        let shape = cx.output_shape(0)?;
        let [old_len, new_len] = [cache, new].map(|part| part.shape()[self.time_axis()]);
        if shape[self.time_axis()] == old_len + new_len && kept.iter().all(|&kept| kept as usize == old_len) {
            return Concat { axis: self.time_axis() as i64 }.eval(cx, &mut inputs[..2]);
        }
        let kept = |sample: usize| kept[sample.min(kept.len() - 1)] as usize;
        let mut out = cx.output(0)?;
        // A piece is a head of a sequence, or all heads at one position of a sequence.
        let pieces = shape[0] * shape[1];
        let piece_bytes = out.bytes().len() / pieces;
        let pieces_at_once = cx.team.chunk_len(out.bytes().len(), COPY_COST / 4).div_ceil(piece_bytes);
        cx.team.for_chunks(out.bytes_mut(), pieces_at_once * piece_bytes, |index, out| {
            for (piece, out) in (index * pieces_at_once..).zip(out.chunks_exact_mut(piece_bytes)) {
                let parts = if self.is_time_major {
                    let position = piece / shape[1];
                    let skipped = kept(piece % shape[1]);
                    let (source, piece) =
                        if position < skipped { (cache, piece) } else { (new, piece - skipped * shape[1]) };
                    [source.bytes().get(piece * piece_bytes..).unwrap_or_default(), &[]]
                } else {
                    let token_bytes = piece_bytes / shape[2];
                    let old = &cache.bytes()[piece * old_len * token_bytes..][..kept(piece / shape[1]) * token_bytes];
                    [old, &new.bytes()[piece * new_len * token_bytes..][..new_len * token_bytes]]
                };
                write_joined(parts, out);
            }
        });
        one(out)
    }

    fn handling(&self) -> Handling {
        Handling::Movement(|input| input < 2)
    }
}

/// Writes as much of the parts as fits, and then zeros.
fn write_joined(parts: [&[u8]; 2], mut out: &mut [u8]) {
    for part in parts {
        let (piece, rest) = out.split_at_mut(part.len().min(out.len()));
        piece.copy_from_slice(&part[..piece.len()]);
        out = rest;
    }
    out.fill(0);
}
