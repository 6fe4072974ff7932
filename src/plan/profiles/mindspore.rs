//! MindSpore's dynamic cluster: workers, and one scheduler that they register with.

use super::{Rank, ServerView, Variables};
use crate::plan::{Original, PlanFault};

pub(super) fn set(
    view: &ServerView,
    rank: &Rank,
    variables: &mut Variables,
) -> Result<(), PlanFault> {
    set_common(view, variables)?;
    variables.set("MS_ROLE", "MS_WORKER");
    // Without a numeric id, the scheduler numbers the workers in the order in which they register.
    if !view.options.is_index_open {
        variables.set("MS_NODE_ID", rank.id);
        variables.set("RANK_ID", rank.id);
    }
    variables.set("RANK_SIZE", worker_count(view));
    match view.options.original {
        Some(_) => variables.set("DEVICE_ID", rank.device),
        None => variables.set_device(rank.device),
    }
    if view.meeting.literal_address("MS_SCHED_HOST")?.is_ipv6() {
        variables.set("MS_WORKER_IP", view.meeting.own_address()?);
    }
    Ok(())
}

/// The scheduler is the user's own command, with another role and no device.
pub(in crate::plan) fn scheduler(view: &ServerView) -> Result<Variables, PlanFault> {
    let mut variables = Variables { listens_on: Some(view.meeting.port), ..Variables::default() };
    set_common(view, &mut variables)?;
    variables.set("MS_ROLE", "MS_SCHED");
    // msrun sets RANK_ID too, for scripts that read it before they look at their role.
    variables.set("RANK_ID", 0);
    if view.options.original.is_some() {
        variables.set("RANK_SIZE", worker_count(view));
    }
    Ok(variables)
}

fn worker_count(view: &ServerView) -> usize {
    match view.options.original {
        Some(Original::Msrun { workers: Some(workers) }) => workers,
        _ => view.world_size,
    }
}

fn set_common(view: &ServerView, variables: &mut Variables) -> Result<(), PlanFault> {
    if view.meeting.port < 1024 {
        return Err(PlanFault::option(
            "MindSpore needs a --master-port of 1024 or higher",
            "pass a higher port",
        ));
    }
    variables.set("MS_SCHED_HOST", view.meeting.literal_address("MS_SCHED_HOST")?);
    variables.set("MS_SCHED_PORT", view.meeting.port);
    variables.set("MS_WORKER_NUM", worker_count(view));
    // msrun hands on what importing MindSpore has set in its own process.
    for (name, value) in [("HCCL_CONNECT_TIMEOUT", 600), ("OMP_NUM_THREADS", 1)] {
        if view.options.original.is_some() && view.options.variable(name).is_none() {
            variables.set(name, value);
        }
    }
    Ok(())
}
