//! What the jobs of one machine know of each other: locks on devices, and records for `status` and
//! `stop`.

mod locks;
mod record;
mod store;

pub(crate) use locks::{LockError, Locks, holder_of};
pub(crate) use record::{ProcessRecord, Record, State};
pub(crate) use store::{Entry, Job, Store};
