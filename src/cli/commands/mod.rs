//! One file per command.

mod completions;
mod convert;
mod devices;
mod diagnose;
mod diff;
mod doctor;
mod env;
mod exec;
mod explain;
mod generate;
mod launch;
mod logs;
mod merge;
mod msrun;
mod rank_check;
mod restart;
mod resume;
mod schema;
mod show;
mod stacks;
mod status;
mod stop;
mod torchrun;
mod validate;
mod wait;

use clap::Subcommand;

pub(super) use self::torchrun::modules::refuse_python_form;
use super::Status;
use super::context::Context;

#[derive(Subcommand)]
// Building the flags of every command would be a tenth of a launch's time, so that is deferred. The
// flags are then added after the summary, and a doc comment on their struct would replace it.
#[command(defer = true)]
pub(super) enum Command {
    /// Make a rank table, from real machines, an address plan or a spreadsheet
    #[command(after_help = generate::EXAMPLES)]
    Gen(generate::Args),
    /// Check tables as HCCL would, and show every fault with its cure
    #[command(after_help = validate::EXAMPLES)]
    Validate(validate::Args),
    /// Draw the cluster, with its faults marked
    #[command(after_help = show::EXAMPLES)]
    Show(show::Args),
    /// Show what changed between two tables
    #[command(after_help = diff::EXAMPLES)]
    Diff(diff::Args),
    /// Join tables, and number their ranks anew
    #[command(after_help = merge::EXAMPLES)]
    Merge(merge::Args),
    /// Change a table's form, or cut it down to some servers or devices
    #[command(after_help = convert::EXAMPLES)]
    Convert(convert::Args),
    /// Check this machine, or every server, for what would make a job fail
    #[command(after_help = doctor::EXAMPLES)]
    Doctor(doctor::Args),
    /// Show each device, whether it is free, and who has it
    #[command(after_help = devices::EXAMPLES)]
    Devices(devices::Args),
    /// Print each rank's environment
    #[command(after_help = env::EXAMPLES)]
    Env(env::Args),
    /// Run one process per device, and leave none behind
    #[command(after_help = launch::EXAMPLES)]
    Launch(launch::Args),
    /// Launch with torchrun's own command line
    #[command(after_help = torchrun::EXAMPLES)]
    Torchrun(Box<torchrun::Args>),
    /// Launch with msrun's own command line
    #[command(after_help = msrun::EXAMPLES)]
    Msrun(msrun::Args),
    /// Launch with this module's own command line
    #[command(name = "torch.distributed.launch", after_help = torchrun::modules::LAUNCH_EXAMPLES)]
    DistributedLaunch(Box<torchrun::modules::LaunchArgs>),
    /// The same as `torchrun`
    #[command(name = "torch.distributed.run", after_help = torchrun::modules::RUN_EXAMPLES)]
    DistributedRun(Box<torchrun::Args>),
    /// Become one rank: for a debugger, or under mpirun or srun
    #[command(after_help = exec::EXAMPLES)]
    Exec(exec::Args),
    /// List jobs, their ranks, and how finished ones ended
    #[command(after_help = status::EXAMPLES)]
    Status(status::Args),
    /// Print, follow or collect a job's logs, wherever they lie
    #[command(after_help = logs::EXAMPLES)]
    Logs(logs::Args),
    /// Show where every rank of a running job is, the suspects first
    #[command(after_help = stacks::EXAMPLES)]
    Stacks(stacks::Args),
    /// Name the rank that made a job fail, from its logs
    #[command(after_help = diagnose::EXAMPLES)]
    Diagnose(diagnose::Args),
    /// Wait until a job ends, and exit with its status
    #[command(after_help = wait::EXAMPLES)]
    Wait(wait::Args),
    /// End a job, and wait until it is gone
    #[command(after_help = stop::EXAMPLES)]
    Stop(stop::Args),
    /// Restart instances of a role while the others serve on, and take up a changed job file
    #[command(after_help = restart::EXAMPLES)]
    Restart(restart::Args),
    /// Start a new coordinator for a detached job that is lost
    #[command(after_help = resume::EXAMPLES)]
    Resume(resume::Args),
    /// Explain a rule, a check, a kind of fault or an error code, with its cure
    #[command(after_help = explain::EXAMPLES)]
    Explain(explain::Args),
    /// Print the JSON Schema of a table, or of a job's events
    #[command(after_help = schema::EXAMPLES)]
    Schema(schema::Args),
    /// Print a shell's completion script
    #[command(after_help = completions::EXAMPLES)]
    Completions(completions::Args),
    /// Write the man pages
    #[command(after_help = completions::MAN_EXAMPLES)]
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
