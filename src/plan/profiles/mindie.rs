//! The MindIE server: one process a server, which finds its entry in the table by address.

use super::{Context, Variables};
use crate::plan::PlanError;
use crate::table::RankTable;

pub(super) fn set(context: &Context, variables: &mut Variables) -> Result<(), PlanError> {
    let server = &context.table.servers[context.server_index];
    if let Some(path) = context.table_path {
        // Older releases and some model guides spell it so.
        variables.set_os("RANKTABLEFILE", path);
        variables.set("HOST_IP", server.id());
    }
    match server.container_ip() {
        Some(address) => variables.set("MIES_CONTAINER_IP", address),
        None if context.table_path.is_some() => {
            let address = server.addresses().next().ok_or_else(|| {
                PlanError::Address(
                    "MindIE finds its server by address, and the table gives none; add container_ip".to_owned(),
                )
            })?;
            variables.set("MIES_CONTAINER_IP", address);
        }
        None => {}
    }
    Ok(())
}

/// MindIE refuses a symlink, another user's file and the usual mode, so it always gets a file of
/// its own. Every server writes the same one, with the `container_ip` and `server_count` that
/// MindIE wants.
pub(in crate::plan) fn table_for(table: &RankTable) -> String {
    let mut table = table.clone();
    table.assume_host_networking();
    table.to_json()
}
