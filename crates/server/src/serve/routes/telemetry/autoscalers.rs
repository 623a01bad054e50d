//! The GpuAutoscalers' series.

use gpuscale_api::autoscaler::{Condition, ConditionStatus, GpuAutoscaler, Status};
use gpuscale_control::Rescale;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;

use super::page::{Page, plain};
use crate::autoscalers::Entry;
use crate::serve::statistics::Labels;

const AUTOSCALER_LIMIT: usize = 1000;
/// A tenant can write any number into a status.
const CONDITION_LIMIT: usize = 10;

pub fn add(page: &mut Page, entries: Vec<Entry>) {
    let scalings = Family::<Labels, Counter>::default();
    for entry in entries.iter().take(AUTOSCALER_LIMIT) {
        let labels = labels(&entry.object);
        // Each begins at 0, or Prometheus would not see its first rise.
        for reason in Rescale::REASONS {
            let count = entry.scalings.get(reason).copied().unwrap_or(0);
            scalings.get_or_create(&with(&labels, "reason", reason)).inc_by(count);
        }
        if let Some(objective) = &entry.object.spec.objective {
            let help = "The percentage of requests that must be in time";
            page.add("autoscaler_objective_percent", help, &labels, objective.percentile);
        }
        entry.object.status.iter().for_each(|status| add_status(page, &labels, status));
    }
    let help = "Changes of the replicas that this server has written";
    page.registry.register("gpuscale_autoscaler_scalings", help, scalings);
    page.add_omitted("autoscalers", entries.len().saturating_sub(AUTOSCALER_LIMIT));
}

fn labels(object: &GpuAutoscaler) -> Labels {
    let text = |name: &Option<String>| plain(name.as_deref().unwrap_or_default());
    vec![
        ("namespace", text(&object.metadata.namespace)),
        ("autoscaler", text(&object.metadata.name)),
        ("workload", plain(&object.spec.scale_target_ref.name)),
    ]
}

fn with(labels: &Labels, name: &'static str, value: impl ToString) -> Labels {
    [labels.as_slice(), &[(name, plain(&value.to_string()))]].concat()
}

fn add_status(page: &mut Page, labels: &Labels, status: &Status) {
    if let Some(replicas) = status.current_replicas {
        page.add("autoscaler_replicas", "The target's replicas", labels, replicas.into());
    }
    if let Some(decision) = &status.last_decision {
        let help = "The replicas of the last decision";
        page.add("autoscaler_desired_replicas", help, labels, decision.replicas.into());
    }
    let attainment = status.attainment.unwrap_or_default();
    for (window, percent) in [("1h", attainment.last_hour), ("1d", attainment.last_day)] {
        let Some(percent) = percent else { continue };
        let help = "The percentage of requests that were in time";
        page.add("autoscaler_attainment_percent", help, &with(labels, "window", window), percent);
    }
    for Condition { kind, status, reason, .. } in status.conditions.iter().take(CONDITION_LIMIT) {
        let holds = match status {
            ConditionStatus::True => 1.0,
            ConditionStatus::False => 0.0,
            _ => continue,
        };
        let labels = with(&with(labels, "condition", kind), "reason", reason);
        page.add(
            "autoscaler_condition",
            "1 where a condition is True, and 0 where False",
            &labels,
            holds,
        );
    }
}
