//! What a log's path says about the process that wrote the log.

use crate::diagnose::scan::stamp_of;
use crate::event::Stamp;
use crate::table::RoleInstance;

/// A number in a log's name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Numbered {
    Rank(u32),
    /// Shell scripts that start ranks in a loop number their logs by rank or by device.
    RankOrDevice(u32),
}

/// The pid and the time in `plog-PID_YYYYMMDDhhmmssmmm.log` and `device-PID_….log`.
pub(super) fn plog(path: &str) -> Option<(u32, Option<Stamp>)> {
    let name = path.rsplit('/').next()?;
    let rest = name.strip_prefix("plog-").or_else(|| name.strip_prefix("device-"))?;
    let (pid, rest) = rest.split_once('_')?;
    let digits: Vec<u8> = rest.bytes().take_while(u8::is_ascii_digit).collect();
    Some((pid.parse().ok()?, stamp_of(&digits)))
}

pub(super) fn is_plog(path: &str) -> bool {
    plog(path).is_some()
}

/// Whether this is the CANN log that a process writes from its start, and not only after an error.
pub(super) fn is_run_log(path: &str) -> bool {
    path.contains("run/plog/")
}

/// The instance and the rank in our own `ROLE.INSTANCE.RANK.log`.
pub(super) fn role_log(path: &str) -> Option<(RoleInstance, u32)> {
    let parts: Vec<&str> = path.rsplit('/').next()?.split('.').collect();
    let [role, instance, rank, "log"] = parts[..] else { return None };
    if !role.starts_with(char::is_alphabetic) {
        return None;
    }
    let instance = instance.parse::<u16>().ok()?.into();
    Some((RoleInstance { role: role.to_owned(), instance }, rank.parse::<u16>().ok()?.into()))
}

/// The number in a path such as `worker_3.log`, `train_parallel3/log`, `rank_3/logs/error.log` or
/// torchrun's `3/stderr.log`.
pub(super) fn numbered(path: &str) -> Option<Numbered> {
    if let Some((_, rank)) = role_log(path) {
        return Some(Numbered::Rank(rank));
    }
    let mut parts = path.rsplit('/').take(3);
    let name = parts.next()?;
    let stem = name.trim_end_matches(|last: char| !last.is_ascii_digit());
    let extension = &name[stem.len()..];
    let numbered_stem = (extension.is_empty() || extension.starts_with('.')).then_some(stem);
    let is_torchrun_log = ["stdout.log", "stderr.log"].contains(&name);
    numbered_stem.into_iter().chain(parts).find_map(|part| {
        let word = part.trim_end_matches(|last: char| last.is_ascii_digit());
        let number = part[word.len()..].parse().ok().filter(|number| *number < 1 << 20)?;
        let word = word.trim_end_matches(['_', '-', '.']).to_ascii_lowercase();
        let ends_with = |words: &[&str]| words.iter().any(|end| word.ends_with(end));
        if ends_with(&["worker", "rank"]) && !word.contains("node") && !word.contains("local") {
            return Some(Numbered::Rank(number));
        }
        let is_known_word = ends_with(&["train", "parallel", "device", "npu", "card", "workerlog"]);
        (is_known_word || (word.is_empty() && is_torchrun_log))
            .then_some(Numbered::RankOrDevice(number))
    })
}

pub(super) fn is_scheduler_log(path: &str) -> bool {
    path.rsplit('/').next().is_some_and(|name| name.starts_with("sched"))
}

/// The folders that hold a log, the nearest first. A remote folder starts with `HOST:`.
pub(super) fn folders(label: &str) -> impl Iterator<Item = &str> {
    let ends = label.rmatch_indices(['/', ':']).map(|(end, _)| &label[..end]);
    ends.chain([""])
}
