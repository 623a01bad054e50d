//! The clients. Each load has a fixed rate, since a proxy that is kept busier does more in one wake-up.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{MissedTickBehavior, interval};

use crate::backend::{END, EVENTS, request};

/// In microseconds.
pub struct Latency {
    pub median: f64,
    pub p99: f64,
}

pub async fn connect(address: SocketAddr) -> Result<TcpStream> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

pub async fn read_bodies(socket: &mut TcpStream, mut bodies: usize) -> Result<()> {
    let mut buffer = [0; 4096];
    while bodies > 0 {
        let length = socket.read(&mut buffer).await?;
        ensure!(length > 0, "the proxy closed a connection");
        bodies -= buffer[..length].iter().filter(|byte| **byte == END).count();
    }
    Ok(())
}

/// Requests of one size, on one connection.
#[derive(Clone, Copy)]
pub struct Pace {
    size: usize,
    gap_ms: u64,
}

pub const SMALL: Pace = Pace { size: 200, gap_ms: 1 };
pub const MEDIUM: Pace = Pace { size: 20_000, gap_ms: 3 };
pub const LARGE: Pace = Pace { size: 200_000, gap_ms: 10 };

/// Gives their times.
async fn paced_requests(address: SocketAddr, pace: Pace, count: u64) -> Result<Vec<Duration>> {
    let mut socket = connect(address).await?;
    let request = request("/small", pace.size);
    let mut ticks = interval(Duration::from_millis(pace.gap_ms));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Burst);
    let mut times = Vec::new();
    for _ in 0..count {
        ticks.tick().await;
        let began = Instant::now();
        socket.write_all(&request).await?;
        read_bodies(&mut socket, 1).await?;
        times.push(began.elapsed());
    }
    Ok(times)
}

/// At 1,000 requests a second.
pub async fn latency(address: SocketAddr) -> Result<Latency> {
    let mut times = paced_requests(address, SMALL, 4000).await?;
    times.sort();
    let at = |percent: usize| times[times.len() * percent / 100].as_secs_f64() * 1e6;
    Ok(Latency { median: at(50), p99: at(99) })
}

/// On ten connections for 3 s. Gives their number.
pub async fn requests(address: SocketAddr, pace: Pace) -> Result<usize> {
    let client = |_| paced_requests(address, pace, 3000 / pace.gap_ms);
    let clients = try_join_all((0..10).map(client)).await?;
    Ok(clients.iter().map(Vec::len).sum())
}

/// 200 of them, with 50 events a second each. Gives the number of events.
pub async fn streams(address: SocketAddr) -> Result<usize> {
    const STREAMS: usize = 200;
    let stream = async |_| {
        let mut socket = connect(address).await?;
        socket.write_all(&request("/stream", 200)).await?;
        read_bodies(&mut socket, EVENTS).await
    };
    try_join_all((0..STREAMS).map(stream)).await?;
    Ok(STREAMS * EVENTS)
}

/// Each has had a prompt of 200 kB, and its first event. They come 50 at a time.
pub async fn open_streams(address: SocketAddr, count: usize) -> Result<Vec<TcpStream>> {
    let request = request("/endless", 200_000);
    let open = async |_| {
        let mut socket = connect(address).await?;
        socket.write_all(&request).await?;
        read_bodies(&mut socket, 1).await?;
        anyhow::Ok(socket)
    };
    let mut clients = Vec::new();
    while clients.len() < count {
        clients.extend(try_join_all((0..50).map(open)).await?);
    }
    Ok(clients)
}

/// With a prompt of 2 kB each. The first takes the one slot.
pub async fn hold(address: SocketAddr, count: usize) -> Result<Vec<TcpStream>> {
    let mut clients = Vec::new();
    for _ in 0..=count {
        let mut socket = connect(address).await?;
        socket.write_all(&request("/never", 2000)).await?;
        clients.push(socket);
    }
    Ok(clients)
}
