//! Matrix products, and the steps that TensorFlow's optimiser fuses onto products and convolutions.

use defrost_kernels::Activation;

use super::layout::is_channels_first;
use crate::builder::Value;
use crate::error::{Error, Result, ensure};
use crate::import::common::einsum;
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["MatMul"], |node| matmul(node, node.inputs()?)),
    rule(&["SparseMatMul"], sparse_matmul),
    rule(&["_FusedMatMul"], |node| fused_steps(node, matmul(node, node.inputs()?)?, 1)),
    rule(&["BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"], batch_matmul),
    rule(&["Einsum"], einsum),
    rule(&["BiasAdd", "BiasAddV1"], bias_add),
];

fn matmul<'a>(node: Node<'a>, [a, b]: [Value<'a>; 2]) -> Result<Value<'a>> {
    let transpose_a = node.attr_or("transpose_a", false)?;
    let transpose_b = node.attr_or("transpose_b", false)?;
    Ok(a.of_rank(2).matmul_transposed(b.of_rank(2), transpose_a, transpose_b))
}

/// The operands are dense, with a hint that they hold many zeros.
fn sparse_matmul(node: Node) -> Result<Value> {
    node.ignore("a_is_sparse|b_is_sparse");
    matmul(node, node.inputs()?.map(|operand| operand.cast(DType::F32)))
}

fn batch_matmul(node: Node) -> Result<Value> {
    let [a, b] = node.inputs()?;
    let dtype = node.attr_or("Tout", a.dtype())?;
    let adjoint_a = node.attr_or("adj_x", false)?;
    let adjoint_b = node.attr_or("adj_y", false)?;
    let [a, b] = [(a, adjoint_a), (b, adjoint_b)].map(|(x, adjoint)| if adjoint { x.conjugate() } else { x });
    Ok(a.cast(dtype).matmul_transposed(b.cast(dtype), adjoint_a, adjoint_b))
}

fn bias_add(node: Node) -> Result<Value> {
    let [x, bias] = node.inputs()?;
    ensure!(bias.dtype() == x.dtype(), "the bias is {}, but the input is {}", bias.dtype(), x.dtype());
    node.declare(x.fact().form());
    let (axis, rank) = if is_channels_first(node)? { (1, x.rank()?.saturating_sub(1)) } else { (-1, 1) };
    Ok(x + bias.expect_along("the bias", x, axis)?.of_rank(1).with_rank(rank))
}

/// Applies the `fused_ops`, whose operands follow the first two inputs. A value for each channel needs `rank` axes.
pub(super) fn fused_steps<'a>(node: Node<'a>, mut y: Value<'a>, rank: usize) -> Result<Value<'a>> {
    node.ignore("num_args|num_host_args");
    let epsilon = node.attr_or("epsilon", 1e-4)?;
    let slope = node.attr_or("leakyrelu_alpha", 0.2)?;
    let mut indices = 2..;
    let mut operand = |rank| node.input(indices.next().unwrap_or(0)).map(|value| value.with_rank(rank));
    for step in node.attr_or("fused_ops", Vec::<String>::new())? {
        y = match step.as_str() {
            "BiasAdd" => y + operand(rank)?,
            "Add" | "AddV2" => y + operand(0)?,
            "FusedBatchNorm" => y.batch_norm([operand(rank)?, operand(rank)?, operand(rank)?, operand(rank)?], epsilon),
            "Elu" => y.elu(1.0),
            "Relu" => y.activate(Activation::Relu),
            "Relu6" => y.activate(Activation::Clamp { min: 0.0, max: 6.0 }),
            "LeakyRelu" => y.activate(Activation::LeakyRelu(slope)),
            "Tanh" => y.tanh(),
            "Sigmoid" => y.sigmoid(),
            "GeluExact" => y.activate(Activation::Gelu),
            "GeluApproximate" => y.activate(Activation::GeluTanh),
            _ => return Err(Error::unsupported(format_args!("the fused operator {step:?} is not supported"))),
        };
    }
    Ok(y)
}
