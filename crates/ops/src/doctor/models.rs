//! The names by which a shared gateway finds a workload.

use gpuscale_api::autoscaler::{ConditionKind, ConditionStatus};

use super::check::{Check, Link};
use crate::autoscaler::{Autoscaler, Own};

pub fn check(autoscaler: &Autoscaler, own: &Own) -> Option<Check> {
    let routed = own.status.as_ref()?.condition(&ConditionKind::ModelsRouted)?;
    (routed.status == ConditionStatus::False).then(|| {
        Check::broken(Link::Gateway, &routed.reason, &routed.message, autoscaler.edit_command())
    })
}

/// The end of a sentence about its gateway.
pub fn describe(own: &Own) -> String {
    let Some(gateway) = &own.spec.gateway else { return String::new() };
    let stated = Some(&gateway.models).filter(|names| !names.is_empty());
    match stated.or(own.status.as_ref().and_then(|status| status.models.as_ref())) {
        Some(names) => format!(", which finds it as {}", names.join(", ")),
        None => ", which has yet to learn its models".into(),
    }
}
