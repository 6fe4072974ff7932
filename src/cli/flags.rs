//! Flags and values that several commands share.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::error::ContextKind;
use itertools::Itertools;

use crate::check::Rule;
use crate::doctor::Check;
use crate::text::{nearest, parse_ranges, printable, quoted};
use crate::{Form, Reader, Refusal};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
}

/// A list such as `0,1,4-7`.
#[derive(Clone)]
pub(super) struct Ids(pub Vec<u32>);

pub(super) fn ids(list: &str) -> Result<Ids, String> {
    parse_ranges(list).map(Ids)
}

/// A number of seconds, or a time with units, such as `15m`.
pub(super) fn seconds(text: &str) -> Result<Duration, String> {
    let with_units = || humantime::parse_duration(text).ok().map(|time| time.as_secs_f64());
    let seconds = text.parse::<f64>().ok().or_else(with_units).filter(|seconds| *seconds >= 0.0);
    // A year is longer than any job, and too short to overflow a clock.
    let time = seconds.map(|seconds| Duration::from_secs_f64(seconds.min(31_536_000.0)));
    time.ok_or_else(|| {
        "write a number of seconds, from 0 up, or a time such as 15m or 1h30m".to_owned()
    })
}

/// A time that clap can show as a flag's default, so that the default is written only once.
#[derive(Clone, Copy)]
pub(super) struct Seconds(pub Duration);

impl FromStr for Seconds {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        seconds(text).map(Self)
    }
}

impl fmt::Display for Seconds {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_secs_f64().fmt(formatter)
    }
}

/// clap's error in one line, without the usage text.
pub(super) fn usage_refusal(error: &clap::Error) -> Refusal {
    let rendered = error.render().to_string();
    let problem = rendered.lines().take_while(|line| !line.is_empty()).map(str::trim).join(" ");
    let refusal = Refusal::new(printable(problem.trim_start_matches("error: ")));
    match error.get(ContextKind::SuggestedArg).or(error.get(ContextKind::SuggestedValue)) {
        Some(meant) => refusal.with_cure(format!("did you mean {meant}?")),
        None => refusal,
    }
}

pub(super) fn time_limit(text: &str) -> Result<Duration, String> {
    let limit = seconds(text)?;
    if limit.is_zero() {
        return Err(
            "a limit of 0 would end the job as it starts; for no limit, leave the flag out"
                .to_owned(),
        );
    }
    Ok(limit)
}

pub(super) fn silence(text: &str) -> Result<Duration, String> {
    let silence = seconds(text)?;
    if silence < Duration::from_secs(1) {
        return Err(
            "with so short a time, a busy server would count as lost; write 1 second or more"
                .to_owned(),
        );
    }
    Ok(silence)
}

pub(super) fn reader() -> impl TypedValueParser<Value = Reader> {
    PossibleValuesParser::new(["mindie"]).map(|_| Reader::MindIe)
}

pub(super) fn form(choices: &'static [Form]) -> impl TypedValueParser<Value = Form> {
    PossibleValuesParser::new(choices.iter().map(|form| form.name())).try_map(|name| {
        choices.iter().copied().find(|form| form.name() == name).ok_or("unknown form")
    })
}

/// One of the names that `--allow` takes.
fn known_name(
    name: &str,
    known: impl Iterator<Item = &'static str> + Clone,
) -> Result<String, String> {
    if known.clone().any(|rule| rule == name) {
        return Ok(name.to_owned());
    }
    let hint = nearest(name, known)
        .map_or("`ranktable explain` lists the rules".to_owned(), |meant| {
            format!("did you mean {meant}?")
        });
    Err(format!("{} is not a rule; {hint}", quoted(name)))
}

pub(super) fn rule_name(name: &str) -> Result<String, String> {
    known_name(name, Rule::all().map(|rule| rule.name))
}

pub(super) fn rule_or_check_name(name: &str) -> Result<String, String> {
    known_name(
        name,
        Rule::all().map(|rule| rule.name).chain(Check::ALL.iter().map(|check| check.name)),
    )
}

/// A script and its arguments as Python's argparse passes them: without a `--` after the script.
pub(super) fn as_argparse_passes(words: &[OsString]) -> Vec<OsString> {
    let mut words = words.to_vec();
    if words.get(1).is_some_and(|word| word == "--") {
        words.remove(1);
    }
    words
}

/// Parses a path and expands its `~`, since no shell does that in `--log-dir=~/logs`.
pub(super) fn path() -> impl TypedValueParser<Value = PathBuf> {
    clap::builder::PathBufValueParser::new().map(with_home)
}

pub(super) fn with_home(path: PathBuf) -> PathBuf {
    let below_home = path.strip_prefix("~").ok().zip(std::env::home_dir());
    below_home.map(|(rest, home)| home.join(rest)).unwrap_or(path)
}
