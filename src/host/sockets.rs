//! Whether a TCP port is in use, and by whom. No connection is made to find out.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use procfs_core::net::{TcpNetEntries, TcpNetEntry, TcpState};
use procfs_core::{ExplicitSystemInfo, FromReadSI};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, socket_with, sockopt};

/// Only the byte order matters to these tables.
const SYSTEM: ExplicitSystemInfo = ExplicitSystemInfo {
    boot_time_secs: 0,
    ticks_per_second: 0,
    page_size: 0,
    is_little_endian: cfg!(target_endian = "little"),
};

/// All TCP sockets. A table that cannot be read is skipped, since a machine may have no IPv6.
fn sockets() -> impl Iterator<Item = TcpNetEntry> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter();
    tables.flat_map(|path| TcpNetEntries::from_file(path, &SYSTEM)).flat_map(|table| table.0)
}

/// The number of connections to this machine's `port`.
pub(crate) fn client_count(port: u16) -> usize {
    let own = sockets().filter(|socket| socket.local_address.port() == port);
    own.filter(|socket| socket.state == TcpState::Established).count()
}

/// Whether a server could listen on `port`. An outgoing connection holds its port too.
pub(crate) fn is_bindable(port: u16) -> bool {
    let anywhere = [IpAddr::from(Ipv4Addr::UNSPECIFIED), Ipv6Addr::UNSPECIFIED.into()];
    anywhere.into_iter().all(|address| try_bind((address, port).into()) != Err(Errno::ADDRINUSE))
}

/// Binds a socket and closes it. The socket never listens, so it cannot block another server.
fn try_bind(address: SocketAddr) -> Result<(), Errno> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    bind(&socket, &address)
}

/// The ports among `ports` that are in use, each with the process that uses it, if this user can
/// see it.
pub(crate) fn taken_ports(ports: impl IntoIterator<Item = u16>) -> Vec<(u16, String)> {
    let taken: Vec<u16> = ports.into_iter().filter(|port| !is_bindable(*port)).collect();
    let known: Vec<TcpNetEntry> = if taken.is_empty() { Vec::new() } else { sockets().collect() };
    taken.into_iter().map(|port| (port, user_of(port, &known))).collect()
}

fn user_of(port: u16, sockets: &[TcpNetEntry]) -> String {
    let own = sockets.iter().filter(|socket| socket.local_address.port() == port);
    match own.max_by_key(|socket| (socket.state == TcpState::Listen, socket.inode)) {
        Some(socket) if socket.state == TcpState::Listen => holder_of(socket.inode),
        Some(socket) if socket.inode == 0 => "a connection that is closing".to_owned(),
        Some(socket) => format!("an outgoing connection of {}", holder_of(socket.inode)),
        None => "a socket that does not listen yet".to_owned(),
    }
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
        assert_eq!(client_count(port), 0);
        let client = TcpStream::connect(("127.0.0.1", port)).unwrap();
        let _served = listener.accept().unwrap();
        assert_eq!(client_count(port), 1);
        let taken = taken_ports([port, client.local_addr().unwrap().port()]);
        assert!(taken[0].1.ends_with(&format!("(pid {})", std::process::id())), "{taken:?}");
        assert_eq!(taken[1].1, format!("an outgoing connection of {}", taken[0].1));
    }
}
