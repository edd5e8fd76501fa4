//! CSV, JSON and safetensors files, and rankings of classes.

use serde_json::{Value, json};

use super::Folder;
use super::files::*;
use crate::models::*;

fn utf16(text: &str) -> Vec<u8> {
    packed(&format!("\u{feff}{text}").encode_utf16().collect::<Vec<_>>())
}

#[test]
fn tables_as_people_save_them_give_the_same_tensor() {
    let table: &[(&str, &[u8])] = &[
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
        ("padded-title.csv", b"Measurements;;\n;;\na;b;c\n1,5;2;-3\n;;\n4;5,25;6\n;;\n"),
        ("hint.csv", b"sep=;\na;b;c\n1.5;2;-3\n4;5.25;6\n"),
        ("blanks.csv", b"\n1.5, 2, -3\n\n4, 5.25, 6\n\n\n"),
        ("empty-columns.csv", b",a,b,,c,\n,1.5,2,,-3,\n,4,5.25,,6,\n"),
        ("numpy.txt", b"# a b c\n1.5e+00 2.0e+00 -3.0e+00\n4.0e+00 5.25e+00 6.0e+00\n"),
        ("remarks.csv", b"# Exported today\n# by us, twice\n# a,b,c\n1.5,2,-3\n4,5.25,6\n"),
        ("details.csv", b"Exported,2024-01-31\nGroup,,\na,b,c\n1.5,2,-3\n4,5.25,6\n"),
        ("title-alone.csv", b"Measurements\n1.5,2,-3\n4,5.25,6\n"),
        ("line-ends.csv", b"a,b,c\r\r\n1.5,2,-3\r4,5.25,6\n"),
        ("spaced-quotes.csv", b"\"a\", \"b, c\", \"d\"\n\"1.5\", \"2\" , \" -3\"\n\"\",\"\",\"\"\n4,5.25,6\n"),
        ("bars.csv", b"1,5|2|-3\n4|5,25|6\n"),
        ("indexed.csv", b"X[2],id,X[0],X[1]\n-3,7,1.5,2\n6,8,4,5.25\n"),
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
        ("x.csv", "a,b,c\nkg,m,s\n1,2,3\n", "hint: if this row holds units, add --start-line 3"),
        ("x.csv", "NA,NA,NA\n1,2,3\n", "line 1: column 1: `NA` is not a number"),
        ("x.csv", "void,void,void\n1,2,3\n", "hint: add --header"),
        ("x.csv", "0,1,2\n5,3,4\n", "hint: add --header"),
        ("x.csv", "400,410,420\n0.1,0.2,0.3\n0.4,0.5,0.6\n", "hint: add --header"),
        ("x.csv", "X,2,3\n4,5,6\n", "hint: add --header"),
        ("x.csv", "a,b\n1,2,3\n4,5,6\n", "the header in line 1 has fewer cells"),
        ("x.csv", "value\n1,5\n2,5\n3,5\n", "--decimal comma"),
        ("x.csv", ",a,b\n0,1,2\n1,3,4\n", "column 1 has no name"),
        ("x.csv", "1,2,3\n\"4,5,6\n7,8,9\n", "line 2: the quote that opens column 1 is not closed"),
        ("x.csv", "1\0,\x002\0,\x003\0", "--encoding utf-16le"),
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
        ("a,b,c\nkg,m,s\n1,2,3\n", "--start-line 3 --columns c,b,a", [3., 2., 1.]),
        ("a,b,c\nfirst,1,2,3\n", "--columns 2..4", [1., 2., 3.]),
        ("sample,400,410,420\nu,1,2,3\n", "--columns 400..420", [1., 2., 3.]),
        ("value\n1,5\n2,5\n3,5\n", "--decimal comma", [1.5, 2.5, 3.5]),
        ("1\0,\x002\0,\x003\0", "--encoding utf-16le", [1., 2., 3.]),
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
    folder.defrost("run sums.pb -i x.csv --columns b..c").refuses(&["`b` comes after `c`"]);
    folder.write("x.csv", "a,b,a\n1,2,3\n").defrost("run sums.pb -i x.csv --columns a,b,3").refuses(&["both named"]);
}

#[test]
fn a_reference_follows_the_flags_only_if_it_needs_them() {
    let folder = Folder::new();
    folder.write("x.csv", "0,1,2\n5,3,4\n").write("bare.csv", "10,16,24\n").write("headed.csv", "0,1,2\n10,16,24\n");
    for reference in ["bare.csv", "twice=bare.csv", "headed.csv", "twice=headed.csv"] {
        folder.defrost(&format!("compare sums.pb -i x.csv --header yes --expected {reference}")).exits(0);
    }
    folder.defrost("compare sums.pb -i x=[[5,3,4]] --expected headed.csv").refuses(&["--header"]);
    folder.write("y.csv", "NA,NA,NA\n10,16,24\n");
    folder.defrost("compare sums.pb -i x=[[5,3,4]] --expected y.csv").refuses(&["`NA` is not a number"]);
}

/// Scores a file with a model that passes its input on, and gives the numbers and the results of the scored rows.
fn scored(folder: &Folder, arguments: &str, status: i32) -> (Vec<u64>, Value) {
    let ended = folder.defrost(&format!("batch {arguments} --json"));
    let results: Vec<Value> =
        ended.exits(status).stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let number = |result: &Value| result["item"].as_str().unwrap().split_once('#').unwrap().1.parse().unwrap();
    (results.iter().map(number).collect(), results.iter().map(|result| result["y"].clone()).collect())
}

fn with_passing_models() -> Folder {
    let folder = Folder::new();
    folder.write("text.pb", passing(STRING, &[-1])).write("numbers.pb", passing(FLOAT, &[-1, 3]));
    folder
}

#[test]
fn a_stray_quote_costs_only_its_own_row() {
    let folder = with_passing_models();
    // The last two are a pair by the rules of CSV, but what they enclose are whole rows.
    let table = [
        (&[(3, "\"open")][..], &[3][..]),
        (&[(1000, "\"open")], &[1000]),
        (&[(3, "\"open"), (500, "\"open too"), (700, "\"sound, this\"")], &[3, 500]),
        (&[(150, "\"Hello\" she said")], &[150]),
        (&[(3, "\"open"), (500, "5 inch\"")], &[3]),
    ];
    for (strays, failed) in table {
        let text = |row| strays.iter().find(|(own, _)| *own == row).map_or("plain", |(_, text)| text);
        let rows: String = (1..=1000).map(|row| format!("{row},{}\n", text(row))).collect();
        folder.write("in.csv", format!("id,x\n{rows}"));
        let expected: Vec<u64> = (1..=1000).filter(|row| !failed.contains(row)).collect();
        assert_eq!(scored(&folder, "text.pb in.csv", 2).0, expected, "{strays:?}");
        folder
            .defrost("run text.pb -i in.csv")
            .refuses(&[&format!("line {}: the quote", failed[0] + 1), "--quotes no"]);
        assert_eq!(scored(&folder, "text.pb in.csv --quotes no", if strays.len() == 3 { 2 } else { 0 }).0[2], 3);
    }
    assert_eq!(scored(&folder, "text.pb in.csv --quotes yes", 0).0.len(), 503);
}

#[test]
fn a_row_is_scored_or_reported() {
    let table: &[(&str, &str, &[u64])] = &[
        ("NA,NA,NA\nn/a,?,null\n1,2,3\n", "", &[3]),
        ("a,b,c\nNA,NA,NA\noops,bad,worse\n1,2,3\n", "", &[3]),
        ("NA,,\n1,2,3\n4,5,6\n", "", &[2, 3]),
        ("1,2,3\n\u{feff}\"4,5,6\n7,8,9\n", "", &[1, 3]),
        ("id,a,b,c\nu,,,\nv,NA,NA,NA\nw,1,2,3\n", "--keep id", &[3]),
        ("s1,,,\ns2,1,2,3\ns3,4,5,6\n", "--keep 1 --header no", &[2, 3]),
        ("s1,NA,NA,NA\ns2,1,2,3\n", "--keep 1", &[2]),
        ("id,a,b,c,d\n1,1,2,3,4\n2,2,3,4\n3,1,2,3,4\n", "--columns a..c", &[1, 3]),
        ("a,b,c,note\n1,2,3,\n1,2,5,3,\n1,2,3,fine\n", "--columns a..c", &[1, 3]),
    ];
    let folder = with_passing_models();
    for (contents, options, numbers) in table {
        folder.write("in.csv", contents);
        assert_eq!(scored(&folder, &format!("numbers.pb in.csv {options}"), 2).0, *numbers, "{contents}");
    }
    folder.write("in.csv", ["x\né\nü\n".as_bytes(), b"\xff\nlast\n"].concat());
    assert_eq!(scored(&folder, "text.pb in.csv", 2), (vec![1, 2, 4], json!(["é", "ü", "last"])));
    folder.write("one.pb", passing(FLOAT, &[-1])).write("in.csv", "x\n1\n\"\"\n3\n");
    assert_eq!(scored(&folder, "one.pb in.csv", 2).0, [1, 3]);
}

#[test]
fn one_column_with_decimal_commas_is_not_taken_for_two() {
    let folder = Folder::new();
    folder.write("one.pb", passing(FLOAT, &[-1])).write("in.csv", "1,5\n2,25\n");
    folder.defrost("batch one.pb in.csv").refuses(&["--delimiter , or --decimal comma"]);
    assert_eq!(scored(&folder, "one.pb in.csv --decimal comma", 0).1, json!([1.5, 2.25]));
    assert_eq!(scored(&folder, "one.pb in.csv --delimiter ,", 0).1, json!([[1., 5.], [2., 25.]]));
}

#[test]
fn a_first_row_that_may_be_a_header_is_settled_by_the_user() {
    let table = [
        ("numbers.pb", "X,1,2,3\nY,4,5,6\n", "--keep 1"),
        ("numbers.pb", "sample,400,410,420\ns1,1,2,3\n", "--keep 1"),
        ("numbers.pb", "sample,400.5,410.5,420.5\n7,1,2,3\n", "--columns 2..4"),
        ("numbers.pb", ",2021,2022,2023\nu,1,2,3\n", "--columns 2..4"),
        ("text.pb", "X\nY\n", ""),
        ("text.pb", "id,review\n1,good\n", "--columns 2"),
    ];
    let folder = with_passing_models();
    for (model, contents, options) in table {
        folder.write("in.csv", contents);
        let job = format!("{model} in.csv {options}");
        folder.defrost(&format!("batch {job}")).refuses(&["line 1", "hint: add --header yes or --header no"]);
        assert_eq!(scored(&folder, &format!("{job} --header no"), 0).0, [1, 2], "{contents}");
        assert_eq!(scored(&folder, &format!("{job} --header yes"), 0).0, [1], "{contents}");
    }
    for contents in ["s1,1,2,3\ns2,4,5,6\n", "ann,0.5,0.1,0.7\nbob,4,5,6\n"] {
        assert_eq!(scored(folder.write("in.csv", contents), "numbers.pb in.csv --keep 1", 0).0, [1, 2]);
    }
}

#[test]
fn a_header_that_lacks_a_name_shifts_no_column() {
    let folder = with_passing_models();
    for options in ["--columns a..c", "--columns a..c --header yes", "--keep 1"] {
        folder.write("in.csv", "a,b,c\n1,10,20,30\n2,40,50,60\n");
        folder.defrost(&format!("batch numbers.pb in.csv {options}")).refuses(&["fewer cells", "--columns"]);
    }
    folder.write("in.csv", "\"x\",\"n\"\n\"1\",\"good\",5\n\"2\",\"bad\",6\n");
    folder.defrost("run text.pb -i in.csv").refuses(&["fewer cells"]);
    assert_eq!(scored(&folder, "text.pb in.csv --columns 2", 0).1, json!(["good", "bad"]));
}

#[test]
fn a_text_reaches_the_model_as_it_was_written() {
    let table: &[(&str, &str, &str, &[&str])] = &[
        ("in.csv", "x\nred; green\nblue; black\n", "", &["red; green", "blue; black"]),
        ("in.csv", "x\na|b\tc\nd|e\tf\n", "", &["a|b\tc", "d|e\tf"]),
        ("in.csv", "red; green\nblue; black\n", "--delimiter none", &["red; green", "blue; black"]),
        ("in.csv", "red; green\nblue\nblack\n", "", &["red; green", "blue", "black"]),
        ("in.tsv", "red, green\nblue, black\n", "", &["red, green", "blue, black"]),
        ("in.csv", "id;x\n1;red, green\n2;blue, black\n", "", &["red, green", "blue, black"]),
        ("in.csv", "Details,,Values\nid,x,stars\n1,good,5\n", "", &["good"]),
        ("in.csv", "Reviews, all\n\nID;X\n1;good\n", "", &["good"]),
        (
            "in.csv",
            "x\n\" US \"\n\"\"\n\" \"\n\"a\r\n\"\"b\"\n5\" disk\n",
            "",
            &[" US ", "", " ", "a\r\n\"b", "5\" disk"],
        ),
        ("in.csv", "x,n\n\"\",\"\"\n,2\n NA ,3\n", "", &["", "", "NA"]),
        ("in.tsv", "x\tn\n\"Hi\" she said\t1\n", "--quotes no", &["\"Hi\" she said"]),
        ("in.txt", "x\r\n  indented \r\n\"quoted\0\"; a\tb\r\n", "", &["x", "  indented ", "\"quoted\0\"; a\tb"]),
    ];
    let folder = with_passing_models();
    for (name, contents, options, texts) in table {
        folder.write(name, contents);
        assert_eq!(scored(&folder, &format!("text.pb {name} {options}"), 0).1, json!(texts), "{contents}");
        let ended = folder.defrost(&format!("run text.pb -i {name} {options} --json --save y.csv"));
        assert_eq!(ended.json()["y"], json!(texts), "{contents}");
        folder.defrost(&format!("compare text.pb -i {name} {options} --expected y.csv")).exits(0);
    }
    for contents in
        ["red; green\nblue; black\n", "a|b\nc|d\n", "x\nred, green\nblue, black\n", "a, b\nc\nd, e\n", "a, b\nc, d\n"]
    {
        folder.write("in.csv", contents).defrost("batch text.pb in.csv").refuses(&["--delimiter none"]);
    }
    folder.write("in.csv", "Reviews\n\nx\ngood\n").defrost("batch text.pb in.csv").refuses(&["--start-line 4"]);
    assert_eq!(scored(&folder, "text.pb in.csv --start-line 4", 0), (vec![1], json!(["good"])));
}

#[test]
fn empty_rows_keep_their_numbers() {
    let table = [
        ("numbers.pb", "in.csv", "Title\n\na,b,c\n1,2,3\n\n,,\n4,5,6\n\n"),
        ("numbers.pb", "in.csv", "1;2;3\r\r\n \r\r\n;;\r\r\n4;5;6"),
        ("numbers.pb", "in.csv", "1,2,3\n\u{feff}\n\n\u{feff}\"4\",5,6\n\u{feff}\n"),
        ("numbers.pb", "in.jsonl", "[1,2,3]\n\n  \r\n[4,5,6]\n"),
        ("text.pb", "in.csv", "x\n\"one\ntwo\"\n\n\nthree\n"),
        ("text.pb", "in.txt", "one\r\r\rtwo"),
    ];
    let folder = with_passing_models();
    for (model, name, contents) in table {
        assert_eq!(scored(folder.write(name, contents), &format!("{model} {name}"), 0).0, [1, 4], "{contents}");
    }
}

#[test]
fn an_apostrophe_is_announced_and_can_be_left_out() {
    let folder = with_passing_models();
    folder.write("in.csv", "id,x\n-a7,=1\n\" b \",\"two\nlines\"\n");
    let ended = folder.defrost("batch text.pb in.csv --keep id");
    ended.prints(&["in.csv#1,'-a7,'=1\n"]).tells(&["`-a7`", "apostrophe", "--verbatim", "line breaks"]);
    let ended = folder.defrost("batch text.pb in.csv --keep id --verbatim");
    assert_eq!(ended.stdout, "item,id,y\nin.csv#1,-a7,=1\n\"in.csv#2\",\" b \",\"two\nlines\"\n");
    assert!(!ended.stderr.contains("apostrophe"));
    folder.defrost("run text.pb -i in.csv --save y.csv").tells(&["`=1`", "--verbatim"]);
    folder.defrost("run text.pb -i in.csv --save y.csv --verbatim").exits(0);
    assert_eq!(folder.text("y.csv"), "y\n=1\n\"two\nlines\"\n");
    folder.defrost(r#"run numbers.pb -i x=[[-1,"-Infinity",0]] --save y.csv"#).exits(0);
    assert!(folder.text("y.csv").ends_with("\n-1.0,-Infinity,0.0\n"));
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
