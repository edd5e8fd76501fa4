//! TensorFlow graphs in protobuf's text format.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // An empty first field keeps every input on the way to the text reader.
    defrost_fuzz::survey(data, |text| defrost_fuzz::load_and_run(&[b"library {}\n", text].concat()));
});
