//! Separate launchers of torchrun's line meet through PyTorch's store before their ranks start.
//! The helper that talks to the store stays until the job ends, since one node's helper hosts it.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::json;

use super::claims::{self, Claim};
use super::ports::meeting_port_in_use;
use super::server::no_index;
use super::{PrepareError, Preparer, ServerPlan};
use crate::doctor::checks::PORT_FREE;
use crate::generate::{ClusterSpec, lay_out};
use crate::host::{resolve, taken_ports};
use crate::plan::{NO_TORCH, Original, Process, StoreHost, TableFile, build_plan, store_process};
use crate::sys::Channel;
use crate::table::RankId;
use crate::text::{count, list, numbered, shown, span};

/// How long the other launchers may take to arrive, as under torchrun.
const JOIN_TIMEOUT: Duration = Duration::from_secs(900);
/// How long the store waits for the other nodes' ranks after ours have succeeded, as under torchrun.
const EXIT_TIMEOUT: Duration = Duration::from_secs(300);
/// The time for the other launchers to get our last news, before the store goes with us.
const LAST_NEWS_TIME: Duration = Duration::from_secs(1);

/// The helper ends when this and its copies in forked processes are dropped.
pub(crate) struct Rendezvous {
    helper: Child,
    channel: Channel,
}

#[derive(Deserialize)]
enum FromHelper {
    /// The position of our own claim.
    Arrival(usize),
    Claim(Claim),
}

enum Outcome {
    Met { claims: Vec<Claim>, arrival: usize },
    NoTorch,
}

impl Preparer<'_> {
    /// Waits for the job's other launchers, and then makes the plan again with what they say.
    pub(super) fn meet_other_launchers(
        &mut self,
        planned: &mut ServerPlan,
    ) -> Result<Option<Rendezvous>, PrepareError> {
        let StoreHost::Rendezvous(python) = planned.options.store_host.clone() else {
            return Ok(None);
        };
        let rank = &planned.plan.processes[0];
        let variable = |name: &str| rank.env[name].to_string_lossy().into_owned();
        let address = variable("MASTER_ADDR").trim_matches(['[', ']']).to_owned();
        let port = variable("MASTER_PORT").parse().unwrap_or(self.spec.profile.usual_port());
        let own = own_claim(planned, &address);
        if own.is_index_fixed
            && own.index == Some(0)
            && !self.spec.is_waived(PORT_FREE.name)
            && let Some((port, holder)) = taken_ports([port]).pop()
        {
            return Err(meeting_port_in_use(port, &holder));
        }
        // Node 0 may be behind a forwarded address, and so not know that it has the endpoint.
        let is_first = own.index.is_some() && planned.plan.hosts_meeting;
        let may_host = is_first || (own.has_endpoint && !own.is_index_fixed);
        let task = json!({ "address": address, "port": port, "may_host": may_host, "claim": own });
        let helper = store_process(&python, rank, &task);
        let Ok(mut rendezvous) = Rendezvous::start(&helper) else {
            return self.go_without_meeting(planned, &python).map(|()| None);
        };
        // A script may detach one node after the other, so the first must not wait for the last.
        if self.spec.detach && own.is_index_fixed {
            return Ok(Some(rendezvous));
        }

        let place = format!("{address}, port {port}");
        self.note(format!(
            "waiting until all {} have connected to {place}",
            count(own.nodes, "server")
        ));
        let timeout = self.spec.wait.unwrap_or(JOIN_TIMEOUT);
        match rendezvous.collect_claims(&own, &place, timeout)? {
            Outcome::NoTorch => self.go_without_meeting(planned, &python).map(|()| None),
            Outcome::Met { claims, arrival } => {
                take_shape(planned, &claims, arrival)?;
                Ok(Some(rendezvous))
            }
        }
    }

    fn go_without_meeting(
        &mut self,
        planned: &mut ServerPlan,
        python: &Path,
    ) -> Result<(), PrepareError> {
        self.warn(format!(
            "{} cannot import torch, so the launchers cannot connect to each other; each server \
             needs its own --node-rank, and all servers need the same number of ranks",
            shown(python)
        ));
        let ServerPlan { plan, table, host, options, .. } = planned;
        if options.is_index_open {
            return Err(no_index(table.servers().len()));
        }
        options.store_host = StoreHost::Rank0;
        *plan = build_plan(table, plan.server_index, host, options)?;
        Ok(())
    }
}

fn own_claim(planned: &ServerPlan, address: &str) -> Claim {
    let ServerPlan { plan, table, host, options, .. } = planned;
    let Some(Original::Torchrun { run_id, is_c10d, .. }) = options.original.clone() else {
        unreachable!("only torchrun's launchers meet")
    };
    let is_own =
        |address: std::net::IpAddr| address.is_loopback() || host.interface_of(address).is_some();
    // A new pod's name may not resolve yet.
    let has_name = address.split('.').next() == host.name.split('.').next();
    let has_table = !matches!(options.table_file, TableFile::Absent);
    Claim {
        host_name: host.name.clone(),
        run_id,
        nodes: table.servers().len(),
        ranks: plan.processes.len(),
        index: (!options.is_index_open).then_some(plan.server_index),
        is_index_fixed: !options.is_index_open && (has_table || !is_c10d),
        has_endpoint: has_name || resolve(address).is_some_and(is_own),
    }
}

/// Gives each node of the table as many ranks as it has claimed. A table of the user's own already
/// has the job's shape.
fn take_shape(
    planned: &mut ServerPlan,
    claims: &[Claim],
    arrival: usize,
) -> Result<(), PrepareError> {
    let ServerPlan { plan, table, host, options, .. } = planned;
    if !matches!(options.table_file, TableFile::Absent) {
        return Ok(());
    }
    let own_devices = table.servers[plan.server_index].devices.clone();
    let devices_per_rank = own_devices.len() / plan.processes.len();
    let mut own_index = 0;
    let mut next_rank = 0;
    for (index, position) in claims::order(claims).into_iter().enumerate() {
        let server = &mut table.servers[index];
        if position == arrival {
            own_index = index;
            server.devices.clone_from(&own_devices);
        } else {
            let devices = Some(claims[position].ranks * devices_per_rank);
            let shape = ClusterSpec { servers: Some(1), devices, ..ClusterSpec::default() };
            server.devices = lay_out(&shape)?.remove(0).devices;
        }
        for device in &mut server.devices {
            device.rank = RankId(next_rank);
            next_rank += 1;
        }
    }
    *plan = build_plan(table, own_index, host, options)?;
    Ok(())
}

impl Rendezvous {
    fn start(helper: &Process) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new(&helper.argv[0]);
        command.args(&helper.argv[1..]).envs(&helper.env).process_group(0);
        command.stdin(Stdio::piped()).stdout(OwnedFd::from(theirs)).stderr(Stdio::null());
        Ok(Self { helper: command.spawn()?, channel: Channel::new(ours) })
    }

    fn collect_claims(
        &mut self,
        own: &Claim,
        place: &str,
        timeout: Duration,
    ) -> Result<Outcome, PrepareError> {
        let began = Instant::now();
        let mut arrival = None;
        let mut claims = Vec::new();
        loop {
            let rest = timeout.saturating_sub(began.elapsed()).min(JOIN_TIMEOUT);
            let checked = match self.channel.lines.wait(Some(rest)) {
                Some(Ok(FromHelper::Arrival(position))) => {
                    arrival = Some(position);
                    Ok(())
                }
                Some(Ok(FromHelper::Claim(claim))) => {
                    let checked = claim.check_against(&claims);
                    claims.push(claim);
                    checked
                }
                _ if self.channel.lines.is_closed() => return self.ended_early(place),
                _ if began.elapsed() < timeout => Ok(()),
                _ => return Err(not_all_came(own, &claims, place, timeout)),
            };
            if let Err(error) = checked {
                std::thread::sleep(LAST_NEWS_TIME);
                return Err(error);
            }
            match arrival {
                Some(arrival) if claims.len() == own.nodes && arrival < own.nodes => {
                    return Ok(Outcome::Met { claims, arrival });
                }
                Some(_) if claims.len() == own.nodes => return Err(job_is_full(&claims, place)),
                _ => {}
            }
        }
    }

    fn ended_early(&mut self, place: &str) -> Result<Outcome, PrepareError> {
        let code = self.helper.wait().ok().and_then(|status| status.code());
        if code == Some(NO_TORCH.status().into()) {
            return Ok(Outcome::NoTorch);
        }
        Err(PrepareError::new(
            format!(
                "the connection to PyTorch's store at {place} failed before all servers had \
                 connected"
            ),
            "read the messages of the launcher on that machine",
        ))
    }

    /// Tells the other nodes that our ranks have ended. If they have succeeded and the store is
    /// here, this waits for the other nodes' ranks, with a note for the user.
    pub fn finish(mut self, exit_status: u8, note: impl FnOnce(String)) {
        self.channel.send(&"ended");
        if !self.has_ended_within(LAST_NEWS_TIME) && exit_status == 0 {
            note(format!(
                "PyTorch's store is on this server, so the launcher waits up to {} for the other \
                 servers' ranks",
                span(EXIT_TIMEOUT)
            ));
            self.has_ended_within(EXIT_TIMEOUT);
        }
    }

    fn has_ended_within(&mut self, timeout: Duration) -> bool {
        while self.channel.lines.wait::<FromHelper>(Some(timeout)).is_some() {}
        self.channel.lines.is_closed()
    }
}

fn host_names(claims: &[Claim]) -> String {
    list(claims.iter().map(|claim| &claim.host_name), 8)
}

fn not_all_came(own: &Claim, claims: &[Claim], place: &str, timeout: Duration) -> PrepareError {
    let timeout = span(timeout);
    if claims.is_empty() {
        return PrepareError::new(
            format!("no launcher answered at {place} within {timeout}"),
            "start the launcher with --node-rank 0, and check that address and the firewall",
        );
    }
    let mut problem = format!(
        "only {} of {} servers connected to {place} within {timeout}: {}",
        claims.len(),
        own.nodes,
        host_names(claims)
    );
    if claims.iter().all(|claim| claim.is_index_fixed) {
        let has_come = |index: usize| claims.iter().any(|claim| claim.index == Some(index));
        let missing = (0..own.nodes).filter(|index| !has_come(*index)).map(|index| index as u32);
        problem += &format!("; {} did not connect", numbered("server", missing));
    }
    PrepareError::new(problem, "start the other launchers, or pass a longer --wait")
}

fn job_is_full(claims: &[Claim], place: &str) -> PrepareError {
    PrepareError::new(
        format!("the job at {place} already has all its servers: {}", host_names(claims)),
        "correct --nnodes, or give this job a port of its own",
    )
}
