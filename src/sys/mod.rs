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
mod terminal;
mod waking;

pub(crate) use channel::{Channel, LargeMessage, Lines, encode};
#[cfg(feature = "cli")]
pub(crate) use command_line::hide_values;
pub(crate) use fork::{Stderr, fork_session, open_null, run_tethered};
pub(crate) use mark::Mark;
#[cfg(feature = "cli")]
pub(crate) use signals::end_at_signals_as_first_process;
pub(crate) use signals::{
    Signals, block_file_size_signal, is_readable, is_writable_within, readable, stop_with_input,
    wait_for,
};
pub(crate) use terminal::{WindowSize, open_terminal};
pub(crate) use waking::{WakingReceiver, WakingSender, waking_channel};
