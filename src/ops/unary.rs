//! Functions of one element.

use defrost_kernels::{Activation, activate, activate_in_place};
use num_complex::Complex64;
use num_traits::{AsPrimitive, Float};

use super::binary::quotient;
use super::broadcast::{Kernel, map, unary_kernel};
use super::strided::COPY_COST;
use crate::error::{Result, ensure};
use crate::graph::{Context, Fact, Facts, Op, Tensors, exactly, one};
use crate::tensor::{DType, Number, Real, Tensor, dispatch, wrong_type};

/// The cost of one call into the maths library.
pub(crate) const LIBRARY_COST: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unary {
    Neg,
    Abs,
    /// -1, 0, 1 or NaN; of a complex number, the number over its magnitude.
    Sign,
    Floor,
    Ceil,
    /// To the nearest integer, and halves to the even one.
    Round,
    Reciprocal,
    Sqrt,
    Rsqrt,
    Expm1,
    Log,
    Log1p,
    Softplus,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Asinh,
    Acosh,
    Atanh,
    Erfc,
    IsNan,
    IsInf,
    /// Logical for booleans, and bit by bit for integers.
    Not,
    /// The functions that kernels can apply to their results: exp, tanh, erf and the activations of networks.
    Activate(Activation),
}

impl Op for Unary {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        let accepted = match self {
            Self::Not => x.dtype.is_integer() || x.dtype == DType::Bool,
            _ if x.dtype.is_integer() => self.is_for_integers(),
            _ if x.dtype.is_complex() => *self == Self::Abs || self.on_complex().is_some(),
            _ => x.dtype.is_float(),
        };
        ensure!(accepted, "{self:?} is not defined for {}", x.dtype);
        one(x.retyped(match self {
            Self::IsNan | Self::IsInf => DType::Bool,
            Self::Abs => x.dtype.real_part(),
            _ => x.dtype,
        }))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let dtype = inputs[0].dtype();
        let (cost, kernel) = match (self, dtype) {
            (&Self::Activate(activation), DType::F32) => return one(activated(cx, activation, inputs[0].take())?),
            (_, DType::Bool) => (COPY_COST, unary_kernel(|x: u8| x ^ 1)),
            _ if dtype.is_integer() => (COPY_COST, dispatch!(Integer, dtype, T => self.integer_kernel::<T>())),
            (_, DType::C64) => (LIBRARY_COST, self.complex_kernel::<f32>()?),
            (_, DType::C128) => (LIBRARY_COST, self.complex_kernel::<f64>()?),
            _ => dispatch!(Float, dtype, T => self.float_kernel::<T>()),
        };
        map(cx, inputs, cost, &kernel)
    }

    fn checks_only_shapes(&self) -> bool {
        true
    }

    fn is_element_wise(&self) -> bool {
        true
    }
}

fn activated(cx: &mut Context, activation: Activation, mut x: Tensor) -> Result<Tensor> {
    if x.is_writable() {
        activate_in_place(cx.team, activation, x.values_mut());
        return Ok(x);
    }
    let mut out = cx.output(0)?;
    activate(cx.team, activation, x.values(), out.values_mut());
    Ok(out)
}

impl Unary {
    fn is_for_integers(self) -> bool {
        use Unary::*;
        matches!(self, Neg | Abs | Sign | Floor | Ceil | Round | Activate(Activation::Relu | Activation::Erf))
    }

    fn integer_kernel<T: Real + std::ops::Not<Output = T>>(self) -> Kernel<'static> {
        unary_kernel(move |x: T| match self {
            Self::Not => !x,
            Self::Neg => T::ZERO.minus(x),
            Self::Abs if x < T::ZERO => T::ZERO.minus(x),
            Self::Activate(Activation::Relu) => x.larger(T::ZERO),
            Self::Sign | Self::Activate(_) => T::from_f64(self.on_real(x.to_f64())),
            _ => x,
        })
    }

    fn float_kernel<T: Real + Float>(self) -> (usize, Kernel<'static>) {
        let kernel = match self {
            Self::Neg => unary_kernel(|x: T| -x),
            Self::Abs => unary_kernel(|x: T| x.abs()),
            Self::Floor => unary_kernel(floor::<T>),
            Self::Ceil => unary_kernel(|x: T| -floor(-x)),
            Self::Round => unary_kernel(round::<T>),
            Self::Reciprocal => unary_kernel(|x: T| x.recip()),
            Self::Sqrt => unary_kernel(|x: T| x.sqrt()),
            Self::Rsqrt => unary_kernel(|x: T| x.sqrt().recip()),
            Self::IsNan => unary_kernel(|x: T| u8::from(Real::is_nan(x))),
            Self::IsInf => unary_kernel(|x: T| u8::from(x.is_infinite())),
            Self::Log => return (LIBRARY_COST, unary_kernel(|x: T| x.ln())),
            Self::Sin => return (LIBRARY_COST, unary_kernel(|x: T| x.sin())),
            Self::Cos => return (LIBRARY_COST, unary_kernel(|x: T| x.cos())),
            _ => return (LIBRARY_COST, unary_kernel(move |x: T| T::from_f64(self.on_real(Real::to_f64(x))))),
        };
        (2 * COPY_COST, kernel)
    }

    fn complex_kernel<T: Real + AsPrimitive<f64>>(self) -> Result<Kernel<'static>> {
        let widen = |[re, im]: [T; 2]| Complex64::new(re.as_(), im.as_());
        if self == Self::Abs {
            return Ok(unary_kernel(move |x| T::from_f64(widen(x).norm())));
        }
        let function = self.on_complex().ok_or_else(|| wrong_type(DType::C128))?;
        Ok(unary_kernel(move |x| {
            let y = function(widen(x));
            [T::from_f64(y.re), T::from_f64(y.im)]
        }))
    }

    /// The function's definition.
    pub(crate) fn on_real(self, x: f64) -> f64 {
        match self {
            Self::Neg => -x,
            Self::Abs => x.abs(),
            Self::Sign if x == 0.0 => 0.0,
            Self::Sign => x.signum(),
            Self::Floor => x.floor(),
            Self::Ceil => x.ceil(),
            Self::Round => x.round_ties_even(),
            Self::Reciprocal => x.recip(),
            Self::Sqrt => x.sqrt(),
            Self::Rsqrt => x.sqrt().recip(),
            Self::Expm1 => x.exp_m1(),
            Self::Log => x.ln(),
            Self::Log1p => x.ln_1p(),
            Self::Softplus => x.larger(0.0) + (-x.abs()).exp().ln_1p(),
            Self::Sin => x.sin(),
            Self::Cos => x.cos(),
            Self::Tan => x.tan(),
            Self::Asin => x.asin(),
            Self::Acos => x.acos(),
            Self::Atan => x.atan(),
            Self::Sinh => x.sinh(),
            Self::Cosh => x.cosh(),
            Self::Asinh => libm::asinh(x),
            // The library looks only at the magnitude, and gives a number for some that are negative.
            Self::Acosh if x < 1.0 => f64::NAN,
            Self::Acosh => libm::acosh(x),
            Self::Atanh => libm::atanh(x),
            Self::Erfc => libm::erfc(x),
            Self::IsNan => x.is_nan().into(),
            Self::IsInf => x.is_infinite().into(),
            Self::Not => (x == 0.0).into(),
            Self::Activate(activation) => activation_of(activation, x),
        }
    }

    fn on_complex(self) -> Option<fn(Complex64) -> Complex64> {
        Some(match self {
            Self::Neg => |z| -z,
            Self::Sign => |z| if z == <Complex64 as Number>::ZERO { z } else { z / z.norm() },
            Self::Reciprocal => |z| quotient(Complex64::ONE, z),
            Self::Sqrt => |z| z.sqrt(),
            Self::Rsqrt => |z| quotient(Complex64::ONE, z.sqrt()),
            Self::Expm1 => |z| z.exp() - 1.0,
            Self::Log => |z| z.ln(),
            Self::Log1p => |z| (z + 1.0).ln(),
            Self::Sin => |z| z.sin(),
            Self::Cos => |z| z.cos(),
            Self::Tan => |z| z.tan(),
            Self::Asin => |z| z.asin(),
            Self::Acos => |z| z.acos(),
            Self::Atan => |z| z.atan(),
            Self::Sinh => |z| z.sinh(),
            Self::Cosh => |z| z.cosh(),
            Self::Asinh => |z| z.asinh(),
            Self::Acosh => |z| z.acosh(),
            Self::Atanh => |z| z.atanh(),
            Self::Activate(Activation::Exp) => |z| z.exp(),
            Self::Activate(Activation::Tanh) => |z| z.tanh(),
            Self::Activate(Activation::Sigmoid) => |z| quotient(Complex64::ONE, (-z).exp() + 1.0),
            _ => return None,
        })
    }
}

/// Rounds halves to even by arithmetic that vectorises on any processor, where the library's function would be a call.
fn round<T: Float>(x: T) -> T {
    // From here on, all floats are integers.
    let whole = T::epsilon().recip();
    if x.abs() < whole { (x.abs() + whole - whole).copysign(x) } else { x }
}

fn floor<T: Float>(x: T) -> T {
    let nearest = round(x);
    if nearest > x { nearest - T::one() } else { nearest }
}

fn activation_of(activation: Activation, x: f64) -> f64 {
    let sigmoid = |x: f64| (1.0 + (-x).exp()).recip();
    let clamp = |x: f64, low: f64, high: f64| x.larger(low).smaller(high);
    match activation {
        Activation::Identity => x,
        Activation::Relu => x.larger(0.0),
        Activation::Clamp { min, max } => clamp(x, min.into(), max.into()),
        Activation::LeakyRelu(slope) if x < 0.0 => x * f64::from(slope),
        Activation::LeakyRelu(_) => x,
        Activation::Sigmoid => sigmoid(x),
        Activation::Tanh => x.tanh(),
        Activation::Swish => x * sigmoid(x),
        Activation::HardSwish => x * clamp(x / 6.0 + 0.5, 0.0, 1.0),
        Activation::HardSigmoid { alpha, beta } => clamp(x * f64::from(alpha) + f64::from(beta), 0.0, 1.0),
        Activation::Gelu => 0.5 * x * libm::erfc(-x * std::f64::consts::FRAC_1_SQRT_2),
        Activation::GeluTanh => x * sigmoid((8.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))),
        Activation::Exp => x.exp(),
        Activation::Erf => libm::erf(x),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_has_the_bits_of_the_standard_library() {
        let mut rng = fastrand::Rng::with_seed(1);
        let edges = [0.0, 0.3, 0.5, 0.7, 1.5, 2.5, 8_388_607.5, 8_388_609.0, f32::INFINITY];
        let others = (0..10_000).map(|_| f32::from_bits(rng.u32(..))).filter(|x| !f32::is_nan(*x));
        for x in edges.into_iter().chain(others).flat_map(|x| [x, -x]) {
            let ours = [round(x), floor(x), -floor(-x)];
            let theirs = [x.round_ties_even(), x.floor(), x.ceil()];
            assert_eq!(ours.map(f32::to_bits), theirs.map(f32::to_bits), "{x}");
        }
    }
}
