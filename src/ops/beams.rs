//! The last step of a beam search.

use crate::error::{Error, Result, ensure};
use crate::graph::{Context, Fact, Facts, Op, Tensors, exactly, one};
use crate::tensor::{DType, Tensor};

/// Inputs, all `int32`: the tokens `[steps, batch, beams]`, the beam that each one continues, the number of steps of
/// each item, and the end token. Gives the whole sequence of each last beam, filled up with the end token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TraceBeams;

impl Op for TraceBeams {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [tokens, parents, lengths, end] = exactly(inputs)?;
        let tokens_form = Fact::new(DType::I32, tokens.dims_of_rank(3, "the tokens")?);
        ensure!(
            tokens.admits(&tokens_form) && parents.admits(&tokens_form),
            "tokens and parents must be {tokens_form}"
        );
        ensure!(lengths.admits(&Fact::new(DType::I32, [tokens.dim(1)])), "expected a length for each item: {lengths}");
        ensure!(end.admits(&Fact::scalar(DType::I32)), "the end token must be one int32, but it is {end}");
        one(tokens_form)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let [tokens, parents, lengths, end] = exactly(inputs)?.each_ref().map(Tensor::values::<i32>);
        let &[steps, batch, beams] = exactly(inputs[0].shape())?;
        let mut out = cx.output(0)?;
        let traced = out.values_mut::<i32>();
        traced.fill(end[0]);
        for (item, &length) in lengths.iter().enumerate() {
            let length = steps.min(length.max(0) as usize);
            let at = |step: usize, beam: usize| (step * batch + item) * beams + beam;
            for last in 0..beams {
                let mut parent = last as i32;
                for step in (0..length).rev() {
                    let beam = usize::try_from(parent).ok().filter(|&beam| beam < beams);
                    let beam = beam.ok_or_else(|| Error::invalid(format_args!("step {step} has no beam {parent}")))?;
                    traced[at(step, last)] = tokens[at(step, beam)];
                    parent = parents[at(step, beam)];
                }
                let first_end = (0..length).find(|&step| traced[at(step, last)] == end[0]).unwrap_or(length);
                for step in first_end..length {
                    traced[at(step, last)] = end[0];
                }
            }
        }
        one(out)
    }
}
