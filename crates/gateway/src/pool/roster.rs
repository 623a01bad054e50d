//! Which pods may be given requests, and whether the workload may be woken.
//!
//! The controller removes pods by a plan, and only while every gateway pod echoes that it has closed
//! them. With no controller to say how a plan has ended, the target's replicas tell.

use std::collections::{BTreeMap, BTreeSet};

use gpuscale_api::autoscaler::{GpuAutoscaler, Phase};
use gpuscale_core::parse::Stage;

use super::batch::BatchTerms;
use crate::outcome::Deadlines;
use crate::request::PodName;
use crate::time::{Moment, SECOND};

/// The controller writes the status at least every 30 s. After this long it is gone.
const ORDERS_LAST: Moment = 75 * SECOND;
/// It lowers the replicas only within 6 s of a page that says `Closed`.
const LAST_WRITE_WITHIN: Moment = 10 * SECOND;

/// What a GpuAutoscaler says to its gateway.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Orders {
    /// The GpuAutoscaler's uid. `None` once it has been deleted.
    pub author: Option<String>,
    /// Its resourceVersion, where that is a number.
    pub version: Option<u64>,
    pub limit: Option<u32>,
    /// `None` with no objective.
    pub deadlines: Option<Deadlines>,
    pub batch: BatchTerms,
    /// The id of its plan, and the replicas before and after that. With no plan, all are 0.
    pub plan: i64,
    pub replicas_before: u32,
    pub replicas_left: u32,
    pub is_written: bool,
    /// Whether the target loses the pods with the highest numbers, as a StatefulSet does.
    pub is_ordered: bool,
    pub draining: Vec<String>,
    /// With this mark, 0 replicas are a sleep and no user's pause.
    pub asleep_since: Option<String>,
}

impl Orders {
    pub fn of(autoscaler: &GpuAutoscaler) -> Self {
        let status = autoscaler.status.as_ref();
        let plan = status.and_then(|it| it.plan);
        Self {
            author: autoscaler.metadata.uid.clone(),
            version: autoscaler.metadata.resource_version.as_ref().and_then(|it| it.parse().ok()),
            limit: autoscaler.pod_limit(),
            deadlines: Deadlines::of(autoscaler),
            batch: BatchTerms::of(autoscaler),
            plan: plan.map_or(0, |plan| plan.id),
            replicas_before: plan.map_or(0, |plan| plan.from),
            replicas_left: plan.map_or(0, |plan| plan.to),
            draining: status.and_then(|it| it.draining.clone()).unwrap_or_default(),
            asleep_since: (status.and_then(|it| it.asleep_since.clone()))
                .or_else(|| autoscaler.adopts_a_sleep().then(|| "its creation".into())),
            is_ordered: autoscaler.spec.scale_target_ref.kind == "StatefulSet",
            is_written: plan.is_some_and(|plan| plan.phase == Phase::Done),
        }
    }
}

/// What a reading of the target's scale has shown.
pub enum Scale {
    Up(u32),
    /// With the orders as they were read after it, if they could be. The watch may have yet to show
    /// that the mark has come, or gone.
    Zero(Option<Orders>),
}

/// What follows from 0 replicas for the requests that are held.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AtZero {
    Wake,
    Refuse,
}

#[derive(Default)]
pub struct Roster {
    /// The pods that are not terminating, and whether each answers.
    pods: BTreeMap<PodName, bool>,
    /// Whose plan has closed the pods.
    author: Option<String>,
    plan: i64,
    replicas_before: u32,
    replicas_left: u32,
    draining: BTreeSet<PodName>,
    /// Of an ordered target: the lowest that it has seen.
    first_ordinal: Option<u32>,
    asleep_since: Option<String>,
    version: Option<u64>,
    ordered_at: Moment,
    consent: Consent,
    sleep: Sleep,
}

/// Whether this gateway pod still agrees that the plan's pods go.
#[derive(Clone, Copy, Default, PartialEq)]
enum Consent {
    #[default]
    Given,
    /// The pods stay closed, since the write may be on its way.
    Withdrawn(Moment),
    /// No pod goes by it, so they are open.
    Void,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Sleep {
    #[default]
    None,
    Announced,
    /// The replicas had been 0 by then.
    Begun(Moment),
    /// It has read more since. With the server down the mark outlasts that, and a 0 is a user's.
    Over,
}

impl Roster {
    pub fn set_pod(&mut self, pod: &PodName, answers: bool) {
        self.pods.insert(pod.clone(), answers);
    }

    pub fn remove_pod(&mut self, pod: &str) {
        self.pods.remove(pod);
    }

    /// The watch may show what came before a direct read. Versions also go back when etcd is restored,
    /// so the last one stands only for a while.
    pub fn has_newer_than(&self, now: Moment, orders: &Orders) -> bool {
        let is_older = orders.version.is_some() && orders.version < self.version;
        is_older && now - self.ordered_at < ORDERS_LAST
    }

    pub fn set_orders(&mut self, now: Moment, orders: &Orders) {
        let is_new = self.plan != orders.plan;
        self.set_draining(now, orders);
        if is_new || self.asleep_since != orders.asleep_since {
            self.sleep = orders.asleep_since.as_ref().map_or(Sleep::None, |_| Sleep::Announced);
        }
        if orders.is_written && self.sleep == Sleep::Announced {
            self.sleep = Sleep::Begun(now);
        }
        self.asleep_since.clone_from(&orders.asleep_since);
        self.plan = orders.plan;
        self.version = orders.version;
        self.ordered_at = now;
    }

    fn set_draining(&mut self, now: Moment, orders: &Orders) {
        // A GpuAutoscaler that is made anew knows nothing of a write that the last one has sent.
        let is_orphaned = self.author != orders.author && orders.draining.is_empty();
        if is_orphaned && self.closed_pods().any(|pod| self.pods.contains_key(pod)) {
            self.withdraw(now);
            return;
        }
        let draining = BTreeSet::from_iter(orders.draining.iter().map(|pod| pod.as_str().into()));
        if self.plan != orders.plan || !draining.is_subset(&self.draining) {
            self.consent = Consent::Given;
        }
        self.author.clone_from(&orders.author);
        self.replicas_before = orders.replicas_before;
        self.replicas_left = orders.replicas_left;
        self.draining = draining;
        let ordinals = self.pods.keys().chain(&self.draining).filter_map(|pod| ordinal(pod));
        self.first_ordinal = ordinals.chain(self.first_ordinal).min().filter(|_| orders.is_ordered);
    }

    fn withdraw(&mut self, now: Moment) {
        if self.consent == Consent::Given {
            self.consent = Consent::Withdrawn(now);
        }
    }

    /// It goes back on its word when its requests have no other pod, or the controller has gone.
    pub fn reconsider(&mut self, now: Moment, is_starved: bool) {
        let needs_them =
            is_starved && self.draining.iter().any(|pod| self.pods.get(pod) == Some(&true));
        if needs_them || now - self.ordered_at >= ORDERS_LAST {
            self.withdraw(now);
        }
    }

    /// The target's, by a reading that began at that time.
    pub fn note_replicas(&mut self, asked_at: Moment, replicas: u32) {
        self.sleep = match self.sleep {
            Sleep::Announced if replicas == 0 => Sleep::Begun(asked_at),
            Sleep::Begun(at) if replicas > 0 && asked_at >= at => Sleep::Over,
            sleep => sleep,
        };
        let is_settled =
            matches!(self.consent, Consent::Withdrawn(at) if asked_at >= at + LAST_WRITE_WITHIN);
        if is_settled && self.none_goes(replicas) {
            self.consent = Consent::Void;
        }
    }

    /// Whether all of the plan's pods that are still there stay, at so many replicas.
    fn none_goes(&self, replicas: u32) -> bool {
        if let Some(first) = self.first_ordinal {
            let left = self.draining.iter().filter(|pod| self.pods.contains_key(*pod));
            return left
                .filter_map(|pod| ordinal(pod))
                .all(|it| it.saturating_sub(first) < replicas);
        }
        // Among the pods may be others, such as a hook that never answers, or a canary that does.
        let answering = self.pods.values().filter(|answers| **answers).count();
        let own_at_most = match self.replicas_before {
            0 => answering,
            before => answering.min(before as usize),
        };
        replicas as usize >= self.pods.len()
            || (replicas > self.replicas_left && replicas as usize >= own_at_most)
    }

    /// Whether the replicas could tell it something.
    pub fn awaits_replicas(&self) -> bool {
        let may_have_changed = match self.sleep {
            Sleep::Begun(_) => self.has_pods(),
            _ => !self.has_pods(),
        };
        let is_withdrawn = matches!(self.consent, Consent::Withdrawn(_));
        may_have_changed
            || (is_withdrawn && self.draining.iter().any(|pod| self.pods.contains_key(pod)))
    }

    pub fn echo(&self) -> (i64, Stage) {
        let stage = match (self.sleep, self.consent) {
            (Sleep::Over, _) => Stage::Woken,
            (_, Consent::Given) => Stage::Closed,
            _ => Stage::Withdrawn,
        };
        (self.plan, stage)
    }

    pub fn open_pods(&self) -> Vec<PodName> {
        self.pods.keys().filter(|pod| self.is_open(pod)).cloned().collect()
    }

    pub fn is_open(&self, pod: &str) -> bool {
        let is_closed = self.consent != Consent::Void && self.draining.contains(pod);
        self.pods.get(pod) == Some(&true) && !is_closed
    }

    /// It may not have seen them all yet.
    pub fn closed_pods(&self) -> impl Iterator<Item = &PodName> {
        self.draining.iter().filter(|_| self.consent != Consent::Void)
    }

    pub fn has_pods(&self) -> bool {
        !self.pods.is_empty()
    }

    pub fn would_wake(&self) -> bool {
        matches!(self.sleep, Sleep::Announced | Sleep::Begun(_))
    }
}

fn ordinal(pod: &str) -> Option<u32> {
    pod.rsplit('-').next()?.parse().ok()
}
