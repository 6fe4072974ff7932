//! The options for checking a table.

use std::path::PathBuf;

use crate::table::Chip;

/// A program that reads the table before HCCL does, and has demands of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reader {
    /// The MindIE server, for inference on several nodes.
    MindIe,
}

/// How to judge a table. By default it passes if HCCL would take it on some chip.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ValidateOptions {
    /// Judge as HCCL does on this chip.
    pub chip: Option<Chip>,
    /// Add this reader's demands.
    pub reader: Option<Reader>,
    /// The names of the rules that are not reported.
    pub allow: Vec<String>,
    /// Where the file lies, with symlinks resolved. Without it the path is not checked.
    pub path: Option<PathBuf>,
    /// The file's permission bits, which MindIE checks.
    pub mode: Option<u32>,
    #[cfg(feature = "cli")]
    pub(crate) site_schema: Option<super::SiteSchema>,
}

impl ValidateOptions {
    pub(super) fn allows(&self, rule: &str) -> bool {
        self.allow.iter().any(|name| name == rule)
    }
}
