//! Why a server gives no answer.

use std::io;
use std::time::Duration;

use super::session::Build;
use crate::event::Refusal;
use crate::files::reason;
use crate::text::{printable, span};

/// A server that gave no answer. Its source says why.
#[derive(Debug, thiserror::Error)]
#[error("{host}: {source}")]
#[non_exhaustive]
pub struct HostError {
    /// As it was handed to ssh.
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
        host: String,
        remote: String,
        timeout: Duration,
    },
    /// The connection ended before the agent had greeted.
    Login {
        host: String,
        remote: String,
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
                    .with_cure("install OpenSSH, or correct --ssh-command")
            }
            LinkError::NoGreeting { host, remote, timeout } => {
                Self::new(format!("no answer within {}", span(*timeout))).with_cure(format!(
                    "see that `ssh {host} {remote} --version` works without a prompt"
                ))
            }
            LinkError::Login { host, remote, stderr_line, status } => {
                Self::new(stderr_line).with_cure(login_cure(stderr_line, *status, host, remote))
            }
            LinkError::OtherBuild(build) => Self::new(format!(
                "it has ranktable {}, and this machine has {}",
                printable(&build.to_string()),
                Build::own()
            ))
            .with_cure("install the same build everywhere"),
            LinkError::Broken { stderr_line } => {
                Self::new(format!("the connection was lost: {stderr_line}"))
            }
            LinkError::Silent { timeout } => {
                Self::new(format!("it has not answered for {}", span(*timeout)))
                    .with_cure("see that it is not stuck, as on a dead NFS mount")
            }
            LinkError::StrangeReply => {
                Self::new("its reply is not understood").with_cure("install one version everywhere")
            }
            LinkError::Refused(refusal) => Self {
                message: printable(&refusal.message).into_owned(),
                cure: refusal.cure.as_deref().map(|cure| printable(cure).into_owned()),
                ..refusal.clone()
            },
        }
    }
}

/// The status comes first, since a shell's words depend on the shell and its language.
fn login_cure(stderr_line: &str, status: Option<i32>, host: &str, remote: &str) -> String {
    let says_missing = stderr_line.contains("not found")
        || (stderr_line.contains("No such file") && !stderr_line.contains("home directory"));
    if status == Some(127) || says_missing {
        "install ranktable there, or pass --remote-command with its path".to_owned()
    } else if status == Some(126) {
        "run `chmod +x` on ranktable there, or install the build for that machine".to_owned()
    } else if stderr_line.contains("Permission denied") {
        format!("install your key with `ssh-copy-id {host}`, or pass --ssh-command")
    } else if stderr_line.contains("Host key") {
        format!("check its key by running `ssh {host}` once")
    } else {
        format!("see that `ssh {host} {remote} --version` works")
    }
}
