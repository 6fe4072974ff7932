//! Shows how many servers have answered, or how many logs have been read.

use std::time::{Duration, Instant};

use crate::remote::Progress;
use crate::text::count;

const LINE_INTERVAL: Duration = Duration::from_secs(3);
const REDRAW_INTERVAL: Duration = Duration::from_millis(50);

/// A progress line. It is redrawn on a terminal, and printed now and then elsewhere. The methods
/// return what to write to standard error.
pub(in crate::cli) struct Meter {
    noun: &'static str,
    verb: &'static str,
    is_terminal: bool,
    last_line: Instant,
    /// The width of the line that the terminal shows now.
    width: usize,
}

impl Meter {
    pub fn new(verb: &'static str) -> Self {
        Self::counting("server", verb)
    }

    pub fn counting(noun: &'static str, verb: &'static str) -> Self {
        Self {
            noun,
            verb,
            is_terminal: crate::cli::output::has_terminal(),
            last_line: Instant::now(),
            width: 0,
        }
    }

    pub fn clear(&mut self) -> String {
        match std::mem::take(&mut self.width) {
            0 => String::new(),
            width => format!("\r{:width$}\r", ""),
        }
    }

    pub fn update(&mut self, Progress { done, total }: Progress) -> String {
        let line = format!("{done} of {} {}", count(total, self.noun), self.verb);
        if done == total {
            self.clear()
        } else if self.is_terminal && self.last_line.elapsed() > REDRAW_INTERVAL {
            self.last_line = Instant::now();
            self.width = line.len();
            format!("\r{line}")
        } else if self.last_line.elapsed() > LINE_INTERVAL {
            self.last_line = Instant::now();
            line + "\n"
        } else {
            String::new()
        }
    }
}
