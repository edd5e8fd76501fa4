//! Support vector machines.

use super::linear::products;
use super::scores::{Transform, label, winner};
use super::{class_labels, float_rows, list, matrix, required_list};
use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::import::node::Node;
use crate::import::rule::Values;
use crate::ops::Reducer;
use crate::ops::ml::Couple;
use crate::tensor::{DType, Tensor};

/// How near a duel's probability may come to 0 and 1.
const LEAST_CHANCE: f64 = 1e-7;

#[derive(Clone, Copy)]
enum Kernel {
    Linear,
    Polynomial,
    Radial,
    Sigmoid,
}

/// The kernel of each row with each of `count` support vectors.
fn kernels(node: Node, count: usize) -> Result<Value> {
    let x = float_rows(node)?;
    let vectors = node.constant(matrix(node, "support_vectors", count)?);
    let [gamma, offset, degree]: [f64; 3] = node.attr_or("kernel_params", [0.0; 3])?;
    let kinds = [
        ("LINEAR", Kernel::Linear),
        ("POLY", Kernel::Polynomial),
        ("RBF", Kernel::Radial),
        ("SIGMOID", Kernel::Sigmoid),
    ];
    let dots = || x.matmul_transposed(vectors, false, true);
    Ok(match node.choice("kernel_type", &kinds)? {
        Kernel::Linear => dots(),
        Kernel::Polynomial => (dots() * gamma + offset).pow(degree),
        Kernel::Sigmoid => (dots() * gamma + offset).tanh(),
        Kernel::Radial => (squared_distances(x, vectors) * -gamma).exp(),
    })
}

/// As a matrix product, which cancels too many digits in single precision unless the features were standardised.
fn squared_distances<'a>(x: Value<'a>, vectors: Value<'a>) -> Value<'a> {
    let x = x.cast(DType::F64);
    let vectors = vectors.cast(DType::F64);
    let norms = x.square().reduce(Reducer::Sum, &[1], true) + vectors.square().reduce(Reducer::Sum, &[1], false);
    (norms - x.matmul_transposed(vectors * 2.0, false, true)).max(0.0).cast(DType::F32)
}

/// A model without support vectors is linear.
fn linear_scores(node: Node, count: usize) -> Result<Value> {
    node.ignore("kernel_type|kernel_params|support_vectors|prob_a|prob_b");
    Ok(products(node, count)? + required_list(node, "rho")?.window(0, &[])?)
}

pub(super) fn regressor(node: Node) -> Result<Value> {
    let score = match node.attr_or("n_supports", 0)? {
        0 => linear_scores(node, 1)?,
        count => {
            let weights = node.constant(matrix(node, "coefficients", 1)?);
            kernels(node, count)?.matmul_transposed(weights, false, true)
                + required_list(node, "rho")?.window(0, &[])?
        }
    };
    let score = Transform::of(node)?.apply(score);
    Ok(if node.attr_or("one_class", false)? { score.greater(0.0).select(score.alike(1.0), -1.0) } else { score })
}

pub(super) fn classifier(node: Node) -> Result<Values> {
    let labels = class_labels(node)?;
    let transform = Transform::of(node)?;
    let counts: Vec<usize> = node.attr_or("vectors_per_class", Vec::new())?;
    if counts.iter().all(|&count| count == 0) {
        return linear_classifier(node, labels, transform);
    }
    let classes = labels.len();
    let rho = required_list(node, "rho")?;
    ensure!(
        classes >= 2 && counts.len() == classes,
        "`vectors_per_class` must have an entry for each of two classes or more"
    );
    ensure!(rho.len() == classes * (classes - 1) / 2, "`rho` must have an entry for each pair of classes");
    let margins = duel_margins(node, &counts)? + rho;

    let wins = margins.greater(0.0).cast(DType::F32);
    let index = winner(duel_table(wins, classes).reduce(Reducer::Sum, &[2], false));
    let scores = match list(node, "prob_a")?.zip(list(node, "prob_b")?) {
        Some((slope, offset)) => {
            let chances = (-(margins * slope + offset)).sigmoid().clamp(LEAST_CHANCE, 1.0 - LEAST_CHANCE);
            transform.apply(duel_table(chances, classes).apply(Couple))
        }
        None if classes == 2 => transform.pair(margins, transform != Transform::None),
        None => transform.apply(margins),
    };
    Ok(vec![label(labels, index), scores])
}

fn linear_classifier(node: Node, labels: Tensor, transform: Transform) -> Result<Values> {
    let scores = linear_scores(node, labels.len())?;
    let mut index = winner(scores);
    if labels.len() == 2 {
        // ONNX Runtime and ONNX's reference both take a high score in either column as a vote for the second class.
        let best = scores.reduce(Reducer::Max, &[1], false);
        let are_positive = required_list(node, "coefficients")?.floats()?.iter().all(|&weight| weight >= 0.0);
        index = index.max(if are_positive { best.greater_equal(0.5) } else { best.greater(0.0) }.cast(DType::I64));
    }
    Ok(vec![label(labels, index), transform.apply(scores)])
}

fn pairs(classes: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..classes).flat_map(move |first| (first + 1..classes).map(move |second| (first, second)))
}

/// For each pair of classes, how strongly the support vectors of both speak for the first.
fn duel_margins<'a>(node: Node<'a>, counts: &[usize]) -> Result<Value<'a>> {
    let rivals = counts.len() - 1;
    let kernels = kernels(node, counts.iter().sum())?;
    let weights = matrix(node, "coefficients", rivals)?;
    ensure!(
        weights.shape()[1] == counts.iter().sum::<usize>(),
        "each support vector must have a coefficient for each rival class"
    );
    let weights = node.constant(weights);
    let mut end = 0;
    let against_rivals = |&count: &usize| {
        let start = end;
        end += count as i64;
        kernels.slice(1, start, end).matmul_transposed(weights.slice(1, start, end), false, true)
    };
    let halves = node.builder().concat(&counts.iter().map(against_rivals).collect::<Vec<_>>(), 1);
    let place = |class: usize, rival: usize| (class * rivals + rival) as i64;
    let (first, second): (Vec<_>, Vec<_>) = pairs(counts.len()).map(|(a, b)| (place(a, b - 1), place(b, a))).unzip();
    Ok(halves.gather(&first[..], 1) + halves.gather(&second[..], 1))
}

/// From the first class's share of each duel to `[rows, classes, classes]`, each class's share against each other.
fn duel_table(shares: Value, classes: usize) -> Value {
    let duels = (classes * (classes - 1) / 2) as i64;
    let mut places = vec![2 * duels; classes * classes];
    for ((first, second), duel) in pairs(classes).zip(0..) {
        places[first * classes + second] = duel;
        places[second * classes + first] = duels + duel;
    }
    let all = shares.builder().concat(&[shares, -shares + 1.0], 1).pad([0, 0, 0, 1]);
    all.gather(shares.builder().ints(&places).reshape([classes as i64; 2]), 1)
}
