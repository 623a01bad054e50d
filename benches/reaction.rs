//! How fast a change of load is acted on, on the real control plane: `cargo bench --bench reaction
//! -- [PART]`.
//!
//! The parts are `hpa` and `controller`. The GPUs are the stand-in's, read by the real
//! agent.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use gpuscale_lab::Lab;
use gpuscale_lab::kubernetes::control_plane::HpaTiming;
use gpuscale_lab::nodes::manifests;
use gpuscale_lab::sources::simulation::Exporter;
use serde_json::{Value, json};
use tokio::time::sleep;

const GPUSCALE: &str = env!("CARGO_BIN_EXE_gpuscale");
const TRIALS: usize = 36;

/// The time until a condition holds, to within `step`.
async fn time(step: u64, holds: impl AsyncFn() -> Result<bool>) -> Result<f64> {
    let began = Instant::now();
    while !holds().await? {
        ensure!(began.elapsed() < Duration::from_secs(120), "nothing happened for 2 minutes");
        sleep(Duration::from_millis(step)).await;
    }
    Ok(began.elapsed().as_secs_f64())
}

fn report(what: &str, mut times: Vec<f64>) {
    times.sort_by(f64::total_cmp);
    println!(
        "{what:44} median {:5.2} s, at most {:5.2} s, of {}",
        times[times.len() / 2],
        times[times.len() - 1],
        times.len()
    );
}

/// One Deployment of one pod at 10% for each trial, with full windows.
async fn deploy(
    lab: &Lab,
    namespace: &str,
    autoscaler: impl Fn(&str) -> Value,
) -> Result<Vec<String>> {
    lab.api.namespace(namespace).await?;
    lab.add_nodes(namespace, 6, TRIALS / 6, Exporter::None).await?;
    lab.api
        .apply(namespace, manifests::agent(GPUSCALE, namespace, lab.plane.network.free_port()?))
        .await?;
    let apps: Vec<String> = (0..TRIALS).map(|trial| format!("trial-{trial}")).collect();
    for app in &apps {
        lab.simulation.set_load(namespace, app, 10.0);
        lab.api.apply(namespace, manifests::deployment(app, namespace, 1, 1)).await?;
        lab.api.apply(namespace, autoscaler(app)).await?;
    }
    lab.api.wait_for_values(namespace, "pods/*/gpu_utilization", &[10.0; TRIALS]).await?;
    sleep(Duration::from_secs(35)).await;
    Ok(apps)
}

/// Steps each trial's load from 10 to 100 at a moment of its own, spread evenly over the HPA's
/// period.
async fn step<T>(
    lab: &Lab,
    namespace: &str,
    apps: &[String],
    watch: impl AsyncFn(&str) -> Result<T>,
) -> Result<Vec<T>> {
    let mut moments: Vec<f64> = (0..apps.len())
        .map(|at| (at as f64 + fastrand::f64()) * 15.0 / apps.len() as f64)
        .collect();
    fastrand::shuffle(&mut moments);
    try_join_all(apps.iter().zip(moments).map(async |(app, moment)| {
        sleep(Duration::from_secs_f64(moment)).await;
        lab.simulation.set_load(namespace, app, 100.0);
        watch(app).await
    }))
    .await
}

async fn scaled(lab: &Lab, namespace: &str, app: &str) -> Result<f64> {
    time(200, async || Ok(lab.api.replicas(namespace, app).await?.0 > 1)).await
}

async fn hpa(lab: &Lab) -> Result<()> {
    let apps = deploy(lab, "hpa", |app| {
        manifests::hpa(app, manifests::per_pod("DCGM_FI_DEV_GPU_UTIL", "50"))
    })
    .await?;
    let times = step(lab, "hpa", &apps, async |app| {
        let path = format!(
            "pods/*/gpu_utilization?labelSelector=app%3D{app}&metricLabelSelector=gpuscale.dev/window%3D1s"
        );
        tokio::try_join!(
            time(40, async || Ok(lab.api.metric("hpa", &path).await? == [100.0])),
            scaled(lab, "hpa", app)
        )
    });
    let (visible, changed) = times.await?.into_iter().unzip();
    report("load step to the value, with a 1 s window", visible);
    report("load step to a stock HPA's replicas", changed);
    Ok(())
}

fn with_target(app: &str) -> Value {
    manifests::gpu_autoscaler(
        app,
        json!({"target": {"metric": "gpu_utilization", "averageValue": 50}}),
    )
}

async fn controller(lab: &Lab, leader: gpuscale_lab::readers::server::Server) -> Result<()> {
    let apps = deploy(lab, "controller", with_target).await?;
    let follower = lab.start_server(GPUSCALE.as_ref(), &["--controller"]).await?;
    let times =
        step(lab, "controller", &apps, async |app| scaled(lab, "controller", app).await).await?;
    report("load step to a GpuAutoscaler's replicas", times);
    drop(leader);
    report(
        "the leader killed, to a new one",
        vec![time(100, async || Ok(follower.process.log().contains("\"leader\":true"))).await?],
    );
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let part = std::env::args().skip(1).find(|it| it != "--bench");
    for name in
        ["hpa", "controller"].into_iter().filter(|name| part.as_ref().is_none_or(|it| it == name))
    {
        let lab = Lab::start(HpaTiming {
            period: Duration::from_secs(15),
            scale_down_window: Duration::from_secs(300),
        })
        .await?;
        lab.define_gpu_autoscalers().await?;
        let server = lab.start_server(GPUSCALE.as_ref(), &["--controller"]).await?;
        lab.register(&server).await?;
        match name {
            "hpa" => hpa(&lab).await?,
            _ => controller(&lab, server).await?,
        }
    }
    Ok(())
}
