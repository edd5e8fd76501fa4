//! Reading images between their pixels, at any points.

use smallvec::SmallVec;

use super::Interpolation;
use crate::error::{Error, Result, ensure};
use crate::graph::{Context, Fact, Facts, Op, Tensors, exactly, one};
use crate::tensor::{Real, Tensor, dispatch};

/// A point reads up to 4 taps along each axis, so the work grows fast with their number.
const MOST_AXES: usize = 6;

/// Inputs: images `[batch, space.., channels]`; points `[sets, any.., axes]`, in pixels and in the order of the spatial
/// axes; for each set, the number of its image; and a fill value. Gives `[sets, any.., channels]`.
///
/// A point with a coordinate that is NaN gets the fill value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Interpolate {
    pub(crate) interpolation: Interpolation,
    pub(crate) border: Border,
}

/// What a tap outside the image reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Border {
    Fill,
    Edge,
    /// The image mirrored about its outermost pixels.
    Reflect,
    /// The image mirrored about its outline.
    Symmetric,
}

/// A pixel, or `None` for the fill value, and its weight.
type Tap = (Option<usize>, f64);

impl Op for Interpolate {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x, points, images, fill] = exactly(inputs)?;
        ensure!(x.dtype.is_float() && points.dtype.is_float(), "expected floats, but found {x} and {points}");
        ensure!(fill.dtype.is_real() && fill.len().size().is_none_or(|len| len == 1), "{fill} is not one fill value");
        let Some(mut dims) = points.dims.clone() else { return one(Fact::any(x.dtype)) };
        let axes = points.dim(-1).size().or(x.rank().map(|rank| rank.saturating_sub(2)));
        let fits =
            axes.is_none_or(|axes| (1..=MOST_AXES).contains(&axes) && x.rank().is_none_or(|rank| rank == axes + 2));
        ensure!(fits && dims.len() >= 2, "{points} are not points in the images {x}");
        check_image_numbers(images, points)?;
        *dims.last_mut().expect("it has two axes") = x.dim(-1);
        one(Fact::new(x.dtype, dims))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let [x, points, images, fill] = exactly(inputs)?;
        let images = image_numbers(images, x)?;
        let points = points.cast(x.dtype())?;
        dispatch!(Float, x.dtype(), T => self.run::<T>(cx, x, points.values(), &images, fill.float()?))
    }
}

impl Interpolate {
    fn run<T: Real>(self, cx: &mut Context, x: &Tensor, points: &[T], images: &[usize], fill: f64) -> Result<Tensors> {
        let space = &x.shape()[1..x.rank() - 1];
        let channels = x.shape()[x.rank() - 1];
        let mut out = cx.output(0)?;
        let values = x.values::<T>();
        let set_len = out.len() / channels / images.len();
        let count = cx.team.chunk_len(out.len() / channels, 400 + 16 * channels);
        cx.team.for_chunks(out.values_mut::<T>(), count * channels, |chunk, out| {
            let mut taps = Vec::new();
            out.fill(T::ZERO);
            for (point, out) in (chunk * count..).zip(out.chunks_mut(channels)) {
                taps.clear();
                taps.push((Some(images[point / set_len]), 1.0));
                for (&size, at) in space.iter().zip(&points[point * space.len()..]) {
                    spread(&mut taps, &self.axis_taps(at.to_f64(), size), size);
                }
                for &(pixel, weight) in &taps {
                    match pixel {
                        Some(pixel) => add_weighted(out, weight, &values[pixel * channels..]),
                        None => out.iter_mut().for_each(|sum| *sum = sum.plus(T::from_f64(weight * fill))),
                    }
                }
            }
        });
        one(out)
    }

    fn axis_taps(self, at: f64, size: usize) -> SmallVec<[Tap; 4]> {
        if at.is_nan() || size == 0 {
            return SmallVec::from_elem((None, 1.0), 1);
        }
        let at = at.clamp(i32::MIN.into(), u32::MAX.into());
        if let Interpolation::Nearest(rounding) = self.interpolation {
            return SmallVec::from_elem((self.border.resolve(rounding.apply(at, 1.0) as i64, size), 1.0), 1);
        }
        let radius = self.interpolation.radius().ceil() as i64;
        let below = at.floor() as i64;
        let tap = |tap: i64| (self.border.resolve(tap, size), self.interpolation.weight(tap as f64 - at));
        (below + 1 - radius..=below + radius).map(tap).filter(|&(_, weight)| weight != 0.0).collect()
    }
}

/// Replaces each tap by its products with those along one more axis.
fn spread(taps: &mut Vec<Tap>, along: &[Tap], size: usize) {
    let earlier = taps.len();
    for index in 0..earlier {
        let (outer, share) = taps[index];
        taps.extend(along.iter().map(|&(own, weight)| (outer.zip(own).map(|(a, b)| a * size + b), share * weight)));
    }
    taps.drain(..earlier);
}

impl Border {
    fn resolve(self, tap: i64, size: usize) -> Option<usize> {
        let last = size as i64 - 1;
        let mirrored = |period: i64, turn: i64| tap.rem_euclid(period).min(turn - tap.rem_euclid(period));
        let inside = match self {
            _ if (0..=last).contains(&tap) => tap,
            Self::Fill => return None,
            Self::Reflect if last > 0 => mirrored(2 * last, 2 * last),
            Self::Edge | Self::Reflect => tap.clamp(0, last),
            Self::Symmetric => mirrored(2 * last + 2, 2 * last + 1),
        };
        Some(inside as usize)
    }
}

pub(super) fn add_weighted<T: Real>(sums: &mut [T], weight: f64, values: &[T]) {
    let weight = T::from_f64(weight);
    sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum = sum.plus(weight.times(value)));
}

/// Checks that there is the number of an image for each entry along the first axis of `owners`.
pub(super) fn check_image_numbers(numbers: &Fact, owners: &Fact) -> Result<()> {
    let fits = numbers.dtype.is_integer() && numbers.len().unify(&owners.dim(0)).is_some();
    ensure!(fits, "expected the numbers of {} images, but found {numbers}", owners.dim(0));
    Ok(())
}

pub(super) fn image_numbers(numbers: &Tensor, images: &Tensor) -> Result<Vec<usize>> {
    let batch = images.shape()[0];
    let check = |number: i64| {
        let found = usize::try_from(number).ok().filter(|&number| number < batch);
        found.ok_or_else(|| Error::invalid(format_args!("there is no image {number} in a batch of {batch}")))
    };
    numbers.ints()?.into_iter().map(check).collect()
}
