//! A plan for people, for a shell and for a dotenv file.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::columns;
use crate::event::Member;
use crate::launch::roster;
use crate::text::{brief, list, numbered, printable, ranges, shown};
use crate::{Plan, Process};

/// A word as a shell would need it, for showing only.
pub(in crate::cli) fn word(text: &OsStr) -> String {
    let text = text.to_string_lossy();
    let is_plain =
        !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "_-+=./:,@%".contains(c));
    let text = printable(&text);
    if is_plain { text.into_owned() } else { format!("'{}'", text.replace('\'', "'\\''")) }
}

pub(in crate::cli) fn command_line(argv: &[OsString]) -> String {
    argv.iter().map(|argument| word(argument)).collect::<Vec<_>>().join(" ")
}

/// `ranks 8-15 on devices 0-7`, and any helpers.
pub(super) fn membership(members: &[Member]) -> String {
    let instances = members.chunk_by(|one, other| one.instance == other.instance);
    let named = instances.map(|members| match &members[0].instance {
        Some(instance) => format!("{instance} ({})", ranks_and_devices(members)),
        None => ranks_and_devices(members),
    });
    if members.is_empty() {
        "nothing, since no role is on this server".to_owned()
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
    let helpers = members.iter().filter(|member| member.rank.is_none());
    let has_devices = members.iter().any(|member| !member.physical_device_ids.is_empty());
    helpers
        .fold(if has_devices { format!("{ranks} on {devices}") } else { ranks }, |text, helper| {
            format!("{text}, and the {}", brief(&helper.name))
        })
}

/// What all processes share, and then a row for each.
pub(in crate::cli) fn text(plan: &Plan) -> String {
    let Some(first) = plan.processes.first() else { return String::new() };
    let is_shared = |name: &String| {
        plan.processes.iter().all(|process| process.env.get(name) == first.env.get(name))
    };
    let has_one = |pick: fn(&Process) -> Vec<&OsStr>| {
        plan.processes.iter().all(|process| pick(process) == pick(first))
    };
    let has_roles = plan
        .processes
        .iter()
        .any(|process| process.instance.is_some() || !process.wait_for.is_empty());
    let has_one_command =
        !has_roles && has_one(|process| process.argv.iter().map(OsString::as_os_str).collect());
    let has_one_folder = has_one(|process| vec![process.cwd.as_os_str()]);
    let assignment =
        |(name, value): (&String, &OsString)| format!("{}={}", printable(name), word(value));

    let (job, server) =
        (&plan.job_id, format!("server {} ({})", plan.server_index, brief(&plan.server_id)));
    let mut text = format!(
        "job {job}, {server}, profile {}: {}\n\nevery process:\n",
        plan.profile,
        membership(&roster(plan).processes)
    );
    text.extend(
        first
            .env
            .iter()
            .filter(|(name, _)| is_shared(name))
            .map(|variable| format!("  {}\n", assignment(variable))),
    );
    let is_unset_in_all =
        |name: &&String| plan.processes.iter().all(|process| process.unset.contains(name));
    text.extend(
        first
            .unset
            .iter()
            .filter(is_unset_in_all)
            .map(|name| format!("  unset {}\n", printable(name))),
    );
    if has_one_command && !first.argv.is_empty() {
        text += &format!("  runs {}\n", command_line(&first.argv));
    }
    if has_one_folder {
        text += &format!("  in {}\n", shown(&first.cwd));
    }
    let log_dir = first
        .log
        .parent()
        .filter(|folder| plan.processes.iter().all(|process| process.log.starts_with(folder)));
    text.extend(log_dir.map(|folder| format!("  logs to {}\n", shown(folder))));
    text.extend(
        plan.files.iter().map(|file| format!("  gets a table written to {}\n", shown(&file.path))),
    );

    let rows = plan.processes.iter().map(|process| {
        let mut own: Vec<String> =
            process.env.iter().filter(|(name, _)| !is_shared(name)).map(assignment).collect();
        own.extend(
            process
                .unset
                .iter()
                .filter(|name| !is_unset_in_all(name))
                .map(|name| format!("-{}", printable(name))),
        );
        let log = log_dir
            .and_then(|folder| process.log.strip_prefix(folder).ok())
            .unwrap_or(&process.log);
        let mut row = vec![process.name.clone(), binding(process), shown(log)];
        row.extend(
            process.cpus.as_ref().map(|cpus| format!("cpus {}", ranges(cpus.iter().copied()))),
        );
        row.push(own.join(" "));
        row.extend((!has_one_folder).then(|| format!("in {}", shown(&process.cwd))));
        row.extend(
            (!has_one_command && !has_roles)
                .then(|| format!("runs {}", command_line(&process.argv))),
        );
        row
    });
    let table = columns(&rows.collect::<Vec<_>>(), "");
    text += "\n";
    for (row, process) in table.lines().zip(&plan.processes) {
        text += &format!("{row}\n");
        if has_roles {
            text.extend(
                (!process.wait_for.is_empty())
                    .then(|| format!("  waits for {}\n", command_line(&process.wait_for))),
            );
            text += &format!("  runs {}\n", command_line(&process.argv));
        }
    }
    text
}

/// The table's ids, and what the process sees if that differs.
fn binding(process: &Process) -> String {
    let physical = process.physical_device_ids.iter().map(|id| id.0);
    let user = process.user_device_ids.iter().map(|id| id.0);
    match () {
        _ if process.physical_device_ids.is_empty() => "no device".to_owned(),
        _ if physical.clone().eq(user.clone()) => numbered("device", physical),
        _ => format!("{} seen as {}", numbered("device", physical), ranges(user)),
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

/// Whether no spelling gives every reader of dotenv files this value. A shell needs `\$` between
/// double quotes, where python-dotenv keeps the backslash; and that fills in `${X}` between any.
pub(in crate::cli) fn is_beyond_dotenv(value: &OsStr) -> bool {
    value.to_str().is_none_or(|value| {
        value.contains("${") || (value.contains(['$', '`']) && value.contains(NEED_DOUBLE_QUOTES))
    })
}

/// As python-dotenv, VS Code and Docker Compose read it. The format cannot unset, so that is a
/// comment.
pub(in crate::cli) fn dotenv(process: &Process) -> Vec<u8> {
    let mut text: String =
        process.unset.iter().map(|name| format!("# unset {}\n", printable(name))).collect();
    for (name, value) in process.env.iter().filter(|(name, _)| is_variable_name(name)) {
        let value = value.to_string_lossy();
        let value = match () {
            _ if value.chars().all(|c| c.is_alphanumeric() || "_-+./:,@%".contains(c)) => {
                value.into_owned()
            }
            _ if !value.contains(NEED_DOUBLE_QUOTES) => format!("'{value}'"),
            _ => format!(
                "\"{}\"",
                value
                    .replace('\\', "\\\\")
                    .replace('"', "\\\"")
                    .replace('$', "\\$")
                    .replace('`', "\\`")
                    .replace('\n', "\\n")
                    .replace('\r', "\\r")
            ),
        };
        text += &format!("{name}={value}\n");
    }
    text.into_bytes()
}
