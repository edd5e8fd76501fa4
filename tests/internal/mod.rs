//! What the unit tests share: applying one foreign operator, and running small graphs.
//!
//! ```ignore
//! let y = tensorflow("Cumsum").attr("reverse", true).one([tensor([3], [1, 2, 3]), Tensor::scalar(0)])?;
//! assert_close(&y, &tensor([3], [6, 5, 3]));
//! ```

mod random_graphs;

use defrost_kernels::Team;

use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::exec::{Frame, Plan};
use crate::graph::{Context, Fact, Graph, Origin, RunState};
use crate::import::{self, Attribute, Foreign, Rules};
use crate::optimize::Target;
use crate::tensor::{DType, Element, Tensor};
use crate::weights::WeightStore;

pub(crate) fn tensor<T: Element>(shape: impl AsRef<[usize]>, values: impl AsRef<[T]>) -> Tensor {
    Tensor::new(shape.as_ref(), values.as_ref()).unwrap()
}

/// Seeded `float32` values between -1 and 1.
pub(crate) fn random(shape: impl AsRef<[usize]>, seed: u64) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(seed);
    tensor(&shape, (0..shape.as_ref().iter().product()).map(|_| rng.f32() * 2.0 - 1.0).collect::<Vec<_>>())
}

/// Eighths from -1 to 1, in an order that the step decides, which is easy to make for another engine too.
pub(crate) fn wave<const N: usize>(shape: [usize; N], step: usize) -> Tensor {
    let value = |index: usize| ((index * step + 3) % 17) as f32 / 8.0 - 1.0;
    tensor(shape, (0..shape.iter().product()).map(value).collect::<Vec<_>>())
}

/// Types and shapes must be equal. Floats may differ by rounding, and NaN equals NaN.
#[track_caller]
pub(crate) fn assert_close(got: &Tensor, expected: &Tensor) {
    assert_eq!((got.dtype(), got.shape()), (expected.dtype(), expected.shape()));
    let parts = |tensor: &Tensor| match tensor.dtype() {
        dtype if dtype.is_complex() => tensor.reinterpreted(dtype.real_part(), &[2 * tensor.len()])?.floats(),
        _ => tensor.floats(),
    };
    if got.dtype().is_float() || got.dtype().is_complex() {
        let got_values = parts(got).unwrap();
        let expected_values = parts(expected).unwrap();
        let tolerance = if got.dtype().is_short_float() { 1e-2 } else { 1e-4 };
        for (index, (a, b)) in got_values.iter().zip(&expected_values).enumerate() {
            let is_near = b.is_finite() && (a - b).abs() <= tolerance * (0.1 + b.abs());
            assert!(is_near || a == b || (a.is_nan() && b.is_nan()), "element {index} is {a}, not {b}");
        }
    } else if got.dtype() == DType::String {
        assert_eq!(got.strings().unwrap(), expected.strings().unwrap());
    } else {
        assert!(got == expected, "{:?} is not {:?}", got.ints(), expected.ints());
    }
}

/// Optimises a graph that belongs to no model.
pub(crate) fn optimize(graph: Graph, team: &Team) -> Result<Graph> {
    crate::optimize::optimize(graph, Target { team, weights: &WeightStore::default() })
}

pub(crate) fn run(graph: &Graph, inputs: &[Tensor], threads: usize) -> Result<Vec<Tensor>> {
    let team = Team::new(threads);
    let mut state = RunState::default();
    Plan::new(graph).run(&mut Context::new(&team, &mut state), &mut Frame::default(), inputs.to_vec(), None)
}

/// A node of the newest TensorFlow.
pub(crate) fn tensorflow(operator: &str) -> Case {
    Case::new(&import::tensorflow::RULES, operator, 2000)
}

pub(crate) fn onnx(operator: &str, opset: i64) -> Case {
    let mut case = Case::new(&import::onnx::RULES, operator, opset);
    case.foreign.refuses_spare_inputs = true;
    case
}

#[derive(Clone)]
pub(crate) struct Case {
    rules: &'static Rules,
    foreign: Foreign,
}

impl Case {
    fn new(rules: &'static Rules, operator: &str, version: i64) -> Self {
        let origin = Origin::new("tested", operator);
        Self {
            rules,
            foreign: Foreign {
                origin,
                version,
                attributes: vec![],
                is_harmless: |_| false,
                lacks_attribute: |_, _| false,
                type_of_code: import::onnx::type_of_code,
                refuses_spare_inputs: false,
                output_count: 1,
            },
        }
    }

    pub(crate) fn attr(mut self, name: &str, value: impl Into<Attribute>) -> Self {
        self.foreign.attributes.push((name.to_owned(), value.into()));
        self
    }

    /// Adds the node to a graph.
    pub(crate) fn import<'b>(&self, builder: &'b Builder, inputs: &[Value<'b>]) -> Result<Vec<Value<'b>>> {
        let inputs: Vec<_> = inputs.iter().copied().map(Some).collect();
        self.rules.get(&self.foreign.origin)?.import(builder, self.foreign.clone(), &inputs)
    }

    /// The node's first output; see [`Self::many`].
    pub(crate) fn one(&self, inputs: impl IntoIterator<Item = impl Into<Option<Tensor>>>) -> Result<Tensor> {
        Ok(self.many(1, inputs)?.swap_remove(0))
    }

    /// The node's first `count` outputs. It runs on constants, on fed inputs of known shape and on inputs of unknown
    /// rank, with and without the optimiser, and all must agree.
    pub(crate) fn many(
        &self,
        count: usize,
        inputs: impl IntoIterator<Item = impl Into<Option<Tensor>>>,
    ) -> Result<Vec<Tensor>> {
        let inputs: Vec<Option<Tensor>> = inputs.into_iter().map(Into::into).collect();
        let given: Vec<Tensor> = inputs.iter().flatten().cloned().collect();
        let mut results = Vec::new();
        for known in [Fact::of, Fact::form_of, |tensor: &Tensor| Fact::any(tensor.dtype())] {
            let builder = Builder::new();
            let feed =
                |tensor: &Tensor| builder.input(if tensor.items().is_ok() { Fact::of(tensor) } else { known(tensor) });
            let operands: Vec<Option<Value>> = inputs.iter().map(|input| input.as_ref().map(feed)).collect();
            let foreign = Foreign { output_count: count, ..self.foreign.clone() };
            let graph =
                builder.finish(&self.rules.get(&foreign.origin)?.import(&builder, foreign, &operands)?[..count])?;
            let plain = run(&graph, &given, 1)?;
            for (output, &wire) in plain.iter().zip(&graph.body.results) {
                assert!(graph.fact(wire).admits(&Fact::form_of(output)), "{output:?} is not {}", graph.fact(wire));
            }
            results.extend([plain, run(&optimize(graph, &Team::new(1))?, &given, 1)?]);
        }
        for other in &results[1..] {
            other.iter().zip(&results[0]).for_each(|(got, first)| assert_close(got, first));
        }
        Ok(results.swap_remove(0))
    }
}

macro_rules! attributes_from {
    ($($rust:ty: $make:expr),* $(,)?) => {$(
        impl From<$rust> for Attribute {
            fn from(value: $rust) -> Self {
                $make(value)
            }
        }
    )*};
}

attributes_from!(
    i64: Self::Int,
    bool: |truth| Self::Int(i64::from(truth)),
    f64: Self::Float,
    &str: |text: &str| Self::Bytes(text.to_owned().into()),
    DType: Self::Type,
    Tensor: Self::Tensor,
);

impl<T: Into<Attribute>, const N: usize> From<[T; N]> for Attribute {
    fn from(items: [T; N]) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}
