//! A server's part of a cluster job: it is prepared here, and then this process is its front.

use std::fs::File;
use std::io;
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use rustix::process::set_parent_process_death_signal;

use super::server_loop::ServerLoop;
use crate::event::{EventKind, JobCause, JobEvent, JobOutcome, Refusal, Remark};
use crate::job::prepare::{PrepareError, ServerPlan};
use crate::job::run::LocalJob;
use crate::launch::{Front, check_folders};
use crate::remote::{Preparation, Reply};
use crate::spec::ProcessEnv;
use crate::store::Part;
use crate::sys::{Channel, Lines, Signals, Stderr, clock, socket};

const REFUSAL_TIMEOUT: Duration = Duration::from_secs(10);

/// `requests` is a socket to the relay.
pub(super) fn run(
    preparation: Preparation,
    requests: Lines,
    process_env: &ProcessEnv,
) -> io::Result<()> {
    let mut link = Channel::around(requests);
    let server = preparation.slot.server;
    let mut tell =
        |kind| link.send(&Reply::Event(JobEvent::of_server(clock::now(), 0, server, kind)));
    let prepared = prepare(&preparation, process_env, &mut |remark| tell(remark.into()));
    let (mut job, listener) = match prepared {
        Ok(prepared) => prepared,
        Err(error) => {
            tell(EventKind::Refused(Refusal::from(&error)));
            link.deliver(REFUSAL_TIMEOUT);
            return Ok(());
        }
    };
    let Preparation { spec, table, slot } = preparation;
    // The supervisor is a fork, and would keep it for the whole job.
    drop(table);
    outlive_the_login()?;

    let mut journal = job.journal(Part::Server).within(&slot.run);
    let signals = Signals::watch()?;
    let began = Instant::now();
    let mut front = Front::fork(&signals, Stderr::Nowhere, |front| {
        ServerLoop::new(&spec, job.supervisor(), front, &listener, link, &mut journal).run();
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
    process_env: &ProcessEnv,
    remark: &mut dyn FnMut(Remark),
) -> Result<(LocalJob, UnixListener), PrepareError> {
    let Preparation { spec, table, slot } = preparation;
    let listener =
        listen(&slot.socket_name()).map_err(|source| PrepareError::StillSupervised { source })?;
    let process_env = process_env.for_spec(spec)?;
    let planned = ServerPlan::for_cluster(spec, table, slot.server, &process_env, remark)?;
    let checked = planned.check(spec, &process_env, remark)?;
    let job = LocalJob::new(checked, spec, process_env.store());
    check_folders(&job.plan)?;
    job.claim()?;
    Ok((job, listener))
}

/// The front of a supervisor that has just been dismissed lets go of it a moment later.
fn listen(name: &str) -> io::Result<UnixListener> {
    let later = std::iter::repeat_with(|| {
        std::thread::sleep(Duration::from_millis(20));
        socket::listen(name)
    });
    socket::listen(name).or_else(|error| later.take(25).find_map(Result::ok).ok_or(error))
}

/// ssh waits for all who hold its streams.
fn outlive_the_login() -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    Ok(set_parent_process_death_signal(None)?)
}
