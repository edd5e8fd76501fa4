//! Finds the 16-bit floats or the integer codes behind a dense layer's `float32` weights, so that they stay narrow.

use defrost_kernels::{Blocks, Encoding, NarrowMatrix, PackedMatrix, Team};

use crate::error::Result;
use crate::limits::Charge;
use crate::ops::{Cast, DequantizeBlockwise, Transpose};
use crate::tensor::{DType, Tensor};
use crate::weights::Constant;

/// A matrix that the kernels can multiply by as it is stored.
pub(crate) struct NarrowWeights<'a> {
    stored: Stored<'a>,
    /// Whether the stored matrix has a row for each output channel.
    transposed: bool,
}

enum Stored<'a> {
    Floats(&'a Constant),
    /// With the operator's inputs.
    Codes(DequantizeBlockwise, &'a [Constant]),
}

impl<'a> NarrowWeights<'a> {
    /// Looks at how the weights are computed, and at none of their values.
    pub(crate) fn of(mut weights: &'a Constant, mut transposed: bool) -> Option<Self> {
        let mut narrow = None;
        loop {
            if weights.dtype().is_half() && weights.shape().len() == 2 {
                narrow = Some(Self { stored: Stored::Floats(weights), transposed });
            }
            let Some((op, inputs)) = weights.recipe() else { return narrow };
            if let Some(&op) = op.downcast::<DequantizeBlockwise>() {
                let lies_along_depth = op.axis == usize::from(transposed);
                let suits = lies_along_depth && Blocks::can_pack(op.len, op.block);
                return if suits { Some(Self { stored: Stored::Codes(op, inputs), transposed }) } else { narrow };
            }
            // A cast to 16 bits rounds, and so counts as the source unless it rounds decoded blocks.
            let is_decoded =
                |input: &Constant| input.recipe().is_some_and(|(op, _)| op.downcast::<DequantizeBlockwise>().is_some());
            if op.downcast::<Transpose>().is_some_and(|transpose| transpose.0 == [1, 0]) {
                transposed = !transposed;
            } else if !op
                .downcast::<Cast>()
                .is_some_and(|cast| cast.0 == DType::F32 || (cast.0.is_half() && is_decoded(&inputs[0])))
            {
                return narrow;
            }
            weights = &inputs[0];
        }
    }

    /// `None` if there are zero points that no code could be.
    pub(super) fn pack(&self, team: &Team) -> Result<Option<(PackedMatrix, Charge)>> {
        match self.stored {
            Stored::Floats(values) => {
                let values = values.value(team)?;
                let encoding = if values.dtype() == DType::F16 { Encoding::F16 } else { Encoding::Bf16 };
                let shape = [values.shape()[0], values.shape()[1]];
                self.pack_values(team, &values, shape, shape[1], encoding).map(Some)
            }
            Stored::Codes(op, inputs) => self.pack_codes(team, op, inputs),
        }
    }

    fn pack_codes(
        &self,
        team: &Team,
        op: DequantizeBlockwise,
        inputs: &[Constant],
    ) -> Result<Option<(PackedMatrix, Charge)>> {
        let codes = inputs[0].value(team)?;
        let scales = inputs[1].value(team)?;
        let zero_points = inputs[2].value(team)?;
        if !zero_points.values().iter().all(|&zero_point| Blocks::takes_zero_point(zero_point)) {
            return Ok(None);
        }
        let bits = if op.is_packed || codes.dtype().is_narrow_integer() { 4 } else { 8 };
        let blocks = Blocks {
            bits,
            is_packed: op.is_packed,
            signed: codes.dtype().unpacked() == DType::I8,
            len: op.block,
            scales: scales.values(),
            zero_points: zero_points.values(),
            strides: self.oriented([scales.shape()[1], 1]),
            may_round_inputs: op.may_round_inputs,
        };
        let mut shape = [codes.shape()[0], codes.shape()[1]];
        shape[op.axis] = op.len;
        let row_stride = codes.shape()[1] << u8::from(op.is_packed);
        let packed = self.pack_values(team, &codes, shape, row_stride, Encoding::Blocks(blocks))?;
        scales.release_pages();
        Ok(Some(packed))
    }

    fn pack_values(
        &self,
        team: &Team,
        values: &Tensor,
        shape: [usize; 2],
        row_stride: usize,
        encoding: Encoding,
    ) -> Result<(PackedMatrix, Charge)> {
        let strides = self.oriented([row_stride, 1]);
        let matrix = NarrowMatrix { bytes: values.bytes(), shape: self.oriented(shape), strides, encoding };
        let memory = Charge::request(PackedMatrix::narrow_bytes_for(team, &matrix))?;
        let packed = PackedMatrix::narrow(team, matrix);
        values.release_pages();
        Ok((packed, memory))
    }

    /// A pair for the stored matrix's axes, in the order of the depth and the output channels.
    fn oriented(&self, [first, second]: [usize; 2]) -> [usize; 2] {
        if self.transposed { [second, first] } else { [first, second] }
    }
}
