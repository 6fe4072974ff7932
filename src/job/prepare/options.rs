//! The part of a spec that a plan is made from.

use super::{PrepareError, Preparer, python, sourced};
use crate::files::reason;
use crate::host::changed_limits;
use crate::plan::{JobId, PlanOptions, with_process_settings};
use crate::spec::{JobSpec, ScriptChanges};

/// The hidden command that a rank runs when the job names none.
pub(crate) const BUILT_IN_CHECK: &str = "rank-check";
/// Where schedulers put a job's id.
const JOB_ID_VARIABLES: [&str; 3] = ["SLURM_JOB_ID", "MINDX_TASK_ID", "MA_VJ_NAME"];

macro_rules! define_process_options {
    ($($group:ident { $($name:ident: $type:ty,)* })*) => {
        /// Options that hold only the spec's per-process settings.
        fn process_options(spec: &JobSpec) -> PlanOptions {
            PlanOptions { $($($name: spec.$name.clone(),)*)* ..PlanOptions::default() }
        }
    };
}
with_process_settings!(define_process_options);

impl Preparer<'_> {
    /// The options, without those that depend on the table or on `--source`.
    pub(super) fn plan_options(&self) -> Result<PlanOptions, PrepareError> {
        let spec = self.spec;
        Ok(PlanOptions {
            cwd: spec.cwd.clone(),
            command: spec.command.clone(),
            job_id: self.job_id()?,
            inherited: self.process_env.environment.clone(),
            env: spec.env.clone(),
            host_ip: spec.host_ip,
            skip_ranks: spec.skip_ranks.clone(),
            max_restarts: spec.max_restarts,
            original: spec.original.clone(),
            roles: spec.roles.clone(),
            only_role: spec.only_role.clone(),
            ..process_options(spec)
        })
    }

    /// The options on a machine where ranks are to run. This runs the set-up scripts, unless the
    /// spec has their results.
    pub(super) fn options_on_server(&self) -> Result<PlanOptions, PrepareError> {
        if self.spec.sourced.is_empty() {
            self.options_after(&self.run_scripts()?)
        } else {
            self.options_after(&self.spec.sourced)
        }
    }

    /// Runs the job's set-up scripts, and then those of each role that has its own.
    pub(super) fn run_scripts(&self) -> Result<Vec<ScriptChanges>, PrepareError> {
        let spec = self.spec;
        let environment = self.process_env.environment_with(&spec.forwarded);
        let of_roles = spec.roles.iter().filter_map(|role| role.source.as_ref());
        let lists = std::iter::once(&spec.source).chain(of_roles);
        lists.map(|scripts| sourced::run_all(scripts, &spec.cwd, &environment)).collect()
    }

    /// The options on this server, given the results of [`Self::run_scripts`].
    pub(super) fn options_after(
        &self,
        sourced: &[ScriptChanges],
    ) -> Result<PlanOptions, PrepareError> {
        let mut options = self.plan_options()?;
        let environment = self.process_env.environment_with(&self.spec.forwarded);
        let mut results = sourced.iter().map(|changes| {
            (changes.applied_to(&environment), changed_limits(changes.limits.as_bytes()))
        });
        if let Some((environment, limits)) = results.next() {
            options.sourced = Some(environment);
            options.limits = limits;
        }
        for role in options.roles.iter_mut().filter(|role| role.source.is_some()) {
            role.sourced = results.next();
        }
        options.launcher_folder = python::launcher_folder(&self.spec.forwarded);
        options.skips_broken_torchrun = self.spec.forwarded.pythons.iter().any(Option::is_some);
        python::complete_command(&mut options);
        Ok(options)
    }

    /// As [`Self::options_on_server`], but a job with no command runs this binary's built-in check.
    pub(super) fn launch_options(&self) -> Result<PlanOptions, PrepareError> {
        let mut options = self.options_on_server()?;
        if !self.spec.has_command() {
            let program = std::env::current_exe().map_err(|error| {
                PrepareError::new(
                    format!("cannot find this program: {}", reason(&error)),
                    "put your command after `--`",
                )
            })?;
            options.command = vec![program.into(), BUILT_IN_CHECK.into()];
        }
        Ok(options)
    }

    fn job_id(&self) -> Result<Option<JobId>, PrepareError> {
        if self.spec.job_id.is_some() {
            return Ok(self.spec.job_id.clone());
        }
        let parse = |name| Some(JobId::parse(&self.process_env.variable(name)?.to_string_lossy()));
        match parse("JOB_ID") {
            Some(Ok(job_id)) => Ok(Some(job_id)),
            // To torchrun and msrun, JOB_ID is a variable like any other.
            Some(Err(_)) if self.spec.original.is_some() => Ok(None),
            Some(Err(fault)) => Err(PrepareError::new(
                format!("$JOB_ID: {}", fault.problem),
                format!("{}, or pass --job-id", fault.cure),
            )),
            None => Ok(JOB_ID_VARIABLES.into_iter().find_map(|name| parse(name)?.ok())),
        }
    }
}
