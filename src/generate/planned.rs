//! A table from an address plan, or an example cluster where there is none.

use std::net::{IpAddr, Ipv4Addr};

use foldhash::HashSet;
use serde_json::{Value, json};

use super::hosts::check_distinct;
use super::{GenerateError, HostEntry, NewTable, Subnet, Target, request};
use crate::table::{
    Device, Fields, Form, MAX_RANKS, PhysicalDeviceId, RankId, RankTable, Server, address_text,
};

const DEFAULT_DEVICES: usize = 8;
/// Far more than any server has, and few enough to plan a process for each.
const MAX_DEVICES: usize = 4096;
const DEFAULT_POD_SIZE: usize = 48;
/// An SDID has ten bits for the server.
const MAX_POD_SIZE: usize = 1023;

/// A cluster to make a table for. Fields that you do not set get example values.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ClusterSpec {
    /// The number of servers. The default is the length of `hosts`, or 1.
    pub servers: Option<usize>,
    /// The servers' addresses or names. The default is 127.0.0.1, 127.0.0.2 and so on, which are
    /// all addresses of this machine.
    pub hosts: Vec<HostEntry>,
    /// The number of devices on each server. The default is the length of `device_ids`, a host's
    /// slots, or 8.
    pub devices: Option<usize>,
    /// The devices of each server, in rank order. The default is 0, 1, 2 and so on.
    pub device_ids: Vec<PhysicalDeviceId>,
    /// The subnets for the devices' addresses. A server's devices use the subnets in turn. The
    /// default is 198.18.0.0/15, which no real network uses.
    pub device_subnets: Vec<Subnet>,
    /// In version 1.2, how many super pods the servers are divided among. The default is one super
    /// pod for every 48 servers.
    pub super_pods: Option<usize>,
    /// The chip, version and program that the table is for.
    pub target: Target,
}

impl ClusterSpec {
    /// An example cluster, all of whose servers can run on one machine.
    pub fn example(servers: usize, devices: usize) -> Self {
        Self { servers: Some(servers), devices: Some(devices), ..Self::default() }
    }

    fn server_count(&self) -> Result<usize, GenerateError> {
        match (self.servers, self.hosts.len()) {
            (Some(0), _) => {
                Err(request("a table needs at least one server; pass --servers 1 or more"))
            }
            (Some(servers), 0) => Ok(servers),
            (Some(servers), hosts) if servers != hosts => Err(request(format!(
                "--servers is {servers}, but the list of hosts has {hosts}; leave --servers out"
            ))),
            (_, hosts) => Ok(hosts.max(1)),
        }
    }

    /// The number of devices, unless each host says its own.
    fn device_count(&self) -> Result<Option<usize>, GenerateError> {
        match (self.devices, self.device_ids.len()) {
            (Some(0), _) => {
                Err(request("a server needs at least one device; pass --devices 1 or more"))
            }
            (devices, 0) => Ok(devices),
            (Some(devices), ids) if devices != ids => Err(request(format!(
                "--devices is {devices}, but --device-ids lists {ids}; leave --devices out"
            ))),
            (_, ids) => Ok(Some(ids)),
        }
    }
}

/// Makes the table of a planned or an example cluster. The same spec always produces the same
/// table. The table passes [`validate`](crate::validate).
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
    from_plan(spec).map(|new| new.table)
}

pub(crate) fn from_plan(spec: &ClusterSpec) -> Result<NewTable, GenerateError> {
    let form = spec.target.resolved_form()?;
    let mut servers = lay_out(spec)?;
    if form == Form::V2_0 && !(spec.hosts.is_empty() && spec.device_subnets.is_empty()) {
        return Err(GenerateError::no_topology(
            "a 2.0 table cannot be planned from hosts and subnets",
        ));
    } else if form != Form::V1_2 && spec.super_pods.is_some() {
        return Err(request(
            "only version 1.2 has super pods; pass --chip A3 or --table-version 1.2",
        ));
    }
    assign_addresses(&mut servers, &spec.device_subnets)?;
    match form {
        Form::V1_2 => form_super_pods(&mut servers, spec.super_pods)?,
        Form::V2_0 => {
            for (index, server) in servers.iter_mut().enumerate() {
                make_example_rack(index, server);
            }
        }
        _ => {}
    }
    let new = spec.target.finish(RankTable { form, servers, fields: Fields::default() })?;
    Ok(NewTable { notes: notes_on(spec, form).into_iter().map(str::to_owned).collect(), ..new })
}

/// The notes that say which values are only examples.
fn notes_on(spec: &ClusterSpec, form: Form) -> Vec<&'static str> {
    if form == Form::V2_0 {
        return vec![
            "this is only an example: the ports and layers of a real 2.0 table come from each server's /etc/hccl_rootinfo.json, which `gen --ssh` reads",
        ];
    }
    let examples = match (spec.hosts.is_empty(), spec.device_subnets.is_empty()) {
        (true, true) => Some(
            "this is an example cluster that runs on one machine (hosts from 127.0.0.1, devices in 198.18.0.0/15)",
        ),
        (false, true) => Some(
            "the device addresses are examples (198.18.0.0/15), which real devices do not have",
        ),
        (true, false) => {
            Some("the hosts are examples (from 127.0.0.1), which are all addresses of this machine")
        }
        (false, false) => None,
    };
    let cure =
        examples.map(|_| "for real addresses, run `ranktable gen` on a server, or pass --hosts and --device-subnet");
    let pods = (form == Form::V1_2).then_some(
        "super pods and SDIDs are computed from the order of the servers; `ranktable doctor` \
         checks them against the driver's values",
    );
    [examples, cure, pods].into_iter().flatten().collect()
}

/// The servers and their ranks, with no device addresses yet.
pub(crate) fn lay_out(spec: &ClusterSpec) -> Result<Vec<Server>, GenerateError> {
    let server_count = spec.server_count()?;
    let device_count = spec.device_count()?;
    let usual_size = device_count.unwrap_or(DEFAULT_DEVICES);
    let size_of = |host: &HostEntry| device_count.or(host.slots).unwrap_or(DEFAULT_DEVICES);
    let ranks = if spec.hosts.is_empty() {
        server_count as u128 * usual_size as u128
    } else {
        spec.hosts.iter().map(|host| size_of(host) as u128).sum()
    };
    if ranks > MAX_RANKS as u128 {
        return Err(GenerateError::TooManyRanks(ranks));
    }
    let largest = spec.hosts.iter().map(size_of).max().unwrap_or(usual_size);
    if largest > MAX_DEVICES {
        return Err(request(format!(
            "{largest} devices on a server exceed the limit of {MAX_DEVICES}; pass the number \
             that one server has"
        )));
    }
    check_distinct(&spec.hosts)?;
    let mut ranks = (0..).map(RankId);
    let mut servers = Vec::with_capacity(server_count);
    for index in 0..server_count {
        let host = spec.hosts.get(index);
        let loopback = Ipv4Addr::from_bits(Ipv4Addr::LOCALHOST.to_bits() + index as u32);
        let ids = (0..host.map_or(usual_size, size_of))
            .map(|at| spec.device_ids.get(at).copied().unwrap_or(PhysicalDeviceId(at as u32)));
        servers.push(Server {
            id: host.map_or_else(
                || address_text(loopback.into()).into(),
                |host| host.host().to_owned(),
            ),
            devices: ids.zip(&mut ranks).map(|(id, rank)| Device::new(rank, id, None)).collect(),
            ..Server::default()
        });
    }
    Ok(servers)
}

fn assign_addresses(servers: &mut [Server], subnets: &[Subnet]) -> Result<(), GenerateError> {
    let example = [Subnet::example()];
    let subnets = if subnets.is_empty() { &example } else { subnets };
    for (index, subnet) in subnets.iter().enumerate() {
        if subnet.is_ipv4() != subnets[0].is_ipv4() {
            return Err(request(format!(
                "subnets {} and {subnet} mix IPv4 and IPv6; use only IPv4 or only IPv6",
                subnets[0]
            )));
        } else if let Some(other) = subnets[..index].iter().find(|other| other.overlaps(*subnet)) {
            return Err(request(format!(
                "subnets {other} and {subnet} overlap; pass subnets that do not overlap"
            )));
        }
    }
    for (turn, subnet) in subnets.iter().enumerate() {
        let hosts = servers.iter().flat_map(Server::addresses);
        let hosts: HashSet<IpAddr> = hosts.filter(|host| subnet.contains(*host)).collect();
        let mut free = subnet.addresses().filter(|address| !hosts.contains(address));
        let mut devices = servers
            .iter_mut()
            .flat_map(|server| server.devices.iter_mut().skip(turn).step_by(subnets.len()));
        let mut assigned = 0;
        while let Some(device) = devices.next() {
            let Some(address) = free.next() else {
                let needed = assigned + 1 + devices.count();
                return Err(GenerateError::SubnetTooSmall {
                    subnet: subnet.to_string(),
                    available: assigned,
                    needed,
                });
            };
            device.ip = Some(address_text(address));
            assigned += 1;
        }
    }
    Ok(())
}

fn form_super_pods(servers: &mut [Server], pods: Option<usize>) -> Result<(), GenerateError> {
    let total = servers.len();
    let size = match pods {
        None => DEFAULT_POD_SIZE,
        Some(pods @ 1..) if total.is_multiple_of(pods) && total / pods <= MAX_POD_SIZE => {
            total / pods
        }
        Some(_) => {
            return Err(request(format!(
                "--super-pods must divide the {total} servers into pods of at most {MAX_POD_SIZE}"
            )));
        }
    };
    for (index, server) in servers.iter_mut().enumerate() {
        server.super_pod_id = Some((index / size).to_string());
        for device in &mut server.devices {
            // The SDID as the driver makes it: the server in its pod, the card, the chip on the
            // card, and the physical id.
            let id = device.id.0 % 32;
            device.super_device_id =
                Some(((index % size) as u32) << 22 | (id / 2) << 18 | (id % 2) << 16 | id);
        }
    }
    Ok(())
}

fn example_level(layer: u32, instance: &str, net_type: &str, address: Option<&str>) -> Value {
    let entry = json!({"addr_type": "IPV4", "addr": address, "ports": [format!("0/{layer}")]});
    json!({"net_layer": layer, "net_instance_id": instance, "net_type": net_type, "rank_addr_list": [entry]})
}

/// Each server is a rack of its own, and all racks share one network. The ports are examples.
fn make_example_rack(index: usize, server: &mut Server) {
    server.id = format!("server-{index}");
    for device in &mut server.devices {
        let ip = device.ip.take();
        let address = ip.as_deref();
        let levels = json!([
            example_level(0, &format!("example-rack-{index}"), "TOPO_FILE_DESC", address),
            example_level(1, "example-cluster", "CLOS", address)
        ]);
        device.fields.push("level_list", levels.to_string(), true);
        device.fields.push("local_id", device.id.to_string(), true);
    }
}
