//! The job file. Each key becomes the flag of its name, so that the two cannot drift apart.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint};
use toml::de::DeTable;
use toml::{Spanned, Value};

use super::roles;
use super::scalars::{path_from, scalar};
use crate::cli::input::read_file;
use crate::cli::{CliError, output};
use crate::format::{Encoding, decode};
use crate::plan::Role;
use crate::text::{nearest, printable, quoted, shown};

const DEFAULT_NAME: &str = "ranktable.toml";
/// Flags that make no sense in a file.
const NOT_KEYS: [&str; 5] = ["job", "role", "help", "format", "callers_events"];
/// Those that say how the servers are reached, which also serve the commands on a running job.
const REACH_KEYS: [&str; 5] = ["ssh-command", "remote-command", "table", "hosts", "hostfile"];

/// What a job file gives a command.
pub(in crate::cli) struct Merged {
    pub path: PathBuf,
    /// The command line with the file's settings added. Flags win.
    pub arguments: Vec<OsString>,
    pub roles: Vec<Role>,
}

/// Of the job file that applies, if one does.
pub(in crate::cli) fn merge(
    cli: &Command,
    matches: &ArgMatches,
    arguments: &[OsString],
) -> Result<Option<Merged>, CliError> {
    let Some((name, given)) = matches.subcommand() else { return Ok(None) };
    let default = || Some(PathBuf::from(DEFAULT_NAME)).filter(|path| path.exists());
    let named = || given.get_one::<PathBuf>("job").cloned();
    let is_imitation = matches!(name, "torchrun" | "msrun");
    let (path, only_keys) = match name {
        "launch" | "env" | "exec" => (named().or_else(default), None),
        _ if is_imitation => (named(), None),
        "status" | "stop" | "logs" | "wait" | "stacks" | "diagnose" if asks_servers(given) => {
            (default(), Some(REACH_KEYS))
        }
        _ => (None, None),
    };
    let Some(path) = path else { return Ok(None) };
    let (launch, current) = (&built(cli, "launch"), &built(cli, name));
    let file = JobFile::read(&path)?;
    let folder = path.parent().unwrap_or(Path::new(""));
    let mut roles = Vec::new();
    if only_keys.is_none() && !is_imitation {
        let top = file.entries.iter().map(|(key, value)| (key.get_ref().clone(), value.clone()));
        let is_flag = |key: &str| find(launch, key).is_ok();
        let places = file.places(&path);
        warn_of_keys_under_env(&places, &is_flag);
        roles = roles::RoleReader { places: &places, folder, is_flag: &is_flag }
            .roles(&top.collect())?;
        let typed = given.get_many::<(String, OsString)>("env").into_iter().flatten();
        for role in &mut roles {
            role.env.retain(|(own, _)| typed.clone().all(|(name, _)| name != own));
            if role.name.is_empty() && given.contains_id("command") {
                role.command.clear();
            }
        }
    }
    let (mut flags, mut command) = (Vec::new(), Vec::new());
    for (key, value) in &file.entries {
        if only_keys.is_some_and(|keys| !keys.contains(&key.get_ref().replace('_', "-").as_str())) {
            continue;
        }
        let at =
            |fault: String| format!("{}:{}: {fault}", shown(&path), file.line_of(key.span().start));
        if key.get_ref() == "command" && !is_imitation {
            if roles.is_empty() {
                command = words(value).map_err(at)?;
            }
            continue;
        }
        let plain_key = key.get_ref().replace('_', "-");
        if !roles.is_empty()
            && (plain_key == "role" || roles::OWN_KEYS.contains(&plain_key.as_str()))
        {
            continue;
        }
        let arg = find(launch, key.get_ref()).map_err(at)?;
        if is_imitation && current.get_arguments().all(|own| own.get_id() != arg.get_id()) {
            let key = quoted(key.get_ref());
            return Err(
                at(format!("`{name}` has no use for {key}; take it out, or use `launch`")).into()
            );
        }
        let added = to_flags(arg, value, folder).map_err(at)?;
        check(launch, key.get_ref(), &added).map_err(at)?;
        if !is_overridden(current, arg, given) {
            flags.extend(added);
        }
    }
    // Right behind the subcommand, so that the user's own -e comes later and wins.
    let split = arguments
        .iter()
        .skip(1)
        .position(|word| word == name)
        .map_or(arguments.len(), |position| position + 2);
    let mut merged = [&arguments[..split], &flags, &arguments[split..]].concat();
    if !command.is_empty() && !arguments.iter().any(|word| word == "--") {
        merged.push("--".into());
        merged.extend(command);
    }
    Ok(Some(Merged { path, arguments: merged, roles }))
}

/// A key that is added at the file's end lands in its last table.
fn warn_of_keys_under_env(
    places: &BTreeMap<String, (usize, String)>,
    is_flag: &dyn Fn(&str) -> bool,
) {
    for (path, (_, place)) in places {
        let mut steps = path.rsplit('.');
        let (Some(key), Some("env")) = (steps.next(), steps.next()) else { continue };
        let is_of_role =
            key == "command" || roles::OWN_KEYS.contains(&key.replace('_', "-").as_str());
        if (is_of_role || is_flag(key)) && steps.next() != Some("role") {
            output::warning(format_args!(
                "{place}: {key} stands under [env], so it is only a variable; to set that key, move it above [env]"
            ));
        }
    }
}

fn asks_servers(given: &ArgMatches) -> bool {
    given.get_flag("ssh") || given.contains_id("hosts") || given.contains_id("hostfile")
}

/// A command's flags are made only when it is used.
fn built(cli: &Command, name: &str) -> Command {
    let mut command = cli.find_subcommand(name).cloned().unwrap_or_default();
    command.build();
    command
}

struct JobFile {
    text: String,
    entries: BTreeMap<Spanned<String>, Value>,
}

impl JobFile {
    fn read(path: &Path) -> Result<Self, CliError> {
        let (text, encoding) = decode(read_file(path, "the job file")?);
        let mut file =
            Self { text: text.trim_start_matches('\u{feff}').to_owned(), entries: BTreeMap::new() };
        file.entries = toml::from_str(&file.text).map_err(|error| {
            let at = error.span().map_or(0, |span| span.start);
            let line = file.text.lines().nth(file.line_of(at) - 1).unwrap_or_default();
            let odd = line.chars().find(|c| {
                matches!(c, '“' | '”' | '‘' | '’' | '\u{a0}' | '\u{3000}' | '\u{ff01}'..='\u{ff5e}')
            });
            let cure = odd.map_or("write it as TOML".to_owned(), |odd| {
                format!("retype {} in ASCII", quoted(&odd.to_string()))
            });
            format!(
                "{}:{}: {}; {cure}",
                shown(path),
                file.line_of(at),
                printable(error.message().trim())
            )
        })?;
        // A guess at the encoding does no harm in a comment, but in a value it would name another
        // file.
        let is_guess = matches!(encoding, Encoding::Windows1252 | Encoding::Damaged);
        if let Some((key, _)) =
            file.entries.iter().find(|(_, value)| is_guess && !format!("{value:?}").is_ascii())
        {
            return Err(format!(
                "{}:{}: the file is not UTF-8; save it as that",
                shown(path),
                file.line_of(key.span().start)
            )
            .into());
        }
        Ok(file)
    }

    /// The offset and the `FILE:LINE` of each key, by its dotted path.
    fn places(&self, path: &Path) -> BTreeMap<String, (usize, String)> {
        let mut places = BTreeMap::new();
        let Ok(top) = DeTable::parse(&self.text) else { return places };
        let mut tables = vec![(String::new(), top.get_ref())];
        while let Some((parent, table)) = tables.pop() {
            for (key, value) in table {
                let (own, offset) = (format!("{parent}{}", key.get_ref()), key.span().start);
                tables.extend(value.get_ref().as_table().map(|inner| (format!("{own}."), inner)));
                places.insert(own, (offset, format!("{}:{}", shown(path), self.line_of(offset))));
            }
        }
        places
    }

    fn line_of(&self, offset: usize) -> usize {
        1 + self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
    }
}

fn find<'c>(launch: &'c Command, key: &str) -> Result<&'c Arg, String> {
    let keys = launch.get_arguments().filter(|arg| !NOT_KEYS.contains(&arg.get_id().as_str()));
    let names: Vec<(&str, &Arg)> = keys
        .flat_map(|arg| {
            arg.get_long()
                .into_iter()
                .chain(arg.get_all_aliases().unwrap_or_default())
                .map(move |name| (name, arg))
        })
        .collect();
    let found = names.iter().find(|(name, _)| name.replace('_', "-") == key.replace('_', "-"));
    found.map(|(_, arg)| *arg).ok_or_else(|| {
        let meant = nearest(
            key,
            names.iter().map(|(name, _)| *name).chain(["command", "role"]).chain(roles::OWN_KEYS),
        );
        let hint = meant
            .map_or("the keys are the flags of `ranktable launch --help`".to_owned(), |meant| {
                format!("did you mean {meant}?")
            });
        format!("unknown key {}; {hint}", quoted(key))
    })
}

fn words(command: &Value) -> Result<Vec<OsString>, String> {
    let words = command.as_array().filter(|words| !words.is_empty());
    let words = words.ok_or("command must be an array, such as [\"python3\", \"main.py\"]")?;
    words.iter().map(|word| scalar(word).map(OsString::from)).collect()
}

fn to_flags(arg: &Arg, value: &Value, folder: &Path) -> Result<Vec<OsString>, String> {
    let long = arg.get_long().unwrap_or_default();
    let values: Vec<String> = match (arg.get_action(), value) {
        (ArgAction::SetTrue, Value::Boolean(is_set)) => {
            return Ok(Vec::from_iter(is_set.then(|| format!("--{long}").into())));
        }
        (ArgAction::SetTrue, _) => return Err(format!("{long} must be true or false")),
        (_, Value::Table(table)) if long == "env" => table
            .iter()
            .map(|(name, value)| Ok(format!("{name}={}", scalar(value)?)))
            .collect::<Result<_, String>>()?,
        _ if long == "env" => {
            return Err("env must be a table: write [env] and then NAME = \"VALUE\"".to_owned());
        }
        (ArgAction::Append, Value::Array(items)) => {
            items.iter().map(scalar).collect::<Result<_, _>>()?
        }
        (_, Value::Array(items)) if matches!(long, "show" | "device-ids") => {
            vec![items.iter().map(scalar).collect::<Result<Vec<_>, _>>()?.join(",")]
        }
        _ => vec![scalar(value)?],
    };
    let is_path = matches!(arg.get_value_hint(), ValueHint::FilePath | ValueHint::DirPath);
    let flag = |value: String| {
        let mut flag = OsString::from(format!("--{long}="));
        flag.push(if is_path && value != "-" {
            path_from(folder, &value).into_os_string()
        } else {
            value.into()
        });
        flag
    };
    Ok(values.into_iter().map(flag).collect())
}

/// Parses one key's flags on their own, so that a bad value is reported with its line.
fn check(launch: &Command, key: &str, flags: &[OsString]) -> Result<(), String> {
    match launch.clone().no_binary_name(true).try_get_matches_from(flags) {
        Err(error) if error.kind() != ErrorKind::MissingRequiredArgument => {
            let rendered = error.render().to_string();
            let lines = rendered.lines().take_while(|line| !line.is_empty()).map(str::trim);
            Err(format!(
                "{key}: {}",
                printable(lines.collect::<Vec<_>>().join(" ").trim_start_matches("error: "))
            ))
        }
        _ => Ok(()),
    }
}

/// Whether the command line has this flag or one that excludes it, or this command has no use for
/// it.
fn is_overridden(current: &Command, arg: &Arg, given: &ArgMatches) -> bool {
    let is_given =
        |arg: &Arg| given.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine);
    let Some(arg) = current.get_arguments().find(|own| own.get_id() == arg.get_id()) else {
        return true;
    };
    let excludes = |a: &Arg, b: &Arg| {
        current.get_arg_conflicts_with(a).iter().any(|other| other.get_id() == b.get_id())
    };
    // A rank says which server is meant, whatever the file says.
    let has_rank = current.get_arguments().any(|other| other.get_id() == "rank" && is_given(other));
    (is_given(arg) && arg.get_id() != "env")
        || (has_rank && ["server_index", "server_id"].contains(&arg.get_id().as_str()))
        || current
            .get_arguments()
            .any(|other| is_given(other) && (excludes(arg, other) || excludes(other, arg)))
}
