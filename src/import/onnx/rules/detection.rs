//! What detectors do with boxes.

use crate::builder::Value;
use crate::error::Result;
use crate::import::common::check_overlap;
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::ops::{Bins, NonZero, RegionPool, Suppress};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["NonMaxSuppression"], non_max_suppression),
    rule(&["RoiAlign"], roi_align),
    rule(&["MaxRoiPool"], max_roi_pool),
];

/// Gives the image, the class and the number of each picked box.
fn non_max_suppression(node: Node) -> Result<Value> {
    let [mut boxes, scores] = node.inputs()?;
    let builder = node.builder();
    if node.attr_or("center_point_box", false)? {
        let centres = boxes.slice(-1, 0, 2);
        let halves = boxes.slice(-1, 2, i64::MAX) / 2.0;
        boxes = builder.concat(&[centres - halves, centres + halves], -1);
    }
    let [limit, overlap] =
        [(2, builder.int(0)), (3, scores.alike(0.0))].map(|(at, zero)| node.nonempty(at).unwrap_or(zero));
    check_overlap(overlap);
    // Without a threshold, even a score of minus infinity counts.
    let scores = if node.nonempty(4).is_some() { scores } else { scores.max(f64::from(f32::MIN)) };
    let least = node.nonempty(4).unwrap_or_else(|| scores.alike(f64::NEG_INFINITY));
    let inputs = [boxes.unsqueeze(&[1]), scores, limit, overlap, least, scores.alike(0.0)];
    let numbers = builder.emit(Suppress::Corners, &inputs)?[0];
    let places = numbers.greater_equal(0).apply(NonZero);
    let picked = numbers.gather_nd(places);
    Ok(builder.concat(&[places.slice(1, 0, 2), picked.unsqueeze(&[1])], 1))
}

fn pool_regions<'a>(x: Value<'a>, pool: RegionPool, regions: Value<'a>, images: Value<'a>) -> Value<'a> {
    x.builder().apply(pool, &[x.channels_last(2), regions, images]).channels_first(2)
}

fn roi_align(node: Node) -> Result<Value> {
    let [x, regions, images] = node.inputs()?;
    let samples = node.attr_or("sampling_ratio", 0i64)?.max(0) as usize;
    let bins = node.choice("mode", &[("avg", Bins::Mean { samples }), ("max", Bins::MaxTerm { samples })])?;
    let size = [node.attr_or("output_height", 1)?, node.attr_or("output_width", 1)?];
    let modes = [("", node.version() >= 16), ("half_pixel", true), ("output_half_pixel", false)];
    let scaled = regions.widened() * node.attr_or("spatial_scale", 1.0)?;
    let is_half_pixel = node.choice("coordinate_transformation_mode", &modes)?;
    let regions = if is_half_pixel { scaled - 0.5 } else { scaled };
    Ok(pool_regions(x, RegionPool { size, bins, widens_thin_regions: !is_half_pixel }, regions, images))
}

/// Each region starts with the number of its image.
fn max_roi_pool(node: Node) -> Result<Value> {
    let [x, regions] = node.inputs()?;
    let size = node.attr("pooled_shape")?;
    let corners = regions.widened().slice(1, 1, i64::MAX) * node.attr_or("spatial_scale", 1.0)?;
    let pool = RegionPool { size, bins: Bins::MaxPixel, widens_thin_regions: true };
    Ok(pool_regions(x, pool, corners, regions.gather(0, 1).cast(DType::I64)))
}
