//! Reading strings as packed numbers.

use super::check_strings;
use crate::error::{Result, ensure};
use crate::graph::{Context, Dim, Fact, Facts, Handling, Op, Tensors, exactly, one};
use crate::tensor::{DType, Tensor, wrong_type};

/// Gives each string's numbers along a new last axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DecodeRaw {
    pub(crate) dtype: DType,
    pub(crate) big_endian: bool,
    /// The number of bytes to which each string is cut or padded. Without it, all must have the same length.
    pub(crate) length: Option<usize>,
}

impl Op for DecodeRaw {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        let mut fact = check_strings(x)?.retyped(self.dtype);
        let width = self.dtype.width().ok_or_else(|| wrong_type(self.dtype))?;
        let strings = x.value().map(Tensor::strings).transpose()?;
        let length = self.length.or(strings.map(|all| all.first().map_or(0, |first| first.len())));
        if let Some(length) = length {
            ensure!(length % width == 0, "{length} bytes are no whole number of {}", self.dtype);
            let agree = self.length.is_some() || strings.into_iter().flatten().all(|text| text.len() == length);
            ensure!(agree, "the strings must all have the same length");
        }
        if let Some(dims) = &mut fact.dims {
            dims.push(length.map_or(Dim::Unknown, |length| (length / width).into()));
        }
        one(fact)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let strings = inputs[0].strings()?;
        let mut out = cx.output(0)?;
        let bytes = out.bytes_mut();
        let length = bytes.len() / strings.len();
        for (out, text) in bytes.chunks_mut(length).zip(strings) {
            let (copied, padding) = out.split_at_mut(text.len().min(length));
            copied.copy_from_slice(&text[..copied.len()]);
            padding.fill(0);
        }
        if self.dtype == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        } else if self.big_endian {
            bytes.chunks_mut(self.dtype.real_part().width().unwrap_or(1)).for_each(<[u8]>::reverse);
        }
        one(out)
    }

    fn handling(&self) -> Handling {
        Handling::Exact
    }
}
