//! Valid models of both formats, with their attributes, shapes, values and edges changed.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| defrost_fuzz::survey(data, defrost_fuzz::run_in_every_way));

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let mutant = defrost_fuzz::mutate(&data[..size], seed).filter(|mutant| mutant.len() <= max_size);
    mutant.map_or(size, |mutant| {
        data[..mutant.len()].copy_from_slice(&mutant);
        mutant.len()
    })
});
