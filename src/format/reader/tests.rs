//! Checks the reader against serde_json: both must accept the same texts, and read the same values.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

use crate::format::{Document, canonical_json};

/// Pieces that sit on the borders of the grammar.
const PIECES: &[&str] = &[
    "{", "}", "[", "]", ",", ":", "\"", "\\", "\\u", "\\ud83d", "\\ude00", "\\u0000", "\\n", "0",
    "-", "1", ".", "e", "E+", "e999", "true", "null", "nul", " ", "\n", "\r", "\t", "\u{c}", "\0",
    "\u{7f}", "//", "/*", "*/", "#", "“", "”", "'", "，", "：", "\u{a0}", "\u{feff}", "...", "…",
    "é", "节", "😀", "x", "\"a\"", "\"a\":",
];

fn text() -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(PIECES), 0..4).prop_map(|pieces| pieces.concat())
}

fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((text(), inner), 0..4)
                .prop_map(|members| members.into_iter().collect()),
        ]
    })
}

/// `-0` is an integer to HCCL and a float to serde_json.
fn is_same(ours: &Value, theirs: &Value) -> bool {
    match (ours, theirs) {
        (Value::Number(a), Value::Number(b)) => {
            a == b || (a.as_f64() == Some(0.0) && b.as_f64() == Some(0.0))
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.keys().eq(b.keys()) && a.values().zip(b.values()).all(|(a, b)| is_same(a, b))
        }
        _ => ours == theirs,
    }
}

fn assert_agrees(bytes: &[u8]) {
    let document = Document::parse(bytes);
    let is_clean = !document.has_bad_bytes() && document.slips.is_empty();
    let ours = if is_clean { document.root().map(canonical_json) } else { None };
    let shown = String::from_utf8_lossy(bytes);
    match (ours, serde_json::from_slice::<Value>(bytes)) {
        (Some(ours), Ok(theirs)) => {
            assert!(is_same(&serde_json::from_str(&ours).unwrap(), &theirs), "{shown}")
        }
        (ours, theirs) => assert_eq!(ours.is_some(), theirs.is_ok(), "{shown}"),
    }
}

proptest! {
    #![proptest_config(Config { cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn sound_json_is_read_and_summed_as_serde_json_writes_it(value in value()) {
        let document = Document::parse(format!("{value:#}"));
        prop_assert!(document.slips.is_empty());
        prop_assert_eq!(canonical_json(document.root().unwrap()), value.to_string());
    }

    #[test]
    fn mutated_json_is_judged_as_serde_json_judges_it(
        value in value(),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..3usize, prop::sample::select(PIECES)), 1..3),
    ) {
        let mut bytes = value.to_string().into_bytes();
        for (at, removed, piece) in edits {
            let start = at.index(bytes.len() + 1);
            bytes.splice(start..(start + removed).min(bytes.len()), piece.bytes());
        }
        assert_agrees(&bytes);
    }

    #[test]
    fn loose_pieces_are_judged_as_serde_json_judges_them(pieces in prop::collection::vec(prop::sample::select(PIECES), 0..6)) {
        assert_agrees(pieces.concat().as_bytes());
        assert_agrees(format!("[{}]", pieces.concat()).as_bytes());
        assert_agrees(format!("\"{}\"", pieces.concat()).as_bytes());
    }
}
