//! A plan's processes, as events name them.

use itertools::Itertools;

use super::spawn::variable;
use crate::event::{Member, Roster};
use crate::plan::{Plan, Process};

pub(crate) fn roster(plan: &Plan) -> Roster {
    let last_rank = plan.processes.iter().rfind(|process| process.rank.is_some());
    Roster {
        server_id: plan.server_id.clone(),
        command: last_rank.map(words).unwrap_or_default(),
        processes: plan.processes.iter().map(member).collect(),
        files: plan.named_files.clone(),
        hosts_store: plan.store_helper.as_ref().is_some_and(|store| store.serves_other_servers),
        cann_logs: plan.processes.iter().filter_map(cann_logs).unique().collect(),
    }
}

/// Where CANN will keep the process's logs.
fn cann_logs(process: &Process) -> Option<String> {
    let folder = |name: &str| Some(process.cwd.join(variable(process, name)?));
    let chosen = folder("ASCEND_PROCESS_LOG_PATH")
        .or_else(|| Some(folder("ASCEND_WORK_PATH")?.join("log")))
        .or_else(|| Some(folder("HOME")?.join("ascend/log")));
    Some(chosen?.to_string_lossy().into_owned())
}

pub(super) fn member(process: &Process) -> Member {
    let may_have_workers = process.is_wrapper || process.physical_device_ids.len() != 1;
    Member {
        name: process.name.clone(),
        rank: process.rank,
        instance: process.instance.clone(),
        is_service: process.is_service,
        is_wrapper: process.is_wrapper,
        first_worker_rank: if may_have_workers { process.first_worker_rank } else { 0 },
        max_restarts: process.max_restarts,
        physical_device_ids: process.physical_device_ids.clone(),
        log: process.log.to_string_lossy().into_owned(),
    }
}

pub(super) fn words(process: &Process) -> Vec<String> {
    process.argv.iter().map(|word| word.to_string_lossy().into_owned()).collect()
}
