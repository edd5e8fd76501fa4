//! Activation functions, and the derivatives that graphs hold when they compute a gradient by their input.

use defrost_kernels::Activation;

use crate::builder::Value;
use crate::error::Result;
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::ops::Unary;

const SELU_ALPHA: f64 = 1.673_263_242_354_377_2;
const SELU_SCALE: f64 = 1.050_700_987_355_480_5;

pub(super) const RULES: &[Rule] = &[
    rule(&["Relu"], |node| node.emit(Unary::Activate(Activation::Relu))),
    rule(&["Relu6"], relu6),
    rule(&["LeakyRelu"], |node| node.emit(Unary::Activate(Activation::LeakyRelu(node.attr_or("alpha", 0.2)?)))),
    rule(&["Sigmoid"], |node| node.emit(Unary::Activate(Activation::Sigmoid))),
    rule(&["Tanh"], |node| node.emit(Unary::Activate(Activation::Tanh))),
    rule(&["Elu"], |node| Ok(node.input(0)?.elu(1.0))),
    rule(&["Selu"], |node| Ok(node.input(0)?.elu(SELU_ALPHA) * SELU_SCALE)),
    rule(&["Softplus"], |node| node.emit(Unary::Softplus)),
    rule(&["Softsign"], |node| Ok(node.input(0)?.softsign())),
    rule(&["ReluGrad"], |node| paired(node).map(|[dy, x]| dy * x.greater(0.0).cast(dy.dtype()))),
    rule(&["Relu6Grad"], |node| paired(node).map(|[dy, x]| dy * (x.greater(0.0) & x.less(6.0)).cast(dy.dtype()))),
    rule(&["LeakyReluGrad"], leaky_relu_grad),
    rule(&["EluGrad"], |node| paired(node).map(|[dy, y]| y.less(0.0).select(dy * (y + 1.0), dy))),
    rule(&["SeluGrad"], selu_grad),
    rule(&["SoftplusGrad"], |node| paired(node).map(|[dy, x]| dy * x.sigmoid())),
    rule(&["SoftsignGrad"], |node| paired(node).map(|[dy, x]| dy / (x.abs() + 1.0).square())),
    // Unlike the next three, these two leave it to the graph to conjugate.
    rule(&["SigmoidGrad"], |node| paired(node).map(|[y, dy]| dy * (y * (-y + 1.0)))),
    rule(&["TanhGrad"], |node| paired(node).map(|[y, dy]| dy * (-y.square() + 1.0))),
    rule(&["SqrtGrad"], |node| paired(node).map(|[y, dy]| chained(dy, y.alike(0.5) / y))),
    rule(&["RsqrtGrad"], |node| paired(node).map(|[y, dy]| chained(dy, y.square() * y * -0.5))),
    rule(&["ReciprocalGrad", "InvGrad"], |node| paired(node).map(|[y, dy]| chained(dy, -y.square()))),
];

fn relu6(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    Ok(if x.dtype().is_integer() { x.clamp(0, 6) } else { x.activate(Activation::Clamp { min: 0.0, max: 6.0 }) })
}

/// A gradient, and the values that it goes with.
fn paired(node: Node<'_>) -> Result<[Value<'_>; 2]> {
    let [first, second] = node.inputs()?;
    first.require_same_shape(second, "the inputs").map(|()| [first, second])
}

/// A gradient of 0 stays 0 at a pole.
fn chained<'a>(dy: Value<'a>, slope: Value<'a>) -> Value<'a> {
    dy.equal(0.0).select(dy, dy * slope.conjugate())
}

fn leaky_relu_grad(node: Node) -> Result<Value> {
    let [dy, x] = paired(node)?;
    Ok(x.greater(0.0).select(dy, dy * node.attr_or("alpha", f64::from(0.2f32))?))
}

fn selu_grad(node: Node) -> Result<Value> {
    let [dy, y] = paired(node)?;
    Ok(dy * y.less(0.0).select(y + SELU_ALPHA * SELU_SCALE, SELU_SCALE))
}
