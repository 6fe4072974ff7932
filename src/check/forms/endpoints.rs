//! Version 2.0: addresses and their ports.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use foldhash::HashMap;

use crate::check::cluster::Located;
use crate::check::example::{Example, V2_0};
use crate::check::fields::{Field, Shape, optional, required};
use crate::check::findings::{Findings, words};
use crate::check::rule::Rule;
use crate::check::rules::addresses::{check_plausible, known_flaw, tidied};
use crate::check::rules::settings::{PORT_RANGE, check_port};
use crate::check::severity::Severity::{Error, Warning};
use crate::format::{Edit, Node};
use crate::text::{count, quoted};

pub(in crate::check) const RULES: &[&Rule] = &[
    &ADDR_COUNT,
    &ADDR_TYPE_KNOWN,
    &ADDR_SYNTAX,
    &BACKUP_ADDR,
    &PORTS_COUNT,
    &ADDR_DUPLICATE,
    &PORT_SHARED,
];

const ADDR_COUNT: Rule = Rule {
    name: "addr-count",
    severity: Error,
    demand: "A level must have at most 24 addresses.",
    why: "HCCL accepts 0 to 24 addresses in a level.",
    cure: "put ports that share an address in one entry",
    example: Example::swap(
        V2_0,
        r#""0/5"]},
        {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}]"#,
        r#""0/5"]}]"#,
    ),
};

const ADDR_TYPE_KNOWN: Rule = Rule {
    name: "addr-type-known",
    severity: Error,
    demand: "addr_type must be IPV4, IPV6 or EID, in capital letters.",
    why: "The manuals write \"IPv4\", which HCCL rejects.",
    cure: "write \"IPV4\", \"IPV6\" or \"EID\"",
    example: Example::swap(V2_0, r#""IPv4""#, r#""IPV4""#),
};

const ADDR_SYNTAX: Rule = Rule {
    name: "addr-syntax",
    severity: Error,
    demand: "An addr must match its addr_type.",
    why: "In version 2.0, an IP address cannot have a %interface. An EID is 32 hexadecimal digits.",
    cure: "write the port's real address and the matching addr_type",
    example: Example::swap(V2_0, r#""fd00::2""#, r#""10.2.0.2""#),
};

const BACKUP_ADDR: Rule = Rule {
    name: "backup-addr",
    severity: Error,
    demand: "backup_addr must list at most 16 IP addresses, of the entry's addr_type.",
    why: "An EID cannot have backup addresses.",
    cure: "list at most 16 addresses of the same addr_type, and none for an EID",
    example: Example::at(
        V2_0,
        r#""0/5"]"#,
        r#""0/5"], "backup_addr": ["fd00::2"]"#,
        r#""0/5"], "backup_addr": ["10.3.0.2"]"#,
    ),
};

const PORTS_COUNT: Rule = Rule {
    name: "ports-count",
    severity: Error,
    demand: "An address must have 1 to 16 ports.",
    why: "HCCL counts the ports after it removes duplicates.",
    cure: "list 1 to 16 ports, named as in the machine's topology file",
    example: Example::swap(V2_0, "[]", r#"["0/4", "0/5"]"#),
};

const ADDR_DUPLICATE: Rule = Rule {
    name: "addr-duplicate",
    severity: Warning,
    demand: "Two ranks should not have the same address.",
    why: "In version 2.0, HCCL does not check this. The job then times out.",
    cure: "write each port's own address",
    example: Example::swap(V2_0, r#""10.1.0.1""#, r#""10.1.0.2""#),
};

const PORT_SHARED: Rule = Rule {
    name: "port-shared",
    severity: Warning,
    demand: "A port should be listed only once in a level.",
    why: "A duplicate is most likely a typing mistake in the name of another port.",
    cure: "correct the port's name, or remove the duplicate",
    example: Example::swap(V2_0, r#"["0/4", "0/4"]"#, r#"["0/4", "0/5"]"#),
};

const ADDRESS: Shape<5> = Shape(
    "address",
    [
        required("addr_type"),
        required("addr"),
        required("ports"),
        optional("plane_id"),
        optional("backup_addr"),
    ],
);
const CONTROL_PLANE: Shape<3> =
    Shape("control plane", [required("addr_type"), required("addr"), required("listen_port")]);
const EID: &str = "EID";
const ADDR_TYPES: &[&str] = &["IPV4", "IPV6", EID];

/// The addresses seen so far. An EID has 128 bits, and is kept as an IPv6 address.
#[derive(Default)]
pub(super) struct Endpoints<'d> {
    first_uses: HashMap<IpAddr, Node<'d>>,
    rank_start: u32,
    /// The ports of the level being read.
    ports: Vec<Located<'d, Cow<'d, str>>>,
}

impl<'d> Endpoints<'d> {
    pub fn begin_rank(&mut self, rank: Node<'d>) {
        self.rank_start = rank.span().start;
    }

    /// Checks a level's `rank_addr_list`, and returns its length.
    pub fn read(
        &mut self,
        field: Field<'d>,
        findings: &mut Findings,
    ) -> Option<Located<'d, usize>> {
        let list = field.array(findings)?;
        let amount = list.items().count();
        if amount > 24 {
            findings
                .at(&ADDR_COUNT, list)
                .cause(())
                .say(|| format!("this level has {amount} addresses, but the maximum is 24"));
            return None;
        }
        self.ports.clear();
        for entry in list.items() {
            let Some([addr_type, addr, ports, plane_id, backup_addr]) =
                ADDRESS.read(entry, findings)
            else {
                continue;
            };
            plane_id.name(0..=1024, findings);
            self.check_ports(ports, findings);
            let Some(kind) = keyword(&ADDR_TYPE_KNOWN, addr_type, ADDR_TYPES, findings) else {
                continue;
            };
            if let Some(address) = address(&ADDR_SYNTAX, addr, kind.value, findings) {
                self.check_address(address, kind.value, findings);
            }
            check_backups(backup_addr, kind.value, findings);
        }
        Some(Located { value: amount, node: list })
    }

    fn check_address(
        &mut self,
        Located { value, node }: Located<'d, IpAddr>,
        kind: &str,
        findings: &mut Findings,
    ) {
        if kind != EID {
            check_plausible(value, node, findings);
        }
        let first = *self.first_uses.entry(value).or_insert(node);
        if first.span().start < self.rank_start && !value.is_unspecified() {
            findings.at(&ADDR_DUPLICATE, node).cause(()).say(|| {
                words(format!("two ranks have the address {}", quoted(&node.text())))
                    .see(first, "first used here")
            });
        }
    }

    fn check_ports(&mut self, ports: Field<'d>, findings: &mut Findings) {
        let Some(list) = ports.array(findings) else { return };
        let start = self.ports.len();
        let mut is_readable = true;
        for item in list.items() {
            let Some(port) = Field { key: "a port", value: Some(item) }.name(1..=32, findings)
            else {
                is_readable = false;
                continue;
            };
            let earlier = self.ports.iter().rposition(|known| known.value == port.value);
            if let Some(first) = earlier.map(|position| self.ports[position].node) {
                findings.at(&PORT_SHARED, item).cause(()).say(|| {
                    let is_shared = earlier.is_some_and(|position| position < start);
                    let release =
                        if is_shared { ", which only CANN 9.2 and later accept" } else { "" };
                    words(format!("port {} is listed twice{release}", quoted(&port.value)))
                        .see(first, "also here")
                });
            }
            if earlier.is_none_or(|position| position < start) {
                self.ports.push(port);
            }
            if self.ports.len() - start > 16 {
                break;
            }
        }
        if is_readable && !(1..=16).contains(&(self.ports.len() - start)) {
            let message = || format!("this address has {}", count(list.items().count(), "port"));
            findings.at(&PORTS_COUNT, list).cause(()).say(message);
        }
    }
}

/// Reads a value that must be one of `choices`. A value in the wrong case is reported, and then
/// read as the choice that was meant.
#[inline]
pub(super) fn keyword<'d>(
    rule: &'static Rule,
    field: Field<'d>,
    choices: &[&'static str],
    findings: &mut Findings,
) -> Option<Located<'d, &'static str>> {
    let Located { value: text, node } = field.text(findings)?;
    if let Some(value) = choices.iter().copied().find(|choice| *choice == text) {
        return Some(Located { value, node });
    }
    let meant = choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(&tidied(&text)));
    let edit = meant.map(|meant| Edit::string(node.span(), meant));
    findings.at(rule, node).cause(&text).fix(edit).say(|| {
        let help = meant.map_or(rule.cure.to_owned(), |meant| format!("write \"{meant}\""));
        words(format!("{} {} is not known", field.key, quoted(&text))).help(help)
    });
    Some(Located { value: meant?, node })
}

#[inline]
fn parse_as(text: &str, kind: &str) -> Option<IpAddr> {
    match kind {
        "IPV4" => text.parse::<Ipv4Addr>().ok().map(IpAddr::from),
        "IPV6" => text.parse::<Ipv6Addr>().ok().map(IpAddr::from),
        EID if text.len() == 32 && !text.starts_with('+') => {
            u128::from_str_radix(text, 16).ok().map(|bits| Ipv6Addr::from(bits).into())
        }
        _ => None,
    }
}

fn address<'d>(
    rule: &'static Rule,
    field: Field<'d>,
    kind: &str,
    findings: &mut Findings,
) -> Option<Located<'d, IpAddr>> {
    let Located { value: text, node } = field.text(findings)?;
    if let Some(value) = parse_as(&text, kind) {
        return Some(Located { value, node });
    }
    let tidy = tidied(&text);
    let edit = parse_as(&tidy, kind).map(|_| Edit::string(node.span(), &tidy));
    let is_faulty_ip = kind != EID && crate::table::parse_address(&text).is_none();
    let flaw = if is_faulty_ip { known_flaw(&text) } else { None };
    findings.at(rule, node).cause((kind, flaw)).fix(edit).say(|| {
        let flaw = flaw.map_or_else(|| format!("is not an {kind} address"), str::to_owned);
        format!("{} {} {flaw}", field.key, quoted(&text))
    });
    None
}

fn check_backups(field: Field, kind: &str, findings: &mut Findings) {
    let Some(list) = field.array(findings) else { return };
    let amount = list.items().count();
    let most = if kind == EID { 0 } else { 16 };
    if amount > most {
        let message = || {
            format!(
                "an {kind} address can have at most {most} backup addresses, but this has {amount}"
            )
        };
        return findings.at(&BACKUP_ADDR, list).cause(kind).say(message);
    }
    for item in list.items() {
        address(&BACKUP_ADDR, Field { value: Some(item), ..field }, kind, findings);
    }
}

pub(super) fn check_control_plane(node: Node<'_>, findings: &mut Findings) {
    let Some([addr_type, addr, listen_port]) = CONTROL_PLANE.read(node, findings) else { return };
    if let Some(kind) = keyword(&ADDR_TYPE_KNOWN, addr_type, ADDR_TYPES, findings) {
        address(&ADDR_SYNTAX, addr, kind.value, findings);
    }
    let Some(port) = listen_port.number(findings) else { return };
    // HCCL's own limit is one too high.
    if port.value == 65536 {
        let draft = findings.at(&PORT_RANGE, port.node).tolerated().cause(());
        return draft.say(|| "listen_port 65536 is not a port");
    }
    check_port(listen_port.key, port, findings);
}
