//! `ranktable exec`

use crate::RankId;
use crate::cli::context::Context;
use crate::cli::help::Help;
use crate::cli::job::{JobArgs, say_remark};
use crate::cli::{CliError, Status, output, render};
use crate::job::prepare::{Preparer, Scope};
use crate::sys::end_at_signals_as_first_process;

pub(in crate::cli) const HELP: Help = Help {
    description: "ranktable sets the variables of one rank, and then replaces itself with your \
                  command. The command keeps your terminal, so a debugger works.",
    details: &[
        "To debug one rank of a job, start the other ranks with `ranktable launch --skip-rank \
         N`. Then start rank N with `exec` in another terminal.",
    ],
    common_flags: "rank profile table devices source env dry-run",
    examples: "\
# Debug rank 9, while `ranktable launch --skip-rank 9` runs the other ranks
ranktable exec --rank 9 -- python3 -m pdb main.py
# Let Slurm start one process for each rank of the rank table
srun -n16 ranktable exec -- python3 main.py
# Let MPI start the processes
mpirun --bind-to none -n 16 ranktable exec -- python3 main.py",
    exit_codes: "\
125    ranktable refused to start the rank
126    The program cannot be run
127    The program was not found
other  The exit code of your command",
    manual: "launching.md",
};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The rank to run [default: the rank that MPI or Slurm has set]
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    /// Print what would run, and start nothing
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
