//! `doctor`: this machine or every server, with the user's table or with one made of what they say.

use std::net::SocketAddr;
use std::path::PathBuf;

use serde::Serialize;

use crate::check::{Report, Rule, Severity, ValidateOptions, validate};
use crate::doctor::checks::{
    DEVICE_ADDRESS, DEVICE_PRESENT, HOSTS_CONNECT, PING, REACHABLE, SAME_TABLE, TABLE_VALID,
};
use crate::doctor::{
    CheckOptions, CheckResults, CheckStatus, Finding, PingBlame, blame_devices, blame_hosts,
    checksum_of, compare, compare_pods,
};
use crate::format::Document;
use crate::generate::{HostEntry, as_found};
use crate::host::{Survey, host_name};
use crate::input::TableInput;
use crate::plan::Profile;
use crate::remote::{
    CheckRequest, DialPeers, Inquiry, LinkError, Listen, NoHosts, Progress, SketchHost, Ssh,
    ask_all, logins_of,
};
use crate::spec::ProcessEnv;
use crate::table::{RankId, RankTable};

/// What is to be examined, besides the table and the servers.
pub(crate) struct Doctor {
    pub check_options: CheckOptions,
    pub should_ping: bool,
    pub master_port: Option<u16>,
}

/// The user's table, and what `validate` says of it.
pub(crate) struct ValidatedTable<'a> {
    pub input: &'a TableInput,
    pub table: &'a RankTable,
    pub report: &'a Report,
}

/// One finding, and the server that it is about.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ServerFinding {
    /// There is none for a finding about the job as a whole.
    pub server_index: Option<usize>,
    /// Its id or host name.
    pub server_id: Option<String>,
    /// What was found.
    #[serde(flatten)]
    pub finding: Finding,
}

/// What [`doctor`](crate::doctor()) found.
#[derive(Debug, Default)]
pub struct Checkup {
    /// Server by server, and then those about the job as a whole.
    pub findings: Vec<ServerFinding>,
    /// If devices of several servers were pinged: their table, and what came of it.
    pub(crate) pings: Option<(RankTable, PingBlame)>,
}

impl Doctor {
    /// This machine as the table's server `index`.
    pub fn of_entry(
        &self,
        judged: &ValidatedTable,
        index: usize,
        process_env: &ProcessEnv,
    ) -> Checkup {
        let mut results = Checkup::default();
        let examination =
            process_env.examine(judged.table, index, &self.check_options, self.should_ping, None);
        results.add_all(index, judged.table.servers()[index].id(), examination.findings);
        results.add_general(validity(judged));
        self.finish(results)
    }

    pub fn of_bare_machine(&self, process_env: &ProcessEnv) -> Checkup {
        let mut results = Checkup::default();
        let name = host_name();
        let survey = process_env.machine.sketch(None);
        let findings = if survey.devices.is_empty() {
            vec![no_npu()]
        } else {
            let table = as_found(&[(&name, &survey)]);
            process_env.examine(&table, 0, &self.check_options, self.should_ping, None).findings
        };
        results.add_all(0, &name, findings);
        self.finish(results)
    }

    /// `hosts` are the logins of the table's servers, if they are not its addresses.
    pub fn of_table(
        &self,
        judged: &ValidatedTable,
        ssh: &Ssh,
        hosts: &[HostEntry],
        on_progress: &mut dyn FnMut(Progress),
    ) -> Result<Checkup, NoHosts> {
        let logins = logins_of(judged.table, hosts)?;
        let cluster = CheckedServers {
            table: judged.table,
            text: judged.input.document.text(),
            path: judged.input.resolved.clone(),
            ssh,
            logins,
        };
        let positions: Vec<usize> = (0..cluster.logins.len()).collect();
        let mut results =
            self.examine_all(&cluster, &positions, Some(&judged.input.document), on_progress);
        let first_general = results.findings.iter().position(|entry| entry.server_index.is_none());
        let validity =
            ServerFinding { server_index: None, server_id: None, finding: validity(judged) };
        results.findings.insert(first_general.unwrap_or(results.findings.len()), validity);
        Ok(self.finish(results))
    }

    pub fn of_bare_hosts(
        &self,
        ssh: &Ssh,
        hosts: &[HostEntry],
        on_progress: &mut dyn FnMut(Progress),
    ) -> Checkup {
        let logins: Vec<String> = hosts.iter().map(|host| host.name.clone()).collect();
        let questions = hosts
            .iter()
            .map(|host| (host.name.as_str(), SketchHost { host: host.host().to_owned() }));
        let mut left_out = Checkup::default();
        let mut found: Vec<(usize, Survey)> = Vec::new();
        for (index, answer) in ask_all(ssh, questions, on_progress).into_iter().enumerate() {
            match answer {
                Ok(survey) if !survey.devices.is_empty() => found.push((index, survey)),
                Ok(_) => left_out.add_all(index, hosts[index].host(), vec![no_npu()]),
                Err(error) => {
                    left_out.add_all(index, hosts[index].host(), unreached(&error).findings)
                }
            }
        }
        if found.is_empty() {
            return self.finish(left_out);
        }
        let named: Vec<_> =
            found.iter().map(|(index, survey)| (hosts[*index].host(), survey)).collect();
        let table = as_found(&named);
        let text = table.to_json();
        let positions: Vec<usize> = found.iter().map(|(index, _)| *index).collect();
        let logins = positions.iter().map(|index| logins[*index].clone()).collect();
        let cluster = CheckedServers { table: &table, text: &text, path: None, ssh, logins };
        let mut results = self.examine_all(&cluster, &positions, None, on_progress);
        results.findings.extend(left_out.findings);
        if let Some(clash) = address_clash(&text) {
            results.add_general(clash);
        }
        self.finish(results)
    }

    /// `positions` are the indices by which the user knows the table's servers.
    fn examine_all(
        &self,
        cluster: &CheckedServers,
        positions: &[usize],
        own_copy: Option<&Document>,
        on_progress: &mut dyn FnMut(Progress),
    ) -> Checkup {
        let table = cluster.table;
        let questions = cluster.ask_each(|index| self.check_request(cluster, index));
        let answers = ask_all(cluster.ssh, questions, on_progress);
        let mut examinations: Vec<CheckResults> = answers
            .into_iter()
            .map(|answer| answer.unwrap_or_else(|error| unreached(&error)))
            .collect();
        // Only now, or a server would find HCCL's port taken by its own listener.
        let should_dial = self.should_ping && table.servers().len() > 1;
        let addresses =
            if should_dial { self.dial_all(cluster, &mut examinations) } else { Vec::new() };

        let blame = blame_devices(table, &examinations);
        let mut across = blame.findings.clone();
        // A job with a table may have no meeting point.
        let is_guess = !self.check_options.is_made && self.master_port.is_none();
        across.extend(blame_hosts(table, &examinations, is_guess.then(|| self.meeting_port())));
        let deaf =
            addresses.iter().enumerate().filter(|(_, own)| own.as_ref().is_some_and(Vec::is_empty));
        across.extend(deaf.map(|(index, _)| {
            (
                Some(index),
                HOSTS_CONNECT
                    .warning(
                        "not tested: its address in the job is not on one of its own interfaces",
                    )
                    .with_help("set HCCL_IF_IP there"),
            )
        }));
        across
            .extend(compare_pods(table, &examinations).into_iter().map(|finding| (None, finding)));
        across.extend(
            compare_traits(&cluster.logins, &examinations, own_copy)
                .into_iter()
                .map(|finding| (None, finding)),
        );

        let mut results = Checkup::default();
        for (index, mut examination) in examinations.into_iter().enumerate() {
            // Most are a victim's, and the blame stands for them all.
            examination.findings.retain(|finding| {
                finding.check != PING.name || finding.status != CheckStatus::Failed
            });
            results.add_all(positions[index], table.servers()[index].id(), examination.findings);
        }
        for (server, finding) in across {
            match server {
                Some(index) => {
                    results.add_all(positions[index], table.servers()[index].id(), vec![finding])
                }
                None => results.add_general(finding),
            }
        }
        results.pings = (!blame.tested.is_empty()).then(|| (table.clone(), blame));
        results
    }

    fn check_request(&self, cluster: &CheckedServers, index: usize) -> CheckRequest {
        CheckRequest {
            table: cluster.text.to_owned(),
            index,
            path: cluster.path.clone().map(PathBuf::into_os_string),
            check_options: self.check_options.clone(),
            should_ping: self.should_ping,
            own_job: None,
        }
    }

    fn meeting_port(&self) -> u16 {
        self.master_port.unwrap_or(Profile::Torch.usual_port())
    }

    /// Returns where each server listened. One that does not answer has no list.
    fn dial_all(
        &self,
        cluster: &CheckedServers,
        examinations: &mut [CheckResults],
    ) -> Vec<Option<Vec<SocketAddr>>> {
        let questions = cluster.ask_each(|index| Listen {
            check_request: self.check_request(cluster, index),
            meeting_port: (index == cluster.leader()).then(|| self.meeting_port()),
        });
        // The servers listen for as long as this lives.
        let mut listening = Inquiry::new(cluster.ssh, questions);
        let addresses: Vec<_> = listening.answers(&mut drop).into_iter().map(Result::ok).collect();
        let questions =
            cluster.ask_each(|index| DialPeers(peers_of(index, &addresses, cluster.leader())));
        let answers = ask_all(cluster.ssh, questions, &mut drop);
        for (examination, dials) in examinations.iter_mut().zip(answers) {
            examination.dials = dials.unwrap_or_default();
        }
        addresses
    }

    fn finish(&self, mut results: Checkup) -> Checkup {
        for ServerFinding { finding, .. } in &mut results.findings {
            if finding.status != CheckStatus::Passed
                && self.check_options.allow.contains(&finding.check)
            {
                finding.status = CheckStatus::Waived;
            }
        }
        results.findings.sort_by_key(|entry| entry.server_index.unwrap_or(usize::MAX));
        results
    }
}

/// The servers of a table, and how they are reached.
struct CheckedServers<'a> {
    table: &'a RankTable,
    text: &'a str,
    path: Option<PathBuf>,
    ssh: &'a Ssh,
    logins: Vec<String>,
}

impl CheckedServers<'_> {
    /// Pairs each server's login with the question for that server.
    fn ask_each<Q>(&self, question: impl Fn(usize) -> Q) -> impl Iterator<Item = (&str, Q)> {
        self.logins.iter().map(String::as_str).zip((0..).map(question))
    }

    fn leader(&self) -> usize {
        self.table.server_of(RankId(0)).unwrap_or(0)
    }
}

impl Checkup {
    /// Whether every check ran, and none failed.
    pub fn is_healthy(&self) -> bool {
        self.exit_status() == 0
    }

    /// 1 if a check failed, else 2 if one could not run.
    pub(crate) fn exit_status(&self) -> u8 {
        let has = |verdict| self.findings.iter().any(|entry| entry.finding.status == verdict);
        if has(CheckStatus::Failed) { 1 } else { 2 * u8::from(has(CheckStatus::Unknown)) }
    }

    fn add_all(&mut self, index: usize, id: &str, findings: Vec<Finding>) {
        self.findings.extend(findings.into_iter().map(|finding| ServerFinding {
            server_index: Some(index),
            server_id: Some(id.to_owned()),
            finding,
        }));
    }

    fn add_general(&mut self, finding: Finding) {
        self.findings.push(ServerFinding { server_index: None, server_id: None, finding });
    }
}

/// Where the ranks meet, and the next server, which stands for all others.
fn peers_of(
    index: usize,
    addresses: &[Option<Vec<SocketAddr>>],
    leader: usize,
) -> Vec<(usize, SocketAddr)> {
    let mut servers = vec![leader, (index + 1) % addresses.len().max(1)];
    servers.dedup();
    servers.retain(|server| *server != index);
    let of = |server: usize| {
        addresses.get(server).into_iter().flatten().flatten().map(move |address| (server, *address))
    };
    servers.into_iter().flat_map(of).collect()
}

fn validity(ValidatedTable { input, report, .. }: &ValidatedTable) -> Finding {
    match report.first_error() {
        Some(error) => TABLE_VALID
            .failed(format!("{}:{}: {} [{}]", input.label, error.line, error.message, error.rule)),
        None => TABLE_VALID.passed(&input.label),
    }
}

fn no_npu() -> Finding {
    DEVICE_PRESENT
        .failed("there is no NPU here (no /dev/davinciN)")
        .with_help("pass the devices to the container, or name other machines with --hosts")
}

fn unreached(error: &LinkError) -> CheckResults {
    CheckResults::of(vec![REACHABLE.unknown(error)])
}

/// Two devices with one address, which no server can see by itself.
fn address_clash(table: &str) -> Option<Finding> {
    let report = validate(&Document::parse(table), &ValidateOptions::default());
    let clash = report.diagnostics().iter().find(|found| {
        found.severity == Severity::Error
            && Rule::family("Addresses").any(|rule| rule.name == found.rule)
    })?;
    Some(
        DEVICE_ADDRESS
            .failed(format!("{} [{}]", clash.message, clash.rule))
            .with_help("give each device an address of its own"),
    )
}

fn compare_traits(
    logins: &[String],
    examinations: &[CheckResults],
    own_copy: Option<&Document>,
) -> Vec<Finding> {
    let mut named: Vec<(&str, &CheckResults)> =
        logins.iter().map(String::as_str).zip(examinations).collect();
    let mut own = CheckResults::default();
    if let Some(checksum) = own_copy.map(checksum_of) {
        let mut copies =
            examinations.iter().filter_map(|examination| examination.traits.get(SAME_TABLE.name));
        if copies.any(|copy| *copy != checksum) {
            own.traits.insert(SAME_TABLE.name.to_owned(), checksum);
        }
    }
    named.push(("this machine", &own));
    compare(&named)
}
