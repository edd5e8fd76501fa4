//! Linear models.

use super::scores::{Transform, exceeds, label, winner};
use super::{class_labels, float_rows, list, matrix};
use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::import::node::Node;
use crate::import::rule::Values;

/// The products of the rows with `count` rows of coefficients.
pub(super) fn products(node: Node, count: usize) -> Result<Value> {
    Ok(float_rows(node)?.matmul_transposed(node.constant(matrix(node, "coefficients", count)?), false, true))
}

fn scores(node: Node, count: usize) -> Result<Value> {
    let products = products(node, count)?;
    let intercepts = list(node, "intercepts")?;
    ensure!(intercepts.iter().all(|all| all.len() == count), "there must be {count} intercepts");
    Ok(intercepts.map_or(products, |intercepts| products + intercepts))
}

pub(super) fn regressor(node: Node) -> Result<Value> {
    Ok(Transform::of(node)?.apply(scores(node, node.attr_or("targets", 1)?)?))
}

pub(super) fn classifier(node: Node) -> Result<Values> {
    node.ignore("multi_class");
    let labels = class_labels(node)?;
    let transform = Transform::of(node)?;
    let count = list(node, "intercepts")?.map_or(labels.len(), |intercepts| intercepts.len());
    let scores = scores(node, count)?;
    if (count, labels.len()) == (1, 2) {
        return Ok(vec![label(labels, exceeds(scores, 0.0)), transform.pair(scores, true)]);
    }
    ensure!(count == labels.len(), "there are {count} rows of coefficients for {} classes", labels.len());
    Ok(vec![label(labels, winner(scores)), transform.apply(scores)])
}
