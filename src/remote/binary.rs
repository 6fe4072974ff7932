//! The binary that is sent to a server which has none of this build.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use super::session::{AGENT, Build, Reply};
use crate::sys::Lines;

const GREETING_TIMEOUT: Duration = Duration::from_secs(10);

static IS_PROGRAM_AN_AGENT: AtomicBool = AtomicBool::new(false);

/// Notes that this program serves as an agent when it is run with `agent`, and so may be sent. A
/// program that only uses the library must never be run on a server.
pub(crate) fn note_program_is_agent() {
    IS_PROGRAM_AN_AGENT.store(true, Ordering::Relaxed);
}

pub(super) struct Binary {
    pub path: PathBuf,
    /// The open file, which stays the same if an upgrade replaces the path.
    file: File,
    size: usize,
    /// The file's bytes while any connection sends them. All connections share them.
    bytes: Mutex<Weak<Vec<u8>>>,
}

impl Binary {
    /// This program if it is an agent, else the `ranktable` on the `PATH` if that is of this build.
    pub fn find() -> Option<Self> {
        if IS_PROGRAM_AN_AGENT.load(Ordering::Relaxed) {
            return Self::open(std::env::current_exe().ok()?, "/proc/self/exe".as_ref());
        }
        let folders = std::env::var_os("PATH")?;
        let mut paths = std::env::split_paths(&folders).map(|folder| folder.join("ranktable"));
        let path = std::path::absolute(paths.find(|path| path.is_file())?).ok()?;
        let binary = Self::open(path.clone(), &path)?;
        is_of_this_build(&path).then_some(binary)
    }

    /// Returns `None` for a wrapper script, which would not work on another machine.
    fn open(path: PathBuf, content: &Path) -> Option<Self> {
        let mut file = File::open(content).ok()?;
        let mut magic = [0; 4];
        file.read_exact(&mut magic).ok()?;
        let size = file.metadata().ok()?.len().try_into().ok()?;
        (&magic == b"\x7fELF").then(|| Self { path, file, size, bytes: Mutex::default() })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn bytes(&self) -> io::Result<Arc<Vec<u8>>> {
        let mut shared = self.bytes.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(bytes) = shared.upgrade() {
            return Ok(bytes);
        }
        let mut bytes = vec![0; self.size];
        self.file.read_exact_at(&mut bytes, 0)?;
        let bytes = Arc::new(bytes);
        *shared = Arc::downgrade(&bytes);
        Ok(bytes)
    }
}

fn is_of_this_build(program: &Path) -> bool {
    let mut command = Command::new(program);
    command.arg(AGENT).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let Ok(mut child) = command.spawn() else { return false };
    let reply = child.stdout.take().and_then(|pipe| Lines::new(pipe).wait(Some(GREETING_TIMEOUT)));
    let _ = child.kill();
    let _ = child.wait();
    matches!(reply, Some(Ok(Reply::Hello(build))) if build == Build::own())
}
