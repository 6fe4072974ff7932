//! TensorFlow without a table. The adapter raises if it finds a table's variables beside these.

use super::{Rank, ServerView, Variables};
use crate::plan::PlanError;

const MAX_PORT: u16 = 65520;
const MAX_WORKERS: usize = 32768;

pub(super) fn set(
    context: &ServerView,
    rank: &Rank,
    variables: &mut Variables,
) -> Result<(), PlanError> {
    let meeting = context.meeting;
    if meeting.port > MAX_PORT {
        return Err(PlanError::Option(format!(
            "TensorFlow takes a --master-port of at most {MAX_PORT}"
        )));
    } else if context.world_size > MAX_WORKERS {
        return Err(PlanError::Option(format!(
            "the tf-cm profile takes at most {MAX_WORKERS} ranks; use a table"
        )));
    }
    // Every server must name the same device, so only what the table says can decide it.
    let chief_device =
        context.table.servers[meeting.server].device_ids().min().map_or(0, |id| id.0);
    let chief_device = if context.options.physical_ids { chief_device } else { 0 };
    variables.set("CM_CHIEF_IP", meeting.literal_address("CM_CHIEF_IP")?);
    variables.set("CM_CHIEF_PORT", meeting.port);
    variables.set("CM_CHIEF_DEVICE", chief_device);
    variables.set("CM_WORKER_SIZE", context.world_size);
    variables.set("CM_WORKER_IP", meeting.own_address()?);
    variables.set_device(rank.device);
    if context.server_index == meeting.server && rank.device.0 == chief_device {
        variables.listens_on = Some(meeting.port);
    }
    Ok(())
}
