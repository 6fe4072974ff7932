//! The questions of `gen`, `doctor`, `status`, `stop`, `wait` and `logs`.

use std::ffi::OsString;
use std::net::IpAddr;
use std::ops::ControlFlow;
use std::time::Instant;

use super::speaker::Speaker;
use crate::doctor::checks::{SAME_RANKTABLE, SAME_TABLE};
use crate::doctor::{Examination, Extent, checksum_of};
use crate::input::Source;
use crate::job::link::protocol::{LogPiece, PULSE, Reply, Request, WINDOW};
use crate::job::prepare::{Census, load_shared};
use crate::job::runs::{Pick, list_as_server, read_logs, see_out_as_server};
use crate::job::surroundings::Surroundings;
use crate::launch::Lines;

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
        Request::Examine { table, index, path, should_ping, is_made } => {
            match load_shared(&table) {
                Ok(table) => {
                    let host = surroundings.machine.host();
                    let examination =
                        surroundings.examine(&table, index, &host, Extent { should_ping, is_made });
                    Reply::Examination(with_traits(examination, path, surroundings))
                }
                Err(error) => Reply::refusal(error),
            }
        }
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
        _ => Reply::refusal("the request is out of order"),
    };
    speaker.say(&reply);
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

/// Adds what must be alike on all servers, and that only an agent can tell.
fn with_traits(
    mut examination: Examination,
    table: Option<OsString>,
    surroundings: &Surroundings,
) -> Examination {
    examination.traits.insert(SAME_RANKTABLE.name.to_owned(), env!("CARGO_PKG_VERSION").to_owned());
    let path = surroundings.variable("RANK_TABLE_FILE").or(table.as_ref());
    if let Some(Ok(copy)) = path.map(|path| Source::named(path.as_ref()).read()) {
        examination.traits.insert(SAME_TABLE.name.to_owned(), checksum_of(&copy.document));
    }
    examination
}
