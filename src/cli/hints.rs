//! The library's hints name its options. The command names its flags in their place.

const FLAGS: &[(&str, &str)] = &[
    ("Comparison::names", "--map OURS=THEIRS"),
    ("Limits::image_pixels", "--max-pixels"),
    ("Limits::memory", "--max-memory"),
    ("Limits::nesting", "--max-nesting"),
    ("Limits::nodes", "--max-nodes"),
    ("Limits::rank", "--max-rank"),
    ("Limits::tensor_bytes", "--max-tensor"),
    ("Limits::unpacked_bytes", "--max-unpacked"),
    ("LoadOptions::allow_newer_opset", "--allow-newer-opset"),
    ("LoadOptions::checkpoint", "--checkpoint"),
    ("LoadOptions::tags", "--tags"),
    ("give this as its inputs", "give this with --inputs or -i"),
];

pub(super) fn with_flags(hint: &str) -> String {
    FLAGS.iter().fold(hint.to_owned(), |hint, (option, flag)| hint.replace(option, flag))
}
