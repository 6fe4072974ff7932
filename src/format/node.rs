//! The JSON tree: a flat array in document order, in which a key is the node before its value.

use std::borrow::Cow;

use super::escapes::unescape;
use super::raw::{Kind, RawNode, Span};

pub(super) struct Tree {
    pub text: String,
    /// Empty if reading broke off.
    pub nodes: Vec<RawNode>,
}

impl Tree {
    pub fn root(&self) -> Option<Node<'_>> {
        (!self.nodes.is_empty()).then_some(Node { tree: self, index: 0 })
    }
}

/// A value or a key of a document. The struct is packed, since a cluster holds four for each device.
#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
pub(crate) struct Node<'d> {
    pub(super) tree: &'d Tree,
    pub(super) index: u32,
}

impl<'d> Node<'d> {
    #[inline]
    fn raw(self) -> RawNode {
        self.tree.nodes[self.index as usize]
    }

    #[inline]
    pub fn kind(self) -> Kind {
        self.raw().kind()
    }

    /// The node of the closing bracket, or this node if it is no list or object.
    #[inline]
    fn last(self) -> Self {
        Self { index: self.index + self.raw().inner_nodes(), ..self }
    }

    pub fn span(self) -> Span {
        Span { start: self.raw().start, end: self.last().raw().end() }
    }

    /// The text as it stands in the file.
    pub fn source(self) -> &'d str {
        &self.tree.text[self.span().range()]
    }

    /// A string's value, or any other node's source.
    #[inline(always)]
    pub fn text(self) -> Cow<'d, str> {
        let raw = self.raw();
        if raw.is_plain() {
            Cow::Borrowed(&self.tree.text[raw.start as usize + 1..raw.end() as usize - 1])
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
        self.tree.text.as_bytes().get(raw.start as usize + 1..raw.end() as usize - 1)
    }

    /// The position of this node's `text` among `texts`.
    #[inline(always)]
    pub fn position_in(self, mut texts: impl Iterator<Item = impl AsRef<str>>) -> Option<usize> {
        match self.plain() {
            Some(own) => texts.position(|text| are_equal(text.as_ref().as_bytes(), own)),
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
        let end = if self.kind() == of { self.last().index } else { 0 };
        let mut index = self.index + 1;
        std::iter::from_fn(move || {
            let child = (index < end).then_some(Node { index, ..self })?;
            index = child.last().index + 1;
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

    /// The value of `key`. If the key is repeated, the last value counts, as in HCCL.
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

    /// The value that a JSON pointer names, starting from this node.
    #[cfg(feature = "cli")]
    pub fn at_pointer(self, pointer: &str) -> Option<Node<'d>> {
        pointer.split('/').skip(1).try_fold(self, |node, step| match node.kind() {
            Kind::Array => node.items().nth(step.parse().ok()?),
            _ => node.get(&step.replace("~1", "/").replace("~0", "~")),
        })
    }

    /// The child after this one in `parent`.
    pub(super) fn sibling_in(self, parent: Node<'d>) -> Option<Node<'d>> {
        let index = self.last().index + 1;
        (index < parent.last().index).then_some(Node { index, ..self })
    }

    pub fn whole_text(self) -> &'d str {
        &self.tree.text
    }
}

/// Compares two keys. Keys are short, so comparing both ends costs less than a call of `memcmp`.
#[inline(always)]
fn are_equal(one: &[u8], other: &[u8]) -> bool {
    fn ends<const N: usize>(bytes: &[u8]) -> (Option<&[u8; N]>, Option<&[u8; N]>) {
        (bytes.first_chunk(), bytes.last_chunk())
    }
    match one.len() {
        length if length != other.len() => false,
        4..8 => ends::<4>(one) == ends::<4>(other),
        8..=16 => ends::<8>(one) == ends::<8>(other),
        _ => one == other,
    }
}
