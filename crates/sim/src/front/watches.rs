//! What one gateway pod has seen of the objects.

use std::rc::Rc;

use gpuscale_gateway::pool::{Orders, Pool};
use gpuscale_gateway::request::PodName;
use gpuscale_gateway::time::Moment;

use crate::engine::SECOND;
use crate::kubernetes::{Kubernetes, Objects};

const READING_PERIOD: u64 = 2 * SECOND;

#[derive(Default)]
pub(super) struct Watches {
    seen: Option<Rc<Objects>>,
    /// Whether it can read and write the target's scale.
    pub reach_api: bool,
    last_reading: u64,
}

impl Watches {
    pub fn have_listed(&self) -> bool {
        self.seen.is_some()
    }

    /// Says whether it reads the target's scale now, in nanoseconds.
    pub fn reads_replicas(&mut self, pool: &Pool, now: u64) -> bool {
        let is_due = now >= self.last_reading + READING_PERIOD && pool.awaits_replicas();
        let reads = self.reach_api && (is_due || pool.needs_replicas());
        self.last_reading = if reads { now } else { self.last_reading };
        reads
    }

    pub fn show(&mut self, new: &Rc<Objects>, pool: &mut Pool, now: Moment) {
        if self.seen.as_ref().is_some_and(|old| Rc::ptr_eq(old, new)) {
            return;
        }
        let old = self.seen.replace(new.clone());
        if old.as_ref().is_none_or(|old| !Rc::ptr_eq(&old.autoscaler, &new.autoscaler)) {
            pool.set_orders(now, &Orders::of(&new.autoscaler));
        }
        let old_pods = old.as_ref().map_or([].as_slice(), |old| &old.pods);
        for pod in old_pods {
            if !new.pods.iter().any(|it| it.uid_start == pod.uid_start && it.name == pod.name) {
                pool.remove_pod(now, &pod.name);
            }
        }
        for pod in &new.pods {
            if !old_pods.iter().any(|old| std::sync::Arc::ptr_eq(old, pod)) {
                pool.set_pod(now, &pod.name.as_str().into(), pod.ready);
            }
        }
    }

    /// A Ready pod that took no connection is tried until it does.
    pub fn redial(&self, objects: &Kubernetes, pool: &mut Pool, now: Moment) {
        for pod in self.seen.iter().flat_map(|seen| &seen.pods) {
            let listens = || objects.pods().any(|it| it.object.name == pod.name && it.listens());
            if pod.ready && !pool.is_open(&pod.name) && listens() {
                pool.set_pod(now, &PodName::from(pod.name.as_str()), true);
            }
        }
    }
}
