//! Leaves out earlier attempts and jobs, which share CANN's folder and often the output's file.

use foldhash::HashMap;

use super::LoggedProcess;
use crate::event::Stamp;

const MINUTE: Stamp = 60_000_000;
/// The processes of one attempt start within this time of each other.
const START_SPREAD: Stamp = 10 * MINUTE;

/// Joins the actors of each rank. Returns how many processes were left out, too.
pub(super) fn keep_last(mut actors: Vec<LoggedProcess>) -> (Vec<LoggedProcess>, usize) {
    actors.sort_by_cached_key(|actor| (actor.server.is_none(), beginning(actor)));
    let mut kept: Vec<LoggedProcess> = Vec::new();
    let mut positions = HashMap::default();
    let mut superseded = 0;
    for actor in actors {
        let is_ours = actor.is_in_job_of_ours();
        let seat = match (actor.rank, actor.device) {
            (Some(rank), _) => Some((Some(rank), None)),
            (None, Some(device)) if actor.server.is_some() => Some((None, Some(device))),
            _ => None,
        };
        let Some(seat) = seat else {
            kept.push(actor);
            continue;
        };
        let holders: &mut Vec<usize> = positions.entry((seat, actor.instance())).or_default();
        let is_same = |held: &LoggedProcess| {
            let are_both_ours = is_ours && held.is_in_job_of_ours();
            !are_both_ours && (actor.server.is_none() || held.server == actor.server)
        };
        match holders.iter().find(|position| is_same(&kept[**position])) {
            None => {
                holders.push(kept.len());
                kept.push(actor);
            }
            Some(&position) if follows(&actor, &kept[position]) => {
                let server = actor.server.clone().or(kept[position].server.take());
                kept[position] = LoggedProcess { server, ..actor };
                superseded += 1;
            }
            Some(&position) if follows(&kept[position], &actor) => superseded += 1,
            Some(&position) => kept[position].absorb(actor),
        }
    }
    let before = kept.len();
    drop_older_jobs(&mut kept);
    superseded += before - kept.len();
    (kept, superseded)
}

fn beginning(actor: &LoggedProcess) -> Option<Stamp> {
    actor.started.or_else(|| actor.clues.iter().filter_map(|cited| cited.clue.at).min())
}

fn has_sign(actor: &LoggedProcess) -> bool {
    actor.clues.iter().any(|cited| cited.clue.sign().is_some())
}

/// Whether it is a part of a job, and no helper or passing command.
fn is_player(actor: &LoggedProcess) -> bool {
    actor.groups().next().is_some() || has_sign(actor)
}

/// Whether `later` is of a later attempt, and not a helper of `earlier`'s.
fn follows(later: &LoggedProcess, earlier: &LoggedProcess) -> bool {
    let (Some(begin), Some(end)) = (beginning(later), earlier.last_stamp()) else { return false };
    let margin = if later.groups().next().is_some() { 0 } else { MINUTE };
    let is_other = later.pid != earlier.pid || later.started.is_some();
    is_other && is_player(later) && begin > end + margin
}

/// An earlier job may have run on devices that the last did not use.
fn drop_older_jobs(actors: &mut Vec<LoggedProcess>) {
    let mut starts = HashMap::<Option<String>, Vec<Stamp>>::default();
    // A process with no other log than that of its errors has "started" with the first of them.
    let members = actors.iter().filter(|actor| {
        is_player(actor) && actor.logs.iter().any(|log| log.path.contains("run/plog/"))
    });
    for actor in members {
        starts.entry(actor.server.clone()).or_default().extend(actor.started);
    }
    let first_of_last = |starts: &Vec<Stamp>| {
        let latest = *starts.iter().max()?;
        starts.iter().copied().filter(|start| latest - start < START_SPREAD).min()
    };
    let firsts: HashMap<_, _> =
        starts.iter().map(|(server, starts)| (server, first_of_last(starts))).collect();
    actors.retain(|actor| {
        let first = firsts.get(&actor.server).copied().flatten();
        let ended = actor.last_stamp().filter(|_| actor.server.is_some() || firsts.len() == 1);
        first.zip(ended).is_none_or(|(first, ended)| ended > first - MINUTE)
    });
}
