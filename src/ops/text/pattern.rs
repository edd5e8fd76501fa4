//! Regular expressions in the syntax of RE2, which both formats use. Matching never backtracks.

use std::fmt;
use std::ops::Range;

use bytes::Bytes;
use regex_automata::meta::{Config, Regex};
use regex_automata::{Anchored, Input, MatchKind};

use super::pattern_syntax::translate;
use super::writer::Writer;
use super::{character_starts, excerpt};
use crate::error::{Error, Result, bail};

/// Room for all that RE2 compiles within its own limit, such as 400 repetitions of a Unicode class.
const MOST_AUTOMATON_BYTES: usize = 32 << 20;

pub(crate) struct Pattern {
    source: String,
    regex: Regex,
}

impl Pattern {
    /// A pattern that matches only whole strings.
    pub(crate) fn whole(source: &str) -> Result<Self> {
        // Brackets round a broken pattern such as `a)(b` would mend it.
        Self::anywhere(source)?;
        let translated = translate(source).map_err(|error| not_valid(source, error))?;
        Self::compile(source, &format!(r"\A(?:{translated})\z"), MatchKind::LeftmostFirst)
    }

    /// A pattern that matches parts of strings: of those that start first, the one that it prefers.
    pub(crate) fn anywhere(source: &str) -> Result<Self> {
        Self::new(source, MatchKind::LeftmostFirst)
    }

    fn new(source: &str, kind: MatchKind) -> Result<Self> {
        let translated = translate(source).map_err(|error| not_valid(source, error))?;
        Self::compile(source, &translated, kind)
    }

    fn compile(source: &str, translated: &str, kind: MatchKind) -> Result<Self> {
        let config = Config::new().match_kind(kind).nfa_size_limit(Some(MOST_AUTOMATON_BYTES));
        let regex = Regex::builder().configure(config).build(translated).map_err(|error| {
            if error.size_limit().is_some() {
                return not_valid(source, "it is too large to compile");
            }
            // A syntax error first shows the translated pattern, which would mean nothing to the user.
            let cause = error.syntax_error().map_or_else(|| error.to_string(), ToString::to_string);
            not_valid(source, cause.rsplit("error: ").next().unwrap_or_default())
        })?;
        Ok(Self { source: source.to_owned(), regex })
    }

    pub(in crate::ops) fn matches(&self, text: &[u8]) -> bool {
        self.regex.is_match(text)
    }

    /// The first match and its first group, if that group takes part in it.
    pub(in crate::ops) fn match_and_first_group(&self, text: &[u8]) -> Option<[Range<usize>; 2]> {
        let mut slots = [None; 4];
        self.regex.search_slots(&Input::new(text), &mut slots)?;
        let [start, end, group_start, group_end] = slots;
        Some([start?.get()..end?.get(), group_start?.get()..group_end?.get()])
    }
}

fn not_valid(source: &str, cause: impl fmt::Display) -> Error {
    Error::invalid(format_args!("the pattern {} is not valid: {cause}", excerpt(source.as_bytes())))
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.source.fmt(f)
    }
}

/// Replaces matches by a template, in which `\0` to `\9` stand for the groups.
#[derive(Debug)]
pub(crate) struct Replacement {
    pattern: Pattern,
    template: Vec<Piece>,
    most: usize,
}

#[derive(Debug)]
enum Piece {
    Text(Bytes),
    Group(usize),
}

impl Replacement {
    pub(crate) fn new(pattern: &str, mut rest: Bytes, everywhere: bool) -> Result<Self> {
        let pattern = Pattern::anywhere(pattern)?;
        let mut template = Vec::new();
        while let Some(escape) = rest.iter().position(|&byte| byte == b'\\') {
            template.push(Piece::Text(rest.split_to(escape)));
            template.push(match rest.get(1) {
                Some(b'\\') => Piece::Text(rest.slice(..1)),
                Some(digit @ b'0'..=b'9') => Piece::Group((digit - b'0').into()),
                _ => bail!("in a replacement, a digit or another backslash must follow a backslash"),
            });
            rest = rest.slice(2..);
        }
        template.push(Piece::Text(rest));
        // RE2 leaves the text alone if the template names a group that the pattern lacks.
        let is_missing = |piece: &Piece| matches!(piece, Piece::Group(group) if *group >= pattern.regex.captures_len());
        let most = if template.iter().any(is_missing) {
            0
        } else if everywhere {
            usize::MAX
        } else {
            1
        };
        Ok(Self { pattern, template, most })
    }

    pub(super) fn write(&self, text: &[u8], out: &mut Writer) -> Result<()> {
        let mut done = 0;
        for groups in self.pattern.regex.captures_iter(text).take(self.most) {
            let span = |group| groups.get_group(group).map_or(0..0, |span| span.range());
            out.write(&text[done..span(0).start])?;
            for piece in &self.template {
                out.write(match piece {
                    Piece::Text(part) => part,
                    Piece::Group(group) => &text[span(*group)],
                })?;
            }
            done = span(0).end;
        }
        out.write(&text[done..])
    }
}

/// Finds the longest match among those that start first, as tokenisers do.
pub(crate) struct Tokens {
    first: Pattern,
    longest: Pattern,
}

impl Tokens {
    pub(crate) fn new(source: &str) -> Result<Self> {
        Ok(Self { first: Pattern::anywhere(source)?, longest: Pattern::new(source, MatchKind::All)? })
    }

    fn find(&self, text: &[u8], from: usize) -> Option<Range<usize>> {
        let start = self.first.regex.find(Input::new(text).range(from..))?.start();
        Some(start..self.longest.regex.search_half(&Input::new(text).range(start..).anchored(Anchored::Yes))?.offset())
    }

    /// The matches that have `shortest` characters or more, which is at least 1.
    pub(super) fn matches(&self, text: &Bytes, shortest: usize, out: &mut Vec<Bytes>) {
        let mut from = 0;
        while let Some(found) = self.find(text, from).filter(|found| found.start < text.len()) {
            if character_starts(&text[found.clone()]).count() >= shortest {
                from = found.end;
                out.push(text.slice(found));
            } else {
                from = after_character(text, found.start);
            }
        }
    }

    /// What lies between the matches, where it has `shortest` characters or more.
    pub(super) fn gaps(&self, text: &Bytes, shortest: usize, out: &mut Vec<Bytes>) {
        let mut from = 0;
        while from < text.len() {
            let found = self.find(text, from).unwrap_or(text.len()..text.len());
            if character_starts(&text[from..found.start]).count() >= shortest {
                out.push(text.slice(from..found.start));
            }
            from = if found.is_empty() { after_character(text, found.end) } else { found.end };
        }
    }
}

fn after_character(text: &[u8], place: usize) -> usize {
    let next = text.get(place + 1..).and_then(|rest| character_starts(rest).next());
    next.map_or(text.len(), |offset| place + 1 + offset)
}

impl fmt::Debug for Tokens {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.first.fmt(f)
    }
}
