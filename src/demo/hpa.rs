//! A stock HPA follows a load.

use std::io::{Write, stdout};
use std::time::{Duration, Instant};

use anyhow::ensure;
use gpuscale_lab::Lab;
use gpuscale_lab::kubernetes::control_plane::HpaTiming;
use gpuscale_lab::nodes::manifests;
use gpuscale_lab::sources::simulation::Exporter;

const HPA: &str = include_str!("../../examples/hpa-gpu-utilization.yaml");
const TIMING: HpaTiming =
    HpaTiming { period: Duration::from_secs(5), scale_down_window: Duration::from_secs(10) };
/// Each load, where 100 keeps one GPU busy, and the replicas that it takes at the HPA's target of
/// 60.
const STEPS: [(f64, u64); 3] = [(40.0, 1), (280.0, 5), (40.0, 1)];
const NAMESPACE: &str = "default";
const APP: &str = "inference";

pub async fn show() -> anyhow::Result<()> {
    let lab = Lab::start(TIMING).await?;
    lab.add_nodes("gpu", 2, 4, Exporter::Usual).await?;
    let mut server = lab.start_server(&std::env::current_exe()?, &["--window=5s"]).await?;
    lab.register(&server).await?;
    let mut deployment = manifests::deployment(APP, "gpu", 1, 1);
    deployment["spec"]["template"]["metadata"]["annotations"][manifests::START_DELAY] = "3".into();
    lab.api.apply(NAMESPACE, deployment).await?;
    lab.api.apply_yaml(NAMESPACE, HPA).await?;

    writeln!(
        stdout(),
        "Kubernetes and gpuscale are real. The nodes and their GPUs are simulated.\n\
         An ordinary HPA keeps gpu_utilization at 60 for each pod. The lab shortens its period\n\
         from 15 s to {} s, and its scale-down window from 300 s to {} s. To look for yourself:\n\n  \
         kubectl --kubeconfig {} get hpa\n\n\
         TIME   LOAD   REPLICAS   READY   GPU UTILISATION OF EACH POD",
        TIMING.period.as_secs(),
        TIMING.scale_down_window.as_secs(),
        lab.plane.admin_kubeconfig().display(),
    )?;
    let (began, mut shown) = (Instant::now(), (String::new(), Instant::now()));
    for (load, needed) in STEPS {
        lab.simulation.set_load(NAMESPACE, APP, load);
        loop {
            server.process.check_running()?;
            let (replicas, ready) = lab.api.replicas(NAMESPACE, APP).await?;
            // There is no value until the first pod is Ready.
            let values =
                lab.api.metric(NAMESPACE, "pods/*/gpu_utilization").await.unwrap_or_default();
            let steady = |value: &f64| (value - load / needed as f64).abs() < 1.0;
            let settled =
                [replicas, ready, values.len() as u64] == [needed; 3] && values.iter().all(steady);
            let state = format!("{load:>4}   {replicas:>8}   {ready:>5}");
            if settled || state != shown.0 || shown.1.elapsed() >= TIMING.period {
                let pods: String = values.iter().map(|value| format!(" {value:>3.0}%")).collect();
                writeln!(stdout(), "{:>3}s   {state}  {pods}", began.elapsed().as_secs())?;
                shown = (state, Instant::now());
            }
            if settled {
                break;
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
    ensure!(server.process.terminate().await?.success(), "the server did not stop cleanly");
    Ok(writeln!(stdout(), "\nThe replicas followed the load, from 1 to 5 and back to 1.")?)
}
