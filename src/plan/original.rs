//! Another launcher, whose command line the user has kept. Its ranks get what it would give them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Original {
    Torchrun {
        role: String,
        /// `TORCHELASTIC_RUN_ID`. By default the job's id.
        run_id: Option<String>,
        /// The Python that the command's first word stands for, if it stands for one.
        python: Option<WhichPython>,
        /// Whether the command has the word `--local-rank=${local_rank}`, as
        /// `torch.distributed.launch` adds it. PyTorch before 2.0 spells it `--local_rank`.
        passes_local_rank: bool,
        /// Whether the launchers may number their nodes by themselves.
        is_c10d: bool,
    },
    Msrun {
        /// The job's size, where a launcher sees only its own share. The shares may differ.
        workers: Option<usize>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum WhichPython {
    /// The Python that torchrun is installed in.
    OfTorchrun,
    /// The Python that `python -m` would run.
    FirstOnPath,
}

impl Original {
    pub fn is_msrun(&self) -> bool {
        matches!(self, Self::Msrun { .. })
    }

    /// A word of the command as a rank gets it. Our own placeholders mean nothing there.
    pub(super) fn fill(&self, word: &OsStr, local_rank: u32) -> OsString {
        match self {
            Self::Torchrun { .. } => OsString::from_vec(with_macro(word.as_bytes(), local_rank)),
            Self::Msrun { .. } => word.to_owned(),
        }
    }
}

/// torchrun passes each argument through Python's `Template`, with one variable.
fn with_macro(mut rest: &[u8], local_rank: u32) -> Vec<u8> {
    let mut filled = Vec::new();
    while let Some((&first, after)) = rest.split_first() {
        let bare = rest.strip_prefix(b"$local_rank").filter(|after| !continues_name(after));
        if let Some(after) = rest.strip_prefix(b"${local_rank}").or(bare) {
            filled.extend(local_rank.to_string().bytes());
            rest = after;
        } else {
            filled.push(first);
            rest = rest.strip_prefix(b"$$").unwrap_or(after);
        }
    }
    filled
}

fn continues_name(text: &[u8]) -> bool {
    text.first().is_some_and(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
}
