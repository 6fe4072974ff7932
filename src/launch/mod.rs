//! Runs a [`Plan`](crate::Plan) on this machine when told to, and leaves no process behind.
//!
//! There are two processes, both subreapers. The [`Front`] follows the logs and passes signals down
//! a socket. Its child, in a session of its own, has the [`Supervisor`], which owns the ranks and
//! never writes to the terminal. If either process dies, even by SIGKILL, the other kills every
//! descendant. If both die, [`end_orphans`] finds the descendants by their mark.

mod attempt;
mod control;
mod copier;
mod descendant_pids;
mod error;
mod error_file;
mod follow;
mod front;
mod grace_signal;
mod group_owners;
mod halt;
mod health;
mod instance_control;
mod leftovers;
mod log_reader;
mod logs;
mod orphans;
mod pauses;
mod prepare;
mod process_set;
mod progress;
mod roster;
mod server_instances;
mod spawn;
mod spool;
mod stacks;
mod status_files;
mod store_helper;
mod streams;
mod supervisor;
mod watch;

pub(crate) use attempt::SupervisorConfig;
#[cfg(test)]
pub(crate) use control::{ControlAction, ServerControl};
pub(crate) use control::{ControlInput, Order, StopRules, ends_supervisor};
pub(crate) use error::{FileTask, StartError};
#[cfg(feature = "cli")]
pub(crate) use follow::LONGEST_LINE_WAIT;
pub(crate) use follow::{
    Follower, LONGEST_LINE, Mailbox, Output, Patience, TICKS_AFTER_OUTPUT, Update,
};
pub(crate) use front::{Front, FrontLine, Interruption};
#[cfg(test)]
pub(crate) use instance_control::InstanceOrder;
pub(crate) use instance_control::{InstanceControl, InstanceInput, InstanceRules, fatal_cause};
#[cfg(feature = "cli")]
pub(crate) use leftovers::LEFTOVER_LIMIT;
pub(crate) use leftovers::LeftoverRule;
pub(crate) use log_reader::LogReader;
#[cfg(feature = "cli")]
pub(crate) use logs::PRIVATE_FOLDER;
pub(crate) use logs::open_anew;
pub(crate) use orphans::{end_orphans, orphans};
pub(crate) use pauses::{LONGEST_PAUSE, QUICK_FAILURE, pause_after};
pub(crate) use prepare::{
    check_folders, check_logs, check_programs, is_executable, tables_of, write_files,
};
pub(crate) use progress::ProgressConfig;
pub(crate) use roster::roster;
#[cfg(test)]
pub(crate) use server_instances::ServerRoles;
pub(crate) use spawn::exec;
pub(crate) use spool::{SpoolAddress, SpoolReader};
pub(crate) use stacks::socket::{NoStacks, StackSocket, ask_for_stacks};
pub(crate) use streams::{Destinations, JobStreams, Route, Stream};
pub(crate) use supervisor::Supervisor;
