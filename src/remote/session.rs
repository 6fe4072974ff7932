//! The messages between a command and an agent. Each is one line of JSON.
//!
//! Both ends are always the same build, so these types may change freely.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_with::As;
use serde_with::base64::Base64;

use super::bootstrap::Setup;
use super::error::LinkError;
use super::logs::LogPiece;
use super::questions::AnyQuestion;
use super::shared_table::SharedTable;
use crate::event::{JobEvent, Refusal};
use crate::launch::{Order, SpoolAddress, Stream};
use crate::spec::{JobSpec, Shown};

/// The hidden command that runs an agent.
pub(crate) const AGENT: &str = "agent";
/// How many pieces of a log may be on their way. An order's answer waits behind no more than that
/// many.
pub(crate) const WINDOW: usize = 8;
/// How often an agent that is still working on an answer says so.
pub(crate) const PULSE: Duration = Duration::from_secs(2);

/// What an agent is sent.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// The agent sends an `Answer`, and ends.
    Ask(Box<AnyQuestion>),
    /// One more piece of a log may come.
    More,

    /// A coordinator's first request. The events that it has missed follow, then `Joined` or
    /// `Vacant`.
    Join(Join),
    PrepareServer(Box<Preparation>),
    /// Find out whether the supervisor could run this plan, and answer `PlanChecked`.
    CheckPlan {
        number: u64,
        preparation: Box<Preparation>,
    },
    Order(Order),
    /// A heartbeat, with the sender's time.
    Ping(SystemTime),
    /// The launcher's standard input from `offset` on, for rank 0. No bytes mean its end.
    Input {
        offset: u64,
        #[serde(with = "As::<Base64>")]
        bytes: Vec<u8>,
    },
    /// Send the rest of the output, and then `Done`.
    Leave,

    /// From an agent to the process that it starts: become this server's front.
    Supervise(Box<Preparation>),
    /// From [`Job`](crate::Job): run this job, and stop it when more comes on the line.
    Run(Box<JobSpec>),
}

/// What an agent sends.
#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    /// From the script that starts the agent.
    Setup(Setup),
    /// The first line of every agent.
    Hello(Build),
    Refused(Refusal),
    /// The [`Question::Answer`](super::Question::Answer) of the question that was asked.
    Answer(serde_json::Value),
    Log(LogPiece),
    /// The answer is still to come.
    Pulse,

    /// The connection has reached the server's supervisor.
    /// `at` is by the server's clock.
    Joined {
        at: SystemTime,
    },
    /// The server has no supervisor for this run.
    Vacant,
    Event(JobEvent),
    Output {
        process: usize,
        stream: Stream,
        #[serde(with = "As::<Base64>")]
        text: Vec<u8>,
    },
    /// From a supervisor to its relay: the ranks' output is to be read from here.
    Spool(SpoolAddress),
    /// This server has rank 0, which takes the launcher's standard input.
    InputWanted,
    /// Rank 0 has read the input up to here.
    InputRead {
        offset: u64,
    },
    /// `at` is by the server's clock, and `quiet_for` is the time since a rank last wrote there.
    Pong {
        asked: SystemTime,
        at: SystemTime,
        quiet_for: Option<Duration>,
    },
    PlanChecked {
        number: u64,
        refusal: Option<Refusal>,
    },
    /// All output has been sent.
    Done,
}

impl Reply {
    pub fn refusal(message: impl ToString) -> Self {
        Self::Refused(Refusal::new(message))
    }

    pub fn unexpected_request() -> Self {
        Self::refusal("the server's ranktable got a request that it did not expect")
    }
}

/// One machine's place in a run.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ServerSlot {
    pub run: String,
    pub server: usize,
    /// How many machines have had this place before.
    pub predecessors: u32,
}

impl ServerSlot {
    /// The name of the socket on which this machine's supervisor listens.
    pub fn socket_name(&self) -> String {
        format!("{}/{}/{}", self.run, self.server, self.predecessors)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Join {
    pub slot: ServerSlot,
    /// The time of the last event that has been received, by the server's clock.
    pub after: Option<SystemTime>,
    pub lost_after: Duration,
    pub shown: Shown,
}

/// All that a server needs to plan its part of a job.
#[derive(Serialize, Deserialize)]
pub(crate) struct Preparation {
    pub spec: JobSpec,
    pub table: SharedTable,
    /// How many servers run a part of the job.
    pub server_count: usize,
    pub slot: ServerSlot,
}

/// Which source a binary was built from. The architecture and the compiler do not count.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Build {
    pub version: String,
    /// A checksum of `src`, from `build.rs`.
    pub source: Option<String>,
}

impl Build {
    pub fn own() -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            source: Some(env!("RANKTABLE_SOURCE").to_owned()),
        }
    }

    pub fn check(self) -> Result<(), LinkError> {
        if self == Self::own() { Ok(()) } else { Err(LinkError::OtherBuild(self)) }
    }
}

impl std::fmt::Display for Build {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.version)?;
        match &self.source {
            Some(source) => write!(formatter, " (build {source})"),
            None => Ok(()),
        }
    }
}
