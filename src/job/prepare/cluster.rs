//! What the launching machine works out for a job that runs through ssh. Each server plans its own
//! part.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::server_devices::ask_hosts;
use super::table::{JobTable, TableOrigin, pick_beside_table};
use super::{PrepareError, Preparer};
use crate::host::Host;
use crate::plan::{Deployment, JobId, Plan, PlanOptions, TableFile, build_plan, ranks_on};
use crate::remote::{SharedTable, logins_of};
use crate::spec::{JobSpec, ScriptChanges};
use crate::table::{Form, RankId, RankTable, parse_address};
use crate::text::{brief, count, split_login};

pub(crate) struct ClusterPlan {
    pub job_id: JobId,
    /// The spec that the servers get.
    pub spec: JobSpec,
    table: RankTable,
    pub shared: SharedTable,
    options: PlanOptions,
    /// The servers that have something to run, by their position in the table.
    pub hosts: BTreeMap<usize, String>,
    /// The results of `--source` on the servers that have run it to choose their devices.
    pub sourced: BTreeMap<usize, Vec<ScriptChanges>>,
}

impl Preparer<'_> {
    pub fn plan_cluster(&mut self) -> Result<ClusterPlan, PrepareError> {
        if self.spec.hosts.is_empty() && !self.spec.ssh {
            return self.plan_in_own_container();
        }
        self.warn_of_one_servers_flags();
        let mut spec = self.spec.clone();
        spec.forwarded = Arc::new(self.forwarded()?);
        let mut sourced = BTreeMap::new();
        let (table, shared) = if spec.hosts.is_empty() || spec.table.is_some() {
            self.read_cluster_table()?
        } else {
            self.check_hosts_make_table()?;
            let answers = ask_hosts(&spec)?;
            let table = self.table_of_hosts(&answers)?;
            sourced = answers.into_iter().map(|answer| answer.sourced).enumerate().collect();
            let is_shape = !spec.profile.reads_table(spec.hosts.len(), false);
            let shared = SharedTable { text: table.to_json(), is_named: false, is_shape };
            // The choice of devices is now in the table, so the servers must not make it again.
            spec.devices = None;
            spec.device_ids = None;
            spec.pick_free = false;
            (table, shared)
        };
        // Scripts for several nodes often come with `MASTER_ADDR=localhost`.
        if !spec.hosts.is_empty()
            && is_on_several_machines(&table)
            && let Some(address) = spec.master_addr.take_if(|text| is_loopback(text))
        {
            self.note(format!(
                "the other servers cannot reach {address}, so the master address is that of the \
                 server of rank 0"
            ));
        }
        // A 2.0 table has no host's address.
        if table.form() == Form::V2_0 && spec.master_addr.is_none() {
            let leader = spec.hosts.get(table.server_of(RankId(0)).unwrap_or(0));
            spec.master_addr = leader.map(|host| host.host().to_owned());
        }
        let mut options = self.with_spec(&spec).plan_options()?;
        let job_id = options.job_id.get_or_insert_with(|| JobId::of_table(&table)).clone();
        spec.job_id = Some(job_id.clone());
        let hosts = hosts_with_work(logins_of(&table, &spec.hosts)?, &table, &options)?;
        log::debug!("job {job_id} runs on the servers {hosts:?}");
        check_spares(&spec, &table, &hosts)?;
        Ok(ClusterPlan { job_id, spec, table, shared, options, hosts, sourced })
    }

    fn read_cluster_table(&mut self) -> Result<(RankTable, SharedTable), PrepareError> {
        let spec = self.spec;
        if spec.no_table || (self.table_source().is_absent_default() && spec.wait.is_none()) {
            return Err(PrepareError::new(
                "--ssh takes its servers from a table, and there is no table",
                "list the servers with --hosts A,B, or pass a table with --table",
            ));
        }
        if spec.pick_free {
            return Err(pick_beside_table());
        }
        let (JobTable { table, file, origin }, input) = self.read_table()?;
        let text = match file {
            TableFile::Written => table.to_json(),
            _ => input.document.text().to_owned(),
        };
        Ok((table, SharedTable { text, is_named: origin == TableOrigin::Named, is_shape: false }))
    }

    fn check_hosts_make_table(&mut self) -> Result<(), PrepareError> {
        let spec = self.spec;
        let listed = spec.hosts.len();
        if let Some(claimed) = spec.servers.filter(|servers| servers.get() != listed) {
            let verb = if listed == 1 { "is" } else { "are" };
            let problem = format!(
                "the job asks for {}, but {} {verb} given",
                count(claimed.get(), "server"),
                count(listed, "host")
            );
            return Err(PrepareError::new(
                problem,
                "list one host for each server, or correct the number of servers",
            ));
        }
        if !spec.no_table
            && let Some(note) = self.table_source().passed_over()
        {
            self.note(note);
        }
        Ok(())
    }

    fn warn_of_one_servers_flags(&mut self) {
        let flags = [
            ("--server-index (or --node-rank)", self.spec.server_index.is_some()),
            ("--server-id", self.spec.server_id.is_some()),
            ("--host-ip", self.spec.host_ip.is_some()),
        ];
        for (flag, _) in flags.into_iter().filter(|(_, is_given)| *is_given) {
            self.warn(format!(
                "{flag} has no effect together with --ssh or --hosts, which start every server; to \
                 start only one server, run the command on that server without --ssh and --hosts"
            ));
        }
    }
}

impl ClusterPlan {
    /// The servers' plans, as far as they can be made without asking the servers.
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
                None => build_plan(&self.table, index, &host, &self.options)?,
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
    if spec.spares.is_empty() {
        return Ok(());
    }
    if spec.max_restarts == 0 && spec.roles.iter().all(|role| role.max_restarts == 0) {
        return Err(PrepareError::new(
            "a spare replaces a server only at a restart, so --spares needs --max-restarts",
            "pass --max-restarts N",
        ));
    }
    if table.form() == Form::V2_0 {
        return Err(PrepareError::new(
            "ranktable cannot make a spare's entries in a version 2.0 table",
            "leave --spares out",
        ));
    }
    let logins = hosts.values().map(|login| split_login(login).1);
    let mut taken: HashSet<&str> =
        logins.chain(table.servers().iter().map(|server| server.id())).collect();
    for spare in &spec.spares {
        if !taken.insert(spare.host()) {
            let name = brief(&spare.name);
            let problem =
                format!("the spare {name} is one of the job's servers, or is named twice");
            return Err(PrepareError::new(problem, "remove it from --spares"));
        }
    }
    Ok(())
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || parse_address(host).is_some_and(|address| address.is_loopback())
}

fn is_on_several_machines(table: &RankTable) -> bool {
    let mut addresses = table.servers().iter().map(|server| server.addresses().next());
    table.servers().len() > 1
        && addresses.any(|address| address.is_none_or(|address| !address.is_loopback()))
}

/// The servers that have a process to run. If every rank is skipped, all servers stay, so that each
/// refuses with its own message.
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
            deployment.chosen().flat_map(|instance| instance.servers).copied().collect();
        return Ok(all.into_iter().filter(|(index, _)| used.contains(index)).collect());
    }
    if options.skip_ranks.is_empty() {
        return Ok(all);
    }
    let mut busy = all.clone();
    for (index, server) in table.servers().iter().enumerate() {
        let ranks = ranks_on(table, server, options.share())?;
        if ranks.iter().all(|rank| options.skip_ranks.contains(rank)) {
            busy.remove(&index);
        }
    }
    Ok(if busy.is_empty() { all } else { busy })
}
