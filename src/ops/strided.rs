//! Copies between tensors by strides: the one loop behind transposes, slices, broadcasts and tiles.

use defrost_kernels::{Team, transpose};
use smallvec::SmallVec;

use crate::error::Result;
use crate::graph::{Context, Tensors, one};
use crate::tensor::Tensor;

/// The cost of copying one element, in the units of [`Team::tasks_for`].
pub(crate) const COPY_COST: usize = 4;

pub(crate) type Strides = SmallVec<[isize; 6]>;

/// The distance in elements between neighbours along each axis of a row-major tensor.
pub(crate) fn strides_of(shape: &[usize]) -> Strides {
    let mut strides = Strides::from_elem(1, shape.len());
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis] as isize;
    }
    strides
}

/// The sizes before, at and after an axis, each multiplied out.
pub(crate) fn around(shape: &[usize], axis: usize) -> (usize, usize, usize) {
    (shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product())
}

/// An order in which to read a tensor's elements.
#[derive(Clone, Debug)]
pub(crate) struct Walk {
    start: usize,
    /// Size and stride, outermost first, with axes merged where they can be. Never empty.
    axes: SmallVec<[(usize, isize); 6]>,
}

impl Walk {
    /// From element `start` on, along axes that are each a size and a stride.
    pub(crate) fn new(start: usize, axes: impl IntoIterator<Item = (usize, isize)>) -> Self {
        let mut merged = SmallVec::<[(usize, isize); 6]>::new();
        for (size, stride) in axes.into_iter().filter(|&(size, _)| size != 1) {
            match merged.last_mut() {
                Some(outer) if outer.1 == stride * size as isize => *outer = (outer.0 * size, stride),
                _ => merged.push((size, stride)),
            }
        }
        if merged.is_empty() {
            merged.push((1, 1));
        }
        Self { start, axes: merged }
    }

    /// Reads a tensor of shape `from` as one of shape `to`.
    pub(crate) fn broadcast(from: &[usize], to: &[usize]) -> Self {
        let own = from.iter().zip(strides_of(from)).map(|(&size, stride)| if size == 1 { 0 } else { stride });
        Self::new(0, to.iter().copied().zip(std::iter::repeat_n(0, to.len() - from.len()).chain(own)))
    }

    /// The length of the runs of consecutive elements, if the walk goes in such runs.
    pub(crate) fn row_length(&self) -> Option<usize> {
        self.axes.last().filter(|(_, stride)| *stride == 1).map(|&(size, _)| size)
    }

    /// Where the `count` elements from number `first` on lie, if they are consecutive.
    pub(crate) fn run_at(&self, first: usize, count: usize) -> Option<usize> {
        self.row_length().filter(|row| first % row + count <= *row).map(|_| self.position(first))
    }

    /// The position in the source of the walk's element with this number.
    pub(crate) fn position(&self, mut number: usize) -> usize {
        self.axes.iter().rev().fold(self.start, |position, &(size, stride)| {
            let index = number % size;
            number /= size;
            position.wrapping_add_signed(index as isize * stride)
        })
    }

    /// Fills `out` with the walk's elements of `width` bytes from number `first` on.
    pub(crate) fn read(&self, width: usize, source: &[u8], first: usize, out: &mut [u8]) {
        match width {
            1 => self.read_as::<1>(source, first, out),
            2 => self.read_as::<2>(source, first, out),
            4 => self.read_as::<4>(source, first, out),
            8 => self.read_as::<8>(source, first, out),
            _ => self.read_as::<16>(source, first, out),
        }
    }

    fn read_as<const WIDTH: usize>(&self, source: &[u8], first: usize, out: &mut [u8]) {
        let source = source.as_chunks::<WIDTH>().0;
        let mut out = out.as_chunks_mut::<WIDTH>().0;
        let (&(length, step), outer) = self.axes.split_last().expect("a walk has an axis");
        let (rows, row_step) = outer.last().copied().unwrap_or((1, 0));
        let mut row = first / length;
        let mut column = first % length;
        let mut row_start = 0;
        let mut rows_left = 0;
        while !out.is_empty() {
            if rows_left == 0 {
                row_start = self.position(row * length);
                rows_left = rows - row % rows;
            }
            let (run, rest) = out.split_at_mut((length - column).min(out.len()));
            let at = row_start.wrapping_add_signed(column as isize * step);
            match step {
                0 => run.fill(source[at]),
                1 => run.copy_from_slice(&source[at..][..run.len()]),
                _ => (0..).zip(run).for_each(|(index, slot)| *slot = source[at.wrapping_add_signed(index * step)]),
            }
            out = rest;
            column = 0;
            row += 1;
            rows_left -= 1;
            row_start = row_start.wrapping_add_signed(row_step);
        }
    }

    /// The `[batch, rows, columns]` of the source, if the walk goes down the columns of dense matrices that are large
    /// enough for the kernel to pay.
    fn transposed_matrices(&self) -> Option<[usize; 3]> {
        let (outer, &[(columns, 1), (rows, stride)]) = self.axes.split_last_chunk()? else { return None };
        let batch = match *outer {
            [] => 1,
            [(batch, step)] if step == (rows * columns) as isize => batch,
            _ => return None,
        };
        (self.start == 0 && stride == columns as isize && rows * columns >= 16).then_some([batch, rows, columns])
    }

    /// Fills `out` with all of the walk's elements of `source`, on all threads.
    pub(crate) fn copy(&self, team: &Team, source: &Tensor, out: &mut Tensor) {
        let width = source.dtype().width().unwrap_or(1);
        if let Some(shape) = self.transposed_matrices().filter(|_| matches!(width, 1 | 4) && source.len() == out.len())
        {
            return transpose(team, source.bytes(), shape, out.bytes_mut());
        }
        let chunk = team.chunk_len(out.len(), COPY_COST);
        let source = source.bytes();
        team.for_chunks(out.bytes_mut(), chunk * width, |index, out| self.read(width, source, index * chunk, out));
    }

    /// The walk's elements in the given shape: a view if they are consecutive, and else a copy.
    pub(crate) fn collect(&self, cx: &mut Context, source: &Tensor, shape: &[usize]) -> Result<Tensor> {
        let len = shape.iter().product();
        if len > 0
            && let Some(start) = self.run_at(0, len)
        {
            return source.window(start, shape);
        }
        let mut out = cx.buffer(source.dtype(), shape)?;
        self.copy(cx.team, source, &mut out);
        Ok(out)
    }

    /// The walk's elements as the one output of the operator under evaluation.
    pub(crate) fn output(&self, cx: &mut Context, source: &Tensor) -> Result<Tensors> {
        let shape = cx.output_shape(0)?;
        one(self.collect(cx, source, &shape)?)
    }
}
