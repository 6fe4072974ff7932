//! The keys of the job file that are no flags: `[role.NAME]`, and its defaults at the top level.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use toml::{Table, Value};

use super::scalars::{path_from, scalar};
use crate::cli::render::plan::is_variable_name;
use crate::plan::{Role, Word};
use crate::text::{nearest, quoted};

/// They mean something only to a role.
pub(super) const OWN_KEYS: [&str; 5] = ["on", "values", "worker-args", "wait-for", "ends-job"];
const FLAG_KEYS: [&str; 18] = [
    "command",
    "max-restarts",
    "profile",
    "devices-per-process",
    "env",
    "source",
    "chdir",
    "log-dir",
    "log-name",
    "master-addr",
    "master-port",
    "physical-ids",
    "bind-cpus",
    "batch-per-device",
    "samples-per-epoch",
    "work-path",
    "cache-path",
    "dump-graph",
];

pub(super) struct RoleReader<'a> {
    /// `FILE:LINE` of each key, by its dotted path.
    pub places: &'a BTreeMap<String, (usize, String)>,
    pub folder: &'a Path,
    pub is_flag: &'a dyn Fn(&str) -> bool,
}

impl RoleReader<'_> {
    /// In the file's order. A file that has none of these keys has none.
    pub fn roles(&self, top: &Table) -> Result<Vec<Role>, String> {
        let mut defaults = Role::default();
        let is_default =
            |key: &str| key == "command" || OWN_KEYS.contains(&key.replace('_', "-").as_str());
        for (key, value) in top.iter().filter(|(key, _)| is_default(key)) {
            self.set(&mut defaults, "", key, value)?;
        }
        let of_env = self.places.iter().filter(|(path, _)| path.starts_with("env."));
        defaults.places.extend(of_env.map(|(path, (_, place))| (path.clone(), place.clone())));
        let Some(tables) = top.get("role") else {
            if defaults.on.len() > 1 {
                return Err(
                    self.at("on", "several instances need a name; put this under [role.NAME]")
                );
            }
            let has_own_keys = top.keys().any(|key| key != "command" && is_default(key));
            return Ok(Vec::from_iter(has_own_keys.then_some(Role { ends_job: true, ..defaults })));
        };
        let tables = tables.as_table().filter(|tables| !tables.is_empty());
        let tables = tables.ok_or_else(|| {
            self.at("role", "write each role as a table, [role.NAME]; to pick one, pass --role")
        })?;
        let mut tables: Vec<_> = tables.iter().collect();
        tables.sort_by_key(|(name, _)| self.places.get(&format!("role.{name}")));
        tables.into_iter().map(|(name, keys)| self.role(name, keys, &defaults)).collect()
    }

    fn role(&self, name: &str, keys: &Value, defaults: &Role) -> Result<Role, String> {
        let path = format!("role.{name}");
        let is_name = name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        if !is_name {
            return Err(self.at(
                &path,
                "a role's name has letters, digits, `_` and `-`, and begins with a letter",
            ));
        }
        let keys = keys
            .as_table()
            .ok_or_else(|| self.at(&path, "write each role as a table, [role.NAME]"))?;
        let mut role = Role { name: name.to_owned(), ..defaults.clone() };
        role.places.extend(self.places.get(&path).map(|(_, place)| (String::new(), place.clone())));
        for (key, value) in keys {
            self.set(&mut role, &format!("{path}."), key, value)?;
        }
        Ok(role)
    }

    fn at(&self, path: &str, fault: impl std::fmt::Display) -> String {
        self.places.get(path).map_or(fault.to_string(), |(_, place)| format!("{place}: {fault}"))
    }

    fn set(
        &self,
        role: &mut Role,
        parent: &str,
        written: &str,
        value: &Value,
    ) -> Result<(), String> {
        let (path, key) = (format!("{parent}{written}"), written.replace('_', "-"));
        let within =
            self.places.range(path.clone()..).take_while(|(own, _)| own.starts_with(&path));
        role.places.extend(
            within.map(|(own, (_, place))| (format!("{key}{}", &own[path.len()..]), place.clone())),
        );
        if key == "values" || key == "env" {
            let pairs = value.as_table().ok_or_else(|| {
                self.at(&path, format!("{key} must be a table, such as {{ NAME = 1 }}"))
            })?;
            let mut pairs = pairs.iter();
            return pairs.try_for_each(|(name, value)| {
                define(role, &key, name, value).map_err(|fault| {
                    self.at(&format!("{path}.{name}"), format!("{}: {fault}", quoted(name)))
                })
            });
        }
        self.set_plain(role, &key, value).map_err(|fault| self.at(&path, fault))
    }

    fn set_plain(&self, role: &mut Role, key: &str, value: &Value) -> Result<(), String> {
        let path = |value: &Value| Ok::<PathBuf, String>(path_from(self.folder, &scalar(value)?));
        let flag = || value.as_bool().ok_or(format!("{key} must be true or false"));
        let items = || value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter();
        match key {
            "on" if items().len() == 0 => {
                return Err("`on` is empty; name a server, or take the role out".to_owned());
            }
            "on" => role.on = items().map(scalar).collect::<Result<_, _>>()?,
            "command" => role.command = words(key, value)?,
            "worker-args" => role.worker_args = words(key, value)?,
            "wait-for" => role.wait_for = words(key, value)?,
            "ends-job" => role.ends_job = flag()?,
            "max-restarts" => role.max_restarts = parse(key, value)?,
            "profile" => role.profile = Some(parse(key, value)?),
            "devices-per-process" => role.devices_per_process = Some(parse(key, value)?),
            "source" => role.source = Some(items().map(path).collect::<Result<_, _>>()?),
            "chdir" => role.chdir = Some(path(value)?),
            "log-dir" => role.log_dir = Some(path(value)?),
            "log-name" => role.log_name = Some(scalar(value)?.into()),
            "master-addr" => role.master_addr = Some(scalar(value)?),
            "master-port" => {
                role.master_port = Some(parse::<std::num::NonZeroU16>(key, value)?.get())
            }
            "physical-ids" => role.physical_ids = Some(flag()?),
            "bind-cpus" => role.bind_cpus = Some(flag()?),
            "batch-per-device" => role.batch_per_device = Some(parse(key, value)?),
            "samples-per-epoch" => role.samples_per_epoch = Some(parse(key, value)?),
            "work-path" => role.work_path = Some(path(value)?),
            "cache-path" => role.cache_path = Some(path(value)?),
            "dump-graph" => role.dump_graph = Some(path(value)?),
            _ if (self.is_flag)(key) => {
                return Err(format!("{key} is the whole job's; move it above the first table"));
            }
            _ => {
                let meant = nearest(key, OWN_KEYS.into_iter().chain(FLAG_KEYS));
                let hint = meant.map_or(
                    format!("a role has {}", [&OWN_KEYS[..], &FLAG_KEYS].concat().join(", ")),
                    |meant| format!("did you mean {meant}?"),
                );
                return Err(format!("unknown key {}; {hint}", quoted(key)));
            }
        }
        Ok(())
    }
}

fn define(role: &mut Role, key: &str, name: &str, value: &Value) -> Result<(), String> {
    let text = scalar(value)?;
    let is_placeholder = name.starts_with(|first: char| first.is_ascii_uppercase())
        && !name.contains(char::is_lowercase);
    match key {
        _ if !is_variable_name(name) => {
            return Err(
                "a name has letters, digits and `_`; a key of the job goes above the first table"
                    .to_owned(),
            );
        }
        "values" if !is_placeholder => {
            return Err("a value's name is in capitals, as placeholders are".to_owned());
        }
        "values" => drop(role.values.insert(name.to_owned(), text)),
        _ => role.env.push((name.to_owned(), text.into())),
    }
    Ok(())
}

fn parse<T: FromStr<Err: std::fmt::Display>>(key: &str, value: &Value) -> Result<T, String> {
    let text = scalar(value)?;
    text.parse().map_err(|error| format!("{key} cannot be {}: {error}", quoted(&text)))
}

fn words(key: &str, value: &Value) -> Result<Vec<Word>, String> {
    let items = value.as_array().filter(|items| !items.is_empty() || key != "command");
    let items =
        items.ok_or(format!("{key} must be an array, such as [\"python3\", \"main.py\"]"))?;
    items
        .iter()
        .map(|item| item.as_table().map_or_else(|| scalar(item).map(Word::Text), each))
        .collect()
}

fn each(table: &Table) -> Result<Word, String> {
    let named = |key: &str| table.get(key).or(table.get(&key.replace('-', "_")))?.as_str();
    let (all, leaders) = (named("each"), named("each-leader"));
    let args = table.get("args").and_then(Value::as_array).filter(|_| table.len() == 2);
    let (Some(role), Some(args)) = (all.or(leaders), args) else {
        return Err(
            "in a command, write { each = \"ROLE\", args = [...] }, or the same with each-leader"
                .to_owned(),
        );
    };
    let args = args.iter().map(scalar).collect::<Result<_, _>>()?;
    Ok(Word::Each { role: role.to_owned(), is_of_leaders: leaders.is_some(), args })
}
