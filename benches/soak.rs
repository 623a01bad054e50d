//! Pods, nodes and autoscalers come and go, and the server must not grow: `cargo bench --bench soak
//! -- [MINUTES]`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gpuscale_lab::Lab;
use gpuscale_lab::kubernetes::control_plane::HpaTiming;
use gpuscale_lab::nodes::manifests;
use gpuscale_lab::readers::server::Server;
use gpuscale_lab::sources::simulation::Exporter;
use serde_json::json;

/// How many generations live at once. Each has 2 nodes, 8 pods, an HPA and a GpuAutoscaler, all
/// under new names.
const ALIVE: usize = 4;

async fn add(lab: &Lab, name: &str, port: u16) -> Result<()> {
    lab.add_nodes(name, 2, 4, Exporter::Usual).await?;
    lab.simulation.set_load("default", name, 48.0);
    let advice = json!({"objective": {"queueWait": "2s"}, "mode": "Recommend"});
    let hpa = manifests::hpa(name, manifests::per_pod("requests_in_flight", "6"));
    lab.api.apply("default", manifests::inference(name, name, 8, port)).await?;
    lab.api
        .wait_for_values(
            "default",
            &format!("pods/*/requests_in_flight?labelSelector=app%3D{name}"),
            &[6.0; 8],
        )
        .await?;
    lab.api.apply("default", hpa).await?;
    lab.api.apply("default", manifests::gpu_autoscaler(name, advice)).await.map(drop)
}

async fn remove(lab: &Lab, name: &str) -> Result<()> {
    for kind in [
        "autoscaling/v2/~/horizontalpodautoscalers",
        "gpuscale.dev/v1alpha1/~/gpuautoscalers",
        "apps/v1/~/deployments",
    ] {
        lab.api
            .delete(&format!("/apis/{}/{name}", kind.replace('~', "namespaces/default")))
            .await?;
    }
    // With the label gone, the DaemonSet takes its pods off the nodes at once.
    for node in [0, 1].map(|index| format!("/api/v1/nodes/{name}-{index}")) {
        lab.api.patch(&node, json!({"metadata": {"labels": {"exporter": null}}})).await?;
        lab.api.delete(&node).await?;
    }
    Ok(())
}

/// Resident MiB, tasks and file descriptors.
async fn figures(server: &Server) -> Result<[f64; 3]> {
    let page = server.admin.get("/metrics").await?;
    let line =
        page.as_str().and_then(|page| page.lines().find(|line| line.starts_with("gpuscale_tasks")));
    let tasks = line
        .and_then(|line| line.rsplit(' ').next()?.parse().ok())
        .context("the page has no count of tasks")?;
    Ok([server.process.memory_mib("VmRSS")?, tasks, server.process.open_files()? as f64])
}

#[tokio::main]
async fn main() -> Result<()> {
    let minutes: u64 =
        std::env::args().skip(1).find(|it| it != "--bench").map_or(Ok(20), |it| it.parse())?;
    let lab = Lab::start(HpaTiming {
        period: Duration::from_secs(5),
        scale_down_window: Duration::from_secs(300),
    })
    .await?;
    lab.define_gpu_autoscalers().await?;
    let server =
        lab.start_server(env!("CARGO_BIN_EXE_gpuscale").as_ref(), &["--controller"]).await?;
    lab.register(&server).await?;
    let (began, port, mut samples) = (Instant::now(), lab.plane.network.free_port()?, Vec::new());
    let mut ticks = tokio::time::interval(Duration::from_secs(6));
    while began.elapsed().as_secs() < minutes * 60 {
        add(&lab, &format!("g{}", samples.len()), port).await?;
        if let Some(old) = samples.len().checked_sub(ALIVE) {
            remove(&lab, &format!("g{old}")).await?;
        }
        ticks.tick().await;
        samples.push(figures(&server).await?);
    }
    let mean = |part: &[[f64; 3]]| {
        [0, 1, 2].map(|at| part.iter().map(|it| it[at]).sum::<f64>() / part.len() as f64)
    };
    let quarters: Vec<[f64; 3]> = samples.chunks(samples.len().div_ceil(4)).map(mean).collect();
    println!(
        "{} nodes and {} pods came and went.\nQUARTER     MIB   TASKS   FILES",
        samples.len() * 2,
        samples.len() * 10
    );
    for ([mib, tasks, files], quarter) in quarters.iter().zip(1..) {
        println!("{quarter:7} {mib:7.1} {tasks:7.0} {files:7.0}");
    }
    let (second, last) =
        (quarters.get(1).context("the soak was too short")?, quarters[quarters.len() - 1]);
    ensure!(
        second.iter().zip(last).all(|(before, after)| after <= before * 1.1),
        "the server has grown by over 10%"
    );
    Ok(())
}
