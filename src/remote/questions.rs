//! What a command can ask an agent. Each question has one type of answer.

use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_with::{As, Same};

use super::logs::{LogQuery, ScanTarget, ScannedLogs};
use super::session::ServerSlot;
use crate::doctor::{CheckOptions, CheckResults, Dial};
use crate::event::{JobCause, NamedFile, Sample};
use crate::host::{Survey, SurveyOptions};
use crate::spec::{DeviceListing, Forwarded, JobSpec, OtherJob, ScriptChanges};
use crate::store::Listing;
use crate::table::PhysicalDeviceId;

/// The silence that is allowed to an agent that answers at once, or sends pulses.
const QUICK_TIMEOUT: Duration = Duration::from_secs(15);
/// The silence that is allowed where the answer takes as long as the job, and the network may fail
/// for a while.
pub(super) const LONG_WAIT_TIMEOUT: Duration = Duration::from_secs(90);
/// The silence that is allowed to an agent that runs the driver's tools.
const TOOL_TIMEOUT: Duration = Duration::from_secs(600);

pub(crate) trait Question: Into<AnyQuestion> {
    type Answer: Serialize + DeserializeOwned;

    /// How long the agent may be silent before it is given up.
    fn timeout(&self) -> Duration;
}

/// Makes [`AnyQuestion`], and ties each question to its answer and its time-out.
macro_rules! questions {
    ($($name:ident -> $answer:ty, $timeout:expr;)*) => {
        /// Any question, in the form in which it is sent.
        #[derive(Serialize, Deserialize)]
        pub(crate) enum AnyQuestion {
            $($name(Box<$name>),)*
        }

        $(impl From<$name> for AnyQuestion {
            fn from(question: $name) -> Self {
                Self::$name(Box::new(question))
            }
        }

        impl Question for $name {
            type Answer = $answer;

            fn timeout(&self) -> Duration {
                let timeout: fn(&Self) -> Duration = $timeout;
                timeout(self)
            }
        })*
    };
}

questions! {
    SurveyHost -> Survey, |_| TOOL_TIMEOUT;
    SketchHost -> Survey, |_| TOOL_TIMEOUT;
    CheckRequest -> CheckResults, |_| TOOL_TIMEOUT;
    Listen -> Vec<SocketAddr>, |_| QUICK_TIMEOUT;
    DialPeers -> Vec<Dial>, |_| QUICK_TIMEOUT;
    ChooseDevices -> ServerDevices, |ask| TOOL_TIMEOUT.saturating_add(ask.spec.wait.unwrap_or_default());
    ListDevices -> DeviceListing, |ask| QUICK_TIMEOUT.saturating_add(ask.tool_timeout.saturating_mul(5));
    ListJobs -> ServerJobs, |_| QUICK_TIMEOUT;
    ListRuns -> Vec<Listing>, |_| QUICK_TIMEOUT;
    AwaitRun -> Vec<Listing>, |ask| if ask.should_stop { QUICK_TIMEOUT } else { LONG_WAIT_TIMEOUT };
    AwaitDeciders -> JobCause, |_| LONG_WAIT_TIMEOUT;
    FinishPart -> (), |_| QUICK_TIMEOUT;
    LogQuery -> (), |_| QUICK_TIMEOUT;
    ScanTarget -> ScannedLogs, |_| LONG_WAIT_TIMEOUT;
    ReadStacks -> Vec<Sample>, |_| QUICK_TIMEOUT;
    ChecksumFiles -> Vec<NamedFile>, |_| QUICK_TIMEOUT;
    Evict -> (), |_| QUICK_TIMEOUT;
}

/// The devices and addresses of the server that was reached as `host`.
#[derive(Serialize, Deserialize)]
pub(crate) struct SurveyHost {
    pub options: SurveyOptions,
    pub host: String,
}

/// As [`SurveyHost`], but what cannot be found out is left empty.
#[derive(Serialize, Deserialize)]
pub(crate) struct SketchHost {
    pub host: String,
}

/// Make `doctor`'s checks, as the server at `index` of the table.
#[derive(Serialize, Deserialize)]
pub(crate) struct CheckRequest {
    pub table: String,
    pub index: usize,
    /// Where the server's own copy of the table would be.
    pub path: Option<OsString>,
    pub check_options: CheckOptions,
    pub should_ping: bool,
    /// The id of a job whose locks on the devices are no finding.
    pub own_job: Option<String>,
    /// What the ranks would get of the launching shell.
    #[serde(with = "As::<Arc<Same>>")]
    pub forwarded: Arc<Forwarded>,
}

/// Listen on the ports that the job would use, until the connection is closed.
#[derive(Serialize, Deserialize)]
pub(crate) struct Listen {
    pub check_request: CheckRequest,
    pub meeting_port: Option<u16>,
}

/// Connect to these other servers, each given with its position in the table.
#[derive(Serialize, Deserialize)]
pub(crate) struct DialPeers(pub Vec<(usize, SocketAddr)>);

/// What the server that was reached as `host` gives a job that has no table.
#[derive(Serialize, Deserialize)]
pub(crate) struct ChooseDevices {
    pub spec: JobSpec,
    pub host: String,
}

/// The answer to [`ChooseDevices`].
#[derive(Serialize, Deserialize)]
pub(crate) struct ServerDevices {
    pub host_ip: Option<IpAddr>,
    /// Empty if the server has no NPU.
    pub devices: Vec<PhysicalDeviceId>,
    /// The survey, which is made only if the ranks read the table, since the driver's tools are
    /// slow.
    pub survey: Option<Survey>,
    /// The results of `--source`, which come back to the server with its part of the job.
    pub sourced: Vec<ScriptChanges>,
}

/// The server's devices, and who has them.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ListDevices {
    /// The asking shell's `ASCEND_RT_VISIBLE_DEVICES`, which a launch would forward.
    pub visible: Option<OsString>,
    pub tool_timeout: Duration,
}

/// As [`ListRuns`], and also the jobs of other users.
#[derive(Serialize, Deserialize)]
pub(crate) struct ListJobs;

/// The answer to [`ListJobs`].
#[derive(Serialize, Deserialize)]
pub(crate) struct ServerJobs {
    pub runs: Vec<Listing>,
    pub others: Vec<OtherJob>,
}

/// The runs whose ranks are, or were, on the server.
#[derive(Serialize, Deserialize)]
pub(crate) struct ListRuns;

/// The server's records of one run, once that is over there.
#[derive(Serialize, Deserialize)]
pub(crate) struct AwaitRun {
    pub run: String,
    pub should_stop: bool,
}

/// How the server's ranks of the roles that end the job have ended, once they have.
#[derive(Serialize, Deserialize)]
pub(crate) struct AwaitDeciders {
    pub run: String,
    pub server: usize,
}

/// End a server's part of a job that has no coordinator, for this cause.
#[derive(Serialize, Deserialize)]
pub(crate) struct FinishPart {
    pub slot: ServerSlot,
    pub cause: JobCause,
}

/// Where the ranks of one server's part of a run are now.
#[derive(Serialize, Deserialize)]
pub(crate) struct ReadStacks {
    pub run: String,
    pub server: usize,
}

/// The server's copies of these files, as they are now.
#[derive(Serialize, Deserialize)]
pub(crate) struct ChecksumFiles(pub Vec<String>);

/// End what a machine that has been replaced still runs.
#[derive(Serialize, Deserialize)]
pub(crate) struct Evict(pub ServerSlot);
