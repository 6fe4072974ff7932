//! The questions of `gen`, `doctor`, `devices`, `status`, `stop`, `wait`, `logs` and `diagnose`.

use std::error::Error;
use std::net::IpAddr;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::reply_writer::ReplyWriter;
use crate::doctor::checks::SAME_TABLE;
use crate::doctor::{CheckResults, Dial, checksum_of};
use crate::event::JobCause;
use crate::history::{
    await_as_server, await_deciders_as_server, list_as_server, read_logs, samples_as_server,
    stop_orphans,
};
use crate::host::{VISIBLE_DEVICES, checksum_file};
use crate::input::Source;
use crate::job::prepare::PrepareError;
use crate::launch::Order;
use crate::remote::{
    AnyQuestion, CheckRequest, ChecksumFiles, ChooseDevices, DialPeers, Evict, FinishPart,
    ListDevices, Listen, LogPiece, PULSE, Question, ReadStacks, Reply, Request, ScannedLogs,
    ServerDevices, ServerJobs, ServerSlot, SketchHost, SurveyHost, WINDOW, load_shared,
};
use crate::spec::ProcessEnv;
use crate::store::{Run, Store};
use crate::sys::{Channel, Lines, socket};

/// The longest that `listen` waits. If the network is cut, the connection is never seen to close.
const LONGEST_LISTENING: Duration = Duration::from_secs(600);

pub(super) fn answer(
    question: AnyQuestion,
    requests: Lines,
    replies: &ReplyWriter,
    process_env: &ProcessEnv,
) {
    let store = process_env.store();
    let machine = &process_env.machine;
    let mut client = Client { requests, replies, unconfirmed: 0, last_pulse: Instant::now() };
    let reply = match question {
        AnyQuestion::SurveyHost(question) => {
            reply_to(*question, |SurveyHost { mut options, host }| {
                if options.interface.is_none() {
                    options.host_ip = dialled_address(&host, process_env);
                }
                Ok(machine.survey(&options)?)
            })
        }
        AnyQuestion::SketchHost(question) => reply_to(*question, |SketchHost { host }| {
            Ok(machine.partial_survey(dialled_address(&host, process_env)))
        }),
        AnyQuestion::ChooseDevices(question) => {
            reply_to(*question, |ChooseDevices { spec, host }| {
                Ok(ServerDevices::take(&spec, dialled_address(&host, process_env), process_env)?)
            })
        }
        AnyQuestion::CheckRequest(question) => {
            reply_to(*question, |request| Ok(check(&request, process_env)?))
        }
        AnyQuestion::Listen(question) => return listen(*question, &mut client, process_env),
        AnyQuestion::DialPeers(question) => {
            reply_to(*question, |DialPeers(peers)| Ok(Dial::try_all(&peers)))
        }
        AnyQuestion::ListDevices(question) => {
            reply_to(*question, |ListDevices { visible, tool_timeout }| {
                let mut process_env = process_env.clone();
                process_env.machine.tool_timeout = tool_timeout;
                if let Some(visible) = visible {
                    process_env.environment.insert(VISIBLE_DEVICES.to_owned(), visible);
                }
                Ok(process_env.list_devices())
            })
        }
        AnyQuestion::ListJobs(question) => reply_to(*question, |_| {
            Ok(ServerJobs { runs: list_as_server(&store), others: process_env.other_jobs() })
        }),
        AnyQuestion::ListRuns(question) => reply_to(*question, |_| Ok(list_as_server(&store))),
        AnyQuestion::AwaitRun(question) => reply_to(*question, |question| {
            Ok(await_as_server(&store, &question, &mut || client.pulse())?)
        }),
        AnyQuestion::LogQuery(question) => reply_to(*question, |query| {
            Ok(read_logs(&store, &query, &mut |piece| client.send(piece))?)
        }),
        AnyQuestion::ScanTarget(question) => reply_to(*question, |target| {
            Ok(ScannedLogs::of_target(&target, &store, &mut |_| _ = client.pulse()))
        }),
        AnyQuestion::ReadStacks(question) => reply_to(*question, |ReadStacks { run, server }| {
            Ok(samples_as_server(&store, &run, server)?)
        }),
        AnyQuestion::ChecksumFiles(question) => reply_to(*question, |ChecksumFiles(paths)| {
            Ok(paths.iter().filter_map(|path| checksum_file(path)).collect())
        }),
        AnyQuestion::Evict(question) => reply_to(*question, |Evict(slot)| {
            finish_part(&slot, &JobCause::CoordinatorLost, &store, &mut client)
        }),
        AnyQuestion::FinishPart(question) => reply_to(*question, |FinishPart { slot, cause }| {
            finish_part(&slot, &cause, &store, &mut client)
        }),
        AnyQuestion::AwaitDeciders(question) => reply_to(*question, |question| {
            Ok(await_deciders_as_server(&store, &question, &mut || client.pulse()))
        }),
    };
    replies.send(&reply);
}

/// Runs `work`, which must give the type of answer that the question has.
fn reply_to<Q: Question>(
    question: Q,
    work: impl FnOnce(Q) -> Result<Q::Answer, Box<dyn Error>>,
) -> Reply {
    let json = work(question).and_then(|answer| Ok(serde_json::to_value(answer)?));
    match json {
        Ok(json) => Reply::Answer(json),
        Err(error) => match error.downcast_ref::<PrepareError>() {
            Some(error) => Reply::Refused(error.refusal()),
            None => Reply::refusal(error),
        },
    }
}

/// Answers with the addresses, and listens on them until the client closes the connection.
fn listen(question: Listen, client: &mut Client, process_env: &ProcessEnv) {
    let mut listeners = None;
    let reply = reply_to(question, |Listen { check_request: request, meeting_port }| {
        let table = load_shared(&request.table)?;
        let host = process_env.machine.host();
        let of_ranks = as_for_ranks(&request, process_env);
        let target = of_ranks.check_target(&table, request.index, &host, &request.check_options);
        Ok(listeners.insert(target.listen(meeting_port)).addresses())
    });
    client.replies.send(&reply);
    client.requests.wait::<Request>(Some(LONGEST_LISTENING));
}

/// Tells the supervisor to end, and waits until it has.
fn finish_part(
    slot: &ServerSlot,
    cause: &JobCause,
    store: &Store,
    client: &mut Client,
) -> Result<(), Box<dyn Error>> {
    while let Some(socket) = socket::connect(&slot.socket_name()) {
        let mut supervisor = Channel::new(socket);
        supervisor.send(&Request::Order(Order::Finish(cause.clone())));
        supervisor.lines.wait::<Reply>(Some(PULSE));
        if client.pulse().is_break() {
            return Ok(());
        }
    }
    let grace = store.runs_of(&slot.run, slot.server).last().and_then(Run::grace);
    Ok(stop_orphans(&slot.run, slot.server, grace.unwrap_or_default(), &mut || client.pulse())?)
}

/// The command that waits for a long answer. `pulse` and `send` break once it has gone.
struct Client<'a> {
    requests: Lines,
    replies: &'a ReplyWriter,
    unconfirmed: usize,
    last_pulse: Instant,
}

impl Client<'_> {
    fn pulse(&mut self) -> ControlFlow<()> {
        while let Some(request) = self.requests.receive() {
            self.note_request(request.ok());
        }
        if self.last_pulse.elapsed() >= PULSE {
            self.last_pulse = Instant::now();
            self.replies.send(&Reply::Pulse);
        }
        if self.requests.is_closed() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn send(&mut self, piece: Option<LogPiece>) -> ControlFlow<()> {
        let Some(piece) = piece else { return self.pulse() };
        while self.unconfirmed >= WINDOW {
            let request = self.requests.wait(Some(PULSE));
            self.note_request(request.and_then(Result::ok));
            self.pulse()?;
        }
        self.unconfirmed += 1;
        self.replies.send(&Reply::Log(piece));
        ControlFlow::Continue(())
    }

    fn note_request(&mut self, request: Option<Request>) {
        if matches!(request, Some(Request::More)) {
            self.unconfirmed = self.unconfirmed.saturating_sub(1);
        }
    }
}

/// This server's address, which is the address by which it was reached.
fn dialled_address(host: &str, process_env: &ProcessEnv) -> Option<IpAddr> {
    let ends = process_env.variable("SSH_CONNECTION").and_then(|ends| ends.to_str());
    let own_end = ends.and_then(|ends| ends.split(' ').nth(2)?.parse::<IpAddr>().ok());
    host.parse().ok().or(own_end.filter(|address| !address.is_loopback()))
}

/// This process, with the environment that the ranks would get.
fn as_for_ranks(request: &CheckRequest, process_env: &ProcessEnv) -> ProcessEnv {
    let environment = process_env.environment_with(&request.forwarded);
    ProcessEnv { environment, ..process_env.clone() }
}

fn check(
    check_request: &CheckRequest,
    process_env: &ProcessEnv,
) -> Result<CheckResults, PrepareError> {
    let CheckRequest { table, index, path, check_options, should_ping, own_job, .. } =
        check_request;
    let mut results = as_for_ranks(check_request, process_env).examine(
        &load_shared(table)?,
        *index,
        check_options,
        *should_ping,
        own_job.as_deref(),
    );
    // The table must match on all servers, and only an agent can read the server's copy.
    let path = process_env.variable("RANK_TABLE_FILE").or(path.as_ref());
    if !check_options.is_shape_only
        && let Some(path) = path
        && let Ok(copy) = Source::named(path.as_ref()).read()
    {
        results.traits.insert(SAME_TABLE.name.to_owned(), checksum_of(&copy.document));
    }
    Ok(results)
}
