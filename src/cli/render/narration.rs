//! A running job's events, in sentences.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use itertools::Itertools;

use super::ending::{Setting, log_folder};
use super::meter::Meter;
use super::plan::membership;
use super::prefix::Prefix;
use super::{jobs, nearby, stacks};
use crate::Stray;
use crate::cli::output::Palette;
use crate::event::{EventKind, InstanceState, InstanceStatus, JobCause, JobEvent, Recap};
use crate::host::host_name;
use crate::launch::{LEFTOVER_LIMIT, LeftoverRule, Output, Update};
use crate::remote::Progress;
use crate::text::{brief, list, span};

/// In a job with more servers than this, only the start of the first servers is shown.
const FEW_SERVERS: usize = 8;
const FIRST_SERVERS: usize = 4;

pub(in crate::cli) enum Text {
    Result(Vec<u8>),
    Message(String),
    /// A rank's bytes, and the prefix of its lines.
    Output(Output, String),
    Tick,
}

pub(in crate::cli) struct Narrator {
    setting: Setting,
    prefix: Prefix,
    own_host: String,
    /// The palette of standard output.
    palette: Palette,
    recap: Recap,
    /// The progress meter, until every server has been checked.
    meter: Option<Meter>,
    /// The warnings and the leftovers' names that have been shown, since every server often
    /// sends the same ones.
    warnings: HashSet<String>,
}

impl Narrator {
    pub fn new(setting: Setting, prefix: Prefix, palette: Palette) -> Self {
        let meter = setting.is_cluster().then(|| Meter::new("checked"));
        Self {
            setting,
            prefix,
            own_host: host_name(),
            palette,
            recap: Recap::default(),
            meter,
            warnings: HashSet::new(),
        }
    }

    pub fn tell(&mut self, update: Update) -> Option<Text> {
        let event = match update {
            Update::Output(output) => return self.output(output),
            Update::Tick => return Some(Text::Tick),
            Update::Event(event) => event,
        };
        self.recap.note(&event);
        if let EventKind::Replaced(swap) = &event.kind
            && let Some(server) = event.server
        {
            self.setting.hosts.insert(server, swap.spare.clone());
        }
        let text = self.sentence(&event);
        // A script that detaches a job reads this line as the command's result.
        if event.kind == EventKind::Running
            && self.setting.is_detached
            && !self.setting.is_cluster()
        {
            return Some(Text::Result(text.into()));
        }
        let text = self.with_meter(text);
        (!text.is_empty()).then_some(Text::Message(text))
    }

    fn output(&self, output: Output) -> Option<Text> {
        let member = self.recap.member(output.server, output.process)?;
        let host = self.setting.hosts.get(&output.server).unwrap_or(&self.own_host);
        let earlier = self.recap.rosters.get(&output.server)?.processes.iter().take(output.process);
        let local_rank = earlier.filter(|member| member.rank.is_some()).count();
        let prefix = self.prefix.of(member, local_rank, output.stream, host, self.palette);
        Some(Text::Output(output, prefix))
    }

    fn with_meter(&mut self, text: String) -> String {
        let Some(meter) = &mut self.meter else { return text };
        let unprepared =
            self.recap.refused.keys().filter(|server| !self.recap.rosters.contains_key(server));
        let progress = Progress {
            done: self.recap.rosters.len() + unprepared.count(),
            total: self.setting.hosts.len(),
        };
        let text = meter.clear() + &text + &meter.update(progress);
        if progress.done == progress.total {
            self.meter = None;
        }
        text
    }

    /// The refusals in the servers' order. One that several servers have made is shown once.
    fn refusals(&self) -> String {
        let refused = &self.recap.refused;
        let mut text = String::new();
        for message in refused.values().map(|refusal| &refusal.message).unique() {
            let servers = refused.iter().filter(|(_, refusal)| refusal.message == *message);
            let hosts = list(servers.filter_map(|(server, _)| self.setting.hosts.get(server)), 8);
            let label = if hosts.is_empty() { hosts } else { hosts + ": " };
            text += &self.setting.error(None, &format!("{label}{message}"));
        }
        text
    }

    fn sentence(&mut self, event: &JobEvent) -> String {
        let setting = &self.setting;
        match &event.kind {
            EventKind::Refused(refusal) if self.recap.has_started => setting.warning(
                event.server,
                &format!("the restart waits for this server: {}", refusal.message),
            ),
            EventKind::Finished(_) if !self.recap.has_started => self.refusals(),
            EventKind::Running if event.attempt == 0 => self.started(event.server.unwrap_or(0)),
            EventKind::Stopping { cause } if self.recap.live_members().next().is_some() => {
                self.stopping(cause)
            }
            EventKind::Waiting { strays } => self.waiting(event.server, strays),
            EventKind::Disconnected { detail } => {
                setting.note(event.server, &format!("{detail}; connecting again"))
            }
            EventKind::Reconnected => setting.note(event.server, "the server answers again"),
            EventKind::Stalled { silent_for, is_fatal: false, stacks } => {
                let message = format!(
                    "no progress for {}; {}; `ranktable stacks {}` shows where the ranks are",
                    span(*silent_for),
                    stacks::summary(stacks),
                    setting.job_id
                );
                setting.warning(None, &message)
            }
            EventKind::Awaiting { process, command, .. }
                if event.rank.is_none_or(|rank| rank.0 == 0) =>
            {
                let member = event.server.and_then(|server| self.recap.member(server, *process));
                let Some(member) = member else { return String::new() };
                let message = format!("{} waits for `{}`", member.name, brief(&command.join(" ")));
                setting.note(event.server, &message)
            }
            EventKind::InstanceRestarting { cause, restart, max_restarts, .. } => {
                let instance = event.instance.as_ref().map(ToString::to_string).unwrap_or_default();
                let message = format!(
                    "{cause}; restart {restart} of {max_restarts} for {instance}; the other instances keep running"
                );
                setting.warning(event.server, &message)
            }
            EventKind::InstanceChanged(status) => self.instance_change(event, status),
            EventKind::Resumed => setting.note(None, "the job makes progress again"),
            EventKind::Replaced(swap) => {
                let mut message = jobs::replacement(event.server.unwrap_or(0), swap);
                if let Some(path) = &swap.table {
                    message += &format!("; the new table is {}", nearby(path.as_ref()));
                }
                setting.note(None, &message)
            }
            // A server that is lost while the job runs is shown as the reason for stopping instead.
            EventKind::Lost { detail } if self.recap.cause.is_some() => {
                setting.warning(event.server, detail)
            }
            EventKind::Restarting { cause, pause } => self.restarting(event.attempt, cause, *pause),
            EventKind::Warning { message, check: Some(_) } => {
                setting.warning(event.server, message)
            }
            EventKind::Warning { message, .. } | EventKind::Unrecorded { message } => {
                if self.warnings.insert(message.clone()) {
                    setting.warning(event.server, message)
                } else {
                    String::new()
                }
            }
            _ => String::new(),
        }
    }

    fn instance_change(&self, event: &JobEvent, status: &InstanceStatus) -> String {
        let Some(instance) = &event.instance else { return String::new() };
        match (status.state, &status.cause) {
            (InstanceState::Down, Some(cause)) => {
                let message = format!("{cause}; {instance} has no restart left, and stays down");
                self.setting.warning(None, &message)
            }
            (InstanceState::Restarting, None) => {
                self.setting.note(None, &format!("restarting {instance}, as requested"))
            }
            (InstanceState::Healthy, _) => {
                self.setting.note(None, &format!("{instance} is healthy"))
            }
            (InstanceState::Failing, _) => {
                self.setting.warning(None, &format!("{instance} fails its health check"))
            }
            _ => String::new(),
        }
    }

    fn started(&self, server: usize) -> String {
        let Some(roster) = self.recap.rosters.get(&server) else { return String::new() };
        if server >= FIRST_SERVERS && self.setting.hosts.len() > FEW_SERVERS {
            return String::new();
        }
        format!(
            "job {}, server {server} ({}): started {}; logs in {}\n",
            self.setting.job_id,
            brief(&roster.server_id),
            membership(&roster.processes),
            log_folder(&roster.processes)
        )
    }

    fn stopping(&self, cause: &JobCause) -> String {
        let why = match cause {
            JobCause::NotStarted(_) => "a process could not start".to_owned(),
            JobCause::Failed(failure) => {
                format!("{}{cause}", self.setting.host_label(Some(failure.server)))
            }
            JobCause::ServerLost { host, .. } => format!("{host} is lost"),
            _ => cause.to_string(),
        };
        if *cause == JobCause::Succeeded {
            return self
                .setting
                .note(None, "the roles that end the job have succeeded; stopping the other roles");
        }
        if matches!(cause, JobCause::Hung { .. }) {
            return self.setting.note(None, &format!("{why}; stopping the job"));
        }
        let what = if self.setting.is_cluster() { "all servers" } else { "the job" };
        self.setting.note(
            None,
            &format!(
                "{why}; stopping {what} (SIGKILL in {}; press Ctrl-C to send it now)",
                span(self.setting.grace)
            ),
        )
    }

    fn waiting(&mut self, server: Option<usize>, strays: &[Stray]) -> String {
        let mut strays = strays.to_vec();
        let mut leftover_names = BTreeSet::new();
        for stray in &mut strays {
            match self.recap.live_members().find(|(pid, _)| *pid == stray.pid) {
                Some((_, member)) => stray.name = format!("the {}", member.name),
                None => drop(leftover_names.insert(stray.name.clone())),
            }
        }
        let has_leftovers = !leftover_names.is_empty();
        let is_news = has_leftovers && self.warnings.insert(list(leftover_names, 8));
        if self.setting.is_cluster() && !is_news {
            return String::new();
        }
        let strays = list(strays, 8);
        let grace = span(self.setting.grace);
        let wait = match self.setting.leftover_rule {
            LeftoverRule::Wait => format!("for {strays}"),
            LeftoverRule::WaitWhileBusy if has_leftovers => format!(
                "for {strays} while busy, for up to {}; with --stop-children the wait is only {grace}",
                span(LEFTOVER_LIMIT)
            ),
            _ => format!("up to {grace} for {strays}"),
        };
        self.setting.note(server, &format!("the ranks have succeeded; waiting {wait}"))
    }

    fn restarting(&self, attempt: u32, cause: &JobCause, pause: Duration) -> String {
        let setting = &self.setting;
        let is_awaited = |server: &&usize| !self.recap.ends.contains_key(server);
        let awaited: Vec<&String> =
            setting.hosts.keys().filter(is_awaited).map(|server| &setting.hosts[server]).collect();
        let when = if !awaited.is_empty() && setting.has_spares {
            format!(" with a spare for {}, if a spare is healthy", list(awaited, 4))
        } else if !awaited.is_empty() {
            format!(" when {} is back (waiting up to 10 minutes)", list(awaited, 4))
        } else if pause.is_zero() {
            String::new()
        } else {
            format!(" in {}", span(pause))
        };
        let restart = if *cause == JobCause::CoordinatorLost {
            "restarting, not counted against --max-restarts".to_owned()
        } else {
            format!("restart {} of {}", attempt - self.recap.free_restarts, setting.max_restarts)
        };
        let note = format!("{restart}{when}; the earlier logs are kept");
        setting.other_processes(&self.recap)
            + &setting.verdict(cause, Duration::ZERO, &self.recap)
            + &setting.note(None, &note)
    }
}
