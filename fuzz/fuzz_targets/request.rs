//! The server's requests: paths, JSON and protocol buffers.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| defrost_fuzz::survey(data, decode));

fn decode(request: &[u8]) {
    defrost_serve::fuzzing::decode_request(request);
}
