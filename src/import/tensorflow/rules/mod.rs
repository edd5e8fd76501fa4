//! TensorFlow's operators, one family a file.

mod activation;
mod basic;
mod blocks;
mod colour;
mod control;
mod convolution;
mod detection;
mod diagonal;
mod eight_bit;
mod encoding;
mod example;
mod gather;
mod join;
mod layout;
mod linalg;
mod list;
mod logic;
mod math;
mod normalize;
mod picture;
mod pool;
mod product;
mod quantize;
mod ragged;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod scatter;
mod search;
mod segment;
mod sequence;
mod shape;
mod signal;
mod slice;
mod sparse;
mod sparse_math;
mod sparse_rows;
mod special;
mod string;
mod table;
mod tensor_array;
mod tokenize;
mod variant;
mod xla;

#[cfg(feature = "cli")]
pub(crate) use self::basic::is_training_flag;
pub(super) use self::control::{ON_VARIABLES, container, declared_fact, truth};
pub(super) use self::random::skip_samples;
use crate::import::{Rules, common};
use crate::sync::Lazy;

pub(crate) static RULES: Lazy<Rules> = Lazy::new(|| {
    Rules::new(&[
        common::FUNCTIONS,
        activation::RULES,
        basic::RULES,
        blocks::RULES,
        colour::RULES,
        control::RULES,
        convolution::RULES,
        detection::RULES,
        diagonal::RULES,
        eight_bit::RULES,
        encoding::RULES,
        example::RULES,
        gather::RULES,
        join::RULES,
        linalg::RULES,
        list::RULES,
        logic::RULES,
        math::RULES,
        normalize::RULES,
        picture::RULES,
        pool::RULES,
        product::RULES,
        quantize::RULES,
        ragged::RULES,
        random::RULES,
        recurrent::RULES,
        reduce::RULES,
        resize::RULES,
        scatter::RULES,
        search::RULES,
        segment::RULES,
        sequence::RULES,
        shape::RULES,
        signal::RULES,
        slice::RULES,
        sparse::RULES,
        sparse_math::RULES,
        sparse_rows::RULES,
        special::RULES,
        string::RULES,
        table::RULES,
        tensor_array::RULES,
        tokenize::RULES,
        variant::RULES,
        xla::RULES,
    ])
});

/// Attributes that only repeat the types and the number of the inputs, or choose among equal implementations.
pub(super) fn is_harmless(name: &str) -> bool {
    let is_input_type = name.starts_with('T') && !name.starts_with("Tout") && name != "Truncate";
    is_input_type
        || matches!(
            name,
            "N" | "SrcT" | "Index" | "use_cudnn_on_gpu" | "use_locking" | "grad_a" | "grad_b" | "grad_x" | "grad_y"
        )
}
