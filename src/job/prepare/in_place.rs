//! What `env`, `--dry-run` and `exec` do: a job's plans, with no launcher around them.

use std::convert::Infallible;

use super::{ClusterPlan, PrepareError, Scope, ServerPlan};
use crate::event::{Refusal, Remark};
use crate::host::Machine;
use crate::launch;
use crate::launch::write_files;
use crate::plan::{Plan, Profile};
use crate::spec::{JobSpec, ProcessEnv};
use crate::table::RankId;

/// What [`Job::start`](crate::Job::start) would run: this server's plan, or with ssh each server's, as
/// far as that is known without asking it. Paths count from the current folder.
///
/// ```
/// let mut spec = ranktable::JobSpec::default();
/// (spec.no_table, spec.devices) = (true, std::num::NonZeroUsize::new(1));
/// assert_eq!(ranktable::plan_job(&spec)?[0].processes[0].env["RANK_ID"], "0");
/// # Ok::<(), ranktable::Refusal>(())
/// ```
pub fn plan_job(spec: &JobSpec) -> Result<Vec<Plan>, Refusal> {
    let (spec, process_env) = &here(spec)?;
    let plans = match spec.is_cluster() {
        true => ClusterPlan::new(spec, process_env, &mut drop).and_then(ClusterPlan::preview),
        false => {
            ServerPlan::new(spec, Scope::Server, process_env, &mut drop).map(|own| vec![own.plan])
        }
    };
    plans.map_err(|error| Refusal::from(&error))
}

/// Replaces this process with one rank of the job: that one, or else the one that MPI or Slurm gives.
/// It returns only if it cannot. Paths count from the current folder.
pub fn exec_rank(spec: &JobSpec, rank: Option<RankId>) -> Result<Infallible, Refusal> {
    if !spec.has_command() {
        return Err(Refusal::new("there is no command; set `JobSpec::command`"));
    }
    let (spec, process_env) = &here(spec)?;
    let scope = rank.map_or(Scope::EngineRank, Scope::Rank);
    let planned = ServerPlan::new(spec, scope, process_env, &mut drop);
    let outcome = planned.and_then(|own| own.become_rank(spec, scope, process_env, &mut drop));
    outcome.map_err(|error| Refusal::from(&error))
}

fn here(spec: &JobSpec) -> Result<(JobSpec, ProcessEnv), Refusal> {
    let cwd = std::env::current_dir().map_err(Refusal::new)?;
    if cwd.join(&spec.cwd) != cwd {
        return Err(Refusal::new(
            "the job's cwd is not the current folder; enter it, or leave cwd empty",
        ));
    }
    let root = spec.host_root.clone().unwrap_or_else(|| "/".into());
    let machine = Machine { root, tool_timeout: spec.tool_timeout, ..Machine::default() };
    Ok((JobSpec { cwd, ..spec.clone() }, ProcessEnv::of_process(machine)))
}

impl ServerPlan {
    pub fn become_rank(
        mut self,
        spec: &JobSpec,
        scope: Scope,
        process_env: &ProcessEnv,
        remark: &mut dyn FnMut(Remark),
    ) -> Result<Infallible, PrepareError> {
        self.preflight(spec, process_env, remark)?;
        if self.options.keep_mpi {
            warn_of_mpi(&self.plan, process_env, remark);
        } else if self.plan.profile == Profile::MindsporeDynamic
            && matches!(scope, Scope::EngineRank)
        {
            let message =
                "`exec` starts no scheduler; use `launch` for this profile, or start one yourself";
            remark(Remark::Warning(message.to_owned()));
        }
        self.lock_devices(spec, process_env)?;
        self.check_meeting_port(spec)?;
        if let Some(fault) = &self.locks.fault {
            remark(Remark::Warning(fault.to_string()));
        }
        self.locks.keep_across_exec();
        write_files(&self.plan)?;
        Err(launch::exec(&self.plan.processes[0]).into())
    }
}

/// MindSpore overwrites `DEVICE_ID` with MPI's local rank, which must stay for MPI's own sake.
fn warn_of_mpi(plan: &Plan, process_env: &ProcessEnv, remark: &mut dyn FnMut(Remark)) {
    let (process, local_rank) =
        (&plan.processes[0], process_env.variable("OMPI_COMM_WORLD_LOCAL_RANK"));
    let Some(&device) = process.user_device_ids.first() else { return };
    if let Some(local_rank) = local_rank
        .and_then(|rank| rank.to_str()?.parse::<u32>().ok())
        .filter(|rank| *rank != device.0)
    {
        remark(Remark::Warning(format!(
            "{}: MPI's local rank is {local_rank} but the device is {device}, and MindSpore would \
             overwrite DEVICE_ID with the local rank; set ASCEND_RT_VISIBLE_DEVICES to this \
             server's devices, or use `launch`",
            process.name
        )));
    }
}
