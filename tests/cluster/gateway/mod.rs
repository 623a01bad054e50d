//! The real gateway, from the manifests that `expose` prints and with the rights that they give.

mod commands;
mod outages;
mod rollouts;
mod shared;
mod signals;
mod sleeping;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gpuscale_api::gateway::{LABEL, USUAL_PORT};
use gpuscale_lab::host::wait::until;
use gpuscale_lab::nodes::manifests::{self, gpu_autoscaler};
use gpuscale_lab::readers::client::{client, complete};
use gpuscale_lab::sources::simulation::Exporter;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::controller::status_with;
use crate::scene::{GPUSCALE, Scene};

const APP: &str = "chat";
const QUICK: Duration = Duration::from_millis(10);
const FOR_EVER: Duration = Duration::from_secs(3600);

/// A GpuAutoscaler's spec that sleeps as soon as it can.
fn sleepy(concurrency: u32) -> Value {
    json!({"minReplicas": 0, "maxReplicas": 3, "idleTimeout": "30s", "concurrency": concurrency, "objective": {"queueWait": "2s"}})
}

/// One that keeps this many replicas.
fn fixed(replicas: u64, concurrency: u32) -> Value {
    json!({"minReplicas": replicas, "maxReplicas": replicas, "concurrency": concurrency, "objective": {"queueWait": "2s"}})
}

impl Scene {
    /// A workload with its Service and its GpuAutoscaler. `annotations` go on its pods.
    async fn deploy_model(
        &self,
        replicas: u64,
        spec: Value,
        annotations: &[(&str, &str)],
    ) -> Result<()> {
        self.nodes(1, 4, Exporter::None).await?;
        let port = self.port()?;
        let mut deployment = manifests::model(APP, &self.name, replicas, port, 8);
        for (key, value) in annotations {
            deployment["spec"]["template"]["metadata"]["annotations"][key] = (*value).into();
        }
        self.apply(deployment).await?;
        self.apply(manifests::service(APP, port)).await?;
        self.wait_for_replicas(APP, replicas).await?;
        self.apply(gpu_autoscaler(APP, spec)).await.map(drop)
    }

    async fn deploy_gateway(&self) -> Result<()> {
        self.lab().deploy_gateway(GPUSCALE.as_ref(), &self.name, APP, &self.name).await
    }

    /// The same with its gateway in the path, and gives that one's pods.
    async fn deploy_all(
        &self,
        replicas: u64,
        spec: Value,
        annotations: &[(&str, &str)],
    ) -> Result<Vec<SocketAddr>> {
        self.deploy_model(replicas, spec, annotations).await?;
        self.deploy_gateway().await?;
        self.api.point_service(&self.name, APP, json!({LABEL: APP})).await?;
        let gateways = self.api.endpoints(&self.name, APP).await?;
        wait_for_sum(&gateways, "links", 2).await?;
        // A 0 that the controller finds at its first step is a sleep, whoever wrote it.
        self.status("lastDecision").await?;
        Ok(gateways)
    }

    async fn status(&self, text: &str) -> Result<Value> {
        status_with(&self.api, &self.name, APP, text).await
    }

    async fn edit_spec(&self, spec: Value) -> Result<()> {
        self.api
            .patch(&crate::controller::path(&self.name, APP), json!({"spec": spec}))
            .await
            .map(drop)
    }

    async fn scale(&self, replicas: u64) -> Result<()> {
        let path = format!("/apis/apps/v1/namespaces/{}/deployments/{APP}/scale", self.name);
        self.api.patch(&path, json!({"spec": {"replicas": replicas}})).await.map(drop)
    }

    async fn wait_until_asleep(&self) -> Result<()> {
        self.status(r#""reason":"Asleep""#).await?;
        until("its pods to go", async || {
            ensure!(self.pods(APP).await?.is_empty());
            Ok(())
        })
        .await
    }

    async fn wait_for_requests_at_pods(&self, count: usize) -> Result<()> {
        until("the requests to reach the pods", async || {
            let pods = self.lab().simulation.model_servers(&self.name);
            let each = Vec::from_iter(pods.iter().map(|pod| pod.in_flight()));
            ensure!(each.iter().sum::<usize>() == count, "{each:?}");
            Ok(())
        })
        .await
    }
}

/// Sends requests to the gateway's pods in turn. Each is given up when the set is dropped.
fn send(
    gateways: &[SocketAddr],
    count: usize,
    tokens: usize,
    gap: Duration,
) -> JoinSet<Result<String>> {
    gateways.iter().cycle().take(count).map(|address| complete(*address, tokens, gap)).collect()
}

async fn all_answered(requests: JoinSet<Result<String>>) -> Result<Vec<String>> {
    requests.join_all().await.into_iter().collect()
}

async fn fetch(address: SocketAddr, path: &str) -> Result<(u16, String)> {
    let answer = client()?.get(format!("http://{address}{path}")).send().await?;
    Ok((answer.status().as_u16(), answer.text().await?))
}

/// Of one figure of the pods' pages, named without its prefix.
async fn wait_for_sum(gateways: &[SocketAddr], name: &str, wanted: usize) -> Result<()> {
    until(&format!("{name} to be {wanted}"), async || {
        let mut sum = 0;
        for gateway in gateways {
            let (_, page) = fetch((gateway.ip(), USUAL_PORT).into(), "/metrics").await?;
            let figure = page
                .lines()
                .find_map(|line| line.strip_prefix(&format!("gpuscale_gateway_{name} ")));
            sum += figure.context(page.clone())?.parse::<usize>()?;
        }
        ensure!(sum == wanted, "it is {sum}");
        Ok(())
    })
    .await
}
