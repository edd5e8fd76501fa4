//! Narrow weights as they lie in a file, and their way into panels.

use super::layout::{Codes, Format, NarrowPanels};
use crate::gemm::split::part;
use crate::memory::{product, span};
use crate::{Level, Team};

/// Weights of fewer than 32 bits, at any alignment. Shapes are `[depth, columns]`.
#[derive(Clone, Copy, Debug)]
pub struct NarrowMatrix<'a> {
    /// Little-endian values.
    pub bytes: &'a [u8],
    /// The rows and the columns.
    pub shape: [usize; 2],
    /// The values between neighbours along each axis.
    pub strides: [usize; 2],
    /// What the values are.
    pub encoding: Encoding<'a>,
}

/// The kinds of narrow weights.
#[derive(Clone, Copy, Debug)]
pub enum Encoding<'a> {
    /// IEEE's 16-bit floats.
    F16,
    /// The upper halves of `f32` values.
    Bf16,
    /// Integers, each of which stands for `(code - zero point) * scale`.
    Blocks(Blocks<'a>),
}

/// Integer codes, of which each run of `len` down a column has a scale and a zero point.
#[derive(Clone, Copy, Debug)]
pub struct Blocks<'a> {
    /// The bits that a code needs: 4 or 8.
    pub bits: usize,
    /// Whether two codes of 4 bits share a byte, the earlier in the lower half. They must then be unsigned, and each
    /// column must be contiguous and start a byte.
    pub is_packed: bool,
    /// Whether the codes are signed.
    pub signed: bool,
    /// The rows in a block. The last may have fewer.
    pub len: usize,
    /// One for each block of each column.
    pub scales: &'a [f32],
    /// Laid out like the scales, or one for all.
    pub zero_points: &'a [f32],
    /// The scales between neighbouring blocks, and between neighbouring columns.
    pub strides: [usize; 2],
    /// Whether products may round their left operand to 8 bits, with a scale for each 32 values.
    pub may_round_inputs: bool,
}

impl Blocks<'_> {
    /// Whether the kernels take a matrix of this depth in blocks of this length. Both must be whole lines.
    pub fn can_pack(depth: usize, len: usize) -> bool {
        len > 0 && depth.is_multiple_of(8) && len.is_multiple_of(8) && len <= depth.next_multiple_of(256)
    }

    /// Whether the kernels take this zero point, as they do any that a code could be.
    pub fn takes_zero_point(zero_point: f32) -> bool {
        zero_point.fract() == 0.0 && (-128.0..=255.0).contains(&zero_point)
    }

    /// What is added to codes and zero points to make them unsigned.
    fn shift(&self) -> u8 {
        if self.signed { 1 << (self.bits - 1) } else { 0 }
    }

    fn format(&self) -> Codes {
        let first = self.zero_points.first().copied().unwrap_or_default();
        let are_equal = self.zero_points.iter().all(|&zero_point| zero_point == first);
        Codes {
            bits: self.bits,
            block: self.len,
            zero_point: are_equal.then_some(first + f32::from(self.shift())),
            may_round_inputs: self.may_round_inputs,
        }
    }
}

impl NarrowPanels {
    pub(in crate::gemm) fn new(team: &Team, weights: NarrowMatrix<'_>) -> Self {
        weights.check();
        let format = weights.format();
        let panels = Self::uninitialised(team.level(), format, weights.shape);
        let tasks = team.tasks_for(product(weights.shape).saturating_mul(8)).min(panels.count());
        team.for_each(tasks, |task| {
            for index in part(panels.count(), tasks, task) {
                // SAFETY: each panel belongs to one task, lies in the buffer, and is zeroed before it is borrowed.
                let panel = unsafe {
                    panels.start_of(index).write_bytes(0, panels.panel_bytes());
                    std::slice::from_raw_parts_mut(panels.start_of(index), panels.panel_bytes())
                };
                let first_column = index * panels.width();
                match (&weights.encoding, format) {
                    (Encoding::Blocks(blocks), Format::Codes(codes)) => {
                        weights.fill_blocks(blocks, codes, first_column, panels.width(), panel);
                    }
                    _ => weights.fill_halves(first_column, panels.width(), panel),
                }
            }
        });
        panels
    }
}

impl NarrowMatrix<'_> {
    pub(in crate::gemm) fn packed_bytes(&self, level: Level) -> usize {
        self.format().bytes_for(level, self.shape)
    }

    fn format(&self) -> Format {
        match self.encoding {
            Encoding::F16 => Format::F16,
            Encoding::Bf16 => Format::Bf16,
            Encoding::Blocks(blocks) => Format::Codes(blocks.format()),
        }
    }

    fn check(&self) {
        let Encoding::Blocks(blocks) = self.encoding else {
            return assert!(span(self.shape, self.strides) <= self.bytes.len() / 2, "the matrix has too few values");
        };
        assert!(
            matches!(blocks.bits, 4 | 8) && Blocks::can_pack(self.shape[0], blocks.len),
            "no kernel has such blocks"
        );
        let packs_whole_bytes =
            blocks.bits == 4 && !blocks.signed && self.strides[0] == 1 && self.strides[1].is_multiple_of(2);
        assert!(!blocks.is_packed || packs_whole_bytes, "such codes can't be packed");
        assert!([1, blocks.scales.len()].contains(&blocks.zero_points.len()), "the zero points have the wrong length");
    }

    fn fill_halves(&self, first_column: usize, width: usize, panel: &mut [u8]) {
        let values: &[[u8; 2]] = self.bytes.as_chunks().0;
        let columns = width.min(self.shape[1] - first_column);
        for (row, to) in panel.as_chunks_mut::<2>().0.chunks_exact_mut(width).enumerate() {
            let from = &values[row * self.strides[0] + first_column * self.strides[1]..];
            if self.strides[1] == 1 {
                to[..columns].copy_from_slice(&from[..columns]);
            } else {
                for (column, to) in to[..columns].iter_mut().enumerate() {
                    *to = from[column * self.strides[1]];
                }
            }
        }
    }

    fn fill_blocks(&self, blocks: &Blocks, codes: Codes, first_column: usize, width: usize, panel: &mut [u8]) {
        let columns = first_column..self.shape[1].min(first_column + width);
        let rows_in_line = 32 / codes.bits;
        for (block, to) in panel.chunks_exact_mut(codes.block_bytes(width)).enumerate() {
            let (header, lines) = to.split_at_mut(codes.header_bytes(width));
            let (scales, zero_points) = header.split_at_mut(width * size_of::<f32>());
            for (place, column) in columns.clone().enumerate() {
                let index = block * blocks.strides[0] + column * blocks.strides[1];
                scales.as_chunks_mut().0[place] = blocks.scales[index].to_le_bytes();
                if codes.zero_point.is_none() {
                    // A `bfloat16` holds any whole number of up to 8 bits exactly.
                    let [.., low, high] = (blocks.zero_points[index] + f32::from(blocks.shift())).to_le_bytes();
                    zero_points.as_chunks_mut().0[place] = [low, high];
                }
            }
            let first_rows = (block * codes.block..self.shape[0]).step_by(rows_in_line);
            for (line, first_row) in lines.as_chunks_mut().0.chunks_exact_mut(width).zip(first_rows) {
                for (word, column) in line.iter_mut().zip(columns.clone()) {
                    *word = self.word(blocks, first_row, column);
                }
            }
        }
    }

    /// The codes of one column for a line's rows.
    #[inline]
    fn word(&self, blocks: &Blocks, first_row: usize, column: usize) -> [u8; 4] {
        let first = first_row * self.strides[0] + column * self.strides[1];
        if blocks.is_packed {
            return *self.bytes[first / 2..].first_chunk().expect("the matrix has too few values");
        }
        let mask = (1u32 << blocks.bits) - 1;
        let mut word = 0;
        for row in 0..32 / blocks.bits {
            let code = self.bytes[first + row * self.strides[0]].wrapping_add(blocks.shift());
            word |= (u32::from(code) & mask) << (row * blocks.bits);
        }
        word.to_le_bytes()
    }
}
