//! The left operand of a product: a matrix, or the windows of images.

use std::ops::Range;

use super::conv::IntegerImage;
use super::{IntegerMatrix, flip};
use crate::conv::geometry::Geometry;

/// How many bytes are copied at a time.
const CHUNK: usize = 32;
/// How far a copy may write past its last row.
pub(super) const SLACK: usize = CHUNK;

#[derive(Clone, Copy)]
pub(super) enum Rows<'a> {
    Matrix(IntegerMatrix<'a>),
    /// A row for each window, which holds one group's channels of each tap. The padding is the zero point.
    Windows {
        image: IntegerImage<'a>,
        geometry: Geometry,
        channels_per_group: usize,
    },
}

impl<'a> Rows<'a> {
    pub fn count(&self) -> usize {
        match self {
            Self::Matrix(matrix) => matrix.shape[0],
            Self::Windows { geometry, .. } => geometry.output_pixels(),
        }
    }

    pub fn is_matrix(&self) -> bool {
        matches!(self, Self::Matrix(_))
    }

    pub fn has_several_zero_points(&self) -> bool {
        matches!(self, Self::Matrix(matrix) if matrix.zero_points.len() > 1)
    }

    #[inline(always)]
    pub fn unsigned_zero_point(&self, row: usize) -> u8 {
        match self {
            Self::Matrix(matrix) => matrix.zero_point(row) ^ matrix.flip_to(false),
            Self::Windows { image, .. } => image.zero_point ^ flip(image.signed),
        }
    }

    /// The rows, if they lie in memory one after the other and have this sign.
    pub fn in_place(&self, signed: bool) -> Option<&'a [u8]> {
        match self {
            Self::Matrix(matrix) if matrix.signed == signed => Some(matrix.bytes),
            _ => None,
        }
    }

    /// Lays out some rows as signed or unsigned bytes. What fills a row up to `stride` is arbitrary, but initialised.
    ///
    /// # Safety
    /// `stride` must be a row's length, rounded up to a multiple of 4. That many bytes for each row must be writable,
    /// and [`SLACK`] more.
    #[inline(always)]
    pub unsafe fn copy(&self, rows: Range<usize>, group: usize, signed: bool, to: *mut u8, stride: usize) {
        match *self {
            Self::Matrix(matrix) => {
                let depth = matrix.shape[1];
                for (index, row) in rows.enumerate() {
                    let mut writer = Writer { to: to.wrapping_add(index * stride), flip: matrix.flip_to(signed) };
                    // SAFETY: the caller's promise.
                    unsafe {
                        writer.copy(&matrix.bytes[row * depth..], depth);
                        writer.finish();
                    }
                }
            }
            Self::Windows { image, geometry: Geometry { y, x, .. }, channels_per_group: channels } => {
                let pixel_len = image.shape[3];
                let inside = if channels == pixel_len && x.dilation == 1 { x.inside() } else { 0..0 };
                let mut column = rows.start % x.output;
                let mut line = rows.start / x.output % y.output;
                let mut item = rows.start / x.output / y.output;
                for index in 0..rows.len() {
                    let mut writer = Writer { to: to.wrapping_add(index * stride), flip: flip(image.signed != signed) };
                    let is_one_run = inside.contains(&column);
                    // SAFETY: the caller's promise; each tap adds `channels` bytes to the row.
                    unsafe {
                        for tap in 0..y.taps {
                            let down = y.position(line, tap);
                            if down >= y.input {
                                writer.fill(image.zero_point, x.taps * channels);
                                continue;
                            }
                            let first = (item * y.input + down) * x.input;
                            if is_one_run {
                                let start = (first + x.position(column, 0)) * pixel_len;
                                writer.copy(&image.bytes[start..], x.taps * channels);
                                continue;
                            }
                            for tap in 0..x.taps {
                                let across = x.position(column, tap);
                                if across < x.input {
                                    writer.copy(
                                        &image.bytes[(first + across) * pixel_len + group * channels..],
                                        channels,
                                    );
                                } else {
                                    writer.fill(image.zero_point, channels);
                                }
                            }
                        }
                        writer.finish();
                    }
                    column += 1;
                    if column == x.output {
                        column = 0;
                        line += 1;
                        if line == y.output {
                            line = 0;
                            item += 1;
                        }
                    }
                }
            }
        }
    }
}

/// Appends to a row in whole chunks. What it writes too much is overwritten by the next run, or lands in the slack.
struct Writer {
    to: *mut u8,
    flip: u8,
}

impl Writer {
    /// # Safety
    /// `len` bytes and a chunk must be writable.
    #[inline(always)]
    unsafe fn copy(&mut self, from: &[u8], len: usize) {
        // SAFETY: the caller's promise. Whole chunks are read only where the slice has them.
        unsafe {
            if from.len() >= len + CHUNK {
                let mut done = 0;
                while done < len {
                    let mut chunk = from.as_ptr().add(done).cast::<[u8; CHUNK]>().read();
                    for byte in &mut chunk {
                        *byte ^= self.flip;
                    }
                    self.to.add(done).cast::<[u8; CHUNK]>().write(chunk);
                    done = crate::simd::opaque(done + CHUNK);
                }
            } else {
                for (index, byte) in from[..len].iter().enumerate() {
                    self.to.add(index).write(byte ^ self.flip);
                }
            }
            self.to = self.to.add(len);
        }
    }

    /// # Safety
    /// `len` bytes and a chunk must be writable.
    #[inline(always)]
    unsafe fn fill(&mut self, byte: u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            let mut done = 0;
            while done < len {
                self.to.add(done).cast::<[u8; CHUNK]>().write([byte ^ self.flip; CHUNK]);
                done = crate::simd::opaque(done + CHUNK);
            }
            self.to = self.to.add(len);
        }
    }

    /// Initialises the rest of the last step.
    ///
    /// # Safety
    /// Four bytes must be writable.
    #[inline(always)]
    unsafe fn finish(self) {
        // SAFETY: the caller's promise.
        unsafe { self.to.cast::<[u8; 4]>().write([0; 4]) }
    }
}
