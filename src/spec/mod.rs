//! What the user asked for, and the process and machine that they asked it from.

mod device_listing;
mod job_spec;
mod process_env;
mod travel;

pub(crate) use device_listing::{DeviceListing, OtherJob};
pub use job_spec::JobSpec;
pub(crate) use job_spec::{ANSWER_TIMEOUT, AnyPath, JobFileOrigin, Limits, Probe, Shown};
#[cfg(feature = "cli")]
pub(crate) use process_env::checked_root;
pub(crate) use process_env::{ProcessEnv, cannot_enter};
pub(crate) use travel::{Forwarded, ScriptChanges, TravelRules};
