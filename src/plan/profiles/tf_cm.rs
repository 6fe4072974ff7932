//! TensorFlow without a table. The adapter raises if it finds a table's variables together with
//! these.

use super::{Rank, ServerView, Variables};
use crate::plan::PlanFault;

const MAX_PORT: u16 = 65520;
const MAX_WORKERS: usize = 32768;

pub(super) fn set(
    view: &ServerView,
    rank: &Rank,
    variables: &mut Variables,
) -> Result<(), PlanFault> {
    let meeting = view.meeting;
    if meeting.port > MAX_PORT {
        let problem = format!("TensorFlow accepts a --master-port of at most {MAX_PORT}");
        return Err(PlanFault::option(problem, "pass a lower port"));
    }
    if view.world_size > MAX_WORKERS {
        let problem = format!("the tf-cm profile supports at most {MAX_WORKERS} ranks");
        return Err(PlanFault::option(problem, "use a table"));
    }
    // Every server must name the same device, so only what the table says can decide it.
    let chief_device = view.table.servers[meeting.server].device_ids().min().map_or(0, |id| id.0);
    let chief_device = if view.options.physical_ids { chief_device } else { 0 };
    variables.set("CM_CHIEF_IP", meeting.literal_address("CM_CHIEF_IP")?);
    variables.set("CM_CHIEF_PORT", meeting.port);
    variables.set("CM_CHIEF_DEVICE", chief_device);
    variables.set("CM_WORKER_SIZE", view.world_size);
    variables.set("CM_WORKER_IP", meeting.own_address()?);
    variables.set_device(rank.device);
    if view.server_index == meeting.server && rank.device.0 == chief_device {
        variables.listens_on = Some(meeting.port);
    }
    Ok(())
}
