//! A file's text and its JSON tree.

use std::fmt;
use std::string::FromUtf8Error;

use super::encoding::{Encoding, decode};
use super::locate::Locator;
use super::node::{Node, Tree};
use super::raw::Span;
use super::reader::{self, Breakage, BreakageKind, InputLimit, Parsed};
use super::slip::{Slip, SlipKind};

/// A rank table file as read: its text, its JSON tree, and whatever in it was not JSON.
///
/// Reading never fails. [`validate`](crate::validate) reports what was wrong.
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
    encoding: Encoding,
    slips: Vec<Slip>,
    breakage: Option<Breakage>,
}

impl Document {
    /// The size of the largest file that is read.
    pub const MAX_BYTES: usize = 256 << 20;

    /// Reads a file's bytes, in UTF-8, UTF-16 or GBK.
    pub fn parse(bytes: impl Into<Vec<u8>>) -> Self {
        let bytes = bytes.into();
        if bytes.len() > Self::MAX_BYTES {
            return Self::too_large();
        }
        let (text, encoding) = match String::from_utf8(bytes) {
            // A wide encoding has a zero in its first bytes.
            Ok(text) if !text.bytes().take(4).any(|byte| byte == 0) => (text, Encoding::Utf8),
            Ok(text) => decode(text.into_bytes()),
            Err(error) => decode_with_junk_behind(error),
        };
        Self::in_encoding(text, encoding)
    }

    fn in_encoding(text: String, encoding: Encoding) -> Self {
        if text.len() > Self::MAX_BYTES {
            return Self::too_large();
        }
        let Parsed { nodes, slips, breakage } = reader::read(&text);
        Self { tree: Tree { text, nodes }, encoding, slips, breakage }
    }

    /// Of text that we have written.
    pub(crate) fn of_text(text: String) -> Self {
        Self::in_encoding(text, Encoding::Utf8)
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
    /// In a 2.0 table every byte counts. In the others layout and key order do not.
    pub fn checksum(&self) -> Option<u32> {
        let root = self.root().filter(|_| self.is_json_to_hccl())?;
        Some(if self.is_summed_by_bytes() {
            crc32fast::hash(self.tree.text.as_bytes())
        } else {
            crc32fast::hash(super::canonical_json(root).as_bytes())
        })
    }

    /// Whether both have a checksum, and it is the same.
    pub(crate) fn has_checksum_of(&self, other: &Self) -> bool {
        let has_one = |document: &Self| document.root().is_some() && document.is_json_to_hccl();
        has_one(self)
            && has_one(other)
            && (self.tree.text == other.tree.text || self.checksum() == other.checksum())
    }

    pub(crate) fn is_summed_by_bytes(&self) -> bool {
        self.root()
            .and_then(|root| root.get("version"))
            .is_some_and(|version| version.text() == "2.0")
    }

    fn is_json_to_hccl(&self) -> bool {
        let is_skipped =
            |slip: &Slip| matches!(slip.kind, SlipKind::ByteOrderMark | SlipKind::TrailingData);
        self.encoding == Encoding::Utf8 && self.slips.iter().all(is_skipped)
    }

    /// The top-level value, unless reading broke off.
    pub(crate) fn root(&self) -> Option<Node<'_>> {
        self.tree.root()
    }

    /// The first line on which `key` has this value, alone or in a list joined by commas.
    #[cfg(feature = "cli")]
    pub(crate) fn line_of(&self, key: &str, value: &str) -> Option<usize> {
        let mut nodes =
            (1..self.tree.nodes.len() as u32).map(|index| Node { tree: &self.tree, index });
        let found = nodes.find(|node| {
            node.key().text() == key && node.text().split(',').any(|part| part == value)
        })?;
        Some(self.locator().position(found.span().start as usize).0)
    }

    pub(crate) fn locator(&self) -> Locator<'_> {
        Locator::new(&self.tree)
    }

    pub(crate) fn encoding(&self) -> Encoding {
        self.encoding
    }

    pub(crate) fn slips(&self) -> &[Slip] {
        &self.slips
    }

    pub(crate) fn breakage(&self) -> Option<Breakage> {
        self.breakage
    }
}

/// HCCL stops reading at the end of the top-level value, so bad bytes behind it say nothing of the
/// encoding.
fn decode_with_junk_behind(error: FromUtf8Error) -> (String, Encoding) {
    let valid = String::from_utf8_lossy(&error.as_bytes()[..error.utf8_error().valid_up_to()]);
    match reader::read(&valid).breakage {
        None => decode(String::from_utf8_lossy(error.as_bytes()).into_owned().into_bytes()),
        Some(_) => decode(error.into_bytes()),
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
