//! The options for checking a table.

use std::path::PathBuf;

use crate::table::Chip;

/// A program that reads the table before HCCL does, and has its own requirements.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reader {
    /// The MindIE server, for inference on several servers.
    MindIe,
}

/// How to check a table. By default, a table passes if HCCL accepts it on at least one chip.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ValidateOptions {
    /// Check the table against this chip.
    pub chip: Option<Chip>,
    /// Also check the requirements of this program.
    pub reader: Option<Reader>,
    /// The names of the rules that are not reported.
    pub allow: Vec<String>,
    /// The file's path, with symlinks resolved. With `None`, the path is not checked.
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
