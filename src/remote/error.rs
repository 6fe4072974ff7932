//! Why a server gives no answer.

use std::io;
use std::time::Duration;

use super::session::Build;
use crate::event::Refusal;
use crate::files::reason;
use crate::text::{printable, span};

/// A server that gave no answer. The [`source`](std::error::Error::source) of this error says why.
#[derive(Debug, thiserror::Error)]
#[error("{host}: {source}")]
#[non_exhaustive]
pub struct HostError {
    /// The host, as it was passed to ssh.
    pub host: String,
    pub(crate) source: LinkError,
}

#[derive(Debug, thiserror::Error)]
#[error("{}", Refusal::from(self))]
pub(crate) enum LinkError {
    NoSsh {
        program: String,
        source: io::Error,
    },
    NoGreeting {
        /// A command with which the user can test the connection to the host.
        trial: String,
        timeout: Duration,
    },
    /// The connection ended before the agent had greeted.
    Login {
        host: String,
        trial: String,
        is_remote_named: bool,
        stderr_line: String,
        status: Option<i32>,
    },
    OtherBuild(Build),
    Broken {
        stderr_line: String,
    },
    Silent {
        timeout: Duration,
    },
    StrangeReply,
    Refused(Refusal),
}

impl From<&LinkError> for Refusal {
    fn from(error: &LinkError) -> Self {
        match error {
            LinkError::NoSsh { program, source } => {
                Self::new(format!("cannot run {}: {}", printable(program), reason(source)))
                    .with_cure("install OpenSSH, or check the value of --ssh-command")
            }
            LinkError::NoGreeting { trial, timeout } => {
                Self::new(format!("no answer within {}", span(*timeout)))
                    .with_cure(format!("check that `{trial}` works without a prompt"))
            }
            LinkError::Login { host, trial, is_remote_named, stderr_line, status } => {
                let mut cure = login_cure(stderr_line, *status, host, trial);
                if *is_remote_named && let Some(own) = remote_cure(stderr_line, *status) {
                    cure = own.to_owned();
                }
                Self::new(stderr_line).with_cure(cure)
            }
            LinkError::OtherBuild(build) => Self::new(format!(
                "the server has ranktable {}, and this machine has {}",
                printable(&build.to_string()),
                Build::own()
            ))
            .with_cure("install the same build on every server, or leave out --remote-command"),
            LinkError::Broken { stderr_line } => {
                Self::new(format!("the connection was lost: {stderr_line}"))
            }
            LinkError::Silent { timeout } => {
                Self::new(format!("the server has not answered for {}", span(*timeout)))
                    .with_cure("check whether the server is stuck, for example on a dead NFS mount")
            }
            LinkError::StrangeReply => Self::new("cannot understand the server's reply")
                .with_cure("install the same version of ranktable on every server"),
            LinkError::Refused(refusal) => Self {
                message: printable(&refusal.message).into_owned(),
                cure: refusal.cure.as_deref().map(|cure| printable(cure).into_owned()),
                ..refusal.clone()
            },
        }
    }
}

/// The fix if the shell could not run a `--remote-command`. The exit code comes first, since a
/// shell's words depend on the shell and its language.
fn remote_cure(stderr_line: &str, status: Option<i32>) -> Option<&'static str> {
    let says_missing = stderr_line.contains("not found")
        || (stderr_line.contains("No such file") && !stderr_line.contains("home directory"));
    if status == Some(127) || says_missing {
        Some("install ranktable on the server, or pass --remote-command with its path")
    } else if status == Some(126) {
        Some(
            "run `chmod +x` on the server's ranktable, or install the build for the \
             server's architecture",
        )
    } else {
        None
    }
}

fn login_cure(stderr_line: &str, status: Option<i32>, host: &str, trial: &str) -> String {
    if matches!(status, Some(126 | 127)) {
        format!("check that `{trial}` works, or pass --remote-command with the path of ranktable")
    } else if stderr_line.contains("Permission denied") {
        format!("install your key with `ssh-copy-id {host}`, or pass --ssh-command")
    } else if stderr_line.contains("Host key") {
        format!("check the server's host key by running `ssh {host}` once")
    } else {
        format!("check that `{trial}` works")
    }
}
