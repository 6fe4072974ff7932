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
