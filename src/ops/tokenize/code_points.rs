//! Operators on text that has been decoded to `int32` code points.

use icu_properties::CodePointMapData;
use icu_properties::props::Script;
use smallvec::smallvec;

use super::{rows_of, splits_of};
use crate::error::{Result, ensure};
use crate::graph::{Context, Fact, Facts, Op, Tensors, exactly, one};
use crate::tensor::{DType, Tensor};

fn check_code_points(points: &Fact) -> Result<&Fact> {
    ensure!(points.dtype == DType::I32, "expected code points of int32, but found {points}");
    Ok(points)
}

/// ICU's number for a code point's script, and -1 for a number that is no code point.
#[expect(deprecated, reason = "TensorFlow gives the numbers of ICU4C, and this is the only way to them")]
fn script_code(point: i32) -> i32 {
    if !(0..=char::MAX as i32).contains(&point) {
        return -1;
    }
    CodePointMapData::<Script>::new().get32(point as u32).to_icu4c_value().into()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ScriptCodes;

impl Op for ScriptCodes {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [points] = exactly(inputs)?;
        one(check_code_points(points)?.form())
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let mut out = cx.output(0)?;
        for (code, &point) in out.values_mut().iter_mut().zip(inputs[0].values()) {
            *code = script_code(point);
        }
        one(out)
    }
}

/// Inputs: code points, and the row splits of their strings. Gives the code points of all tokens, and as `int64` the row
/// splits of those, where each token starts and ends in its string, and the row splits of the tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SplitCodePoints {
    AtSpaces,
    /// Where the script changes. White space is dropped, or else makes tokens of its own.
    ByScript {
        keeps_spaces: bool,
    },
}

impl SplitCodePoints {
    /// What the neighbours in one token have in common, and whether the code point itself is kept.
    fn classify(self, point: i32) -> ((i32, bool), bool) {
        let is_space = char::from_u32(point as u32).is_some_and(char::is_whitespace);
        match self {
            Self::AtSpaces => ((0, is_space), !is_space),
            Self::ByScript { keeps_spaces } => {
                ((script_code(point), is_space && keeps_spaces), keeps_spaces || !is_space)
            }
        }
    }
}

impl Op for SplitCodePoints {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [points, splits] = exactly(inputs)?;
        check_code_points(points)?;
        let numbers = || Fact::of_rank(DType::I64, 1);
        let token_splits = Fact::new(DType::I64, [splits.len()]);
        Ok(smallvec![Fact::of_rank(DType::I32, 1), numbers(), numbers(), numbers(), token_splits])
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let points = inputs[0].values::<i32>();
        let mut kept = Vec::new();
        let mut token_lengths = Vec::new();
        let mut starts = Vec::new();
        let mut ends = Vec::new();
        let mut token_counts = Vec::new();
        for row in rows_of(&inputs[1], points.len())? {
            let before = starts.len();
            let mut open_class = None;
            for (&point, place) in points[row].iter().zip(0i64..) {
                let (class, is_kept) = self.classify(point);
                open_class = open_class.filter(|&open| open == class);
                if !is_kept {
                    continue;
                }
                if open_class.replace(class).is_none() {
                    token_lengths.push(0);
                    starts.push(place);
                    ends.push(place);
                }
                let token = starts.len() - 1;
                token_lengths[token] += 1;
                ends[token] = place + 1;
                kept.push(point);
            }
            token_counts.push(starts.len() - before);
        }
        let [starts, ends] = [starts, ends].map(|places| Tensor::vector(&places));
        Ok(smallvec![Tensor::vector(&kept), splits_of(token_lengths), starts, ends, splits_of(token_counts)])
    }
}
