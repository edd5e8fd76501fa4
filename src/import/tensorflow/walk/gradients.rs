//! What the walk does for gradients: it marks the tensors that they are taken by, and the nodes that bring their own.

use std::collections::HashSet;

use super::emit::{Emitter, Slot, Slots};
use super::flat::Outlet;
use crate::error::Result;
use crate::import::rule::Values;

impl<'b> Emitter<'_, 'b> {
    /// Puts watched values in place of a node's outputs. That of a variable stands for it, as a fed one does.
    pub(super) fn watch(&self, node: usize, slots: &mut Slots<'b>) {
        for (_, slot) in slots.iter_mut().enumerate().filter(|(output, _)| self.watched.contains(&(node, *output))) {
            let value = match slot {
                Slot::Value(handle) if self.flat.operator(node) == "VarHandleOp" => self.variables.read(*handle),
                _ => self.value_of(slot.clone(), node),
            };
            *slot = Slot::Value(self.builder.or_void(value).watched());
        }
    }

    /// `tf.custom_gradient` and `gradient_override_map` leave only the name of a Python function in the file.
    pub(super) fn with_own_gradient(&self, node: usize, outputs: Values<'b>) -> Result<Values<'b>> {
        let Some(name) = self.flat.attribute(node, "_gradient_op_type").map(|name| name.to::<String>()).transpose()?
        else {
            return Ok(outputs);
        };
        let inputs = &self.flat.nodes[node].inputs;
        if name == self.flat.operator(node) || inputs.first().is_none_or(|&result| self.is_swish(node, result)) {
            return Ok(outputs);
        }
        if let ("Identity", &[input], &[output]) = (name.as_str(), &inputs[..], &outputs[..]) {
            return Ok(vec![output.with_gradient_of(self.value(input)?)]);
        }
        let reason = format!("its gradient was the Python function `{name}`, which the file does not hold");
        let sources: Values = inputs.iter().map(|&input| self.value(input)).collect::<Result<_>>()?;
        Ok(outputs.into_iter().map(|output| output.refuse_gradient(&sources, &reason)).collect())
    }

    /// What a node passes on. That may be into or out of a function whose gradient is another function.
    pub(super) fn passed_on(&self, node: usize, input: Outlet) -> Result<Slot<'b>> {
        let program = self.flat.calls.program;
        let callee = program.callee(self.flat.nodes[node].def).filter(|body| !body.name.starts_with("swish_f"));
        match (self.slot(input)?, callee.and_then(|body| program.gradients.get(&body.name))) {
            (Slot::Value(value), Some(name)) => {
                let reason = format!("its gradient is the function `{name}`, which is not supported");
                self.as_node(node, || Ok(Slot::Value(value.refuse_gradient(&self.arguments_of(node, input), &reason))))
            }
            (slot, _) => Ok(slot),
        }
    }

    /// The arguments of a call that one of its results is made from, by whatever operators.
    fn arguments_of(&self, call: usize, (result, _): Outlet) -> Values<'b> {
        let mut arguments = Vec::new();
        let mut seen = HashSet::new();
        let mut pending = vec![result];
        let site = |node: usize| (self.flat.nodes[node].call, self.flat.nodes[node].index);
        while let Some(node) = pending.pop() {
            if site(node) != site(call) {
                pending.extend(self.flat.predecessors(node).filter(|&earlier| seen.insert(earlier)));
            } else if let Ok(Slot::Value(argument)) = self.slot((node, 0)) {
                arguments.push(argument);
            }
        }
        arguments
    }

    /// TensorFlow's swish has a custom gradient only to save memory.
    fn is_swish(&self, node: usize, (product, _): Outlet) -> bool {
        let inputs = |node: usize| &self.flat.nodes[node].inputs;
        let is_gated = |x: Outlet, (gate, _): Outlet| {
            let scales_x = |&(scaled, output): &Outlet| {
                (scaled, output) == x || (self.flat.operator(scaled) == "Mul" && inputs(scaled).contains(&x))
            };
            self.flat.operator(gate) == "Sigmoid" && inputs(gate).iter().all(scales_x) && inputs(node).contains(&x)
        };
        (self.flat.operator(node), self.flat.operator(product)) == ("IdentityN", "Mul")
            && matches!(inputs(product)[..], [x, gate] if is_gated(x, gate))
    }
}
