//! How a GpuAutoscaler's objective has fared, and its last scalings.

use gpuscale_api::autoscaler::{ConditionReason, Scaling};

use super::check::{Check, Link};
use super::findings::Findings;
use crate::autoscaler::{Definition, Own};

const SCALINGS_SHOWN: usize = 3;
const APPLY_CRD: &str = "kubectl apply -f charts/gpuscale/crds";

pub fn check(findings: &Findings<'_>) -> Vec<Check> {
    let Definition::Own(own) = &findings.autoscaler.definition else { return Vec::new() };
    let Some(status) = &own.status else { return Vec::new() };
    // The API server drops the fields that its CRD lacks.
    if status.last_decision.is_some() && status.learned_from.is_none() {
        let message = "its status has no history or attainment, since the CRD or the server is of \
                       an earlier release; helm upgrade does not upgrade a CRD";
        return vec![Check::warning(Link::History, "OldCrd", message, APPLY_CRD)];
    }
    let latest = &status.history[status.history.len().saturating_sub(SCALINGS_SHOWN)..];
    objective(findings, own).into_iter().chain(latest.iter().map(scaling)).collect()
}

fn objective(findings: &Findings<'_>, own: &Own) -> Option<Check> {
    let percentile = own.spec.objective.as_ref()?.percentile;
    let attainment = own.status.as_ref()?.attainment.unwrap_or_default();
    let figures = match (attainment.last_hour, attainment.last_day) {
        (Some(hour), Some(day)) => {
            format!("{hour:.2}% in time over the last hour, and {day:.2}% over the last day")
        }
        (None, Some(day)) => format!("{day:.2}% in time over the last day"),
        _ => "no request has been judged".into(),
    };
    let Some(miss) = own.miss() else {
        return Some(Check::ok(Link::Objective, format!("{figures}, at a goal of {percentile}%")));
    };
    let edit = findings.autoscaler.edit_command();
    let fix = match miss.reason {
        ConditionReason::AtMaxReplicas => format!("Raise maxReplicas:\n{edit}"),
        ConditionReason::BatchLate => format!("Raise maxReplicas, or batchWait:\n{edit}"),
        ConditionReason::Surge | ConditionReason::Bursts => {
            format!(
                "If it recurs, add a schedule, raise minReplicas, or shorten the pods' start:\n{edit}"
            )
        }
        ConditionReason::PendingForGpus | ConditionReason::ReplicasMissing => {
            "See the warning about its pods.".into()
        }
        _ => edit,
    };
    let message = format!("{} ({figures})", miss.message);
    Some(Check::warning(Link::Objective, "ObjectiveMissed", message, fix))
}

fn scaling(Scaling { time, from, reason, .. }: &Scaling) -> Check {
    Check::ok(Link::History, format!("{time} from {from}, {reason}"))
}
