//! Nodes that are paid for and nearly empty, and what keeps a node autoscaler from removing them.

use std::collections::BTreeSet;

use gpuscale_fleet::{Fate, POOL_LABELS};
use serde_json::Value;

use super::blockers;
use super::check::{Check, Link};
use super::findings::Findings;
use crate::cluster::{items, text};
use crate::top::{allocatable_gpus, gpus_among};

const NODES_LOOKED_AT: usize = 3;
const AFFINITY: &str = "\
To have new pods fill the nodes that are in use, give every GPU workload's pod template this:
metadata: {labels: {gpu-pod: \"true\"}}
spec:
  affinity:
    podAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          podAffinityTerm:
            topologyKey: kubernetes.io/hostname
            namespaceSelector: {}
            labelSelector: {matchLabels: {gpu-pod: \"true\"}}";

struct Node<'a> {
    name: &'a str,
    object: &'a Value,
    gpus: u32,
    in_use: u32,
}

pub async fn check(findings: &Findings<'_>) -> Vec<Check> {
    let placed = || findings.pods.iter().filter(|pod| pod["spec"]["nodeName"].is_string());
    // Pods that keep apart mean to be on several nodes.
    let Some(pod) = placed().next().filter(|pod| !keeps_apart(pod)) else { return Vec::new() };
    let own = BTreeSet::from_iter(placed().map(|pod| text(&pod["spec"]["nodeName"])));
    let spare = spare_nodes(findings, pod, &own);
    let mut checks = Vec::new();
    for node in spare.iter().take(NODES_LOOKED_AT) {
        checks.extend(kept_alive(findings, node).await);
    }
    if spare.is_empty() || pod["spec"]["affinity"]["podAffinity"].is_object() {
        return checks;
    }
    // Two nodes are as few as several replicas should be on.
    if own.len() > 2 {
        let fewest = (own.len() - spare.len()).max(2);
        let message = format!("its pods are on {} nodes, and would fit on {fewest}", own.len());
        checks.push(Check::warning(Link::Nodes, "PodsSpreadOut", message, AFFINITY));
    } else if let Some(last) = checks.last_mut().filter(|_| own.len() == 1) {
        last.fix = format!("{}\n{AFFINITY}", last.fix);
    }
    checks
}

fn keeps_apart(pod: &Value) -> bool {
    let spec = &pod["spec"];
    spec["affinity"]["podAntiAffinity"].is_object() || spec["topologySpreadConstraints"].is_array()
}

/// Those of `own` that are at most half full, as far as other nodes in use have room for pods like
/// this one. The emptiest comes first.
fn spare_nodes<'a>(findings: &Findings<'a>, pod: &Value, own: &BTreeSet<&str>) -> Vec<Node<'a>> {
    let installation = findings.installation;
    let node = |object: &'a Value| {
        let name = text(&object["metadata"]["name"]);
        let in_use = *installation.occupancy.gpus_in_use.get(name).filter(|gpus| **gpus > 0)?;
        let gpus = allocatable_gpus(object).filter(|_| object["spec"]["unschedulable"] != true)?;
        Some(Node { name, object, gpus, in_use })
    };
    let mut nodes = Vec::from_iter(installation.platform.nodes().iter().filter_map(node));
    let is_sparse = |node: &Node<'_>| own.contains(node.name) && node.in_use <= node.gpus / 2;
    nodes.sort_by_key(|node| (!is_sparse(node), node.in_use));
    let Some(emptiest) = nodes.first().map(|node| node.object).filter(|_| is_sparse(&nodes[0]))
    else {
        return Vec::new();
    };
    nodes.retain(|node| are_alike_to(pod, node.object, emptiest));

    let limits = items(&pod["spec"]["containers"]).iter().map(|it| &it["resources"]["limits"]);
    let size = limits.filter_map(gpus_among).fold(0, u32::saturating_add).max(1);
    let room = |node: &Node<'_>| u64::from(node.gpus.saturating_sub(node.in_use) / size);
    let mut free: u64 = nodes.iter().map(room).sum();
    // A node that goes takes its own room along, and as much of the others' as it had in use.
    nodes.retain(|node| {
        let left = free.checked_sub(room(node) + u64::from(node.in_use.div_ceil(size)));
        left.filter(|_| is_sparse(node)).inspect(|left| free = *left).is_some()
    });
    nodes
}

/// Whether two nodes are of one pool, and agree in every label that the pod chooses its node by.
fn are_alike_to(pod: &Value, a: &Value, b: &Value) -> bool {
    let selected = pod["spec"]["nodeSelector"].as_object().into_iter().flat_map(|it| it.keys());
    let required =
        &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let terms = items(&required["nodeSelectorTerms"]).iter();
    let required =
        terms.flat_map(|term| items(&term["matchExpressions"])).map(|it| text(&it["key"]));
    let mut keys = selected.map(String::as_str).chain(required).chain(POOL_LABELS);
    keys.all(|key| a["metadata"]["labels"][key] == b["metadata"]["labels"][key])
        && lasting_taints(a) == lasting_taints(b)
}

fn lasting_taints(node: &Value) -> BTreeSet<&str> {
    let keys = items(&node["spec"]["taints"]).iter().map(|taint| text(&taint["key"]));
    keys.filter(|key| Fate::of_taint(key) != Fate::Unneeded).collect()
}

async fn kept_alive(findings: &Findings<'_>, node: &Node<'_>) -> Option<Check> {
    let Node { name, gpus, in_use, .. } = node;
    let parameters =
        [("fieldSelector", &*format!("spec.nodeName={name}")), ("resourceVersion", "0")];
    let pods = findings.cluster.list_with("/api/v1", None, "pods", &parameters).await;
    let pods = pods.as_ref().unwrap_or(&findings.pods).iter();
    let budgets = &findings.installation.occupancy.exhausted_budgets;
    let on_it = pods.filter(|pod| pod["spec"]["nodeName"] == *name);
    let blockers = blockers::of_node(node.object, on_it, budgets).into_iter();
    let (what, remedies): (Vec<_>, BTreeSet<_>) = blockers.map(|it| (it.what, it.remedy)).unzip();
    (!what.is_empty()).then(|| {
        let message = format!(
            "node {name} uses {in_use} of its {gpus} GPUs, and a node autoscaler may not empty it: {}",
            what.join("; ")
        );
        Check::warning(Link::Nodes, "NodeKeptAlive", message, Vec::from_iter(remedies).join("\n"))
    })
}
