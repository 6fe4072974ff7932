//! What the jobs of one machine leave on its disk: locks on devices and ports, and for each run a
//! record and an event file, from which `status`, `stop`, `logs` and `wait` work.

mod completion;
mod files;
mod folder;
mod header;
mod holder;
mod journal;
mod listing;
mod locks;
mod logs;
mod record;
mod resume;
mod run;
mod summary;

pub(crate) use completion::ServerEnds;
pub(crate) use folder::{Store, UnreadableRecord};
pub(crate) use header::{Logins, NamedCommands, Part};
pub(crate) use holder::{DevicesInUse, Holder};
pub(crate) use journal::{CHECK_INTERVAL, Journal};
pub(crate) use listing::Listing;
pub(crate) use locks::{Locks, holder_of};
pub(crate) use logs::LogFinder;
pub use record::JobState;
pub(crate) use record::{ProcessRecord, Record};
pub(crate) use resume::RunLock;
pub(crate) use run::{EventReader, Run};
pub(crate) use summary::Summary;
