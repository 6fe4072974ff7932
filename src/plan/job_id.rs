//! A job's id.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{PlanError, PlanFault};
use crate::table::RankTable;
use crate::text::quoted;

const MAX_LENGTH: usize = 128;

/// A job's id, made of letters, digits, `-` and `_`. It is safe in file names, and every framework
/// accepts it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct JobId(String);

impl JobId {
    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn parse(text: &str) -> Result<Self, PlanFault> {
        let is_label =
            text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'));
        if is_label && (1..=MAX_LENGTH).contains(&text.len()) {
            return Ok(Self(text.to_owned()));
        }
        Err(PlanFault::option(
            format!("{} is not a job id", quoted(text)),
            format!("use 1 to {MAX_LENGTH} letters, digits, `-` and `_`"),
        ))
    }

    /// An id that is the same on every server that has the same table, in whatever layout or order.
    pub(crate) fn of_table(table: &RankTable) -> Self {
        let mut sum = 0u32;
        for server in &table.servers {
            let mut of_server = crc32fast::Hasher::new();
            of_server.update(server.id.as_bytes());
            for device in &server.devices {
                let mut hasher = of_server.clone();
                let ids = u64::from(device.rank.0) << 32 | u64::from(device.id.0);
                hasher.update(&ids.to_le_bytes());
                hasher.update(device.ip().unwrap_or_default().as_bytes());
                sum = sum.wrapping_add(scatter(hasher.finalize()));
            }
        }
        Self::of_hash(sum)
    }

    pub(super) fn of_meeting_point(address: &str, port: u16) -> Self {
        Self::of_hash(crc32fast::hash(format!("{address}:{port}").as_bytes()))
    }

    fn of_hash(hash: u32) -> Self {
        Self(format!("job-{hash:08x}"))
    }
}

/// CRCs are linear, so those of evenly numbered devices would cancel in a sum, and different tables
/// would get the same id.
fn scatter(hash: u32) -> u32 {
    // 2^32 over the golden ratio: odd, so no two hashes merge.
    let round = |value: u32| (value ^ value >> 16).wrapping_mul(0x9e37_79b9);
    round(round(round(hash)))
}

impl FromStr for JobId {
    type Err = PlanError;

    fn from_str(text: &str) -> Result<Self, PlanError> {
        Ok(Self::parse(text)?)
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::JobId;
    use crate::generate::{ClusterSpec, generate};
    use crate::table::Chip;

    #[test]
    fn tables_that_differ_only_in_their_numbering_get_different_ids() {
        let mut spec = ClusterSpec::example(16, 8);
        spec.target.chip = Some(Chip::Ascend950);
        let table = generate(&spec).unwrap();
        let mut ids = BTreeSet::new();
        for mask in 0..128 {
            let mut renumbered = table.clone();
            for device in renumbered.servers.iter_mut().flat_map(|server| &mut server.devices) {
                device.rank.0 ^= mask;
            }
            ids.insert(JobId::of_table(&renumbered));
        }
        assert_eq!(ids.len(), 128);
    }
}
