//! What skl2onnx writes for nearest neighbours, Gaussian processes and feature hashing.

use crate::builder::Value;
use crate::error::Result;
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::ops::Reducer;
use crate::ops::text::MurmurHash3;
use crate::tensor::DType;

pub(crate) const RULES: &[Rule] =
    &[rule(&["com.microsoft.CDist"], distances), rule(&["com.microsoft.MurmurHash3"], murmur_hash)];

/// Between each row of one matrix and each of another.
///
/// By way of a product, so that no tensor holds all differences. In `float64`, what cancels there leaves the distances
/// of near `float32` rows intact.
fn distances(node: Node) -> Result<Value> {
    let dtype = node.input(0)?.dtype();
    let [a, b] = node.inputs()?.map(|rows| rows.of_rank(2).cast(DType::F64));
    let [a_squares, b_squares] = [a, b].map(|rows| rows.square().reduce(Reducer::Sum, &[1], false));
    let squared = (a_squares.unsqueeze(&[1]) + b_squares - a.matmul_transposed(b, false, true) * 2.0).max(0.0);
    let takes_root = node.choice("metric", &[("sqeuclidean", false), ("euclidean", true)])?;
    Ok(if takes_root { squared.sqrt() } else { squared }.cast(dtype))
}

fn murmur_hash(node: Node) -> Result<Value> {
    let hashes = node.emit(MurmurHash3 { seed: node.attr_or("seed", 0i64)? as u32 })?;
    Ok(if node.attr_or("positive", true)? { hashes } else { hashes.cast(DType::I32) })
}
