//! TFRecord files, plain or compressed.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| defrost_fuzz::survey(data, read));

fn read(file: &[u8]) {
    defrost::fuzzing::read_records(file, defrost_fuzz::limits());
}
