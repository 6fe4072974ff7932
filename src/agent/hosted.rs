//! The other end of [`Job`](crate::Job): it runs one job, and sends its events.

use std::io;
use std::path::Path;
use std::time::Duration;

use super::reply_writer::ReplyWriter;
use crate::event::{EventKind, JobCause, JobEvent, JobOutcome, Remark};
use crate::job::prepare::{PrepareError, Preparer};
use crate::job::run::Launch;
use crate::launch::Update;
use crate::remote::Reply;
use crate::spec::{JobSpec, ProcessEnv, cannot_enter};
use crate::sys::{Lines, clock, stop_with_input};

pub(super) fn run(
    spec: JobSpec,
    lifeline: &Lines,
    replies: &ReplyWriter,
    process_env: &ProcessEnv,
) -> io::Result<()> {
    stop_with_input(lifeline.source().ok_or(io::ErrorKind::BrokenPipe)?)?;
    if let Err(error) = launch(spec, replies, process_env) {
        let outcome = JobOutcome::of(JobCause::NotStarted(error.refusal()), Duration::ZERO);
        send_event(replies, EventKind::Finished(outcome));
    }
    Ok(())
}

fn launch(
    mut spec: JobSpec,
    replies: &ReplyWriter,
    process_env: &ProcessEnv,
) -> Result<(), PrepareError> {
    if spec.table.as_deref() == Some(Path::new("-")) {
        return Err(PrepareError::new(
            "a job that the library starts cannot read its table from standard input",
            "pass the path of a file",
        ));
    }
    let cwd = std::path::absolute(Path::new(".").join(&spec.cwd));
    spec.cwd = cwd.map_err(|error| cannot_enter(&spec.cwd, &error))?;
    let process_env = process_env.for_spec(&spec)?;
    let mut remark = |remark: Remark| send_event(replies, remark.into());
    let launch = Launch::prepare(&mut Preparer::new(&spec, &process_env, &mut remark))?;
    let replies = replies.clone();
    launch.run(move |update| {
        if let Update::Event(event) = update {
            replies.send(&Reply::Event(event));
        }
    })?;
    Ok(())
}

fn send_event(replies: &ReplyWriter, kind: EventKind) {
    replies.send(&Reply::Event(JobEvent::of_job(clock::now(), 0, kind)));
}
