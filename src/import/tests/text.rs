//! Strings, records and tables. The expected values are those of TensorFlow 2.22 and ONNX Runtime 1.32.

use crate::builder::Builder;
use crate::error::{ErrorKind, Result};
use crate::ops::table::{Field, TableForm, TableOp, TextLayout};
use crate::ops::text::{Replacement, Rewrite};
use crate::tensor::{DType, Tensor};
use crate::testing::{Case, assert_close, onnx, run, tensor, tensorflow};

fn words<const N: usize>(words: [&str; N]) -> Tensor {
    Tensor::from_strings(&[N], words).unwrap()
}

fn word(text: impl AsRef<[u8]>) -> Tensor {
    Tensor::from_strings(&[], [text.as_ref()]).unwrap()
}

fn texts(strings: &Tensor) -> Vec<&str> {
    strings.as_strings().unwrap().map(|text| str::from_utf8(text).unwrap()).collect()
}

#[test]
fn hashes_are_tensorflows() {
    let sample = |len: usize| (0..len).map(|index| b'a' + (len * index % 26) as u8).collect::<Vec<_>>();
    let samples = Tensor::from_strings(&[5], [0, 1, 9, 40, 128].map(sample)).unwrap();
    let buckets = |operator, count: i64| tensorflow(operator).attr("num_buckets", count);
    let table: [(Case, [i64; 5]); 3] = [
        (
            buckets("StringToHashBucket", 1 << 62),
            [105434511174508091, 2996632905371535868, 2958091792460305708, 1112452879774981325, 663941393683449478],
        ),
        (
            buckets("StringToHashBucketFast", 1 << 62),
            [1936946117179621455, 3694432073954588131, 3927764962122431665, 2703321278158892271, 2250034407470644537],
        ),
        (buckets("StringToHashBucketStrong", 1000003).attr("key", [1, -2]), [414719, 718229, 807099, 729750, 844110]),
    ];
    for (case, expected) in table {
        assert_close(&case.one([samples.clone()]).unwrap(), &tensor([5], expected));
    }
}

#[test]
fn crosses_take_one_value_from_each_column() {
    let indices = tensor([3, 2], [0i64, 0, 0, 1, 2, 0]);
    let shape = tensor([2], [3i64, 2]);
    let dense = words(["x", "y", "z", "w", "u", "v"]).reshaped(&[3, 2]).unwrap();
    let numbers = tensor([3], [5i64, -6, 1 << 40]);
    let inputs = [indices.clone(), indices, words(["a", "b", "c"]), numbers, shape.clone(), shape, dense];
    let cross = tensorflow("SparseCross").attr("N", 2).attr("num_buckets", 100).attr("hash_key", 7);
    let hashed = cross.clone().attr("hashed_output", true).many(3, inputs.clone()).unwrap();
    assert_close(&hashed[1], &tensor([10], [67i64, 69, 91, 65, 18, 13, 69, 46, 72, 72]));
    assert_close(&hashed[2], &tensor([2], [3i64, 8]));
    let joined = cross.attr("hashed_output", false).many(3, inputs).unwrap();
    assert_eq!(texts(&joined[1])[..3], ["a_X_5_X_x", "a_X_5_X_y", "a_X_-6_X_x"]);
}

#[test]
fn patterns_mean_what_they_do_in_re2() {
    let table = [
        (r"\w+", r"<\0>", "héllo", "<h>é<llo>"),
        (r"\d", "_", "1٣", "_٣"),
        (r"(a)(x)?", r"\2\1\\", "ab", r"a\b"),
        ("", "-", "aé", "-a-é-"),
        (r"[]&&~[]", "s", "a&[~]", "assss"),
        (r"{x}|a{2}", "!", "{x}aaa", "!!a"),
        (r"\Qa+b\E|\<", "Q", "<a+b", "QQ"),
        (r"\p{^Latin}", "?", "é1", "é?"),
        ("a", r"\3", "a", "a"),
        ("[--/]", "_", "a-b.c/d", "a_b_c_d"),
        ("[+--]", "_", "+,-.", "___."),
        ("[a&&b~~]", "_", "a&~c", "___c"),
        ("[[a]]", "_", "[]a]b]", "__b]"),
        (r"[\w-.]+", "_", "a-.b,", "_,"),
        ("[a-c-e]", "_", "bd-e", "_d__"),
        ("a{02}|b{,2}", "_", "a{02}aab{,2}", "_aa_"),
        (r"\Q[a\E+", "_", "[aa[", "_["),
        ("(?P<1st>a)(?ii)b", "_", "aB", "_"),
        (r"\pC", "_", "\u{378}\x01", "\u{378}_"),
        (r"[^\x{d800}-\x{dfff}]", "_", "a", "_"),
    ];
    for (pattern, rewrite, text, expected) in table {
        let replace = tensorflow("StaticRegexReplace").attr("pattern", pattern).attr("rewrite", rewrite);
        assert_eq!(texts(&replace.one([word(text)]).unwrap()), [expected], "{pattern}");
    }
    let matches = onnx("RegexFullMatch", 20).attr("pattern", "a|ab").one([words(["ab", "abc"])]).unwrap();
    assert_close(&matches, &tensor([2], [true, false]));
}

#[test]
fn a_unicode_class_may_repeat_hundreds_of_times() {
    let replacement = Replacement::new(r"\pL{2,350}", "_".into(), true).unwrap();
    let builder = Builder::new();
    let replaced = builder.constant(word("a bé")).apply(Rewrite::Replace(replacement));
    assert_eq!(texts(&run(&builder.finish(&[replaced]).unwrap(), &[], 1).unwrap()[0]), ["a _"]);
}

#[test]
fn syntax_that_only_rust_has_is_refused() {
    for pattern in ["a++", "a{1001}", "(?x)a", r"\u0041", "[a--b]", "[[:nothing:]]", r"(a)\1", "(?=a)", "[a", r"\p{"] {
        let error = onnx("RegexFullMatch", 20).attr("pattern", pattern).one([word("a")]).unwrap_err();
        assert!(error.to_string().contains("is not valid"), "{pattern}: {error}");
    }
}

#[test]
fn splitting_follows_each_operators_rules() {
    let table: [(Case, &str, &[&str]); 7] = [
        (tensorflow("StringSplitV2").attr("maxsplit", 2), "", &["a,,b", "c", ""]),
        (tensorflow("StringSplit"), ", ", &["a", "b", "c"]),
        (tensorflow("StringSplit").attr("skip_empty", false), ", ", &["", "a", "", "b", "c", ""]),
        (tensorflow("StringSplitV2"), ",,", &[" a", "b c "]),
        (tensorflow("StringSplitV2"), "", &["a,,b", "c"]),
        (tensorflow("StringSplitV2").attr("maxsplit", 1), "", &["a,,b", "c "]),
        (tensorflow("StringSplitV2").attr("maxsplit", 0), ",", &[" a,,b c "]),
    ];
    for (case, separator, expected) in table {
        assert_eq!(texts(&case.many(3, [words([" a,,b c "]), word(separator)]).unwrap()[1]), expected);
    }
}

#[test]
fn the_tokenizer_takes_the_longest_match() {
    let tokenizer = onnx("com.microsoft.Tokenizer", 1).attr("mark", true).attr("mincharnum", 2).attr("pad_value", "#");
    let tokens = tokenizer.attr("tokenexp", "[a-z]|[a-z]+").one([words(["ab c def", ""])]).unwrap();
    assert_eq!(texts(&tokens), ["\x02", "ab", "def", "\x03", "\x02", "\x03", "#", "#"]);
}

#[test]
fn weights_belong_to_ngrams_and_not_to_columns() {
    let pool = onnx("TfIdfVectorizer", 9).attr("pool_int64s", [1, 1, 2]).attr("ngram_counts", [0, 1]);
    let lengths = pool.attr("min_gram_length", 1).attr("max_gram_length", 2).attr("max_skip_count", 1);
    let case = lengths.attr("mode", "TFIDF").attr("ngram_indexes", [1, 0]).attr("weights", [0.5, 10.0]);
    assert_close(&case.one([tensor([4], [1, 1, 2, 1])]).unwrap(), &tensor([2], [20f32, 1.5]));
}

#[test]
fn ngrams_are_padded_and_keep_short_rows() {
    let pads = tensorflow("StringNGrams").attr("left_pad", "_").attr("right_pad", "_").attr("pad_width", 1);
    let ngrams = pads.attr("separator", "|").attr("ngram_widths", [5]).attr("preserve_short_sequences", true);
    let outputs = ngrams.many(2, [words(["a", "b", "c", "d", "e"]), tensor([4], [0i64, 4, 5, 5])]).unwrap();
    assert_eq!(texts(&outputs[0]), ["_|a|b|c|d", "a|b|c|d|_", "_|e|_"]);
    assert_close(&outputs[1], &tensor([4], [0i64, 2, 3, 3]));
}

#[test]
fn numbers_are_written_as_printf_does() {
    let numbers = tensor([5], [-0.0, -1234567.891, 1e-5, 999999.7, f64::NAN]);
    let table = [
        (tensorflow("AsString").attr("shortest", true), ["-0", "-1.23457e+06", "1e-05", "1e+06", "nan"]),
        (
            tensorflow("AsString").attr("width", 12).attr("fill", "0"),
            ["-0000.000000", "-1234567.891000", "00000.000010", "999999.700000", "         nan"],
        ),
    ];
    for (case, expected) in table {
        assert_eq!(texts(&case.one([numbers.clone()]).unwrap()), expected);
    }
    let cube = tensor([2, 3, 4], (0..24).collect::<Vec<i32>>());
    let summary = tensorflow("StringFormat").attr("summarize", 1).one([cube]).unwrap();
    assert_eq!(texts(&summary), ["[[[0 ... 3]\n  ...\n  [8 ... 11]]\n\n [[12 ... 15]\n  ...\n  [20 ... 23]]]"]);
    let nothing = tensorflow("StringFormat").attr("summarize", 0).one([tensor([3], [1, 2, 3])]).unwrap();
    assert_eq!(texts(&nothing), ["[ ...]"]);
}

#[test]
fn broken_utf8_is_replaced_piece_by_piece() {
    let decode = tensorflow("UnicodeDecodeWithOffsets").attr("input_encoding", "UTF-8").attr("replacement_char", 63);
    let outputs = decode.many(3, [word(b"\xffx\xe2\x82y\xed\xa0\x80\xc3\xa9")]).unwrap();
    assert_close(&outputs[1], &tensor([8], [63, 120, 63, 121, 63, 63, 63, 233]));
    assert_close(&outputs[2], &tensor([8], [0i64, 1, 2, 4, 5, 6, 7, 8]));
}

#[test]
fn csv_fields_fall_back_on_defaults() {
    let inputs = [words([r#"1,"a,""b""#, "NA,"]), tensor([1], [9]), words(["d"])];
    let columns = tensorflow("DecodeCSV").attr("na_value", "NA").many(2, inputs).unwrap();
    assert_close(&columns[0], &tensor([2], [1, 9]));
    assert_eq!(texts(&columns[1]), ["a,\"b", "d"]);
}

/// An `Example` whose feature `a` holds the integers 1 and 2.
const EXAMPLE: &[u8] = b"\n\r\n\x0b\n\x01a\x12\x06\x1a\x04\n\x02\x01\x02";

fn parse_dense(records: [&[u8]; 2], size: i64, default: Tensor) -> Result<Tensor> {
    let parse = tensorflow("ParseExampleV2").attr("Tdense", [DType::I64]).attr("dense_shapes", [[size]]);
    parse.one([Tensor::from_strings(&[2], records)?, words([]), words([]), words(["a"]), words([]), default])
}

#[test]
fn examples_fill_missing_features() {
    let fixed = parse_dense([EXAMPLE, b""], 2, tensor([2], [8i64, 9])).unwrap();
    assert_close(&fixed, &tensor([2, 2], [1i64, 2, 8, 9]));
    let padded = parse_dense([b"", EXAMPLE], -1, Tensor::scalar(7i64)).unwrap();
    assert_close(&padded, &tensor([2, 2], [7i64, 7, 1, 2]));
}

#[test]
fn bad_text_is_an_error_with_its_cause() {
    let none = || tensor::<i64>([0], []);
    let table = [
        (parse_dense([EXAMPLE, b""], 2, none()), "record 1 lacks it"),
        (parse_dense([EXAMPLE, EXAMPLE], 3, none()), "has 2 values"),
        (parse_dense([EXAMPLE, b"\xff"], 2, none()), "record 1 is no Example"),
        (tensorflow("StringToNumber").one([word("1x")]), "\"1x\" is not a number"),
        (tensorflow("Substr").one([word("ab"), Tensor::scalar(3), Tensor::scalar(1)]), "position 3 is outside"),
        (tensorflow("StaticRegexFullMatch").attr("pattern", "a)(b").one([word("ab")]), "is not valid"),
        (tensorflow("DecodeRaw").attr("out_type", DType::U8).one([words(["a", "bc"])]), "the same length"),
        (tensorflow("StringToHashBucketFast").attr("num_buckets", 0).one([word("a")]), "0 buckets"),
    ];
    for (result, cause) in table {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    let wide = tensorflow("AsString").attr("width", 1 << 40).one([Tensor::scalar(1)]);
    assert_eq!(wide.unwrap_err().kind(), ErrorKind::Limit);
}

/// Declares a table from strings to integers, takes the steps, and looks up "a", "b" and "c".
fn look_up(is_mutable: bool, steps: Vec<(TableOp, Vec<Tensor>)>) -> Result<Vec<i64>> {
    let form = TableForm { keys: DType::String, values: DType::I64, value_shape: vec![], is_mutable };
    let declare = (TableOp::Declare { form, fresh: false }, vec![]);
    let find = (TableOp::Find, vec![words(["a", "b", "c"]), Tensor::scalar(-1i64)]);
    let builder = Builder::new();
    let mut results = None;
    for (op, operands) in [declare].into_iter().chain(steps).chain([find]) {
        let inputs: Vec<_> = [word("table")].into_iter().chain(operands).map(|one| builder.constant(one)).collect();
        results = builder.emit(op, &inputs)?.pop();
    }
    run(&builder.finish(results.as_slice())?, &[], 1)?[0].ints()
}

#[test]
fn tables_hold_what_they_were_given() {
    let entries = |op, keys| (op, vec![words(keys), tensor([2], [5i64, 6])]);
    let text = |key, value, contents| {
        (TableOp::ImportText(TextLayout { key, value, delimiter: b',', lines: None, offset: 2 }), vec![word(contents)])
    };
    let removal = (TableOp::Remove, vec![words(["a"])]);
    let table = [
        (false, vec![entries(TableOp::Import, ["c", "a"])], Ok([6, -1, 5])),
        (false, vec![text(Field::WholeLine, Field::LineNumber, "b\r\na\n")], Ok([3, 2, -1])),
        (false, vec![text(Field::Column(1), Field::Column(0), "7,c")], Ok([-1, -1, 7])),
        (true, vec![], Ok([-1; 3])),
        (true, vec![entries(TableOp::Insert, ["a", "b"]), removal], Ok([-1, 6, -1])),
        (false, vec![], Err("never initialised")),
        (false, vec![entries(TableOp::Import, ["a", "a"])], Err("another value")),
        (false, vec![entries(TableOp::Insert, ["a", "b"])], Err("not mutable")),
        (false, vec![text(Field::Column(1), Field::Column(0), "7")], Err("has no column 1")),
    ];
    for (is_mutable, steps, expected) in table {
        match (look_up(is_mutable, steps), expected) {
            (Ok(found), Ok(expected)) => assert_eq!(found, expected),
            (Err(error), Err(cause)) => assert!(error.to_string().contains(cause), "{error}"),
            (found, _) => panic!("expected {expected:?}, but found {found:?}"),
        }
    }
}

#[test]
fn the_offset_of_a_text_file_reaches_its_int32_columns() {
    let builder = Builder::new();
    let [table, contents, key, missing] =
        [word("table"), word("a,5"), word("a"), Tensor::scalar(0)].map(|one| builder.constant(one));
    let form = TableForm { keys: DType::String, values: DType::I32, value_shape: vec![], is_mutable: false };
    let layout =
        TextLayout { key: Field::Column(0), value: Field::Column(1), delimiter: b',', lines: None, offset: 100 };
    builder.emit(TableOp::Declare { form, fresh: false }, &[table]).unwrap();
    builder.emit(TableOp::ImportText(layout), &[table, contents]).unwrap();
    let found = builder.emit(TableOp::Find, &[table, key, missing]).unwrap();
    assert_eq!(run(&builder.finish(&found).unwrap(), &[], 1).unwrap(), [Tensor::scalar(105)]);
}

#[test]
fn a_dense_table_restores_only_the_buckets_that_hold_an_entry() {
    let after_restoring = |op: TableOp, operands: Vec<Tensor>| {
        let builder = Builder::new();
        let markers = [builder.constant(Tensor::scalar(-1i64)), builder.constant(Tensor::scalar(-2i64))];
        let dense = tensorflow("MutableDenseHashTableV2").attr("key_dtype", DType::I64).attr("value_dtype", DType::I32);
        let table = dense.attr("value_shape", [2]).import(&builder, &markers)?[0];
        let keys = builder.constant(tensor([4, 1], [-1i64, 7, -2, -1]));
        let values = builder.constant(tensor([4, 2], [0, 0, 1, 2, 3, 4, 0, 0]));
        builder.emit(TableOp::Import, &[table, keys, values])?;
        let mut inputs = vec![table];
        inputs.extend(operands.into_iter().map(|operand| builder.constant(operand)));
        run(&builder.finish(&builder.emit(op, &inputs)?)?, &[], 1)
    };
    assert_eq!(after_restoring(TableOp::Size, vec![]).unwrap(), [Tensor::scalar(1i64)]);
    let find = |keys: [i64; 2]| after_restoring(TableOp::Find, vec![tensor([2], keys), tensor([2], [9, 9])]);
    assert_eq!(find([7, 8]).unwrap(), [tensor([2, 2], [1, 2, 9, 9])]);
    assert!(find([7, -2]).unwrap_err().to_string().contains("deleted key"));
    let exported = after_restoring(TableOp::Export(DType::I64, DType::I32), vec![]);
    assert_eq!(exported.unwrap(), [tensor([1, 1], [7i64]), tensor([1, 2], [1, 2])]);
}
