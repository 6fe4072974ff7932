//! Lists of hosts, as people and schedulers write them.

use std::net::{IpAddr, Ipv4Addr};

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::GenerateError;
use crate::format::decode;
use crate::table::MAX_RANKS;
use crate::text::{
    MAX_HOST_NAME, ascii_twins, garbled_fault, is_destination, parse_range, quoted, split_login,
};

/// One server of a planned cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HostEntry {
    /// An address or a host name, which becomes the `server_id`.
    pub name: String,
    /// The number of devices that a hostfile sets for this server.
    pub slots: Option<usize>,
}

/// Expands a list of hosts as Slurm writes it, keeping the order and any zero padding. Addresses
/// may also be written as `10.0.0.1-10.0.0.4` or `10.0.0.1-4`.
///
/// ```
/// let hosts = ranktable::expand_hosts("node[08-10],10.0.0.7")?;
/// let names: Vec<&str> = hosts.iter().map(|host| host.name.as_str()).collect();
/// assert_eq!(names, ["node08", "node09", "node10", "10.0.0.7"]);
/// # Ok::<(), ranktable::GenerateError>(())
/// ```
pub fn expand_hosts(list: &str) -> Result<Vec<HostEntry>, GenerateError> {
    let mut hosts = Vec::new();
    push_hosts(list, None, &mut hosts).map_err(GenerateError::Input)?;
    if hosts.is_empty() {
        return Err(GenerateError::Input(
            "the list of hosts is empty; write it as A,B or node[01-16]".to_owned(),
        ));
    }
    Ok(hosts)
}

/// Reads a hostfile. Each line has one host, with MPI's optional `slots=N` or `:N`. A `#` starts a
/// comment.
///
/// ```
/// let hosts = ranktable::parse_hostfile(b"# rack 1\r\n10.0.0.1 slots=8\r\n10.0.0.2:4\r\n".to_vec())?;
/// assert_eq!((hosts[1].name.as_str(), hosts[1].slots), ("10.0.0.2", Some(4)));
/// # Ok::<(), ranktable::GenerateError>(())
/// ```
pub fn parse_hostfile(bytes: Vec<u8>) -> Result<Vec<HostEntry>, GenerateError> {
    let (text, _) = decode(bytes);
    let mut hosts = Vec::new();
    for (number, line) in
        (1..).zip(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").split(['\n', '\r']))
    {
        push_line(line, &mut hosts)
            .map_err(|fault| GenerateError::Input(format!("line {number}: {fault}")))?;
    }
    if hosts.is_empty() {
        return Err(GenerateError::Input(
            "the file lists no host; write one host on each line".to_owned(),
        ));
    }
    Ok(hosts)
}

fn push_line(line: &str, hosts: &mut Vec<HostEntry>) -> Result<(), String> {
    let line = ascii_twins(line);
    let line = line.split('#').next().unwrap_or_default();
    if let Some(fault) = garbled_fault(line) {
        return Err(format!("{} {fault}", quoted(line.trim())));
    }
    let mut words = line.split_whitespace();
    let Some(first) = words.next() else { return Ok(()) };
    let (list, mut slots) = match first.split_once(':') {
        Some((name, slots)) if !slots.contains(':') => (name, Some(slots)),
        _ => (first, None),
    };
    for word in words {
        match word.split_once('=') {
            Some(("slots", amount)) => slots = Some(amount),
            Some(("max_slots" | "max-slots", _)) => {}
            _ => {
                return Err(format!(
                    "{} is not understood; write one host on each line, with an optional slots=N",
                    quoted(word)
                ));
            }
        }
    }
    push_hosts(list, slots.map(parse_slots).transpose()?, hosts)
}

fn parse_slots(text: &str) -> Result<usize, String> {
    let amount = text.parse().ok().filter(|amount| (1..=MAX_RANKS).contains(amount));
    amount.ok_or_else(|| {
        format!("{} is not a number of devices; write a number, as in slots=8", quoted(text))
    })
}

fn push_hosts(list: &str, slots: Option<usize>, hosts: &mut Vec<HostEntry>) -> Result<(), String> {
    for pattern in split_patterns(&ascii_twins(list)) {
        for name in expand(pattern, MAX_RANKS - hosts.len())? {
            if !is_destination(&name) {
                return Err(format!("{} is neither an IP address nor a host name", quoted(&name)));
            }
            hosts.push(HostEntry { name, slots });
        }
    }
    Ok(())
}

/// Splits a list at each separator that is outside brackets.
fn split_patterns(list: &str) -> impl Iterator<Item = &str> {
    let mut is_in_brackets = false;
    let patterns = list.split(move |character: char| {
        is_in_brackets = character == '[' || (is_in_brackets && character != ']');
        !is_in_brackets && (matches!(character, ',' | ';') || character.is_whitespace())
    });
    patterns.filter(|pattern| !pattern.is_empty())
}

/// The hosts that a pattern stands for. More than `room` hosts are refused.
fn expand(pattern: &str, room: usize) -> Result<Vec<String>, String> {
    let fault = |what: &str| format!("{} {what}", quoted(pattern));
    let malformed = || fault("is not a host or a range of hosts such as node[01-16]");
    let too_many = || fault(&format!("expands to more hosts than the limit of {MAX_RANKS}"));
    let (_, host) = split_login(pattern);
    let login = &pattern[..pattern.len() - host.len()];
    if let Some((first, end)) = split_address_range(host) {
        let [a, b, c, _] = first.octets();
        let last = end.parse().or_else(|_| end.parse().map(|d| Ipv4Addr::new(a, b, c, d)));
        let last = last.ok().filter(|last| *last >= first).ok_or_else(malformed)?;
        let bits = first.to_bits()..=last.to_bits();
        if (bits.end() - bits.start()) as usize >= room {
            return Err(too_many());
        }
        return Ok(bits.map(|bits| format!("{login}{}", Ipv4Addr::from_bits(bits))).collect());
    }
    let mut names = vec![String::new()];
    let mut rest = pattern;
    while let Some((prefix, bracketed)) = rest.split_once('[') {
        let (ranges, after) = bracketed.split_once(']').ok_or_else(malformed)?;
        let mut numbers = Vec::new();
        for range in ranges.split(',').map(str::trim) {
            let (first, last, width) = parse_range(range).ok_or_else(malformed)?;
            if (numbers.len() + (last - first) as usize + 1).saturating_mul(names.len()) > room {
                return Err(too_many());
            }
            numbers.extend((first..=last).map(|number| format!("{number:0width$}")));
        }
        if names[0].len() + prefix.len() + numbers[0].len() > MAX_HOST_NAME {
            return Err(malformed());
        }
        names = names
            .iter()
            .flat_map(|name| numbers.iter().map(move |number| format!("{name}{prefix}{number}")))
            .collect();
        rest = after;
    }
    if names.len() > room || (names.len() > 1 && rest.len() > MAX_HOST_NAME) {
        return Err(too_many());
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

/// Splits `10.0.0.1-10.0.0.4` or `10.0.0.1-4`. No host has such a name.
fn split_address_range(host: &str) -> Option<(Ipv4Addr, &str)> {
    let (first, end) = host.split_once(['-', '~', '–', '—'])?;
    let is_numeric = end.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    is_numeric.then_some((first.parse().ok()?, end))
}

impl HostEntry {
    pub(crate) fn this_machine() -> Self {
        Self { name: "localhost".to_owned(), slots: None }
    }

    /// The range that the user may mean, if the host is named like `node1-node4`.
    #[cfg(feature = "cli")]
    pub(crate) fn likely_range(&self) -> Option<String> {
        let host = self.host();
        host.match_indices('-').find_map(|(at, _)| {
            let first = &host[..at];
            let last = &host[at + 1..];
            let stem = first.trim_end_matches(|c: char| c.is_ascii_digit());
            let range = format!("{}-{}", &first[stem.len()..], last.strip_prefix(stem)?);
            parse_range(&range).map(|_| format!("{stem}[{range}]"))
        })
    }

    /// The name without the `user@` that ssh may need.
    pub(crate) fn host(&self) -> &str {
        split_login(&self.name).1
    }
}

/// A text that is the same for every spelling of one machine's name or address.
pub(super) fn identity(host: &str) -> String {
    let plain = ascii_twins(host);
    plain.parse::<IpAddr>().map_or_else(|_| plain.to_lowercase(), |address| address.to_string())
}

pub(crate) fn check_distinct(hosts: &[HostEntry]) -> Result<(), GenerateError> {
    let mut seen = HashSet::default();
    match hosts.iter().find(|entry| !seen.insert(identity(entry.host()))) {
        Some(entry) => Err(GenerateError::Input(format!(
            "host {} is listed twice; list each server once",
            entry.host()
        ))),
        None => Ok(()),
    }
}
