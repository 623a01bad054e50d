//! Which pods may be given requests, and whether the workload may be woken.

use std::collections::BTreeMap;

use gpuscale_api::autoscaler::GpuAutoscaler;

use crate::outcome::Deadlines;
use crate::request::PodName;
use crate::time::{Moment, SECOND};

/// The controller writes the status at least every 30 s. After this long it is gone, and a pod that
/// it was draining will not be removed.
const ORDERS_LAST: Moment = 75 * SECOND;

/// What a GpuAutoscaler says to its gateway.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Orders {
    pub limit: Option<u32>,
    /// `None` with no objective.
    pub deadlines: Option<Deadlines>,
    pub draining: Vec<String>,
    /// The target's, as the controller has last seen or written them.
    pub replicas: Option<usize>,
    /// It differs from one sleep to the next.
    pub asleep_since: Option<String>,
}

impl Orders {
    pub fn of(autoscaler: &GpuAutoscaler) -> Self {
        let status = autoscaler.status.as_ref();
        Self {
            limit: autoscaler.pod_limit(),
            deadlines: Deadlines::of(autoscaler),
            draining: status.and_then(|it| it.draining.clone()).unwrap_or_default(),
            replicas: status.and_then(|it| it.current_replicas?.try_into().ok()),
            asleep_since: status.and_then(|it| it.asleep_since.clone()),
        }
    }
}

#[derive(Default)]
pub struct Roster {
    /// The pods that are not terminating, and whether each answers.
    pods: BTreeMap<PodName, bool>,
    /// By the names in the orders.
    drains: BTreeMap<PodName, Drain>,
    ordered_at: Moment,
    /// Whether the replicas have been lowered, so that the draining pods go even with no controller.
    is_written: bool,
    asleep_since: Option<String>,
    sleep: Sleep,
}

#[derive(Clone, Copy, PartialEq)]
enum Drain {
    InForce,
    /// The pod has gone. A StatefulSet's next one has the same name, and is not meant.
    Done,
    Overruled,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Sleep {
    /// With the server down, the mark outlasts the sleep. A 0 after that is a user's.
    #[default]
    Over,
    Announced,
    Begun,
}

impl Roster {
    pub fn set_pod(&mut self, pod: &PodName, answers: bool) {
        let is_new = self.pods.insert(pod.clone(), answers).is_none();
        if is_new && self.sleep == Sleep::Begun {
            self.sleep = Sleep::Over;
        }
    }

    pub fn remove_pod(&mut self, pod: &str) {
        if self.pods.remove(pod).is_none() {
            return;
        }
        if let Some(drain) = self.drains.get_mut(pod) {
            *drain = Drain::Done;
        }
        if self.pods.is_empty() {
            self.note_no_replicas();
        }
    }

    pub fn note_no_replicas(&mut self) {
        if self.sleep == Sleep::Announced {
            self.sleep = Sleep::Begun;
        }
    }

    pub fn set_orders(&mut self, now: Moment, orders: &Orders) {
        self.ordered_at = now;
        self.is_written = orders.replicas.is_some_and(|replicas| replicas < self.pods.len());
        if self.asleep_since != orders.asleep_since {
            self.asleep_since.clone_from(&orders.asleep_since);
            self.sleep = if self.asleep_since.is_some() { Sleep::Announced } else { Sleep::Over };
            self.drains.retain(|_, drain| *drain != Drain::Overruled);
        }
        let drain = |name: &String| {
            (name.as_str().into(), *self.drains.get(name.as_str()).unwrap_or(&Drain::InForce))
        };
        self.drains = orders.draining.iter().map(drain).collect();
    }

    /// Opens the draining pods that answer, until they are named anew.
    pub fn overrule_drains(&mut self) {
        for (pod, drain) in &mut self.drains {
            if *drain == Drain::InForce && self.pods.get(pod) == Some(&true) {
                *drain = Drain::Overruled;
            }
        }
    }

    pub fn open_pods(&self, now: Moment) -> Vec<PodName> {
        self.pods.keys().filter(|pod| self.is_open(now, pod)).cloned().collect()
    }

    pub fn is_open(&self, now: Moment, pod: &str) -> bool {
        self.pods.get(pod) == Some(&true) && !self.is_draining(now, pod)
    }

    /// It may not have seen them all yet.
    pub fn draining_pods(&self, now: Moment) -> impl Iterator<Item = &PodName> {
        self.drains.keys().filter(move |pod| self.is_draining(now, pod))
    }

    pub fn pods(&self) -> impl Iterator<Item = &PodName> {
        self.pods.keys()
    }

    pub fn would_wake(&self) -> bool {
        self.sleep != Sleep::Over
    }

    fn is_draining(&self, now: Moment, pod: &str) -> bool {
        let stands = self.is_written || now - self.ordered_at < ORDERS_LAST;
        self.drains.get(pod) == Some(&Drain::InForce) && stands
    }
}
