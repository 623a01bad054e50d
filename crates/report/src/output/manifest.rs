//! The GpuAutoscaler that was simulated.

use serde_json::{Value, json};

use crate::report::{Item, api_version};
use crate::saving::{Basis, Saving};
use crate::settings::{Assumptions, duration_text};

/// Sleep takes a gateway, so it must save this part more of what ran.
const WORTH_A_GATEWAY: f64 = 0.05;

pub fn is_sleep_worth_it(saving: &Saving) -> bool {
    saving.scaled.gpu_hours - saving.with_sleep.gpu_hours > saving.ran_gpu_hours * WORTH_A_GATEWAY
}

pub fn autoscaler(item: &Item, assumptions: &Assumptions) -> Option<Value> {
    let saving = item.saving.as_ref()?;
    let mut spec = json!({
        "scaleTargetRef":
            {"apiVersion": api_version(&item.kind)?, "kind": item.kind, "name": item.name},
        "minReplicas": 1,
        "maxReplicas": item.most_replicas.max(1),
    });
    match saving.basis {
        Basis::Requests => {
            spec["objective"] = json!({"queueWait": duration_text(assumptions.queue_wait)});
        }
        Basis::Utilization => {
            let percent = assumptions.target_utilization;
            spec["target"] = json!({"metric": "gpu_utilization", "averageValue": percent});
        }
    }
    if is_sleep_worth_it(saving) {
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
