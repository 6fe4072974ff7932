//! From a key of the job file to the flag of its name, so that the two cannot drift apart.

use std::ffi::OsString;
use std::path::Path;

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint};
use toml::Value;

use super::paths::with_paths_from;
use crate::cli::flags;
use crate::event::Refusal;
use crate::text::{nearest, quoted};

/// The keys that only a role has. They are not flags.
pub(super) const ROLE_KEYS: [&str; 7] =
    ["on", "values", "worker-args", "wait-for", "health", "health-timeout", "ends-job"];
/// The flags that make no sense in a file.
const NOT_KEYS: [&str; 5] = ["job", "role", "help", "format", "callers_events"];

/// Reads keys with the definitions of `launch`'s flags.
pub(super) struct KeyParser<'a> {
    pub launch: &'a Command,
    /// The job file's folder, to which paths are relative.
    pub folder: &'a Path,
}

impl KeyParser<'_> {
    /// Each flag that may be a key, under each of its names.
    fn names(&self) -> impl Iterator<Item = (&str, &Arg)> {
        let args =
            self.launch.get_arguments().filter(|arg| !NOT_KEYS.contains(&arg.get_id().as_str()));
        args.flat_map(|arg| {
            let aliases = arg.get_all_aliases().unwrap_or_default();
            arg.get_long().into_iter().chain(aliases).map(move |name| (name, arg))
        })
    }

    pub fn find(&self, key: &str) -> Result<&Arg, Refusal> {
        if let Some((_, arg)) = self.names().find(|(name, _)| normalized(name) == normalized(key)) {
            return Ok(arg);
        }
        let known = self.names().map(|(name, _)| name).chain(["command", "role"]).chain(ROLE_KEYS);
        Err(unknown_key(key, known, "the keys are the flags of `ranktable launch --help`"))
    }

    /// The words of a command line that give `arg` this value.
    pub fn to_flags(&self, arg: &Arg, value: &Value) -> Result<Vec<OsString>, Refusal> {
        let long = arg.get_long().unwrap_or_default();
        if matches!(arg.get_action(), ArgAction::SetTrue) {
            let is_set = boolean(long, value)?;
            return Ok(if is_set { vec![format!("--{long}").into()] } else { Vec::new() });
        }
        let is_path = matches!(arg.get_value_hint(), ValueHint::FilePath | ValueHint::DirPath);
        let mut words = Vec::new();
        for text in flag_values(arg, value)? {
            let mut word = OsString::from(format!("--{long}="));
            if is_path && text != "-" {
                // No shell has expanded a `~` in the file.
                word.push(self.folder.join(flags::with_home(text.into())));
            } else if matches!(long, "notify" | "ssh-command") {
                word.push(with_paths_from(self.folder, &text).unwrap_or(text));
            } else {
                word.push(text);
            }
            words.push(word);
        }
        Ok(words)
    }

    /// Parses one key's flags on their own, so that a bad value can be reported with its line.
    /// Returns no matches for a flag that needs another flag.
    pub fn parse(&self, key: &str, words: &[OsString]) -> Result<ArgMatches, Refusal> {
        match self.launch.clone().no_binary_name(true).try_get_matches_from(words) {
            Ok(matches) => Ok(matches),
            Err(error) if error.kind() == ErrorKind::MissingRequiredArgument => {
                Ok(ArgMatches::default())
            }
            Err(error) => Err(prefixed(key, flags::usage_refusal(&error))),
        }
    }
}

/// One text for each time that the flag is to be given.
fn flag_values(arg: &Arg, value: &Value) -> Result<Vec<String>, Refusal> {
    let long = arg.get_long().unwrap_or_default();
    if long == "env" {
        let Some(table) = value.as_table() else {
            let refusal = Refusal::new("env must be a table");
            return Err(refusal.with_cure("write [env] and then NAME = \"VALUE\""));
        };
        return table
            .iter()
            .map(|(name, value)| Ok(format!("{name}={}", scalar(value)?)))
            .collect();
    }
    match value {
        Value::Array(items) if matches!(arg.get_action(), ArgAction::Append) => scalars(items),
        Value::Array(items) if matches!(long, "show" | "device-ids") => {
            Ok(vec![scalars(items)?.join(",")])
        }
        _ => Ok(vec![scalar(value)?]),
    }
}

/// A key may be written with `_` or with `-`.
pub(super) fn normalized(key: &str) -> String {
    key.replace('_', "-")
}

pub(super) fn is_role_key(key: &str) -> bool {
    ROLE_KEYS.contains(&normalized(key).as_str())
}

pub(super) fn unknown_key<'k>(
    key: &str,
    known: impl Iterator<Item = &'k str>,
    general_cure: &str,
) -> Refusal {
    let cure = nearest(key, known).map(|meant| format!("did you mean {meant}?"));
    let refusal = Refusal::new(format!("unknown key {}", quoted(key)));
    refusal.with_cure(cure.as_deref().unwrap_or(general_cure))
}

/// Puts a place or a key before a refusal's message.
pub(super) fn prefixed(prefix: &str, refusal: Refusal) -> Refusal {
    Refusal { message: format!("{prefix}: {}", refusal.message), ..refusal }
}

pub(super) fn boolean(key: &str, value: &Value) -> Result<bool, Refusal> {
    value.as_bool().ok_or_else(|| Refusal::new(format!("{key} must be true or false")))
}

/// The items of a command. Only `command` itself may not be empty.
pub(super) fn command_items<'v>(key: &str, value: &'v Value) -> Result<&'v [Value], Refusal> {
    match value.as_array() {
        Some(items) if !items.is_empty() || key != "command" => Ok(items),
        _ => {
            Err(Refusal::new(format!(r#"{key} must be an array, such as ["python3", "main.py"]"#)))
        }
    }
}

pub(super) fn scalars(values: &[Value]) -> Result<Vec<String>, Refusal> {
    values.iter().map(scalar).collect()
}

pub(super) fn scalar(value: &Value) -> Result<String, Refusal> {
    match value {
        Value::String(text) if text.contains('\0') => {
            Err(Refusal::new("a value cannot contain a NUL").with_cure("remove that character"))
        }
        Value::String(text) => Ok(text.clone()),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(format!("{number:?}")),
        Value::Boolean(flag) => Ok(flag.to_string()),
        _ => {
            let problem = format!("a value here cannot be of type {}", value.type_str());
            Err(Refusal::new(problem).with_cure("write a string or a number"))
        }
    }
}
