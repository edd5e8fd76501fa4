//! Random tensors. `seeds` are a node's own; with `[0, 0]` its numbers follow from the run state's seed.

use super::{Builder, Value};
use crate::ops::{BLOCKS_PER_SAMPLE, Distribution, Reducer, Sample, Stream};
use crate::tensor::DType;

impl Builder {
    /// The place in the current node's stream where the next `blocks` of four words start.
    pub(crate) fn reserve_blocks<'b>(&'b self, seeds: [i64; 2], blocks: Value<'b>) -> Value<'b> {
        let node = self.state.borrow().origin.name.clone();
        self.apply(Stream { node, seeds }, &[blocks])
    }

    /// The place in the current node's stream for a tensor of this shape.
    pub(crate) fn reserve_samples<'b>(&'b self, seeds: [i64; 2], shape: Value<'b>) -> Value<'b> {
        self.reserve_blocks(seeds, shape.cast(DType::I64).reduce_all(Reducer::Product) * BLOCKS_PER_SAMPLE as i64)
    }

    /// New numbers in each run, from a distribution that has no parameters.
    pub(crate) fn random<'b>(
        &'b self,
        distribution: Distribution,
        dtype: DType,
        shape: Value<'b>,
        seeds: [i64; 2],
    ) -> Value<'b> {
        self.apply(Sample { distribution, dtype }, &[self.reserve_samples(seeds, shape), shape])
    }
}

impl Value<'_> {
    /// For each row of these logits, `count` indices, which are new in each run.
    pub(crate) fn multinomial(self, count: Self, dtype: DType, seeds: [i64; 2]) -> Self {
        let builder = self.builder();
        let rounded = (count.cast(DType::I64) + 3) / 4 * 4;
        let words = if self.dtype() == DType::F64 { rounded * 2 } else { rounded };
        self.multinomial_at(builder.reserve_samples(seeds, builder.vector(&[self.size(0), words])), count, dtype)
    }

    /// Like [`Self::multinomial`], from a given place in a stream.
    pub(crate) fn multinomial_at(self, place: Self, count: Self, dtype: DType) -> Self {
        let shape = self.builder().vector(&[self.size(0), count]);
        self.builder().apply(Sample { distribution: Distribution::Categorical, dtype }, &[place, shape, self])
    }
}
