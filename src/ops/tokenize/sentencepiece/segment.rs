//! The four ways to cut normalized text into pieces.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::ops::Range;

use foldhash::HashMap;

use super::{Algorithm, Kind, SPACE, SentencePiece};
use crate::error::Result;
use crate::limits;
use crate::ops::tokenize::characters;
use crate::ops::tokenize::trie::{ROOT, Trie};

/// Each piece's bytes in the text, and its id.
type Segments = Vec<(Range<usize>, u32)>;

/// How much less than the rarest piece an unknown character scores.
const UNKNOWN_PENALTY: f32 = 10.0;

/// The best way to cut the text up to some place.
#[derive(Clone, Copy)]
struct Path {
    score: f32,
    last_start: usize,
    last_id: u32,
}

/// Two neighbours that make a piece. The best score is merged first, and of equals the leftmost.
struct Merge {
    score: f32,
    start: usize,
    middle: usize,
    end: usize,
}

impl SentencePiece {
    pub(super) fn segment(&self, text: &[u8]) -> Result<Segments> {
        let spans = match self.training.algorithm() {
            Algorithm::Unigram => return self.best_path(text),
            Algorithm::Bpe => self.merge_pairs(text)?,
            Algorithm::Word => words(text),
            Algorithm::Character => self.symbols(text),
        };
        Ok(spans.into_iter().map(|span| (span.clone(), self.id(&text[span]))).collect())
    }

    /// Viterbi's search for the pieces whose scores have the greatest sum.
    fn best_path(&self, text: &[u8]) -> Result<Segments> {
        let mut best: Vec<Option<Path>> = vec![None; text.len() + 1];
        for (character, _) in characters(text) {
            limits::check()?;
            let start = character.start;
            let so_far = best[start].map_or(0.0, |path| path.score);
            let mut offer = |len: usize, last_id: u32, score: f64| {
                let end = &mut best[start + len];
                if end.is_none_or(|path| score > f64::from(path.score)) {
                    *end = Some(Path { score: score as f32, last_start: start, last_id });
                }
            };
            let mut is_known = false;
            for (len, id) in self.matchable.prefixes(ROOT, &text[start..]) {
                // The sum is compared before it is rounded, as in SentencePiece: ties between paths depend on that.
                offer(len, id, self.score_in_path(id, len) + f64::from(so_far));
                is_known |= len == character.len();
            }
            if !is_known {
                offer(character.len(), self.unknown_id, (self.scores.start - UNKNOWN_PENALTY + so_far).into());
            }
        }
        let mut segments = Segments::new();
        let mut end = text.len();
        while let Some(path) = best[end] {
            segments.push((path.last_start..end, path.last_id));
            end = path.last_start;
        }
        segments.reverse();
        Ok(segments)
    }

    /// A user-defined piece outscores any other way to cut its text.
    fn score_in_path(&self, id: u32, len: usize) -> f64 {
        match self.kind(id) {
            Kind::UserDefined => f64::from(len as f32 * self.scores.end) - 0.1,
            _ => self.pieces[id as usize].score().into(),
        }
    }

    /// The characters, with each user-defined piece as one.
    fn symbols(&self, text: &[u8]) -> Vec<Range<usize>> {
        let mut symbols = Vec::new();
        let mut start = 0;
        while let Some((character, _)) = characters(&text[start..]).next() {
            let end = start + self.user_defined_prefix(&text[start..]).unwrap_or(character.len());
            symbols.push(start..end);
            start = end;
        }
        symbols
    }

    /// Byte-pair encoding.
    fn merge_pairs(&self, text: &[u8]) -> Result<Vec<Range<usize>>> {
        let symbols = self.symbols(text);
        // The end of the symbol that starts at each place, and the start of the one that ends there.
        let mut ends = vec![None; text.len() + 1];
        let mut starts = vec![None; text.len() + 1];
        for symbol in &symbols {
            ends[symbol.start] = Some(symbol.end);
            starts[symbol.end] = Some(symbol.start);
        }
        let candidate = |start: Option<usize>, middle, end: Option<usize>| self.merge(text, start?, middle, end?);
        let mut queue: BinaryHeap<Merge> =
            symbols.iter().filter_map(|symbol| candidate(Some(symbol.start), symbol.end, ends[symbol.end])).collect();
        let mut seams = HashMap::default();
        while let Some(Merge { start, middle, end, .. }) = queue.pop() {
            limits::check()?;
            if ends[start] != Some(middle) || ends[middle] != Some(end) {
                continue;
            }
            ends[start] = Some(end);
            ends[middle] = None;
            starts[end] = Some(start);
            queue.extend(candidate(starts[start], start, Some(end)));
            queue.extend(candidate(Some(start), end, ends[end]));
            if self.kind(self.id(&text[start..end])) == Kind::Unused {
                seams.insert(start..end, middle);
            }
        }
        // An unused piece may be a step to a longer one, but falls apart again if it is left over.
        let mut pending: Vec<_> = ends.iter().enumerate().rev().filter_map(|(start, &end)| Some(start..end?)).collect();
        let mut spans = Vec::new();
        while let Some(span) = pending.pop() {
            match seams.get(&span) {
                Some(&middle) => pending.extend([middle..span.end, span.start..middle]),
                None => spans.push(span),
            }
        }
        Ok(spans)
    }

    fn merge(&self, text: &[u8], start: usize, middle: usize, end: usize) -> Option<Merge> {
        let piece = &self.pieces[*self.ids.get(&text[start..end])? as usize];
        let is_free = |span: Range<usize>| self.kind(self.id(&text[span])) != Kind::UserDefined;
        let can_arise = matches!(piece.kind(), Kind::Normal | Kind::UserDefined | Kind::Unused);
        (can_arise && is_free(start..middle) && is_free(middle..end)).then(|| Merge {
            score: piece.score(),
            start,
            middle,
            end,
        })
    }
}

/// Each word with the space before it.
fn words(text: &[u8]) -> Vec<Range<usize>> {
    let starts = (0..text.len()).filter(|&place| place == 0 || text[place..].starts_with(SPACE));
    let bounds: Vec<usize> = starts.chain([text.len()]).collect();
    bounds.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

impl Ord for Merge {
    fn cmp(&self, other: &Self) -> Ordering {
        // Adding zero makes -0 equal to 0.
        (self.score + 0.0).total_cmp(&(other.score + 0.0)).then(Reverse(self.start).cmp(&Reverse(other.start)))
    }
}

impl PartialOrd for Merge {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Merge {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Merge {}
