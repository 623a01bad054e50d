//! Knative's autoscaler on concurrency, with its default windows and rates.

use std::collections::VecDeque;

use super::Scaler;
use crate::kubernetes::Pod;
use crate::world::World;

const TICK: u64 = 2000;
/// In seconds.
const STABLE_WINDOW: usize = 60;
const PANIC_WINDOW: usize = 6;
const PANIC_THRESHOLD: f64 = 2.0;

pub struct Knative {
    target: f64,
    /// The requests in flight in each second, newest first.
    samples: VecDeque<u32>,
    /// When the load was last over the threshold, and the highest count since the panic began.
    panic: Option<(u64, f64)>,
}

impl Knative {
    pub fn new(target: f64) -> Self {
        Self { target, samples: VecDeque::new(), panic: None }
    }

    fn pods_for(&self, window: usize) -> f64 {
        let total: f64 = self.samples.iter().take(window).map(|count| f64::from(*count)).sum();
        (total / window.min(self.samples.len()) as f64 / self.target).ceil()
    }

    fn replicas(&mut self, now: u64, pods: &[Pod]) -> u32 {
        self.samples.push_front(pods.iter().map(Pod::in_flight).sum());
        self.samples.truncate(STABLE_WINDOW);
        if !now.is_multiple_of(TICK) || self.samples.len() < STABLE_WINDOW / 2 {
            return pods.len() as u32;
        }
        let ready = pods.iter().filter(|pod| pod.is_ready()).count() as f64;
        // It never more than halves the Ready pods.
        let (stable, sudden) =
            (self.pods_for(STABLE_WINDOW).max((ready / 2.0).floor()), self.pods_for(PANIC_WINDOW));
        if sudden >= PANIC_THRESHOLD * ready {
            self.panic = Some((now, self.panic.map_or(0.0, |(_, highest)| highest)));
        }
        self.panic.take_if(|(since, _)| now - *since > STABLE_WINDOW as u64 * 1000);
        // In a panic it only scales up.
        self.panic.as_mut().map_or(stable, |(_, highest)| {
            *highest = highest.max(stable).max(sudden);
            *highest
        }) as u32
    }
}

impl Scaler for Knative {
    fn act(&mut self, world: &mut World) {
        let replicas = self.replicas(world.now, &world.kubernetes.workload.pods);
        world.scale(world.kubernetes.within_bounds(replicas), "");
    }
}
