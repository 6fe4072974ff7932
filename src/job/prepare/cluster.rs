//! What the launching machine works out for a job that runs through ssh. Each server plans its own
//! part.

use std::collections::BTreeMap;

use super::Remark;
use super::error::PrepareError;
use super::options::plan_options;
use super::table::{JobTable, describes_job};
use crate::host::Host;
use crate::job::cluster::ClusterJob;
use crate::job::link::hosts_of;
use crate::job::link::protocol::SharedTable;
use crate::job::spec::JobSpec;
use crate::job::surroundings::Surroundings;
use crate::plan::{JobId, Plan, PlanOptions, TableFile, plan, ranks_on};
use crate::table::RankTable;

pub(crate) struct ClusterPlan {
    pub job_id: JobId,
    table: RankTable,
    shared: SharedTable,
    options: PlanOptions,
    /// The servers that have something to run, by their position in the table.
    hosts: BTreeMap<usize, String>,
}

impl ClusterPlan {
    pub fn new(
        spec: &JobSpec,
        surroundings: &Surroundings,
        remark: &mut dyn FnMut(Remark),
    ) -> Result<Self, PrepareError> {
        if describes_job(spec, &surroundings.environment) {
            return Err(PrepareError::SshWithoutTable);
        }
        let mut options = plan_options(spec, surroundings)?;
        let (JobTable { table, file, is_named, .. }, input) =
            JobTable::read(spec, &options, remark)?;
        let text = if matches!(file, TableFile::Written) {
            table.to_json()
        } else {
            input.document.text().to_owned()
        };
        let job_id = options.job_id.get_or_insert_with(|| JobId::of_table(&table)).clone();
        let hosts = hosts_with_work(&table, &options)?;
        warn_of_one_servers_flags(spec, remark);
        Ok(Self { job_id, table, shared: SharedTable { text, is_named }, options, hosts })
    }

    /// As far as they can be made without asking the servers.
    pub fn preview(mut self) -> Result<Vec<Plan>, PrepareError> {
        self.options.table_file = TableFile::CopyOf(self.shared.text);
        self.options.table_is_named = self.shared.is_named;
        self.options.inherited.clear();
        self.options.host_ip = None;
        let mut plans = Vec::new();
        for &index in self.hosts.keys() {
            let host = Host::unseen(self.table.servers()[index].addresses().next());
            plans.push(plan(&self.table, index, &host, &self.options)?);
        }
        Ok(plans)
    }

    pub(in crate::job) fn into_job(
        self,
        spec: &JobSpec,
        surroundings: &Surroundings,
    ) -> ClusterJob {
        ClusterJob {
            spec: JobSpec { job_id: Some(self.job_id.clone()), ..spec.clone() },
            job_id: self.job_id,
            table: self.shared,
            hosts: self.hosts,
            store: surroundings.store(),
        }
    }
}

/// If all ranks of the job are skipped, all servers stay, and say so.
fn hosts_with_work(
    table: &RankTable,
    options: &PlanOptions,
) -> Result<BTreeMap<usize, String>, PrepareError> {
    let all: BTreeMap<usize, String> = hosts_of(table)?.into_iter().enumerate().collect();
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
        ("--server-index", spec.server_index.is_some()),
        ("--server-id", spec.server_id.is_some()),
        ("--host-ip", spec.host_ip.is_some()),
    ];
    for (flag, _) in flags.into_iter().filter(|(_, is_given)| *is_given) {
        remark(Remark::Warning(format!(
            "{flag} has no effect beside --ssh, which starts every server; to start one alone, run \
             `launch` there without --ssh"
        )));
    }
}
