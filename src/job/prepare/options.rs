//! The part of a spec that a plan is made from.

use super::error::PrepareError;
use super::{python, sourced};
use crate::plan::{JobId, Original, PlanOptions};
use crate::spec::{JobSpec, ProcessEnv};

/// The hidden command that a rank runs when the job names none.
pub(crate) const BUILT_IN_CHECK: &str = "rank-check";
/// Where schedulers put a job's id.
const JOB_ID_VARIABLES: [&str; 3] = ["SLURM_JOB_ID", "MINDX_TASK_ID", "MA_VJ_NAME"];

/// All but what depends on the table or on --source, which runs only where the ranks do.
pub(super) fn plan_options(
    spec: &JobSpec,
    process_env: &ProcessEnv,
) -> Result<PlanOptions, PrepareError> {
    Ok(PlanOptions {
        cwd: spec.cwd.clone(),
        command: spec.command.clone(),
        profile: spec.profile,
        job_id: job_id(spec, process_env)?,
        inherited: process_env.environment.clone(),
        env: spec.env.clone(),
        chdir: spec.chdir.clone(),
        log_dir: spec.log_dir.clone(),
        log_name: spec.log_name.clone(),
        master_addr: spec.master_addr.clone(),
        master_port: spec.master_port,
        host_ip: spec.host_ip,
        physical_ids: spec.physical_ids,
        devices_per_process: spec.devices_per_process,
        bind_cpus: spec.bind_cpus,
        skip_ranks: spec.skip_ranks.clone(),
        batch_per_device: spec.batch_per_device,
        samples_per_epoch: spec.samples_per_epoch,
        work_path: spec.work_path.clone(),
        cache_path: spec.cache_path.clone(),
        dump_graph: spec.dump_graph.clone(),
        max_restarts: spec.max_restarts,
        original: spec.original.clone(),
        roles: spec.roles.clone(),
        only_role: spec.only_role.clone(),
        ..PlanOptions::default()
    })
}

/// Where the ranks are to run. It runs the set-up scripts.
pub(super) fn options_on_server(
    spec: &JobSpec,
    process_env: &ProcessEnv,
) -> Result<PlanOptions, PrepareError> {
    let mut options = plan_options(spec, process_env)?;
    let mut environment = process_env.environment.clone();
    environment.extend(spec.forwarded.clone());
    for role in &mut options.roles {
        role.sourced = match role.source.as_deref() {
            Some([]) => Some((environment.clone(), Vec::new())),
            Some(scripts) => Some(sourced::run_all(scripts, &spec.cwd, &environment)?),
            None => None,
        };
    }
    if !spec.source.is_empty() {
        (environment, options.limits) = sourced::run_all(&spec.source, &spec.cwd, &environment)?;
    }
    options.sourced = Some(environment);
    if let Some(Original::Torchrun { finds_python: true, .. }) = spec.original {
        options.command[0] = python::of_torchrun(&options);
    }
    Ok(options)
}

/// Each server runs its own binary for that.
pub(super) fn with_built_in_check(spec: &JobSpec) -> Result<JobSpec, PrepareError> {
    let mut spec = spec.clone();
    if !spec.has_command() {
        let program =
            std::env::current_exe().map_err(|source| PrepareError::NoOwnProgram { source })?;
        spec.command = vec![program.into(), BUILT_IN_CHECK.into()];
    }
    Ok(spec)
}

fn job_id(spec: &JobSpec, process_env: &ProcessEnv) -> Result<Option<JobId>, PrepareError> {
    let parse = |name: &str| {
        process_env.variable(name).map(|value| value.to_string_lossy().parse::<JobId>())
    };
    match (&spec.job_id, parse("JOB_ID")) {
        (Some(job_id), _) => Ok(Some(job_id.clone())),
        // To the original it is a variable like any other.
        (None, Some(Err(_))) if spec.original.is_some() => Ok(None),
        (None, Some(inherited)) => {
            inherited.map(Some).map_err(|source| PrepareError::InheritedJobId { source })
        }
        (None, None) => Ok(JOB_ID_VARIABLES.into_iter().find_map(|name| parse(name)?.ok())),
    }
}
