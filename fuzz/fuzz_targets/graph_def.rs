//! Binary TensorFlow graphs, meta graphs and SavedModels.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| defrost_fuzz::survey(data, defrost_fuzz::load_and_run));
