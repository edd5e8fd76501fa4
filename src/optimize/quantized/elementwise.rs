//! Replaces the element-wise arithmetic between Dequantize and Quantize by one pass over the bytes.

use defrost_kernels::{Activation, ByteArithmetic, Team};

use super::{dequantized, quantized};
use crate::builder::Value;
use crate::graph::fold;
use crate::ops::fused::{ByteTable, QuantizedBinary};
use crate::ops::{Binary, Quantize};
use crate::optimize::term::Term;
use crate::tensor::{DType, Tensor};

/// The most operands that are followed back from a Quantize.
const MOST_OPERANDS: usize = 48;

/// Whatever is made of one tensor of bytes and of single numbers has only 256 possible results.
pub(super) fn table(term: Term) -> Option<Value> {
    term.op::<Quantize>()?;
    let mut search = Search { source: None, operands: 0 };
    search.through(term)?;
    let source = search.source.filter(|source| source.rank().is_some() && source.rank() == term.rank())?;
    let mut codes = Tensor::zeros(source.value().dtype(), &[256]).ok()?;
    for (slot, code) in codes.bytes_mut().iter_mut().zip(0..=u8::MAX) {
        *slot = code;
    }
    let results = evaluate(term, source, &codes, term.target().team)?;
    if results.dtype() == codes.dtype() && results.bytes() == codes.bytes() {
        return Some(source.value());
    }
    Some(source.value().apply(ByteTable { entries: results.bytes().try_into().ok()?, dtype: results.dtype() }))
}

/// Looks for the one tensor of bytes that a value is a function of.
struct Search<'e> {
    source: Option<Term<'e>>,
    operands: usize,
}

impl<'e> Search<'e> {
    fn through(&mut self, term: Term<'e>) -> Option<()> {
        term.is_element_wise().then_some(())?;
        for operand in term.inputs() {
            self.operands += 1;
            if self.operands > MOST_OPERANDS {
                return None;
            }
            if operand.known().is_some_and(|constant| constant.len() == 1) {
                continue;
            }
            let is_bytes = matches!(operand.value().dtype(), DType::U8 | DType::I8);
            if !is_bytes || operand.op::<ByteTable>().is_some() {
                self.through(operand)?;
            } else if *self.source.get_or_insert(operand) != operand {
                return None;
            }
        }
        Some(())
    }
}

/// The value of a term that [`Search`] has been through, if its source holds these codes.
fn evaluate(term: Term, source: Term, codes: &Tensor, team: &Team) -> Option<Tensor> {
    if term == source {
        return Some(codes.clone());
    }
    if let Some(constant) = term.known().filter(|constant| constant.len() == 1) {
        return constant.reshaped(&[]).ok();
    }
    let inputs = term.inputs().map(|input| evaluate(input, source, codes, team)).collect::<Option<_>>()?;
    fold(term.node()?.any_op()?, inputs, team).ok()?.pop()
}

/// A sum or a product, of which at least one operand is dequantised, and perhaps a clamp.
pub(super) fn binary(term: Term) -> Option<Value> {
    let (clamped, result) = quantized(term)?;
    let (combined, activation) = clamped.sole()?.activation().unwrap_or((clamped, Activation::Identity));
    let limits = activation.limits()?;
    let op = *combined.sole()?.op::<Binary>().filter(|op| matches!(op, Binary::Add | Binary::Mul))?;
    let full_bytes = |operand| dequantized(operand).filter(|(bytes, _)| bytes.may_be_shaped_like(combined));
    let ((bytes, left), other) = combined.either(op).find_map(|[x, other]| Some((full_bytes(x)?, other)))?;
    // The kernel would clamp a NaN, which the plain steps keep.
    if activation != Activation::Identity && dequantized(other).is_none() {
        return None;
    }
    let (other, right) = match full_bytes(other) {
        Some((bytes, quantization)) => (bytes, Some(quantization)),
        None => (other, None),
    };
    let arithmetic = ByteArithmetic { multiplies: op == Binary::Mul, left, limits, result };
    Some(term.builder().apply(QuantizedBinary { arithmetic, right }, &[bytes.value(), other.value()]))
}
