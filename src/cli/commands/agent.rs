//! `ranktable agent`: what `--ssh` runs on each server, and the library's `Job` on this one.

use std::io;
use std::os::fd::AsFd;

use crate::cli::Status;
use crate::cli::context::Context;

pub(super) fn run(context: &Context) -> Status {
    let input = io::stdin().as_fd().try_clone_to_owned()?;
    crate::job::agent::serve(input, io::stdout(), &context.surroundings);
    Ok(0)
}
