//! Errors about the names of tensors.

use super::Input;
use crate::error::{Error, Result};

const SUGGESTIONS: usize = 3;
/// Comparing names takes time in the product of their lengths.
const LONGEST_COMPARED: usize = 300;

/// The error for a name that the model lacks, with the nearest ones that it has.
pub(crate) fn no_such_tensor<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    let shorten = |name: &str| name.chars().take(LONGEST_COMPARED).flat_map(char::to_lowercase).collect::<String>();
    let wanted = shorten(name);
    let likeness = |candidate: &str| {
        let candidate = shorten(candidate);
        let spelling = strsim::normalized_levenshtein(&wanted, &candidate);
        // People leave out scopes.
        if candidate.contains(&wanted) { 0.6 + 0.4 * spelling } else { spelling }
    };
    let mut ranked: Vec<(f64, &str)> = known.into_iter().map(|candidate| (likeness(candidate), candidate)).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    ranked.dedup();
    let nearest: Vec<String> = ranked.iter().take(SUGGESTIONS).map(|(_, name)| format!("`{name}`")).collect();
    let error = Error::input(format_args!("there is no tensor `{name}`"));
    if nearest.is_empty() {
        error
    } else {
        error.with_hint(format_args!("the nearest names are {}", nearest.join(", ")))
    }
}

pub(crate) fn given_twice(name: &str) -> Error {
    Error::input(format_args!("the tensor `{name}` is given twice"))
}

/// Fails with all the inputs that are not fed and have no default.
pub(crate) fn check_fed(unfed: &[Input]) -> Result<()> {
    let missing = unfed.iter().filter(|input| !input.has_default);
    let missing: Vec<String> = missing.map(|Input { name, fact, .. }| format!("`{name}` ({fact})")).collect();
    match missing.len() {
        0 => Ok(()),
        1 => Err(Error::input(format_args!("no value is given for the input {}", missing[0]))),
        _ => Err(Error::input(format_args!("no values are given for the inputs {}", missing.join(", ")))),
    }
}
