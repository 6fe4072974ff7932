//! A rank table on its way from the launching machine to a server.

use serde::{Deserialize, Serialize};

use crate::check::{ValidateOptions, load};
use crate::format::Document;
use crate::table::RankTable;

/// A table that the launching machine has read and judged.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SharedTable {
    pub text: String,
    pub is_named: bool,
    /// Whether the table gives only the job's shape.
    pub is_shape: bool,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot read the table that the launching machine sent; install the same version of \
     ranktable on every server"
)]
pub(crate) struct SharedTableUnread;

/// Reads a table that the launching machine has already validated.
pub(crate) fn load_shared(text: &str) -> Result<RankTable, SharedTableUnread> {
    load(&Document::parse(text), &ValidateOptions::default()).table.ok_or(SharedTableUnread)
}
