//! What a workload's pods need, so that none of its requests is lost to them.

use gpuscale_core::selector::{Labels, Selector};
use serde::Deserialize;
use serde_json::Value;

use crate::cluster::items;

pub const ADD_PRE_STOP: &str = "Give the pods as long as their longest answer takes:\n\
    terminationGracePeriodSeconds: 130\n\
    lifecycle: {preStop: {sleep: {seconds: 120}}}    # on the server's container";
pub const ADD_READINESS_PROBE: &str = "Give the server's container a check of its own health:\n\
    readinessProbe: {httpGet: {path: /health, port: PORT}}";

/// `pod` may be a template.
pub fn has_pre_stop(pod: &Value) -> bool {
    items(&pod["spec"]["containers"]).iter().any(|it| it["lifecycle"]["preStop"].is_object())
}

/// An engine may listen long before its model is loaded, so an open port does not show that.
pub fn checks_its_health(pod: &Value) -> bool {
    let containers = items(&pod["spec"]["containers"]).iter();
    let mut probes = containers.flat_map(|it| [&it["readinessProbe"], &it["startupProbe"]]);
    probes.any(|probe| probe.is_object() && probe["tcpSocket"].is_null())
}

/// What it lacks, each with its cure. A kind that has no template gets none.
pub fn advice(template: &Value) -> Vec<String> {
    let all = [
        (!has_pre_stop(template), "A rollout or an eviction cuts the pods' answers.", ADD_PRE_STOP),
        (!checks_its_health(template), "The pods are Ready while they load.", ADD_READINESS_PROBE),
    ];
    let lacks = all.into_iter().filter(|(applies, ..)| *applies && template.is_object());
    lacks.map(|(_, fault, fix)| format!("{fault} {fix}")).collect()
}

pub fn labels(pod: &Value) -> Labels {
    Labels::deserialize(&pod["metadata"]["labels"]).unwrap_or_default()
}

/// `pod` may be a template.
pub fn selects(service: &Value, pod: &Value) -> bool {
    let selector = Labels::deserialize(&service["spec"]["selector"]).unwrap_or_default();
    !selector.is_empty() && Selector::from(selector).matches(&labels(pod))
}
