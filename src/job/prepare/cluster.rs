//! What the launching machine works out for a job that runs through ssh. Each server plans its own
//! part.

use std::collections::{BTreeMap, HashSet};

use super::error::PrepareError;
use super::options::plan_options;
use super::table::JobTable;
use super::{forwarding, server_devices};
use crate::event::Remark;
use crate::host::Host;
use crate::input::Source;
use crate::plan::{Deployment, JobId, Plan, PlanOptions, TableFile, plan, ranks_on};
use crate::remote::{SharedTable, logins_of};
use crate::spec::{JobSpec, ProcessEnv};
use crate::table::{Form, RankId, RankTable, parse_address};

pub(crate) struct ClusterPlan {
    pub job_id: JobId,
    /// As the servers get it.
    pub spec: JobSpec,
    table: RankTable,
    pub shared: SharedTable,
    options: PlanOptions,
    /// The servers that have something to run, by their position in the table.
    pub hosts: BTreeMap<usize, String>,
}

impl ClusterPlan {
    pub fn new(
        spec: &JobSpec,
        process_env: &ProcessEnv,
        remark: &mut dyn FnMut(Remark),
    ) -> Result<Self, PrepareError> {
        let mut spec = spec.clone();
        warn_of_one_servers_flags(&spec, remark);
        spec.forwarded = forwarding::choose(&spec, &process_env.environment, remark);
        let (table, shared) = if spec.hosts.is_empty() || spec.table.is_some() {
            read_table(&spec, process_env, remark)?
        } else {
            make_table(&mut spec, process_env, remark)?
        };
        if !spec.hosts.is_empty() {
            drop_loopback_meeting(&mut spec, &table, remark);
        }
        // A 2.0 table has no host's address.
        let leader = spec.hosts.get(table.server_of(RankId(0)).unwrap_or(0));
        if table.form() == Form::V2_0 && spec.master_addr.is_none() {
            spec.master_addr = leader.map(|host| host.host().to_owned());
        }
        let mut options = plan_options(&spec, process_env)?;
        let job_id = options.job_id.get_or_insert_with(|| JobId::of_table(&table)).clone();
        spec.job_id = Some(job_id.clone());
        let hosts = hosts_with_work(logins_of(&table, &spec.hosts)?, &table, &options)?;
        check_spares(&spec, &table, &hosts)?;
        Ok(Self { job_id, spec, table, shared, options, hosts })
    }

    /// As far as they can be made without asking the servers.
    pub fn preview(mut self) -> Result<Vec<Plan>, PrepareError> {
        self.options.table_file = TableFile::CopyOf(self.shared.text);
        self.options.table_is_named = self.shared.is_named;
        self.options.inherited.clear();
        self.options.host_ip = None;
        let has_roles = !self.options.roles.is_empty();
        let deployment =
            has_roles.then(|| Deployment::new(&self.table, &self.options, None)).transpose()?;
        let mut plans = Vec::new();
        for &index in self.hosts.keys() {
            let host = Host::unseen(self.table.servers()[index].addresses().next());
            plans.push(match &deployment {
                Some(deployment) => deployment.plan(index, &host)?,
                None => plan(&self.table, index, &host, &self.options)?,
            });
        }
        Ok(plans)
    }
}

fn check_spares(
    spec: &JobSpec,
    table: &RankTable,
    hosts: &BTreeMap<usize, String>,
) -> Result<(), PrepareError> {
    let logins = hosts.values().map(|login| login.rsplit('@').next().unwrap_or(login));
    let mut taken: HashSet<&str> =
        logins.chain(table.servers().iter().map(|server| server.id())).collect();
    match spec.spares.iter().find(|spare| !taken.insert(spare.host())) {
        _ if spec.spares.is_empty() => Ok(()),
        _ if spec.max_restarts == 0 => Err(PrepareError::SparesWithoutRestarts),
        _ if table.form() == Form::V2_0 => Err(PrepareError::SparesIn2_0),
        Some(spare) => Err(PrepareError::SpareInUse { host: spare.name.clone() }),
        None => Ok(()),
    }
}

fn read_table(
    spec: &JobSpec,
    process_env: &ProcessEnv,
    remark: &mut dyn FnMut(Remark),
) -> Result<(RankTable, SharedTable), PrepareError> {
    let source = Source::choose(spec.table.as_deref(), &process_env.environment);
    if spec.no_table || (source.is_absent_default() && spec.wait.is_none()) {
        return Err(PrepareError::SshWithoutTable);
    } else if spec.pick_free {
        return Err(PrepareError::PickFromTable);
    }
    let (JobTable { table, file, is_named, .. }, input) =
        JobTable::read(spec, &plan_options(spec, process_env)?, remark)?;
    let text = match file {
        TableFile::Written => table.to_json(),
        _ => input.document.text().to_owned(),
    };
    Ok((table, SharedTable { text, is_named, is_shape: false }))
}

/// What the spec says of devices has gone into the table, and is taken out of it.
fn make_table(
    spec: &mut JobSpec,
    process_env: &ProcessEnv,
    remark: &mut dyn FnMut(Remark),
) -> Result<(RankTable, SharedTable), PrepareError> {
    if let Some(claimed) = spec.servers.filter(|servers| servers.get() != spec.hosts.len()) {
        let (claimed, listed) = (claimed.get(), spec.hosts.len());
        return Err(PrepareError::HostCount { claimed, listed });
    }
    let default = Source::choose(None, &process_env.environment);
    if let Some(note) = default.passed_over().filter(|_| !spec.no_table) {
        remark(Remark::Note(note));
    }
    let table = server_devices::table_of_hosts(spec, remark)?;
    spec.devices = None;
    spec.device_ids = None;
    spec.pick_free = false;
    let is_shape = !spec.profile.reads_table(spec.hosts.len(), false);
    let shared = SharedTable { text: table.to_json(), is_named: false, is_shape };
    Ok((table, shared))
}

/// Scripts for several nodes are often shipped with `MASTER_ADDR=localhost`.
fn drop_loopback_meeting(spec: &mut JobSpec, table: &RankTable, remark: &mut dyn FnMut(Remark)) {
    let is_loopback = |text: &mut String| {
        text == "localhost" || parse_address(text).is_some_and(|address| address.is_loopback())
    };
    let mut addresses = table.servers().iter().map(|server| server.addresses().next());
    let is_spread = addresses.any(|address| address.is_none_or(|address| !address.is_loopback()));
    if table.servers().len() > 1
        && is_spread
        && let Some(address) = spec.master_addr.take_if(is_loopback)
    {
        remark(Remark::Note(format!(
            "the other hosts cannot reach {address}, so the ranks meet on the server of rank 0"
        )));
    }
}

/// If all ranks of the job are skipped, all servers stay, and say so.
fn hosts_with_work(
    logins: Vec<String>,
    table: &RankTable,
    options: &PlanOptions,
) -> Result<BTreeMap<usize, String>, PrepareError> {
    let all: BTreeMap<usize, String> = logins.into_iter().enumerate().collect();
    if !options.roles.is_empty() {
        let deployment = Deployment::new(table, options, None)?;
        deployment.check()?;
        let used: HashSet<usize> =
            deployment.chosen().flat_map(|(_, servers, _)| servers).copied().collect();
        return Ok(all.into_iter().filter(|(index, _)| used.contains(index)).collect());
    }
    if options.skip_ranks.is_empty() {
        return Ok(all);
    }
    let mut busy = all.clone();
    for (index, server) in table.servers().iter().enumerate() {
        if ranks_on(table, server, options.share())?
            .iter()
            .all(|rank| options.skip_ranks.contains(rank))
        {
            busy.remove(&index);
        }
    }
    Ok(if busy.is_empty() { all } else { busy })
}

fn warn_of_one_servers_flags(spec: &JobSpec, remark: &mut dyn FnMut(Remark)) {
    let flags = [
        ("--server-index (or --node-rank)", spec.server_index.is_some()),
        ("--server-id", spec.server_id.is_some()),
        ("--host-ip", spec.host_ip.is_some()),
    ];
    for (flag, _) in flags.into_iter().filter(|(_, is_given)| *is_given) {
        remark(Remark::Warning(format!(
            "{flag} has no effect beside --ssh or --hosts, which start every server; to start one \
             alone, run the command there without them"
        )));
    }
}
