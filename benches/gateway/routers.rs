//! Chats, through the gateway, HAProxy and the two LLM routers, each before four backends.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use gpuscale_lab::host::network::Network;
use gpuscale_lab::host::wait::until;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::time::interval;

use crate::backend::{self, CHAT_PATH, request_with};
use crate::load::{connect, read_bodies};
use crate::median;
use crate::proxies::{Kind, Proxy};

const KINDS: [Kind; 4] = [Kind::Gpuscale, Kind::Haproxy, Kind::SglangRouter, Kind::VllmRouter];
const BACKENDS: usize = 4;
const CONNECTIONS: usize = 10;
const ROUNDS: usize = 5;
/// Each user has this many turns, which grow to the size.
const TURNS: usize = 5;
/// Prose with tables and code, so it has the escapes of a real prompt.
const TEXT: &str = include_str!("../../docs/architecture.md");

#[derive(Clone, Copy)]
struct Load {
    title: &'static str,
    bytes: usize,
    /// On each connection, for 2 s. The slowest router must keep up.
    gap: Duration,
}

const LOADS: [Load; 3] = [
    Load { title: "1 KB", bytes: 1000, gap: Duration::from_millis(5) },
    Load { title: "16 KB", bytes: 16_000, gap: Duration::from_millis(10) },
    Load { title: "400 KB", bytes: 400_000, gap: Duration::from_millis(100) },
];

/// One user's. A quarter of each is the system prompt that all share, and the last has 8% more than the first.
fn turns(bytes: usize) -> Vec<Vec<u8>> {
    let text = |length: usize, start: usize| {
        let all = TEXT.chars().filter(|it| !"~{}".contains(*it)).cycle();
        String::from_iter(all.skip(start).take(length))
    };
    let message = |role: &str, length: usize| {
        let content = format!("{} {}", fastrand::u32(..), text(length, fastrand::usize(..5000)));
        json!({"role": role, "content": content})
    };
    let mut messages: Vec<Value> = vec![json!({"role": "system", "content": text(bytes / 4, 0)})];
    let length = (bytes / 2).min(2000);
    messages.extend(
        (0..bytes * 7 / 10 / length).map(|at| message(["user", "assistant"][at % 2], length)),
    );
    let turn = |_| {
        messages.push(message("user", bytes / 50));
        let body = json!({"model": "chat-8b", "messages": messages, "max_tokens": 100});
        request_with(CHAT_PATH, &body.to_string())
    };
    (0..TURNS).map(turn).collect()
}

/// For each connection. All proxies get the same, and each round has new users.
fn requests(load: Load) -> Vec<Vec<Vec<u8>>> {
    let users = (2000 / load.gap.as_millis() as usize).div_ceil(TURNS);
    (0..CONNECTIONS).map(|_| (0..users).flat_map(|_| turns(load.bytes)).collect()).collect()
}

/// Gives their number.
async fn send(address: SocketAddr, gap: Duration, requests: &[Vec<Vec<u8>>]) -> Result<usize> {
    let in_turn = async |requests: &Vec<Vec<u8>>| {
        let mut socket = connect(address).await?;
        let mut ticks = interval(gap);
        for request in requests {
            ticks.tick().await;
            socket.write_all(request).await?;
            tokio::time::timeout(Duration::from_secs(10), read_bodies(&mut socket, 1)).await??;
        }
        anyhow::Ok(requests.len())
    };
    Ok(try_join_all(requests.iter().map(in_turn)).await?.into_iter().sum())
}

pub async fn compare() -> Result<()> {
    let network = Network::claim()?;
    let backends = try_join_all((0..BACKENDS).map(|_| backend::start(&network))).await?;
    let mut proxies = Vec::new();
    for kind in KINDS {
        let proxy = Proxy::start(kind, &network, &backends, 1000).await?;
        // A router listens before it has found its backends.
        let first = [turns(1000)];
        until("a first answer", async || send(proxy.address, LOADS[0].gap, &first).await).await?;
        proxies.push(proxy);
    }
    let memory = async || try_join_all(proxies.iter().map(Proxy::settled_memory)).await;
    println!(
        "\n{:28}{:>10}{:>10}{:>15}{:>13}{:>11}{:>17}",
        "", "gpuscale", "HAProxy", "sglang-router", "vllm-router", "/ HAProxy", "/ better router"
    );
    print_row("memory when idle, MiB", &memory().await?);
    for load in LOADS {
        let mut rounds = KINDS.map(|_| Vec::new());
        for _ in 0..ROUNDS {
            let requests = requests(load);
            for (proxy, figures) in proxies.iter().zip(&mut rounds) {
                figures
                    .push(proxy.microseconds_each(send(proxy.address, load.gap, &requests)).await?);
            }
        }
        print_row(&format!("CPU for {}, µs", load.title), &rounds.map(|it| median(&it)));
        print_row("memory after those, MiB", &memory().await?);
    }
    Ok(())
}

fn print_row(title: &str, figures: &[f64]) {
    let [own, haproxy, sglang, vllm] = figures else { return };
    let (to_haproxy, to_router) = (own / haproxy, own / sglang.min(*vllm));
    println!(
        "{title:28}{own:10.1}{haproxy:10.1}{sglang:15.1}{vllm:13.1}{to_haproxy:11.2}{to_router:17.3}"
    );
}
