//! The order in which a newcomer meets the commands.

use std::fmt::Write;

use clap::Command;

use super::command_traits::COMMANDS;

/// The least width of the column of names, so that most groups line up.
const NAME_WIDTH: usize = 11;

/// Puts the commands under headings in the help. clap has headings only for flags.
pub(super) fn with_groups(cli: Command) -> Command {
    let styles = cli.get_styles();
    let header = *styles.get_header();
    let literal = *styles.get_literal();
    let mut template = "{about}\n\n{usage-heading} {usage}\n".to_owned();
    for group in COMMANDS.chunk_by(|one, next| one.heading == next.heading) {
        let heading = group[0].heading;
        let _ = writeln!(template, "\n{header}{heading}:{header:#}");
        let width = group.iter().map(|command| command.name.len()).fold(NAME_WIDTH, usize::max);
        for command in group.iter().filter_map(|command| cli.find_subcommand(command.name)) {
            let name = command.get_name();
            let about = command.get_about().cloned().unwrap_or_default();
            let _ = writeln!(template, "  {literal}{name:width$}{literal:#}  {about}");
        }
    }
    let _ = write!(template, "\n{header}Options:{header:#}\n{{options}}{{after-help}}");
    cli.help_template(template)
}
