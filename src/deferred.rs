//! Builds a node during the run, for rules that need a shape or a value that depends on the data.
//!
//! This is why a rule can simply ask for an axis or a rank, and still be right when the graph computes it.

use std::fmt;
use std::sync::{Arc, Weak};

use foldhash::HashMap;

use crate::builder::{Builder, Value};
use crate::error::{Pending, Result, ensure};
use crate::exec::{Frame, Plan};
use crate::graph::{Context, Effect, Fact, Facts, Handling, Op, Origin, Tensors, equal_by_identity};
use crate::tensor::Tensor;

/// Builds a node's outputs from its inputs.
pub(crate) type Recipe = Arc<Build>;
type Build = dyn for<'b> Fn(&'b Builder, &[Value<'b>]) -> Result<Vec<Value<'b>>> + Send + Sync;

pub(crate) struct Deferred {
    recipe: Recipe,
    origin: Origin,
    declared: Vec<Fact>,
}

/// The instance that each deferred node had in this thread's latest run, by the address of its recipe. The weak
/// reference keeps that address from being reused.
#[derive(Default)]
struct Instances(HashMap<usize, (Weak<Build>, Arc<Instance>)>);

/// The node as built for inputs with these facts.
struct Instance {
    inputs: Vec<Fact>,
    plan: Plan,
}

impl Deferred {
    /// The recipe's results fit `declared`.
    pub(crate) fn new(
        origin: Origin,
        declared: Vec<Fact>,
        recipe: impl for<'b> Fn(&'b Builder, &[Value<'b>]) -> Result<Vec<Value<'b>>> + Send + Sync + 'static,
    ) -> Self {
        Self { recipe: Arc::new(recipe), origin, declared }
    }

    pub(crate) fn recipe(&self) -> Recipe {
        self.recipe.clone()
    }

    fn instance_for(&self, inputs: &[Tensor], Instances(latest): &mut Instances) -> Result<Arc<Instance>> {
        let address = Arc::as_ptr(&self.recipe).addr();
        if let Some((_, instance)) = latest.get(&address).filter(|(_, instance)| instance.serves(inputs)) {
            return Ok(instance.clone());
        }
        // Before the map grows, drop the instances of nodes that no longer exist.
        if latest.len() == latest.capacity() {
            latest.retain(|_, (recipe, _)| recipe.strong_count() > 0);
        }
        let instance = Arc::new(self.instantiate(inputs)?);
        latest.insert(address, (Arc::downgrade(&self.recipe), instance.clone()));
        Ok(instance)
    }

    /// Shows the rule the inputs' shapes, and as few of their values as it turns out to need.
    fn instantiate(&self, inputs: &[Tensor]) -> Result<Instance> {
        let mut facts: Vec<Fact> = inputs.iter().map(Fact::form_of).collect();
        let mut builder = Builder::new();
        let mut has_shown_all = false;
        loop {
            builder.set_origin(self.origin.clone());
            let values: Vec<Value> = facts.iter().map(|fact| builder.input(fact.clone())).collect();
            let error = match builder.check((self.recipe)(&builder, &values)) {
                Ok(outputs) => {
                    let plan = Plan::new(&builder.finish(&outputs[..self.declared.len()])?);
                    return Ok(Instance { inputs: facts, plan });
                }
                Err(error) if has_shown_all || error.pending().is_none() => return Err(error),
                Err(error) => error,
            };
            let asked = values.iter().position(|value| error.pending() == Some(Pending::Value(value.wire().0)));
            match asked.filter(|&index| !inputs[index].dtype().is_container()) {
                Some(index) => {
                    facts[index] = Fact::of(&inputs[index]);
                    builder = Builder::new();
                }
                None => {
                    facts = inputs.iter().map(Fact::of).collect();
                    builder = Builder::folding_everything();
                    has_shown_all = true;
                }
            }
        }
    }
}

impl Instance {
    fn serves(&self, inputs: &[Tensor]) -> bool {
        let fits = |(fact, input): (&Fact, &Tensor)| match fact.value() {
            Some(value) => value == input,
            None => *fact == Fact::form_of(input),
        };
        self.inputs.iter().zip(inputs).all(fits)
    }
}

equal_by_identity!(Deferred);

impl Op for Deferred {
    fn infer(&self, _: &[Fact]) -> Result<Facts> {
        Ok(self.declared.iter().cloned().collect())
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let instance = self.instance_for(inputs, cx.state.cache())?;
        let outputs = instance.plan.run(cx, &mut Frame::default(), inputs.iter_mut().map(Tensor::take), None)?;
        for (output, fact) in outputs.iter().zip(&self.declared) {
            ensure!(fact.admits(&Fact::form_of(output)), "the result should be {fact}, but it is {output:?}");
        }
        Ok(outputs.into())
    }

    fn handling(&self) -> Handling {
        Handling::Unchecked
    }

    fn effect(&self) -> Effect {
        Effect::Unknown
    }

    fn takes_unknown_types(&self) -> bool {
        true
    }
}

impl fmt::Debug for Deferred {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Deferred({})", self.origin.operator)
    }
}
