//! Every form that an input may have.

use serde_json::{Value, json};

use super::Folder;
use super::files::*;
use crate::models::*;

const INT64: i64 = 9;
const BOOL: i64 = 10;
const BFLOAT16: i64 = 14;

#[test]
fn all_forms_give_the_same_tensor() {
    let folder = Folder::new();
    let values = [1f32, 2., 3., 4., 5., 6.];
    let big_endian: Vec<u8> = values.iter().flat_map(|value| value.to_be_bytes()).collect();
    let fortran = "{'descr': '<f4', 'fortran_order': True, 'shape': (2, 3)}";
    folder
        .write("x.npy", floats("2, 3", &values))
        .write("big.npy", npy(">f4", "2, 3", &big_endian))
        .write("fortran.npy", npy_with_header(fortran, &packed(&[1f32, 4., 2., 5., 3., 6.])))
        .write("x.npz", npz(&[("x", floats("2, 3", &values))]))
        .write("other.npz", npz(&[("x", floats("1, 3", &[0.; 3]))]))
        .write("tensorflow.pb", tensor_proto(FLOAT, &[2, 3], packed(&values)))
        .write("onnx.pb", message().int(1, 2).int(1, 3).int(2, 1).bytes(9, packed(&values)))
        .write("x.json", "[[1, 2, 3], [4, 5, 6]]")
        .write("x.bin", packed(&values));
    let forms = [
        "-i x=x.npy",
        "-i x:0=x.npy",
        "-i x.npy",
        "-i x=big.npy",
        "-i x=fortran.npy",
        "--inputs x.npz",
        "-i x=x.npz",
        "--inputs other.npz -i x=x.npy",
        "-i x=tensorflow.pb",
        "-i x=onnx.pb",
        "-i x=x.json",
        "-i x=@x.bin",
        "-i x=@x.bin --shape x=2,3",
        "-i x=[[1,2,3],[4,5,6.0]]",
    ];
    for form in forms {
        let outputs = folder.defrost(&format!("run sums.pb --json -o sums {form}")).json();
        assert_eq!(outputs, json!({ "sums": [[1., 3., 6.], [4., 9., 15.]] }), "{form}");
    }
}

#[test]
fn every_type_is_read_printed_and_saved() {
    let table = [
        (FLOAT, "<f4", packed(&[0.1f32, f32::NAN]), json!([0.1, "NaN"])),
        (2, "<f8", packed(&[0.1, f64::NEG_INFINITY]), json!([0.1, "-Infinity"])),
        (19, "<f2", packed(&[0x3c00u16, 0xc100]), json!([1.0, -2.5])),
        (BFLOAT16, "<f4", packed(&[1.5f32, -2.0]), json!([1.5, -2.0])),
        (6, "|i1", packed(&[i8::MIN, 1]), json!([i8::MIN, 1])),
        (5, "<i2", packed(&[i16::MIN, 1]), json!([i16::MIN, 1])),
        (INT32, "<i4", packed(&[i32::MIN, 1]), json!([i32::MIN, 1])),
        (INT64, "<i8", packed(&[i64::MIN + 1, 1]), json!([i64::MIN + 1, 1])),
        (4, "|u1", packed(&[u8::MAX, 1]), json!([u8::MAX, 1])),
        (17, "<u2", packed(&[u16::MAX, 1]), json!([u16::MAX, 1])),
        (22, "<u4", packed(&[u32::MAX, 1]), json!([u32::MAX, 1])),
        (23, "<u8", packed(&[u64::MAX, 1]), json!([u64::MAX, 1])),
        (BOOL, "|b1", vec![1, 0], json!([true, false])),
        (8, "<c8", packed(&[1f32, 2., 3., -4.]), json!([[1., 2.], [3., -4.]])),
        (18, "<c16", packed(&[1f64, 2., 3., -4.]), json!([[1., 2.], [3., -4.]])),
        (STRING, "|S3", b"abcd\0\0".to_vec(), json!(["abc", "d"])),
    ];
    let folder = Folder::new();
    for (dtype, descr, data, values) in table {
        folder.write("model.pb", identity(dtype)).write("x.npy", npy(descr, "2,", &data));
        assert_eq!(folder.defrost("run model.pb -i x=x.npy --json").json()["y"], values, "{descr}");
        folder.defrost(&format!("run model.pb -i x={values} --save y.npy")).exits(0);
        let saved = folder.read("y.npy");
        assert!(saved.ends_with(&data) && String::from_utf8_lossy(&saved).contains(descr), "{descr}");
        folder.defrost("compare model.pb -i x=x.npy --expected y=y.npy --rtol 0 --atol 0").exits(0);
    }
}

#[test]
fn strings_come_from_unicode_arrays_and_raw_files() {
    let folder = Folder::new();
    let codes = ['é', '€', 'a', '\0'].map(u32::from);
    folder.write("model.pb", identity(STRING)).write("text.txt", "one\ntwo");
    folder.write("little.npy", npy("<U2", "2,", &packed(&codes)));
    folder.write("big.npy", npy(">U2", "2,", &packed(&codes.map(u32::swap_bytes))));
    let table = [("little.npy", json!(["é€", "a"])), ("big.npy", json!(["é€", "a"])), ("@text.txt", json!("one\ntwo"))];
    for (value, expected) in table {
        assert_eq!(folder.defrost(&format!("run model.pb --json -i x={value}")).json()["y"], expected);
    }
}

#[test]
fn wider_numbers_are_converted_with_a_note_unless_they_would_change() {
    let folder = Folder::new();
    let run = |dtype, file| folder.write("m.pb", identity(dtype)).write("x.npy", file).defrost("run m.pb -i x=x.npy");
    run(FLOAT, npy("<f8", "", &packed(&[0.1]))).prints(&["float32", "0.1"]).tells(&["note: x.npy holds float64"]);
    run(INT32, npy("<i8", "", &packed(&[-7i64]))).prints(&["int32", "-7"]).tells(&["converted to int32"]);
    run(INT32, npy("<i8", "", &packed(&[1i64 << 32]))).refuses(&["x.npy", "4294967296 does not fit int32"]);
    run(INT64, npy("<u8", "", &packed(&[u64::MAX]))).refuses(&["does not fit int64"]);
    run(FLOAT, npy("<f8", "", &packed(&[1e300]))).refuses(&["does not fit float32"]);
    run(INT32, floats("", &[1.5])).refuses(&["wants int32", "x.npy holds float32", "1.5 does not fit int32"]);
    run(INT32, npy("<f8", "", &packed(&[-7.0]))).prints(&["int32", "-7"]).tells(&["converted to int32"]);
    run(INT32, floats("", &[f32::NAN])).refuses(&["NaN does not fit int32"]);
    run(INT64, floats("", &[2f32.powi(63)])).refuses(&["does not fit int64"]);
    run(FLOAT, npy("<i8", "", &packed(&[3i64]))).prints(&["3.0"]).tells(&["converted to float32"]);
    run(FLOAT, npy("<i8", "", &packed(&[(1i64 << 24) + 1]))).refuses(&["16777217 does not fit float32"]);
    run(BOOL, npy("<i8", "", &packed(&[2i64]))).refuses(&["2 does not fit bool"]);
    run(FLOAT, npy("<c8", "", &packed(&[1f32, 2.]))).refuses(&["holds complex64"]);
}

#[test]
fn literals_must_fit_their_type() {
    let folder = Folder::new();
    let table = [
        (INT32, "1.5", "1.5 is not an integer"),
        (4, "256", "256 does not fit uint8"),
        (BOOL, "0", "0 is not true or false"),
        (BOOL, "False", "no file False"),
        (FLOAT, "[1,", "not valid JSON"),
        (FLOAT, "[[1],[2,3]]", "rows differ"),
        (FLOAT, "[1,[2]]", "[2] is not a number"),
        (STRING, "12", "12 is not a string"),
    ];
    for (dtype, literal, message) in table {
        folder
            .write("model.pb", identity(dtype))
            .defrost(&format!("run model.pb -i x={literal}"))
            .refuses(&["`x`", message]);
    }
}

#[test]
fn random_inputs_follow_the_seed_and_the_shape() {
    let folder = Folder::new();
    let draw = |more: &str| folder.defrost(&format!("run sums.pb --random-inputs -o x --json {more}"));
    assert_eq!(draw("").tells(&["gets the shape [1, 3]"]).json(), draw("--seed 0").json());
    assert_ne!(draw("").json(), draw("--seed 1").json());
    assert_eq!(draw("--shape x=5,3").json()["x"].as_array().unwrap().len(), 5);
    draw("--shape x=5,4").refuses(&["`x`", "[?, 3]", "[5, 4]"]);
    draw("--shape y=5,3").refuses(&["no tensor `y`"]);
    draw("--shape x=99999999999,3").refuses(&["limit"]);
    folder.write("open.pb", identity(FLOAT)).defrost("run open.pb --random-inputs").refuses(&["hint: add --shape x="]);
}

#[test]
fn random_inputs_share_named_sizes() {
    let folder = Folder::new();
    let ended =
        folder.write("model.onnx", onnx_difference()).defrost("run model.onnx -i a=[1,2,3] --random-inputs -o b");
    ended.exits(0).prints(&["b: float32 [3]"]);
}

#[test]
fn random_integers_serve_as_indices_and_masks() {
    let folder = Folder::new();
    folder.write("model.pb", graph([placeholder("ids", INT64, &[99]), placeholder("mask", INT32, &[99])]));
    let outputs = folder.defrost("run model.pb --random-inputs -o ids -o mask --json").json();
    let distinct = |values: &Value| {
        values
            .as_array()
            .unwrap()
            .iter()
            .map(|value| value.as_i64().unwrap())
            .collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!((distinct(&outputs["ids"]), distinct(&outputs["mask"])), ([0, 1].into(), [1].into()));
}

#[test]
fn a_tensor_whose_name_ends_in_a_number_is_no_sequence_item() {
    let folder = Folder::new();
    folder.write("model.pb", graph([placeholder("y/0", FLOAT, &[]), node("y", "Identity", &["y/0"])]));
    folder.write("inputs.npz", npz(&[("y/0", floats("", &[4.]))]));
    assert_eq!(folder.defrost("run model.pb --inputs inputs.npz --json").json(), json!({ "y": 4.0 }));
}

#[test]
fn a_tensor_proto_may_start_as_a_picture_does() {
    // Field 8 with a length of 77 reads "BM", and field 10 with the value 53 reads "P5".
    let onnx = message().bytes(8, [b'n'; 77]).int(2, 7).int(7, 53);
    let tensorflow = message().int(10, 53).int(1, 9);
    let folder = Folder::new();
    folder.write("model.pb", identity(INT64)).write("onnx.pb", onnx).write("tensorflow.pb", tensorflow);
    for file in ["onnx.pb", "tensorflow.pb"] {
        assert_eq!(folder.defrost(&format!("run model.pb -i x={file} --json")).json()["y"], json!(53));
    }
}
