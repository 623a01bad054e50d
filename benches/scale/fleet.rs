//! Nodes with 8 GPUs and a pod on each GPU: their objects, and pages that change on every read.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use gpuscale_lab::Lab;
use gpuscale_lab::host::pki::http_client;
use gpuscale_lab::host::wait::until;
use gpuscale_lab::kubernetes::api::Api;
use gpuscale_lab::nodes::kubelet;
use gpuscale_lab::nodes::manifests;
use gpuscale_lab::sources::gpu_node::{GpuNode, Holding, StandInGpu};
use gpuscale_lab::sources::pages::{self, Response};
use serde_json::{Value, json};

/// A node's reads go round this many pages.
const VARIANTS: usize = 3;

pub struct Fleet {
    pub shape: Shape,
    pub nodes: usize,
    pub addresses: Vec<SocketAddr>,
    reads: Arc<AtomicUsize>,
    pub as_exporters: Arc<AtomicBool>,
    /// By GPU.
    pub pod_addresses: Vec<Ipv4Addr>,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub gpus: usize,
    /// Of each Deployment. A namespace has 1,000 pods.
    pub replicas: usize,
}

impl Shape {
    fn deployments_in_a_namespace(self) -> usize {
        1000 / self.replicas
    }

    /// A GPU's pod's namespace and Deployment.
    fn owner(self, gpu: usize) -> (String, String) {
        (
            format!("team-{}", gpu / 1000),
            format!("model-{}", gpu % self.deployments_in_a_namespace()),
        )
    }

    fn pod_name(self, gpu: usize) -> String {
        format!("{}-7d9f8c6b5-{gpu:05}", self.owner(gpu).1)
    }
}

/// The real agent's page for 8 GPUs, with words to replace.
async fn agents_page(lab: &Lab) -> Result<String> {
    let (node, address) =
        (GpuNode::new()?, (lab.plane.network.host(), lab.plane.network.free_port()?).into());
    let uuid = |index: usize| format!("GPU-SERIAL{index}-9a4b-4c3d-8e2f-0a1b2c3d4e5f");
    node.set_gpus(&Vec::from_iter(
        (0..8).map(|index| StandInGpu { gpm: true, ..StandInGpu::new(&uuid(index), 63) }),
    ))?;
    node.set_holdings(
        (0..8)
            .map(|index| {
                Holding::new("NAMESPACE", &format!("POD{index}"), "server", &[&uuid(index)])
            })
            .collect(),
    );
    let (_agent, client) =
        (node.start_agent(crate::GPUSCALE.as_ref(), address)?, http_client().no_proxy().build()?);
    until("the agent's page", async || {
        let page = client.get(format!("http://{address}/metrics")).send().await?.text().await?;
        ensure!(page.matches("pod=").count() == 8 * 20);
        Ok(page)
    })
    .await
}

/// dcgm-exporter has no series of its own and one label less, and prints six decimals.
fn page(shape: Shape, template: &str, node: usize, variant: usize, as_exporter: bool) -> String {
    let mut text = template
        .replace("SERIAL", &format!("{node:07}"))
        .replace("NAMESPACE", &shape.owner(node * 8).0);
    text = (0..8).fold(text, |text, index| {
        text.replace(&format!("POD{index}"), &shape.pod_name(node * 8 + index))
    });
    let line = |line: &str| match line.rsplit_once(' ').filter(|_| line.starts_with("DCGM_")) {
        Some((series, value)) => {
            let value = value.parse::<f64>().unwrap_or(0.0) * (1.0 - variant as f64 / 50.0);
            match as_exporter {
                true => format!("{} {value:.6}\n", series.replace(",hostname=\"node\"", "")),
                false => format!("{series} {}\n", (value * 1e6).round() / 1e6),
            }
        }
        None if as_exporter && line.contains("gpuscale_") => String::new(),
        None => format!("{line}\n"),
    };
    text.lines().map(line).collect::<String>().replace("=\"node\"", &format!("=\"node-{node}\""))
}

/// As a Deployment with probes, settings and mounts makes it: about 5 KiB of JSON.
fn workload_pod(shape: Shape, gpu: usize) -> Value {
    let ((_, app), probe) =
        (shape.owner(gpu), json!({"httpGet": {"path": "/health", "port": 8000}}));
    let container = json!({
        "name": "server",
        "image": "registry.example/inference/model-server:2026.11.3",
        "args": ["--model=/models/chat", "--max-model-len=32768", "--gpu-memory-utilization=0.9"],
        "env": Vec::from_iter((0..12).map(|index| json!({"name": format!("SETTING_{index}"), "value": "a value of the usual length"}))),
        "ports": [{"name": "http", "containerPort": 8000}],
        "resources": {"limits": {"nvidia.com/gpu": "1", "memory": "64Gi"}, "requests": {"cpu": "8"}},
        "volumeMounts": [{"name": "models", "mountPath": "/models"}],
        "readinessProbe": probe,
        "livenessProbe": probe,
    });
    let labels = json!({"app": app, "tier": (gpu % 10).to_string(), "pod-template-hash": "7d9f8c6b5", "app.kubernetes.io/part-of": "inference"});
    let owners = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{app}-7d9f8c6b5"), "uid": "1", "controller": true}]);
    json!({
        "metadata": {"name": shape.pod_name(gpu), "labels": labels, "ownerReferences": owners},
        "spec": {"nodeName": format!("node-{}", gpu / 8), "containers": [container], "volumes": [{"name": "models", "emptyDir": {}}]},
    })
}

async fn run_pod(api: &Api, namespace: &str, pod: Value, ip: String) -> Result<()> {
    let (path, now) = (format!("/api/v1/namespaces/{namespace}/pods"), kubelet::now());
    let running = json!({"name": pod["spec"]["containers"][0]["name"], "image": "i", "imageID": "", "ready": true, "restartCount": 0, "state": {"running": {"startedAt": now}}});
    let status = json!({"phase": "Running", "podIP": ip, "conditions": [kubelet::ready_condition(true, &now)], "containerStatuses": [running]});
    let name = api.post(&path, pod).await?["metadata"]["name"].take();
    api.patch(
        &format!("{path}/{}/status", name.as_str().unwrap_or_default()),
        json!({"status": status}),
    )
    .await
    .map(drop)
}

pub async fn for_each(count: usize, task: impl AsyncFn(usize) -> Result<()>) -> Result<()> {
    stream::iter(0..count).map(|index| task(index)).buffer_unordered(16).try_collect().await
}

impl Fleet {
    pub async fn start(lab: &Lab, shape: Shape) -> Result<Self> {
        let gpus = shape.gpus;
        let (api, template, port) =
            (&lab.api, agents_page(lab).await?, lab.plane.network.free_port()?);
        let addresses = Vec::from_iter(
            (0..gpus / 8).map(|_| SocketAddr::from((lab.plane.network.new_pod_address(), port))),
        );
        let pod_addresses = Vec::from_iter((0..gpus).map(|_| lab.plane.network.new_pod_address()));
        let fleet = Self {
            shape,
            nodes: gpus / 8,
            addresses,
            pod_addresses,
            reads: Arc::default(),
            as_exporters: Arc::default(),
        };
        for (node, address) in fleet.addresses.iter().enumerate() {
            let all = [false, true].map(|kind| {
                Vec::from_iter(
                    (0..VARIANTS).map(|variant| page(shape, &template, node, variant, kind)),
                )
            });
            let (turn, reads, kind) =
                (AtomicUsize::new(0), fleet.reads.clone(), fleet.as_exporters.clone());
            pages::serve(
                tokio::net::TcpListener::bind(address).await?,
                Default::default(),
                move |_| {
                    reads.fetch_add(1, Relaxed);
                    Response::Page(
                        all[usize::from(kind.load(Relaxed))][turn.fetch_add(1, Relaxed) % VARIANTS]
                            .clone(),
                    )
                },
            );
        }
        for_each(gpus / 1000, async |team| api.namespace(&shape.owner(team * 1000).0).await)
            .await?;
        let agents = api.apply("default", manifests::agent("gpuscale", "gpu", port)).await?;
        for_each(fleet.nodes, async |node| {
            let mut pod = agents["spec"]["template"].clone();
            (pod["metadata"]["name"], pod["spec"]["nodeName"]) = (format!("agent-{node}").into(), format!("node-{node}").into());
            let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": agents["metadata"]["uid"], "controller": true});
            pod["metadata"]["ownerReferences"] = json!([owner]);
            run_pod(api, "default", pod, fleet.addresses[node].ip().to_string()).await
        })
        .await?;
        for_each(gpus, async |gpu| {
            let (namespace, app) = shape.owner(gpu);
            if gpu % 1000 < shape.deployments_in_a_namespace() {
                let mut workload = manifests::deployment(&app, "gpu", shape.replicas as u64, 1);
                let uid = api.apply(&namespace, workload.clone()).await?["metadata"]["uid"].take();
                (workload["kind"], workload["metadata"]["name"]) = ("ReplicaSet".into(), format!("{app}-7d9f8c6b5").into());
                workload["metadata"]["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": app, "uid": uid, "controller": true}]);
                api.apply(&namespace, workload).await?;
            }
            run_pod(api, &namespace, workload_pod(shape, gpu), fleet.pod_addresses[gpu].to_string()).await
        })
        .await?;
        Ok(fleet)
    }

    /// The count of the pages served, and of the nodes.
    pub fn reads(&self) -> (&AtomicUsize, usize) {
        (&self.reads, self.nodes)
    }

    /// Applies an autoscaler for each Deployment, made from its name. Gives their number.
    pub async fn add_autoscalers(&self, api: &Api, make: impl Fn(&str) -> Value) -> Result<usize> {
        let count = self.shape.gpus / self.shape.replicas;
        let each = self.shape.deployments_in_a_namespace();
        for_each(count, async |index| {
            let (namespace, app) = self.shape.owner(index / each * 1000 + index % each);
            api.apply(&namespace, make(&app)).await.map(drop)
        })
        .await?;
        Ok(count)
    }

    pub async fn remove_autoscalers(&self, api: &Api) -> Result<()> {
        let path = |team: usize| {
            format!(
                "/apis/autoscaling/v2/namespaces/{}/horizontalpodautoscalers",
                self.shape.owner(team * 1000).0
            )
        };
        for_each(self.nodes / 125, async |team| api.delete(&path(team)).await.map(drop)).await
    }
}
