//! JSON literals, as inputs of every type.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| defrost_fuzz::survey(data, |text| _ = defrost::fuzzing::read_literal(text)));
