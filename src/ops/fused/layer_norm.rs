//! Normalisation along the last axis, with its scale and bias.

use std::fmt;

use defrost_kernels::{Normalization, normalize};

use crate::error::{Result, ensure};
use crate::graph::{Context, Fact, Facts, Op, Tensors, exactly, one};
use crate::tensor::{DType, Tensor};

#[derive(Clone, PartialEq)]
pub(crate) struct LayerNorm {
    pub(crate) subtract_mean: bool,
    pub(crate) epsilon: f32,
    pub(crate) scale: Tensor,
    pub(crate) bias: Tensor,
}

impl Op for LayerNorm {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        let fits = x.dtype == DType::F32 && x.dim(-1).size() == Some(self.scale.len());
        ensure!(fits, "expected rows of {} float32, but found {x}", self.scale.len());
        one(x.form())
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let affine = Some([self.scale.values(), self.bias.values()]);
        let how = Normalization { subtract_mean: self.subtract_mean, epsilon: self.epsilon, affine };
        let mut out = cx.output(0)?;
        normalize(cx.team, inputs[0].values(), self.scale.len(), how, out.values_mut());
        one(out)
    }
}

impl fmt::Debug for LayerNorm {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("LayerNorm").field("subtract_mean", &self.subtract_mean).field("epsilon", &self.epsilon).finish()
    }
}
