//! `ranktable completions` and `ranktable man`, both from the definitions that parse the flags.

use std::path::PathBuf;

use clap::{CommandFactory, ValueHint};
use clap_complete::Shell;

use crate::cli::{Cli, Status, output};
use crate::files::reason;
use crate::text::shown;

pub(super) const EXAMPLES: &str = "\
Examples:
  ranktable completions bash > /etc/bash_completion.d/ranktable
  ranktable completions zsh > \"${fpath[1]}/_ranktable\"
  ranktable completions fish > ~/.config/fish/completions/ranktable.fish";

pub(super) const MAN_EXAMPLES: &str = "\
Example:
  ranktable man ~/.local/share/man/man1";

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The shell
    shell: Shell,
}

#[derive(clap::Args)]
pub(in crate::cli) struct ManArgs {
    /// The folder for a page on each command [default: print the main page]
    #[arg(value_name = "DIR", value_hint = ValueHint::DirPath)]
    folder: Option<PathBuf>,
}

pub(super) fn run(args: &Args) -> Status {
    // The generators would offer the commands that only ranktable itself runs.
    let whole = Cli::command();
    let visible = whole.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut definition = clap::Command::new("ranktable")
        .version(env!("CARGO_PKG_VERSION"))
        .args(whole.get_arguments())
        .subcommands(visible);
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut definition, "ranktable", &mut script);
    output::print(script).map(|()| 0)
}

pub(super) fn run_man(args: &ManArgs) -> Status {
    let Some(folder) = &args.folder else {
        let mut page = Vec::new();
        clap_mangen::Man::new(Cli::command()).render(&mut page)?;
        return output::print(page).map(|()| 0);
    };
    let written = std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), folder));
    written.map_err(|error| {
        format!("cannot write to {}: {}; name another folder", shown(folder), reason(&error))
    })?;
    output::say(format_args!("wrote the man pages to {}", shown(folder)));
    Ok(0)
}
