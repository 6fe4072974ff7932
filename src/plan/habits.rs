//! Warnings about settings that people write from habit, and that do not do what they expect.

use std::collections::BTreeSet;
use std::ffi::OsStr;

use super::{PlanOptions, Process};
use crate::host::{ALLOTTED_DEVICES, Host, VISIBLE_DEVICES};
use crate::text::brief;

/// The dynamic loader expands these itself.
const LOADER_NAMES: [&str; 3] = ["ORIGIN", "LIB", "PLATFORM"];

/// The warnings for a server. `process` is any one of its ranks.
pub(super) fn warnings(process: &Process, host: &Host, options: &PlanOptions) -> Vec<String> {
    let visible = options.variable(VISIBLE_DEVICES);
    let mut warnings = Vec::from_iter(host.visibility_warning(visible));
    if visible.is_none() && !host.devices().is_empty() {
        warnings.extend(unread_device_choices(options));
    }
    for (name, value) in &options.env {
        let unexpanded = names_in(value).into_iter().find(|name| !LOADER_NAMES.contains(&&**name));
        if let Some(inner) = unexpanded {
            warnings.push(format!(
                "{name} gets the literal text ${inner}, because no shell expands the value; write \
                 `export {name}=...` in a --source script"
            ));
        }
    }
    warnings.extend(unexpanded_argument(process, options));
    warnings
}

/// Warns of each variable that looks like a choice of devices, and that the runtime does not read.
fn unread_device_choices(options: &PlanOptions) -> Vec<String> {
    let given = options.env.iter().map(|(name, _)| name);
    let mut names: BTreeSet<&String> = options.base().keys().chain(given).collect();
    // Ray has switches such as RAY_EXPERIMENTAL_NOSET_ASCEND_RT_VISIBLE_DEVICES.
    names.retain(|name| name.contains("VISIBLE_DEVICE") && !name.starts_with("RAY_"));
    names.retain(|name| ![VISIBLE_DEVICES, ALLOTTED_DEVICES].contains(&name.as_str()));
    let mut warnings = Vec::new();
    for name in names {
        let value = options.variable(name).unwrap_or_default().to_string_lossy();
        if value.contains(|character: char| character.is_ascii_digit()) {
            warnings.push(format!(
                "{}={} does not select NPUs; set {VISIBLE_DEVICES}, or pass --device-ids",
                brief(name),
                brief(&value)
            ));
        }
    }
    warnings
}

/// Only a variable that exists counts, since `$NF` may well be meant for awk.
fn unexpanded_argument(process: &Process, options: &PlanOptions) -> Option<String> {
    if options.original.is_some() || options.command.iter().any(|word| is_script_flag(word)) {
        return None;
    }
    let mut names = options.command.iter().flat_map(|word| names_in(word));
    let name =
        names.find(|name| process.env.contains_key(name) || options.base().contains_key(name))?;
    Some(format!(
        "the command gets the literal text ${name}, because no shell expands the arguments; use a \
         placeholder such as @RANK_ID@, or run the command with `sh -c`"
    ))
}

/// A shell's `-c`, or `-lc` and the like.
fn is_script_flag(word: &OsStr) -> bool {
    let letters = word.as_encoded_bytes().strip_prefix(b"-").unwrap_or_default();
    letters.contains(&b'c') && letters.len() <= 4 && letters.iter().all(u8::is_ascii_lowercase)
}

/// Each `NAME` of `$NAME` or `${NAME}`.
fn names_in(text: &OsStr) -> Vec<String> {
    let text = text.to_string_lossy();
    let names = text.split('$').skip(1).filter_map(|rest| {
        let rest = rest.strip_prefix('{').unwrap_or(rest);
        rest.split(|character: char| !character.is_ascii_alphanumeric() && character != '_').next()
    });
    let names = names.filter(|name| name.starts_with(|first: char| !first.is_ascii_digit()));
    names.map(str::to_owned).collect()
}

/// `@LOCAL_RANK+7100@` is not a placeholder, and would reach the program unchanged.
pub(super) fn arithmetic(process: &Process, options: &PlanOptions) -> Option<String> {
    let given = options.env.iter().filter_map(|(name, _)| process.env.get(name));
    process.argv.iter().chain(given).find_map(|word| {
        let pieces: Vec<&str> = word.to_str()?.split('@').collect();
        let formula =
            pieces.get(1..pieces.len() - 1)?.iter().copied().find(|text| is_formula(text))?;
        Some(format!(
            "@{formula}@ is passed on as text; compute the value in the job file with values = {{ \
             X = \"{formula}\" }}, and write @X@"
        ))
    })
}

fn is_formula(text: &str) -> bool {
    let names = ["RANK", "DEVICE_ID", "SERVER_", "INSTANCE", "PORT"];
    let is_plain = |byte: u8| byte.is_ascii_uppercase() || b"0123456789_+-*/ ".contains(&byte);
    names.iter().any(|name| text.contains(name))
        && text.bytes().all(is_plain)
        && text.contains(['+', '-', '*', '/'])
}
