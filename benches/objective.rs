//! Whether a GpuAutoscaler tells the truth about its objective, on the real control plane with
//! simulated engines that batch: `cargo bench --bench objective`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gpuscale_api::autoscaler::{ConditionKind, ConditionStatus, Status};
use gpuscale_lab::Lab;
use gpuscale_lab::host::wait::until;
use gpuscale_lab::kubernetes::control_plane::HpaTiming;
use gpuscale_lab::nodes::manifests;
use gpuscale_lab::sources::simulation::Exporter;
use gpuscale_sim::engine::{Batching, Ended, Model, Size};
use serde_json::json;
use tokio::time::sleep;

const GPUSCALE: &str = env!("CARGO_BIN_EXE_gpuscale");
const SECONDS: f64 = 420.0;
/// When a case's load steps up.
const STEP: f64 = 240.0;

struct Case {
    name: &'static str,
    gpus: usize,
    max_replicas: u32,
    /// Requests a second, at each time. A pod can take 10 within the objective.
    rate: fn(f64) -> f64,
}

const CASES: [Case; 4] = [
    Case { name: "wave", gpus: 16, max_replicas: 16, rate: wave },
    Case { name: "surge", gpus: 32, max_replicas: 32, rate: |time| step(time, 60.0) },
    Case { name: "capped", gpus: 16, max_replicas: 3, rate: |time| step(time, 40.0) },
    Case { name: "scarce", gpus: 3, max_replicas: 16, rate: |time| step(time, 40.0) },
];

fn wave(time: f64) -> f64 {
    20.0 + 20.0 * (time / SECONDS * std::f64::consts::PI).sin().powi(2)
}

fn step(time: f64, to: f64) -> f64 {
    if time < STEP { 20.0 } else { to }
}

/// Poisson arrivals, of 1,200 tokens in and 200 out on average.
fn requests(rate: fn(f64) -> f64) -> impl Iterator<Item = (f64, Size)> {
    let exponential = || -(1.0 - fastrand::f64()).ln();
    let tokens = move |mean: f64| (mean * (exponential() + exponential()) / 2.0) as u32 + 2;
    std::iter::successors(Some(0.0), move |time| Some(time + exponential() / rate(*time)))
        .take_while(|time| *time < SECONDS)
        .map(move |time| (time, Size::of_tokens(tokens(1200.0), tokens(200.0))))
}

async fn status(lab: &Lab, name: &str) -> Result<Status> {
    let path = format!("/apis/gpuscale.dev/v1alpha1/namespaces/default/gpuautoscalers/{name}");
    Ok(serde_json::from_value(lab.api.get(&path).await?["status"].take())?)
}

async fn deploy(lab: &Lab, Case { name, gpus, max_replicas, .. }: &Case) -> Result<()> {
    lab.add_nodes(name, 1, *gpus, Exporter::None).await?;
    lab.simulation.set_model("default", name, Model::Batching(Batching::LLAMA_8B));
    let mut deployment = manifests::inference(name, name, 3, lab.plane.network.free_port()?);
    deployment["spec"]["template"]["metadata"]["annotations"][manifests::START_DELAY] = "20".into();
    lab.api.apply("default", deployment).await?;
    lab.api.wait_for_replicas("default", name, 3, 3).await?;
    let objective = json!({"firstToken": "2.5s", "timePerToken": "50ms"});
    let spec = json!({"objective": objective, "maxReplicas": max_replicas});
    lab.api.apply("default", manifests::gpu_autoscaler(name, spec)).await?;
    until("a status", async || status(lab, name).await).await.map(drop)
}

/// How long after the step `ObjectiveMet` is first False, and why.
async fn first_miss(lab: &Lab, name: &str) -> Result<String> {
    sleep(Duration::from_secs_f64(STEP)).await;
    let began = Instant::now();
    while began.elapsed().as_secs_f64() < SECONDS - STEP {
        let status = status(lab, name).await?;
        let met = status.condition(&ConditionKind::ObjectiveMet).context("no ObjectiveMet")?;
        if met.status == ConditionStatus::False {
            return Ok(format!("False after {:.0?}: {}", began.elapsed(), met.reason));
        }
        sleep(Duration::from_secs(1)).await;
    }
    Ok("never False".into())
}

async fn run(lab: &Lab, case: &Case) -> Result<()> {
    deploy(lab, case).await?;
    let mut all = 0_u32;
    let mut in_time = 0_u32;
    let count = |ended: &Ended| {
        all += 1;
        in_time += u32::from(ended.first_token <= 2.5 && ended.time_per_token <= 0.05);
    };
    let clients = lab.simulation.send_requests("default", case.name, requests(case.rate), count);
    let ((), miss) = tokio::join!(clients, first_miss(lab, case.name));
    // At rest, status is written every 30 s.
    sleep(Duration::from_secs(35)).await;
    let attainment = status(lab, case.name).await?.attainment.and_then(|it| it.last_hour);
    println!(
        "{:8} clients: {:6.2}% of {all} in time; attainment: {:6.2}%; {}",
        case.name,
        100.0 * f64::from(in_time) / f64::from(all),
        attainment.context("no attainment")?,
        miss?,
    );
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let timing =
        HpaTiming { period: Duration::from_secs(15), scale_down_window: Duration::from_secs(300) };
    let lab = Lab::start(timing).await?;
    lab.define_gpu_autoscalers().await?;
    let _server = lab.start_server(GPUSCALE.as_ref(), &["--controller"]).await?;
    futures::future::try_join_all(CASES.iter().map(|case| run(&lab, case))).await.map(drop)
}
