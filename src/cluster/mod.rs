//! The same work on every server, through the system's OpenSSH.
//!
//! Each server runs `ranktable agent`, a fixed command line. All else travels as JSON on its
//! standard streams, so no host name, path or argument ever passes through a shell. An agent lives
//! only as long as its connection.

mod fleet;
mod job;
mod link;
pub(crate) mod protocol;

pub(crate) use fleet::{Progress, ask_all};
pub(crate) use job::{JobOptions, Notice, run_job};
pub(crate) use link::Ssh;

use crate::table::{Form, RankTable};

/// What to hand to ssh for each server.
pub(crate) fn hosts_of(table: &RankTable) -> Result<Vec<String>, String> {
    if table.form == Form::V2_0 {
        return Err(
            "a 2.0 table names no servers, so --ssh cannot reach them; run the command on each with --server-index"
                .to_owned(),
        );
    }
    table.servers.iter().map(|server| server.destination().map(str::to_owned)).collect()
}
