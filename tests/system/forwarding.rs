//! The steps of `docs/prometheus-adapter.md`, with the chart's rights and its rolling updates.

use std::time::Duration;

use anyhow::{Result, ensure};
use gpuscale_lab::host::wait::until;
use tokio::sync::oneshot;

use crate::cluster::Cluster;
use crate::install::{install, one_pod, wait_for_two_servers};

const APISERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";
const THEIRS: &str = "/apis/custom.metrics.k8s.io/v1beta1/namespaces/handover/pods/*/theirs";

/// The other adapter is a server outside the cluster.
pub async fn no_request_fails_while_helm_hands_the_api_over_and_back(
    cluster: &Cluster,
) -> Result<()> {
    let (lab, api) = (&cluster.lab, &cluster.lab.api);
    let program = env!("CARGO_BIN_EXE_gpuscale").as_ref();
    let other = lab.start_server(program, &["--alias=theirs=gpu_utilization"]).await?;
    install(cluster, "")?;
    one_pod(cluster, "handover", "web").await?;
    install(cluster, "--set apis.customMetrics=false")?;
    wait_for_two_servers(cluster).await?;
    lab.register_as(&other, "custom.metrics.k8s.io", &["v1beta1"]).await?;
    until("its value", async || api.get(THEIRS).await).await?;
    let registration = format!("{APISERVICES}/v1beta1.custom.metrics.k8s.io");
    let before = api.get(&registration).await?["spec"].take();

    let (stop, mut stopped) = oneshot::channel::<()>();
    let asker = api.clone();
    let asking = tokio::spawn(async move {
        while stopped.try_recv() == Err(oneshot::error::TryRecvError::Empty) {
            asker.get(THEIRS).await?;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        anyhow::Ok(())
    });
    let forward = format!(
        "--set server.forward.to=default/gpuscale:{} --set-file server.forward.ca={}",
        other.port,
        lab.plane.folder().join("ca.crt").display()
    );
    install(cluster, &forward)?;
    wait_for_two_servers(cluster).await?;
    cluster.run("helm@3 test gpuscale -n gpuscale")?;
    install(cluster, &format!("{forward} --set apis.customMetrics=false"))?;
    wait_for_two_servers(cluster).await?;
    until("the adapter to have its API back", async || {
        ensure!(api.get(&registration).await?["spec"] == before);
        Ok(())
    })
    .await?;
    drop(stop);
    let outcome = asking.await?;
    cluster.run("helm@3 uninstall gpuscale -n gpuscale --wait")?;
    api.delete(&registration).await?;
    outcome
}
