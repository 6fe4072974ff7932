//! `resume`: a new coordinator for a detached cluster job whose coordinator is gone.

use std::io;

use serde::Deserialize;

use super::cluster::coordinate;
use super::detach::{Launched, detach};
use super::driver::{EventSinks, JobSummary};
use super::event_file::EventFile;
use super::resume_data::ResumeData;
use crate::event::{JobCause, Refusal};
use crate::files::reason;
use crate::job::coordinator::{Coordinator, History, Policy};
use crate::launch::{StartError, Update};
use crate::machines::server_checker::ServerChecker;
use crate::remote::Build;
use crate::store::{JobState, Journal, Part, Run, RunLock, Store};
use crate::sys::{Stderr, clock};
use crate::text::{printable, shown};

/// Takes over the run, and returns the new coordinator's pid. This process must have one thread.
#[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only the command line calls it"))]
pub(crate) fn resume(store: Store, mut run: Run) -> Result<u32, Refusal> {
    let job = printable(&run.record.job_id).into_owned();
    check_is_lost(&run, &job)?;
    let lock = run.lock().map_err(|error| match error.kind() {
        io::ErrorKind::WouldBlock => has_coordinator(&job),
        _ => not_resumable(&job, &format!("its event file cannot be locked: {}", reason(&error))),
    })?;
    check_is_lost(&run, &job)?;
    let data = read_data(&run, &job)?;
    let cwd = &data.layout.spec.cwd;
    std::env::set_current_dir(cwd).map_err(|error| {
        Refusal::new(format!("cannot enter the job's folder {}: {}", shown(cwd), reason(&error)))
            .with_cure("mount or create that folder")
    })?;
    let launched =
        detach(Stderr::Nowhere, |observer| take_over(store, run, lock, data, observer), drop);
    match launched.map_err(|error| Refusal::from(&error))? {
        Launched::Detached { pid, .. } => Ok(pid),
        Launched::Ended(summary) => Err(match summary.outcome.cause {
            JobCause::NotStarted(refusal) => refusal,
            cause => Refusal::new(cause),
        }),
    }
}

fn check_is_lost(run: &Run, job: &str) -> Result<(), Refusal> {
    if run.is_running() {
        return Err(has_coordinator(job));
    }
    if run.record.state != JobState::Lost {
        return Err(Refusal::new(format!("job {job} has ended")).with_cure("launch the job again"));
    }
    match run.part() {
        Part::Whole(cluster) if cluster.is_detached => Ok(()),
        Part::Whole(_) => Err(not_resumable(job, "it was not launched with --detach")),
        Part::Alone => Err(not_resumable(job, "its ranks ended with their launcher")),
        Part::Server => Err(Refusal::new(format!("this machine is only a server of job {job}"))
            .with_cure("run `ranktable resume` on the machine that launched the job")),
    }
}

fn read_data(run: &Run, job: &str) -> Result<ResumeData, Refusal> {
    #[derive(Deserialize)]
    struct Writer {
        build: Build,
    }
    let bytes = run.resume_data().map_err(|_| {
        not_resumable(job, "an earlier release launched it, or its resume file was not saved")
    })?;
    let damaged = |_| not_resumable(job, "its resume file is damaged");
    let Writer { build } = serde_json::from_slice(&bytes).map_err(damaged)?;
    if build != Build::own() {
        let build = printable(&build.to_string()).into_owned();
        let problem = format!("another build, ranktable {build}, launched job {job}");
        let cure =
            format!("resume the job with that build, or stop the job with `ranktable stop {job}`");
        return Err(Refusal::new(problem).with_cure(cure));
    }
    serde_json::from_slice(&bytes).map_err(damaged)
}

fn has_coordinator(job: &str) -> Refusal {
    Refusal::new(format!("job {job} is running, and needs no new coordinator"))
        .with_cure(format!("see `ranktable status {job}`"))
}

fn not_resumable(job: &str, why: &str) -> Refusal {
    Refusal::new(format!("job {job} cannot be resumed: {why}"))
        .with_cure(format!("stop the job with `ranktable stop {job}`, and launch it again"))
}

/// Runs in the new coordinator's process.
fn take_over(
    store: Store,
    run: Run,
    lock: RunLock,
    ResumeData { layout, baseline, checkpoint, .. }: ResumeData,
    observer: impl FnMut(Update) + Send + 'static,
) -> Result<JobSummary, StartError> {
    let spec = &layout.spec;
    let history = History::of(run.events());
    let event_files = EventFile::continue_all(&spec.event_files())?;
    let journal = Journal::reopen(store, run, lock)?;
    let sinks = EventSinks { journal, event_files, is_detached: true };
    let checker = ServerChecker::with_baseline(spec, &layout.table, baseline);
    let policy = Policy::from(spec);
    let coordinator = Coordinator::resume(clock::now(), policy, &layout.hosts, checkpoint, history);
    coordinate(coordinator, layout, checker, sinks, observer)
}
