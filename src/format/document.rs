//! A file's text and its JSON tree.

use std::fmt;

use super::decode::{Decoding, decode};
use super::locate::Locator;
use super::node::{Node, Tree};
use super::raw::{Kind, Span};
use super::reader::{self, Breakage, BreakageKind, InputLimit, Parsed};
use super::slip::Slip;
use super::slip::SlipKind::{ByteOrderMark, TrailingData};
use crate::text::is_garbled;

/// The keys whose values name a server, a pod or a network. The other values that we use are
/// numbers, addresses or fixed words, which have rules of their own.
const NAME_KEYS: [&str; 6] =
    ["server_id", "host_ip", "container_ip", "super_pod_id", "pod_name", "net_instance_id"];

/// A parsed rank table file: its text, its JSON tree, and any syntax errors.
///
/// Parsing never fails. [`validate`](crate::validate) reports the errors.
///
/// ```
/// use ranktable::Document;
///
/// let spaced = Document::parse(r#"{ "version": "1.0", "status": "completed" }"#);
/// let packed = Document::parse(r#"{"status":"completed","version":"1.0"}"#);
/// assert_eq!(spaced.checksum(), packed.checksum());
/// ```
pub struct Document {
    tree: Tree,
    decoding: Decoding,
    pub(crate) slips: Vec<Slip>,
    pub(crate) breakage: Option<Breakage>,
}

impl Document {
    /// The size of the largest file that is read.
    pub const MAX_BYTES: usize = 256 << 20;

    /// Reads a file's bytes, in UTF-8, or in UTF-16 with a byte order mark.
    pub fn parse(bytes: impl Into<Vec<u8>>) -> Self {
        let bytes = bytes.into();
        if bytes.len() > Self::MAX_BYTES {
            return Self::too_large();
        }
        let (text, decoding) = decode(bytes);
        Self { decoding, ..Self::of_text(text) }
    }

    /// Reads text that needs no decoding.
    pub(crate) fn of_text(text: String) -> Self {
        if text.len() > Self::MAX_BYTES {
            return Self::too_large();
        }
        let Parsed { nodes, slips, breakage } = reader::read(&text);
        Self { tree: Tree { text, nodes }, decoding: Decoding::default(), slips, breakage }
    }

    /// Stands for a file past the size limit, which need not be read to be refused.
    pub(crate) fn too_large() -> Self {
        let breakage = Breakage {
            kind: BreakageKind::Limit(InputLimit::Size),
            span: Span::new(0, 0),
            opener: None,
        };
        Self { breakage: Some(breakage), ..Self::parse("") }
    }

    /// The decoded text, to which diagnostics refer.
    pub fn text(&self) -> &str {
        &self.tree.text
    }

    /// The CRC-32 that ranks compare before they connect, or `None` if HCCL could not parse the
    /// file.
    ///
    /// In a 2.0 table, every byte affects the checksum. In the other forms, white space and the
    /// order of keys do not.
    pub fn checksum(&self) -> Option<u32> {
        let root = self.root_for_hccl()?;
        Some(if self.is_summed_by_bytes() {
            crc32fast::hash(self.tree.text.as_bytes())
        } else {
            crc32fast::hash(super::canonical_json(root).as_bytes())
        })
    }

    /// Whether both have a checksum, and it is the same.
    pub(crate) fn has_checksum_of(&self, other: &Self) -> bool {
        self.root_for_hccl().is_some()
            && other.root_for_hccl().is_some()
            && (self.tree.text == other.tree.text || self.checksum() == other.checksum())
    }

    fn is_summed_by_bytes(&self) -> bool {
        self.root()
            .and_then(|root| root.get("version"))
            .is_some_and(|version| version.text() == "2.0")
    }

    /// The top-level value, if HCCL can parse the file.
    fn root_for_hccl(&self) -> Option<Node<'_>> {
        let is_skipped = |slip: &Slip| matches!(slip.kind, ByteOrderMark | TrailingData);
        let is_utf8 = !self.is_utf16() && self.first_bad_bytes().is_none();
        if is_utf8 && self.slips.iter().all(is_skipped) { self.root() } else { None }
    }

    /// The top-level value, unless reading broke off.
    pub(crate) fn root(&self) -> Option<Node<'_>> {
        self.tree.root()
    }

    /// The first line on which `key` has this value, alone or in a list joined by commas.
    #[cfg(feature = "cli")]
    pub(crate) fn line_of(&self, key: &str, value: &str) -> Option<usize> {
        let found = self.nodes().find(|node| {
            node.key().text() == key && node.text().split(',').any(|part| part == value)
        })?;
        Some(self.locator().position(found.span().start as usize).0)
    }

    pub(crate) fn locator(&self) -> Locator<'_> {
        Locator::new(&self.tree)
    }

    /// The top-level value, and then every key and value, in the file's order.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = Node<'_>> {
        (0..self.tree.nodes.len() as u32).map(|index| Node { tree: &self.tree, index })
    }

    pub(crate) fn is_utf16(&self) -> bool {
        self.decoding.is_utf16
    }

    /// Whether any bytes of the file could not be decoded.
    pub(crate) fn has_bad_bytes(&self) -> bool {
        self.decoding.has_errors
    }

    /// The first bytes that could not be decoded. Bytes behind the top-level value do not count,
    /// since HCCL stops reading there.
    pub(crate) fn first_bad_bytes(&self) -> Option<Span> {
        if !self.has_bad_bytes() {
            return None;
        }
        let end = self.root().map_or(self.text().len(), |root| root.span().end as usize);
        let start = self.text()[..end].find(char::REPLACEMENT_CHARACTER)?;
        Some(Span::new(start, start + char::REPLACEMENT_CHARACTER.len_utf8()))
    }

    /// The first name that holds U+FFFD or NUL. If bytes could not be decoded, any key or value
    /// counts, since a copy of the table would lose its text.
    pub(crate) fn first_garbled_text(&self) -> Option<Node<'_>> {
        // U+FFFD begins with 0xEF, and an escape with a backslash. Most tables have neither.
        memchr::memchr3(0xEF, b'\\', 0, self.text().as_bytes())?;
        let is_name = |node: &Node| node.key().position_in(NAME_KEYS.iter()).is_some();
        self.nodes()
            .skip(1)
            .filter(|node| matches!(node.kind(), Kind::String | Kind::Bare))
            .filter(|node| self.has_bad_bytes() || is_name(node))
            .find(|node| node.text().contains(is_garbled))
    }
}

impl fmt::Debug for Document {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Document")
            .field("bytes", &self.tree.text.len())
            .finish_non_exhaustive()
    }
}
