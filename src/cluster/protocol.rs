//! What a command and its agents say to each other, a line of JSON at a time.

use std::ffi::OsString;
use std::io::BufRead;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::doctor::Examination;
use crate::host::{Survey, SurveyOptions};
use crate::jobs::Record;

/// Raised with any change that an older agent would misread.
pub(crate) const VERSION: u32 = 1;
pub(crate) const AGENT: &str = "agent";
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(5);
/// An agent that hears nothing for this long takes the network for cut, and stops its ranks.
pub(crate) const SILENCE_LIMIT: Duration = Duration::from_secs(40);
/// Sets our lines apart from whatever a login script prints.
const MARK: &str = "@ranktable ";

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Survey {
        options: SurveyOptions,
        host: String,
    },
    /// `path` is where the server's own copy of the table would be.
    Examine {
        table: String,
        index: usize,
        path: Option<OsString>,
        should_ping: bool,
    },
    Status,
    Stop(String),
    /// Plan and check, and then wait for `Go`.
    Prepare(Box<Preparation>),
    Go {
        attempt: u32,
    },
    Signal(i32),
    Heartbeat,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Preparation {
    /// The user's own command line, which the agent parses again.
    pub arguments: Vec<OsString>,
    pub cwd: OsString,
    pub table: String,
    pub is_table_named: bool,
    pub job_id: String,
    pub index: usize,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Hello {
        protocol: u32,
        version: String,
    },
    Refused {
        status: u8,
        message: String,
    },
    Survey(Survey),
    Examination(Examination),
    Jobs(Vec<Record>),
    Ready,
    Started(String),
    /// Lines with their ranks' prefixes.
    Output(String),
    /// A rank has failed. `Finished` follows once the others here are gone.
    Failing,
    Finished(Ending),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Ending {
    pub status: u8,
    /// Whether a rank failed, which a restart might cure.
    pub is_failure: bool,
    /// What is worth knowing even if this server is not the cause.
    pub warnings: String,
    pub report: String,
}

pub(crate) fn encode(message: &impl Serialize) -> String {
    format!("{MARK}{}\n", serde_json::to_string(message).unwrap_or_default())
}

/// The next message, past any other lines. `None` once the stream has ended.
pub(crate) fn receive<T: DeserializeOwned>(stream: impl BufRead) -> Option<T> {
    let decode = |line: Vec<u8>| {
        serde_json::from_slice(&line[memchr::memmem::find(&line, MARK.as_bytes())? + MARK.len()..])
            .ok()
    };
    stream.split(b'\n').map_while(Result::ok).find_map(decode)
}
