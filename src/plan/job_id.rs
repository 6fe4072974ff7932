//! A job's label.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::PlanError;
use crate::table::RankTable;
use crate::text::quoted;

const MAX_LENGTH: usize = 128;

/// A label of letters, digits, `-` and `_`, which is safe in file names and which every framework takes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct JobId(String);

impl JobId {
    /// The label as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The same on every server that has the same table, in whatever layout or order.
    pub(crate) fn of_table(table: &RankTable) -> Self {
        let of_server = |server: &crate::table::Server| {
            let of_device = |device: &crate::table::Device| {
                let mut hasher = crc32fast::Hasher::new();
                hasher.update(server.id.as_bytes());
                hasher.update(&(u64::from(device.rank.0) << 32 | u64::from(device.id.0)).to_le_bytes());
                hasher.update(device.ip().unwrap_or_default().as_bytes());
                hasher.finalize()
            };
            server.devices.iter().map(of_device).fold(0, u32::wrapping_add)
        };
        Self::of_hash(table.servers.iter().map(of_server).fold(0, u32::wrapping_add))
    }

    pub(super) fn of_meeting_point(address: &str, port: u16) -> Self {
        Self::of_hash(crc32fast::hash(format!("{address}:{port}").as_bytes()))
    }

    fn of_hash(hash: u32) -> Self {
        Self(format!("job-{hash:08x}"))
    }
}

impl FromStr for JobId {
    type Err = PlanError;

    fn from_str(text: &str) -> Result<Self, PlanError> {
        let is_label = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'));
        if is_label && (1..=MAX_LENGTH).contains(&text.len()) {
            Ok(Self(text.to_owned()))
        } else {
            let shown = quoted(text);
            Err(PlanError::Option(format!(
                "{shown} is not a job id; use 1 to {MAX_LENGTH} letters, digits, `-` and `_`"
            )))
        }
    }
}

impl TryFrom<String> for JobId {
    type Error = PlanError;

    fn try_from(text: String) -> Result<Self, PlanError> {
        text.parse()
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
