//! The agent's memory and CPU with 8 stand-in GPUs and 110 pods, read once a second: `cargo bench
//! --bench agent`.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use gpuscale_lab::host::network::Network;
use gpuscale_lab::host::pki::http_client;
use gpuscale_lab::host::wait::until;
use gpuscale_lab::sources::gpu_node::{GpuNode, Holding, StandInGpu};

const SECONDS: u32 = 60;
/// The server's two replicas.
const READERS: u32 = 2;

#[tokio::main]
async fn main() -> Result<()> {
    let (node, network) = (GpuNode::new()?, Network::claim()?);
    let uuids: Vec<String> =
        (0..8).map(|index| format!("GPU-5e1f7c2{index}-9a4b-4c3d-8e2f-0a1b2c3d4e5f")).collect();
    node.set_gpus(
        &uuids
            .iter()
            .map(|uuid| StandInGpu { gpm: true, ..StandInGpu::new(uuid, 63) })
            .collect::<Vec<_>>(),
    )?;
    let pod = |index: usize| {
        let ids = Vec::from_iter(uuids.get(index).map(String::as_str));
        Holding::new("production", &format!("inference-7d9f8c6b5-{index:05}"), "server", &ids)
    };
    node.set_holdings((0..110).map(pod).collect());
    let address = (network.host(), network.free_port()?).into();
    let agent = node.start_agent(env!("CARGO_BIN_EXE_gpuscale").as_ref(), address)?;
    let client = http_client().no_proxy().tls_certs_only([]).build()?;
    let read = async || {
        let page = client.get(format!("http://{address}/metrics")).send().await?.text().await?;
        ensure!(page.matches("pod=").count() == 8 * 20, "the page lacks readings");
        Ok(())
    };
    until("a full page", &read).await?;

    let (began, cpu_before) = (Instant::now(), agent.cpu_time()?);
    let mut ticks = tokio::time::interval(Duration::from_secs(1) / READERS);
    for _ in 0..=SECONDS * READERS {
        ticks.tick().await;
        read().await?;
    }
    let percent = (agent.cpu_time()? - cpu_before).div_duration_f64(began.elapsed()) * 100.0;
    let mib = agent.memory_mib("VmHWM")?;
    println!(
        "peak resident memory   {mib:.1} MiB (budget 12)\nCPU                    {percent:.2}% of a core (budget 0.5)"
    );
    ensure!(mib <= 12.0 && percent <= 0.5, "the agent is over its budget");
    Ok(())
}
