//! Which readings count towards a value.

use std::time::Duration;

use super::devices::Holding;
use crate::catalog::Metric;
use crate::cluster::Pod;
use crate::selector::{Selector, Test};

#[derive(Clone, Debug)]
pub struct Scope {
    pub metric: Metric,
    pub window: Duration,
    /// Tests that a container's name must pass.
    pub container: Vec<Test>,
    /// The rest of the metric selector, for a metric that a page may have in several series.
    pub labels: Selector,
    /// Whether a leader's GPUs include its workers'.
    pub covers_workers: bool,
    pub now: i64,
}

impl Scope {
    /// Over all of a pod's containers. A window of zero takes the newest sample.
    pub fn new(metric: Metric, window: Duration, now: i64) -> Self {
        Self {
            metric,
            window,
            container: Vec::new(),
            labels: Selector::default(),
            covers_workers: true,
            now,
        }
    }

    pub(super) fn workers<'a>(&self, pod: &'a Pod) -> impl Iterator<Item = &'a Pod> + use<'a> {
        let workers = if self.covers_workers { &*pod.workers } else { &[] };
        workers.iter().map(AsRef::as_ref)
    }

    /// Of a ratio.
    pub(super) fn of_divisor(&self) -> Option<Self> {
        let metric = self.metric.divisor()?.clone();
        Some(Self { metric, ..self.clone() })
    }

    pub(super) fn admits(&self, container: &str) -> bool {
        self.container.iter().all(|test| test.passes(Some(container)))
    }

    pub(super) fn admits_holding(&self, holding: &Holding) -> bool {
        holding.identity.owner.as_ref().is_none_or(|owner| self.admits(&owner.container))
    }
}
