//! Between strings and what they encode: numbers, code points, packed values and records.

use bytes::Bytes;

use crate::builder::Value;
use crate::error::{Error, Result, bail, ensure};
use crate::graph::Fact;
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::text::{
    DecodeCsv, DecodeRaw, DecodeUnicode, EncodeUnicode, Encoding, FormatNumbers, FormatTensors, Notation, OnError,
    Padding, ParseNumbers, Rewrite,
};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["AsString"], as_string),
    rule(&["StringToNumber"], |node| node.emit(ParseNumbers(node.attr_or("out_type", DType::F32)?))),
    rule(&["StringFormat"], string_format),
    rule(&["EncodeBase64"], |node| node.emit(Rewrite::ToBase64 { pad: node.attr_or("pad", false)? })),
    rule(&["DecodeBase64"], |node| node.emit(Rewrite::FromBase64)),
    rule(&["DecodeRaw", "DecodePaddedRaw"], decode_raw),
    rule_many(&["DecodeCSV"], decode_csv),
    rule_many(&["UnicodeDecode", "UnicodeDecodeWithOffsets"], unicode_decode),
    rule(&["UnicodeEncode"], |node| node.emit(encoder(node)?)),
    rule(&["UnicodeTranscode"], unicode_transcode),
];

fn as_string(node: Node) -> Result<Value> {
    let notation = match (node.attr_or("scientific", false)?, node.attr_or("shortest", false)?) {
        (false, false) => Notation::Fixed,
        (true, false) => Notation::Scientific,
        (false, true) => Notation::General,
        (true, true) => bail!("`scientific` and `shortest` exclude each other"),
    };
    let fills = [
        ("", (Padding::SpacesBefore, "")),
        (" ", (Padding::SpacesBefore, " ")),
        ("+", (Padding::SpacesBefore, "+")),
        ("-", (Padding::SpacesAfter, "")),
        ("0", (Padding::Zeros, "")),
    ];
    let precision = node.attr_count("precision", -1)?;
    let asks_for_digits = !matches!(notation, Notation::Fixed) || precision.is_some();
    ensure!(!asks_for_digits || !node.input(0)?.dtype().is_integer(), "integers have no precision or exponent");
    let (padding, plus) = node.choice("fill", &fills)?;
    let plus = if node.input(0)?.dtype().is_unsigned() { "" } else { plus };
    let precision = precision.unwrap_or(6);
    let width = node.attr_count("width", -1)?.unwrap_or(0);
    node.emit(FormatNumbers { notation, precision, width, padding, plus })
}

fn string_format(node: Node) -> Result<Value> {
    let text = |name| node.attr_or(name, "%s".to_owned());
    let pieces = text("template")?.split(&text("placeholder")?).map(|piece| piece.to_owned().into()).collect();
    node.emit(FormatTensors { pieces, shown: node.attr_count("summarize", 3)?.unwrap_or(usize::MAX) })
}

fn decode_raw(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    let dtype = node.attr("out_type")?;
    node.declare(Fact::of_rank(dtype, x.fact().rank().map(|rank| rank + 1)));
    Ok(x.apply(DecodeRaw { dtype, big_endian: !node.attr_or("little_endian", true)?, length: node.known_optional(1)? }))
}

fn decode_csv(node: Node) -> Result<Values> {
    node.ignore("OUT_TYPE");
    let delimiter = node.attr_or("field_delim", Bytes::from(","))?;
    ensure!(delimiter.len() == 1, "the delimiter must be one byte, but it is {delimiter:?}");
    let decode = DecodeCsv {
        delimiter: delimiter[0],
        quoting: node.attr_or("use_quote_delim", true)?,
        missing: node.attr_or("na_value", Bytes::new())?,
        selected: node.attr_or("select_cols", Vec::new())?,
    };
    node.builder().emit(decode, &node.all_inputs()?)
}

fn encoding(node: Node, attribute: &str) -> Result<Encoding> {
    let name: String = node.attr(attribute)?;
    Ok(match name.to_ascii_lowercase().replace(['-', '_', ' '], "").as_str() {
        "utf8" => Encoding::Utf8,
        "utf16be" => Encoding::Utf16 { big_endian: true },
        "utf16le" => Encoding::Utf16 { big_endian: false },
        "utf32be" => Encoding::Utf32 { big_endian: true },
        "utf32le" => Encoding::Utf32 { big_endian: false },
        "ascii" | "usascii" => Encoding::UpTo(127),
        "latin1" | "iso88591" => Encoding::UpTo(255),
        _ => return Err(Error::unsupported(format_args!("the encoding {name:?} is not supported"))),
    })
}

fn on_error(node: Node) -> Result<OnError> {
    let replacement = char::from_u32(node.attr_or("replacement_char", 0xfffd_usize)? as u32);
    let replacement = replacement.ok_or_else(|| Error::invalid("the replacement is not a character"))?;
    node.choice(
        "errors",
        &[("replace", OnError::Replace(replacement)), ("ignore", OnError::Skip), ("strict", OnError::Fail)],
    )
}

fn encoder(node: Node) -> Result<EncodeUnicode> {
    Ok(EncodeUnicode { encoding: encoding(node, "output_encoding")?, on_error: on_error(node)? })
}

fn unicode_decode(node: Node) -> Result<Values> {
    let rejects_controls = node.attr_or("replace_control_characters", false)?;
    let decode =
        DecodeUnicode { encoding: encoding(node, "input_encoding")?, on_error: on_error(node)?, rejects_controls };
    let mut outputs = node.builder().emit(decode, &[node.input(0)?])?;
    outputs[0] = outputs[0].cast(node.attr_or("Tsplits", DType::I64)?);
    Ok(outputs)
}

fn unicode_transcode(node: Node) -> Result<Value> {
    let decoded = unicode_decode(node)?;
    Ok(node.builder().apply(encoder(node)?, &[decoded[1], decoded[0]]).reshape(node.input(0)?.shape()))
}
