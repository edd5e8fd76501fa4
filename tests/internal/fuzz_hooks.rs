//! The ways in for the fuzz targets in `fuzz/` to decoders that the public API reaches only through files or flags.

use std::path::Path;

use crate::graph::Fact;
use crate::import::{onnx, tensorflow};
use crate::limits::{Budget, Limits, Scope};
use crate::tensor::DType;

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

/// The names of TensorFlow's operators, and those of ONNX's.
pub fn operators() -> [Vec<String>; 2] {
    [&tensorflow::RULES, &onnx::RULES].map(|rules| rules.names().into_iter().map(String::from).collect())
}

#[test]
fn the_entry_points_reach_their_decoders() {
    assert!(read_literal(b"[1, 2]") > read_literal(b"[1.5, 2]"));
    assert!(read_checkpoint(Path::new("testdata/tensorflow/sharded/model"), Limits::default()) > 0);
    assert!(operators().iter().all(|names| names.iter().any(|name| name == "Tanh")));
}
