//! One pod, and the connections to it.

mod idle;
mod line;
mod port;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

pub use self::line::Line;
pub use self::port::Needs;
use self::port::Port;
use crate::request::PodName;
use crate::wire::socket;

pub struct Backend {
    pub name: PodName,
    /// In the order of the gateway's own. `None` where the pod has no port of that name.
    ports: Vec<Option<Arc<Port>>>,
}

impl Backend {
    pub fn new(name: PodName, addresses: impl IntoIterator<Item = Option<SocketAddr>>) -> Self {
        let port = |address: Option<SocketAddr>| Some(Arc::new(Port::new(address?)));
        Self { name, ports: addresses.into_iter().map(port).collect() }
    }

    /// `port` is a position among the gateway's.
    pub async fn connect(&self, port: usize, needs: Needs) -> io::Result<Line> {
        let no_port = || io::Error::other("it has no port of that name");
        let port = self.ports.get(port).and_then(Option::as_ref).ok_or_else(no_port)?;
        let protocol = match port.take_kept(needs) {
            Some(protocol) => protocol,
            // Boxed, since every request would otherwise have room for it.
            None => Box::pin(port.connect(needs)).await?,
        };
        Ok(Line::new(port.clone(), protocol))
    }

    /// Whether anything listens on another port than this one, or with `None` on any.
    pub async fn listens_beside(&self, port: Option<usize>) -> bool {
        let others = self.ports.iter().enumerate().filter(|(position, _)| Some(*position) != port);
        for other in others.filter_map(|(_, other)| other.as_ref()) {
            if socket::connect(other.address, None).await.is_ok() {
                return true;
            }
        }
        false
    }

    pub fn close_old_connections(&self) {
        self.ports.iter().flatten().for_each(|port| port.close_old());
    }
}
