//! TensorFlow 1's eight-bit graphs, in which each tensor travels with the minimum and the maximum that it stands for.

use super::layout::Layout;
use super::pool::pool;
use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::graph::Fact;
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule_many};
use crate::ops::{Pool, Pooling, Ranged, Reducer, Unary, quantized_range};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule_many(&["QuantizedConv2D"], conv),
    rule_many(&["QuantizedMatMul"], matmul),
    rule_many(&["QuantizedMul"], multiply),
    rule_many(&["QuantizedAdd"], add),
    rule_many(&["QuantizedBiasAdd"], bias_add),
    rule_many(&["QuantizedBatchNormWithGlobalNormalization"], batch_norm),
    rule_many(&["QuantizedRelu"], |node| relu(node, None)),
    rule_many(&["QuantizedRelu6"], |node| relu(node, Some(6.0))),
    rule_many(&["QuantizedMaxPool"], |node| Ok(Quantized::at(node, 0, 1)?.with(pool(node, 2, Pooling::Max)?))),
    rule_many(&["QuantizedAvgPool"], average_pool),
    rule_many(&["QuantizedResizeBilinear"], resize),
    rule_many(
        &["QuantizedReshape"],
        |node| Ok(Quantized::at(node, 0, 2)?.with(node.input(0)?.reshape(node.input(1)?))),
    ),
    rule_many(&["QuantizedConcat"], concat),
    rule_many(&["RequantizationRange"], |node| Ok(Quantized::at(node, 0, 1)?.used_range().to_vec())),
    rule_many(&["Requantize"], requantize),
    rule_many(&["QuantizeDownAndShrinkRange"], shrink),
];

/// A minimum and a maximum, as `float32` scalars.
type Range<'a> = [Value<'a>; 2];

#[derive(Clone, Copy)]
struct Quantized<'a> {
    levels: Value<'a>,
    range: Range<'a>,
}

impl<'a> Quantized<'a> {
    /// The levels in one input, and their range in the two from `first_limit` on.
    fn at(node: Node<'a>, levels: usize, first_limit: usize) -> Result<Self> {
        let levels = node.input(levels)?;
        quantized_range(levels.dtype())?;
        Ok(Self { levels, range: [node.input(first_limit)?, node.input(first_limit + 1)?].map(Value::as_scalar) })
    }

    /// The two operands of an operator that has both their ranges after them.
    fn pair(node: Node<'a>) -> Result<[Self; 2]> {
        Ok([Self::at(node, 0, 2)?, Self::at(node, 1, 4)?])
    }

    /// The outputs of an operator that gives other levels in the same range.
    fn with(self, levels: Value<'a>) -> Values<'a> {
        outputs(levels, self.range)
    }

    fn value_of(self, levels: Value<'a>) -> Value<'a> {
        levels.builder().apply(Ranged::Values, &[levels.cast(self.levels.dtype()), self.range[0], self.range[1]])
    }

    fn values(self) -> Value<'a> {
        self.value_of(self.levels)
    }

    /// The `int64` level of a number, which may lie outside the type's.
    fn level_of(self, number: f64) -> Value<'a> {
        levels_in(self.range[0].alike(number), self.levels.dtype(), self.range)
    }

    fn nearest_level_of(self, number: f64) -> Result<Value<'a>> {
        let dtype = self.levels.dtype();
        let (lowest, highest) = quantized_range(dtype)?;
        Ok(self.level_of(number).clamp(lowest, highest).cast(dtype))
    }

    /// The levels as distances from that of zero.
    fn centred(self, dtype: DType) -> Value<'a> {
        self.levels.cast(dtype) - self.level_of(0.0).cast(dtype)
    }

    fn step(self) -> Result<Value<'a>> {
        let (lowest, highest) = quantized_range(self.levels.dtype())?;
        Ok((self.range[1] - self.range[0]) / (highest - lowest))
    }

    /// The greatest distance from zero in the range.
    fn reach(self) -> Value<'a> {
        self.range[0].abs().max(self.range[1].abs())
    }

    fn used_range(self) -> Range<'a> {
        let [min, max] = [Reducer::Min, Reducer::Max].map(|extreme| self.value_of(self.levels.reduce_all(extreme)));
        [min.min(0.0), max]
    }

    fn requantized(self, dtype: DType, [min, max]: Range<'a>) -> Value<'a> {
        min.builder().apply(Ranged::Requantize(dtype), &[self.levels, self.range[0], self.range[1], min, max])
    }
}

fn outputs<'a>(levels: Value<'a>, [min, max]: Range<'a>) -> Values<'a> {
    vec![levels, min, max]
}

fn levels_in<'a>(values: Value<'a>, dtype: DType, [min, max]: Range<'a>) -> Value<'a> {
    values.builder().apply(Ranged::Levels(dtype), &[values, min, max])
}

fn expect_output_type(node: Node, dtype: DType) -> Result<()> {
    let asked = node.attr_or("out_type|Toutput", dtype)?;
    ensure!(asked == dtype, "its result is {dtype}, not {asked}");
    Ok(())
}

/// The outputs of a product, whose levels count the product of the operands' steps.
fn product_outputs<'a>(node: Node<'a>, levels: Value<'a>, [a, b]: [Quantized<'a>; 2]) -> Result<Values<'a>> {
    expect_output_type(node, DType::I32)?;
    let step = a.step()? * b.step()?;
    Ok(outputs(levels, [step * f64::from(i32::MIN), step * f64::from(i32::MAX)]))
}

/// Sums of products on the integer kernels, which take zero points of eight bits. A range that leaves out zero has its
/// zero point beyond those, and takes the same sums in `float64`, where they are exact too.
fn sums_of_products<'a>(
    node: Node<'a>,
    [a, b]: [Quantized<'a>; 2],
    in_bytes: impl Fn([Value<'a>; 2]) -> Result<Value<'a>>,
    in_floats: impl Fn(Value<'a>, Value<'a>) -> Value<'a>,
) -> Result<Values<'a>> {
    let zero_points = [a.nearest_level_of(0.0)?, b.nearest_level_of(0.0)?];
    let fits = |operand: Quantized<'a>, zero_point: Value<'a>| operand.level_of(0.0).equal(zero_point.cast(DType::I64));
    let sums = node.builder().branch(fits(a, zero_points[0]) & fits(b, zero_points[1]), |fit| {
        if fit {
            return Ok(vec![in_bytes(zero_points)?]);
        }
        Ok(vec![in_floats(a.centred(DType::F64), b.centred(DType::F64)).cast(DType::I32)])
    })?;
    product_outputs(node, sums[0], [a, b])
}

fn conv(node: Node) -> Result<Values> {
    let [mut x, filter] = Quantized::pair(node)?;
    x.levels = x.levels.of_rank(4);
    let window = Layout::of(node, 2)?.window(node)?;
    let in_bytes = |zero_points| x.levels.integer_conv(filter.levels, zero_points, window.clone(), 1);
    sums_of_products(node, [x, filter], in_bytes, |x, filter| x.conv(filter, window.clone(), 1))
}

fn matmul(node: Node) -> Result<Values> {
    let [mut a, mut b] = Quantized::pair(node)?;
    for (operand, name) in [(&mut a, "transpose_a"), (&mut b, "transpose_b")] {
        let matrix = operand.levels.of_rank(2);
        operand.levels = if node.attr_or(name, false)? { matrix.transpose(&[1, 0]) } else { matrix };
    }
    sums_of_products(node, [a, b], |zero_points| a.levels.integer_matmul(b.levels, zero_points), Value::matmul)
}

fn multiply(node: Node) -> Result<Values> {
    let [a, b] = Quantized::pair(node)?;
    product_outputs(node, a.centred(DType::I32) * b.centred(DType::I32), [a, b])
}

/// A range round zero with room for the sum of both operands, and this many bits to spare.
fn range_of_sum<'a>(node: Node, [a, b]: [Quantized<'a>; 2], spare_bits: u32) -> Result<Range<'a>> {
    expect_output_type(node, DType::I32)?;
    let max = a.reach().max(b.reach()) * f64::from(1u32 << spare_bits);
    Ok([-max, max])
}

fn add<'a>(node: Node<'a>) -> Result<Values<'a>> {
    let [a, b] = Quantized::pair(node)?;
    let range = range_of_sum(node, [a, b], 14)?;
    let is_single = |operand: Quantized| operand.levels.fact().known_len() == Some(1);
    // TensorFlow converts one number by itself, and a tensor by the rounded distance between its first two levels.
    let convert = |operand: Quantized<'a>, by_itself: bool| {
        let rescale = |levels| levels_in(operand.value_of(levels), DType::I32, range).cast(DType::I32);
        if by_itself {
            return rescale(operand.levels);
        }
        let [first, second] = [0, 1].map(|level| rescale(node.builder().int(level)));
        operand.levels.cast(DType::I32) * (second - first) + first
    };
    Ok(outputs(convert(a, is_single(a)) + convert(b, is_single(b) && !is_single(a)), range))
}

fn bias_add(node: Node) -> Result<Values> {
    let [x, mut bias] = Quantized::pair(node)?;
    bias.levels = bias.levels.expect_along("the bias", x.levels, -1)?;
    let range = range_of_sum(node, [x, bias], 17)?;
    let zero = levels_in(range[0].alike(0.0), DType::I32, range).cast(DType::I32);
    Ok(outputs(x.requantized(DType::I32, range) + (bias.requantized(DType::I32, range) + zero), range))
}

/// In fixed point, with 11 bits after it.
fn batch_norm(node: Node) -> Result<Values> {
    expect_output_type(node, DType::I32)?;
    let values = |number: usize| Quantized::at(node, 3 * number, 3 * number + 1).map(Quantized::values);
    let x = values(0)?;
    let mut scale = x.alike(1.0) / (values(2)? + node.attr::<f64>("variance_epsilon")?).sqrt();
    if node.attr("scale_after_normalization")? {
        scale = scale * values(4)?;
    }
    let offset = values(3)? - values(1)? * scale;
    let max = x.alike(f64::from(1 << 20));
    let range = [-max, max];
    let [x, scale, offset, one] = [x, scale, offset, x.alike(1.0)].map(|values| levels_in(values, DType::I32, range));
    Ok(outputs((x * scale / one + offset).cast(DType::I32), range))
}

fn relu(node: Node, limit: Option<f64>) -> Result<Values> {
    let x = Quantized::at(node, 0, 1)?;
    node.ignore("out_type");
    let positive = x.levels.max(x.nearest_level_of(0.0)?);
    Ok(x.with(match limit {
        Some(limit) => positive.min(x.nearest_level_of(limit)?),
        None => positive,
    }))
}

/// The sum of a window's levels is divided as a whole number, so the mean is rounded down.
fn average_pool(node: Node) -> Result<Values> {
    let x = Quantized::at(node, 0, 1)?;
    let layout = Layout::of(node, 2)?;
    let size = layout.spatial(node.attr("ksize")?, 1, "window")?;
    // The margin keeps a whole mean from being floored to the level below. It is less than any two means differ by.
    let margin = 0.5 / size.iter().product::<usize>().max(1) as f64;
    let kind = Pooling::Average { counts_padding: false };
    let means =
        x.levels.of_rank(4).cast(DType::F64).apply(Pool { kind, size, window: layout.window(node)?, ceil_mode: false });
    Ok(x.with((means + margin).apply(Unary::Floor).cast(x.levels.dtype())))
}

/// In fixed point, with 7 bits after it.
fn resize(node: Node) -> Result<Values> {
    const ONE: i64 = 1 << 7;
    let x = Quantized::at(node, 0, 2)?;
    ensure!(x.levels.dtype() == DType::U8, "only quint8 images can be resized, and these are {}", x.levels.dtype());
    let aligns_corners = node.attr_or("align_corners", false)?;
    let half_pixel = if node.attr_or("half_pixel_centers", false)? { 0.5 } else { 0.0 };
    let image = x.levels.of_rank(4).cast(DType::I32);
    let new_sizes = node.input(1)?.cast(DType::I64);
    // The pixels before and after each new one along an axis, and how far it lies from the first.
    let neighbours = |axis: i64| {
        let old = image.size(axis);
        let new = new_sizes.gather(axis - 1, 0);
        let ends = (new.greater(1) & new.alike(i64::from(aligns_corners)).equal(1)).cast(DType::I64);
        let scale = (old - ends).cast(DType::F32) / (new - ends).cast(DType::F32);
        let places = (node.builder().iota(new).cast(DType::F32) + half_pixel) * scale - half_pixel;
        let floor = places.apply(Unary::Floor);
        let after = places.apply(Unary::Ceil).cast(DType::I64).min(old - 1);
        let fraction = ((places - floor) * ONE).cast(DType::I32).with_rank(4 - axis as usize);
        (floor.cast(DType::I64).max(0).min(after), after, fraction)
    };
    let (left, right, across) = neighbours(2);
    let wide = image.gather(left, 2) * ONE + (image.gather(right, 2) - image.gather(left, 2)) * across;
    let (top, bottom, down) = neighbours(1);
    let mixed = wide.gather(top, 1) + (wide.gather(bottom, 1) - wide.gather(top, 1)) / ONE * down;
    Ok(x.with(((mixed + ONE / 2) / ONE).cast(DType::U8)))
}

fn concat(node: Node) -> Result<Values> {
    let inputs = node.all_inputs()?;
    let count = inputs.len() / 3;
    ensure!(count > 0 && inputs.len() == 1 + 3 * count, "it needs an axis, tensors, their minima and their maxima");
    let dtype = inputs[1].dtype();
    node.declare(Fact::of_rank(dtype, inputs[1].fact().rank()));
    node.declare(Fact::scalar(DType::F32));
    node.declare(Fact::scalar(DType::F32));
    let limits = |first: usize| inputs[first..first + count].iter().map(|limit| limit.as_scalar());
    let min = limits(1 + count).fold(inputs[1 + count].alike(0.0), Value::min);
    let max = limits(1 + 2 * count).fold(min.alike(f64::NEG_INFINITY), Value::max);
    let reach = min.abs().max(max.abs());
    let range = if dtype.is_unsigned() { [min, max] } else { [-reach, reach] };
    let ranges = limits(1 + count).zip(limits(1 + 2 * count));
    let convert = |(&levels, (min, max))| Quantized { levels, range: [min, max] }.requantized(dtype, range);
    let parts: Values = inputs[1..].iter().zip(ranges).map(convert).collect();
    Ok(outputs(node.builder().concat(&parts, node.known(0)?), range))
}

fn requantize(node: Node) -> Result<Values> {
    let [min, max] = Quantized::at(node, 0, 3)?.range;
    node.builder()
        .require(min.less_equal(0.0) & min.less_equal(max), "the new range must start at or below 0, and rise");
    Ok(outputs(Quantized::at(node, 0, 1)?.requantized(node.attr("out_type")?, [min, max]), [min, max]))
}

fn shrink(node: Node) -> Result<Values> {
    let x = Quantized::at(node, 0, 1)?;
    let range = x.used_range();
    Ok(outputs(x.requantized(node.attr("out_type")?, range), range))
}
