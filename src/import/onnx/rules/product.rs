//! Matrix products.

use crate::builder::Value;
use crate::error::Result;
use crate::graph::Fact;
use crate::import::common::einsum;
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[rule(&["MatMul"], matmul), rule(&["Gemm"], gemm), rule(&["Einsum"], einsum)];

fn matmul(node: Node) -> Result<Value> {
    let [a, b] = node.inputs()?;
    node.declare(Fact::any(a.dtype()));
    Ok(a.matmul(b))
}

pub(super) fn gemm(node: Node) -> Result<Value> {
    node.ignore("broadcast");
    let [given, b] = node.inputs()?;
    node.declare(Fact::any(given.dtype()));
    let a = if node.version() < 29 { given.of_rank(2) } else { given }.widened();
    let b = b.of_rank(2).widened();
    let transpose_a = node.attr_or("transA", false)?;
    let transpose_b = node.attr_or("transB", false)?;
    let product = match a.rank()? {
        1 => a.unsqueeze(&[0]).matmul_transposed(b, false, transpose_b).squeeze(&[0]),
        _ => a.matmul_transposed(b, transpose_a, transpose_b),
    };
    let (alpha, beta): (f64, f64) = (node.attr_or("alpha", 1.0)?, node.attr_or("beta", 1.0)?);
    let leaves_integers =
        a.dtype().is_integer() && [alpha, beta].iter().any(|factor| factor.fract() != 0.0 || *factor < 0.0);
    let dtype = if leaves_integers { DType::F64 } else { a.dtype() };
    let y = scaled(product.cast(dtype), alpha);
    let Some(c) = node.optional(2).filter(|_| beta != 0.0) else { return Ok(y.cast(given.dtype())) };
    Ok((y + scaled(c.expect_within("the addend", y.shape())?.cast(dtype), beta)).cast(given.dtype()))
}

fn scaled(x: Value, factor: f64) -> Value {
    if factor == 1.0 { x } else { x * factor }
}
