//! Command lines that run and verify the model, for pasting into a POSIX shell.

use std::collections::HashSet;
use std::path::Path;

use crate::graph::Dim;
use crate::import::Input;

/// Each is a flag, and its value if it takes one.
pub(super) type Flags = Vec<(&'static str, Option<String>)>;

pub(super) fn run(model: &Path, flags: &Flags, has_inputs: bool) -> String {
    line("defrost run", model, has_inputs.then_some("--random-inputs"), flags)
}

/// Records references in the model's own engine, and prints the command that compares with them.
pub(super) fn record(model: &Path, flags: &Flags) -> String {
    line("python -m defrost.record", model, Some("case"), flags)
}

fn line(program: &str, model: &Path, next_word: Option<&str>, flags: &Flags) -> String {
    let path = if model.to_string_lossy().starts_with('-') { &Path::new(".").join(model) } else { model };
    let mut words = vec![program.to_owned(), quoted(&path.to_string_lossy())];
    words.extend(next_word.map(str::to_owned));
    for (flag, value) in flags.iter().cloned() {
        let joint = |value: &str| if value.starts_with('-') { '=' } else { ' ' };
        words.push(value.map_or_else(|| flag.to_owned(), |value| format!("{flag}{}{}", joint(&value), quoted(&value))));
    }
    words.join(" ")
}

/// The value of `--shape` for each of the inputs that needs one. Sizes that are still open are left to the user.
pub(super) fn shapes(inputs: &[Input], needed: &HashSet<&String>) -> Vec<String> {
    let size = |dim: &Dim| dim.size().map_or_else(|| "SIZE".to_owned(), |size| size.to_string());
    let shape = |input: &Input| {
        let sizes = input.fact.dims.as_ref().map(|dims| dims.iter().map(size).collect::<Vec<_>>().join(","));
        format!("{}={}", input.name, sizes.as_deref().unwrap_or("SIZE,SIZE,..."))
    };
    inputs.iter().filter(|input| needed.contains(&input.name)).map(shape).collect()
}

/// Quotes all but the characters that mean nothing to a shell.
fn quoted(word: &str) -> String {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "_-./:,=".contains(character);
    if word.chars().all(is_plain) && !word.is_empty() && !word.starts_with('=') {
        return word.to_owned();
    }
    shlex::try_quote(&word.replace('\0', "\\u0000")).expect("it has no NUL").into_owned()
}
