//! Strings, and the steps from text to features.

use bytes::Bytes;

use crate::builder::Value;
use crate::error::{Error, Result, bail, ensure};
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::Position;
use crate::ops::text::{Case, CountNgrams, Cut, Layout, Measure, Pattern, Rewrite, SplitStrings, Tokens};
use crate::tensor::{DType, Tensor};

pub(super) const RULES: &[Rule] = &[
    rule(&["StringConcat"], |node| Ok(node.builder().join_strings(&node.inputs::<2>()?, Bytes::new()))),
    rule_many(&["StringSplit"], string_split),
    rule(&["StringNormalizer"], string_normalizer),
    rule(&["RegexFullMatch"], regex_full_match),
    rule(&["TfIdfVectorizer"], tf_idf_vectorizer),
    rule(&["com.microsoft.Tokenizer"], tokenizer),
];

fn string_split(node: Node) -> Result<Values> {
    let most = node.attr_count("maxsplit", -1)?.unwrap_or(usize::MAX);
    let cut = match node.attr_or("delimiter", Bytes::new())? {
        separator if separator.is_empty() => Cut::AtSpaces { most, keep_empty_rest: false },
        separator => Cut::At { separator, most },
    };
    let layout = Layout::Padded { fill: Bytes::new(), marks: false };
    node.builder().emit(SplitStrings { cut, layout }, &[node.input(0)?])
}

fn tokenizer(node: Node) -> Result<Value> {
    let shortest = node.attr("mincharnum")?;
    ensure!(shortest > 0, "`mincharnum` must be positive");
    let separators: Vec<String> = node.attr_or("separators", Vec::new())?;
    let cut = match (&separators[..], node.attr_optional::<String>("tokenexp")?) {
        ([], Some(pattern)) => Cut::Matching { pattern: Tokens::new(&pattern)?, shortest },
        ([], None) => bail!("it needs `separators` or `tokenexp`"),
        ([only], _) if only.is_empty() => Cut::Characters,
        _ => Cut::Between { patterns: separators.iter().map(|one| Tokens::new(one)).collect::<Result<_>>()?, shortest },
    };
    node.emit(SplitStrings { cut, layout: Layout::Padded { fill: node.attr("pad_value")?, marks: node.attr("mark")? } })
}

/// Letters change case by Unicode's general rules, which hold for all languages but those with a dotless I.
fn string_normalizer(node: Node) -> Result<Value> {
    let locale = node.attr_or("locale", String::new())?.to_ascii_lowercase();
    if matches!(locale.split(['_', '-', '.']).next(), Some("tr" | "az")) {
        return Err(Error::unsupported(format_args!("the locale {locale:?} is not supported")));
    }
    let mut x = node.input(0)?;
    let builder = node.builder();
    let stopwords = node.attr_or::<Vec<Bytes>>("stopwords", vec![])?;
    let exact = node.attr_or("is_case_sensitive", false)?;
    if !stopwords.is_empty() {
        let fold = |word: &Bytes| if exact { word.to_vec() } else { Case::SimpleLower.apply(word) };
        let stops = Position::among(&Tensor::from_strings(&[stopwords.len()], stopwords.iter().map(fold))?)?;
        let words = x.flatten();
        let folded = if exact { words } else { words.apply(Rewrite::Case(Case::SimpleLower)) };
        let kept = words.gather(folded.apply(stops).equal(stopwords.len() as i64).positions(), 0);
        // If no word is left, one empty string is.
        let padded = builder.concat(&[kept, builder.zero(DType::String).flatten()], 0).slice(0, 0, kept.size(0).max(1));
        builder.require(x.size(-1).equal(words.size(0)), "with stop words, the input must be one row");
        x = padded.reshape(builder.vector(&[x.shape().slice(0, 0, -1), padded.size(0)]));
    }
    let actions = [("NONE", None), ("LOWER", Some(Case::SimpleLower)), ("UPPER", Some(Case::SimpleUpper))];
    Ok(node.choice("case_change_action", &actions)?.map_or(x, |case| x.apply(Rewrite::Case(case))))
}

fn regex_full_match(node: Node) -> Result<Value> {
    let pattern = Pattern::whole(&node.attr_or("pattern", String::new())?)?;
    Ok(node.emit(Measure::Matches(pattern))?.cast(DType::Bool))
}

fn tf_idf_vectorizer(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    let (tokens, pool) = match node.attr_optional::<Vec<Bytes>>("pool_strings")?.filter(|pool| !pool.is_empty()) {
        Some(pool) => {
            let pool = Tensor::from_shared_strings(&[pool.len()], pool)?;
            let position = Position::among(&pool)?;
            let numbers = pool.strings()?.iter().map(|token| position.of(token)).collect();
            (x.apply(position), numbers)
        }
        None => (x.cast(DType::I64), node.attr::<Vec<i64>>("pool_int64s")?),
    };
    let ngrams = ngrams_of(&pool, &node.attr::<Vec<_>>("ngram_counts")?)?;
    let columns = node.attr::<Vec<usize>>("ngram_indexes")?;
    ensure!(ngrams.len() == columns.len(), "there are {} n-grams, but {} indexes", ngrams.len(), columns.len());
    let ngrams: Vec<_> = ngrams.into_iter().zip(columns.iter().copied()).collect();
    let lengths = node.attr("min_gram_length")?..=node.attr("max_gram_length")?;
    let tokens = if x.fact().rank() == Some(0) { tokens.flatten() } else { tokens };
    let counts = tokens.apply(CountNgrams::new(&ngrams, lengths, node.attr("max_skip_count")?));

    let (is_binary, is_weighted) =
        node.required_choice("mode", &[("TF", (false, false)), ("IDF", (true, true)), ("TFIDF", (false, true))])?;
    let counts = if is_binary { counts.min(1.0) } else { counts };
    let weights: Vec<f32> = node.attr_or("weights", Vec::new())?;
    if !is_weighted || weights.is_empty() {
        return Ok(counts);
    }
    ensure!(weights.len() == columns.len(), "there are {} n-grams, but {} weights", columns.len(), weights.len());
    let mut by_column = Tensor::zeros(DType::F32, &[columns.iter().max().map_or(0, |last| last + 1)])?;
    columns.iter().zip(weights).for_each(|(&column, weight)| by_column.values_mut()[column] = weight);
    Ok(counts * by_column)
}

/// The pool holds the 1-grams, then the 2-grams and so on, from these starts.
fn ngrams_of<'a>(pool: &'a [i64], starts: &[usize]) -> Result<Vec<&'a [i64]>> {
    let mut ngrams = Vec::new();
    for (index, &start) in starts.iter().enumerate() {
        let length = index + 1;
        let end = starts.get(index + 1).copied().unwrap_or(pool.len());
        match pool.get(start..end).filter(|tokens| tokens.len().is_multiple_of(length)) {
            Some(tokens) => ngrams.extend(tokens.chunks(length)),
            None => bail!("`ngram_counts` doesn't part the pool into whole {length}-grams"),
        }
    }
    Ok(ngrams)
}
