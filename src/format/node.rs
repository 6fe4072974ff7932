//! The JSON tree: a flat array in document order, in which a key is the node before its value.

use std::borrow::Cow;
use std::ops::Range;

use super::Document;
use super::reader::unescape;

/// A range of bytes in a document's text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    /// Offsets fit, because the reader refuses text of more than 256 MiB.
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

#[derive(Debug, Clone, Copy)]
pub(super) struct RawNode {
    pub span: Span,
    /// Three bits for the kind, and above them an index, which the limit on values keeps small.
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

    /// `next` is the index that follows its last descendant.
    #[inline]
    pub fn new(span: Span, kind: Kind, is_plain: bool, next: usize) -> Self {
        let tag = if is_plain { Self::PLAIN } else { kind as u32 };
        Self { span, shape: (next as u32) << 3 | tag }
    }

    #[inline]
    pub fn kind(self) -> Kind {
        Self::KINDS[self.shape as usize & 7]
    }

    #[inline]
    fn is_plain(self) -> bool {
        self.shape & 7 == Self::PLAIN
    }

    #[inline]
    fn next(self) -> u32 {
        self.shape >> 3
    }
}

/// A value or a key of a document. It is packed, since a cluster holds four for each device.
#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
pub(crate) struct Node<'d> {
    pub(super) document: &'d Document,
    pub(super) index: u32,
}

impl<'d> Node<'d> {
    #[inline]
    fn raw(self) -> RawNode {
        self.document.nodes[self.index as usize]
    }

    #[inline]
    pub fn kind(self) -> Kind {
        self.raw().kind()
    }

    pub fn span(self) -> Span {
        self.raw().span
    }

    /// The text as it stands in the file.
    pub fn source(self) -> &'d str {
        &self.document.text[self.span().range()]
    }

    /// A string's value, or any other node's source.
    #[inline(always)]
    pub fn text(self) -> Cow<'d, str> {
        let raw = self.raw();
        if raw.is_plain() {
            Cow::Borrowed(
                &self.document.text[raw.span.start as usize + 1..raw.span.end as usize - 1],
            )
        } else {
            self.uncommon_text()
        }
    }

    #[inline(never)]
    fn uncommon_text(self) -> Cow<'d, str> {
        if self.kind() == Kind::String {
            Cow::Owned(unescape(self.source()))
        } else {
            Cow::Borrowed(self.source())
        }
    }

    /// The bytes of `text`, for nearly every string, and with less work.
    #[inline(always)]
    pub fn plain(self) -> Option<&'d [u8]> {
        let raw = Some(self.raw()).filter(|raw| raw.is_plain())?;
        self.document.text.as_bytes().get(raw.span.start as usize + 1..raw.span.end as usize - 1)
    }

    /// The position of its `text` among these.
    #[inline(always)]
    pub fn position_in(self, mut texts: impl Iterator<Item = impl AsRef<str>>) -> Option<usize> {
        match self.plain() {
            Some(own) => texts.position(|text| text.as_ref().as_bytes() == own),
            None => texts.position(|text| self.uncommon_text() == text.as_ref()),
        }
    }

    pub fn as_str(self) -> Option<Cow<'d, str>> {
        (self.kind() == Kind::String).then(|| self.text())
    }

    /// The key of a value that stands in an object.
    pub fn key(self) -> Node<'d> {
        Node { index: self.index.saturating_sub(1), ..self }
    }

    fn children(self, of: Kind) -> impl Iterator<Item = Node<'d>> + Clone {
        let end = if self.kind() == of { self.raw().next() } else { 0 };
        let mut index = self.index + 1;
        std::iter::from_fn(move || {
            let child = (index < end).then_some(Node { index, ..self })?;
            index = child.raw().next();
            Some(child)
        })
    }

    /// An array's items; none for any other kind.
    pub fn items(self) -> impl Iterator<Item = Node<'d>> + Clone {
        self.children(Kind::Array)
    }

    /// An object's keys and values, repeats included; none for any other kind.
    pub fn members(self) -> impl Iterator<Item = (Node<'d>, Node<'d>)> {
        let mut children = self.children(Kind::Object);
        std::iter::from_fn(move || Some((children.next()?, children.next()?)))
    }

    /// The value of `key`. Of several the last wins, as in HCCL.
    pub fn get(self, key: &str) -> Option<Node<'d>> {
        self.members()
            .filter(|(name, _)| name.position_in([key].iter()).is_some())
            .last()
            .map(|(_, value)| value)
    }

    /// The first item of the list under `key`.
    pub fn first_of(self, key: &str) -> Option<Node<'d>> {
        self.get(key)?.items().next()
    }

    /// The value that a JSON pointer names, from this one.
    pub fn at_pointer(self, pointer: &str) -> Option<Node<'d>> {
        pointer.split('/').skip(1).try_fold(self, |node, step| match node.kind() {
            Kind::Array => node.items().nth(step.parse().ok()?),
            _ => node.get(&step.replace("~1", "/").replace("~0", "~")),
        })
    }

    /// The child after this one in `parent`.
    pub(super) fn sibling_in(self, parent: Node<'d>) -> Option<Node<'d>> {
        let index = self.raw().next();
        (index < parent.raw().next()).then_some(Node { index, ..self })
    }

    pub fn document(self) -> &'d Document {
        self.document
    }
}
