//! What happens to a product's results on their way to memory.

use std::ptr::null;

use crate::activation::{Block, activate_block};
use crate::memory::{product, span};
use crate::simd::Simd;
use crate::steps::{Patch, apply_to_patch};
use crate::{Activation, Steps};

/// Turns each sum into `steps(activation(sum + bias + residual))` while it is still in a register or the nearest cache.
///
/// The default does nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Epilogue<'a> {
    /// One value for each output column or channel.
    pub bias: Option<&'a [f32]>,
    /// One value for each output, with no gaps between rows, whatever the output's stride.
    pub residual: Option<&'a [f32]>,
    /// Applied to the finished sum.
    pub activation: Activation,
    /// Applied last. Products of bytes take none.
    pub steps: Option<&'a Steps>,
}

/// An output and its epilogue, as pointers to one row and column. Absent parts are null.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub out: *mut f32,
    pub stride: usize,
    pub bias: *const f32,
    pub residual: *const f32,
    pub residual_stride: usize,
    pub activation: Activation,
    pub steps: *const Steps,
    /// The number of the first column, by which the steps find their constants.
    pub column: usize,
}

// SAFETY: it only holds raw pointers, and whoever writes through them argues that the parts are disjoint.
unsafe impl Sync for Target {}

impl Target {
    /// Checks that the slices hold `rows` by `columns` values.
    #[inline]
    pub fn new(out: &mut [f32], stride: usize, [rows, columns]: [usize; 2], epilogue: Epilogue<'_>) -> Self {
        assert!(stride >= columns && out.len() >= span([rows, columns], [stride, 1]), "the output is too small");
        assert!(epilogue.bias.is_none_or(|bias| bias.len() == columns), "the bias has the wrong length");
        let len = product([rows, columns]);
        assert!(epilogue.residual.is_none_or(|residual| residual.len() == len), "the residual has the wrong length");
        assert!(epilogue.steps.is_none_or(|steps| steps.channels() == columns), "the steps have the wrong width");
        Self {
            out: out.as_mut_ptr(),
            stride,
            bias: epilogue.bias.map_or(null(), <[f32]>::as_ptr),
            residual: epilogue.residual.map_or(null(), <[f32]>::as_ptr),
            residual_stride: columns,
            activation: epilogue.activation,
            steps: epilogue.steps.map_or(null(), std::ptr::from_ref),
            column: 0,
        }
    }

    /// An output with no epilogue.
    pub fn plain(out: *mut f32, stride: usize) -> Self {
        Self {
            out,
            stride,
            bias: null(),
            residual: null(),
            residual_stride: 0,
            activation: Activation::Identity,
            steps: null(),
            column: 0,
        }
    }

    /// The part that starts at a row and column.
    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> Self {
        let advance = |start: *const f32, by: usize| if start.is_null() { start } else { start.wrapping_add(by) };
        Self {
            out: self.out.wrapping_add(row * self.stride + column),
            bias: advance(self.bias, column),
            residual: advance(self.residual, row * self.residual_stride + column),
            column: self.column + column,
            ..self
        }
    }

    /// Every `step`th row.
    #[inline(always)]
    pub fn every(self, step: usize) -> Self {
        Self {
            stride: self.stride.wrapping_mul(step),
            residual_stride: self.residual_stride.wrapping_mul(step),
            ..self
        }
    }

    /// The activation as limits, if it is one that kernels apply in registers.
    #[inline(always)]
    pub fn limits(&self) -> Option<(f32, f32)> {
        match self.activation {
            Activation::Relu => Some((0.0, f32::INFINITY)),
            Activation::Clamp { min, max } => Some((min, max)),
            _ => None,
        }
    }

    /// Whether [`activate_rest`](Self::activate_rest) does anything.
    #[inline(always)]
    pub fn has_rest(&self) -> bool {
        self.has_slow_activation() || !self.steps.is_null()
    }

    #[inline(always)]
    fn has_slow_activation(&self) -> bool {
        self.activation != Activation::Identity && self.limits().is_none()
    }

    /// Applies an activation that [`limits`](Self::limits) doesn't cover, and the steps, to values that have been written.
    ///
    /// # Safety
    /// The output must have that many rows and columns, all written.
    #[inline(always)]
    pub unsafe fn activate_rest<V: Simd>(&self, rows: usize, columns: usize) {
        if self.has_slow_activation() {
            let (rows, columns) = if self.stride == columns { (1, rows * columns) } else { (rows, columns) };
            let block = Block { from: self.out, to: self.out, rows, columns, stride: self.stride };
            // SAFETY: the caller's promise.
            unsafe { activate_block::<V>(self.activation, block) }
        }
        // SAFETY: the caller's promise, and the steps are borrowed for as long as the target is in use.
        unsafe {
            if let Some(steps) = self.steps.as_ref() {
                let patch = Patch { start: self.out, stride: self.stride, rows, columns, first_channel: self.column };
                apply_to_patch::<V>(steps, patch);
            }
        }
    }

    /// Writes one row from its sums, which may be the row itself, or null for zeros.
    ///
    /// # Safety
    /// The target, and the sums if any, must have that many columns.
    #[inline(always)]
    pub unsafe fn finish_row<V: Simd>(&self, sums: *const f32, columns: usize) {
        let limits = self.limits();
        // SAFETY: the caller's promise; no access passes `columns`.
        unsafe {
            for column in (0..columns).step_by(V::LANES) {
                let mut value = V::zero();
                for term in [sums, self.bias, self.residual] {
                    if !term.is_null() {
                        value = value + V::read_up_to(term.add(column), columns - column);
                    }
                }
                if let Some((min, max)) = limits {
                    value = value.clamp(min, max);
                }
                value.write_up_to(self.out.add(column), columns - column);
            }
            self.activate_rest::<V>(1, columns);
        }
    }
}

/// Applies [`Target::limits`] to some vectors.
#[inline(always)]
pub(crate) fn limit<V: Simd>(values: &mut [V], limits: Option<(f32, f32)>) {
    let Some((min, max)) = limits else { return };
    for value in &mut *values {
        *value = V::splat(min).max(*value);
    }
    if max != f32::INFINITY {
        for value in values {
            *value = V::splat(max).min(*value);
        }
    }
}
