//! One test's corner of the shared cluster.

pub mod relay;

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gpuscale_lab::Lab;
use gpuscale_lab::host::wait::until;
use gpuscale_lab::kubernetes::api::Api;
use gpuscale_lab::kubernetes::control_plane::HpaTiming;
use gpuscale_lab::nodes::manifests;
pub use gpuscale_lab::nodes::manifests::per_pod;
use gpuscale_lab::readers::server::Server;
use gpuscale_lab::sources::simulation::Exporter;
use serde_json::{Value, json};

pub const GPUSCALE: &str = env!("CARGO_BIN_EXE_gpuscale");
pub const UTIL: &str = "DCGM_FI_DEV_GPU_UTIL";

/// With no scale-down window, nothing can hide a value that is too low.
pub const TIMING: HpaTiming =
    HpaTiming { period: Duration::from_secs(2), scale_down_window: Duration::ZERO };

pub struct Cluster {
    pub server: Server,
    pub lab: Lab,
}

impl Cluster {
    pub async fn start() -> Result<Self> {
        Self::start_with(&["--controller", "--pod-deletion-cost"]).await
    }

    pub async fn start_with(controller_flags: &[&str]) -> Result<Self> {
        let lab = Lab::start(TIMING).await?;
        lab.define_gpu_autoscalers().await?;
        let alias = "--alias=cuda_test_gpu_avg=dcgm_gpu_utilization";
        let flags = [&["--window=2s", "--max-age=6s", alias], controller_flags].concat();
        let server = lab.start_server(GPUSCALE.as_ref(), &flags).await?;
        lab.register(&server).await?;
        lab.register_as(&server, "external.metrics.k8s.io", &["v1beta1"]).await?;
        lab.register_as(&server, "metrics.gpuscale.dev", &["v1alpha1"]).await?;
        Ok(Self { server, lab })
    }
}

pub struct Scene {
    pub cluster: Arc<Cluster>,
    pub api: Api,
    /// Both the namespace and the pool of nodes.
    pub name: String,
}

impl Scene {
    pub async fn new(cluster: Arc<Cluster>, name: &str) -> Result<Self> {
        let scene = Self { api: cluster.lab.api.clone(), cluster, name: name.into() };
        scene.api.namespace(&scene.name).await?;
        Ok(scene)
    }

    pub fn lab(&self) -> &Lab {
        &self.cluster.lab
    }

    pub async fn nodes(&self, count: usize, gpus: usize, exporter: Exporter) -> Result<()> {
        self.lab().add_nodes(&self.name, count, gpus, exporter).await
    }

    pub async fn apply(&self, object: Value) -> Result<Value> {
        self.api.apply(&self.name, object).await
    }

    pub fn load(&self, app: &str, load: f64) {
        self.lab().simulation.set_load(&self.name, app, load);
    }

    pub async fn deploy(&self, app: &str, replicas: u64, gpus: u32, load: f64) -> Result<()> {
        self.load(app, load);
        self.apply(manifests::deployment(app, &self.name, replicas, gpus)).await?;
        self.wait_for_replicas(app, replicas).await
    }

    pub fn port(&self) -> Result<u16> {
        self.lab().plane.network.free_port()
    }

    /// Deploys simulated inference servers that share `requests` in flight.
    pub async fn deploy_engines(&self, app: &str, replicas: u64, requests: f64) -> Result<()> {
        self.load(app, requests);
        self.apply(manifests::inference(app, &self.name, replicas, self.port()?)).await?;
        self.wait_for_replicas(app, replicas).await
    }

    pub async fn pod_names(&self, app: &str) -> Result<Vec<String>> {
        Ok(self
            .pods(app)
            .await?
            .iter()
            .map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned())
            .collect())
    }

    /// Applies each document of an example, and returns those that only an operator would know.
    pub async fn apply_example(&self, yaml: &str) -> Result<Vec<Value>> {
        let objects: Vec<Value> =
            serde_saphyr::from_multiple(&yaml.replace("NAMESPACE", &self.name))?;
        let (foreign, known): (Vec<_>, Vec<_>) = objects
            .into_iter()
            .partition(|it| it["apiVersion"].as_str().unwrap().starts_with("keda.sh"));
        for object in known {
            self.apply(object).await?;
        }
        Ok(foreign)
    }

    pub async fn pods(&self, app: &str) -> Result<Vec<Value>> {
        self.api
            .items(&format!("/api/v1/namespaces/{}/pods?labelSelector=app%3D{app}", self.name))
            .await
    }

    pub async fn wait_for_replicas(&self, app: &str, count: u64) -> Result<()> {
        self.api.wait_for_replicas(&self.name, app, count, count).await
    }

    pub async fn wait_for_values(&self, path: &str, expected: &[f64]) -> Result<()> {
        self.api.wait_for_values(&self.name, path, expected).await
    }

    pub async fn wait_for_reason(&self, path: &str, text: &str) -> Result<()> {
        self.api.wait_for_reason(&self.name, path, text).await
    }

    /// An HPA named as its Deployment is.
    pub async fn autoscale(&self, app: &str, metric: Value) -> Result<()> {
        let mut hpa = manifests::hpa(app, metric);
        hpa["spec"]["behavior"] = json!({"scaleDown": {"stabilizationWindowSeconds": 0}});
        self.apply(hpa).await.map(drop)
    }

    pub async fn assert_holds_at(&self, app: &str, quantity: &str) -> Result<()> {
        holds_at(&self.api, &self.name, app, quantity).await
    }

    pub async fn assert_never_scaled(&self, app: &str) -> Result<()> {
        never_scaled(&self.api, &self.name, app).await
    }

    /// A token of a new service account in this namespace.
    pub async fn token(&self, account: &str) -> Result<String> {
        self.apply(
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account}}),
        )
        .await?;
        let path = format!("/api/v1/namespaces/{}/serviceaccounts/{account}/token", self.name);
        Ok(self.api.post(&path, json!({"spec": {}})).await?["status"]["token"]
            .as_str()
            .unwrap()
            .to_owned())
    }

    pub fn metric_path(&self, rest: &str) -> String {
        format!("/apis/custom.metrics.k8s.io/v1beta2/namespaces/{}/{rest}", self.name)
    }
}

/// Runs the command line against a cluster, and gives its exit status, stdout and stderr.
pub async fn gpuscale(kubeconfig: &Path, line: &str) -> Result<(i32, String, String)> {
    let mut command = Command::new(GPUSCALE);
    command.args(line.split_whitespace()).env_clear().env("KUBECONFIG", kubeconfig);
    let output = tokio::task::spawn_blocking(move || command.output()).await??;
    Ok((
        output.status.code().unwrap(),
        String::from_utf8(output.stdout)?,
        String::from_utf8(output.stderr)?,
    ))
}

/// Waits until the HPA has acted on this quantity, and checks that the Deployment has never been
/// scaled.
pub async fn holds_at(api: &Api, namespace: &str, app: &str, quantity: &str) -> Result<()> {
    let path =
        format!("/apis/autoscaling/v2/namespaces/{namespace}/horizontalpodautoscalers/{app}");
    until(&format!("the HPA {app} to see {quantity}"), async || {
        let status = api.get(&path).await?["status"].take();
        let current = ["pods", "object", "external"]
            .iter()
            .find_map(|kind| status["currentMetrics"][0][kind]["current"].as_object());
        current
            .and_then(|it| it.values().find(|value| *value == quantity))
            .map(drop)
            .with_context(|| status.to_string())
    })
    .await?;
    never_scaled(api, namespace, app).await
}

async fn never_scaled(api: &Api, namespace: &str, app: &str) -> Result<()> {
    let deployment =
        api.get(&format!("/apis/apps/v1/namespaces/{namespace}/deployments/{app}")).await?;
    ensure!(
        deployment["metadata"]["generation"] == 1,
        "{app} was scaled, to {}",
        deployment["spec"]["replicas"]
    );
    Ok(())
}
