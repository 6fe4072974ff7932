//! What sets each command apart outside its own file: its place in the help, its status for a
//! refusal, and its use of the job file.

/// The status of a command that could not do its job.
pub(super) const FAILED: u8 = 2;
/// The same for a command that runs or awaits a job. Any other status could be taken for a rank's.
pub(super) const REFUSED: u8 = 125;

const MAIN: &str = "Commands";
pub(super) const MODULES: &str = "In place of `python -m`";
const LAUNCHED: &str = "For a job that has been launched";
const TABLES: &str = "More for tables";
const ONE_RANK: &str = "For one rank";
const REFERENCE: &str = "Reference";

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
    pub refusal_status: u8,
    pub job_file: JobFileUse,
}

const fn row(
    name: &'static str,
    heading: &'static str,
    refusal_status: u8,
    job_file: JobFileUse,
) -> CommandTraits {
    CommandTraits { name, heading, refusal_status, job_file }
}

/// Every command that is not hidden, in the order of the help.
pub(super) const COMMANDS: &[CommandTraits] = &[
    row("launch", MAIN, REFUSED, JobFileUse::Whole),
    row("torchrun", MAIN, REFUSED, JobFileUse::FlagsOnly),
    row("msrun", MAIN, REFUSED, JobFileUse::FlagsOnly),
    row("devices", MAIN, FAILED, JobFileUse::None),
    row("doctor", MAIN, FAILED, JobFileUse::None),
    row("diagnose", MAIN, FAILED, JobFileUse::SshOnly),
    row("gen", MAIN, FAILED, JobFileUse::None),
    row("validate", MAIN, FAILED, JobFileUse::None),
    row("torch.distributed.launch", MODULES, REFUSED, JobFileUse::FlagsOnly),
    row("torch.distributed.run", MODULES, REFUSED, JobFileUse::FlagsOnly),
    row("status", LAUNCHED, FAILED, JobFileUse::SshOnly),
    row("logs", LAUNCHED, FAILED, JobFileUse::SshOnly),
    row("stacks", LAUNCHED, FAILED, JobFileUse::SshOnly),
    row("wait", LAUNCHED, REFUSED, JobFileUse::SshOnly),
    row("stop", LAUNCHED, FAILED, JobFileUse::SshOnly),
    row("restart", LAUNCHED, FAILED, JobFileUse::None),
    row("resume", LAUNCHED, REFUSED, JobFileUse::None),
    row("show", TABLES, FAILED, JobFileUse::None),
    row("diff", TABLES, FAILED, JobFileUse::None),
    row("merge", TABLES, FAILED, JobFileUse::None),
    row("convert", TABLES, FAILED, JobFileUse::None),
    row("env", ONE_RANK, FAILED, JobFileUse::Whole),
    row("exec", ONE_RANK, REFUSED, JobFileUse::Whole),
    row("explain", REFERENCE, FAILED, JobFileUse::None),
    row("schema", REFERENCE, FAILED, JobFileUse::None),
    row("completions", REFERENCE, FAILED, JobFileUse::None),
    row("man", REFERENCE, FAILED, JobFileUse::None),
];

pub(super) fn find(name: &str) -> Option<&'static CommandTraits> {
    COMMANDS.iter().find(|command| command.name == name)
}
