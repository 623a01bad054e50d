//! One namespace's pods as vLLM engines, which are read only while someone asks about them.

use std::fmt::Write;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Result, ensure};
use gpuscale_lab::host::wait::until;
use gpuscale_lab::readers::server::Server;
use gpuscale_lab::sources::pages::{self, Response};
use tokio::net::TcpListener;

use crate::fleet::Fleet;
use crate::measure;

const ENGINES: usize = 1000;
const TEAM: &str =
    "/apis/custom.metrics.k8s.io/v1beta1/namespaces/team-0/pods/*/requests_in_flight";

/// The series that count, and histograms in place of the 500 lines that do not.
fn page() -> Result<String> {
    let mut page = include_str!("../../crates/core/tests/engines/vllm-v1.prom").to_owned();
    for (family, bound) in (0..25).flat_map(|family| (0..20).map(move |bound| (family, bound))) {
        let labels = format!("engine=\"0\",le=\"{bound}.0\",model_name=\"example/chat-8b\"");
        writeln!(page, "vllm:other_time_{family}_seconds_bucket{{{labels}}} {}.0", 1000 * bound)?;
    }
    Ok(page)
}

/// Serves a page at each address, and gives the count of reads. Each ends 2 requests a second.
pub async fn serve(addresses: &[Ipv4Addr]) -> Result<Arc<AtomicUsize>> {
    let page = Arc::new(page()?);
    let reads = Arc::new(AtomicUsize::new(0));
    let began = Instant::now();
    for address in addresses {
        let (page, reads) = (page.clone(), reads.clone());
        pages::serve(TcpListener::bind((*address, 8000)).await?, Default::default(), move |_| {
            reads.fetch_add(1, Relaxed);
            let ended = 2 * began.elapsed().as_secs();
            Response::Page(format!("{page}vllm:request_success_total{{engine=\"0\"}} {ended}\n"))
        });
    }
    Ok(reads)
}

/// Prints what the engines cost on top of the nodes.
pub async fn turn(server: &Server, fleet: &Fleet, cpu_before: f64) -> Result<()> {
    let reads = serve(&fleet.pod_addresses[..ENGINES]).await?;
    let mib_before = server.process.memory_mib("VmRSS")?;
    until("every engine to be read", async || {
        ensure!(server.admin.items(TEAM).await?.len() == ENGINES);
        Ok(())
    })
    .await?;
    let cost = measure(
        &format!("gpuscale, with {ENGINES} vLLM servers"),
        &server.process,
        (&reads, ENGINES),
    )
    .await?;
    let (cpu, mib, kib) = (
        cost.cpu - cpu_before,
        server.process.memory_mib("VmRSS")? - mib_before,
        page()?.len() >> 10,
    );
    println!(
        "{:34} {cpu:6.1} CPU-s/min {mib:6.0} MiB more, for pages of {kib} KiB",
        "those servers alone"
    );
    Ok(())
}
