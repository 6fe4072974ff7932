//! The escapes of JSON's strings.

/// The character of the escape that `text` begins with, after its backslash, and the escape's
/// length.
pub(super) fn escape(text: &str) -> Option<(char, usize)> {
    let character = match text.as_bytes().first()? {
        byte @ (b'"' | b'\\' | b'/') => char::from(*byte),
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        b'u' => {
            let first = code_unit(text.get(1..5)?)?;
            if let Some(character) = char::from_u32(first.into()) {
                return Some((character, 5));
            }
            let second = code_unit(text.get(5..11)?.strip_prefix("\\u")?)?;
            return Some((char::decode_utf16([first, second]).next()?.ok()?, 11));
        }
        _ => return None,
    };
    Some((character, 1))
}

fn code_unit(digits: &str) -> Option<u16> {
    // `from_str_radix` would take a sign, and JSON does not.
    if digits.starts_with('+') { None } else { u16::from_str_radix(digits, 16).ok() }
}

/// The value of a string that the reader took, given with its quotes.
pub(super) fn unescape(source: &str) -> String {
    let mut inner = source.chars();
    inner.next();
    inner.next_back();
    let mut rest = inner.as_str();
    let mut value = String::with_capacity(rest.len());
    while let Some((plain, escaped)) = rest.split_once('\\') {
        let (character, length) = escape(escaped).unwrap_or(('\\', 0));
        value.push_str(plain);
        value.push(character);
        rest = &escaped[length..];
    }
    value + rest
}
