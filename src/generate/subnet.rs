//! The addresses of a device network.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::str::FromStr;

use ipnetwork::IpNetwork;

use super::GenerateError;
use crate::text::quoted;

/// An IPv4 or IPv6 subnet in CIDR form. With host bits, as in `10.1.0.100/24`, the devices' addresses
/// start at that address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Subnet(IpNetwork);

impl FromStr for Subnet {
    type Err = GenerateError;

    fn from_str(text: &str) -> Result<Self, GenerateError> {
        // ipnetwork would take a bare address as a subnet of one, and `10.1/16` as `10.1.0.0/16`.
        let address = text.trim().split_once('/').map_or("", |(address, _)| address);
        match (address.parse::<IpAddr>(), text.trim().parse()) {
            (Ok(_), Ok(network)) => Ok(Self(network)),
            _ => Err(GenerateError::Input(format!(
                "{} is not a subnet; write it as 192.168.100.0/24 or fd00::/64",
                quoted(text)
            ))),
        }
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(v4) => v4.to_bits().into(),
        IpAddr::V6(v6) => v6.to_bits(),
    }
}

impl Subnet {
    /// 198.18.0.0/15 is reserved for benchmarks, so it is nobody's real network.
    pub(super) fn example() -> Self {
        Self(IpNetwork::new(Ipv4Addr::new(198, 18, 0, 0).into(), 15).expect("15 is a valid prefix"))
    }

    /// The addresses for devices: not the network's own, nor in IPv4 the broadcast address.
    fn usable(self) -> RangeInclusive<u128> {
        let network = bits(self.0.network());
        let last = bits(self.0.broadcast());
        let is_tiny = last - network < 2;
        let first = bits(self.0.ip()).max(network + u128::from(!is_tiny));
        first..=last - u128::from(self.0.is_ipv4() && !is_tiny)
    }

    pub(super) fn addresses(self) -> impl Iterator<Item = IpAddr> {
        self.usable().map(move |bits| match self.0 {
            IpNetwork::V4(_) => Ipv4Addr::from_bits(bits as u32).into(),
            IpNetwork::V6(_) => Ipv6Addr::from_bits(bits).into(),
        })
    }

    pub(super) fn contains(self, address: IpAddr) -> bool {
        self.0.contains(address)
    }

    pub(super) fn is_ipv4(self) -> bool {
        self.0.is_ipv4()
    }

    pub(super) fn overlaps(self, other: Self) -> bool {
        self.0.contains(other.0.network()) || other.0.contains(self.0.network())
    }
}
