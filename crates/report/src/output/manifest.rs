//! The GpuAutoscaler that was simulated.

use serde_json::{Value, json};

use crate::report::Item;
use crate::saving::{Basis, Saving};
use crate::settings::{Assumptions, duration_text};

/// Sleep takes a gateway, so it must save this part more of what ran.
const WORTH_A_GATEWAY: f64 = 0.05;
/// And it must not make more of the requests late than this.
const MOST_LATE_PERCENT: f64 = 5.0;

/// With one replica at all times, such a workload would cost more than it has.
pub fn has_been_at_zero(item: &Item) -> bool {
    item.hours_at_zero > item.figures.gpu_hours / f64::from(item.most_replicas) * WORTH_A_GATEWAY
}

pub fn should_sleep(item: &Item, saving: &Saving) -> bool {
    let saves = saving.scaled.gpu_hours - saving.with_sleep.gpu_hours;
    let is_in_time = saving.with_sleep.late_percent.is_none_or(|late| late <= MOST_LATE_PERCENT);
    has_been_at_zero(item) || (saves > saving.ran_gpu_hours * WORTH_A_GATEWAY && is_in_time)
}

pub fn autoscaler(item: &Item, assumptions: &Assumptions) -> Option<Value> {
    let saving = item.saving.as_ref()?;
    let mut spec = json!({
        "scaleTargetRef":
            {"apiVersion": item.api_version?, "kind": item.kind, "name": item.name},
        "minReplicas": 1,
        "maxReplicas": item.most_replicas,
    });
    match saving.basis {
        Basis::Requests | Basis::Idleness => {
            spec["objective"] = json!({"queueWait": duration_text(assumptions.queue_wait)});
        }
        Basis::Utilization => {
            let percent = assumptions.target_utilization;
            spec["target"] = json!({"metric": "gpu_utilization", "averageValue": percent});
        }
    }
    if should_sleep(item, saving) {
        spec["minReplicas"] = 0.into();
        let whole_seconds = std::time::Duration::from_secs(assumptions.idle_timeout.as_secs());
        spec["idleTimeout"] = duration_text(whole_seconds).into();
    }
    Some(json!({
        "apiVersion": "gpuscale.dev/v1alpha1",
        "kind": "GpuAutoscaler",
        "metadata": {"name": item.name, "namespace": item.namespace},
        "spec": spec,
    }))
}
