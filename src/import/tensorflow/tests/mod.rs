//! Tests of TensorFlow's operators, and of small graphs that are written as text.

mod checkpoints;
mod control_flow;
mod files;
mod functions;
mod gradients;
mod operators;
mod state;
mod tokenizers;

use crate::{Model, Options, Result, Tensor};

/// Nodes in protobuf's text format, from lines of the form `name = Operator input input | key { value } | ...`.
///
/// `name = 3` is an `int32` constant, and `name = INT32` or `name = BOOL` a scalar placeholder.
fn nodes(field: &str, lines: &str) -> String {
    let node = |line: &str| {
        let (name, definition) = line.split_once(" = ").unwrap();
        let definition = match definition.split_once(' ').unwrap_or((definition, "")) {
            (dtype @ ("INT32" | "BOOL"), _) => {
                format!("Placeholder | dtype {{ type: DT_{dtype} }} | shape {{ shape {{}} }}")
            }
            (number, controls) if number.parse::<i32>().is_ok() => {
                format!("Const {controls} | value {{ tensor {{ dtype: DT_INT32 int_val: {number} }} }}")
            }
            _ => definition.to_owned(),
        };
        let mut parts = definition.split('|').map(str::trim);
        let words: Vec<&str> = parts.next().unwrap().split(' ').collect();
        let attribute = |(key, value)| format!("attr {{ key: '{key}' value {value} }} ");
        let attributes: String = parts.map(|part| attribute(part.split_once(' ').unwrap())).collect();
        format!("{field} {{ name: '{name}' op: '{}' input: {:?} {attributes}}}\n", words[0], &words[1..])
    };
    lines.lines().map(str::trim).filter(|line| !line.is_empty()).map(node).collect()
}

fn graph(lines: &str) -> String {
    nodes("node", lines) + "versions { producer: 1000 }\n"
}

/// A function whose results are tensors, or nodes to run if they start with `^`.
fn function(name: &str, arguments: &str, lines: &str, results: &str) -> String {
    let mut signature: String =
        arguments.split_whitespace().map(|name| format!("input_arg {{ name: '{name}' }} ")).collect();
    let mut returns = String::new();
    for (number, result) in results.split_whitespace().enumerate() {
        match result.strip_prefix('^') {
            Some(node) => returns += &format!("control_ret {{ key: '{node}' value: '{node}' }} "),
            None => {
                signature += &format!("output_arg {{ name: 'r{number}' }} ");
                returns += &format!("ret {{ key: 'r{number}' value: '{result}' }} ");
            }
        }
    }
    format!(
        "library {{ function {{ signature {{ name: '{name}' {signature} }} {} {returns} }} }}\n",
        nodes("node_def", lines)
    )
}

/// Runs a graph with and without the optimiser, which must agree.
fn run(text: &str, feeds: &[(&str, Tensor)], fetch: &str) -> Result<Tensor> {
    let model = Model::from_bytes(text)?;
    let [plain, optimized] = [false, true].map(|optimize| {
        let mut session = model.session(Options::default().outputs([fetch]).optimize(optimize).threads(1));
        session.run(feeds.iter().cloned()).map(|outputs| outputs[0].clone())
    });
    assert_eq!(plain.as_ref().ok(), optimized.as_ref().ok());
    plain
}

fn ints(text: &str, feeds: &[(&str, i32)], fetch: &str) -> Result<Vec<i64>> {
    run(text, &feeds.iter().map(|&(name, value)| (name, Tensor::scalar(value))).collect::<Vec<_>>(), fetch)?.ints()
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, phrases: &[&str]) {
    let error = result.unwrap_err();
    let text = format!("{error}\n{}", error.hint().unwrap_or_default());
    assert!(phrases.iter().all(|phrase| text.contains(phrase)), "{text}");
}
