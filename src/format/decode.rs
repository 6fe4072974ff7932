//! A file's bytes as text.

use std::borrow::Cow;

/// How a file's bytes differed from valid UTF-8.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Decoding {
    /// The file began with the byte order mark of UTF-16.
    pub is_utf16: bool,
    /// Some bytes could not be decoded, and stand as U+FFFD in the text.
    pub has_errors: bool,
}

/// Decodes UTF-8, or UTF-16 that has a byte order mark. No other encoding is guessed.
///
/// Valid UTF-8 is returned whole, with its mark, since HCCL's checksum of a 2.0 table covers every
/// byte.
pub(crate) fn decode(bytes: Vec<u8>) -> (String, Decoding) {
    let (text, encoding, has_errors) = encoding_rs::UTF_8.decode(&bytes);
    let decoding = Decoding { is_utf16: encoding != encoding_rs::UTF_8, has_errors };
    match text {
        // The bytes are valid. Their buffer is kept, because a table can be too large to copy.
        Cow::Borrowed(_) => (String::from_utf8(bytes).unwrap_or_default(), decoding),
        Cow::Owned(text) => (text, decoding),
    }
}
