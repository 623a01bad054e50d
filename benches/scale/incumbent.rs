//! The turn of Prometheus, and of prometheus-adapter.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use gpuscale_lab::Lab;
use gpuscale_lab::host::process::{Process, until_unless_ended};
use gpuscale_lab::kubernetes::api::Api;
use gpuscale_lab::kubernetes::control_plane::FRONT_PROXY_NAME;
use serde_json::json;

use crate::fleet::Fleet;
use crate::{Cost, HUNDRED, latency, measure};

pub async fn turn(lab: &Lab, fleet: &Fleet, adapter: Option<String>) -> Result<Cost> {
    let jobs = json!([{"job_name": "gpus", "honor_labels": true, "static_configs": [{"targets": fleet.addresses}]}]);
    let prometheus = lab.start_prometheus(jobs).await?;
    tokio::time::sleep(Duration::from_secs(60)).await;
    let cost = measure("Prometheus", &prometheus.process, fleet.reads()).await?;
    let Some(program) = adapter else { return Ok(cost) };

    let (plane, folder) = (&lab.plane, lab.plane.folder());
    let (host, port) = (plane.network.host().to_string(), plane.network.free_port()?);
    let rule = json!({
        "seriesQuery": "{namespace!=\"\",__name__!~\"^container_.*\"}",
        "resources": {"template": "<<.Resource>>"},
        "metricsQuery": "sum(<<.Series>>{<<.LabelMatchers>>}) by (<<.GroupBy>>)",
    });
    std::fs::write(folder.join("adapter.json"), json!({"rules": [rule]}).to_string())?;
    plane.authority.issue("adapter", None, &[&host])?.write(folder, "adapter")?;
    let flags = format!(
        "--config=adapter.json --prometheus-url={} --prometheus-ca-file=ca.crt --bind-address={host} --secure-port={port}
         --tls-cert-file=adapter.crt --tls-private-key-file=adapter.key --lister-kubeconfig=admin.kubeconfig
         --authentication-kubeconfig=admin.kubeconfig --authorization-kubeconfig=admin.kubeconfig",
        prometheus.api.base(),
    );
    let mut command = Command::new(std::path::absolute(program)?);
    let mut adapter = [Process::spawn(
        command.args(flags.split_whitespace()).current_dir(folder).env_clear(),
        &folder.join("adapter.log"),
    )?];
    let proxy = plane.front_proxy_authority.issue(FRONT_PROXY_NAME, None, &[])?;
    let api = Api::new(format!("https://{host}:{port}"), &plane.authority.pem(), Some(&proxy))?
        .as_administrator();
    until_unless_ended("the adapter", &mut adapter, async || {
        ensure!(!api.items(HUNDRED).await?.is_empty());
        Ok(())
    })
    .await?;
    measure("prometheus-adapter", &adapter[0], fleet.reads()).await?;
    // Under this load some of its answers lack pods. Those are counted, and timed like the rest.
    latency(&api, 100).await?;
    Ok(cost)
}
