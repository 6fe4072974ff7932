//! Rules, checks and error codes, for a terminal and for `docs/rules.md`.

use serde::Serialize;

use super::columns;
use crate::check::Rule;
use crate::cli::output::{BOLD, GREEN, Palette, RED};
use crate::diagnose::{KINDS, Signature};
use crate::doctor::Check;
use crate::event::FaultKind;

const WIDTH: usize = 100;

#[derive(Serialize)]
pub(in crate::cli) struct Explanation {
    pub name: String,
    /// `error`, `warning`, `check`, `fault`, `code` or `signature`.
    kind: String,
    summary: String,
    why: &'static str,
    cure: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    example: Option<Example>,
    /// Of a code or a signature: the kind of fault that it shows, and a line that has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    fault: Option<FaultKind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<&'static str>,
}

#[derive(Serialize)]
struct Example {
    flags: String,
    bad: String,
    good: String,
}

/// Everything that can be explained, under its heading.
pub(in crate::cli) fn catalogue() -> Vec<(&'static str, Vec<Explanation>)> {
    let of_rule = |rule: &&Rule| Explanation {
        name: rule.name.to_owned(),
        kind: rule.severity.to_string(),
        summary: rule.demand.to_owned(),
        why: rule.why,
        cure: rule.cure,
        example: Some(rule.example.excerpts()).map(|[bad, good]| Example {
            flags: rule.example.flags(),
            bad,
            good,
        }),
        fault: None,
        line: None,
    };
    let plain = |name: &str, kind: &str, summary: &str, why, cure| Explanation {
        name: name.to_owned(),
        kind: kind.to_owned(),
        summary: summary.to_owned(),
        why,
        cure,
        example: None,
        fault: None,
        line: None,
    };
    let checks = Check::ALL
        .iter()
        .map(|check| plain(check.name, "check", check.demand, check.why, check.cure));
    let faults = KINDS.iter().map(|fault| {
        let summary = format!("A process {}.", fault.deed);
        plain(&fault.kind.to_string(), "fault", &summary, fault.meaning, fault.cure)
    });
    let of_signature = |signature: &Signature| {
        let kind = if signature.is_code() { "code" } else { "signature" };
        Explanation {
            fault: signature.kind,
            line: Some(signature.example),
            ..plain(signature.name, kind, signature.meaning, signature.why(), signature.cure())
        }
    };
    let (mut codes, phrases): (Vec<_>, Vec<_>) =
        Signature::all().map(of_signature).partition(|entry| entry.kind == "code");
    codes.sort_by(|one, other| one.name.cmp(&other.name));
    let families = Rule::FAMILIES
        .iter()
        .map(|(heading, rules)| (*heading, rules.iter().map(of_rule).collect()));
    families
        .chain([
            ("Checks on a machine", checks.collect()),
            ("Kinds of fault", faults.collect()),
            ("Error codes in logs", codes),
            ("Other lines in logs", phrases),
        ])
        .collect()
}

fn wrapped(text: &str) -> String {
    let mut lines = vec![String::new()];
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if line.is_empty() => line.push_str(word),
            Some(line) if line.len() + word.len() < WIDTH => line.extend([" ", word]),
            _ => lines.push(word.to_owned()),
        }
    }
    lines.join("\n")
}

fn with_flags(example: &Example) -> String {
    if example.flags.is_empty() { String::new() } else { format!(" (with `{}`)", example.flags) }
}

impl Explanation {
    fn label(&self) -> String {
        self.fault.map_or(self.kind.clone(), |fault| format!("{} of {fault}", self.kind))
    }

    pub fn text(&self, palette: Palette) -> String {
        let Self { name, summary, why, cure, example, line, .. } = self;
        let kind = self.label();
        let mut text = format!(
            "{} ({kind})\n{}\n\n{}\n\n",
            palette.paint(BOLD, name),
            wrapped(summary),
            wrapped(why)
        );
        if let Some(example) = example {
            let indented =
                |lines: &str| lines.lines().map(|line| format!("    {line}\n")).collect::<String>();
            text += &format!(
                "{}{}:\n{}",
                palette.paint(RED, "Bad"),
                with_flags(example),
                indented(&example.bad)
            );
            text += &format!("{}:\n{}\n", palette.paint(GREEN, "Good"), indented(&example.good));
        }
        text.extend(line.map(|line| format!("As in:\n    {line}\n\n")));
        text + &wrapped(&format!("Cure: {cure}.")) + "\n"
    }

    fn markdown(&self) -> String {
        let Self { name, summary, why, cure, example, line, .. } = self;
        let kind = self.label();
        let mut text =
            format!("\n### {name}\n\n{}\n", wrapped(&format!("**{summary}** ({kind}) {why}")));
        if let Some(example) = example {
            let marked = |mark: char, lines: &str| {
                lines
                    .lines()
                    .map(|line| format!("{mark} {line}").trim_end().to_owned() + "\n")
                    .collect::<String>()
            };
            text += &format!(
                "\nBad and good{}:\n\n```diff\n{}{}```\n",
                with_flags(example),
                marked('-', &example.bad),
                marked('+', &example.good)
            );
        }
        text.extend(line.map(|line| format!("\n```text\n{line}\n```\n")));
        format!("{text}\n{}\n", wrapped(&format!("Cure: {cure}.")))
    }
}

pub(in crate::cli) fn index(catalogue: &[(&str, Vec<Explanation>)], palette: Palette) -> String {
    let section = |(heading, entries): &(&str, Vec<Explanation>)| {
        let rows: Vec<_> = entries
            .iter()
            .map(|entry| vec![format!("{:24}", entry.name), entry.summary.clone()])
            .collect();
        format!("{}\n{}", palette.paint(BOLD, heading), columns(&rows, "  "))
    };
    catalogue.iter().map(section).collect::<Vec<_>>().join("\n")
}

pub(in crate::cli) fn markdown(catalogue: &[(&str, Vec<Explanation>)]) -> String {
    let mut text = "\
# Rules, checks and error codes

This page is the output of `ranktable explain --format markdown`; `ranktable explain NAME` prints one entry.

An *error* makes the table's reader refuse it. Where HCCL happens not to check an error on some chip or without some
switch, it is reported there as a warning. A *warning* is a slip that HCCL lets through. A *check* is made on a machine
by `doctor` or `launch`, a *fault* is what `diagnose` answers, and it knows one by a *code* or another *signature* in a log.
"
    .to_owned();
    for (heading, entries) in catalogue {
        text += &format!("\n## {heading}\n");
        text.extend(entries.iter().map(Explanation::markdown));
    }
    text
}
