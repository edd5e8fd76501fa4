//! Conversion between element types, and reading small tensors as plain numbers.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use num_complex::Complex64;
use num_traits::AsPrimitive;

use super::narrow::Format;
use super::{DType, Number, Tensor, dispatch};
use crate::error::{Result, bail, ensure};
use crate::limits;

/// Writes the values of `from` into `to`, which has as many elements.
///
/// Integers wrap. Floats are truncated towards zero, and saturate at the bounds of 32- and 64-bit integers; narrower and
/// unsigned 32-bit results wrap from there, as in TensorFlow and ONNX Runtime. NaN becomes 0.
pub(crate) fn convert(from: &Tensor, to: &mut Tensor) -> Result<()> {
    use DType::*;
    match (from.dtype(), to.dtype()) {
        (source, target) if source.width().is_none() || target.width().is_none() => {
            bail!("there is no cast from {source} to {target}")
        }
        (source, target) if source == target => to.bytes_mut().copy_from_slice(from.bytes()),
        (source, target) if source.unpacked() != source || target.unpacked() != target => convert_narrow(from, to)?,
        (F16, F32) => from.values::<f16>().convert_to_f32_slice(to.values_mut()),
        (BF16, F32) => from.values::<bf16>().convert_to_f32_slice(to.values_mut()),
        (F32, F16) => to.values_mut::<f16>().convert_from_f32_slice(from.values()),
        (F32, BF16) => to.values_mut::<bf16>().convert_from_f32_slice(from.values()),
        (F16 | BF16, _) | (_, F16 | BF16) => convert(&from.cast(F32)?, to)?,
        (source, Bool) => dispatch!(Number, source, T => map(from, to, |x: T| u8::from(x != T::ZERO))),
        (C64, C128) => map(from, to, |[re, im]: [f32; 2]| [f64::from(re), f64::from(im)]),
        (C128, C64) => map(from, to, |[re, im]: [f64; 2]| [re as f32, im as f32]),
        (C128, F64) => map(from, to, |x: Complex64| x.re),
        (F64, C128) => map(from, to, |x: f64| Complex64::from(x)),
        (C64, _) | (F64, C64) => convert(&from.cast(C128)?, to)?,
        (C128, _) | (_, C64 | C128) => convert(&from.cast(F64)?, to)?,
        (F32 | F64, I8 | U8 | I16 | U16) => convert(&from.cast(I32)?, to)?,
        (F32 | F64, U32) => convert(&from.cast(I64)?, to)?,
        (source, target) => {
            dispatch!(Real, source, S => dispatch!(Real, target, T => map(from, to, <S as AsPrimitive<T>>::as_)))
        }
    }
    Ok(())
}

fn convert_narrow(from: &Tensor, to: &mut Tensor) -> Result<()> {
    let source = from.dtype();
    let target = to.dtype();
    match (Format::of(source), Format::of(target)) {
        (Some(format), _) if target == DType::F32 => {
            let values: [f32; 256] = std::array::from_fn(|code| format.decode(code as u8) as f32);
            map(from, to, |code: u8| values[usize::from(code)]);
        }
        (Some(_), _) => convert(&from.cast(DType::F32)?, to)?,
        _ if source.is_narrow_integer() => convert(&from.reinterpreted(source.unpacked(), from.shape())?, to)?,
        (_, Some(format)) => map(&from.cast(DType::F64)?, to, |value| format.encode(value)),
        // The standard leaves floats out of range open, and its reference makes them 0.
        _ if source.is_float() => {
            let (least, greatest) = target.narrow_range().unwrap_or_default();
            let code = |value: f64| if (least..=greatest).contains(&value.trunc()) { value as i8 as u8 } else { 0 };
            map(&from.cast(DType::F64)?, to, code);
        }
        _ => map(&from.cast(DType::U8)?, to, |code| target.stored(code)),
    }
    Ok(())
}

fn map<S: bytemuck::Pod, T: bytemuck::Pod>(from: &Tensor, to: &mut Tensor, f: impl Fn(S) -> T) {
    for (out, &value) in to.values_mut().iter_mut().zip(from.values()) {
        *out = f(value);
    }
}

impl Tensor {
    /// The values as another type, by the rules of [`convert`].
    pub(crate) fn cast(&self, dtype: DType) -> Result<Tensor> {
        if self.dtype() == dtype {
            return Ok(self.clone());
        }
        let mut converted = Tensor::zeros(dtype, self.shape())?;
        convert(self, &mut converted)?;
        Ok(converted)
    }

    /// The values of an integer or boolean tensor.
    pub(crate) fn ints(&self) -> Result<Vec<i64>> {
        if self.dtype().is_narrow_integer() {
            return self.cast(DType::I8)?.ints();
        }
        ensure!(self.dtype().is_integer() || self.dtype() == DType::Bool, "expected integers, but found {self:?}");
        limits::room_for::<i64>(self.len())?;
        Ok(
            dispatch!(Integer, self.dtype(), T => self.values::<T>().iter().map(|x| AsPrimitive::<i64>::as_(*x)).collect()),
        )
    }

    /// The values of any real tensor.
    pub(crate) fn floats(&self) -> Result<Vec<f64>> {
        let floats = self.cast(DType::F64)?;
        limits::room_for::<f64>(self.len())?;
        Ok(floats.values().to_vec())
    }

    /// The value of an integer or boolean tensor with one element.
    pub(crate) fn int(&self) -> Result<i64> {
        ensure!(self.len() == 1, "expected one integer, but found {self:?}");
        Ok(self.ints()?[0])
    }

    /// The value of a real tensor with one element.
    pub(crate) fn float(&self) -> Result<f64> {
        ensure!(self.len() == 1, "expected one number, but found {self:?}");
        Ok(self.floats()?[0])
    }

    /// The value of a boolean tensor with one element.
    pub(crate) fn truth(&self) -> Result<bool> {
        ensure!(self.len() == 1 && self.dtype() == DType::Bool, "a condition must be one bool, but it is {self:?}");
        Ok(self.bytes()[0] != 0)
    }
}
