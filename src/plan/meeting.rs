//! Where the ranks meet, and by which address the others know this server.

use std::net::{IpAddr, Ipv4Addr};

use super::{PlanError, PlanOptions, Profile, TableFile};
use crate::host::Host;
use crate::table::{Form, RankId, RankTable, Server, parse_address};
use crate::text::{is_host_name, quoted};

pub(super) struct Meeting {
    /// An address or a host name, if the table or the user gives one.
    address: Option<String>,
    pub port: u16,
    /// The index of the server that hosts it.
    pub server: usize,
    own_address: Option<IpAddr>,
}

impl Meeting {
    pub fn new(
        table: &RankTable,
        index: usize,
        host: &Host,
        options: &PlanOptions,
    ) -> Result<Self, PlanError> {
        let has_addresses =
            !matches!(options.table_file, TableFile::Absent) && table.form != Form::V2_0;
        let listed = |server: &Server| server.addresses().next().filter(|_| has_addresses);
        let first = table.server_of(RankId(0)).unwrap_or(0);
        let is_alone = table.servers.len() == 1;
        let given = options.master_addr.as_deref().map(|text| text.trim_matches(['[', ']']));
        let address = match (given, listed(&table.servers[first])) {
            (Some("localhost"), _) => Some(Ipv4Addr::LOCALHOST.to_string()),
            (Some(text), _) if parse_address(text).is_some() || is_host_name(text) => {
                Some(text.to_owned())
            }
            (Some(text), _) => {
                return Err(PlanError::Option(format!(
                    "--master-addr {} is neither an address nor a host name; a port goes in --master-port",
                    quoted(text)
                )));
            }
            // The address in a table of one server is often stale, since HCCL never uses it.
            (None, own) if is_alone => {
                let is_usable = |own: &IpAddr| {
                    host.interface_of(*own).is_some() || options.profile == Profile::TfCm
                };
                Some(
                    options
                        .host_ip
                        .or(own.filter(is_usable))
                        .unwrap_or(Ipv4Addr::LOCALHOST.into())
                        .to_string(),
                )
            }
            (None, Some(address)) => Some(address.to_string()),
            (None, None) => {
                Some(table.servers[first].id.clone()).filter(|id| has_addresses && is_host_name(id))
            }
        };
        let peer = address.as_deref().and_then(parse_address);
        let named = |server: &Server| {
            Some(server.id()) == given || server.addresses().any(|own| Some(own) == peer)
        };
        // PyTorch's store is always rank 0's. The others meet wherever they are told to.
        let is_movable = given.is_some() && has_addresses && options.profile != Profile::Torch;
        let server = table.servers.iter().position(named).filter(|_| is_movable).unwrap_or(first);
        let own_address = options
            .host_ip
            .or(listed(&table.servers[index]))
            .or(peer.filter(|peer| server == index || peer.is_loopback()))
            .or_else(|| towards(peer, host));
        Ok(Self {
            address,
            port: options.master_port.unwrap_or(options.profile.usual_port()),
            server,
            own_address,
        })
    }

    pub fn address(&self) -> Result<&str, PlanError> {
        self.address.as_deref().ok_or_else(|| {
            PlanError::Address(
                "the address of the server of rank 0 is not known; pass --master-addr".to_owned(),
            )
        })
    }

    /// For frameworks that resolve no names.
    pub fn literal_address(&self, variable: &str) -> Result<IpAddr, PlanError> {
        let text = self.address()?;
        parse_address(text).ok_or_else(|| {
            PlanError::Address(format!(
                "{variable} must be an IP address, not {}; pass it as --master-addr",
                quoted(text)
            ))
        })
    }

    pub fn own_address(&self) -> Result<IpAddr, PlanError> {
        self.own_address.ok_or_else(|| {
            PlanError::Address("this server's address is not known; pass --host-ip".to_owned())
        })
    }

    pub fn own_interface<'h>(&self, host: &'h Host) -> Result<&'h str, PlanError> {
        let address = self.own_address()?;
        host.interface_of(address).map(|interface| interface.name.as_str()).ok_or_else(|| {
            PlanError::Address(format!(
                "no interface of this machine has the server's address {address}; pass --host-ip"
            ))
        })
    }
}

/// This machine's address in the peer's subnet, else its only one.
fn towards(peer: Option<IpAddr>, host: &Host) -> Option<IpAddr> {
    let neighbour =
        peer.and_then(|peer| host.interfaces.iter().find(|interface| interface.reaches(peer)));
    neighbour.map(|interface| interface.address).or(host.own_address(None).ok())
}
