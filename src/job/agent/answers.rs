//! The questions of `gen`, `doctor`, `status`, `stop`, `wait`, `logs` and `diagnose`.

use std::net::IpAddr;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::speaker::Speaker;
use crate::doctor::checks::{SAME_RANKTABLE, SAME_TABLE};
use crate::doctor::{Dial, Examination, checksum_of};
use crate::event::JobCause;
use crate::input::Source;
use crate::job::link::protocol::{
    Census, Consultation, Dossier, LogPiece, PULSE, Post, Reply, Request, WINDOW, load_shared,
};
use crate::job::meeting_point;
use crate::job::prepare::PrepareError;
use crate::job::runs::{Pick, list_as_server, read_logs, samples_as_server, see_out_as_server};
use crate::job::surroundings::Surroundings;
use crate::launch::{Channel, Lines, Order};

/// In case the network is cut, so that the line is never seen to close.
const LONGEST_LISTENING: Duration = Duration::from_secs(600);

pub(super) fn answer(
    question: Request,
    requests: Lines,
    speaker: &Speaker,
    surroundings: &Surroundings,
) {
    let store = surroundings.store();
    let mut asker = Asker { requests, speaker, unconfirmed: 0, last_word: Instant::now() };
    let reply = match question {
        Request::Survey { mut options, host } => {
            options.host_ip = dialled(&host, surroundings).filter(|_| options.interface.is_none());
            surroundings.machine.survey(&options).map_or_else(Reply::refusal, Reply::Survey)
        }
        Request::Census { spec, host } => {
            let census = Census::take(&spec, dialled(&host, surroundings), surroundings);
            census.map(Box::new).map_or_else(Reply::refusal, Reply::Census)
        }
        Request::Sketch { host } => {
            Reply::Survey(surroundings.machine.sketch(dialled(&host, surroundings)))
        }
        Request::Consult(consultation) => consult(&consultation, surroundings)
            .map(Box::new)
            .map_or_else(Reply::refusal, Reply::Examination),
        Request::Listen { consultation, meeting_port } => match load_shared(&consultation.table) {
            Ok(table) => {
                let host = surroundings.machine.host();
                let patient =
                    surroundings.patient(&table, consultation.index, &host, &consultation.terms);
                let listeners = patient.listen(meeting_port);
                speaker.say(&Reply::Listening(listeners.addresses()));
                asker.requests.wait::<Request>(Some(LONGEST_LISTENING));
                return;
            }
            Err(error) => Reply::refusal(error),
        },
        Request::Dial(peers) => Reply::Dialled(Dial::try_all(&peers)),
        Request::Status => Reply::Jobs(list_as_server(&store)),
        Request::Stop(job_id) => {
            let ended = see_out_as_server(&store, Pick::Job(&job_id), true, &mut || asker.pulse());
            ended.map_or_else(Reply::refusal, Reply::Jobs)
        }
        Request::Await { run, should_stop } => {
            let ended =
                see_out_as_server(&store, Pick::Run(&run), should_stop, &mut || asker.pulse());
            ended.map_or_else(Reply::refusal, Reply::Jobs)
        }
        Request::Logs(query) => match read_logs(&store, &query, &mut |piece| asker.send(piece)) {
            Ok(()) => Reply::Done,
            Err(error) => Reply::refusal(error),
        },
        Request::Scan(scope) => {
            let dossier = Dossier::of_scope(&scope, &store, &mut |_| _ = asker.pulse());
            Reply::Dossier(Box::new(dossier))
        }
        Request::Stacks { run, server } => {
            samples_as_server(&store, &run, server).map_or_else(Reply::refusal, Reply::Samples)
        }
        Request::Evict(post) => evict(&post, &mut asker),
        _ => Reply::refusal("the request is out of order"),
    };
    speaker.say(&reply);
}

/// As its coordinator would, had it been able to.
fn evict(post: &Post, asker: &mut Asker) -> Reply {
    while let Some(socket) = meeting_point::connect(&post.name()) {
        let mut supervisor = Channel::new(socket);
        supervisor.send(&Request::Order(Order::Finish(JobCause::CoordinatorLost)));
        supervisor.lines.wait::<Reply>(Some(PULSE));
        if asker.pulse().is_break() {
            break;
        }
    }
    Reply::Done
}

/// Whoever waits for a long answer. Each call breaks if it has gone.
struct Asker<'a> {
    requests: Lines,
    speaker: &'a Speaker,
    unconfirmed: usize,
    last_word: Instant,
}

impl Asker<'_> {
    fn pulse(&mut self) -> ControlFlow<()> {
        while let Some(request) = self.requests.receive() {
            self.take(request.ok());
        }
        if self.last_word.elapsed() >= PULSE {
            self.last_word = Instant::now();
            self.speaker.say(&Reply::Pulse);
        }
        if self.requests.is_closed() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn send(&mut self, piece: Option<LogPiece>) -> ControlFlow<()> {
        let Some(piece) = piece else { return self.pulse() };
        while self.unconfirmed >= WINDOW {
            let request = self.requests.wait(Some(PULSE));
            self.take(request.and_then(Result::ok));
            self.pulse()?;
        }
        self.unconfirmed += 1;
        self.speaker.say(&Reply::Log(piece));
        ControlFlow::Continue(())
    }

    fn take(&mut self, request: Option<Request>) {
        if matches!(request, Some(Request::More)) {
            self.unconfirmed = self.unconfirmed.saturating_sub(1);
        }
    }
}

/// A server's address is the one by which it was reached.
fn dialled(host: &str, surroundings: &Surroundings) -> Option<IpAddr> {
    let ends = surroundings.variable("SSH_CONNECTION").and_then(|ends| ends.to_str());
    let own_end = ends.and_then(|ends| ends.split(' ').nth(2)?.parse::<IpAddr>().ok());
    host.parse().ok().or(own_end.filter(|address| !address.is_loopback()))
}

fn consult(
    consultation: &Consultation,
    surroundings: &Surroundings,
) -> Result<Examination, PrepareError> {
    let Consultation { table, index, path, terms, should_ping, own_job } = consultation;
    let mut examination =
        surroundings.examine(&load_shared(table)?, *index, terms, *should_ping, own_job.as_deref());
    // What must be alike on all servers, and that only an agent can tell.
    examination.traits.insert(SAME_RANKTABLE.name.to_owned(), env!("CARGO_PKG_VERSION").to_owned());
    let path =
        surroundings.variable("RANK_TABLE_FILE").or(path.as_ref()).filter(|_| !terms.is_made);
    if let Some(Ok(copy)) = path.map(|path| Source::named(path.as_ref()).read()) {
        examination.traits.insert(SAME_TABLE.name.to_owned(), checksum_of(&copy.document));
    }
    Ok(examination)
}
