//! Every removal of pods is one plan, which the status shows and the gateway's pods echo by its id.
//! No pod goes until it is empty (safety rule 8). Sleep is a plan that removes all.
//!
//! ```text
//! Surge ─► Close ─► Empty ─► Write ─► Done
//! ```
//!
//! A 0 is a sleep only while the status has `asleepSince`. Any other is a user's pause, which nothing
//! wakes. So that mark stays for as long as a 0 may be ours.

mod advance;
mod idleness;
mod rank;

use gpuscale_api::autoscaler::{self as api, Phase, PlanReason, Status};
use gpuscale_core::parse::Stage;
use gpuscale_fleet::tuning;

pub use self::advance::{Progress, Wish};
pub use self::idleness::Idleness;
pub use self::rank::cost_changes;
use crate::input::{Now, Outcome, Snapshot};
use crate::status::timestamp;

#[derive(Default)]
pub struct Planner {
    pub plan: Option<Plan>,
    /// Why pods that should go cannot be drained. It stands through the next plan, until that works.
    pub trouble: Option<&'static str>,
    /// Since when it is over `maxReplicas`. After `drainTimeout` that holds whatever is in the way.
    forced_since: Option<f64>,
}

/// Times are seconds of the steady clock.
pub struct Plan {
    pub shown: api::Plan,
    pub pods: Vec<String>,
    pub asleep_since: Option<String>,
    /// When its phase began. An inherited one's begins with the first step.
    since: Option<f64>,
    /// When the gateway's pods last said what the phase needs.
    confirmed: f64,
    /// What its pods had ended, and the tokens that they had given, when it was made.
    output: (f64, f64),
    /// What the API server said to its write.
    pub refusal: Option<String>,
}

impl Plan {
    fn new(now: Now, reason: PlanReason, from: u32, to: u32, pods: Vec<String>) -> Self {
        Self {
            shown: api::Plan { id: now.wall, reason, phase: Phase::Close, from, to },
            pods,
            asleep_since: (reason == PlanReason::Sleep).then(|| timestamp(now)),
            since: Some(now.seconds()),
            confirmed: now.seconds(),
            output: (0.0, 0.0),
            refusal: None,
        }
    }

    /// An earlier leader may have made its write, and died before it said so. A status of format 2
    /// has only the pods and the mark.
    fn stored(status: &Status) -> Option<Self> {
        let pods = status.draining.clone().unwrap_or_default();
        let asleep_since = status.asleep_since.clone();
        let of_format_2 = || {
            let from = status.current_replicas.unwrap_or(0).max(0).unsigned_abs();
            let (reason, to) = match asleep_since {
                Some(_) => (PlanReason::Sleep, 0),
                None => (PlanReason::Spare, from.saturating_sub(1)),
            };
            let plan = api::Plan { id: 0, reason, phase: Phase::Write, from, to };
            (asleep_since.is_some() || !pods.is_empty()).then_some(plan)
        };
        let plan = status.plan.or_else(of_format_2)?;
        let shown = api::Plan { phase: plan.phase.max(Phase::Write), ..plan };
        Some(Self {
            shown,
            pods,
            asleep_since,
            since: None,
            confirmed: 0.0,
            output: (0.0, 0.0),
            refusal: None,
        })
    }

    fn enter(&mut self, phase: Phase, now: Now) {
        if self.shown.phase != phase {
            self.shown.phase = phase;
            self.since = Some(now.seconds());
        }
    }

    fn age(&mut self, now: Now) -> f64 {
        now.seconds() - *self.since.get_or_insert(now.seconds())
    }

    /// Whether any gateway pod says so of this plan.
    fn is_echoed(&self, stage: Stage, target: &Snapshot) -> bool {
        let mut pages = target.gateway.iter().flat_map(|gateway| gateway.pages());
        pages.any(|page| page.plan == Some((self.shown.id, stage)))
    }
}

impl Planner {
    pub fn new(stored: Option<&Status>) -> Self {
        Self { plan: stored.and_then(Plan::stored), ..Self::default() }
    }

    pub fn asleep_since(&self) -> Option<&String> {
        self.plan.as_ref()?.asleep_since.as_ref()
    }

    /// Takes 0 replicas for a sleep.
    pub fn adopt_sleep(&mut self, now: Now) {
        let plan = self.plan.insert(Plan::new(now, PlanReason::Sleep, 0, 0, Vec::new()));
        plan.enter(Phase::Done, now);
    }

    /// Adds a replica for each of these pods first, unless a plan is under way.
    pub fn replace(&mut self, now: Now, replicas: u32, pods: Vec<String>) {
        let mut plan =
            Plan::new(now, PlanReason::Replace, replicas + pods.len() as u32, replicas, pods);
        plan.enter(Phase::Surge, now);
        self.plan.get_or_insert(plan);
    }

    /// For a step that wants no pod to go. A write cannot be taken back.
    pub fn call_off(&mut self) {
        self.plan.take_if(|plan| plan.shown.phase < Phase::Write);
    }

    /// Ends a plan when the cluster shows that it is over. Says whether a sleep has ended.
    pub fn follow(&mut self, now: Now, target: &Snapshot) -> bool {
        let Some(plan) = &mut self.plan else { return false };
        let replicas = target.replicas.due;
        let is_woken = plan.is_echoed(Stage::Woken, target);
        if plan.shown.phase == Phase::Write && (replicas <= plan.shown.to || is_woken) {
            plan.enter(Phase::Done, now);
        }
        let age = plan.age(now);
        let mut has_woken = false;
        let is_over = match plan.shown.phase {
            Phase::Surge => replicas != plan.shown.from && replicas != plan.shown.to,
            Phase::Close | Phase::Empty => replicas != plan.shown.from,
            // The API server may still make a write whose answer was lost.
            Phase::Write if plan.asleep_since.is_some() => age >= tuning().study,
            Phase::Write => age >= tuning().lasting,
            Phase::Done => {
                // A 0 that follows a waking is a user's, unless the watch has yet to show the 1.
                plan.confirmed = if is_woken { plan.confirmed } else { now.seconds() };
                if replicas > 0 || now.seconds() - plan.confirmed >= tuning().lasting {
                    has_woken = plan.asleep_since.take().is_some() && replicas > 0;
                }
                // An ordered StatefulSet's pods go one at a time, and a gateway may see the status
                // before their deletion.
                let pods = target.pods.iter().flatten().filter(|it| it.pod.is_alive());
                let named = pods.clone().any(|it| plan.pods.contains(&it.pod.name));
                if age >= tuning().moment && !(named && pods.count() > replicas as usize) {
                    plan.pods.clear();
                }
                plan.pods.is_empty() && plan.asleep_since.is_none()
            }
        };
        self.plan.take_if(|_| is_over);
        has_woken
    }

    /// A plan has one try at its write, so that no answer is taken for another's.
    pub fn note_outcome(&mut self, now: Now, to: u32, outcome: &Outcome) {
        let Some(plan) = &mut self.plan else { return };
        match (plan.shown.phase, outcome) {
            (Phase::Write | Phase::Done, Outcome::Written) => {
                plan.enter(Phase::Done, now);
                plan.asleep_since.take_if(|_| to > 0);
            }
            (Phase::Write, Outcome::Refused(why)) => plan.refusal = Some(why.clone()),
            (Phase::Write, _) if to == plan.shown.to && plan.refusal.is_none() => self.plan = None,
            _ => {}
        }
    }
}
