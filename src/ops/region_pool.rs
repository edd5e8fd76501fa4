//! Pools regions of images to a fixed size, as two-stage detectors do.

use super::interpolate::{add_weighted, check_image_numbers, image_numbers};
use crate::error::{Error, Result, ensure};
use crate::graph::{Context, Fact, Facts, Op, Tensors, exactly, one};
use crate::tensor::{DType, Real, Tensor, checked_len, dispatch};

/// The samples along one axis of a bin. Detectors take a few.
const MOST_SAMPLES: usize = 4096;

/// Inputs: images `[batch, height, width, channels]`, regions `[count, 4]` as left, top, right and bottom in pixels,
/// and the number of each one's image. Gives `[count, size.., channels]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RegionPool {
    pub(crate) size: [usize; 2],
    pub(crate) bins: Bins,
    /// Whether a region counts as one pixel wide, or high, if it is less.
    pub(crate) widens_thin_regions: bool,
}

/// How a bin's value is found. Samples are per axis; 0 means about one for each pixel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bins {
    /// The mean of bilinear samples.
    Mean { samples: usize },
    /// The greatest of the four weighted pixels of all bilinear samples, as ONNX defines it.
    MaxTerm { samples: usize },
    /// The greatest of the whole pixels that the bin touches, in a region that includes its rounded ends.
    MaxPixel,
}

impl Op for RegionPool {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x, regions, images] = exactly(inputs)?;
        ensure!(x.dtype.is_float() && regions.dtype.is_float(), "expected floats, but found {x} and {regions}");
        let dims = x.dims_of_rank(4, "the input")?;
        let region_dims = regions.dims_of_rank(2, "the regions")?;
        ensure!(region_dims[1].unify(&4.into()).is_some(), "a region has 4 coordinates, but these are {regions}");
        ensure!(!dims[1].is(0) && !dims[2].is(0), "the images, {x}, have no pixels");
        check_image_numbers(images, regions)?;
        one(Fact::new(x.dtype, [region_dims[0].clone(), self.size[0].into(), self.size[1].into(), dims[3].clone()]))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let (cuts, images) = self.cuts(inputs)?;
        dispatch!(Float, inputs[0].dtype(), T => self.run::<T>(cx, &inputs[0], &cuts, &images))
    }
}

/// Takes the inputs of a [`RegionPool`], and lists the terms of its bins: the `int64` number of each one's bin, that of
/// its pixel, and its weight. Bins and pixels are numbered across their batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RegionTaps(pub(crate) RegionPool);

impl Op for RegionTaps {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        Ok([DType::I64, DType::I64, self.0.infer(inputs)?[0].dtype]
            .map(|dtype| Fact::of_rank(dtype, 1))
            .into_iter()
            .collect())
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let (cuts, images) = self.0.cuts(inputs)?;
        let RegionPool { size: [rows, columns], bins, .. } = self.0;
        let mut owners = Vec::new();
        let mut pixels = Vec::new();
        let mut weights = Vec::new();
        for bin in 0..images.len() * rows * columns {
            let [y, x] = &cuts[bin / (rows * columns)];
            let image = images[bin / (rows * columns)];
            let down = y.taps(bins, bin / columns % rows);
            let across = x.taps(bins, bin % columns);
            let samples = if matches!(bins, Bins::Mean { .. }) { y.samples * x.samples } else { 1 };
            checked_len(DType::I64, &[3, owners.len() + down.len() * across.len()])?;
            for (&(row, a), &(column, b)) in down.iter().flat_map(|y| across.iter().map(move |x| (y, x))) {
                owners.push(bin as i64);
                pixels.push(((image * y.input + row) * x.input + column) as i64);
                weights.push(a * b / samples as f64);
            }
        }
        Ok([Tensor::vector(&owners), Tensor::vector(&pixels), Tensor::vector(&weights).cast(inputs[0].dtype())?]
            .into_iter()
            .collect())
    }
}

impl RegionPool {
    /// Each region's two axes, and the number of its image.
    fn cuts(self, inputs: &[Tensor]) -> Result<(Vec<[Cut; 2]>, Vec<usize>)> {
        let [x, regions, images] = exactly(inputs)?;
        let images = image_numbers(images, x)?;
        let regions = regions.floats()?;
        let mut axes = Vec::with_capacity(images.len());
        for &[left, top, right, bottom] in regions.as_chunks().0 {
            let y = Cut::new(self, [top, bottom], self.size[0], x.shape()[1])?;
            axes.push([y, Cut::new(self, [left, right], self.size[1], x.shape()[2])?]);
        }
        Ok((axes, images))
    }

    fn run<T: Real>(self, cx: &mut Context, x: &Tensor, cuts: &[[Cut; 2]], images: &[usize]) -> Result<Tensors> {
        let mut out = cx.output(0)?;
        let channels = x.shape()[3];
        let [rows, columns] = self.size;
        let count = cx.team.chunk_len(out.len() / channels, 400 + 64 * channels);
        cx.team.for_chunks(out.values_mut::<T>(), count * channels, |chunk, out| {
            for (bin, out) in (chunk * count..).zip(out.chunks_mut(channels)) {
                let region = bin / (rows * columns);
                let values = x.values::<T>();
                let [y, x] = &cuts[region];
                let down = y.taps(self.bins, bin / columns % rows);
                let across = x.taps(self.bins, bin % columns);
                let is_sum = matches!(self.bins, Bins::Mean { .. });
                out.fill(if is_sum || down.is_empty() || across.is_empty() { T::ZERO } else { T::LOWEST });
                for (&(row, a), &(column, b)) in down.iter().flat_map(|y| across.iter().map(move |x| (y, x))) {
                    let pixel = &values[((images[region] * y.input + row) * x.input + column) * channels..];
                    if is_sum {
                        add_weighted(out, a * b / (y.samples * x.samples) as f64, pixel);
                    } else {
                        let weight = T::from_f64(a * b);
                        out.iter_mut().zip(pixel).for_each(|(out, &value)| *out = out.larger(weight.times(value)));
                    }
                }
            }
        });
        one(out)
    }
}

/// A region along one axis, cut into bins. It is in `f32`, whose rounding decides what a bin covers in other engines.
struct Cut {
    input: usize,
    start: f32,
    bin: f32,
    samples: usize,
}

impl Cut {
    fn new(pool: RegionPool, ends: [f64; 2], count: usize, input: usize) -> Result<Self> {
        let [start, end] = ends.map(|end| end as f32);
        let (Bins::Mean { samples } | Bins::MaxTerm { samples }) = pool.bins else {
            let bin = (end.round() - start.round() + 1.0).max(1.0) / count as f32;
            return Ok(Self { input, start: start.round(), bin, samples: 0 });
        };
        // The length is clamped, not the end: `start + 1 - start` may round to over 1, which takes a second sample.
        let length = if pool.widens_thin_regions { (end - start).max(1.0) } else { end - start };
        let bin = length / count as f32;
        let samples = if samples > 0 { samples } else { bin.ceil() as usize };
        if samples > MOST_SAMPLES {
            return Err(Error::limit(format_args!(
                "{samples} samples across a bin are over the limit of {MOST_SAMPLES}"
            )));
        }
        Ok(Self { input, start, bin, samples })
    }

    /// The pixels that a bin reads, and their weights.
    fn taps(&self, bins: Bins, index: usize) -> Vec<(usize, f64)> {
        let from = index as f32 * self.bin;
        if bins == Bins::MaxPixel {
            let ends = [from.floor(), ((index + 1) as f32 * self.bin).ceil()];
            let [first, end] = ends.map(|end| ((self.start + end) as usize).min(self.input));
            return (first..end).map(|pixel| (pixel, 1.0)).collect();
        }
        let sample = |sample: usize| {
            let at = self.start + from + (sample as f32 + 0.5) * self.bin / self.samples as f32;
            let share = f64::from((-1.0..=self.input as f32).contains(&at));
            let at = f64::from(at).max(0.0).min((self.input - 1) as f64);
            [(at as usize, share * (1.0 - at.fract())), ((at as usize + 1).min(self.input - 1), share * at.fract())]
        };
        (0..self.samples).flat_map(sample).collect()
    }
}
