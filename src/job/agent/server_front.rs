//! A server's part of a cluster job: it is prepared here, and then this process is its front.

use std::fs::File;
use std::io;
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use rustix::process::set_parent_process_death_signal;

use super::resident::Resident;
use crate::event::{EventKind, JobCause, JobEvent, JobOutcome, Refusal};
use crate::job::link::protocol::{Preparation, Reply};
use crate::job::local::LocalJob;
use crate::job::meeting_point;
use crate::job::prepare::{PrepareError, Remark, ServerPlan};
use crate::job::surroundings::Surroundings;
use crate::launch::{Channel, Front, Lines, Signals, Stderr, check_folders, clock};
use crate::store::Part;

const REFUSAL_PATIENCE: Duration = Duration::from_secs(10);

/// `requests` is a socket to the relay.
pub(super) fn run(
    preparation: Preparation,
    requests: Lines,
    surroundings: &Surroundings,
) -> io::Result<()> {
    let mut link = Channel::around(requests);
    let server = preparation.post.server;
    let mut tell =
        |kind| link.send(&Reply::Event(JobEvent::of_server(clock::now(), 0, server, kind)));
    let prepared = prepare(&preparation, surroundings, &mut |remark| tell(remark.into()));
    let (mut job, listener) = match prepared {
        Ok(prepared) => prepared,
        Err(error) => {
            tell(EventKind::Refused(Refusal::from(&error)));
            link.deliver(REFUSAL_PATIENCE);
            return Ok(());
        }
    };
    let Preparation { spec, table, post } = preparation;
    // The supervisor is a fork, and would keep it for the whole job.
    drop(table);
    outlive_the_login()?;

    let mut journal = job.journal(Part::Server).within(&post.run);
    let signals = Signals::watch()?;
    let began = Instant::now();
    let mut front = Front::fork(&signals, Stderr::Nowhere, |front| {
        Resident::new(&spec, job.supervisor(), front, &listener, link, &mut journal).run();
    })?;
    let checks = job.checks.take().map(|checks| checks.start(&front));
    let exit = front.relay(drop);
    if let Some(checks) = checks {
        checks.end(&front);
    }
    if exit.status() != 0 {
        front.clean_up();
        let outcome = JobOutcome::of(JobCause::launcher_died(exit), began.elapsed());
        journal.finish_for_supervisor(&JobEvent::of_server(
            clock::now(),
            0,
            server,
            EventKind::Finished(outcome),
        ));
    }
    Ok(())
}

fn prepare(
    preparation: &Preparation,
    surroundings: &Surroundings,
    remark: &mut dyn FnMut(Remark),
) -> Result<(LocalJob, UnixListener), PrepareError> {
    let Preparation { spec, table, post } = preparation;
    let listener =
        listen(&post.name()).map_err(|source| PrepareError::StillSupervised { source })?;
    let surroundings = surroundings.for_spec(spec)?;
    let planned = ServerPlan::for_cluster(spec, table, post.server, &surroundings, remark)?;
    let job = planned.into_job(spec, &surroundings, remark)?;
    check_folders(&job.plan)?;
    job.claim()?;
    Ok((job, listener))
}

/// The front of a supervisor that has just been dismissed lets go of it a moment later.
fn listen(name: &str) -> io::Result<UnixListener> {
    let later = std::iter::repeat_with(|| {
        std::thread::sleep(Duration::from_millis(20));
        meeting_point::listen(name)
    });
    meeting_point::listen(name).or_else(|error| later.take(25).find_map(Result::ok).ok_or(error))
}

/// ssh waits for all who hold its streams.
fn outlive_the_login() -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    Ok(set_parent_process_death_signal(None)?)
}
