//! A server's plan for the table that a spare has changed. No check or set-up script runs again.

use super::{PrepareError, ServerPlan};
use crate::host::{Host, resolve};
use crate::launch::write_files;
use crate::plan::{Plan, PlanOptions, TableFile, build_plan};
use crate::remote::{SharedTable, load_shared};
use crate::spec::JobSpec;
use crate::text::is_host_name;

/// What a server's first plan was made from, without the table.
pub(crate) struct Replanner {
    index: usize,
    host: Host,
    options: PlanOptions,
}

impl Replanner {
    pub fn of(planned: &ServerPlan) -> Self {
        let options = PlanOptions { table_file: TableFile::Written, ..planned.options.clone() };
        Self { index: planned.plan.server_index, host: planned.host.clone(), options }
    }

    /// A swap changes only the table and the master address.
    pub fn plan(&self, spec: &JobSpec, table: &SharedTable) -> Result<Plan, PrepareError> {
        let master_name = spec.master_addr.as_deref().filter(|text| is_host_name(text));
        let options = PlanOptions {
            table_file: TableFile::CopyOf(table.text.clone()),
            master_addr: spec.master_addr.clone(),
            master_ip: master_name.and_then(resolve),
            ..self.options.clone()
        };
        let plan = build_plan(&load_shared(&table.text)?, self.index, &self.host, &options)?;
        write_files(&plan)?;
        Ok(plan)
    }
}
