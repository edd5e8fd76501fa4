//! Resamples two neighbouring axes in one pass over the output, a row at a time.

use bytemuck::Pod;
use defrost_kernels::Team;

use super::taps::Taps;
use crate::error::Result;
use crate::ops::strided::COPY_COST;
use crate::tensor::{Real, Tensor, checked_len, dispatch};

/// A tensor seen as `[planes, y, x, channels]`. Channels first, each plane has one channel.
pub(super) struct Planes<'a> {
    pub(super) y: &'a Taps,
    pub(super) x: &'a Taps,
    pub(super) channels: usize,
}

impl Planes<'_> {
    /// Copies each output from its first tap.
    pub(super) fn pick(&self, team: &Team, x: &Tensor, out: &mut Tensor) -> Result<()> {
        dispatch!(Width, x.dtype(), T => self.pick_as::<T>(team, x.values(), out.values_mut()));
        Ok(())
    }

    pub(super) fn blend(&self, team: &Team, x: &Tensor, out: &mut Tensor) -> Result<()> {
        checked_len(x.dtype(), &[self.y.pitch, self.row_len()])?;
        dispatch!(Float, x.dtype(), T => self.blend_as::<T>(team, x.values(), out.values_mut()));
        Ok(())
    }

    fn row_len(&self) -> usize {
        self.x.spans.len() * self.channels
    }

    /// The number of the first input row that an output row reads, with both counted across the planes.
    fn first_source(&self, row: usize) -> usize {
        row / self.y.spans.len() * self.y.input + self.y.spans[row % self.y.spans.len()].start
    }

    fn input_row<'x, T>(&self, x: &'x [T], row: usize) -> &'x [T] {
        &x[row * self.x.input * self.channels..][..self.x.input * self.channels]
    }

    fn pick_as<T: Pod + Send + Sync>(&self, team: &Team, x: &[T], out: &mut [T]) {
        let len = self.row_len();
        let channels = self.channels;
        let rows = team.chunk_len(out.len(), COPY_COST).div_ceil(len);
        team.for_chunks(out, rows * len, |chunk, out| {
            let mut previous: Option<(usize, &[T])> = None;
            for (row, out) in (chunk * rows..).zip(out.chunks_mut(len)) {
                let source = self.first_source(row);
                let x = self.input_row(x, source);
                let starts = self.x.spans.iter().map(|span| span.start);
                match previous {
                    Some((same, done)) if same == source => out.copy_from_slice(done),
                    _ if channels == 1 => out.iter_mut().zip(starts).for_each(|(out, at)| *out = x[at]),
                    _ => {
                        let pixels = out.chunks_exact_mut(channels).zip(starts);
                        pixels.for_each(|(out, at)| out.copy_from_slice(&x[at * channels..][..channels]));
                    }
                }
                previous = Some((source, out));
            }
        });
    }

    /// Input rows are resampled along `x` when first needed, and kept while the next output rows share them.
    fn blend_as<T: Real>(&self, team: &Team, x: &[T], out: &mut [T]) {
        let len = self.row_len();
        let slots = self.y.pitch;
        let rows = team.chunk_len(out.len(), COPY_COST * (slots + self.x.pitch)).div_ceil(len);
        let pairs = Pair::all(self.x);
        team.for_chunks(out, rows * len, |chunk, out| {
            let mut kept = vec![T::ZERO; slots * len];
            let mut held = vec![usize::MAX; slots];
            for (row, out) in (chunk * rows..).zip(out.chunks_mut(len)) {
                let first = self.first_source(row);
                let weights = self.y.weights(row % self.y.spans.len());
                for source in first..first + weights.len() {
                    if std::mem::replace(&mut held[source % slots], source) != source {
                        let slot = &mut kept[source % slots * len..][..len];
                        self.blend_row(self.input_row(x, source), pairs.as_deref(), slot);
                    }
                }
                mix(weights, |tap| &kept[(first + tap) % slots * len..][..len], out);
            }
        });
    }

    fn blend_row<T: Real>(&self, x: &[T], pairs: Option<&[Pair<T>]>, out: &mut [T]) {
        match (pairs, self.channels) {
            (Some(pairs), 1) => Pair::blend(pairs, x, 1, out),
            (Some(pairs), 3) => Pair::blend(pairs, x, 3, out),
            (Some(pairs), channels) => Pair::blend(pairs, x, channels, out),
            (None, channels) => {
                for (pixel, (out, span)) in out.chunks_exact_mut(channels).zip(&self.x.spans).enumerate() {
                    mix(self.x.weights(pixel), |tap| &x[(span.start + tap) * channels..][..channels], out);
                }
            }
        }
    }
}

/// An output that lies between two inputs.
struct Pair<T> {
    from: usize,
    to: usize,
    fraction: T,
}

impl<T: Real> Pair<T> {
    fn all(taps: &Taps) -> Option<Vec<Self>> {
        let pair = |output: usize| {
            let span = &taps.spans[output];
            let fraction = taps.weights(output).get(1).copied().unwrap_or(0.0);
            Self { from: span.start, to: span.end - 1, fraction: T::from_f64(fraction) }
        };
        (taps.pitch <= 2).then(|| (0..taps.spans.len()).map(pair).collect())
    }

    /// Inlined, so that a constant number of channels unrolls.
    #[inline(always)]
    fn blend(pairs: &[Self], x: &[T], channels: usize, out: &mut [T]) {
        for (out, pair) in out.chunks_exact_mut(channels).zip(pairs) {
            lerp(&x[pair.from * channels..][..channels], &x[pair.to * channels..][..channels], pair.fraction, out);
        }
    }
}

/// In this form, equal values stay exactly as they are.
#[inline(always)]
fn lerp<T: Real>(from: &[T], to: &[T], fraction: T, out: &mut [T]) {
    out.iter_mut().zip(from.iter().zip(to)).for_each(|(out, (&a, &b))| *out = a.plus(b.minus(a).times(fraction)));
}

/// The sum of some slices by weights that add up to 1.
fn mix<'x, T: Real>(weights: &[f64], slice: impl Fn(usize) -> &'x [T], out: &mut [T]) {
    match *weights {
        [_] => out.copy_from_slice(slice(0)),
        [_, fraction] => lerp(slice(0), slice(1), T::from_f64(fraction), out),
        _ => {
            out.fill(T::ZERO);
            for (tap, weight) in weights.iter().copied().map(T::from_f64).enumerate() {
                out.iter_mut().zip(slice(tap)).for_each(|(sum, &value)| *sum = sum.plus(weight.times(value)));
            }
        }
    }
}
