//! Operators that make a tensor, or hand one on.

use bytes::Bytes;

use crate::builder::Value;
use crate::error::{Result, bail, ensure};
use crate::graph::Fact;
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::ops::Range;
use crate::tensor::{DType, Tensor};

pub(super) const RULES: &[Rule] = &[
    rule(&["Identity"], |node| node.input(0)),
    rule(&["Constant"], |node| constant(node).map(|tensor| node.constant(tensor))),
    rule(&["ConstantOfShape"], constant_of_shape),
    rule(&["Range"], range),
    rule(&["EyeLike"], eye_like),
    rule(&["OneHot"], one_hot),
];

fn constant(node: Node) -> Result<Tensor> {
    if let Some(tensor) = node.attr_optional("value|sparse_value")? {
        Ok(tensor)
    } else if let Some(number) = node.attr_optional::<f32>("value_float")? {
        Ok(Tensor::scalar(number))
    } else if let Some(numbers) = node.attr_optional::<Vec<f32>>("value_floats")? {
        Ok(Tensor::vector(&numbers))
    } else if let Some(number) = node.attr_optional::<i64>("value_int")? {
        Ok(Tensor::scalar(number))
    } else if let Some(numbers) = node.attr_optional::<Vec<i64>>("value_ints")? {
        Ok(Tensor::vector(&numbers))
    } else if let Some(string) = node.attr_optional("value_string")? {
        Tensor::from_shared_strings(&[], vec![string])
    } else if let Some(strings) = node.attr_optional::<Vec<Bytes>>("value_strings")? {
        Tensor::from_shared_strings(&[strings.len()], strings)
    } else {
        bail!("the attribute `value` is missing")
    }
}

fn constant_of_shape(node: Node) -> Result<Value> {
    let fill = node.attr_or("value", Tensor::scalar(0f32))?.reshaped(&[]).map_err(|error| error.at("`value`"))?;
    Ok(node.constant(fill).broadcast(node.input(0)?))
}

fn range(node: Node) -> Result<Value> {
    let inputs = node.inputs::<3>()?;
    let stash = node.attr_or("stash_type", DType::F32)?;
    let dtype = inputs[0].dtype();
    let inputs = inputs.map(|input| if input.dtype().is_short_float() { input.cast(stash) } else { input });
    Ok(node.builder().apply(Range, &inputs).cast(dtype))
}

fn eye_like(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    ensure!(x.rank()? == 2, "the input must be a matrix, but it is {}", x.fact());
    Ok(node.builder().diagonals(x.matrix_size()).equal(node.attr_or("k", 0)?).cast(node.attr_or("dtype", x.dtype())?))
}

fn one_hot(node: Node) -> Result<Value> {
    let [indices, depth, values] = node.inputs()?;
    let values = values.flatten().expect_dims("the values", &[2.into()])?;
    node.declare(Fact::any(values.dtype()));
    let indices = indices.cast(DType::I64);
    let depth = depth.as_scalar().cast(DType::I64);
    let is_on = indices.less(0).select(indices + depth, indices).one_hot(depth, node.attr_or("axis", -1)?)?;
    Ok(is_on.select(values.gather(1, 0), values.gather(0, 0)))
}
