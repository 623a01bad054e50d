//! What keeps cluster-autoscaler or Karpenter from emptying a node.

use gpuscale_core::selector::{Labels, Selector};
use serde::Deserialize;
use serde_json::Value;

use crate::autoscaler::selector;
use crate::cluster::{items, text};

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const SAFE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

pub struct Blocker {
    pub what: String,
    pub remedy: String,
}

pub fn of_node<'a>(
    node: &Value,
    pods: impl Iterator<Item = &'a Value>,
    exhausted_budgets: &[Value],
) -> Vec<Blocker> {
    let own = annotation_blocker(node, "the node", SCALE_DOWN_DISABLED, "true");
    let evicted = pods.filter(|pod| would_be_evicted(pod));
    own.into_iter().chain(evicted.filter_map(|pod| blocker(pod, exhausted_budgets))).collect()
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
    let of_volumes = |volumes: String| Blocker {
        what: format!("{who} has local storage ({volumes})"),
        remedy: format!(
            "If that is only a cache, tell cluster-autoscaler so with this annotation in the pod \
             template:\n{SAFE_VOLUMES}: {volumes}"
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
        .or(local_volumes(pod).map(of_volumes).or(ownerless).filter(|_| !is_safe))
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

/// All of them, with commas, unless all are declared safe.
fn local_volumes(pod: &Value) -> Option<String> {
    let safe = text(&pod["metadata"]["annotations"][SAFE_VOLUMES]);
    let is_local = |volume: &&Value| {
        let is_on_disk = volume["emptyDir"].is_object() && volume["emptyDir"]["medium"] != "Memory";
        is_on_disk || volume["hostPath"].is_object()
    };
    let local = items(&pod["spec"]["volumes"]).iter().filter(is_local);
    let names = Vec::from_iter(local.map(|volume| text(&volume["name"])));
    names.iter().any(|name| !safe.split(',').any(|it| it == *name)).then(|| names.join(","))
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
            (json!({}), cache(), true, Some("local storage (models)")),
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
