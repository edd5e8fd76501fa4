//! TensorFlow 1's quantised numbers: the levels of an integer type, spread evenly over a range of floats.
//!
//! Each conversion rounds where TensorFlow's does, and in the same precision: a graph measures its ranges as it runs, so
//! one level of difference would shift all that follows.

use crate::error::{Result, bail, ensure};
use crate::graph::{Context, Fact, Facts, Op, Tensors, one};
use crate::tensor::{DType, Tensor};

/// The first input is converted. The others are ranges, each a `float32` minimum and maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ranged {
    /// From levels in a range to the `float32` values that they stand for.
    Values,
    /// From `float32` values to the `int64` levels of this type in a range. They are not clamped to it.
    Levels(DType),
    /// From levels in one range to levels of this type in another.
    Requantize(DType),
}

/// The least and the greatest value of a quantised type.
pub(crate) fn quantized_range(dtype: DType) -> Result<(f64, f64)> {
    Ok(match dtype {
        DType::U8 => (0.0, u8::MAX.into()),
        DType::I8 => (i8::MIN.into(), i8::MAX.into()),
        DType::U16 => (0.0, u16::MAX.into()),
        DType::I16 => (i16::MIN.into(), i16::MAX.into()),
        DType::I32 => (i32::MIN.into(), i32::MAX.into()),
        _ => match dtype.narrow_range() {
            Some(range) => range,
            None => bail!("values can't be quantised to {dtype}"),
        },
    })
}

#[derive(Clone, Copy)]
struct Range {
    min: f32,
    max: f32,
    lowest: f64,
    highest: f64,
}

impl Range {
    fn new(dtype: DType, limits: &[Tensor]) -> Result<Self> {
        let (lowest, highest) = quantized_range(dtype)?;
        Ok(Self { min: limits[0].float()? as f32, max: limits[1].float()? as f32, lowest, highest })
    }

    fn steps(self) -> f64 {
        self.highest - self.lowest
    }

    fn width(self) -> f64 {
        (self.max - self.min).into()
    }

    /// The width with one more step, and the number of levels.
    fn widened(self) -> (f64, f64) {
        let levels = self.steps() + 1.0;
        (self.width() * (levels / self.steps()), levels)
    }

    /// The minimum as a whole number of steps, so that zero is a level.
    fn rounded_min(self, step: f32) -> f32 {
        if self.min == self.max { self.min } else { (self.min / step).round() * step }
    }

    fn value(self, level: f64) -> f32 {
        let (width, levels) = self.widened();
        let step = width / levels;
        (f64::from(self.rounded_min(step as f32)) + (level - self.lowest) * step) as f32
    }

    fn level(self, value: f32) -> i64 {
        let (width, levels) = self.widened();
        let scale = if self.min == self.max { 0.0 } else { levels / width };
        ((f64::from(value) * scale).round() - (f64::from(self.min) * scale).round() + self.lowest) as i64
    }

    /// The conversion of levels in `float32`.
    fn in_floats(self, to: Self) -> impl Fn(f64) -> i64 {
        let step = (self.width() / self.steps()) as f32;
        let start = self.rounded_min(step) - self.lowest as f32 * step;
        let scale = if to.min == to.max { 0.0 } else { (to.steps() / to.width()) as f32 };
        let offset = (to.min * scale).round() - to.lowest as f32;
        move |level| {
            let level = ((start + level as f32 * step) * scale).round() - offset;
            f64::from(level).clamp(to.lowest, to.highest) as i64
        }
    }

    /// The conversion from `int32` to `uint8`, with 16 bits after the point.
    fn in_fixed_point(self, to: Self) -> impl Fn(i32) -> u8 {
        const ONE: f32 = 65536.0;
        let over_width = |number: f64| if to.width() == 0.0 { 0.0 } else { number / to.width() };
        let scale = over_width(255.0 * f64::from(ONE) * self.width()) as i64;
        let middle = ((self.min + self.max) / 2.0 * over_width(255.0) as f32 * ONE) as i64;
        let start = over_width(f64::from(ONE) * (f64::from(to.min) * 255.0)).round() as i64;
        let offset = middle.wrapping_sub(start).wrapping_add(ONE as i64 / 2);
        move |level| ((i64::from(level).wrapping_mul(scale) >> 32).wrapping_add(offset) >> 16).clamp(0, 255) as u8
    }
}

impl Op for Ranged {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let (ranges, dtype) = match *self {
            Self::Values => (1, DType::F32),
            Self::Levels(_) => (1, DType::I64),
            Self::Requantize(dtype) => (2, dtype),
        };
        ensure!(inputs.len() == 1 + 2 * ranges, "expected a tensor and {ranges} ranges");
        one(inputs[0].retyped(dtype))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let x = &inputs[0];
        let own_range = || Range::new(x.dtype(), &inputs[1..]);
        one(match *self {
            Self::Values => {
                let range = own_range()?;
                Tensor::from_vec(x.shape(), x.floats()?.into_iter().map(|level| range.value(level)).collect())?
            }
            Self::Levels(dtype) => {
                let range = Range::new(dtype, &inputs[1..])?;
                Tensor::from_vec(x.shape(), x.floats()?.into_iter().map(|value| range.level(value as f32)).collect())?
            }
            Self::Requantize(dtype) => requantize(x, own_range()?, Range::new(dtype, &inputs[3..])?, cx.output(0)?)?,
        })
    }
}

fn requantize(x: &Tensor, from: Range, to: Range, mut out: Tensor) -> Result<Tensor> {
    if (x.dtype(), from.min, from.max) == (out.dtype(), to.min, to.max) {
        return Ok(x.clone());
    }
    let in_floats = from.in_floats(to);
    let table = || -> [i64; 256] { std::array::from_fn(|level| in_floats(level as f64)) };
    match (x.dtype(), out.dtype()) {
        (DType::I32, DType::U8) => fill(&mut out, x, from.in_fixed_point(to)),
        (DType::U8, DType::U8) => fill(&mut out, x, look_up(table().map(|level| level as u8))),
        (DType::U8, DType::I32) => fill(&mut out, x, look_up(table().map(|level| level as i32))),
        (_, dtype) => {
            out = Tensor::from_vec(x.shape(), x.floats()?.into_iter().map(in_floats).collect())?.cast(dtype)?
        }
    }
    Ok(out)
}

fn look_up<T: Copy>(table: [T; 256]) -> impl Fn(u8) -> T {
    move |level| table[usize::from(level)]
}

fn fill<From: bytemuck::Pod, To: bytemuck::Pod>(out: &mut Tensor, x: &Tensor, convert: impl Fn(From) -> To) {
    for (out, &level) in out.values_mut().iter_mut().zip(x.values()) {
        *out = convert(level);
    }
}
