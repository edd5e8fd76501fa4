//! A 1×1 convolution of images that are joined along their channels, and then changed by some steps.
//!
//! That is how pre-activation and densely connected networks begin each block. The joined image exists only a block of
//! pixels at a time, in cache.

use super::{Image, PackedConv, Weights};
use crate::epilogue::Target;
use crate::gemm::multiply_part;
use crate::gemm::split::{Split, blocks};
use crate::memory::{Scratch, product};
use crate::simd::{Simd, dispatch};
use crate::steps::{Patch, apply_to_patch};
use crate::subnormal::Mode;
use crate::{Epilogue, Matrix, Steps, Team};

/// The values that stay in the nearest cache from their copy to their last step.
const PIECE: usize = 4096;

impl PackedConv {
    /// Like [`run`](Self::run) for a [pointwise](Self::is_pointwise) filter, on `steps(concat(parts))`.
    pub fn run_gathered(
        &self,
        team: &Team,
        parts: &[Image<'_>],
        steps: &Steps,
        epilogue: Epilogue<'_>,
        out: &mut [f32],
        out_stride: usize,
    ) {
        let (Weights::Direct(direct), true) = (&self.weights, self.is_pointwise()) else {
            panic!("the filter is not pointwise")
        };
        let [batch, height, width, _] = parts[0].shape();
        assert!(parts.iter().all(|part| part.shape()[..3] == [batch, height, width]), "the parts don't match");
        self.check(team, parts.iter().fold(0, |sum: usize, part| sum.saturating_add(part.shape()[3])));
        self.check(team, steps.channels());
        let pixels = product([batch, height, width]);
        let target = Target::new(out, out_stride, [pixels, self.outputs], epilogue);
        if pixels == 0 || self.outputs == 0 {
            return;
        }
        let _mode = Mode::FLUSHING.enter();
        let depth = self.inputs;
        let split = Split::new(team, pixels, direct.packing);
        // The copy shares the cache with what it is made from.
        let block_rows = direct.packing.block_rows(2 * depth);
        team.for_each(split.tasks(), |task| {
            let (pixels, columns) = split.task(task);
            let scratch = Scratch::new(product([block_rows.min(pixels.len()), depth]));
            for block in blocks(pixels, block_rows) {
                // SAFETY: the parts and the target have these pixels, and the scratch space holds them. Tasks have
                // disjoint parts of the output.
                unsafe {
                    dispatch!(team, gather(parts, steps, block.start, block.len(), scratch.at(0)));
                    let values = std::slice::from_raw_parts(scratch.at(0), block.len() * depth);
                    let rows = Matrix::dense(values, [block.len(), depth]);
                    let target = target.at(block.start, 0);
                    multiply_part(team, rows, None, 0..block.len(), direct.panels(0), columns.clone(), target);
                }
            }
        });
    }
}

/// # Safety
/// The parts must have these pixels and together the steps' channels, and `to` must hold them.
#[inline(always)]
unsafe fn gather<V: Simd>(parts: &[Image<'_>], steps: &Steps, first: usize, count: usize, to: *mut f32) {
    let depth = steps.channels();
    for piece in blocks(0..count, PIECE.div_ceil(depth)) {
        // SAFETY: the caller's promise.
        unsafe {
            let start = to.add(piece.start * depth);
            let mut place = start;
            for part in parts {
                let channels = part.shape()[3];
                for row in 0..piece.len() {
                    let from = part.pixels().at(first + piece.start + row);
                    for channel in (0..channels).step_by(V::LANES) {
                        let lanes = channels - channel;
                        V::read_up_to(from.add(channel), lanes).write_up_to(place.add(row * depth + channel), lanes);
                    }
                }
                place = place.add(channels);
            }
            apply_to_patch::<V>(
                steps,
                Patch { start, stride: depth, rows: piece.len(), columns: depth, first_channel: 0 },
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::steps::tests::{random_steps, reference};
    use crate::testing::{RandomEpilogue, random_values, teams};
    use crate::{ConvOptions, Filter, bytes_of};

    #[test]
    fn it_convolves_what_the_steps_make_of_the_joined_parts() {
        let mut rng = fastrand::Rng::with_seed(1);
        let teams = teams();
        for _ in 0..40 {
            let [height, width, outputs] = [12, 12, 90].map(|most| rng.usize(1..most));
            let widths: Vec<usize> = (0..rng.usize(1..4)).map(|_| rng.usize(1..70)).collect();
            let depth = widths.iter().sum();
            let parts: Vec<_> = widths.iter().map(|own| random_values(&mut rng, height * width * own)).collect();
            let steps = random_steps(&mut rng, depth);
            let weights = random_values(&mut rng, depth * outputs);
            let mut sums = vec![0.0; height * width * outputs];
            for (pixel, sums) in sums.chunks_mut(outputs).enumerate() {
                let values = parts.iter().zip(&widths).flat_map(|(part, &own)| &part[pixel * own..][..own]);
                for (channel, (&value, weights)) in values.zip(weights.chunks(outputs)).enumerate() {
                    for (sum, &weight) in sums.iter_mut().zip(weights) {
                        *sum += f64::from(reference(&steps, channel, value)) * f64::from(weight);
                    }
                }
            }
            let images: Vec<_> =
                parts.iter().zip(&widths).map(|(part, &own)| Image::dense(part, [1, height, width, own])).collect();
            let epilogue = RandomEpilogue::new(&mut rng, [height * width, outputs]);
            epilogue.check(&teams, &sums, 1e-4, &widths, |team, epilogue, out, stride| {
                let filter = Filter::hwio(bytes_of(&weights), [1, 1, depth, outputs]);
                let conv = PackedConv::new(team, filter, ConvOptions::default());
                conv.run_gathered(team, &images, &steps, epilogue, out, stride);
            });
        }
    }
}
