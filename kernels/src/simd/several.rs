//! Several vectors that go through a computation in step.

use std::ops::{Add, Div, Mul, Sub};

use super::{Arithmetic, Simd};

/// A long chain of dependent instructions leaves the processor idle. Interleaving the chains of four vectors fills
/// the gaps, which reordering by the processor alone looks too little ahead for.
#[derive(Clone, Copy)]
pub(crate) struct Several<V>(pub [V; 4]);

#[inline(always)]
fn each<T>(function: impl Fn(usize) -> T) -> [T; 4] {
    [function(0), function(1), function(2), function(3)]
}

impl<V: Simd> Several<V> {
    /// The first four vectors. Panics if there are fewer values.
    #[inline(always)]
    pub fn load(from: &[f32]) -> Self {
        Self(each(
            #[inline(always)]
            |i| V::load(&from[i * V::LANES..]),
        ))
    }

    /// Overwrites the first four vectors. Panics if there are fewer values.
    #[inline(always)]
    pub fn store(self, to: &mut [f32]) {
        for (i, vector) in self.0.into_iter().enumerate() {
            vector.store(&mut to[i * V::LANES..]);
        }
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl<V: Arithmetic> $operator for Several<V> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(each(#[inline(always)] |i| self.0[i].$method(other.0[i])))
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

impl<V: Arithmetic> Arithmetic for Several<V> {
    const FUSED: bool = V::FUSED;
    type Mask = [V::Mask; 4];

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self([V::splat(value); 4])
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(each(
            #[inline(always)]
            |i| self.0[i].mul_add(factor.0[i], addend.0[i]),
        ))
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self(each(
            #[inline(always)]
            |i| self.0[i].max(other.0[i]),
        ))
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        Self(each(
            #[inline(always)]
            |i| self.0[i].min(other.0[i]),
        ))
    }

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        Self(each(
            #[inline(always)]
            |i| self.0[i].and(other.0[i]),
        ))
    }

    #[inline(always)]
    fn xor(self, other: Self) -> Self {
        Self(each(
            #[inline(always)]
            |i| self.0[i].xor(other.0[i]),
        ))
    }

    #[inline(always)]
    fn low_bits_to_exponent(self) -> Self {
        Self(each(
            #[inline(always)]
            |i| self.0[i].low_bits_to_exponent(),
        ))
    }

    #[inline(always)]
    fn lt(self, other: Self) -> Self::Mask {
        each(
            #[inline(always)]
            |i| self.0[i].lt(other.0[i]),
        )
    }

    #[inline(always)]
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self {
        Self(each(
            #[inline(always)]
            |i| V::select(mask[i], yes.0[i], no.0[i]),
        ))
    }
}
