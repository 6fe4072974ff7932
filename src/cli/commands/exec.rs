//! `ranktable exec`

use crate::RankId;
use crate::cli::context::Context;
use crate::cli::job::{JobArgs, say_remark};
use crate::cli::{CliError, Status, output, render};
use crate::job::prepare::{Preparer, Scope};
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
        return Err(CliError::new("there is no command", "write it after `--`"));
    }
    let scope = args.rank.map_or(Scope::EngineRank, |rank| Scope::Rank(RankId(rank)));
    let spec = args.job.spec(context)?;
    let process_env = &context.process_env;
    let mut preparer = Preparer { spec: &spec, process_env, remark: &mut say_remark };
    let planned = preparer.plan_server(scope).map_err(CliError::of_job)?;
    if args.dry_run {
        return output::print(render::plan::text(&planned.plan)).map(|()| 0);
    }
    let Err(error) = preparer.become_rank(planned, scope);
    Err(CliError::of_job(error))
}
