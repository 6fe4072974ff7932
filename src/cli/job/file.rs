//! Adds the job file's keys to the command line.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};
use toml::Value;

use super::keys::{KeyParser, command_items, is_role_key, normalized, scalars};
use super::paths::{role_starts_in, starts_in};
use super::reread::origin;
use super::roles::RoleReader;
use super::text::JobFile;
use crate::cli::command_traits::{self, JobFileUse};
use crate::cli::output;
use crate::event::Refusal;
use crate::plan::Role;
use crate::spec::JobFileOrigin;
use crate::text::quoted;

const DEFAULT_NAME: &str = "ranktable.toml";
/// The keys that say how the servers are reached. Commands on a running job read them too.
const SSH_KEYS: [&str; 6] =
    ["ssh-command", "remote-command", "container", "table", "hosts", "hostfile"];

/// What a job file gives a command.
pub(in crate::cli) struct Merged {
    pub path: PathBuf,
    /// The command line with the file's settings added. Flags win.
    pub arguments: Vec<OsString>,
    pub roles: Vec<Role>,
    /// Set if the file has roles.
    pub origin: Option<JobFileOrigin>,
}

/// Merges the command line with the job file that applies to it, if one does.
pub(in crate::cli) fn merge(
    cli: &Command,
    matches: &ArgMatches,
    arguments: &[OsString],
) -> Result<Option<Merged>, Refusal> {
    let Some((name, given)) = matches.subcommand() else { return Ok(None) };
    let usage = command_traits::find(name).map_or(JobFileUse::None, |command| command.job_file);
    let Some(path) = choose_file(usage, given) else { return Ok(None) };
    let file = JobFile::read(&path)?;
    let is_used = |key: &str| usage != JobFileUse::SshOnly || SSH_KEYS.contains(&&*normalized(key));
    file.check_encoding(is_used)?;

    let folder = path.parent().unwrap_or(Path::new(""));
    let parser = KeyParser { launch: &built(cli, "launch"), folder };
    let mut roles = Vec::new();
    if usage == JobFileUse::Whole {
        warn_of_keys_under_env(&file, &parser);
        roles = RoleReader { file: &file, parser: &parser }.roles()?;
        let_flags_win(&mut roles, given);
    }
    let current = built(cli, name);
    let mut flags = Vec::new();
    let mut command = Vec::new();
    for (key, value) in file.entries.iter().filter(|(key, _)| is_used(key)) {
        let at_key = |refusal| file.at(key, refusal);
        if !roles.is_empty() && (key == "command" || key == "role" || is_role_key(key)) {
            continue;
        }
        if key == "command" && usage == JobFileUse::Whole {
            command = command_items(key, value).and_then(scalars).map_err(at_key)?;
            continue;
        }
        let arg = parser.find(key).map_err(at_key)?;
        let own_arg = current.get_arguments().find(|own| own.get_id() == arg.get_id());
        if own_arg.is_none() && usage == JobFileUse::FlagsOnly {
            let refusal = Refusal::new(format!("`{name}` does not use the key {}", quoted(key)));
            return Err(at_key(refusal.with_cure("remove the key, or use `launch`")));
        }
        let words = checked_flags(&parser, arg, key, value).map_err(at_key)?;
        if own_arg.is_some_and(|arg| !is_overridden(&current, arg, given)) {
            flags.extend(words);
        }
    }
    if arguments.iter().any(|word| word == "--") {
        command.clear();
    }
    if usage == JobFileUse::Whole
        && !given.contains_id("chdir")
        && !file.entries.contains_key("chdir")
    {
        if starts_in(folder, std::slice::from_ref(&command)) {
            flags.extend(parser.to_flags(parser.find("chdir")?, &".".into())?);
        }
        for role in roles.iter_mut().filter(|role| role_starts_in(folder, role)) {
            role.overrides.chdir.get_or_insert_with(|| folder.to_owned());
        }
    }
    // The flags go right after the subcommand, so that the user's own -e comes later and wins.
    let position = arguments.iter().skip(1).position(|word| word == name);
    let (before, after) =
        arguments.split_at(position.map_or(arguments.len(), |position| position + 2));
    let mut merged = [before, &flags, after].concat();
    if !command.is_empty() {
        merged.push("--".into());
        merged.extend(command.into_iter().map(OsString::from));
    }
    let origin = (!roles.is_empty()).then(|| origin(&path, &file, &parser, given));
    Ok(Some(Merged { path, arguments: merged, roles, origin }))
}

fn choose_file(usage: JobFileUse, given: &ArgMatches) -> Option<PathBuf> {
    let named = || given.get_one::<PathBuf>("job").cloned();
    let default = || Some(PathBuf::from(DEFAULT_NAME)).filter(|path| path.exists());
    match usage {
        JobFileUse::Whole => named().or_else(default),
        JobFileUse::FlagsOnly => named(),
        JobFileUse::SshOnly if asks_servers(given) => default(),
        JobFileUse::SshOnly | JobFileUse::None => None,
    }
}

fn asks_servers(given: &ArgMatches) -> bool {
    given.get_flag("ssh") || given.contains_id("hosts") || given.contains_id("hostfile")
}

/// A subcommand with its flags, which clap otherwise makes only when the subcommand is used.
pub(super) fn built(cli: &Command, name: &str) -> Command {
    let mut command = cli.find_subcommand(name).cloned().unwrap_or_default();
    command.build();
    command
}

pub(super) fn checked_flags(
    parser: &KeyParser,
    arg: &Arg,
    key: &str,
    value: &Value,
) -> Result<Vec<OsString>, Refusal> {
    let words = parser.to_flags(arg, value)?;
    parser.parse(key, &words)?;
    Ok(words)
}

/// Removes from the roles each variable, and the command, that the command line also sets.
fn let_flags_win(roles: &mut [Role], given: &ArgMatches) {
    let typed = given.get_many::<(String, OsString)>("env").into_iter().flatten();
    for role in roles {
        role.env.retain(|(own, _)| typed.clone().all(|(name, _)| name != own));
        if role.name.is_empty() && given.contains_id("command") {
            role.command.clear();
        }
    }
}

/// A key that is added at the file's end lands in the file's last table, which is often `[env]`.
fn warn_of_keys_under_env(file: &JobFile, parser: &KeyParser) {
    for (path, offset) in &file.offsets {
        let mut steps = path.rsplit('.');
        let Some(key) = steps.next() else { continue };
        let is_under_env = steps.next() == Some("env") && steps.next() != Some("role");
        if is_under_env && (key == "command" || is_role_key(key) || parser.find(key).is_ok()) {
            output::warning(format_args!(
                "{}: {key} is under [env], so it only sets a variable; to set the key {key}, move the \
                 line above [env]",
                file.place(*offset)
            ));
        }
    }
}

/// Whether the command line has this flag, or a flag that excludes it.
fn is_overridden(current: &Command, arg: &Arg, given: &ArgMatches) -> bool {
    let is_given = |id: &str| given.value_source(id) == Some(ValueSource::CommandLine);
    let excludes = |one: &Arg, other: &Arg| current.get_arg_conflicts_with(one).contains(&other);
    let id = arg.get_id().as_str();
    if is_given(id) && id != "env" {
        return true;
    }
    current.get_arguments().filter(|other| is_given(other.get_id().as_str())).any(|other| {
        // A rank says which server is meant, whatever the file says.
        let names_server = other.get_id() == "rank" && ["server_index", "server_id"].contains(&id);
        names_server || excludes(arg, other) || excludes(other, arg)
    })
}
