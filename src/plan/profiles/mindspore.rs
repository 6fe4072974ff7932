//! MindSpore's dynamic cluster: workers, and one scheduler that they register with.

use super::{Rank, ServerView, Variables};
use crate::plan::PlanError;

pub(super) fn set(
    context: &ServerView,
    rank: &Rank,
    variables: &mut Variables,
) -> Result<(), PlanError> {
    set_common(context, variables)?;
    variables.set("MS_ROLE", "MS_WORKER");
    // Without a numeric id, the scheduler numbers the workers in the order in which they register.
    variables.set("MS_NODE_ID", rank.id);
    variables.set("RANK_ID", rank.id);
    variables.set("RANK_SIZE", context.world_size);
    match context.options.original {
        Some(_) => variables.set("DEVICE_ID", rank.device),
        None => variables.set_device(rank.device),
    }
    if context.meeting.literal_address("MS_SCHED_HOST")?.is_ipv6() {
        variables.set("MS_WORKER_IP", context.meeting.own_address()?);
    }
    Ok(())
}

/// The scheduler is the user's own command, with another role and no device.
pub(in crate::plan) fn scheduler(context: &ServerView) -> Result<Variables, PlanError> {
    let mut variables =
        Variables { listens_on: Some(context.meeting.port), ..Variables::default() };
    set_common(context, &mut variables)?;
    variables.set("MS_ROLE", "MS_SCHED");
    // As msrun does, for scripts that read it before they look at their role.
    variables.set("RANK_ID", 0);
    if context.options.original.is_some() {
        variables.set("RANK_SIZE", context.world_size);
    }
    Ok(variables)
}

fn set_common(context: &ServerView, variables: &mut Variables) -> Result<(), PlanError> {
    if context.meeting.port < 1024 {
        return Err(PlanError::Option("MindSpore takes a --master-port from 1024 up".to_owned()));
    }
    variables.set("MS_SCHED_HOST", context.meeting.literal_address("MS_SCHED_HOST")?);
    variables.set("MS_SCHED_PORT", context.meeting.port);
    variables.set("MS_WORKER_NUM", context.world_size);
    // msrun hands on what importing MindSpore has set in its own process.
    for (name, value) in [("HCCL_CONNECT_TIMEOUT", 600), ("OMP_NUM_THREADS", 1)] {
        if context.options.original.is_some() && context.options.variable(name).is_none() {
            variables.set(name, value);
        }
    }
    Ok(())
}
