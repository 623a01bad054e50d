//! What kind of cluster this is, and the failures that are known on such clusters.

use serde_json::Value;
use strum::VariantArray;

use super::check::{Check, Link, UPGRADE};
use crate::cluster::{Cluster, Failure, condition, items, text};

const OURS: &str = "app.kubernetes.io/name=gpuscale";

/// What a cluster runs on or with. Several can hold at once.
#[derive(Clone, Copy, PartialEq, strum::Display, strum::VariantArray)]
pub enum Flavor {
    #[strum(serialize = "the GPU Operator")]
    GpuOperator,
    OpenShift,
    #[strum(serialize = "GKE")]
    Gke,
    #[strum(serialize = "AKS")]
    Aks,
    #[strum(serialize = "EKS")]
    Eks,
}

impl Flavor {
    /// The start of a label that only its nodes have.
    fn label(self) -> &'static str {
        match self {
            Self::GpuOperator => "nvidia.com/gpu.deploy.",
            Self::OpenShift => "node.openshift.io/",
            Self::Gke => "cloud.google.com/gke-",
            Self::Aks => "kubernetes.azure.com/",
            Self::Eks => "eks.amazonaws.com/",
        }
    }

    /// The values file that the agent needs there.
    fn agents_values(self) -> Option<&'static str> {
        match self {
            Self::GpuOperator => Some("gpu-operator.yaml"),
            Self::OpenShift => Some("openshift.yaml"),
            Self::Gke => Some("gke.yaml"),
            Self::Aks => Some("aks.yaml"),
            Self::Eks => None,
        }
    }
}

pub struct Platform {
    nodes: Result<Vec<Value>, Failure>,
    daemonsets: Result<Vec<Value>, Failure>,
    /// gpuscale's own.
    pods: Vec<Value>,
    deployments: Vec<Value>,
}

fn is(object: &Value, component: &str) -> bool {
    let labels = &object["metadata"]["labels"];
    labels["app.kubernetes.io/name"] == "gpuscale"
        && labels["app.kubernetes.io/component"] == component
}

fn name(object: &Value) -> String {
    format!("{}/{}", text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]))
}

pub fn has_sidecar(pod: &Value) -> bool {
    let containers =
        ["containers", "initContainers"].into_iter().flat_map(|key| items(&pod["spec"][key]));
    containers.into_iter().any(|it| it["name"] == "istio-proxy")
}

impl Platform {
    pub async fn look(cluster: &Cluster) -> Self {
        let (nodes, daemonsets, pods, deployments) = futures::join!(
            cluster.list("/api/v1", None, "nodes", ""),
            cluster.list("/apis/apps/v1", None, "daemonsets", ""),
            cluster.list("/api/v1", None, "pods", OURS),
            cluster.list("/apis/apps/v1", None, "deployments", OURS),
        );
        Self {
            nodes,
            daemonsets,
            pods: pods.unwrap_or_default(),
            deployments: deployments.unwrap_or_default(),
        }
    }

    /// None for a caller who may not list them.
    pub fn nodes(&self) -> &[Value] {
        self.nodes.as_deref().unwrap_or_default()
    }

    pub fn is(&self, flavor: Flavor) -> bool {
        let mut labels = self
            .nodes
            .iter()
            .flatten()
            .filter_map(|node| node["metadata"]["labels"].as_object())
            .flatten();
        labels.any(|(key, _)| key.starts_with(flavor.label()))
    }

    fn flavors(&self) -> impl Iterator<Item = Flavor> {
        Flavor::VARIANTS.iter().copied().filter(|flavor| self.is(*flavor))
    }

    fn gpu_nodes(&self) -> usize {
        let offers = |(resource, count): (&String, &Value)| {
            (resource.starts_with("nvidia.com/") || resource.starts_with("amd.com/"))
                && count != "0"
        };
        let has_gpus = |node: &&Value| {
            node["status"]["allocatable"].as_object().into_iter().flatten().any(offers)
        };
        self.nodes.iter().flatten().filter(has_gpus).count()
    }

    fn running(&self, marks: &[&str]) -> Option<&Value> {
        let is_one = |it: &Value| marks.iter().any(|mark| text(&it["image"]).contains(mark));
        let runs = |it: &&Value| it["status"]["desiredNumberScheduled"].as_u64() > Some(0);
        self.daemonsets
            .iter()
            .flatten()
            .filter(runs)
            .find(|it| items(&it["spec"]["template"]["spec"]["containers"]).iter().any(is_one))
    }

    fn exporter(&self) -> Option<&Value> {
        self.running(&["dcgm-exporter", "metrics-exporter"])
    }

    fn has_other_source(&self) -> bool {
        let others = ["hami", "volcano-vgpu", "xpumanager", "gaudi-metric-exporter"];
        self.exporter().or(self.running(&others)).is_some() || self.named_sources() > 0
    }

    /// Those that the server was given by `--exporter` or `--prometheus`.
    fn named_sources(&self) -> usize {
        let server = self.pods.iter().filter(|pod| is(pod, "server"));
        let is_source = |argument: &&Value| {
            ["--exporter", "--prometheus"]
                .contains(&text(argument).split('=').next().unwrap_or_default())
        };
        let count = |pod: &Value| {
            items(&pod["spec"]["containers"][0]["args"]).iter().filter(is_source).count()
        };
        server.map(count).max().unwrap_or(0)
    }

    fn agent(&self) -> Option<&Value> {
        self.daemonsets.iter().flatten().find(|it| is(it, "agent"))
    }

    pub fn values_files(&self) -> Vec<&'static str> {
        let for_agent = self.flavors().find_map(Flavor::agents_values);
        let sources = if self.exporter().is_some() && !self.is(Flavor::GpuOperator) {
            Some("keep-dcgm-exporter.yaml")
        } else {
            for_agent
        };
        let has_overlay = self.is(Flavor::Eks)
            && self.running(&["amazon-k8s-cni"]).is_none()
            && self.running(&["cilium", "calico"]).is_some();
        sources.into_iter().chain(has_overlay.then_some("eks.yaml")).collect()
    }

    pub fn checks(&self) -> Vec<Check> {
        let platforms: Vec<String> = self.flavors().map(|flavor| flavor.to_string()).collect();
        let on = if platforms.is_empty() {
            String::new()
        } else {
            format!(", with {}", platforms.join(" and "))
        };
        let nodes = match &self.nodes {
            Ok(all) => Check::ok(
                Link::Nodes,
                format!("{} of {} offer GPUs{on}", self.gpu_nodes(), all.len()),
            ),
            Err(why) => Check::unchecked(Link::Nodes, "list nodes", why),
        };
        let mut found = Vec::from_iter(self.agent().into_iter().chain(self.exporter()).map(name));
        if let named @ 1.. = self.named_sources() {
            found.push(format!("{named} that the server was given"));
        }
        let sources = match &self.daemonsets {
            Err(why) => Check::unchecked(Link::Sources, "list DaemonSets across the cluster", why),
            Ok(_) if found.is_empty() => {
                Check::skipped(Link::Sources, "no DaemonSet is an agent or an exporter")
            }
            Ok(_) => self
                .agent_trouble()
                .or_else(|| self.blocks_upgrades())
                .unwrap_or_else(|| Check::ok(Link::Sources, found.join(" and "))),
        };
        vec![nodes, sources]
    }

    /// Why the agents give no readings.
    pub fn agent_trouble(&self) -> Option<Check> {
        let agent = self.agent()?;
        let is_privileged = agent["spec"]["template"]["spec"]["containers"][0]["securityContext"]["privileged"]
            == true;
        let has_ended =
            |it: &Value| it["ready"] != true && it["lastState"]["terminated"]["exitCode"] == 1;
        let failing = self.pods.iter().find(|pod| {
            is(pod, "agent") && items(&pod["status"]["containerStatuses"]).iter().any(has_ended)
        });
        let (code, message, fix) = if agent["status"]["desiredNumberScheduled"] == 0 {
            (self.gpu_nodes() > 0 && !self.has_other_source()).then_some(())?;
            (
                "NoAgentPods",
                "no node has a label that marks it as a GPU node, so no agent runs".into(),
                "kubectl label node NODE nvidia.com/gpu.present=true".into(),
            )
        } else if !is_privileged && self.is(Flavor::Gke) {
            (
                "GkeAgentUnprivileged",
                "on GKE only a privileged agent can open the GPUs".into(),
                format!("{UPGRADE} -f charts/gpuscale/values/gke.yaml"),
            )
        } else if !is_privileged && self.is(Flavor::OpenShift) {
            (
                "OpenShiftAgentUnprivileged",
                "SELinux keeps an agent with no privileges from the kubelet's socket".into(),
                format!("{UPGRADE} -f charts/gpuscale/values/openshift.yaml"),
            )
        } else {
            let message = format!(
                "the agent {} keeps ending, as it does when its container has no NVML",
                name(failing?)
            );
            ("AgentWithoutNvml", message, format!("{UPGRADE} --set agent.runtimeClassName=nvidia"))
        };
        Some(Check::broken(Link::Sources, code, message, fix))
    }

    fn blocks_upgrades(&self) -> Option<Check> {
        let agent = self.agent().filter(|it| {
            it["status"]["desiredNumberScheduled"] != 0 && self.is(Flavor::GpuOperator)
        })?;
        let spec = agent["spec"]["template"]["spec"].to_string();
        // Either it selects one of the operator's labels, or it stays off the operator's nodes.
        (!spec.contains(Flavor::GpuOperator.label())).then(|| {
            let fix = format!("{UPGRADE} -f charts/gpuscale/values/gpu-operator.yaml");
            Check::warning(
                Link::Sources,
                "AgentBlocksDriverUpgrades",
                "the GPU Operator cannot stop the agent, which holds NVML open, for a driver upgrade",
                fix,
            )
        })
    }

    /// Why an installed server has registered nothing.
    pub fn server_trouble(&self) -> Option<Check> {
        let server = self.deployments.iter().find(|it| is(it, "server"))?;
        let (refusal, namespace) = (
            text(&condition(server, "ReplicaFailure")["message"]),
            text(&server["metadata"]["namespace"]),
        );
        Some(if refusal.contains("security context constraint") {
            Check::broken(
                Link::Server,
                "OpenShiftRefusesServer",
                format!("OpenShift refuses the server's pods: {refusal}"),
                "Remove runAsUser from the server's pods.",
            )
        } else {
            let fix = format!(
                "kubectl describe pods -n {namespace} -l {OURS}\nkubectl logs -n {namespace} deployment/{}",
                text(&server["metadata"]["name"])
            );
            Check::broken(
                Link::Server,
                "ServerNotReady",
                format!("{} is installed, but has registered no API. {refusal}", name(server)),
                fix,
            )
        })
    }

    /// Why the API server, which gave this cause, does not reach the server.
    pub fn unreachable(&self, cause: &str) -> Option<Check> {
        let server = self.pods.iter().find(|pod| is(pod, "server"));
        let port = server
            .and_then(|pod| pod["spec"]["containers"][0]["ports"][0]["containerPort"].as_u64());
        let (code, message, fix) = if cause.contains("Address is not allowed") {
            (
                "EksOverlay",
                "the control plane cannot reach pods on an overlay network",
                format!("{UPGRADE} -f charts/gpuscale/values/eks.yaml"),
            )
        } else if server.is_some_and(has_sidecar) {
            (
                "SidecarOnServer",
                "Istio's sidecar on the server breaks aggregation",
                "Give the server's pods the label sidecar.istio.io/inject: \"false\", and restart them.".into(),
            )
        } else if self.is(Flavor::Gke) && port.is_some_and(|port| port != 443 && port != 10250) {
            (
                "GkeFirewall",
                "a private GKE control plane reaches only ports 443 and 10250",
                format!("{UPGRADE} --set server.port=10250,server.hostNetwork=false"),
            )
        } else {
            return None;
        };
        Some(Check::broken(Link::Server, code, message, fix))
    }
}
