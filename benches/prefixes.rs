//! Conversations with real engines, through the gateway and beside sglang-router:
//! `cargo bench --bench prefixes -- llama MODEL.gguf` or `-- vllm [MODEL]`.
//!
//! It needs `llama-server` or `vllm` on the `PATH`, and a `python3` that has `sglang-router`. The control
//! plane is real. The pods are simulated, and the engines listen on their addresses.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Result, bail};
use gpuscale_lab::Lab;
use gpuscale_lab::host::process::Process;
use gpuscale_lab::readers::chat::LaterTurns;
use gpuscale_lab::readers::engines::{Engines, llama_server, router, until_serving, vllm};
use serde_json::json;

const GPUSCALE: &str = env!("CARGO_BIN_EXE_gpuscale");
const PODS: u64 = 3;

async fn measure(title: &str, addresses: &[SocketAddr]) -> Result<()> {
    let turns = LaterTurns::through(addresses).await?;
    println!(
        "{title:34}{:3.0}% hit, {:3.0}% of tokens cached; first token {} ms in the median, {} at p90",
        100.0 * turns.hit_share(),
        100.0 * turns.cached_share(),
        turns.first_token(50).as_millis(),
        turns.first_token(90).as_millis(),
    );
    Ok(())
}

async fn measure_alone(
    lab: &Lab,
    title: &str,
    command: impl Fn(SocketAddr) -> Result<Command>,
) -> Result<()> {
    let address = SocketAddr::from((lab.plane.network.host(), lab.plane.network.free_port()?));
    let mut proxy = Process::spawn(&mut command(address)?, &lab.plane.folder().join("proxy.log"))?;
    until_serving(&mut proxy, address, "/v1/models").await?;
    measure(title, &[address]).await
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1).filter(|it| !it.starts_with('-')));
    let engine = |address| match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["llama", model] => Ok(llama_server("llama-server".as_ref(), model.as_ref(), address)),
        ["vllm", ref model @ ..] => Ok(vllm(model.first().copied(), address)),
        _ => bail!("give llama MODEL.gguf, or vllm [MODEL]"),
    };
    let engines = Engines::start(PODS, engine).await?;
    engines.set_objective(json!({"firstToken": "10s"})).await?;
    let gateways = engines.put_behind_gateway(GPUSCALE.as_ref()).await?;
    let Engines { lab, pods, .. } = &engines;

    measure("a first run, to warm the engines", &gateways).await?;
    measure("two gateway pods", &gateways).await?;
    let by_load = |address: SocketAddr| {
        let mut command = Command::new(GPUSCALE);
        command.args(["gateway", "--routing=least-requests", &format!("--listen={address}")]);
        command.args(pods.iter().map(|pod| format!("--backend={pod}")));
        Ok(command)
    };
    measure_alone(lab, "--routing least-requests", by_load).await?;
    let of_sglang = |address| router("sglang_router", &lab.plane.network, address, pods);
    measure_alone(lab, "sglang-router", of_sglang).await?;
    engines.stop().await
}
