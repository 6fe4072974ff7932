//! What a front end reads that starts its own workers, such as ms-swift or LLaMA-Factory.

use super::{Rank, ServerView, Variables, set_gloo_interface};
use crate::plan::{DevicesPerProcess, PlanFault};

/// Inherited variables that would make a front end, or its torchrun, start another job than ours.
pub(super) const MISLEADING: [&str; 17] = [
    // With these, a front end takes itself for a worker.
    "WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
    "LOCAL_SIZE",
    "GROUP_RANK",
    // With these, LLaMA-Factory starts an elastic job and ignores NODE_RANK.
    "RDZV_ID",
    "MIN_NNODES",
    "MAX_NNODES",
    "MAX_RESTARTS",
    // torchrun takes these for the flags that a front end leaves out.
    "PET_NNODES",
    "PET_NODE_RANK",
    "PET_NPROC_PER_NODE",
    "PET_MASTER_ADDR",
    "PET_MASTER_PORT",
    "PET_RDZV_BACKEND",
    "PET_RDZV_ENDPOINT",
    "PET_RDZV_ID",
    "PET_STANDALONE",
];

pub(super) fn set(
    view: &ServerView,
    rank: &Rank,
    variables: &mut Variables,
) -> Result<(), PlanFault> {
    let ServerView { table, meeting, options, .. } = view;
    if let DevicesPerProcess::Count(size) = options.devices_per_process
        && size.get() > 1
    {
        return Err(PlanFault::option(
            "the wrapper profile gives one process all of a server's devices",
            format!("remove --devices-per-process {size}"),
        ));
    }
    variables.set("NNODES", table.servers.len());
    // torchrun's node 0 hosts the store. The server of rank 0 need not be the table's first.
    variables.set("NODE_RANK", rank.id);
    variables.set("NPROC_PER_NODE", table.servers[view.server_index].devices.len());
    variables.set("MASTER_ADDR", meeting.address()?);
    variables.set("MASTER_PORT", meeting.port);
    if table.servers.len() > 1 {
        // Otherwise LLaMA-Factory trains alone on a server that has one device.
        variables.set("FORCE_TORCHRUN", 1);
    }
    set_gloo_interface(view, variables);
    variables.listens_on = (rank.id.0 == 0).then_some(meeting.port);
    Ok(())
}
