//! Numbers and strings pass through files unchanged, or are refused.

use serde_json::json;

use super::Folder;
use super::files::*;
use crate::models::*;

const HALF: i64 = 19;
const UINT64: i64 = 23;

/// The bytes of the values that a model of this type is fed for a JSON text.
fn fed(folder: &Folder, dtype: i64, json: &str) -> Vec<u8> {
    folder.write("m.pb", identity(dtype)).write("x.json", json).defrost("run m.pb -i x.json --save y.npy").exits(0);
    let file = folder.read("y.npy");
    let header_end = file.iter().position(|&byte| byte == b'\n').unwrap();
    file[header_end + 1..].to_vec()
}

#[test]
fn floats_of_any_bits_come_back_from_json() {
    let folder = Folder::new();
    let mut rng = fastrand::Rng::with_seed(1);
    let doubles: Vec<f64> = (0..2000).map(|_| f64::from_bits(rng.u64(..))).filter(|value| !value.is_nan()).collect();
    let mut singles: Vec<f32> =
        (0..2000).map(|_| f32::from_bits(rng.u32(..))).filter(|value| !value.is_nan()).collect();
    singles.extend([7.038531e-26, -0.0, f32::MAX, f32::NEG_INFINITY]);
    for (dtype, bytes) in [(DOUBLE, packed(&doubles)), (FLOAT, packed(&singles))] {
        folder.write("m.pb", passing(dtype, &[-1])).write("x.bin", &bytes);
        let printed = folder.defrost("run m.pb -i x=@x.bin --json").stdout.replace(r#""y""#, r#""x""#);
        assert!(fed(&folder, dtype, &printed) == bytes);
    }
    // Most readers of JSON go through float64.
    let printed = folder.defrost("run m.pb -i x=7.038531e-26 --json").json();
    assert_eq!(printed["y"].as_f64().unwrap() as f32, 7.038531e-26);
}

#[test]
fn a_number_is_rounded_once() {
    let folder = Folder::new();
    let around_a_tie = "[1.0000000596046447753906249, 1.000000059604644775390625, 1.0000000596046447753906251]";
    assert_eq!(fed(&folder, FLOAT, around_a_tie), packed(&[1.0, 1.0, 1f32.next_up()]));
    assert_eq!(fed(&folder, HALF, "[1.00048828125, 1.000488281251]"), packed(&[0x3c00u16, 0x3c01]));
}

#[test]
fn integers_keep_all_their_digits() {
    let folder = Folder::new();
    let signed = "[-9223372036854775808, 9007199254740993, 9007199254740993.0, 1e18, 120e-1]";
    assert_eq!(fed(&folder, INT64, signed), packed(&[i64::MIN, (1 << 53) + 1, (1 << 53) + 1, 10i64.pow(18), 12]));
    for wrong in ["9223372036854775808", "1.00000000000000000001", "1e999999999999"] {
        folder.defrost(&format!("run m.pb -i x={wrong}")).refuses(&["is not an integer"]);
    }
    assert_eq!(fed(&folder, UINT64, "[18446744073709551615]"), packed(&[u64::MAX]));
    assert_eq!(folder.defrost("run m.pb -i x.json --json").json()["y"], json!([u64::MAX]));
}

#[test]
fn a_string_keeps_its_last_zero_or_is_refused() {
    let folder = Folder::new();
    folder.write("m.pb", identity(STRING)).write("x.json", r#"["a\u0000", "long"]"#);
    assert_eq!(folder.defrost("run m.pb -i x.json --json").json()["y"], json!(["a\0", "long"]));
    for file in ["y.npy", "y.npz"] {
        folder.defrost(&format!("run m.pb -i x.json --save {file}")).refuses(&["ends in a zero byte"]);
        assert!(!folder.0.join(file).exists());
    }
    let doubtful = npy("|S3", "1,", b"ab\0");
    folder.write("x.npy", &doubtful).defrost("run m.pb -i x.npy").refuses(&["end in a zero byte"]);
    folder.write("x.npz", npz(&[("x", doubtful)])).defrost("run m.pb --inputs x.npz").refuses(&["end in a zero byte"]);
    folder.write("x.npy", npy("|S3", "2,", b"a\0\0b\0c"));
    assert_eq!(folder.defrost("run m.pb -i x.npy --json").json()["y"], json!(["a", "b\0c"]));
}

#[test]
fn the_length_of_an_example_tells_padding_from_its_own_zeros() {
    let folder = Folder::new();
    folder.write("m.pb", identity(STRING)).write("x.npy", npy("|S8", "1,", b"\n\x01a\n\x01b\0\0"));
    assert_eq!(folder.defrost("run m.pb -i x.npy --json").json()["y"], json!(["\n\x01a\n\x01b"]));
    folder.write("x.npy", npy("|S8", "1,", b"\n\x04abc\0\0\0"));
    folder.defrost("run m.pb -i x.npy").refuses(&["end in a zero byte"]);
}

#[test]
fn bytes_that_are_no_text_are_never_replaced() {
    let folder = Folder::new();
    folder.write("m.pb", identity(STRING)).write("x.bin", b"a\xff");
    folder.defrost("run m.pb -i x=@x.bin").prints(&[r#"b"a\xff""#]);
    folder.defrost("run m.pb -i x=@x.bin --json").prints(&[r#"{"b64":"Yf8="}"#]);
    folder.defrost("run m.pb -i x=@x.bin --save y.csv").refuses(&["not UTF-8"]);
    folder.defrost("run m.pb -i x=@x.bin --save y.npy").exits(0);
    assert!(folder.read("y.npy").ends_with(b"a\xff"));
    folder.write("x.json", b"[\"caf\xe9\"]").defrost("run m.pb -i x.json").refuses(&["not valid UTF-8"]);
}

#[test]
fn an_empty_container_comes_back_from_an_archive() {
    let folder = Folder::new();
    for (field, empty) in [(4, json!([])), (9, json!(null))] {
        let container = message().bytes(field, message().bytes(1, onnx_floats(&["n"])));
        folder.write("m.onnx", onnx_model(&[("x", container)], &[onnx_node("Identity", &["x"], "y")]));
        for file in ["x.npz", "x.safetensors"] {
            folder.defrost(&format!("run m.onnx -i x={empty} -o x --save {file}")).exits(0);
            assert_eq!(folder.defrost(&format!("run m.onnx --inputs {file} --json")).json(), json!({ "y": empty }));
            folder.defrost(&format!("compare m.onnx --inputs {file} --expected {file}")).exits(0);
        }
    }
}
