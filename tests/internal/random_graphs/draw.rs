//! Draws graphs as a series of patterns, each of which builds on the values that are there.

use std::cell::{Cell, RefCell};
use std::ops::RangeInclusive;

use fastrand::Rng;

use super::{arithmetic, layers, movement, narrow, quantized};
use crate::builder::{Builder, Value};
use crate::error::{Error, Result};
use crate::graph::{Dim, Fact, Graph, Symbol};
use crate::tensor::{DType, Tensor};

/// Gives a `float32` value. If it does not build, the graph goes without it.
pub(super) type Pattern = for<'b> fn(&Draw<'b>) -> Result<Value<'b>>;

const LARGEST_LEN: usize = 6000;

#[derive(Clone)]
pub(super) struct Recipe {
    /// The pattern and the seed of each step.
    steps: Vec<(Pattern, u64)>,
    has_open_sizes: bool,
    has_special_values: bool,
}

/// A recipe whose steps all build, with inputs for it.
pub(super) struct Sample {
    recipe: Recipe,
    shapes: Vec<Vec<usize>>,
    pub(super) inputs: Vec<Tensor>,
}

impl Recipe {
    pub(super) fn random(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let patterns =
            [arithmetic::PATTERNS, layers::PATTERNS, movement::PATTERNS, narrow::PATTERNS, quantized::PATTERNS]
                .concat();
        let steps = (0..rng.usize(3..=10)).map(|_| (patterns[rng.usize(..patterns.len())], rng.u64(..))).collect();
        Self { steps, has_open_sizes: rng.bool(), has_special_values: rng.u8(..3) == 0 }
    }

    /// Without all steps that it `fails` without.
    pub(super) fn shrunk(mut self, fails: impl Fn(&Self) -> bool) -> Self {
        while let Some(smaller) = (0..self.steps.len()).map(|step| self.without(step)).find(&fails) {
            self = smaller;
        }
        self
    }

    pub(super) fn sample(&self) -> Sample {
        match self.build(None) {
            Ok((_, sample)) => sample,
            Err((step, _)) => self.without(step).sample(),
        }
    }

    fn without(&self, step: usize) -> Self {
        let mut smaller = self.clone();
        smaller.steps.remove(step);
        smaller
    }

    /// Patterns choose by exact shapes. A first build finds those, so that a second can have inputs of open sizes.
    fn build(&self, shapes: Option<&[Vec<usize>]>) -> Result<(Graph, Sample), (usize, Error)> {
        let builder = Builder::new();
        let draw = Draw {
            builder: &builder,
            rng: Rng::with_seed(0).into(),
            opens_sizes: self.has_open_sizes && shapes.is_some(),
            has_special_values: self.has_special_values,
            shapes: shapes.unwrap_or_default().to_vec().into(),
            shapes_asked: Cell::new(0),
            inputs: RefCell::default(),
            pool: RefCell::default(),
        };
        for (step, &(pattern, seed)) in self.steps.iter().enumerate() {
            draw.rng.replace(Rng::with_seed(seed));
            builder.check(pattern(&draw).and_then(|value| draw.keep(value, true))).map_err(|error| (step, error))?;
        }
        let outputs: Vec<Value> =
            draw.pool.take().iter().filter(|kept| kept.is_output).map(|kept| kept.value).collect();
        let sample = Sample { recipe: self.clone(), shapes: draw.shapes.take(), inputs: draw.inputs.take() };
        Ok((builder.finish(&outputs).unwrap(), sample))
    }
}

impl Sample {
    pub(super) fn graph(&self) -> Graph {
        self.recipe.build(Some(&self.shapes)).expect("what builds on exact sizes builds on open ones").0
    }
}

pub(super) struct Draw<'b> {
    pub(super) builder: &'b Builder,
    rng: RefCell<Rng>,
    opens_sizes: bool,
    has_special_values: bool,
    shapes: RefCell<Vec<Vec<usize>>>,
    shapes_asked: Cell<usize>,
    inputs: RefCell<Vec<Tensor>>,
    pool: RefCell<Vec<Kept<'b>>>,
}

struct Kept<'b> {
    value: Value<'b>,
    shape: Vec<usize>,
    is_output: bool,
}

impl<'b> Draw<'b> {
    pub(super) fn number(&self, range: RangeInclusive<usize>) -> usize {
        self.rng.borrow_mut().usize(range)
    }

    pub(super) fn one_in(&self, chances: usize) -> bool {
        self.number(1..=chances) == 1
    }

    pub(super) fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.number(0..=choices.len() - 1)].clone()
    }

    /// Mostly the number that a formula has, and now and then one that must not pass for it.
    pub(super) fn about(&self, number: f64) -> f64 {
        if self.one_in(12) { number * self.pick(&[1.05, -1.0, 2.0]) } else { number }
    }

    /// A number of channels, on either side of a vector's length.
    pub(super) fn width(&self) -> usize {
        self.pick(&[1, 2, 3, 4, 4, 5, 6, 8, 9, 16, 17, 33])
    }

    /// An axis, counted from either end.
    pub(super) fn axis(&self, rank: usize) -> i64 {
        self.number(0..=2 * rank - 1) as i64 - rank as i64
    }

    pub(super) fn order(&self, rank: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..rank).collect();
        self.rng.borrow_mut().shuffle(&mut order);
        order
    }

    /// The value's shape on the sample's inputs.
    pub(super) fn shape(&self, value: Value) -> Result<Vec<usize>> {
        let mut shapes = self.shapes.borrow_mut();
        let asked = self.shapes_asked.replace(self.shapes_asked.get() + 1);
        if asked == shapes.len() {
            let shape = value.known_shape()?;
            let is_small = shape.iter().map(|&size| size.max(1)).product::<usize>() <= LARGEST_LEN;
            shapes.push(is_small.then(|| shape.to_vec()).ok_or_else(|| Error::limit("it is too large"))?);
        }
        Ok(shapes[asked].clone())
    }

    /// A value of one of these ranks and its shape: mostly the latest one, else an earlier one or a new input.
    pub(super) fn value(&self, ranks: RangeInclusive<usize>) -> (Value<'b>, Vec<usize>) {
        self.earlier(|shape| ranks.contains(&shape.len())).unwrap_or_else(|| {
            let rank = self.number(ranks);
            let size = |axis| match axis {
                _ if self.one_in(60) => 0,
                _ if axis + 1 == rank => self.width(),
                0 => self.number(1..=3),
                _ => self.number(1..=if rank > 4 { 4 } else { 9 }),
            };
            let shape: Vec<usize> = (0..rank).map(size).collect();
            let value = self.input(&shape);
            self.pool.borrow_mut().push(Kept { value, shape: shape.clone(), is_output: false });
            (value, shape)
        })
    }

    /// Something that broadcasts to a shape: a number, weights, an earlier value or an input.
    pub(super) fn operand(&self, shape: &[usize]) -> Value<'b> {
        let fits = |own: &[usize]| {
            own.len() <= shape.len()
                && own.iter().rev().zip(shape.iter().rev()).all(|(&own, &size)| own == size || own == 1)
        };
        let partial = || {
            let sizes = shape[self.number(0..=shape.len())..].iter();
            sizes.map(|&size| if self.one_in(2) { 1 } else { size }).collect::<Vec<_>>()
        };
        match self.number(0..=8) {
            0 => self.builder.scalar(DType::F32, self.pick(&[0.0, -0.0, 1.0, -1.0, 0.5, 2.0, 6.0])),
            1..=3 => self.weights(&shape[shape.len().saturating_sub(1)..]),
            4 => self.weights(&partial()),
            5 => self.input(&partial()),
            _ => self.earlier(fits).map_or_else(|| self.input(shape), |(value, _)| value),
        }
    }

    pub(super) fn weights(&self, shape: &[usize]) -> Value<'b> {
        self.builder.constant(self.tensor(shape, self.one_in(10)))
    }

    pub(super) fn input(&self, shape: &[usize]) -> Value<'b> {
        let first = 8 * self.inputs.borrow().len();
        self.inputs.borrow_mut().push(self.tensor(shape, true));
        let dim = |(axis, &size): (usize, &usize)| {
            // As in a session, a size of 0 is never left open. Equal sizes may or may not be known to be equal.
            let is_open = self.one_in(2) && size > 0;
            let id = if self.one_in(2) { first + axis } else { 10_000 + size };
            if is_open && self.opens_sizes { Dim::symbol(Symbol::Input { id, name: None }) } else { Dim::from(size) }
        };
        self.builder.input(Fact::new(DType::F32, shape.iter().enumerate().map(dim)))
    }

    /// Now and then lets others use or fetch a value from inside a pattern, which no rewrite may then swallow.
    pub(super) fn inner(&self, value: Value<'b>) -> Result<Value<'b>> {
        if self.one_in(12) { self.keep(value, self.one_in(2)) } else { Ok(value) }
    }

    fn keep(&self, value: Value<'b>, is_output: bool) -> Result<Value<'b>> {
        let kept = Kept { value, shape: self.shape(value)?, is_output };
        self.pool.borrow_mut().push(kept);
        Ok(value)
    }

    fn earlier(&self, fits: impl Fn(&[usize]) -> bool) -> Option<(Value<'b>, Vec<usize>)> {
        let mut pool = self.pool.borrow_mut();
        let kept = pool.iter_mut().rev().find(|kept| fits(&kept.shape) && !self.one_in(5))?;
        kept.is_output &= self.one_in(8);
        Some((kept.value, kept.shape.clone()))
    }

    fn tensor(&self, shape: &[usize], may_be_special: bool) -> Tensor {
        let mut values: Vec<f32> =
            (0..shape.iter().product()).map(|_| self.rng.borrow_mut().f32() * 3.0 - 1.5).collect();
        for _ in (0..2).filter(|_| may_be_special && self.has_special_values) {
            let special = self.pick(&[f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0, -0.0]);
            self.rng.borrow_mut().choice(values.iter_mut()).into_iter().for_each(|value| *value = special);
        }
        Tensor::new(shape, &values).unwrap()
    }
}
