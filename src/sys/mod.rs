//! Thin wrappers around the kernel. Nothing here knows of plans or jobs.

mod channel;
pub(crate) mod children;
pub(crate) mod clock;
mod fork;
mod signals;
pub(crate) mod socket;
mod waking;

pub(crate) use channel::{Channel, Lines, encode};
pub(crate) use fork::{Stderr, fork_session, run_tethered};
#[cfg(feature = "cli")]
pub(crate) use signals::end_at_signals_as_first_process;
pub(crate) use signals::{Signals, is_readable, readable, stop_with_input, wait_for};
pub(crate) use waking::{WakingReceiver, WakingSender, waking_channel};
