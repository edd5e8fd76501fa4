//! Activations with their biases, and products with their activations.

use defrost_kernels::Activation;

use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::import::node::Node;
use crate::import::onnx::rules::named_activation::NamedActivation;
use crate::import::onnx::rules::{convolution, product};
use crate::import::rule::{Rule, rule};

pub(crate) const RULES: &[Rule] = &[
    rule(&["com.microsoft.Gelu", "com.microsoft.BiasGelu"], |node| biased(node, Activation::Gelu)),
    rule(&["com.microsoft.FastGelu"], |node| biased(node, Activation::GeluTanh)),
    rule(&["com.microsoft.QuickGelu"], quick_gelu),
    rule(&["com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul"], fused_matmul),
    rule(&["com.microsoft.FusedGemm"], fused_gemm),
    rule(&["com.microsoft.FusedConv"], fused_conv),
];

fn biased(node: Node, activation: Activation) -> Result<Value> {
    let x = node.input(0)?;
    let Some(bias) = node.optional(1) else { return Ok(x.activate(activation)) };
    let sum = x.widened() + bias.expect_along("the bias", x, -1)?.widened();
    Ok(sum.activate(activation).cast(x.dtype()))
}

fn quick_gelu(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    let alpha = node.attr_or("alpha", 1.702)?;
    if alpha == 1.0 {
        return Ok(x.activate(Activation::Swish));
    }
    Ok((x.widened() * (x.widened() * alpha).sigmoid()).cast(x.dtype()))
}

fn fused_matmul(node: Node) -> Result<Value> {
    let operand = |index: usize, name: &str| -> Result<Value> {
        let x = node.input(index)?.widened();
        let rank = node.input(index)?.rank()?;
        let batch_follows_rows = node.attr_or(&format!("transBatch{name}"), false)?;
        ensure!(rank > 2 || !batch_follows_rows, "{name} has no batch axes to transpose");
        let x = if batch_follows_rows { x.move_axis(0, -2) } else { x };
        Ok(if node.attr_or(&format!("trans{name}"), false)? && rank > 1 { x.move_axis(-1, -2) } else { x })
    };
    let product = operand(0, "A")?.matmul(operand(1, "B")?);
    let alpha = node.attr_or("alpha", 1.0)?;
    Ok(if alpha == 1.0 { product } else { product * alpha }.cast(node.input(0)?.dtype()))
}

fn fused_gemm(node: Node) -> Result<Value> {
    let parameters = [node.attr_optional("activation_alpha")?, node.attr_optional("activation_beta|activation_gamma")?];
    activated(node, product::gemm(node)?, parameters)
}

fn fused_conv(node: Node) -> Result<Value> {
    let y = convolution::conv(node)?;
    let parameters = node.attr_or::<Vec<f32>>("activation_params", vec![])?;
    let y = node.optional(3).map_or(y, |residual| y + residual);
    activated(node, y, [0, 1].map(|index| parameters.get(index).copied()))
}

fn activated<'a>(node: Node<'a>, x: Value<'a>, [alpha, beta]: [Option<f32>; 2]) -> Result<Value<'a>> {
    let Some(name) = node.attr_optional::<String>("activation")? else { return Ok(x) };
    Ok(NamedActivation::new(&name, &mut alpha.into_iter(), &mut beta.into_iter())?.apply(x))
}
