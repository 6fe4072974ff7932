//! Merges the output of many processes into one stream, so that no line runs into another.
//!
//! A finished line is shown at once. An unfinished line, such as a prompt or a progress bar, is
//! shown after a moment and then grows in place. If another line must take that place, the
//! unfinished line is later shown again from its start.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::prefix::write_prefixed;
use crate::cli::output::ERASE_LINE;
use crate::launch::{LONGEST_LINE, LONGEST_LINE_WAIT};

/// Most unfinished lines are finished within this time, and so are never seen unfinished.
const SHORT_WAIT: Duration = Duration::from_millis(300);

pub(in crate::cli) struct LineMerger<Source> {
    is_terminal: bool,
    unfinished: BTreeMap<Source, Line>,
    /// The source whose unfinished line is the last thing shown.
    open: Option<Source>,
    /// Finished lines that wait for the end of the open line, and since when.
    waiting: Vec<u8>,
    waiting_since: Instant,
    /// What is to be written.
    output: Vec<u8>,
}

#[derive(Default)]
struct Line {
    prefix: String,
    text: Vec<u8>,
    /// How much of `text` is on the open line.
    shown: usize,
    /// Since when the line has had bytes that were never shown.
    new_since: Option<Instant>,
    /// Whether the line is redrawn in place, as a progress bar is.
    is_bar: bool,
}

impl<Source: Ord + Clone> LineMerger<Source> {
    pub fn for_terminal() -> Self {
        Self { is_terminal: true, ..Self::for_file() }
    }

    pub fn for_file() -> Self {
        Self {
            is_terminal: false,
            unfinished: BTreeMap::new(),
            open: None,
            waiting: Vec::new(),
            waiting_since: Instant::now(),
            output: Vec::new(),
        }
    }

    pub fn take_output(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.output)
    }

    pub fn add(&mut self, source: &Source, prefix: &str, bytes: &[u8]) {
        let end = memchr::memrchr(b'\n', bytes).map_or(0, |position| position + 1);
        let (finished, rest) = bytes.split_at(end);
        if !finished.is_empty() {
            self.add_finished(source, prefix, finished);
        }
        if !rest.is_empty() {
            self.add_unfinished(source, prefix, rest);
        }
        let is_bar_open = self.open_line().is_some_and(|line| line.is_bar);
        let cannot_wait = self.is_terminal || is_bar_open || self.waiting.len() > LONGEST_LINE;
        if cannot_wait && !self.waiting.is_empty() {
            self.interrupt();
        }
    }

    /// Ends the unfinished line of a source that will write no more.
    pub fn end(&mut self, source: &Source) {
        if let Some(line) = self.unfinished.get(source) {
            self.add(source, &line.prefix.clone(), b"\n");
        }
    }

    /// Ends all unfinished lines.
    pub fn end_all(&mut self) {
        let sources: Vec<_> = self.open.iter().chain(self.unfinished.keys()).cloned().collect();
        for source in &sources {
            self.end(source);
        }
    }

    /// Shows what has waited long enough. Call this now and then while lines are unfinished.
    pub fn tick(&mut self) {
        if !self.waiting.is_empty() && self.waiting_since.elapsed() >= LONGEST_LINE_WAIT {
            self.interrupt();
        }
        let new = self
            .unfinished
            .iter()
            .filter_map(|(source, line)| Some((line.new_since?, source, line.is_bar)));
        let Some((since, source, is_bar)) = new.min() else { return self.restore_erased() };
        let source = source.clone();
        let is_bar_open = self.open_line().is_some_and(|line| line.is_bar);
        let must_wait = self.open.is_some() && !is_bar_open;
        if since.elapsed() < if must_wait { LONGEST_LINE_WAIT } else { SHORT_WAIT } {
            return;
        }
        if is_bar && is_bar_open && !self.is_terminal {
            // Bars take turns on one line.
            self.leave_open_line(b"\r");
        }
        self.interrupt();
        self.show(&source);
    }

    /// Makes room for a line from elsewhere.
    pub fn interrupt(&mut self) {
        self.leave_open_line(if self.is_terminal { ERASE_LINE } else { b"\n" });
        self.output.append(&mut self.waiting);
    }

    fn add_finished(&mut self, source: &Source, prefix: &str, lines: &[u8]) {
        let Line { mut text, shown, .. } = self.unfinished.remove(source).unwrap_or_default();
        text.extend(lines);
        if self.open.as_ref().is_some_and(|open| open != source) {
            if self.waiting.is_empty() {
                self.waiting_since = Instant::now();
            }
            write_prefixed(&mut self.waiting, prefix, &text, 0);
            return;
        }
        self.open = None;
        write_prefixed(&mut self.output, prefix, &text, shown);
        self.output.extend(std::mem::take(&mut self.waiting));
    }

    fn add_unfinished(&mut self, source: &Source, prefix: &str, bytes: &[u8]) {
        let line = self.unfinished.entry(source.clone()).or_default();
        prefix.clone_into(&mut line.prefix);
        line.text.extend(bytes);
        line.new_since.get_or_insert_with(Instant::now);
        line.is_bar |= bytes.contains(&b'\r');
        let is_too_long = line.text.len() > LONGEST_LINE;
        if is_too_long && self.open.as_ref() != Some(source) {
            self.interrupt();
            self.show(source);
        } else if self.open.as_ref() == Some(source) {
            self.show(source);
        }
    }

    /// Brings back a line that was erased from the terminal, such as a prompt.
    fn restore_erased(&mut self) {
        if self.is_terminal
            && self.open.is_none()
            && let Some(source) = self.unfinished.keys().next().cloned()
        {
            self.show(&source);
        }
    }

    fn open_line(&self) -> Option<&Line> {
        self.unfinished.get(self.open.as_ref()?)
    }

    fn leave_open_line(&mut self, ending: &[u8]) {
        if let Some(line) = self.open.take().and_then(|source| self.unfinished.get_mut(&source)) {
            line.shown = 0;
            self.output.extend(ending);
        }
    }

    /// Writes the rest of a line, which must be the open line if there is one.
    fn show(&mut self, source: &Source) {
        let Some(line) = self.unfinished.get_mut(source) else { return };
        write_prefixed(&mut self.output, &line.prefix, &line.text, line.shown);
        if line.is_bar {
            // Only the last drawing is needed to show the line again.
            let last = line.text.iter().rposition(|byte| *byte != b'\r').unwrap_or(0);
            let start = memchr::memrchr(b'\r', &line.text[..last]).map_or(0, |start| start + 1);
            line.text.drain(..start);
        }
        if line.text.len() > LONGEST_LINE {
            line.text = line.text.split_off(line.text.len() - 1);
        }
        line.shown = line.text.len();
        line.new_since = None;
        self.open = Some(source.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays pieces such as `a:text`, where `a` is the source. `wait` lets the longest wait pass.
    fn merged(mut merger: LineMerger<String>, steps: &[&str]) -> String {
        for step in steps {
            if let Some((source, text)) = step.split_once(':') {
                merger.add(&source.to_owned(), &format!("[{source}] "), text.as_bytes());
                continue;
            }
            merger.waiting_since -= LONGEST_LINE_WAIT;
            for since in merger.unfinished.values_mut().filter_map(|line| line.new_since.as_mut()) {
                *since -= LONGEST_LINE_WAIT;
            }
            merger.tick();
        }
        String::from_utf8(merger.take_output()).unwrap()
    }

    #[test]
    fn a_line_stays_whole_while_other_lines_come() {
        let steps = ["a:one ", "wait", "b:two ", "b:halves\n", "a:line\n"];
        assert_eq!(merged(LineMerger::for_file(), &steps), "[a] one line\n[b] two halves\n");
        let steps = ["a:Name? ", "wait", "b:x\n", "wait", "a:Bo\n"];
        assert_eq!(merged(LineMerger::for_file(), &steps), "[a] Name? \n[b] x\n[a] Name? Bo\n");
        let redrawn = "[a] Name? \r\x1b[K[b] x\n[a] Name? Bo\n";
        assert_eq!(merged(LineMerger::for_terminal(), &steps), redrawn);
    }

    #[test]
    fn bars_stay_on_one_line() {
        let steps = ["a:\r1%", "wait", "a:\r2%", "b:1%\r", "wait", "b:2%\r", "b:\n", "a:\n"];
        let shown = "[a] 1%\r[a] 2%\r[b] 1%\r[b] 2%\r\n[a] 2%\n";
        assert_eq!(merged(LineMerger::for_file(), &steps), shown);
    }
}
