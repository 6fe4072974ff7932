//! A table from an address plan, or an example cluster where there is none.

use std::net::{IpAddr, Ipv4Addr};

use foldhash::HashSet;

use super::hosts::check_distinct;
use super::{GenerateError, HostEntry, Subnet, Target};
use crate::table::{Device, Fields, MAX_RANKS, PhysicalDeviceId, RankId, RankTable, Server};

const USUAL_DEVICES: usize = 8;

/// A cluster to make a table for. Whatever is left out is filled with example values.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ClusterSpec {
    /// The number of servers. By default that of `hosts`, or 1.
    pub servers: Option<usize>,
    /// The servers' addresses or names. By default 127.0.0.1 and up, which are all this machine.
    pub hosts: Vec<HostEntry>,
    /// The number of devices on each server. By default that of `device_ids`, a host's slots, or 8.
    pub devices: Option<usize>,
    /// The devices of each server, in rank order. By default 0 and up.
    pub device_ids: Vec<PhysicalDeviceId>,
    /// Dealt to a server's devices in turn. By default 198.18.0.0/15, which no real network has.
    pub device_subnets: Vec<Subnet>,
    /// Who the table is for.
    pub target: Target,
}

impl ClusterSpec {
    /// An example cluster, all of whose servers can run on one machine.
    pub fn example(servers: usize, devices: usize) -> Self {
        Self { servers: Some(servers), devices: Some(devices), ..Self::default() }
    }

    fn server_count(&self) -> Result<usize, GenerateError> {
        match (self.servers, self.hosts.len()) {
            (Some(0), _) => Err(request("a table needs at least one server; pass --servers 1 or more")),
            (Some(servers), 0) => Ok(servers),
            (Some(servers), hosts) if servers != hosts => {
                Err(request(format!("--servers is {servers}, but {hosts} hosts are given; leave --servers out")))
            }
            (_, hosts) => Ok(hosts.max(1)),
        }
    }

    /// The number of devices, unless each host says its own.
    fn device_count(&self) -> Result<Option<usize>, GenerateError> {
        match (self.devices, self.device_ids.len()) {
            (Some(0), _) => Err(request("a server needs at least one device; pass --devices 1 or more")),
            (devices, 0) => Ok(devices),
            (Some(devices), ids) if devices != ids => {
                Err(request(format!("--devices is {devices}, but --device-ids names {ids}; leave --devices out")))
            }
            (_, ids) => Ok(Some(ids)),
        }
    }
}

fn request(message: impl Into<String>) -> GenerateError {
    GenerateError::Request(message.into())
}

/// Makes the table of a planned or an example cluster. The same spec always gives the same table,
/// and [`validate`](crate::validate) takes it.
///
/// ```
/// use ranktable::{ClusterSpec, expand_hosts, generate};
///
/// let mut spec = ClusterSpec::default();
/// spec.hosts = expand_hosts("10.0.0.[1-2]")?;
/// spec.device_subnets = vec!["192.168.100.0/24".parse()?];
/// let table = generate(&spec)?;
/// assert_eq!(table.rank_count(), 16);
/// assert_eq!(table.servers()[1].devices()[0].ip(), Some("192.168.100.9"));
/// # Ok::<(), ranktable::GenerateError>(())
/// ```
pub fn generate(spec: &ClusterSpec) -> Result<RankTable, GenerateError> {
    let form = spec.target.resolved_form()?;
    let mut servers = lay_out(spec)?;
    deal_addresses(&mut servers, &spec.device_subnets)?;
    spec.target.finish(RankTable { form, servers, fields: Fields::default() })
}

/// The servers and their ranks, with no device addresses yet.
pub(crate) fn lay_out(spec: &ClusterSpec) -> Result<Vec<Server>, GenerateError> {
    let (server_count, device_count) = (spec.server_count()?, spec.device_count()?);
    let size_of = |host: Option<&HostEntry>| device_count.or(host.and_then(|host| host.slots)).unwrap_or(USUAL_DEVICES);
    let ranks = match spec.hosts.is_empty() {
        true => server_count as u128 * size_of(None) as u128,
        false => spec.hosts.iter().map(|host| size_of(Some(host)) as u128).sum(),
    };
    if ranks > MAX_RANKS as u128 {
        return Err(GenerateError::TooManyRanks(ranks));
    }
    check_distinct(&spec.hosts)?;
    let mut ranks = (0..).map(RankId);
    let server = |index: usize| {
        let host = spec.hosts.get(index);
        let loopback = Ipv4Addr::from_bits(Ipv4Addr::LOCALHOST.to_bits() + index as u32);
        let ids = (0..size_of(host)).map(|at| spec.device_ids.get(at).copied().unwrap_or(PhysicalDeviceId(at as u32)));
        Server {
            id: host.map_or_else(|| loopback.to_string(), |host| host.host().to_owned()),
            devices: ids.zip(&mut ranks).map(|(id, rank)| Device::new(rank, id, None)).collect(),
            ..Server::default()
        }
    };
    Ok((0..server_count).map(server).collect())
}

fn deal_addresses(servers: &mut [Server], subnets: &[Subnet]) -> Result<(), GenerateError> {
    let example = [Subnet::example()];
    let subnets = if subnets.is_empty() { &example } else { subnets };
    for (index, subnet) in subnets.iter().enumerate() {
        if subnet.is_ipv4() != subnets[0].is_ipv4() {
            return Err(request(format!(
                "subnets {} and {subnet} mix IPv4 and IPv6; HCCL needs one family",
                subnets[0]
            )));
        } else if let Some(other) = subnets[..index].iter().find(|other| other.overlaps(*subnet)) {
            return Err(request(format!("subnets {other} and {subnet} overlap; give each once")));
        }
    }
    let hosts: HashSet<IpAddr> = servers.iter().flat_map(Server::addresses).collect();
    for (turn, subnet) in subnets.iter().enumerate() {
        let mut free = subnet.addresses().filter(|address| !hosts.contains(address));
        let mut devices =
            servers.iter_mut().flat_map(|server| server.devices.iter_mut().skip(turn).step_by(subnets.len()));
        let mut dealt = 0;
        while let Some(device) = devices.next() {
            let Some(address) = free.next() else {
                let needed = dealt + 1 + devices.count();
                return Err(GenerateError::SubnetTooSmall { subnet: subnet.to_string(), available: dealt, needed });
            };
            device.ip = Some(address.to_string());
            dealt += 1;
        }
    }
    Ok(())
}
