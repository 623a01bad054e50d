//! How a pod wants to be kept apart from its like.

use gpuscale_core::cluster::{Digest, Spread};
use k8s_openapi::api::core::v1::PodSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};

use super::metadata::selector;

/// Of one pod.
const LIMIT: usize = 8;

/// Wishes count as much as requirements. A rule that does not select the pod itself is about others.
pub fn spreads(metadata: &ObjectMeta, spec: &PodSpec) -> Box<[Spread]> {
    let no_labels = Default::default();
    let is_selected = |by: &Option<LabelSelector>| {
        let labels = metadata.labels.as_ref().unwrap_or(&no_labels);
        by.clone().and_then(selector).is_some_and(|selector| selector.matches(labels))
    };
    let constraints = (spec.topology_spread_constraints.iter().flatten())
        .filter(|it| is_selected(&it.label_selector))
        .map(|it| (&it.topology_key, it.max_skew.max(1).unsigned_abs()));

    let against = spec.affinity.iter().filter_map(|it| it.pod_anti_affinity.as_ref());
    let terms = against.flat_map(|it| {
        let required = it.required_during_scheduling_ignored_during_execution.iter().flatten();
        let preferred = it.preferred_during_scheduling_ignored_during_execution.iter().flatten();
        required.chain(preferred.map(|weighted| &weighted.pod_affinity_term))
    });
    let terms = terms.filter(|it| is_selected(&it.label_selector)).map(|it| (&it.topology_key, 1));

    let spread = |(key, max_skew)| Spread { key: Digest::of(key), max_skew };
    constraints.chain(terms).take(LIMIT).map(spread).collect()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_rules_that_select_the_pod_itself_spread_it() {
        let about = |app: &str, key: &str| {
            json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key,
                   "maxSkew": 2, "whenUnsatisfiable": "ScheduleAnyway"})
        };
        let object = json!({
            "metadata": {"labels": {"app": "chat"}},
            "spec": {
                "containers": [],
                "topologySpreadConstraints": [about("chat", "zone"), about("other", "rack")],
                "affinity": {"podAntiAffinity": {
                    "requiredDuringSchedulingIgnoredDuringExecution": [about("other", "row")],
                    "preferredDuringSchedulingIgnoredDuringExecution":
                        [{"weight": 1, "podAffinityTerm": about("chat", "host")}],
                }},
            },
        });
        let pod: Pod = serde_json::from_value(object).unwrap();
        let expected = [("zone", 2), ("host", 1)]
            .map(|(key, max_skew)| Spread { key: Digest::of(key), max_skew });
        assert_eq!(*spreads(&pod.metadata, &pod.spec.unwrap()), expected);
    }
}
