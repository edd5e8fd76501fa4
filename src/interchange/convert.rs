//! Conversions of given values that lose nothing but a float's last digits.

use super::text::element_text;
use crate::error::{Error, Result};
use crate::graph::Fact;
use crate::tensor::{DType, Tensor};

/// Gives a value the wanted type, where `allows(its type, the wanted one)`; otherwise its type stays.
pub(crate) fn conform(tensor: &Tensor, wanted: &Fact, allows: fn(DType, DType) -> bool) -> Result<Tensor> {
    match (wanted.dtype, tensor.dtype()) {
        (DType::Optional, DType::Optional) => Ok(tensor.clone()),
        (DType::Optional, _) => Ok(Tensor::container(DType::Optional, vec![conform(tensor, &wanted.item(), allows)?])),
        (DType::Sequence, DType::Sequence) => {
            let items = tensor.items()?.iter().map(|item| conform(item, &wanted.item(), allows));
            Ok(Tensor::sequence(items.collect::<Result<_>>()?))
        }
        (to, from) if from != to && allows(from, to) => checked_cast(tensor, to),
        _ => Ok(tensor.clone()),
    }
}

/// Whether both are real, with `bool` as 0 and 1, or both are complex. Bytes for floats are likely to be pixels that are
/// yet to be normalised.
pub(crate) fn is_convertible(from: DType, to: DType) -> bool {
    let is_real = |dtype: DType| dtype.unpacked().is_real() || dtype == DType::Bool;
    let are_pixels = from == DType::U8 && to.is_float();
    (is_real(from) && is_real(to) && !are_pixels) || (from.is_complex() && to.is_complex())
}

/// Casts between real or between complex types. Only floats may be rounded, and to floats: any other change of a value
/// is an error.
pub(crate) fn checked_cast(tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    /// Beyond this, an `f64` no longer holds every integer.
    const EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    if tensor.dtype() == dtype {
        return Ok(tensor.clone());
    }
    let converted = match (tensor.dtype(), dtype) {
        // A cast to these goes through `f32`, and so would round twice.
        (DType::F64, DType::F16 | DType::BF16) => {
            let values: Vec<f32> = tensor.values().iter().copied().map(rounded_to_odd).collect();
            Tensor::new(tensor.shape(), &values)?.cast(dtype)?
        }
        _ => tensor.cast(dtype)?,
    };
    // Only an overflow could be a loss here. Pictures come this way, and the search below would slow them down.
    if tensor.dtype() == DType::F64 && dtype == DType::F32 && converted.values().iter().copied().all(f32::is_finite) {
        return Ok(converted);
    }
    let parts = |tensor: &Tensor| match tensor.dtype() {
        dtype if dtype.is_complex() => tensor.reinterpreted(dtype.real_part(), &[2 * tensor.len()])?.floats(),
        _ => tensor.floats(),
    };
    let is_lost = |(from, to): (&f64, &f64)| match [tensor.dtype(), dtype].map(|dtype| dtype.real_part().is_float()) {
        [true, true] => from.is_finite() && !to.is_finite(),
        // A wrapped integer is off by far more than the rounding of an `f64`.
        [false, false] => from != to,
        _ => from != to || from.abs() >= EXACT,
    };
    if let Some(part) = parts(tensor)?.iter().zip(&parts(&converted)?).position(is_lost) {
        let position = if dtype.is_complex() { part / 2 } else { part };
        return Err(Error::input(format_args!("the value {} does not fit {dtype}", element_text(tensor, position)?)));
    }
    Ok(converted)
}

/// Of the two neighbours of an inexact value, gives the one whose last bit is set. That is no tie in any shorter type,
/// so a second rounding has the result that a single one would have.
fn rounded_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || nearest.to_bits() & 1 == 1 {
        nearest
    } else if f64::from(nearest) < value {
        nearest.next_up()
    } else {
        nearest.next_down()
    }
}
