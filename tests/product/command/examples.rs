//! `tf.Example` records: from TFRecord files, tables and JSON.

use std::io::Write;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use serde_json::json;

use super::Folder;
use crate::models::*;

/// Parses `age`, which is required, and `city`, which has a default.
const PARSER: &str = r#"
    node { name: "records" op: "Placeholder" attr { key: "dtype" value { type: DT_STRING } }
           attr { key: "shape" value { shape { dim { size: -1 } } } } }
    node { name: "none" op: "Const" attr { key: "value" value { tensor { dtype: DT_STRING tensor_shape { dim {} } } } } }
    node { name: "keys" op: "Const" attr { key: "value" value { tensor {
           dtype: DT_STRING tensor_shape { dim { size: 2 } } string_val: ["age", "city"] } } } }
    node { name: "no_age" op: "Const" attr { key: "value" value { tensor { dtype: DT_INT64 tensor_shape { dim {} } } } } }
    node { name: "nowhere" op: "Const" attr { key: "value" value { tensor { dtype: DT_STRING string_val: "nowhere" } } } }
    node { name: "parse" op: "ParseExampleV2" input: ["records", "none", "none", "keys", "none", "no_age", "nowhere"]
           attr { key: "Tdense" value { list { type: [DT_INT64, DT_STRING] } } }
           attr { key: "dense_shapes" value { list { shape {} shape {} } } }
           attr { key: "num_sparse" value { i: 0 } }
           attr { key: "sparse_types" value { list {} } }
           attr { key: "ragged_value_types" value { list {} } }
           attr { key: "ragged_split_types" value { list {} } } }
    node { name: "years" op: "Identity" input: "parse:0" }
    node { name: "place" op: "Identity" input: "parse:1" }
"#;

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("m.pbtxt", PARSER);
    folder
}

fn example(age: u8) -> Vec<u8> {
    let feature = message().bytes(3, message().bytes(1, [age]));
    let entry = message().bytes(1, "age").bytes(2, feature);
    message().bytes(1, message().bytes(1, entry)).as_ref().to_vec()
}

fn tfrecord(ages: &[u8]) -> Vec<u8> {
    let checked = |bytes: &[u8]| {
        let masked = crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8);
        [bytes, &masked.to_le_bytes()].concat()
    };
    let record = |age: &u8| {
        let example = example(*age);
        [checked(&(example.len() as u64).to_le_bytes()), checked(&example)].concat()
    };
    ages.iter().flat_map(record).collect()
}

#[test]
fn inspect_lists_the_features_and_offers_a_command_that_runs() {
    let folder = folder();
    let ended = folder.defrost("inspect m.pbtxt");
    ended.exits(0).prints(&["tf.Example features of records", "age: int64 []\n", "city: string [] (optional)"]);
    let command = ended.stdout.lines().find_map(|line| line.trim().strip_prefix("defrost ")).unwrap();
    folder.defrost(command).exits(0).prints(&["years"]);
}

#[test]
fn records_are_read_plain_and_compressed_whatever_the_file_is_called() {
    let folder = folder();
    let plain = tfrecord(&[30, 0]);
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(&plain).unwrap();
    zlib.write_all(&plain).unwrap();
    let files = [("a.tfrecord", plain), ("part-00000.gz", gzip.finish().unwrap()), ("data", zlib.finish().unwrap())];
    for (name, contents) in files {
        folder.write(name, contents);
        let outputs = folder.defrost(&format!("run m.pbtxt -i {name} --json")).json();
        assert_eq!(outputs, json!({"years": [30, 0], "place": ["nowhere", "nowhere"]}));
        folder.defrost(&format!("batch m.pbtxt {name}")).exits(0).prints(&["30,nowhere\n", "0,nowhere\n"]);
    }
}

#[test]
fn a_damaged_record_is_reported_by_its_number() {
    let folder = folder();
    let mut file = tfrecord(&[1, 2, 3]);
    let record = file.len() / 3;
    folder.write("short.tfrecord", &file[..file.len() - 1]);
    file[2 * record - 5] ^= 4;
    folder.write("flipped.tfrecord", &file);
    folder.defrost("run m.pbtxt -i flipped.tfrecord").refuses(&["record 2", "checksum"]);
    folder.defrost("run m.pbtxt -i short.tfrecord").refuses(&["record 3", "ends inside"]);
    let ended = folder.defrost("batch m.pbtxt flipped.tfrecord");
    ended.prints(&["1,nowhere", "3,nowhere"]);
    assert!(ended.status != Some(0) && !ended.stdout.contains("6,nowhere"));
    assert!(format!("{}{}", ended.stdout, ended.stderr).contains("checksum"));
}

#[test]
fn records_are_built_from_columns_and_objects() {
    let folder = folder();
    folder.write("people.csv", "label,city,age\nx,Oslo,30\ny,,41\n");
    folder.write("people.json", r#"[{"age": 30, "city": "Oslo", "label": "x"}, {"age": [41], "city": null}]"#);
    folder.write("people.jsonl", "{\"age\": 30, \"city\": {\"b64\": \"T3Nsbw==\"}}\n{\"age\": 41}\n");
    for name in ["people.csv", "people.json", "people.jsonl"] {
        let outputs = folder.defrost(&format!("run m.pbtxt -i records={name} --json")).json();
        assert_eq!(outputs, json!({"years": [30, 41], "place": ["Oslo", "nowhere"]}), "{name}");
    }
    for name in ["people.csv", "people.jsonl"] {
        folder.defrost(&format!("batch m.pbtxt {name}")).exits(0).prints(&["30,Oslo\n", "41,nowhere\n"]);
    }
    folder.write("error.csv", "age\n1\n#DIV/0!\n").defrost("run m.pbtxt -i error.csv").refuses(&["#DIV/0!"]);
    folder.write("ageless.csv", "city\nOslo\n");
    folder.defrost("run m.pbtxt -i ageless.csv").refuses(&["no column for the feature `age`"]);
}

#[test]
fn bytes_that_are_not_text_pass_through_json_as_base64() {
    let folder = folder();
    folder.write("odd.json", r#"[{"age": 1, "city": {"b64": "/wA="}}]"#);
    let outputs = folder.defrost("run m.pbtxt -i records=odd.json --json").json();
    assert_eq!(outputs["place"], json!([{"b64": "/wA="}]));
}
