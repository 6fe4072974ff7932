//! Who uses a TCP port, from the kernel's tables, so that no connection is needed to find out.

use std::collections::BTreeMap;
use std::fs;

use procfs_core::net::{TcpNetEntries, TcpNetEntry, TcpState};
use procfs_core::{ExplicitSystemInfo, FromReadSI};

/// Only the byte order matters to these tables.
const SYSTEM: ExplicitSystemInfo = ExplicitSystemInfo {
    boot_time_secs: 0,
    ticks_per_second: 0,
    page_size: 0,
    is_little_endian: cfg!(target_endian = "little"),
};

/// Those in `state`. A machine may have no IPv6.
fn sockets(state: &TcpState) -> Option<Vec<TcpNetEntry>> {
    let mut all = TcpNetEntries::from_file("/proc/net/tcp", &SYSTEM).ok()?.0;
    all.extend(
        TcpNetEntries::from_file("/proc/net/tcp6", &SYSTEM).into_iter().flat_map(|table| table.0),
    );
    all.retain(|socket| socket.state == *state);
    Some(all)
}

/// Whether anyone is connected to this machine's `port`.
pub(crate) fn has_clients(port: u16) -> bool {
    sockets(&TcpState::Established)
        .iter()
        .flatten()
        .any(|socket| socket.local_address.port() == port)
}

/// Those of `ports` on which something listens, each with its holder as far as this user can see.
pub(crate) fn listeners_on(ports: &[u16]) -> Option<Vec<(u16, String)>> {
    let listening = if ports.is_empty() { Vec::new() } else { sockets(&TcpState::Listen)? };
    let by_port = listening.iter().map(|socket| (socket.local_address.port(), socket.inode));
    let taken: BTreeMap<u16, u64> = by_port.filter(|(port, _)| ports.contains(port)).collect();
    Some(taken.into_iter().map(|(port, inode)| (port, holder_of(inode))).collect())
}

fn holder_of(inode: u64) -> String {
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
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_listener_is_told_from_a_client_of_the_same_port() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        assert!(!has_clients(port));
        let client = TcpStream::connect(("127.0.0.1", port)).unwrap();
        let _served = listener.accept().unwrap();
        assert!(has_clients(port));
        let listeners = listeners_on(&[port, client.local_addr().unwrap().port()]).unwrap();
        assert_eq!(listeners.iter().map(|(port, _)| *port).collect::<Vec<_>>(), [port]);
    }
}
