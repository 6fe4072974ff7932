//! The master address and port, and the address by which the other servers reach this server.

use std::net::{IpAddr, Ipv4Addr};

use super::{Original, PlanFault, PlanOptions, Profile, StoreHost, TableFile};
use crate::host::Host;
use crate::table::{Form, RankId, RankTable, parse_address};
use crate::text::{is_host_name, quoted};

pub(super) struct Meeting {
    /// An address or a host name, if the table or the user gives one.
    address: Option<String>,
    /// `address` as an IP address, if it is one or resolves to one.
    peer: Option<IpAddr>,
    pub port: u16,
    /// The index of the server that listens on the master port.
    pub server: usize,
    pub is_here: bool,
    own_address: Option<IpAddr>,
    spread: Spread,
    /// Says why the address cannot be right for this server, if it cannot.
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
struct MeetingInputs<'a> {
    table: &'a RankTable,
    index: usize,
    host: &'a Host,
    options: &'a PlanOptions,
    /// `--master-addr`.
    given: Option<&'a str>,
}

impl MeetingInputs<'_> {
    fn has_addresses(&self) -> bool {
        !matches!(self.options.table_file, TableFile::Absent) && self.table.form != Form::V2_0
    }

    fn listed(&self, index: usize) -> Option<IpAddr> {
        if self.has_addresses() { self.table.servers[index].addresses().next() } else { None }
    }

    fn server_of_rank_0(&self) -> usize {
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

    fn address(&self) -> Result<Option<String>, PlanFault> {
        Ok(match (self.given, self.listed(self.server_of_rank_0())) {
            (Some("localhost"), _) => Some(Ipv4Addr::LOCALHOST.to_string()),
            (Some(text), _) if parse_address(text).is_some() || is_host_name(text) => {
                Some(text.to_owned())
            }
            (Some(text), _) => {
                return Err(PlanFault::option(
                    format!("--master-addr {} is neither an address nor a host name", quoted(text)),
                    "pass only the address or the name there, and pass a port with --master-port",
                ));
            }
            // The address in a table of one server is often stale, since HCCL never uses it.
            (None, own) if self.table.servers.len() == 1 => {
                let own =
                    own.filter(|own| self.is_own(*own) || self.options.profile == Profile::TfCm);
                Some(self.options.host_ip.or(own).unwrap_or(Ipv4Addr::LOCALHOST.into()).to_string())
            }
            (None, Some(address)) => Some(address.to_string()),
            (None, None) => {
                let id = &self.table.servers[self.server_of_rank_0()].id;
                (self.has_addresses() && is_host_name(id)).then(|| id.clone())
            }
        })
    }

    /// The server that listens on the master port. PyTorch's store is always on rank 0's server.
    /// Other frameworks use the address that they are given.
    fn server(&self, peer: Option<IpAddr>) -> usize {
        if self.given.is_none() || !self.has_addresses() || self.options.profile.has_torch_store() {
            return self.server_of_rank_0();
        }
        self.table
            .servers
            .iter()
            .position(|server| {
                Some(server.id()) == self.given || server.addresses().any(|own| Some(own) == peer)
            })
            .unwrap_or(self.server_of_rank_0())
    }

    /// The address by which the other servers reach this server.
    fn own_address(&self, peer: Option<IpAddr>, is_here: bool) -> Option<IpAddr> {
        let listed = self.listed(self.index);
        let fallback = listed.or(peer.filter(|peer| is_here || peer.is_loopback()));
        if self.spread() != Spread::Machines {
            return self.options.host_ip.or(fallback).or_else(|| self.towards(peer));
        }
        // A loopback address says nothing of the way to other machines, but their addresses may.
        let others = (0..self.table.servers.len()).filter_map(|index| self.listed(index));
        let peer = peer.into_iter().chain(others).find(|address| !address.is_loopback());
        // The user may have put the master address on another network than the table's.
        let beside = self.given.and(peer).and_then(|peer| self.host.address_beside(peer));
        let stated = self.options.host_ip.or(beside).or(listed.filter(|own| !own.is_loopback()));
        stated.or_else(|| self.towards(peer)).or(fallback)
    }

    fn towards(&self, peer: Option<IpAddr>) -> Option<IpAddr> {
        let routed = peer.and_then(|peer| self.host.address_towards(peer));
        routed.or_else(|| self.host.own_address(None).ok())
    }

    /// Whether any server may have the master address.
    fn is_anywhere(&self) -> bool {
        let is_c10d =
            matches!(self.options.original, Some(Original::Torchrun { is_c10d: true, .. }));
        let launchers_meet = matches!(self.options.store_host, StoreHost::Rendezvous(_));
        self.options.is_index_open || (is_c10d && launchers_meet)
    }

    /// A doubtful address gets only a warning: it may be forwarded, and two servers may be one
    /// machine.
    fn warning(&self, meeting: &Meeting) -> Option<String> {
        let address = meeting.address.as_ref()?;
        let peer = meeting.peer?;
        if !self.options.profile.meets() || self.host.interfaces.is_empty() || self.is_anywhere() {
            return None;
        }
        let index = self.index;
        let is_own = self.is_own(peer) || peer.is_unspecified();
        let is_spread = meeting.spread == Spread::Machines;
        let fault = if !is_own && meeting.server == index {
            format!(
                "this machine is server {index}, which must listen on that address, but this \
                 machine does not have the address"
            )
        } else if is_own && is_spread && !meeting.is_here {
            let host = meeting.server;
            format!(
                "that address belongs to this machine, which is right only if server {host} runs \
                 here too"
            )
        } else if peer.is_loopback() && is_spread && !self.options.profile.has_torch_store() {
            // PyTorch's store listens on every address.
            "no other machine can reach that address".to_owned()
        } else {
            return None;
        };
        Some(format!(
            "the master address is {address}; {fault}; check --master-addr and this server's index"
        ))
    }
}

impl Meeting {
    pub fn new(
        table: &RankTable,
        index: usize,
        host: &Host,
        options: &PlanOptions,
    ) -> Result<Self, PlanFault> {
        let given = options.master_addr.as_deref().map(|text| text.trim_matches(['[', ']']));
        let inputs = MeetingInputs { table, index, host, options, given };
        let address = inputs.address()?;
        let peer = address.as_deref().and_then(parse_address).or(options.master_ip);
        let server = inputs.server(peer);
        let is_msrun = options.original.as_ref().is_some_and(Original::is_msrun);
        let is_here = match peer {
            // msrun starts the scheduler on whichever server has the address.
            Some(peer) if is_msrun && !peer.is_loopback() => {
                inputs.is_own(peer) && (server == index || !inputs.has_addresses())
            }
            _ => server == index,
        };
        let mut meeting = Self {
            address,
            peer,
            port: options.master_port.unwrap_or(options.profile.usual_port()),
            server,
            is_here: is_here && !options.has_scheduler,
            own_address: inputs.own_address(peer, is_here),
            spread: inputs.spread(),
            warning: None,
        };
        meeting.warning = inputs.warning(&meeting);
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
        if !is_fit {
            return None;
        }
        Some((address, &host.interface_of(address)?.name))
    }

    pub fn address(&self) -> Result<&str, PlanFault> {
        self.address.as_deref().ok_or_else(|| {
            PlanFault::address(
                "the address of the server of rank 0 is not known",
                "pass --master-addr",
            )
        })
    }

    /// The master address as an IP address, for frameworks that resolve no names.
    pub fn literal_address(&self, variable: &str) -> Result<IpAddr, PlanFault> {
        let text = self.address()?;
        self.peer.ok_or_else(|| {
            let problem = format!(
                "{variable} must be an IP address, and {} does not resolve to one",
                quoted(text)
            );
            PlanFault::address(problem, "pass the IP address as --master-addr")
        })
    }

    pub fn own_address(&self) -> Result<IpAddr, PlanFault> {
        self.own_address.ok_or_else(|| {
            PlanFault::address("this server's address is not known", "pass --host-ip")
        })
    }

    pub fn own_interface<'h>(&self, host: &'h Host) -> Result<&'h str, PlanFault> {
        let address = self.own_address()?;
        host.interface_of(address).map(|interface| interface.name.as_str()).ok_or_else(|| {
            PlanFault::address(
                format!("no interface of this machine has the server's address {address}"),
                "pass --host-ip",
            )
        })
    }
}
