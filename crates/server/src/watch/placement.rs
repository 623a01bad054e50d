//! What a pod asks of its node.

use gpuscale_core::cluster::{Digest, NodeCondition, NodeTest, Placement, Toleration};
use k8s_openapi::api::core::v1::{
    self as core, NodeSelectorRequirement, NodeSelectorTerm, PodSpec,
};

/// The node selector becomes a part of each term of the affinity.
pub fn placement(spec: &PodSpec) -> Placement {
    let is = |(key, value): (&String, &String)| NodeCondition {
        key: Digest::of(key),
        test: NodeTest::In(vec![Digest::of(value)]),
    };
    let selector = Vec::from_iter(spec.node_selector.iter().flatten().map(is));
    let affinity = spec.affinity.as_ref().and_then(|it| it.node_affinity.as_ref());
    let required =
        affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_ref());
    let with_selector = |term: &NodeSelectorTerm| {
        let requirements = term.match_expressions.iter().chain(&term.match_fields).flatten();
        requirements.map(condition).chain(selector.iter().cloned()).collect()
    };
    Placement {
        terms: match required {
            Some(required) => required.node_selector_terms.iter().map(with_selector).collect(),
            None => vec![selector],
        },
        tolerations: spec.tolerations.iter().flatten().map(toleration).collect(),
    }
}

fn condition(
    NodeSelectorRequirement { key, operator, values }: &NodeSelectorRequirement,
) -> NodeCondition {
    let digests = || values.iter().flatten().map(Digest::of).collect();
    let number = values.iter().flatten().find_map(|value| value.parse().ok());
    let test = match (operator.as_str(), number) {
        ("In", _) => NodeTest::In(digests()),
        ("NotIn", _) => NodeTest::NotIn(digests()),
        ("Exists", _) => NodeTest::Exists,
        ("DoesNotExist", _) => NodeTest::DoesNotExist,
        ("Gt", Some(bound)) => NodeTest::Over(bound),
        ("Lt", Some(bound)) => NodeTest::Under(bound),
        _ => NodeTest::In(Vec::new()),
    };
    NodeCondition { key: Digest::of(key), test }
}

fn toleration(
    core::Toleration { key, operator, value, effect, .. }: &core::Toleration,
) -> Toleration {
    let stated = |text: &Option<String>| text.as_ref().filter(|it| !it.is_empty()).map(Digest::of);
    let takes_any_value = operator.as_deref() == Some("Exists");
    Toleration {
        key: stated(key),
        value: (!takes_any_value).then(|| Digest::of(value.as_deref().unwrap_or_default())),
        effect: stated(effect),
    }
}
