//! The order in which a newcomer meets the commands.

use std::fmt::Write;

use clap::Command;

const GROUPS: [(&str, &[&str]); 5] = [
    ("Commands", &["launch", "torchrun", "msrun", "doctor", "diagnose", "gen", "validate"]),
    ("For a job that has been launched", &["status", "logs", "stacks", "wait", "stop"]),
    ("More for tables", &["show", "diff", "merge", "convert"]),
    ("For one rank", &["env", "exec"]),
    ("Reference", &["explain", "schema", "completions", "man"]),
];

/// clap has headings only for flags.
pub(super) fn with_groups(cli: Command) -> Command {
    let styles = cli.get_styles();
    let (header, literal) = (*styles.get_header(), *styles.get_literal());
    let mut template = "{about}\n\n{usage-heading} {usage}\n".to_owned();
    for (heading, names) in GROUPS {
        let _ = writeln!(template, "\n{header}{heading}:{header:#}");
        for command in names.iter().filter_map(|name| cli.find_subcommand(name)) {
            let (name, about) =
                (command.get_name(), command.get_about().cloned().unwrap_or_default());
            let _ = writeln!(template, "  {literal}{name:11}{literal:#}  {about}");
        }
    }
    let _ = write!(template, "\n{header}Options:{header:#}\n{{options}}{{after-help}}");
    cli.help_template(template)
}
