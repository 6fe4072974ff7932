//! What `env`, `--dry-run` and `exec` do: a job's plans, with no launcher around them.

use std::convert::Infallible;

use super::{ClusterPlan, PrepareError, Preparer, Scope, ServerPlan};
use crate::event::Refusal;
use crate::host::Machine;
use crate::launch;
use crate::launch::write_files;
use crate::plan::{Plan, Profile};
use crate::spec::{JobSpec, ProcessEnv};
use crate::table::RankId;

/// Returns the plans that [`Job::start`](crate::Job::start) would run, and starts nothing.
///
/// Without ssh, the result is this server's plan. With ssh, it has each server's plan, as far as
/// that is known without asking the server. Paths are relative to the current folder.
///
/// ```
/// let mut spec = ranktable::JobSpec::default();
/// spec.no_table = true;
/// spec.devices = std::num::NonZeroUsize::new(1);
/// assert_eq!(ranktable::plan_job(&spec)?[0].processes[0].env["RANK_ID"], "0");
/// # Ok::<(), ranktable::Refusal>(())
/// ```
pub fn plan_job(spec: &JobSpec) -> Result<Vec<Plan>, Refusal> {
    let (spec, process_env) = &in_current_folder(spec)?;
    let mut preparer = Preparer { spec, process_env, remark: &mut drop };
    let plans = if spec.is_cluster() {
        preparer.plan_cluster().and_then(ClusterPlan::preview)
    } else {
        preparer.plan_server(Scope::Server).map(|own| vec![own.plan])
    };
    plans.map_err(|error| error.refusal())
}

/// Replaces this process with one rank of the job. If `rank` is `None`, MPI or Slurm says which
/// rank. The function returns only if it fails. Paths are relative to the current folder.
pub fn exec_rank(spec: &JobSpec, rank: Option<RankId>) -> Result<Infallible, Refusal> {
    if !spec.has_command() {
        return Err(Refusal::new("there is no command").with_cure("set `JobSpec::command`"));
    }
    let (spec, process_env) = &in_current_folder(spec)?;
    let mut preparer = Preparer { spec, process_env, remark: &mut drop };
    let scope = rank.map_or(Scope::EngineRank, Scope::Rank);
    let planned = preparer.plan_server(scope).map_err(|error| error.refusal())?;
    preparer.become_rank(planned, scope).map_err(|error| error.refusal())
}

fn in_current_folder(spec: &JobSpec) -> Result<(JobSpec, ProcessEnv), Refusal> {
    let cwd = std::env::current_dir()
        .map_err(|error| Refusal::new(error).with_cure("enter another folder"))?;
    if cwd.join(&spec.cwd) != cwd {
        let refusal = Refusal::new("the job's cwd is not the current folder");
        return Err(refusal.with_cure("enter that folder first, or leave `JobSpec::cwd` empty"));
    }
    let root = spec.host_root.clone().unwrap_or_else(|| "/".into());
    let machine = Machine { root, tool_timeout: spec.tool_timeout, ..Machine::default() };
    Ok((JobSpec { cwd, ..spec.clone() }, ProcessEnv::of_process(machine)))
}

impl Preparer<'_> {
    pub fn become_rank(
        &mut self,
        mut planned: ServerPlan,
        scope: Scope,
    ) -> Result<Infallible, PrepareError> {
        self.preflight(&planned)?;
        if planned.options.keep_mpi {
            self.warn_of_mpi(&planned.plan);
        } else if planned.plan.profile == Profile::MindsporeDynamic
            && matches!(scope, Scope::EngineRank)
        {
            self.warn(
                "`exec` starts no scheduler; use `launch` for this profile, or start the scheduler \
                 yourself",
            );
        }
        self.lock_devices(&mut planned)?;
        self.check_meeting_port(&planned.plan)?;
        if let Some(fault) = &planned.locks.fault {
            self.warn(fault);
        }
        planned.locks.keep_across_exec();
        write_files(&planned.plan)?;
        Err(launch::exec(&planned.plan.processes[0]).into())
    }

    /// MindSpore overwrites `DEVICE_ID` with MPI's local rank, and MPI needs that variable itself.
    fn warn_of_mpi(&mut self, plan: &Plan) {
        let process = &plan.processes[0];
        let Some(&device) = process.user_device_ids.first() else { return };
        let local_rank = self.process_env.variable("OMPI_COMM_WORLD_LOCAL_RANK");
        let local_rank = local_rank.and_then(|rank| rank.to_str()?.parse::<u32>().ok());
        if let Some(local_rank) = local_rank.filter(|rank| *rank != device.0) {
            self.warn(format!(
                "{}: MPI's local rank is {local_rank} but the device is {device}, and MindSpore \
                 would overwrite DEVICE_ID with the local rank; set ASCEND_RT_VISIBLE_DEVICES to \
                 this server's devices, or use `launch`",
                process.name
            ));
        }
    }
}
