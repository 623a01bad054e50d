//! What 5,000 nodes add to the server, and how often it writes the deletion costs of a steady cluster.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use gpuscale_lab::Lab;
use gpuscale_lab::nodes::manifests;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::fleet::{Fleet, Shape, for_each};
use crate::{GPUSCALE, measure};

const NODES: usize = 5000;
const PODS: usize = 2000;
const SETTLING: Duration = Duration::from_secs(60);

/// As a cloud's GPU node is, with node-feature-discovery's labels and the kubelet's 50 images.
fn node(number: usize) -> Value {
    let name = format!("node-{number}");
    let features =
        (0..120).map(|it| (format!("feature.node.kubernetes.io/cpu-cpuid.F{it}"), "true"));
    let mut labels = Value::from_iter(features);
    labels["kubernetes.io/hostname"] = name.clone().into();
    labels["topology.kubernetes.io/zone"] = format!("zone-{}", number % 3).into();
    let image = |it: usize| {
        let names = [
            format!("registry.example/image-{it}@sha256:{it:064}"),
            format!("registry.example/image-{it}:1.0"),
        ];
        json!({"names": names, "sizeBytes": 1_000_000_000})
    };
    let resources = json!({"cpu": "96", "memory": "1Ti", "pods": "110", "nvidia.com/gpu": "8"});
    let status = json!({
        "capacity": resources,
        "allocatable": resources,
        "conditions": [{"type": "Ready", "status": "True"}],
        "images": Vec::from_iter((0..50).map(image)),
    });
    json!({"metadata": {"name": name, "labels": labels}, "status": status})
}

fn cost_writes(lab: &Lab) -> Result<usize> {
    let audit = std::fs::read_to_string(lab.plane.folder().join("audit.log"))?;
    let is_one =
        |line: &&str| line.contains(r#""verb":"patch""#) && line.contains(r#""resource":"pods""#);
    Ok(audit.lines().filter(is_one).count())
}

pub async fn run(lab: &Lab) -> Result<()> {
    let fleet = Fleet::start(lab, Shape { gpus: PODS, replicas: 10 }).await?;
    let start = async |what: &str| {
        let server = lab.start_server(GPUSCALE.as_ref(), &["--pod-deletion-cost"]).await?;
        sleep(SETTLING).await;
        let cost = measure(what, &server.process, fleet.reads()).await?;
        anyhow::Ok((server, cost))
    };
    let (server, without) = start("2,000 GPUs and no node").await?;
    drop(server);
    for_each(NODES, async |number| lab.api.post("/api/v1/nodes", node(number)).await.map(drop))
        .await?;
    let (server, with) = start("with 5,000 nodes").await?;
    println!("{:34} {:.1} MiB", "the nodes add", with.mib - without.mib);

    lab.register(&server).await?;
    let at_target =
        |app: &str| manifests::hpa(app, manifests::per_pod("DCGM_FI_DEV_GPU_UTIL", "62"));
    let count = fleet.add_autoscalers(&lab.api, at_target).await?;
    sleep(2 * SETTLING).await;
    let first = cost_writes(lab)?;
    ensure!(first >= PODS, "only {first} pods have been ranked");
    println!("{:34} {first} writes", "the first ranking");
    let began = Instant::now();
    for _ in 0..3 {
        measure(&format!("with {count} HPAs' pods ranked"), &server.process, fleet.reads()).await?;
    }
    let rate = (cost_writes(lab)? - first) as f64 / began.elapsed().as_secs_f64();
    println!(
        "{:34} {:.3} writes a second for each 1,000 pods",
        "then",
        rate * 1000.0 / PODS as f64
    );
    Ok(())
}
