//! Bytes to text, in the encodings that editors and spreadsheets save.

use std::fmt;

const UTF8_BOM: &[u8] = b"\xEF\xBB\xBF";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Encoding {
    Utf8,
    Utf16,
    Utf32,
    /// A guess, since GBK has no mark.
    Gbk,
    /// A guess, and a weak one: any bytes decode.
    Windows1252,
    /// Bytes that no encoding explains were replaced with U+FFFD.
    Damaged,
}

impl Encoding {
    /// Whether the text outside ASCII may not be what its writer meant.
    pub fn is_guess(self) -> bool {
        matches!(self, Self::Gbk | Self::Windows1252 | Self::Damaged)
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Utf8 => "UTF-8",
            Self::Utf16 => "UTF-16",
            Self::Utf32 => "UTF-32",
            Self::Gbk => "GBK",
            Self::Windows1252 => "Windows-1252",
            Self::Damaged => "damaged text",
        })
    }
}

/// The text, with any byte order mark kept as U+FEFF.
pub(crate) fn decode(bytes: Vec<u8>) -> (String, Encoding) {
    // With no mark, a wide encoding shows in the zero bytes of the first, ASCII, characters.
    match bytes[..] {
        [0xFF, 0xFE, 0, 0, ..] | [1..=0x7F, 0, 0, 0, _, _, 0, 0, ..] => {
            utf32(&bytes, u32::from_le_bytes)
        }
        [0, 0, 0xFE, 0xFF, ..] | [0, 0, 0, 1..=0x7F, ..] => utf32(&bytes, u32::from_be_bytes),
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, 1..=0xFF, 0, ..] => {
            with(encoding_rs::UTF_16LE, &bytes, Encoding::Utf16)
        }
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, 0, 1..=0xFF, ..] => {
            with(encoding_rs::UTF_16BE, &bytes, Encoding::Utf16)
        }
        _ => match String::from_utf8(bytes) {
            Ok(text) => (text, Encoding::Utf8),
            Err(error) => legacy(error.as_bytes(), error.utf8_error().valid_up_to()),
        },
    }
}

fn legacy(bytes: &[u8], valid_up_to: usize) -> (String, Encoding) {
    // Two bytes of GBK can pass for UTF-8 by chance, but hardly a longer sequence.
    let began_as_utf8 = bytes.starts_with(UTF8_BOM)
        || bytes[..valid_up_to].iter().filter(|byte| **byte >= 0xE0).count() > 1;
    if began_as_utf8 {
        (String::from_utf8_lossy(bytes).into_owned(), Encoding::Damaged)
    } else if looks_like_gbk(bytes) {
        with(encoding_rs::GBK, bytes, Encoding::Gbk)
    } else {
        with(encoding_rs::WINDOWS_1252, bytes, Encoding::Windows1252)
    }
}

/// Common Chinese characters are two high bytes, while a Western accent or quote stands alone.
fn looks_like_gbk(bytes: &[u8]) -> bool {
    let (mut common, mut other) = (0usize, 0usize);
    let mut rest = bytes.iter();
    while let Some(lead) = rest.by_ref().find(|byte| !byte.is_ascii()) {
        match (lead, rest.next()) {
            (0xA1.., Some(0xA1..)) => common += 1,
            _ => other += 1,
        }
    }
    common > other
}

fn with(
    decoder: &'static encoding_rs::Encoding,
    bytes: &[u8],
    name: Encoding,
) -> (String, Encoding) {
    let (text, damaged) = decoder.decode_without_bom_handling(bytes);
    (text.into_owned(), if damaged { Encoding::Damaged } else { name })
}

fn utf32(bytes: &[u8], unit: fn([u8; 4]) -> u32) -> (String, Encoding) {
    let (units, rest) = bytes.as_chunks::<4>();
    let characters = units.iter().map(|bytes| char::from_u32(unit(*bytes)));
    let whole = rest.is_empty() && characters.clone().all(|character| character.is_some());
    let text = characters.map(|character| character.unwrap_or(char::REPLACEMENT_CHARACTER));
    (text.collect(), if whole { Encoding::Utf32 } else { Encoding::Damaged })
}
