//! Operators on integers that stand for floats.

mod blocks;
mod blockwise;
mod bytes;
mod matmul;

pub(crate) use self::blocks::DequantizeBlocks;
pub(crate) use self::blockwise::DequantizeBlockwise;
pub(crate) use self::bytes::{Dequantize, Quantize, QuantizeDynamically};
pub(crate) use self::matmul::IntegerMatMul;
use crate::error::{Result, ensure};
use crate::graph::Fact;
use crate::tensor::DType;

fn check_bytes(x: &Fact, zero_point: &Fact) -> Result<()> {
    ensure!(matches!(x.dtype, DType::U8 | DType::I8), "expected uint8 or int8, but found {x}");
    ensure!(zero_point.dtype == x.dtype, "{x} can't have a zero point of type {}", zero_point.dtype);
    Ok(())
}
