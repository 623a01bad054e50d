//! Sockets.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::Context;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};

/// It allows for one lost SYN.
const CONNECT_LIMIT: Duration = Duration::from_secs(2);
/// A node that dies closes nothing. A connection to it ends after this long with no acknowledgement,
/// of its data or of the probes that it sends when it is quiet. The kernel would wait 15 minutes.
#[cfg(target_os = "linux")]
const LONGEST_UNACKNOWLEDGED: Duration = Duration::from_secs(60);
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(30))
    .with_interval(Duration::from_secs(10))
    .with_retries(3);

/// `[::]` is every address, also on a node that has only IPv4.
pub fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listener = match listen(address) {
        Err(_) if address.ip() == Ipv6Addr::UNSPECIFIED => {
            listen((Ipv4Addr::UNSPECIFIED, address.port()).into())
        }
        outcome => outcome,
    };
    listener.with_context(|| format!("cannot listen on {address}"))
}

/// Its connections inherit its options.
fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = socket_for(address)?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

/// Gives the other end's address too.
pub async fn accept(listener: &TcpListener) -> (TcpStream, IpAddr) {
    loop {
        match listener.accept().await {
            Ok((stream, from)) => return (stream, from.ip().to_canonical()),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

pub async fn connect(to: SocketAddr, from: Option<IpAddr>) -> io::Result<TcpStream> {
    let socket = socket_for(to)?;
    if let Some(from) = from {
        socket.bind((from, 0).into())?;
    }
    timeout(CONNECT_LIMIT, socket.connect(to)).await?
}

fn socket_for(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
    limit_unacknowledged(SockRef::from(&socket), true)?;
    Ok(socket)
}

/// The limit also ends a connection whose other end is alive, and only reads nothing for that long.
#[cfg(target_os = "linux")]
pub fn limit_unacknowledged(socket: SockRef<'_>, is_limited: bool) -> io::Result<()> {
    socket.set_tcp_user_timeout(is_limited.then_some(LONGEST_UNACKNOWLEDGED))
}

#[cfg(not(target_os = "linux"))]
pub fn limit_unacknowledged(_: SockRef<'_>, _: bool) -> io::Result<()> {
    Ok(())
}
