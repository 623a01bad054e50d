//! Nodes that are paid for and nearly empty, and what keeps a node autoscaler from removing them.

use std::collections::BTreeSet;

use gpuscale_core::selector::{Labels, Selector};
use serde::Deserialize;
use serde_json::Value;

use super::check::{Check, Link};
use super::findings::Findings;
use crate::autoscaler::selector;
use crate::cluster::{items, text};
use crate::top::allocatable_gpus;

const NODES_LOOKED_AT: usize = 3;
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const SAFE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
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

struct Blocker {
    what: String,
    remedy: String,
}

pub async fn check(findings: &Findings<'_>) -> Vec<Check> {
    let Some(pod) = findings.pods.first() else { return Vec::new() };
    let own = BTreeSet::from_iter(findings.pods.iter().map(|pod| text(&pod["spec"]["nodeName"])));
    let spare = spare_nodes(findings, pod, &own);
    let mut checks = Vec::new();
    for node in spare.iter().take(NODES_LOOKED_AT) {
        checks.extend(kept_alive(findings, node).await);
    }
    let spec = &pod["spec"];
    let has_own_rules = [&spec["affinity"]["podAffinity"], &spec["affinity"]["podAntiAffinity"]]
        .into_iter()
        .chain([&spec["topologySpreadConstraints"]])
        .any(|rules| !rules.is_null());
    // Two nodes are as few as several replicas should be on.
    if !has_own_rules && !spare.is_empty() && own.len() > 2 {
        let message = format!(
            "{} of its nodes are at most half full, and their pods would fit on the others",
            spare.len()
        );
        checks.push(Check::warning(Link::Nodes, "PodsSpreadOut", message, AFFINITY));
    } else if let Some(last) = checks.last_mut().filter(|_| !has_own_rules) {
        last.fix = format!("{}\n{AFFINITY}", last.fix);
    }
    checks
}

/// Those of `own` that are at most half full, as far as the other nodes in use have the GPUs for
/// their pods. The emptiest comes first.
fn spare_nodes<'a>(findings: &Findings<'a>, pod: &Value, own: &BTreeSet<&str>) -> Vec<Node<'a>> {
    let installation = findings.installation;
    let wanted = Selector::from(labels(&pod["spec"]["nodeSelector"]));
    let node = |object: &'a Value| {
        let name = text(&object["metadata"]["name"]);
        let in_use = *installation.occupancy.gpus_in_use.get(name).filter(|gpus| **gpus > 0)?;
        let has = |key: &str| object["metadata"]["labels"][key].as_str();
        let takes_it = wanted.0.iter().all(|it| it.test.passes(has(&it.key)));
        let is_open = takes_it && object["spec"]["unschedulable"] != true;
        Some(Node { name, object, gpus: allocatable_gpus(object).filter(|_| is_open)?, in_use })
    };
    let mut nodes = Vec::from_iter(installation.platform.nodes().iter().filter_map(node));
    nodes.sort_by_key(|node| node.in_use);
    let mut free: u64 = nodes.iter().map(|it| u64::from(it.gpus.saturating_sub(it.in_use))).sum();
    // A node that goes takes its own free GPUs along, and as many of the others' as it had in use.
    nodes.retain(|node| {
        let is_sparse = own.contains(node.name) && node.in_use <= node.gpus / 2;
        let left = free.checked_sub(node.gpus.into()).filter(|_| is_sparse);
        left.inspect(|left| free = *left).is_some()
    });
    nodes
}

async fn kept_alive(findings: &Findings<'_>, node: &Node<'_>) -> Option<Check> {
    let Node { name, gpus, in_use, .. } = node;
    let parameters =
        [("fieldSelector", &*format!("spec.nodeName={name}")), ("resourceVersion", "0")];
    let pods = findings.cluster.list_with("/api/v1", None, "pods", &parameters).await;
    let pods = pods.as_ref().unwrap_or(&findings.pods).iter();
    let budgets = &findings.installation.occupancy.exhausted_budgets;
    let on_it = pods.filter(|pod| pod["spec"]["nodeName"] == *name && would_be_evicted(pod));
    let of_node = annotation_blocker(node.object, "the node", SCALE_DOWN_DISABLED, "true");
    let blockers = of_node.into_iter().chain(on_it.filter_map(|pod| blocker(pod, budgets)));
    let (what, remedies): (Vec<_>, BTreeSet<_>) = blockers.map(|it| (it.what, it.remedy)).unzip();
    (!what.is_empty()).then(|| {
        let message = format!(
            "node {name} uses {in_use} of its {gpus} GPUs, and a node autoscaler may not empty it: {}",
            what.join("; ")
        );
        Check::warning(Link::Nodes, "NodeKeptAlive", message, Vec::from_iter(remedies).join("\n"))
    })
}

/// A DaemonSet's pod and a static one go with their node.
fn would_be_evicted(pod: &Value) -> bool {
    let mut owners = items(&pod["metadata"]["ownerReferences"]).iter();
    !owners.any(|owner| owner["kind"] == "DaemonSet" || owner["kind"] == "Node")
        && !["Succeeded", "Failed"].contains(&text(&pod["status"]["phase"]))
}

fn blocker(pod: &Value, exhausted_budgets: &[Value]) -> Option<Blocker> {
    let metadata = &pod["metadata"];
    let who = format!("pod {}/{}", text(&metadata["namespace"]), text(&metadata["name"]));
    let is_safe = metadata["annotations"][SAFE_TO_EVICT] == "true";
    let of_volume = |volume: &str| Blocker {
        what: format!("{who} has the local volume {volume}"),
        remedy: format!(
            "If {volume} is only a cache, annotate the pod template with\n{SAFE_VOLUMES}: {volume}"
        ),
    };
    let of_budget = |budget: &Value| Blocker {
        what: format!(
            "the budget {} allows no eviction of {who}",
            text(&budget["metadata"]["name"])
        ),
        remedy: "Have the PodDisruptionBudget allow one, as with maxUnavailable: 1.".into(),
    };
    let ownerless = items(&metadata["ownerReferences"]).is_empty().then(|| Blocker {
        what: format!("{who} has no controller"),
        remedy: format!(
            "Delete a pod with no controller, or annotate it with\n{SAFE_TO_EVICT}: \"true\""
        ),
    });
    annotation_blocker(pod, &who, SAFE_TO_EVICT, "false")
        .or(local_volume(pod).map(of_volume).or(ownerless).filter(|_| !is_safe))
        .or(exhausted_budgets.iter().find(|budget| covers(budget, pod)).map(of_budget))
}

/// Of a pod or a node: cluster-autoscaler's annotation with that value, or Karpenter's.
fn annotation_blocker(object: &Value, who: &str, key: &str, value: &str) -> Option<Blocker> {
    let annotations = &object["metadata"]["annotations"];
    let is_undisruptable = annotations[DO_NOT_DISRUPT].as_str().is_some_and(|it| it != "false");
    let key =
        (annotations[key] == value).then_some(key).or(is_undisruptable.then_some(DO_NOT_DISRUPT))?;
    Some(Blocker {
        what: format!("{who} has the annotation {key}"),
        remedy: format!("Take {key} off, unless it is needed."),
    })
}

fn local_volume(pod: &Value) -> Option<&str> {
    let safe = text(&pod["metadata"]["annotations"][SAFE_VOLUMES]);
    let is_local = |volume: &&Value| {
        let is_on_disk = volume["emptyDir"].is_object() && volume["emptyDir"]["medium"] != "Memory";
        is_on_disk || volume["hostPath"].is_object()
    };
    let mut names =
        items(&pod["spec"]["volumes"]).iter().filter(is_local).map(|it| text(&it["name"]));
    names.find(|name| !safe.split(',').any(|it| it == *name))
}

fn covers(budget: &Value, pod: &Value) -> bool {
    let selects = |it: Selector| it.matches(&labels(&pod["metadata"]["labels"]));
    budget["metadata"]["namespace"] == pod["metadata"]["namespace"]
        && budget["spec"]["selector"].is_object()
        && selector(&budget["spec"]["selector"]).parse().is_ok_and(selects)
}

fn labels(object: &Value) -> Labels {
    Labels::deserialize(object).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn blocked_by(annotations: Value, volume: Value, has_owner: bool) -> Option<String> {
        let owners = if has_owner { json!([{"kind": "ReplicaSet"}]) } else { json!([]) };
        let metadata = json!({"namespace": "n", "name": "p", "labels": {"app": "a"},
                              "annotations": annotations, "ownerReferences": owners});
        let budget = |namespace: &str, app: &str| {
            json!({"metadata": {"namespace": namespace, "name": "b"},
                   "spec": {"selector": {"matchLabels": {"app": app}}}})
        };
        let pod = json!({"metadata": metadata, "spec": {"volumes": [volume]}});
        let own_budget = annotations["budget"].is_string().then(|| budget("n", "a"));
        let budgets = [budget("other", "a"), budget("n", "other")].into_iter().chain(own_budget);
        blocker(&pod, &Vec::from_iter(budgets)).map(|it| it.what)
    }

    #[test]
    fn each_thing_that_stops_an_eviction_is_named_and_what_is_declared_safe_is_not() {
        let cache = || json!({"name": "models", "emptyDir": {}});
        let memory = || json!({"name": "shm", "emptyDir": {"medium": "Memory"}});
        for (annotations, volume, has_owner, expected) in [
            (json!({}), memory(), true, None),
            (json!({}), cache(), true, Some("local volume models")),
            (json!({SAFE_VOLUMES: "tmp,models"}), cache(), true, None),
            (json!({SAFE_TO_EVICT: "true"}), cache(), false, None),
            (json!({SAFE_TO_EVICT: "false"}), memory(), true, Some(SAFE_TO_EVICT)),
            (json!({DO_NOT_DISRUPT: "true"}), memory(), true, Some(DO_NOT_DISRUPT)),
            (json!({}), memory(), false, Some("has no controller")),
            (json!({"budget": ""}), memory(), true, Some("the budget b allows no eviction")),
        ] {
            let found = blocked_by(annotations, volume, has_owner);
            assert_eq!(found.is_some(), expected.is_some(), "{found:?}");
            assert!(found.unwrap_or_default().contains(expected.unwrap_or_default()));
        }
    }
}
