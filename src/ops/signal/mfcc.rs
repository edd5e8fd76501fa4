//! Mel-frequency cepstral coefficients, as TensorFlow's speech models define them.

use std::f64::consts::PI;

use crate::error::{Result, ensure};
use crate::graph::{Context, Fact, Facts, Op, Tensors, exactly, one};
use crate::tensor::{DType, Tensor};

/// The least energy of a band, which keeps its logarithm finite.
const FLOOR: f64 = 1e-12;

/// Inputs: a spectrogram of squared magnitudes `[channels, frames, frequencies]`, and the sample rate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Mfcc {
    pub(crate) low_hertz: f64,
    pub(crate) high_hertz: f64,
    pub(crate) bands: usize,
    pub(crate) coefficients: usize,
}

/// A frequency gives `share` of its magnitude to the band that peaks at edge `edge`, and the rest to the next.
struct Tap {
    frequency: usize,
    edge: usize,
    share: f64,
}

fn mel(hertz: f64) -> f64 {
    1127.0 * (hertz / 700.0).ln_1p()
}

impl Op for Mfcc {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x, rate] = exactly(inputs)?;
        ensure!(x.dtype == DType::F32, "the spectrogram must be float32, but it is {}", x.dtype);
        ensure!(rate.admits(&Fact::scalar(DType::I32)), "the sample rate must be one int32, but it is {rate}");
        ensure!(0.0 <= self.low_hertz && self.low_hertz < self.high_hertz, "the frequency limits are out of order");
        let Self { bands, coefficients, .. } = *self;
        ensure!((1..=bands).contains(&coefficients), "{bands} bands can't give {coefficients} coefficients");
        let mut dims = x.dims_of_rank(3, "the spectrogram")?;
        dims[2] = coefficients.into();
        one(Fact::new(DType::F32, dims))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let x = &inputs[0];
        let mut out = cx.output(0)?;
        let taps = self.taps(x.shape()[2], inputs[1].float()?)?;
        let cosines = self.cosines(cx)?;
        // The edges at both ends are the peak of no band.
        let mut edges = cx.buffer(DType::F64, &[self.bands + 2])?;
        let energies = edges.values_mut::<f64>();
        let frames = x.values::<f32>().chunks(x.shape()[2]);
        for (frame, out) in frames.zip(out.values_mut::<f32>().chunks_mut(self.coefficients)) {
            energies.fill(0.0);
            for tap in &taps {
                let magnitude = f64::from(frame[tap.frequency]).sqrt();
                energies[tap.edge] += magnitude * tap.share;
                energies[tap.edge + 1] += magnitude * (1.0 - tap.share);
            }
            energies.iter_mut().for_each(|energy| *energy = energy.clamp(FLOOR, f64::INFINITY).ln());
            for (out, cosines) in out.iter_mut().zip(cosines.values::<f64>().chunks(self.bands)) {
                *out = cosines.iter().zip(&energies[1..]).map(|(cosine, energy)| cosine * energy).sum::<f64>() as f32;
            }
        }
        [cosines, edges].into_iter().for_each(|scratch| cx.recycle(scratch));
        one(out)
    }
}

impl Mfcc {
    fn taps(&self, frequencies: usize, rate: f64) -> Result<Vec<Tap>> {
        ensure!(frequencies >= 2 && rate > 0.0, "it needs two frequencies or more, and a positive sample rate");
        let step = 0.5 * rate / (frequencies - 1) as f64;
        let first = (1.5 + self.low_hertz / step) as usize;
        let last = (self.high_hertz / step) as usize;
        ensure!(last < frequencies, "the upper limit of {} Hz is over half the sample rate, {rate}", self.high_hertz);
        let spacing = (mel(self.high_hertz) - mel(self.low_hertz)) / (self.bands + 1) as f64;
        let tap = |frequency: usize| {
            let place = (mel(frequency as f64 * step) - mel(self.low_hertz)) / spacing;
            let edge = (place as usize).min(self.bands);
            Tap { frequency, edge, share: (edge + 1) as f64 - place }
        };
        Ok((first..=last).map(tap).collect())
    }

    /// The matrix of the discrete cosine transform of type II.
    fn cosines(&self, cx: &mut Context) -> Result<Tensor> {
        let mut matrix = cx.buffer(DType::F64, &[self.coefficients, self.bands])?;
        let bands = self.bands as f64;
        for (index, cosine) in matrix.values_mut::<f64>().iter_mut().enumerate() {
            let row = (index / self.bands) as f64;
            let band = (index % self.bands) as f64;
            *cosine = (2.0 / bands).sqrt() * (row * PI / bands * (band + 0.5)).cos();
        }
        Ok(matrix)
    }
}
