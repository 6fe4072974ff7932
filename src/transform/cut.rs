//! Cuts a table down to some servers or devices.

use itertools::Itertools;

use super::{TransformError, renumber};
use crate::table::{Device, PhysicalDeviceId, RankTable, Server, parse_address};
use crate::text::parse_ranges;

/// `HOST`, or `HOST:4-7`, resolved against a table.
struct Selector {
    servers: Vec<usize>,
    /// `None` selects all devices.
    devices: Option<Vec<u32>>,
}

fn servers_named(table: &RankTable, host: &str) -> Vec<usize> {
    let address = parse_address(host.trim_matches(['[', ']']));
    let by_id: Vec<usize> = table.servers.iter().positions(|server| server.id == host).collect();
    if !by_id.is_empty() {
        return by_id;
    }
    let has_address = |server: &Server| server.addresses().any(|own| Some(own) == address);
    table.servers.iter().positions(has_address).collect()
}

impl Selector {
    /// Reads selectors joined by commas. An id can hold colons, as an IPv6 address does, so the
    /// whole text is tried first.
    fn parse(text: &str, table: &RankTable) -> Result<Vec<Self>, TransformError> {
        let whole = servers_named(table, text);
        if !whole.is_empty() {
            return Ok(vec![Self { servers: whole, devices: None }]);
        }
        if let Some((host, ids)) = text.rsplit_once(':')
            && let servers @ [_, ..] = &servers_named(table, host)[..]
            && let Ok(ids) = parse_ranges(ids)
        {
            let listed = || servers.iter().flat_map(|index| table.servers[*index].device_ids());
            return match ids.iter().find(|id| listed().all(|own| own.0 != **id)) {
                Some(id) => Err(TransformError::NoDevice {
                    server: host.to_owned(),
                    device_id: PhysicalDeviceId(*id),
                    known: listed().collect(),
                }),
                None => Ok(vec![Self { servers: servers.to_vec(), devices: Some(ids) }]),
            };
        }
        for (at, _) in text.match_indices(',') {
            let rest = &text[at + 1..];
            // A comma before a number or a range only continues a list of devices.
            if parse_ranges(rest.split(',').next().unwrap_or_default()).is_err() {
                return Self::parse_all(&[&text[..at], rest], table);
            }
        }
        let known = table.servers.iter().map(|server| server.id.clone()).collect();
        Err(TransformError::NoServer { name: text.to_owned(), known })
    }

    fn parse_all(texts: &[&str], table: &RankTable) -> Result<Vec<Self>, TransformError> {
        texts.iter().map(|text| Self::parse(text, table)).flatten_ok().collect()
    }

    fn covers(&self, server: usize, device: &Device) -> bool {
        self.servers.contains(&server)
            && self.devices.as_ref().is_none_or(|ids| ids.contains(&device.id.0))
    }
}

/// Keeps the servers and devices in `keep`, and then removes those in `drop`. An empty `keep` keeps
/// all. Each item is `HOST` or `HOST:4-7`. The ranks keep their order, and are renumbered from 0.
/// Use [`convert`](crate::convert) to check the result.
///
/// ```
/// use ranktable::{ClusterSpec, Target, convert, cut, generate};
///
/// let table = generate(&ClusterSpec::example(3, 8))?;
/// let smaller = convert(cut(table, &[], &["127.0.0.2"])?, Target::default())?;
/// assert_eq!(smaller.table.rank_count(), 16);
/// # Ok::<(), ranktable::TransformError>(())
/// ```
pub fn cut(
    mut table: RankTable,
    keep: &[&str],
    drop: &[&str],
) -> Result<RankTable, TransformError> {
    let keep = Selector::parse_all(keep, &table)?;
    let drop = Selector::parse_all(drop, &table)?;
    for (index, server) in table.servers.iter_mut().enumerate() {
        server.devices.retain(|device| {
            let covers = |selector: &Selector| selector.covers(index, device);
            (keep.is_empty() || keep.iter().any(covers)) && !drop.iter().any(covers)
        });
    }
    table.servers.retain(|server| !server.devices.is_empty());
    renumber(&mut table.servers, 0);
    if table.servers.is_empty() { Err(TransformError::NothingLeft) } else { Ok(table) }
}

/// A table of only these servers and, if `devices` is given, only these devices of each.
pub(crate) fn cut_to(table: &RankTable, servers: &[usize], devices: Option<&[u32]>) -> RankTable {
    let mut servers: Vec<Server> =
        servers.iter().map(|index| table.servers[*index].clone()).collect();
    for server in &mut servers {
        server.devices.retain(|device| devices.is_none_or(|ids| ids.contains(&device.id.0)));
    }
    renumber(&mut servers, 0);
    RankTable { form: table.form, servers, fields: table.fields.clone() }
}
