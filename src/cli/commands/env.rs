//! `ranktable env`

use std::path::{Path, PathBuf};

use clap::{ValueEnum, ValueHint};
use itertools::Itertools;

use crate::cli::context::Context;
use crate::cli::help::Help;
use crate::cli::job::{JobArgs, RunArgs, say_remark};
use crate::cli::{CliError, Status, output, render};
use crate::files::{is_stdio, reason};
use crate::job::prepare::{Preparer, Scope, ServerPlan};
use crate::launch::write_files;
use crate::text::{list, numbered, printable, shown};
use crate::{Plan, Process, RankId};

pub(in crate::cli) const HELP: Help = Help {
    description: "The command starts nothing. It can also write the variables for a shell, a \
                  .env file, VS Code or PyCharm.",
    details: &[
        "You can replace `launch` with `env` in a command line. `env` accepts the flags that \
         matter only to a running job, and ignores them. `env` shows one server. For all \
         servers, use `ranktable launch --dry-run`.",
    ],
    common_flags: "rank format output profile devices table server-index",
    examples: "\
# Show what the ranks of a PyTorch job on two devices would get
ranktable env --devices 2 --profile torch
# Set the variables of rank 9 of the rank table in this shell
eval \"$(ranktable env --rank 9)\"
# Show what the ranks of the second server in the rank table would get
ranktable env --server-index 1
# Write run configurations for the debugger of VS Code
ranktable env --devices 2 --format vscode -o .vscode -- python3 main.py",
    exit_codes: "\
0  Success
2  The command could not do its work",
    manual: "launching.md",
};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    /// For people to read
    Text,
    /// Commands for a shell
    Sh,
    /// For programs to read
    Json,
    /// A .env file for each rank
    Dotenv,
    /// A launch.json for VS Code
    Vscode,
    /// Run configurations for PyCharm
    Pycharm,
}

/// Flags that `env` takes and ignores, so that it can replace `launch` in any command line.
const IDLE_FLAGS: [&str; 20] = [
    "show",
    "events",
    "detach",
    "grace",
    "wait_children",
    "stop_children",
    "notify",
    "timeout",
    "hang_timeout",
    "progress_file",
    "ssh",
    "ssh_command",
    "remote_command",
    "container",
    "hosts",
    "hostfile",
    "spares",
    "forward_env",
    "clean_env",
    "lost_after",
];

fn hide_if_idle(flag: clap::Arg) -> clap::Arg {
    if IDLE_FLAGS.contains(&flag.get_id().as_str()) { flag.hide(true) } else { flag }
}

#[derive(clap::Args)]
#[command(mut_args = hide_if_idle)]
pub(in crate::cli) struct Args {
    /// Show only this rank [default: all ranks of this server]
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    /// The format of the result [default: sh with --rank, else text]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Write the result to this file. - means standard output
    ///
    /// For pycharm, and for dotenv with several ranks, PATH is a folder.
    #[arg(short, long, value_name = "PATH", value_hint = ValueHint::AnyPath, default_value = "-")]
    output: PathBuf,
    /// Replace output files that exist with other content
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    run: RunArgs,
}

pub(super) fn run(args: &Args, context: &Context) -> Status {
    let scope = args.rank.map_or(Scope::Server, |rank| Scope::Rank(RankId(rank)));
    let spec = args.run.add_to(args.job.spec(context)?)?;
    if !spec.hosts.is_empty() && spec.table.is_none() {
        return Err(CliError::new(
            "`env` shows only one server, and does not connect to --hosts",
            "see `ranktable launch --dry-run`",
        ));
    }
    let planned = Preparer::new(&spec, &context.process_env, &mut say_remark)
        .plan_server(scope)
        .map_err(CliError::of_job)?;
    let mut absent = planned.used_devices();
    let ServerPlan { plan, host, .. } = planned;
    absent.retain(|id| !host.devices().contains(id));
    if !host.devices().is_empty() && !absent.is_empty() {
        output::warning(format_args!(
            "this machine lacks {}, so the table's ids are used unchanged [device-present]",
            numbered("device", absent)
        ));
    }
    let format = args.format.unwrap_or(if args.rank.is_some() { Format::Sh } else { Format::Text });
    if format == Format::Dotenv {
        warn_of_dotenv_values(&plan);
    }
    let files = render_files(&plan, format, &args.output)?;
    for (path, content) in files.iter().filter(|(path, _)| !is_stdio(path)) {
        output::check_replaceable(path, content, args.force)?;
    }
    // These formats are for starting a rank by other means, so what they name must exist.
    if !matches!(format, Format::Text | Format::Json) && !args.run.dry_run {
        write_files(&plan).map_err(CliError::of_job)?;
    }
    for (path, content) in &files {
        if let Some(folder) = path.parent() {
            std::fs::create_dir_all(folder).map_err(|error| {
                let problem = format!("cannot create {}: {}", shown(folder), reason(&error));
                CliError::new(problem, "pass another -o")
            })?;
        }
        output::save(path, content, args.force, None)?;
        if !is_stdio(path) {
            output::say(format_args!("wrote {}", shown(path)));
        }
    }
    Ok(0)
}

fn warn_of_dotenv_values(plan: &Plan) {
    let variables = plan.processes.iter().flat_map(|process| &process.env);
    let awkward = variables.filter(|(_, value)| render::plan::is_beyond_dotenv(value));
    let names = list(awkward.map(|(name, _)| printable(name)).unique(), 8);
    if !names.is_empty() {
        output::warning(format_args!(
            "programs that read dotenv files may read the value of {names} differently; --format sh or json keeps the exact value"
        ));
    }
}

fn render_files(
    plan: &Plan,
    format: Format,
    target: &Path,
) -> Result<Vec<(PathBuf, Vec<u8>)>, CliError> {
    let one = |content: Vec<u8>| vec![(target.to_owned(), content)];
    let is_folder = target.is_dir() || target.extension().is_none();
    Ok(match format {
        Format::Text => one(render::plan::text(plan).into()),
        Format::Json => one((serde_json::to_string_pretty(plan)? + "\n").into()),
        Format::Sh => one(blocks(plan, render::plan::shell)),
        Format::Dotenv if is_stdio(target) || (plan.processes.len() == 1 && !target.is_dir()) => {
            one(blocks(plan, render::plan::dotenv))
        }
        Format::Dotenv => {
            let path = |name: &str| target.join(format!("{}.env", name.replace(' ', "_")));
            let file = |process: &Process| (path(&process.name), render::plan::dotenv(process));
            plan.processes.iter().map(file).collect()
        }
        Format::Vscode if is_folder && !is_stdio(target) => {
            vec![(target.join("launch.json"), render::ide::vscode(plan)?.into())]
        }
        Format::Vscode => one(render::ide::vscode(plan)?.into()),
        Format::Pycharm if is_stdio(target) => {
            return Err(CliError::new("PyCharm needs a file for each rank", "pass -o .run"));
        }
        Format::Pycharm => render::ide::pycharm(plan)?
            .into_iter()
            .map(|(name, text)| (target.join(name), text.into()))
            .collect(),
    })
}

/// One process's lines, or each one's under its name.
fn blocks(plan: &Plan, lines: fn(&Process) -> Vec<u8>) -> Vec<u8> {
    let heading = |process: &Process| format!("# {}\n", process.name).into_bytes();
    let named = |process: &Process| [heading(process), lines(process)].concat();
    match &plan.processes[..] {
        [only] => lines(only),
        all => all.iter().map(named).collect::<Vec<_>>().join(&b'\n'),
    }
}
