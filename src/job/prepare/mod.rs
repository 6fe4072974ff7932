//! From a job's spec to a plan that has passed its checks: what `env`, `exec` and `launch` share.
//! Nothing here prints: notes and warnings go to the caller.

mod claims;
mod cluster;
mod devices;
mod error;
mod forwarding;
mod in_place;
mod named_files;
mod options;
mod own_container;
mod ports;
mod preflight;
mod preparer;
mod probe;
mod python;
mod rendezvous;
mod replan;
mod roles;
mod server;
mod server_devices;
mod sourced;
mod table;
mod tool_checks;

pub(crate) use cluster::ClusterPlan;
pub(crate) use error::PrepareError;
pub use in_place::{exec_rank, plan_job};
pub(crate) use named_files::named_files;
#[cfg(feature = "cli")]
pub(crate) use options::BUILT_IN_CHECK;
pub(crate) use preparer::Preparer;
pub(crate) use rendezvous::Rendezvous;
pub(crate) use replan::{Replanner, Reviser};
pub(crate) use server::Scope;
pub(crate) use tool_checks::ToolChecks;

use self::table::{EXAMPLE_ADDRESS, JobTable, TableOrigin};
use super::coordinator::Policy;
use crate::doctor::CheckOptions;
use crate::host::{Host, resolve};
use crate::launch::{StartError, check_logs};
use crate::plan::{Original, Plan, PlanOptions, Profile, StoreHost, build_plan};
use crate::remote::SharedTable;
use crate::store::Locks;
use crate::table::{Form, RankTable, is_example_address};
use crate::text::is_host_name;

/// What this machine is to run, and what that was made from.
pub(crate) struct ServerPlan {
    pub plan: Plan,
    pub table: RankTable,
    pub host: Host,
    pub options: PlanOptions,
    check_options: CheckOptions,
    /// Whether the machine's NPUs were taken out of `host`, since the job is only an example.
    ignores_npus: bool,
    /// The locks that have been taken so far.
    pub locks: Locks,
}

/// A server's plan that has passed its checks and holds its devices.
pub(crate) struct CheckedPlan {
    pub plan: Plan,
    pub policy: Policy,
    pub locks: Locks,
    /// The slow checks, which are made while the job runs.
    pub checks: Option<ToolChecks>,
    pub rendezvous: Option<Rendezvous>,
    /// Set in a job with roles, whose instances may be revised.
    pub reviser: Option<Reviser>,
}

impl Preparer<'_> {
    /// The plan of `env` and `exec`. With no command in the spec, the plan has none either.
    pub fn plan_server(&mut self, scope: Scope) -> Result<ServerPlan, PrepareError> {
        self.plan_with(self.options_on_server()?, None, scope)
    }

    /// The plan of a launcher that sees only its own server.
    pub fn plan_launch(&mut self) -> Result<ServerPlan, PrepareError> {
        if !self.spec.spares.is_empty() {
            return Err(PrepareError::new(
                "--spares needs --ssh or --hosts (under Slurm or Kubernetes, the scheduler \
                 replaces failed servers)",
                "pass --ssh or --hosts, or leave --spares out",
            ));
        }
        let planned = self.plan_with(self.launch_options()?, None, Scope::Server)?;
        if self.spec.max_restarts > 0 && planned.table.servers().len() > 1 {
            return Err(PrepareError::new(
                "each server has its own launcher, and separate launchers cannot restart a job \
                 together",
                "use --max-restarts with --hosts or --ssh, or on one server",
            ));
        }
        if !self.spec.roles.is_empty() {
            roles::check_needs_no_link(&planned.table, &planned.options)?;
        }
        Ok(planned)
    }

    /// The plan of the server at `index` in a job that another machine launches.
    pub fn plan_cluster_part(
        &mut self,
        shared: &SharedTable,
        index: usize,
    ) -> Result<ServerPlan, PrepareError> {
        let mut spec = self.spec.clone();
        spec.server_index = Some(index);
        spec.server_id = None;
        spec.host_ip = None;
        let table = JobTable::of_shared(shared)?;
        let mut preparer = self.with_spec(&spec);
        let options = preparer.launch_options()?;
        preparer.check_forwarded(&options)?;
        preparer.plan_with(options, Some(table), Scope::Server)
    }

    /// `given` takes the place of the table that the spec names.
    fn plan_with(
        &mut self,
        mut options: PlanOptions,
        given: Option<JobTable>,
        scope: Scope,
    ) -> Result<ServerPlan, PrepareError> {
        let Self { spec, process_env, .. } = *self;
        let mut host = process_env.machine.host();
        let (JobTable { table, file, origin }, locks) = match given {
            Some(table) => (table, Locks::default()),
            None if spec.pick_free => self.table_of_free_devices(&host, &options)?,
            None => (self.find_table(&host, &options)?, Locks::default()),
        };
        if table.form() == Form::V2_0 {
            process_env.machine.name_950_devices(&mut host);
        }
        if spec.bind_cpus || spec.roles.iter().any(|role| role.overrides.bind_cpus == Some(true)) {
            process_env.machine.locate_cpus(&mut host);
        }
        options.table_file = file;
        options.table_is_named = origin == TableOrigin::Named;
        if let Some(probe) = spec.probe {
            probe::add_options(probe, &host, &mut options);
        }
        options.store_host = self.store_host(&table, &options);
        let index = self.choose_server(scope, &table, &host, &mut options)?;
        log::debug!("planning server {index} of {}", table.servers().len());
        if origin != TableOrigin::Flags {
            table::check_match(spec, &table, index)?;
        }
        let ignores_npus = !host.devices.is_empty() && self.is_example_run(&table, index, &options);
        if ignores_npus {
            log::debug!("the built-in check runs on example addresses, so no device is used");
            host.devices.clear();
            host.closed.clear();
        }
        if table.servers().len() > 1 || spec.profile != Profile::Torch {
            let name = spec.master_addr.as_deref().filter(|text| is_host_name(text));
            options.master_ip = name.and_then(resolve);
        }
        let plan = build_plan(&table, index, &host, &options)?;
        if plan.processes.is_empty() && spec.only_role.is_some() {
            let problem = format!("the role that --role selects has no process on server {index}");
            return Err(PrepareError::new(problem, "pass another --server-index, or --ssh"));
        }
        if options.is_index_open && spec.profile == Profile::MindsporeDynamic {
            self.note(
                "without --node_rank, MindSpore's scheduler numbers the workers, so the ranks in \
                 messages and in log names count from 0 on this server",
            );
        }
        for note in &plan.notes {
            self.note(note);
        }
        for warning in &plan.warnings {
            self.warn(warning);
        }
        let check_options = spec.check_options(origin.is_shape());
        Ok(ServerPlan { plan, table, host, options, check_options, ignores_npus, locks })
    }

    fn store_host(&self, table: &RankTable, options: &PlanOptions) -> StoreHost {
        // A rank that something else starts expects the store on rank 0.
        let is_torchrun = matches!(options.original, Some(Original::Torchrun { .. }));
        if !is_torchrun || !options.skip_ranks.is_empty() {
            return StoreHost::Rank0;
        }
        match python::with_torchrun(options) {
            None => StoreHost::Rank0,
            Some(python) if self.spec.is_cluster() || table.servers().len() == 1 => {
                StoreHost::Helper(python)
            }
            Some(python) => StoreHost::Rendezvous(python),
        }
    }

    /// Whether the built-in check is to run on an example cluster. Such a table describes no real
    /// machine and the check opens no device, so this machine's devices do not matter.
    ///
    /// A table of one server is no example: HCCL reads none of its addresses, so real jobs use it.
    fn is_example_run(&self, table: &RankTable, index: usize, options: &PlanOptions) -> bool {
        let is_built_in_check = !self.spec.has_command() && !options.command.is_empty();
        let is_declared_real = self.spec.allow.iter().any(|name| name == EXAMPLE_ADDRESS);
        let mut devices = table.servers().get(index).into_iter().flat_map(|server| &server.devices);
        is_built_in_check
            && !is_declared_real
            && table.servers().len() > 1
            && devices.any(|device| device.addresses().any(is_example_address))
    }

    /// Makes the checks and takes the locks. The table is dropped, since the supervisor is a fork
    /// and would keep it in memory.
    pub fn check(&mut self, mut planned: ServerPlan) -> Result<CheckedPlan, PrepareError> {
        check_logs(&planned.plan)?;
        self.preflight(&planned)?;
        self.lock_devices(&mut planned)?;
        if self.spec.probe.is_some() {
            self.refuse_busy_devices(&planned)?;
        }
        let rendezvous = self.meet_other_launchers(&mut planned)?;
        self.settle_ports(&mut planned)?;
        let policy = self.policy(&planned);
        let checks = self.tool_checks(&planned);
        let reviser = self.spec.job_file.is_some().then(|| Reviser::of(&planned));
        Ok(CheckedPlan {
            policy,
            checks,
            rendezvous,
            reviser,
            plan: planned.plan,
            locks: planned.locks,
        })
    }

    fn lock_devices(&self, planned: &mut ServerPlan) -> Result<(), StartError> {
        let Self { spec, process_env, .. } = self;
        if !spec.pick_free && !spec.is_waived("device-free") {
            let Plan { locks: devices, job_id, .. } = &planned.plan;
            let locks = Locks::take(&process_env.lock_dir(), devices, job_id.as_str());
            planned
                .locks
                .join(locks.map_err(|in_use| in_use.seen_from(Some(&process_env.store())))?);
        }
        Ok(())
    }

    /// In many jobs only rank 0 prints, so the silence of a part of the job proves no hang.
    fn policy(&mut self, planned: &ServerPlan) -> Policy {
        let spec = self.spec;
        let mut policy = Policy::from(spec);
        let sees_all = spec.is_cluster() || planned.is_whole_job() || spec.progress_file.is_some();
        if !sees_all
            && let Some(limits) = &mut policy.hang_limits
            && let Some(limit) = limits.fail_after.take()
        {
            limits.warn_after = limit;
            self.warn(
                "this launcher sees only a part of the job, so --hang-timeout only reports a hang; \
                 to end a hung job, pass a --progress-file that all servers see",
            );
        }
        policy
    }
}

impl ServerPlan {
    fn is_whole_job(&self) -> bool {
        self.table.servers().len() == 1 && self.options.skip_ranks.is_empty()
    }
}
