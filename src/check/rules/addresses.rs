//! The addresses that a table gives: how they are written, and whether they can be real.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use foldhash::{HashMap, HashMapExt};
use itertools::Itertools;

use crate::check::cluster::{Cluster, DeviceIp, Located};
use crate::check::example::{Example, V1_0};
use crate::check::fields::Field;
use crate::check::findings::{Condition, Findings, words};
use crate::check::rule::Rule;
use crate::check::severity::Severity::{Error, Warning};
use crate::format::{Edit, Node};
use crate::table::{Chips, Form, is_example_address, parse_address};
use crate::text::{ascii_twins, count, is_unprintable, quoted};

pub(in crate::check) const RULES: &[&Rule] = &[
    &IP_SYNTAX,
    &DEVICE_IP_UNIQUE,
    &DEVICE_IP_COUNT,
    &IP_FAMILY,
    &IP_ALIAS,
    &SPECIAL_IP,
    &EXAMPLE_ADDRESS,
];

const IP_SYNTAX: Rule = Rule {
    name: "ip-syntax",
    severity: Error,
    demand: "An address must be a plain IPv4 or IPv6 address.",
    why: "HCCL accepts what inet_pton accepts, with an optional %interface. HCCL rejects a \
          placeholder, a host name, a leading zero, a space, a prefix length, a port and brackets. \
          0.0.0.0 means no address, and is rejected as a device_ip.",
    cure: "write the real address; `hccn_tool -i N -ip -g` prints the address of device N",
    example: Example::swap(V1_0, r#""10.1.*.4""#, r#""10.1.0.4""#),
};

const DEVICE_IP_UNIQUE: Rule = Rule {
    name: "device-ip-unique",
    severity: Error,
    demand: "Two devices must not have the same address.",
    why: "Each device has its own network port. The address of that port is not the address of the \
          server.",
    cure: "write each device's own address; `hccn_tool -i N -ip -g` prints the address of device N",
    example: Example::swap(V1_0, r#""10.1.0.3""#, r#""10.1.0.4""#),
};

const DEVICE_IP_COUNT: Rule = Rule {
    name: "device-ip-count",
    severity: Error,
    demand: "All devices must have the same number of addresses.",
    why: "A device_ip can be several addresses separated by commas. A missing or empty device_ip \
          counts as one address.",
    cure: "give every device the same number of addresses",
    example: Example::swap(V1_0, r#""10.1.0.4,10.2.0.4""#, r#""10.1.0.4""#),
};

pub(super) const IP_FAMILY: Rule = Rule {
    name: "ip-family",
    severity: Error,
    demand: "Device addresses must be all IPv4 or all IPv6. The same applies to server addresses.",
    why: "HCCL opens sockets of only one address family. The servers can use a different family \
          than the devices. HCCL does not check a table with only one server.",
    cure: "use only IPv4 or only IPv6",
    example: Example::swap(V1_0, r#""fd00::4""#, r#""10.1.0.4""#),
};

const IP_ALIAS: Rule = Rule {
    name: "ip-alias",
    severity: Warning,
    demand: "An address should not appear twice in different spellings.",
    why: "HCCL compares addresses as text, so it does not notice the duplicate. The job then times \
          out.",
    cure: DEVICE_IP_UNIQUE.cure,
    example: Example::swap(V1_0, r#""10.1.0.3%eth1""#, r#""10.1.0.4""#),
};

const SPECIAL_IP: Rule = Rule {
    name: "special-ip",
    severity: Warning,
    demand: "A device's address should not be a loopback, multicast, broadcast or unspecified \
             address.",
    why: "HCCL accepts such an address, but no other device can reach it.",
    cure: IP_SYNTAX.cure,
    example: Example::swap(V1_0, r#""127.0.0.1""#, r#""10.1.0.4""#),
};

const EXAMPLE_ADDRESS: Rule = Rule {
    name: "example-address",
    severity: Warning,
    demand: "A device's address should not be in a range that is reserved for examples.",
    why: "`ranktable gen` uses 198.18.0.0/15 when you pass no addresses. The ranges 192.0.2.0/24, \
          198.51.100.0/24, 203.0.113.0/24 and 2001:db8::/32 are reserved for documentation. You \
          can use such a table to try things on one machine. On several real servers, the job \
          times out.",
    cure: "for real servers, run `ranktable gen` on the servers, or with --hosts and \
           --device-subnet",
    example: Example::swap(V1_0, r#""198.18.0.4""#, r#""10.1.0.4""#),
};

pub(in crate::check) const UNREAD: Condition = Condition {
    checked_on: Chips::NONE,
    remark: "HCCL does not read the addresses of a group that has only one instance",
};

/// Whether text is a placeholder from a manual, such as `10.*.*.*`, `xx.xx.xx.xx` or `[device_ip]`.
pub(in crate::check) fn is_placeholder(text: &str) -> bool {
    let is_dotted = text.matches('.').count() == 3;
    text.contains(['*', '<', '{', '$'])
        || (text.starts_with('[') && !text.contains(':'))
        || (is_dotted && text.split('.').any(is_mask))
        || (text.len() > 2 && text.chars().all(|c| matches!(c, 'x' | 'X' | '-' | '.')))
        || text.contains("地址")
}

/// Whether a part of a dotted address is masked, as `xx` or `x1` is.
fn is_mask(part: &str) -> bool {
    let letters = part.trim_end_matches(|c: char| c.is_ascii_digit());
    part == "-" || (!letters.is_empty() && letters.chars().all(|c| "xXyz?".contains(c)))
}

/// `text` without the white space and full-width characters that typing or pasting put there.
pub(in crate::check) fn tidied(text: &str) -> String {
    let is_blank = |c: char| c.is_whitespace() || is_unprintable(c);
    ascii_twins(text).split(',').map(|part| part.trim_matches(is_blank)).join(",")
}

/// What is wrong with text that is not an address, where it is a known habit.
pub(in crate::check) fn known_flaw(text: &str) -> Option<&'static str> {
    let before = |mark: char| parse_address(text.rsplit_once(mark)?.0);
    let is_dotted =
        text.split('.').all(|part| part.parse::<u8>().is_ok()) && text.matches('.').count() == 3;
    let flaw = if text.is_empty() {
        "is empty"
    } else if text == "0.0.0.0" {
        "is a placeholder, which means no address"
    } else if text == "-1" {
        "is what MindCluster writes for a device whose address it could not read"
    } else if tidied(text).split(',').all(|part| parse_address(part).is_some()) {
        "has white space or full-width characters in it"
    } else if is_placeholder(text) || text.trim().contains(' ') {
        "is a placeholder, not an address"
    } else if before('/').is_some() {
        "has a prefix length"
    } else if before(':').is_some_and(|address| address.is_ipv4()) || text.starts_with('[') {
        "has a port or brackets"
    } else if is_dotted {
        "has a leading zero"
    } else if text.starts_with(char::is_alphabetic) && !text.contains(':') {
        "is a host name, and HCCL does not resolve names"
    } else {
        return None;
    };
    Some(flaw)
}

#[cold]
fn report_syntax(
    key: &str,
    part: &str,
    node: Node<'_>,
    may_be_list: bool,
    findings: &mut Findings,
) {
    let tidy = tidied(&node.text());
    let is_fixable = tidy != node.text()
        && (may_be_list || !tidy.contains(','))
        && tidy.split_terminator(',').all(|part| parse_address(part).is_some());
    let edit = (is_fixable && !tidy.is_empty()).then(|| Edit::string(node.span(), &tidy));
    let flaw = if may_be_list || !part.contains(',') { known_flaw(part) } else { None };
    findings.at(&IP_SYNTAX, node).cause((key, flaw.unwrap_or(part))).fix(edit.clone()).say(|| {
        let message =
            words(format!("{key} {} {}", quoted(part), flaw.unwrap_or("is not an IP address")));
        match edit {
            Some(edit) => message.help(format!("write {}", edit.text)),
            None if key.contains("device") || key == "rank_ip" => message,
            None => message.help("write the server's real address"),
        }
    });
}

impl<'d> Field<'d> {
    /// A host's address. The inner value is `None` if the key is there but faulty.
    pub fn host_address(self, findings: &mut Findings) -> Option<Located<'d, Option<IpAddr>>> {
        let node = self.value?;
        let Some(text) = self.text(findings) else { return Some(Located { value: None, node }) };
        let value = parse_address(&text.value);
        if value.is_none() {
            report_syntax(self.key, &text.value, node, false, findings);
        }
        (value != Some(IpAddr::from([0; 4]))).then_some(Located { value, node })
    }

    /// Classifies a device's address by presence and type. `check` reads its text later.
    #[inline]
    pub fn device_ip(self, findings: &mut Findings) -> DeviceIp<'d> {
        let Some(node) = self.value else { return DeviceIp::Absent };
        let is_empty = node.plain().map(<[u8]>::is_empty);
        match is_empty.or_else(|| Some(self.text(findings)?.value.is_empty())) {
            None => DeviceIp::Faulty,
            Some(true) => DeviceIp::Empty(node),
            Some(false) => DeviceIp::Given(node),
        }
    }
}

/// One address of a comma-separated list, unless it is faulty.
#[inline]
pub(in crate::check) fn device_address(
    key: &str,
    part: &str,
    node: Node<'_>,
    form: Form,
    findings: &mut Findings,
) -> Option<IpAddr> {
    let address = parse_address(part)
        .filter(|address| form == Form::V1_1 || *address != IpAddr::from([0; 4]));
    if address.is_none() {
        report_syntax(key, part, node, matches!(form, Form::V1_0 | Form::V1_2), findings);
    }
    address
}

/// Warns of an address that no device can really have.
#[inline]
pub(in crate::check) fn check_plausible(address: IpAddr, node: Node<'_>, findings: &mut Findings) {
    let kind = if address.is_loopback() {
        "a loopback"
    } else if address.is_multicast() {
        "a multicast"
    } else if address.is_unspecified() {
        "the unspecified"
    } else if address == Ipv4Addr::BROADCAST {
        "the broadcast"
    } else {
        if is_example_address(address) {
            let message = || format!("{address} is an example address, which no real device has");
            findings.at(&EXAMPLE_ADDRESS, node).cause(()).say(message);
        }
        return;
    };
    findings
        .at(&SPECIAL_IP, node)
        .cause(kind)
        .say(|| format!("{address} is {kind} address, which a device cannot have"));
}

pub(in crate::check) fn check(cluster: &Cluster, findings: &mut Findings) {
    let mut checker = AddressChecker {
        cluster,
        v4: Vec::with_capacity(cluster.devices.len()),
        v6: Vec::new(),
        aliases: HashMap::new(),
        family: None,
    };
    let mut first_count = None;
    for (index, device) in cluster.devices.iter().enumerate() {
        let (amount, node) = match device.ip {
            DeviceIp::Given(node) => (checker.device(index, node, findings), node),
            DeviceIp::Empty(node) | DeviceIp::WrongType(node) => (1, node),
            DeviceIp::Absent => (1, device.node),
            DeviceIp::Unread(_) | DeviceIp::Faulty => continue,
        };
        // In 1.1, a rank with no address of its own has its node's.
        if cluster.form == Form::V1_1
            && !matches!(device.ip, DeviceIp::Given(_))
            && let Some(Located { value: Some(address), node }) = cluster.server_of(index).host_ip
        {
            checker.family(address, node, findings);
        }
        let (expected, first) = *first_count.get_or_insert((amount, node));
        if amount != expected {
            findings.at(&DEVICE_IP_COUNT, node).cause(()).say(|| {
                let amount = count(amount, "address");
                words(format!("this device has {amount}, but the first device has {expected}"))
                    .see(first, "the first device")
            });
        }
    }
    checker.report_repeats(|ip| matches!(ip, DeviceIp::Given(_)), findings);
    // Unread addresses come last, so that no address that HCCL reads is blamed for repeating one.
    findings.within(UNREAD, |findings| {
        for (index, device) in cluster.devices.iter().enumerate() {
            if let DeviceIp::Unread(node) = device.ip {
                checker.device(index, node, findings);
            }
        }
        checker.report_repeats(|ip| matches!(ip, DeviceIp::Unread(_)), findings);
    });
}

/// One use of an address: the device's index, and the position in that device's list.
type Use = (u32, u32);

struct Repeat {
    this: Use,
    first: Use,
    address: IpAddr,
}

/// Adds each later use of an address to `repeats`, with the first. Sorting is quicker than a map,
/// since a table's addresses are nearly in order.
fn find_repeats<K: Ord + Copy>(
    uses: &mut [(K, Use)],
    address: fn(K) -> IpAddr,
    repeats: &mut Vec<Repeat>,
) {
    uses.sort_by_key(|(bits, _)| *bits);
    for run in uses.chunk_by(|a, b| a.0 == b.0) {
        let (bits, first) = run[0];
        for &(_, this) in &run[1..] {
            repeats.push(Repeat { this, first, address: address(bits) });
        }
    }
}

struct AddressChecker<'c, 'd> {
    cluster: &'c Cluster<'d>,
    /// Each use of an address. One list for both families would be three times as large.
    v4: Vec<(u32, Use)>,
    v6: Vec<(u128, Use)>,
    /// The later spellings of an address, which can repeat in their turn.
    aliases: HashMap<String, Use>,
    /// Whether the first address is IPv4, and where that address is.
    family: Option<(bool, Node<'d>)>,
}

impl<'d> AddressChecker<'_, 'd> {
    fn is_list(&self) -> bool {
        matches!(self.cluster.form, Form::V1_0 | Form::V1_2)
    }

    /// Returns how many addresses the device has.
    fn device(&mut self, index: usize, node: Node<'d>, findings: &mut Findings) -> usize {
        let text = node.text();
        if !self.is_list() || !text.as_bytes().contains(&b',') {
            self.address((index as u32, 0), &text, node, findings);
            return 1;
        }
        let mut amount = 0;
        for part in text.split_terminator(',') {
            self.address((index as u32, amount), part, node, findings);
            amount += 1;
        }
        amount as usize
    }

    #[inline]
    fn address(&mut self, this: Use, part: &str, node: Node<'d>, findings: &mut Findings) {
        let form = self.cluster.form;
        let key = if form == Form::V1_1 { "rank_ip" } else { "device_ip" };
        let Some(address) = device_address(key, part, node, form, findings) else { return };
        check_plausible(address, node, findings);
        self.family(address, node, findings);
        match address {
            IpAddr::V4(v4) => self.v4.push((v4.to_bits(), this)),
            IpAddr::V6(v6) => self.v6.push((v6.to_bits(), this)),
        }
    }

    #[inline]
    fn family(&mut self, address: IpAddr, node: Node<'d>, findings: &mut Findings) {
        if address == IpAddr::from([0; 4]) {
            return;
        }
        let (family, first) = *self.family.get_or_insert((address.is_ipv4(), node));
        if address.is_ipv4() != family {
            let is_checked = self.cluster.servers.len() > 1;
            let remark = if self.cluster.form == Form::V1_1 {
                "; a rank with no rank_ip uses its node_addr"
            } else {
                ""
            };
            findings.at(&IP_FAMILY, node).cause("device").tolerated_if(!is_checked).say(|| {
                words(format!("the devices' addresses mix IPv4 and IPv6{remark}"))
                    .see(first, "the first address is of the other family")
            });
        }
    }

    /// Points a repeat at the first use with the same spelling, since HCCL compares text. A new
    /// spelling is reported as an alias, and is then no repeat.
    #[cold]
    fn match_spelling(&mut self, repeat: Repeat, findings: &mut Findings) -> Option<Repeat> {
        let part = self.spelling(repeat.this);
        if self.spelling(repeat.first) == part {
            return Some(repeat);
        }
        let first = *self.aliases.entry(part.to_string()).or_insert(repeat.this);
        if first != repeat.this {
            return Some(Repeat { first, ..repeat });
        }
        findings.at(&IP_ALIAS, self.node(repeat.this)).cause(repeat.address).say(|| {
            words(format!("{} is another spelling of an address in use", quoted(&part)))
                .see(self.node(repeat.first), "used here")
        });
        None
    }

    fn node(&self, (device, _): Use) -> Node<'d> {
        match self.cluster.devices[device as usize].ip {
            DeviceIp::Given(node) | DeviceIp::Unread(node) => node,
            _ => self.cluster.devices[device as usize].node,
        }
    }

    fn spelling(&self, place: Use) -> Cow<'d, str> {
        let text = self.node(place).text();
        if self.is_list() {
            text.split(',').nth(place.1 as usize).unwrap_or_default().to_owned().into()
        } else {
            text
        }
    }

    /// Reports the repeated addresses of the devices that `is_selected` picks.
    fn report_repeats(&mut self, is_selected: fn(DeviceIp) -> bool, findings: &mut Findings) {
        let mut found = Vec::new();
        find_repeats(&mut self.v4, |bits| Ipv4Addr::from_bits(bits).into(), &mut found);
        find_repeats(&mut self.v6, |bits| Ipv6Addr::from_bits(bits).into(), &mut found);
        found.retain(|repeat| is_selected(self.cluster.devices[repeat.this.0 as usize].ip));
        found.sort_unstable_by_key(|repeat| repeat.this);
        let repeats: Vec<Repeat> =
            found.into_iter().filter_map(|repeat| self.match_spelling(repeat, findings)).collect();
        let server_of = |repeat: &Repeat| self.cluster.server_of(repeat.this.0 as usize);
        for run in repeats.chunk_by(|a, b| server_of(a).devices == server_of(b).devices) {
            let server = server_of(&run[0]);
            let is_copy = run.len() > 1 && run.len() >= server.devices.len();
            for Repeat { this, first, address } in run {
                let draft = findings.at(&DEVICE_IP_UNIQUE, self.node(*this));
                let draft = draft.tolerated_if(self.cluster.form == Form::V1_1);
                draft.cause((!is_copy).then_some(address)).say(|| {
                    let name = server.name();
                    let message = if is_copy {
                        format!("{address} is used again: server {name} repeats the addresses of other servers")
                    } else {
                        format!("two devices have the address {address}")
                    };
                    words(message).see(self.node(*first), "first used here")
                });
            }
        }
    }
}
