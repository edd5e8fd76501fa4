//! Winograd's convolution, which trades most multiplications for a few additions around them.
//!
//! It runs on the weights of the direct method, and transforms them a cache-sized piece at a time. Stored transformed,
//! they would be up to seven times as large, and take longer to fetch from memory than to compute. It also leaves the
//! choice of method to each call, and the direct method at hand for the tiles that the [guard] rejects.

mod guard;
mod points;
mod products;
#[cfg(test)]
mod tests;
mod tiling;
mod transforms;

use std::ops::Range;

use super::direct::Direct;
use super::geometry::{Geometry, Pixels};
use crate::Team;
use crate::epilogue::Target;
use crate::gemm::split::{part, whole_rounds};
use crate::memory::{Scratch, product};
use crate::simd::{Simd, dispatch};
use crate::tuning;
use guard::Energies;
pub(super) use guard::Gains;
use products::{Products, Upcoming, multiply_points};
use tiling::Tiling;
use transforms::{ByPoint, CLIPPED, Scheme, Weights, schemes};

/// The input channels that are multiplied at a time.
const DEPTH: usize = 32;
/// The vectors of output channels that are computed at a time.
const STRIP_VECTORS: usize = 2;
/// A cache line, which keeps the points of a tile from falling into one cache set.
const STAGGER: usize = 16;

/// The space for one point's transformed weights, in strips of this width.
const fn weights_len(width: usize) -> usize {
    DEPTH * width + 10 * STAGGER
}

/// A convolution that is to be done by one scheme.
pub(super) struct Winograd<'a> {
    filter: &'a Direct,
    geometry: Geometry,
    scheme: Scheme,
    tiling: Tiling,
}

impl<'a> Winograd<'a> {
    /// The fastest scheme, if one is clearly faster than the direct method. Threads play no part in the choice.
    pub fn choose(team: &Team, filter: &'a Direct, geometry: &Geometry) -> Option<Self> {
        if geometry.output_pixels().saturating_mul(filter.packing.depth * filter.packing.columns)
            < tuning::WINOGRAD_MIN_PRODUCTS
        {
            return None;
        }
        let vectors = filter.packing.columns.div_ceil(team.level().lanes());
        let direct = geometry.output_pixels() as f32 * filter.packing.depth as f32 * vectors as f32;
        let costed = Self::candidates(team, filter, geometry).map(|candidate| (candidate.cost(), candidate));
        costed.filter(|(cost, _)| *cost < 0.9 * direct).min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, best)| best)
    }

    fn candidates(team: &Team, filter: &'a Direct, &geometry: &Geometry) -> impl Iterator<Item = Self> {
        let Geometry { y, x, .. } = geometry;
        let square = y.taps == x.taps;
        let suits = (square || y.taps == 1 || x.taps == 1)
            && [y, x].iter().all(|axis| axis.taps == 1 || axis.stride == 1)
            && filter.groups == 1
            && filter.inputs >= 8
            && filter.inputs.is_multiple_of(4)
            && filter.packing.column_stride.is_none();
        let schemes = if suits { dispatch!(team, schemes(y.taps.max(x.taps), square)) } else { [None; 2] };
        schemes.into_iter().flatten().map(move |scheme| Self {
            filter,
            geometry,
            scheme,
            tiling: Tiling::new(&geometry, scheme.points),
        })
    }

    fn strip_width(&self) -> usize {
        STRIP_VECTORS * self.filter.packing.level.lanes()
    }

    fn strips(&self) -> usize {
        self.filter.packing.columns.div_ceil(self.strip_width())
    }

    /// Enough tiles to pay for a transform of the weights, and more only while their transforms stay in cache.
    fn blocks(&self) -> usize {
        self.tiling.count.div_ceil(((48 << 10) / (self.tiling.points() * self.filter.inputs.max(DEPTH))).clamp(60, 120))
    }

    /// An estimate of the time, in vector multiply-adds.
    fn cost(&self) -> f32 {
        let tiles = self.tiling.count as f32;
        let inputs = self.filter.inputs as f32;
        let vectors = (self.strips() * STRIP_VECTORS) as f32;
        let input_vectors = self.filter.inputs.div_ceil(self.filter.packing.level.lanes()) as f32;
        let (per_weight, per_value) =
            if self.scheme.square { (self.scheme.taps as f32 + 2.0, 10.0) } else { (3.0, 8.0) };
        let products = (tiles.max(4.0) + per_weight * self.blocks() as f32) * inputs * vectors;
        self.tiling.points() as f32 * (products + per_value * tiles * (input_vectors + vectors))
    }

    /// # Safety
    /// As for [`PackedConv::convolve`](super::PackedConv::convolve); the gains must be the filter's.
    pub unsafe fn run(&self, team: &Team, input: Pixels, gains: &Gains, target: Target) {
        // SAFETY: the caller's promise.
        let energies = unsafe { Energies::of(team, input, &self.geometry, gains) };
        // Each thread takes whole blocks if there are enough; otherwise all share each block.
        let threads = team.threads();
        let mut blocks = self.blocks();
        let apart = blocks >= threads || (self.strips() < threads && self.tiling.count >= threads);
        if apart {
            blocks = blocks.next_multiple_of(threads).min(self.tiling.count);
        }
        let alone = Team::with_level(1, team.level());
        let tasks = if apart { blocks } else { 1 };
        let sharers = if apart { &alone } else { team };
        team.for_each(tasks, |task| {
            for block in part(blocks, tasks, task) {
                let tiles = part(self.tiling.count, blocks, block);
                // SAFETY: the caller's promise; blocks have disjoint pixels.
                unsafe { self.run_block(sharers, tiles, input, &energies, target) };
            }
        });
    }

    /// Computes some tiles, and then computes directly those of them that the method spoils.
    unsafe fn run_block(&self, team: &Team, tiles: Range<usize>, input: Pixels, energies: &Energies, target: Target) {
        let table_len = tiles.len() * self.tiling.outputs();
        let mut table = Scratch::new(2 * table_len);
        let outputs = table.filled(table_len, CLIPPED);
        self.tiling.output_pixels(tiles.start, outputs);
        let mut spoilt = Vec::new();
        for tile in outputs.chunks_exact(self.tiling.outputs()) {
            if !energies.are_even(tile) {
                spoilt.extend(tile.iter().filter(|&&pixel| pixel != CLIPPED));
            }
        }
        let are_all_spoilt = outputs.iter().filter(|&&pixel| pixel != CLIPPED).eq(&spoilt);
        // SAFETY: the caller's promise; the pixels are those of these tiles.
        unsafe {
            if !are_all_spoilt {
                self.run_tiles(team, tiles, input, outputs, target);
            }
            self.filter.run_pixels(team, input, &self.geometry, &spoilt, target);
        }
    }

    /// `outputs` lists the output pixels of each tile.
    unsafe fn run_tiles(&self, team: &Team, tiles: Range<usize>, input: Pixels, outputs: &[usize], target: Target) {
        let channels = self.filter.inputs;
        let stride = tiles.len() * DEPTH + STAGGER;
        let len = product([channels.div_ceil(DEPTH), self.tiling.points(), stride]);
        let scratch = Scratch::new(len + channels);
        let inputs = ByPoint { start: scratch.at(0), stride };
        let zeros = Pixels { start: scratch.at(len), stride: 0 };
        // SAFETY: the scratch space ends with a pixel's channels.
        unsafe { scratch.at(len).write_bytes(0, channels) };

        let tasks = team.tasks_for(tiles.len() * self.tiling.points() * channels * 16).min(team.threads());
        team.for_each(tasks, |task| {
            let own = part(tiles.len(), tasks, task);
            let mut table = Scratch::new(2 * own.len() * self.tiling.points());
            let pixels = table.filled(own.len() * self.tiling.points(), zeros.at(0));
            self.tiling.input_pixels(tiles.start + own.start, input, pixels);
            // SAFETY: each pixel is in the image or zeros, and each tile has its own row at every point.
            unsafe { (self.scheme.input)(pixels, channels, inputs.at(0, own.start * DEPTH)) };
        });
        let work = (tiles.len() + 4) * self.tiling.points() * channels * self.filter.packing.columns;
        let tasks = whole_rounds(team, team.tasks_for(work).min(self.strips()));
        team.for_each(tasks, |task| {
            // SAFETY: the inputs are complete, and tasks have disjoint columns.
            unsafe { self.run_strips(team, part(self.strips(), tasks, task), inputs, outputs, target) }
        });
    }

    /// Takes some strips of a block from transformed inputs to outputs.
    unsafe fn run_strips(&self, team: &Team, strips: Range<usize>, inputs: ByPoint, outputs: &[usize], target: Target) {
        let tiles = outputs.len() / self.tiling.outputs();
        let width = self.strip_width();
        let all_columns = self.filter.packing.columns;
        let row_len = self.scheme.points * weights_len(width);
        let stride = tiles * width + STAGGER;
        let scratch = Scratch::new(row_len + self.tiling.points() * stride);
        let sums = ByPoint { start: scratch.at(row_len), stride };
        // SAFETY: the caller's promise; the scratch space holds a row of weights and a strip of sums.
        unsafe {
            for strip in strips.clone() {
                self.multiply_strip(team, tiles, strip, inputs, scratch.at(0), sums);
                let columns = width.min(all_columns - strip * width);
                (self.scheme.output)(sums, outputs, columns, &target.at(0, strip * width));
            }
            let columns = strips.start * width..all_columns.min(strips.end * width);
            if target.has_rest() {
                dispatch!(team, activate_pixels(outputs, columns.len(), target.at(0, columns.start)));
            }
        }
    }

    /// The packed weights of a strip, from one input channel on.
    fn weights(&self, strip: usize, channel: usize) -> Weights {
        let panels = self.filter.panels(0);
        let column = strip * self.strip_width();
        let lanes = self.filter.packing.level.lanes();
        let panel = column - column % panels.packing.width();
        let width = panels.packing.width_at(panel);
        Weights {
            start: panels.start.wrapping_add(panel * panels.packing.depth + channel * width + column - panel),
            tap_stride: self.filter.inputs * width,
            channel_stride: width,
            channels: DEPTH.min(self.filter.inputs - channel),
            second: if column + lanes < panels.packing.columns { lanes } else { 0 },
        }
    }

    unsafe fn multiply_strip(
        &self,
        team: &Team,
        tiles: usize,
        strip: usize,
        inputs: ByPoint,
        weights: *mut f32,
        sums: ByPoint,
    ) {
        let channels = self.filter.inputs;
        let points = self.scheme.points;
        let rows = self.tiling.points() / points;
        for channel in (0..channels).step_by(DEPTH) {
            let source = self.weights(strip, channel);
            let next = if channel + DEPTH < channels {
                self.weights(strip, channel + DEPTH)
            } else {
                self.weights((strip + 1) % self.strips(), 0)
            };
            let mut upcoming = Upcoming { weights: next, halves: 0..2 * self.filter.packing.depth / channels };
            for row in 0..rows {
                let products = Products {
                    points,
                    tiles,
                    depth: source.channels,
                    inputs: inputs.at(channel / DEPTH * self.tiling.points() + row * points, 0),
                    weights,
                    sums: sums.at(row * points, 0),
                    resume: channel > 0,
                };
                // SAFETY: the caller's promise.
                unsafe {
                    (self.scheme.filter)(&source, row, weights);
                    dispatch!(team, multiply_points(&products, &mut upcoming));
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn activate_pixels<V: Simd>(pixels: &[usize], columns: usize, target: Target) {
    for &pixel in pixels.iter().filter(|&&pixel| pixel != CLIPPED) {
        // SAFETY: the caller vouches for the pixels and columns.
        unsafe { target.at(pixel, 0).activate_rest::<V>(1, columns) };
    }
}
