//! The other end of [`Job`](crate::Job): it runs one job, and sends its events.

use std::io;
use std::path::Path;
use std::time::Duration;

use super::reply_writer::ReplyWriter;
use crate::event::{EventKind, JobCause, JobEvent, JobOutcome, Refusal};
use crate::job::prepare::PrepareError;
use crate::job::run::Launch;
use crate::launch::Update;
use crate::remote::Reply;
use crate::spec::{FolderError, JobSpec, ProcessEnv};
use crate::sys::{Lines, clock, stop_with_input};

pub(super) fn run(
    spec: JobSpec,
    lifeline: &Lines,
    replies: &ReplyWriter,
    process_env: &ProcessEnv,
) -> io::Result<()> {
    stop_with_input(lifeline.source().ok_or(io::ErrorKind::BrokenPipe)?)?;
    if let Err(error) = launch(spec, replies, process_env) {
        let outcome = JobOutcome::of(JobCause::NotStarted(Refusal::from(&error)), Duration::ZERO);
        replies.say(&Reply::Event(JobEvent::of_job(clock::now(), 0, EventKind::Finished(outcome))));
    }
    Ok(())
}

fn launch(
    mut spec: JobSpec,
    replies: &ReplyWriter,
    process_env: &ProcessEnv,
) -> Result<(), PrepareError> {
    if spec.table.as_deref() == Some(Path::new("-")) {
        return Err(PrepareError::TableOnLifeline);
    }
    let cwd = std::path::absolute(Path::new(".").join(&spec.cwd));
    spec.cwd = cwd.map_err(|source| FolderError::Folder { path: spec.cwd.clone(), source })?;
    let process_env = process_env.for_spec(&spec)?;
    let launch = Launch::prepare(&spec, &process_env, &mut |remark| {
        replies.say(&Reply::Event(JobEvent::of_job(clock::now(), 0, remark.into())));
    })?;
    let replies = replies.clone();
    launch.run(move |update| {
        if let Update::Event(event) = update {
            replies.say(&Reply::Event(event));
        }
    })?;
    Ok(())
}
