//! TensorFlow and MindSpore with a table.

use super::{Rank, ServerView, Variables};
use crate::plan::PlanFault;

pub(super) fn set(
    view: &ServerView,
    rank: &Rank,
    variables: &mut Variables,
) -> Result<(), PlanFault> {
    variables.set("RANK_ID", rank.id);
    variables.set("RANK_SIZE", view.world_size);
    variables.set_device(rank.device);
    Ok(())
}
