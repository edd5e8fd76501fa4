//! Finds the order of axes in which one tensor looks most like another.

use defrost_kernels::Team;

use super::values::unravel;
use crate::error::Result;
use crate::graph::{Context, RunState};
use crate::ops::Transpose;
use crate::tensor::Tensor;

/// Above this rank there are too many orders to try.
const HIGHEST_RANK: usize = 6;
/// How many values are looked at for each order.
const SAMPLES: usize = 256;
/// A prime, so that steps of this length fall on no pattern of the axes.
const STRIDE: u64 = 2_654_435_761;

pub(super) fn transposed(tensor: &Tensor, axes: &[usize]) -> Result<Tensor> {
    Context::new(&Team::new(1), &mut RunState::default()).apply(&Transpose(axes.to_vec()), [tensor.clone()])
}

/// The order of axes that brings `tensor` nearest to `target`, if one gives its shape and it isn't the present one.
pub(super) fn nearest_order(tensor: &Tensor, target: &Tensor) -> Option<Vec<usize>> {
    let shape = tensor.shape();
    let len = tensor.len();
    if shape.len() != target.rank() || shape.len() > HIGHEST_RANK || len == 0 {
        return None;
    }
    let value = |tensor: &Tensor, position: usize| tensor.window(position, &[]).and_then(|one| one.float()).ok();
    let sample = |number: usize| {
        let position = (number as u64 * STRIDE % len as u64) as usize;
        Some((unravel(position, target.shape()), value(target, position)?))
    };
    let orders = orders(shape, target.shape());
    let samples: Vec<_> = (0..SAMPLES.min(len)).filter(|_| orders.len() > 1).filter_map(sample).collect();
    let distance = |axes: &Vec<usize>| -> f64 {
        let stride = |&axis: &usize| shape[axis + 1..].iter().product::<usize>();
        let gap = |(index, wanted): &(Vec<usize>, f64)| {
            let position = axes.iter().map(stride).zip(index).map(|(stride, index)| stride * index).sum();
            value(tensor, position).map(|value| (value - wanted).abs()).filter(|gap| gap.is_finite())
        };
        samples.iter().filter_map(gap).sum()
    };
    let measured = orders.iter().map(|axes| (distance(axes), axes));
    measured.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, axes)| axes.clone()).filter(|axes| !axes.is_sorted())
}

/// Each order of axes that turns one shape into the other, the present one first.
fn orders(from: &[usize], to: &[usize]) -> Vec<Vec<usize>> {
    to.iter().fold(vec![Vec::new()], |starts, &size| {
        let continued = |start: &Vec<usize>| {
            let free = (0..from.len()).filter(|axis| from[*axis] == size && !start.contains(axis));
            // Axes of size 1 can't be told apart.
            let distinct = free.take(if size == 1 { 1 } else { from.len() });
            distinct.map(|axis| [start, &[axis][..]].concat()).collect::<Vec<_>>()
        };
        starts.iter().flat_map(continued).collect()
    })
}
