//! The text of the file: its encoding, and whatever in it is not JSON.

use crate::check::example::{Example, V1_0};
use crate::check::fields::INPUT_LIMIT;
use crate::check::findings::{FindingText, Findings, words};
use crate::check::rule::Rule;
use crate::check::severity::Severity::Error;
use crate::format::{Breakage, BreakageKind, Document, Edit, InputLimit, Slip, SlipKind, Span};
use crate::table::Chips;
use crate::text::{SAVE_AS_UTF8, ascii_twin, brief, printable, quoted};

pub(in crate::check) const RULES: &[&Rule] = &[&JSON_SYNTAX, &TRAILING_DATA, &INPUT_LIMIT];

pub(in crate::check) const JSON_SYNTAX: Rule = Rule {
    name: "json-syntax",
    severity: Error,
    demand: "The file must be strict JSON in UTF-8.",
    why: "HCCL accepts a UTF-8 byte order mark and CRLF line ends. HCCL rejects comments, although \
          the examples in the manuals have them. HCCL also rejects trailing commas, curly quotes, \
          full-width punctuation, no-break spaces, UTF-16 and GBK. It reports all of these as \
          EI0004, with no line number.",
    cure: "correct the text; `ranktable validate --fix` fixes most of these mistakes",
    example: Example::swap(
        V1_0,
        r#""server_count": "2", // two servers"#,
        r#""server_count": "2","#,
    ),
};

const TRAILING_DATA: Rule = Rule {
    name: "trailing-data",
    severity: Error,
    demand: "There must be no text after the table's closing brace.",
    why: "In the 1.x forms, HCCL ignores the rest of the file. The rest may be a second table that \
          was meant to replace the first. After an extra closing brace, it may be a part of this \
          table. In 2.0, HCCL rejects the file.",
    cure: "remove the text, or the brace that ends the table too early",
    example: Example::swap(V1_0, "]}]\n}\n{\"version\": \"1.0\"}", "]}]\n}"),
};

pub(in crate::check) fn check(document: &Document, findings: &mut Findings) {
    let breakage = document.breakage;
    if let Some(Breakage { kind: BreakageKind::Limit(limit), span, .. }) = breakage {
        let message = match limit {
            InputLimit::Size => "the file is larger than the limit of 256 MiB",
            InputLimit::Values => "the file has more than the limit of 16777216 JSON values",
            InputLimit::Depth => "the nesting is deeper than the limit of 64 levels",
        };
        return findings.past_limit(&INPUT_LIMIT, span, message.to_owned());
    }
    if let Some(breakage) = breakage {
        // Reading broke off because of the zero bytes, so any other finding would be noise.
        if let Some(at) = document.text()[..breakage.span.end as usize].find('\0') {
            let message =
                "the file has a zero byte: it is not text, or is saved as UTF-16 or UTF-32";
            return findings
                .at(&JSON_SYNTAX, Span::new(at, at + 1))
                .say(|| words(message).help(SAVE_AS_UTF8));
        }
        findings
            .at(&JSON_SYNTAX, breakage.span)
            .say(|| describe_breakage(breakage, document.text()));
        if matches!(breakage.kind, BreakageKind::Empty | BreakageKind::NotJson) {
            return;
        }
    }
    check_encoding(document, findings);
    for slip in &document.slips {
        // Before a breakage, these kinds may be only its first symptoms.
        let is_doubtful =
            matches!(slip.kind, SlipKind::MissingComma | SlipKind::BareKey | SlipKind::BareValue);
        if !(is_doubtful && breakage.is_some()) {
            check_slip(*slip, document, findings);
        }
    }
}

fn check_encoding(document: &Document, findings: &mut Findings) {
    if let Some(span) = document.first_bad_bytes() {
        let message = "the file has bytes that are not UTF-8, the only encoding that HCCL reads";
        findings.at(&JSON_SYNTAX, span).say(|| words(message).help(SAVE_AS_UTF8));
    } else if document.is_utf16() {
        // `fix` saves the whole file as UTF-8. The empty edit only marks the finding as fixable.
        let edit = document.root().map(|_| Edit::insert(0, ""));
        let help = "save it as UTF-8, the only encoding that HCCL reads";
        findings
            .at(&JSON_SYNTAX, Span::new(0, 0))
            .fix(edit)
            .say(|| words("the file is saved as UTF-16").help(help));
    } else if let Some(node) = document.first_garbled_text() {
        // The text was garbled before this file was saved, so the file is valid to HCCL.
        let message =
            format!("{} has a replacement character or a zero byte", quoted(&node.text()));
        let help =
            "type the value again; HCCL accepts it, but ranktable's other commands reject it";
        findings.at(&JSON_SYNTAX, node).tolerated().say(|| words(message).help(help));
    }
}

fn check_slip(slip: Slip, document: &Document, findings: &mut Findings) {
    let source = &document.text()[slip.span.range()];
    // `fix` changes nothing in a file that cannot be read to its end.
    let edit = if document.root().is_some() { slip.edit(document.text()) } else { None };
    let draft = match slip.kind {
        // HCCL skips the mark, but the Python scripts that read the same table do not.
        SlipKind::ByteOrderMark => findings.at(&JSON_SYNTAX, slip.span).limit_of(Chips::NONE),
        // HCCL's parser treats a zero byte as the end of the text.
        SlipKind::TrailingData if source.starts_with('\0') => {
            findings.at(&TRAILING_DATA, slip.span).tolerated()
        }
        SlipKind::TrailingData => findings.at(&TRAILING_DATA, slip.span).refused_on(Chips::A950),
        SlipKind::Ellipsis => {
            findings.is_partial = true;
            findings.at(&JSON_SYNTAX, slip.span)
        }
        _ => findings.at(&JSON_SYNTAX, slip.span),
    };
    draft.cause((slip.kind, edit.is_some())).fix(edit).say(|| describe_slip(slip.kind, source));
}

fn describe_slip(kind: SlipKind, source: &str) -> FindingText {
    let first = source.chars().next().unwrap_or(' ');
    match kind {
        SlipKind::ByteOrderMark => {
            words("the file begins with a byte order mark").help("remove it")
        }
        SlipKind::Comment => words("JSON does not allow comments").help("remove the comment"),
        SlipKind::StrayComma => {
            words("a trailing comma has no entry after it").help("remove the comma")
        }
        SlipKind::MissingComma => {
            words("a comma is missing between two entries").help("add a comma here")
        }
        SlipKind::Quotes => {
            let style = if first == '\'' { "single" } else { "curly or full-width" };
            words(format!("a string is between {style} quotes")).help("use straight double quotes")
        }
        SlipKind::RawControl => words("a string contains a tab or another control character")
            .help("remove it, or write it as an escape"),
        SlipKind::WidePunctuation => words(format!("`{first}` is full-width punctuation"))
            .help(format!("write the ASCII `{}`", ascii_twin(first))),
        SlipKind::OddSpace => {
            let name = match first {
                '\u{a0}' | '\u{202f}' => "a no-break space",
                '\u{3000}' => "a full-width space",
                _ => "an invisible character",
            };
            words(format!("{name} (U+{:04X}) is not white space in JSON", first as u32))
                .help("use a plain space")
        }
        SlipKind::BareKey => words(format!("the key {} has no quotes", brief(source)))
            .help("put it in double quotes"),
        SlipKind::BareValue => {
            words(format!("{} is not a JSON value: it has no quotes", brief(source)))
                .help("write the real value, in double quotes")
        }
        SlipKind::Ellipsis => {
            words(format!("`{}` is a placeholder for missing entries", brief(source)))
                .help("write all the entries")
        }
        SlipKind::TrailingData => words("there is text after the end of the table"),
    }
}

fn describe_breakage(breakage: Breakage, text: &str) -> FindingText {
    let found = printable(&text[breakage.span.range()]);
    let message = match breakage.kind {
        BreakageKind::Empty => words("the file is empty")
            .help("make a table with `ranktable gen`; if a platform writes this file, wait for \
                   the platform to finish"),
        BreakageKind::NotJson | BreakageKind::Limit(_) => words("the file is not JSON")
            .help("a rank table begins with `{`; check that this is the file that you meant"),
        BreakageKind::Truncated => words("the file is truncated: it ends before the table does")
            .help("copy the file again, wait until it is completely written, or add the closing bracket"),
        BreakageKind::Expected(what) => words(format!("expected {what}, found `{found}`"))
            .help("look for a missing or stray bracket, comma or quote at or before this place"),
        BreakageKind::OpenString => words("a string is not closed on its line").help("add the closing `\"`"),
        BreakageKind::OpenComment => words("a comment is never closed").help("remove the comment"),
        BreakageKind::BadEscape => words("this is not a valid JSON escape").help("write a backslash as `\\\\`"),
        BreakageKind::HugeNumber => words("this number is too large for JSON").help("write a smaller number"),
    };
    match (breakage.kind, breakage.opener) {
        (BreakageKind::Truncated | BreakageKind::Expected(_), Some(opener)) => {
            message.see(opener, "this bracket is not closed")
        }
        _ => message,
    }
}
