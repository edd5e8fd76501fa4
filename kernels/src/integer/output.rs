//! What becomes of the sums of an integer product.

use std::ptr::null;

use super::Quantization;
use super::convert::Convert;
use super::pack::MAX_WIDTH;
use super::quantize::Rounding;
use crate::activation::{Block, activate_block};
use crate::epilogue::Target;
use crate::memory::product;
use crate::simd::{Simd, unrolled};
use crate::{Activation, Epilogue};

/// Turns each sum into the float `(sum + offset) * (whole * column)`.
#[derive(Clone, Copy, Debug)]
pub struct Scaling<'a> {
    /// A number to add to each column's sums.
    pub offsets: Option<&'a [i32]>,
    /// The factor of all sums.
    pub whole: f32,
    /// A factor for each column.
    pub columns: Option<&'a [f32]>,
}

/// Turns each scaled sum into the byte nearest to `clamp(sum + bias)`.
#[derive(Clone, Copy, Debug)]
pub struct Requantization<'a> {
    /// One value for each column.
    pub bias: Option<&'a [f32]>,
    /// The least and the greatest value, which may be infinite.
    pub limits: [f32; 2],
    /// That of the result. Its scale must be positive, and is divided into the other factors beforehand.
    pub quantization: Quantization,
}

/// Where the results of an integer product go, and in which form. Rows have no gaps between them.
#[derive(Debug)]
pub enum IntegerOutput<'a> {
    /// The sums as they are.
    Sums(&'a mut [i32]),
    /// `epilogue(scaling(sum))`
    Floats(Scaling<'a>, Epilogue<'a>, &'a mut [f32]),
    /// `requantization(scaling(sum))`
    Bytes(Scaling<'a>, Requantization<'a>, &'a mut [u8]),
}

/// An output whose lengths have been checked, for tasks that write disjoint parts of it.
#[derive(Clone, Copy)]
pub(super) struct Sink<'a> {
    form: Form,
    scaling: Scaling<'a>,
    bias: Option<&'a [f32]>,
    /// The first element, of the form's type.
    out: *mut u8,
    columns: usize,
}

// SAFETY: whoever writes through its pointer argues that the parts are disjoint, and all else is only read.
unsafe impl Sync for Sink<'_> {}

#[derive(Clone, Copy)]
enum Form {
    Sums,
    /// An absent residual is null.
    Floats {
        residual: *const f32,
        activation: Activation,
    },
    Bytes {
        scale: f32,
        rounding: Rounding,
    },
}

impl<'a> Sink<'a> {
    pub fn new(output: IntegerOutput<'a>, [rows, columns]: [usize; 2]) -> Self {
        let unscaled = Scaling { offsets: None, whole: 1.0, columns: None };
        let (len, sink) = match output {
            IntegerOutput::Sums(out) => (
                out.len(),
                Self { form: Form::Sums, scaling: unscaled, bias: None, out: out.as_mut_ptr().cast(), columns },
            ),
            IntegerOutput::Floats(scaling, epilogue, out) => {
                assert!(epilogue.steps.is_none(), "products of bytes take no steps");
                let Target { residual, activation, .. } = Target::new(out, columns, [rows, columns], epilogue);
                let form = Form::Floats { residual, activation };
                (out.len(), Self { form, scaling, bias: epilogue.bias, out: out.as_mut_ptr().cast(), columns })
            }
            IntegerOutput::Bytes(scaling, Requantization { bias, limits, quantization }, out) => {
                let form = Form::Bytes { scale: quantization.scale, rounding: Rounding::within(quantization, limits) };
                (out.len(), Self { form, scaling, bias, out: out.as_mut_ptr(), columns })
            }
        };
        assert_eq!(len, product([rows, columns]), "the output has the wrong length");
        let Scaling { offsets, columns: scales, .. } = sink.scaling;
        let lengths = [offsets.map(<[i32]>::len), scales.map(<[f32]>::len), sink.bias.map(<[f32]>::len)];
        assert!(lengths.into_iter().flatten().all(|len| len == columns), "the scaling has the wrong length");
        sink
    }

    /// The part of the output in up to [`MAX_WIDTH`] columns.
    #[inline(always)]
    pub fn strip<V: Simd>(&self, first: usize, count: usize) -> Strip {
        assert!(count <= MAX_WIDTH && first + count <= self.columns);
        let mut strip = Strip {
            offsets: [0; MAX_WIDTH],
            scales: [0.0; MAX_WIDTH],
            biases: [0.0; MAX_WIDTH],
            form: self.form,
            out: self.out,
            stride: self.columns,
            first,
            count,
        };
        for column in (0..count).step_by(V::LANES) {
            let mut scale = V::splat(self.scaling.whole);
            if let Some(scales) = self.scaling.columns {
                scale = scale * V::load_partial(&scales[first + column..]);
            }
            let mut bias = V::splat(-0.0);
            if let Some(biases) = self.bias {
                bias = V::load_partial(&biases[first + column..]);
            }
            if let Form::Bytes { scale: step, .. } = self.form {
                scale = scale / V::splat(step);
                bias = bias / V::splat(step);
            }
            scale.store(&mut strip.scales[column..]);
            bias.store(&mut strip.biases[column..]);
        }
        if let Some(offsets) = self.scaling.offsets {
            strip.offsets[..count].copy_from_slice(&offsets[first..][..count]);
        }
        strip
    }
}

/// A few columns of the output, with their terms padded to the widest panel.
#[repr(C, align(64))]
pub(super) struct Strip {
    /// What the sums must start from.
    pub offsets: [i32; MAX_WIDTH],
    scales: [f32; MAX_WIDTH],
    biases: [f32; MAX_WIDTH],
    form: Form,
    out: *mut u8,
    stride: usize,
    first: usize,
    count: usize,
}

/// Finished sums in a kernel's own memory, which may be overwritten.
#[derive(Clone, Copy)]
pub(super) struct Sums {
    pub start: *mut f32,
    pub rows: usize,
    /// The length of a row: whole pairs of vectors, and no less than the strip's.
    pub width: usize,
    /// Whether the bits are those of `i32` values, and not of floats that hold whole numbers.
    pub are_integers: bool,
}

impl Sums {
    /// # Safety
    /// The row and the vector's columns must exist.
    #[inline(always)]
    unsafe fn floats<V: Convert>(&self, row: usize, column: usize) -> V {
        // SAFETY: the caller's promise.
        let bits = unsafe { V::read(self.start.add(row * self.width + column)) };
        if self.are_integers { bits.integers_to_floats() } else { bits }
    }

    /// A pair of vectors in steps of the result's scale.
    ///
    /// # Safety
    /// The row and the columns must exist.
    #[inline(always)]
    unsafe fn steps<V: Convert>(&self, row: usize, column: usize, [scales, biases]: [[V; 2]; 2]) -> [V; 2] {
        // SAFETY: the caller's promise.
        let [low, high] = unsafe { [self.floats::<V>(row, column), self.floats::<V>(row, column + V::LANES)] };
        [low.mul_add(scales[0], biases[0]), high.mul_add(scales[1], biases[1])]
    }
}

impl Strip {
    /// Whether [`Self::write_registers`] can write rows of this many sums.
    #[inline(always)]
    pub fn takes_registers(&self, width: usize) -> bool {
        matches!(self.form, Form::Bytes { .. }) && self.count == width
    }

    /// Like [`Self::write`], for sums that need never go to memory. Each row is some pairs of vectors.
    ///
    /// # Safety
    /// As there, and [`Self::takes_registers`] must hold for the rows.
    #[inline(always)]
    pub unsafe fn write_registers<V: Convert, Row: Copy, const ROWS: usize>(
        &self,
        mut rows: [Row; ROWS],
        are_integers: bool,
        first_row: usize,
    ) {
        let Self { form: Form::Bytes { rounding, .. }, out, stride, first, .. } = *self else { return };
        let sums = Sums { start: rows.as_mut_ptr().cast(), rows: ROWS, width: size_of::<Row>() / 4, are_integers };
        for pair in 0..sums.width / (2 * V::LANES) {
            let column = pair * 2 * V::LANES;
            let terms = self.terms::<V>(column);
            let mut to = out.wrapping_add(first_row * stride + first + column);
            unrolled(
                ROWS,
                #[inline(always)]
                |row| {
                    // SAFETY: the caller's promise.
                    unsafe { rounding.write(sums.steps(row, column, terms), to, 2 * V::LANES) };
                    to = to.wrapping_add(stride);
                },
            );
        }
    }

    /// The scales and the biases of a pair of vectors.
    #[inline(always)]
    fn terms<V: Simd>(&self, column: usize) -> [[V; 2]; 2] {
        [
            [V::load(&self.scales[column..]), V::load(&self.scales[column + V::LANES..])],
            [V::load(&self.biases[column..]), V::load(&self.biases[column + V::LANES..])],
        ]
    }

    /// Finishes the sums, and writes them from `first_row` on.
    ///
    /// # Safety
    /// The sums must be initialised. The output must have these rows, and no other thread may use the strip's part.
    #[inline(always)]
    pub unsafe fn write<V: Convert>(&self, sums: Sums, first_row: usize) {
        let at = first_row * self.stride + self.first;
        // SAFETY: the caller's promise; the output's elements and the residual have the form's type.
        unsafe {
            match self.form {
                Form::Bytes { rounding, .. } => self.write_bytes::<V>(sums, rounding, self.out.add(at)),
                Form::Floats { residual, activation } => {
                    let residual = if residual.is_null() { null() } else { residual.add(at) };
                    self.write_floats::<V>(sums, residual, activation, self.out.cast::<f32>().add(at));
                }
                Form::Sums => {
                    if !sums.are_integers {
                        for sum in std::slice::from_raw_parts_mut(sums.start, sums.rows * sums.width) {
                            *sum = f32::from_bits(*sum as i32 as u32);
                        }
                    }
                    self.copy::<V>(sums, self.out.cast::<f32>().add(at));
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn write_bytes<V: Convert>(&self, sums: Sums, rounding: Rounding, out: *mut u8) {
        let Self { count, stride, .. } = *self;
        for column in (0..sums.width).step_by(2 * V::LANES).take_while(|&column| column < count) {
            let terms = self.terms::<V>(column);
            for row in 0..sums.rows {
                // SAFETY: see `write`; no access to the output passes `count`.
                unsafe {
                    rounding.write(sums.steps(row, column, terms), out.add(row * stride + column), count - column)
                };
            }
        }
    }

    #[inline(always)]
    unsafe fn write_floats<V: Convert>(&self, sums: Sums, residual: *const f32, activation: Activation, out: *mut f32) {
        let Self { count, stride, .. } = *self;
        let is_activated = activation != Activation::Identity;
        // SAFETY: see `write`; no access to the output or the residual passes `count`.
        unsafe {
            for column in (0..sums.width).step_by(V::LANES).take_while(|&column| column < count) {
                let scale = V::load(&self.scales[column..]);
                let bias = V::load(&self.biases[column..]);
                for row in 0..sums.rows {
                    // Not fused: the next layer's quantisation would magnify any difference from the plain steps.
                    let mut value = sums.floats::<V>(row, column) * scale + bias;
                    if !residual.is_null() {
                        value = value + V::read_up_to(residual.add(row * stride + column), count - column);
                    }
                    match is_activated {
                        true => value.write(sums.start.add(row * sums.width + column)),
                        false => value.write_up_to(out.add(row * stride + column), count - column),
                    }
                }
            }
            if is_activated {
                activate_block::<V>(activation, Block::row(sums.start, sums.start, sums.rows * sums.width));
                self.copy::<V>(sums, out);
            }
        }
    }

    /// Writes the bits as they are.
    #[inline(always)]
    unsafe fn copy<V: Simd>(&self, sums: Sums, out: *mut f32) {
        let Self { count, stride, .. } = *self;
        for row in 0..sums.rows {
            for column in (0..sums.width).step_by(V::LANES).take_while(|&column| column < count) {
                // SAFETY: see `write`; no access to the output passes `count`.
                unsafe {
                    let bits = V::read(sums.start.add(row * sums.width + column));
                    bits.write_up_to(out.add(row * stride + column), count - column);
                }
            }
        }
    }
}
