//! `ranktable exec`

use crate::RankId;
use crate::cli::context::Context;
use crate::cli::job::{JobArgs, say_remark};
use crate::cli::{CliError, Status, output, render};
use crate::job::prepare::{Scope, ServerPlan};
use crate::sys::end_at_signals_as_first_process;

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
    let process_env = &context.process_env;
    let job =
        ServerPlan::new(&spec, scope, process_env, &mut say_remark).map_err(CliError::of_job)?;
    if args.dry_run {
        return output::print(render::plan::text(&job.plan)).map(|()| 0);
    }
    let Err(error) = job.become_rank(&spec, scope, process_env, &mut say_remark);
    Err(CliError::of_job(error))
}
