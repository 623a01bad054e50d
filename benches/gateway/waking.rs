//! How soon two gateway pods wake a workload on a real control plane, with no server running.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gpuscale_api::gateway::LABEL;
use gpuscale_lab::Lab;
use gpuscale_lab::host::process::memory_mib;
use gpuscale_lab::host::wait::until;
use gpuscale_lab::kubernetes::control_plane::HpaTiming;
use gpuscale_lab::nodes::manifests;
use gpuscale_lab::readers::client::client;
use gpuscale_lab::sources::simulation::Exporter;
use http::Method;
use serde_json::json;

use crate::median;

const WAKINGS: usize = 21;
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";

pub async fn measure() -> Result<()> {
    let lab = Lab::start(HpaTiming {
        period: Duration::from_secs(15),
        scale_down_window: Duration::ZERO,
    })
    .await?;
    deploy(&lab).await?;
    let gateways = lab.api.endpoints("default", "chat").await?;
    let idle = lab
        .simulation
        .gateway_ids()
        .into_iter()
        .map(|id| memory_mib(id, "VmRSS"))
        .collect::<Result<Vec<_>>>()?;
    let client = client()?;
    let mut to_write = Vec::new();
    for (number, gateway) in (0..WAKINGS).zip(gateways.iter().cycle()) {
        let version = put_to_sleep(&lab, number).await?;
        // The write is known of only through a watch, whose delay is in the figure.
        let watch = format!(
            "{DEPLOYMENTS}?watch=true&fieldSelector=metadata.name%3Dchat&resourceVersion={version}"
        );
        let mut changes = lab.api.request(Method::GET, &watch).send().await?;
        let began = Instant::now();
        let answer = tokio::spawn(client.post(format!("http://{gateway}/v1/completions")).send());
        while !String::from_utf8_lossy(&changes.chunk().await?.context("the watch ended")?)
            .contains(r#""spec":{"replicas":1"#)
        {}
        to_write.push(began.elapsed().as_secs_f64() * 1e3);
        answer.await??.error_for_status()?.text().await?;
    }
    let pods = lab.simulation.model_servers("default");
    let to_request = Vec::from_iter(
        pods.iter().filter_map(|pod| Some(pod.time_to_first_request()?.as_secs_f64() * 1e3)),
    );
    ensure!(to_request.len() == WAKINGS);
    println!("Medians of {WAKINGS} wakings:");
    println!("from the first request to the /scale write      {:.0} ms", median(&to_write));
    println!("from a pod being healthy to its first request   {:.0} ms", median(&to_request));
    println!("an idle gateway pod's memory, with its watches  {:.1} MiB", median(&idle));
    Ok(())
}

async fn deploy(lab: &Lab) -> Result<()> {
    lab.add_nodes("gpu", 1, 4, Exporter::None).await?;
    lab.define_gpu_autoscalers().await?;
    let port = lab.plane.network.free_port()?;
    let mut deployment = manifests::model("chat", "gpu", 0, port, 8);
    deployment["spec"]["template"]["metadata"]["annotations"][manifests::PROBE_LAG] = "3600".into();
    let spec = json!({"minReplicas": 0, "objective": {"queueWait": "2s"}});
    for object in
        [deployment, manifests::service("chat", port), manifests::gpu_autoscaler("chat", spec)]
    {
        lab.api.apply("default", object).await?;
    }
    lab.deploy_gateway(env!("CARGO_BIN_EXE_gpuscale").as_ref(), "default", "chat", "gpu").await?;
    lab.api.point_service("default", "chat", json!({LABEL: "chat"})).await
}

/// As the controller would. Gives the Deployment's version.
async fn put_to_sleep(lab: &Lab, number: usize) -> Result<String> {
    let status = "/apis/gpuscale.dev/v1alpha1/namespaces/default/gpuautoscalers/chat/status";
    lab.api
        .patch(status, json!({"status": {"asleepSince": format!("2026-01-01T00:00:{number:02}Z")}}))
        .await?;
    lab.api.patch(&format!("{DEPLOYMENTS}/chat/scale"), json!({"spec": {"replicas": 0}})).await?;
    // So that a pod does not become healthy in step with the gateway's checks.
    let start = json!({manifests::START_DELAY: (1.0 + fastrand::f64()).to_string()});
    lab.api
        .patch(
            &format!("{DEPLOYMENTS}/chat"),
            json!({"spec": {"template": {"metadata": {"annotations": start}}}}),
        )
        .await?;
    let pods = "/api/v1/namespaces/default/pods?labelSelector=app%3Dchat";
    until("its pod to go", async || {
        ensure!(lab.api.items(pods).await?.is_empty());
        Ok(())
    })
    .await?;
    // For the control plane to come to rest.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let deployment = lab.api.get(&format!("{DEPLOYMENTS}/chat")).await?;
    Ok(deployment["metadata"]["resourceVersion"].as_str().context("it has no version")?.to_owned())
}
