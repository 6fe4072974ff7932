//! Who uses a TCP port, from the kernel's tables, so that no connection is needed to find out.

use std::collections::BTreeMap;
use std::fs;

const LISTENING: &str = "0A";
const ESTABLISHED: &str = "01";

/// The local port and the inode of each socket in a `/proc/net/tcp` table that is in `state`.
fn sockets<'t>(table: &'t str, state: &'t str) -> impl Iterator<Item = (u16, &'t str)> {
    table.lines().filter_map(move |line| {
        let columns: Vec<&str> = line.split_whitespace().collect();
        let port = u16::from_str_radix(columns.get(1)?.rsplit(':').next()?, 16).ok()?;
        (*columns.get(3)? == state).then_some((port, *columns.get(9)?))
    })
}

fn tables() -> Option<String> {
    Some(
        fs::read_to_string("/proc/net/tcp").ok()?
            + &fs::read_to_string("/proc/net/tcp6").unwrap_or_default(),
    )
}

/// Whether anyone is connected to this machine's `port`.
pub(crate) fn has_clients(port: u16) -> bool {
    sockets(&tables().unwrap_or_default(), ESTABLISHED).any(|(own, _)| own == port)
}

/// Those of `ports` on which something listens, each with its holder as far as this user can see.
pub(crate) fn listeners_on(ports: &[u16]) -> Option<Vec<(u16, String)>> {
    let tables = if ports.is_empty() { String::new() } else { tables()? };
    let taken: BTreeMap<u16, &str> =
        sockets(&tables, LISTENING).filter(|(port, _)| ports.contains(port)).collect();
    Some(taken.into_iter().map(|(port, inode)| (port, holder_of(inode))).collect())
}

fn holder_of(inode: &str) -> String {
    let link = format!("socket:[{inode}]");
    let holder = fs::read_dir("/proc").into_iter().flatten().flatten().find_map(|process| {
        let pid: u32 = process.file_name().to_str()?.parse().ok()?;
        let mut files = fs::read_dir(process.path().join("fd")).ok()?.flatten();
        files.find(|file| {
            fs::read_link(file.path()).is_ok_and(|target| target.as_os_str() == link.as_str())
        })?;
        let name = fs::read_to_string(process.path().join("comm")).unwrap_or_default();
        Some(format!("{} (pid {pid})", crate::text::printable(name.trim_end())))
    });
    holder.unwrap_or_else(|| "a process of another user or container".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listener_is_told_from_a_client_of_the_same_port() {
        let table = "  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode\n\
            0: 0100007F:C350 0100007F:733C 01 00000000:00000000 00:00000000 00000000 0 0 111 1\n\
            1: 00000000:733C 00000000:0000 0A 00000000:00000000 00:00000000 00000000 0 0 222 1\n";
        assert_eq!(sockets(table, LISTENING).collect::<Vec<_>>(), [(29500, "222")]);
        assert_eq!(sockets(table, ESTABLISHED).collect::<Vec<_>>(), [(50000, "111")]);
    }
}
