//! Keeps a GpuAutoscaler's status, and says when it is worth a write or an Event.

use std::time::Duration;

use gpuscale_api::autoscaler::{
    Condition, ConditionKind, ConditionReason, ConditionStatus, GpuAutoscaler, LastDecision,
    Scaling, Status,
};
use gpuscale_core::cluster::Digest;
use gpuscale_core::parse::{GatewayPage, Models};
use gpuscale_policy::{Decision, Learned};

use crate::input::Now;
use crate::output::{Event, Update};
use crate::plan::Planner;
use crate::stored::figures_to_store;

/// Between two writes at least, and at most.
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const HISTORY_LENGTH: usize = 30;
const REASON_LIMIT: usize = 500;

/// Why a condition is False.
pub struct Trouble {
    pub reason: ConditionReason,
    pub message: String,
}

impl Trouble {
    pub fn new(reason: ConditionReason, message: impl ToString) -> Self {
        Self { reason, message: message.to_string() }
    }
}

/// A condition's reason, whether it holds or not. With `Ok(NoReadings)` that is unknown.
pub type Check = Result<ConditionReason, Trouble>;

pub struct StatusKeeper {
    /// Its last decision is put into words only for a write.
    status: Status,
    unreported: Option<(Now, Decision)>,
    scalings: Vec<Event>,
    written: Option<Written>,
    /// Whether it is to be written at once.
    is_urgent: bool,
    is_batch_held: bool,
}

struct Written {
    at: Duration,
    gist: Gist,
}

/// The part of a status whose change is worth an early write.
#[derive(PartialEq)]
struct Gist {
    generation: Option<i64>,
    current_replicas: Option<i32>,
    desired_replicas: Option<u32>,
    /// Only where there is a gateway to read it.
    pod_limit: Option<u32>,
    batch_limit: Option<u32>,
    models: (Option<Digest>, Option<bool>),
    reasons: Vec<(ConditionKind, ConditionReason)>,
}

impl StatusKeeper {
    pub fn new(autoscaler: &GpuAutoscaler) -> Self {
        let stored = autoscaler.status.clone().unwrap_or_default();
        let status = Status { observed_generation: autoscaler.metadata.generation, ..stored };
        Self {
            status,
            unreported: None,
            scalings: Vec::new(),
            written: None,
            is_urgent: false,
            is_batch_held: false,
        }
    }

    /// Of the last decision, which may be an earlier leader's.
    pub fn desired_replicas(&self) -> Option<u32> {
        let stored = || Some(self.status.last_decision.as_ref()?.replicas.max(1).unsigned_abs());
        self.unreported.map(|(_, decision)| decision.replicas.max(1)).or_else(stored)
    }

    pub fn set_generation(&mut self, generation: Option<i64>) {
        self.status.observed_generation = generation;
    }

    /// What was decided and learned is of no use for another target.
    pub fn forget_target(&mut self) {
        self.unreported = None;
        self.status.last_decision = None;
        self.status.learned = None;
        self.status.models = None;
        self.status.models_are_private = None;
    }

    /// Where the gateway's pods disagree, the list is not shown. A shared one needs names all the same.
    pub fn set_models<'a>(
        &mut self,
        pages: impl Iterator<Item = &'a GatewayPage> + Clone,
        is_shared: bool,
    ) {
        let said = pages.clone().filter_map(|page| page.models.as_ref());
        let said = said.min_by_key(|models| **models != Models::Private);
        let unlisted = pages.map(|page| &page.unlisted_models).max_by_key(|names| names.len());
        let unlisted = unlisted.filter(|names| is_shared && !names.is_empty());
        let Status { models, models_are_private, .. } = &mut self.status;
        let names = match (said, unlisted) {
            (Some(Models::Public(names)), _) if !names.is_empty() => Some(names),
            (_, Some(names)) => Some(names),
            (Some(Models::Public(none)), None) => Some(none),
            (Some(Models::Private), None) => models.as_ref().filter(|_| is_shared),
            (None, None) => return,
        };
        if models.as_ref() != names {
            *models = names.cloned();
        }
        if let Some(said) = said {
            *models_are_private = (*said == Models::Private).then_some(true);
        }
    }

    pub fn has_models(&self) -> bool {
        self.status.models.as_ref().is_some_and(|names| !names.is_empty())
    }

    pub fn set_current_replicas(&mut self, replicas: u32) {
        self.status.current_replicas = replicas.try_into().ok();
    }

    pub fn set_decision(&mut self, now: Now, decision: Decision) {
        self.unreported = Some((now, decision));
    }

    pub fn set_learned(&mut self, learned: Learned, is_batch_held: bool) {
        self.is_batch_held = is_batch_held;
        self.status.learned = Some(figures_to_store(learned));
    }

    /// It is written at once, or a leader that died now would take it along.
    /// `takers` are the GpuAutoscalers for which it gives pods up.
    pub fn add_scaling(&mut self, now: Now, from: u32, decision: Decision, takers: &[String]) {
        self.set_current_replicas(decision.replicas);
        let by =
            if takers.is_empty() { String::new() } else { format!(" by {}", takers.join(", ")) };
        self.scalings.push(Event::Scaled { note: format!("From {from}, {decision}{by}") });
        let (from, to) = (from as i32, decision.replicas as i32);
        self.add_to_history(Scaling {
            time: now.timestamp(),
            from,
            to,
            reason: format!("{decision}{by}"),
        });
    }

    /// They are named in the entry that has added the pods, if that is the last.
    pub fn add_givers(&mut self, now: Now, givers: &[String]) {
        for giver in givers {
            let note = format!("{giver} has given up GPUs for it");
            let count = self.status.current_replicas.unwrap_or(0);
            let growth =
                self.status.history.pop_if(|it| it.to > it.from && it.reason.len() < REASON_LIMIT);
            self.add_to_history(match growth {
                Some(growth) => Scaling { reason: format!("{}; {note}", growth.reason), ..growth },
                None => Scaling { time: now.timestamp(), from: count, to: count, reason: note },
            });
        }
    }

    fn add_to_history(&mut self, entry: Scaling) {
        let history = &mut self.status.history;
        history.push(entry);
        history.drain(..history.len().saturating_sub(HISTORY_LENGTH));
        self.is_urgent = true;
    }

    /// The gateway's pods wait for it, so a change is written at once.
    pub fn set_plan(&mut self, planner: &Planner) {
        let plan = planner.plan.as_ref();
        let closing = plan.filter(|plan| !plan.pods.is_empty());
        let new = (
            planner.shown(),
            closing.map(|it| &it.pods),
            plan.and_then(|it| it.asleep_since.as_ref()),
        );
        let Status { plan, draining, asleep_since, .. } = &mut self.status;
        if (*plan, draining.as_ref(), asleep_since.as_ref()) != new {
            (*plan, *draining, *asleep_since) = (new.0, new.1.cloned(), new.2.cloned());
            self.is_urgent = true;
        }
    }

    /// `None` removes it.
    pub fn set_condition(&mut self, now: Now, kind: ConditionKind, check: Option<Check>) {
        match check {
            Some(Ok(reason @ ConditionReason::NoReadings)) => {
                self.put(now, kind, ConditionStatus::Unknown, reason, String::new());
            }
            Some(Ok(reason)) => self.put(now, kind, ConditionStatus::True, reason, String::new()),
            Some(Err(it)) => self.put(now, kind, ConditionStatus::False, it.reason, it.message),
            None => self.status.conditions.retain(|condition| condition.kind != kind),
        }
    }

    fn put(
        &mut self,
        now: Now,
        kind: ConditionKind,
        status: ConditionStatus,
        reason: ConditionReason,
        message: String,
    ) {
        let conditions = &mut self.status.conditions;
        match conditions.iter_mut().find(|old| old.kind == kind) {
            Some(old) => {
                if old.status != status {
                    old.status = status;
                    old.last_transition_time = now.timestamp();
                }
                old.reason = reason;
                old.message = message;
            }
            None => {
                let last_transition_time = now.timestamp();
                conditions.push(Condition { kind, status, reason, message, last_transition_time });
                conditions.sort_by_key(|condition| condition.kind.to_string());
            }
        }
    }

    /// Gives the status if a write is due, with an Event for each trouble that is new in it.
    pub fn update(&mut self, now: Now) -> Update {
        let gist = self.gist();
        let is_due = self.written.as_ref().is_none_or(|last| last.is_due_again(now, &gist));
        if !(std::mem::take(&mut self.is_urgent) || is_due) {
            return Update::default();
        }
        if let Some((decided, decision)) = self.unreported.take() {
            self.status.last_decision = Some(LastDecision {
                time: decided.timestamp(),
                replicas: decision.replicas as i32,
                reason: decision.to_string(),
            });
        }
        let last = self.written.replace(Written { at: now.steady, gist });
        let known = last.map(|last| last.gist.reasons).unwrap_or_default();
        let events = (self.status.conditions.iter())
            .filter(|it| {
                it.status == ConditionStatus::False
                    && !known.contains(&(it.kind.clone(), it.reason.clone()))
            })
            .map(|it| Event::Trouble { reason: it.reason.clone(), note: it.message.clone() });
        Update {
            events: self.scalings.drain(..).chain(events).collect(),
            status: Some(self.status.clone()),
            cost_changes: Vec::new(),
        }
    }

    fn gist(&self) -> Gist {
        Gist {
            generation: self.status.observed_generation,
            current_replicas: self.status.current_replicas,
            desired_replicas: self.desired_replicas(),
            pod_limit: (self.status.condition(&ConditionKind::GatewayAvailable))
                .and_then(|_| self.status.learned?.pod_limit()),
            batch_limit: self
                .status
                .learned
                .filter(|_| self.is_batch_held)
                .and_then(|it| it.batch_limit),
            models: (self.status.models.as_ref().map(Digest::of), self.status.models_are_private),
            reasons: self
                .status
                .conditions
                .iter()
                .map(|it| (it.kind.clone(), it.reason.clone()))
                .collect(),
        }
    }
}

impl Written {
    fn is_due_again(&self, now: Now, gist: &Gist) -> bool {
        let pause = if self.gist == *gist { LONGEST_PAUSE } else { SHORTEST_PAUSE };
        now.steady.saturating_sub(self.at) >= pause
    }
}
