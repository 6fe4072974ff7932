//! A job's label.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::PlanError;
use crate::table::RankTable;
use crate::text::quoted;

const MAX_LENGTH: usize = 128;

/// A label of letters, digits, `-` and `_`, which is safe in file names and which every framework
/// takes.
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
            let mut of_id = crc32fast::Hasher::new();
            of_id.update(server.id.as_bytes());
            let of_device = |device: &crate::table::Device| {
                let mut hasher = of_id.clone();
                hasher.update(
                    &(u64::from(device.rank.0) << 32 | u64::from(device.id.0)).to_le_bytes(),
                );
                hasher.update(device.ip().unwrap_or_default().as_bytes());
                scatter(hasher.finalize())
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

/// CRCs are linear, so those of evenly numbered devices would cancel in a sum, and unlike tables
/// get one id.
fn scatter(hash: u32) -> u32 {
    // 2^32 over the golden ratio: odd, so no two hashes merge.
    let round = |value: u32| (value ^ value >> 16).wrapping_mul(0x9e37_79b9);
    round(round(round(hash)))
}

impl FromStr for JobId {
    type Err = PlanError;

    fn from_str(text: &str) -> Result<Self, PlanError> {
        let is_label =
            text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'));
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
        let renumbered = |mask: u32| {
            let mut table = table.clone();
            table
                .servers
                .iter_mut()
                .flat_map(|server| &mut server.devices)
                .for_each(|device| device.rank.0 ^= mask);
            JobId::of_table(&table)
        };
        assert_eq!((0..128).map(renumbered).collect::<BTreeSet<_>>().len(), 128);
    }
}
