//! The series of gpuscale's own server, for the times when no GPU's series speaks for a namespace.
//!
//! One that does has more detail. The two are not mixed within a namespace, since they may call one
//! workload by two names.

use std::collections::BTreeMap;

use super::minute::{Minute, Shares};
use super::owners::Workload;
use crate::history::{Kind, Period, Series, Tally, mean};

const HELD_SECONDS: &str = "gpuscale_workload_gpu_seconds_total";
const IDLE_SECONDS: &str = "gpuscale_workload_idle_gpu_seconds_total";
/// For a server that has no counters yet. They count a slice or a share as a whole GPU.
const HELD: &str = "gpuscale_workload_gpus";
const IDLE: &str = "gpuscale_workload_idle_gpus";
const SERVING: &str = "gpuscale_workload_serving_pods";
const PERCENT: &str = "gpuscale_workload_gpu_utilization_percent";
pub const NAMES: [&str; 6] = [HELD_SECONDS, IDLE_SECONDS, HELD, IDLE, SERVING, PERCENT];

/// Those series do not say which GPUs they are of, so one `price` must do for all.
pub fn fill_in(period: Period, all: &[Series], price: Option<f64>, shares: &mut Shares) {
    let mut is_covered: BTreeMap<String, Vec<bool>> = BTreeMap::new();
    for (workload, minutes) in &shares.workloads {
        let own = (is_covered.entry(workload.namespace.clone()))
            .or_insert_with(|| vec![false; minutes.len()]);
        own.iter_mut().zip(minutes).for_each(|(own, minute)| *own |= minute.held > 0.0);
    }
    let mut workloads: BTreeMap<Workload, Vec<&Series>> = BTreeMap::new();
    for series in all.iter().filter(|it| it.label("__name__").is_some_and(|it| NAMES.contains(&it)))
    {
        if let Some(workload) = workload_of(series) {
            workloads.entry(workload).or_default().push(series);
        }
    }
    for (workload, series) in workloads {
        let is_covered = is_covered.get(&workload.namespace);
        for (at, minute) in minutes(period, &series).into_iter().enumerate() {
            if minute.held > 0.0 && !is_covered.is_some_and(|it| it[at]) {
                let price = price.unwrap_or(f64::NAN) as f32;
                shares.of(&workload)[at] =
                    Minute { cost: minute.held * price, idle_cost: minute.idle * price, ..minute };
                shares.is_seen[at] = true;
                // An exporter that names no pods has counted them already.
                let counted = minute.held.min(shares.perhaps_held[at]);
                shares.perhaps_held[at] -= counted;
                shares.unheld_cost[at] *= 1.0 - counted / shares.unheld[at].max(f32::MIN_POSITIVE);
                for unheld in [&mut shares.unheld[at], &mut shares.unheld_in_use[at]] {
                    *unheld = (*unheld - counted).max(0.0);
                }
            }
        }
    }
}

fn workload_of(series: &Series) -> Option<Workload> {
    let label = |name: &str| series.label(&format!("exported_{name}")).or(series.label(name));
    Some(Workload::new(label("namespace")?, label("kind")?, label("workload")?))
}

fn minutes(period: Period, series: &[&Series]) -> Vec<Minute> {
    // Each replica of the server has them all.
    let tallies = |name: &str, kind: Kind| {
        let copies = series.iter().filter(|it| it.label("__name__") == Some(name));
        mean(&Vec::from_iter(copies.map(|it| it.tallies(period, kind))), period.minutes())
    };
    let [held_seconds, idle_seconds] =
        [HELD_SECONDS, IDLE_SECONDS].map(|it| tallies(it, Kind::Counter));
    let [held, idle, serving, percent] =
        [HELD, IDLE, SERVING, PERCENT].map(|it| tallies(it, Kind::Gauge));
    let in_minute = |tally: Tally| (tally.amount / 60.0) as f32;
    let minute = |at: usize| {
        let (held, idle) = match held_seconds[at].seconds > 0.0 {
            true => (in_minute(held_seconds[at]), idle_seconds[at]),
            false => (in_minute(held[at]), idle[at]),
        };
        let pods = in_minute(serving[at]);
        let Tally { amount, seconds, .. } = percent[at];
        if seconds == 0.0 {
            // What is idle has been read, at nearly 0.
            let idle = in_minute(idle).min(held);
            return Minute { pods, held, read: idle, idle, ..Minute::default() };
        }
        let used = held * (amount / seconds / 100.0).min(1.0) as f32;
        Minute {
            pods,
            held,
            read: held,
            measured: held,
            idle: in_minute(idle).min(held),
            used,
            load: used,
            ..Minute::default()
        }
    };
    (0..period.minutes()).map(minute).collect()
}
