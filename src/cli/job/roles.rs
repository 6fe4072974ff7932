//! The roles of a job file: `[role.NAME]`, and their defaults at the top level.

use std::time::Duration;

use clap::ArgMatches;
use toml::{Table, Value};

use super::keys::{
    KeyParser, ROLE_KEYS, boolean, command_items, is_role_key, normalized, prefixed, scalar,
    scalars, unknown_key,
};
use super::text::JobFile;
use crate::cli::flags::Seconds;
use crate::cli::render::plan::is_variable_name;
use crate::event::Refusal;
use crate::plan::{Overrides, Role, Word, with_process_settings};
use crate::text::quoted;

macro_rules! define_set_override {
    ($($group:ident { $($name:ident: $type:ty,)* })*) => {
        /// The ids of the flags that are per-process settings.
        const SETTINGS: &[&str] = &[$($(stringify!($name),)*)*];

        /// Copies the setting with this id from the matches.
        fn set_override(overrides: &mut Overrides, id: &str, matches: &ArgMatches) {
            $($(if id == stringify!($name) {
                overrides.$name = matches.get_one(id).cloned();
            })*)*
        }
    };
}
with_process_settings!(define_set_override);

pub(super) struct RoleReader<'a> {
    pub file: &'a JobFile,
    pub parser: &'a KeyParser<'a>,
}

impl RoleReader<'_> {
    /// The roles, in the file's order. A file that has only top-level keys of a role gives one role
    /// without a name.
    pub fn roles(&self) -> Result<Vec<Role>, Refusal> {
        let top = &self.file.entries;
        let mut defaults = Role::default();
        for (key, value) in top.iter().filter(|(key, _)| *key == "command" || is_role_key(key)) {
            self.set(&mut defaults, "", key, value)?;
        }
        self.note_places(&mut defaults, "env", "env");
        let Some(tables) = top.get("role") else {
            if defaults.on.len() > 1 {
                return Err(self.refuse(
                    "on",
                    "several instances need a role that has a name",
                    "move this key under [role.NAME]",
                ));
            }
            if let Some(key) = top.keys().find(|key| normalized(key).starts_with("health")) {
                let problem = "only a role that has a name can have a health check";
                return Err(self.refuse(key, problem, "move this key under [role.NAME]"));
            }
            let has_role_keys = top.keys().any(|key| is_role_key(key));
            return Ok(if has_role_keys {
                vec![Role { ends_job: true, ..defaults }]
            } else {
                Vec::new()
            });
        };
        let Some(tables) = tables.as_table().filter(|tables| !tables.is_empty()) else {
            return Err(self.refuse(
                "role",
                "write each role as a table, [role.NAME]",
                "to choose one role, pass --role",
            ));
        };
        let mut tables: Vec<_> = tables.iter().collect();
        tables.sort_by_key(|(name, _)| self.file.offsets.get(&format!("role.{name}")));
        tables.into_iter().map(|(name, keys)| self.role(name, keys, &defaults)).collect()
    }

    fn role(&self, name: &str, keys: &Value, defaults: &Role) -> Result<Role, Refusal> {
        let path = format!("role.{name}");
        let is_name = name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        if !is_name {
            let rule = "a role's name must begin with a letter, and may have only letters, digits, `_` \
                        and `-`";
            return Err(self.file.at(&path, Refusal::new(rule)));
        }
        let Some(keys) = keys.as_table() else {
            return Err(self
                .file
                .at(&path, Refusal::new("write each role as a table, [role.NAME]")));
        };
        let mut role = Role { name: name.to_owned(), ..defaults.clone() };
        if let Some(offset) = self.file.offsets.get(&path) {
            role.places.insert(String::new(), self.file.place(*offset));
        }
        for (key, value) in keys {
            self.set(&mut role, &format!("{path}."), key, value)?;
        }
        if role.health.is_empty()
            && let Some(key) = keys.keys().find(|key| normalized(key) == "health-timeout")
        {
            let problem = "health-timeout has no effect without health";
            return Err(self.refuse(
                &format!("{path}.{key}"),
                problem,
                "add the key `health` to the role",
            ));
        }
        Ok(role)
    }

    fn refuse(&self, path: &str, problem: &str, cure: &str) -> Refusal {
        self.file.at(path, Refusal::new(problem).with_cure(cure))
    }

    /// Gives the role the lines of the key at `path` and of the keys below it, for later messages.
    fn note_places(&self, role: &mut Role, path: &str, key: &str) {
        for (own, offset) in self.file.offsets.range(path.to_owned()..) {
            let Some(rest) = own.strip_prefix(path) else { break };
            role.places.insert(format!("{key}{rest}"), self.file.place(*offset));
        }
    }

    fn set(
        &self,
        role: &mut Role,
        parent: &str,
        written: &str,
        value: &Value,
    ) -> Result<(), Refusal> {
        let path = format!("{parent}{written}");
        let key = normalized(written);
        self.note_places(role, &path, &key);
        if key != "values" && key != "env" {
            return self
                .set_plain(role, &key, value)
                .map_err(|refusal| self.file.at(&path, refusal));
        }
        let Some(pairs) = value.as_table() else {
            let rule = format!("{key} must be a table, such as {{ NAME = 1 }}");
            return Err(self.file.at(&path, Refusal::new(rule)));
        };
        for (name, value) in pairs {
            define(role, &key, name, value).map_err(|refusal| {
                self.file.at(&format!("{path}.{name}"), prefixed(&quoted(name), refusal))
            })?;
        }
        Ok(())
    }

    fn set_plain(&self, role: &mut Role, key: &str, value: &Value) -> Result<(), Refusal> {
        match key {
            "on" => {
                role.on =
                    scalars(value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice))?;
                if role.on.is_empty() {
                    let refusal = Refusal::new("`on` is empty");
                    return Err(refusal.with_cure("list a server, or remove the role"));
                }
            }
            "command" => role.command = words(key, value)?,
            "worker-args" => role.worker_args = words(key, value)?,
            "wait-for" => role.wait_for = words(key, value)?,
            "health" => role.health = words(key, value)?,
            "health-timeout" => role.health_timeout = Some(time(key, value)?),
            "ends-job" => role.ends_job = boolean(key, value)?,
            _ => self.set_flag(role, key, value)?,
        }
        Ok(())
    }

    /// Sets a key that is also a flag. The flag's own definition parses the value.
    fn set_flag(&self, role: &mut Role, key: &str, value: &Value) -> Result<(), Refusal> {
        let Ok(arg) = self.parser.find(key) else {
            let settings: Vec<String> = SETTINGS.iter().map(|id| normalized(id)).collect();
            let mut known =
                [&ROLE_KEYS[..], &["command", "max-restarts", "env", "source"]].concat();
            known.extend(settings.iter().map(String::as_str));
            let all = format!("the keys of a role are {}", known.join(", "));
            return Err(unknown_key(key, known.into_iter(), &all));
        };
        let id = arg.get_id().as_str();
        if !SETTINGS.contains(&id) && !["max_restarts", "source"].contains(&id) {
            let refusal = Refusal::new(format!("{key} applies to the whole job, not to one role"));
            return Err(refusal.with_cure("move the key above the first [section]"));
        }
        let matches = self.parser.parse(key, &self.parser.to_flags(arg, value)?)?;
        match id {
            "max_restarts" => role.max_restarts = matches.get_one(id).copied().unwrap_or(0),
            "source" => {
                role.source = Some(matches.get_many(id).into_iter().flatten().cloned().collect())
            }
            _ => set_override(&mut role.overrides, id, &matches),
        }
        Ok(())
    }
}

/// Adds one pair of `values` or of `env` to the role.
fn define(role: &mut Role, key: &str, name: &str, value: &Value) -> Result<(), Refusal> {
    let text = scalar(value)?;
    if !is_variable_name(name) {
        let refusal = Refusal::new("a name may have only letters, digits and `_`");
        return Err(
            refusal.with_cure("if this is a key of the job, move it above the first [section]")
        );
    }
    if key == "env" {
        role.env.push((name.to_owned(), text.into()));
        return Ok(());
    }
    if name.starts_with('_') || name.contains(char::is_lowercase) {
        return Err(Refusal::new("a value's name must be in capital letters, like a placeholder"));
    }
    role.values.insert(name.to_owned(), text);
    Ok(())
}

fn time(key: &str, value: &Value) -> Result<Duration, Refusal> {
    match scalar(value)?.parse() {
        Ok(Seconds(time)) if !time.is_zero() => Ok(time),
        _ => Err(Refusal::new(format!("{key} must be a time above 0"))
            .with_cure(r#"write seconds, or units as in "15m""#)),
    }
}

fn words(key: &str, value: &Value) -> Result<Vec<Word>, Refusal> {
    let word = |item: &Value| item.as_table().map_or_else(|| scalar(item).map(Word::Text), each);
    command_items(key, value)?.iter().map(word).collect()
}

/// Reads `{ each = "ROLE", args = [...] }`.
fn each(table: &Table) -> Result<Word, Refusal> {
    let named = |key: &str| table.get(key).and_then(Value::as_str);
    let leaders = named("each-leader").or(named("each_leader"));
    if table.len() == 2
        && let Some(role) = named("each").or(leaders)
        && let Some(args) = table.get("args").and_then(Value::as_array)
    {
        let is_of_leaders = leaders.is_some();
        return Ok(Word::Each { role: role.to_owned(), is_of_leaders, args: scalars(args)? });
    }
    Err(Refusal::new(
        r#"in a command, write { each = "ROLE", args = [...] }, or { each-leader = "ROLE", args = [...] }"#,
    ))
}
