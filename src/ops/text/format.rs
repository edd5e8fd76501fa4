//! Tensors as text, in TensorFlow's layout.

use bytes::Bytes;

use super::writer::Writer;
use super::{FormatNumbers, Notation, parse_numbers};
use crate::error::{Result, ensure};
use crate::graph::{Context, Fact, Facts, Op, Tensors, one};
use crate::tensor::{DType, Tensor};

const NUMBERS: FormatNumbers = FormatNumbers { notation: Notation::General, ..FormatNumbers::DEFAULT };

/// Gives one string: the pieces, with an input between each two.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct FormatTensors {
    pub(crate) pieces: Vec<Bytes>,
    /// How many entries are shown at each end of an axis.
    pub(crate) shown: usize,
}

impl Op for FormatTensors {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        ensure!(self.pieces.len() == inputs.len() + 1, "the template doesn't have a place for each of the inputs");
        one(Fact::scalar(DType::String))
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let mut out = Writer::default();
        out.write(&self.pieces[0])?;
        for (input, piece) in inputs.iter().zip(&self.pieces[1..]) {
            if input.is_empty() { out.write(b"[]") } else { self.write(input, 0, &mut out) }?;
            out.write(piece)?;
        }
        out.end();
        one(out.finish(&[])?)
    }
}

impl FormatTensors {
    fn write(&self, x: &Tensor, depth: usize, out: &mut Writer) -> Result<()> {
        let Some((&len, inner)) = x.shape().split_first() else { return out.write(&element(x)?) };
        let gap = if inner.is_empty() { " ".to_owned() } else { "\n".repeat(inner.len()) + &" ".repeat(depth + 1) };
        let hidden = self.shown..len.saturating_sub(self.shown);
        out.write(b"[")?;
        for index in (0..len).filter(|index| !hidden.contains(index) || *index == hidden.start) {
            out.write(if index == 0 && self.shown > 0 { b"" } else { gap.as_bytes() })?;
            match hidden.contains(&index) {
                true => out.write(b"...")?,
                false => self.write(&x.window(index * (x.len() / len), inner)?, depth + 1, out)?,
            }
        }
        out.write(b"]")
    }
}

fn element(x: &Tensor) -> Result<Vec<u8>> {
    let escape = |&byte: &u8| match byte {
        b'\t' | b'\n' | b'\r' | b' '..=b'~' => byte.escape_ascii().collect(),
        0x80.. => vec![byte],
        _ => format!("\\{byte:03o}").into_bytes(),
    };
    let with_digits = |precision| FormatNumbers { precision, ..NUMBERS }.element(x);
    match x.dtype() {
        DType::String => Ok([b"\"", &x.strings()?[0].iter().flat_map(escape).collect::<Vec<_>>()[..], b"\""].concat()),
        DType::Bool => NUMBERS.element(&x.cast(DType::U8)?),
        DType::F32 | DType::F64 => {
            // The short form counts if it reads back as the same number.
            let (few, all) = if x.dtype() == DType::F32 { (6, 9) } else { (15, 17) };
            let short = with_digits(few)?;
            let read = parse_numbers(&Tensor::from_strings(&[], [&short[..]])?, x.dtype())?;
            if read == *x { Ok(short) } else { with_digits(all) }
        }
        _ => NUMBERS.element(x),
    }
}
