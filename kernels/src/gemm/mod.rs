//! Matrix products.
//!
//! The right operand is [packed](pack) into panels of a few vectors' width. The left one is read where it lies,
//! through a table of row pointers, which lets convolutions use the same code. Every result is summed in the order of
//! its depth index, so neither tiling nor threads change it.

pub(crate) mod block;
mod dot;
mod matrix;
mod narrow;
pub(crate) mod pack;
mod product;
pub(crate) mod split;
mod strip;
#[cfg(test)]
mod tests;

use crate::epilogue::Target;
use crate::memory::{Buffer, Scratch, product};
use crate::subnormal::Mode;
use crate::{Epilogue, Team};
pub use matrix::{Matrix, bytes_of};
use narrow::NarrowPanels;
pub use narrow::{Blocks, Encoding, NarrowMatrix};
use pack::{Packing, Panels, Source};
pub(crate) use product::{multiply, multiply_part};
use split::part;

/// The right operand of [`gemm`], rearranged once for one [`Level`](crate::Level).
pub struct PackedMatrix(Packed);

enum Packed {
    Floats(Buffer, Packing),
    Narrow(NarrowPanels),
}

impl PackedMatrix {
    /// Packs `weights` of shape `[k, n]`, multiplying each column by its entry of `scale`.
    pub fn new(team: &Team, weights: Matrix<'_>, scale: Option<&[f32]>) -> Self {
        let [depth, columns] = weights.shape();
        assert!(scale.is_none_or(|scale| scale.len() == columns), "the scale has the wrong length");
        let packing = Packing::new(team.level(), depth, columns);
        let buffer = Buffer::new(packing.len());
        // SAFETY: the matrix has checked its extent, and the buffer has the packing's.
        unsafe { packing.fill(team, Source::of(weights), scale, buffer.at(0)) };
        Self(Packed::Floats(buffer, packing))
    }

    /// Packs weights of fewer than 32 bits, which stay as narrow. The rows that they multiply must be contiguous.
    pub fn narrow(team: &Team, weights: NarrowMatrix<'_>) -> Self {
        Self(Packed::Narrow(NarrowPanels::new(team, weights)))
    }

    /// The memory that [`Self::new`] takes for this shape. Padding can make it several times that of the weights.
    pub fn bytes_for(team: &Team, [depth, columns]: [usize; 2]) -> usize {
        Packing::new(team.level(), depth, columns).len() * size_of::<f32>()
    }

    /// The memory that [`Self::narrow`] takes for these weights.
    pub fn narrow_bytes_for(team: &Team, weights: &NarrowMatrix<'_>) -> usize {
        weights.packed_bytes(team.level())
    }

    /// `[k, n]`
    pub fn shape(&self) -> [usize; 2] {
        match &self.0 {
            Packed::Floats(_, packing) => [packing.depth, packing.columns],
            Packed::Narrow(panels) => [panels.depth, panels.columns],
        }
    }
}

impl std::fmt::Debug for PackedMatrix {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("PackedMatrix").field(&self.shape()).finish()
    }
}

/// Writes `epilogue(a × b)` to `out`, whose rows start `out_stride` values apart. The gaps are left alone.
///
/// `b` must have been packed by a team of the same level. `turn` counts the uses of `b`, and does not change the result.
/// Products with one or two rows (GEMV) alternate their direction through `f32` weights from turn to turn, so that the
/// last panels read are still in cache. Narrow weights are always read forwards, the only order that prefetches well.
///
/// ```
/// use defrost_kernels::{Activation, Epilogue, Matrix, PackedMatrix, Team, gemm};
///
/// let team = Team::new(1);
/// let weights = PackedMatrix::new(&team, Matrix::dense(&[1.0, 2.0, 3.0, -4.0], [2, 2]), None);
/// let epilogue = Epilogue { bias: Some(&[0.5, 0.5]), activation: Activation::Relu, ..Epilogue::default() };
/// let mut out = [0.0; 2];
/// gemm(&team, 0, Matrix::dense(&[1.0, 1.0], [1, 2]), &weights, epilogue, &mut out, 2);
/// assert_eq!(out, [4.5, 0.0]);
/// ```
pub fn gemm(
    team: &Team,
    turn: usize,
    a: Matrix<'_>,
    b: &PackedMatrix,
    epilogue: Epilogue<'_>,
    out: &mut [f32],
    out_stride: usize,
) {
    let [rows, depth] = a.shape();
    let [b_depth, columns] = b.shape();
    assert!(depth == b_depth, "the operands don't match");
    let target = Target::new(out, out_stride, [rows, columns], epilogue);
    let _mode = Mode::FLUSHING.enter();
    match &b.0 {
        Packed::Floats(buffer, packing) => {
            assert!(team.level() == packing.level, "the weights were packed for another level");
            let backwards = turn % 2 == 1;
            // SAFETY: the shapes and the level were checked above.
            unsafe { multiply(team, a, None, Panels { backwards, ..packing.panels(buffer.at(0)) }, target) }
        }
        Packed::Narrow(panels) => {
            assert!(team.level() == panels.level, "the weights were packed for another level");
            assert!(a.strides()[1] == 1 || depth <= 1, "the rows are not contiguous");
            // SAFETY: the shapes, the level and the rows were checked above.
            unsafe { narrow::multiply(team, a, panels, target) }
        }
    }
}

/// Writes `batch` products of run-time operands to `out`, as a dense `[batch, m, n]` array.
///
/// `operands(i)` gives the `[m, k]` and `[k, n]` matrices of product `i`, so any broadcasting is the caller's choice.
pub fn matmul<'a>(
    team: &Team,
    batch: usize,
    operands: &(dyn Fn(usize) -> (Matrix<'a>, Matrix<'a>) + Sync),
    out: &mut [f32],
) {
    if out.is_empty() {
        return;
    }
    assert!(batch > 0, "the output has the wrong length");
    let (a, b) = operands(0);
    let [rows, depth] = a.shape();
    let [_, columns] = b.shape();
    assert_eq!(out.len(), product([batch, rows, columns]), "the output has the wrong length");
    let tasks = if batch < team.threads() { 1 } else { team.tasks_for(out.len().saturating_mul(depth + 8)).min(batch) };
    let target = Target::new(out, columns, [batch * rows, columns], Epilogue::default());
    let _mode = Mode::FLUSHING.enter();
    team.for_each(tasks, |task| {
        let alone = Team::with_level(1, team.level());
        for index in part(batch, tasks, task) {
            let (a, b) = operands(index);
            assert!(a.shape() == [rows, depth] && b.shape() == [depth, columns], "the operands don't match");
            // SAFETY: the shapes were checked, and each product has its own rows of the output.
            unsafe { multiply_unpacked(if tasks == 1 { team } else { &alone }, a, b, target.at(index * rows, 0)) }
        }
    });
}

/// # Safety
/// The shapes of the operands and the target must agree.
unsafe fn multiply_unpacked<'a>(team: &Team, mut a: Matrix<'a>, mut b: Matrix<'a>, mut target: Target) {
    // A single column is also a single row, and as such it needs no transposed copy of `a`.
    if b.shape()[1] == 1 && a.strides()[1] != 1 {
        (a, b) = (b.transposed(), a.transposed());
        target.stride = b.shape()[1];
    }
    let [depth, columns] = b.shape();
    // SAFETY: the caller's promise; the scratch space has the packing's size.
    unsafe {
        // Packing doesn't pay for a few rows, if the columns can be read where they are.
        if a.shape()[0] <= 4 && b.strides()[0] == 1 && depth >= 2 * team.level().lanes() {
            return multiply(team, a, None, Panels::of_columns(team.level(), b), target);
        }
        let packing = Packing::new(team.level(), depth, columns);
        let packed = Scratch::new(packing.len());
        packing.fill(team, Source::of(b), None, packed.at(0));
        multiply(team, a, None, packing.panels(packed.at(0)), target);
    }
}
