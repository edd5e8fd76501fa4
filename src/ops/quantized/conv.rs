//! Exact convolutions of 8-bit images.

use defrost_kernels::{ConvOptions, IntegerImage, IntegerMatrix, IntegerOutput, PackedIntegerConv, Team};

use super::{check_bytes, check_single};
use crate::error::{Result, ensure};
use crate::graph::{Context, Dim, Fact, Facts, Op, Tensors, exactly, one};
use crate::limits;
use crate::ops::Conv;
use crate::ops::window::widen;
use crate::tensor::{DType, Tensor};

/// Inputs: images, a filter, and a zero point for each. Gives the convolution of their differences from those, as
/// `int32`. It has one or two spatial axes, and the filter may have a zero point for each output channel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct IntegerConv(pub(crate) Conv);

impl Op for IntegerConv {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x, filter, zero_point, zero_points] = exactly(inputs)?;
        ensure!((1..=2).contains(&self.0.window.axes()), "expected one or two spatial axes");
        check_bytes(x, zero_point)?;
        check_bytes(filter, zero_points)?;
        check_single(zero_point, "input's zero point")?;
        let result = self.0.infer(&[x.form(), filter.retyped(x.dtype)])?[0].retyped(DType::I32);
        let count = zero_points.len();
        let fits = count.unify(&1.into()).is_some() || count.unify(&result.dim(-1)).is_some();
        ensure!(fits, "the filter needs one zero point, or one for each output channel, but has {zero_points}");
        one(result)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let [x, filter, zero_point, zero_points] = exactly(inputs)?;
        let mut out = cx.output(0)?;
        if x.is_empty() {
            out.bytes_mut().fill(0);
            return one(out);
        }
        limits::room_for::<u8>(self.0.memory_of_packed_bytes(cx.team, filter.shape()))?;
        let packed = self.0.pack_bytes(cx.team, filter, zero_points);
        let shapes = [filter.shape(), &cx.output_shape(0)?];
        self.0.convolve_bytes(cx.team, &packed, [x, zero_point], shapes, IntegerOutput::Sums(out.values_mut()));
        one(out)
    }

    fn multiply_adds(&self, inputs: &[Fact], outputs: &[Fact]) -> Option<Dim> {
        self.0.multiply_adds(inputs, outputs)
    }
}

/// What [`IntegerConv`] shares with the layers that are made of it. Its shape rule must have passed the operands.
impl Conv {
    pub(crate) fn pack_bytes(&self, team: &Team, filter: &Tensor, zero_points: &Tensor) -> PackedIntegerConv {
        let (shape, taps, options) = self.byte_layout(filter.shape());
        let signed = filter.dtype() == DType::I8;
        let matrix = IntegerMatrix { bytes: filter.bytes(), shape, signed, zero_points: zero_points.bytes() };
        PackedIntegerConv::new(team, matrix, taps, options)
    }

    pub(crate) fn memory_of_packed_bytes(&self, team: &Team, filter_shape: &[usize]) -> usize {
        let (shape, taps, options) = self.byte_layout(filter_shape);
        PackedIntegerConv::bytes_for(team, shape, taps, options)
    }

    /// A filter's shape as a matrix, its taps, and the options, as the kernels take them.
    fn byte_layout(&self, shape: &[usize]) -> ([usize; 2], [usize; 2], ConvOptions) {
        let axes = self.window.axes();
        let options = ConvOptions {
            strides: widen(&self.window.strides),
            dilations: widen(&self.window.dilations),
            groups: self.groups,
            allows_winograd: false,
        };
        ([shape[..=axes].iter().product(), shape[axes + 1]], widen(&shape[..axes]), options)
    }

    pub(crate) fn convolve_bytes(
        &self,
        team: &Team,
        filter: &PackedIntegerConv,
        [x, zero_point]: [&Tensor; 2],
        [filter_shape, output_shape]: [&[usize]; 2],
        output: IntegerOutput,
    ) {
        let spans = self.window.place(x.shape(), filter_shape, output_shape).widened::<2>();
        let spans = spans.expect("there are at most two spatial axes");
        let image = IntegerImage {
            bytes: x.bytes(),
            shape: [x.shape()[0], spans[0].input, spans[1].input, x.shape()[x.rank() - 1]],
            signed: x.dtype() == DType::I8,
            zero_point: zero_point.bytes()[0],
        };
        filter.run(team, image, spans.map(|span| span.before), spans.map(|span| span.output), output);
    }
}
