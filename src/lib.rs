//! Runs TensorFlow graphs and ONNX models on the CPU.
//!
//! ```
//! use defrost::{Model, ndarray::Array4};
//!
//! let model = Model::load("testdata/digits/tensorflow/model.pb")?;
//! let image = Array4::from_shape_fn((1, 8, 8, 1), |(_, _, x, _)| f32::from(x == 3 || x == 4));
//! let outputs = model.run([("image", image)])?;
//! assert_eq!(outputs[1].view::<i64>()?[0], 1); // an upright stroke is a 1
//! # Ok::<(), defrost::Error>(())
//! ```
//!
//! A [`Session`] runs a model many times, and its [`Options`] choose the tensors to compute and the threads. A
//! [`Graph`] builds a model by hand or extends one, [`eager`] has operators for arrays, and an [`Operator`] of your own
//! stands in for one that defrost lacks.

mod batching;
mod builder;
#[cfg(feature = "cli")]
pub mod cli;
#[cfg(feature = "compare")]
pub mod compare;
mod compose;
mod deferred;
mod error;
mod exec;
mod grad;
mod graph;
mod import;
#[cfg(feature = "compare")]
mod interchange;
mod limits;
mod model;
mod ops;
mod optimize;
mod sync;
mod tensor;
mod weights;

// These two need the crate's private items, and are no part of the product.
#[cfg(all(feature = "cli", any(fuzzing, test)))]
#[doc(hidden)]
#[path = "../tests/internal/fuzz_hooks.rs"]
pub mod fuzzing;
#[cfg(test)]
#[path = "../tests/internal/mod.rs"]
mod testing;

pub use {half, ndarray, num_complex};

pub use self::compose::{Axes, Expr, Graph, Operand, Padding, Scan, SequenceAxes, eager};
pub use self::error::{Error, ErrorKind, Result};
pub use self::graph::{Shape, Size, TensorType};
pub use self::import::onnx::{OnnxHeader, OnnxValue};
pub use self::import::{Attributes, Operator, OperatorError};
pub use self::limits::{Cancellation, Limits};
pub use self::model::{Batching, LoadOptions, Model, Options, Outputs, Port, Session};
pub use self::tensor::{DType, Element, Tensor};

#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct Library;

#[cfg(doctest)]
#[doc = include_str!("../docs/streaming.md")]
struct Streaming;

#[cfg(doctest)]
#[doc = include_str!("../docs/limits.md")]
struct Limiting;

#[cfg(doctest)]
#[doc = include_str!("../docs/building.md")]
struct Building;

#[cfg(doctest)]
#[doc = include_str!("../docs/custom-operators.md")]
struct CustomOperators;

#[cfg(doctest)]
#[doc = include_str!("../docs/gradients.md")]
struct Gradients;
