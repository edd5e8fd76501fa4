//! The experimental operators of ONNX's first versions. The standard dropped them, and converted models still hold them.

use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::ops::Unary;
use crate::tensor::Tensor;

pub(super) const RULES: &[Rule] = &[
    rule(&["ImageScaler"], image_scaler),
    rule(&["Crop"], crop),
    rule(&["Scale"], |node| Ok(node.input(0)? * node.attr_or("scale", 1.0)?)),
    rule(&["Affine"], |node| Ok(node.input(0)? * node.attr_or("alpha", 1.0)? + node.attr_or("beta", 0.0)?)),
    rule(&["ScaledTanh"], |node| scaled(node, Value::tanh)),
    rule(&["ParametricSoftplus"], |node| scaled(node, |x| x.apply(Unary::Softplus))),
];

fn image_scaler(node: Node) -> Result<Value> {
    let x = node.input(0)?.of_rank(4);
    let scaled = x * node.attr_or("scale", 1.0)?;
    let bias: Vec<f32> = node.attr_or("bias", Vec::new())?;
    if bias.is_empty() {
        return Ok(scaled);
    }
    Ok(scaled + x.alike(Tensor::vector(&bias)).expect_along("the bias", x, 1)?.with_rank(3))
}

fn crop(node: Node) -> Result<Value> {
    let x = node.input(0)?.of_rank(4);
    let [left, top, right, bottom] = node.attr::<[usize; 4]>("border")?.map(|side| side as i64);
    let sizes: Vec<usize> = node.attr_or("scale", Vec::new())?;
    ensure!(matches!(sizes.len(), 0 | 2), "`scale` must hold a height and a width, but it is {sizes:?}");
    let mut cropped = x;
    for (index, (before, after)) in [(top, bottom), (left, right)].into_iter().enumerate() {
        let axis = 2 + index as i64;
        let end = sizes.get(index).map_or(x.size(axis) - after, |&size| node.builder().int(before + size as i64));
        node.builder().require(end.greater_equal(before) & end.less_equal(x.size(axis)), "the crop leaves the image");
        cropped = cropped.slice(axis, before, end);
    }
    Ok(cropped)
}

fn scaled<'a>(node: Node<'a>, activation: fn(Value<'a>) -> Value<'a>) -> Result<Value<'a>> {
    Ok(activation(node.input(0)? * node.attr::<f64>("beta")?) * node.attr::<f64>("alpha")?)
}
