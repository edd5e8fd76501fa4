//! Changes a constant's values, shape or type, and keeps the three in step.

use fastrand::Rng;

use super::{float, integer, list};

#[derive(Clone, Copy)]
pub(super) struct Type {
    pub(super) onnx: i32,
    pub(super) tensorflow: i32,
    width: usize,
    is_float: bool,
}

/// `float32`, `float64`, `float16`, `complex64`, then the integers from `int32` to `uint64`, and `bool`.
#[rustfmt::skip]
const TYPES: [(i32, i32, usize, bool); 12] = [
    (1, 1, 4, true), (11, 2, 8, true), (10, 19, 2, true), (14, 8, 8, true), (6, 3, 4, false), (7, 9, 8, false),
    (3, 6, 1, false), (2, 4, 1, false), (5, 5, 2, false), (12, 22, 4, false), (13, 23, 8, false), (9, 10, 1, false),
];

impl Type {
    pub(super) fn all() -> impl ExactSizeIterator<Item = Self> {
        TYPES.into_iter().map(|(onnx, tensorflow, width, is_float)| Self { onnx, tensorflow, width, is_float })
    }

    fn element(self, rng: &mut Rng) -> Vec<u8> {
        match (self.is_float, self.width) {
            (true, 4) => float(rng).to_le_bytes().into(),
            (true, 8) => f64::from(float(rng)).to_le_bytes().into(),
            (true, _) => float(rng).to_le_bytes()[2..].into(),
            (false, width) => integer(0, rng).to_le_bytes()[..width].into(),
        }
    }
}

pub(super) struct Array<'a> {
    pub(super) dtype: Type,
    pub(super) shape: &'a mut Vec<i64>,
    pub(super) bytes: &'a mut Vec<u8>,
}

impl Array<'_> {
    /// Gives the type that it has afterwards.
    pub(super) fn change(mut self, rng: &mut Rng) -> Type {
        let element = self.dtype.element(rng);
        match rng.u8(..12) {
            0 => {
                self.dtype = rng.choice(Type::all()).expect("there are types");
                *self.bytes = (0..3).flat_map(|_| self.dtype.element(rng)).collect();
            }
            1 => *self.bytes = element.clone(),
            2..6 => reshape(self.shape, rng),
            _ => {
                let place = rng.choice(self.bytes.chunks_exact_mut(element.len()));
                place.into_iter().for_each(|place| place.copy_from_slice(&element));
            }
        }
        if let Some(len) = len(self.shape) {
            let pattern = if self.bytes.is_empty() { &element } else { &*self.bytes };
            *self.bytes = pattern.iter().copied().cycle().take(len * self.dtype.width).collect();
        }
        self.dtype
    }
}

pub(super) fn reshape(shape: &mut Vec<i64>, rng: &mut Rng) {
    // Beside a 0, even a huge size takes no room.
    let is_empty = shape.contains(&0);
    list(shape, rng, |size, rng| if is_empty { integer(size, rng).saturating_abs() } else { rng.i64(0..=5) });
}

/// The number of elements, if it is small.
pub(super) fn len(shape: &[i64]) -> Option<usize> {
    let len = shape.iter().fold(1usize, |len, &size| len.saturating_mul(size as usize));
    (len <= 4096).then_some(len)
}
