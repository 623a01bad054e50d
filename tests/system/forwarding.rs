//! The steps of `docs/prometheus-adapter.md`, with the chart's rights and its rolling updates.

use std::time::Duration;

use anyhow::{Result, ensure};
use gpuscale_lab::host::wait::until;
use serde_json::json;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use crate::cluster::Cluster;
use crate::install::{install, one_pod, wait_for_two_servers};

const FIRST_NODE: &str = "10.77.0.1";
const APISERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";
const THEIRS: &str = "/apis/custom.metrics.k8s.io/v1beta1/namespaces/handover/pods/*/theirs";

/// Makes the Service `default/gpuscale` lead to this port of the lab from pods too.
async fn relay(cluster: &Cluster, port: u16) -> Result<JoinSet<std::io::Result<()>>> {
    let listener = TcpListener::bind((FIRST_NODE, port)).await?;
    let host = cluster.lab.plane.network.host();
    let mut task = JoinSet::new();
    task.spawn(async move {
        loop {
            let (mut client, _) = listener.accept().await?;
            let mut server = TcpStream::connect((host, port)).await?;
            tokio::spawn(async move { copy_bidirectional(&mut client, &mut server).await });
        }
    });
    let patch = json!({"spec": {"externalName": FIRST_NODE}});
    cluster.lab.api.patch("/api/v1/namespaces/default/services/gpuscale", patch).await?;
    Ok(task)
}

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
    let _relay = relay(cluster, other.port).await?;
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
    api.delete("/api/v1/namespaces/default/services/gpuscale").await?;
    outcome
}
