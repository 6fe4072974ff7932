//! How an attempt or a job ended. The cause comes last, since that is what the user reads first.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use super::plan::command_line;
use super::{diagnosis, jobs, nearby, stacks};
use crate::cli::output::{BOLD, GREEN, Palette, RED, YELLOW};
use crate::diagnose::{Signature, is_exit_noise};
use crate::event::{
    AttemptEnd, Guilt, JobCause, JobOutcome, LogFinding, Member, RankFailure, Recap, signal_name,
};
use crate::files::common_folder;
use crate::job::run::JobSummary;
use crate::launch::LeftoverRule;
use crate::text::{brief, count, list, numbered, printable, span};
use crate::{Exit, FaultKind, JobId, JobSpec};

const COMMAND_CHARACTERS: usize = 300;
const FINDINGS_SHOWN: usize = 6;

/// What the words about a job depend on, besides its events.
#[derive(Clone)]
pub(in crate::cli) struct Setting {
    pub job_id: JobId,
    /// The hosts, by the server's position in the table. A job on this machine has none.
    pub hosts: BTreeMap<usize, String>,
    pub grace: Duration,
    pub max_restarts: u32,
    pub leftover_rule: LeftoverRule,
    pub has_spares: bool,
    pub is_detached: bool,
    /// The palette of standard error.
    pub palette: Palette,
}

impl Setting {
    pub fn new(
        job_id: &JobId,
        hosts: BTreeMap<usize, String>,
        spec: &JobSpec,
        palette: Palette,
    ) -> Self {
        let JobSpec { grace, max_restarts, detach: is_detached, .. } = *spec;
        Self {
            job_id: job_id.clone(),
            hosts,
            grace,
            max_restarts,
            leftover_rule: spec.leftover_rule(),
            has_spares: !spec.spares.is_empty(),
            is_detached,
            palette,
        }
    }

    pub fn is_cluster(&self) -> bool {
        !self.hosts.is_empty()
    }

    /// `10.0.0.2: `, or nothing for this machine.
    pub fn host_label(&self, server: Option<usize>) -> String {
        server
            .and_then(|server| self.hosts.get(&server))
            .map_or(String::new(), |host| format!("{host}: "))
    }

    pub fn warning(&self, server: Option<usize>, message: &str) -> String {
        self.line(&self.palette.paint(YELLOW, "warning:"), server, message)
    }

    pub fn error(&self, server: Option<usize>, message: &str) -> String {
        self.line(&self.palette.paint(RED, "error:"), server, message)
    }

    pub fn note(&self, server: Option<usize>, message: &str) -> String {
        self.line(&self.palette.paint(BOLD, "note:"), server, message)
    }

    fn line(&self, label: &str, server: Option<usize>, message: &str) -> String {
        format!("{label} {}{}\n", self.host_label(server), printable(message))
    }

    pub fn detached(&self, pid: u32, is_recorded: bool) -> String {
        let job = &self.job_id;
        let place = if self.is_cluster() {
            format!(
                "job {job} is detached on {}; its coordinator has pid {pid}",
                count(self.hosts.len(), "server")
            )
        } else {
            format!("detached as pid {pid}")
        };
        if !is_recorded {
            return format!(
                "{place}; this machine has no record of the job, so stop it with `kill -INT {pid}`"
            );
        }
        format!(
            "{place}; see `ranktable status {job}`, `ranktable logs -f {job}` and `ranktable stop {job}`"
        )
    }

    pub fn conclusion(&self, JobSummary { outcome, recap, is_output_cut }: &JobSummary) -> String {
        let mut setting = self.clone();
        let mut text = String::new();
        for old in &recap.replacements {
            setting.hosts.insert(old.server, old.replacement.spare.clone());
            text += &(jobs::replacement(old.server, &old.replacement) + "\n");
        }
        text + &setting.job_end(outcome, recap, *is_output_cut)
    }

    fn job_end(&self, outcome: &JobOutcome, recap: &Recap, is_output_cut: bool) -> String {
        let mut text = self.other_processes(recap);
        if is_output_cut {
            let job = &self.job_id;
            text += &self.warning(
                None,
                &format!("not all output was shown; `ranktable logs {job}` shows all of it"),
            );
        }
        for server in &outcome.unreached {
            let advice = if self.is_detached {
                format!(
                    "its ranks may still be running; stop them with `ranktable stop {}`",
                    self.job_id
                )
            } else {
                "the server will stop its own ranks".to_owned()
            };
            text += &self.warning(
                Some(*server),
                &format!("this server did not confirm that its ranks have ended; {advice}"),
            );
        }
        text + &self.verdict(&outcome.cause, outcome.elapsed, recap)
    }

    /// What became of the attempt's other processes.
    pub fn other_processes(&self, recap: &Recap) -> String {
        let mut text = String::new();
        if !self.is_cluster() {
            text += &ended_processes("stopped", recap, |end| &end.stopped);
        }
        text += &ended_processes("killed", recap, |end| &end.killed);
        for (server, end) in &recap.ends {
            if !end.leftovers.is_empty() {
                let strays = list(&end.leftovers, 8);
                let mut message = format!("stopped leftover processes of the ranks: {strays}");
                if self.leftover_rule != LeftoverRule::Stop {
                    message += "; pass --wait-children to wait for them";
                }
                text += &self.warning(Some(*server), &message);
            }
            if end.is_disk_full && recap.diagnosis.is_none() {
                text += &self.warning(
                    Some(*server),
                    "the disk that has the logs is full, so output may be lost",
                );
            }
            if !end.unkillable.is_empty() {
                let strays = list(&end.unkillable, 8);
                let message = format!(
                    "SIGKILL did not end {strays}, which may be stuck in the driver; check `npu-smi info`"
                );
                text += &self.warning(Some(*server), &message);
            }
        }
        text
    }

    /// What the checks of the machines found. The findings of the `failed` server come first.
    fn findings(&self, failed: usize, recap: &Recap) -> String {
        let mut findings: Vec<_> = recap.findings.iter().collect();
        findings.sort_by_key(|(server, _)| *server != failed);
        let lines = findings
            .into_iter()
            .take(FINDINGS_SHOWN)
            .map(|(server, message)| self.line("  found:  ", Some(*server), message));
        lines.collect()
    }

    fn failure(&self, failure: &RankFailure, scope: &str, recap: &Recap) -> String {
        let lines = lines_to_show(failure, recap);
        let mut text = format!("\n{} ", self.palette.paint(RED, "error:"));
        text += &first_failure(failure, lines.as_deref(), scope);
        if failure.exit_status == 0 {
            text += "  hint:    a service must not exit; if the job should end when this role exits, set ends-job = true\n";
        }
        text += &self.findings(failure.server, recap);
        let Some(diagnosis) = &recap.diagnosis else { return text };
        if diagnosis.kind == FaultKind::Undecided {
            let codes =
                recap.ends.get(&failure.server).into_iter().flat_map(|end| &end.error_codes);
            for known in codes.filter_map(|code| Signature::named(code)).take(2) {
                let Signature { name, meaning, .. } = known;
                text += &format!("  hint:    {name}: {meaning} See `ranktable explain {name}`\n");
            }
        }
        let lines = lines.unwrap_or_default();
        text + &diagnosis::after_failure(
            diagnosis,
            |finding| is_shown(finding, failure, &lines),
            self.palette,
        )
    }

    fn hang(&self, silent_for: Duration, recap: &Recap) -> String {
        let message =
            format!("job {} hung: it made no progress for {}", self.job_id, span(silent_for));
        let mut text = format!("\n{}", self.error(None, &message));
        if let Some((_, found)) = &recap.stall {
            text += &stacks::text(found, self.palette);
        }
        if let Some(roster) = recap.rosters.values().next() {
            text += &format!("the stacks are saved in {}\n", log_folder(&roster.processes));
        }
        text + &self.findings(0, recap)
    }

    pub fn verdict(&self, cause: &JobCause, elapsed: Duration, recap: &Recap) -> String {
        let job = &self.job_id;
        let elapsed = span(elapsed);
        let succeeded = self.palette.paint(GREEN, "succeeded");
        match cause {
            JobCause::Succeeded if self.is_cluster() => {
                format!(
                    "job {job} {succeeded} on {} in {elapsed}\n",
                    count(self.hosts.len(), "server")
                )
            }
            JobCause::Succeeded => {
                let ranks =
                    recap.members().filter(|member| member.rank.is_some() && !member.is_service);
                let ranks = count(ranks.count(), "rank");
                format!("job {job}: {ranks} {succeeded} in {elapsed}\n")
            }
            JobCause::Failed(failure) => {
                let scope = if self.is_cluster() { "in the job" } else { "on this server" };
                self.failure(failure, scope, recap)
            }
            // Each server's refusal has already been shown.
            JobCause::NotStarted(_) if !recap.has_started && !recap.refused.is_empty() => {
                self.error(None, &format!("this launch of job {job} started nothing"))
            }
            JobCause::NotStarted(refusal) => self.error(recap.not_started_on(), &refusal.message),
            JobCause::ServerLost { server, detail, .. } => {
                self.error(Some(*server), &format!("{detail}; server {server} is lost"))
            }
            JobCause::Signal { signal } => {
                format!("job {job} was ended by {} after {elapsed}\n", signal_name(*signal))
            }
            JobCause::Stopped => {
                format!("job {job} was ended by `ranktable stop` after {elapsed}\n")
            }
            JobCause::TimedOut { limit } => {
                self.error(None, &format!("job {job} reached its --timeout of {}", span(*limit)))
            }
            JobCause::Hung { silent_for, .. } => self.hang(*silent_for, recap),
            JobCause::Unhealthy { .. } => {
                self.error(None, &format!("{cause}; its stacks are saved in the log folder"))
            }
            JobCause::LauncherDied { exit_status, signal } => {
                let exit = Exit::of(*exit_status, *signal);
                self.error(None, &format!("the supervisor {exit}, so job {job} was killed"))
            }
            JobCause::LeftoverStopped { server, .. } => {
                let message = format!(
                    "{cause}; ranktable stopped that work, which may be incomplete; pass \
                     --wait-children to wait with no limit, or --stop-children if the process is only \
                     a monitor"
                );
                self.error(Some(*server), &message)
            }
            JobCause::CoordinatorLost => self.error(None, &cause.to_string()),
        }
    }
}

/// A line such as `stopped ranks 8-12, 14 and the scheduler`.
fn ended_processes(verb: &str, recap: &Recap, pick: fn(&AttemptEnd) -> &Vec<usize>) -> String {
    let mut members: Vec<&Member> = Vec::new();
    for (server, end) in &recap.ends {
        members.extend(pick(end).iter().filter_map(|process| recap.member(*server, *process)));
    }
    let (of_roles, members): (Vec<&Member>, Vec<&Member>) =
        members.into_iter().partition(|member| member.instance.is_some());
    let instances: BTreeSet<_> =
        of_roles.iter().filter_map(|member| member.instance.as_ref()).collect();
    let mut names = Vec::new();
    if !instances.is_empty() {
        names.push(list(instances, 8));
    }
    let ranks: Vec<_> = members.iter().filter_map(|member| member.rank).collect();
    if !ranks.is_empty() {
        names.push(numbered("rank", ranks));
    }
    let helpers = members.iter().filter(|member| member.rank.is_none());
    names.extend(helpers.map(|helper| format!("the {}", brief(&helper.name))));
    if names.is_empty() { String::new() } else { format!("{verb} {}\n", names.join(" and ")) }
}

pub(super) fn log_folder(members: &[Member]) -> String {
    let logs: Vec<&Path> = members.iter().map(|member| Path::new(&member.log)).collect();
    nearby(common_folder(&logs))
}

/// The end of the failed process's log, without what every process prints as it ends. Returns `None`
/// if these lines lack the error, which the diagnosis then shows.
fn lines_to_show(failure: &RankFailure, recap: &Recap) -> Option<Vec<String>> {
    let mut lines = recap.ends.get(&failure.server)?.last_lines.clone();
    if !lines.iter().all(|line| is_exit_noise(line)) {
        lines.retain(|line| !is_exit_noise(line));
    }
    let mut findings = recap.diagnosis.iter().flat_map(|diagnosis| &diagnosis.findings);
    let error = findings.find(|finding| {
        finding.path == failure.member.log
            && finding.blame == Guilt::Cause
            && !(finding.kind.is_by_signal() && finding.line.is_none())
    });
    let is_error_hidden = error.is_some_and(|error| !is_quoted(error, &lines));
    (!is_error_hidden).then_some(lines)
}

/// Whether the report of the failure, with these lines of the log, already shows the finding.
fn is_shown(finding: &LogFinding, failure: &RankFailure, lines: &[String]) -> bool {
    let is_exit = finding.line.is_none() && finding.kind.is_by_signal();
    let is_among_lines = is_quoted(finding, lines);
    finding.path == failure.member.log && (is_exit || is_among_lines)
}

/// Whether all that the finding quotes is among the lines. Either text may have been cut short.
fn is_quoted(finding: &LogFinding, lines: &[String]) -> bool {
    finding.lines.iter().chain([&finding.text]).all(|text| {
        let start: String = text.chars().take(60).collect();
        lines.iter().any(|line| line.contains(&start))
    })
}

fn first_failure(failure: &RankFailure, lines: Option<&[String]>, scope: &str) -> String {
    let member = &failure.member;
    let mut text = format!(
        "{} {} after {} (first failure {scope})\n",
        brief(&member.name),
        failure.exit(),
        span(failure.after)
    );
    text += &format!("  where:   server {} ({}), ", failure.server, brief(&failure.server_id));
    if !member.physical_device_ids.is_empty() {
        text += &format!("{}, ", numbered("device", member.physical_device_ids.iter().copied()));
    }
    text += &format!("pid {}\n", failure.pid);

    let mut command = command_line(&failure.command);
    if let Some((end, _)) = command.char_indices().nth(COMMAND_CHARACTERS) {
        command.replace_range(end.., " ...");
    }
    text += &format!("  command: {command}\n");

    let remark = match lines {
        Some([]) => " (empty)",
        Some(_) => ", last lines:",
        None => "",
    };
    text += &format!("  log:     {}{remark}\n", nearby(member.log.as_ref()));
    for line in lines.unwrap_or_default() {
        text += format!("    | {}", printable(line)).trim_end();
        text += "\n";
    }
    text
}
