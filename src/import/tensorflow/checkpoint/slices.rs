//! Partitioned tensors, which a checkpoint holds as boxes, each under a key of its own.

use std::ops::Range;

use crate::error::{Error, Result, ensure};
use crate::import::tensorflow::proto::TensorSliceProto;
use crate::tensor::Tensor;

/// A range of each axis.
pub(super) type Region = Vec<Range<usize>>;

/// `None` stands for a whole axis, and a pair for a start and a length.
fn region(extents: impl ExactSizeIterator<Item = Option<(i64, i64)>>, shape: &[usize]) -> Result<Region> {
    let misfit = || Error::invalid(format_args!("a slice of it does not lie within its shape, {shape:?}"));
    let range = |(extent, &size): (Option<(i64, i64)>, &usize)| {
        let Some((start, length)) = extent else { return Some(0..size) };
        let start = usize::try_from(start).ok()?;
        let length = usize::try_from(length).ok()?;
        (start + length <= size).then_some(start..start + length)
    };
    let has_rank = extents.len() == shape.len();
    extents.zip(shape).map(range).collect::<Option<Region>>().filter(|_| has_rank).ok_or_else(misfit)
}

pub(super) fn stored_region(slice: &TensorSliceProto, shape: &[usize]) -> Result<Region> {
    region(slice.extent.iter().map(|extent| Some((extent.start, extent.length.filter(|&length| length != -1)?))), shape)
}

/// Reads what a restore operation asks for: nothing for all, or the whole shape and then extents, as in `6 4 0,3:-`.
pub(super) fn requested_region(request: &str, shape: &[usize]) -> Result<Region> {
    let Some((whole, extents)) = request.rsplit_once(' ') else { return region(shape.iter().map(|_| None), shape) };
    let is_same = whole.split(' ').map(|size| size.parse().ok()).eq(shape.iter().copied().map(Some));
    ensure!(is_same, "its shape is {shape:?}, but the graph expects [{whole}]");
    let parse = |text: &str| match text.split_once(',') {
        Some((start, length)) => Some(Some((start.parse().ok()?, length.parse().ok()?))),
        None => (text == "-").then_some(None),
    };
    let extents: Option<Vec<_>> = extents.split(':').map(parse).collect();
    region(extents.ok_or_else(|| Error::invalid(format_args!("{request:?} is no slice")))?.into_iter(), shape)
}

/// The key of one box, in an encoding whose bytes sort as its parts do.
pub(super) fn key(name: &[u8], slice: &TensorSliceProto) -> Vec<u8> {
    let mut key = vec![0];
    for &byte in name {
        key.push(byte);
        key.extend(matches!(byte, 0 | 0xff).then_some(!byte));
    }
    key.extend([0, 1]);
    key.extend(if slice.extent.is_empty() { vec![0] } else { vec![1, slice.extent.len() as u8] });
    for number in slice.extent.iter().flat_map(|extent| [extent.start, extent.length.unwrap_or(-1)]) {
        // As many leading bits as there are bytes are flipped, and seven bits of each byte hold the number.
        let bytes = (64 - (number ^ (number >> 63)).leading_zeros() as usize) / 7 + 1;
        let marked = i128::from(number) ^ (((1 << bytes) - 1) << (7 * bytes));
        key.extend(&marked.to_be_bytes()[16 - bytes..]);
    }
    key
}

pub(super) fn overlap(a: &Region, b: &Region) -> Region {
    a.iter().zip(b).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end)).collect()
}

pub(super) fn sizes(region: &Region) -> Vec<usize> {
    region.iter().map(Range::len).collect()
}

/// Copies what two tensors, which hold these regions of one whole, have in common. It must not be empty.
pub(super) fn copy(from: &Tensor, held: &Region, to: &mut Tensor, wanted: &Region) -> Result<()> {
    let width = from.dtype().width().ok_or_else(|| Error::unsupported("partitioned strings are not supported"))?;
    let common = overlap(held, wanted);
    let row = common.last().map_or(1, Range::len);
    let count = sizes(&common).iter().product();
    let offset = |mut element: usize, region: &Region| {
        let mut offset = 0;
        let mut stride = width;
        for (common, own) in common.iter().zip(region).rev() {
            offset += (common.start + element % common.len() - own.start) * stride;
            element /= common.len();
            stride *= own.len();
        }
        offset..offset + row * width
    };
    let from = from.bytes();
    let to = to.bytes_mut();
    (0..count).step_by(row).for_each(|first| to[offset(first, wanted)].copy_from_slice(&from[offset(first, held)]));
    Ok(())
}
