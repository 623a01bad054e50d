//! Nodes. They are only read, and only for the choice of the pods to remove.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gpuscale_core::catalog::sharing::is_gpu_resource;
use gpuscale_core::cluster::{Digest, Node, Taint};
use gpuscale_fleet::{Fate, POOL_LABELS};
use gpuscale_mirror::{Mirror, Writers};
use k8s_openapi::api::core::v1::{self as core, NodeCondition, NodeSpec};
use kube::api::ObjectMeta;
use kube::{Api, Client, Resource};
use serde::Deserialize;

use crate::state::{self, State};

/// Most of a Node is its list of images.
#[derive(Deserialize, Resource)]
#[resource(inherit = core::Node)]
struct Object {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: NodeSpec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    allocatable: BTreeMap<String, String>,
    conditions: Vec<NodeCondition>,
}

/// Nothing waits for it: with no nodes, pods are still chosen by the GPUs in use beside them.
pub async fn watch(client: Client, state: Arc<State>) {
    let apply = move |_: &str, name: &str, object: Option<Object>| {
        let node = object.map(|object| reduce(object, state::now()));
        state.cluster.write().nodes.set(name, node);
    };
    Mirror::new(Api::all(client), Writers::Administrators, || ()).run(apply).await;
}

fn reduce(Object { metadata, spec, status }: Object, now: i64) -> Node {
    let labels = metadata.labels.unwrap_or_default();
    let taints = Vec::from_iter(spec.taints.iter().flatten().map(|taint| taint.key.as_str()));
    let cordon = (spec.unschedulable == Some(true)).then_some(Fate::Going);
    let fate = taints.iter().copied().map(Fate::of_taint).chain(cordon).min().unwrap_or_default();
    let signs = spec.taints.iter().flatten().filter(|taint| Fate::of_taint(&taint.key) == fate);
    let added = signs.filter_map(|taint| Some(taint.time_added.as_ref()?.0.as_millisecond())).min();

    let mut gpus = status.allocatable;
    gpus.retain(|resource, count| is_gpu_resource(resource) && count != "0");
    let counts = gpus.values().filter_map(|count| count.parse().ok());
    let is_ready = status.conditions.iter().any(|it| it.type_ == "Ready" && it.status == "True");

    let lasting = taints.iter().filter(|key| Fate::of_taint(key) == Fate::Staying);
    let pool = (
        POOL_LABELS.map(|key| labels.get(key)),
        BTreeSet::from_iter(lasting),
        Vec::from_iter(gpus.keys()),
    );
    let number = |(key, value): (&String, &String)| Some((Digest::of(key), value.parse().ok()?));
    let keeps_pods_off = spec.taints.iter().flatten().filter(|it| it.effect != "PreferNoSchedule");
    let taint = |it: &core::Taint| Taint {
        key: Digest::of(&it.key),
        value: Digest::of(it.value.as_deref().unwrap_or_default()),
        effect: Digest::of(&it.effect),
    };
    Node {
        numbers: labels.iter().filter(|_| !gpus.is_empty()).filter_map(number).collect(),
        taints: keeps_pods_off.map(taint).collect(),
        fate,
        fate_since: added.unwrap_or(now),
        created: metadata.creation_timestamp.map_or(0, |time| time.0.as_millisecond()),
        gpus: if is_ready { counts.fold(0, u32::saturating_add) } else { 0 },
        pool: Digest::of(pool),
        labels: labels.iter().map(|(key, value)| (Digest::of(key), Digest::of(value))).collect(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::watch::placement::placement;

    fn node(spec: Value, kind: &str) -> Node {
        let object = json!({
            "metadata": {"labels": {"node.kubernetes.io/instance-type": kind}},
            "spec": spec,
            "status": {
                "allocatable": {"cpu": "64", "nvidia.com/gpu": "8"},
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        });
        reduce(serde_json::from_value(object).unwrap(), 0)
    }

    fn tainted(keys: &[&str]) -> Node {
        let taints = keys.iter().map(|key| json!({"key": key, "effect": "NoSchedule"}));
        node(json!({"taints": Value::from_iter(taints)}), "large")
    }

    #[test]
    fn the_gravest_sign_is_a_nodes_fate() {
        let early = "DeletionCandidateOfClusterAutoscaler";
        assert_eq!(node(json!({"unschedulable": true}), "large").fate, Fate::Going);
        assert_eq!(tainted(&["nvidia.com/gpu"]).fate, Fate::Staying);
        assert_eq!(tainted(&["nvidia.com/gpu", early]).fate, Fate::Unneeded);
        assert_eq!(tainted(&[early, "karpenter.sh/disrupted"]).fate, Fate::Going);
    }

    #[test]
    fn a_pod_fits_by_its_selector_its_affinity_and_its_tolerations() {
        let node = json!({
            "metadata": {"labels": {"pool": "a", "memory": "81920"}},
            "spec": {"taints": [
                {"key": "team", "value": "x", "effect": "NoSchedule"},
                {"key": "soft", "effect": "PreferNoSchedule"},
            ]},
            "status": {"allocatable": {"nvidia.com/gpu": "8"}},
        });
        let node = reduce(serde_json::from_value(node).unwrap(), 0);
        let fits = |mut spec: Value| {
            spec["containers"] = json!([]);
            spec.as_object_mut()
                .unwrap()
                .entry("tolerations")
                .or_insert(json!([{"operator": "Exists"}]));
            placement(&serde_json::from_value(spec).unwrap()).admits("n1", &node)
        };
        let needs = |terms: Value| {
            let required = json!({"nodeSelectorTerms": terms});
            json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}})
        };
        let test =
            |key, operator, value| json!([{"key": key, "operator": operator, "values": [value]}]);
        let term = |key, operator, value| json!({"matchExpressions": test(key, operator, value)});
        let tolerates = |toleration: Value| json!({"tolerations": [toleration]});
        for (spec, expected) in [
            (json!({"nodeSelector": {"pool": "a"}}), true),
            (json!({"nodeSelector": {"pool": "b"}}), false),
            (needs(json!([term("pool", "In", "b"), term("memory", "Gt", "40000")])), true),
            (needs(json!([term("memory", "Lt", "40000"), term("pool", "NotIn", "a")])), false),
            (needs(json!([term("zone", "NotIn", "a")])), true),
            (needs(json!([{"matchFields": test("metadata.name", "In", "n1")}])), true),
            (needs(json!([{"matchFields": test("metadata.name", "In", "n2")}])), false),
            (json!({"tolerations": []}), false),
            (tolerates(json!({"key": "team", "value": "x"})), true),
            (tolerates(json!({"key": "team", "value": "y"})), false),
            (tolerates(json!({"key": "team", "operator": "Exists", "effect": "NoExecute"})), false),
        ] {
            assert_eq!(fits(spec.clone()), expected, "{spec}");
        }
    }

    #[test]
    fn a_cordon_is_as_old_as_its_taint_says() {
        let taint = json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule",
                           "timeAdded": "1970-01-01T00:00:05Z"});
        assert_eq!(
            node(json!({"unschedulable": true, "taints": [taint]}), "large").fate_since,
            5000
        );
    }

    #[test]
    fn a_warning_leaves_a_node_in_its_pool_and_another_taint_or_type_does_not() {
        let plain = tainted(&[]);
        assert_eq!(plain.gpus, 8);
        assert_eq!(tainted(&["DeletionCandidateOfClusterAutoscaler"]).pool, plain.pool);
        assert_ne!(tainted(&["team"]).pool, plain.pool);
        assert_ne!(node(json!({}), "small").pool, plain.pool);
    }
}
