//! Arithmetic on two tensors of one type, with broadcasting.

use std::ops::Div;

use num_complex::Complex;
use num_traits::{AsPrimitive, Float, PrimInt};

use super::broadcast::{Kernel, binary_kernel, broadcast_fact, map};
use super::strided::COPY_COST;
use super::unary::LIBRARY_COST;
use crate::error::{Result, ensure};
use crate::graph::{Content, Context, Dim, Fact, Facts, Op, Tensors, common_dtype, exactly, one};
use crate::tensor::{DType, Number, Real, Tensor, dispatch};

/// Integers wrap on overflow, and dividing one by zero is an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers round towards zero.
    Div,
    FloorDiv,
    /// The remainder with the sign of the dividend.
    Rem,
    /// The remainder with the sign of the divisor.
    FloorMod,
    Pow,
    /// NaN if either is.
    Max,
    /// NaN if either is.
    Min,
    Atan2,
    /// Logical for booleans, and bit by bit for integers; so are `Or` and `Xor`.
    And,
    Or,
    Xor,
    /// A count past the width, or a negative one, shifts all bits out.
    ShiftLeft,
    ShiftRight,
}

impl Op for Binary {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [a, b] = exactly(inputs)?;
        let dtype = common_dtype(inputs, 0)?;
        ensure!(self.accepts(dtype), "{self:?} is not defined for {dtype}");
        let fact = broadcast_fact(dtype, inputs)?;
        one(match formulas(a, b, |a, b| self.on_sizes(a, b)) {
            Some(sizes) => fact.holding(&sizes),
            None => fact,
        })
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let dtype = inputs[0].dtype();
        let kernel = match self {
            Self::Add => dispatch!(Number, dtype, T => binary_kernel(T::plus)),
            Self::Sub => dispatch!(Number, dtype, T => binary_kernel(T::minus)),
            Self::Mul => dispatch!(Number, dtype, T => binary_kernel(T::times)),
            Self::Max => dispatch!(Real, dtype, T => binary_kernel(T::larger)),
            Self::Min => dispatch!(Real, dtype, T => binary_kernel(T::smaller)),
            _ if dtype == DType::C64 => self.complex_kernel::<f32>(),
            _ if dtype == DType::C128 => self.complex_kernel::<f64>(),
            _ if dtype.is_float() => dispatch!(Float, dtype, T => self.float_kernel::<T>()),
            _ => dispatch!(Integer, dtype, T => self.integer_kernel::<T>(inputs[1].values())?),
        };
        let is_slow = matches!(self, Self::Pow | Self::Atan2 | Self::Rem | Self::FloorMod | Self::FloorDiv);
        map(cx, inputs, if is_slow { LIBRARY_COST } else { 2 * COPY_COST }, &kernel)
    }

    fn checks_only_shapes(&self) -> bool {
        true
    }

    fn is_element_wise(&self) -> bool {
        true
    }
}

/// Applies `f` to the elements of two small integer tensors of which one holds formulas.
pub(super) fn formulas<T>(a: &Fact, b: &Fact, f: impl Fn(&Dim, &Dim) -> T) -> Option<Vec<T>> {
    let has_formulas = |fact: &Fact| matches!(fact.content, Content::Sizes(_));
    if !(has_formulas(a) || has_formulas(b)) || a.rank()?.max(b.rank()?) > 1 {
        return None;
    }
    let a = a.elements().ok()??;
    let b = b.elements().ok()??;
    let len = if a.len() == 1 { b.len() } else { a.len() };
    Some(a.iter().cycle().zip(b.iter().cycle()).take(len).map(|(a, b)| f(a, b)).collect())
}

impl Binary {
    fn accepts(self, dtype: DType) -> bool {
        match self {
            Self::Add | Self::Sub | Self::Mul | Self::Div | Self::Pow => dtype.is_number(),
            Self::FloorDiv | Self::Rem | Self::FloorMod => dtype.is_real(),
            Self::Max | Self::Min => dtype.is_real() || dtype == DType::Bool,
            Self::Atan2 => dtype.is_float(),
            Self::And | Self::Or | Self::Xor => dtype.is_integer() || dtype == DType::Bool,
            Self::ShiftLeft | Self::ShiftRight => dtype.is_integer(),
        }
    }

    fn on_sizes(self, a: &Dim, b: &Dim) -> Dim {
        let rounds_down = || matches!(self, Self::FloorDiv | Self::FloorMod) || a.is_at_least(0);
        let divisor = b.known().filter(|&divisor| divisor > 0 && rounds_down());
        match (self, divisor) {
            (Self::Add, _) => a + b,
            (Self::Sub, _) => a - b,
            (Self::Mul, _) => a * b,
            (Self::Div | Self::FloorDiv, Some(divisor)) => a.div_floor(divisor),
            (Self::Div | Self::FloorDiv, None) if b.is_at_least(1) => a.div_exact(b),
            (Self::Rem | Self::FloorMod, Some(divisor)) => a - a.div_floor(divisor) * divisor,
            (Self::Max, _) => a.max(b),
            (Self::Min, _) => a.min(b),
            _ => Dim::Unknown,
        }
    }

    fn float_kernel<T: Real + Float>(self) -> Kernel<'static> {
        match self {
            Self::FloorDiv => binary_kernel(|a: T, b: T| (a / b).floor()),
            Self::Rem => binary_kernel(|a: T, b: T| a % b),
            Self::FloorMod => binary_kernel(|a: T, b: T| match a % b {
                rest if rest == T::ZERO => rest.copysign(b),
                rest if (rest < T::ZERO) != (b < T::ZERO) => rest + b,
                rest => rest,
            }),
            Self::Pow => binary_kernel(T::powf),
            Self::Atan2 => binary_kernel(T::atan2),
            _ => binary_kernel(<T as Div>::div),
        }
    }

    fn complex_kernel<T: Real + Float>(self) -> Kernel<'static> {
        binary_kernel(move |a: [T; 2], b: [T; 2]| {
            let a = Complex::new(a[0], a[1]);
            let b = Complex::new(b[0], b[1]);
            let result = if self == Self::Pow { a.powc(b) } else { quotient(a, b) };
            [result.re, result.im]
        })
    }

    fn integer_kernel<T>(self, right: &[T]) -> Result<Kernel<'static>>
    where
        T: Real + PrimInt + AsPrimitive<i128>,
        i128: AsPrimitive<T>,
    {
        let divides = matches!(self, Self::Div | Self::FloorDiv | Self::Rem | Self::FloorMod);
        ensure!(!divides || !right.contains(&T::ZERO), "integer division by zero");
        Ok(match self {
            Self::And => binary_kernel(|a: T, b: T| a & b),
            Self::Or => binary_kernel(|a: T, b: T| a | b),
            Self::Xor => binary_kernel(|a: T, b: T| a ^ b),
            _ => binary_kernel(move |a: T, b: T| -> T { self.on_integers(a.as_(), b.as_()).as_() }),
        })
    }

    /// One body for all integer types: each fits an `i128`, and the result's low bits are right.
    #[inline]
    fn on_integers(self, a: i128, b: i128) -> i128 {
        // Dividing indices is common, and one instruction does it.
        match (self, u64::try_from(a), u64::try_from(b)) {
            (Self::Div | Self::FloorDiv, Ok(a), Ok(b)) => (a / b).into(),
            (Self::Rem | Self::FloorMod, Ok(a), Ok(b)) => (a % b).into(),
            _ => self.on_any_integers(a, b),
        }
    }

    fn on_any_integers(self, a: i128, b: i128) -> i128 {
        let count = u32::try_from(b).unwrap_or(u32::MAX).min(64);
        let rounds_down = || a % b != 0 && (a < 0) != (b < 0);
        match self {
            Self::FloorDiv => a / b - i128::from(rounds_down()),
            Self::Rem => a % b,
            Self::FloorMod => a % b + if rounds_down() { b } else { 0 },
            Self::Pow if b < 0 && a.abs() != 1 => 0,
            Self::Pow => power(a, b.unsigned_abs()),
            Self::ShiftLeft => a << count,
            Self::ShiftRight => a >> count,
            _ => a / b,
        }
    }
}

/// As in C, dividing by zero gives an infinity, and by an infinity zero.
pub(super) fn quotient<T: Float>(a: Complex<T>, b: Complex<T>) -> Complex<T> {
    if a.re.is_finite() && a.im.is_finite() && (b.re.is_infinite() || b.im.is_infinite()) {
        return Complex::new(T::zero(), T::zero());
    }
    if b.re.is_zero() && b.im.is_zero() { a.unscale(b.re) } else { a.fdiv(b) }
}

fn power(mut base: i128, mut exponent: u128) -> i128 {
    let mut result = 1i128;
    while exponent > 0 {
        if exponent & 1 == 1 {
            result = result.wrapping_mul(base);
        }
        base = base.wrapping_mul(base);
        exponent >>= 1;
    }
    result
}
