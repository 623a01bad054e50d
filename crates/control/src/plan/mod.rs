//! Every removal of pods is one plan, which the status shows and the gateway's pods echo by its id.
//! No pod goes until it is empty (safety rule 8). Sleep is a plan that removes all, and a
//! replacement is one that begins with a surge.
//!
//! ```text
//! Surge ─► Close ─► Empty ─► Write ─► Done
//! ```
//!
//! A 0 is a sleep only while the status has `asleepSince`, the mark. Any other is a user's pause,
//! which nothing wakes. So the mark stays for as long as a 0 may be ours. Times are seconds.

mod advance;
mod bypass;
mod idleness;
mod leaving;
mod surge;
mod wish;

use gpuscale_api::autoscaler::{self as api, Phase, PlanReason, Status};
use gpuscale_core::parse::Stage;

pub use self::advance::Progress;
pub use self::bypass::Bypass;
pub use self::idleness::Idleness;
pub use self::leaving::{cost_changes, removable};
use self::surge::Replacer;
pub use self::wish::Wish;
use crate::input::{Now, Outcome, Snapshot};

/// The API server may still make a write this long after its answer was lost.
const WRITE_IN_DOUBT: f64 = 60.0;
/// Two watches may show one change this far apart.
const WATCH_LAG: f64 = 5.0;

#[derive(Default)]
pub struct Planner {
    pub plan: Option<Plan>,
    /// Both stand through the next plan, until that gets further or none is wanted.
    pub hindrance: Option<Hindrance>,
    pub refusal: Option<String>,
    pub replacer: Replacer,
    /// After a plan has failed, its pods are left open until then.
    rests_until: f64,
    /// Since when it is over `maxReplicas`. After `drainTimeout` that holds whatever is in the way.
    forced_since: Option<f64>,
}

/// Why pods that should go cannot be drained, or replaced.
#[derive(Clone, Copy, PartialEq, strum::Display)]
pub enum Hindrance {
    #[strum(
        to_string = "it cannot tell which pod of this kind of workload goes, so it drains none"
    )]
    UnknownKind,
    #[strum(
        to_string = "it removes no replica during a rollout, since it cannot tell which pod would go"
    )]
    Rollout,
    #[strum(
        to_string = "too few pods would serve if it closed all that might go, so it waits until \
                         those are empty; with controller.podDeletionCost=true it chooses among a \
                         Deployment's"
    )]
    LeftToChance,
    #[strum(
        to_string = "the pods do not show the deletion cost that it writes; the server's log says why"
    )]
    NoCost,
    #[strum(
        to_string = "the gateway does not confirm that it has closed the pods; is the CRD up to date?"
    )]
    Unconfirmed,
    #[strum(to_string = "the gateway cannot reach the pods that would stay")]
    Withdrawn,
    #[strum(to_string = "the scheduler has found no node for a replacement")]
    NoRoom,
    #[strum(to_string = "the replacements have not come to serve")]
    NoReplacements,
    #[strum(
        to_string = "it cannot choose which pod of this workload goes, and nobody has evicted it \
                         within drainTimeout"
    )]
    NotEvicted,
    #[strum(to_string = "it is at maxReplicas, and maxSurge is 0")]
    NoSurge,
}

pub struct Plan {
    pub shown: api::Plan,
    pub pods: Vec<String>,
    pub asleep_since: Option<String>,
    /// When its phase began. An inherited one's begins with the first step.
    since: Option<f64>,
    /// Since when the gateway's pods have said other than the phase expects.
    contradicted_since: Option<f64>,
    /// Its pods' counters, when it was made.
    completed: f64,
    tokens: f64,
}

impl Plan {
    fn new(now: Now, reason: PlanReason, from: u32, to: u32, pods: Vec<String>) -> Self {
        let shown = api::Plan { id: now.wall, reason, phase: Phase::Close, from, to };
        let asleep_since = (reason == PlanReason::Sleep).then(|| now.timestamp());
        Self { since: Some(now.seconds()), ..Self::of(shown, pods, asleep_since) }
    }

    fn of(shown: api::Plan, pods: Vec<String>, asleep_since: Option<String>) -> Self {
        Self {
            shown,
            pods,
            asleep_since,
            since: None,
            contradicted_since: None,
            completed: 0.0,
            tokens: 0.0,
        }
    }

    /// An earlier leader may have made its write, and died before it said so. An earlier release has
    /// stored only the pods and the mark.
    fn stored(status: &Status) -> Option<Self> {
        let pods = status.draining.clone().unwrap_or_default();
        let reason = status.asleep_since.as_ref().map(|_| PlanReason::Sleep);
        let reason = reason.or((!pods.is_empty()).then_some(PlanReason::Spare));
        let implied =
            reason.map(|reason| api::Plan { id: 0, reason, phase: Phase::Write, from: 0, to: 0 });
        let plan = status.plan.or(implied).filter(|plan| plan.phase != Phase::Surge)?;
        let shown = api::Plan { phase: plan.phase.max(Phase::Write), ..plan };
        Some(Self::of(shown, pods, status.asleep_since.clone()))
    }

    fn enter(&mut self, phase: Phase, now: Now) {
        if self.shown.phase != phase {
            self.shown.phase = phase;
            self.since = Some(now.seconds());
            self.contradicted_since = None;
        }
    }

    fn age(&mut self, now: Now) -> f64 {
        now.seconds() - *self.since.get_or_insert(now.seconds())
    }

    /// Gives how long that has lasted.
    fn note_contradiction(&mut self, holds: bool, now: Now) -> f64 {
        self.contradicted_since = holds.then(|| self.contradicted_since.unwrap_or(now.seconds()));
        self.contradicted_since.map_or(0.0, |since| now.seconds() - since)
    }

    /// Whether any gateway pod says so of this plan.
    fn is_echoed(&self, stage: Stage, target: &Snapshot) -> bool {
        let mut pages = target.gateway.iter().flat_map(|gateway| gateway.pages());
        pages.any(|page| page.plan == Some((self.shown.id, stage)))
    }

    /// Its pods stay closed until they have gone, which an ordered StatefulSet's do one at a time.
    /// Says whether a sleep has ended.
    fn follow_write(&mut self, now: Now, target: &Snapshot) -> bool {
        let replicas = target.replicas.due;
        if self.age(now) >= WATCH_LAG {
            let pods = target.pods.iter().flatten().map(|it| &it.pod).filter(|pod| pod.is_alive());
            let has_surplus = pods.clone().count() > replicas as usize;
            let going =
                Vec::from_iter(pods.filter(|pod| leaving::still_goes(pod, target, has_surplus)));
            self.pods.retain(|name| going.iter().any(|pod| pod.name == *name));
        }
        // A 0 that follows a waking is a user's, unless the watch has yet to show the 1.
        let woken_for = self.note_contradiction(self.is_echoed(Stage::Woken, target), now);
        let mark = self.asleep_since.take_if(|_| replicas > 0 || woken_for >= 2.0 * WATCH_LAG);
        mark.is_some() && replicas > 0
    }
}

impl Planner {
    pub fn new(stored: Option<&Status>) -> Self {
        let replacer = Replacer::new(stored);
        Self { plan: stored.and_then(Plan::stored), replacer, ..Self::default() }
    }

    /// As the status has it.
    pub fn shown(&self) -> Option<api::Plan> {
        self.plan.as_ref().map(|plan| plan.shown).or(self.replacer.shown())
    }

    pub fn asleep_since(&self) -> Option<&String> {
        self.plan.as_ref()?.asleep_since.as_ref()
    }

    pub fn was_woken(&self, target: &Snapshot) -> bool {
        self.plan.as_ref().is_some_and(|plan| plan.is_echoed(Stage::Woken, target))
    }

    /// Takes 0 replicas for a sleep.
    pub fn adopt_sleep(&mut self, now: Now) {
        let plan = self.plan.insert(Plan::new(now, PlanReason::Sleep, 0, 0, Vec::new()));
        plan.enter(Phase::Done, now);
    }

    pub fn closed_pods(&self) -> &[String] {
        self.plan.as_ref().map_or(&[], |plan| &plan.pods)
    }

    /// After a plan has failed.
    pub fn is_resting(&self, now: Now) -> bool {
        now.seconds() < self.rests_until
    }

    /// A write cannot be taken back.
    pub fn call_off(&mut self) {
        self.plan.take_if(|plan| plan.shown.phase < Phase::Write);
    }

    /// Ends a plan when the cluster shows that it is over. Says whether a sleep has ended.
    pub fn follow(&mut self, now: Now, target: &Snapshot) -> bool {
        let Some(plan) = &mut self.plan else { return false };
        let api::Plan { reason, phase, from, to, .. } = plan.shown;
        let replicas = target.replicas.due;
        // With no mark at stake, it is enough that the pods which still go stay closed.
        let is_settled =
            replicas <= to || plan.asleep_since.is_none() || plan.is_echoed(Stage::Woken, target);
        if phase == Phase::Write && is_settled {
            plan.enter(Phase::Done, now);
        }
        let has_woken = plan.shown.phase == Phase::Done && plan.follow_write(now, target);
        let is_over = match plan.shown.phase {
            Phase::Surge | Phase::Close | Phase::Empty => replicas != from,
            Phase::Write => plan.age(now) >= WRITE_IN_DOUBT,
            Phase::Done => plan.pods.is_empty() && plan.asleep_since.is_none(),
        };
        if reason == PlanReason::Replace && plan.shown.phase >= Phase::Write && replicas <= to {
            self.replacer.end_surge();
        }
        self.plan.take_if(|_| is_over);
        has_woken
    }

    /// A plan has one try at its write, so that no answer is taken for another's.
    pub fn note_outcome(&mut self, now: Now, to: u32, outcome: &Outcome) {
        self.refusal = if let Outcome::Refused(why) = outcome { Some(why.clone()) } else { None };
        let Some(plan) = self.plan.as_mut().filter(|plan| plan.shown.phase >= Phase::Write) else {
            return;
        };
        match outcome {
            Outcome::Written => {
                plan.enter(Phase::Done, now);
                plan.asleep_since.take_if(|_| to > 0);
            }
            Outcome::Superseded | Outcome::NoTarget(_) if to == plan.shown.to => self.plan = None,
            _ => {}
        }
    }
}
