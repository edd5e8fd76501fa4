//! The ways in for the fuzz targets in `fuzz/` to decoders that the public API reaches only through files or flags.

use std::io::Cursor;
use std::path::Path;

use bytes::Bytes;
use defrost_kernels::Team;

use crate::cli::io::tfrecord::Records;
use crate::error::Result;
use crate::graph::{Context, Fact, Op, RunState};
use crate::import::{onnx, tensorflow};
use crate::limits::{Budget, Limits, Scope};
use crate::ops::tokenize::{Detokenize, FastNormalize, FastWordPiece, Marks, SentencePiece, Tokenize};
use crate::tensor::{DType, Tensor};

/// Reads a JSON literal as each of many types, and gives the number that it fits.
pub fn read_literal(text: &[u8]) -> usize {
    use DType::*;
    let Ok(value) = serde_json::from_slice::<Box<serde_json::value::RawValue>>(text) else { return 0 };
    let types = [Bool, U8, I32, I64, U64, F16, F32, F64, C64, String, Map, Unknown].map(Fact::any);
    let held = |fact: &Fact| [Fact::container(Sequence, fact), Fact::container(Optional, fact), fact.clone()];
    types.iter().flat_map(held).filter(|fact| crate::cli::io::literal::decode(&value, fact).is_ok()).count()
}

/// Reads every tensor of the checkpoint with this prefix, and gives the number that are sound.
pub fn read_checkpoint(prefix: &Path, limits: Limits) -> usize {
    let _scope = Scope::of(&Budget::new(limits)).enter();
    tensorflow::Checkpoint::at(prefix).ok().flatten().map_or(0, |checkpoint| checkpoint.read_all())
}

/// Reads a TFRecord file, and gives the number of its sound records.
pub fn read_records(file: &[u8], limits: Limits) -> usize {
    let _scope = Scope::of(&Budget::new(limits)).enter();
    Records::new(Cursor::new(file.to_vec())).map_or(0, |records| records.flatten().count())
}

/// Reads a model as that of each tokenizer, and uses it on the text. Gives the number of operators that worked.
pub fn tokenize(model: &[u8], text: &[u8], limits: Limits) -> usize {
    let _scope = Scope::of(&Budget::new(limits)).enter();
    let model = || Bytes::copy_from_slice(model);
    let marks = Marks { adds_start: text.len() % 2 == 1, adds_end: false, reverses: false };
    let pieces = || SentencePiece::new(model())?.with_marks(marks);
    let team = Team::new(1);
    let works = |op: Result<Box<dyn Op>>, inputs: &[Tensor]| {
        op.and_then(|op| Context::new(&team, &mut RunState::default()).evaluate(&*op, &mut inputs.to_vec())).is_ok()
    };

    let strings = [Tensor::from_strings(&[1], [text]).expect("it has one string")];
    let ids: Vec<i64> = text.iter().map(|&byte| (byte % 8).into()).collect();
    let ids = [Tensor::vector(&ids), Tensor::vector(&[0, ids.len() as i64])];
    let outcomes = [
        works(pieces().map(|codec| Box::new(Tokenize(Box::new(codec))) as _), &strings),
        works(pieces().map(|codec| Box::new(Detokenize(Box::new(codec))) as _), &ids),
        works(FastWordPiece::new(model()).map(|codec| Box::new(Tokenize(Box::new(codec))) as _), &strings),
        works(FastWordPiece::new(model()).map(|codec| Box::new(Detokenize(Box::new(codec))) as _), &ids),
        works(FastNormalize::new(model(), true).map(|op| Box::new(op) as _), &strings),
    ];
    outcomes.into_iter().filter(|&worked| worked).count()
}

/// The names of TensorFlow's operators, and those of ONNX's.
pub fn operators() -> [Vec<String>; 2] {
    [&tensorflow::RULES, &onnx::RULES].map(|rules| rules.names().into_iter().map(String::from).collect())
}

#[test]
fn the_entry_points_reach_their_decoders() {
    assert!(read_literal(b"[1, 2]") > read_literal(b"[1.5, 2]"));
    assert!(read_checkpoint(Path::new("testdata/tensorflow/sharded/model"), Limits::default()) > 0);
    assert_eq!(read_records(b"\0\0\0\0\0\0\0\0\x29\x03\x98\x07\xd8\xea\x82\xa2", Limits::default()), 1);
    // A SentencePiece model whose only piece is the unknown one.
    assert_eq!(tokenize(b"\x0a\x05\x0a\x01?\x18\x02", b"hp", Limits::default()), 2);
    assert!(operators().iter().all(|names| names.iter().any(|name| name == "Tanh")));
}
