//! Activation functions that an attribute names, as in recurrent layers and fused operators.

use defrost_kernels::Activation;

use crate::builder::Value;
use crate::error::{Error, Result};
use crate::ops::Unary;

#[derive(Clone, Copy)]
pub(super) enum NamedActivation {
    Kernel(Activation),
    Affine { alpha: f64, beta: f64 },
    ScaledTanh { alpha: f64, beta: f64 },
    ThresholdedRelu(f64),
    Elu(f64),
    Selu { alpha: f64, gamma: f64 },
    Softsign,
    Softplus,
}

type Parameters<'a> = &'a mut dyn Iterator<Item = f32>;

impl NamedActivation {
    /// Takes only the parameters that the function has. Missing ones are the defaults of the operator of that name.
    pub(super) fn new(name: &str, alphas: Parameters, betas: Parameters) -> Result<Self> {
        let mut alpha = |default: f32| alphas.next().unwrap_or(default);
        let mut beta = |default: f32| betas.next().unwrap_or(default);
        Ok(match name.to_ascii_lowercase().as_str() {
            "relu" => Self::Kernel(Activation::Relu),
            "tanh" => Self::Kernel(Activation::Tanh),
            "sigmoid" => Self::Kernel(Activation::Sigmoid),
            "hardswish" => Self::Kernel(Activation::HardSwish),
            "leakyrelu" => Self::Kernel(Activation::LeakyRelu(alpha(0.01))),
            "hardsigmoid" => Self::Kernel(Activation::HardSigmoid { alpha: alpha(0.2), beta: beta(0.5) }),
            "clip" => Self::Kernel(Activation::Clamp { min: alpha(f32::MIN), max: beta(f32::MAX) }),
            "affine" => Self::Affine { alpha: alpha(1.0).into(), beta: beta(0.0).into() },
            "scaledtanh" => Self::ScaledTanh { alpha: alpha(1.0).into(), beta: beta(1.0).into() },
            "thresholdedrelu" => Self::ThresholdedRelu(alpha(1.0).into()),
            "elu" => Self::Elu(alpha(1.0).into()),
            "selu" => Self::Selu { alpha: alpha(1.673_263_2).into(), gamma: beta(1.050_701).into() },
            "softsign" => Self::Softsign,
            "softplus" => Self::Softplus,
            _ => return Err(Error::unsupported(format_args!("the activation {name:?} is not supported"))),
        })
    }

    pub(super) fn apply(self, x: Value) -> Value {
        match self {
            Self::Kernel(activation) => x.activate(activation),
            Self::Affine { alpha, beta } => x * alpha + beta,
            Self::ScaledTanh { alpha, beta } => (x * beta).tanh() * alpha,
            Self::ThresholdedRelu(alpha) => x.greater(alpha).select(x, 0.0),
            Self::Elu(alpha) => x.elu(alpha),
            Self::Selu { alpha, gamma } => x.elu(alpha) * gamma,
            Self::Softsign => x.softsign(),
            Self::Softplus => x.apply(Unary::Softplus),
        }
    }
}
