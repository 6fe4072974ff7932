//! One file per command.

pub(super) mod completions;
pub(super) mod convert;
pub(super) mod devices;
pub(super) mod diagnose;
pub(super) mod diff;
pub(super) mod doctor;
pub(super) mod env;
pub(super) mod exec;
pub(super) mod explain;
pub(super) mod generate;
pub(super) mod launch;
pub(super) mod logs;
pub(super) mod merge;
pub(super) mod msrun;
mod rank_check;
pub(super) mod restart;
pub(super) mod resume;
pub(super) mod schema;
pub(super) mod show;
pub(super) mod stacks;
pub(super) mod status;
pub(super) mod stop;
pub(super) mod torchrun;
pub(super) mod validate;
pub(super) mod wait;

use clap::Subcommand;

use super::Status;
use super::context::Context;

#[derive(Subcommand)]
// Building the flags of every command would be a tenth of a launch's time, so that is deferred. The
// flags are then added after the summary, and a doc comment on their struct would replace it.
#[command(defer = true)]
pub(super) enum Command {
    /// Make a rank table from real servers, an address plan or a spreadsheet
    Gen(generate::Args),
    /// Check rank tables as HCCL would, and show each mistake with its fix
    Validate(validate::Args),
    /// Draw the servers and devices of a rank table, and mark its mistakes
    Show(show::Args),
    /// Show the differences between two rank tables
    Diff(diff::Args),
    /// Join several rank tables into one, and renumber the ranks
    Merge(merge::Args),
    /// Change the form of a rank table, or remove servers or devices from it
    Convert(convert::Args),
    /// Check servers for problems that would make a job fail
    Doctor(doctor::Args),
    /// List the devices, and show which are free and who uses the others
    Devices(devices::Args),
    /// Print the environment variables that `launch` would set for each rank
    Env(env::Args),
    /// Start one process for each device, on this server or on many servers
    Launch(launch::Args),
    /// Run a PyTorch job with the command line of torchrun
    Torchrun(Box<torchrun::Args>),
    /// Run a MindSpore job with the command line of msrun
    Msrun(msrun::Args),
    /// Use in place of `python -m torch.distributed.launch`
    #[command(name = "torch.distributed.launch")]
    DistributedLaunch(Box<torchrun::modules::LaunchArgs>),
    /// Use in place of `python -m torch.distributed.run`
    #[command(name = "torch.distributed.run")]
    DistributedRun(Box<torchrun::Args>),
    /// Run a command as one rank: in a debugger, or under mpirun or srun
    Exec(exec::Args),
    /// List the jobs, and show whether they are running or how they ended
    Status(status::Args),
    /// Print, follow or collect the logs of a job, from all its servers
    Logs(logs::Args),
    /// Show which line of code each rank of a running job is at
    Stacks(stacks::Args),
    /// Read the logs of a failed job, and show which rank caused the failure
    Diagnose(diagnose::Args),
    /// Wait until a job ends, and exit with the exit code of the job
    Wait(wait::Args),
    /// Stop a job, and wait until all its processes have ended
    Stop(stop::Args),
    /// Restart one role of a job, while the rest of the job keeps running
    Restart(restart::Args),
    /// Take control of a detached job again after its coordinator has died
    Resume(resume::Args),
    /// Explain an error code, a kind of fault, a check or a rule, and show the fix
    Explain(explain::Args),
    /// Print the JSON Schema of a rank table, or of the events of a job
    Schema(schema::Args),
    /// Print a script that completes commands and flags in your shell
    Completions(completions::Args),
    /// Write the man pages
    Man(completions::ManArgs),
    /// What a rank runs when `launch` is given no command
    #[command(name = crate::job::prepare::BUILT_IN_CHECK, hide = true)]
    RankCheck,
    /// What --ssh runs on each server
    #[command(name = crate::remote::AGENT, hide = true)]
    Agent,
}

impl Command {
    pub fn run(self, context: &Context) -> Status {
        match self {
            Self::Gen(args) => generate::run(&args, context),
            Self::Validate(args) => validate::run(&args, context),
            Self::Show(args) => show::run(&args, context),
            Self::Diff(args) => diff::run(&args),
            Self::Merge(args) => merge::run(&args),
            Self::Convert(args) => convert::run(args, context),
            Self::Doctor(args) => doctor::run(&args, context),
            Self::Devices(args) => devices::run(&args, context),
            Self::Env(args) => env::run(&args, context),
            Self::Launch(args) => launch::run(&args, context),
            Self::Torchrun(args) => torchrun::run(&args, context),
            Self::DistributedRun(args) => torchrun::modules::run(&args, context),
            Self::DistributedLaunch(args) => torchrun::modules::run_launch(&args, context),
            Self::Msrun(args) => msrun::run(&args, context),
            Self::Exec(args) => exec::run(&args, context),
            Self::Status(args) => status::run(&args, context),
            Self::Logs(args) => logs::run(&args, context),
            Self::Stacks(args) => stacks::run(&args, context),
            Self::Diagnose(args) => diagnose::run(&args, context),
            Self::Wait(args) => wait::run(&args, context),
            Self::Stop(args) => stop::run(&args, context),
            Self::Restart(args) => restart::run(&args, context),
            Self::Resume(args) => resume::run(&args, context),
            Self::Explain(args) => explain::run(&args),
            Self::Schema(args) => schema::run(&args),
            Self::Completions(args) => completions::run(&args),
            Self::Man(args) => completions::run_man(&args),
            Self::RankCheck => rank_check::run(context),
            Self::Agent => {
                Ok(crate::serve_as_agent(context.process_env.machine.clone()).map(|()| 0)?)
            }
        }
    }
}
