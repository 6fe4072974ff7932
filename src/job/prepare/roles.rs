//! What a job with roles needs beyond its plan: a server for one rank, and the link.

use itertools::Itertools;

use super::{PrepareError, Preparer, Scope};
use crate::host::Host;
use crate::plan::{Deployment, PlanFault, PlanOptions};
use crate::spec::JobSpec;
use crate::table::RankTable;

impl Preparer<'_> {
    /// Returns the server's index, and narrows `options` to the rank, if there is one. A rank
    /// counts within its instance, so a job that names ranks must have only one instance.
    pub(super) fn choose_server(
        &mut self,
        scope: Scope,
        table: &RankTable,
        host: &Host,
        options: &mut PlanOptions,
    ) -> Result<usize, PrepareError> {
        let spec = self.spec;
        let is_whole_server = matches!(scope, Scope::Server);
        if spec.roles.is_empty() || (is_whole_server && spec.skip_ranks.is_empty()) {
            return self.choose_in_table(scope, table, host, options);
        }
        let job = options.clone();
        let deployment = Deployment::new(table, &job, None)?;
        let [instance] = &deployment.chosen().collect::<Vec<_>>()[..] else {
            return Err(PrepareError::new(
                "each instance has its own ranks, and the job has several instances",
                "choose the instance with --role NAME.N",
            ));
        };
        if is_whole_server {
            return self.choose_in_table(scope, table, host, options);
        }
        let anywhere = JobSpec { server_index: None, server_id: None, ..spec.clone() };
        let mut own = instance.role.options(&job);
        let index =
            self.with_spec(&anywhere).choose_in_table(scope, instance.table, host, &mut own)?;
        options.only_rank = own.only_rank;
        options.keep_mpi = own.keep_mpi;
        Ok(instance.servers[index])
    }
}

/// Refuses what a launcher that sees only its own server cannot do.
pub(super) fn check_needs_no_link(
    table: &RankTable,
    options: &PlanOptions,
) -> Result<(), PlanFault> {
    let deployment = Deployment::new(table, options, None)?;
    let is_spread = !deployment.chosen().flat_map(|instance| instance.servers).all_equal();
    let has_services = deployment.chosen().any(|instance| !instance.role.ends_job);
    for instance in deployment.chosen() {
        let (key, problem) = if instance.role.ends_job && has_services && is_spread {
            ("ends-job", "ends-job cannot stop the other servers' launchers")
        } else if instance.role.max_restarts > 0 && instance.servers.len() > 1 {
            (
                "max-restarts",
                "max-restarts of an instance on several servers needs --ssh or --hosts",
            )
        } else {
            continue;
        };
        let fault = PlanFault::option(problem, "launch with --ssh or --hosts");
        return Err(instance.role.fault_at(key, fault));
    }
    Ok(())
}
