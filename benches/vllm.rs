//! A real vLLM under an objective on tokens, alone and then behind a gateway: `cargo bench --bench
//! vllm -- [MODEL]`. It needs `vllm` on the `PATH`, and a build for the CPU will do.
//!
//! The control plane is real. There is one pod, whose address the engine listens on.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use gpuscale_api::autoscaler::{ConditionKind, Status};
use gpuscale_lab::Lab;
use gpuscale_lab::host::wait::until;
use gpuscale_lab::readers::chat::MODEL;
use gpuscale_lab::readers::client::client;
use gpuscale_lab::readers::engines::{Engines, vllm};
use serde_json::json;
use tokio::time::sleep;

const GPUSCALE: &str = env!("CARGO_BIN_EXE_gpuscale");
const NAMESPACE: &str = Engines::NAMESPACE;
const TOKENS: u32 = 16;
/// In seconds. Both are bounds of vLLM's histograms.
const FIRST_TOKEN: f64 = 2.5;
const TIME_PER_TOKEN: f64 = 0.5;
/// Clients at once, and the requests that each sends in turn. The engine runs four.
const LOADS: [(usize, usize); 3] = [(1, 20), (16, 16), (64, 4)];

/// Whether it was in time.
async fn ask(address: SocketAddr) -> Result<bool> {
    let prompt = format!("{} is a number that", fastrand::u32(..));
    let body = json!({"prompt": prompt, "max_tokens": TOKENS, "ignore_eos": true, "stream": true});
    let request = client()?.post(format!("http://{address}/v1/completions"));
    let began = Instant::now();
    let request = request.header("content-type", "application/json").body(body.to_string());
    let mut answer = request.send().await?.error_for_status()?;
    let mut text = Vec::new();
    let mut first = None;
    while let Some(chunk) = answer.chunk().await? {
        first.get_or_insert_with(Instant::now);
        text.extend_from_slice(&chunk);
    }
    ensure!(text.trim_ascii().ends_with(b"[DONE]"), "an answer was cut");
    let first = first.context("an answer was empty")?;
    let time_per_token = first.elapsed().as_secs_f64() / f64::from(TOKENS - 1);
    Ok((first - began).as_secs_f64() <= FIRST_TOKEN && time_per_token <= TIME_PER_TOKEN)
}

async fn status(lab: &Lab) -> Result<Status> {
    let path = format!("/apis/gpuscale.dev/v1alpha1/namespaces/{NAMESPACE}/gpuautoscalers/{MODEL}");
    Ok(serde_json::from_value(lab.api.get(&path).await?["status"].take())?)
}

/// Another `percentile` starts the attainment anew.
async fn set_objective(engines: &Engines, percentile: f64) -> Result<()> {
    let objective = json!({
        "firstToken": format!("{FIRST_TOKEN}s"),
        "timePerToken": format!("{TIME_PER_TOKEN}s"),
        "percentile": percentile,
    });
    engines.set_objective(objective).await?;
    until("a status", async || status(&engines.lab).await).await.map(drop)
}

async fn measure(lab: &Lab, title: &str) -> Result<()> {
    println!("{title}");
    sleep(Duration::from_secs(10)).await;
    let addresses = lab.api.endpoints(NAMESPACE, MODEL).await?;
    let mut verdicts = Vec::new();
    for (clients, each) in LOADS {
        let began = Instant::now();
        let in_turn = async |address: &SocketAddr| {
            let mut own = Vec::new();
            for _ in 0..each {
                own.push(ask(*address).await?);
            }
            anyhow::Ok(own)
        };
        verdicts.extend(
            try_join_all(addresses.iter().cycle().take(clients).map(in_turn)).await?.concat(),
        );
        let rate = (clients * each) as f64 / began.elapsed().as_secs_f64();
        let now = status(lab).await?;
        let met = now.condition(&ConditionKind::ObjectiveMet).context("no ObjectiveMet")?;
        // At rest, status is written every 30 s.
        sleep(Duration::from_secs(32)).await;
        let attainment = json!(status(lab).await?.attainment);
        let in_time = verdicts.iter().filter(|it| **it).count();
        let (all, reason) = (verdicts.len(), &met.reason);
        println!(
            "  {clients:2} clients, {rate:.1} a second: {reason}; so far {in_time} of {all} in time; {attainment}"
        );
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let model = std::env::args().skip(1).find(|it| !it.starts_with('-'));
    let engines = Engines::start(1, |address| Ok(vllm(model.as_deref(), address))).await?;
    let _server = engines.lab.start_server(GPUSCALE.as_ref(), &["--controller"]).await?;

    set_objective(&engines, 99.0).await?;
    measure(&engines.lab, "By the engine's page").await?;
    engines.put_behind_gateway(GPUSCALE.as_ref()).await?;
    set_objective(&engines, 98.0).await?;
    measure(&engines.lab, "Behind a gateway").await?;
    engines.stop().await
}
