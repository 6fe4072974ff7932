//! New tables from old ones: joined, cut down, or in another form. A key that is dropped is always
//! reported.

mod convert;
mod cut;
mod error;
mod merge;
mod parts;
mod replace;

pub(crate) use convert::in_form;
pub use convert::{Mpi, convert, hostfile, lost_keys};
pub use cut::cut;
pub(crate) use cut::cut_to;
pub use error::TransformError;
pub use merge::merge;
pub use parts::extract;
pub(crate) use replace::replace_server;

use crate::table::{RankId, Server};

/// The items of a JSON list. Any other value has none.
fn items(list: &serde_json::Value) -> impl Iterator<Item = &serde_json::Value> {
    list.as_array().into_iter().flatten()
}

/// Numbers the servers' devices from `first` with no gap, in the order of the ranks that they have.
fn renumber(servers: &mut [Server], first: usize) {
    let mut devices: Vec<_> = servers.iter_mut().flat_map(|server| &mut server.devices).collect();
    devices.sort_by_key(|device| device.rank);
    for (rank, device) in (first as u32..).zip(devices) {
        device.rank = RankId(rank);
    }
}
