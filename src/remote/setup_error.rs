//! Says why a server could not be given an agent, and what to do.

use super::bootstrap::SetupFault;
use super::session::Build;
use crate::doctor::checks::CONTAINER_NETWORK;
use crate::event::Refusal;
use crate::text::printable;

/// What is known of a script that has failed.
pub(super) struct FailedSetup<'a> {
    pub fault: SetupFault,
    /// The server's `uname -m`.
    pub machine: &'a str,
    pub container: &'a str,
    pub stderr: &'a str,
}

impl FailedSetup<'_> {
    pub fn refusal(&self) -> Refusal {
        let container = self.container;
        let last_line = self.stderr.lines().rfind(|line| !line.trim().is_empty());
        let detail = last_line.unwrap_or("no reason was given").trim();
        let other_folder = "or set XDG_CACHE_HOME on the server to another folder";
        match self.fault {
            SetupFault::NoBinary => {
                self.needs_install("this machine has no binary of that build to send")
            }
            SetupFault::OtherMachine => self.needs_install(&format!(
                "this machine's binary is for {}, but the server is {}",
                std::env::consts::ARCH,
                self.machine
            )),
            SetupFault::NoExec => self.needs_install(&format!(
                "a copy cannot run from {detail}, which is mounted with noexec"
            )),
            SetupFault::DoesNotRun => self.needs_install(&format!(
                "the copy that was sent does not run: {}",
                without_copy(detail)
            )),
            SetupFault::NoFolder => self.needs_install(&format!(
                "a private copy cannot be stored in the home folder or in the temporary folder: \
                 {detail}"
            )),
            SetupFault::NotWritten => {
                Refusal::new(format!("cannot store a copy of ranktable on the server: {detail}"))
                    .with_cure(format!("make room in ~/.cache, {other_folder}"))
            }
            SetupFault::Cut => {
                Refusal::new("only a part of the ranktable binary reached the server")
                    .with_cure("try again")
            }
            SetupFault::NoEngine => Refusal::new(format!(
                "cannot enter container {container}: neither docker nor podman is on the PATH"
            ))
            .with_cure("install docker or podman, or leave out --container"),
            SetupFault::Stopped => Refusal::new(format!("container {container} is not running"))
                .with_cure(format!(
                    "start the container, for example with `docker start {container}`"
                )),
            SetupFault::NoContainer => self.no_container(),
        }
    }

    fn needs_install(&self, reason: &str) -> Refusal {
        let build = Build::own();
        let machine = self.machine;
        let file = if matches!(machine, "aarch64" | "x86_64") {
            format!(
                "ranktable-{machine}-linux.tar.gz (`.ci/dist {machine} dist` builds it from the same source)"
            )
        } else {
            "a ranktable that is built from the same source".to_owned()
        };
        Refusal::new(format!("ranktable {build} is not installed there, and {reason}")).with_cure(
            format!("install {file} on the PATH there, or pass --remote-command with its path"),
        )
    }

    /// The engines' words are the only sign of why they did not show the container.
    fn no_container(&self) -> Refusal {
        let container = self.container;
        let line_with =
            |words: &str| self.stderr.lines().find(|line| line.to_lowercase().contains(words));
        if let Some(line) = line_with("permission denied") {
            return Refusal::new(format!("this user may not use the container engine: {line}"))
                .with_cure("add the user to the group `docker`, or log in as another user");
        }
        if line_with("no such container").or(line_with("no such object")).is_some() {
            return Refusal::new(format!("there is no container {container}")).with_cure(
                "start the container, or check the value of --container; `docker ps` or `podman \
                 ps` lists the containers",
            );
        }
        let line = self.stderr.lines().next_back().unwrap_or_default();
        Refusal::new(format!("cannot find container {container}: {line}")).with_cure(
            "check that `docker ps` or `podman ps` works on the server and lists the container",
        )
    }
}

/// A loader's message without the temporary file's name, which differs on every server.
fn without_copy(line: &str) -> String {
    let parts = line.split(": ").filter(|part| !part.contains("/part."));
    let message = parts.collect::<Vec<_>>().join(": ");
    if message.is_empty() { line.to_owned() } else { message }
}

pub(super) fn own_network(container: &str) -> Refusal {
    let check = CONTAINER_NETWORK.name;
    let problem = format!(
        "container {} does not use the host's network, so the other servers cannot reach its ranks",
        printable(container)
    );
    let cure = format!(
        "create the container with --net=host, or pass --allow {check} if the ranks are reachable"
    );
    Refusal { check: Some(check.to_owned()), ..Refusal::new(problem).with_cure(cure) }
}
