//! `ranktable launch --ssh`

use std::collections::HashSet;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use super::launch::{Args, BUILT_IN_NOTE, say_last};
use crate::cli::context::Context;
use crate::cli::flags::Format;
use crate::cli::job::{JobTable, plan_options};
use crate::cli::output::{self, GREEN, Palette, RED, YELLOW};
use crate::cli::remote::Meter;
use crate::cli::{Status, render};
use crate::cluster::protocol::Preparation;
use crate::cluster::{JobOptions, Notice, hosts_of, run_job};
use crate::files::reason;
use crate::launch::STALL_PATIENCE;
use crate::text::{count, printable};
use crate::{Host, JobId, RankTable, TableFile};

/// Batches of output, of at most some 100 kB each, that may wait for a slow terminal. Later ones
/// are dropped.
const BACKLOG: usize = 512;

pub(super) fn run(args: &Args, context: &Context) -> Status {
    if args.job.describes_job(context) {
        return Err(
            "--ssh takes its servers from a table; make one with `ranktable gen --ssh --hosts A,B`"
                .into(),
        );
    }
    let mut options = plan_options(&args.job, Some(&args.run), context)?;
    let (JobTable { table, file, is_named }, input) = JobTable::read(&args.job, &options, context)?;
    let text = if matches!(file, TableFile::Written) {
        table.to_json()
    } else {
        input.document.text().to_owned()
    };
    drop(input);
    let hosts = hosts_of(&table)?;
    if args.run.detach && args.run.max_restarts > 0 && hosts.len() > 1 {
        return Err(
            "detached servers could not agree on a restart; leave out --detach or --max-restarts"
                .into(),
        );
    }
    let job_id = options.job_id.get_or_insert_with(|| JobId::of_table(&table)).clone();
    if args.run.dry_run {
        (options.table_file, options.table_is_named) = (TableFile::CopyOf(text), is_named);
        options.inherited.clear();
        return dry_run(&table, &options, args.format);
    }
    let (arguments, cwd) = (context.arguments.clone(), options.cwd.into());
    let preparation = Preparation {
        arguments,
        cwd,
        table: text,
        is_table_named: is_named,
        job_id: job_id.to_string(),
        index: 0,
    };
    let job = JobOptions {
        preparation,
        max_restarts: args.run.max_restarts,
        is_detached: args.run.detach,
    };
    if args.job.command.is_empty() {
        output::note(BUILT_IN_NOTE);
    }
    let (started, mut printer) = (Instant::now(), None::<Printer>);
    let mut narrator = Narrator {
        hosts: &hosts,
        meter: Meter::new("checked"),
        warnings: HashSet::new(),
        max_restarts: job.max_restarts,
    };
    // The printer's thread starts with the first notice, by when the signals are ours.
    let observer = |notice| printer.get_or_insert_with(Printer::start).print(narrator.tell(notice));
    let verdict = run_job(&args.run.ssh.settings()?, &hosts, &job, observer)
        .map_err(|error| reason(&error))?;
    let cut = if printer.is_none_or(Printer::finish) {
        ""
    } else {
        "warning: not all output was shown; the logs on each server have it\n"
    };
    let (palette, servers) = (Palette::stderr(), count(hosts.len(), "server"));
    let report = verdict.report.unwrap_or_else(|| match verdict.status {
        0 if job.is_detached => format!(
            "job {job_id} is detached on {servers}; see `ranktable status --ssh` and `ranktable stop --ssh {job_id}`\n"
        ),
        0 => format!(
            "job {job_id} {} on {servers} in {}\n",
            palette.paint(GREEN, "succeeded"),
            render::duration(started.elapsed())
        ),
        _ => format!("{} job {job_id} is not running on any server\n", palette.paint(RED, "error:")),
    });
    say_last(format!("{cut}{report}"));
    Ok(verdict.status)
}

fn dry_run(table: &RankTable, options: &crate::PlanOptions, format: Format) -> Status {
    let plans: Vec<_> = (0..table.servers().len())
        .map(|index| crate::plan(table, index, &Host::default(), options))
        .collect::<Result<_, _>>()?;
    output::note(
        "no server was asked, so these plans lack what each one's devices and --source would change",
    );
    match format {
        Format::Text => {
            output::print(plans.iter().map(render::plan::text).collect::<Vec<_>>().join("\n"))?
        }
        Format::Json => {
            let processes: Vec<_> = plans.iter().flat_map(|plan| &plan.processes).collect();
            output::print_json(
                &serde_json::json!({"job_id": options.job_id, "processes": processes}),
            )?;
        }
    }
    Ok(0)
}

enum Line {
    Output(String),
    Message(String),
}

struct Narrator<'h> {
    hosts: &'h [String],
    meter: Meter,
    /// Most warnings come from every server alike.
    warnings: HashSet<String>,
    max_restarts: u32,
}

impl Narrator<'_> {
    fn tell(&mut self, notice: Notice) -> Line {
        let (palette, hosts) = (Palette::stderr(), self.hosts);
        Line::Message(match notice {
            Notice::Output(text) => return Line::Output(text),
            Notice::Progress(progress) => self.meter.update(progress),
            Notice::Refusal(index, reason) => {
                format!(
                    "{} {}: {}\n",
                    palette.paint(RED, "error:"),
                    hosts[index],
                    printable(&reason)
                )
            }
            Notice::Warning(index, warning) if self.warnings.insert(warning.clone()) => {
                format!(
                    "{} {}: {}\n",
                    palette.paint(YELLOW, "warning:"),
                    hosts[index],
                    printable(&warning)
                )
            }
            Notice::Started(index, summary) if index < 4 || hosts.len() <= 8 => {
                format!("{}\n", printable(&summary))
            }
            Notice::Warning(..) | Notice::Started(..) => String::new(),
            Notice::Stopping(why) => {
                format!("note: {why}; stopping all servers (Ctrl-C kills at once)\n")
            }
            Notice::Restarting(report, attempt) => {
                format!(
                    "{report}note: restart {attempt} of {}; the earlier logs are kept\n",
                    self.max_restarts
                )
            }
        })
    }
}

/// Prints on a thread of its own, so that a stalled terminal cannot keep a failure from stopping
/// the other servers.
struct Printer {
    lines: SyncSender<Line>,
    /// A token for each line that has been printed.
    printed: Receiver<()>,
    has_dropped: bool,
}

impl Printer {
    fn start() -> Self {
        let ((lines, queue), (token, printed)) =
            (mpsc::sync_channel(BACKLOG), mpsc::sync_channel(1));
        std::thread::spawn(move || {
            for line in queue {
                match line {
                    Line::Output(text) => drop(output::print(text)),
                    Line::Message(text) => output::say_raw(&text),
                }
                let _ = token.try_send(());
            }
        });
        Self { lines, printed, has_dropped: false }
    }

    fn print(&mut self, mut line: Line) {
        // A terminal that is merely slower than the ranks gets a moment. One that has stalled gets
        // none again.
        while !matches!(&line, Line::Message(text) if text.is_empty())
            && let Err(mpsc::TrySendError::Full(refused)) = self.lines.try_send(line)
        {
            self.has_dropped =
                self.has_dropped || self.printed.recv_timeout(Duration::from_millis(200)).is_err();
            if self.has_dropped {
                return;
            }
            line = refused;
        }
    }

    /// Waits while lines are being taken. Returns whether all were.
    fn finish(self) -> bool {
        drop(self.lines);
        loop {
            if let Err(error) = self.printed.recv_timeout(STALL_PATIENCE) {
                return error == mpsc::RecvTimeoutError::Disconnected && !self.has_dropped;
            }
        }
    }
}
