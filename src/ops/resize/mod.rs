//! Resampling to other sizes, along any axes and so in any layout.

mod planes;
mod taps;
mod transposed;

use smallvec::SmallVec;

use self::planes::Planes;
use self::taps::Taps;
pub(crate) use self::taps::{Interpolation, Rounding};
pub(crate) use self::transposed::ResizeBack;
use super::strided::around;
use crate::error::{Result, bail, ensure};
use crate::graph::{Context, Dim, Dims, Fact, Facts, Handling, Op, Tensors, mark_axes, one, resolve_axis};
use crate::tensor::{DType, Tensor};

/// Inputs: a tensor; its [`Target`]; and what [`Coordinates::Crop`] or [`Coordinates::Placed`] needs.
///
/// The operands have their values in the order of `axes`, so only `axes` changes if the tensor is transposed.
/// [`Interpolation::Nearest`] takes any packed type, and the others `f32` and `f64`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Resize {
    pub(crate) axes: Vec<i64>,
    pub(crate) target: Target,
    pub(crate) coordinates: Coordinates,
    pub(crate) interpolation: Interpolation,
    /// Whether the filter is stretched when shrinking, so that every input counts.
    pub(crate) antialias: bool,
    /// Whether taps beyond the border are dropped, and the others scaled up. Otherwise they read the border.
    pub(crate) excludes_outside: bool,
}

/// What the second input holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    Sizes,
    /// Factors. The sizes are rounded down.
    Scales,
    /// Sizes that the result stays within, with one factor for all axes.
    Within,
    /// Sizes that the result covers, with one factor for all axes.
    Covering,
}

/// Where output `i` lies on the input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Coordinates {
    /// `i / scale`
    Asymmetric,
    /// `(i + 0.5) / scale - 0.5`
    HalfPixel,
    /// Like `HalfPixel`, but a single output lies at 0.
    HalfPixelUnlessSingle,
    /// Like `HalfPixel`, but centred if the size was rounded down.
    HalfPixelSymmetric,
    /// `(i + 0.5) / scale`
    HalfPixelUnshifted,
    /// The first and last outputs lie on the first and last inputs.
    AlignCorners,
    /// TensorFlow's forms of `Asymmetric`, `HalfPixel` and `AlignCorners`. They multiply by a step and don't divide by
    /// a scale, and that rounding decides which neighbour is nearest.
    Stepped { half_pixel: bool, align_corners: bool },
    /// The third input has the starts and then the ends of a region, from 0 to 1. What lies outside gets `fill`.
    Crop { fill: f64 },
    /// The third input has the scales and then the translations. What lies outside is zero.
    Placed,
}

/// What becomes of one axis.
struct Axis {
    index: usize,
    input: usize,
    output: usize,
    scale: f64,
    /// Its two values of the third input.
    region: Option<[f64; 2]>,
}

impl Op for Resize {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let count = self.axes.len();
        let has_region = matches!(self.coordinates, Coordinates::Crop { .. } | Coordinates::Placed);
        let (x, target) = match inputs {
            [x, target] if !has_region => (x, target),
            [x, target, region] if has_region => check_operand(region, 2 * count, "region").map(|()| (x, target))?,
            _ => bail!("{:?} does not go with {} inputs", self.coordinates, inputs.len()),
        };
        check_operand(target, count, if self.target == Target::Scales { "scales" } else { "sizes" })?;
        let accepted =
            if self.is_nearest() { x.dtype.width().is_some() } else { matches!(x.dtype, DType::F32 | DType::F64) };
        ensure!(accepted, "{} can't be resized", x.dtype);
        let Some(mut dims) = x.dims.clone() else { return one(x.form()) };
        let distinct = mark_axes(&self.axes, dims.len())?.iter().filter(|&&marked| marked).count();
        ensure!(distinct == count, "the axes {:?} name one twice", self.axes);
        let old: Dims = self.axes.iter().map(|&axis| x.dim(axis)).collect();
        for ((&axis, old), new) in self.axes.iter().zip(&old).zip(self.sizes(&old, target)?) {
            ensure!(new.known().is_none_or(|size| size >= 0), "axis {axis} can't be resized to {new}");
            ensure!(!(old.is(0) && new.is_at_least(1)), "axis {axis} is empty, so it can't be resized to {new}");
            let axis = resolve_axis(axis, dims.len())?;
            dims[axis] = new;
        }
        one(Fact::new(x.dtype, dims))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let axes = self.changed_axes(inputs, &cx.output_shape(0)?)?;
        let mut x = inputs[0].take();
        let taps: Vec<Taps> = axes.iter().map(|axis| Taps::new(self, axis, x.dtype())).collect::<Result<_>>()?;
        // Two neighbouring axes at a time, from the innermost on.
        let mut rest = axes.len();
        while let Some(last) = rest.checked_sub(1) {
            let is_pair = last > 0 && axes[last - 1].index + 1 == axes[last].index;
            rest = last - usize::from(is_pair);
            let mut shape = x.shape().to_vec();
            axes[rest..=last].iter().for_each(|axis| shape[axis.index] = axis.output);
            let (_, _, channels) = around(&shape, axes[last].index);
            let planes = Planes { y: if is_pair { &taps[rest] } else { &Taps::unit() }, x: &taps[last], channels };
            let mut out = cx.buffer(x.dtype(), &shape)?;
            if self.is_nearest() { planes.pick(cx.team, &x, &mut out) } else { planes.blend(cx.team, &x, &mut out) }?;
            cx.recycle(std::mem::replace(&mut x, out));
        }
        for (axis, taps) in axes.iter().zip(&taps) {
            self.fill_outside(&mut x, axis.index, &taps.outside)?;
        }
        one(x)
    }

    fn handling(&self) -> Handling {
        Handling::Exact
    }
}

impl Resize {
    pub(crate) fn is_nearest(&self) -> bool {
        matches!(self.interpolation, Interpolation::Nearest(_))
    }

    fn sizes(&self, old: &[Dim], target: &Fact) -> Result<Dims> {
        let unknown = Dims::from_elem(Dim::Unknown, old.len());
        Ok(match (self.target, target.value()) {
            (Target::Sizes, _) => target.elements()?.unwrap_or(unknown),
            (_, None) => unknown,
            (Target::Scales, Some(scales)) => {
                let scales = scales.floats()?;
                ensure!(
                    scales.iter().all(|scale| scale.is_finite() && *scale > 0.0),
                    "the scales {scales:?} must be positive"
                );
                old.iter().zip(scales).map(|(size, scale)| scaled(size, scale)).collect()
            }
            (_, Some(sizes)) => match old.iter().map(Dim::size).collect::<Option<Vec<_>>>() {
                Some(old) => {
                    let scale = self.scales(&old, sizes)?.first().copied().unwrap_or(1.0);
                    old.iter().map(|&size| Dim::Known((scale * size as f64).round() as i64)).collect()
                }
                None => unknown,
            },
        })
    }

    fn scales(&self, old: &[usize], target: &Tensor) -> Result<Vec<f64>> {
        let values = target.floats()?;
        let ratios = values.iter().zip(old).map(|(new, &old)| new / old as f64);
        Ok(match self.target {
            Target::Scales => values,
            Target::Sizes => ratios.collect(),
            Target::Within => vec![ratios.fold(f64::INFINITY, f64::min); old.len()],
            Target::Covering => vec![ratios.fold(0.0, f64::max); old.len()],
        })
    }

    /// The axes that don't stay as they are, outermost first.
    fn changed_axes(&self, inputs: &[Tensor], output: &[usize]) -> Result<SmallVec<[Axis; 2]>> {
        let indices: Vec<usize> =
            self.axes.iter().map(|&axis| resolve_axis(axis, output.len())).collect::<Result<_>>()?;
        let old: Vec<usize> = indices.iter().map(|&index| inputs[0].shape()[index]).collect();
        let scales = self.scales(&old, &inputs[1])?;
        let regions = inputs.get(2).map(Tensor::floats).transpose()?;
        let mut axes = SmallVec::<[Axis; 2]>::new();
        for (place, &index) in indices.iter().enumerate() {
            let region = regions.as_ref().map(|regions| [regions[place], regions[old.len() + place]]);
            let axis = Axis { index, input: old[place], output: output[index], scale: scales[place], region };
            let is_whole = region.is_none_or(|region| region == [0.0, 1.0] && self.coordinates != Coordinates::Placed);
            if axis.input != axis.output || axis.scale != 1.0 || !is_whole {
                axes.push(axis);
            }
        }
        axes.sort_by_key(|axis| axis.index);
        Ok(axes)
    }

    fn fill_outside(&self, out: &mut Tensor, axis: usize, outside: &[usize]) -> Result<()> {
        if outside.is_empty() {
            return Ok(());
        }
        let fill = if let Coordinates::Crop { fill } = self.coordinates { fill } else { 0.0 };
        let (_, len, inner) = around(out.shape(), axis);
        let fill = Tensor::scalar(fill).cast(out.dtype())?.bytes().repeat(inner);
        for slab in out.bytes_mut().chunks_mut(len * fill.len()) {
            outside.iter().for_each(|&at| slab[at * fill.len()..][..fill.len()].copy_from_slice(&fill));
        }
        Ok(())
    }
}

fn check_operand(operand: &Fact, len: usize, what: &str) -> Result<()> {
    let fits = operand.dtype.is_real() && operand.len().unify(&len.into()).is_some();
    ensure!(fits, "expected {len} numbers for the {what}, but found {operand}");
    Ok(())
}

/// The product is taken in `f32`, where 10 times 0.7 is 7, as its author meant.
fn scaled(size: &Dim, scale: f64) -> Dim {
    match size.known() {
        _ if scale.fract() == 0.0 => size * scale as i64,
        Some(size) => Dim::Known((size as f32 * scale as f32) as i64),
        None => Dim::Unknown,
    }
}
