//! The discrete Fourier transform along one axis. It is computed in double precision for both float types.

use std::sync::Arc;

use num_complex::Complex64;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::{Fft, FftPlanner};

use crate::error::{Error, Result, ensure};
use crate::graph::{Context, Dim, Fact, Facts, Handling, Op, Tensors, exactly, one, resolve_axis};
use crate::limits;
use crate::ops::Transpose;
use crate::tensor::{DType, Real, Tensor, dispatch};

/// The most plans that a run state keeps.
const KEPT_PLANS: usize = 16;

/// Inputs: a tensor, and the length of the signal. The axis is cut or padded with zeros to fit that length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fourier {
    pub(crate) transform: Transform,
    pub(crate) axis: i64,
}

/// The inverses divide by the length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transform {
    Forward,
    Inverse,
    /// From a real signal to the `length / 2 + 1` frequencies that determine its spectrum.
    FromReal,
    ToReal,
}

impl Op for Fourier {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x, length] = exactly(inputs)?;
        let dtype = match (self.transform, x.dtype) {
            (Transform::FromReal, DType::F32) => DType::C64,
            (Transform::FromReal, DType::F64) => DType::C128,
            (Transform::ToReal, DType::C64 | DType::C128) => x.dtype.real_part(),
            (Transform::Forward | Transform::Inverse, DType::C64 | DType::C128) => x.dtype,
            (transform, dtype) => {
                return Err(Error::invalid(format_args!("the transform {transform:?} is not defined for {dtype}")));
            }
        };
        let length = length.element().map_err(|error| error.at("the length"))?;
        ensure!(length.known().is_none_or(|length| length >= 0), "the length is negative");
        if length.size().is_some_and(|length| length > limits::FOURIER_LENGTH) {
            let limit = limits::FOURIER_LENGTH;
            return Err(Error::limit(format_args!("a transform of {length} points is over the limit of {limit}")));
        }
        let mut fact = x.retyped(dtype);
        if let Some(dims) = &mut fact.dims {
            let axis = resolve_axis(self.axis, dims.len())?;
            dims[axis] = match self.transform {
                Transform::FromReal if length.is_at_least(1) => length.div_floor(2) + 1,
                Transform::FromReal if !length.is(0) => Dim::Unknown,
                _ => length,
            };
        }
        one(fact)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let x = inputs[0].take();
        let length = inputs[1].int()? as usize;
        let axis = resolve_axis(self.axis, x.rank())?;
        let last = x.rank() - 1;
        let mut order: Vec<usize> = (0..=last).collect();
        order.swap(axis, last);
        let swap = |cx: &mut Context, x| if axis == last { Ok(x) } else { cx.apply(&Transpose(order.clone()), [x]) };

        let mut shape = cx.output_shape(0)?;
        shape.swap(axis, last);
        let x = swap(cx, x)?;
        let mut out = cx.output(0)?.reshaped(&shape)?;
        // The plan's tables, and each thread's signal, spectrum and scratch. A prime length is padded to up to four times.
        let padding = if length.is_power_of_two() { 1 } else { 4 };
        let _scratch = limits::scratch::<Complex64>(length * padding * 2 * (1 + cx.team.threads()))?;
        let plan = cx.state.cache::<Plans>().get(self.transform, length);
        dispatch!(Float, x.dtype().real_part(), T => transform_rows::<T>(cx, &plan, length, &x, &mut out));
        cx.recycle(x);
        one(swap(cx, out)?)
    }

    fn handling(&self) -> Handling {
        Handling::Exact
    }
}

#[derive(Clone)]
enum Plan {
    Complex { fft: Arc<dyn Fft<f64>>, scale: f64 },
    FromReal(Arc<dyn RealToComplex<f64>>),
    ToReal(Arc<dyn ComplexToReal<f64>>),
}

/// Planning costs more than a short transform, so the latest plans are kept.
#[derive(Default)]
struct Plans(Vec<(Transform, usize, Plan)>);

impl Plans {
    fn get(&mut self, transform: Transform, length: usize) -> Plan {
        if let Some((.., plan)) = self.0.iter().find(|kept| (kept.0, kept.1) == (transform, length)) {
            return plan.clone();
        }
        let plan = match transform {
            Transform::Forward => Plan::Complex { fft: FftPlanner::new().plan_fft_forward(length), scale: 1.0 },
            Transform::Inverse => {
                Plan::Complex { fft: FftPlanner::new().plan_fft_inverse(length), scale: 1.0 / length as f64 }
            }
            Transform::FromReal => Plan::FromReal(RealFftPlanner::new().plan_fft_forward(length)),
            Transform::ToReal => Plan::ToReal(RealFftPlanner::new().plan_fft_inverse(length)),
        };
        self.0.truncate(KEPT_PLANS - 1);
        self.0.insert(0, (transform, length, plan.clone()));
        plan
    }
}

/// Transforms the last axis. Complex numbers count as pairs of `T`.
fn transform_rows<T: Real>(cx: &Context, plan: &Plan, length: usize, x: &Tensor, out: &mut Tensor) {
    let row_len = |tensor: &Tensor| tensor.shape()[tensor.rank() - 1] * if tensor.dtype().is_complex() { 2 } else { 1 };
    let x_len = row_len(x);
    let out_len = row_len(out);
    let x: &[T] = if x.is_empty() { &[] } else { bytemuck::cast_slice(x.aligned_bytes()) };
    let out: &mut [T] = bytemuck::cast_slice_mut(out.bytes_mut());
    let rows = cx.team.chunk_len(out.len(), 32 * (length.ilog2() as usize + 1)).div_ceil(out_len);
    cx.team.for_chunks(out, rows * out_len, |chunk, out| {
        let mut work = Workspace::new(plan, length);
        for (row, out) in (chunk * rows..).zip(out.chunks_mut(out_len)) {
            let input = work.input(plan);
            input.fill(0.0);
            input.iter_mut().zip(&x[row * x_len..][..x_len]).for_each(|(slot, value)| *slot = value.to_f64());
            let (result, scale) = work.run(plan);
            out.iter_mut().zip(result).for_each(|(out, value)| *out = T::from_f64(value * scale));
        }
    });
}

struct Workspace {
    signal: Vec<f64>,
    spectrum: Vec<Complex64>,
    scratch: Vec<Complex64>,
}

impl Workspace {
    fn new(plan: &Plan, length: usize) -> Self {
        let (signal, spectrum, scratch) = match plan {
            Plan::Complex { fft, .. } => (0, length, fft.get_inplace_scratch_len()),
            Plan::FromReal(fft) => (length, length / 2 + 1, fft.get_scratch_len()),
            Plan::ToReal(fft) => (length, length / 2 + 1, fft.get_scratch_len()),
        };
        let zeros = |len| vec![Complex64::ZERO; len];
        Self { signal: vec![0.0; signal], spectrum: zeros(spectrum), scratch: zeros(scratch) }
    }

    fn input(&mut self, plan: &Plan) -> &mut [f64] {
        match plan {
            Plan::FromReal(_) => &mut self.signal,
            _ => bytemuck::cast_slice_mut(&mut self.spectrum),
        }
    }

    /// Gives the result, and the factor that it lacks.
    fn run(&mut self, plan: &Plan) -> (&[f64], f64) {
        const FITS: &str = "the buffers were sized for the plan";
        let Self { signal, spectrum, scratch } = self;
        match plan {
            Plan::Complex { fft, scale } => {
                fft.process_with_scratch(spectrum, scratch);
                (bytemuck::cast_slice(spectrum), *scale)
            }
            Plan::FromReal(fft) => {
                fft.process_with_scratch(signal, spectrum, scratch).expect(FITS);
                (bytemuck::cast_slice(spectrum), 1.0)
            }
            Plan::ToReal(fft) => {
                // These frequencies of a real signal have no imaginary part, so any that is given is left out.
                spectrum[0].im = 0.0;
                if signal.len() % 2 == 0 {
                    spectrum[signal.len() / 2].im = 0.0;
                }
                fft.process_with_scratch(spectrum, signal, scratch).expect(FITS);
                (signal, 1.0 / signal.len() as f64)
            }
        }
    }
}
