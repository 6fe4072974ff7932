//! Reads a running job's file again, for `ranktable restart`.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::Path;

use clap::{ArgMatches, Command};
use toml::{Table, Value};

use super::file::{built, checked_flags};
use super::keys::{KeyParser, is_role_key, normalized, scalar};
use super::roles::RoleReader;
use super::text::JobFile;
use crate::cli::output;
use crate::event::Refusal;
use crate::plan::Role;
use crate::spec::JobFileOrigin;
use crate::text::printable;

/// The keys whose new values a restarted instance uses.
const REVISABLE: [&str; 7] =
    ["command", "worker-args", "wait-for", "health", "health-timeout", "values", "env"];
/// The keys that say on which servers and devices the processes run.
const PLACING: [&str; 16] = [
    "on",
    "devices-per-process",
    "hosts",
    "hostfile",
    "ssh",
    "table",
    "no-table",
    "devices",
    "device-ids",
    "nproc-per-node",
    "pick-free",
    "servers",
    "server-index",
    "server-id",
    "skip-rank",
    "container",
];

/// What a launch keeps of its job file. `given` is the command line without the file's keys.
pub(super) fn origin(
    path: &Path,
    file: &JobFile,
    parser: &KeyParser,
    given: &ArgMatches,
) -> JobFileOrigin {
    let typed = given.get_many::<(String, OsString)>("env").into_iter().flatten();
    let typed_variables: Vec<String> = typed.map(|(name, _)| name.clone()).collect();
    let mut variables: Vec<String> = top_variables(file).map(|(name, _)| name.clone()).collect();
    variables.retain(|name| !typed_variables.contains(name));
    JobFileOrigin {
        path: std::path::absolute(path).unwrap_or_else(|_| path.to_owned()),
        fixed_keys: fixed_keys(file, parser),
        variables,
        typed_variables,
    }
}

/// The role as the job file has it now. Refuses a file that is invalid, or that has other servers or
/// devices.
pub(in crate::cli) fn read_role(
    cli: &Command,
    origin: &JobFileOrigin,
    name: &str,
) -> Result<Role, Refusal> {
    let file = JobFile::read(&origin.path)?;
    file.check_encoding(|_| true)?;
    let folder = origin.path.parent().unwrap_or(Path::new(""));
    let parser = KeyParser { launch: &built(cli, "launch"), folder };
    let roles = RoleReader { file: &file, parser: &parser }.roles()?;
    for (key, value) in &file.entries {
        if key != "command" && key != "role" && !is_role_key(key) {
            let checked = parser.find(key).and_then(|arg| checked_flags(&parser, arg, key, value));
            checked.map_err(|refusal| file.at(key, refusal))?;
        }
    }
    check_fixed_keys(&file, &fixed_keys(&file, &parser), &origin.fixed_keys)?;
    let Some(mut role) = roles.into_iter().find(|role| role.name == name) else {
        return Err(
            file.at("role", Refusal::new(format!("the job file no longer has the role {name}")))
        );
    };
    let mut env = Vec::new();
    for (name, value) in top_variables(&file) {
        env.push((name.clone(), scalar(value)?.into()));
    }
    env.append(&mut role.env);
    env.retain(|(name, _)| !origin.typed_variables.contains(name));
    Ok(Role { env, replaced_env: origin.variables.clone(), ..role })
}

fn check_fixed_keys(
    file: &JobFile,
    now: &BTreeMap<String, String>,
    at_launch: &BTreeMap<String, String>,
) -> Result<(), Refusal> {
    let paths: BTreeSet<&String> = now.keys().chain(at_launch.keys()).collect();
    let changed = paths.into_iter().filter(|path| now.get(*path) != at_launch.get(*path));
    let (placing, others): (Vec<&String>, Vec<&String>) = changed.partition(|path| {
        let steps: Vec<&str> = path.split('.').collect();
        matches!(steps[..], ["role", _]) || steps.last().is_some_and(|key| PLACING.contains(key))
    });
    if let Some(path) = placing.first() {
        let problem = format!(
            "{} has changed, but a running job cannot change its servers and devices",
            printable(path)
        );
        let cure = "undo that change, or stop the job and launch it again";
        return Err(file.at(path, Refusal::new(problem).with_cure(cure)));
    }
    for path in others {
        let path = printable(path);
        output::warning(format_args!(
            "{path} has changed; the change takes effect only at the next launch"
        ));
    }
    Ok(())
}

fn top_variables(file: &JobFile) -> impl Iterator<Item = (&String, &Value)> {
    file.entries.get("env").and_then(Value::as_table).into_iter().flatten()
}

/// The value of each key that a restart cannot change, by the key's dotted path. Each role has an entry
/// of its own too.
fn fixed_keys(file: &JobFile, parser: &KeyParser) -> BTreeMap<String, String> {
    let mut keys = BTreeMap::new();
    add_fixed_keys(&mut keys, "", &file.entries, parser);
    for (name, role) in file.entries.get("role").and_then(Value::as_table).into_iter().flatten() {
        keys.insert(format!("role.{name}"), String::new());
        if let Some(table) = role.as_table() {
            add_fixed_keys(&mut keys, &format!("role.{name}."), table, parser);
        }
    }
    keys
}

fn add_fixed_keys(
    keys: &mut BTreeMap<String, String>,
    prefix: &str,
    table: &Table,
    parser: &KeyParser,
) {
    for (written, value) in table {
        // A flag may have several names.
        let flag = parser.find(written).ok().and_then(|arg| arg.get_long());
        let key = normalized(flag.unwrap_or(written));
        if key != "role" && !REVISABLE.contains(&key.as_str()) {
            keys.insert(format!("{prefix}{key}"), format!("{value:?}"));
        }
    }
}
