//! `ranktable agent`: what `--ssh` runs on each server. Its standard input is its lifeline.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};

use clap::Parser;
use rustix::process::{Pid, Signal, getpid, kill_process};

use super::launch::{self, Ready};
use super::{Command, doctor, stop};
use crate::cli::context::Context;
use crate::cli::job::JobTable;
use crate::cli::output::{self, Palette, shown};
use crate::cli::render::outcome;
use crate::cli::{Cli, Refusal, Status};
use crate::cluster::protocol::{self, Ending, Preparation, Reply, Request, SILENCE_LIMIT};
use crate::doctor::checks::{SAME_RANKTABLE, SAME_TABLE};
use crate::files::reason;
use crate::host::SurveyOptions;
use crate::launch::{Signals, launch_detached};
use crate::{Cause, Document, Event, LaunchOptions, Plan, RankTable, TableFile, ValidateOptions};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const PLAIN: Palette = Palette { is_coloured: false };

fn reply(reply: &Reply) {
    let _ = output::print(protocol::encode(reply));
}

fn next_request() -> Option<Request> {
    protocol::receive(io::stdin().lock())
}

pub(super) fn run(context: &Context) -> Status {
    reply(&Reply::Hello { protocol: protocol::VERSION, version: VERSION.to_owned() });
    let Some(request) =
        std::iter::from_fn(next_request).find(|request| !matches!(request, Request::Heartbeat))
    else {
        return Ok(0);
    };
    if let Err(Refusal { message, status }) = answer(request, context) {
        reply(&Reply::Refused { status: status.unwrap_or(125), message });
    }
    Ok(0)
}

fn answer(request: Request, context: &Context) -> Result<(), Refusal> {
    reply(&match request {
        Request::Survey { options, host } => {
            Reply::Survey(context.machine.survey(&known_as(&host, options, context))?)
        }
        Request::Examine { table, index, path, should_ping } => {
            let mut examination = doctor::examine(
                &load(table)?,
                index,
                &context.machine.host(),
                should_ping,
                context,
            );
            examination.traits.insert(SAME_RANKTABLE.name.to_owned(), VERSION.to_owned());
            let copy = context
                .variable("RANK_TABLE_FILE")
                .or(path.as_ref())
                .and_then(|path| crate::cli::input::Source::named(path.as_ref()).read().ok());
            examination.traits.extend(
                copy.map(|copy| (SAME_TABLE.name.to_owned(), doctor::checksum_of(&copy.document))),
            );
            Reply::Examination(examination)
        }
        Request::Status => Reply::Jobs(context.records()),
        Request::Stop(job_id) => Reply::Jobs(stop::stop_here(&job_id, context)),
        Request::Prepare(preparation) => return serve(prepare(*preparation, context)?),
        Request::Go { .. } | Request::Signal(_) | Request::Heartbeat => {
            return Err("the request is out of order".into());
        }
    });
    Ok(())
}

/// A server's address is the one by which it was reached, unless the user names an interface.
fn known_as(host: &str, mut options: SurveyOptions, context: &Context) -> SurveyOptions {
    let connection = context
        .variable("SSH_CONNECTION")
        .and_then(|ends| ends.to_str()?.split(' ').nth(2)?.parse().ok());
    let dialled = host
        .parse()
        .ok()
        .or(connection.filter(|address: &std::net::IpAddr| !address.is_loopback()));
    options.host_ip = dialled.filter(|_| options.interface.is_none());
    options
}

/// The command has judged the table already.
fn load(text: String) -> Result<RankTable, Refusal> {
    Ok(crate::load(&Document::parse(text), &ValidateOptions::default())
        .table
        .ok_or("the table cannot be read")?)
}

fn prepare(preparation: Preparation, own: &Context) -> Result<(Ready, bool), Refusal> {
    let Preparation { arguments, cwd, table, is_table_named, job_id, index } = preparation;
    std::env::set_current_dir(&cwd).map_err(|error| {
        format!(
            "cannot enter {}: {}; ranks start in the same folder on every server, so create it",
            shown(Path::new(&cwd)),
            reason(&error)
        )
    })?;
    let cli = Cli::try_parse_from(&arguments).map_err(|_| {
        format!("ranktable {VERSION} does not know these flags; install one version everywhere")
    })?;
    let Command::Launch(mut args) = cli.command else {
        return Err("the request is not a launch".into());
    };
    let context = Context::new(
        cli.host_root.or(Some(own.machine.root.clone())),
        cli.tool_timeout,
        arguments,
        None,
    )?;
    (args.job.server_index, args.job.server_id, args.job.host_ip, args.job.job_id) =
        (Some(index), None, None, Some(job_id.parse()?));
    let table = JobTable {
        table: load(table.clone())?,
        file: TableFile::CopyOf(table),
        is_named: is_table_named,
    };
    let job = launch::prepare(&mut args, Some(table), &context)?;
    let ready = Ready::new(job, &args, &context)?;
    crate::launch::check_ready(&ready.plan, &ready.options).map_err(Refusal::of_launch)?;
    Ok((ready, args.run.detach))
}

fn serve((Ready { plan, options }, is_detached): (Ready, bool)) -> Result<(), Refusal> {
    if is_detached {
        return serve_detached(&plan, &options);
    }
    // Dropping it discards the queued signals, so it must outlive the lifeline, whose last act is
    // to raise one.
    let signals = Arc::new(Signals::watch().map_err(|error| reason(&error))?);
    let queue = Arc::clone(&signals);
    let (go, attempts) = mpsc::channel();
    let (heard, requests) = mpsc::channel();
    std::thread::spawn(
        move || while next_request().is_some_and(|request| heard.send(request).is_ok()) {},
    );
    std::thread::spawn(move || hold_lifeline(&requests, &go, &queue));
    reply(&Reply::Ready);
    for attempt in attempts {
        // Only the command can restart, since all servers must do so together.
        let options = LaunchOptions { first_attempt: attempt, max_restarts: 0, ..options.clone() };
        let outcome =
            crate::launch(&plan, &options, observer(plan.clone())).map_err(Refusal::of_launch)?;
        reply(&Reply::Finished(Ending {
            status: outcome.status(),
            is_failure: matches!(outcome.cause, Cause::Failed(_)),
            warnings: outcome::warnings(&plan, &outcome).join("\n"),
            report: outcome::ending(&plan, &outcome, "in the job", PLAIN),
        }));
    }
    Ok(())
}

fn hold_lifeline(requests: &Receiver<Request>, go: &Sender<u32>, signals: &Signals) {
    let raise = |signal: Option<Signal>| {
        let _ = signal.map(|signal| kill_process(getpid(), signal));
    };
    loop {
        match requests.recv_timeout(SILENCE_LIMIT) {
            Ok(Request::Go { attempt }) => {
                // A signal that was meant for the last attempt may still be queued.
                while signals.next().is_some() {}
                let _ = go.send(attempt);
            }
            Ok(Request::Signal(signal)) => raise(Signal::from_named_raw(signal)),
            Ok(_) => {}
            // The network is cut. The ranks get their grace period, and then nothing is left to
            // wait for.
            Err(RecvTimeoutError::Timeout) => return raise(Some(Signal::TERM)),
            // The command is gone. As when any front dies, the supervisor kills what is left.
            Err(RecvTimeoutError::Disconnected) => std::process::exit(0),
        }
    }
}

fn observer(plan: Plan) -> impl FnMut(Event) + Send + 'static {
    move |event| match event {
        Event::Output { process, text } => {
            let lines =
                outcome::prefixed(&outcome::prefix(&plan.processes[process].name, PLAIN), &text);
            reply(&Reply::Output(String::from_utf8_lossy(&lines).into_owned()));
        }
        Event::Started { .. } => reply(&Reply::Started(outcome::started(&plan))),
        Event::Stopping(_) => reply(&Reply::Failing),
        Event::Warning(warning) => output::warning(warning),
        Event::Waiting(_) | Event::Restarting(_) => {}
    }
}

fn serve_detached(plan: &Plan, options: &LaunchOptions) -> Result<(), Refusal> {
    reply(&Reply::Ready);
    let mut front = None;
    while let Some(request) = next_request() {
        match (request, front) {
            (Request::Go { .. }, None) => {
                let detached = launch_detached(plan, options).map_err(Refusal::of_launch)?;
                detached.warnings.iter().for_each(output::warning);
                front = Pid::from_raw(detached.pid as i32);
                reply(&Reply::Started(outcome::started(plan)));
            }
            // Another server could not start. The front is our own unreaped child.
            (Request::Signal(_), Some(front)) => kill_process(front, Signal::TERM).unwrap_or(()),
            _ => {}
        }
    }
    Ok(())
}
