//! Where a new connection finds a server's supervisor: an abstract Unix socket.
//!
//! Such a socket needs no disk and dies with its holders. Only one process can bind a name, so two
//! attempts of a run never share a server. The socket has no permissions, so each end asks the
//! kernel who the other is.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use rustix::net::sockopt::socket_peercred;
use rustix::process::geteuid;

fn address(name: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("ranktable/{name}"))
}

fn is_ours(stream: &UnixStream) -> bool {
    socket_peercred(stream).is_ok_and(|peer| peer.uid == geteuid())
}

pub(crate) fn listen(name: &str) -> io::Result<UnixListener> {
    let listener = UnixListener::bind_addr(&address(name)?)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

pub(crate) fn accept(listener: &UnixListener) -> Option<UnixStream> {
    listener.accept().ok().map(|(stream, _)| stream).filter(is_ours)
}

pub(crate) fn connect(name: &str) -> Option<UnixStream> {
    UnixStream::connect_addr(&address(name).ok()?).ok().filter(is_ours)
}
