//! What torchrun sets.

use super::{Rank, ServerView, Variables, set_gloo_interface};
use crate::plan::{Original, PlanFault, StoreHost};

pub(super) fn set(
    view: &ServerView,
    rank: &Rank,
    variables: &mut Variables,
) -> Result<(), PlanFault> {
    let ServerView { meeting, options, .. } = view;
    let has_helper = options.store_host != StoreHost::Rank0;
    let servers = view.table.servers.len();
    variables.set("MASTER_ADDR", meeting.address()?);
    variables.set("MASTER_PORT", meeting.port);
    variables.set("RANK", rank.id);
    variables.set("WORLD_SIZE", view.world_size);
    variables.set("LOCAL_RANK", rank.local_rank);
    variables.set("LOCAL_WORLD_SIZE", view.local_size);
    variables.set("GROUP_RANK", view.server_index);
    variables.set("GROUP_WORLD_SIZE", servers);
    variables.set("ROLE_NAME", "default");
    variables.set("ROLE_RANK", rank.id);
    variables.set("ROLE_WORLD_SIZE", view.world_size);
    variables.set("TORCHELASTIC_RUN_ID", view.job_id);
    variables.set("TORCHELASTIC_RESTART_COUNT", 0);
    variables.set("TORCHELASTIC_MAX_RESTARTS", options.max_restarts);
    if view.local_size > 1 && options.variable("OMP_NUM_THREADS").is_none() {
        variables.set("OMP_NUM_THREADS", 1);
    }
    set_gloo_interface(view, variables);
    if let Some(Original::Torchrun { role, run_id, .. }) = &options.original {
        variables.set("ROLE_NAME", role);
        if let Some(run_id) = run_id {
            variables.set("TORCHELASTIC_RUN_ID", run_id);
        }
        if let Some(as_written) = &options.master_addr {
            variables.set("MASTER_ADDR", as_written);
        }
        variables.set("TORCHELASTIC_USE_AGENT_STORE", if has_helper { "True" } else { "False" });
        if options.variable("TORCH_NCCL_ASYNC_ERROR_HANDLING").is_none() {
            variables.set("TORCH_NCCL_ASYNC_ERROR_HANDLING", 1);
        }
    }
    variables.listens_on = (rank.id.0 == 0 && !has_helper).then_some(meeting.port);
    Ok(())
}
