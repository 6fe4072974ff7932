//! Why a server gives no answer.

use std::io;
use std::time::Duration;

use super::session::Build;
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
pub(crate) enum LinkError {
    #[error("cannot run {}: {}; install OpenSSH, or correct --ssh-command", printable(.program), reason(.source))]
    NoSsh { program: String, source: io::Error },
    #[error("no answer within {}; see that `ssh {host} {remote} --version` works without a prompt", span(*.timeout))]
    NoGreeting { host: String, remote: String, timeout: Duration },
    /// It ended before the agent had greeted. `said` is the telling line of standard error.
    #[error("{said}; {}", login_cure(.said, *.status, .host, .remote))]
    Login { host: String, remote: String, said: String, status: Option<i32> },
    #[error(
        "it has ranktable {}, and this machine has {}; install the same build everywhere",
        printable(&.0.to_string()),
        Build::own()
    )]
    OtherBuild(Build),
    #[error("the connection was lost: {said}")]
    Broken { said: String },
    #[error("it has not answered for {}; see that it is not stuck, as on a dead NFS mount", span(*.timeout))]
    Silent { timeout: Duration },
    #[error("its reply is not understood; install one version everywhere")]
    StrangeReply,
    #[error("{}", printable(.message))]
    Refused { message: String },
}

/// The status comes first, since a shell's words depend on the shell and its language.
fn login_cure(said: &str, status: Option<i32>, host: &str, remote: &str) -> String {
    let says_missing = said.contains("not found")
        || (said.contains("No such file") && !said.contains("home directory"));
    if status == Some(127) || says_missing {
        "install ranktable there, or pass --remote-command with its path".to_owned()
    } else if status == Some(126) {
        "run `chmod +x` on ranktable there, or install the build for that machine".to_owned()
    } else if said.contains("Permission denied") {
        format!("install your key with `ssh-copy-id {host}`, or pass --ssh-command")
    } else if said.contains("Host key") {
        format!("check its key by running `ssh {host}` once")
    } else {
        format!("see that `ssh {host} {remote} --version` works")
    }
}
