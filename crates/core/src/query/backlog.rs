//! Tells a backlog from a rise (safety rule 2).
//!
//! While too few pods serve, the requests in flight grow without end, and an HPA on their total
//! runs to its maximum. But a request waits at its own pod, so no further replica shortens a queue.

use std::collections::BTreeSet;

use super::view::View;
use crate::catalog::field;
use crate::cluster::Pod;
use crate::sample::millis;
use crate::store::{Scope, Throughput};

/// Over the arrivals, for the queues to drain.
const HEADROOM: f64 = 1.1;
const FEWEST_COMPLETIONS: f64 = 10.0;

impl View<'_> {
    /// Whether these pods' queues are from a time when replicas were missing, and all replicas
    /// together can keep up. Engines that count no completions cannot show that.
    pub(super) fn is_only_backlog(&self, pods: &[&Pod], scope: &Scope, replicas: usize) -> bool {
        if ![field::IN_FLIGHT, field::WAITING].contains(scope.metric.preferred_field()) {
            return false;
        }
        let hung = self.hung(pods, scope);
        let works = |pod: &Pod| !hung.iter().any(|it| it.name == pod.name);
        let read: Vec<Throughput> = (pods.iter().filter(|pod| works(pod)))
            .filter_map(|pod| self.store.throughput(pod, self.now))
            .collect();
        let Some(pace) = pace_when_full(&read) else { return false };

        let last_ready = pods.iter().filter_map(|pod| pod.became_ready()).max();
        let window_start = self.now - millis(scope.window);
        let oldest_queue = read.iter().filter_map(|it| it.queue_began(window_start)).min();
        let is_old = oldest_queue.is_some_and(|since| Some(since) < last_ready);
        let lacks_replicas = read.len() < replicas;

        let serving = pods.iter().filter(|pod| pod.is_serving()).count();
        let lost = (serving - read.len()) + replaceable(pods);
        let arrivals: f64 = read.iter().map(|it| it.arrivals).sum();
        let keeps_up = replicas.saturating_sub(lost) as f64 * pace >= HEADROOM * arrivals;
        (lacks_replicas || is_old) && keeps_up
    }
}

/// The requests that one pod ends each second.
fn pace_when_full(pods: &[Throughput]) -> Option<f64> {
    let completions: f64 = pods.iter().map(|it| it.full_completions).sum();
    let seconds: f64 = pods.iter().map(|it| it.full_seconds).sum();
    (completions >= FEWEST_COMPLETIONS).then(|| completions / seconds)
}

/// The failed pods in whose place others would work. A template that no pod serves may be a bad
/// image.
fn replaceable(pods: &[&Pod]) -> usize {
    let serving = pods.iter().filter(|pod| pod.is_serving());
    let proven: BTreeSet<_> = serving.map(|pod| pod.template()).collect();
    pods.iter().filter(|pod| pod.has_failed() && proven.contains(&pod.template())).count()
}
