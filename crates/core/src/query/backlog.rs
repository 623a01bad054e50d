//! Tells a backlog from a rise (safety rule 2).
//!
//! While too few pods serve, the requests in flight grow without end, and an HPA on their total
//! runs to its maximum. But a request waits at its own pod, so no further replica shortens a queue.

use std::collections::BTreeSet;

use super::question::Resolved;
use super::view::View;
use crate::catalog::{Metric, field};
use crate::cluster::Pod;
use crate::sample::millis;
use crate::store::{Scope, Throughput};

/// Over the arrivals, for the queues to drain.
const HEADROOM: f64 = 1.1;
const FEWEST_COMPLETIONS: f64 = 10.0;
/// With less of a total waiting, it is the requests that run that ask for more.
const LEAST_WAITING: f64 = 0.15;
/// A pod is not counted on once it has taken this many times the others' start, and a minute.
const OVERDUE_STARTS: i64 = 3;
const SHORTEST_OVERDUE_MS: i64 = 60_000;

impl View<'_> {
    /// Whether these pods' queues are from a time when replicas were missing, and all replicas
    /// together can keep up. Engines that count no completions cannot show that.
    pub(super) fn is_only_backlog(
        &self,
        pods: &[&Pod],
        resolved: &Resolved,
        replicas: usize,
    ) -> bool {
        if !self.is_much_waiting(pods, resolved) {
            return false;
        }
        let hung = self.hung(pods, &resolved.scope);
        let works = |pod: &Pod| pod.ready && !hung.iter().any(|it| it.name == pod.name);
        let throughput = |pod: &&Pod| self.store.throughput(pod, self.now);
        let working = Vec::from_iter(pods.iter().filter(|pod| works(pod)).filter_map(throughput));
        let Some(pace) = pace_when_full(&working) else { return false };

        let serving = pods.iter().filter(|pod| pod.is_serving()).count();
        let supply = replicas.saturating_sub(serving - working.len() + self.replaceable(pods));
        let arrivals: f64 = working.iter().map(|it| it.arrivals).sum();
        let keeps_up = supply as f64 * pace >= HEADROOM * arrivals;

        let last_ready = pods.iter().filter_map(|pod| pod.became_ready()).max();
        let window_start = self.now - millis(resolved.scope.window);
        let oldest_queue = working.iter().filter_map(|it| it.queue_began(window_start)).min();
        let is_old = oldest_queue.is_some_and(|since| Some(since) < last_ready);
        keeps_up && (working.len() < supply || is_old)
    }

    fn is_much_waiting(&self, pods: &[&Pod], Resolved { scope, mix, .. }: &Resolved) -> bool {
        if !scope.metric.is(&field::IN_FLIGHT) && !scope.metric.is(&field::WAITING) {
            return false;
        }
        let total = |scope: &Scope| self.total(pods, scope, *mix).map(|it| it.sample.value).ok();
        let of_waiting = Scope { metric: Metric::waiting(), ..scope.clone() };
        total(&of_waiting).zip(total(scope)).is_some_and(|(part, all)| part >= LEAST_WAITING * all)
    }

    /// The pods that will not come, and in whose place others would. A template that no pod serves
    /// may be a bad image, and where one pod finds no GPU the next finds none either.
    fn replaceable(&self, pods: &[&Pod]) -> usize {
        let (serving, others): (Vec<&Pod>, Vec<&Pod>) =
            pods.iter().partition(|pod| pod.is_serving());
        let proven: BTreeSet<_> = serving.iter().map(|pod| pod.template()).collect();
        let start = serving.iter().filter_map(|pod| Some(pod.became_ready()? - pod.created)).min();
        let patience = start.map(|start| (OVERDUE_STARTS * start).max(SHORTEST_OVERDUE_MS));
        let is_overdue = |pod: &Pod| {
            !pod.lacks_gpus && patience.is_some_and(|it| self.now - pod.first_sample_time() > it)
        };
        let will_not_come = others.iter().filter(|pod| pod.has_failed() || is_overdue(pod));
        will_not_come.filter(|pod| proven.contains(&pod.template())).count()
    }
}

/// The requests that one pod ends each second.
fn pace_when_full(pods: &[Throughput]) -> Option<f64> {
    let completions: f64 = pods.iter().map(|it| it.full_completions).sum();
    let seconds: f64 = pods.iter().map(|it| it.full_seconds).sum();
    (completions >= FEWEST_COMPLETIONS).then(|| completions / seconds)
}
