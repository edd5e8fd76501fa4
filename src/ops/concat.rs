//! Joining tensors along an axis, and parting them again.

use super::strided::{COPY_COST, Walk, around};
use crate::error::{Error, Result, ensure};
use crate::graph::{Context, Dim, Fact, Facts, Handling, Op, Tensors, common_dtype, exactly, one, resolve_axis};
use crate::tensor::Tensor;

/// Rows of up to this many bytes are too short for a call to copy each piece.
const NARROW_ROW: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Concat {
    pub(crate) axis: i64,
}

impl Op for Concat {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let dtype = common_dtype(inputs, 0)?;
        let Some((first, mut dims)) = inputs.iter().find_map(|fact| Some((fact, fact.dims.clone()?))) else {
            return one(Fact::any(dtype));
        };
        let axis = resolve_axis(self.axis, dims.len())?;
        dims[axis] = Dim::Known(0);
        for (index, input) in inputs.iter().enumerate() {
            let misfit = || Error::invalid(format_args!("input {index}, {input}, can't join {first} on axis {axis}"));
            let sizes = input.dims_of_rank(dims.len(), "").map_err(|_| misfit())?;
            for (at, (dim, size)) in dims.iter_mut().zip(&sizes).enumerate() {
                *dim = if at == axis { &*dim + size } else { dim.unify(size).ok_or_else(misfit)? };
            }
        }
        one(Fact::new(dtype, dims))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let shape = cx.output_shape(0)?;
        let (rows, ..) = around(&shape, resolve_axis(self.axis, shape.len())?);
        if rows == 1
            && let Some(extended) = inputs[0].extended(&inputs[1..], &shape)
        {
            return one(extended);
        }
        let mut out = cx.buffer(inputs[0].dtype(), &shape)?;
        let parts: Vec<&[u8]> = inputs.iter().map(Tensor::bytes).filter(|part| !part.is_empty()).collect();
        let chunk = cx.team.chunk_len(out.bytes().len(), COPY_COST / 4);
        let row_bytes = out.bytes().len() / rows;
        if row_bytes <= NARROW_ROW {
            let chunk = chunk.next_multiple_of(row_bytes).min(row_bytes << 10);
            cx.team.for_chunks(out.bytes_mut(), chunk, |index, out| {
                fill_columns(&parts, rows, row_bytes, index * chunk / row_bytes, out)
            });
        } else {
            cx.team.for_chunks(out.bytes_mut(), chunk, |index, out| {
                interleave(&parts, rows, row_bytes, index * chunk, out)
            });
        }
        one(out)
    }

    fn handling(&self) -> Handling {
        Handling::Movement(|_| true)
    }

    fn checks_only_shapes(&self) -> bool {
        true
    }
}

/// Writes whole rows of the result from `first_row` on, one part after the other.
fn fill_columns(parts: &[&[u8]], rows: usize, row_bytes: usize, first_row: usize, out: &mut [u8]) {
    let mut column = 0;
    for part in parts {
        let width = part.len() / rows;
        let pairs = out.chunks_exact_mut(row_bytes).zip(part[first_row * width..].chunks_exact(width));
        match width {
            4 => pairs.for_each(|(row, piece)| row[column..][..4].copy_from_slice(&piece[..4])),
            8 => pairs.for_each(|(row, piece)| row[column..][..8].copy_from_slice(&piece[..8])),
            _ => pairs.for_each(|(row, piece)| row[column..][..width].copy_from_slice(piece)),
        }
        column += width;
    }
}

/// Writes the bytes from `first` on of the result, each of whose rows is one row of every part.
fn interleave(parts: &[&[u8]], rows: usize, row_bytes: usize, first: usize, mut out: &mut [u8]) {
    let widths: Vec<usize> = parts.iter().map(|part| part.len() / rows).collect();
    let mut skip = first % row_bytes;
    for row in first / row_bytes..rows {
        for (part, &width) in parts.iter().zip(&widths) {
            let skipped = skip.min(width);
            skip -= skipped;
            let (piece, rest) = out.split_at_mut((width - skipped).min(out.len()));
            piece.copy_from_slice(&part[row * width + skipped..][..piece.len()]);
            if rest.is_empty() {
                return;
            }
            out = rest;
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Split {
    pub(crate) axis: i64,
    pub(crate) parts: Parts,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Parts {
    /// This many parts of one size.
    Equal(usize),
    /// This many parts, with their size rounded up and the last ones smaller.
    Uneven(usize),
    /// Parts of these sizes, of which one may be -1 for "the rest".
    Sizes(Vec<i64>),
}

impl Parts {
    fn sizes(&self, whole: &Dim) -> Result<Vec<Dim>> {
        let sizes = match (self, whole.size()) {
            (&Self::Uneven(count), Some(whole)) if count > 0 => {
                let size = whole.div_ceil(count);
                (0..count).map(|index| whole.saturating_sub(index * size).min(size).into()).collect()
            }
            (&Self::Equal(count), Some(whole)) if count > 0 => vec![(whole / count).into(); count],
            (&(Self::Equal(count) | Self::Uneven(count)), _) => vec![whole.div_exact(&count.into()); count],
            (Self::Sizes(sizes), _) => {
                let rest = sizes.iter().filter(|&&size| size != -1).fold(whole.clone(), |rest, &size| rest - size);
                sizes.iter().map(|&size| if size == -1 { rest.clone() } else { size.into() }).collect()
            }
        };
        let total = sizes.iter().fold(Dim::Known(0), |total, size| total + size);
        let fits = whole.known().is_none() || total == *whole;
        let is_negative = sizes.iter().filter_map(Dim::known).any(|size| size < 0);
        ensure!(fits && !is_negative, "an axis of size {whole} can't be split into {self}");
        Ok(sizes)
    }
}

impl std::fmt::Display for Parts {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Equal(count) => write!(f, "{count} equal parts"),
            Self::Uneven(count) => write!(f, "{count} parts"),
            Self::Sizes(sizes) => write!(f, "parts of {sizes:?}"),
        }
    }
}

impl Op for Split {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        let axis = x.rank().map(|rank| resolve_axis(self.axis, rank)).transpose()?;
        let part = |size| {
            let mut fact = x.form();
            if let Some((dims, axis)) = fact.dims.as_mut().zip(axis) {
                dims[axis] = size;
            }
            fact
        };
        Ok(self.parts.sizes(&x.dim(self.axis))?.into_iter().map(part).collect())
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let x = &inputs[0];
        let axis = resolve_axis(self.axis, x.rank())?;
        let (outer, whole, inner) = around(x.shape(), axis);
        let mut start = 0;
        let part = |index| {
            let shape = cx.output_shape(index)?;
            let walk = Walk::new(start, [(outer, (whole * inner) as isize), (shape[axis] * inner, 1)]);
            start += shape[axis] * inner;
            walk.collect(cx, x, &shape)
        };
        let count = match &self.parts {
            Parts::Equal(count) | Parts::Uneven(count) => *count,
            Parts::Sizes(sizes) => sizes.len(),
        };
        (0..count).map(part).collect()
    }

    fn handling(&self) -> Handling {
        Handling::Movement(|_| true)
    }

    fn checks_only_shapes(&self) -> bool {
        true
    }
}
