//! Reading subnormal numbers as zero in products. Some processors take a hundred times as long for each.
//!
//! The mode belongs to a thread. A kernel sets it for one call, and the team's workers take over the caller's.

use std::marker::PhantomData;

/// Whether a thread reads subnormal operands as zero, and writes zero for subnormal results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Mode(register::Bits);

/// Puts the thread's earlier mode back when it is dropped.
#[must_use]
pub(crate) struct Restore(Mode, PhantomData<*const ()>);

impl Mode {
    pub const FLUSHING: Self = Self(register::FLUSHING);

    #[inline]
    pub fn current() -> Self {
        Self(register::read() & register::FLUSHING)
    }

    #[inline]
    pub fn enter(self) -> Restore {
        Restore(self.replace(), PhantomData)
    }

    /// Makes this the thread's mode, and gives the one before.
    #[inline]
    fn replace(self) -> Self {
        let bits = register::read();
        let earlier = Self(bits & register::FLUSHING);
        // Writing is far slower than reading.
        if earlier != self {
            register::write(bits & !register::FLUSHING | self.0);
        }
        earlier
    }
}

impl Drop for Restore {
    #[inline]
    fn drop(&mut self) {
        self.0.replace();
    }
}

#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;

    pub type Bits = u32;
    /// "Flush to zero" and "denormals are zeros" in MXCSR.
    pub const FLUSHING: Bits = 1 << 15 | 1 << 6;

    #[inline]
    pub fn read() -> Bits {
        let mut bits = 0;
        // SAFETY: it writes four bytes to `bits`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack, preserves_flags)) };
        bits
    }

    #[inline]
    pub fn write(bits: Bits) {
        // SAFETY: only the two bits above ever change. The compiler assumes that they are clear, and so may work out a
        // subnormal constant that the processor would flush; no kernel takes a length or an address from a float.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const bits, options(nostack)) };
    }
}

/// Arm's processors take subnormal numbers at full speed.
#[cfg(not(target_arch = "x86_64"))]
mod register {
    pub type Bits = u32;
    pub const FLUSHING: Bits = 0;

    pub fn read() -> Bits {
        0
    }

    pub fn write(_: Bits) {}
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use std::hint::black_box;

    use super::*;
    use crate::testing::teams;
    use crate::{Epilogue, Matrix, PackedMatrix, gemm};

    #[test]
    fn all_threads_of_a_product_read_subnormal_numbers_as_zero() {
        for team in teams() {
            let weights = PackedMatrix::new(&team, Matrix::dense(&[1e30; 64 * 64], [64, 64]), None);
            let mut out = vec![1.0; 600 * 64];
            let rows = vec![1e-40; 600 * 64];
            gemm(&team, 0, Matrix::dense(&rows, [600, 64]), &weights, Epilogue::default(), &mut out, 64);
            assert!(out.iter().all(|&sum| sum == 0.0), "{team:?}");
            team.for_each(64, |_| assert!(black_box(1e-40f32) * black_box(1e30) > 0.0));
        }
    }

    #[test]
    fn the_callers_mode_is_left_as_it_was() {
        for mode in [Mode::default(), Mode::FLUSHING, Mode(1 << 15)] {
            let _outer = mode.enter();
            drop(Mode::FLUSHING.enter());
            assert_eq!(Mode::current(), mode);
            crate::Team::new(3).for_each(1000, |_| assert_eq!(Mode::current(), mode));
        }
    }
}
