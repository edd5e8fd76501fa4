//! CSV, JSON and safetensors files, and rankings of classes.

use serde_json::json;

use super::Folder;
use super::files::*;
use crate::models::*;

fn utf16(text: &str) -> Vec<u8> {
    packed(&format!("\u{feff}{text}").encode_utf16().collect::<Vec<_>>())
}

#[test]
fn tables_as_people_save_them_give_the_same_tensor() {
    let table: [(&str, &[u8]); 20] = [
        ("plain.csv", b"1.5,2,-3\n4,5.25,6\n"),
        ("header.csv", b"a,b,c\n1.5,2,-3\n4,5.25,6"),
        ("named-like-the-input.csv", b"x,y,z\n1.5,2,-3\n4,5.25,6"),
        ("windows.CSV", b"\xef\xbb\xbf1.5,2,-3\r\n4,5.25,6\r\n"),
        ("macintosh.csv", b"a,b,c\r1.5,2,-3\r4,5.25,6"),
        ("semicolons.csv", b"a;b;c\r\n1,5;2;-3\r\n4;5,25;6\r\n"),
        ("semicolons-alone.csv", b"1,5;2,0;-3,0\n4,0;5,250;6,0\n"),
        ("quoted-commas.csv", b"\"1,5\",2,-3\n4,\"5,25\",6\n"),
        ("tabs.tsv", b"a\tb\tc\n1.5\t2\t-3\n4\t5.25\t6\n"),
        ("unicode.txt", &utf16("größe\tb\tc\r\n1,5\t2\t\u{2212}3\r\n4\t5,25\t6\r\n")),
        ("latin.csv", b"gr\xf6\xdfe,b,c\n1.5,2,-3\n4,5.25,6\n"),
        ("title.csv", b"Measurements 2024\n\na,b,c\n1.5,2,-3\n4,5.25,6\n"),
        ("padded-title.csv", b"Measurements;;\n;;\na;b;c\nkg;m;s\n1,5;2;-3\n;;\n4;5,25;6\n;;\n"),
        ("hint.csv", b"sep=;\na;b;c\n1.5;2;-3\n4;5.25;6\n"),
        ("blanks.csv", b"\n1.5, 2, -3\n\n4, 5.25, 6\n\n\n"),
        ("empty-columns.csv", b",a,b,,c,\n,1.5,2,,-3,\n,4,5.25,,6,\n"),
        ("numpy.txt", b"# a b c\n1.5e+00 2.0e+00 -3.0e+00\n4.0e+00 5.25e+00 6.0e+00\n"),
        ("windows.json", b"\xef\xbb\xbf[[1.5, 2, -3],\r\n\r\n [4, 5.25, 6]]\r\n"),
        ("unicode.json", &utf16("[[1.5, 2, -3], [4, 5.25, 6]]")),
        ("object.json", br#"{"x": [[1.5, 2, -3], [4, 5.25, 6]]}"#),
    ];
    let folder = Folder::new();
    for (name, contents) in table {
        for form in ["-i x=", "--inputs "] {
            let ended = folder.write(name, contents).defrost(&format!("run sums.pb --json -o x {form}{name}"));
            assert_eq!(ended.json()["x"], json!([[1.5, 2.0, -3.0], [4.0, 5.25, 6.0]]), "{name}");
        }
    }
}

#[test]
fn a_doubtful_table_is_refused_with_the_cause() {
    let table = [
        ("x.csv", "1,oops,3\n4,5,6\n", "line 1: column 2: `oops` is not a number"),
        ("x.csv", "a,b,c\r\n1,2,3\r\n\r\n4,,6", "line 4: column b: it is empty"),
        ("x.csv", "1,2\n4,5,6\n7,8,9\n", "line 1: it has only 2 cells"),
        ("x.csv", "1,2,3\n4,5,6,7\n7,8,9\n", "line 2: it has `7` in column 4"),
        ("x.csv", "a,b,c\n1 kg,2 kg,3 kg\n4,5,6\n", "`1 kg` is not a number"),
        ("x.csv", "a,b,c\n1,2,3\nTotal,2,3\n", "`Total` is not a number"),
        ("x.csv", "a;b;c\n1.234;2;3\n4;5;6\n", "hint: add --decimal"),
        ("x.tsv", "a\tb\tc\n1,234\t2\t3\n4\t5\t6\n", "`1,234` may start a fraction or separate thousands"),
        ("x.csv", "a,b,c\n1e999,2,3\n", "too large"),
        ("x.csv", "a,b,c\n", "no rows of data"),
        ("x.csv", ",a,b,c\n0,1,2,3\n", "hint: --columns"),
        ("x.json", "[[1, 2, 3],]", "trailing comma"),
        ("x.json", "// by hand\n[[1, 2, 3]]", "near `// by hand`"),
        ("x.xlsx", "PK", "hint: save it as CSV"),
    ];
    let folder = Folder::new();
    for (name, contents, cause) in table {
        folder.write(name, contents).defrost(&format!("run sums.pb -i x={name}")).refuses(&[name, cause]);
    }
}

#[test]
fn options_settle_what_a_table_leaves_open() {
    let table = [
        ("id,A,B,C\nu,1,2,3\n", "--columns c,b,a", [3., 2., 1.]),
        (",a,b,c\n0,1,2,3\n", "--columns 2..4", [1., 2., 3.]),
        ("id,a,b,c\nu,1,2,3\n", "--columns x=a..c", [1., 2., 3.]),
        ("0,1,2\n1,2,3\n", "--header yes", [1., 2., 3.]),
        ("1:2:3\n", "--delimiter :", [1., 2., 3.]),
        ("1,125;2;3\n", "--delimiter ; --decimal comma", [1.125, 2., 3.]),
        ("1\n2\n3\n", "", [1., 2., 3.]),
    ];
    let folder = Folder::new();
    for (contents, options, expected) in table {
        let ended = folder.write("x.csv", contents).defrost(&format!("run sums.pb --json -o x -i x=x.csv {options}"));
        assert_eq!(ended.json()["x"], json!([expected]), "{contents}");
    }
    folder.write("x.csv", "0,1,2\n1,2,3\n").defrost("run sums.pb -i x.csv").tells(&["line 1 is read as data"]);
    folder.write("x.csv", "c,a,b\n1,2,3\n").defrost("run sums.pb -i x.csv").tells(&["columns c, a, b in this order"]);
    folder.defrost("run sums.pb -i x.csv --columns d").refuses(&["no column `d`"]);
}

#[test]
fn a_header_says_which_column_is_for_which_input() {
    let folder = Folder::new();
    folder.write("model.onnx", onnx_difference()).write("in.csv", "name,B,a\nfirst,1,10\nsecond,2,30\n");
    assert_eq!(folder.defrost("run model.onnx --inputs in.csv --json").json()["y"], json!([9., 28.]));
    folder.write("text.pb", passing(STRING, &[-1]));
    for (name, contents) in [("x.csv", "x\none two\n\"three, four\"\n"), ("x.txt", "one two\r\nthree, four\r\n")] {
        let ended = folder.write(name, contents).defrost(&format!("run text.pb --json -i {name}"));
        assert_eq!(ended.json()["y"], json!(["one two", "three, four"]));
    }
}

#[test]
fn every_saved_format_serves_as_a_reference_and_as_an_input() {
    let folder = Folder::new();
    for ending in ["npz", "json", "csv", "tsv", "safetensors"] {
        folder.defrost(&format!("run sums.pb -i x=[[1,2,3],[0.1,0,-5]] -o x -o twice --save out.{ending}")).exits(0);
        let compare = |inputs: &str| folder.defrost(&format!("compare sums.pb {inputs} --expected out.{ending}"));
        compare(&format!("--inputs out.{ending}")).exits(0);
        compare("-i x=[[1,2,3],[0.1,0,5]]").exits(1).prints(&["FAIL twice"]);
    }
    let expected = "x[0],x[1],x[2],twice[0],twice[1],twice[2]\n1.0,2.0,3.0,2.0,6.0,12.0\n0.1,0.0,-5.0,0.2,0.2,-9.8\n";
    assert_eq!(folder.text("out.csv"), expected);
}

#[test]
fn a_safetensors_file_is_read_by_its_header() {
    let header = br#"{"x":{"dtype":"BF16","shape":[3],"data_offsets":[0,6]}}"#;
    let file = [&(header.len() as u64).to_le_bytes()[..], header, &packed(&[0x3f80u16, 0x4000, 0xc040])].concat();
    let folder = Folder::new();
    let ended = folder.write("x.safetensors", &file).defrost("run sums.pb --inputs x.safetensors -o x --json");
    assert_eq!(ended.tells(&["added the batch axis", "converted to float32"]).json()["x"], json!([[1., 2., -3.]]));
    folder.write("x.safetensors", &file[..file.len() - 1]);
    folder.defrost("run sums.pb --inputs x.safetensors").refuses(&["x.safetensors", "truncated"]);
}

#[test]
fn the_best_classes_are_listed_with_their_labels() {
    let folder = Folder::new();
    folder.write("labels.txt", utf16("ant\r\nbee\r\ncat\r\n\r\n")).write("few.txt", "bee\ncat\n");
    folder.write("labels.json", r#"{"2": ["n3", "cat"], "0": ["n1", "ant"], "1": ["n2", "bee"]}"#);
    let run = |options: &str| folder.defrost(&format!("run sums.pb -i x=[[0.25,0.5,0.25]] -o x {options}"));
    for labels in ["labels.txt", "labels.json"] {
        let expected = json!({ "x.class": [[1, 0]], "x.label": [["bee", "ant"]], "x.score": [[0.5, 0.25]] });
        assert_eq!(run(&format!("--top 2 --labels {labels} --json")).json(), expected);
    }
    assert_eq!(run("--top 1 --labels labels.txt").stdout, "x: float32 [1, 3]\n  0.5                1  bee\n");
    assert_eq!(run("--top 9 --json").json()["x.class"], json!([[1, 0, 2]]));
    run("--labels few.txt").refuses(&["few.txt has 2 labels, but `x` is float32 [1, 3]", "background"]);
}

#[test]
fn a_label_stays_text_in_a_table_and_on_a_terminal() {
    let folder = Folder::new();
    folder.write("labels.txt", "=1+1\n@SUM(A1),\"\n\u{1b}[2J\n").write("-x.csv", "3,2,1\n");
    folder.defrost("run sums.pb -i x=[[3,2,1]] -o x --labels labels.txt --save out.csv").exits(0).prints(&["\\u001b"]);
    assert!(folder.text("out.csv").contains(",'=1+1,\"'@SUM(A1),\"\"\","));
    let printed = folder.defrost("batch sums.pb -o x --labels labels.txt -- -x.csv");
    printed.exits(0).prints(&["\n'-x.csv#1,0,1,2,'=1+1,", "\\u001b"]);
}
