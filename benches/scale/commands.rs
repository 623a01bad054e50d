//! How long `top` and `doctor` take, through the real API server, with an HPA for every 10 pods.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use gpuscale_lab::Lab;
use gpuscale_lab::nodes::manifests;
use tokio::time::sleep;

use crate::GPUSCALE;
use crate::fleet::{Fleet, Shape};

const RUNS: usize = 3;
const LINES: [&str; 6] = [
    "top pods -n team-0",
    "top pods -A",
    "top workloads -A",
    "top nodes",
    "doctor -n team-0",
    "doctor -A",
];

pub async fn run(lab: &Lab, gpus: usize) -> Result<()> {
    let fleet = Fleet::start(lab, Shape { gpus, replicas: 10 }).await?;
    let server = lab.start_server(GPUSCALE.as_ref(), &[]).await?;
    lab.register(&server).await?;
    lab.register_as(&server, "metrics.gpuscale.dev", &["v1alpha1"]).await?;
    let at_target =
        |app: &str| manifests::hpa(app, manifests::per_pod("DCGM_FI_DEV_GPU_UTIL", "62"));
    fleet.add_autoscalers(&lab.api, at_target).await?;
    sleep(Duration::from_secs(30)).await;
    for line in LINES {
        let mut times = Vec::new();
        for _ in 0..RUNS {
            let mut command = Command::new(GPUSCALE);
            command.args(line.split(' ')).env("KUBECONFIG", lab.plane.admin_kubeconfig());
            let began = Instant::now();
            let output = tokio::task::spawn_blocking(move || command.output()).await??;
            times.push(began.elapsed());
            ensure!(!output.stdout.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
        }
        times.sort();
        println!("{line:20} median {:.2?}", times[RUNS / 2]);
    }
    Ok(())
}
