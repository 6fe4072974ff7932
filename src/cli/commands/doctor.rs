//! `ranktable doctor`

use std::net::IpAddr;
use std::path::PathBuf;

use serde::Serialize;

use crate::cli::context::Context;
use crate::cli::flags::{self, Format};
use crate::cli::input::TableArg;
use crate::cli::output::{self, BOLD, Palette};
use crate::cli::remote::SshArgs;
use crate::cli::render::findings::{line, tally};
use crate::cli::{Refusal, Status, job};
use crate::doctor::checks::{REACHABLE, SAME_TABLE, TABLE_VALID};
use crate::doctor::{Examination, Finding, Verdict, checksum_of, compare};
use crate::input::Input;
use crate::job::link::protocol::{Reply, Request};
use crate::job::link::{LinkError, logins_of};
use crate::job::prepare::ServerChoice;
use crate::text::brief;
use crate::{Chip, RankTable, ValidateOptions};

pub(super) const EXAMPLES: &str = "\
Examples:
  # This machine against its entry in the table
  ranktable doctor
  # Every server, with pings between their devices
  ranktable doctor --ssh --ping

It changes nothing. It exits 1 if a check failed, else 2 if one could not run.";

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    table: TableArg,
    /// This server's position in the table, from 0 [default: found by address, name or scheduler]
    #[arg(long, alias = "server_index", value_name = "N", conflicts_with = "ssh")]
    server_index: Option<usize>,
    /// This server's server_id
    #[arg(long, value_name = "ID", conflicts_with_all = ["server_index", "ssh"])]
    server_id: Option<String>,
    /// This server's address
    #[arg(long, value_name = "ADDRESS", conflicts_with = "ssh")]
    host_ip: Option<IpAddr>,
    /// Hold the table to this chip: 910, 910B (A2), 910_93 (A3), 310P or 950
    #[arg(long)]
    chip: Option<Chip>,
    /// Also ping from each device to one other, through hccn_tool
    #[arg(long)]
    ping: bool,
    /// Waive one check or rule
    #[arg(long, value_name = "CHECK", value_delimiter = ',', value_parser = flags::rule_or_check_name)]
    allow: Vec<String>,
    /// How to print the result
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    ssh: SshArgs,
}

/// One finding, and the server that it is about.
#[derive(Serialize)]
struct Entry {
    server_index: Option<usize>,
    server_id: Option<String>,
    #[serde(flatten)]
    finding: Finding,
}

pub(super) fn run(args: &Args, context: &Context) -> Status {
    let input = args.table.read(context)?;
    let options = ValidateOptions {
        chip: args.chip,
        allow: args.allow.clone(),
        path: input.resolved.clone(),
        ..ValidateOptions::default()
    };
    let (table, report) = input.load(&options)?;
    let mut general = vec![match report.first_error() {
        Some(error) => TABLE_VALID
            .failed(format!("{}:{}: {} [{}]", input.label, error.line, error.message, error.rule)),
        None => TABLE_VALID.passed(&input.label),
    }];
    let servers = if args.ssh.ssh {
        examine_all(&table, &input, args, &mut general)?
    } else {
        let surroundings = &context.surroundings;
        let host = surroundings.machine.host();
        let choice = ServerChoice {
            index: args.server_index,
            id: args.server_id.as_deref(),
            host_ip: args.host_ip,
        };
        let index =
            choice.resolve(&table, &host, &surroundings.environment, &mut job::say_remark)?;
        vec![(
            index,
            surroundings.examine(
                &table,
                index,
                &host,
                crate::doctor::Extent { should_ping: args.ping, is_made: false },
            ),
        )]
    };
    let of_servers = servers.into_iter().flat_map(|(index, examination)| {
        examination.findings.into_iter().map(move |finding| (Some(index), finding))
    });
    let entries = of_servers.chain(general.into_iter().map(|finding| (None, finding))).map(
        |(server_index, mut finding)| {
            if finding.verdict != Verdict::Passed && args.allow.contains(&finding.check) {
                finding.verdict = Verdict::Waived;
            }
            Entry {
                server_index,
                server_id: server_index.map(|index| table.servers()[index].id().to_owned()),
                finding,
            }
        },
    );
    let entries: Vec<Entry> = entries.collect();
    let has = |verdict| entries.iter().any(|entry| entry.finding.verdict == verdict);
    let status = if has(Verdict::Failed) { 1 } else { 2 * u8::from(has(Verdict::Unknown)) };
    match args.format {
        Format::Text => output::print(text(&entries))?,
        Format::Json => {
            output::print_json(&serde_json::json!({"healthy": status == 0, "checks": entries}))?
        }
    }
    Ok(status)
}

fn examine_all(
    table: &RankTable,
    input: &Input,
    args: &Args,
    general: &mut Vec<Finding>,
) -> Result<Vec<(usize, Examination)>, Refusal> {
    let hosts = logins_of(table, &[])?;
    let path = input.resolved.clone().map(PathBuf::into_os_string);
    let request = |index| Request::Examine {
        table: input.document.text().to_owned(),
        index,
        path: path.clone(),
        should_ping: args.ping,
        is_made: false,
    };
    let answers = args.ssh.ask(&hosts, request, |reply| {
        if let Reply::Examination(found) = reply { Some(found) } else { None }
    })?;
    let unreached = |error: LinkError| Examination {
        findings: vec![REACHABLE.unknown(error.to_string())],
        ..Examination::default()
    };
    let examinations: Vec<Examination> =
        answers.into_iter().map(|answer| answer.unwrap_or_else(unreached)).collect();
    let mut named: Vec<(&str, &Examination)> =
        hosts.iter().map(String::as_str).zip(&examinations).collect();
    let own = Examination {
        traits: [(SAME_TABLE.name.to_owned(), checksum_of(&input.document))].into(),
        ..Examination::default()
    };
    let copies =
        examinations.iter().filter_map(|examination| examination.traits.get(SAME_TABLE.name));
    named.extend(
        copies
            .clone()
            .any(|copy| *copy != own.traits[SAME_TABLE.name])
            .then_some(("this machine", &own)),
    );
    general.extend(compare(&named));
    Ok(examinations.into_iter().enumerate().collect())
}

/// Of many servers, each shows only what is not well.
fn text(entries: &[Entry]) -> String {
    let palette = Palette::stdout();
    let sections: Vec<&[Entry]> =
        entries.chunk_by(|a, b| a.server_index == b.server_index).collect();
    let mut text = String::new();
    for section in &sections {
        let title = section[0]
            .server_index
            .zip(section[0].server_id.as_deref())
            .map(|(index, id)| format!("server {index} ({})", brief(id)));
        let is_brief = title.is_some() && sections.len() > 3;
        let shown: Vec<_> = section
            .iter()
            .filter(|entry| !is_brief || entry.finding.verdict != Verdict::Passed)
            .collect();
        text += &palette.paint(BOLD, title.as_deref().unwrap_or("the job as a whole"));
        text += if shown.is_empty() { ": all checks passed\n" } else { "\n" };
        text.extend(shown.iter().map(|entry| line(&entry.finding, palette)));
    }
    text + &tally(entries.iter().map(|entry| &entry.finding))
}
