//! Joining, splitting, rewriting and hashing strings.

use std::num::NonZeroU64;

use bytes::Bytes;

use super::ragged::checked_splits;
use crate::builder::Value;
use crate::error::{Error, Result, bail, ensure};
use crate::graph::{Fact, mark_axes};
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::Reducer;
use crate::ops::text::{
    Case, Cross, Crossing, Cut, Fingerprint, Hash, Join, JoinSegments, Layout, Measure, Ngrams, Pattern, Replacement,
    Rewrite, SplitStrings, Substring, Unit,
};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["StringJoin"], |node| Ok(node.builder().join_strings(&node.all_inputs()?, separator(node)?))),
    rule(&["ReduceJoin"], reduce_join),
    rule(&["UnsortedSegmentJoin"], |node| node.emit(JoinSegments(separator(node)?))),
    rule_many(&["StringSplit"], string_split),
    rule_many(&["StringSplitV2"], string_split_v2),
    rule_many(&["StringNGrams"], string_ngrams),
    rule(&["StringLower"], |node| change_case(node, Case::AsciiLower, Case::Lower)),
    rule(&["StringUpper"], |node| change_case(node, Case::AsciiUpper, Case::Upper)),
    rule(&["StringStrip"], |node| node.emit(Rewrite::Strip)),
    rule(&["StringLength"], |node| Ok(node.emit(Measure::Length(unit(node)?))?.cast(DType::I32))),
    rule(&["Substr"], substr),
    rule(&["RegexReplace", "StaticRegexReplace"], regex_replace),
    rule(&["RegexFullMatch", "StaticRegexFullMatch"], regex_full_match),
    rule(&["StringToHashBucket"], |node| hash_bucket(node, Hash::Murmur)),
    rule(&["StringToHashBucketFast"], |node| hash_bucket(node, Hash::Farm)),
    rule(&["StringToHashBucketStrong"], |node| hash_bucket(node, keyed(node.attr("key")?))),
    rule(&["Fingerprint"], fingerprint),
    rule_many(&["SparseCross"], sparse_cross),
    rule_many(&["SparseCrossV2"], sparse_cross_v2),
    rule_many(&["SparseCrossHashed"], sparse_cross_hashed),
    rule_many(&["RaggedCross"], ragged_cross),
];

fn separator(node: Node) -> Result<Bytes> {
    node.attr_or("separator", Bytes::new())
}

fn unit(node: Node) -> Result<Unit> {
    node.choice("unit", &[("BYTE", Unit::Byte), ("UTF8_CHAR", Unit::Character)])
}

/// The axis that is listed first is joined first, and so changes fastest.
fn reduce_join(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    let builder = node.builder();
    node.declare(Fact::any(DType::String));
    let axes: Vec<i64> = node.known(1)?;
    let is_joined = mark_axes(&axes, x.rank()?)?;
    let kept: Vec<usize> = (0..x.rank()?).filter(|&axis| !is_joined[axis]).collect();
    ensure!(kept.len() + axes.len() == x.rank()?, "an axis is listed twice in {axes:?}");
    let joined = axes.iter().rev().map(|&axis| x.axis(axis)).collect::<Result<Vec<_>>>()?;
    let moved = x.transpose(&[&kept[..], &joined].concat());
    let shape = moved.shape();
    let count = kept.len() as i64;
    let length = shape.slice(0, count, i64::MAX).reduce_all(Reducer::Product);
    let y = moved.reshape(builder.vector(&[shape.slice(0, 0, count), length])).apply(Join(separator(node)?));
    Ok(if node.attr_or("keep_dims", false)? { y.unsqueeze(&axes) } else { y })
}

fn declare_sparse(node: Node, dtype: DType) {
    node.declare(Fact::of_rank(DType::I64, 2));
    node.declare(Fact::of_rank(dtype, 1));
    node.declare(Fact::new(DType::I64, [2]));
}

fn split(node: Node, cut: Cut) -> Result<Values> {
    node.builder().emit(SplitStrings { cut, layout: Layout::Sparse }, &[node.input(0)?])
}

fn string_split(node: Node) -> Result<Values> {
    declare_sparse(node, DType::String);
    split(node, Cut::AtAnyOf { bytes: node.known(1)?, keep_empty: !node.attr_or("skip_empty", true)? })
}

fn string_split_v2(node: Node) -> Result<Values> {
    declare_sparse(node, DType::String);
    let most = node.attr_count("maxsplit", -1)?.unwrap_or(usize::MAX);
    match node.known::<Bytes>(1)? {
        separator if separator.is_empty() && most > 0 => split(node, Cut::AtSpaces { most, keep_empty_rest: true }),
        separator => split(node, Cut::At { separator, most }),
    }
}

fn string_ngrams(node: Node) -> Result<Values> {
    let ngrams = Ngrams {
        widths: node.attr("ngram_widths")?,
        separator: separator(node)?,
        pads: [node.attr("left_pad")?, node.attr("right_pad")?],
        padding: node.attr::<i64>("pad_width")?.try_into().unwrap_or(usize::MAX),
        keep_short_rows: node.attr("preserve_short_sequences")?,
    };
    node.builder().emit(ngrams, &node.all_inputs()?)
}

fn change_case(node: Node, ascii: Case, unicode: Case) -> Result<Value> {
    node.emit(Rewrite::Case(node.choice("encoding", &[("", ascii), ("utf-8", unicode)])?))
}

fn substr(node: Node) -> Result<Value> {
    let [x, starts, lengths] = node.inputs()?;
    let x = x.broadcast(starts.shape());
    let [starts, lengths] = [starts, lengths].map(|numbers| numbers.cast(DType::I64).broadcast(x.shape()));
    Ok(node.builder().apply(Substring(unit(node)?), &[x, starts, lengths]))
}

fn regex_replace(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    node.declare(x.fact().form());
    let pattern: String = node.attr_or_known("pattern", 1)?.unwrap_or_default();
    let template = node.attr_or_known("rewrite", 2)?.unwrap_or_default();
    Ok(x.apply(Rewrite::Replace(Replacement::new(&pattern, template, node.attr_or("replace_global", true)?)?)))
}

fn regex_full_match(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    node.declare(x.fact().retyped(DType::Bool));
    let pattern: String = node.attr_or_known("pattern", 1)?.unwrap_or_default();
    Ok(x.apply(Measure::Matches(Pattern::whole(&pattern)?)).cast(DType::Bool))
}

fn keyed(key: [i64; 2]) -> Hash {
    Hash::Sip(key.map(|half| half as u64))
}

fn positive(count: i64) -> Result<NonZeroU64> {
    let buckets = u64::try_from(count).ok().and_then(NonZeroU64::new);
    buckets.ok_or_else(|| Error::invalid(format_args!("there can't be {count} buckets")))
}

fn hash_bucket(node: Node, hash: Hash) -> Result<Value> {
    node.emit(Measure::Bucket(hash, positive(node.attr("num_buckets")?)?))
}

fn fingerprint(node: Node) -> Result<Value> {
    node.declare(Fact::of_rank(DType::U8, 2));
    let method: String = node.known(1)?;
    ensure!(method == "farmhash64", "the method is {method:?}, and the only one is \"farmhash64\"");
    Ok(node.input(0)?.apply(Fingerprint))
}

/// The number of the first of the `settings` inputs that follow the columns.
fn first_setting(node: Node, settings: usize) -> Result<usize> {
    Ok(node.all_inputs()?.len().saturating_sub(settings))
}

fn cross(node: Node, crossing: Crossing, columns_end: usize) -> Result<Values> {
    node.ignore("sparse_types|dense_types|out_type|internal_type");
    node.builder().emit(Cross { sparse_columns: node.attr("N")?, crossing }, &node.all_inputs()?[..columns_end])
}

fn hashed(hash: Hash, seed: Option<u64>, buckets: i64) -> Result<Crossing> {
    Ok(Crossing::Hashed { hash, seed, buckets: positive(if buckets == 0 { i64::MAX } else { buckets })? })
}

fn crossing_by_attributes(node: Node) -> Result<Crossing> {
    let hashed = hashed(Hash::Farm, Some(node.attr::<i64>("hash_key")? as u64), node.attr("num_buckets")?)?;
    Ok(if node.attr("hashed_output")? { hashed } else { Crossing::Joined("_X_".into()) })
}

fn sparse_cross(node: Node) -> Result<Values> {
    cross(node, crossing_by_attributes(node)?, first_setting(node, 0)?)
}

fn sparse_cross_v2(node: Node) -> Result<Values> {
    declare_sparse(node, DType::String);
    let first = first_setting(node, 1)?;
    cross(node, Crossing::Joined(node.known(first)?), first)
}

fn sparse_cross_hashed(node: Node) -> Result<Values> {
    declare_sparse(node, DType::I64);
    let first = first_setting(node, 3)?;
    let hash = if node.known(first + 1)? { keyed(node.known(first + 2)?) } else { Hash::Farm };
    cross(node, hashed(hash, None, node.known(first)?)?, first)
}

/// The indices, the values and the shape of a ragged matrix as a sparse one. [`Cross`] reads only the rows from them.
fn as_sparse<'a>(values: Value<'a>, splits: Value<'a>) -> [Value<'a>; 3] {
    let builder = values.builder();
    let splits = checked_splits(splits, values.count());
    [builder.stack(&splits.rows_and_columns(), 1), values, builder.vector(&[splits.size(0) - 1, values.count()])]
}

/// `input_order` has a letter for each column, which is ragged, sparse or dense. The inputs are grouped by those kinds.
fn ragged_cross(node: Node) -> Result<Values> {
    node.ignore("Nsparse|ragged_values_types|ragged_splits_types|sparse_values_types|dense_types|out_values_type");
    let builder = node.builder();
    let order: String = node.attr("input_order")?;
    let [ragged, sparse] = ['R', 'S'].map(|kind| order.matches(kind).count());
    let mut columns = Vec::new();
    for (place, kind) in order.char_indices() {
        let number = order[..place].matches(kind).count();
        let sparse_part = |part: usize| node.input(2 * ragged + part * sparse + number);
        columns.push(match kind {
            'R' => as_sparse(node.input(number)?, node.input(ragged + number)?),
            'S' => [sparse_part(0)?, sparse_part(1)?, sparse_part(2)?],
            'D' => {
                let dense = sparse_part(3)?.of_rank(2);
                as_sparse(dense.flatten(), builder.iota(dense.size(0) + 1) * dense.size(1))
            }
            _ => bail!("`input_order` may hold only R, S and D, but it is {order:?}"),
        });
    }
    let inputs: Values = (0..3).flat_map(|part| columns.iter().map(move |column| column[part])).collect();
    let cross = Cross { sparse_columns: columns.len(), crossing: crossing_by_attributes(node)? };
    let crossed = builder.emit(cross, &inputs)?;
    let lengths = crossed[0].gather(0, 1).tally(crossed[2].gather(0, 0));
    Ok(vec![crossed[1], lengths.row_splits().cast(node.attr("out_row_splits_type")?)])
}
