//! Why a plan's processes cannot be started.

use std::io;
use std::path::PathBuf;

use crate::event::Refusal;
use crate::files::reason;
use crate::store::DevicesInUse;
use crate::text::{brief, shown};

#[derive(Debug, thiserror::Error)]
pub(crate) enum StartError {
    #[error("the plan has no command")]
    NoCommand,
    #[error("command not found: {}", not_found(.program, .clue))]
    NotFound { program: String, clue: LookupHint },
    #[error(
        "cannot run {0}: it is not executable; run `chmod +x` on it, or name its interpreter: -- {1} {0}",
        brief(.program),
        interpreter(.program)
    )]
    NotExecutable { program: String },
    #[error("cannot start {process} as {}: {}{}", brief(.program), reason(.source), spawn_cure(.source))]
    Spawn { process: String, program: String, source: io::Error },
    #[error("cannot {} {}: {}; {}", .task.verb(), shown(.path), reason(.source), .task.cure())]
    File { task: FileTask, path: PathBuf, source: io::Error },
    #[error(
        "the log {} is the launcher's own stream, which the ranks do not share; leave --log-name \
         out, since their output is shown anyway",
        shown(.path)
    )]
    LogIsStream { path: PathBuf },
    #[error(transparent)]
    DevicesInUse(#[from] DevicesInUse),
    #[error("cannot set up the supervisor: {}; check `ulimit -a`", reason(.0))]
    System(#[from] io::Error),
}

/// What may be the reason that a program is not found.
#[derive(Debug)]
pub(crate) enum LookupHint {
    NotBelow(PathBuf),
    WrongPath,
    HereButNotOnPath,
    HasSpaces,
    None,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum FileTask {
    UseFolder,
    CreateFolder,
    WriteTable,
    OpenLog,
    OpenEvents,
}

impl FileTask {
    fn verb(self) -> &'static str {
        match self {
            Self::UseFolder => "write to",
            Self::CreateFolder => "create",
            Self::WriteTable => "write",
            Self::OpenLog => "open the log",
            Self::OpenEvents => "open the event file",
        }
    }

    fn cure(self) -> &'static str {
        match self {
            Self::UseFolder => "choose another folder",
            Self::CreateFolder => "choose a folder that you can write to",
            Self::WriteTable => "pass a --log-dir that you can write to",
            Self::OpenLog => "pass another --log-dir or --log-name",
            Self::OpenEvents => "pass another --events",
        }
    }

    pub fn failed(self, path: impl Into<PathBuf>, source: impl Into<io::Error>) -> StartError {
        StartError::File { task: self, path: path.into(), source: source.into() }
    }
}

impl StartError {
    /// What a shell would give: 127, 126, or 125 for a refusal of the launcher's own.
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::NotFound { .. } => 127,
            Self::NotExecutable { .. } => 126,
            Self::Spawn { source, .. } if source.kind() == io::ErrorKind::NotFound => 127,
            Self::Spawn { source, .. } if !is_exhaustion(source) => 126,
            _ => 125,
        }
    }
}

impl From<&StartError> for Refusal {
    fn from(error: &StartError) -> Self {
        let mut refusal = Self { exit_status: error.exit_status(), ..Self::new(error) };
        if let StartError::DevicesInUse(in_use) = error {
            refusal.check = Some("device-free".to_owned());
            refusal.physical_device_ids = in_use.devices.clone();
        }
        refusal
    }
}

fn is_exhaustion(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE))
}

fn spawn_cure(error: &io::Error) -> &'static str {
    if error.kind() == io::ErrorKind::NotFound {
        "; if it is a script, check its #! line, and that it was not saved with CRLF line ends"
    } else if is_exhaustion(error) {
        "; check `ulimit -a`"
    } else {
        ""
    }
}

fn interpreter(program: &str) -> &'static str {
    if program.ends_with(".py") { "python3" } else { "bash" }
}

fn not_found(program: &str, clue: &LookupHint) -> String {
    let name = brief(program);
    match clue {
        LookupHint::NotBelow(folder) => format!(
            "{name} is not in {}; check the path, which counts from any --chdir",
            brief(&folder.to_string_lossy())
        ),
        LookupHint::WrongPath => format!("{name}; check the path"),
        LookupHint::HereButNotOnPath => format!(
            "{name} is here but not on the PATH; name its interpreter: -- {} {name}",
            interpreter(program)
        ),
        LookupHint::HasSpaces => {
            format!(
                "{name}; no shell is involved, so leave out the quotes or use: -- bash -c '...'"
            )
        }
        LookupHint::None => {
            format!("{name}; check its spelling, or --source the script that sets the PATH")
        }
    }
}
