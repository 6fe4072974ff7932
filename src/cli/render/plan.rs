//! A plan for people, for a shell and for a dotenv file.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use itertools::Itertools;

use super::columns;
use crate::event::Member;
use crate::launch::roster;
use crate::text::{brief, list, numbered, printable, ranges, shell_word, shown};
use crate::{Plan, Process};

pub(in crate::cli) fn command_line(argv: &[impl AsRef<OsStr>]) -> String {
    argv.iter().map(shell_word).join(" ")
}

/// `ranks 8-15 on devices 0-7`, and any helpers.
pub(super) fn membership(members: &[Member]) -> String {
    let instances = members.chunk_by(|one, other| one.instance == other.instance);
    let named = instances.map(|members| match &members[0].instance {
        Some(instance) => format!("{instance} ({})", ranks_and_devices(members)),
        None => ranks_and_devices(members),
    });
    if members.is_empty() {
        "nothing, because no role is on this server".to_owned()
    } else {
        list(named, 8)
    }
}

fn ranks_and_devices(members: &[Member]) -> String {
    let ranks = numbered("rank", members.iter().filter_map(|member| member.rank));
    let devices = numbered(
        "device",
        members.iter().flat_map(|member| member.physical_device_ids.iter().copied()),
    );
    let has_devices = members.iter().any(|member| !member.physical_device_ids.is_empty());
    let mut text = if has_devices { format!("{ranks} on {devices}") } else { ranks };
    for helper in members.iter().filter(|member| member.rank.is_none()) {
        text += &format!(", and the {}", brief(&helper.name));
    }
    text
}

/// What all processes of a plan have alike, which is shown once.
struct Shared<'a> {
    env: Vec<(&'a String, &'a OsString)>,
    unset: Vec<&'a String>,
    argv: Option<&'a [OsString]>,
    cwd: Option<&'a Path>,
    log_dir: Option<&'a Path>,
}

impl<'a> Shared<'a> {
    fn new(first: &'a Process, all: &[Process]) -> Self {
        let in_all = |test: &dyn Fn(&Process) -> bool| all.iter().all(test);
        let mut env = Vec::from_iter(&first.env);
        env.retain(|(name, value)| in_all(&|process| process.env.get(*name) == Some(value)));
        let mut unset = Vec::from_iter(&first.unset);
        unset.retain(|name| in_all(&|process| process.unset.contains(name)));
        let log_dir = first.log.parent();
        Self {
            env,
            unset,
            argv: in_all(&|process| process.argv == first.argv).then_some(&first.argv),
            cwd: in_all(&|process| process.cwd == first.cwd).then_some(&first.cwd),
            log_dir: log_dir.filter(|folder| in_all(&|process| process.log.starts_with(folder))),
        }
    }

    /// The cells of one process: what differs from the other processes, except for the command.
    fn row(&self, process: &Process) -> Vec<String> {
        let log = self.log_dir.and_then(|folder| process.log.strip_prefix(folder).ok());
        let mut row =
            vec![process.name.clone(), binding(process), shown(log.unwrap_or(&process.log))];
        if let Some(cpus) = &process.cpus {
            row.push(format!("cpus {}", ranges(cpus.iter().copied())));
        }
        let set =
            process.env.iter().filter(|variable| !self.env.contains(variable)).map(assignment);
        let unset = process.unset.iter().filter(|name| !self.unset.contains(name));
        row.push(set.chain(unset.map(|name| format!("-{}", printable(name)))).join(" "));
        if self.cwd.is_none() {
            row.push(format!("in {}", shown(&process.cwd)));
        }
        row
    }
}

fn assignment((name, value): (&String, &OsString)) -> String {
    format!("{}={}", printable(name), shell_word(value))
}

/// What all processes share, and then a row for each.
pub(in crate::cli) fn text(plan: &Plan) -> String {
    let Some(first) = plan.processes.first() else { return String::new() };
    let shared = Shared::new(first, &plan.processes);
    let has_roles = plan
        .processes
        .iter()
        .any(|process| process.instance.is_some() || !process.wait_for.is_empty());
    let mut text = format!(
        "job {}, server {} ({}), profile {}: {}\n\nevery process:\n",
        plan.job_id,
        plan.server_index,
        brief(&plan.server_id),
        plan.profile,
        membership(&roster(plan).processes)
    );
    for variable in &shared.env {
        text += &format!("  {}\n", assignment(*variable));
    }
    for name in &shared.unset {
        text += &format!("  unset {}\n", printable(name));
    }
    if !has_roles && let Some(argv @ [_, ..]) = shared.argv {
        text += &format!("  runs {}\n", command_line(argv));
    }
    if let Some(cwd) = shared.cwd {
        text += &format!("  in {}\n", shown(cwd));
    }
    if let Some(folder) = shared.log_dir {
        text += &format!("  logs to {}\n", shown(folder));
    }
    for file in &plan.files {
        text += &format!("  gets a rank table that ranktable writes to {}\n", shown(&file.path));
    }
    text += "\n";

    let mut rows = Vec::new();
    for process in &plan.processes {
        let mut row = shared.row(process);
        if !has_roles && shared.argv.is_none() {
            row.push(format!("runs {}", command_line(&process.argv)));
        }
        rows.push(row);
    }
    for (row, process) in columns(&rows, "").lines().zip(&plan.processes) {
        text += &format!("{row}\n");
        if !process.wait_for.is_empty() {
            text += &format!("  waits for {}\n", command_line(&process.wait_for));
        }
        if !process.health.is_empty() {
            text += &format!("  has the health check {}\n", command_line(&process.health));
        }
        if has_roles {
            text += &format!("  runs {}\n", command_line(&process.argv));
        }
    }
    text
}

/// The variables that are forwarded to the servers. A value may be a secret, so only names are shown.
pub(in crate::cli) fn forwarded(names: &[&str]) -> String {
    if names.is_empty() {
        return "forwarded variables: none\n".to_owned();
    }
    format!("forwarded variables: {}\n", names.iter().map(|name| printable(name)).join(" "))
}

/// The physical ids, and the visible ids if they differ.
fn binding(process: &Process) -> String {
    let physical = process.physical_device_ids.iter().map(|id| id.0);
    let user = process.user_device_ids.iter().map(|id| id.0);
    if process.physical_device_ids.is_empty() {
        "no device".to_owned()
    } else if physical.clone().eq(user.clone()) {
        numbered("device", physical)
    } else {
        format!("{} ({})", numbered("device", physical), numbered("visible id", user))
    }
}

pub(in crate::cli) fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Lines to `eval`. Every value stays text, whatever bytes it has.
pub(in crate::cli) fn shell(process: &Process) -> Vec<u8> {
    let mut script = Vec::new();
    for name in process.unset.iter().filter(|name| is_variable_name(name)) {
        script.extend(format!("unset {name}\n").bytes());
    }
    for (name, value) in process.env.iter().filter(|(name, _)| is_variable_name(name)) {
        // Quoting fails only for a NUL, which no environment can hold.
        let value = shlex::bytes::try_quote(value.as_bytes()).unwrap_or_default();
        script.extend([format!("export {name}=").as_bytes(), &value, b"\n"].concat());
    }
    script
}

const NEED_DOUBLE_QUOTES: [char; 4] = ['\'', '\\', '\n', '\r'];

/// Whether the readers of dotenv files cannot all be given this value. A shell needs `\$` between
/// double quotes, where python-dotenv keeps the backslash. python-dotenv also fills in `${X}`
/// between quotes of either kind.
pub(in crate::cli) fn is_beyond_dotenv(value: &OsStr) -> bool {
    value.to_str().is_none_or(|value| {
        value.contains("${") || (value.contains(['$', '`']) && value.contains(NEED_DOUBLE_QUOTES))
    })
}

/// A dotenv file, as python-dotenv, VS Code and Docker Compose read it. The format cannot unset a
/// variable, so each such name goes in a comment.
pub(in crate::cli) fn dotenv(process: &Process) -> Vec<u8> {
    let mut text: String =
        process.unset.iter().map(|name| format!("# unset {}\n", printable(name))).collect();
    for (name, value) in process.env.iter().filter(|(name, _)| is_variable_name(name)) {
        text += &format!("{name}={}\n", dotenv_value(&value.to_string_lossy()));
    }
    text.into_bytes()
}

fn dotenv_value(value: &str) -> String {
    if value.chars().all(|c| c.is_alphanumeric() || "_-+./:,@%".contains(c)) {
        return value.to_owned();
    }
    if !value.contains(NEED_DOUBLE_QUOTES) {
        return format!("'{value}'");
    }
    let escaped = value
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('$', "\\$")
        .replace('`', "\\`")
        .replace('\n', "\\n")
        .replace('\r', "\\r");
    format!("\"{escaped}\"")
}
