//! Fourier transforms, whose gradients are their adjoints.

use super::movement::pad_axes;
use super::{Backward, BackwardStep, Rule, rule};
use crate::error::Result;
use crate::ops::signal::{Fourier, Transform};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[rule::<Fourier>];

impl Backward for Fourier {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        let [x, _, dy] = step.main();
        let builder = step.builder;
        let axis = self.axis;
        let length = step.inputs[1].cast(DType::I64).as_scalar();
        let adjoint = match self.transform {
            Transform::Forward | Transform::FromReal => {
                dy.fourier(Transform::Inverse, axis, length).cast(x.dtype()) * length.cast(x.dtype())
            }
            Transform::Inverse => dy.fourier(Transform::Forward, axis, length) / length.cast(x.dtype()),
            Transform::ToReal => {
                // A frequency also stands for its mirror image, unless it is that itself.
                let spectrum = dy.fourier(Transform::FromReal, axis, length);
                let frequencies = builder.iota(spectrum.size(axis)).with_rank(x.rank()? - x.axis(axis)?);
                let is_single = frequencies.equal(0) | (frequencies * 2).equal(length);
                spectrum * (is_single.select(dy.alike(1.0), 2.0) / length.cast(dy.dtype())).cast(x.dtype())
            }
        };
        let fitted = pad_axes(adjoint, &[(axis, [builder.int(0), x.size(axis) - adjoint.size(axis)])])?;
        step.give(0, || fitted);
        Ok(())
    }
}
