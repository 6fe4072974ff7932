//! The built-in check: runs in place of a rank, prints its variables, and needs no device.

use std::path::Path;

use crate::cli::context::Context;
use crate::cli::{CliError, Status, output};
use crate::text::{shell_word, shown};

const BINDING: &[&str] = &[
    "RANK_ID",
    "RANK_SIZE",
    "RANK",
    "WORLD_SIZE",
    "LOCAL_RANK",
    "ASCEND_DEVICE_ID",
    "ASCEND_RT_VISIBLE_DEVICES",
    "MASTER_ADDR",
    "MS_ROLE",
    "MS_SCHED_HOST",
    "CM_CHIEF_IP",
    "CM_WORKER_SIZE",
    "MIES_CONTAINER_IP",
    "JOB_ID",
    "RANK_TABLE_FILE",
];

pub(super) fn run(context: &Context) -> Status {
    if let Some(table) = context.variable("RANK_TABLE_FILE")
        && std::fs::File::open(table).is_err()
    {
        let problem = format!("built-in check: cannot open the table {}", shown(Path::new(table)));
        return Err(CliError::new(problem, "check its permissions"));
    }
    let binding = BINDING
        .iter()
        .filter_map(|name| Some(format!(" {name}={}", shell_word(context.variable(name)?))));
    output::print(format!("built-in check ok:{}\n", binding.collect::<String>()))?;
    Ok(0)
}
