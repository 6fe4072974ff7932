//! `ranktable completions` and `ranktable man`, both from the definitions that parse the flags.

use std::path::PathBuf;

use clap::{CommandFactory, ValueHint};
use clap_complete::Shell;

use crate::cli::help::{self, Help};
use crate::cli::{Cli, Status, output};
use crate::files::reason;
use crate::text::shown;

pub(in crate::cli) const HELP: Help = Help {
    description: "After you load the script, the Tab key completes the commands and flags of \
                  ranktable.",
    details: &[
        "To load the script in every new shell, save it in the folder from which your shell \
         loads completions.",
    ],
    common_flags: "",
    examples: "\
# Load the completions in this bash
source <(ranktable completions bash)
# Save the completions for fish
ranktable completions fish > ~/.config/fish/completions/ranktable.fish
# Save the completions for zsh
ranktable completions zsh > \"${fpath[1]}/_ranktable\"
# Save the completions for bash, for all users
ranktable completions bash > /etc/bash_completion.d/ranktable",
    exit_codes: "\
0  Success
2  The command could not do its work",
    manual: "install.md",
};

pub(in crate::cli) const MAN_HELP: Help = Help {
    description: "There is one main page, and one page for each command, such as \
                  ranktable-launch. A page has the same text as --help.",
    details: &[],
    common_flags: "",
    examples: "\
# Install all pages for your user
ranktable man ~/.local/share/man/man1
# Read the main page, and install nothing
ranktable man | man -l -",
    exit_codes: "\
0  Success
2  The command could not do its work",
    manual: "install.md",
};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The shell to print the script for
    shell: Shell,
}

#[derive(clap::Args)]
pub(in crate::cli) struct ManArgs {
    /// The folder to write the pages to [default: print only the main page]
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
    let definition = help::for_man_pages(Cli::command());
    let Some(folder) = &args.folder else {
        let mut page = Vec::new();
        clap_mangen::Man::new(definition).render(&mut page)?;
        return output::print(page).map(|()| 0);
    };
    let written =
        std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(definition, folder));
    written.map_err(|error| {
        format!("cannot write to {}: {}; pass another folder", shown(folder), reason(&error))
    })?;
    output::say(format_args!("wrote the man pages to {}", shown(folder)));
    Ok(0)
}
