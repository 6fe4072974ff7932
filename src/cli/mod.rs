//! The command line: the only place that parses flags, prints or exits.

mod allocator;
mod commands;
mod context;
mod flags;
mod help;
mod input;
mod job;
mod output;
mod product;
mod remote;
mod render;
mod runs;

use std::ffi::OsString;
use std::io::Write;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::SystemTime;

pub use allocator::Allocator;
use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, ValueHint};
use commands::Command;
use context::Context;

use crate::Machine;
use crate::spec::{ProcessEnv, checked_root};
use crate::sys::stop_with_input;

const TRACE_VARIABLE: &str = "RANKTABLE_LOG";
/// They refuse with 125, since any other status could be taken for a rank's.
const JOB_COMMANDS: [&str; 5] = ["launch", "torchrun", "msrun", "exec", "wait"];
const EXAMPLES: &str = "\
Examples:
  # Put one word before the command that you have
  ranktable torchrun --nproc_per_node 8 train.py
  # Write an example table
  ranktable gen --servers 2 --devices 8
  # Check it as HCCL would
  ranktable validate
  # Run ranks 8 to 15
  ranktable launch --server-index 1 -- python3 main.py

Exit status: 0 fine, 1 a finding, 2 the command could not do its job. Commands that run or await a job return that of the first \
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
    /// For the Python package: end when standard input, a pipe, gets a byte or is closed
    #[arg(long, hide = true)]
    lifeline: bool,
}

/// Why a command could not do its job.
struct CliError {
    /// Empty if all has been said.
    message: String,
    /// `None` for the command's usual status.
    status: Option<u8>,
}

impl<T: std::fmt::Display> From<T> for CliError {
    fn from(error: T) -> Self {
        Self { message: error.to_string(), status: None }
    }
}

/// A command's exit status, if it did its job.
type Status = Result<u8, CliError>;

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    start_tracing();
    let arguments: Vec<OsString> = std::env::args_os().collect();
    let definition = help::with_groups(Cli::command());
    let word = arguments.iter().skip(1).find(|word| definition.find_subcommand(word).is_some());
    let refused =
        if word.is_some_and(|word| JOB_COMMANDS.iter().any(|name| word == name)) { 125 } else { 2 };
    ExitCode::from(run(definition, arguments, refused).unwrap_or_else(|refusal| {
        if !refusal.message.is_empty() {
            output::error(refusal.message);
        }
        refusal.status.unwrap_or(refused)
    }))
}

fn run(mut definition: clap::Command, mut arguments: Vec<OsString>, refused: u8) -> Status {
    let mut parsed = definition.try_get_matches_from_mut(&arguments);
    let (mut job_file, mut roles) = (None, Vec::new());
    if let Ok(matches) = &parsed
        && let Some(merged) = job::file::merge(&definition, matches, &arguments)?
    {
        (job_file, arguments, roles) = (Some(merged.path), merged.arguments, merged.roles);
        parsed = definition.try_get_matches_from_mut(&arguments);
    }
    let (cli, named_root) = match parsed.and_then(interpret) {
        Ok(interpreted) => interpreted,
        Err(error) => {
            let _ = error.print();
            return Ok(if error.use_stderr() { refused } else { 0 });
        }
    };
    if cli.lifeline {
        stop_with_input(std::io::stdin().as_fd())?;
    }
    let root = checked_root(cli.host_root.unwrap_or_else(|| "/".into()))?;
    let process_env = ProcessEnv::of_process(Machine {
        root,
        tool_timeout: cli.tool_timeout,
        ..Machine::default()
    });
    log::debug!(
        "ranktable {}, host root {:?}",
        env!("CARGO_PKG_VERSION"),
        process_env.machine.root
    );
    let ends_in_separator = arguments.last().is_some_and(|last| last == "--");
    cli.command.run(&Context { process_env, named_root, ends_in_separator, job_file, roles })
}

/// Also returns the host root, if it is a flag's and not the variable's.
fn interpret(mut matches: ArgMatches) -> Result<(Cli, Option<PathBuf>), clap::Error> {
    let is_named = matches.value_source("host_root") == Some(ValueSource::CommandLine);
    let cli = Cli::from_arg_matches_mut(&mut matches)?;
    let named_root = if is_named { cli.host_root.clone() } else { None };
    Ok((cli, named_root))
}

/// `RANKTABLE_LOG=debug` traces what the tool itself does, on standard error.
fn start_tracing() {
    if std::env::var_os(TRACE_VARIABLE).is_none() {
        return;
    }
    let mut tracer = env_logger::Builder::from_env(TRACE_VARIABLE);
    tracer.format(|line, record| {
        let time = humantime::format_rfc3339_micros(SystemTime::now());
        writeln!(
            line,
            "debug: {time} pid {} {}: {}",
            std::process::id(),
            record.target(),
            record.args()
        )
    });
    let _ = tracer.try_init();
}
