//! `f32` convolutions of up to three axes on the kernels, with the filter packed for one use.
//!
//! The kernels work on planes. A volume is the sum of their results over the taps along its depth.

use defrost_kernels::{ConvOptions, Epilogue, Filter, Image, OutputWindow, PackedConv, PackedConvTranspose};

use super::Job;
use crate::error::Result;
use crate::graph::Context;
use crate::limits;
use crate::ops::window::Span;
use crate::tensor::{DType, Tensor};

pub(super) fn convolve(cx: &mut Context, job: &Job, [z, y, x]: [Span; 3], out: &mut Tensor) -> Result<()> {
    let [inputs, outputs] = job.tap_shape();
    let team = cx.team;
    check_repeated_channels(job.x, job.groups, outputs)?;
    let planes = Planes { depth: z, input: [y.input, x.input, inputs * job.groups], spreads: false };
    let padding = [y, x].map(|span| [span.before, span.after]);
    let _packed = limits::scratch::<u8>(PackedConv::bytes_for(team, [y.taps, x.taps, inputs, outputs], job.groups))?;
    planes.sum(cx, job.x, out, &|tap| {
        let conv = PackedConv::new(team, plane_filter(job, tap, y, x), options(job, y, x));
        Box::new(move |image, epilogue, out| conv.run(team, image, padding, epilogue, out, outputs))
    })
}

pub(super) fn spread(cx: &mut Context, job: &Job, [z, y, x]: [Span; 3], out: &mut Tensor) -> Result<()> {
    let [inputs, outputs] = job.tap_shape();
    let team = cx.team;
    check_repeated_channels(job.x, job.groups, outputs * job.groups)?;
    let planes = Planes { depth: z, input: [y.output, x.output, inputs], spreads: true };
    let window = OutputWindow { crop: [y.before as isize, x.before as isize], size: [y.input, x.input] };
    let shape = [y.taps, x.taps, inputs, outputs];
    let _packed = limits::scratch::<u8>(PackedConvTranspose::bytes_for(team, shape, options(job, y, x)))?;
    planes.sum(cx, job.x, out, &|tap| {
        let conv = PackedConvTranspose::new(team, plane_filter(job, tap, y, x), options(job, y, x));
        Box::new(move |image, epilogue, out| conv.run(team, image, window, epilogue, out, outputs * job.groups))
    })
}

/// Where each of several input channels is a group with several outputs, the kernel copies the input once for each.
/// Under a large stride, that copy is far larger than the result.
pub(in crate::ops) fn check_repeated_channels(x: &Tensor, groups: usize, outputs: usize) -> Result<()> {
    let is_repeated = groups > 1 && x.shape().last() == Some(&groups) && outputs > groups;
    if is_repeated { limits::room_for::<f32>(x.len().saturating_mul(outputs / groups)) } else { Ok(()) }
}

fn plane_filter<'a>(job: &Job<'a>, tap: usize, y: Span, x: Span) -> Filter<'a> {
    let [inputs, outputs] = job.tap_shape();
    let shape = [y.taps, x.taps, inputs, outputs];
    Filter::hwio(&job.filter.bytes()[tap * shape.iter().product::<usize>() * size_of::<f32>()..], shape)
}

fn options(job: &Job, y: Span, x: Span) -> ConvOptions {
    ConvOptions {
        strides: [y.stride, x.stride],
        dilations: [y.dilation, x.dilation],
        groups: job.groups,
        allows_winograd: false,
    }
}

/// Applies the part of the filter at one depth.
type PlaneKernel<'a> = Box<dyn Fn(Image, Epilogue, &mut [f32]) + 'a>;

struct Planes {
    depth: Span,
    /// The height, width and channels of a plane of the input.
    input: [usize; 3],
    /// Whether the windows lie on the output.
    spreads: bool,
}

impl Planes {
    fn sum<'a>(
        &self,
        cx: &mut Context,
        x: &Tensor,
        out: &mut Tensor,
        pack: &dyn Fn(usize) -> PlaneKernel<'a>,
    ) -> Result<()> {
        let depth = self.depth;
        let [height, width, channels] = self.input;
        let batch = x.shape()[0];
        let image = |values, count| Image::dense(values, [count, height, width, channels]);
        let x = x.values::<f32>();
        let out = out.values_mut::<f32>();
        if (depth.input, depth.output, depth.taps, depth.before) == (1, 1, 1, 0) {
            pack(0)(image(x, batch), Epilogue::default(), out);
            return Ok(());
        }
        let plane_len = out.len() / (batch * if self.spreads { depth.input } else { depth.output });
        let mut earlier = cx.buffer(DType::F32, &[plane_len])?;
        out.fill(0.0);
        for tap in 0..depth.taps {
            let kernel = pack(tap);
            for window in (0..batch * depth.output).filter(|at| depth.taps_inside(at % depth.output).contains(&tap)) {
                let under = window / depth.output * depth.input + depth.position(window % depth.output, tap);
                let (from, to) = if self.spreads { (window, under) } else { (under, window) };
                let sums = &mut out[to * plane_len..][..plane_len];
                earlier.values_mut().copy_from_slice(sums);
                let epilogue = Epilogue { residual: Some(earlier.values()), ..Epilogue::default() };
                kernel(image(&x[from * height * width * channels..], 1), epilogue, sums);
            }
        }
        cx.recycle(earlier);
        Ok(())
    }
}
