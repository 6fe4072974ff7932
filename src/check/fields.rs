//! Reads an object's keys as HCCL does, and reports keys that are missing, misspelled, repeated or
//! of the wrong type.

use std::ops::RangeInclusive;

use itertools::Itertools;

use super::cluster::{Located, Text};
use super::example::{Example, V1_0, V1_2};
use super::findings::{Findings, fingerprint, words};
use super::rule::Rule;
use super::severity::Severity::{Error, Warning};
use crate::format::{Edit, Kind, Node, Slip, SlipKind};
use crate::table::{MAX_RANKS, parse_address};
use crate::text::{ascii_twin, brief, quoted};

pub(super) const RULES: &[&Rule] =
    &[&MISSING_FIELD, &WRONG_TYPE, &EMPTY_LIST, &NAME_LENGTH, &DUPLICATE_KEY, &UNKNOWN_FIELD];

pub(super) const MISSING_FIELD: Rule = Rule {
    name: "missing-field",
    severity: Error,
    demand: "The table must have every key that HCCL needs.",
    why: "HCCL stops at the first missing key. Without \"version\", HCCL expects the pod-groups \
          form. So a 1.0 table that lacks only its version fails with a confusing error about \
          group_count.",
    cure: "add the key, or correct its spelling",
    example: Example::swap(
        V1_0,
        r#""device_ip": "10.1.0.4""#,
        r#""device_ip": "10.1.0.4", "rank_id": "3""#,
    ),
};

pub(super) const WRONG_TYPE: Rule = Rule {
    name: "wrong-type",
    severity: Error,
    demand: "Numbers must be strings in the 1.x forms, and JSON numbers in 2.0.",
    why: "HCCL does not convert between types, and does not treat null as a missing key. Each list \
          must be an array of objects.",
    cure: "write the value with the type that HCCL reads",
    example: Example::swap(V1_0, r#""rank_id": 3"#, r#""rank_id": "3""#),
};

pub(super) const EMPTY_LIST: Rule = Rule {
    name: "empty-list",
    severity: Error,
    demand: "A list that HCCL reads must have at least one entry.",
    why: "HCCL rejects a table with no servers, a server with no devices and a super pod with no \
          servers.",
    cure: "add an entry to the list, or remove the object that contains the list",
    example: Example::swap(
        V1_2,
        r#""server_list": []"#,
        r#""server_list": [{"server_id": "c"}, {"server_id": "d"}]"#,
    ),
};

const NAME_LENGTH: Rule = Rule {
    name: "name-length",
    severity: Error,
    demand: "Each name must have a length that HCCL accepts.",
    why: "group_name, pod_name, super_pod_id and collective_id can have at most 127 bytes. In 2.0, \
          net_instance_id must have 1 to 1024 bytes, plane_id at most 1024, and the name of a port \
          1 to 32. A Chinese character is three bytes.",
    cure: "use a name whose length HCCL accepts",
    example: Example::swap(
        super::example::V2_0,
        r#""net_instance_id": """#,
        r#""net_instance_id": "cluster""#,
    ),
};

pub(super) const INPUT_LIMIT: Rule = Rule {
    name: "input-limit",
    severity: Error,
    demand: "The input must be within ranktable's own limits.",
    why: "A file can have at most 256 MiB, 16,777,216 JSON values, 64 levels of nesting and \
          1,048,576 ranks. The limits keep memory use under 1 GiB. If the input exceeds a limit, \
          `validate` does not check the table, and exits with code 2.",
    cure: "check that this is the file that you meant",
    example: Example::at(
        V1_0,
        r#""status""#,
        concat!(
            r#""notes": [[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[["#,
            "\n  ",
            r#"]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]], "status""#
        ),
        r#""notes": [], "status""#,
    ),
};

const DUPLICATE_KEY: Rule = Rule {
    name: "duplicate-key",
    severity: Warning,
    demand: "An object should have each key only once.",
    why: "HCCL uses the last value and prints no warning. A person who reads the file sees the \
          first value.",
    cure: "remove one of the two keys",
    example: Example::swap(V1_0, r#""rank_id": "0", "rank_id": "3""#, r#""rank_id": "3""#),
};

const UNKNOWN_FIELD: Rule = Rule {
    name: "unknown-field",
    severity: Warning,
    demand: "No key should look like a misspelling of a key that HCCL reads.",
    why: "HCCL ignores keys that it does not know, so a misspelled optional key has no effect. \
          ranktable reports a key only if it is within two edits of a known key. You can keep any \
          other keys.",
    cure: "correct the spelling",
    example: Example::swap(super::example::ONE_SERVER, r#""host_prot""#, r#""host_port""#),
};

/// Spelling hints stop here, so that a file of nothing but unknown keys is still quick.
const MAX_SPELLINGS: usize = 10_000;
/// Keys that common generators write. They are never typos, however near to HCCL's own keys.
const COMMON_EXTRA_KEYS: &[&str] = &[
    "host_nic_ip",
    "container_ip",
    "server_ip",
    "pod_ip",
    "dpu_ip",
    "hardware_type",
    "device_logical_id",
];

#[derive(Clone, Copy)]
pub(super) struct Key {
    pub name: &'static str,
    is_required: bool,
    /// The only value that a missing key could have.
    only_value: Option<&'static str>,
}

pub(super) const fn required(name: &'static str) -> Key {
    Key { name, is_required: true, only_value: None }
}

pub(super) const fn optional(name: &'static str) -> Key {
    Key { name, is_required: false, only_value: None }
}

pub(super) const fn always(name: &'static str, value: &'static str) -> Key {
    Key { name, is_required: true, only_value: Some(value) }
}

pub(super) const fn required_if(condition: bool, name: &'static str) -> Key {
    Key { name, is_required: condition, only_value: None }
}

/// A kind of object, and the keys that are read in it.
pub(super) struct Shape<const N: usize>(pub &'static str, pub [Key; N]);

/// One key of an object, present or not.
#[derive(Clone, Copy)]
pub(super) struct Field<'d> {
    pub key: &'static str,
    pub value: Option<Node<'d>>,
}

impl<const N: usize> Shape<N> {
    /// Reads the keys of `object`. A misspelled required key is reported and then still read,
    /// so that the faults in its value are found too.
    #[inline(always)]
    pub fn read<'d>(&self, object: Node<'d>, findings: &mut Findings) -> Option<[Field<'d>; N]> {
        let Self(noun, keys) = self;
        if object.kind() != Kind::Object {
            wrong_type(object, &format!("this {noun}"), "an object", None, findings);
            return None;
        }
        let mut fields = keys.map(|key| Field { key: key.name, value: None });
        let mut has_unknown_keys = false;
        for (key, value) in object.members() {
            match key.position_in(keys.iter().map(|key| key.name)).map(|index| &mut fields[index]) {
                Some(field) => {
                    if let Some(earlier) = field.value.replace(value) {
                        duplicate_key(field.key, earlier, value, findings);
                    }
                }
                None => has_unknown_keys |= key.position_in(COMMON_EXTRA_KEYS.iter()).is_none(),
            }
        }
        if has_unknown_keys {
            self.check_spelling(object, &mut fields, findings);
        }
        for (key, field) in keys.iter().zip(&fields) {
            if key.is_required && field.value.is_none() {
                report_missing(object, noun, *key, findings);
            }
        }
        Some(fields)
    }

    #[cold]
    fn check_spelling<'d>(
        &self,
        object: Node<'d>,
        fields: &mut [Field<'d>; N],
        findings: &mut Findings,
    ) {
        let Self(noun, keys) = self;
        for (unknown, value) in object.members() {
            let name = unknown.text();
            if keys.iter().any(|key| key.name == name) || COMMON_EXTRA_KEYS.contains(&&*name) {
                continue;
            }
            let nearest = self.nearest(&name, findings);
            let candidates = (0..N).filter(|index| nearest & (1 << index) != 0);
            let absent: Vec<usize> =
                candidates.clone().filter(|index| fields[*index].value.is_none()).collect();
            let Some(index) = absent.first().copied().or(candidates.min()) else { continue };
            let Key { name: meant, is_required, .. } = keys[index];
            let is_certain = absent.len() == 1 && is_only_misspelt(&name, meant, value);
            let rename = is_certain.then(|| Edit::string(unknown.span(), meant));
            let help = || format!("rename it to \"{meant}\"");
            if is_required && !absent.is_empty() {
                fields[index].value = Some(value);
                let draft = findings.at(&MISSING_FIELD, unknown).cause((meant, &name));
                draft.fix(rename).say(|| {
                    words(format!("this {noun} has no \"{meant}\", but it has {}", quoted(&name)))
                        .help(help())
                });
                continue;
            }
            let rename = if is_safe_to_rename(meant, value) { rename } else { None };
            findings.at(&UNKNOWN_FIELD, unknown).cause(&name).fix(rename).say(|| {
                let message = format!("{} is ignored; did you mean \"{meant}\"?", quoted(&name));
                if absent.is_empty() {
                    return words(message).help("remove or rename this key");
                }
                words(message).help(help())
            });
        }
    }

    /// A bit for each known key that `name` is nearest to, within two edits.
    fn nearest(&self, name: &str, findings: &mut Findings) -> u32 {
        let id = fingerprint((self.0, N, name));
        if let Some(known) = findings.spellings.get(&id) {
            return *known;
        }
        if findings.spellings.len() >= MAX_SPELLINGS || name.len() > 100 {
            return 0;
        }
        let plain: String =
            name.trim().chars().map(|c| ascii_twin(c).to_ascii_lowercase()).collect();
        let distances = self.1.map(|key| strsim::osa_distance(&plain, key.name));
        let least = distances.iter().copied().min().unwrap_or(usize::MAX).min(2);
        let nearest = (0..N)
            .filter(|index| distances[*index] == least)
            .fold(0, |bits, index| bits | 1 << index);
        findings.spellings.insert(id, nearest);
        nearest
    }
}

/// Whether `name` is surely a typo for `meant`. A name with a letter that `meant` lacks may be the
/// site's own key, as `rack_id` is. A list is recognised by its entries.
fn is_only_misspelt(name: &str, meant: &str, value: Node<'_>) -> bool {
    let letters =
        name.chars().map(|c| ascii_twin(c).to_ascii_lowercase()).filter(|c| c.is_alphanumeric());
    let has_no_other =
        letters.counts().into_iter().all(|(letter, times)| times <= meant.matches(letter).count());
    has_no_other || value.kind() == Kind::Array
}

/// Whether a misspelled optional key would do no harm under its right name.
fn is_safe_to_rename(key: &str, value: Node<'_>) -> bool {
    let text = value.text();
    (key.ends_with("_ip") && parse_address(&text).is_some())
        || (!key.ends_with("_ip") && !key.ends_with("_list") && text.parse::<u32>().is_ok())
}

/// Whether a rule's fixes add or rename keys. HCCL would then act on what it now ignores, so a
/// valid table gets none of these fixes.
pub(super) fn is_about_keys(rule: &str) -> bool {
    [MISSING_FIELD.name, UNKNOWN_FIELD.name].contains(&rule)
}

#[cold]
fn duplicate_key(key: &str, earlier: Node<'_>, later: Node<'_>, findings: &mut Findings) {
    findings.at(&DUPLICATE_KEY, later.key()).cause(key).say(|| {
        words(format!("\"{key}\" appears twice, and only the last value is used"))
            .see(earlier.key(), "this value is ignored")
    });
}

#[cold]
pub(super) fn report_missing(object: Node<'_>, noun: &str, key: Key, findings: &mut Findings) {
    // An object that contains only `...` has been reported already.
    if findings.is_partial && object.members().next().is_none() {
        return;
    }
    let Key { name, only_value, .. } = key;
    let insertion = only_value.zip(object.members().next()).map(|(value, (first, _))| {
        let before = &object.whole_text()[..first.span().start as usize];
        let trimmed = before.trim_end_matches([' ', '\t']).trim_end_matches('\n');
        let blanks = &before[trimmed.trim_end_matches('\r').len()..];
        let blanks = if blanks.is_empty() { " " } else { blanks };
        Edit::insert(first.span().start, format!("\"{name}\": \"{value}\",{blanks}"))
    });
    let draft = findings.at(&MISSING_FIELD, object).missing(name).cause((noun, name));
    draft.fix(insertion).say(|| {
        let value = only_value.map_or(String::new(), |value| format!(": \"{value}\""));
        words(format!("this {noun} has no \"{name}\"")).help(format!("add \"{name}\"{value}"))
    });
}

#[cold]
pub(super) fn wrong_type(
    value: Node<'_>,
    subject: &str,
    expected: &str,
    fixed: Option<String>,
    findings: &mut Findings,
) {
    // The JSON reader has reported a bare word already.
    if value.kind() == Kind::Bare {
        return;
    }
    let edit = fixed.clone().map(|text| Edit::replace(value.span(), text));
    // Wrong quoting is one mistake, however many keys have it.
    let cause = (if fixed.is_some() { "" } else { subject }, value.kind() as u8);
    findings.at(&WRONG_TYPE, value).cause(cause).fix(edit).say(|| {
        let help = fixed
            .map_or(format!("write {expected} here"), |text| format!("write {}", brief(&text)));
        words(format!("{subject} is {}, but must be {expected}", value.kind().described()))
            .help(help)
    });
}

impl<'d> Field<'d> {
    /// A string's value. A number in its place is reported and read as its digits.
    #[inline(always)]
    pub fn text(self, findings: &mut Findings) -> Option<Text<'d>> {
        let node = self.value?;
        let is_readable = node.kind() == Kind::String || self.report_non_string(node, findings);
        is_readable.then(|| Located { value: node.text(), node })
    }

    /// Reports a value that is not a string, and returns whether its text can still be read.
    #[cold]
    fn report_non_string(self, node: Node<'_>, findings: &mut Findings) -> bool {
        let is_number = node.kind() == Kind::Number;
        // No number is an address, so quotes would fix nothing.
        let is_address = self.key.ends_with("_ip") || self.key.ends_with("addr");
        let is_word = matches!((self.key, node.kind()), ("detour", Kind::Bool));
        let fixed =
            ((is_number && !is_address) || is_word).then(|| format!("\"{}\"", node.source()));
        let is_readable = fixed.is_some();
        wrong_type(node, self.key, "a string", fixed, findings);
        let slip = Slip { kind: SlipKind::BareValue, span: node.span() };
        is_readable || (node.kind() == Kind::Bare && slip.edit(node.whole_text()).is_some())
    }

    /// A string whose number of bytes is in `lengths`.
    pub fn name(self, lengths: RangeInclusive<usize>, findings: &mut Findings) -> Option<Text<'d>> {
        let name = self.text(findings)?;
        let length = name.value.len();
        if !lengths.contains(&length) {
            findings.at(&NAME_LENGTH, name.node).cause((self.key, length)).say(|| {
                let (shortest, longest) = lengths.into_inner();
                format!("{} has {length} bytes, but must have {shortest} to {longest}", self.key)
            });
        }
        Some(name)
    }

    /// A string that must be exactly one of `choices`.
    pub fn check_one_of(self, choices: &[&str], rule: &'static Rule, findings: &mut Findings) {
        if let Some(text) = self.text(findings).filter(|text| !choices.contains(&&*text.value)) {
            let message = || format!("{} {} is not known", self.key, quoted(&text.value));
            findings.at(rule, text.node).say(message);
        }
    }

    /// An array, which may be empty.
    pub fn array(self, findings: &mut Findings) -> Option<Node<'d>> {
        let node = self.value?;
        if node.kind() != Kind::Array {
            wrong_type(node, self.key, "a list", None, findings);
            return None;
        }
        Some(node)
    }

    /// An array with at least one entry, each of which stands for a rank or more, and its length.
    pub fn list(self, findings: &mut Findings) -> Option<Located<'d, usize>> {
        let node = self.array(findings)?;
        let length = node.items().count();
        let total = findings.entries.entry(self.key).or_default();
        *total += length;
        if *total > MAX_RANKS {
            let message = format!("the table has more than {MAX_RANKS} ranks");
            findings.past_limit(&INPUT_LIMIT, node, message);
        } else if length == 0 && !findings.is_partial {
            findings.at(&EMPTY_LIST, node).cause(self.key).say(|| format!("{} is empty", self.key));
        }
        (length > 0 && findings.limit.is_none()).then_some(Located { value: length, node })
    }
}
