//! SIMD kernels: slices in, slices out.
//!
//! Every kernel takes a [`Team`], which says how many threads and which instruction set to use. Tensors are channels
//! last. Outputs may hold anything on entry and are overwritten in full. A slice of the wrong length is a bug of the
//! caller's and panics; no argument can make a kernel touch memory outside its slices.

mod activation;
mod arithmetic;
mod attention;
mod conv;
mod epilogue;
mod exhaustion;
pub mod fork;
mod gemm;
mod integer;
mod level;
mod memory;
mod peak;
mod pool;
mod processor;
mod rows;
mod simd;
mod steps;
mod subnormal;
mod team;
#[cfg(test)]
mod testing;
mod transpose;
mod tuning;

pub use activation::{Activation, activate, activate_in_place};
pub use arithmetic::{Function, Operation, Side, combine, map};
pub use attention::{Attention, Heads, Zeroing};
pub use conv::{
    ConvOptions, DepthwiseBlock, Filter, Image, OutputWindow, PackedConv, PackedConvTranspose, Padding, Stage,
};
pub use epilogue::Epilogue;
pub use exhaustion::{OnExhaustion, fallibly};
pub use gemm::{Blocks, Encoding, Matrix, NarrowMatrix, PackedMatrix, bytes_of, gemm, matmul};
pub use integer::{
    ByteArithmetic, IntegerImage, IntegerMatrix, IntegerOutput, PackedIntegerConv, PackedIntegers, Quantization,
    Requantization, RightOperand, Scaling, dequantize, integer_gemm, look_up, max_pool_bytes, quantize,
};
pub use level::Level;
pub use memory::{avoid_page_faults, prefetch_start};
pub use peak::multiply_add_burst;
pub use pool::{Pooling, Span, pool};
pub use rows::{Normalization, extreme, normalize, softmax};
pub use steps::{Step, Steps};
pub use team::Team;
pub use transpose::transpose;
