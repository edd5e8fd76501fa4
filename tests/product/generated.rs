//! The Rust types in `proto/generated/` are kept in the repository, because their generator would take a sixth of a first
//! build. After a change to a `.proto` file, this test rewrites them and fails once.

use std::fs;
use std::path::Path;

use protox::prost_reflect::{DescriptorPool, FieldDescriptor, Kind};

#[test]
fn the_generated_message_types_are_up_to_date() -> Result<(), Box<dyn std::error::Error>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("proto");
    let fresh = tempfile::tempdir()?;
    let files = ["example.proto", "onnx.proto", "sentencepiece.proto", "tensorflow.proto", "xla.proto"];
    let descriptors = protox::compile(files, [&folder])?;
    let fields = tensorflow_fields(&DescriptorPool::from_file_descriptor_set(descriptors.clone())?);
    fs::write(fresh.path().join("tensorflow_fields.rs"), fields)?;
    // `Bytes` fields point into the mapped file, so weights are not copied.
    let mut config = prost_build::Config::new();
    config.out_dir(fresh.path()).bytes(["."]).btree_map(["."]);
    // A node's map of attributes has room for eleven, so each byte of one counts eleven times.
    config.boxed(".tensorflow.AttrValue.value.list").boxed(".tensorflow.AttrValue.value.tensor");
    config.compile_fds(descriptors)?;

    let mut outdated = Vec::new();
    for entry in fs::read_dir(fresh.path())? {
        let entry = entry?;
        let kept = folder.join("generated").join(entry.file_name());
        let wanted = fs::read_to_string(entry.path())?;
        if !fs::read_to_string(&kept).is_ok_and(|text| text.lines().eq(wanted.lines())) {
            fs::write(&kept, wanted)?;
            outdated.push(kept);
        }
    }
    assert!(outdated.is_empty(), "these were outdated, and have been rewritten: {outdated:?}");
    Ok(())
}

/// The sorted table by which text graphs are read.
fn tensorflow_fields(pool: &DescriptorPool) -> String {
    let messages = pool.all_messages().filter(|message| message.package_name() == "tensorflow");
    let mut rows: Vec<String> = messages.flat_map(|message| message.fields().map(row).collect::<Vec<_>>()).collect();
    rows.sort();
    format!("[{}]", rows.join(",\n"))
}

fn row(field: FieldDescriptor) -> String {
    let short = |name: &str| name.trim_start_matches("tensorflow.").to_owned();
    let kind = match field.kind() {
        Kind::Message(message) => &format!("Message({:?})", short(message.full_name())),
        Kind::Enum(_) => "DataType",
        Kind::String | Kind::Bytes => "Bytes",
        Kind::Bool => "Bool",
        Kind::Float => "Float",
        Kind::Double => "Double",
        Kind::Fixed32 => "Fixed32",
        _ => "Integer",
    };
    format!("({:?}, {:?}, {}, Kind::{kind})", short(field.parent_message().full_name()), field.name(), field.number())
}
