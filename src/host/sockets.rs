//! Who uses a TCP port, from the kernel's tables, so that no connection is needed to find out.

use std::fs;

const LISTENING: &str = "0A";
const ESTABLISHED: &str = "01";

/// The inodes of the sockets in a `/proc/net/tcp` table that are in `state` on local `port`.
fn sockets<'t>(table: &'t str, port: u16, state: &'t str) -> impl Iterator<Item = &'t str> {
    table.lines().skip(1).filter_map(move |line| {
        let columns: Vec<&str> = line.split_whitespace().collect();
        let local_port = u16::from_str_radix(columns.get(1)?.rsplit(':').next()?, 16).ok()?;
        (local_port == port && *columns.get(3)? == state).then_some(*columns.get(9)?)
    })
}

fn first_socket(port: u16, state: &str) -> Option<String> {
    ["/proc/net/tcp", "/proc/net/tcp6"]
        .into_iter()
        .find_map(|path| sockets(&fs::read_to_string(path).ok()?, port, state).next().map(str::to_owned))
}

/// Whether anyone is connected to this machine's `port`.
pub(crate) fn has_clients(port: u16) -> bool {
    first_socket(port, ESTABLISHED).is_some()
}

/// If something listens on `port`: who, as far as this user can see.
pub(crate) fn listener_on(port: u16) -> Option<String> {
    let link = format!("socket:[{}]", first_socket(port, LISTENING)?);
    let holder = fs::read_dir("/proc").into_iter().flatten().flatten().find_map(|process| {
        let pid: u32 = process.file_name().to_str()?.parse().ok()?;
        let mut files = fs::read_dir(process.path().join("fd")).ok()?.flatten();
        files.find(|file| fs::read_link(file.path()).is_ok_and(|target| target.as_os_str() == link.as_str()))?;
        let name = fs::read_to_string(process.path().join("comm")).unwrap_or_default();
        Some(format!("{} (pid {pid})", crate::text::printable(name.trim_end())))
    });
    Some(holder.unwrap_or_else(|| "a process of another user or container".to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listener_is_told_from_a_client_of_the_same_port() {
        let table = "  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode\n\
            0: 0100007F:C350 0100007F:733C 01 00000000:00000000 00:00000000 00000000 0 0 111 1\n\
            1: 00000000:733C 00000000:0000 0A 00000000:00000000 00:00000000 00000000 0 0 222 1\n";
        assert_eq!(sockets(table, 29500, LISTENING).collect::<Vec<_>>(), ["222"]);
        assert_eq!(sockets(table, 29500, ESTABLISHED).count(), 0);
    }
}
