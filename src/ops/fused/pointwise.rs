//! Several element-wise operators in one pass over memory.

use bytemuck::cast_slice_mut;
use defrost_kernels::{Side, prefetch_start};
use smallvec::SmallVec;

use super::formula::{Formula, with_scratch};
use crate::error::Result;
use crate::graph::{Context, Fact, Facts, Handling, Op, Tensors, one};
use crate::ops::broadcast::broadcast_fact;
use crate::ops::strided::{COPY_COST, Walk};
use crate::tensor::{DType, Shape, Tensor};

/// The elements that go through the whole formula at a time.
const PIECE: usize = 1024;
/// Smaller results stay in cache beside their inputs.
const IN_PLACE_LEN: usize = if cfg!(test) { 64 } else { 1 << 15 };

/// A formula over `float32` inputs that broadcast.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pointwise(pub(crate) Formula);

impl Op for Pointwise {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        one(broadcast_fact(DType::F32, inputs)?)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let mut shape = Shape::from(inputs[0].shape());
        if inputs.iter().any(|input| input.shape() != &shape[..]) {
            let facts: SmallVec<[Fact; 4]> = inputs.iter().map(Fact::form_of).collect();
            shape = broadcast_fact(DType::F32, &facts)?.shape().unwrap_or(shape);
        }
        // Writing over a large input that is done with spares the cache a second tensor.
        let is_spent =
            |input: &Tensor| input.len() >= IN_PLACE_LEN && input.shape() == &shape[..] && input.is_writable();
        let spent = inputs.iter().position(is_spent);
        let mut out = spent.map_or_else(|| cx.buffer(DType::F32, &shape), |index| Ok(inputs[index].take()))?;
        // Pieces of whole rows let an operand that is the same for all rows be laid out once.
        let row = shape.last().copied().filter(|row| (1..=PIECE).contains(row)).unwrap_or(PIECE);
        let operand =
            |(index, input)| if spent == Some(index) { Reader::Output } else { Reader::new(input, &out, row) };
        let operands: SmallVec<[Reader; 4]> = inputs.iter().enumerate().map(operand).collect();
        let team = cx.team;
        let piece = PIECE - PIECE % row;
        let steps = self.0.steps();
        let chunk = team.chunk_len(out.len(), (1 + steps) * COPY_COST).next_multiple_of(piece);
        team.for_chunks(out.values_mut(), chunk, |index, out| {
            with_scratch((operands.len() + steps) * PIECE, |scratch| {
                let (spaces, stack) = scratch.split_at_mut(operands.len() * PIECE);
                for (number, out) in out.chunks_mut(piece).enumerate() {
                    let first = index * chunk + number * piece;
                    let sides = operands.iter().zip(spaces.chunks_mut(PIECE));
                    let sides = sides.map(|(operand, space)| operand.side(first, out, space, number == 0));
                    let sides: SmallVec<[Side; 4]> = sides.collect();
                    self.0.write(team, &|index| sides[index], stack, out);
                }
            });
        });
        one(out)
    }

    fn handling(&self) -> Handling {
        Handling::Unchecked
    }

    fn is_element_wise(&self) -> bool {
        true
    }
}

enum Reader<'a> {
    /// An input whose buffer has become the output.
    Output,
    Single(f32),
    Whole(&'a [f32]),
    Broadcast {
        values: &'a [f32],
        walk: Walk,
        repeats_each_piece: bool,
    },
}

impl<'a> Reader<'a> {
    fn new(input: &'a Tensor, out: &Tensor, row: usize) -> Self {
        match input.values() {
            &[single] => Self::Single(single),
            values if values.len() == out.len() => Self::Whole(values),
            values => Self::Broadcast {
                values,
                walk: Walk::broadcast(input.shape(), out.shape()),
                repeats_each_piece: values.len() == row && input.shape().last() == Some(&row),
            },
        }
    }

    /// The operand's values for the piece `out`, from `first` on. `space` still holds the previous piece's, unless `is_fresh`.
    fn side(&self, first: usize, out: &[f32], space: &'a mut [f32], is_fresh: bool) -> Side<'a> {
        let space = &mut space[..out.len()];
        match self {
            Self::Output => {
                space.copy_from_slice(out);
                Side::Row(space)
            }
            Self::Single(value) => Side::Single(*value),
            Self::Whole(values) => {
                prefetch_start(&values[first + out.len()..]);
                Side::Row(&values[first..])
            }
            Self::Broadcast { values, walk, repeats_each_piece } => {
                if let Some(start) = walk.run_at(first, space.len()) {
                    return Side::Row(&values[start..]);
                }
                if is_fresh || !repeats_each_piece {
                    walk.read(size_of::<f32>(), bytemuck::cast_slice(values), first, cast_slice_mut(space));
                }
                Side::Row(space)
            }
        }
    }
}
