//! What an autoscaler says of itself, where every link seems to hold.

use gpuscale_api::autoscaler::{ConditionKind, ConditionReason, ConditionStatus};
use serde_json::Value;

use super::check::{Check, Link};
use super::findings::Findings;
use super::remedy::RESTART_ENGINE;
use crate::autoscaler::{Definition, Own};
use crate::cluster::{condition, text};

pub fn check(findings: &Findings<'_>) -> Vec<Check> {
    let found = match &findings.autoscaler.definition {
        Definition::Hpa(hpa) => [hpa_cannot_scale(findings, hpa), pods_refused(findings)],
        Definition::Own(own) => [no_readings(findings, own), replicas_lacking(findings, own)],
        Definition::Unreadable(_) => [None, None],
    };
    found.into_iter().flatten().collect()
}

fn hpa_cannot_scale(findings: &Findings<'_>, hpa: &Value) -> Option<Check> {
    // The link `value` has just asked for those metrics, and knows better.
    let is_about_a_value = |reason: &str| {
        ["FailedGetPodsMetric", "FailedGetObjectMetric", "FailedGetExternalMetric"]
            .contains(&reason)
    };
    let failing = (["AbleToScale", "ScalingActive"].iter())
        .map(|kind| condition(hpa, kind))
        .find(|it| it["status"] == "False" && !is_about_a_value(text(&it["reason"])))?;
    let autoscaler = findings.autoscaler;
    let message = format!("the HPA does not scale: {}", text(&failing["message"]));
    let fix = format!("kubectl describe -n {} {}", autoscaler.namespace, autoscaler.title());
    Some(Check::broken(Link::Controller, text(&failing["reason"]), message, fix))
}

fn pods_refused(findings: &Findings<'_>) -> Option<Check> {
    let failure = condition(&findings.target, "ReplicaFailure");
    (failure["status"] == "True").then(|| {
        let message = format!("some of its pods are not created: {}", text(&failure["message"]));
        Check::warning(Link::Pods, "PodsNotCreated", message, show_events(findings))
    })
}

fn no_readings(findings: &Findings<'_>, own: &Own) -> Option<Check> {
    let metrics = own.status.as_ref()?.condition(&ConditionKind::MetricsAvailable)?;
    (metrics.status == ConditionStatus::False).then(|| {
        let fix = format!("gpuscale top -n {}", findings.autoscaler.namespace);
        Check::broken(Link::Readings, &metrics.reason, &metrics.message, fix)
    })
}

fn replicas_lacking(findings: &Findings<'_>, own: &Own) -> Option<Check> {
    let replicas = own.status.as_ref()?.condition(&ConditionKind::ReplicasAvailable)?;
    let fix = match replicas.reason {
        ConditionReason::PodHung => RESTART_ENGINE.into(),
        ConditionReason::PodsUnseen => "Look in the server's log.".into(),
        ConditionReason::NotReplaced => {
            "Mend that, and then uncordon and cordon the node to have it \
                                         try again."
                .into()
        }
        _ => show_events(findings),
    };
    (replicas.status == ConditionStatus::False)
        .then(|| Check::warning(Link::Pods, &replicas.reason.to_string(), &replicas.message, fix))
}

fn show_events(findings: &Findings<'_>) -> String {
    format!("kubectl events -n {} --types=Warning", findings.autoscaler.namespace)
}
