//! `/etc/hccl_rootinfo.json`: an Ascend 950 server's own entries for a 2.0 table, without ranks.

use std::io;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Machine;
use crate::files::reason;
use crate::format::decode;
use crate::text::garbled_line;

pub(crate) const ROOT_INFO_FILE: &str = "/etc/hccl_rootinfo.json";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct RootInfo {
    /// The entries of `rank_list`. Each entry has a `device_id`.
    pub entries: Vec<Map<String, Value>>,
    pub detour: Option<Value>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum RootInfoError {
    #[error("there is no {ROOT_INFO_FILE}")]
    Missing,
    #[error("{ROOT_INFO_FILE} lists no devices")]
    Stub,
    #[error("cannot read {ROOT_INFO_FILE}: {}", reason(.0))]
    Unreadable(io::Error),
    #[error("{ROOT_INFO_FILE} is not JSON: {0}")]
    Malformed(serde_json::Error),
    #[error("cannot read {ROOT_INFO_FILE}: {0}")]
    Garbled(String),
    #[error("{ROOT_INFO_FILE} is not of version 2.0, and may be an old rank table")]
    OtherVersion,
    #[error(
        "the rank_count of {ROOT_INFO_FILE} does not match the number of entries that have a \
         device_id"
    )]
    Miscounted,
}

impl Machine {
    pub(crate) fn root_info(&self) -> Result<RootInfo, RootInfoError> {
        match std::fs::read(self.root.join(&ROOT_INFO_FILE[1..])) {
            Ok(bytes) => parse(decode(bytes).0.trim_start_matches('\u{feff}')),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(RootInfoError::Missing),
            Err(error) => Err(RootInfoError::Unreadable(error)),
        }
    }
}

pub(super) fn parse(text: &str) -> Result<RootInfo, RootInfoError> {
    let file: Value = serde_json::from_str(text).map_err(|error| {
        garbled_line(text).map_or(RootInfoError::Malformed(error), RootInfoError::Garbled)
    })?;
    if file["version"] != "2.0" {
        return Err(RootInfoError::OtherVersion);
    }
    let list =
        file["rank_list"].as_array().filter(|list| !list.is_empty()).ok_or(RootInfoError::Stub)?;
    let entries = list.iter().filter(|entry| entry["device_id"].is_u64());
    let entries: Vec<_> = entries.filter_map(|entry| entry.as_object().cloned()).collect();
    if file["rank_count"] != list.len() || entries.len() != list.len() {
        return Err(RootInfoError::Miscounted);
    }
    Ok(RootInfo { entries, detour: file.get("detour").cloned() })
}
