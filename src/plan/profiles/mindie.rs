//! The MindIE server: one process on each server, which finds its entry in the table by address.

use super::{ServerView, Variables, set_gloo_interface};
use crate::host::VISIBLE_DEVICES;
use crate::plan::PlanFault;
use crate::table::{RankTable, parse_address};
use crate::text::numbered;

pub(super) fn set(view: &ServerView, variables: &mut Variables) -> Result<(), PlanFault> {
    let server = &view.table.servers[view.server_index];
    if let Some(path) = view.table_path {
        // Older releases and some model guides spell it so.
        variables.set_os("RANKTABLEFILE", path);
        let address = parse_address(server.id()).or(server.addresses().next());
        variables
            .set("HOST_IP", address.map_or(server.id().to_owned(), |address| address.to_string()));
        check_device_ids(view)?;
    }
    match server.container_ip() {
        Some(address) => variables.set("MIES_CONTAINER_IP", address),
        None if view.table_path.is_some() => {
            let address = server.addresses().next().ok_or_else(|| {
                PlanFault::address(
                    "MindIE finds its server by address, and the table has no address for this \
                     server",
                    "add container_ip to the server's entry",
                )
            })?;
            variables.set("MIES_CONTAINER_IP", address);
        }
        None => drop_stale_address(view, variables),
    }
    set_gloo_interface(view, variables);
    Ok(())
}

/// MindIE listens on the inherited address, which may be left from another container.
fn drop_stale_address(view: &ServerView, variables: &mut Variables) {
    let inherited = view.options.inherited.get("MIES_CONTAINER_IP");
    if let Some(address) = inherited.and_then(|value| parse_address(value.to_str()?))
        && !address.is_unspecified()
        && !view.host.interfaces.is_empty()
        && view.host.interface_of(address).is_none()
    {
        variables.unset.push("MIES_CONTAINER_IP".to_owned());
    }
}

/// MindIE passes the table's `device_id` to the runtime unchanged, and HCCL rejects any other id.
fn check_device_ids(view: &ServerView) -> Result<(), PlanFault> {
    let ServerView { host, options, .. } = view;
    let visible = host
        .visible_devices(options.variable(VISIBLE_DEVICES))
        .map_err(PlanFault::of_visible_devices)?;
    let ids = view.table.servers[view.server_index].device_ids();
    let shifted: Vec<_> =
        ids.filter(|id| visible.contains(id) && visible.get(id.0 as usize) != Some(id)).collect();
    if shifted.is_empty() || options.physical_ids {
        return Ok(());
    }
    let shifted = numbered("device", shifted);
    Err(PlanFault::device(
        format!(
            "MindIE uses the table's device_id unchanged, but here {shifted} would have another \
             visible id"
        ),
        format!(
            "give the container all devices, starting at device 0, and unset {VISIBLE_DEVICES}"
        ),
    ))
}

/// MindIE refuses a symlink, another user's file and the usual mode, so it always gets a file of
/// its own. Every server writes the same one, with the `container_ip` and `server_count` that
/// MindIE wants.
pub(in crate::plan) fn table_for(table: &RankTable) -> String {
    let mut table = table.clone();
    table.fit_for_mindie();
    table.to_json()
}
