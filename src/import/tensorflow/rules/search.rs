//! Finding, ranking and telling elements apart.

use crate::builder::Value;
use crate::error::{Error, Result, ensure};
use crate::graph::Fact;
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::{NonZero, Reducer, SearchSorted};
use crate::tensor::{DType, Tensor};

pub(super) const RULES: &[Rule] = &[
    rule(&["Where"], |node| Ok(node.input(0)?.cast(DType::Bool).apply(NonZero))),
    rule_many(&["TopK", "TopKV2"], top_k),
    rule_many(&["ApproxTopK"], approximate_top_k),
    rule(&["InTopK", "InTopKV2"], in_top_k),
    rule(&["NthElement"], nth_element),
    rule_many(&["Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2"], unique),
    rule_many(&["ListDiff"], list_diff),
    rule(&["LowerBound"], |node| search_sorted(node, false)),
    rule(&["UpperBound"], |node| search_sorted(node, true)),
    rule(&["Bucketize"], bucketize),
    rule_many(&["BoostedTreesBucketize"], bucketize_features),
];

/// The count that is an attribute in an operator's first version, and an input in its second.
fn count(node: Node, input: usize) -> Result<Value> {
    let stated = node.attr_optional("k")?.map(|count| node.builder().int(count));
    stated.or(node.optional(input)).ok_or_else(|| Error::invalid("the count `k` is missing"))
}

fn top_k(node: Node) -> Result<Values> {
    node.ignore("sorted");
    let (values, indices) = node.input(0)?.top_k(count(node, 1)?, true);
    Ok(vec![values, indices.cast(node.attr_or("index_type", DType::I32)?)])
}

/// The exact answer meets every target for recall.
fn approximate_top_k(node: Node) -> Result<Values> {
    node.ignore("recall_target|reduction_input_size_override");
    ensure!(node.attr_or("aggregate_to_topk", true)?, "partial results have no defined shape");
    let axis = node.attr_or("reduction_dimension", -1)?;
    let [values, indices] = node.input(0)?.top_k_along(axis, count(node, 1)?, node.attr_or("is_max_k", true)?);
    Ok(vec![values, indices.cast(DType::I32)])
}

/// False for a target that is out of range, and for a row with a score that is not finite.
fn in_top_k(node: Node) -> Result<Value> {
    let [scores, targets] = node.inputs()?;
    scores.fact().dims_of_rank(2, "the predictions")?;
    node.builder().require(targets.size(0).equal(scores.size(0)), "there must be a target for each row");
    let targets = targets.cast(DType::I64);
    let is_class = targets.greater_equal(0) & targets.less(scores.size(1));
    let own = scores.gather_elements(is_class.select(targets, 0).unsqueeze(&[1]), 1);
    let better = scores.greater(own).cast(DType::I64).reduce(Reducer::Sum, &[1], false);
    let is_finite = scores.abs().less(f64::INFINITY).reduce(Reducer::Min, &[1], false);
    Ok(is_class & is_finite & better.less(count(node, 2)?.cast(DType::I64)))
}

fn nth_element(node: Node) -> Result<Value> {
    let [x, place] = node.inputs()?;
    node.builder().require(place.greater_equal(0), "the place is negative");
    let found = x.top_k(place + 1, node.attr_or("reverse", false)?).0.gather(-1, -1);
    // Equal values share the gradient.
    Ok(found.with_gradient_from(&[x], |found, x| {
        let is_equal = x[0].equal(found.unsqueeze(&[-1])).cast(found.dtype());
        Ok((x[0] * is_equal).reduce(Reducer::Sum, &[-1], false) / is_equal.reduce(Reducer::Sum, &[-1], false))
    }))
}

fn unique(node: Node) -> Result<Values> {
    let x = node.input(0)?;
    let dtype = node.attr_or("out_idx", DType::I32)?;
    node.declare_resized(x);
    (0..2).for_each(|_| node.declare(Fact::of_rank(dtype, 1)));
    let axes = node.known_optional::<Vec<i64>>(1)?.unwrap_or_default();
    ensure!(axes.len() == 1 || (axes.is_empty() && x.fact().rank().unwrap_or(1) == 1), "{} needs one axis", x.fact());
    let [values, _, groups, sizes] = x.unique(axes.first().copied().unwrap_or(0), false)?;
    Ok(vec![values, groups.cast(dtype), sizes.cast(dtype)])
}

/// Put after the unwanted values, an element is kept if its first occurrence is not among them.
fn list_diff(node: Node) -> Result<Values> {
    let [x, unwanted] = node.inputs()?;
    x.fact().dims_of_rank(1, "the list")?;
    let [_, firsts, groups, _] = node.builder().concat(&[unwanted, x], 0).unique(0, false)?;
    let kept =
        firsts.gather(groups.slice(0, unwanted.size(0), i64::MAX), 0).greater_equal(unwanted.size(0)).positions();
    Ok(vec![x.gather(kept, 0), kept.cast(node.attr_or("out_idx", DType::I32)?)])
}

fn search_sorted(node: Node, after_equals: bool) -> Result<Value> {
    Ok(node.emit(SearchSorted { after_equals })?.cast(node.attr_or("out_type", DType::I32)?))
}

/// The boundaries are `float32`, and integers are rounded to that type before they are compared.
fn bucketize(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    let boundaries = node.attr::<Vec<f32>>("boundaries")?;
    ensure!(boundaries.is_sorted(), "the boundaries must ascend");
    let x = x.single_or_double();
    Ok(x.alike(Tensor::vector(&boundaries)).search_sorted(x, true).cast(DType::I32))
}

/// Each boundary is the top of its bucket, and the last bucket also takes all that lies above it.
fn bucketize_features(node: Node) -> Result<Values> {
    let count: usize = node.attr("num_features")?;
    let inputs = node.all_inputs()?;
    ensure!(inputs.len() == 2 * count, "it needs the values and the boundaries of {count} features");
    let (features, boundaries) = inputs.split_at(count);
    let mut buckets = Vec::new();
    for (values, boundaries) in features.iter().zip(boundaries) {
        let values = values.reshape(values.size(0).flatten());
        let above = boundaries.of_rank(1).search_sorted(values, false);
        // No boundary is below NaN.
        let bucket = values.equal(values).select(above, 0).min(boundaries.size(0) - 1).max(0);
        buckets.push(bucket.cast(DType::I32));
    }
    Ok(buckets)
}
