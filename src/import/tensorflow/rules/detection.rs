//! Picking boxes, and drawing them.

use crate::builder::Value;
use crate::error::Result;
use crate::import::common::check_overlap;
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::{Binary, Gather, Reducer, Suppress};
use crate::tensor::{DType, Tensor};

/// Yellow, blue, red, lime, purple, olive, maroon, navy, aqua and fuchsia.
const COLOURS: [[f32; 4]; 10] = [
    [1.0, 1.0, 0.0, 1.0],
    [0.0, 0.0, 1.0, 1.0],
    [1.0, 0.0, 0.0, 1.0],
    [0.0, 1.0, 0.0, 1.0],
    [0.5, 0.0, 0.5, 1.0],
    [0.5, 0.5, 0.0, 1.0],
    [0.5, 0.0, 0.0, 1.0],
    [0.0, 0.0, 0.5, 1.0],
    [0.0, 1.0, 1.0, 1.0],
    [1.0, 0.0, 1.0, 1.0],
];

pub(super) const RULES: &[Rule] = &[
    rule(&["NonMaxSuppression", "NonMaxSuppressionV2", "NonMaxSuppressionV3"], |node| {
        Ok(suppress(node, Suppress::Corners)?[0])
    }),
    rule(&["NonMaxSuppressionWithOverlaps"], |node| Ok(suppress(node, Suppress::Overlaps)?[0])),
    rule_many(&["NonMaxSuppressionV4"], |node| suppress(node, Suppress::Corners).map(|all| vec![all[0], all[2]])),
    rule_many(&["NonMaxSuppressionV5"], |node| suppress(node, Suppress::Corners).map(Vec::from)),
    rule_many(&["CombinedNonMaxSuppression"], combined),
    rule(&["DrawBoundingBoxes", "DrawBoundingBoxesV2"], draw_boxes),
];

/// Cuts an axis to a length, or fills it up with zeros.
fn with_length<'a>(x: Value<'a>, axis: i64, len: Value<'a>) -> Value<'a> {
    let builder = x.builder();
    let x = x.slice(axis, 0, len);
    let is_own = builder.iota(x.shape().count()).equal(axis).cast(DType::I64);
    let padded = x.pad(builder.vector(&[builder.zeros(DType::I64, is_own.shape()), is_own * (len - x.size(axis))]));
    padded.pinned_to(builder.vector(&[x.shape().slice(0, 0, axis), len, x.shape().slice(0, axis + 1, i64::MAX)]))
}

/// Gives the numbers of the picked boxes, their scores, and their count. Each version takes more inputs.
fn suppress(node: Node, kind: Suppress) -> Result<[Value; 3]> {
    let [boxes, scores, limit] = node.inputs()?;
    let builder = node.builder();
    let defaults = [(3, node.attr_or("iou_threshold", 0.5)?), (4, f32::MIN.into()), (5, 0.0)];
    let [overlap, least, sigma] =
        defaults.map(|(index, default)| node.optional(index).unwrap_or_else(|| builder.scalar(DType::F32, default)));
    if kind == Suppress::Corners {
        check_overlap(overlap);
    }
    builder.require(sigma.greater_equal(0.0) & limit.greater_equal(0), "the limit or the sigma is negative");
    let [boxes, all_scores] = [boxes, scores].map(|x| x.cast(DType::F32).unsqueeze(&[0, 1]));
    let picked = builder.emit(kind, &[boxes, all_scores, limit, overlap, least, sigma])?;
    let count = picked[0].greater_equal(0).cast(DType::I32).reduce_all(Reducer::Sum);
    let is_padded = node.attr_or("pad_to_max_output_size", false)?;
    let [numbers, final_scores] = [picked[0].max(0).cast(DType::I32), picked[1].cast(scores.dtype())].map(|x| {
        if is_padded { with_length(x.flatten(), 0, limit.cast(DType::I64)) } else { x.flatten().slice(0, 0, count) }
    });
    Ok([numbers, final_scores, count])
}

/// Gives the best of each image's picked boxes in all classes, their scores and classes, and their count.
fn combined(node: Node) -> Result<Values> {
    let [boxes, scores, per_class, total, overlap, least] = node.inputs()?;
    let builder = node.builder();
    let boxes = boxes.of_rank(4);
    let [per_class, total] = [per_class, total].map(|limit| limit.cast(DType::I64));
    check_overlap(overlap);
    builder.require(per_class.greater(0) & total.greater(0), "the limits must be positive");
    let inputs =
        [boxes.transpose(&[0, 2, 1, 3]), scores.transpose(&[0, 2, 1]), per_class, overlap, least, least.alike(0.0)];
    let picked = builder.emit(Suppress::Corners, &inputs)?;
    let [numbers, final_scores] = [picked[0], picked[1]].map(|x| x.merge_axes(1, 3));
    let len = if node.attr_or("pad_per_class", false)? { total.min(per_class * scores.size(2)) } else { total };
    let ranked = numbers.greater_equal(0).select(final_scores, f64::NEG_INFINITY);
    let (best_scores, best) = ranked.top_k(len.min(ranked.size(1)), true);
    let numbers = numbers.gather_elements(best, 1);
    let classes = best / picked[0].size(2).max(1);
    let is_valid = numbers.greater_equal(0);
    let rows = numbers.max(0) * boxes.size(2) + classes.min(boxes.size(2) - 1);
    let corners = builder.apply(Gather { axis: 1, batch_axes: 1 }, &[boxes.merge_axes(1, 3), rows]);
    let corners = if node.attr_or("clip_boxes", true)? { corners.clamp(0.0, 1.0) } else { corners };
    let outputs = [(corners, 3), (best_scores, 2), (classes.cast(DType::F32), 2)];
    let outputs = outputs.map(|(x, rank)| with_length(is_valid.with_rank(rank).select(x, 0.0), 1, len));
    Ok([&outputs[..], &[is_valid.cast(DType::I32).reduce(Reducer::Sum, &[1], false)]].concat())
}

fn draw_boxes(node: Node) -> Result<Value> {
    let [images, boxes] = node.inputs()?;
    let builder = node.builder();
    let images = images.of_rank(4);
    let boxes = boxes.of_rank(3);
    let standard = node.constant(Tensor::new(&[COLOURS.len(), 4], COLOURS.as_flattened())?);
    // On a grey image they are all white.
    let standard = images.size(3).equal(1).select(standard.alike(1.0), standard);
    let given = node.optional(2).unwrap_or(standard);
    let colours =
        builder.branch(given.count().equal(0), |is_empty| Ok(vec![if is_empty { standard } else { given }]))?[0];
    let colours = colours.slice(1, 0, images.size(3)).cast(images.dtype());
    let last = (images.shape().gather([1, 2, 1, 2], 0) - 1).cast(DType::F32);
    let corners = (boxes * last).cast(DType::I64).with_rank(6);
    let places = [1, 2].map(|axis| builder.iota(images.size(axis)).with_rank(4 - axis as usize));
    let state = builder.repeat(
        &[builder.int(0), images],
        |state| Ok(state[0].less(boxes.size(1))),
        |state| {
            let sides = corners.gather(state[0], 1).unstack(1, 4)?;
            let [(y_within, y_on), (x_within, x_on)] = [0, 1].map(|axis| {
                let at = places[axis];
                let from = sides[axis];
                let to = sides[axis + 2];
                (at.greater_equal(from) & at.less_equal(to), at.equal(from) | at.equal(to))
            });
            let colour = colours.gather(state[0].binary(Binary::Rem, colours.size(0)), 0);
            Ok(vec![state[0] + 1, (y_within & x_within & (y_on | x_on)).select(colour, state[1])])
        },
    )?;
    Ok(state[1].pinned_to(images.shape()))
}
