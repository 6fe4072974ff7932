//! What a command and its agents say to each other, a line of JSON at a time.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::error::LinkError;
use crate::check::{ValidateOptions, load};
use crate::doctor::{Dial, Examination, Terms};
use crate::event::{JobEvent, LogScan, Sample};
use crate::format::Document;
use crate::host::{Survey, SurveyOptions};
use crate::job::spec::{JobSpec, Shown};
use crate::launch::Order;
use crate::store::Listing;
use crate::table::{PhysicalDeviceId, RankId, RankTable, RoleInstance};

pub(crate) const AGENT: &str = "agent";
/// Of the first three requests, with which any release lists and stops the jobs of any other.
const PROTOCOL: u32 = 1;
/// Of all others. Either is raised with any change that an older agent would misread.
const JOB_PROTOCOL: u32 = 2;
/// How many pieces of a log may be on their way. It bounds what an order's answer waits behind.
pub(crate) const WINDOW: usize = 8;
/// How often an agent that waits for something says that it still does.
pub(crate) const PULSE: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Survey {
        options: SurveyOptions,
        host: String,
    },
    Status,
    /// Every run with this job id.
    Stop(String),

    /// A survey that never fails.
    Sketch {
        host: String,
    },
    Consult(Box<Consultation>),
    /// Stand in for the job's listeners, until the line is closed.
    Listen {
        consultation: Box<Consultation>,
        meeting_port: Option<u16>,
    },
    /// Connect to these other servers.
    Dial(Vec<(usize, SocketAddr)>),
    /// What this server, reached as `host`, gives a job that has no table.
    Census {
        spec: Box<JobSpec>,
        host: String,
    },
    /// Answer when this run is over.
    Await {
        run: String,
        should_stop: bool,
    },
    Logs(LogQuery),
    Scan(ScanTarget),
    Stacks {
        run: String,
        server: usize,
    },
    /// End what a machine that has been replaced still runs.
    Evict(Post),
    /// One more piece of a log may come.
    More,

    /// The first of a coordinator's. The events that it has missed follow, then `Joined` or
    /// `Vacant`.
    Join(Join),
    PrepareServer(Box<Preparation>),
    Order(Order),
    /// With the sender's time.
    Ping(SystemTime),
    /// Send the rest of the output, and then `Done`.
    Leave,

    /// From an agent to the process that it starts: become this server's front.
    Supervise(Box<Preparation>),
    /// From [`Job`](crate::Job): run this job, and stop it when more comes on the line.
    Run(Box<JobSpec>),
    /// An older release sends it while it waits.
    Heartbeat,
}

/// What `doctor` wants to know of one server.
#[derive(Serialize, Deserialize)]
pub(crate) struct Consultation {
    pub table: String,
    pub index: usize,
    /// Where the server's own copy of the table would be.
    pub path: Option<OsString>,
    pub terms: Terms,
    pub should_ping: bool,
    /// The id of a job whose locks on the devices are no finding.
    pub own_job: Option<String>,
}

/// One machine's place in a run.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Post {
    pub run: String,
    pub server: usize,
    /// How many machines have had it before.
    pub predecessors: u32,
}

impl Post {
    /// Of its supervisor's meeting point.
    pub fn name(&self) -> String {
        format!("{}/{}/{}", self.run, self.server, self.predecessors)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Join {
    pub post: Post,
    /// The time of the last event that has been received, by the server's clock.
    pub after: Option<SystemTime>,
    pub lost_after: Duration,
    pub shown: Shown,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Preparation {
    pub spec: JobSpec,
    pub table: SharedTable,
    pub post: Post,
}

/// A table that the launching machine has read and judged.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SharedTable {
    pub text: String,
    pub is_named: bool,
    /// Whether it gives only the job's shape.
    pub is_shape: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("the table cannot be read; install one version everywhere")]
pub(crate) struct SharedTableUnread;

/// Of a table that the launching machine has judged already.
pub(crate) fn load_shared(text: &str) -> Result<RankTable, SharedTableUnread> {
    load(&Document::parse(text), &ValidateOptions::default()).table.ok_or(SharedTableUnread)
}

/// What one server gives a job that has no table.
#[derive(Serialize, Deserialize)]
pub(crate) struct Census {
    pub host_ip: Option<IpAddr>,
    /// Empty if it has no NPU.
    pub devices: Vec<PhysicalDeviceId>,
    /// Only where the ranks read the table, since the driver's tools take their time.
    pub survey: Option<Survey>,
}

/// What one machine has to show of a job.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Dossier {
    pub logs: Vec<LogScan>,
    pub events: Vec<JobEvent>,
    /// The text of each table that lies among the logs, and how often.
    pub tables: BTreeMap<String, usize>,
    /// What could not be read, and why.
    pub faults: Vec<String>,
}

/// Which logs are to be scanned for a diagnosis.
#[derive(Serialize, Deserialize)]
pub(crate) enum ScanTarget {
    Paths(#[serde(with = "crate::job::lossless")] Vec<PathBuf>),
    Run { run: String, server: usize, attempt: u32 },
}

/// The logs of one server's part of a run.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LogQuery {
    pub run: String,
    pub server: usize,
    /// `None` for all.
    pub attempt: Option<u32>,
    pub ranks: Option<Vec<RankId>>,
    /// `NAME` or `NAME.N`.
    pub role: Option<String>,
    pub form: LogForm,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum LogForm {
    /// With `should_follow`, until the attempt has ended on that server.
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
    /// The log's path from the folder that holds all of its server's.
    pub file: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum LogPiece {
    Text {
        source: LogSource,
        #[serde(with = "in_base64")]
        bytes: Vec<u8>,
    },
    Unreadable {
        source: LogSource,
        path: String,
        reason: String,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Hello {
        protocol: u32,
        version: String,
        #[serde(default)]
        job_protocol: u32,
    },
    Refused {
        status: u8,
        message: String,
    },
    Survey(Survey),
    Census(Box<Census>),
    Examination(Box<Examination>),
    Listening(Vec<SocketAddr>),
    Dialled(Vec<Dial>),
    Jobs(Vec<Listing>),
    Log(LogPiece),
    Dossier(Box<Dossier>),
    Samples(Vec<Sample>),
    /// The answer is still to come.
    Pulse,
    Done,

    Joined,
    Vacant,
    Event(JobEvent),
    Output {
        process: usize,
        #[serde(with = "in_base64")]
        text: Vec<u8>,
    },
    /// `at` is by the server's clock, and `quiet_for` is the time since a rank last wrote there.
    Pong {
        asked: SystemTime,
        at: SystemTime,
        quiet_for: Option<Duration>,
    },
}

impl Reply {
    pub fn hello() -> Self {
        let version = env!("CARGO_PKG_VERSION").to_owned();
        Self::Hello { protocol: PROTOCOL, version, job_protocol: JOB_PROTOCOL }
    }

    pub fn refusal(message: impl ToString) -> Self {
        Self::Refused { status: 125, message: message.to_string() }
    }

    pub fn unknown_request() -> Self {
        let version = env!("CARGO_PKG_VERSION");
        Self::refusal(format!(
            "its ranktable {version} does not know this request; install one release everywhere"
        ))
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Greeting {
    pub version: String,
    protocol: u32,
    job_protocol: u32,
}

impl Greeting {
    pub fn of(reply: Reply) -> Option<Self> {
        match reply {
            Reply::Hello { protocol, version, job_protocol } => {
                Some(Self { version, protocol, job_protocol })
            }
            _ => None,
        }
    }

    pub(super) fn check(&self) -> Result<(), LinkError> {
        if self.protocol == PROTOCOL { Ok(()) } else { Err(self.mismatch()) }
    }

    pub fn check_for_jobs(&self) -> Result<(), LinkError> {
        if self.job_protocol == JOB_PROTOCOL { self.check() } else { Err(self.mismatch()) }
    }

    fn mismatch(&self) -> LinkError {
        LinkError::OtherProtocol { version: self.version.clone() }
    }
}

/// A log need not be UTF-8.
mod in_base64 {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(source: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(source)?).map_err(D::Error::custom)
    }
}
