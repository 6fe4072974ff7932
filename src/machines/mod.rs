//! Asks machines about themselves, here or through ssh. Nothing here runs a job.

pub(crate) mod checkup;
mod devices;
mod discovery;
mod doctor;
pub(crate) mod server_checker;

pub use checkup::{Checkup, ServerFinding};
pub use devices::{DevicesOptions, HostDevices, devices};
pub use discovery::{DiscoverError, DiscoverOptions, discover};
pub use doctor::{DoctorError, DoctorOptions, doctor};
