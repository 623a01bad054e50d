//! The gateway beside HAProxy and nginx, and beside the LLM routers:
//! `cargo bench --bench gateway [-- proxies|routers|waking|models]`.
//!
//! It needs two cores, `taskset`, and on the PATH `haproxy`, `nginx` and a `python3` that has
//! `sglang-router` and `vllm-router`. Each proxy has core 0 to itself,
//! and the clients and the backend share core 1.

mod backend;
mod load;
mod models;
mod proxies;
mod routers;
mod waking;

use std::process::Command;

use anyhow::{Result, ensure};
use gpuscale_lab::host::network::Network;

use crate::load::Latency;
use crate::proxies::{Kind, Proxy};

/// The proxies take turns, and each figure is the median of its rounds.
const ROUNDS: usize = 7;
const HELD: usize = 5000;

#[derive(Default)]
struct Rounds {
    request_cpu: Vec<f64>,
    medium_cpu: Vec<f64>,
    large_cpu: Vec<f64>,
    event_cpu: Vec<f64>,
    median_added: Vec<f64>,
    p99_added: Vec<f64>,
}

fn median(figures: &[f64]) -> f64 {
    let mut sorted = figures.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    rlimit::increase_nofile_limit(1 << 16)?;
    let is_chosen = |part: &str| {
        std::env::args().all(|it| {
            it == part || !["proxies", "routers", "waking", "models"].contains(&it.as_str())
        })
    };
    if is_chosen("waking") {
        waking::measure().await?;
    }
    if is_chosen("models") {
        models::measure().await?;
    }
    let pinned =
        Command::new("taskset").args(["-apc", "1", &std::process::id().to_string()]).output()?;
    ensure!(pinned.status.success(), "it needs two cores");
    if is_chosen("proxies") {
        compare().await?;
    }
    if is_chosen("routers") {
        routers::compare().await?;
    }
    Ok(())
}

async fn compare() -> Result<()> {
    let network = Network::claim()?;
    let backend = backend::start(&network).await?;
    let mut proxies = Vec::new();
    for kind in Kind::ALL {
        proxies.push((Proxy::start(kind, &network, &[backend], 1000).await?, Rounds::default()));
    }
    let idle = proxies
        .iter()
        .map(|(proxy, _)| proxy.process.memory_mib("VmRSS"))
        .collect::<Result<Vec<_>>>()?;
    for _ in 0..ROUNDS {
        let direct = load::latency(backend).await?;
        for (proxy, rounds) in &mut proxies {
            let of_requests = |pace| proxy.microseconds_each(load::requests(proxy.address, pace));
            rounds.request_cpu.push(of_requests(load::SMALL).await?);
            rounds.medium_cpu.push(of_requests(load::MEDIUM).await?);
            rounds.large_cpu.push(of_requests(load::LARGE).await?);
            rounds.event_cpu.push(proxy.microseconds_each(load::streams(proxy.address)).await?);
            let Latency { median, p99 } = load::latency(proxy.address).await?;
            rounds.median_added.push(median - direct.median);
            rounds.p99_added.push(p99 - direct.p99);
        }
    }
    // nginx has no queue.
    let mut held = Vec::new();
    for kind in [Kind::Gpuscale, Kind::Haproxy] {
        let proxy = Proxy::start(kind, &network, &[backend], 1).await?;
        let _clients = load::hold(proxy.address, HELD).await?;
        held.push(proxy.settled_memory().await?);
    }
    let mut streaming = Vec::new();
    for kind in [Kind::Gpuscale, Kind::Haproxy, Kind::Nginx] {
        let proxy = Proxy::start(kind, &network, &[backend], 2 * HELD as u32).await?;
        let before = proxy.settled_memory().await?;
        let _clients = load::open_streams(proxy.address, HELD).await?;
        streaming.push((proxy.settled_memory().await? - before) * 1024.0 / HELD as f64);
    }

    println!(
        "\n{:40}{:>10}{:>10}{:>10}{:>11}{:>10}",
        "", "gpuscale", "HAProxy", "nginx", "/ HAProxy", "/ nginx"
    );
    let of = |figures: fn(&Rounds) -> &[f64]| {
        Vec::from_iter(proxies.iter().map(|(_, it)| median(figures(it))))
    };
    print_row("CPU for a small request, µs", &of(|it| &it.request_cpu));
    print_row("CPU for a request of 20 kB, µs", &of(|it| &it.medium_cpu));
    print_row("CPU for a request of 200 kB, µs", &of(|it| &it.large_cpu));
    print_row("CPU for a streamed event, µs", &of(|it| &it.event_cpu));
    print_row("added latency, median, µs", &of(|it| &it.median_added));
    print_row("added latency, p99, µs", &of(|it| &it.p99_added));
    print_row("memory when idle, MiB", &idle);
    print_row(&format!("memory with {HELD} requests held, MiB"), &held);
    print_row("memory for each open stream, KiB", &streaming);
    let logging = of(|it| &it.request_cpu)[4];
    println!("\nWith --access-log, a small request takes {logging:.1} µs.");
    let event = of(|it| &it.event_cpu);
    println!(
        "HAProxy's default, which delays events by up to 200 ms, takes {:.1} µs for each. The ratio to that is {:.2}.",
        event[3],
        event[0] / event[3]
    );
    Ok(())
}

fn print_row(title: &str, figures: &[f64]) {
    let figure = |at: usize| figures.get(at).map_or("-".into(), |it| format!("{it:.1}"));
    let ratio =
        |at: usize| figures.get(at).map_or("-".into(), |it| format!("{:.2}", figures[0] / it));
    println!(
        "{title:40}{:>10}{:>10}{:>10}{:>11}{:>10}",
        figure(0),
        figure(1),
        figure(2),
        ratio(1),
        ratio(2)
    );
}
