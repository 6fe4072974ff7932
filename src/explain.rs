//! Rules, checks, kinds of fault and error codes, each with its fix.

use serde::Serialize;

use crate::check::Rule;
use crate::diagnose::{KINDS, Signature};
use crate::doctor::Check;
use crate::event::FaultKind;

/// What `ranktable explain` prints for one name.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The name of a rule, a check, a kind of fault, an error code or a log signature.
    pub name: String,
    /// `error`, `warning`, `check`, `fault`, `code` or `signature`.
    pub kind: String,
    /// The meaning, in one line.
    pub summary: String,
    /// The background and the reason.
    pub why: &'static str,
    /// How to fix the problem.
    pub cure: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) example: Option<Excerpts>,
    /// For a code or a signature: the kind of fault that it shows, and an example log line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) fault: Option<FaultKind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) line: Option<&'static str>,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Excerpts {
    pub flags: String,
    pub bad: String,
    pub good: String,
}

/// Explains a rule, a check, a kind of fault or an error code. The name can be in upper or lower
/// case, and can have the brackets that a message puts around it.
///
/// ```
/// assert_eq!(ranktable::explain("[rank_id_unique]").unwrap().name, "rank-id-unique");
/// ```
pub fn explain(name: &str) -> Option<Explanation> {
    catalogue().into_iter().flat_map(|(_, entries)| entries).find(|entry| entry.is_named(name))
}

impl Explanation {
    fn new(name: &str, kind: &str, summary: &str, why: &'static str, cure: &'static str) -> Self {
        let [name, kind, summary] = [name, kind, summary].map(str::to_owned);
        Self { name, kind, summary, why, cure, example: None, fault: None, line: None }
    }

    fn of_rule(rule: &Rule) -> Self {
        let [bad, good] = rule.example.excerpts();
        Self {
            example: Some(Excerpts { flags: rule.example.flags(), bad, good }),
            ..Self::new(rule.name, &rule.severity.to_string(), rule.demand, rule.why, rule.cure)
        }
    }

    fn of_signature(signature: &Signature) -> Self {
        let kind = if signature.is_code() { "code" } else { "signature" };
        Self {
            fault: signature.kind,
            line: Some(signature.example),
            ..Self::new(signature.name, kind, signature.meaning, signature.why(), signature.cure())
        }
    }

    pub(crate) fn is_named(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(&name.trim_matches(['[', ']', ':']).replace('_', "-"))
    }
}

/// Everything that can be explained, under its heading.
pub(crate) fn catalogue() -> Vec<(&'static str, Vec<Explanation>)> {
    let checks = Check::ALL
        .iter()
        .map(|check| Explanation::new(check.name, "check", check.demand, check.why, check.cure));
    let faults = KINDS.iter().map(|fault| {
        let summary = format!("A process {}.", fault.what_happened);
        Explanation::new(&fault.kind.to_string(), "fault", &summary, fault.meaning, fault.cure)
    });

    let (mut codes, phrases): (Vec<_>, Vec<_>) =
        Signature::all().map(Explanation::of_signature).partition(|entry| entry.kind == "code");
    codes.sort_by(|one, other| one.name.cmp(&other.name));
    let families = Rule::FAMILIES.iter().map(|(heading, rules)| {
        (*heading, rules.iter().copied().map(Explanation::of_rule).collect())
    });
    families
        .chain([
            ("Checks on a machine", checks.collect()),
            ("Kinds of fault", faults.collect()),
            ("Error codes in logs", codes),
            ("Other lines in logs", phrases),
        ])
        .collect()
}
