//! Turns the groups' results into findings. A finding that blames a server names no other server.

use super::rounds::{Outcome, Stage, Verdict};
use super::speeds::Medians;
use super::trial::{Fault, Trial};
use super::{GroupResult, Report, ServerName};
use crate::doctor::checks::ALL_REDUCE;
use crate::doctor::{CheckStatus, Finding};
use crate::event::Refusal;
use crate::machines::ServerFinding;
use crate::text::{brief, count, list};

const SERVERS_SHOWN: usize = 8;
const SLOW_DEVICE_CURE: &str = "check the device's temperature and power with `npu-smi info`";
const SLOW_SERVER_CURE: &str =
    "test the links between the server's devices with `ascend-dmi --bw -t p2p`";
const SLOW_PAIR_CURE: &str = "check both servers' links and the switches between them; a pair that \
    spans two super pods is slower by design";
const OWN_NETWORK_CURE: &str =
    "check this server's links, addresses and firewall; --ping tests each path";
const NETWORK_CURE: &str = "check the switches, routes and firewalls between the servers";

struct Reporter<'a> {
    servers: &'a [ServerName],
    results: &'a [GroupResult],
    verdict: &'a Verdict,
    medians: Medians,
}

pub(super) fn of_results(
    servers: &[ServerName],
    results: &[GroupResult],
    verdict: &Verdict,
) -> Report {
    let reporter = Reporter { servers, results, verdict, medians: Medians::of(results) };
    let mut findings = Vec::new();
    for alone in results.iter().filter(|result| result.stage == Stage::Alone) {
        let ServerName { index, id } = &servers[alone.group[0]];
        for finding in reporter.of_server(alone) {
            let server_id = Some(id.clone());
            findings.push(ServerFinding { server_index: Some(*index), server_id, finding });
        }
    }
    let between = [reporter.of_undecided(), reporter.of_proven()];
    let has_unplaced_fault =
        between.iter().flatten().any(|finding| finding.status == CheckStatus::Failed);
    for finding in reporter.of_slow_pairs().into_iter().chain(between.into_iter().flatten()) {
        findings.push(ServerFinding { server_index: None, server_id: None, finding });
    }
    Report { findings, has_unplaced_fault }
}

impl Reporter<'_> {
    fn of_server(&self, alone: &GroupResult) -> Vec<Finding> {
        match &alone.trial {
            Trial::NotRun(refusal) => vec![not_run("", refusal)],
            Trial::Failed(Fault { cause, devices, help, .. }) => {
                let finding = ALL_REDUCE.failed(format!("fails within this server: {cause}"));
                let finding = finding.with_help(help.as_deref().unwrap_or(ALL_REDUCE.cure));
                vec![Finding { device_ids: devices.clone(), ..finding }]
            }
            Trial::Passed(_) => {
                let server = alone.group[0];
                let mut findings = vec![self.blame(server).unwrap_or_else(|| self.speeds(alone))];
                findings.extend(self.outliers(alone));
                findings
            }
        }
    }

    fn blame(&self, server: usize) -> Option<Finding> {
        if !self.verdict.blamed.contains(&server) {
            return None;
        }
        let Fault { cause, help, .. } = self.last_fault(&[server])?;
        let cause = self.without_partners(cause, server);
        let message = format!("works alone, but fails together with healthy servers: {cause}");
        Some(ALL_REDUCE.failed(message).with_help(help.as_deref().unwrap_or(OWN_NETWORK_CURE)))
    }

    /// An error often has the address of the other end, which a reader could take for a culprit.
    fn without_partners(&self, cause: &str, server: usize) -> String {
        let is_separator = |next: char| !next.is_alphanumeric() && !".-_".contains(next);
        let mut text = String::new();
        for piece in cause.split_inclusive(is_separator) {
            let word = piece.trim_end_matches(is_separator);
            let named = self.servers.iter().position(|other| other.id == word);
            // An id such as `1` could be any number in the error.
            if named.is_some_and(|other| other != server) && word.parse::<u64>().is_err() {
                text += "PARTNER";
                text += &piece[word.len()..];
            } else {
                text += piece;
            }
        }
        text
    }

    fn speeds(&self, alone: &GroupResult) -> Finding {
        let figures = alone.trial.figures();
        let mut message = format!("alone, {}", ranks_of(alone));
        let mut speeds = Vec::from_iter(self.medians.bandwidth(alone).map(|own| own.to_string()));
        if let Some(slowest) = figures.iter().min_by(|a, b| a.teraflops.total_cmp(&b.teraflops)) {
            speeds.push(format!("at least {}", self.medians.arithmetic(slowest)));
        }
        message += &format!(": {}", speeds.join(", "));
        let shared = self.results.iter().find(|result| {
            !matches!(result.stage, Stage::Alone | Stage::Together)
                && result.trial.outcome() == Outcome::Passed
                && result.group.contains(&alone.group[0])
        });
        if let Some(shared) = shared
            && let Some(bandwidth) = self.medians.bandwidth(shared)
        {
            message += &format!("; in a group of {}: {bandwidth}", shared.group.len());
        }
        ALL_REDUCE.passed(message)
    }

    fn outliers(&self, alone: &GroupResult) -> Vec<Finding> {
        let mut findings = Vec::new();
        for figures in alone.trial.figures() {
            let speed = self.medians.arithmetic(figures);
            if speed.is_slow() {
                let finding = ALL_REDUCE.warning(format!("slow arithmetic: {speed}"));
                let device_ids = Vec::from_iter(figures.device);
                findings.push(Finding { device_ids, ..finding.with_help(SLOW_DEVICE_CURE) });
            }
        }
        if let Some(speed) = self.medians.bandwidth(alone).filter(|speed| speed.is_slow()) {
            let finding = ALL_REDUCE.warning(format!("slow within this server: {speed}"));
            findings.push(finding.with_help(SLOW_SERVER_CURE));
        }
        findings
    }

    /// Pairs that run at once may share a switch, so neither server is blamed.
    fn of_slow_pairs(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for result in self.results.iter().filter(|result| result.group.len() > 1) {
            if let Some(speed) = self.medians.bandwidth(result).filter(|speed| speed.is_slow()) {
                let message = format!("slow between {}: {speed}", self.names(&result.group));
                findings.push(ALL_REDUCE.warning(message).with_help(SLOW_PAIR_CURE));
            }
        }
        findings
    }

    fn of_undecided(&self) -> Option<Finding> {
        let undecided = &self.verdict.undecided;
        let names = self.names(undecided);
        if let Some(Fault { cause, help, .. }) = self.last_fault(undecided) {
            let message = format!(
                "cannot tell which server is faulty; these servers work alone, but fail in every \
                 group: {names}: {cause}"
            );
            return Some(
                ALL_REDUCE.failed(message).with_help(help.as_deref().unwrap_or(NETWORK_CURE)),
            );
        }
        self.latest_trials(undecided).find_map(|trial| match trial {
            Trial::NotRun(refusal) => {
                Some(not_run(&format!("{names} with other servers: "), refusal))
            }
            _ => None,
        })
    }

    fn of_proven(&self) -> Option<Finding> {
        let proven = &self.verdict.proven;
        let result = self.results.iter().rfind(|result| result.group == *proven)?;
        let mut servers = count(proven.len(), "server");
        if proven.len() < self.servers.len() {
            servers = format!("{} of {} servers", proven.len(), self.servers.len());
        }
        Some(match &result.trial {
            Trial::Passed(_) => {
                let speed = self.medians.bandwidth(result)?;
                ALL_REDUCE.passed(format!("{servers} together, {}: {speed}", ranks_of(result)))
            }
            Trial::Failed(Fault { cause, help, .. }) => {
                let message = format!(
                    "{servers} work in small groups but not all together, so the fault is in the \
                     network between them, and no server is blamed: {cause}"
                );
                ALL_REDUCE.failed(message).with_help(help.as_deref().unwrap_or(NETWORK_CURE))
            }
            Trial::NotRun(refusal) => not_run(&format!("{servers} together: "), refusal),
        })
    }

    /// The results of the groups that have any of `servers`, from the latest back.
    fn latest_trials(&self, servers: &[usize]) -> impl Iterator<Item = &Trial> {
        let has_any = |result: &&GroupResult| result.group.iter().any(|own| servers.contains(own));
        self.results.iter().rev().filter(has_any).map(|result| &result.trial)
    }

    fn last_fault(&self, servers: &[usize]) -> Option<&Fault> {
        self.latest_trials(servers).find_map(|trial| match trial {
            Trial::Failed(fault) => Some(fault),
            _ => None,
        })
    }

    fn names(&self, servers: &[usize]) -> String {
        list(servers.iter().map(|server| brief(&self.servers[*server].id)), SERVERS_SHOWN)
    }
}

/// Such as `8 ranks with HCCL`.
fn ranks_of(result: &GroupResult) -> String {
    let figures = result.trial.figures();
    let has_npu = figures.iter().any(|own| own.has_npu);
    let backend = if has_npu { "HCCL" } else { "gloo on CPUs (there is no NPU)" };
    format!("{} with {backend}", count(figures.len(), "rank"))
}

/// A refusal of several lines has the server's own reason in its last line.
fn not_run(subject: &str, refusal: &Refusal) -> Finding {
    let reason = refusal.message.lines().last().unwrap_or_default().trim();
    match reason.split_once("; ") {
        Some((problem, cure)) => ALL_REDUCE.unknown(format!("{subject}{problem}")).with_help(cure),
        None => ALL_REDUCE.unknown(format!("{subject}{reason}")),
    }
}
