//! Which logs a command asks a server for, and what it gets back.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_with::As;
use serde_with::base64::Base64;

use crate::event::{JobEvent, LogScan};
use crate::spec::AnyPath;
use crate::table::{RankId, RoleInstance};

/// What one machine has to show of a job.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ScannedLogs {
    pub logs: Vec<LogScan>,
    pub events: Vec<JobEvent>,
    /// The text of each table that lies among the logs, and how often.
    pub tables: BTreeMap<String, usize>,
    /// What could not be read, and why.
    pub faults: Vec<String>,
    /// Whether any log was read that is not known to be empty.
    pub has_text: bool,
}

/// Which logs are to be scanned for a diagnosis.
#[derive(Serialize, Deserialize)]
pub(crate) enum ScanTarget {
    Paths(#[serde(with = "As::<Vec<AnyPath>>")] Vec<PathBuf>),
    Run { run: String, server: usize, attempt: u32 },
}

/// The logs of one server's part of a run.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LogQuery {
    pub run: String,
    pub server: usize,
    /// `None` for all attempts.
    pub attempt: Option<u32>,
    pub ranks: Option<Vec<RankId>>,
    /// `NAME` or `NAME.N`.
    pub role: Option<String>,
    pub form: LogForm,
    /// For each process whose log was followed over an earlier connection: where to go on.
    pub offsets: BTreeMap<String, u64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum LogForm {
    /// Lines, perhaps in several pieces each. With `should_follow`, they come until the attempt has
    /// ended on that server.
    Lines { tail: Option<usize>, should_follow: bool },
    /// Each file byte for byte, in one piece or more.
    Files,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct LogSource {
    pub server: usize,
    pub attempt: u32,
    pub name: String,
    pub rank: Option<RankId>,
    pub instance: Option<RoleInstance>,
    /// The log's path, from the folder that holds all logs of its server.
    pub file: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum LogPiece {
    Text {
        source: LogSource,
        #[serde(with = "As::<Base64>")]
        bytes: Vec<u8>,
        /// If the log is followed, the offset at which the next piece begins. The first piece is then empty.
        next_offset: Option<u64>,
    },
    Unreadable {
        source: LogSource,
        path: String,
        reason: String,
    },
}
