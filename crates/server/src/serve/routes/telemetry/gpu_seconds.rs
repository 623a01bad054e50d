//! The counters that `report` reads.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;

use super::page::{Page, WORKLOAD_LIMIT, workload_labels};
use crate::meter::Meter;
use crate::serve::statistics::Labels;

type Seconds = Family<Labels, Counter<f64, AtomicU64>>;

pub fn add(page: &mut Page, meter: &Meter) {
    let mut counts = meter.counts();
    counts.sort_by(|(_, a), (_, b)| b.gpus.total_cmp(&a.gpus));
    let held = Seconds::default();
    let idle = Seconds::default();
    for ((namespace, workload), count) in counts.iter().take(WORKLOAD_LIMIT) {
        let labels = workload_labels(namespace, &workload.kind, &workload.name);
        held.get_or_create(&labels).inc_by(count.held_seconds);
        idle.get_or_create(&labels).inc_by(count.idle_seconds);
    }
    let help = "GPU-seconds that the pods have held, with a slice or a share as its part";
    page.registry.register("gpuscale_workload_gpu_seconds", help, held);
    let help = "Those of pods under 1% for a minute";
    page.registry.register("gpuscale_workload_idle_gpu_seconds", help, idle);
}
