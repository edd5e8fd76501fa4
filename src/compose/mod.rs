//! Graphs that are written in Rust, and operators that are called on arrays: the public face of the builder.
//!
//! Each call is tried at once, on the declared shapes, and is kept as a step. A finished model takes the steps again for
//! the tensors that a run really has, as an importer does with the nodes of a file.

mod arithmetic;
pub mod eager;
mod expr;
mod gradient;
mod settings;
mod steps;

use std::cell::{OnceCell, RefCell};
use std::fmt;
use std::sync::Arc;

pub use self::arithmetic::Operand;
pub use self::expr::Expr;
pub use self::settings::{Axes, Padding, Scan, SequenceAxes};
use self::steps::{Build, Call, Placeholder, Steps};
use crate::builder::{Builder, Value};
use crate::error::{Error, Result};
use crate::graph::{Dim, Origin, Shape, TensorType, Wire};
use crate::import::names::given_twice;
use crate::import::{Custom, Operator};
use crate::limits::{self, Budget, Limits, Scope};
use crate::model::Model;
use crate::ops::table::TableOp;
use crate::tensor::{DType, Tensor};

/// A graph under construction, which becomes an ordinary [`Model`].
///
/// Types and shapes are worked out as it grows. A call that does not fit is an error, and leaves the graph as it was.
///
/// ```
/// use defrost::{DType, Graph, ndarray::array};
///
/// let graph = Graph::new();
/// let x = graph.placeholder("x", DType::F32, ("batch", 2))?;
/// let weights = graph.constant(array![[1f32, 0., -1.], [0., 1., 1.]])?;
/// let y = (x.matmul(weights)? + 0.5)?.relu()?;
/// assert_eq!(y.shape().to_string(), "[batch, 3]");
/// assert!(y.matmul(weights).is_err());
///
/// let outputs = graph.finish([("y", y)])?.run([("x", array![[3f32, 1.]])])?;
/// assert_eq!(outputs[0].as_slice::<f32>()?, [3.5, 1.5, 0.]);
/// # Ok::<(), defrost::Error>(())
/// ```
pub struct Graph {
    trial: Builder,
    steps: RefCell<Steps>,
    /// Each tensor as `trial` has it.
    wires: RefCell<Vec<Wire>>,
    /// The imported model that has tables. A session knows them by name alone.
    with_tables: OnceCell<Model>,
    limits: Limits,
}

impl Graph {
    /// An empty graph.
    pub fn new() -> Self {
        Self::with_limits(Limits::default())
    }

    /// An empty graph whose models have these limits. Those of a model that it imports don't carry over.
    pub fn with_limits(limits: Limits) -> Self {
        let (steps, wires) = Default::default();
        Self { trial: Builder::new(), steps, wires, with_tables: OnceCell::new(), limits }
    }

    /// Adds an input. Its [`Shape`] may have sizes that are unknown (`"?"`) or named (`"batch"`); those with one name
    /// must be equal in a run.
    pub fn placeholder(&self, name: &str, dtype: DType, shape: impl Into<Shape>) -> Result<Expr<'_>> {
        let fact = TensorType::new(dtype, shape).fact();
        let is_plain = |dim: &Dim| match dim.symbols()[..] {
            [] => dim.known().is_none_or(|size| size >= 0),
            [only] => *dim == Dim::symbol(only.clone()),
            _ => false,
        };
        let problem = match &fact.dims {
            _ if dtype == DType::Unknown || dtype.is_container() => "it must be a tensor of a known type",
            Some(dims) if dims.len() > limits::RANK => "it has too many axes",
            Some(dims) if !dims.iter().all(is_plain) => "each size must be a number, a name or `?`",
            _ => return self.input(Placeholder { name: name.to_owned(), fact, names_bind: true }),
        };
        Err(Error::input(format_args!("the placeholder `{name}` can't be {fact}: {problem}")))
    }

    /// Adds a constant, from a [`Tensor`] or an ndarray array.
    pub fn constant(&self, value: impl Into<Tensor>) -> Result<Expr<'_>> {
        let tensor = value.into();
        Ok(self.add("constant", &[], move |builder, _| Ok(vec![builder.constant(tensor.clone())]))?[0])
    }

    /// Joins tensors along an axis that they have.
    pub fn concat<'g>(&'g self, parts: &[Expr<'g>], axis: i64) -> Result<Expr<'g>> {
        Ok(self.add("concat", parts, move |builder, parts| Ok(vec![builder.concat(parts, axis)]))?[0])
    }

    /// Joins tensors of one shape along a new axis.
    pub fn stack<'g>(&'g self, parts: &[Expr<'g>], axis: i64) -> Result<Expr<'g>> {
        Ok(self.add("stack", parts, move |builder, parts| Ok(vec![builder.stack(parts, axis)]))?[0])
    }

    /// The maximum, element by element, of one or more tensors of one type. They broadcast, and NaN is kept. Each
    /// that equals the maximum gets its full gradient.
    pub fn merge_max<'g>(&'g self, parts: &[Expr<'g>]) -> Result<Expr<'g>> {
        Ok(self.add("merge_max", parts, |builder, parts| Ok(vec![builder.merge_max(parts)]))?[0])
    }

    /// Applies an [`Operator`] of your own. Errors call it `name`.
    pub fn apply<'g>(&'g self, name: &str, operator: impl Operator, inputs: &[Expr<'g>]) -> Result<Vec<Expr<'g>>> {
        let operator = Arc::new(Custom::new(name, Arc::new(operator)));
        self.add(name, inputs, move |builder, inputs| builder.emit_shared(operator.clone(), inputs))
    }

    /// Adds the part of a model that lies between `feeds` and `outputs`, which may be any of its tensors. Each other
    /// input that it needs becomes a placeholder of this graph.
    ///
    /// ```
    /// use defrost::{Graph, Model};
    ///
    /// let (digits, graph) = (Model::load("testdata/digits/onnx/model.onnx")?, Graph::new());
    /// let [probabilities] = graph.import(&digits, &[], ["probabilities"])?;
    /// let extended = graph.finish([("confidence", probabilities.max(-1)?)])?;
    /// assert_eq!(extended.inputs()?[0].to_string(), "image: float32 [batch, 8, 8, 1]");
    /// assert_eq!(extended.outputs()[0].to_string(), "confidence: float32 [batch]");
    /// # Ok::<(), defrost::Error>(())
    /// ```
    pub fn import<'g, const N: usize>(
        &'g self,
        model: &Model,
        feeds: &[(&str, Expr<'g>)],
        outputs: [&str; N],
    ) -> Result<[Expr<'g>; N]> {
        let fetches = outputs.map(str::to_owned).to_vec();
        let outputs = self.attempt(|| self.call(model, feeds, fetches)).map_err(|error| model.locate(error))?;
        Ok(std::array::from_fn(|index| outputs[index]))
    }

    /// The model that computes these outputs. The graph can go on growing, and be finished again.
    pub fn finish<'g>(&'g self, outputs: impl IntoIterator<Item = (impl Into<String>, Expr<'g>)>) -> Result<Model> {
        let mut steps = self.steps.borrow().clone();
        for (name, output) in outputs {
            steps.add_output(name.into(), self.own(output)?)?;
        }
        let _scope = Scope::of(&Budget::new(self.limits)).enter();
        Ok(Model::built(steps))
    }
}

impl Graph {
    fn input(&self, placeholder: Placeholder) -> Result<Expr<'_>> {
        let fact = placeholder.fact.clone();
        self.steps.borrow_mut().add_placeholder(placeholder)?;
        Ok(self.adopt(self.trial.input(fact)))
    }

    /// Tries a step, and keeps it if it works.
    fn add<'g>(&'g self, operator: &str, inputs: &[Expr<'g>], build: impl Build) -> Result<Vec<Expr<'g>>> {
        let inputs = inputs.iter().map(|&input| self.own(input)).collect::<Result<Vec<_>>>();
        let inputs = inputs.map_err(|error| error.at(operator))?;
        let origin = Origin::new(&format!("{operator}_{}", self.wires.borrow().len()), operator);
        let step = Call { origin, inputs, build: Arc::new(build) };
        let values: Vec<Value> = step.inputs.iter().map(|&tensor| self.value(tensor)).collect();
        let outputs = self.attempt(|| step.take(&self.trial, &values)).map_err(|error| error.at(operator))?;
        self.steps.borrow_mut().add_step(step, outputs.len());
        Ok(outputs.into_iter().map(|output| self.adopt(output)).collect())
    }

    /// Takes back all that `extend` added, if it fails.
    fn attempt<T>(&self, extend: impl FnOnce() -> Result<T>) -> Result<T> {
        let _scope = Scope::of(&Budget::new(self.limits)).enter();
        let mark = self.trial.mark();
        let tensors = self.wires.borrow().len();
        extend().inspect_err(|_| {
            self.trial.rewind(mark);
            self.wires.borrow_mut().truncate(tensors);
            self.steps.borrow_mut().truncate(tensors);
        })
    }

    fn call<'g>(&'g self, model: &Model, feeds: &[(&str, Expr<'g>)], fetches: Vec<String>) -> Result<Vec<Expr<'g>>> {
        let (fed, mut inputs): (Vec<&str>, Vec<Expr>) = feeds.iter().copied().unzip();
        for (index, &(name, value)) in feeds.iter().enumerate() {
            let wanted = model.expected(name)?;
            let given = value.fact();
            if fed[..index].contains(&name) {
                return Err(given_twice(name));
            }
            if !wanted.admits(&given) {
                return Err(Error::input(format_args!("input `{name}` wants {wanted}, but is given {given}")));
            }
        }
        let mut names: Vec<String> = fed.iter().map(|&name| name.to_owned()).collect();
        for input in model.source().inputs(&fed, &fetches)?.into_iter().filter(|input| !input.has_default) {
            // Exporters give one name to sizes that differ.
            let added = self.input(Placeholder { name: input.name.clone(), fact: input.fact, names_bind: false });
            inputs.push(added.map_err(|error| error.with_hint("to share an input, pass it among the feeds"))?);
            names.push(input.name);
        }
        let mark = self.trial.mark();
        let imported = model.clone();
        let outputs = self.add("import", &inputs, move |builder, values| {
            let feeds: Vec<_> = names.iter().map(String::as_str).zip(values.iter().copied()).collect();
            imported.source().import(builder, &feeds, &fetches, &[])
        })?;
        let has_tables = self.trial.has_since(mark, &|node| node.op::<TableOp>().is_some());
        if has_tables && !self.with_tables.get_or_init(|| model.clone()).is_related_to(model) {
            return Err(Error::unsupported("only one of a graph's models may have tables"));
        }
        Ok(outputs)
    }

    fn adopt(&self, value: Value) -> Expr<'_> {
        let mut wires = self.wires.borrow_mut();
        wires.push(value.wire());
        Expr { graph: self, tensor: wires.len() - 1 }
    }

    fn own(&self, expr: Expr) -> Result<usize> {
        let is_own = std::ptr::eq(self, expr.graph);
        is_own.then_some(expr.tensor).ok_or_else(|| Error::input("a tensor belongs to another graph"))
    }

    fn value(&self, tensor: usize) -> Value<'_> {
        self.trial.value(self.wires.borrow()[tensor])
    }
}

impl Default for Graph {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Graph").field("tensors", &self.wires.borrow().len()).finish_non_exhaustive()
    }
}
