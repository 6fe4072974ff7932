//! Where the ranks meet, and by which address the others know this server.

use std::net::{IpAddr, Ipv4Addr};

use super::{Original, PlanError, PlanOptions, Profile, TableFile};
use crate::host::Host;
use crate::table::{Form, RankId, RankTable, Server, parse_address};
use crate::text::{is_host_name, quoted};

pub(super) struct Meeting {
    /// An address or a host name, if the table or the user gives one.
    address: Option<String>,
    /// The same, resolved.
    peer: Option<IpAddr>,
    pub port: u16,
    /// The index of the server that hosts it.
    pub server: usize,
    pub is_here: bool,
    own_address: Option<IpAddr>,
    spread: Spread,
    /// If the address cannot be right for this server.
    pub warning: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Spread {
    OneServer,
    /// Every server has a loopback address.
    OneMachine,
    Machines,
}

/// What a meeting is worked out from.
struct Circumstances<'a> {
    table: &'a RankTable,
    index: usize,
    host: &'a Host,
    options: &'a PlanOptions,
    /// `--master-addr`.
    given: Option<&'a str>,
}

impl Circumstances<'_> {
    fn has_addresses(&self) -> bool {
        !matches!(self.options.table_file, TableFile::Absent) && self.table.form != Form::V2_0
    }

    fn listed(&self, index: usize) -> Option<IpAddr> {
        self.table.servers[index].addresses().next().filter(|_| self.has_addresses())
    }

    fn first(&self) -> usize {
        self.table.server_of(RankId(0)).unwrap_or(0)
    }

    fn is_own(&self, address: IpAddr) -> bool {
        self.host.interface_of(address).is_some()
    }

    fn spread(&self) -> Spread {
        let mut addresses = (0..self.table.servers.len()).map(|index| self.listed(index));
        if self.table.servers.len() == 1 {
            Spread::OneServer
        } else if addresses.all(|address| address.is_some_and(|address| address.is_loopback())) {
            Spread::OneMachine
        } else {
            Spread::Machines
        }
    }

    fn address(&self) -> Result<Option<String>, PlanError> {
        Ok(match (self.given, self.listed(self.first())) {
            (Some("localhost"), _) => Some(Ipv4Addr::LOCALHOST.to_string()),
            (Some(text), _) if parse_address(text).is_some() || is_host_name(text) => {
                Some(text.to_owned())
            }
            (Some(text), _) => {
                return Err(PlanError::Option(format!(
                    "--master-addr {} is neither an address nor a host name; a port goes in \
                     --master-port",
                    quoted(text)
                )));
            }
            // The address in a table of one server is often stale, since HCCL never uses it.
            (None, own) if self.table.servers.len() == 1 => {
                let own =
                    own.filter(|own| self.is_own(*own) || self.options.profile == Profile::TfCm);
                Some(self.options.host_ip.or(own).unwrap_or(Ipv4Addr::LOCALHOST.into()).to_string())
            }
            (None, Some(address)) => Some(address.to_string()),
            (None, None) => {
                let id = &self.table.servers[self.first()].id;
                (self.has_addresses() && is_host_name(id)).then(|| id.clone())
            }
        })
    }

    /// PyTorch's store is always rank 0's. The others meet wherever they are told to.
    fn server(&self, peer: Option<IpAddr>) -> usize {
        if self.given.is_none() || !self.has_addresses() || self.options.profile == Profile::Torch {
            return self.first();
        }
        let is_named = |server: &Server| {
            Some(server.id()) == self.given || server.addresses().any(|own| Some(own) == peer)
        };
        self.table.servers.iter().position(is_named).unwrap_or(self.first())
    }

    /// By which the other servers reach this one.
    fn own_address(&self, peer: Option<IpAddr>, is_here: bool) -> Option<IpAddr> {
        let listed = self.listed(self.index);
        let fallback = listed.or(peer.filter(|peer| is_here || peer.is_loopback()));
        if self.spread() != Spread::Machines {
            return self.options.host_ip.or(fallback).or_else(|| self.towards(peer));
        }
        // A loopback address says nothing of the way to other machines, but theirs may.
        let others = (0..self.table.servers.len()).filter_map(|index| self.listed(index));
        let peer = peer.into_iter().chain(others).find(|address| !address.is_loopback());
        // The user may have put the meeting point on another network than the table's.
        let beside = peer.filter(|_| self.given.is_some());
        let beside = beside.and_then(|peer| self.host.address_beside(peer));
        let stated = self.options.host_ip.or(beside).or(listed.filter(|own| !own.is_loopback()));
        stated.or_else(|| self.towards(peer)).or(fallback)
    }

    fn towards(&self, peer: Option<IpAddr>) -> Option<IpAddr> {
        let routed = peer.and_then(|peer| self.host.address_towards(peer));
        routed.or_else(|| self.host.own_address(None).ok())
    }

    /// Only a warning, since an address may be forwarded, and two servers may be one machine.
    fn warning(&self, meeting: &Meeting) -> Option<String> {
        let (address, peer) = (meeting.address.as_ref()?, meeting.peer?);
        if !self.options.profile.meets() || self.host.interfaces.is_empty() {
            return None;
        }
        let index = self.index;
        let is_own = self.is_own(peer) || peer.is_unspecified();
        let is_spread = meeting.spread == Spread::Machines;
        let fault = if !is_own && meeting.server == index {
            format!(
                "this is server {index}, where the ranks meet, but it does not have that address"
            )
        } else if is_own && is_spread && !meeting.is_here {
            let host = meeting.server;
            format!("that is this machine, which is right only if server {host} runs here too")
        } else if peer.is_loopback() && is_spread && self.options.profile != Profile::Torch {
            // PyTorch's store listens on every address.
            "no other machine can reach that address".to_owned()
        } else {
            return None;
        };
        Some(format!(
            "the meeting point is {address}; {fault}; check --master-addr and this server's index"
        ))
    }
}

impl Meeting {
    pub fn new(
        table: &RankTable,
        index: usize,
        host: &Host,
        options: &PlanOptions,
    ) -> Result<Self, PlanError> {
        let given = options.master_addr.as_deref().map(|text| text.trim_matches(['[', ']']));
        let setting = Circumstances { table, index, host, options, given };
        let address = setting.address()?;
        let peer = address.as_deref().and_then(parse_address).or(options.master_ip);
        let server = setting.server(peer);
        let is_here = match peer {
            // It starts the scheduler on whichever node has the address.
            Some(peer) if options.original == Some(Original::Msrun) && !peer.is_loopback() => {
                setting.is_own(peer) && (server == index || !setting.has_addresses())
            }
            _ => server == index,
        };
        let mut meeting = Self {
            address,
            peer,
            port: options.master_port.unwrap_or(options.profile.usual_port()),
            server,
            is_here,
            own_address: setting.own_address(peer, is_here),
            spread: setting.spread(),
            warning: None,
        };
        meeting.warning = setting.warning(&meeting);
        Ok(meeting)
    }

    /// The address and the interface over which to talk to the other servers, if there are any and
    /// it is known. A job of several machines is never tied to loopback.
    pub fn link<'h>(&self, host: &'h Host) -> Option<(IpAddr, &'h str)> {
        let address = self.own_address?;
        let is_fit = match self.spread {
            Spread::OneServer => false,
            Spread::OneMachine => true,
            Spread::Machines => !address.is_loopback(),
        };
        let interface = host.interface_of(address).filter(|_| is_fit)?;
        Some((address, &interface.name))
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
        self.peer.ok_or_else(|| {
            PlanError::Address(format!(
                "{variable} must be an IP address, and {} does not resolve to one; pass it as --master-addr",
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
