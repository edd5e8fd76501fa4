//! The verdict on one tensor against its reference.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::tolerance::Tolerance;
use super::values::{Differences, Place, differences};
use crate::error::Result;
use crate::graph::Fact;
use crate::interchange::{numpy, text};
use crate::tensor::{DType, Tensor};

/// A reference that the caller gives. Some forms can be decoded only once the tensor's type is known.
pub(crate) trait Expected {
    fn name(&self) -> &str;

    /// `like` is the type and the shape of the model's tensor.
    fn reference(&self, like: &Fact) -> Result<Reference>;
}

/// What a tensor should be.
pub(crate) struct Reference {
    pub(crate) name: String,
    pub(crate) tensor: Tensor,
    /// NumPy's files hold some types widened, and an optional as its value.
    pub(crate) is_from_numpy: bool,
}

/// The verdict on one tensor, or on one item of a container.
#[derive(Debug, Serialize)]
pub(crate) struct Verdict {
    pub(crate) name: String,
    pub(crate) passed: bool,
    /// The type and the shape.
    pub(crate) got: String,
    pub(crate) expected: String,
    /// `None` if the types or the shapes differ, and for an empty container.
    #[serde(flatten)]
    pub(crate) differences: Option<Differences>,
}

impl Reference {
    /// Gives one comparison, or one for each item of a container.
    pub(crate) fn compare(&self, got: &Tensor, tolerance: &Tolerance) -> Result<Vec<Verdict>> {
        let name = self.name.clone();
        let expected = &self.tensor;
        let is_from_numpy = self.is_from_numpy;
        let got_form = format!("{got:?}");
        let expected_form = format!("{expected:?}");
        let verdict =
            |passed, differences| vec![Verdict { name, passed, got: got_form, expected: expected_form, differences }];
        let is_same_type = got.dtype() == expected.dtype();
        match (got.items(), expected.items()) {
            (Ok([value]), _) if got.dtype() == DType::Optional && !is_same_type => self.compare(value, tolerance),
            (Ok([keys, values]), Ok([expected_keys, expected_values])) if is_same_type && got.dtype() == DType::Map => {
                let (keys, values) = sorted_by_key(keys, values)?;
                let (expected_keys, tensor) = sorted_by_key(expected_keys, expected_values)?;
                if keys != expected_keys {
                    let [got, expected] = [keys, expected_keys].map(|keys| format!("a map with the keys {keys:?}"));
                    return Ok(vec![Verdict {
                        name: self.name.clone(),
                        passed: false,
                        got,
                        expected,
                        differences: None,
                    }]);
                }
                Self { name: self.name.clone(), tensor, is_from_numpy }.compare(&values, tolerance)
            }
            (Ok([]), Ok([])) => Ok(verdict(is_same_type, None)),
            (Ok(items), Ok(expected)) if is_same_type && items.len() == expected.len() => {
                let mut comparisons = Vec::new();
                for (number, (item, expected)) in items.iter().zip(expected).enumerate() {
                    let name = format!("{}/{number}", self.name);
                    comparisons
                        .extend(Self { name, tensor: expected.clone(), is_from_numpy }.compare(item, tolerance)?);
                }
                Ok(comparisons)
            }
            (Err(_), Err(_)) => {
                let stored = if is_from_numpy { numpy::as_stored(got)? } else { got.clone() };
                if stored.dtype() != expected.dtype() || stored.shape() != expected.shape() {
                    return Ok(verdict(false, None));
                }
                let differences = differences(&stored, expected, tolerance.bounds(got.dtype()))?;
                Ok(verdict(differences.mismatches == 0, Some(differences)))
            }
            _ => Ok(verdict(false, None)),
        }
    }
}

/// A map's keys as text, and its values in their order.
fn sorted_by_key(keys: &Tensor, values: &Tensor) -> Result<(Vec<String>, Tensor)> {
    let entry = |index| Ok((text::key(keys, index)?, values.window(index, &[])?));
    let entries = (0..keys.len()).map(entry).collect::<Result<BTreeMap<_, _>>>()?;
    let shape = [entries.len()];
    let sorted = entries.values();
    let values = match values.dtype() {
        DType::String => {
            Tensor::from_shared_strings(&shape, sorted.flat_map(Tensor::strings).flatten().cloned().collect())?
        }
        dtype => Tensor::from_bytes(dtype, &shape, sorted.flat_map(Tensor::bytes).copied().collect())?,
    };
    Ok((entries.into_keys().collect(), values))
}

/// The verdict in one line, without the name.
impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.differences {
            Some(Differences { first_mismatch: Some(first), mismatches, values, .. }) => {
                write!(f, "{}, {mismatches} of {values} values are off, the first {first}", self.got)
            }
            _ if self.passed => f.write_str(&self.got),
            _ => write!(f, "got {}, expected {}", self.got, self.expected),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "at {:?} (got {:.80}, expected {:.80})", self.index, self.got, self.expected)
    }
}
