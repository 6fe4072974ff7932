//! Thin wrappers around the kernel. Nothing here knows of plans or jobs.

mod channel;
pub(crate) mod children;
pub(crate) mod clock;
#[cfg(feature = "cli")]
mod command_line;
mod fork;
mod mark;
mod signals;
pub(crate) mod socket;
mod waking;

pub(crate) use channel::{Channel, LargeMessage, Lines, encode};
#[cfg(feature = "cli")]
pub(crate) use command_line::hide_values;
pub(crate) use fork::{Stderr, fork_session, run_tethered};
pub(crate) use mark::Mark;
#[cfg(feature = "cli")]
pub(crate) use signals::end_at_signals_as_first_process;
pub(crate) use signals::{Signals, is_readable, readable, stop_with_input, wait_for};
pub(crate) use waking::{WakingReceiver, WakingSender, waking_channel};
