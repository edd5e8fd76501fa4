//! Matrix products, softmax, normalisation and attention.

use super::{Backward, BackwardStep, Rule, rule};
use crate::builder::{self, Value, Visibility};
use crate::error::Result;
use crate::ops::{Attention, MatMul, Normalize, Reducer, Softmax, Unary, Zeroing};

pub(super) const RULES: &[Rule] = &[rule::<MatMul>, rule::<Softmax>, rule::<Normalize>, rule::<Attention>];

impl Backward for MatMul {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        let [a, _, dy] = step.main();
        let b = step.inputs[1];
        let &Self { transpose_a, transpose_b } = self;
        step.give_summed(0, || match transpose_a {
            false => dy.matmul_transposed(b.conjugate(), false, !transpose_b),
            true => b.conjugate().matmul_transposed(dy, transpose_b, true),
        });
        step.give_summed(1, || {
            // For weights that a batch shares, one tall product also sums over the batch.
            let is_shared = !transpose_a && b.fact().rank() == Some(2);
            let [a, dy] = [a.conjugate(), dy].map(|x| if is_shared { rows(x) } else { x });
            if transpose_b {
                dy.matmul_transposed(a, true, transpose_a)
            } else {
                a.matmul_transposed(dy, !transpose_a, false)
            }
        });
        Ok(())
    }
}

/// As a matrix with the same last axis.
pub(super) fn rows(x: Value) -> Value {
    x.builder().or_void(x.rank().map(|rank| x.merge_axes(0, rank as i64 - 1)))
}

impl Backward for Softmax {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        let [x, y, dy] = step.main();
        let [y, dy] = [y, dy].map(Value::widened);
        let gradient = match self.log {
            true => dy - y.exp() * dy.reduce(Reducer::Sum, &[self.axis], true),
            false => y * (dy - (dy * y).reduce(Reducer::Sum, &[self.axis], true)),
        };
        step.give(0, || gradient.cast(x.dtype()));
        Ok(())
    }
}

impl Backward for Normalize {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        let [x, y, dy] = step.main().map(Value::widened);
        let dtype = step.inputs[0].dtype();
        let mean = |x| Value::reduce(x, Reducer::Mean, &self.axes, true);
        let centred = |x| if self.subtract_mean { x - mean(x) } else { x };
        let scale = (mean(centred(x).square()) + self.epsilon).apply(Unary::Rsqrt);
        step.give(0, || ((centred(dy) - y * mean(dy * y)) * scale).cast(dtype));
        Ok(())
    }
}

/// Gradients come before the optimiser, so the operator is as an importer has made it.
impl Backward for Attention {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        step.through(|_, inputs| {
            let [.., first_query, key_count] = *inputs else { unreachable!("attention has at least three inputs") };
            let attention = builder::Attention {
                scale: Some(self.scale),
                bias: self.has_mask.then(|| inputs[3]),
                visibility: self.band.map(|band| Visibility { band, first_query, key_count }),
                may_hide_all: self.zeroing == Zeroing::Hidden,
                ..builder::Attention::default()
            };
            Ok(vec![attention.steps(inputs[0], inputs[1], inputs[2])?.output.transpose(&Self::SWAP)])
        })
    }
}
