//! Turns the definition of the flags into `-h`, `--help` and the man pages.
//!
//! Every command builds that definition when it starts. So the definition has no examples or
//! descriptions. They are added here, and only when help is asked for.

use std::ffi::OsString;
use std::fmt::Write;

use clap::builder::StyledStr;
use clap::{Arg, Command};

use super::command_traits::{self, COMMANDS};
use super::output::{BOLD, Palette};

pub(super) const JOB: &str = "The job";
pub(super) const DEVICES: &str = "Devices and CPUs";
pub(super) const SERVERS: &str = "Other servers, through ssh";
pub(super) const TABLE: &str = "The rank table and this server";
pub(super) const NO_TABLE: &str = "Several servers without a rank table";
pub(super) const ENVIRONMENT: &str = "Environment variables and folders";
pub(super) const LOGS: &str = "Logs and output";
pub(super) const RESTARTS: &str = "Restarts and time limits";
pub(super) const ENDING: &str = "Ending the job";
pub(super) const CHECKS: &str = "Checks before the start";
pub(super) const GENERAL: &str = "Flags that every command has";
/// The order of the groups of flags that commands share. A command's own groups come first.
const HEADINGS: [&str; 11] =
    [JOB, DEVICES, SERVERS, TABLE, NO_TABLE, ENVIRONMENT, LOGS, RESTARTS, ENDING, CHECKS, GENERAL];

/// The width of the column of command names. A longer name moves only its own summary.
const NAME_WIDTH: usize = 11;

const FIRST_STEPS: &str = "\
New to ranktable? Start with docs/walk-through.md in the manual. It needs no NPU.
Run `ranktable COMMAND -h` for examples, and `ranktable COMMAND --help` for all flags.";

const MAIN_EXAMPLES: &str = "\
# Put `ranktable` before the torchrun command that you already have
ranktable torchrun --nproc_per_node 8 train.py
# Write an example rank table, rank_table.json
ranktable gen --servers 2 --devices 8
# Check the table as HCCL would
ranktable validate
# Run ranks 8 to 15, which are on the second server of the table
ranktable launch --server-index 1 -- python3 main.py";

const MAIN_EXIT_CODES: &str = "\
0  Success
1  The command found a problem, such as an invalid table or a failed check
2  The command could not do its work
A command that runs a job or waits for a job has other exit codes. See `ranktable launch --help`.";

/// The help of one command, apart from the texts of its flags. Its `-h` must fit in 45 lines.
pub(super) struct Help {
    /// What the command does. It follows the summary in both `-h` and `--help`.
    pub description: &'static str,
    /// More paragraphs, for `--help` only.
    pub details: &'static [&'static str],
    /// The flags that `-h` shows, in order, with spaces between them.
    pub common_flags: &'static str,
    /// A line of comment and a command line for each example. `-h` shows the first two examples.
    pub examples: &'static str,
    pub exit_codes: &'static str,
    /// A page in `docs/`.
    pub manual: &'static str,
}

/// The help that a command line asks for. `cli` has parsed that command line.
pub(super) fn text(cli: Command, arguments: &[OsString], palette: Palette) -> String {
    let mut words = arguments.iter().skip(1).filter_map(|word| word.to_str());
    let request = words.clone().find(|word| ["-h", "--help", "help"].contains(word));
    let is_long = request.is_some_and(|word| word != "-h");
    let text: StyledStr = match words.find_map(command_traits::find) {
        Some(traits) => {
            let command = cli.find_subcommand(traits.name).cloned().unwrap_or_default();
            let mut command = command.bin_name(format!("ranktable {}", traits.name));
            // clap adds the flags of a command only when the command is built.
            command.build();
            if is_long {
                long(command, traits.help).render_long_help()
            } else {
                short(command, traits.help).render_help()
            }
        }
        None if is_long => long_overview(cli).render_long_help(),
        None => overview(cli, "").render_help(),
    };
    if palette.is_coloured { text.ansi().to_string() } else { text.to_string() }
}

/// The definition with the long help of every command.
pub(super) fn for_man_pages(cli: Command) -> Command {
    let mut cli = cli.disable_help_subcommand(true);
    cli.build();
    long_overview(cli).mut_subcommands(|command| match command_traits::find(command.get_name()) {
        Some(traits) => long(command, traits.help),
        None => command,
    })
}

/// Lists the commands by task. clap has headings only for flags, so this needs a template.
fn overview(cli: Command, rest_of_template: &str) -> Command {
    let header = *cli.get_styles().get_header();
    let mut template = "{about}\n{usage-heading} {usage}\n".to_owned();
    for group in COMMANDS.chunk_by(|one, next| one.heading == next.heading) {
        let _ = writeln!(template, "\n{header}{}:{header:#}", group[0].heading);
        for command in group.iter().filter_map(|command| cli.find_subcommand(command.name)) {
            let name = command.get_name();
            let _ = writeln!(template, "  {BOLD}{name:NAME_WIDTH$}{BOLD:#}  {}", summary(command));
        }
    }
    cli.help_template(format!("{template}\n{FIRST_STEPS}{rest_of_template}"))
}

fn long_overview(cli: Command) -> Command {
    let header = *cli.get_styles().get_header();
    let end = examples_and_exit_codes(&cli, MAIN_EXAMPLES, MAIN_EXIT_CODES);
    overview(cli, &format!("\n\n{header}Options:{header:#}\n{{options}}{{after-help}}"))
        .after_long_help(end)
}

/// `-h`: the common flags in one list, and two examples.
fn short(command: Command, help: &Help) -> Command {
    let about = format!("{}.\n{}", summary(&command), help.description);
    let end = format!(
        "{}\nRun `ranktable {} --help` for all flags and the exit codes.\nThe manual has more: docs/{}",
        section(&command, "Examples", help.examples.lines().take(4)),
        command.get_name(),
        help.manual
    );
    command.about(about).after_help(end).mut_args(|arg| {
        let Some(name) = arg.get_long() else { return arg };
        match help.common_flags.split(' ').position(|common| common == name) {
            Some(position) => arg.help_heading(None).display_order(position).hide_env(true),
            None => arg.hide_short_help(true),
        }
    })
}

/// `--help` and the man page: all flags in groups, all examples, and the exit codes.
fn long(command: Command, help: &Help) -> Command {
    let mut about = format!("{}.\n{}", summary(&command), help.description);
    for paragraph in help.details {
        let _ = write!(about, "\n\n{paragraph}");
    }
    let end = examples_and_exit_codes(&command, help.examples, help.exit_codes);
    let command = command.mut_arg("help", |arg| {
        arg.long_help("Print this help. -h prints a short help").help_heading(GENERAL)
    });
    // clap prints the groups in the order of their first flags.
    let mut args: Vec<Arg> = command.get_arguments().cloned().collect();
    args.sort_by_key(|arg| HEADINGS.iter().position(|own| Some(*own) == arg.get_help_heading()));
    let mut sorted = args.into_iter();
    command
        .mut_args(|arg| sorted.next().unwrap_or(arg).hide_env_values(true))
        .long_about(about)
        .after_long_help(format!("{end}\nThe manual has more: docs/{}", help.manual))
}

fn summary(command: &Command) -> String {
    command.get_about().map(StyledStr::to_string).unwrap_or_default()
}

fn examples_and_exit_codes(command: &Command, examples: &str, exit_codes: &str) -> String {
    let examples = section(command, "Examples", examples.lines());
    format!("{examples}\n{}", section(command, "Exit codes", exit_codes.lines()))
}

fn section<'a>(command: &Command, title: &str, lines: impl Iterator<Item = &'a str>) -> String {
    let header = command.get_styles().get_header();
    let mut text = format!("{header}{title}:{header:#}\n");
    for line in lines {
        let _ = writeln!(text, "  {line}");
    }
    text
}
