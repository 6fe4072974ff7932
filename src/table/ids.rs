//! A type for each kind of id, since mixing them up is the commonest way to break a job.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub u32);

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }

        impl From<$name> for u32 {
            fn from(id: $name) -> u32 {
                id.0
            }
        }
    };
}

id! {
    /// A process's rank in the whole job, from 0.
    RankId
}
id! {
    /// A physical id: the N of `/dev/davinciN`. A table's `device_id` is a physical id.
    PhysicalDeviceId
}
id! {
    /// A visible id: a device's position among the devices that a process can see. CANN calls it
    /// the user device id. `ASCEND_DEVICE_ID` is a visible id.
    UserDeviceId
}

/// One instance of a role. Each instance numbers its ranks from 0.
#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[non_exhaustive]
pub struct RoleInstance {
    /// The role's name in the job file.
    pub role: String,
    /// The position of the instance's entry in the role's `on` list.
    pub instance: u32,
}

impl RoleInstance {
    /// Whether `NAME` or `NAME.N` means this instance.
    pub(crate) fn is_named(&self, name: &str) -> bool {
        self.role == name || self.to_string() == name
    }
}

/// `ROLE.INSTANCE`
impl fmt::Display for RoleInstance {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.role, self.instance)
    }
}
