//! `ranktable status`

use serde_json::json;

use crate::cli::context::Context;
use crate::cli::flags::Format;
use crate::cli::output::{self, BOLD, Palette};
use crate::cli::remote::{Audience, report_failures};
use crate::cli::{Refusal, Status, render};
use crate::cluster::protocol::{Reply, Request};
use crate::jobs::Record;
use crate::text::{printable, quoted};

pub(super) const EXAMPLES: &str = "\
Examples:
  # The jobs of this machine: those that run, and how the last ones ended
  ranktable status
  # Those of every server of the table
  ranktable status --ssh";

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Only this job, in full
    job_id: Option<String>,
    /// How to print the result
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    audience: Audience,
}

/// A host, which is empty for this machine, and its records.
type Listing = (String, Vec<Record>);

/// The records of each machine that answered, and whether all did.
pub(super) fn gather(
    audience: &Audience,
    hosts: Option<&[String]>,
    request: impl Fn() -> Request,
    here: impl FnOnce() -> Vec<Record>,
) -> Result<(Vec<Listing>, bool), Refusal> {
    let Some(hosts) = hosts else { return Ok((vec![(String::new(), here())], true)) };
    let answers = audience.ssh.ask(
        hosts,
        |_| request(),
        |reply| if let Reply::Jobs(records) = reply { Some(records) } else { None },
    )?;
    let named = hosts
        .iter()
        .zip(answers)
        .map(|(host, answer)| answer.map(|records| (host.clone(), records)));
    Ok(report_failures(hosts, named.collect()))
}

pub(super) fn print(
    machines: &[Listing],
    is_detailed: bool,
    format: Format,
) -> Result<(), Refusal> {
    let palette = Palette::stdout();
    let section = |(host, records): &Listing| {
        let title = if host.is_empty() {
            String::new()
        } else {
            format!("{}\n", palette.paint(BOLD, printable(host)))
        };
        title + &render::jobs::jobs(records, is_detailed, palette)
    };
    match format {
        Format::Text => output::print(machines.iter().map(section).collect::<Vec<_>>().join("\n")),
        Format::Json => output::print_json(
            &json!({"jobs": machines.iter().flat_map(|(_, records)| records).collect::<Vec<_>>()}),
        ),
    }
}

pub(super) fn run(args: &Args, context: &Context) -> Status {
    let hosts = args.audience.hosts(context)?;
    let (mut machines, is_whole) =
        gather(&args.audience, hosts.as_deref(), || Request::Status, || context.records())?;
    if let Some(job_id) = &args.job_id {
        machines
            .iter_mut()
            .for_each(|(_, records)| records.retain(|record| record.job_id == *job_id));
        if machines.iter().all(|(_, records)| records.is_empty()) {
            return Err(format!(
                "there is no job {}; `ranktable status` lists them",
                quoted(job_id)
            )
            .into());
        }
    }
    print(&machines, args.job_id.is_some(), args.format)?;
    Ok(if is_whole { 0 } else { 2 })
}
