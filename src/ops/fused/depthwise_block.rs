//! A depthwise convolution with its neighbours, run in pieces that stay in cache.

use defrost_kernels::{Epilogue, Stage};
use smallvec::SmallVec;

use super::layer::{PackedLayer, image};
use crate::error::{Error, Result};
use crate::graph::{Context, Dim, Fact, Facts, Handling, Op, Tensors};
use crate::ops::{Reduce, Reducer};
use crate::tensor::{DType, Shape, Tensor};

/// Packed 2-D convolutions in a row. Only `project` may have a residual, which is then the second input.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct DepthwiseBlock {
    pub(crate) expand: Option<PackedLayer>,
    pub(crate) depthwise: PackedLayer,
    pub(crate) project: Option<PackedLayer>,
    /// Whether a second output has each image's mean, as `[batch, channels]`. There is then no `project`.
    pub(crate) gives_means: bool,
}

impl DepthwiseBlock {
    fn layers(&self) -> impl Iterator<Item = &PackedLayer> {
        [self.expand.as_ref(), Some(&self.depthwise), self.project.as_ref()].into_iter().flatten()
    }

    /// Runs the layers one after the other.
    fn eval_apart(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        for layer in self.layers() {
            inputs[0] = cx.evaluate(layer, &mut inputs[..1 + usize::from(layer.epilogue.has_residual)])?.swap_remove(0);
        }
        let mean = Reduce { reducer: Reducer::Mean, axes: Some(vec![1, 2]), keep_axes: false };
        let means = self.gives_means.then(|| cx.apply(&mean, [inputs[0].clone()]));
        [Ok(inputs[0].take())].into_iter().chain(means).collect()
    }
}

impl Op for DepthwiseBlock {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let mut operands = inputs.to_vec();
        for layer in self.layers() {
            operands[0] = layer.infer(&operands[..1 + usize::from(layer.epilogue.has_residual)])?.swap_remove(0);
        }
        let means =
            self.gives_means.then(|| Fact::new(DType::F32, [operands[0].dim(0), Dim::from(self.depthwise.channels())]));
        Ok([operands.swap_remove(0)].into_iter().chain(means).collect())
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let mut shape = Shape::from(inputs[0].shape());
        let mut stages = SmallVec::<[Stage; 3]>::new();
        for layer in self.layers() {
            let next = layer.infer_product(&[Fact::new(inputs[0].dtype(), shape.iter().copied())])?.shape();
            let next = next.ok_or_else(|| Error::limit("the sizes of the result are out of range"))?;
            layer.check_level(cx.team)?;
            let Some(conv) = layer.filter().filter(|_| !next.contains(&0) && !shape.contains(&0)) else {
                return self.eval_apart(cx, inputs);
            };
            let padding = layer.padding(&shape, &next);
            let Epilogue { bias, activation, steps, .. } = layer.kernel_epilogue();
            stages.push(Stage { conv, padding, bias, activation, steps });
            shape = next;
        }
        if inputs.get(1).is_some_and(|residual| residual.shape() != &shape[..]) {
            return self.eval_apart(cx, inputs);
        }
        let middle = usize::from(self.expand.is_some());
        let block = defrost_kernels::DepthwiseBlock {
            expand: stages[..middle].first().copied(),
            depthwise: stages[middle],
            project: stages.get(middle + 1).copied(),
        };
        let mut out = cx.buffer(DType::F32, &shape)?;
        let mut means = self.gives_means.then(|| cx.buffer(DType::F32, &[shape[0], shape[3]])).transpose()?;
        let residual = inputs.get(1).map(Tensor::values);
        let sums = means.as_mut().map(Tensor::values_mut);
        block.run(cx.team, image(&inputs[0]), residual, out.values_mut(), shape[3], sums);
        Ok([out].into_iter().chain(means).collect())
    }

    fn handling(&self) -> Handling {
        Handling::Unchecked
    }

    fn multiply_adds(&self, inputs: &[Fact], _: &[Fact]) -> Option<Dim> {
        let mut x = inputs[0].form();
        self.layers().try_fold(Dim::Known(0), |total, layer| {
            let input = [x.clone()];
            x = layer.infer_product(&input).ok()?;
            Some(total + layer.multiply_adds(&input, std::slice::from_ref(&x))?)
        })
    }
}
