//! What an HPA of KEDA's really scales on, where its ScaledObject reads from gpuscale.

use gpuscale_core::cluster::{GroupKind, Reference};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::cluster::{items, text};

pub struct Question {
    pub described: Reference,
    pub metric: String,
    pub selector: String,
}

/// The ScaledObject's name.
pub fn owner(hpa: &Value) -> Option<&str> {
    let owners = items(&hpa["metadata"]["ownerReferences"]);
    owners.iter().find(|it| it["kind"] == "ScaledObject").map(|it| text(&it["name"]))
}

/// KEDA names the metric of its first trigger `s0-…`.
pub fn question(hpa: &Value, metric: &str, scaled_objects: &[Value]) -> Option<Question> {
    let name = owner(hpa)?;
    let is_owner = |it: &&Value| {
        it["metadata"]["name"] == name
            && it["metadata"]["namespace"] == hpa["metadata"]["namespace"]
    };
    let position: usize = metric.strip_prefix('s')?.split('-').next()?.parse().ok()?;
    let trigger = &scaled_objects.iter().find(is_owner)?["spec"]["triggers"][position];
    let url = text(&trigger["metadata"]["url"]);
    let (host, rest) = url.split_once("/apis/custom.metrics.k8s.io/")?;
    if trigger["type"] != "metrics-api" || !host.contains("gpuscale") {
        return None;
    }
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    let parts = Vec::from_iter(path.split('/'));
    let [_version, "namespaces", namespace, ref about @ .., metric] = parts[..] else {
        return None;
    };
    let described = match *about {
        _ if hpa["metadata"]["namespace"] != namespace => return None,
        ["metrics"] => Reference::new("Namespace", namespace),
        [resource, name] => {
            let is_meant =
                |kind: &GroupKind| kind.resource().split('.').next() == resource.split('.').next();
            Reference::new(GroupKind::ALL.into_iter().find(is_meant)?.kind(), name)
        }
        _ => return None,
    };
    let selector = query.split('&').find_map(|pair| pair.strip_prefix("metricLabelSelector="));
    Some(Question {
        described,
        metric: decode(metric),
        selector: decode(selector.unwrap_or_default()),
    })
}
