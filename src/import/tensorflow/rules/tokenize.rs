//! The operators of tensorflow-text.

use bytes::Bytes;

use super::ragged::checked_splits;
use crate::builder::Value;
use crate::error::{Error, Result, ensure};
use crate::graph::Fact;
use crate::import::common::not_negative;
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::Position;
use crate::ops::tokenize::{
    Detokenize, FastNormalize, FastWordPiece, Form, Marks, NormalizeUnicode, ScriptCodes, SentencePiece,
    SentencePieceCodec, ShareRoundRobin, SourceOffsets, SplitAtPattern, SplitAtSpaces, SplitCodePoints, Tokenize,
    Tokenizer, WordPiece,
};
use crate::tensor::{DType, Tensor};

pub(super) const RULES: &[Rule] = &[
    rule(&["UnicodeScript"], |node| node.emit(ScriptCodes)),
    rule(&["CaseFoldUTF8"], |node| node.emit(NormalizeUnicode { form: Form::Folded, gives_edits: false })),
    rule_many(&["NormalizeUTF8"], |node| normalize(node, false)),
    rule_many(&["NormalizeUTF8WithOffsetsMap"], |node| normalize(node, true)),
    rule(&["FindSourceOffsets"], |node| node.emit(SourceOffsets)),
    rule_many(&["FastBertNormalize"], fast_normalize),
    rule_many(&["RegexSplitWithOffsets"], regex_split),
    rule_many(&["TFText>WhitespaceTokenizeWithOffsetsV2"], whitespace_split),
    rule_many(&["WhitespaceTokenizeWithOffsets"], |node| split_code_points(node, SplitCodePoints::AtSpaces)),
    rule_many(&["UnicodeScriptTokenizeWithOffsets"], script_split),
    rule_many(&["WordpieceTokenizeWithOffsets"], wordpiece),
    rule_many(&["FastWordpieceTokenizeWithOffsets"], fast_wordpiece),
    rule(&["TFText>FastWordpieceDetokenize"], fast_wordpiece_detokenize),
    rule(&["SentencepieceOp"], sentencepiece_handle),
    rule_many(&["SentencepieceTokenizeOp", "SentencepieceTokenizeWithOffsetsOp"], sentencepiece),
    rule(&["SentencepieceDetokenizeOp"], sentencepiece_detokenize),
    rule(&["SentencepieceVocabSizeOp"], sentencepiece_size),
    rule(&["SentencepieceIdToStringOp"], sentencepiece_texts),
    rule(&["SentencepieceStringToIdOp"], sentencepiece_ids),
    rule_many(&["TFText>RoundRobinTrim"], round_robin_trim),
    rule_many(&["TFText>RoundRobinGenerateMasks"], round_robin_masks),
];

/// What every tokenizer gives. The operators differ in which of these they have, and in their order.
struct Tokens<'a> {
    texts: Value<'a>,
    ids: Value<'a>,
    starts: Value<'a>,
    ends: Value<'a>,
    splits: Value<'a>,
}

impl<'a> Tokens<'a> {
    fn from_outputs(outputs: &[Value<'a>]) -> Self {
        Self { texts: outputs[0], ids: outputs[1], starts: outputs[2], ends: outputs[3], splits: outputs[4] }
    }

    fn of(strings: Value<'a>, tokenizer: impl Tokenizer + 'static) -> Result<Self> {
        Ok(Self::from_outputs(&strings.builder().emit(Tokenize(Box::new(tokenizer)), &[strings])?))
    }
}

fn declare_vectors(node: Node, dtypes: &[DType]) {
    for &dtype in dtypes {
        node.declare(Fact::of_rank(dtype, 1));
    }
}

/// An input that holds a tokenizer's model as a vector of `uint8`.
fn model_bytes(node: Node, index: usize) -> Result<Bytes> {
    Ok(Bytes::copy_from_slice(node.input(index)?.known_value()?.expect(DType::U8)?.bytes()))
}

fn normalize(node: Node, gives_edits: bool) -> Result<Values> {
    let forms = [("NFC", Form::Nfc), ("NFD", Form::Nfd), ("NFKC", Form::Nfkc), ("NFKD", Form::Nfkd)];
    let form = node.required_choice("normalization_form", &forms)?;
    node.builder().emit(NormalizeUnicode { form, gives_edits }, &[node.input(0)?])
}

fn fast_normalize(node: Node) -> Result<Values> {
    declare_vectors(node, &[DType::String, DType::I64, DType::I64]);
    let normalize = FastNormalize::new(model_bytes(node, 1)?, node.attr_or("get_offsets", false)?)?;
    node.builder().emit(normalize, &[node.input(0)?])
}

fn regex_split(node: Node) -> Result<Values> {
    declare_vectors(node, &[DType::String, DType::I64, DType::I64, DType::I64]);
    let splitter = SplitAtPattern::new(&node.known::<String>(1)?, &node.known::<String>(2)?)?;
    let tokens = Tokens::of(node.input(0)?, splitter)?;
    Ok(vec![tokens.texts, tokens.starts, tokens.ends, tokens.splits])
}

fn whitespace_split(node: Node) -> Result<Values> {
    declare_vectors(node, &[DType::String, DType::I64, DType::I32, DType::I32]);
    let tokens = Tokens::of(node.input(0)?, SplitAtSpaces(node.known(1)?))?;
    Ok(vec![tokens.texts, tokens.splits, tokens.starts.cast(DType::I32), tokens.ends.cast(DType::I32)])
}

fn split_code_points(node: Node, split: SplitCodePoints) -> Result<Values> {
    let [points, splits] = node.inputs()?;
    let parts = node.builder().emit(split, &[points, splits])?;
    Ok(vec![parts[0], parts[1].cast(splits.dtype()), parts[2], parts[3], parts[4].cast(splits.dtype())])
}

fn script_split(node: Node) -> Result<Values> {
    split_code_points(node, SplitCodePoints::ByScript { keeps_spaces: node.attr_or("keep_whitespace", false)? })
}

fn wordpiece(node: Node) -> Result<Values> {
    let unknown = node.attr("unknown_token")?;
    let wordpiece = WordPiece {
        continuation: node.attr("suffix_indicator")?,
        unknown: node.attr::<bool>("use_unknown_token")?.then_some(unknown),
        most_word_bytes: node.attr("max_bytes_per_word")?,
        most_piece_characters: node
            .attr_count("max_chars_per_token", 0)?
            .filter(|&most| most > 0)
            .unwrap_or(usize::MAX),
        isolates_unknown: node.attr_or("split_unknown_characters", false)?,
    };
    let tokens = Tokens::from_outputs(&node.builder().emit(wordpiece, &node.all_inputs()?)?);
    let gives_splits = node.choice("output_row_partition_type", &[("row_lengths", false), ("row_splits", true)])?;
    let rows = if gives_splits { tokens.splits } else { tokens.splits.row_lengths() };
    Ok(vec![tokens.texts, rows, tokens.starts, tokens.ends])
}

fn fast_wordpiece(node: Node) -> Result<Values> {
    declare_vectors(node, &[DType::String, DType::I64, DType::I64, DType::I64, DType::I64]);
    let tokens = Tokens::of(node.input(0)?, FastWordPiece::new(model_bytes(node, 1)?)?)?;
    Ok(vec![tokens.texts, tokens.ids, tokens.splits, tokens.starts, tokens.ends])
}

fn fast_wordpiece_detokenize(node: Node) -> Result<Value> {
    declare_vectors(node, &[DType::String]);
    let model = FastWordPiece::new(model_bytes(node, 2)?)?;
    Ok(node.builder().apply(Detokenize(Box::new(model)), &node.inputs::<2>()?))
}

/// The resource never changes, so its handle is the model itself.
fn sentencepiece_handle(node: Node) -> Result<Value> {
    node.ignore("container|shared_name|use_node_name_sharing");
    Ok(node.constant(Tensor::from_shared_strings(&[], vec![node.attr("model")?])?))
}

fn sentencepiece_model(node: Node) -> Result<SentencePiece> {
    SentencePiece::new(node.known(0)?)
}

/// The model with the options in the three inputs from `first` on.
fn sentencepiece_codec(node: Node, first: usize) -> Result<SentencePieceCodec> {
    let marks =
        Marks { adds_start: node.known(first)?, adds_end: node.known(first + 1)?, reverses: node.known(first + 2)? };
    sentencepiece_model(node)?.with_marks(marks)
}

fn sentencepiece(node: Node) -> Result<Values> {
    let dtype = node.attr_or("out_type", DType::I32)?;
    let splits_type = node.attr_or("Tsplits", DType::I64)?;
    declare_vectors(node, &[dtype, splits_type, DType::I64, DType::I64]);
    if node.attr_or("return_nbest", false)? {
        return Err(Error::unsupported("the n best tokenizations (`return_nbest`) are not supported"));
    }
    if node.known::<Vec<i64>>(2)?.iter().any(|size| !(0..=1).contains(size)) {
        return Err(Error::unsupported("sampled tokenization, which is for training, is not supported")
            .with_hint("export the model with `nbest_size=0`"));
    }
    let tokens = Tokens::of(node.input(1)?, sentencepiece_codec(node, 4)?)?;
    let values = if dtype == DType::String { tokens.texts } else { tokens.ids.cast(dtype) };
    Ok(vec![values, tokens.splits.cast(splits_type), tokens.starts, tokens.ends])
}

fn sentencepiece_detokenize(node: Node) -> Result<Value> {
    declare_vectors(node, &[DType::String]);
    let [_, tokens, splits] = node.inputs()?;
    if tokens.dtype() == DType::String {
        return Err(Error::unsupported("only ids can be detokenized, not the pieces' strings"));
    }
    Ok(node.builder().apply(Detokenize(Box::new(sentencepiece_codec(node, 3)?)), &[tokens, splits]))
}

fn sentencepiece_size(node: Node) -> Result<Value> {
    node.declare(Fact::scalar(DType::I32));
    Ok(node.constant(Tensor::scalar(sentencepiece_model(node)?.vocabulary()?.len() as i32)))
}

fn sentencepiece_texts(node: Node) -> Result<Value> {
    let ids = node.input(1)?;
    node.declare(ids.fact().retyped(DType::String));
    Ok(node.constant(sentencepiece_model(node)?.vocabulary()?).gather(not_negative(ids), 0))
}

fn sentencepiece_ids(node: Node) -> Result<Value> {
    let texts = node.input(1)?;
    node.declare(texts.fact().retyped(DType::I32));
    let model = sentencepiece_model(node)?;
    let vocabulary = model.vocabulary()?;
    let ids = texts.apply(Position::among(&vocabulary)?);
    Ok(ids.less(vocabulary.len() as i64).select(ids, i64::from(model.unknown_id())).cast(DType::I32))
}

/// A ragged segment of each sequence, and how many of each row's values stay.
struct Segment<'a> {
    values: Value<'a>,
    splits: Value<'a>,
    kept: Value<'a>,
}

fn round_robin_segments(node: Node<'_>) -> Result<Vec<Segment<'_>>> {
    let count: usize = node.attr("N")?;
    let inputs = node.all_inputs()?;
    ensure!(count > 0 && inputs.len() == 1 + 2 * count, "it needs a length, and the values and splits of each segment");
    let (values, splits) = inputs[1..].split_at(count);
    let splits: Values =
        splits.iter().zip(values).map(|(&splits, values)| checked_splits(splits, values.size(0))).collect();
    let lengths: Values = splits.iter().map(|splits| splits.row_lengths()).collect();
    let kept = node.builder().apply(ShareRoundRobin, &[node.builder().stack(&lengths, 1), inputs[0]]);
    let segment =
        |index: usize| Segment { values: values[index], splits: splits[index], kept: kept.gather(index as i64, 1) };
    Ok((0..count).map(segment).collect())
}

fn round_robin_trim(node: Node) -> Result<Values> {
    let splits_type = node.attr("Tsplits")?;
    let mut values = Vec::new();
    let mut splits = Vec::new();
    for segment in round_robin_segments(node)? {
        let trimmed = segment.kept.row_splits();
        let [rows, columns] = trimmed.rows_and_columns();
        values.push(segment.values.gather(segment.splits.gather(rows, 0) + columns, 0));
        splits.push(trimmed.cast(splits_type));
    }
    Ok([values, splits].concat())
}

fn round_robin_masks(node: Node) -> Result<Values> {
    let mut masks = Vec::new();
    for segment in round_robin_segments(node)? {
        let [rows, columns] = segment.splits.rows_and_columns();
        masks.push(columns.less(segment.kept.gather(rows, 0)));
    }
    Ok(masks)
}
