//! A launch that outlives its caller. It is an ordinary launch in a session of its own, so it keeps
//! both processes.

use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::channel::Channel;
use super::children::number;
use super::front::{fork_session, run_forked};
use super::signals::wait_for;
use super::{Cause, Event, LaunchError, LaunchOptions, launch};
use crate::plan::Plan;

#[derive(Serialize, Deserialize)]
enum News {
    Warning(String),
    Started,
    Refused(u8, String),
}

pub(crate) struct Detached {
    pub pid: u32,
    pub warnings: Vec<String>,
}

/// Returns once every process has started, or with the reason why not.
pub(crate) fn launch_detached(
    plan: &Plan,
    options: &LaunchOptions,
) -> Result<Detached, LaunchError> {
    if number(rustix::process::getpid()) == 1 {
        return Err(LaunchError::System(
            "a container ends with its first process, and the job with it; leave out --detach"
                .to_owned(),
        ));
    }
    let (mut listener, teller) = Channel::pair().map_err(LaunchError::system)?;
    let Some(front) = fork_session()? else {
        drop(listener);
        run_forked(|| run(plan, options, teller));
    };
    drop(teller);
    let mut warnings = Vec::new();
    while let Some(source) = listener.source() {
        wait_for(&[Some(source)], None);
        while let Some(news) = listener.receive() {
            match news {
                News::Warning(warning) => warnings.push(warning),
                News::Started => return Ok(Detached { pid: number(front), warnings }),
                News::Refused(127, message) => return Err(LaunchError::NotFound(message)),
                News::Refused(126, message) => return Err(LaunchError::NotExecutable(message)),
                News::Refused(_, message) => return Err(LaunchError::System(message)),
            }
        }
    }
    Err(LaunchError::System(
        "the launcher died before the ranks had started; launch without --detach to see why"
            .to_owned(),
    ))
}

fn run(plan: &Plan, options: &LaunchOptions, teller: Channel) {
    let teller = Arc::new(Mutex::new(teller));
    let tell = move |news: News| teller.lock().map(|mut teller| teller.send(&news)).unwrap_or(());
    let observer = {
        let tell = tell.clone();
        move |event| match event {
            Event::Warning(warning) => tell(News::Warning(warning)),
            Event::Started { .. } => tell(News::Started),
            _ => {}
        }
    };
    match launch(plan, &LaunchOptions { follow: Vec::new(), ..options.clone() }, observer)
        .map(|outcome| outcome.cause)
    {
        Ok(Cause::NotStarted { status, message }) => tell(News::Refused(status, message)),
        Err(error) => tell(News::Refused(error.status(), error.to_string())),
        Ok(_) => {}
    }
}
