//! Runs a [`Plan`](crate::Plan) on this machine when told to, and leaves no process behind.
//!
//! There are two processes, both subreapers. The [`Front`] follows the logs and passes signals down
//! a socket. Its child, in a session of its own, has the [`Supervisor`]: it owns the ranks and
//! never writes to the terminal. If either dies, even by SIGKILL, the other kills every descendant.

mod attempt;
mod channel;
mod children;
pub(crate) mod clock;
mod crew;
mod error;
mod follow;
mod fork;
mod front;
mod halt;
mod lineage;
mod log_reader;
mod logs;
mod offspring;
mod prepare;
mod progress;
mod roster;
mod signals;
mod spawn;
mod stacks;
mod supervisor;
mod warning;
mod watch;

pub(crate) use attempt::Manners;
pub(crate) use channel::{Channel, Lines, encode};
pub(crate) use error::{FileTask, StartError};
pub(crate) use follow::{Follower, Mailbox, Output, Update};
pub(crate) use fork::{Stderr, fork_session, run_tethered};
pub(crate) use front::{Front, FrontLine, Interruption};
pub(crate) use log_reader::LogReader;
pub(crate) use logs::open_anew;
pub(crate) use prepare::{check_folders, check_logs, check_programs, write_files};
pub(crate) use progress::Lookout;
pub(crate) use roster::roster;
#[cfg(feature = "cli")]
pub(crate) use signals::end_at_signals_as_first_process;
pub(crate) use signals::{Signals, readable, stop_with_input, wait_for};
pub(crate) use spawn::exec;
pub(crate) use stacks::Sampler;
pub(crate) use supervisor::{Order, Supervisor};
