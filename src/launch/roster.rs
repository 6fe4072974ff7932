//! A plan's processes, as events name them.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use uzers::os::unix::UserExt;

use super::server_instances::ServerRoles;
use super::spawn::variable;
use crate::event::{Member, Roster};
use crate::plan::{Plan, Process};

pub(crate) fn roster(plan: &Plan) -> Roster {
    let last_rank = plan.processes.iter().rfind(|process| process.rank.is_some());
    let user = uzers::get_user_by_uid(uzers::get_current_uid());
    let home = user.as_ref().map(UserExt::home_dir);
    let folders = plan.processes.iter().flat_map(|process| cann_logs(process, home));
    Roster {
        server_id: plan.server_id.clone(),
        command: last_rank.map(words).unwrap_or_default(),
        processes: plan.processes.iter().map(member).collect(),
        files: plan.named_files.clone(),
        hosts_store: plan.store_helper.as_ref().is_some_and(|store| store.serves_other_servers),
        cann_logs: folders.map(|folder| folder.to_string_lossy().into_owned()).unique().collect(),
    }
}

pub(super) fn roles(plan: &Plan) -> ServerRoles {
    let mut roles = ServerRoles {
        server: plan.server_index,
        whole_roles: plan.whole_roles.iter().cloned().collect(),
        decides_end: plan.decides_end,
        ..ServerRoles::default()
    };
    for process in plan.processes.iter().filter(|process| process.rank.is_some()) {
        if let Some(instance) = &process.instance {
            roles.instances.insert(instance.clone(), (&member(process)).into());
        }
    }
    roles
}

/// Where CANN may keep the process's logs. `home` is the home folder in the user database.
fn cann_logs(process: &Process, home: Option<&Path>) -> Vec<PathBuf> {
    let folder = |name: &str| Some(process.cwd.join(variable(process, name)?));
    let chosen =
        folder("ASCEND_PROCESS_LOG_PATH").or_else(|| Some(folder("ASCEND_WORK_PATH")?.join("log")));
    if let Some(chosen) = chosen {
        return vec![chosen];
    }
    // CANN asks the user database. $HOME is searched too, since a static binary cannot find a user
    // who is only in LDAP.
    let homes = home.map(Path::to_owned).into_iter().chain(folder("HOME"));
    homes.map(|home| home.join("ascend/log")).collect()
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
        spans_servers: process.spans_servers,
        physical_device_ids: process.physical_device_ids.clone(),
        log: process.log.to_string_lossy().into_owned(),
    }
}

pub(super) fn words(process: &Process) -> Vec<String> {
    process.argv.iter().map(|word| word.to_string_lossy().into_owned()).collect()
}
