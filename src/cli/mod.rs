//! The command line: the only place that parses flags, reads the process environment, prints or
//! exits.

mod commands;
mod context;
mod flags;
mod input;
mod job;
mod output;
mod product;
mod remote;
mod render;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, ValueHint};
use commands::Command;
use context::Context;

const EXAMPLES: &str = "\
Examples:
  # Write an example table
  ranktable gen --servers 2 --devices 8
  # Check it as HCCL would
  ranktable validate
  # Run ranks 8 to 15
  ranktable launch --server-index 1 -- python3 main.py

Exit status: 0 fine, 1 a finding, 2 the command could not do its job. `launch` and `exec` return that of the first \
process that failed, or 125 for their own refusals.";

/// Make, check and compare Ascend rank tables, and run one process per NPU
#[derive(Parser)]
#[command(name = "ranktable", version, after_help = EXAMPLES, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Where /dev, /etc, /sys, /run and the driver are looked for
    #[arg(
        long,
        global = true,
        env = "RANKTABLE_HOST_ROOT",
        hide_env_values = true,
        value_name = "DIR"
    )]
    #[arg(value_hint = ValueHint::DirPath, help_heading = "This machine")]
    host_root: Option<PathBuf>,
    /// How long a call of hccn_tool or npu-smi may take
    #[arg(long, global = true, value_name = "SECONDS", default_value = "10", value_parser = flags::seconds)]
    #[arg(help_heading = "This machine")]
    tool_timeout: std::time::Duration,
}

/// Why a command could not do its job.
struct Refusal {
    /// Empty if all has been said.
    message: String,
    /// `None` for the command's usual status.
    status: Option<u8>,
}

impl<T: std::fmt::Display> From<T> for Refusal {
    fn from(error: T) -> Self {
        Self { message: error.to_string(), status: None }
    }
}

impl Refusal {
    fn of_launch(error: crate::LaunchError) -> Self {
        Self { message: error.to_string(), status: Some(error.status()) }
    }
}

/// A command's exit status, if it did its job.
type Status = Result<u8, Refusal>;

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    let definition = Cli::command();
    // Any other status of these two could be taken for a rank's.
    let word = arguments.iter().skip(1).find(|word| definition.find_subcommand(word).is_some());
    let refused = if word.is_some_and(|word| word == "launch" || word == "exec") { 125 } else { 2 };
    ExitCode::from(run(definition, arguments, refused).unwrap_or_else(|refusal| {
        if !refusal.message.is_empty() {
            output::error(refusal.message);
        }
        refusal.status.unwrap_or(refused)
    }))
}

fn run(mut definition: clap::Command, mut arguments: Vec<OsString>, refused: u8) -> Status {
    let mut parsed = definition.try_get_matches_from_mut(&arguments);
    let mut job_file = None;
    if let Ok(matches) = &parsed
        && let Some((path, merged)) = job::file::merge(&definition, matches, &arguments)?
    {
        (job_file, arguments) = (Some(path), merged);
        parsed = definition.try_get_matches_from_mut(&arguments);
    }
    match parsed.and_then(|mut matches| Cli::from_arg_matches_mut(&mut matches)) {
        Ok(cli) => {
            cli.command.run(&Context::new(cli.host_root, cli.tool_timeout, arguments, job_file)?)
        }
        Err(error) => {
            let _ = error.print();
            Ok(if error.use_stderr() { refused } else { 0 })
        }
    }
}
