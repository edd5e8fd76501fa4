//! Operators that a user of the library supplies.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, OnceLock};

use super::attributes::FromAttribute;
use super::node::Node;
use super::rule::Values;
use crate::error::{Error, Result, ensure};
use crate::graph::{Context, Dim, Fact, Facts, Handling, Op, TensorType, Tensors, equal_by_identity};
use crate::limits;
use crate::tensor::{DType, Tensor};

/// Any error, or text: `Err("the input must be a matrix".into())`. The name of the node is added to it.
pub type OperatorError = Box<dyn std::error::Error + Send + Sync>;

/// An operator of your own, for [`LoadOptions::operator`](crate::LoadOptions::operator).
///
/// Its outputs must depend on its inputs alone: it may be evaluated while the graph is prepared if those are constant,
/// and not at all if its outputs are unused or empty. It has no gradient.
pub trait Operator: Send + Sync + 'static {
    /// The shape rule: checks the inputs, and gives the type and shape of each output.
    ///
    /// It is called when the graph is prepared, where sizes and ranks may be open, and again before each evaluation,
    /// with exact ones. A size that depends on the data is [`Size::UNKNOWN`](crate::Size::UNKNOWN).
    fn infer(&self, inputs: &[TensorType]) -> Result<Vec<TensorType>, OperatorError>;

    /// Computes the outputs, from inputs that `infer` has passed. It is an error if they contradict what it said.
    fn eval(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>, OperatorError>;
}

/// The attributes of a node, for making its [`Operator`].
///
/// Each reader gives `None` if the node lacks the attribute, and fails if it is of another kind. An attribute that is
/// neither read nor [ignored](Self::ignore) is an error, since it might have changed the result. TensorFlow's types of
/// inputs (`T`) need not be read.
pub struct Attributes<'a>(Node<'a>);

impl Attributes<'_> {
    /// An integer. Booleans are 0 or 1.
    pub fn int(&self, name: &str) -> Result<Option<i64>> {
        self.read(name)
    }

    /// A number.
    pub fn float(&self, name: &str) -> Result<Option<f32>> {
        self.read(name)
    }

    /// A string in UTF-8.
    pub fn string(&self, name: &str) -> Result<Option<String>> {
        self.read(name)
    }

    /// An element type.
    pub fn dtype(&self, name: &str) -> Result<Option<DType>> {
        self.read(name)
    }

    /// A tensor.
    pub fn tensor(&self, name: &str) -> Result<Option<Tensor>> {
        self.read(name)
    }

    /// A list of integers, or a TensorFlow shape with -1 for an open size.
    pub fn ints(&self, name: &str) -> Result<Option<Vec<i64>>> {
        self.read(name)
    }

    /// A list of numbers.
    pub fn floats(&self, name: &str) -> Result<Option<Vec<f32>>> {
        self.read(name)
    }

    /// A list of strings in UTF-8.
    pub fn strings(&self, name: &str) -> Result<Option<Vec<String>>> {
        self.read(name)
    }

    /// Declares that this attribute does not change the result.
    pub fn ignore(&self, name: &str) {
        self.0.ignore(name);
    }

    /// The ONNX operator set of the node's domain, or the TensorFlow graph's producer version.
    pub fn version(&self) -> i64 {
        self.0.version()
    }

    fn read<T: FromAttribute>(&self, name: &str) -> Result<Option<T>> {
        self.0.attr_optional(name)
    }
}

impl fmt::Debug for Attributes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Attributes").field(&self.0.name()).finish()
    }
}

type Make = dyn Fn(&Attributes) -> Result<Arc<dyn Operator>, OperatorError> + Send + Sync;

/// How to make the operator of each node of some name.
#[derive(Clone)]
pub(crate) struct Registration {
    make: Arc<Make>,
    /// The names of the outputs.
    pub(super) outputs: Option<Vec<String>>,
}

impl Registration {
    pub(crate) fn new<O: Operator>(
        make: impl Fn(&Attributes) -> Result<O, OperatorError> + Send + Sync + 'static,
    ) -> Self {
        Self { make: Arc::new(move |attributes| Ok(Arc::new(make(attributes)?))), outputs: None }
    }

    pub(crate) fn with_outputs(self, outputs: Option<Vec<String>>) -> Self {
        Self { outputs, ..self }
    }

    pub(super) fn import<'a>(&self, node: Node<'a>) -> Result<Values<'a>> {
        let operator = (self.make)(&Attributes(node)).map_err(adopt)?;
        let given = (0..node.input_count()).rfind(|&index| node.optional(index).is_some()).map_or(0, |last| last + 1);
        let inputs: Values = (0..given).map(|index| node.input(index)).collect::<Result<_>>()?;
        node.builder().emit(Custom::new(node.operator(), operator), &inputs)
    }

    /// For a node in a TensorFlow function, where every name would else be taken for the first output's.
    pub(super) fn check_outputs_are_named(&self, count: usize) -> Result<()> {
        if count <= 1 || self.outputs.is_some() {
            return Ok(());
        }
        Err(Error::unsupported("it has several outputs and stands in a function, which refers to them by name")
            .with_hint("give their names with LoadOptions::operator_outputs"))
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Registration").field("outputs", &self.outputs).finish_non_exhaustive()
    }
}

fn adopt(error: OperatorError) -> Error {
    error.downcast().map_or_else(Error::invalid, |own| *own)
}

/// A user's operator as one of ours. Nothing that it says or gives is trusted.
pub(crate) struct Custom {
    name: String,
    operator: Arc<dyn Operator>,
    /// The number of outputs that the graph was built with.
    output_count: OnceLock<usize>,
}

impl Custom {
    pub(crate) fn new(name: &str, operator: Arc<dyn Operator>) -> Self {
        Self { name: name.to_owned(), operator, output_count: OnceLock::new() }
    }
}

equal_by_identity!(Custom);

impl Op for Custom {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let types = self.operator.infer(&inputs.iter().map(TensorType::of).collect::<Vec<_>>()).map_err(adopt)?;
        let count = *defrost_kernels::fork::get_or_init(&self.output_count, || types.len());
        ensure!(count > 0, "its shape rule gives no output");
        ensure!(types.len() == count, "its shape rule gives {} outputs, but gave {count} before", types.len());
        let given: HashSet<_> = inputs.iter().flat_map(|fact| &fact.dims).flatten().flat_map(Dim::symbols).collect();
        let checked = |declared: &TensorType| {
            let mut fact = declared.fact();
            let is_possible = fact.rank().is_none_or(|rank| rank <= limits::RANK)
                && fact.dims.iter().flatten().filter_map(Dim::known).all(|size| size >= 0);
            ensure!(is_possible, "its shape rule gives {fact}, which no tensor is");
            // A name that no input has would make the sizes of different nodes seem equal.
            let is_invented = |dim: &&mut Dim| dim.symbols().iter().any(|symbol| !given.contains(symbol));
            fact.dims.iter_mut().flatten().filter(is_invented).for_each(|dim| *dim = Dim::Unknown);
            Ok(fact)
        };
        types.iter().map(checked).collect()
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let facts = self.infer(&inputs.iter().map(Fact::form_of).collect::<Vec<_>>())?;
        let outputs = self.operator.eval(inputs).map_err(adopt)?;
        let given = outputs.len();
        let promised = facts.len();
        ensure!(given == promised, "it gives {given} outputs, but its shape rule says {promised}");
        for (index, (output, fact)) in outputs.iter().zip(&facts).enumerate() {
            ensure!(
                fact.admits(&Fact::form_of(output)),
                "output {index} is {output:?}, but its shape rule says {fact}"
            );
        }
        Ok(outputs.into())
    }

    fn handling(&self) -> Handling {
        Handling::Exact
    }
}

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Custom({})", self.name)
    }
}
