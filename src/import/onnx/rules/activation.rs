//! Activation functions.

use defrost_kernels::Activation;

use super::math::aligned_at;
use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::ops::Unary;

pub(super) const RULES: &[Rule] = &[
    rule(&["Relu"], |node| activate(node, Activation::Relu)),
    rule(&["Sigmoid"], |node| activate(node, Activation::Sigmoid)),
    rule(&["Tanh"], |node| activate(node, Activation::Tanh)),
    rule(&["HardSwish"], |node| activate(node, Activation::HardSwish)),
    rule(&["HardSigmoid"], hard_sigmoid),
    rule(&["LeakyRelu"], |node| activate(node, Activation::LeakyRelu(node.attr_or("alpha", 0.01)?))),
    rule(&["Softplus"], |node| node.emit(Unary::Softplus)),
    rule(&["Gelu"], |node| rounded_once(node, gelu)),
    rule(&["Swish"], |node| rounded_once(node, swish)),
    rule(&["GeGLU"], |node| gated(node, gelu)),
    rule(&["SwiGLU"], |node| gated(node, swish)),
    rule(&["Elu"], |node| rounded_once(node, |node, x| Ok(x.elu(node.attr_or("alpha", 1.0)?)))),
    rule(&["Selu"], |node| rounded_once(node, selu)),
    rule(&["Celu"], |node| rounded_once(node, celu)),
    rule(&["Softsign"], |node| rounded_once(node, |_, x| Ok(x.softsign()))),
    rule(&["Mish"], |node| rounded_once(node, |_, x| Ok(x * x.apply(Unary::Softplus).tanh()))),
    rule(&["ThresholdedRelu"], |node| rounded_once(node, thresholded_relu)),
    rule(&["Shrink"], |node| rounded_once(node, shrink)),
    rule(&["PRelu"], prelu),
    rule(&["Clip"], clip),
];

type Function = for<'a> fn(Node<'a>, Value<'a>) -> Result<Value<'a>>;

fn activate(node: Node, activation: Activation) -> Result<Value> {
    node.emit(Unary::Activate(activation))
}

fn rounded_once(node: Node, function: Function) -> Result<Value> {
    let x = node.input(0)?;
    Ok(function(node, x.widened())?.cast(x.dtype()))
}

fn gated(node: Node, function: Function) -> Result<Value> {
    let [gate, x] = node.inputs()?;
    ensure!(gate.dtype() == x.dtype(), "the gate is {}, but the value is {}", gate.dtype(), x.dtype());
    gate.require_same_shape(x, "the gate and the value")?;
    Ok((function(node, gate.widened())? * x.widened()).cast(x.dtype()))
}

fn hard_sigmoid(node: Node) -> Result<Value> {
    activate(node, Activation::HardSigmoid { alpha: node.attr_or("alpha", 0.2)?, beta: node.attr_or("beta", 0.5)? })
}

fn gelu<'a>(node: Node<'a>, x: Value<'a>) -> Result<Value<'a>> {
    Ok(x.activate(node.choice("approximate", &[("none", Activation::Gelu), ("tanh", Activation::GeluTanh)])?))
}

fn swish<'a>(node: Node<'a>, x: Value<'a>) -> Result<Value<'a>> {
    let alpha = node.attr_or("alpha", 1.0)?;
    Ok(if alpha == 1.0 { x.activate(Activation::Swish) } else { x * (x * alpha).sigmoid() })
}

fn selu<'a>(node: Node<'a>, x: Value<'a>) -> Result<Value<'a>> {
    let (alpha, gamma): (f32, f32) = if node.version() < 6 { (1.6732, 1.0507) } else { (1.673_263_2, 1.050_701) };
    Ok(x.elu(node.attr_or("alpha", alpha.into())?) * node.attr_or("gamma", f64::from(gamma))?)
}

fn celu<'a>(node: Node<'a>, x: Value<'a>) -> Result<Value<'a>> {
    let alpha = node.attr_or("alpha", 1.0)?;
    let below = if alpha > 0.0 { (x / alpha).expm1_below_zero() } else { (x / alpha).apply(Unary::Expm1) };
    Ok(x.less(0.0).select(below * alpha, x))
}

fn thresholded_relu<'a>(node: Node<'a>, x: Value<'a>) -> Result<Value<'a>> {
    Ok(x.greater(node.attr_or("alpha", 1.0)?).select(x, 0.0))
}

fn shrink<'a>(node: Node<'a>, x: Value<'a>) -> Result<Value<'a>> {
    let bias = node.attr_or("bias", 0.0)?;
    let limit = node.attr_or("lambd", 0.5)?;
    let x = x.fractional();
    Ok(x.less(-limit).select(x + bias, x.greater(limit).select(x - bias, 0.0)))
}

fn prelu(node: Node) -> Result<Value> {
    let [x, mut slope] = node.inputs()?;
    // Before broadcasting was defined, a vector held one slope for each channel.
    if node.version() < 7 && slope.rank()? == 1 && x.rank()? > 2 {
        slope = aligned_at(slope, x, 1)?;
    }
    Ok(x.less(0.0).select(x * slope, x))
}

fn clip(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    let bound = |name, index, default: f32| -> Result<Option<Value>> {
        let number = node.attr_optional(name)?.or((6..11).contains(&node.version()).then_some(f64::from(default)));
        Ok(number.map(|bound| x.alike(bound)).or(node.optional(index).map(Value::as_scalar)))
    };
    let raised = bound("min", 1, f32::MIN)?.map_or(x, |low| x.max(low));
    Ok(bound("max", 2, f32::MAX)?.map_or(raised, |high| raised.min(high)))
}
