//! From the last release, whose program and chart `tests/system/run --upgrade` builds.

use anyhow::{Context, Result, ensure};
use gpuscale_lab::host::wait::until;
use gpuscale_lab::readers::client::client;
use serde_json::json;

use crate::cluster::Cluster;
use crate::completions::{Steady, complete};
use crate::gateway::{deploy_with, expose_by, remove, wait_until_asleep};
use crate::install::uninstall;
use crate::manual::commands_under;
use crate::registry::{ADDRESS, Registry, for_this_cluster, push};

/// The folder with its sources and its program.
pub const RELEASE: &str = "GPUSCALE_RELEASE";

pub async fn a_sleeping_model_loses_no_request_in_the_changelogs_steps(
    cluster: &Cluster,
) -> Result<()> {
    let api = &cluster.lab.api;
    let release = std::env::var(RELEASE).context("start it with tests/system/run --upgrade")?;
    let program = format!("{release}/gpuscale");
    uninstall(cluster).await?;
    let registry = Registry::start(cluster).await?;
    push(cluster, "released", &program, r#"["/gpuscale"]"#).await?;
    cluster.run(&format!(
        "helm@3 install gpuscale {release}/charts/gpuscale -n gpuscale --create-namespace --wait \
         -f tests/system/values.yaml --set controller.enabled=true \
         --set image.repository={ADDRESS}/released,image.pullPolicy=IfNotPresent"
    ))?;
    let url = deploy_with(cluster, json!({})).await?;
    expose_by(cluster, &program).await?;
    wait_until_asleep(api).await?;

    let clients = [false, true].map(|keeps_connection| Steady::start(&url, keeps_connection));
    for step in commands_under("CHANGELOG.md", "### To upgrade")? {
        cluster.shell(&(registry.settings.clone() + &for_this_cluster(&step))).await?;
    }
    until("the release's pods to go", async || {
        let images = cluster.run("kubectl get pods -A -o jsonpath={..image}")?;
        ensure!(!images.contains("/released:"), "{images}");
        Ok(())
    })
    .await?;
    for client in clients {
        client.finish("the upgrade").await?;
    }
    wait_until_asleep(api).await?;
    complete(client()?, url).await.context("a request that wakes it after the upgrade")?;
    remove(cluster).await?;
    uninstall(cluster).await
}
