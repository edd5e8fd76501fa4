//! Tries over bytes: those that tokenizers' models bring along, and one that we build.

use bytes::Bytes;
use foldhash::HashMap;

/// No key of a real model is as long. A damaged trie may have cycles, and would be followed to the end of the text.
const LONGEST_KEY: usize = 1024;

pub(super) const ROOT: u32 = 0;

pub(super) trait Trie {
    fn child(&self, node: u32, byte: u8) -> Option<u32>;

    /// The value of the key that ends at this node.
    fn value(&self, node: u32) -> Option<u32>;

    /// The length and the value of each key below `node` that the text starts with, shortest first.
    fn prefixes(&self, mut node: u32, text: &[u8]) -> impl Iterator<Item = (usize, u32)> {
        let path = text.iter().take(LONGEST_KEY).map_while(move |&byte| {
            node = self.child(node, byte)?;
            Some(node)
        });
        path.enumerate().filter_map(|(index, node)| Some((index + 1, self.value(node)?)))
    }
}

/// A double-array trie as the library darts-clone stores it: a node is a little-endian `u32`.
pub(super) struct DoubleArray(pub(super) Bytes);

impl DoubleArray {
    /// Set in a unit that holds a value, which is the rest of it.
    const IS_VALUE: u32 = 1 << 31;
    const HAS_VALUE: u32 = 1 << 8;
    /// Set if the offset in the upper 22 bits counts steps of 256.
    const IS_FAR: u32 = 1 << 9;

    fn unit(&self, node: u32) -> Option<u32> {
        self.0.as_chunks().0.get(node as usize).copied().map(u32::from_le_bytes)
    }

    /// Where a node's value lies. Its children lie at this place XOR their bytes.
    fn base(&self, node: u32) -> Option<u32> {
        let unit = self.unit(node)?;
        let shift = if unit & Self::IS_FAR == 0 { 0 } else { 8 };
        Some(node ^ (unit >> 10 << shift))
    }
}

impl Trie for DoubleArray {
    fn child(&self, node: u32, byte: u8) -> Option<u32> {
        let child = self.base(node)? ^ u32::from(byte);
        let label = self.unit(child)? & (Self::IS_VALUE | 0xff);
        (byte != 0 && label == u32::from(byte)).then_some(child)
    }

    fn value(&self, node: u32) -> Option<u32> {
        if self.unit(node)? & Self::HAS_VALUE == 0 {
            return None;
        }
        Some(self.unit(self.base(node)?)? & !Self::IS_VALUE)
    }
}

pub(super) struct HashTrie {
    children: HashMap<(u32, u8), u32>,
    values: Vec<Option<u32>>,
}

impl HashTrie {
    /// The memory that each byte of the keys may take.
    pub(super) const NODE_BYTES: usize = 40;

    pub(super) fn new<'a>(entries: impl Iterator<Item = (&'a [u8], u32)>) -> Self {
        let mut children = HashMap::default();
        let mut values = vec![None];
        for (key, value) in entries {
            let mut node = ROOT;
            for &byte in key {
                node = *children.entry((node, byte)).or_insert_with(|| {
                    values.push(None);
                    values.len() as u32 - 1
                });
            }
            values[node as usize] = Some(value);
        }
        Self { children, values }
    }
}

impl Trie for HashTrie {
    fn child(&self, node: u32, byte: u8) -> Option<u32> {
        self.children.get(&(node, byte)).copied()
    }

    fn value(&self, node: u32) -> Option<u32> {
        self.values[node as usize]
    }
}
