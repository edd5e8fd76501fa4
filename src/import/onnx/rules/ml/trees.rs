//! Tree ensembles, in the older layout with numbered nodes and the newer one with separate leaves.

use std::collections::{HashMap, HashSet};

use super::scores::{TRANSFORMS, Transform, exceeds, label, winner};
use super::{class_labels, list, rows};
use crate::builder::Value;
use crate::error::{Error, Result, bail, ensure};
use crate::graph::Fact;
use crate::import::attributes::FromAttribute;
use crate::import::node::Node;
use crate::import::rule::Values;
use crate::ops::ml::{Aggregate, Branch, Forest, Link, Test, Trees, Vote};
use crate::tensor::{DType, Tensor};

/// In the order of their numbers.
const MODES: [&str; 7] =
    ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER"];
const AGGREGATES: [(&str, Aggregate); 4] =
    [("SUM", Aggregate::Sum), ("AVERAGE", Aggregate::Mean), ("MIN", Aggregate::Min), ("MAX", Aggregate::Max)];

pub(super) fn ensemble(node: Node) -> Result<Value> {
    let dtype = node.input(0)?.dtype();
    node.declare(Fact::of_rank(dtype, 2));
    let aggregate = match node.attr_or("aggregate_function", 1i64)? {
        0 => Aggregate::Mean,
        1 => Aggregate::Sum,
        2 => Aggregate::Min,
        3 => Aggregate::Max,
        other => bail!("there is no aggregate function {other}"),
    };
    let transform = TRANSFORMS.get(node.attr_or("post_transform", 0usize)?);
    let (_, transform) = transform.ok_or_else(|| Error::invalid("there is no such `post_transform`"))?;
    Ok(transform.apply(scores(node, &separate_leaves(node)?, node.attr("n_targets")?, aggregate)?).cast(dtype))
}

pub(super) fn regressor(node: Node) -> Result<Value> {
    node.declare(Fact::of_rank(DType::F32, 2));
    let trees = numbered_nodes(node, "target")?;
    let targets = node.attr("n_targets")?;
    let scores = scores(node, &trees, targets, node.choice("aggregate_function", &AGGREGATES)?)?;
    let base = base_values(node)?;
    ensure!(base.is_empty() || base.len() == targets, "there must be a base value for each of the {targets} targets");
    Ok(Transform::of(node)?
        .apply(if base.is_empty() { scores } else { scores + Tensor::vector(&base) })
        .cast(DType::F32))
}

pub(super) fn classifier(node: Node) -> Result<Values> {
    let labels = class_labels(node)?;
    node.declare(Fact::of_rank(labels.dtype(), 1));
    node.declare(Fact::of_rank(DType::F32, 2));
    let transform = Transform::of(node)?;
    let trees = numbered_nodes(node, "class")?;
    let base = base_values(node)?;
    ensure!(base.len() <= labels.len(), "there are more base values than classes");
    let votes_only_for = |class| trees.leaves.iter().flatten().all(|vote| vote.target == class);
    let only_class = (0..2).find(|&class| labels.len() == 2 && votes_only_for(class));

    let (index, scores) = if let Some(class) = only_class {
        classify_by_one_score(node, &trees, class, &base, transform)?
    } else if labels.len() == 2 && has_margin_under_first_class(&trees, &base) {
        let margin = scores(node, &trees, 2, Aggregate::Sum)?.slice(1, 0, 1) + base[1];
        (exceeds(margin, 0.0), transform.apply(node.builder().concat(&[-margin, margin], 1)))
    } else {
        let scores = class_scores(node, &trees, labels.len(), base)?;
        (winner(scores), transform.apply(scores))
    };
    Ok(vec![label(labels, index), scores.cast(DType::F32)])
}

/// Exporters give a model of two classes one score, under either class, and leave the other to the engine.
///
/// Gives the index of each row's class, and its scores.
fn classify_by_one_score<'a>(
    node: Node<'a>,
    trees: &Trees,
    class: usize,
    base: &[f64],
    transform: Transform,
) -> Result<(Value<'a>, Value<'a>)> {
    let is_probability = trees.leaves.iter().flatten().all(|vote| vote.weight >= 0.0);
    let threshold = if is_probability { 0.5 } else { 0.0 };
    if class == 0 && base.len() < 2 {
        let score = class_scores(node, trees, 1, base.to_vec())?;
        return Ok((exceeds(score, threshold), transform.pair(score, is_probability)));
    }
    // The class without votes scores 0 in ONNX Runtime, whatever its base value.
    let mut own_base = vec![0.0; 2];
    own_base[class] = base.get(class).copied().unwrap_or(0.0);
    let scores = class_scores(node, trees, 2, own_base)?;
    let score = scores.slice(1, class as i64, class as i64 + 1);
    Ok((exceeds(score, threshold), transform.apply(scores)))
}

/// Given two base values and weights for both classes, ONNX Runtime takes the first class's sum for the second's margin.
///
/// That would reverse the answers of two kinds of real model, so they keep the standard's sums: those with trees for
/// each class, and those whose second weights and base value are the negatives of the first.
fn has_margin_under_first_class(trees: &Trees, base: &[f64]) -> bool {
    let &[first_base, second_base] = base else { return false };
    let mut is_mirrored = first_base == -second_base;
    for leaf in &trees.leaves {
        let weight = |class| leaf.iter().find(|vote| vote.target == class).map(|vote| vote.weight);
        let (Some(first), Some(second)) = (weight(0), weight(1)) else { return false };
        is_mirrored &= first == -second;
    }
    !is_mirrored
}

/// Each class's sum of weights, plus its base value if it has one.
fn class_scores<'a>(node: Node<'a>, trees: &Trees, classes: usize, mut base: Vec<f64>) -> Result<Value<'a>> {
    let sums = scores(node, trees, classes, Aggregate::Sum)?;
    if base.is_empty() {
        return Ok(sums);
    }
    base.resize(classes, 0.0);
    Ok(sums + Tensor::vector(&base))
}

fn scores<'a>(node: Node<'a>, trees: &Trees, targets: usize, aggregate: Aggregate) -> Result<Value<'a>> {
    node.ignore("nodes_hitrates|nodes_hitrates_as_tensor");
    Ok(rows(node)?.single_or_double().apply(Forest::new(trees, targets, aggregate)?))
}

fn floats(node: Node, name: &str) -> Result<Vec<f64>> {
    list(node, &format!("{name}_as_tensor|{name}"))?.map_or(Ok(Vec::new()), |values| values.floats())
}

fn base_values(node: Node) -> Result<Vec<f64>> {
    floats(node, "base_values")
}

fn with_len<T>(values: Vec<T>, name: &str, len: usize) -> Result<Vec<T>> {
    ensure!(values.len() == len, "`{name}` has {} entries, but should have {len}", values.len());
    Ok(values)
}

fn column<T: FromAttribute>(node: Node, name: &str, len: usize) -> Result<Vec<T>> {
    with_len(node.attr_or(name, Vec::new())?, name, len)
}

fn missing_passes(node: Node, len: usize) -> Result<Vec<bool>> {
    const NAME: &str = "nodes_missing_value_tracks_true";
    let flags: Vec<bool> = node.attr_or(NAME, Vec::new())?;
    if flags.is_empty() { Ok(vec![false; len]) } else { with_len(flags, NAME, len) }
}

fn test(mode: usize, value: f64) -> Result<Test> {
    Ok(match mode {
        0 => Test::AtMost(value),
        1 => Test::Below(value),
        2 => Test::AtLeast(value),
        3 => Test::Above(value),
        4 => Test::Among(vec![value]),
        5 => Test::NotEqual(value),
        _ => bail!("a node has a mode that the operator doesn't have"),
    })
}

fn separate_leaves(node: Node) -> Result<Trees> {
    let modes: Vec<usize> = node.attr("nodes_modes")?;
    let len = modes.len();
    let links = |side: &str| -> Result<Vec<Link>> {
        let ids = column::<usize>(node, &format!("nodes_{side}nodeids"), len)?;
        let link = |(id, is_leaf)| if is_leaf { Link::Leaf(id) } else { Link::Branch(id) };
        Ok(ids.into_iter().zip(column(node, &format!("nodes_{side}leafs"), len)?).map(link).collect())
    };
    let pass = links("true")?;
    let fail = links("false")?;
    let missing = missing_passes(node, len)?;
    let features = column(node, "nodes_featureids", len)?;
    let splits = column(node, "nodes_splits", len)?;
    let members: Vec<f64> = node.attr_or("membership_values", Vec::new())?;
    let mut sets = members.split_inclusive(|value| value.is_nan());
    let branch = |at: usize| {
        let test = match MODES.get(modes[at]) {
            Some(&"BRANCH_MEMBER") => {
                Test::Among(sets.next().ok_or_else(|| Error::invalid("`membership_values` has too few sets"))?.to_vec())
            }
            _ => test(modes[at], splits[at])?,
        };
        Ok(Branch { feature: features[at], test, missing_passes: missing[at], pass: pass[at], fail: fail[at] })
    };
    let weights: Vec<f64> = node.attr("leaf_weights")?;
    let votes = column(node, "leaf_targetids", weights.len())?.into_iter().zip(weights);
    Ok(Trees {
        roots: node.attr::<Vec<usize>>("tree_roots")?.into_iter().map(Link::Branch).collect(),
        branches: (0..len).map(branch).collect::<Result<_>>()?,
        leaves: votes.map(|(target, weight)| vec![Vote { target, weight }]).collect(),
    })
}

/// A node goes by its tree's number and its own. A tree's root is listed before its other nodes.
fn numbered_nodes(node: Node, votes_prefix: &str) -> Result<Trees> {
    let modes: Vec<String> = node.attr("nodes_modes")?;
    let ids = |name| column::<i64>(node, name, modes.len());
    let tree_ids = ids("nodes_treeids")?;
    let node_ids = ids("nodes_nodeids")?;
    let mut trees = Trees::default();
    let mut links = HashMap::new();
    let mut seen = HashSet::new();
    let mut inner = Vec::new();
    for (at, mode) in modes.iter().enumerate() {
        let link = if mode == "LEAF" { Link::Leaf(trees.leaves.len()) } else { Link::Branch(inner.len()) };
        match link {
            Link::Leaf(_) => trees.leaves.push(Vec::new()),
            Link::Branch(_) => inner.push(at),
        }
        let tree = tree_ids[at];
        let id = node_ids[at];
        ensure!(links.insert((tree, id), link).is_none(), "tree {tree} has two nodes with the number {id}");
        trees.roots.extend(seen.insert(tree).then_some(link));
    }
    let find = |tree: i64, id: i64| {
        links.get(&(tree, id)).copied().ok_or_else(|| Error::invalid(format_args!("tree {tree} has no node {id}")))
    };

    let pass = ids("nodes_truenodeids")?;
    let fail = ids("nodes_falsenodeids")?;
    let missing = missing_passes(node, modes.len())?;
    let features = ids("nodes_featureids")?;
    let values = with_len(floats(node, "nodes_values")?, "nodes_values", modes.len())?;
    for at in inner {
        ensure!((0..i32::MAX.into()).contains(&features[at]), "there is no feature {}", features[at]);
        trees.branches.push(Branch {
            feature: features[at] as usize,
            test: test(MODES.iter().position(|mode| *mode == modes[at]).unwrap_or(MODES.len()), values[at])?,
            missing_passes: missing[at],
            pass: find(tree_ids[at], pass[at])?,
            fail: find(tree_ids[at], fail[at])?,
        });
    }
    for (tree, id, vote) in votes(node, votes_prefix)? {
        // Early exporters also give weights to branches, where they have no effect.
        if let Link::Leaf(leaf) = find(tree, id)? {
            trees.leaves[leaf].push(vote);
        }
    }
    Ok(trees)
}

/// Each vote, after the numbers of its tree and its node.
fn votes(node: Node, prefix: &str) -> Result<impl Iterator<Item = (i64, i64, Vote)>> {
    let weights = floats(node, &format!("{prefix}_weights"))?;
    let ids = |name| column::<i64>(node, &format!("{prefix}_{name}"), weights.len());
    let trees = ids("treeids")?;
    let nodes = ids("nodeids")?;
    let targets = ids("ids")?;
    Ok((0..weights.len())
        .map(move |at| (trees[at], nodes[at], Vote { target: targets[at] as usize, weight: weights[at] })))
}
