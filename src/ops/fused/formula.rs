//! Element-wise arithmetic on rows of `float32` values.

use std::cell::RefCell;

use defrost_kernels::{Activation, Function, Operation, Side, Team, activate, activate_in_place, combine, map};

#[derive(Clone, Debug)]
pub(crate) enum Formula {
    Input(usize),
    Number(f32),
    Map(Function, Box<Formula>),
    Activate(Activation, Box<Formula>),
    Combine(Operation, Box<[Formula; 2]>),
}

/// Numbers go by their bits, since 0 and -0 give different products.
impl PartialEq for Formula {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Input(a), Self::Input(b)) => a == b,
            (Self::Number(a), Self::Number(b)) => a.to_bits() == b.to_bits(),
            (Self::Map(f, a), Self::Map(g, b)) => f == g && a == b,
            (Self::Activate(f, a), Self::Activate(g, b)) => f == g && a == b,
            (Self::Combine(f, a), Self::Combine(g, b)) => f == g && a == b,
            _ => false,
        }
    }
}

/// Gives the input with some number.
type Inputs<'f, 'a> = &'f dyn Fn(usize) -> Side<'a>;

impl Formula {
    pub(crate) fn steps(&self) -> usize {
        match self {
            Self::Input(_) | Self::Number(_) => 0,
            Self::Map(_, inner) | Self::Activate(_, inner) => 1 + inner.steps(),
            Self::Combine(_, sides) => 1 + sides[0].steps() + sides[1].steps(),
        }
    }

    /// The same formula over other input numbers.
    pub(crate) fn renumbered(&self, number: &mut impl FnMut(usize) -> usize) -> Self {
        match self {
            Self::Input(input) => Self::Input(number(*input)),
            Self::Number(value) => Self::Number(*value),
            Self::Map(function, inner) => Self::Map(*function, inner.renumbered(number).into()),
            Self::Activate(activation, inner) => Self::Activate(*activation, inner.renumbered(number).into()),
            Self::Combine(op, sides) => Self::Combine(*op, sides.each_ref().map(|side| side.renumbered(number)).into()),
        }
    }

    /// `stack` must hold a row for each step.
    pub(super) fn write(&self, team: &Team, inputs: Inputs, stack: &mut [f32], out: &mut [f32]) {
        match self.side(team, inputs, stack, out) {
            Side::Row(values) => out.copy_from_slice(&values[..out.len()]),
            Side::Single(value) => out.fill(value),
            Side::Output => {}
        }
    }

    /// Gives a leaf as it is, and computes anything else into `out`.
    fn side<'a>(&self, team: &Team, inputs: Inputs<'_, 'a>, stack: &mut [f32], out: &mut [f32]) -> Side<'a> {
        match self {
            Self::Input(input) => return inputs(*input),
            Self::Number(value) => return Side::Single(*value),
            Self::Map(function, inner) => map(team, *function, inner.side(team, inputs, stack, out), out),
            Self::Activate(activation, inner) => match inner.side(team, inputs, stack, out) {
                Side::Row(values) => activate(team, *activation, &values[..out.len()], out),
                side => {
                    if let Side::Single(value) = side {
                        out.fill(value);
                    }
                    activate_in_place(team, *activation, out);
                }
            },
            Self::Combine(op, sides) => {
                let (spare, stack) = stack.split_at_mut(out.len());
                let left = sides[0].side(team, inputs, stack, out);
                let right = match left {
                    Side::Output => match sides[1].side(team, inputs, stack, spare) {
                        Side::Output => Side::Row(spare),
                        leaf => leaf,
                    },
                    _ => sides[1].side(team, inputs, stack, out),
                };
                combine(team, *op, left, right, out);
            }
        }
        Side::Output
    }
}

/// Lends this thread's scratch space, which starts on a cache line.
pub(super) fn with_scratch(len: usize, work: impl FnOnce(&mut [f32])) {
    const LINE: usize = 64 / size_of::<f32>();
    thread_local!(static SCRATCH: RefCell<Vec<f32>> = RefCell::default());
    SCRATCH.with_borrow_mut(|scratch| {
        scratch.resize(scratch.len().max(len + LINE), 0.0);
        let start = scratch.as_ptr().align_offset(64).min(LINE);
        work(&mut scratch[start..]);
    });
}
