//! The plain settings of a process, listed once. A role may set each of them for itself.

use std::ffi::OsString;
use std::num::NonZeroU64;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{DevicesPerProcess, PlanOptions, Profile};

/// Passes the list of settings to the macro `$callback`.
///
/// Each name is the id of a flag, and a field of `JobSpec` and of `PlanOptions`. A `common` flag
/// is in `CommonArgs`. For a `per_launcher` setting, `launch`, `torchrun` and `msrun` each have a
/// flag or a value of their own.
macro_rules! with_process_settings {
    ($callback:ident) => {
        $callback! {
            common {
                devices_per_process: DevicesPerProcess,
                chdir: PathBuf,
                log_name: OsString,
                physical_ids: bool,
                bind_cpus: bool,
                batch_per_device: NonZeroU64,
                samples_per_epoch: NonZeroU64,
                work_path: PathBuf,
                cache_path: PathBuf,
                dump_graph: PathBuf,
            }
            per_launcher {
                profile: Profile,
                log_dir: PathBuf,
                master_addr: String,
                master_port: u16,
            }
        }
    };
}
pub(crate) use with_process_settings;

macro_rules! define_overrides {
    ($($group:ident { $($name:ident: $type:ty,)* })*) => {
        /// The settings that a role gives itself. For `None`, the job's setting holds.
        #[derive(Debug, Clone, Default, Serialize, Deserialize)]
        pub(crate) struct Overrides {
            $($(pub $name: Option<$type>,)*)*
        }

        impl Overrides {
            pub(super) fn apply_to(&self, options: &mut PlanOptions) {
                $($(if let Some(value) = self.$name.clone() {
                    options.$name = value.into();
                })*)*
            }
        }
    };
}
with_process_settings!(define_overrides);
