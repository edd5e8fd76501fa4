//! Operators on integers that stand for floats.

mod blocks;
mod blockwise;
mod bytes;
mod conv;
mod matmul;
mod ranges;

pub(crate) use self::blocks::DequantizeBlocks;
pub(crate) use self::blockwise::DequantizeBlockwise;
pub(crate) use self::bytes::{Dequantize, Quantize, QuantizeDynamically, byte_type};
pub(crate) use self::conv::IntegerConv;
pub(crate) use self::matmul::IntegerMatMul;
pub(crate) use self::ranges::{Ranged, quantized_range};
use crate::error::{Result, ensure};
use crate::graph::Fact;
use crate::tensor::DType;

fn check_bytes(x: &Fact, zero_point: &Fact) -> Result<()> {
    ensure!(matches!(x.dtype, DType::U8 | DType::I8), "expected uint8 or int8, but found {x}");
    ensure!(zero_point.dtype == x.dtype, "{x} can't have a zero point of type {}", zero_point.dtype);
    Ok(())
}

fn check_single(fact: &Fact, what: &str) -> Result<()> {
    ensure!(fact.len().unify(&1.into()).is_some(), "the {what} must be one number, but it is {fact}");
    Ok(())
}
