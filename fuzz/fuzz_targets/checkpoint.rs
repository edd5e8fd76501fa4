//! Tensor bundles. An input is the length of the index in two bytes, the index, and the data.
#![no_main]

use std::fs;

libfuzzer_sys::fuzz_target!(|data: &[u8]| defrost_fuzz::survey(data, read));

fn read(data: &[u8]) {
    let Some((length, files)) = data.split_first_chunk() else { return };
    let (index, shard) = files.split_at(usize::from(u16::from_le_bytes(*length)).min(files.len()));
    let prefix = std::env::temp_dir().join(format!("defrost-fuzz-{}", std::process::id()));
    let files = [("index", index), ("data-00000-of-00001", shard), ("data-00000-of-00002", shard)];
    files.iter().for_each(|(ending, contents)| fs::write(prefix.with_extension(ending), contents).unwrap());
    defrost::fuzzing::read_checkpoint(&prefix, defrost_fuzz::limits());
    files.iter().for_each(|(ending, _)| fs::remove_file(prefix.with_extension(ending)).unwrap());
}
