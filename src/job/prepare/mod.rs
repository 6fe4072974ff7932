//! From a [`JobSpec`] to a plan that has passed its checks: what `env`, `exec` and `launch` share.
//! It makes remarks, and prints nothing.

mod cluster;
mod error;
mod options;
mod preflight;
mod server;
mod sourced;
mod table;

pub(crate) use cluster::ClusterPlan;
pub(crate) use error::PrepareError;
pub(crate) use server::{Scope, ServerChoice};
pub(crate) use table::load_shared;

pub(crate) use self::options::BUILT_IN_CHECK;
use self::options::{plan_options, with_built_in_check};
use self::table::JobTable;
use super::link::protocol::SharedTable;
use super::local::LocalJob;
use super::spec::JobSpec;
use super::surroundings::Surroundings;
use crate::event::EventKind;
use crate::host::Host;
use crate::launch::check_logs;
use crate::plan::{Plan, PlanOptions, TableFile, plan};
use crate::table::RankTable;

/// What the user should know, although the job goes on.
pub(crate) enum Remark {
    Note(String),
    Warning(String),
}

impl From<Remark> for EventKind {
    fn from(remark: Remark) -> Self {
        match remark {
            Remark::Note(message) => Self::Note { message },
            Remark::Warning(message) => Self::Warning { message },
        }
    }
}

/// What this machine is to run, and what that was made from.
pub(crate) struct ServerPlan {
    pub plan: Plan,
    pub table: RankTable,
    pub host: Host,
    pub options: PlanOptions,
}

impl ServerPlan {
    pub fn new(
        spec: &JobSpec,
        scope: Scope,
        surroundings: &Surroundings,
        remark: &mut dyn FnMut(Remark),
    ) -> Result<Self, PrepareError> {
        Self::with_table(None, spec, scope, surroundings, remark)
    }

    /// For a launcher that sees only its own server.
    pub fn for_launch(
        spec: &JobSpec,
        surroundings: &Surroundings,
        remark: &mut dyn FnMut(Remark),
    ) -> Result<Self, PrepareError> {
        let planned = Self::new(&with_built_in_check(spec)?, Scope::Server, surroundings, remark)?;
        if spec.max_restarts > 0 && planned.table.servers().len() > 1 {
            return Err(PrepareError::SeparateRestarts);
        }
        Ok(planned)
    }

    /// For the server at `index` of a job that another machine launches.
    pub(super) fn for_cluster(
        spec: &JobSpec,
        shared: &SharedTable,
        index: usize,
        surroundings: &Surroundings,
        remark: &mut dyn FnMut(Remark),
    ) -> Result<Self, PrepareError> {
        let spec = JobSpec {
            server_index: Some(index),
            server_id: None,
            host_ip: None,
            ..with_built_in_check(spec)?
        };
        let table = JobTable {
            table: load_shared(&shared.text)?,
            file: TableFile::CopyOf(shared.text.clone()),
            is_named: shared.is_named,
            is_made: false,
        };
        Self::with_table(Some(table), &spec, Scope::Server, surroundings, remark)
    }

    /// `given` stands in for the table that the spec names.
    fn with_table(
        given: Option<JobTable>,
        spec: &JobSpec,
        scope: Scope,
        surroundings: &Surroundings,
        remark: &mut dyn FnMut(Remark),
    ) -> Result<Self, PrepareError> {
        let mut options = plan_options(spec, surroundings)?;
        if !spec.source.is_empty() {
            options.sourced =
                Some(sourced::environment(&spec.source, &spec.cwd, &surroundings.environment)?);
        }
        let mut host = surroundings.machine.host();
        if spec.bind_cpus {
            surroundings.machine.locate_cpus(&mut host);
        }
        let JobTable { table, file, is_named, is_made } = match given {
            Some(table) => table,
            None => JobTable::find(spec, &host, &options, remark)?,
        };
        options.table_file = file;
        options.table_is_named = is_named;
        let index = server::choose(spec, scope, &table, &host, &mut options, remark)?;
        if !is_made {
            table::check_match(spec, &table, index)?;
        }
        let plan = plan(&table, index, &host, &options)?;
        for note in &plan.notes {
            remark(Remark::Note(note.clone()));
        }
        Ok(Self { plan, table, host, options })
    }

    /// Makes the checks. The table is left behind, since the supervisor is a fork and would keep
    /// it.
    pub(super) fn into_job(
        self,
        spec: &JobSpec,
        surroundings: &Surroundings,
        remark: &mut dyn FnMut(Remark),
    ) -> Result<LocalJob, PrepareError> {
        check_logs(&self.plan)?;
        self.preflight(spec, surroundings, remark)?;
        let shown = spec.shown();
        let positions = 0..self.plan.processes.len();
        Ok(LocalJob {
            followed: positions
                .filter(|position| shown.includes(self.plan.processes[*position].rank))
                .collect(),
            plan: self.plan,
            policy: spec.policy(),
            manners: spec.manners(),
            lock_dir: (!spec.is_waived("device-free")).then(|| surroundings.lock_dir()),
            store: Some(surroundings.store()),
            event_file: spec.events.clone(),
        })
    }
}
