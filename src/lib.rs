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

#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports, reason = "parts serve only the command line"))]

mod batching;
mod builder;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "cli")]
mod compare;
mod compose;
mod deferred;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod embedding;
mod error;
mod exec;
#[cfg(all(feature = "cli", any(fuzzing, test)))]
#[doc(hidden)]
pub mod fuzzing;
mod grad;
mod graph;
mod import;
#[cfg(feature = "cli")]
mod io;
mod limits;
mod model;
mod ops;
mod optimize;
mod tensor;
#[cfg(test)]
mod testing;

pub use ndarray;

pub use self::compose::{Axes, Expr, Graph, Operand, Padding, Scan, SequenceAxes, eager};
pub use self::error::{Error, ErrorKind, Result};
pub use self::graph::{Shape, Size, TensorType};
pub use self::import::{Attributes, Operator, OperatorError};
pub use self::limits::{Cancellation, Limits};
pub use self::model::{Batching, LoadOptions, Model, Options, Outputs, Port, Session};
pub use self::tensor::{DType, Element, Tensor};

#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct Library;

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
