//! The Gradient operator, which differentiates a part of the graph that it stands in.

use super::body::{Body, BodyNode};
use super::functions::check_depth;
use super::walk::{Place, Scope};
use crate::builder::{Builder, Value};
use crate::error::{Error, Result, ensure};
use crate::grad;
use crate::import::attributes::FromAttribute;
use crate::import::rule::Values;

pub(super) const OPERATOR: &str = "ai.onnx.preview.training.Gradient";

impl Place {
    /// Imports what lies between the tensors `xs` and `zs` and the tensor `y` once more, on the node's inputs.
    pub(super) fn gradient<'b>(
        &self,
        builder: &'b Builder,
        body: &Body,
        step: &BodyNode,
        inputs: &[Option<Value<'b>>],
    ) -> Result<Values<'b>> {
        let (xs, zs): (Vec<String>, Vec<String>) = (self.setting(step, "xs")?, self.setting(step, "zs")?);
        let y: String = self.setting(step, "y")?;
        let count = xs.len() + zs.len();
        ensure!(
            inputs.iter().flatten().count() == count && inputs.len() == count,
            "`xs` and `zs` name {count} inputs, but it has {}",
            inputs.len()
        );
        ensure!(step.node.output.len() <= xs.len(), "it has more outputs than `xs` has names");
        let needs = body.needs(&xs.iter().chain(&zs).map(String::as_str).collect(), [&y].into_iter())?;
        let place = self.deeper();
        check_depth(place.depth)?;
        builder.count_nodes(1 + needs.steps.len())?;
        builder.apart(&mut || {
            let values: Values = inputs.iter().flatten().map(|input| input.watched()).collect();
            let mut scope = Scope::watching([]);
            for (name, &value) in xs.iter().chain(&zs).zip(&values) {
                scope.define(name, value);
            }
            place.import(builder, body, &needs, &mut scope)?;
            let of = scope.get(&y).ok_or_else(|| Error::invalid(format_args!("there is no tensor `{y}`")))?;
            // An output without a name is not wanted, and its input may be one that has no gradient.
            let wanted = || values.iter().zip(&step.node.output).map(|(&x, name)| (x, !name.is_empty()));
            let wrt: Values = wanted().filter_map(|(x, is_wanted)| is_wanted.then_some(x)).collect();
            let mut gradients = grad::gradients(of, None, &wrt)?.into_iter();
            Ok(wanted().filter_map(|(x, is_wanted)| if is_wanted { gradients.next() } else { Some(x) }).collect())
        })
    }

    fn setting<T: FromAttribute + Default>(&self, step: &BodyNode, name: &str) -> Result<T> {
        let found = self.attributes(step).into_iter().find(|(own, _)| own == name);
        found.map_or_else(
            || Ok(T::default()),
            |(_, value)| value.to().map_err(|error| error.at(format_args!("attribute `{name}`"))),
        )
    }
}
