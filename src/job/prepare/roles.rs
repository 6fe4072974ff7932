//! What a job with roles needs beyond its plan: a server for one rank, and the link.

use super::error::PrepareError;
use super::server::{self, Scope};
use crate::event::Remark;
use crate::host::Host;
use crate::plan::{Deployment, PlanError, PlanOptions};
use crate::spec::JobSpec;
use crate::table::RankTable;

/// As `server::choose`. A rank counts within its instance, so there must be only one.
pub(super) fn choose_server(
    spec: &JobSpec,
    scope: Scope,
    table: &RankTable,
    host: &Host,
    options: &mut PlanOptions,
    remark: &mut dyn FnMut(Remark),
) -> Result<usize, PrepareError> {
    if spec.roles.is_empty() || (matches!(scope, Scope::Server) && spec.skip_ranks.is_empty()) {
        return server::choose(spec, scope, table, host, options, remark);
    }
    let job = options.clone();
    let deployment = Deployment::new(table, &job, None)?;
    let [(role, servers, cut)] = deployment.chosen().collect::<Vec<_>>()[..] else {
        return Err(PrepareError::RankOfWhichInstance);
    };
    if matches!(scope, Scope::Server) {
        return server::choose(spec, scope, table, host, options, remark);
    }
    let anywhere = JobSpec { server_index: None, server_id: None, ..spec.clone() };
    let mut own = role.options(&job);
    let index = server::choose(&anywhere, scope, cut, host, &mut own, remark)?;
    (options.only_rank, options.keep_mpi) = (own.only_rank, own.keep_mpi);
    Ok(servers[index])
}

/// For a launcher that sees only its own server.
pub(super) fn check_needs_no_link(
    table: &RankTable,
    options: &PlanOptions,
) -> Result<(), PlanError> {
    let deployment = Deployment::new(table, options, None)?;
    let chosen: Vec<_> = deployment.chosen().collect();
    let is_spread =
        chosen.iter().flat_map(|(_, servers, _)| *servers).any(|server| *server != chosen[0].1[0]);
    let has_services = chosen.iter().any(|(role, ..)| !role.ends_job);
    for (role, servers, _) in &chosen {
        if role.ends_job && has_services && is_spread {
            return Err(role.fault(
                "ends-job",
                "ends-job cannot stop the other servers' launchers; launch with --ssh or --hosts",
            ));
        }
        if role.max_restarts > 0 && servers.len() > 1 {
            return Err(role.fault(
                "max-restarts",
                "max-restarts of an instance on several servers needs --ssh or --hosts",
            ));
        }
    }
    Ok(())
}
