//! Runs a command on every server of `rank_table.json`, with no `ranktable` installed anywhere.
//! This program also runs as the agent on each server, so it must have the same path everywhere.
//!
//! Run it with `cargo run --example own_agent -- python3 main.py`.

use std::env;
use std::error::Error;
use std::ffi::OsString;
use std::process::ExitCode;

use ranktable::{Job, JobSpec, Machine};

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let arguments: Vec<OsString> = env::args_os().skip(1).collect();
    // The agent must start first, while the process has only one thread.
    if arguments.first().is_some_and(|first| first == "agent") {
        let mut machine = Machine::default();
        if let Some(root) = env::var_os("RANKTABLE_HOST_ROOT") {
            machine.root = root.into();
        }
        ranktable::serve_as_agent(machine)?;
        return Ok(ExitCode::SUCCESS);
    }

    let program = env::current_exe()?;
    let mut spec = JobSpec::default();
    spec.command = arguments;
    spec.ssh = true;
    // The remote command is text for a shell, so the path is quoted.
    spec.remote_command = format!("'{}'", program.to_string_lossy().replace('\'', r"'\''"));
    spec.binary = Some(program);
    let outcome = Job::start(&spec)?.wait();
    println!("{}", outcome.cause);
    Ok(outcome.exit_status.into())
}
