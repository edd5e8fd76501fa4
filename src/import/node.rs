//! What a rule sees of the node that it imports.

use std::cell::{Cell, RefCell};

use super::attributes::{Attribute, FromAttribute};
use crate::builder::{Builder, Value};
use crate::error::{Error, Result};
use crate::graph::{Fact, Op, Origin};
use crate::tensor::{DType, Tensor};

/// A node of a model's file, in terms that are the same for both formats.
#[derive(Clone, Debug)]
pub(crate) struct Foreign {
    pub(crate) origin: Origin,
    /// The ONNX operator set of the node's domain, or the TensorFlow graph's producer version.
    pub(crate) version: i64,
    pub(crate) attributes: Vec<(String, Attribute)>,
    /// Whether an attribute can't change a result, so that a rule need not read it.
    pub(crate) is_harmless: fn(&str) -> bool,
    /// Whether the format itself gives this operator no such attribute, so that no runtime reads it.
    pub(crate) lacks_attribute: fn(operator: &str, attribute: &str) -> bool,
    /// The element type that a number stands for, in a format that has no attributes for types.
    pub(crate) type_of_code: fn(i64) -> Option<DType>,
    /// Whether an input after the last that the rule looks at is an error. ONNX operators gain inputs under one name.
    pub(crate) refuses_spare_inputs: bool,
    /// The outputs that the file asks for: all of an ONNX node's, and a TensorFlow node's up to the last one used.
    pub(crate) output_count: usize,
}

/// One application of a rule, with a record of what it has read.
pub(super) struct Reading<'a> {
    foreign: &'a Foreign,
    builder: &'a Builder,
    inputs: &'a [Option<Value<'a>>],
    was_read: Vec<Cell<bool>>,
    /// The number of inputs up to the last that was asked for.
    inputs_seen: Cell<usize>,
    pub(super) declared: RefCell<Vec<Fact>>,
}

impl<'a> Reading<'a> {
    pub(super) fn new(foreign: &'a Foreign, builder: &'a Builder, inputs: &'a [Option<Value<'a>>]) -> Self {
        let was_read = foreign.attributes.iter().map(|(name, _)| Cell::new((foreign.is_harmless)(name))).collect();
        Self { foreign, builder, inputs, was_read, inputs_seen: Cell::new(0), declared: RefCell::default() }
    }

    /// What no rule looked at might change the result, so it is an error rather than a wrong answer.
    pub(super) fn check_all_read(&self) -> Result<()> {
        let spare = (self.inputs_seen.get()..self.inputs.len()).find(|&index| self.inputs[index].is_some());
        if let Some(index) = spare.filter(|_| self.foreign.refuses_spare_inputs) {
            return Err(Error::unsupported(format_args!("input {index} is not supported")));
        }
        let origin = &self.foreign.origin;
        let unread = self.foreign.attributes.iter().zip(&self.was_read).filter(|(_, was_read)| !was_read.get());
        for ((name, value), _) in unread {
            if !(self.foreign.lacks_attribute)(&origin.operator, name) {
                return Err(Error::unsupported(format_args!("the attribute `{name}` ({value}) is not supported")));
            }
            tracing::warn!("{origin}: the attribute `{name}` ({value}) is ignored: no version of the operator has it");
        }
        Ok(())
    }
}

/// An attribute's name may list aliases, as in `"axis|axes"`.
#[derive(Clone, Copy)]
pub(crate) struct Node<'a>(pub(super) &'a Reading<'a>);

impl<'a> Node<'a> {
    pub(crate) fn builder(self) -> &'a Builder {
        self.0.builder
    }

    pub(crate) fn name(self) -> &'a str {
        &self.0.foreign.origin.name
    }

    pub(crate) fn operator(self) -> &'a str {
        &self.0.foreign.origin.operator
    }

    /// See [`Foreign::version`].
    pub(crate) fn version(self) -> i64 {
        self.0.foreign.version
    }

    /// See [`Foreign::output_count`]. A rule may give more.
    pub(crate) fn output_count(self) -> usize {
        self.0.foreign.output_count
    }

    /// The number of inputs, with those that are left out.
    pub(crate) fn input_count(self) -> usize {
        self.0.inputs.len()
    }

    pub(crate) fn optional(self, index: usize) -> Option<Value<'a>> {
        self.0.inputs_seen.set(self.0.inputs_seen.get().max(index.saturating_add(1)));
        self.0.inputs.get(index).copied().flatten()
    }

    /// Like [`Self::optional`], where an empty tensor also stands for an input that is left out.
    pub(crate) fn nonempty(self, index: usize) -> Option<Value<'a>> {
        self.optional(index).filter(|input| !input.fact().len().is(0))
    }

    pub(crate) fn input(self, index: usize) -> Result<Value<'a>> {
        self.optional(index).ok_or_else(|| Error::invalid(format_args!("input {index} is missing")))
    }

    /// The first `N` inputs.
    pub(crate) fn inputs<const N: usize>(self) -> Result<[Value<'a>; N]> {
        (0..N).try_for_each(|index| self.input(index).map(drop))?;
        Ok(std::array::from_fn(|index| self.optional(index).expect("it was just checked")))
    }

    pub(crate) fn all_inputs(self) -> Result<Vec<Value<'a>>> {
        (0..self.0.inputs.len()).map(|index| self.input(index)).collect()
    }

    /// Adds an operator with one output on all of the node's inputs.
    pub(crate) fn emit(self, op: impl Op) -> Result<Value<'a>> {
        Ok(self.builder().apply(op, &self.all_inputs()?))
    }

    pub(crate) fn constant(self, tensor: Tensor) -> Value<'a> {
        self.builder().constant(tensor)
    }

    /// Says what the next output will be like. Call it before asking for something that may be known only in a run, or
    /// the nodes after this one won't know their input's type and will be put off as well.
    pub(crate) fn declare(self, output: Fact) {
        self.0.declared.borrow_mut().push(output);
    }

    /// Declares that the next output has the type and the rank of `like`, but not its sizes.
    pub(crate) fn declare_resized(self, like: Value) {
        self.declare(Fact::of_rank(like.dtype(), like.fact().rank()));
    }

    /// The value of an input. If it depends on the data, the rule is applied again in each run where it has changed.
    pub(crate) fn known<T: FromAttribute>(self, index: usize) -> Result<T> {
        Attribute::Tensor(self.input(index)?.known_value()?)
            .to()
            .map_err(|error| error.at(format_args!("input {index}")))
    }

    /// Like [`Self::known`], for an input that may be left out.
    pub(crate) fn known_optional<T: FromAttribute>(self, index: usize) -> Result<Option<T>> {
        self.optional(index).map(|_| self.known(index)).transpose()
    }

    /// A value that is an attribute in some versions of the operator, and an input in others.
    pub(crate) fn attr_or_known<T: FromAttribute>(self, name: &str, index: usize) -> Result<Option<T>> {
        self.attr_optional(name)?.map_or_else(|| self.known_optional(index), |value| Ok(Some(value)))
    }

    pub(crate) fn attr<T: FromAttribute>(self, name: &str) -> Result<T> {
        self.attr_optional(name)?.ok_or_else(|| Error::invalid(format_args!("the attribute `{name}` is missing")))
    }

    /// Exporters leave out attributes that have their default value.
    pub(crate) fn attr_or<T: FromAttribute>(self, name: &str, default: T) -> Result<T> {
        Ok(self.attr_optional(name)?.unwrap_or(default))
    }

    pub(crate) fn attr_optional<T: FromAttribute>(self, name: &str) -> Result<Option<T>> {
        let Some((name, value)) = self.find(name) else { return Ok(None) };
        let coded_type = match value {
            Attribute::Int(code) if T::IS_TYPE => (self.0.foreign.type_of_code)(*code).map(Attribute::Type),
            _ => None,
        };
        let adapted = coded_type.as_ref().unwrap_or(value).to();
        adapted.map(Some).map_err(|error| error.at(format_args!("attribute `{name}`")))
    }

    /// A count for which a negative number means that there is none.
    pub(crate) fn attr_count(self, name: &str, default: i64) -> Result<Option<usize>> {
        Ok(self.attr_or(name, default)?.try_into().ok())
    }

    /// A string attribute that picks one of the options, in any letter case. The first is the default.
    pub(crate) fn choice<T: Copy>(self, name: &str, options: &[(&str, T)]) -> Result<T> {
        let Some(word) = self.attr_optional::<String>(name)? else { return Ok(options[0].1) };
        let picked = options.iter().find(|(option, _)| option.eq_ignore_ascii_case(&word)).map(|&(_, value)| value);
        picked.ok_or_else(|| {
            let known = options.iter().map(|(option, _)| *option).collect::<Vec<_>>().join(", ");
            Error::unsupported(format_args!("the attribute `{name}` is {word:?}, which is none of {known}"))
        })
    }

    /// Like [`Self::choice`], for an attribute that has no default.
    pub(crate) fn required_choice<T: Copy>(self, name: &str, options: &[(&str, T)]) -> Result<T> {
        self.attr::<Attribute>(name)?;
        self.choice(name, options)
    }

    /// Declares that these attributes don't change the result.
    pub(crate) fn ignore(self, names: &str) {
        let attributes = self.0.foreign.attributes.iter().zip(&self.0.was_read);
        attributes.filter(|((name, _), _)| is_among(name, names)).for_each(|(_, was_read)| was_read.set(true));
    }

    fn find(self, names: &str) -> Option<&'a (String, Attribute)> {
        let index = self.0.foreign.attributes.iter().position(|(name, _)| is_among(name, names))?;
        self.0.was_read[index].set(true);
        Some(&self.0.foreign.attributes[index])
    }
}

fn is_among(name: &str, names: &str) -> bool {
    names.split('|').any(|alias| alias == name)
}
