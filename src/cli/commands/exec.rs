//! `ranktable exec`

use crate::cli::context::Context;
use crate::cli::job::{JobArgs, say_remark};
use crate::cli::{Refusal, Status, output, render};
use crate::job::prepare::{Scope, ServerPlan};
use crate::launch::{end_at_signals_as_first_process, exec, write_files};
use crate::{Plan, Profile, RankId};

pub(super) const EXAMPLES: &str = "\
Examples:
  # Beside `ranktable launch --skip-rank 9`
  ranktable exec --rank 9 -- python3 -m pdb main.py
  # A process for each rank, started by MPI or Slurm
  mpirun --bind-to none -n 16 ranktable exec -- python3 main.py
  srun -n16 ranktable exec -- python3 main.py";

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The rank to become [default: the one that MPI or Slurm gives]
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    /// Print the plan and start nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    job: JobArgs,
}

pub(super) fn run(args: &Args, context: &Context) -> Status {
    end_at_signals_as_first_process();
    args.job.named_table()?;
    if args.job.command.is_empty() && context.roles.iter().all(|role| role.command.is_empty()) {
        return Err("there is no command; write it after `--`".into());
    }
    let scope = args.rank.map_or(Scope::EngineRank, |rank| Scope::Rank(RankId(rank)));
    let spec = args.job.spec(context)?;
    let surroundings = &context.surroundings;
    let mut job =
        ServerPlan::new(&spec, scope, surroundings, &mut say_remark).map_err(Refusal::of_job)?;
    if args.dry_run {
        return output::print(render::plan::text(&job.plan)).map(|()| 0);
    }
    job.preflight(&spec, surroundings, &mut say_remark).map_err(Refusal::of_job)?;
    if job.options.keep_mpi {
        warn_of_mpi(&job.plan, context);
    } else if job.plan.profile == Profile::MindsporeDynamic && args.rank.is_none() {
        output::warning(
            "`exec` starts no scheduler; use `launch` for this profile, or start one yourself",
        );
    }
    job.lock_devices(&spec, surroundings).map_err(Refusal::of_job)?;
    job.check_meeting_port(&spec)?;
    if let Some(fault) = &job.locks.fault {
        output::warning(fault);
    }
    job.locks.keep_across_exec();
    write_files(&job.plan).map_err(Refusal::of_job)?;
    Err(Refusal::of_job(exec(&job.plan.processes[0])))
}

/// MindSpore overwrites `DEVICE_ID` with MPI's local rank, which must stay for MPI's own sake.
fn warn_of_mpi(plan: &Plan, context: &Context) {
    let (process, local_rank) =
        (&plan.processes[0], context.variable("OMPI_COMM_WORLD_LOCAL_RANK"));
    let Some(&device) = process.user_device_ids.first() else { return };
    if let Some(local_rank) = local_rank
        .and_then(|rank| rank.to_str()?.parse::<u32>().ok())
        .filter(|rank| *rank != device.0)
    {
        output::warning(format_args!(
            "{}: MPI's local rank is {local_rank} but the device is {device}, and MindSpore would \
             overwrite DEVICE_ID with the local rank; set ASCEND_RT_VISIBLE_DEVICES to this \
             server's devices, or use `launch`",
            process.name
        ));
    }
}
