//! What torchrun, msrun, ModelArts and shells say about the processes that they started.

use super::line::{after, leading_number, number_after, stamp_in};
use crate::event::{Exit, Fact, Stamp, Subject, signal_name};
use crate::table::RankId;

pub(super) const WORDS: &[&str] = &[
    "failed (exitcode",
    "closing signal",
    "forcefully exiting",
    "Failures:",
    "Root Cause (first",
    "exit with exception. Error code",
    "(first failure ",
    " Killed  ",
    " Segmentation fault  ",
    " Bus error  ",
    " Aborted  ",
];
/// The words in a shell's report, such as `line 4: 1234 Killed    python train.py`.
const SHELL_WORDS: [(&str, i32); 4] = [
    (" Killed  ", libc::SIGKILL),
    (" Segmentation fault  ", libc::SIGSEGV),
    (" Bus error  ", libc::SIGBUS),
    (" Aborted  ", libc::SIGABRT),
];

/// What a launcher's line says about one of the processes that it started.
pub(super) struct LauncherReport {
    pub subject: Subject,
    pub at: Option<Stamp>,
    pub facts: Vec<Fact>,
}

/// The state of one stream while it prints torchrun's closing summary.
#[derive(Default)]
pub(super) struct TorchrunSummary {
    section: Option<Section>,
    rank: Option<RankId>,
    local_rank: Option<u32>,
    host: Option<String>,
    at: Option<Stamp>,
}

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Failures,
    RootCause,
}

impl TorchrunSummary {
    pub fn is_open(&self) -> bool {
        self.section.is_some()
    }

    pub fn read(&mut self, text: &str) -> Option<LauncherReport> {
        let text = text.trim();
        if text.ends_with("Failures:") {
            self.section = Some(Section::Failures);
        } else if text.contains("Root Cause (first") {
            self.section = Some(Section::RootCause);
        } else if text.ends_with("==========") {
            *self = Self::default();
        }
        let section = self.section?;
        if text.contains("time      :") {
            self.at = stamp_in(text);
        } else if let Some(host) = after(text, "host      :") {
            self.host = Some(host.to_owned()).filter(|host| host.len() < 256);
        } else if let Some(rank) = number_after(text, "rank      :") {
            self.rank = Some(RankId(rank));
            self.local_rank = number_after(text, "local_rank:");
        }
        let exit = exit_after(text, "exitcode  :")?;
        let subject = Subject { rank: self.rank.take(), pid: number_after(text, "(pid:") };
        let mut facts = Vec::from_iter(self.host.take().map(Fact::HostName));
        facts.extend(self.local_rank.take().map(Fact::LocalRank));
        match (section, exit) {
            (Section::RootCause, _) => facts.push(Fact::FailedFirst(exit)),
            // torchrun's own SIGKILL follows its SIGTERM.
            (Section::Failures, Exit::Signal(_)) => facts.push(Fact::Stopped),
            (Section::Failures, Exit::Code(_)) => facts.push(Fact::Present),
        }
        Some(LauncherReport { subject, at: self.at, facts })
    }
}

/// Whether the line is one of the summary's own, and not a part of a rank's error in it.
pub(super) fn is_summary_row(text: &str) -> bool {
    let keys = [
        "time  ",
        "host  ",
        "rank  ",
        "error_file:",
        "traceback :",
        "Root Cause",
        "Failures:",
        "<NO_OTHER",
        "---",
        "[",
    ];
    let text = text.trim_start();
    keys.iter().any(|key| text.starts_with(key)) && !text.starts_with("[ERROR]")
}

/// Reads the report of `ranktable launch` itself, in output that was saved.
fn our_report(text: &str) -> Option<LauncherReport> {
    let (report, _) = text.split_once("(first failure ")?;
    let rank = number_after(report, "error: rank").map(RankId)?;
    let named = |signal: &i32| report.contains(&format!("by {} ", signal_name(*signal)));
    let code = || Some(Exit::Code(number_after(report, "with code")?.try_into().ok()?));
    let exit = (1..32).find(named).map(Exit::Signal).or_else(code)?;
    let subject = Subject { rank: Some(rank), pid: None };
    Some(LauncherReport { subject, at: None, facts: vec![Fact::FailedFirst(exit)] })
}

pub(super) fn report_in(text: &str) -> Option<LauncherReport> {
    our_report(text).or_else(|| report_by_pid(text))
}

/// Reads a line that names a process by its pid.
fn report_by_pid(text: &str) -> Option<LauncherReport> {
    let (pid, fact) = if let Some(exit) = exit_after(text, "failed (exitcode") {
        (number_after(text, "(pid:")?, Fact::FailedFirst(exit))
    } else if let Some(exit) = exit_after(text, "exit with exception. Error code") {
        (number_after(text, "Worker process")?, Fact::FailedFirst(exit))
    } else if let Some(exit) = exit_after(text, "has exited with non-zero code") {
        (number_after(text, "(pid:")?, Fact::FailedFirst(exit))
    } else if text.contains("closing signal") {
        (number_after(text, "Sending process")?, Fact::Stopped)
    } else if text.contains("forcefully exiting") {
        (number_after(text, "shutdown process")?, Fact::Stopped)
    } else {
        let ((before, _), signal) = SHELL_WORDS
            .iter()
            .find_map(|(words, signal)| Some((text.split_once(words)?, *signal)))?;
        (before.rsplit(' ').next()?.parse().ok()?, Fact::FailedFirst(Exit::Signal(signal)))
    };
    let subject = Subject { rank: None, pid: Some(pid) };
    let mut facts = Vec::from_iter(number_after(text, "local_rank:").map(Fact::LocalRank));
    facts.push(fact);
    Some(LauncherReport { subject, at: stamp_in(text), facts })
}

/// Reads the exit code after `key`. Python gives a signal as a negative code.
fn exit_after(text: &str, key: &str) -> Option<Exit> {
    let code = after(text, key)?;
    let (number, _) = leading_number(code.trim_start_matches('-'))?;
    let number = u8::try_from(number).ok()?;
    Some(if code.starts_with('-') {
        Exit::Signal((number & 127).into())
    } else {
        Exit::Code(number)
    })
}
