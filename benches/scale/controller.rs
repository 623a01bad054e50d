//! 1,000 GpuAutoscalers at rest, each with 2 pods: first with a target, then with an objective.

use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use gpuscale_lab::Lab;
use gpuscale_lab::host::wait::until;
use gpuscale_lab::nodes::manifests::gpu_autoscaler;
use gpuscale_lab::readers::server::Server;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::fleet::{Fleet, Shape};
use crate::{GPUSCALE, inference, measure, own_figure};

pub async fn run(lab: &Lab) -> Result<()> {
    let fleet = Fleet::start(lab, Shape { gpus: 2000, replicas: 2 }).await?;
    lab.define_gpu_autoscalers().await?;
    let server = lab.start_server(GPUSCALE.as_ref(), &["--controller"]).await?;
    sleep(Duration::from_secs(10)).await;
    measure("2,000 GPUs alone", &server.process, fleet.reads()).await?;

    let target = json!({"target": {"metric": "gpu_utilization", "averageValue": 70}});
    turn("with 1,000 targets", lab, &server, &fleet, target, fleet.reads()).await?;
    let reads = inference::serve(&fleet.pod_addresses).await?;
    // No controller makes pods here, so any more replicas would be trouble and not rest.
    let objective = json!({"objective": {"queueWait": "2s"}, "maxReplicas": 2});
    turn("with 1,000 objectives", lab, &server, &fleet, objective, (&reads, 2000)).await
}

async fn turn(
    what: &str,
    lab: &Lab,
    server: &Server,
    fleet: &Fleet,
    spec: Value,
    reads: (&AtomicUsize, usize),
) -> Result<()> {
    let count = fleet.add_autoscalers(&lab.api, |app| gpu_autoscaler(app, spec.clone())).await?;
    // What they learn at first changes their decisions, and each change is a write.
    sleep(Duration::from_secs(70)).await;
    until("every GpuAutoscaler to have readings", async || {
        let all = lab.api.items("/apis/gpuscale.dev/v1alpha1/gpuautoscalers").await?;
        let is_read = |it: &Value| it["status"].to_string().contains(r#""reason":"Read""#);
        ensure!(all.len() == count && all.iter().all(is_read));
        Ok(())
    })
    .await?;

    let requests = || {
        anyhow::Ok(std::fs::read_to_string(lab.plane.folder().join("audit.log"))?.lines().count())
    };
    let steps = async || own_figure(server, "gpuscale_controller_steps_total").await;
    let steps_before = steps().await?;
    let requests_before = requests()?;
    let began = Instant::now();
    let cost = measure(what, &server.process, reads).await?;
    let steps = steps().await? - steps_before;
    let seconds = began.elapsed().as_secs_f64();
    println!(
        "{:34} {:.0}% of a core, {:.2} decisions of each a second, {:.0} API requests a second",
        "",
        cost.cpu / 0.6,
        steps / seconds / count as f64,
        (requests()? - requests_before) as f64 / seconds,
    );
    Ok(())
}
