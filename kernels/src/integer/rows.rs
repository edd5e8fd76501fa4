//! The left operand of a product: a matrix, or the windows of images.

use std::ops::Range;

use super::conv::IntegerImage;
use super::{IntegerMatrix, flip};
use crate::conv::geometry::{Axis, Geometry};
use crate::simd::opaque;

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
            Self::Windows { image, geometry, channels_per_group: channels } => {
                let Geometry { y, x, .. } = geometry;
                let windows = Windows { image, y, x, first_channel: group * channels, channels, signed };
                let mut pixel = rows.start;
                while pixel < rows.end {
                    let column = pixel % x.output;
                    let count = (x.output - column).min(rows.end - pixel);
                    // SAFETY: the caller's promise.
                    unsafe {
                        windows.copy(
                            pixel / x.output,
                            column..column + count,
                            to.add((pixel - rows.start) * stride),
                            stride,
                        );
                    }
                    pixel += count;
                }
            }
        }
    }
}

struct Windows<'a> {
    image: IntegerImage<'a>,
    y: Axis,
    x: Axis,
    first_channel: usize,
    channels: usize,
    /// Whether the copy is to be signed.
    signed: bool,
}

impl Windows<'_> {
    /// Lays out the windows of some outputs of a line, which is numbered across the batch.
    ///
    /// # Safety
    /// See [`Rows::copy`].
    #[inline(always)]
    unsafe fn copy(&self, line: usize, columns: Range<usize>, mut to: *mut u8, stride: usize) {
        let Self { image, y, x, channels, .. } = *self;
        let flip = flip(image.signed != self.signed);
        let pixel_len = image.shape[3];
        let line_len = x.input * pixel_len;
        let bytes = &image.bytes[line / y.output * y.input * line_len..];
        let line = line % y.output;
        // A line of the window is one run of bytes in these columns.
        let runs = if channels == pixel_len && x.dilation == 1 { x.inside() } else { 0..0 };
        let run_len = x.taps * channels;
        // As in a network's first layer, each run is one chunk, which can't reach past the end of the image.
        let are_chunks = run_len <= CHUNK
            && y.inside().contains(&line)
            && bytes.len() >= (y.position(line, y.taps - 1) + 1) * line_len + CHUNK;
        for column in columns {
            let mut writer = Writer { to, flip };
            let is_run = runs.contains(&column);
            // SAFETY: the caller's promise; each tap adds `channels` bytes to the row.
            unsafe {
                if is_run && are_chunks {
                    let first = bytes.as_ptr().add(y.position(line, 0) * line_len + x.position(column, 0) * pixel_len);
                    for tap in 0..y.taps {
                        writer.copy_chunk(first.add(opaque(tap) * y.dilation * line_len), 0);
                        writer.to = writer.to.add(run_len);
                    }
                } else {
                    for tap in 0..y.taps {
                        let down = y.position(line, tap);
                        if down >= y.input {
                            writer.fill(image.zero_point, run_len);
                        } else if is_run {
                            writer.copy(&bytes[down * line_len + x.position(column, 0) * pixel_len..], run_len);
                        } else {
                            self.copy_taps(&bytes[down * line_len..], column, &mut writer);
                        }
                    }
                }
                writer.finish();
            }
            to = to.wrapping_add(stride);
        }
    }

    /// # Safety
    /// A line of a window and a chunk must be writable.
    #[inline(always)]
    unsafe fn copy_taps(&self, line: &[u8], column: usize, writer: &mut Writer) {
        for tap in 0..self.x.taps {
            let across = self.x.position(column, tap);
            // SAFETY: the caller's promise.
            unsafe {
                if across < self.x.input {
                    writer.copy(&line[across * self.image.shape[3] + self.first_channel..], self.channels);
                } else {
                    writer.fill(self.image.zero_point, self.channels);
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
    /// A chunk at this offset must be readable, and writable.
    #[inline(always)]
    unsafe fn copy_chunk(&self, from: *const u8, offset: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            let mut chunk = from.add(offset).cast::<[u8; CHUNK]>().read();
            for byte in &mut chunk {
                *byte ^= self.flip;
            }
            self.to.add(offset).cast::<[u8; CHUNK]>().write(chunk);
        }
    }

    /// # Safety
    /// `len` bytes and a chunk must be writable.
    #[inline(always)]
    unsafe fn copy(&mut self, from: &[u8], len: usize) {
        // SAFETY: the caller's promise. Whole chunks are read only where the slice has them.
        unsafe {
            if from.len() >= len + CHUNK {
                let mut done = 0;
                while done < len {
                    self.copy_chunk(from.as_ptr(), done);
                    done = opaque(done + CHUNK);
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
                done = opaque(done + CHUNK);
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
