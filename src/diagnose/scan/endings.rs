//! The lines that tell how a process ended: finished, stopped on request, or killed by a signal.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use libc::{SIGABRT, SIGBUS, SIGFPE, SIGHUP, SIGILL, SIGINT, SIGKILL, SIGSEGV, SIGTERM};

use super::line::leading_number;
use crate::diagnose::signatures::searcher;
use crate::event::{Exit, FaultKind, signal_name};

const WORDS: &[&str] = &["ignal", "SIG", "xit", "code", "CANCELLED AT", "^C"];

/// How shells, Python's faulthandler and MPI name a signal.
const SIGNAL_PHRASES: [(&str, i32); 7] = [
    ("Segmentation fault", SIGSEGV),
    ("Bus error", SIGBUS),
    ("Aborted", SIGABRT),
    ("Illegal instruction", SIGILL),
    ("Floating point exception", SIGFPE),
    ("Killed", SIGKILL),
    ("Terminated", SIGTERM),
];
/// What stands before such a phrase, if it is not the whole line.
const BEFORE_PHRASE: [&str; 4] = ["Fatal Python error: ", "Signal: ", "by signal: ", ": task "];
/// What C, C++ and MPI print as a process crashes.
const CRASH_WORDS: [(&str, i32); 9] = [
    ("terminate called", SIGABRT),
    ("double free or corruption", SIGABRT),
    ("free(): invalid", SIGABRT),
    ("malloc(): ", SIGABRT),
    ("corrupted size vs", SIGABRT),
    ("corrupted double-linked", SIGABRT),
    ("stack smashing detected", SIGABRT),
    ("Failing at address", SIGSEGV),
    ("Segfault encountered", SIGSEGV),
];
/// These say that a process has died of the signal that follows.
const DIED_OF: [&str; 7] = [
    "died with <Signals.",
    "terminated with signal",
    "terminated by signal",
    "exited on signal",
    "killed by signal",
    "Caught signal",
    "Fatal signal",
];
/// These say that the signal which follows has asked the program to end.
const ASKED_BY: [&str; 9] = [
    "got signal",
    "eceived signal",
    "eceived Signals.",
    "eceived ",
    "eceiving signal",
    "Caught signal",
    "Caught ",
    "was ended by ",
    "Got signal",
];
const BEFORE_STATUS: [&str; 10] = [
    "exit code",
    "Exit code",
    "exitcode",
    "exit status",
    "exit with",
    "exited with code",
    "exited with status",
    "return code",
    "returncode",
    "non-zero code",
];
/// What programs print once their work is done. A platform's own closing words do not count, since
/// it prints those after a failure too.
const FINISHED: [&str; 9] = [
    "Training Over",
    "after training is done",
    "Training completed. Do not forget",
    "End train",
    "end training",
    "Finished Training",
    "Training finished",
    "training finished",
    "rain success",
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Finished,
    /// Somebody asked the program to end, with this signal if the line says so.
    StopAsked(Option<i32>),
    Signal(i32),
    /// Some process exited with a code other than 0.
    Failed,
}

static WORD_SEARCHER: LazyLock<AhoCorasick> =
    LazyLock::new(|| searcher(words(), AhoCorasickKind::ContiguousNFA));

/// Every line that tells of an ending has one of these words.
pub(super) fn words() -> impl Iterator<Item = &'static str> {
    let signals = SIGNAL_PHRASES.iter().chain(&CRASH_WORDS).map(|(words, _)| *words);
    let requests = ["shutdown triggered", "`ranktable stop` after"];
    signals.chain(FINISHED).chain(requests).chain(WORDS.iter().copied())
}

/// `message` is a line without its prefixes.
pub(super) fn ending_in(message: &str) -> Option<Ending> {
    if !WORD_SEARCHER.is_match(message) {
        return None;
    }
    if let Some(signal) = signal_of_death(message) {
        return Some(if is_request(signal) { asked(signal) } else { Ending::Signal(signal) });
    }
    if let Some(request) = stop_request(message) {
        return Some(request);
    }
    if FINISHED.iter().any(|words| message.contains(words)) {
        return Some(Ending::Finished);
    }
    let exit = exit_in(message)?;
    match signal_of(exit) {
        Some(signal) if is_request(signal) => None,
        Some(signal) if is_fatal(signal) => Some(Ending::Signal(signal)),
        _ if exit == Exit::Code(0) => Some(Ending::Finished),
        _ => Some(Ending::Failed),
    }
}

/// The signal that ended a process. A shell passes signal N on as the exit code 128 + N.
pub(in crate::diagnose) fn signal_of(exit: Exit) -> Option<i32> {
    match exit {
        Exit::Signal(signal) => Some(signal),
        Exit::Code(code) => Some(i32::from(code) - 128).filter(|signal| (1..32).contains(signal)),
    }
}

/// Whether people and schedulers send this signal to end a job.
pub(in crate::diagnose) fn is_request(signal: i32) -> bool {
    [SIGTERM, SIGINT, SIGHUP].contains(&signal)
}

pub(in crate::diagnose) fn is_fatal(signal: i32) -> bool {
    signal == SIGKILL || FaultKind::of_signal(signal) == FaultKind::Crashed
}

fn asked(signal: i32) -> Ending {
    Ending::StopAsked(Some(signal))
}

fn signal_of_death(message: &str) -> Option<i32> {
    for (phrase, signal) in SIGNAL_PHRASES {
        let Some((before, rest)) = message.split_once(phrase) else { continue };
        let is_whole_line = before.trim().is_empty() && rest.trim().is_empty();
        let is_by_shell = rest.trim_start().starts_with("(core dumped)")
            || (rest.starts_with("  ") && before.ends_with(|last: char| last.is_whitespace()));
        if is_whole_line || is_by_shell || BEFORE_PHRASE.iter().any(|words| before.contains(words))
        {
            return Some(signal);
        }
    }
    let crash = CRASH_WORDS.iter().find(|(words, _)| message.contains(words));
    // Abseil's handler, which Ray and TensorFlow use, prints `*** SIGSEGV received at`.
    let by_handler = || signal_at(message.split_once("*** ")?.1);
    let named = || DIED_OF.iter().find_map(|words| signal_at(message.split_once(words)?.1));
    crash
        .map(|(_, signal)| *signal)
        .or_else(|| by_handler().or_else(named).filter(|signal| is_fatal(*signal)))
}

fn stop_request(message: &str) -> Option<Ending> {
    if message.starts_with("^C") {
        return Some(asked(SIGINT));
    }
    if message.contains("CANCELLED AT") || message.contains("`ranktable stop` after") {
        return Some(asked(SIGTERM));
    }
    if message.contains("shutdown triggered") {
        return Some(Ending::StopAsked(None));
    }
    let is_about_signal = message.contains("ignal") || message.contains("SIG");
    let after_words = ASKED_BY.iter().find_map(|words| signal_at(message.split_once(words)?.1));
    let before_word = || {
        let (before, _) = message.split_once(" received")?;
        signal_at(before.rsplit(' ').next().filter(|word| word.starts_with("SIG"))?)
    };
    let signal = after_words.or_else(before_word)?;
    (is_about_signal && is_request(signal)).then(|| asked(signal))
}

/// The signal whose number or name starts the text.
fn signal_at(text: &str) -> Option<i32> {
    let text = text.trim_start_matches([' ', ':', '=', '(']);
    if let Some((number, _)) = leading_number(text) {
        return i32::try_from(number).ok();
    }
    (1..32).find(|signal| text.starts_with(&signal_name(*signal)))
}

/// Python prints signal N as the exit code -N.
fn exit_in(message: &str) -> Option<Exit> {
    BEFORE_STATUS.iter().find_map(|words| {
        let rest = message.split_once(words)?.1.trim_start_matches([' ', ':', '=']);
        let (number, _) = leading_number(rest.trim_start_matches('-'))?;
        let number = u8::try_from(number).ok()?;
        let is_signal = rest.starts_with('-') && number > 0;
        Some(if is_signal { Exit::Signal(number.into()) } else { Exit::Code(number) })
    })
}
