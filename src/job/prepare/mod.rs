//! From a [`JobSpec`] to a plan that has passed its checks: what `env`, `exec` and `launch` share.
//! It makes remarks, and prints nothing.

mod cluster;
mod devices;
mod error;
mod forwarding;
mod in_place;
mod options;
mod ports;
mod preflight;
mod python;
mod roles;
mod server;
mod server_devices;
mod sourced;
mod table;
mod tool_checks;

pub(crate) use cluster::ClusterPlan;
pub(crate) use error::PrepareError;
pub use in_place::{exec_rank, plan_job};
pub(crate) use server::Scope;
pub(crate) use tool_checks::ToolChecks;

#[cfg(feature = "cli")]
pub(crate) use self::options::BUILT_IN_CHECK;
use self::options::{options_on_server, with_built_in_check};
use self::table::JobTable;
use super::coordinator::Policy;
use crate::doctor::CheckOptions;
use crate::event::Remark;
use crate::host::{Host, resolve};
use crate::launch::{StartError, check_logs};
use crate::plan::{Plan, PlanOptions, Profile, TableFile, plan};
use crate::remote::{SharedTable, load_shared};
use crate::spec::{JobSpec, ProcessEnv};
use crate::store::Locks;
use crate::table::{Form, RankTable};
use crate::text::is_host_name;

/// What this machine is to run, and what that was made from.
pub(crate) struct ServerPlan {
    pub plan: Plan,
    pub table: RankTable,
    pub host: Host,
    pub options: PlanOptions,
    check_options: CheckOptions,
    /// Those that have been taken so far.
    pub locks: Locks,
}

impl ServerPlan {
    pub fn new(
        spec: &JobSpec,
        scope: Scope,
        process_env: &ProcessEnv,
        remark: &mut dyn FnMut(Remark),
    ) -> Result<Self, PrepareError> {
        Self::with_table(None, spec, scope, process_env, remark)
    }

    /// For a launcher that sees only its own server.
    pub fn for_launch(
        spec: &JobSpec,
        process_env: &ProcessEnv,
        remark: &mut dyn FnMut(Remark),
    ) -> Result<Self, PrepareError> {
        if !spec.spares.is_empty() {
            return Err(PrepareError::SparesWithoutLink);
        }
        let planned = Self::new(&with_built_in_check(spec)?, Scope::Server, process_env, remark)?;
        if spec.max_restarts > 0 && planned.table.servers().len() > 1 {
            return Err(PrepareError::SeparateRestarts);
        }
        if !spec.roles.is_empty() {
            roles::check_needs_no_link(&planned.table, &planned.options)?;
        }
        Ok(planned)
    }

    /// For the server at `index` of a job that another machine launches.
    pub fn for_cluster(
        spec: &JobSpec,
        shared: &SharedTable,
        index: usize,
        process_env: &ProcessEnv,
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
        Self::with_table(Some(table), &spec, Scope::Server, process_env, remark)
    }

    /// `given` stands in for the table that the spec names.
    fn with_table(
        given: Option<JobTable>,
        spec: &JobSpec,
        scope: Scope,
        process_env: &ProcessEnv,
        remark: &mut dyn FnMut(Remark),
    ) -> Result<Self, PrepareError> {
        let mut options = options_on_server(spec, process_env)?;
        let mut host = process_env.machine.host();
        let mut locks = Locks::default();
        let JobTable { table, file, is_named, is_made, is_shape } = match given {
            Some(table) => table,
            None if spec.pick_free && spec.table.is_some() => {
                return Err(PrepareError::PickFromTable);
            }
            None if spec.pick_free => {
                let picked;
                (picked, locks) = devices::pick_free(spec, &host, &options, process_env, remark)?;
                let device_ids = Some(picked).filter(|picked| !picked.is_empty());
                JobTable::find(&JobSpec { device_ids, ..spec.clone() }, &host, &options, remark)?
            }
            None => JobTable::find(spec, &host, &options, remark)?,
        };
        if table.form() == Form::V2_0 {
            process_env.machine.name_950_devices(&mut host);
        }
        if spec.bind_cpus || spec.roles.iter().any(|role| role.bind_cpus == Some(true)) {
            process_env.machine.locate_cpus(&mut host);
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
        let check_options = spec.check_options(is_shape);
        Ok(Self { plan, table, host, options, check_options, locks })
    }

    pub fn lock_devices(
        &mut self,
        spec: &JobSpec,
        process_env: &ProcessEnv,
    ) -> Result<(), StartError> {
        if !spec.pick_free && !spec.is_waived("device-free") {
            let Plan { locks: devices, job_id, .. } = &self.plan;
            let locks = Locks::take(&process_env.lock_dir(), devices, job_id.as_str());
            self.locks.join(locks.map_err(|in_use| in_use.seen_from(Some(&process_env.store())))?);
        }
        Ok(())
    }

    /// Only rank 0 may print, so the silence of a part of the job says nothing.
    fn policy(&self, spec: &JobSpec, remark: &mut dyn FnMut(Remark)) -> Policy {
        let mut policy = Policy::from(spec);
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

    /// Makes the checks and takes the locks. The table is left behind, since the supervisor is a
    /// fork and would keep it.
    pub fn check(
        mut self,
        spec: &JobSpec,
        process_env: &ProcessEnv,
        remark: &mut dyn FnMut(Remark),
    ) -> Result<CheckedPlan, PrepareError> {
        check_logs(&self.plan)?;
        self.preflight(spec, process_env, remark)?;
        self.lock_devices(spec, process_env)?;
        self.settle_ports(spec, &process_env.lock_dir(), remark)?;
        Ok(CheckedPlan {
            policy: self.policy(spec, remark),
            checks: self.tool_checks(spec, process_env),
            plan: self.plan,
            locks: self.locks,
        })
    }
}

/// A server's plan that has passed its checks and holds its devices.
pub(crate) struct CheckedPlan {
    pub plan: Plan,
    pub policy: Policy,
    pub locks: Locks,
    /// The slow checks, which are made beside the job.
    pub checks: Option<ToolChecks>,
}
