//! The other end of [`Job`](crate::Job): it runs one job, and sends its events.

use std::io;
use std::path::Path;
use std::time::Duration;

use super::speaker::Speaker;
use crate::event::{EventKind, JobCause, JobEvent, JobOutcome, Refusal};
use crate::job::launch::Launch;
use crate::job::link::protocol::Reply;
use crate::job::prepare::PrepareError;
use crate::job::spec::JobSpec;
use crate::job::surroundings::{Misplaced, Surroundings};
use crate::launch::{Lines, Update, clock, stop_with_input};

pub(super) fn run(
    spec: JobSpec,
    lifeline: &Lines,
    speaker: &Speaker,
    surroundings: &Surroundings,
) -> io::Result<()> {
    stop_with_input(lifeline.source().ok_or(io::ErrorKind::BrokenPipe)?)?;
    if let Err(error) = launch(spec, speaker, surroundings) {
        let outcome = JobOutcome::of(JobCause::NotStarted(Refusal::from(&error)), Duration::ZERO);
        speaker.say(&Reply::Event(JobEvent::of_job(clock::now(), 0, EventKind::Finished(outcome))));
    }
    Ok(())
}

fn launch(
    mut spec: JobSpec,
    speaker: &Speaker,
    surroundings: &Surroundings,
) -> Result<(), PrepareError> {
    if spec.table.as_deref() == Some(Path::new("-")) {
        return Err(PrepareError::TableOnLifeline);
    }
    let cwd = std::path::absolute(Path::new(".").join(&spec.cwd));
    spec.cwd = cwd.map_err(|source| Misplaced::Folder { path: spec.cwd.clone(), source })?;
    let surroundings = surroundings.for_spec(&spec)?;
    let launch = Launch::prepare(&spec, &surroundings, &mut |remark| {
        speaker.say(&Reply::Event(JobEvent::of_job(clock::now(), 0, remark.into())));
    })?;
    let speaker = speaker.clone();
    launch.run(move |update| {
        if let Update::Event(event) = update {
            speaker.say(&Reply::Event(event));
        }
    })?;
    Ok(())
}
