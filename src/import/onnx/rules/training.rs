//! Losses, and the steps of optimisers.

use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::import::node::Node;
use crate::import::onnx::gradient;
use crate::import::rule::{Rule, Values, rule, rule_many, structural};
use crate::ops::Reducer;
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["NegativeLogLikelihoodLoss"], |node| likelihood_loss(node, node.input(0)?.widened())),
    rule_many(&["SoftmaxCrossEntropyLoss"], cross_entropy_loss),
    structural(&[gradient::OPERATOR]),
    rule_many(&["ai.onnx.preview.training.Momentum"], momentum),
    rule_many(&["ai.onnx.preview.training.Adagrad"], adagrad),
    rule_many(&["ai.onnx.preview.training.Adam"], adam),
];

fn cross_entropy_loss(node: Node) -> Result<Values> {
    let scores = node.input(0)?;
    let log_chances = scores.widened().log_softmax(1);
    Ok(vec![likelihood_loss(node, log_chances)?, log_chances.cast(scores.dtype())])
}

/// The classes are on axis 1.
fn likelihood_loss<'a>(node: Node<'a>, log_chances: Value<'a>) -> Result<Value<'a>> {
    let labels = node.input(1)?.cast(DType::I64);
    let builder = node.builder();
    let counts = match node.attr_optional::<i64>("ignore_index")? {
        Some(ignored) => !labels.equal(ignored),
        None => labels.equal(labels),
    };
    let labels = counts.select(labels, 0);
    builder.require(labels.greater_equal(0), "a label is negative");
    let weights =
        node.optional(2).map_or_else(|| log_chances.alike(1.0), |weights| weights.widened().gather(labels, 0));
    let places = builder.vector(&[log_chances.size(0), log_chances.shape().slice(0, 2, i64::MAX)]);
    builder.require(labels.shape().equal(places), "there must be a label for each place");
    let picked = log_chances.gather_elements(labels.unsqueeze(&[1]), 1).squeeze(&[1]);
    let losses = counts.select(-picked * weights, 0.0);
    let loss = match node.choice("reduction", &[("mean", Some(true)), ("sum", Some(false)), ("none", None)])? {
        Some(true) => losses.reduce_all(Reducer::Sum) / counts.select(weights, 0.0).reduce_all(Reducer::Sum),
        Some(false) => losses.reduce_all(Reducer::Sum),
        None => losses,
    };
    Ok(loss.cast(node.input(0)?.dtype()))
}

/// What an optimiser knows when it updates one tensor. The numbers have that tensor's type.
struct Update<'a, const N: usize> {
    rate: Value<'a>,
    /// How many updates came before.
    count: Value<'a>,
    x: Value<'a>,
    /// With the gradient of the penalty on the tensor's norm.
    gradient: Value<'a>,
    state: [Value<'a>; N],
}

/// Inputs: the rate, the count, all tensors, all gradients, and all of each kind of state. `update` gives a tensor's
/// new value and state, and the outputs are grouped by kind as well.
fn optimize<'a, const N: usize>(
    node: Node<'a>,
    update: impl Fn(Update<'a, N>) -> (Value<'a>, [Value<'a>; N]),
) -> Result<Values<'a>> {
    let [rate, count] = node.inputs()?.map(Value::as_scalar);
    let inputs = node.all_inputs()?.split_off(2);
    ensure!(inputs.len() % (N + 2) == 0, "each tensor needs {} inputs, but there are {}", N + 2, inputs.len());
    let tensors = inputs.len() / (N + 2);
    let penalty = node.attr_or("norm_coefficient", 0.0)?;
    let step = |index: usize| {
        let x = inputs[index];
        let state = std::array::from_fn(|kind| inputs[(kind + 2) * tensors + index]);
        let gradient = x * penalty + inputs[tensors + index];
        update(Update { rate: rate.cast(x.dtype()), count: count.cast(x.dtype()), x, gradient, state })
    };
    let (values, states): (Values, Vec<_>) = (0..tensors).map(step).unzip();
    Ok(values.into_iter().chain((0..N).flat_map(|kind| states.iter().map(move |state| state[kind]))).collect())
}

fn momentum(node: Node) -> Result<Values> {
    let (alpha, beta): (f64, f64) = (node.attr("alpha")?, node.attr("beta")?);
    let looks_ahead = node.required_choice("mode", &[("standard", false), ("nesterov", true)])?;
    optimize(node, |Update { rate, count, x, gradient, state: [velocity] }| {
        let velocity = velocity * alpha + count.greater(0.0).select(gradient * beta, gradient);
        (x - rate * if looks_ahead { gradient + velocity * alpha } else { velocity }, [velocity])
    })
}

fn adagrad(node: Node) -> Result<Values> {
    let decay = node.attr_or("decay_factor", 0.0)?;
    let epsilon = node.attr_or("epsilon", 1e-6)?;
    optimize(node, |Update { rate, count, x, gradient, state: [squares] }| {
        let squares = squares + gradient.square();
        (x - rate / (count * decay + 1.0) * gradient / (squares.sqrt() + epsilon), [squares])
    })
}

fn adam(node: Node) -> Result<Values> {
    let alpha = f64::from(node.attr_or("alpha", 0.9f32)?);
    let beta = f64::from(node.attr_or("beta", 0.999f32)?);
    let epsilon = node.attr_or("epsilon", 1e-6)?;
    let shrinkage = node.attr_or("norm_coefficient_post", 0.0)?;
    optimize(node, |Update { rate, count, x, gradient, state: [mean, squares] }| {
        let mean = mean * alpha + gradient * (1.0 - alpha);
        let squares = squares * beta + gradient.square() * (1.0 - beta);
        let filled = |decay: f64| -x.alike(decay).pow(count) + 1.0;
        let rate = count.greater(0.0).select(rate * filled(beta).sqrt() / filled(alpha), rate);
        ((x - rate * mean / (squares.sqrt() + epsilon)) * (1.0 - shrinkage), [mean, squares])
    })
}
