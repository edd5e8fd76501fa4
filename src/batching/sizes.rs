//! Follows the batch size through arithmetic on shapes.

use super::form::{Element, Form, few_elements, quotient};
use super::rules::Application;
use crate::builder::Builder;
use crate::graph::{Dim, Handling, Symbol, stand_ins};
use crate::ops::{Binary, Cast, Compare, Reduce, Reducer};
use crate::tensor::DType;

impl Application<'_> {
    pub(super) fn shape_of(&self) -> Option<Form> {
        let x = self.inputs[0];
        match x.form {
            Form::Rows(_) if self.has_fixed_count() => Some(Form::SHARED),
            Form::Rows(rows) => {
                let mut elements = vec![Element::Shared; x.fact.rank()?];
                *elements.get_mut(rows.axis)? = Element::Scaled(rows.size.clone());
                Some(Form::Sizes(elements))
            }
            Form::Sizes(_) => Some(Form::SHARED),
            _ => None,
        }
    }

    /// The form of a small output of sizes and shared values.
    pub(super) fn arithmetic_on_sizes(&self) -> Option<Form> {
        let len = few_elements(self.output)?;
        let inputs: Vec<Vec<Element>> = self.inputs.iter().map(|input| input.elements()).collect::<Option<_>>()?;
        let mut elements = if let Some(moved) = self.move_elements(&inputs) {
            moved
        } else if self.is_elementwise() && inputs.iter().all(|input| input.len() == 1 || input.len() == len) {
            (0..len).map(|index| self.combine(&inputs, index)).collect()
        } else if self.op.downcast::<Reduce>().is_some_and(|reduce| reduce.reducer == Reducer::Product) && len == 1 {
            vec![self.product(&inputs[0])]
        } else {
            return None;
        };
        let formulas = self.output.elements().ok().flatten().unwrap_or_default();
        for (element, formula) in elements.iter_mut().zip(&formulas) {
            if *element == Element::Other {
                *element = self.read_formula(formula);
            }
        }
        Some(Form::of_elements(elements))
    }

    /// Moves numbered stand-ins for the elements, and sees where they end up.
    fn move_elements(&self, inputs: &[Vec<Element>]) -> Option<Vec<Element>> {
        let Handling::Movement(moves) = self.op.handling() else { return None };
        let builder = Builder::new();
        let mut elements = vec![Element::Shared];
        let mut operands = Vec::new();
        for (index, input) in self.inputs.iter().enumerate() {
            let tensor = if moves(index) {
                let numbers = stand_ins(elements.len(), &input.fact.shape()?).ok()?;
                elements.extend_from_slice(&inputs[index]);
                numbers
            } else {
                input.fact.value()?.clone()
            };
            operands.push(builder.constant(tensor));
        }
        let outputs = builder.emit_shared(self.op.clone(), &operands).ok()?;
        let numbers = outputs.get(self.output_index)?.fact().value()?.ints().ok()?;
        numbers.into_iter().map(|number| elements.get(number as usize).cloned()).collect()
    }

    /// One element of an element-wise operator's output.
    fn combine(&self, inputs: &[Vec<Element>], index: usize) -> Element {
        let operands: Vec<&Element> = inputs.iter().map(|input| &input[index % input.len()]).collect();
        if operands.iter().all(|operand| **operand == Element::Shared) {
            return Element::Shared;
        }
        let number = |input: usize| self.inputs[input].number(index % inputs[input].len());
        let size = match (&operands[..], self.op.downcast::<Binary>()) {
            ([Element::Scaled(size)], _) if matches!(self.op.downcast(), Some(Cast(DType::I32 | DType::I64))) => {
                size.clone()
            }
            // The batch size cancels.
            ([Element::Scaled(_), Element::Scaled(_)], Some(Binary::Div | Binary::FloorDiv)) => return Element::Shared,
            ([Element::Scaled(_), Element::Scaled(_)], _) if self.is::<Compare>() => return Element::Shared,
            ([Element::Scaled(size), Element::Shared], Some(Binary::Mul)) => size * number(1),
            ([Element::Shared, Element::Scaled(size)], Some(Binary::Mul)) => size * number(0),
            _ => Dim::Unknown,
        };
        scaled(size)
    }

    fn product(&self, factors: &[Element]) -> Element {
        let mut product = Dim::Known(1);
        let mut scaled_factors = 0;
        for (index, factor) in factors.iter().enumerate() {
            match factor {
                Element::Shared => product = product * self.inputs[0].number(index),
                Element::Scaled(size) => {
                    product = product * size;
                    scaled_factors += 1;
                }
                Element::Other => return Element::Other,
            }
        }
        if scaled_factors == 1 { scaled(product) } else { Element::Other }
    }

    /// What the formula of shape inference shows. An inner symbol in it might hide the batch size.
    fn read_formula(&self, formula: &Dim) -> Element {
        let batch = self.count.symbols();
        let is_shared = |dim: &Dim| {
            let is_other_input = |symbol: &&Symbol| matches!(symbol, Symbol::Input { .. }) && !batch.contains(symbol);
            *dim != Dim::Unknown && dim.symbols().iter().all(is_other_input)
        };
        if is_shared(formula) {
            return Element::Shared;
        }
        quotient(formula, self.count).filter(is_shared).map_or(Element::Other, Element::Scaled)
    }
}

fn scaled(size: Dim) -> Element {
    if size == Dim::Unknown { Element::Other } else { Element::Scaled(size) }
}
