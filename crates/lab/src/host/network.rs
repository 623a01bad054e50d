//! A block of loopback addresses that no other lab on this machine uses.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::atomic::{AtomicU16, Ordering};

use anyhow::Context;
use parking_lot::Mutex;

/// Listening on this port claims a block, and the claim ends with the process.
const CLAIM_PORT: u16 = 19_431;

/// The addresses 127.N.x.y. Outgoing connections come from 127.0.0.1, so they cannot take a port
/// that is free here.
pub struct Network {
    _claim: TcpListener,
    block: u8,
    last_pod: AtomicU16,
    ports: Mutex<Vec<u16>>,
}

impl Network {
    pub fn claim() -> anyhow::Result<Self> {
        let try_block = |block: u8| {
            Some((block, TcpListener::bind((Ipv4Addr::new(127, block, 0, 1), CLAIM_PORT)).ok()?))
        };
        let (block, claim) = (100..200)
            .find_map(try_block)
            .context("cannot listen on any address from 127.100.0.1 on")?;
        Ok(Self { _claim: claim, block, last_pod: AtomicU16::new(256), ports: Mutex::default() })
    }

    /// The address of the control plane.
    pub fn host(&self) -> Ipv4Addr {
        Ipv4Addr::new(127, self.block, 0, 1)
    }

    pub fn new_pod_address(&self) -> Ipv4Addr {
        let [high, low] = (self.last_pod.fetch_add(1, Ordering::Relaxed) + 1).to_be_bytes();
        Ipv4Addr::new(127, self.block, high, low)
    }

    pub fn free_port(&self) -> anyhow::Result<u16> {
        let mut given = self.ports.lock();
        loop {
            let port = TcpListener::bind((self.host(), 0))?.local_addr()?.port();
            if !given.contains(&port) {
                given.push(port);
                return Ok(port);
            }
        }
    }
}
