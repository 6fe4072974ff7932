//! TensorFlow and MindSpore with a table.

use super::{Context, Rank, Variables};
use crate::plan::PlanError;

pub(super) fn set(
    context: &Context,
    rank: &Rank,
    variables: &mut Variables,
) -> Result<(), PlanError> {
    variables.set("RANK_ID", rank.id);
    variables.set("RANK_SIZE", context.world_size);
    variables.set_device(rank.device);
    Ok(())
}
