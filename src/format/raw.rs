//! What the reader notes of each value: its place, its kind and its extent.

use std::ops::Range;

/// A range of bytes in a document's text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    /// The offsets fit in 32 bits, because the reader refuses text of more than 256 MiB.
    pub fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Null,
    Bool,
    Number,
    String,
    /// A word without quotes, such as `xxx` or `10.0.0.1`.
    Bare,
    Array,
    Object,
}

impl Kind {
    pub fn described(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool => "a boolean",
            Self::Number => "a number",
            Self::String => "a string",
            Self::Bare => "a word without quotes",
            Self::Array => "a list",
            Self::Object => "an object",
        }
    }
}

/// A key or a value, in eight bytes. A list or an object is followed by all that is in it, and then
/// by a node for its closing bracket.
#[derive(Debug, Clone, Copy)]
pub(super) struct RawNode {
    pub start: u32,
    /// Three bits for the kind, and above them the extent, which the limits on a file keep small.
    shape: u32,
}

impl RawNode {
    const KINDS: [Kind; 8] = [
        Kind::Null,
        Kind::Bool,
        Kind::Number,
        Kind::String,
        Kind::Bare,
        Kind::Array,
        Kind::Object,
        Kind::String,
    ];
    /// A string between one-byte quotes and with no escapes, so that its value is a slice.
    const PLAIN: u32 = 7;

    #[inline]
    pub fn scalar(span: Span, kind: Kind, is_plain: bool) -> Self {
        let tag = if is_plain { Self::PLAIN } else { kind as u32 };
        Self { start: span.start, shape: (span.end - span.start) << 3 | tag }
    }

    /// A list or an object. `nodes` counts the nodes after it, its closing bracket included.
    #[inline]
    pub fn container(start: u32, kind: Kind, nodes: usize) -> Self {
        Self { start, shape: (nodes as u32) << 3 | kind as u32 }
    }

    #[inline]
    pub fn kind(self) -> Kind {
        Self::KINDS[self.shape as usize & 7]
    }

    #[inline]
    pub fn is_plain(self) -> bool {
        self.shape & 7 == Self::PLAIN
    }

    /// How many of the following nodes belong to this list or object.
    #[inline]
    pub fn inner_nodes(self) -> u32 {
        let is_container = [Kind::Array as u32, Kind::Object as u32].contains(&(self.shape & 7));
        if is_container { self.shape >> 3 } else { 0 }
    }

    /// The offset of the end. It is only valid for a node with no inner nodes.
    #[inline]
    pub fn end(self) -> u32 {
        self.start + (self.shape >> 3)
    }
}
