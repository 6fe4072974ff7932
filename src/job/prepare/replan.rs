//! A server's plan after a spare has changed the table, or `ranktable restart` a role. No check or
//! set-up script runs again.

use super::{PrepareError, ServerPlan};
use crate::host::{Host, resolve};
use crate::plan::{Plan, PlanOptions, Revision, TableFile, build_plan};
use crate::remote::{SharedTable, load_shared};
use crate::spec::JobSpec;
use crate::table::RankTable;
use crate::text::is_host_name;

/// What a server's first plan was made from, without the table.
pub(crate) struct Replanner {
    index: usize,
    host: Host,
    options: PlanOptions,
}

/// All that a plan was made from, with the ports that were then chosen.
#[derive(Clone)]
pub(crate) struct Reviser {
    index: usize,
    host: Host,
    options: PlanOptions,
    table: RankTable,
}

impl Replanner {
    pub fn of(planned: &ServerPlan) -> Self {
        let options = PlanOptions { table_file: TableFile::Written, ..planned.options.clone() };
        Self { index: planned.plan.server_index, host: planned.host.clone(), options }
    }

    /// Only the table, the master address and the roles' revisions can have changed.
    pub fn plan(&self, spec: &JobSpec, table: &SharedTable) -> Result<Plan, PrepareError> {
        let master_name = spec.master_addr.as_deref().filter(|text| is_host_name(text));
        let mut options = PlanOptions {
            table_file: TableFile::CopyOf(table.text.clone()),
            master_addr: spec.master_addr.clone(),
            master_ip: master_name.and_then(resolve),
            ..self.options.clone()
        };
        for (own, role) in options.roles.iter_mut().zip(&spec.roles) {
            own.revisions.clone_from(&role.revisions);
        }
        Ok(build_plan(&load_shared(&table.text)?, self.index, &self.host, &options)?)
    }
}

impl Reviser {
    pub fn of(ServerPlan { plan, host, options, table, .. }: &ServerPlan) -> Self {
        Self {
            index: plan.server_index,
            host: host.clone(),
            options: options.clone(),
            table: table.clone(),
        }
    }

    /// The plan with this revision, and with all earlier ones.
    pub fn revise(&mut self, revision: &Revision) -> Result<Plan, PrepareError> {
        revision.apply_to(&mut self.options.roles);
        Ok(build_plan(&self.table, self.index, &self.host, &self.options)?)
    }
}

impl From<Reviser> for Replanner {
    fn from(Reviser { index, host, options, .. }: Reviser) -> Self {
        Self { index, host, options: PlanOptions { table_file: TableFile::Written, ..options } }
    }
}
