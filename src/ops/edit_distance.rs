//! The Levenshtein distance between sequences.

use crate::error::{Error, Result, ensure};
use crate::graph::{Context, Fact, Facts, Op, Tensors, exactly, one};
use crate::limits;
use crate::tensor::{DType, Tensor};

/// Inputs: `int64` symbols, and a matrix with a row for each pair of sequences: the start and the end of the one among the
/// symbols, and of the other. Gives the least number of insertions, deletions and substitutions for each pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EditDistance;

impl Op for EditDistance {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [symbols, bounds] = exactly(inputs)?;
        let wanted = Fact::new(DType::I64, [bounds.dim(0), 4.into()]);
        ensure!(symbols.dtype == DType::I64 && wanted.admits(bounds), "{symbols} and {bounds} are no sequences");
        one(Fact::new(DType::I64, [bounds.dim(0)]))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let mut out = cx.output(0)?;
        let _scratch = limits::scratch::<i64>(inputs[0].len())?;
        let symbols = inputs[0].values::<i64>();
        for (out, bounds) in out.values_mut().iter_mut().zip(inputs[1].values::<i64>().chunks(4)) {
            let [a, b] = [0, 2].map(|at| symbols.get(bounds[at] as usize..bounds[at + 1] as usize));
            let pair = a.zip(b).ok_or_else(|| Error::invalid("a sequence lies outside the symbols"))?;
            *out = levenshtein(cx, pair.0, pair.1)?;
        }
        one(out)
    }
}

/// It takes time for each pair of symbols, so a run can be stopped after each row of the table.
fn levenshtein(cx: &mut Context, first: &[i64], second: &[i64]) -> Result<i64> {
    let mut row: Vec<i64> = (0..=second.len() as i64).collect();
    for symbol in first {
        cx.check()?;
        let mut diagonal = row[0];
        row[0] += 1;
        for (column, other) in second.iter().enumerate() {
            let replaced = diagonal + i64::from(symbol != other);
            diagonal = row[column + 1];
            row[column + 1] = replaced.min(diagonal + 1).min(row[column] + 1);
        }
    }
    Ok(row[second.len()])
}
