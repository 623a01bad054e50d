//! What a gateway pod does beside its queue: it watches, redials and wakes.

use std::rc::Rc;

use gpuscale_gateway::pool::{Orders, Pool};
use gpuscale_gateway::time::Moment;

use super::api_server::{ApiServer, Objects};

#[derive(Default)]
pub struct Watches {
    seen: Option<Objects>,
}

impl Watches {
    pub fn has_listed(&self) -> bool {
        self.seen.is_some()
    }

    /// `answers` says whether a pod of this name can be reached now.
    pub fn show(
        &mut self,
        objects: Option<&Objects>,
        queue: &mut Pool,
        now: Moment,
        answers: impl Fn(&str) -> bool,
    ) {
        if let Some(new) = objects {
            let old = self.seen.replace(new.clone());
            if old.as_ref().is_none_or(|old| !Rc::ptr_eq(&old.autoscaler, &new.autoscaler)) {
                queue.set_orders(now, &Orders::of(&new.autoscaler));
            }
            for pod in old.iter().flat_map(|old| &old.pods) {
                if !new.pods.iter().any(|it| (&it.name, it.created) == (&pod.name, pod.created)) {
                    queue.remove_pod(now, &pod.name);
                }
            }
        }
        for pod in self.seen.iter().flat_map(|seen| &seen.pods) {
            let name = pod.name.as_str().into();
            let is_open = queue.open_pods().any(|open| *open == name);
            if !(is_open && pod.ready) {
                queue.set_pod(now, &name, pod.ready && answers(&pod.name));
            }
        }
        queue.tick(now);
    }
}

pub enum Waking {
    Nothing,
    Woken,
    Paused,
}

pub fn wake(api: &mut ApiServer, queue: &mut Pool, now: Moment) -> Waking {
    let may_have_none = queue.would_wake() || !queue.expects_pods();
    if !queue.is_starved() || !may_have_none || api.workload.replicas > 0 {
        return Waking::Nothing;
    }
    if !queue.would_wake() {
        queue.set_orders(now, &Orders::of(&api.autoscaler));
    }
    if !queue.would_wake() {
        return Waking::Paused;
    }
    queue.note_no_replicas();
    api.workload.replicas = 1;
    Waking::Woken
}
