//! Joining strings.

use bytes::Bytes;

use super::check_strings;
use super::writer::Writer;
use crate::error::{Result, ensure};
use crate::graph::{Context, Fact, Facts, Op, Tensors, exactly, one};
use crate::limits;
use crate::tensor::{DType, Tensor};

/// Joins the strings along the last axis, with this separator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Join(pub(crate) Bytes);

impl Op for Join {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        let mut fact = check_strings(x)?.form();
        ensure!(fact.rank() != Some(0), "there is no axis to join along");
        if let Some(dims) = &mut fact.dims {
            dims.pop();
        }
        one(fact)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let strings = inputs[0].strings()?;
        let shape = cx.output_shape(0)?;
        let rows = shape.iter().product();
        let len = inputs[0].shape()[shape.len()];
        Writer::default().expect(rows, strings.iter().map(|part| part.len() + self.0.len()).sum())?;
        let parts = |row: usize| strings[row * len..][..len].iter().map(|part| &part[..]);
        one(Writer::map(&shape, 0..rows, |row, out| out.write_joined(parts(row), &self.0))?)
    }
}

/// Inputs: strings, the segment of each along their first axes, and the number of segments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct JoinSegments(pub(crate) Bytes);

impl Op for JoinSegments {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x, segments, count] = exactly(inputs)?;
        check_strings(x)?;
        let count = count.element().map_err(|error| error.at("the number of segments"))?;
        ensure!(count.known().is_none_or(|count| count >= 0), "the number of segments is negative");
        let Some((dims, leading)) = x.dims.as_ref().zip(segments.dims.as_ref()) else {
            return one(Fact::any(DType::String));
        };
        let fits = leading.len() <= dims.len() && leading.iter().zip(dims).all(|(a, b)| a.unify(b).is_some());
        ensure!(fits, "the shape of the segments, {segments}, is not the start of that of {x}");
        one(Fact::new(DType::String, [&count].into_iter().chain(&dims[leading.len()..])))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let strings = inputs[0].strings()?;
        let shape = cx.output_shape(0)?;
        let width: usize = shape[1..].iter().product();
        let _scratch = limits::scratch::<[Vec<usize>; 2]>(shape[0] + inputs[1].len())?;
        let mut members = vec![Vec::new(); shape[0]];
        for (row, segment) in inputs[1].ints()?.into_iter().enumerate() {
            ensure!((0..shape[0] as i64).contains(&segment), "segment {segment} is not among the {}", shape[0]);
            members[segment as usize].push(row);
        }
        let parts = |at: usize| members[at / width].iter().map(move |row| &strings[row * width + at % width][..]);
        one(Writer::map(&shape, 0..shape[0] * width, |at, out| out.write_joined(parts(at), &self.0))?)
    }
}
