//! What sets each command apart outside its own file: its help, its exit code for a refusal, and
//! its use of the job file.

use super::commands::torchrun::modules;
use super::commands::{
    completions, convert, devices, diagnose, diff, doctor, env, exec, explain, generate, launch,
    logs, merge, msrun, restart, resume, schema, show, stacks, status, stop, torchrun, validate,
    wait,
};
use super::help::Help;

/// The exit code of a command that could not do its work.
pub(super) const FAILED: u8 = 2;
/// Replaces `FAILED` in a command that runs or waits for a job, where 2 could be a rank's exit code.
pub(super) const REFUSED: u8 = 125;

const SERVERS: &str = "See and check the servers";
const RUN: &str = "Run a job";
const MANAGE: &str = "Look after a job";
const FAILURES: &str = "Find out why a job failed or hangs";
const TABLES: &str = "Make and check rank tables";
const SHELL: &str = "Set up your shell";

/// Which job file a command reads, and which of its keys.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum JobFileUse {
    None,
    /// Every key, of `--job` or else of the default file.
    Whole,
    /// Only a file that `--job` names, and no roles or command.
    FlagsOnly,
    /// The keys of the default file that say how servers are reached, if the command asks servers.
    SshOnly,
}

pub(super) struct CommandTraits {
    pub name: &'static str,
    pub heading: &'static str,
    pub help: &'static Help,
    pub refusal_status: u8,
    pub job_file: JobFileUse,
}

const fn row(
    name: &'static str,
    heading: &'static str,
    help: &'static Help,
    refusal_status: u8,
    job_file: JobFileUse,
) -> CommandTraits {
    CommandTraits { name, heading, help, refusal_status, job_file }
}

/// Every command that is not hidden, in the order of the help.
pub(super) const COMMANDS: &[CommandTraits] = &[
    row("devices", SERVERS, &devices::HELP, FAILED, JobFileUse::None),
    row("doctor", SERVERS, &doctor::HELP, FAILED, JobFileUse::None),
    row("launch", RUN, &launch::HELP, REFUSED, JobFileUse::Whole),
    row("torchrun", RUN, &torchrun::HELP, REFUSED, JobFileUse::FlagsOnly),
    row("msrun", RUN, &msrun::HELP, REFUSED, JobFileUse::FlagsOnly),
    row("env", RUN, &env::HELP, FAILED, JobFileUse::Whole),
    row("exec", RUN, &exec::HELP, REFUSED, JobFileUse::Whole),
    row("torch.distributed.launch", RUN, &modules::LAUNCH_HELP, REFUSED, JobFileUse::FlagsOnly),
    row("torch.distributed.run", RUN, &modules::RUN_HELP, REFUSED, JobFileUse::FlagsOnly),
    row("status", MANAGE, &status::HELP, FAILED, JobFileUse::SshOnly),
    row("logs", MANAGE, &logs::HELP, FAILED, JobFileUse::SshOnly),
    row("wait", MANAGE, &wait::HELP, REFUSED, JobFileUse::SshOnly),
    row("stop", MANAGE, &stop::HELP, FAILED, JobFileUse::SshOnly),
    row("restart", MANAGE, &restart::HELP, FAILED, JobFileUse::None),
    row("resume", MANAGE, &resume::HELP, REFUSED, JobFileUse::None),
    row("diagnose", FAILURES, &diagnose::HELP, FAILED, JobFileUse::SshOnly),
    row("stacks", FAILURES, &stacks::HELP, FAILED, JobFileUse::SshOnly),
    row("explain", FAILURES, &explain::HELP, FAILED, JobFileUse::None),
    row("gen", TABLES, &generate::HELP, FAILED, JobFileUse::None),
    row("validate", TABLES, &validate::HELP, FAILED, JobFileUse::None),
    row("show", TABLES, &show::HELP, FAILED, JobFileUse::None),
    row("diff", TABLES, &diff::HELP, FAILED, JobFileUse::None),
    row("merge", TABLES, &merge::HELP, FAILED, JobFileUse::None),
    row("convert", TABLES, &convert::HELP, FAILED, JobFileUse::None),
    row("schema", TABLES, &schema::HELP, FAILED, JobFileUse::None),
    row("completions", SHELL, &completions::HELP, FAILED, JobFileUse::None),
    row("man", SHELL, &completions::MAN_HELP, FAILED, JobFileUse::None),
];

pub(super) fn find(name: &str) -> Option<&'static CommandTraits> {
    COMMANDS.iter().find(|command| command.name == name)
}
