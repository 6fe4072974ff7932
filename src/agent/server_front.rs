//! A server's part of a cluster job: it is prepared here, and then this process is its front.

use std::io;
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use rustix::process::set_parent_process_death_signal;

use super::input_feeder::InputFeeder;
use super::server_loop::{Contact, ServerLoop};
use crate::doctor::checks::SAME_FILES;
use crate::event::{EventKind, JobCause, JobEvent, JobOutcome, Remark};
use crate::files::reason;
use crate::history::evidence::FailureLogScanner;
use crate::job::prepare::{PrepareError, Preparer, Replanner, named_files};
use crate::job::run::LocalJob;
use crate::launch::{Front, JobStreams, StackSocket, check_folders, end_orphans};
use crate::remote::{Preparation, Reply};
use crate::spec::ProcessEnv;
use crate::store::Part;
use crate::sys::{Channel, Lines, Signals, Stderr, clock, open_null, socket};
use crate::text::list;

const REFUSAL_TIMEOUT: Duration = Duration::from_secs(10);

struct PreparedServer {
    job: LocalJob,
    replanner: Replanner,
    listener: UnixListener,
}

/// `requests` is a socket to the relay.
pub(super) fn run(
    preparation: Preparation,
    requests: Lines,
    process_env: &ProcessEnv,
) -> io::Result<()> {
    let mut link = Channel::from_lines(requests);
    let server = preparation.slot.server;
    let mut tell =
        |kind| link.send(&Reply::Event(JobEvent::of_server(clock::now(), 0, server, kind)));
    let prepared = prepare(&preparation, process_env, &mut |remark| tell(remark.into()));
    let PreparedServer { mut job, replanner, listener } = match prepared {
        Ok(prepared) => prepared,
        Err(error) => {
            tell(EventKind::Refused(error.refusal()));
            link.deliver(REFUSAL_TIMEOUT);
            return Ok(());
        }
    };
    let Preparation { spec, table, server_count, slot } = preparation;
    // The supervisor is a fork, and would keep the table for the whole job.
    drop(table);
    outlive_the_login()?;

    let mut journal = job.journal(Part::Server).within(&slot.run).among(server_count);
    let signals = Signals::watch()?;
    let began = Instant::now();
    let streams = job.supervisor_config.streams.as_deref();
    // The closure takes the feeder. A writer left in the front would hide the input's end.
    let input = streams.and_then(JobStreams::take_input_writer).map(InputFeeder::new);
    let mut front = Front::fork(&signals, Stderr::Nowhere, |front| {
        let server_loop = ServerLoop {
            supervisor: job.supervisor().with_stop_rules(job.policy.stop_rules()),
            replanner,
            log_scanner: FailureLogScanner::default(),
            stack_socket: StackSocket::open(journal.record()),
            front,
            listener: &listener,
            journal: &mut journal,
            contact: Some(Contact::first(link)),
            lost_after: spec.silence_limit(),
            recent_events: Vec::new(),
            job_cause: None,
            streams,
            input,
        };
        server_loop.run();
    })?;
    let checks = job.checks.take().map(|checks| checks.start(&front));
    let exit = front.relay(drop);
    if let Some(checks) = checks {
        checks.end(&front);
    }
    if exit.status() != 0 {
        front.clean_up();
        job.supervisor_config.remove_temporary_logs();
        let outcome = JobOutcome::of(JobCause::launcher_died(exit), began.elapsed());
        let event = JobEvent::of_server(clock::now(), 0, server, EventKind::Finished(outcome));
        journal.finish_for_supervisor(&event);
    }
    Ok(())
}

fn prepare(
    preparation: &Preparation,
    process_env: &ProcessEnv,
    remark: &mut dyn FnMut(Remark),
) -> Result<PreparedServer, PrepareError> {
    let Preparation { spec, table, slot, .. } = preparation;
    let listener = listen(&slot.socket_name()).map_err(|error| {
        let problem = format!(
            "an earlier supervisor of this job may still be running on the server: {}",
            reason(&error)
        );
        PrepareError::new(problem, "wait for that supervisor to end")
    })?;
    let orphans = end_orphans(&slot.run, slot.server, spec.supervisor_config().grace);
    if !orphans.is_empty() {
        let problem = format!("SIGKILL did not end {} of an earlier attempt", list(orphans, 8));
        return Err(PrepareError::new(problem, "check `npu-smi info`"));
    }
    let process_env = process_env.for_spec(spec)?;
    let mut preparer = Preparer::new(spec, &process_env, remark);
    let planned = preparer.plan_cluster_part(table, slot.server)?;
    let replanner = Replanner::of(&planned);
    let mut checked = preparer.check(planned)?;
    // An instance that restarts while others run must keep the ports that the checks have moved.
    let replanner = checked.reviser.take().map_or(replanner, Replanner::from);
    if !spec.is_waived(SAME_FILES.name) {
        checked.plan.named_files = named_files(&checked.plan, &spec.cwd);
    }
    let mut job = LocalJob::new(checked, spec, process_env.store());
    check_folders(&job.plan)?;
    job.claim(&slot.run)?;
    job.open_streams(JobStreams::over_ssh)?;
    Ok(PreparedServer { job, replanner, listener })
}

/// Binds the supervisor's socket, trying for half a second. The previous supervisor's parent
/// process may hold the name for a moment after that supervisor has ended.
fn listen(name: &str) -> io::Result<UnixListener> {
    for _ in 0..25 {
        if let Ok(listener) = socket::listen(name) {
            return Ok(listener);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    socket::listen(name)
}

/// Lets go of the login's streams, since ssh waits for every process that holds them.
fn outlive_the_login() -> io::Result<()> {
    let null = open_null()?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    Ok(set_parent_process_death_signal(None)?)
}
