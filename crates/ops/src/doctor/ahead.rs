//! What a GpuAutoscaler orders pods ahead for: its schedules, and the bursts that it expects.

use gpuscale_api::autoscaler::{ConditionKind, ConditionStatus};

use super::check::{Check, Link};
use super::findings::Findings;
use crate::autoscaler::Definition;

pub fn check(findings: &Findings<'_>) -> Vec<Check> {
    let Definition::Own(own) = &findings.autoscaler.definition else { return Vec::new() };
    let Some(status) = &own.status else { return Vec::new() };
    let schedules = status.condition(&ConditionKind::SchedulesValid).map(|valid| {
        if valid.status == ConditionStatus::True {
            return Check::ok(Link::Schedules, "all are valid");
        }
        let fix = findings.autoscaler.edit_command();
        Check::warning(Link::Schedules, &valid.reason.to_string(), &valid.message, fix)
    });
    let expected = status.bursts.iter().flat_map(|bursts| &bursts.expected);
    schedules.into_iter().chain(expected.map(|text| Check::ok(Link::Bursts, text))).collect()
}
