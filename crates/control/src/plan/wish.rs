//! The replicas that one step wants, and what it sees.

use gpuscale_api::autoscaler::Spec;
use gpuscale_fleet::Sight;

use crate::input::{Now, Snapshot};
use crate::observe::Observed;
use crate::spec::drain_timeout;

pub struct Wish<'a> {
    pub now: Now,
    pub to: u32,
    pub spec: &'a Spec,
    pub target: &'a Snapshot,
    pub pods: &'a [Observed<'a>],
    /// Where these replicas end a surge: the pods that it is for.
    pub replaced: Option<&'a [String]>,
    pub may_set_costs: bool,
    /// In seconds, if it has been learned.
    pub new_node_start: Option<f64>,
}

impl Wish<'_> {
    pub(super) fn replaces(&self, pod: &Observed<'_>) -> bool {
        self.replaced.is_some_and(|pods| pods.contains(&pod.object.name))
    }

    pub(super) fn gives_up(&self, pod: &Observed<'_>) -> bool {
        self.target.trade.gift.as_ref().is_some_and(|gift| gift.pods.contains(&pod.object.name))
    }

    pub(super) fn sees_all_pods(&self) -> bool {
        self.target.replicas.sight == Sight::Whole
    }

    pub(super) fn timeout(&self) -> f64 {
        drain_timeout(self.spec).as_secs_f64()
    }
}
