//! ONNX's operators, one family a file.

mod activation;
mod attention;
mod axis;
mod cast;
mod constant;
mod control;
mod convolution;
mod detection;
mod early;
mod index;
mod integer;
mod math;
mod matrix;
mod microsoft;
mod ml;
mod named_activation;
mod normalize;
mod picture;
mod pool;
mod product;
mod quantize;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod sequence;
mod shape;
mod signal;
mod slice;
mod stateful;
mod string;
mod training;

use crate::import::{Rules, common};
use crate::sync::Lazy;

pub(crate) static RULES: Lazy<Rules> = Lazy::new(|| {
    Rules::new(&[
        common::FUNCTIONS,
        activation::RULES,
        attention::RULES,
        axis::RULES,
        cast::RULES,
        constant::RULES,
        control::RULES,
        convolution::RULES,
        detection::RULES,
        early::RULES,
        index::RULES,
        integer::RULES,
        math::RULES,
        matrix::RULES,
        microsoft::attention::RULES,
        microsoft::features::RULES,
        microsoft::fused::RULES,
        microsoft::group_query::RULES,
        microsoft::low_bit::RULES,
        microsoft::normalize::RULES,
        microsoft::quantized::RULES,
        ml::RULES,
        normalize::RULES,
        picture::RULES,
        pool::RULES,
        product::RULES,
        quantize::RULES,
        random::RULES,
        recurrent::RULES,
        reduce::RULES,
        resize::RULES,
        sequence::RULES,
        shape::RULES,
        signal::RULES,
        slice::RULES,
        stateful::RULES,
        string::RULES,
        training::RULES,
    ])
});
