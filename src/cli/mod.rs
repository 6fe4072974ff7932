//! The command line: the only place that parses flags, prints or exits.

mod allocator;
mod command_traits;
mod commands;
mod console;
mod context;
mod error;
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
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, ValueHint};
use commands::Command;
use commands::torchrun::modules::refuse_python_form;
use context::Context;
use error::CliError;
use flags::Seconds;
use output::Palette;

use crate::spec::{ProcessEnv, checked_root};
use crate::sys::{hide_values, stop_with_input};
use crate::{Machine, Refusal};

const TRACE_VARIABLE: &str = "RANKTABLE_LOG";
/// clap's errors for `ranktable` alone. The second comes when `RANKTABLE_HOST_ROOT` is set.
const NO_COMMAND: [ErrorKind; 2] =
    [ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand, ErrorKind::MissingSubcommand];

/// Run jobs on Ascend NPUs, find out why they fail, and make and check their rank tables
#[derive(Parser)]
#[command(name = "ranktable", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Look for /dev, /etc, /sys, /run and the driver in this folder [default: /]
    ///
    /// Use this flag in a container that has the server's file system mounted in a folder.
    #[arg(
        long,
        global = true,
        env = "RANKTABLE_HOST_ROOT",
        hide_env_values = true,
        value_name = "DIR"
    )]
    #[arg(value_hint = ValueHint::DirPath, help_heading = help::GENERAL)]
    host_root: Option<PathBuf>,
    /// The time limit for one call of hccn_tool or npu-smi
    #[arg(long, global = true, value_name = "SECONDS", default_value_t = Seconds(Machine::default().tool_timeout))]
    #[arg(help_heading = help::GENERAL)]
    tool_timeout: Seconds,
    /// For the Python package: end when standard input, a pipe, gets a byte or is closed
    #[arg(long, hide = true)]
    lifeline: bool,
    /// For the Python package: report a refusal as JSON, also for a command with no `--format`
    #[arg(long, hide = true)]
    json_refusal: bool,
}

/// A command's exit code, if the command could do its work.
type Status = Result<u8, CliError>;

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    start_tracing();
    crate::remote::note_program_is_agent();
    let arguments: Vec<OsString> = std::env::args_os().collect();
    let mut definition = Cli::command();
    let command = arguments.iter().skip(1).find_map(|word| command_traits::find(word.to_str()?));
    let refusal_status = command.map_or(command_traits::FAILED, |command| command.refusal_status);
    let parsed = definition.try_get_matches_from_mut(&arguments);
    if let Some((_, given)) = parsed.as_ref().ok().and_then(ArgMatches::subcommand)
        && let Ok(Some(assignments)) = given.try_get_raw("env")
    {
        // A value of `-e` may be a secret, and every fork has a copy of the command line.
        hide_values(&assignments.collect::<Vec<_>>());
    }
    let is_json = asks_for_json(parsed.as_ref().ok(), &arguments);
    let outcome = match parsed {
        Ok(matches) => run(definition, matches, arguments),
        Err(error) if error.kind() == ErrorKind::DisplayHelp => {
            let text = help::text(definition, &arguments, Palette::stdout());
            output::print(text).map(|()| 0).map_err(Failure::Command)
        }
        Err(error) if NO_COMMAND.contains(&error.kind()) => {
            output::say_raw(&help::text(definition, &arguments, Palette::stderr()));
            Ok(command_traits::FAILED)
        }
        Err(error) => {
            Err(refuse_python_form(&arguments).map_or(Failure::Usage(error), Failure::Command))
        }
    };
    let refusal = match outcome {
        Ok(status) => return ExitCode::from(status),
        Err(Failure::Command(error)) => error.print(refusal_status),
        Err(Failure::Usage(error)) => {
            let _ = error.print();
            // clap returns the version as an error too.
            if !error.use_stderr() {
                return ExitCode::SUCCESS;
            }
            Refusal { exit_status: refusal_status, ..flags::usage_refusal(&error) }
        }
    };
    if is_json {
        output::say_raw(&error::json_line(&refusal));
    }
    ExitCode::from(refusal.exit_status)
}

/// Why the command line did not run to its end.
enum Failure {
    Usage(clap::Error),
    Command(CliError),
}

/// Whether a refusal is wanted as JSON. If clap has refused the command line, its words are searched.
fn asks_for_json(matches: Option<&ArgMatches>, arguments: &[OsString]) -> bool {
    if arguments.get(1).is_some_and(|word| word == "--json-refusal") {
        return true;
    }
    if let Some((_, given)) = matches.and_then(ArgMatches::subcommand) {
        let mut formats = given.try_get_raw("format").ok().flatten().into_iter().flatten();
        return formats.any(|format| format == "json");
    }
    let flags = arguments.split(|word| word == "--").next().unwrap_or_default();
    flags.iter().any(|word| word == "--format=json")
        || flags.windows(2).any(|pair| pair == ["--format", "json"])
}

fn run(
    mut definition: clap::Command,
    mut matches: ArgMatches,
    mut arguments: Vec<OsString>,
) -> Result<u8, Failure> {
    let mut job_file = None;
    let mut roles = Vec::new();
    let mut job_file_origin = None;
    let merged = job::file::merge(&definition, &matches, &arguments);
    if let Some(merged) = merged.map_err(CliError::of_job).map_err(Failure::Command)? {
        job_file = Some(merged.path);
        roles = merged.roles;
        job_file_origin = merged.origin;
        arguments = merged.arguments;
        matches = definition.try_get_matches_from_mut(&arguments).map_err(Failure::Usage)?;
    }
    let is_root_named = matches.value_source("host_root") == Some(ValueSource::CommandLine);
    let cli = Cli::from_arg_matches_mut(&mut matches).map_err(Failure::Usage)?;
    let context = Context {
        process_env: set_up_process(&cli).map_err(Failure::Command)?,
        named_root: if is_root_named { cli.host_root } else { None },
        ends_in_separator: arguments.last().is_some_and(|last| last == "--"),
        job_file,
        roles,
        job_file_origin,
    };
    cli.command.run(&context).map_err(Failure::Command)
}

/// Acts on the flags that every command has.
fn set_up_process(cli: &Cli) -> Result<ProcessEnv, CliError> {
    if cli.lifeline {
        stop_with_input(std::io::stdin().as_fd())?;
    }
    let root = checked_root(cli.host_root.clone().unwrap_or_else(|| "/".into()))
        .map_err(CliError::of_job)?;
    log::debug!("ranktable {}, host root {root:?}", env!("CARGO_PKG_VERSION"));
    let tool_timeout = cli.tool_timeout.0;
    Ok(ProcessEnv::of_process(Machine { root, tool_timeout, ..Machine::default() }))
}

/// `RANKTABLE_LOG=debug` traces what the tool itself does, on standard error.
fn start_tracing() {
    if std::env::var_os(TRACE_VARIABLE).is_none() {
        return;
    }
    let mut tracer = env_logger::Builder::from_env(TRACE_VARIABLE);
    tracer.format(|line, record| {
        let time = humantime::format_rfc3339_micros(SystemTime::now());
        let pid = std::process::id();
        writeln!(line, "debug: {time} pid {pid} {}: {}", record.target(), record.args())
    });
    let _ = tracer.try_init();
}
