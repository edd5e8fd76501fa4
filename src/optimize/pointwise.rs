//! Gathers the `float32` arithmetic that no layer took in into formulas that pass over memory once.

use defrost_kernels::{Function, Operation};

use super::editor::Rule;
use super::term::Term;
use crate::builder::Value;
use crate::ops::fused::{Formula, Pointwise};
use crate::ops::{Binary, Compare, Select, Unary};

pub(super) const RULES: &[Rule] = &[Rule::One(pointwise)];

/// Larger formulas would no longer keep their pieces in the first-level cache.
const MOST_STEPS: usize = 12;

fn pointwise(term: Term) -> Option<Value> {
    let mut gathered = Gathered { result: term.f32()?, inputs: Vec::new(), steps: 0 };
    let formula = gathered.node(term)?;
    // A lone activation already has its kernel, which works in place.
    let is_worthwhile =
        !gathered.inputs.is_empty() && (formula.steps() > 1 || !matches!(formula, Formula::Activate(..)));
    is_worthwhile.then(|| {
        term.builder().apply(Pointwise(formula), &gathered.inputs.iter().map(|input| input.value()).collect::<Vec<_>>())
    })
}

struct Gathered<'e> {
    result: Term<'e>,
    inputs: Vec<Term<'e>>,
    steps: usize,
}

impl<'e> Gathered<'e> {
    /// The formula of the primitive that made `term`.
    fn node(&mut self, term: Term<'e>) -> Option<Formula> {
        let combine = |op, a, b| Some(Formula::Combine(op, [a, b].into()));
        if let Some([x, slope]) = leak(term) {
            return combine(Operation::Leak, self.operand(x), self.operand(slope));
        }
        if let Some(&op) = term.op::<Binary>() {
            return combine(arithmetic(op)?, self.operand(term.input(0)), self.operand(term.input(1)));
        }
        let op = *term.op::<Unary>()?;
        let mut x = || term.input(0).f32().map(|x| self.operand(x));
        match op {
            Unary::Activate(activation) => Some(Formula::Activate(activation, x()?.into())),
            Unary::Abs => Some(Formula::Map(Function::Abs, x()?.into())),
            Unary::Floor => Some(Formula::Map(Function::Floor, x()?.into())),
            Unary::Round => Some(Formula::Map(Function::Round, x()?.into())),
            Unary::Sqrt => Some(Formula::Map(Function::Sqrt, x()?.into())),
            Unary::Neg => combine(Operation::Mul, x()?, Formula::Number(-1.0)),
            Unary::Reciprocal => combine(Operation::Div, Formula::Number(1.0), x()?),
            Unary::Rsqrt => combine(Operation::Div, Formula::Number(1.0), Formula::Map(Function::Sqrt, x()?.into())),
            _ => None,
        }
    }

    fn operand(&mut self, term: Term<'e>) -> Formula {
        if let Some(number) = term.number().filter(|_| term.rank() == Some(0)) {
            return Formula::Number(number as f32);
        }
        // What is broadcast afterwards would be computed many times over.
        let is_full_size = term.dims().is_some() && term.dims() == self.result.dims();
        if term.sole().is_some() && is_full_size {
            if let Some(Pointwise(formula)) =
                term.op().filter(|Pointwise(formula)| self.steps + formula.steps() < MOST_STEPS)
            {
                self.steps += formula.steps();
                return formula.renumbered(&mut |index| self.input(term.input(index)));
            }
            if let Some((x, activation)) = term.activation() {
                self.steps += 1;
                return Formula::Activate(activation, Formula::Input(self.input(x)).into());
            }
        }
        Formula::Input(self.input(term))
    }

    fn input(&mut self, term: Term<'e>) -> usize {
        self.inputs.iter().position(|&input| input == term).unwrap_or_else(|| {
            self.inputs.push(term);
            self.inputs.len() - 1
        })
    }
}

fn arithmetic(op: Binary) -> Option<Operation> {
    Some(match op {
        Binary::Add => Operation::Add,
        Binary::Sub => Operation::Sub,
        Binary::Mul => Operation::Mul,
        Binary::Div => Operation::Div,
        Binary::Max => Operation::Max,
        Binary::Min => Operation::Min,
        _ => return None,
    })
}

/// Matches `if x < 0 { x * slope } else { x }`, whose product has already become a formula.
fn leak(term: Term) -> Option<[Term; 2]> {
    term.op::<Select>()?;
    let [condition, product, x] = [0, 1, 2].map(|index| term.input(index));
    let is_negative =
        condition.op() == Some(&Compare::Less) && condition.input(0) == x && condition.input(1).number() == Some(0.0);
    let Pointwise(formula) = product.op().filter(|_| is_negative && condition.rank() == x.rank())?;
    let is_product = *formula == Formula::Combine(Operation::Mul, [Formula::Input(0), Formula::Input(1)].into());
    let sides = is_product.then(|| [product.input(0), product.input(1)])?;
    sides.iter().position(|&side| side == x).map(|at| [x, sides[1 - at]])
}
