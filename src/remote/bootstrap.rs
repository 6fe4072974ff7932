//! The shell scripts that start an agent on a server, and what they report before it greets.

use serde::{Deserialize, Serialize};

use super::binary::Binary;
use super::session::Build;

const FIND_AGENT: &str = include_str!("find_agent.sh");
const ENTER_CONTAINER: &str = include_str!("enter_container.sh");
/// The variable that `enter_container.sh` sets to the container's name.
pub(crate) const CONTAINER_VARIABLE: &str = "RANKTABLE_CONTAINER";

/// What a script reports. The scripts spell these names.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Setup {
    /// The server has no ranktable of this build, and this is its `uname -m`.
    Machine(String),
    /// The server waits for the binary's bytes.
    Send,
    /// The container does not have the host's network.
    OwnNetwork,
    #[serde(untagged)]
    Failed(SetupFault),
}

/// Why a script has started no agent.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) enum SetupFault {
    /// This machine has no binary to send.
    NoBinary,
    OtherMachine,
    NoFolder,
    NoExec,
    NotWritten,
    Cut,
    DoesNotRun,
    NoEngine,
    /// No engine shows the container. Their messages say why.
    NoContainer,
    Stopped,
}

/// The start of the name of each cache folder that holds this build.
pub(crate) fn copy_prefix() -> String {
    let Build { version, source } = Build::own();
    format!("copy-{version}-{}-", source.unwrap_or_default())
}

/// The words of a command that becomes an agent of this build. It tries `program` first.
pub(super) fn find_agent(program: &str, binary: Option<&Binary>) -> Vec<String> {
    let machine = rustix::system::uname().machine().to_string_lossy().into_owned();
    let size = binary.map_or(0, Binary::size);
    // The same source can be built into several binaries. If there is no binary to send, any cached
    // copy of this build is good enough.
    let suffix = if binary.is_some() { format!("{machine}-{size}") } else { "*".to_owned() };
    let greeting = serde_json::to_string(&Build::own()).unwrap_or_default();
    let mut words = shell(&one_line(FIND_AGENT));
    words.extend([program.to_owned(), greeting, copy_prefix(), suffix, machine, size.to_string()]);
    words
}

/// The words of a command that runs `command` in a container.
pub(super) fn in_container(name: &str, command: Vec<String>) -> Vec<String> {
    let mut words = shell(&one_line(ENTER_CONTAINER));
    words.push(name.to_owned());
    words.extend(command);
    words
}

/// The words of a command that runs shell text. Arguments may be added to them.
pub(super) fn shell(text: &str) -> Vec<String> {
    ["sh", "-c", text, "sh"].map(str::to_owned).into()
}

/// Joins words into text that sh, csh and fish all split into the same words.
pub(super) fn for_login_shell(words: &[String]) -> String {
    words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ")
}

fn quote(word: &str) -> String {
    if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
        return word.to_owned();
    }
    let mut quoted = String::from("'");
    let mut characters = word.chars().peekable();
    while let Some(character) = characters.next() {
        // Within single quotes, csh expands `!`, and fish takes `\\` and `\'` for escapes.
        let is_escape =
            character == '\\' && matches!(characters.peek(), None | Some('\\' | '\'' | '!'));
        if is_escape || matches!(character, '\'' | '!') {
            quoted.extend(['\'', '\\', character, '\'']);
        } else {
            quoted.push(character);
        }
    }
    quoted + "'"
}

/// A script without its comments and line ends, since csh takes no line end within quotes.
fn one_line(script: &str) -> String {
    let mut joined = String::new();
    for line in script.lines().map(str::trim) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let opens_block = line.ends_with(" {") || line.ends_with("; do");
        joined += line;
        joined += if opens_block { " " } else { "; " };
    }
    joined
}
