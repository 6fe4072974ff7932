//! Who hosts PyTorch's store. torchrun's agent does, so that the store outlives rank 0. Here a
//! helper takes the agent's place, and uses PyTorch's own class, since the protocol changes between
//! releases.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::Process;
use crate::event::Exit;

const PROGRAM: &str = include_str!("store.py");
/// The program is in a variable, so that it does not fill the output of `ps`.
const ARGUMENTS: [&str; 3] =
    ["-c", "import os; exec(os.environ['RANKTABLE_STORE_PROGRAM'])", "ranktable-store"];
pub(crate) const NO_TORCH: Exit = Exit::Code(3);

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) enum StoreHost {
    #[default]
    Rank0,
    /// A helper in this Python, which starts with the ranks of each attempt.
    Helper(PathBuf),
    /// A helper in this Python, through which separate launchers meet before their ranks start.
    Rendezvous(PathBuf),
}

/// The helper that starts with a server's ranks.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct StoreHelper {
    pub process: Process,
    pub port: u16,
    pub serves_other_servers: bool,
}

impl StoreHelper {
    /// The helper that `rank` expects, if any. The user's `-e` may have changed that.
    pub(super) fn new(python: &Path, rank: &Process, servers: usize) -> Option<Self> {
        if rank.env.get("TORCHELASTIC_USE_AGENT_STORE")? != "True" {
            return None;
        }
        let port = rank.env.get("MASTER_PORT")?.to_str()?.parse().ok()?;
        let process = store_process(python, rank, &json!({ "port": port }));
        Some(Self { process, port, serves_other_servers: servers > 1 })
    }
}

/// The helper's process. It has the environment of a rank, so that it imports the same PyTorch.
pub(crate) fn store_process(python: &Path, rank: &Process, task: &Value) -> Process {
    let mut env = rank.env.clone();
    env.insert("RANKTABLE_STORE_PROGRAM".to_owned(), PROGRAM.into());
    env.insert("RANKTABLE_STORE_TASK".to_owned(), task.to_string().into());
    // Otherwise `import torch` would load torch_npu, and the driver with it.
    env.insert("TORCH_DEVICE_BACKEND_AUTOLOAD".to_owned(), "0".into());
    // With `True`, PyTorch would hide that the port is in use.
    env.insert("TORCHELASTIC_USE_AGENT_STORE".to_owned(), "False".into());
    let mut argv = vec![python.into()];
    argv.extend(ARGUMENTS.map(Into::into));
    Process { name: "store".to_owned(), rank: None, cpus: None, env, argv, ..rank.clone() }
}
