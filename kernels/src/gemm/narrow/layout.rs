//! How narrow weights lie in memory, and how a kernel reads them as floats.
//!
//! A panel holds [`VECTORS`] vectors' worth of columns, padded with zeros, and is read from its start to its end.
//!
//! - 16-bit floats lie row by row.
//! - Integer codes lie block by block. A block has an `f32` scale for each column; then, unless all are equal, a
//!   `bfloat16` zero point for each; and then its lines. A line has a 32-bit word for each column, with the codes of
//!   consecutive rows from the lowest bits up.

use crate::Level;
use crate::memory::{Buffer, CACHE_LINE, prefetch_near, product};
use crate::simd::Simd;

/// The vectors across a panel, each of which has a sum of its own in flight.
pub(super) const VECTORS: usize = 4;
/// How many bytes ahead of its reading a kernel asks for weights. The processor's own prefetching stops at each page.
pub(super) const PREFETCH_DISTANCE: usize = 2048;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    F16,
    Bf16,
    Codes(Codes),
}

/// Unsigned codes, each of which stands for `(code - zero point) * scale`.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Codes {
    /// 4 or 8.
    pub bits: usize,
    /// The rows in a block: a multiple of those in a line.
    pub block: usize,
    /// `None` if each block has its own.
    pub zero_point: Option<f32>,
    /// Whether the left operand may be rounded to bytes.
    pub may_round_inputs: bool,
}

pub(in crate::gemm) struct NarrowPanels {
    buffer: Buffer,
    pub(super) format: Format,
    pub(in crate::gemm) level: Level,
    pub(in crate::gemm) depth: usize,
    pub(in crate::gemm) columns: usize,
    panel_bytes: usize,
}

impl Format {
    fn panel_bytes(&self, level: Level, depth: usize) -> usize {
        let width = VECTORS * level.lanes();
        match self {
            Self::F16 | Self::Bf16 => product([depth, width, size_of::<u16>()]),
            Self::Codes(codes) => product([depth.div_ceil(codes.block), codes.block_bytes(width)]),
        }
    }

    /// The bytes of all panels of a matrix.
    pub fn bytes_for(&self, level: Level, [depth, columns]: [usize; 2]) -> usize {
        product([columns.div_ceil(VECTORS * level.lanes()), self.panel_bytes(level, depth)])
    }
}

impl Codes {
    /// The bytes before a block's lines, in a panel of this many columns.
    #[inline(always)]
    pub fn header_bytes(&self, width: usize) -> usize {
        width * (size_of::<f32>() + if self.zero_point.is_some() { 0 } else { size_of::<u16>() })
    }

    pub fn block_bytes(&self, width: usize) -> usize {
        self.header_bytes(width) + product([width, self.block, self.bits]) / 8
    }

    /// The scales and the zero points of one vector's columns, from `column` on.
    ///
    /// # Safety
    /// A block of a panel of this width must start at `block`, and have those columns.
    #[inline(always)]
    pub unsafe fn read_header<V: Simd>(&self, block: *const u8, width: usize, column: usize) -> (V, V) {
        let scales = block.cast::<f32>();
        // SAFETY: the caller's promise.
        unsafe {
            let zero_points = match self.zero_point {
                Some(shared) => V::splat(shared),
                None => V::read_bf16(scales.add(width).cast::<u16>().add(column)),
            };
            (V::read(scales.add(column)), zero_points)
        }
    }
}

impl NarrowPanels {
    /// Space for the panels, whose contents are not set.
    pub(super) fn uninitialised(level: Level, format: Format, [depth, columns]: [usize; 2]) -> Self {
        let panel_bytes = format.panel_bytes(level, depth);
        let buffer = Buffer::new(format.bytes_for(level, [depth, columns]) / size_of::<f32>());
        Self { buffer, format, level, depth, columns, panel_bytes }
    }

    /// The columns in a panel.
    #[inline]
    pub(super) fn width(&self) -> usize {
        VECTORS * self.level.lanes()
    }

    #[inline]
    pub(super) fn count(&self) -> usize {
        self.columns.div_ceil(self.width())
    }

    pub(super) fn panel_bytes(&self) -> usize {
        self.panel_bytes
    }

    #[inline]
    pub(super) fn start_of(&self, panel: usize) -> *mut u8 {
        self.buffer.at(0).cast::<u8>().wrapping_add(panel * self.panel_bytes)
    }

    /// Calls an `#[inline(always)]` closure with the number and the values of each row of a panel, in order.
    ///
    /// # Safety
    /// The panel must exist and be filled, and `V` be of its level.
    #[inline(always)]
    pub(super) unsafe fn for_each_row<V: Simd>(&self, panel: usize, visit: impl FnMut(usize, [V; VECTORS])) {
        let start = self.start_of(panel);
        // SAFETY: the caller's promise.
        unsafe {
            match self.format {
                Format::F16 => rows_of_halves::<V, false>(start.cast(), self.depth, visit),
                Format::Bf16 => rows_of_halves::<V, true>(start.cast(), self.depth, visit),
                Format::Codes(codes) if codes.bits == 4 => rows_of_codes::<V, 4>(start, self.depth, codes, visit),
                Format::Codes(codes) => rows_of_codes::<V, 8>(start, self.depth, codes, visit),
            }
        }
    }
}

/// Asks for the lines of cache that lie [`PREFETCH_DISTANCE`] after these bytes.
#[inline(always)]
pub(super) fn prefetch_after(start: *const u8, bytes: usize) {
    for offset in (0..bytes).step_by(CACHE_LINE) {
        prefetch_near(start.wrapping_add(PREFETCH_DISTANCE + offset));
    }
}

#[inline(always)]
unsafe fn rows_of_halves<V: Simd, const IS_BFLOAT: bool>(
    panel: *const u16,
    depth: usize,
    mut visit: impl FnMut(usize, [V; VECTORS]),
) {
    let width = VECTORS * V::LANES;
    for row in 0..depth {
        let from = panel.wrapping_add(row * width);
        prefetch_after(from.cast(), width * size_of::<u16>());
        let mut values = [V::zero(); VECTORS];
        for (vector, value) in values.iter_mut().enumerate() {
            let from = from.wrapping_add(vector * V::LANES);
            // SAFETY: the caller vouches for a panel of this depth.
            *value = unsafe { if IS_BFLOAT { V::read_bf16(from) } else { V::read_f16(from) } };
        }
        visit(row, values);
    }
}

#[inline(always)]
unsafe fn rows_of_codes<V: Simd, const BITS: u32>(
    mut at: *const u8,
    depth: usize,
    codes: Codes,
    mut visit: impl FnMut(usize, [V; VECTORS]),
) {
    let width = VECTORS * V::LANES;
    let rows_in_line = (32 / BITS) as usize;
    // SAFETY: the caller vouches for a panel of this depth, which is a whole number of lines.
    unsafe {
        for first in (0..depth).step_by(codes.block) {
            let mut headers = [(V::zero(), V::zero()); VECTORS];
            for (vector, header) in headers.iter_mut().enumerate() {
                *header = codes.read_header(at, width, vector * V::LANES);
            }
            prefetch_after(at, codes.header_bytes(width));
            at = at.add(codes.header_bytes(width));
            for line in (first..depth.min(first + codes.block)).step_by(rows_in_line) {
                prefetch_after(at, width * size_of::<u32>());
                for row in 0..rows_in_line {
                    let mut values = [V::zero(); VECTORS];
                    for (vector, (value, &(scale, zero_point))) in values.iter_mut().zip(&headers).enumerate() {
                        let words = V::read(at.cast::<f32>().add(vector * V::LANES));
                        *value = (words.bit_field(row as u32 * BITS, BITS) - zero_point) * scale;
                    }
                    visit(line + row, values);
                }
                at = at.add(width * size_of::<u32>());
            }
        }
    }
}
