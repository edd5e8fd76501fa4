//! Tokenizers' models. An input is the length of a text in one byte, the text, and the model.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| defrost_fuzz::survey(data, tokenize));

fn tokenize(data: &[u8]) {
    let Some((&length, rest)) = data.split_first() else { return };
    let (text, model) = rest.split_at(usize::from(length).min(rest.len()));
    defrost::fuzzing::tokenize(model, text, defrost_fuzz::limits());
}
