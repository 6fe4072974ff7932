//! CANN's error codes, found by their shape.

/// The beginnings of all codes, such as `EZ1`.
pub(super) fn words() -> impl Iterator<Item = String> {
    let modules = ('A'..='Z').chain('0'..='9');
    itertools::iproduct!(modules, '0'..='9').map(|(module, digit)| format!("E{module}{digit}"))
}

/// A line of CANN's that starts with a code, as in `EZ1001: text` or `Title(EZ1001): text`.
pub(super) struct Coded<'a> {
    pub code: &'a str,
    pub start: usize,
    /// `false` for `EZ9999: Inner Error!`, whose reason is on the next line.
    pub has_reason: bool,
}

pub(super) fn coded(text: &str) -> Option<Coded<'_>> {
    let bytes = text.as_bytes();
    let start = memchr::memchr_iter(b'E', bytes).find(|at| is_code_at(bytes, *at))?;
    let has_reason = !text.trim_end().ends_with("Inner Error!") && text.len() > start + 12;
    Some(Coded { code: &text[start..start + 6], start, has_reason })
}

fn is_code_at(bytes: &[u8], start: usize) -> bool {
    let [b'E', module, digits @ ..] = bytes.get(start..start + 6).unwrap_or_default() else {
        return false;
    };
    let rest = &bytes[start + 6..];
    let ends: [&[u8]; 4] = [b":", b"):", b"[PID", b"  "];
    (module.is_ascii_uppercase() || module.is_ascii_digit())
        && digits.iter().all(u8::is_ascii_digit)
        && bytes[..start].last().is_none_or(|last| b" \t:(]'\"".contains(last))
        && ends.iter().any(|end| rest.starts_with(end))
}

/// The code in torch_npu's closing line of an error, such as `ERR00100`.
pub(super) fn torch_npu_code(text: &str) -> Option<&str> {
    let (_, rest) = text.split_once("RankID:")?;
    let start = rest.find("ERR")?;
    rest.get(start..start + 8).filter(|code| code[3..].bytes().all(|byte| byte.is_ascii_digit()))
}

/// The six digits that a failed call of ACL returns.
pub(super) fn returned(text: &str) -> Option<&str> {
    let keys = ["error code is ", "runtime result = ", "retcode: "];
    let rest = keys.iter().find_map(|key| Some(text.split_once(key)?.1))?;
    let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
    (digits == 6).then(|| &rest[..6])
}
