//! How far a float may lie from its reference.

use serde::Serialize;

use crate::tensor::DType;

/// A value passes if |got − expected| ≤ atol + rtol × |expected|.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct Bounds {
    pub(crate) rtol: f64,
    pub(crate) atol: f64,
}

/// The bounds that were asked for. Those left out follow from the type.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tolerance {
    pub(crate) rtol: Option<f64>,
    pub(crate) atol: Option<f64>,
    /// Whether the defaults are those of ONNX's own tests.
    pub(crate) is_onnx_test: bool,
}

impl Tolerance {
    pub(super) fn bounds(&self, dtype: DType) -> Bounds {
        let (rtol, atol) = match dtype.real_part() {
            _ if self.is_onnx_test => (1e-3, 1e-7),
            DType::F64 => (1e-7, 1e-9),
            DType::F32 => (1e-3, 1e-4),
            _ => (1e-2, 1e-3),
        };
        let least_rtol = if self.is_onnx_test && dtype == DType::BF16 { 1.0 / 64.0 } else { 0.0 };
        Bounds { rtol: self.rtol.unwrap_or(rtol).max(least_rtol), atol: self.atol.unwrap_or(atol) }
    }
}
