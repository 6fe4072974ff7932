//! The index that Slurm, MPI or Kubernetes gives a server, when it starts one process on each
//! server.

use super::{Environment, PlanFault};
use crate::text::count;

/// Each variable with a server's index, and the variables with the number of servers. MPI comes
/// first, since `mpirun` inside a Slurm job copies the batch script's variables to every process.
const INDEX_VARIABLES: &[(&str, &[&str])] = &[
    ("OMPI_COMM_WORLD_RANK", &["OMPI_COMM_WORLD_SIZE"]),
    ("PMI_RANK", &["PMI_SIZE"]),
    ("SLURM_NODEID", &["SLURM_STEP_NUM_NODES", "SLURM_NNODES"]),
    ("JOB_COMPLETION_INDEX", &[]),
    ("VC_TASK_INDEX", &["MA_NUM_HOSTS"]),
    ("VK_TASK_INDEX", &[]),
    ("MS_NODE_RANK", &[]),
    ("CM_RANK", &[]),
];

/// This server's index among `servers`, and where it comes from.
pub(crate) fn place(
    environment: &Environment,
    host_name: &str,
    servers: usize,
) -> Result<Option<(usize, String)>, PlanFault> {
    let number = |name: &str| environment.get(name)?.to_str()?.parse::<usize>().ok();
    // MindCluster's PyTorch jobs have the pod's index in RANK.
    let mindcluster = environment.contains_key("MINDX_TASK_ID").then_some(("RANK", &[][..]));
    let mut known = INDEX_VARIABLES.iter().copied().chain(mindcluster);
    let Some((name, index, sizes)) =
        known.find_map(|(name, sizes)| Some((name, number(name)?, sizes)))
    else {
        return Ok(None);
    };
    let tasks = volcano_tasks(environment);
    if name.ends_with("_TASK_INDEX") && tasks.len() > 1 {
        let pod = environment.get("HOSTNAME").and_then(|name| name.to_str()).unwrap_or(host_name);
        return place_among_tasks(&tasks, pod, index, servers).map(Some);
    }
    let size = sizes.iter().find_map(|name| Some((*name, number(name)?)));
    let (name, value) = match size.filter(|(_, size)| *size != servers) {
        Some(wrong_size) => wrong_size,
        None if index >= servers => (name, index),
        None => return Ok(Some((index, format!("${name} is {index}")))),
    };
    Err(PlanFault::server(
        format!("${name} is {value}, but the table has {}", count(servers, "server")),
        "start one `launch` for each server, or one `exec` for each rank",
    ))
}

/// The pods of each task of a Volcano job. A master's come first.
fn volcano_tasks(environment: &Environment) -> Vec<Vec<&str>> {
    let mut tasks: Vec<_> = environment
        .iter()
        .filter(|(name, _)| name.starts_with("VC_") && name.ends_with("_HOSTS"))
        .filter_map(|(name, hosts)| Some((name, hosts.to_str().filter(|text| !text.is_empty())?)))
        .collect();
    tasks.sort_by_key(|(name, _)| *name != "VC_MASTER_HOSTS");
    let pods = tasks.into_iter().map(|(_, hosts)| hosts.split(','));
    pods.map(|hosts| hosts.filter_map(|host| host.split('.').next()).collect()).collect()
}

/// Volcano's index counts within a task, so the master and the first worker both have 0.
fn place_among_tasks(
    tasks: &[Vec<&str>],
    pod: &str,
    index: usize,
    servers: usize,
) -> Result<(usize, String), PlanFault> {
    // Other tasks, such as an evaluator, may be no part of the job.
    if tasks.iter().any(|pods| pods.len() == servers && pods.contains(&pod)) {
        return Ok((index, format!("its index in its Volcano task is {index}")));
    }
    let all = tasks.concat();
    match all.iter().position(|name| *name == pod) {
        Some(position) if all.len() == servers => {
            Ok((position, format!("{pod} is pod {position} of the Volcano job")))
        }
        _ => Err(PlanFault::server(
            format!(
                "Volcano numbers the pods separately in each of the job's {}, so its index does \
                 not say which of the {} this is",
                count(tasks.len(), "task"),
                count(servers, "server")
            ),
            "pass --server-index",
        )),
    }
}
