//! Counts the GPU-seconds that each workload holds, and those that are idle.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gpuscale_core::cluster::Reference;
use gpuscale_core::query::Usage;
use parking_lot::Mutex;

/// Nothing is known of a longer time between two looks.
const LONGEST_STEP: Duration = Duration::from_secs(30);
/// A workload's last seconds must still be scraped after its pods have gone.
const KEPT_FOR: Duration = Duration::from_secs(600);

/// With its namespace.
pub type Workload = (String, Reference);

#[derive(Default)]
pub struct Meter(Mutex<BTreeMap<Workload, Count>>);

#[derive(Clone, Copy)]
pub struct Count {
    pub held_seconds: f64,
    pub idle_seconds: f64,
    /// At the last look that found it.
    pub gpus: f64,
    last_found: Instant,
}

impl Meter {
    pub fn counts(&self) -> Vec<(Workload, Count)> {
        self.0.lock().iter().map(|(workload, count)| (workload.clone(), *count)).collect()
    }

    pub fn add(&self, found: Vec<(Workload, Usage)>, step: Duration, now: Instant) {
        let seconds = step.min(LONGEST_STEP).as_secs_f64();
        let mut counts = self.0.lock();
        for (workload, Usage { held, idle }) in found {
            let new = Count { held_seconds: 0.0, idle_seconds: 0.0, gpus: held, last_found: now };
            let count = counts.entry(workload).or_insert(new);
            count.held_seconds += held * seconds;
            count.idle_seconds += idle * seconds;
            count.gpus = held;
            count.last_found = now;
        }
        counts.retain(|_, count| now - count.last_found < KEPT_FOR);
    }
}
