//! SentencePiece: its model, and the way from text to pieces and back.

mod decode;
mod normalize;
mod segment;

use std::fmt;
use std::ops::Range;

use bytes::Bytes;
use foldhash::HashMap;
use prost::Message;

use self::normalize::Normalizer;
use self::proto::piece::Kind;
use self::proto::training::Algorithm;
use super::trie::{HashTrie, ROOT, Trie};
use super::{TokenList, Tokenizer};
use crate::error::{Error, Result, ensure};
use crate::limits::{self, Charge};
use crate::tensor::Tensor;

mod proto {
    include!("../../../../proto/generated/sentencepiece.rs");
}

/// What stands for a space in pieces.
const SPACE: &[u8] = "▁".as_bytes();

pub(crate) struct SentencePiece {
    pieces: Vec<proto::Piece>,
    training: proto::Training,
    ids: HashMap<Bytes, u32>,
    unknown_id: u32,
    /// The pieces that text can be cut into, for a unigram model.
    matchable: HashTrie,
    /// The pieces that are never normalized or cut.
    user_defined: HashTrie,
    /// The least and the greatest score of a normal piece.
    scores: Range<f32>,
    normalizer: Normalizer,
    denormalizer: Option<Normalizer>,
    _charge: Charge,
}

/// What is done to each string's pieces, in this order.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Marks {
    pub(crate) adds_start: bool,
    pub(crate) adds_end: bool,
    pub(crate) reverses: bool,
}

/// A model as a tokenizer and a detokenizer.
#[derive(Debug)]
pub(crate) struct SentencePieceCodec {
    model: SentencePiece,
    marks: Marks,
}

struct Token {
    text: Vec<u8>,
    id: u32,
    span: Range<usize>,
}

impl SentencePiece {
    pub(crate) fn new(file: Bytes) -> Result<Self> {
        // A piece may take two bytes in the file, and much more as a message.
        limits::afford(file.len().saturating_mul(size_of::<proto::Piece>() / 2))?;
        let damaged = |error| Error::invalid(format_args!("the SentencePiece model is damaged: {error}"));
        let model = proto::Model::decode(file).map_err(damaged)?;
        let pieces = model.pieces;
        let training = model.training.unwrap_or_default();
        let text_bytes: usize = pieces.iter().map(|piece| piece.text().len()).sum();
        let charge = Charge::request(text_bytes * HashTrie::NODE_BYTES + 2 * size_of_val(&pieces[..]))?;

        ensure!(pieces.iter().all(|piece| !piece.text().is_empty()), "the SentencePiece model has an empty piece");
        let unknown_id = pieces.iter().position(|piece| piece.kind() == Kind::Unknown);
        let unknown_id = unknown_id.ok_or_else(|| Error::invalid("the SentencePiece model has no unknown piece"))?;
        let trie = |kinds: &[Kind]| {
            let wanted = pieces.iter().zip(0..).filter(|(piece, _)| kinds.contains(&piece.kind()));
            HashTrie::new(wanted.map(|(piece, id)| (piece.text(), id)))
        };
        let is_unigram = training.algorithm() == Algorithm::Unigram;
        let scores = || pieces.iter().filter(|piece| piece.kind() == Kind::Normal).map(proto::Piece::score);
        let denormalization = model.denormalization.filter(|steps| !steps.rules().is_empty());
        Ok(Self {
            ids: pieces.iter().map(|piece| piece.text.clone().unwrap_or_default()).zip(0..).collect(),
            unknown_id: unknown_id as u32,
            matchable: trie(if is_unigram { &[Kind::Normal, Kind::UserDefined] } else { &[] }),
            user_defined: trie(&[Kind::UserDefined]),
            scores: scores().fold(f32::MAX, f32::min)..scores().fold(f32::MIN_POSITIVE, f32::max),
            normalizer: Normalizer::new(model.normalization.unwrap_or_default(), training.space_is_suffix())?,
            denormalizer: denormalization.map(|steps| Normalizer::new(steps, false)).transpose()?,
            pieces,
            training,
            _charge: charge,
        })
    }

    /// The text of each piece, by id.
    pub(crate) fn vocabulary(&self) -> Result<Tensor> {
        Tensor::from_strings(&[self.pieces.len()], self.pieces.iter().map(proto::Piece::text))
    }

    pub(crate) fn unknown_id(&self) -> u32 {
        self.unknown_id
    }

    pub(crate) fn with_marks(self, marks: Marks) -> Result<SentencePieceCodec> {
        let wanted = [(marks.adds_start, self.training.start_piece()), (marks.adds_end, self.training.end_piece())];
        for (is_added, piece) in wanted {
            ensure!(
                !is_added || self.id(piece.as_bytes()) != self.unknown_id,
                "the model has no piece {piece:?} to add"
            );
        }
        Ok(SentencePieceCodec { model: self, marks })
    }

    fn id(&self, piece: &[u8]) -> u32 {
        self.ids.get(piece).copied().unwrap_or(self.unknown_id)
    }

    fn kind(&self, id: u32) -> Kind {
        self.pieces[id as usize].kind()
    }

    /// The length of the longest user-defined piece that the text starts with.
    fn user_defined_prefix(&self, text: &[u8]) -> Option<usize> {
        self.user_defined.prefixes(ROOT, text).last().map(|(len, _)| len)
    }

    fn token(&self, text: &[u8], span: Range<usize>) -> Token {
        Token { text: text.to_vec(), id: self.id(text), span }
    }

    fn encode(&self, text: &[u8]) -> Result<Vec<Token>> {
        let normalized = self.normalizer.apply(text, |rest| self.user_defined_prefix(rest))?;
        let mut tokens: Vec<Token> = Vec::new();
        for (piece, id) in self.segment(&normalized.text)? {
            let span = normalized.sources[piece.start]..normalized.sources[piece.end];
            let piece = &normalized.text[piece];
            let is_unknown = id == self.unknown_id;
            if is_unknown && self.training.falls_back_to_bytes() {
                // The last byte stands for all of the text.
                for (index, byte) in piece.iter().enumerate() {
                    let end = if index + 1 == piece.len() { span.end } else { span.start };
                    tokens.push(self.token(format!("<0x{byte:02X}>").as_bytes(), span.start..end));
                }
            } else if let Some(last) = tokens.last_mut().filter(|last| is_unknown && last.id == id) {
                last.text.extend(piece);
                last.span.end = span.end;
            } else {
                tokens.push(Token { text: piece.to_vec(), id, span });
            }
        }
        Ok(tokens)
    }
}

impl Tokenizer for SentencePieceCodec {
    fn tokenize(&self, text: &[u8], out: &mut TokenList) -> Result<()> {
        let Self { model, marks } = self;
        let mut tokens = model.encode(text)?;
        if marks.adds_start {
            tokens.insert(0, model.token(model.training.start_piece().as_bytes(), 0..0));
        }
        if marks.adds_end {
            // tensorflow-text gives the end mark the offsets of the start.
            tokens.push(model.token(model.training.end_piece().as_bytes(), 0..0));
        }
        if marks.reverses {
            tokens.reverse();
        }
        tokens.into_iter().try_for_each(|token| out.push(&[&token.text], token.id, token.span))
    }
}

impl fmt::Debug for SentencePiece {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "SentencePiece({:?} of {})", self.training.algorithm(), self.pieces.len())
    }
}
