//! TensorFlow and MindSpore with a table.

use super::{Rank, ServerView, Variables};
use crate::plan::PlanError;

pub(super) fn set(
    context: &ServerView,
    rank: &Rank,
    variables: &mut Variables,
) -> Result<(), PlanError> {
    variables.set("RANK_ID", rank.id);
    variables.set("RANK_SIZE", context.world_size);
    variables.set_device(rank.device);
    Ok(())
}
