//! Why a plan's processes cannot be started.

use std::io;
use std::path::PathBuf;

use crate::event::Refusal;
use crate::files::reason;
use crate::store::DevicesInUse;
use crate::text::{brief, shown};

#[derive(Debug, thiserror::Error)]
#[error("{}", Refusal::from(self))]
pub(crate) enum StartError {
    NoCommand,
    NotFound {
        program: String,
        hint: LookupHint,
    },
    NotExecutable {
        program: String,
    },
    Spawn {
        process: String,
        program: String,
        source: io::Error,
    },
    File {
        task: FileTask,
        path: PathBuf,
        source: io::Error,
    },
    LogIsStream {
        path: PathBuf,
    },
    #[error(transparent)]
    DevicesInUse(#[from] DevicesInUse),
    System(#[from] io::Error),
}

const CHECK_LIMITS: &str = "check the limits with `ulimit -a`";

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
    FindTable,
    OpenLog,
    OpenEvents,
}

impl FileTask {
    fn verb(self) -> &'static str {
        match self {
            Self::UseFolder => "write to",
            Self::CreateFolder => "create",
            Self::WriteTable => "write",
            Self::FindTable => "find the table",
            Self::OpenLog => "open the log",
            Self::OpenEvents => "open the event file",
        }
    }

    fn cure(self) -> &'static str {
        match self {
            Self::UseFolder => "choose another folder",
            Self::CreateFolder => "choose a folder that you can write to",
            Self::WriteTable => "pass a --log-dir that you can write to",
            Self::FindTable => "put the table back, because each restart reads it",
            Self::OpenLog => "choose another path with --log-dir or --log-name",
            Self::OpenEvents => "choose another file with --events",
        }
    }

    pub fn failed(self, path: impl Into<PathBuf>, source: impl Into<io::Error>) -> StartError {
        StartError::File { task: self, path: path.into(), source: source.into() }
    }
}

impl StartError {
    /// The exit code that a shell would give, 127 or 126, or 125 for the launcher's own refusal.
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
        let refusal = match error {
            StartError::NoCommand => Self::new("the plan has no command"),
            StartError::NotFound { program, hint } => not_found(program, hint),
            StartError::NotExecutable { program } => {
                let name = brief(program);
                Self::new(format!("cannot run {name}: the file is not executable")).with_cure(
                    format!(
                        "run `chmod +x` on the file, or put the interpreter first: -- {} {name}",
                        interpreter(program)
                    ),
                )
            }
            StartError::Spawn { process, program, source } => not_spawned(process, program, source),
            StartError::File { task, path, source } => {
                Self::new(format!("cannot {} {}: {}", task.verb(), shown(path), reason(source)))
                    .with_cure(task.cure())
            }
            StartError::LogIsStream { path } => Self::new(format!(
                "the log {} is a stream of the launcher, and the ranks cannot write to it",
                shown(path)
            ))
            .with_cure("leave --log-name out, because ranktable already shows the ranks' output"),
            StartError::DevicesInUse(in_use) => in_use.refusal(),
            StartError::System(source) => {
                Self::new(format!("cannot set up the supervisor: {}", reason(source)))
                    .with_cure(CHECK_LIMITS)
            }
        };
        Self { exit_status: error.exit_status(), ..refusal }
    }
}

fn is_exhaustion(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE))
}

fn not_spawned(process: &str, program: &str, error: &io::Error) -> Refusal {
    let problem = format!("cannot start {process} as {}: {}", brief(program), reason(error));
    let refusal = Refusal::new(problem);
    if error.kind() == io::ErrorKind::NotFound {
        refusal.with_cure(
            "if the program is a script, check its #! line, and check that the file does not have \
             Windows (CRLF) line ends",
        )
    } else if is_exhaustion(error) {
        refusal.with_cure(CHECK_LIMITS)
    } else {
        refusal
    }
}

fn interpreter(program: &str) -> &'static str {
    if program.ends_with(".py") { "python3" } else { "bash" }
}

fn not_found(program: &str, hint: &LookupHint) -> Refusal {
    let name = brief(program);
    let problem = |detail: &str| Refusal::new(format!("command not found: {name}{detail}"));
    match hint {
        LookupHint::NotBelow(folder) => {
            problem(&format!(" is not in {}", brief(&folder.to_string_lossy())))
                .with_cure("check the path; with --chdir, the path is relative to that folder")
        }
        LookupHint::WrongPath => problem("").with_cure("check the path"),
        LookupHint::HereButNotOnPath => problem(" is in the working folder, but not on the PATH")
            .with_cure(format!("put the interpreter first: -- {} {name}", interpreter(program))),
        LookupHint::HasSpaces => problem("").with_cure(
            "ranktable does not use a shell, so leave out the quotes, or use: -- bash -c '...'",
        ),
        LookupHint::None => problem("")
            .with_cure("check the spelling, or pass --source with the script that sets the PATH"),
    }
}
