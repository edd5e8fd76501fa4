//! The operators that only the optimiser makes. Each does the work of several primitives.

mod bytes;
mod cell;
mod depthwise_block;
mod formula;
mod joined;
mod layer;
mod layer_norm;
mod pointwise;
mod recurrent;
mod rotary;

pub(crate) use self::bytes::{ByteTable, QuantizedBinary};
pub(crate) use self::cell::{Cell, Part, Work};
pub(crate) use self::depthwise_block::DepthwiseBlock;
pub(crate) use self::formula::Formula;
pub(crate) use self::joined::{GatheringLayer, JoinedLayers};
#[cfg(test)]
pub(crate) use self::layer::Packed;
pub(crate) use self::layer::{Arithmetic, Epilogue, Geometry, Layer, NarrowWeights, PackedLayer, Sums};
pub(crate) use self::layer_norm::LayerNorm;
pub(crate) use self::pointwise::Pointwise;
pub(crate) use self::recurrent::Recurrent;
pub(crate) use self::rotary::Rotary;
