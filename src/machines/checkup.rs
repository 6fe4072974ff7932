//! Runs the checks of `doctor` on this machine or on every server, and collects the findings.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;

use crate::check::{Report, Rule, Severity, ValidateOptions, validate};
use crate::doctor::checks::{
    DEVICE_ADDRESS, DEVICE_PRESENT, HOSTS_CONNECT, PING, REACHABLE, SAME_TABLE, TABLE_VALID,
};
use crate::doctor::{
    CheckOptions, CheckResults, CheckStatus, Finding, PingBlame, blame_devices, blame_hosts,
    checksum_of, compare, compare_pods, too_few_devices,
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
use crate::spec::{Forwarded, ProcessEnv};
use crate::table::{RankId, RankTable};

/// The settings of one run of `doctor`, besides the table and the servers.
pub(crate) struct Doctor {
    pub check_options: CheckOptions,
    /// The number of devices that each server must have.
    pub devices: Option<usize>,
    pub should_ping: bool,
    pub master_port: Option<u16>,
    pub forwarded: Arc<Forwarded>,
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
    /// The server's position. A finding about the job as a whole has none.
    pub server_index: Option<usize>,
    /// The server's id or host name.
    pub server_id: Option<String>,
    /// What was found.
    #[serde(flatten)]
    pub finding: Finding,
}

/// What [`doctor`](crate::doctor()) found.
#[derive(Debug, Default)]
pub struct Checkup {
    /// The findings, server by server, and then the findings about the job as a whole.
    pub findings: Vec<ServerFinding>,
    /// If devices of several servers were pinged: their table, and the results.
    pub(crate) pings: Option<(RankTable, PingBlame)>,
}

impl Doctor {
    /// Checks this machine as the table's server `index`.
    pub fn check_as_server(
        &self,
        validated: &ValidatedTable,
        index: usize,
        process_env: &ProcessEnv,
    ) -> Checkup {
        let mut checkup = Checkup::default();
        let mut results = process_env.examine(
            validated.table,
            index,
            &self.check_options,
            self.should_ping,
            None,
        );
        self.check_count(&mut results, None);
        checkup.add_all(index, validated.table.servers()[index].id(), results.findings);
        checkup.add_general(validity(validated));
        self.finish(checkup)
    }

    /// Checks this machine, with a table that is made from its own devices.
    pub fn check_this_machine(&self, process_env: &ProcessEnv) -> Checkup {
        let mut checkup = Checkup::default();
        let name = host_name();
        let survey = process_env.machine.partial_survey(None);
        let findings = if survey.devices.is_empty() {
            vec![no_npu()]
        } else {
            let table = as_found(&[(&name, &survey)]);
            let mut results =
                process_env.examine(&table, 0, &self.check_options, self.should_ping, None);
            self.check_count(&mut results, None);
            results.findings
        };
        checkup.add_all(0, &name, findings);
        self.finish(checkup)
    }

    /// Checks every server of the table. If `hosts` is empty, ssh uses the table's addresses.
    pub fn check_table_servers(
        &self,
        validated: &ValidatedTable,
        ssh: &Ssh,
        hosts: &[HostEntry],
        on_progress: &mut dyn FnMut(Progress),
    ) -> Result<Checkup, NoHosts> {
        let logins = logins_of(validated.table, hosts)?;
        let cluster = CheckedServers {
            table: validated.table,
            text: validated.input.document.text(),
            path: validated.input.resolved.clone(),
            ssh,
            logins,
            hosts,
        };
        let positions: Vec<usize> = (0..cluster.logins.len()).collect();
        let mut checkup =
            self.check_all(&cluster, &positions, Some(&validated.input.document), on_progress);
        let first_general = checkup.findings.iter().position(|entry| entry.server_index.is_none());
        let validity =
            ServerFinding { server_index: None, server_id: None, finding: validity(validated) };
        checkup.findings.insert(first_general.unwrap_or(checkup.findings.len()), validity);
        Ok(self.finish(checkup))
    }

    /// Checks the hosts, with a table that is made from their own devices.
    pub fn check_hosts(
        &self,
        ssh: &Ssh,
        hosts: &[HostEntry],
        on_progress: &mut dyn FnMut(Progress),
    ) -> Checkup {
        let questions = hosts
            .iter()
            .map(|host| (host.name.as_str(), SketchHost { host: host.host().to_owned() }));
        let mut left_out = Checkup::default();
        let mut found: Vec<(usize, Survey)> = Vec::new();
        for (index, answer) in ask_all(ssh, questions, on_progress).into_iter().enumerate() {
            let host = hosts[index].host();
            match answer {
                Ok(survey) if !survey.devices.is_empty() => found.push((index, survey)),
                Ok(_) => left_out.add_all(index, host, vec![no_npu()]),
                Err(error) => left_out.add_all(index, host, unreached(&error).findings),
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
        let logins = positions.iter().map(|index| hosts[*index].name.clone()).collect();
        let cluster = CheckedServers { table: &table, text: &text, path: None, ssh, logins, hosts };
        let mut checkup = self.check_all(&cluster, &positions, None, on_progress);
        checkup.findings.extend(left_out.findings);
        if let Some(clash) = address_clash(&text) {
            checkup.add_general(clash);
        }
        self.finish(checkup)
    }

    /// Checks each server, and then compares the servers. `positions` are the indices by which the
    /// user knows the table's servers.
    fn check_all(
        &self,
        cluster: &CheckedServers,
        positions: &[usize],
        own_copy: Option<&Document>,
        on_progress: &mut dyn FnMut(Progress),
    ) -> Checkup {
        let table = cluster.table;
        let questions = cluster.ask_each(|index| self.check_request(cluster, index));
        let answers = ask_all(cluster.ssh, questions, on_progress);
        let mut all_results: Vec<CheckResults> = answers
            .into_iter()
            .map(|answer| answer.unwrap_or_else(|error| unreached(&error)))
            .collect();
        // Listen only after the checks, or a server would find its own listener on HCCL's port.
        let should_dial = self.should_ping && table.servers().len() > 1;
        let addresses =
            if should_dial { self.dial_all(cluster, &mut all_results) } else { Vec::new() };

        let blame = blame_devices(table, &all_results);
        let mut cross_server = blame.findings.clone();
        // A job with a table may use no master port at all.
        let is_guess = !self.check_options.is_shape_only && self.master_port.is_none();
        cross_server.extend(blame_hosts(
            table,
            &all_results,
            is_guess.then(|| self.meeting_port()),
        ));
        for (index, own) in addresses.iter().enumerate() {
            if own.as_ref().is_some_and(Vec::is_empty) {
                cross_server.push((Some(index), cannot_listen()));
            }
        }
        let mut differences = compare_pods(table, &all_results);
        differences.extend(compare_traits(&cluster.logins, &all_results, own_copy));
        cross_server.extend(differences.into_iter().map(|finding| (None, finding)));

        let mut checkup = Checkup::default();
        for (index, mut results) in all_results.into_iter().enumerate() {
            // Most failed pings come from healthy devices. The findings in `blame` replace them all.
            results.findings.retain(|finding| {
                finding.check != PING.name || finding.status != CheckStatus::Failed
            });
            let slots = cluster.hosts.get(positions[index]).and_then(|host| host.slots);
            self.check_count(&mut results, slots);
            checkup.add_all(positions[index], table.servers()[index].id(), results.findings);
        }
        for (server, finding) in cross_server {
            match server {
                Some(index) => {
                    checkup.add_all(positions[index], table.servers()[index].id(), vec![finding])
                }
                None => checkup.add_general(finding),
            }
        }
        if !blame.tested.is_empty() {
            checkup.pings = Some((table.clone(), blame));
        }
        checkup
    }

    /// Fails a server that has fewer devices than `--devices` or its `slots` say.
    fn check_count(&self, results: &mut CheckResults, slots: Option<usize>) {
        let of_flag = self.devices.and_then(|wanted| too_few_devices(results, wanted, "--devices"));
        let of_slots = slots.and_then(|wanted| too_few_devices(results, wanted, "the hostfile"));
        if let Some(finding) = of_flag.or(of_slots) {
            results.findings.insert(0, finding);
        }
    }

    fn check_request(&self, cluster: &CheckedServers, index: usize) -> CheckRequest {
        CheckRequest {
            table: cluster.text.to_owned(),
            index,
            path: cluster.path.clone().map(PathBuf::into_os_string),
            check_options: self.check_options.clone(),
            should_ping: self.should_ping,
            own_job: None,
            forwarded: Arc::clone(&self.forwarded),
        }
    }

    fn meeting_port(&self) -> u16 {
        self.master_port.unwrap_or(Profile::Torch.usual_port())
    }

    /// Lets the servers connect to each other. Returns the addresses on which each server listened,
    /// or `None` for a server that does not answer.
    fn dial_all(
        &self,
        cluster: &CheckedServers,
        all_results: &mut [CheckResults],
    ) -> Vec<Option<Vec<SocketAddr>>> {
        let questions = cluster.ask_each(|index| Listen {
            check_request: self.check_request(cluster, index),
            meeting_port: (index == cluster.leader()).then(|| self.meeting_port()),
        });
        // The servers listen until `listening` is dropped.
        let mut listening = Inquiry::new(cluster.ssh, questions);
        let addresses: Vec<_> = listening.answers(&mut drop).into_iter().map(Result::ok).collect();
        let questions =
            cluster.ask_each(|index| DialPeers(peers_of(index, &addresses, cluster.leader())));
        let answers = ask_all(cluster.ssh, questions, &mut drop);
        for (results, dials) in all_results.iter_mut().zip(answers) {
            results.dials = dials.unwrap_or_default();
        }
        addresses
    }

    /// Applies `--allow`, and sorts the findings by server.
    fn finish(&self, mut checkup: Checkup) -> Checkup {
        for ServerFinding { finding, .. } in &mut checkup.findings {
            if finding.status != CheckStatus::Passed
                && self.check_options.allow.contains(&finding.check)
            {
                finding.status = CheckStatus::Waived;
            }
        }
        checkup.findings.sort_by_key(|entry| entry.server_index.unwrap_or(usize::MAX));
        checkup
    }
}

/// The servers of a table, and how they are reached.
struct CheckedServers<'a> {
    table: &'a RankTable,
    text: &'a str,
    path: Option<PathBuf>,
    ssh: &'a Ssh,
    logins: Vec<String>,
    /// The hosts that the user named, if any.
    hosts: &'a [HostEntry],
}

impl CheckedServers<'_> {
    /// Pairs each server's login with the question for that server.
    fn ask_each<Q>(&self, question: impl Fn(usize) -> Q) -> impl Iterator<Item = (&str, Q)> {
        self.logins.iter().map(String::as_str).zip((0..).map(question))
    }

    /// The server of rank 0, which has the master address.
    fn leader(&self) -> usize {
        self.table.server_of(RankId(0)).unwrap_or(0)
    }
}

impl Checkup {
    /// Whether every check ran, and none failed.
    pub fn is_healthy(&self) -> bool {
        self.exit_status() == 0
    }

    /// The exit code: 1 if a check failed, else 2 if a check could not run, else 0.
    pub(crate) fn exit_status(&self) -> u8 {
        let has = |status| self.findings.iter().any(|entry| entry.finding.status == status);
        if has(CheckStatus::Failed) {
            1
        } else if has(CheckStatus::Unknown) {
            2
        } else {
            0
        }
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

/// The addresses that server `index` connects to: the leader's, and the next server's as a sample.
fn peers_of(
    index: usize,
    addresses: &[Option<Vec<SocketAddr>>],
    leader: usize,
) -> Vec<(usize, SocketAddr)> {
    let mut servers = vec![leader, (index + 1) % addresses.len().max(1)];
    servers.dedup();
    servers.retain(|server| *server != index);
    let mut peers = Vec::new();
    for server in servers {
        if let Some(Some(own)) = addresses.get(server) {
            peers.extend(own.iter().map(|address| (server, *address)));
        }
    }
    peers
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
        .with_help("pass the devices to the container, or check other machines with --hosts")
}

fn cannot_listen() -> Finding {
    HOSTS_CONNECT
        .warning("not tested: no interface of this server has the address that the job uses for it")
        .with_help("set HCCL_IF_IP on this server")
}

fn unreached(error: &LinkError) -> CheckResults {
    CheckResults::of(vec![REACHABLE.unknown(error)])
}

/// Finds two devices with the same address, which no server can see by itself.
fn address_clash(table: &str) -> Option<Finding> {
    let report = validate(&Document::parse(table), &ValidateOptions::default());
    let clash = report.diagnostics().iter().find(|found| {
        found.severity == Severity::Error
            && Rule::family("Addresses").any(|rule| rule.name == found.rule)
    })?;
    let finding = DEVICE_ADDRESS.failed(format!("{} [{}]", clash.message, clash.rule));
    Some(finding.with_help("set a different address on each device"))
}

/// Compares what must be the same on all servers. `own_copy` is the table's file on this machine.
fn compare_traits(
    logins: &[String],
    all_results: &[CheckResults],
    own_copy: Option<&Document>,
) -> Vec<Finding> {
    let mut named: Vec<(&str, &CheckResults)> =
        logins.iter().map(String::as_str).zip(all_results).collect();
    let mut own = CheckResults::default();
    if let Some(checksum) = own_copy.map(checksum_of) {
        let mut copies =
            all_results.iter().filter_map(|results| results.traits.get(SAME_TABLE.name));
        if copies.any(|copy| *copy != checksum) {
            own.traits.insert(SAME_TABLE.name.to_owned(), checksum);
        }
    }
    named.push(("this machine", &own));
    compare(&named)
}
