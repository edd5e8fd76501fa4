//! Variables. A handle is a string constant, the variable's name. One that the session never assigns reads as a constant.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use smallvec::smallvec;

use super::emit::{Emitter, Slot, Slots};
use crate::builder::{Builder, Value};
use crate::error::{Error, Result, bail, ensure};
use crate::graph::{Fact, Origin};
use crate::import::common::not_negative;
use crate::import::tensorflow::assets::Assets;
use crate::import::tensorflow::checkpoint::Saved;
use crate::import::tensorflow::rules::{RULES, container, declared_fact, skip_samples};
use crate::import::tensorflow::startup::Store;
use crate::ops::{Assumption, Mutability, Update, Variable, VariableId, no_value};
use crate::tensor::{DType, Tensor};

/// The operators that declare a variable.
pub(super) const DECLARATIONS: &[&str] = &["VarHandleOp", "Variable", "VariableV2", "TemporaryVariable"];

/// The variables of one import.
pub(crate) struct Variables<'a> {
    store: &'a Store<'a>,
    /// The builder of the graph that is asked for. Its initialisers have another.
    builder: &'a Builder,
    known: RefCell<HashMap<VariableId, Known>>,
    /// Whether the latest attempt assigned a variable that it had taken for a constant, or for having one shape.
    was_misled: Cell<bool>,
    expects_the_worst: Cell<bool>,
}

struct Known {
    declared: Fact,
    container: Option<String>,
    /// What the graph and its initialisers change.
    own: Mutability,
    /// What the session's other graphs have changed.
    in_session: Mutability,
    /// Its value in the checkpoint, once that has been looked for.
    saved: Option<Option<Tensor>>,
}

impl Known {
    fn mutability(&self) -> Mutability {
        self.own.max(self.in_session)
    }

    /// What holds for all its values.
    fn fact(&self) -> Fact {
        match self.mutability() {
            Mutability::Constant | Mutability::Values => self.declared.clone(),
            Mutability::ValuesAndShape => Fact::any(self.declared.dtype),
        }
    }
}

pub(crate) fn is_variable(operator: &str) -> bool {
    DECLARATIONS.contains(&operator)
}

impl<'a> Variables<'a> {
    pub(crate) fn new(store: &'a Store<'a>, builder: &'a Builder) -> Self {
        Self { store, builder, known: RefCell::default(), was_misled: false.into(), expects_the_worst: false.into() }
    }

    /// Builds a graph with all variables as constants, and again with those that turned out to be assigned.
    ///
    /// An assignment in a branch that is never taken, such as one for training, is thus not counted.
    pub(crate) fn settle<T>(&self, build: impl Fn() -> Result<T>) -> Result<T> {
        const ATTEMPTS: usize = 4;
        let mark = self.builder.mark();
        let mut built = build();
        for attempt in 1..=ATTEMPTS {
            if !self.was_misled.replace(false) {
                break;
            }
            self.builder.rewind(mark);
            if attempt == ATTEMPTS {
                self.expects_the_worst.set(true);
                self.known.borrow_mut().clear();
            }
            built = build();
        }
        for (id, known) in self.known.take() {
            self.builder.assume(Assumption { id, own: known.own, allowed: known.mutability() });
        }
        built
    }

    pub(super) fn assets(&self) -> &Arc<Assets> {
        self.store.assets
    }

    pub(super) fn restore(&self, saved: &Saved) -> Result<Tensor> {
        self.store.restore(saved)
    }

    fn id(&self, name: &str) -> VariableId {
        VariableId { model: self.store.model, name: name.into() }
    }

    fn declare(&self, name: &str, container: Option<String>, declared: Fact) -> Result<()> {
        let mut known = self.known.borrow_mut();
        let known = known.entry(self.id(name)).or_insert_with_key(|id| Known {
            declared,
            container: container.clone(),
            own: if self.expects_the_worst.get() { Mutability::ValuesAndShape } else { Mutability::Constant },
            in_session: self.builder.mutability_in_session(id),
            saved: None,
        });
        if known.container != container {
            return Err(Error::unsupported(format_args!("two containers each have a variable `{name}`")));
        }
        Ok(())
    }

    fn with<T>(&self, handle: Value, act: impl FnOnce(VariableId, &mut Known) -> Result<T>) -> Result<T> {
        let Ok(name) = handle.known_value() else {
            return Err(Error::unsupported("its variable is fed, or is chosen while the graph runs"));
        };
        let id = self.id(&String::from_utf8_lossy(name.strings()?.first().map_or(&[], |name| name)));
        let mut known = self.known.borrow_mut();
        let Some(known) = known.get_mut(&id) else { bail!("its input is no variable") };
        act(id, known)
    }

    fn saved(&self, name: &str, known: &mut Known) -> Result<Option<Tensor>> {
        if known.saved.is_none() {
            let saved = self.store.value_of(name)?;
            if let Some(value) = saved.as_ref().filter(|value| !known.fact().admits(&Fact::form_of(value))) {
                return Err(Error::input(format_args!(
                    "the variable `{name}` is {}, but the checkpoint holds {value:?}",
                    known.fact()
                ))
                .with_hint("pass the checkpoint that was saved with this graph"));
            }
            known.saved = Some(saved);
        }
        Ok(known.saved.clone().flatten())
    }

    /// A handle that has been fed is the value itself.
    pub(super) fn read<'b>(&self, handle: Value<'b>) -> Result<Value<'b>> {
        if handle.dtype() != DType::String {
            return Ok(handle);
        }
        self.with(handle, |id, known| match (self.saved(&id.name, known)?, known.mutability()) {
            (Some(value), Mutability::Constant) => Ok(handle.builder().constant(value)),
            (None, Mutability::Constant) => Err(no_value(&id)),
            (first, _) => Ok(handle.builder().apply(Variable::Read { id, fact: known.fact(), first }, &[])),
        })
    }

    fn is_set<'b>(&self, handle: Value<'b>) -> Result<Value<'b>> {
        self.with(handle, |id, known| match self.saved(&id.name, known)? {
            Some(_) => Ok(handle.builder().constant(Tensor::scalar(true))),
            None => Ok(handle.builder().apply(Variable::IsSet(id), &[])),
        })
    }

    fn write(&self, handle: Value, value: Value, may_reshape: bool) -> Result<()> {
        self.with(handle, |id, known| {
            let keeps_shape = known.declared.dims.is_some() && !may_reshape && known.declared.admits(&value.fact());
            let change = if keeps_shape { Mutability::Values } else { Mutability::ValuesAndShape };
            if change > known.mutability() {
                self.was_misled.set(true);
            }
            known.own = known.own.max(change);
            handle.builder().emit(Variable::Write { id, fact: known.fact() }, &[value]).map(drop)
        })
    }
}

impl<'b> Emitter<'_, 'b> {
    pub(super) fn declare_variable(&self, node: usize) -> Result<Slots<'b>> {
        let name = self.flat.resource_name(node);
        let attribute = |name| self.flat.attribute(node, name);
        let fact = declared_fact(attribute("dtype"), attribute("shape"), self.flat.calls.program.producer);
        self.variables.declare(&name, container(attribute("container").and_then(|outer| outer.to().ok())), fact)?;
        let handle = self.builder.constant(Tensor::from_strings(&[], [name])?);
        Ok(smallvec![if self.flat.operator(node) == "VarHandleOp" {
            Slot::Value(handle)
        } else {
            Slot::Reference(handle)
        }])
    }

    /// Imports an operator whose first input is a variable.
    pub(super) fn use_variable(&self, index: usize) -> Result<Slots<'b>> {
        let operator = self.flat.operator(index);
        let inputs = &self.flat.nodes[index].inputs;
        ensure!(!inputs.is_empty(), "input 0 is missing");
        let variable = self.slot(inputs[0])?;
        let (Slot::Value(handle) | Slot::Reference(handle)) = variable else { bail!("its input is no variable") };
        let operands: Vec<Value> = inputs[1..].iter().map(|&input| self.value(input)).collect::<Result<_>>()?;
        let current = || self.variables.read(handle);
        let by_rule = |rule: &str, extra: &[Value<'b>]| {
            self.delegate(index, rule, &[&[current()?], &operands[..], extra].concat())
        };
        let given = |value| Ok(smallvec![Slot::Value(value)]);
        let assigned = match (operator.trim_start_matches("Resource").trim_end_matches("VariableOp"), &operands[..]) {
            ("Read" | "DestroyTemporaryVariable", []) => return given(current()?),
            ("VarIsInitializedOp" | "IsVariableInitialized", []) => return given(self.variables.is_set(handle)?),
            ("DisableCopyOnRead", []) => return Ok(Slots::new()),
            ("VariableShape", []) => return given(by_rule("Shape", &[])?),
            ("GatherNd", _) => return given(by_rule("GatherNd", &[])?),
            ("Gather", _) => {
                let batch_axes = self.flat.attribute(index, "batch_dims").map_or(Ok(0), |count| count.to())?;
                return given(by_rule("GatherV2", &[self.builder.int(batch_axes)])?);
            }
            ("CountUpTo", []) => {
                let count = current()?;
                let limit = self.flat.attribute(index, "limit").map_or(Ok(0i64), |limit| limit.to())?;
                self.builder.require(count.less(limit), &format!("the count has reached its limit of {limit}"));
                self.variables.write(handle, count + 1, false)?;
                return given(count);
            }
            ("RngReadAndSkip" | "RngSkip", &[generator, samples]) => {
                let state = current()?;
                self.variables.write(handle, skip_samples(state, generator, samples), false)?;
                return given(state.slice(0, 0, 3));
            }
            ("Assign", &[value]) => value,
            (name @ ("AssignAdd" | "AssignSub"), &[value]) => {
                let old = current()?;
                old.require_same_shape(value, "the variable and the change")?;
                if name == "AssignAdd" { old + value } else { old - value }
            }
            ("StridedSliceAssign", _) => by_rule("TensorStridedSliceUpdate", &[])?,
            (name, _) if name.starts_with("ScatterNd") => by_rule(&name.replace("ScatterNd", "TensorScatter"), &[])?,
            (name, &[indices, updates]) if name.starts_with("Scatter") => {
                scatter_rows(name, current()?, indices, updates)
            }
            _ => bail!("it can't take {} inputs", inputs.len()),
        };
        let checks_shape = self.flat.attribute(index, "validate_shape").map_or(Ok(true), |checks| checks.to())?;
        self.variables.write(handle, assigned, operator == "Assign" && !checks_shape)?;
        Ok(smallvec![variable])
    }

    /// Applies the rule of the operator that does the same to a tensor.
    fn delegate(&self, index: usize, operator: &str, inputs: &[Value<'b>]) -> Result<Value<'b>> {
        let mut foreign = self.flat.foreign(index);
        foreign.attributes.retain(|(name, _)| name != "dtype" && name != "validate_indices");
        foreign.origin = Origin::new(&foreign.origin.name, operator);
        foreign.output_count = 1;
        let inputs: Vec<_> = inputs.iter().copied().map(Some).collect();
        Ok(RULES.get(&foreign.origin)?.import(self.builder, foreign, &inputs)?[0])
    }
}

fn scatter_rows<'b>(operator: &str, x: Value<'b>, indices: Value<'b>, updates: Value<'b>) -> Value<'b> {
    let builder = x.builder();
    let indices = not_negative(indices);
    let updates = updates.broadcast(builder.vector(&[indices.shape(), x.shape().slice(0, [1], [i64::MAX])]));
    let scatter = |update, x: Value<'b>, updates| x.scatter_rows(indices, updates, update);
    match operator {
        "ScatterAdd" => scatter(Update::Add, x, updates),
        "ScatterSub" => scatter(Update::Add, x, -updates),
        "ScatterMul" => scatter(Update::Mul, x, updates),
        "ScatterDiv" => x / scatter(Update::Mul, x.alike(1).broadcast(x.shape()), updates),
        "ScatterMin" => scatter(Update::Min, x, updates),
        "ScatterMax" => scatter(Update::Max, x, updates),
        _ => scatter(Update::Replace, x, updates),
    }
}
