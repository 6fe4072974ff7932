//! Flags and values that several commands share.

use std::time::Duration;

use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::check::Rule;
use crate::doctor::Check;
use crate::text::{nearest, parse_ranges, quoted};
use crate::{Form, Reader};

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

pub(super) fn seconds(text: &str) -> Result<Duration, String> {
    // A year is for ever to a job, and far from overflowing a clock.
    let seconds = text
        .parse::<f64>()
        .ok()
        .filter(|seconds| *seconds >= 0.0)
        .map(|seconds| seconds.min(31_536_000.0));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or_else(|| "write a number of seconds, from 0 up".to_owned())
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
    let hint = nearest(name, known).map_or("`ranktable explain` lists them".to_owned(), |meant| {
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
