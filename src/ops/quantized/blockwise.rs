//! Matrices of integer codes, of which each block along one axis has a scale and a zero point.

use crate::error::{Result, ensure};
use crate::graph::{Context, Fact, Facts, Op, Tensors, exactly, one};
use crate::tensor::{DType, Tensor};

/// The cost of one value, in the units of `Team::tasks_for`.
const VALUE_COST: usize = 64;

/// `(code - zero point) * scale`, as a `float32` matrix.
///
/// Inputs: the codes; the `float32` scales, with one entry for each block; and `float32` zero points, shaped like the
/// scales or a single one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct DequantizeBlockwise {
    /// The axis along which blocks lie: 0 or 1.
    pub(crate) axis: usize,
    /// The result's size along that axis. The codes may have more.
    pub(crate) len: usize,
    /// The codes in a block. The last may have fewer.
    pub(crate) block: usize,
    /// Whether each `uint8` holds two codes of a row, the earlier in the lower half.
    pub(crate) is_packed: bool,
    /// Whether the model lets a product with this matrix round its other operand to 8 bits.
    pub(crate) may_round_inputs: bool,
}

impl DequantizeBlockwise {
    pub(crate) fn takes_codes(dtype: DType) -> bool {
        matches!(dtype.unpacked(), DType::U8 | DType::I8) && !dtype.is_float()
    }
}

impl Op for DequantizeBlockwise {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [codes, scales, zero_points] = exactly(inputs)?;
        let block = self.block;
        ensure!(block > 0, "a block can't be empty");
        ensure!(Self::takes_codes(codes.dtype), "expected integers of up to 8 bits, but found {codes}");
        ensure!(!self.is_packed || (codes.dtype == DType::U8 && self.axis == 1), "{codes} can't hold packed codes");
        let mut dims = codes.dims_of_rank(2, "the codes")?;
        let stored = dims[self.axis].size().map(|size| size << u8::from(self.is_packed));
        ensure!(stored.is_none_or(|stored| stored >= self.len), "{codes} has too few codes for {} values", self.len);

        dims[self.axis] = self.len.div_ceil(block).into();
        let wanted = Fact::new(DType::F32, dims.iter().cloned());
        let fits = |part: &Fact| {
            let sizes_fit = |own: &[_]| own.len() == 2 && dims.iter().zip(own).all(|(a, b)| a.unify(b).is_some());
            part.dtype == DType::F32 && part.dims.as_deref().is_none_or(sizes_fit)
        };
        ensure!(fits(scales), "there must be one scale for each block, {wanted}, but there are {scales}");
        let is_single = zero_points.dtype == DType::F32 && zero_points.rank() == Some(0);
        ensure!(
            is_single || fits(zero_points),
            "there must be one zero point for each block, {wanted}, but there are {zero_points}"
        );

        dims[self.axis] = self.len.into();
        one(Fact::new(DType::F32, dims))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let mut out = cx.output(0)?;
        let [rows, columns] = [out.shape()[0], out.shape()[1]];
        let [codes, scales, zero_points] = exactly(inputs)?;
        let is_signed = codes.dtype().unpacked() == DType::I8;
        let [row_block, column_block] = if self.axis == 0 { [self.block, 1] } else { [1, self.block] };
        let code_stride = codes.shape()[1];
        let scale_stride = scales.shape()[1];
        let zero_point_step = usize::from(zero_points.rank() > 0);
        let codes = codes.bytes();
        let scales: &[f32] = scales.values();
        let zero_points: &[f32] = zero_points.values();

        let decode_row = |row: usize, out: &mut [f32]| {
            let codes = &codes[row * code_stride..];
            for (block, out) in out.chunks_mut(column_block).enumerate() {
                let index = row / row_block * scale_stride + block;
                let zero_point = zero_points[index * zero_point_step];
                for (column, out) in (block * column_block..).zip(out) {
                    let byte = if self.is_packed { codes[column / 2] >> (column % 2 * 4) & 15 } else { codes[column] };
                    let code = if is_signed { f32::from(byte as i8) } else { f32::from(byte) };
                    *out = (code - zero_point) * scales[index];
                }
            }
        };
        let chunk_rows = cx.team.chunk_len(rows, columns * VALUE_COST);
        cx.team.for_chunks(out.values_mut::<f32>(), chunk_rows * columns, |chunk, out| {
            for (row, out) in (chunk * chunk_rows..).zip(out.chunks_mut(columns)) {
                decode_row(row, out);
            }
        });
        one(out)
    }
}
