//! The Philox 4x32-10 generator, read as TensorFlow reads it, so that seeded graphs give the same numbers.

use std::f64::consts::TAU;

/// A place in a stream of random words. Each value of the counter gives a block of four.
#[derive(Clone, Copy)]
pub(super) struct Philox {
    counter: u128,
    key: u64,
    block: [u32; 4],
    used: usize,
}

impl Philox {
    /// The counter's low and high half, and the key.
    pub(super) fn new([low, high, key]: [u64; 3]) -> Self {
        Self { counter: u128::from(high) << 64 | u128::from(low), key, block: [0; 4], used: 4 }
    }

    /// The stream from so many blocks further on.
    pub(super) fn ahead(&self, blocks: usize) -> Self {
        Self { counter: self.counter.wrapping_add(blocks as u128), used: 4, ..*self }
    }

    pub(super) fn word(&mut self) -> u32 {
        if self.used == 4 {
            self.block = encrypt(self.counter, self.key);
            self.used = 0;
            self.counter = self.counter.wrapping_add(1);
        }
        self.used += 1;
        self.block[self.used - 1]
    }

    /// An integer of one word, or of two.
    pub(super) fn integer(&mut self, is_wide: bool) -> u64 {
        u64::from(self.word()) | if is_wide { u64::from(self.word()) << 32 } else { 0 }
    }

    /// A number in `[0, 1)` with this many binary digits.
    pub(super) fn fraction(&mut self, digits: u32) -> f64 {
        let bits = if digits > 32 { self.integer(true).rotate_left(32) } else { self.integer(false) };
        (bits & ((1 << digits) - 1)) as f64 / (1u64 << digits) as f64
    }

    /// Two standard normal numbers, by the method of Box and Muller.
    pub(super) fn normals(&mut self, digits: u32) -> [f64; 2] {
        let radius = (-2.0 * self.fraction(digits).max(1e-7).ln()).sqrt();
        let (sin, cos) = (TAU * self.fraction(digits)).sin_cos();
        [radius * sin, radius * cos]
    }
}

fn encrypt(counter: u128, key: u64) -> [u32; 4] {
    let mut words: [u32; 4] = std::array::from_fn(|index| (counter >> (32 * index)) as u32);
    let mut low = key as u32;
    let mut high = (key >> 32) as u32;
    for _ in 0..10 {
        let a = 0xD251_1F53 * u64::from(words[0]);
        let b = 0xCD9E_8D57 * u64::from(words[2]);
        words = [(b >> 32) as u32 ^ words[1] ^ low, b as u32, (a >> 32) as u32 ^ words[3] ^ high, a as u32];
        low = low.wrapping_add(0x9E37_79B9);
        high = high.wrapping_add(0xBB67_AE85);
    }
    words
}
