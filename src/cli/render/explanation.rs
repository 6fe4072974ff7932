//! Rules, checks and error codes, for a terminal and for `docs/rules.md`.

use super::columns;
use crate::cli::output::{BOLD, GREEN, Palette, RED};
use crate::explain::{Excerpts, Explanation};

const WIDTH: usize = 100;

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

/// `text` with `prefix` before each line.
fn prefixed(prefix: &str, text: &str) -> String {
    text.lines().map(|line| format!("{prefix}{line}\n")).collect()
}

fn with_flags(example: &Excerpts) -> String {
    if example.flags.is_empty() { String::new() } else { format!(" (with `{}`)", example.flags) }
}

impl Explanation {
    fn label(&self) -> String {
        self.fault.map_or(self.kind.clone(), |fault| format!("{} of {fault}", self.kind))
    }

    pub(in crate::cli) fn text(&self, palette: Palette) -> String {
        let Self { name, summary, why, cure, example, line, .. } = self;
        let kind = self.label();
        let name = palette.paint(BOLD, name);
        let mut text = format!("{name} ({kind})\n{}\n\n{}\n\n", wrapped(summary), wrapped(why));
        if let Some(example) = example {
            let [bad, good] = [&example.bad, &example.good].map(|lines| prefixed("    ", lines));
            text += &format!("{}{}:\n{bad}", palette.paint(RED, "Bad"), with_flags(example));
            text += &format!("{}:\n{good}\n", palette.paint(GREEN, "Good"));
        }
        if let Some(line) = line {
            text += &format!("Example from a log:\n    {line}\n\n");
        }
        text + &wrapped(&format!("Fix: {cure}.")) + "\n"
    }

    fn markdown(&self) -> String {
        let Self { name, summary, why, cure, example, line, .. } = self;
        let kind = self.label();
        let mut text =
            format!("\n### {name}\n\n{}\n", wrapped(&format!("**{summary}** ({kind}) {why}")));
        if let Some(example) = example {
            let diff = prefixed("- ", &example.bad) + &prefixed("+ ", &example.good);
            let diff: String = diff.lines().flat_map(|line| [line.trim_end(), "\n"]).collect();
            text += &format!("\nBad and good{}:\n\n```diff\n{diff}```\n", with_flags(example));
        }
        if let Some(line) = line {
            text += &format!("\n```text\n{line}\n```\n");
        }
        format!("{text}\n{}\n", wrapped(&format!("Fix: {cure}.")))
    }
}

pub(in crate::cli) fn index(catalogue: &[(&str, Vec<Explanation>)], palette: Palette) -> String {
    let row = |entry: &Explanation| vec![format!("{:24}", entry.name), entry.summary.clone()];
    let mut sections = Vec::new();
    for (heading, entries) in catalogue {
        let rows: Vec<_> = entries.iter().map(row).collect();
        sections.push(format!("{}\n{}", palette.paint(BOLD, heading), columns(&rows, "  ")));
    }
    sections.join("\n")
}

pub(in crate::cli) fn markdown(catalogue: &[(&str, Vec<Explanation>)]) -> String {
    let mut text = "\
# Rules, checks and error codes

This page is the output of `ranktable explain --format markdown`. To print one entry, run `ranktable explain NAME`.

Each entry has one of these kinds:

- An *error* is a mistake for which the table's reader rejects the table. If HCCL does not check for the mistake on your chip,
  or with your settings, ranktable reports it as a warning.
- A *warning* is a mistake that HCCL accepts.
- A *check* is a test that `doctor` or `launch` makes on a server.
- A *fault* is a kind of failure that `diagnose` reports.
- A *code* or a *signature* is text in a log by which `diagnose` recognises a fault.
"
    .to_owned();
    for (heading, entries) in catalogue {
        text += &format!("\n## {heading}\n");
        text.extend(entries.iter().map(Explanation::markdown));
    }
    text
}
