//! Which readings count towards a value.

use std::time::Duration;

use super::devices::Holding;
use crate::catalog::Metric;
use crate::selector::{Selector, Test};

#[derive(Clone, Debug)]
pub struct Scope {
    pub metric: Metric,
    pub window: Duration,
    /// Tests that a container's name must pass.
    pub container: Vec<Test>,
    /// The rest of the metric selector, for a metric that a page may have in several series.
    pub labels: Selector,
    pub now: i64,
}

impl Scope {
    /// Over all of a pod's containers. A window of zero takes the newest sample.
    pub fn new(metric: Metric, window: Duration, now: i64) -> Self {
        Self { metric, window, container: Vec::new(), labels: Selector::default(), now }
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
