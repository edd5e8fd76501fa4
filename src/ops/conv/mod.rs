//! Convolutions with any number of spatial axes, channels last. A bias is an addition that follows.

mod packed;
mod plain;
#[cfg(test)]
mod tests;

pub(super) use self::packed::check_repeated_channels;
use super::window::{Padding, Placement, Window};
use crate::error::{Result, ensure};
use crate::graph::{Context, Dim, Dims, Fact, Facts, Op, Tensors, common_dtype, exactly, one};
use crate::tensor::{DType, Tensor, dispatch};

/// Inputs: images `[batch, space.., inputs]` and a filter `[taps.., inputs / groups, outputs]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Conv {
    pub(crate) window: Window,
    pub(crate) groups: usize,
}

impl Op for Conv {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x, filter] = exactly(inputs)?;
        let (mut dims, weights) = operand_dims(&self.window, self.groups, inputs)?;
        let axes = self.window.axes();
        let groups = self.groups;
        let channels = &dims[axes + 1];
        let wanted = &weights[axes] * groups;
        let outputs = &weights[axes + 1];
        ensure!(channels.unify(&wanted).is_some(), "the input has {channels} channels, but the filter takes {wanted}");
        ensure!(divides(groups, outputs), "{groups} groups don't divide the {outputs} outputs of the filter, {filter}");
        for axis in 0..axes {
            dims[axis + 1] = self.window.count(axis, &dims[axis + 1], &weights[axis], false)?;
        }
        dims[axes + 1] = outputs.clone();
        one(Fact::new(x.dtype, dims))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let x = &inputs[0];
        let filter = &inputs[1];
        let mut out = cx.output(0)?;
        let job = Job {
            x,
            filter,
            groups: self.groups,
            placement: self.window.place(x.shape(), filter.shape(), out.shape()),
        };
        match job.placement.widened() {
            _ if x.is_empty() => out.bytes_mut().fill(0),
            Some(spans) if x.dtype() == DType::F32 => packed::convolve(cx, &job, spans, &mut out)?,
            _ => dispatch!(Number, x.dtype(), T => plain::convolve::<T>(cx.team, &job, out.values_mut())),
        }
        one(out)
    }

    fn multiply_adds(&self, inputs: &[Fact], outputs: &[Fact]) -> Option<Dim> {
        Some(pixels(&outputs[0]) * inputs[1].len())
    }
}

/// The transpose of [`Conv`]: along each axis, input `i` times tap `t` is added to output
/// `i * stride + t * dilation - padding before`.
///
/// Inputs: images `[batch, space.., inputs]`, a filter `[taps.., inputs, outputs / groups]`, and optionally the spatial
/// sizes of the result. Without those, automatic padding makes it `stride` times as large as the input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ConvTranspose {
    pub(crate) window: Window,
    pub(crate) groups: usize,
    /// What is added to the end of each axis before the padding is taken off.
    pub(crate) output_padding: Vec<usize>,
}

impl Op for ConvTranspose {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let (operands, sizes) = inputs.split_at(inputs.len().min(2));
        let [x, _] = exactly(operands)?;
        let (mut dims, weights) = operand_dims(&self.window, self.groups, operands)?;
        let axes = self.window.axes();
        let groups = self.groups;
        let channels = &dims[axes + 1];
        let wanted = &weights[axes];
        ensure!(channels.unify(wanted).is_some(), "the input has {channels} channels, but the filter takes {wanted}");
        ensure!(divides(groups, wanted), "{groups} groups don't divide the {wanted} input channels");
        ensure!(self.output_padding.len() == axes, "the output padding must have {axes} values");
        let sizes = sizes.first().map(Fact::elements).transpose()?;
        let sizes = sizes.map(|sizes| sizes.unwrap_or_else(|| Dims::from_elem(Dim::Unknown, axes)));
        ensure!(sizes.as_ref().is_none_or(|sizes| sizes.len() == axes), "the result needs {axes} spatial sizes");
        for axis in 0..axes {
            let full = self.full_size(axis, &dims[axis + 1], &weights[axis])?;
            let size = match (&sizes, &self.window.padding) {
                (Some(sizes), _) => sizes[axis].clone(),
                (None, Padding::Explicit(amounts)) => full - amounts[axis].0 - amounts[axis].1,
                (None, _) => &dims[axis + 1] * self.window.strides[axis],
            };
            ensure!(size.known().is_none_or(|size| size >= 0), "spatial axis {axis} of the result has size {size}");
            dims[axis + 1] = size;
        }
        dims[axes + 1] = &weights[axes + 1] * groups;
        one(Fact::new(x.dtype, dims))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let x = &inputs[0];
        let filter = &inputs[1];
        let mut out = cx.output(0)?;
        if x.is_empty() {
            out.bytes_mut().fill(0);
            return one(out);
        }
        let job = Job { x, filter, groups: self.groups, placement: self.place(x.shape(), filter.shape(), out.shape()) };
        match job.placement.widened() {
            Some(spans) if x.dtype() == DType::F32 => packed::spread(cx, &job, spans, &mut out)?,
            _ => dispatch!(Number, x.dtype(), T => plain::spread::<T>(&job, out.values_mut())),
        }
        one(out)
    }

    fn multiply_adds(&self, inputs: &[Fact], _: &[Fact]) -> Option<Dim> {
        Some(pixels(&inputs[0]) * inputs[1].len())
    }
}

impl ConvTranspose {
    /// The windows of the convolution that this one is the transpose of: they lie on `output`, one for each pixel of
    /// `input`. A span's `before` is what is cropped off the full result.
    pub(crate) fn place(&self, input: &[usize], taps: &[usize], output: &[usize]) -> Placement {
        let mut placement = self.window.place(output, taps, input);
        for (axis, span) in placement.0.iter_mut().enumerate() {
            let full = self.full_size(axis, &span.output.into(), &span.taps.into()).ok().and_then(|full| full.size());
            (span.before, span.after) = self.window.padding.amounts(axis, full.unwrap_or(0).saturating_sub(span.input));
        }
        placement
    }

    fn full_size(&self, axis: usize, input: &Dim, taps: &Dim) -> Result<Dim> {
        Ok((input - 1) * self.window.strides[axis] + self.window.extent(axis, taps)? + self.output_padding[axis])
    }
}

/// The sizes of the images and of the filter.
fn operand_dims(window: &Window, groups: usize, operands: &[Fact]) -> Result<(Dims, Dims)> {
    let dtype = common_dtype(operands, 0)?;
    ensure!(dtype.is_number(), "a convolution is not defined for {dtype}");
    ensure!(groups > 0, "there must be at least one group");
    Ok((window.input_dims(&operands[0])?, operands[1].dims_of_rank(window.axes() + 2, "the filter")?))
}

/// The number of pixels in a batch of images.
pub(super) fn pixels(images: &Fact) -> Dim {
    images.dims.as_ref().and_then(|dims| dims.split_last()).map_or(Dim::Unknown, |(_, outer)| Dim::product(outer))
}

fn divides(groups: usize, channels: &Dim) -> bool {
    channels.size().is_none_or(|channels| channels.is_multiple_of(groups))
}

/// The operands of one evaluation, none of them empty.
struct Job<'a> {
    x: &'a Tensor,
    filter: &'a Tensor,
    groups: usize,
    placement: Placement,
}

impl Job<'_> {
    /// The last two sizes of the filter.
    fn tap_shape(&self) -> [usize; 2] {
        let shape = self.filter.shape();
        [shape[shape.len() - 2], shape[shape.len() - 1]]
    }
}
