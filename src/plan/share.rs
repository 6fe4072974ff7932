//! How a server's devices are divided among its processes.

use std::num::NonZeroUsize;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::PlanError;

/// How many devices each process gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum DevicesPerProcess {
    /// This many devices, taken in rank order.
    Count(NonZeroUsize),
    /// All devices of the server.
    All,
    /// No devices. Each server runs one process, which locks no device and can see all devices.
    None,
}

impl Default for DevicesPerProcess {
    fn default() -> Self {
        Self::Count(NonZeroUsize::MIN)
    }
}

impl FromStr for DevicesPerProcess {
    type Err = PlanError;

    fn from_str(text: &str) -> Result<Self, PlanError> {
        match text {
            "all" => Ok(Self::All),
            "0" => Ok(Self::None),
            _ => text.parse().map(Self::Count).map_err(|_| {
                PlanError::Option("write a whole number (0 or more), or `all`".to_owned())
            }),
        }
    }
}
