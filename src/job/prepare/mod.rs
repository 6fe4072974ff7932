//! From a [`JobSpec`] to a plan that has passed its checks: what `env`, `exec` and `launch` share.
//! It makes remarks, and prints nothing.

mod census;
mod cluster;
mod devices;
mod error;
mod forwarding;
mod options;
mod ports;
mod preflight;
mod python;
mod roles;
mod server;
mod sourced;
mod table;

pub(crate) use cluster::ClusterPlan;
pub(crate) use error::PrepareError;
pub(crate) use server::{Scope, ServerChoice};

#[cfg(feature = "cli")]
pub(crate) use self::options::BUILT_IN_CHECK;
use self::options::{options_on_server, with_built_in_check};
use self::table::JobTable;
use super::coordinator::Policy;
use super::link::protocol::{SharedTable, load_shared};
use super::local::LocalJob;
use super::spec::JobSpec;
use super::surroundings::Surroundings;
use crate::doctor::Terms;
use crate::event::EventKind;
use crate::host::{Host, resolve};
use crate::launch::{StartError, check_logs};
use crate::plan::{Plan, PlanOptions, Profile, TableFile, plan};
use crate::store::Locks;
use crate::table::{Form, RankTable};
use crate::text::is_host_name;

/// What the user should know, although the job goes on.
pub(crate) enum Remark {
    Note(String),
    Warning(String),
}

impl From<Remark> for EventKind {
    fn from(remark: Remark) -> Self {
        match remark {
            Remark::Note(message) => Self::Note { message },
            Remark::Warning(message) => Self::warning(message),
        }
    }
}

/// What this machine is to run, and what that was made from.
pub(crate) struct ServerPlan {
    pub plan: Plan,
    pub table: RankTable,
    pub host: Host,
    pub options: PlanOptions,
    terms: Terms,
    /// Those that have been taken so far.
    pub locks: Locks,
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
        if !spec.spares.is_empty() {
            return Err(PrepareError::SparesWithoutLink);
        }
        let planned = Self::new(&with_built_in_check(spec)?, Scope::Server, surroundings, remark)?;
        if spec.max_restarts > 0 && planned.table.servers().len() > 1 {
            return Err(PrepareError::SeparateRestarts);
        }
        if !spec.roles.is_empty() {
            roles::check_needs_no_link(&planned.table, &planned.options)?;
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
            is_shape: shared.is_shape,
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
        let mut options = options_on_server(spec, surroundings)?;
        let mut host = surroundings.machine.host();
        let mut locks = Locks::default();
        let JobTable { table, file, is_named, is_made, is_shape } = match given {
            Some(table) => table,
            None if spec.pick_free && spec.table.is_some() => {
                return Err(PrepareError::PickFromTable);
            }
            None if spec.pick_free => {
                let picked;
                (picked, locks) = devices::pick_free(spec, &host, &options, surroundings, remark)?;
                let device_ids = Some(picked).filter(|picked| !picked.is_empty());
                JobTable::find(&JobSpec { device_ids, ..spec.clone() }, &host, &options, remark)?
            }
            None => JobTable::find(spec, &host, &options, remark)?,
        };
        if table.form() == Form::V2_0 {
            surroundings.machine.name_950_devices(&mut host);
        }
        if spec.bind_cpus || spec.roles.iter().any(|role| role.bind_cpus == Some(true)) {
            surroundings.machine.locate_cpus(&mut host);
        }
        options.table_file = file;
        options.table_is_named = is_named;
        let index = roles::choose_server(spec, scope, &table, &host, &mut options, remark)?;
        if !is_made {
            table::check_match(spec, &table, index)?;
        }
        let name = spec.master_addr.as_deref().filter(|text| is_host_name(text));
        if table.servers().len() > 1 || spec.profile != Profile::Torch {
            options.master_ip = name.and_then(resolve);
        }
        let plan = plan(&table, index, &host, &options)?;
        if plan.processes.is_empty() && spec.only_role.is_some() {
            return Err(PrepareError::NoRoleHere { server: index });
        }
        for note in &plan.notes {
            remark(Remark::Note(note.clone()));
        }
        for warning in &plan.warnings {
            remark(Remark::Warning(warning.clone()));
        }
        let terms = Terms { is_made: is_shape, chip: spec.chip, allow: spec.allow.clone() };
        Ok(Self { plan, table, host, options, terms, locks })
    }

    pub fn lock_devices(
        &mut self,
        spec: &JobSpec,
        surroundings: &Surroundings,
    ) -> Result<(), StartError> {
        if !spec.pick_free && !spec.is_waived("device-free") {
            let Plan { locks: devices, job_id, .. } = &self.plan;
            let locks = Locks::take(&surroundings.lock_dir(), devices, job_id.as_str());
            self.locks.join(locks.map_err(|in_use| in_use.seen_from(Some(&surroundings.store())))?);
        }
        Ok(())
    }

    /// Only rank 0 may print, so the silence of a part of the job says nothing.
    fn policy(&self, spec: &JobSpec, remark: &mut dyn FnMut(Remark)) -> Policy {
        let mut policy = spec.policy();
        let sees_all = spec.is_cluster() || self.is_whole_job() || spec.progress_file.is_some();
        if let Some(limits) = policy.silence.as_mut().filter(|_| !sees_all)
            && let Some(limit) = limits.fail_after.take()
        {
            limits.warn_after = limit;
            remark(Remark::Warning(
                "this launcher sees only a part of the job, so --hang-timeout only reports; to end \
                 a hung job, name a --progress-file that all servers see"
                    .to_owned(),
            ));
        }
        policy
    }

    /// Makes the checks. The table is left behind, since the supervisor is a fork and would keep
    /// it.
    pub(super) fn into_job(
        mut self,
        spec: &JobSpec,
        surroundings: &Surroundings,
        remark: &mut dyn FnMut(Remark),
    ) -> Result<LocalJob, PrepareError> {
        check_logs(&self.plan)?;
        self.preflight(spec, surroundings, remark)?;
        self.lock_devices(spec, surroundings)?;
        self.settle_ports(spec, &surroundings.lock_dir(), remark)?;
        let shown = spec.shown();
        let policy = self.policy(spec, remark);
        let positions = 0..self.plan.processes.len();
        Ok(LocalJob {
            followed: positions
                .filter(|position| shown.includes(*position, self.plan.processes[*position].rank))
                .collect(),
            checks: self.tool_checks(spec, surroundings),
            plan: self.plan,
            policy,
            manners: spec.manners(),
            locks: self.locks,
            store: Some(surroundings.store()),
            event_files: spec.event_files(),
            is_detached: spec.detach,
        })
    }
}
