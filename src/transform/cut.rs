//! Cuts a table down to some servers or devices.

use itertools::Itertools;

use super::{TransformError, renumber};
use crate::table::{Device, PhysicalDeviceId, RankTable, Server, parse_address};
use crate::text::parse_ranges;

/// `HOST`, or `HOST:4-7`, resolved against a table.
struct Selector {
    servers: Vec<usize>,
    /// `None` for all.
    devices: Option<Vec<u32>>,
}

fn servers_named(table: &RankTable, host: &str) -> Vec<usize> {
    let address = parse_address(host.trim_matches(['[', ']']));
    let having = |test: &dyn Fn(&Server) -> bool| {
        (0..table.servers.len()).filter(|index| test(&table.servers[*index])).collect::<Vec<_>>()
    };
    let by_id = having(&|server| server.id == host);
    if by_id.is_empty() {
        having(&|server| server.addresses().any(|own| Some(own) == address))
    } else {
        by_id
    }
}

impl Selector {
    /// Several may be joined by commas. An id can hold colons, as an IPv6 address does, so the
    /// whole text is tried first.
    fn parse(text: &str, table: &RankTable) -> Result<Vec<Self>, TransformError> {
        let whole = servers_named(table, text);
        if !whole.is_empty() {
            return Ok(vec![Self { servers: whole, devices: None }]);
        }
        if let Some((host, ids)) = text.rsplit_once(':')
            && let (servers @ [_, ..], Ok(ids)) =
                (&servers_named(table, host)[..], parse_ranges(ids))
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
        // A comma followed by a mere number or range goes on with a list of devices.
        let is_border = |(at, _): &(usize, &str)| {
            parse_ranges(text[at + 1..].split(',').next().unwrap_or_default()).is_err()
        };
        match text.match_indices(',').find(is_border) {
            Some((at, _)) => {
                Ok([Self::parse(&text[..at], table)?, Self::parse(&text[at + 1..], table)?]
                    .into_iter()
                    .flatten()
                    .collect())
            }
            None => {
                let known = table.servers.iter().map(|server| server.id.clone()).collect();
                Err(TransformError::NoServer { name: text.to_owned(), known })
            }
        }
    }

    fn covers(&self, server: usize, device: &Device) -> bool {
        self.servers.contains(&server)
            && self.devices.as_ref().is_none_or(|ids| ids.contains(&device.id.0))
    }
}

/// Keeps what any of `keep` names, or all if there is none, less what any of `drop` names. Each is
/// `HOST` or `HOST:4-7`. Ranks keep their order, and are numbered anew. [`convert`](crate::convert)
/// checks the result.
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
    let selectors = |texts: &[&str]| {
        texts
            .iter()
            .map(|text| Selector::parse(text, &table))
            .flatten_ok()
            .collect::<Result<Vec<_>, _>>()
    };
    let (keep, drop) = (&selectors(keep)?, &selectors(drop)?);
    for (index, server) in table.servers.iter_mut().enumerate() {
        let covers = |selectors: &[Selector], device: &Device| {
            selectors.iter().any(|selector| selector.covers(index, device))
        };
        server
            .devices
            .retain(|device| (keep.is_empty() || covers(keep, device)) && !covers(drop, device));
    }
    table.servers.retain(|server| !server.devices.is_empty());
    renumber(&mut table.servers, 0);
    if table.servers.is_empty() { Err(TransformError::NothingLeft) } else { Ok(table) }
}

/// These servers alone, and of each perhaps only some devices.
pub(crate) fn cut_to(table: &RankTable, servers: &[usize], devices: Option<&[u32]>) -> RankTable {
    let mut servers: Vec<Server> =
        servers.iter().map(|index| table.servers[*index].clone()).collect();
    for server in &mut servers {
        server.devices.retain(|device| devices.is_none_or(|ids| ids.contains(&device.id.0)));
    }
    renumber(&mut servers, 0);
    RankTable { form: table.form, servers, fields: table.fields.clone() }
}
