//! The processes of a job that have outlived both processes of their launcher.
//!
//! A process that has a live supervisor is not an orphan, so these calls are safe at any time.

use std::time::Duration;

use crate::event::Stray;
use crate::sys::Mark;

/// The orphans on this machine of the run's server at this position.
pub(crate) fn orphans(run: &str, server: usize) -> Vec<Stray> {
    Mark::of(run, server).orphans()
}

/// Sends those orphans SIGTERM, and SIGKILL after `grace`. Returns any that would not die.
pub(crate) fn end_orphans(run: &str, server: usize, grace: Duration) -> Vec<Stray> {
    Mark::of(run, server).end_orphans(grace)
}
