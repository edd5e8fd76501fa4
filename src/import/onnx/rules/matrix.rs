//! Determinants, and products with one of several matrices.

use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::graph::Fact;
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::ops::{Linalg, NonZero, Update};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] =
    &[rule(&["Det"], |node| node.emit(Linalg::Determinant)), rule(&["GroupedMatMul"], grouped_matmul)];

/// One product for each group, with the rows that chose it, so that no matrix is copied for each row.
fn grouped_matmul(node: Node) -> Result<Value> {
    let [x, weights, choices] = node.inputs()?;
    let builder = node.builder();
    node.declare(Fact::of_rank(x.dtype(), 3));
    let ranks = [x.rank()?, weights.rank()?, choices.rank()?];
    ensure!(ranks == [2, 3, 2], "the inputs must have 2, 3 and 2 axes, but they have {ranks:?}");
    let is_transposed = node.attr_or("transB", false)?;
    let groups = weights.size(0);
    let choices = choices.cast(DType::I64);
    builder.require(choices.greater_equal(0) & choices.less(groups), "a group's index is out of range");
    builder.require(choices.size(0).equal(x.size(0)), "the input and the indices differ in their number of rows");
    let shape = builder.vector(&[choices.shape(), weights.size(if is_transposed { 1 } else { 2 })]);
    let first = [builder.int(0), builder.zeros(x.dtype(), shape)];
    let last = builder.repeat(
        &first,
        |state| Ok(state[0].less(groups)),
        |state| {
            let group = state[0];
            let places = choices.equal(state[0]).apply(NonZero);
            let rows = x.gather(places.gather(0, 1), 0).widened();
            let matrix = weights.gather(group, 0).widened();
            let product = rows.matmul_transposed(matrix, false, is_transposed);
            let product = node.optional(3).map_or(product, |bias| product + bias.gather(group, 0).widened());
            Ok(vec![group + 1, state[1].scatter_nd(places, product.cast(x.dtype()), Update::Replace)])
        },
    )?;
    Ok(last[1])
}
