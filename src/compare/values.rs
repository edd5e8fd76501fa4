//! The differences between two tensors of one type and shape.

use num_complex::Complex64;
use serde::Serialize;

use super::tolerance::Bounds;
use crate::error::Result;
use crate::interchange::text::element_text;
use crate::tensor::{DType, Tensor};

/// How many values are widened at a time.
const CHUNK: usize = 1 << 14;

#[derive(Debug, Serialize)]
pub(crate) struct Differences {
    pub(crate) values: usize,
    pub(crate) mismatches: usize,
    /// `None` for the types that must be equal.
    pub(crate) tolerance: Option<Bounds>,
    pub(crate) first_mismatch: Option<Place>,
    /// Among the finite values.
    pub(crate) max_abs_error: f64,
    /// `None` if the error is 0.
    pub(crate) max_abs_error_at: Option<Place>,
    /// Among the finite values whose reference is not 0.
    pub(crate) max_rel_error: f64,
    pub(crate) max_rel_error_at: Option<Place>,
    /// The length of the difference over that of the reference, among the finite values. `None` for strings, and if the
    /// reference is all 0 and the difference is not.
    pub(crate) overall_error: Option<f64>,
    /// For floats, if there are several and neither side is all 0.
    pub(crate) cosine_similarity: Option<f64>,
    /// The largest error over the largest value of the reference. NaN or an infinity on one side makes it infinite.
    #[serde(skip)]
    pub(super) peak_error: f64,
}

#[derive(Debug, Serialize)]
pub(crate) struct Place {
    pub(crate) index: Vec<usize>,
    pub(crate) got: String,
    pub(crate) expected: String,
}

/// Positions count in row-major order.
#[derive(Default)]
struct Tally {
    mismatches: usize,
    first_mismatch: Option<usize>,
    absolute: (f64, usize),
    relative: (f64, usize),
    has_stray: bool,
    peak: f64,
    /// Sums of squares and of products.
    errors: f64,
    references: f64,
    results: f64,
    products: f64,
}

/// `hypot` is slow, and most numbers are real.
fn magnitude(number: Complex64) -> f64 {
    if number.im == 0.0 { number.re.abs() } else { number.norm() }
}

impl Tally {
    fn mismatch(&mut self, position: usize) {
        self.mismatches += 1;
        self.first_mismatch.get_or_insert(position);
    }

    fn error(&mut self, position: usize, error: f64, reference: f64) {
        self.errors += error * error;
        self.references += reference * reference;
        self.peak = self.peak.max(reference);
        if error > self.absolute.0 {
            self.absolute = (error, position);
        }
        if reference > 0.0 && error / reference > self.relative.0 {
            self.relative = (error / reference, position);
        }
    }

    fn floats(&mut self, start: usize, got: &Tensor, expected: &Tensor, bounds: Bounds) -> Result<()> {
        let got = got.cast(DType::C128)?;
        let expected = expected.cast(DType::C128)?;
        for (position, (got, expected)) in (start..).zip(got.values::<Complex64>().iter().zip(expected.values())) {
            let expected: &Complex64 = expected;
            if got.is_finite() && expected.is_finite() {
                let error = magnitude(got - expected);
                let reference = magnitude(*expected);
                self.error(position, error, reference);
                self.results += got.norm_sqr();
                self.products += got.re * expected.re + got.im * expected.im;
                if error > bounds.atol + bounds.rtol * reference {
                    self.mismatch(position);
                }
            } else if got != expected && !(got.is_nan() && expected.is_nan()) {
                self.has_stray = true;
                self.mismatch(position);
            }
        }
        Ok(())
    }

    fn integers(&mut self, start: usize, got: &Tensor, expected: &Tensor) -> Result<()> {
        for (position, (got, expected)) in (start..).zip(exact(got)?.into_iter().zip(exact(expected)?)) {
            self.error(position, got.abs_diff(expected) as f64, expected.abs() as f64);
            if got != expected {
                self.mismatch(position);
            }
        }
        Ok(())
    }

    fn strings(&mut self, start: usize, got: &Tensor, expected: &Tensor) -> Result<()> {
        let pairs = (start..).zip(got.strings()?.iter().zip(expected.strings()?));
        pairs.filter(|(_, (got, expected))| got != expected).for_each(|(position, _)| self.mismatch(position));
        Ok(())
    }
}

fn exact(integers: &Tensor) -> Result<Vec<i128>> {
    Ok(match integers.dtype() {
        DType::U64 => integers.values::<u64>().iter().map(|&value| value.into()).collect(),
        _ => integers.cast(DType::I64)?.values::<i64>().iter().map(|&value| value.into()).collect(),
    })
}

pub(super) fn differences(got: &Tensor, expected: &Tensor, bounds: Bounds) -> Result<Differences> {
    let dtype = got.dtype();
    let is_exact = dtype.is_integer() || matches!(dtype, DType::Bool | DType::String);
    let mut tally = Tally::default();
    for start in (0..got.len()).step_by(CHUNK) {
        let len = [CHUNK.min(got.len() - start)];
        let got = got.window(start, &len)?;
        let expected = expected.window(start, &len)?;
        match dtype {
            DType::String => tally.strings(start, &got, &expected)?,
            _ if is_exact => tally.integers(start, &got, &expected)?,
            _ => tally.floats(start, &got, &expected, bounds)?,
        }
    }
    let place = |position| -> Result<Place> {
        let index = unravel(position, got.shape());
        Ok(Place { index, got: element_text(got, position)?, expected: element_text(expected, position)? })
    };
    let place_of = |(error, position): (f64, usize)| (error > 0.0).then(|| place(position)).transpose();
    Ok(Differences {
        values: got.len(),
        mismatches: tally.mismatches,
        tolerance: (!is_exact).then_some(bounds),
        first_mismatch: tally.first_mismatch.map(place).transpose()?,
        max_abs_error: tally.absolute.0,
        max_abs_error_at: place_of(tally.absolute)?,
        max_rel_error: tally.relative.0,
        max_rel_error_at: place_of(tally.relative)?,
        overall_error: Some(if tally.errors == 0.0 { 0.0 } else { (tally.errors / tally.references).sqrt() })
            .filter(|error| error.is_finite() && dtype != DType::String),
        cosine_similarity: Some(tally.products / (tally.results.sqrt() * tally.references.sqrt()))
            .filter(|cosine| cosine.is_finite() && got.len() > 1)
            .map(|cosine| cosine.clamp(-1.0, 1.0)),
        peak_error: if tally.has_stray { f64::INFINITY } else { tally.absolute.0 / tally.peak },
    })
}

pub(super) fn unravel(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for (index, size) in index.iter_mut().zip(shape).rev() {
        *index = position % size;
        position /= size;
    }
    index
}
