//! One file per command.

mod diff;
mod env;
mod explain;
mod generate;
mod launch;
mod rank_check;
mod schema;
mod validate;

use clap::Subcommand;

use super::Status;
use super::context::Context;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Make a rank table
    #[command(after_help = generate::EXAMPLES)]
    Gen(generate::Args),
    /// Check tables as HCCL would, and show every fault with its cure
    #[command(after_help = validate::EXAMPLES)]
    Validate(validate::Args),
    /// Show what changed between two tables
    #[command(after_help = diff::EXAMPLES)]
    Diff(diff::Args),
    /// Print each rank's environment
    #[command(after_help = env::EXAMPLES)]
    Env(env::Args),
    /// Run one process per device of this server, and leave none behind
    #[command(after_help = launch::EXAMPLES)]
    Launch(launch::Args),
    /// Explain a rule, a check or an HCCL error code, with its cure
    #[command(after_help = explain::EXAMPLES)]
    Explain(explain::Args),
    /// Print the JSON Schema of a table
    #[command(after_help = schema::EXAMPLES)]
    Schema(schema::Args),
    /// What a rank runs when `launch` is given no command
    #[command(name = rank_check::NAME, hide = true)]
    RankCheck,
}

impl Command {
    pub fn run(self, context: &Context) -> Status {
        match self {
            Self::Gen(args) => generate::run(args, context),
            Self::Validate(args) => validate::run(&args, context),
            Self::Diff(args) => diff::run(&args),
            Self::Env(args) => env::run(&args, context),
            Self::Launch(args) => launch::run(args, context),
            Self::Explain(args) => explain::run(&args),
            Self::Schema(args) => schema::run(&args),
            Self::RankCheck => rank_check::run(context),
        }
    }
}
