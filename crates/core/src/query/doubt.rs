//! Keeps values that are in doubt from moving a workload (value rule 1).
//!
//! An HPA takes its values for the whole demand. Where they may be only a part, and the HPA would
//! shrink on them, there is no value, and the HPA holds. So too where it would grow for a mere
//! backlog. Any other HPA gets them.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use gpuscale_fleet::progress::{Progress, mean_of, pace_when_full, pods_to_keep_up};
use gpuscale_fleet::{self as fleet, Ledger, Reading, Replicas, Sight, State};

use super::question::{Query, Resolved, Subject, Which};
use super::view::View;
use crate::catalog::{Absence, Doubt, Metric, field};
use crate::cluster::{self, Autoscaler, Namespace, Phase, Pod, Question, Reference, Sizing};
use crate::sample::{millis, seconds};
use crate::store::{LONGEST_WINDOW, Scope};

/// An HPA takes a value this close under its target for the target.
const WITHIN_TOLERANCE: f64 = 0.9;
/// With less of a total waiting, it is the requests that run that ask for more.
const LEAST_WAITING: f64 = 0.15;
const ROOM_TO_END_A_DOUBT: f64 = 1.5;
/// Waits after a gap in the readings, or a change of the pods. By default they are 30 s and 4 minutes.
const WINDOWS_TO_FILL_A_POD: i64 = 2;
const WINDOWS_FOR_A_HIGH_VALUE: i64 = 16;

/// The values of some pods, and one HPA that sizes its workload by them.
struct Case<'a> {
    objects: &'a Namespace,
    hpa: &'a Autoscaler,
    resolved: &'a Resolved,
    pods: &'a [&'a Pod],
    /// How much of their total makes one replica.
    each: f64,
    /// In replicas.
    demand: f64,
    replicas: u32,
}

impl View<'_> {
    /// `total` is over the pods of the object that has this name, or else over those asked about.
    pub(super) fn check_safe(
        &self,
        query: &Query<'_>,
        resolved: &Resolved,
        name: &str,
        pods: &[&Pod],
        total: f64,
    ) -> Result<(), Absence> {
        let objects = self.cluster.namespace(query.namespace);
        for hpa in objects.autoscalers.values() {
            let questions = hpa.metrics.iter().filter(|it| asks(it, query, name, objects));
            for sizing in questions.filter_map(|question| question.sizing) {
                let each = for_each_replica(sizing, resolved, objects, hpa);
                let scale = objects.group(&hpa.target).and_then(|it| it.scale.as_ref());
                let alive = || pods.iter().filter(|pod| pod.is_alive()).count() as u32;
                let replicas = scale.map_or_else(alive, |scale| scale.wanted);
                let demand = total / each;
                let case = Case { objects, hpa, resolved, pods, each, demand, replicas };
                // On a Pods metric, an HPA's tolerance is of the pods that it counts.
                let tolerance =
                    if let Sizing::EachPod(_) = sizing { 1.0 } else { WITHIN_TOLERANCE };
                // On a total, it is of those that exist, and the HPA then asks for just those.
                let existing = scale.map_or(replicas, |scale| scale.existing);
                let is_close = demand * tolerance <= existing.into();
                let asked =
                    if is_close { demand.ceil().min(existing.into()) } else { demand.ceil() };
                if asked < replicas.into() && replicas > hpa.min_replicas {
                    self.check_may_shrink(&case, sizing).map_err(Absence::InDoubt)?;
                } else if demand * tolerance > replicas.into() && self.is_only_backlog(&case) {
                    return Err(Absence::OnlyBacklog);
                }
            }
        }
        Ok(())
    }

    fn check_may_shrink(&self, case: &Case<'_>, sizing: Sizing) -> Result<(), Doubt> {
        let own = self.own_pods(case);
        let ledger = self.ledger(case, &own);
        // On a Pods metric the HPA counts a pod with no value at the target, unless that is Pending.
        let running = own.iter().filter(|pod| pod.phase == Phase::Running).count() as u32;
        let is_hpas_own_care = matches!(sizing, Sizing::EachPod(_)) && running >= case.replicas;
        // Otherwise only the values that are low by chance would get past a doubt.
        let need = case.demand * if case.hpa.lacks_values { ROOM_TO_END_A_DOUBT } else { 1.0 };
        let doubt = match ledger.doubt(need) {
            Some(fleet::Doubt::Unseen) => Some(fleet::Doubt::Unseen),
            _ if is_hpas_own_care => None,
            _ if self.may_lack_own_pods(case) => Some(fleet::Doubt::Unread),
            _ if own.is_empty() => None,
            doubt => doubt,
        };
        let refuses = |pod: &&Pod| {
            self.store.progress(pod, self.now).is_some_and(Progress::has_refused_lately)
        };
        match doubt {
            Some(fleet::Doubt::Unseen) => Err(Doubt::Unseen),
            Some(fleet::Doubt::Unread) => Err(Doubt::Unread),
            Some(fleet::Doubt::NotServing) => Err(Doubt::NotServing),
            None if own.iter().any(refuses) => Err(Doubt::Refusing),
            None if case.hpa.lacks_values && self.may_be_low_by_chance(case, &own) => {
                Err(Doubt::FirstValue)
            }
            None => Ok(()),
        }
    }

    fn ledger(&self, case: &Case<'_>, own: &[&Pod]) -> Ledger {
        let Case { objects, hpa, resolved, .. } = *case;
        let scale = objects.group(&hpa.target).and_then(|it| it.scale.as_ref());
        let sight = match scale {
            _ if self.cluster.is_stale(self.now) => Sight::Stale,
            Some(it) => {
                cluster::sight(&hpa.target, it.wanted, it.existing, &objects.pods_of(&hpa.target))
            }
            None => Sight::Whole,
        };
        let is_ordered = scale.is_some_and(|scale| scale.is_ordered);
        let hung = self.hung(own, &resolved.scope);
        let reading = |pod: &&Pod| match self.value_unless_hung(pod, &hung, &resolved.scope) {
            Ok(sample) if sample.value > 0.0 => Reading::Busy,
            Ok(_) | Err(Absence::NoSeriesMatches { .. }) => Reading::Idle,
            Err(Absence::Hung) => Reading::Hung,
            Err(_) => Reading::Missing,
        };
        let readings = Vec::from_iter(own.iter().map(|pod| (*pod, reading(pod))));
        let cold_start = cluster::apparent_cold_start(own.iter().copied());
        let replicas = Replicas { due: case.replicas, is_ordered, sight, sharing: 0 };
        cluster::ledger(replicas, readings.iter().copied(), cold_start, self.now)
    }

    /// A workload is left out of a namespace's total until one of its pages has had the metric.
    fn may_lack_own_pods(&self, case: &Case<'_>) -> bool {
        let targets = case.objects.pods_of(&case.hpa.target);
        let is_selected = |pod: &Pod| case.pods.iter().any(|it| it.name == pod.name);
        let is_silent = |pod: &Pod| self.store.is_silent(pod, &case.resolved.scope);
        targets.into_iter().any(|pod| is_silent(pod) && is_selected(pod))
    }

    /// Only the target's own pods can raise a doubt, and only in values that are of all of them.
    fn own_pods<'p>(&self, case: &Case<'p>) -> Vec<&'p Pod> {
        let targets = case.objects.pods_of(&case.hpa.target);
        let alive = targets.iter().filter(|pod| pod.is_alive());
        let names: BTreeSet<&str> = alive.map(|pod| pod.name.as_str()).collect();
        let mut own = self.counted(case.pods, &case.resolved.scope, case.resolved.mix);
        own.retain(|pod| names.contains(pod.name.as_str()));
        if own.len() == names.len() { own } else { Vec::new() }
    }

    /// An HPA shrinks to the highest of its last 5 minutes' values. After a gap that is the first
    /// one, however low by chance. So it waits a while for a high one.
    fn may_be_low_by_chance(&self, case: &Case<'_>, own: &[&Pod]) -> bool {
        let scope = &case.resolved.scope;
        let last_minute = Scope { window: LONGEST_WINDOW, ..scope.clone() };
        let usual = self.total(case.pods, &last_minute, case.resolved.mix);
        let usual = usual.map_or(case.demand, |it| it.sample.value / case.each);
        let windows = match case.demand.ceil().total_cmp(&usual.ceil()) {
            Ordering::Less => return true,
            Ordering::Equal if usual > 0.0 => WINDOWS_FOR_A_HIGH_VALUE,
            _ => WINDOWS_TO_FILL_A_POD,
        };
        // A namespace's other pods come and go all the time.
        let pods =
            if own.is_empty() { &self.counted(case.pods, scope, case.resolved.mix) } else { own };
        let of_pod = |pod: &&Pod| {
            let ready_changed = pod.ready_changed.map(|time| time - pod.clock_ahead);
            [ready_changed, pod.became_ready(), self.store.read_since(pod)]
        };
        let mut changes = pods.iter().flat_map(of_pod).chain([self.cluster.fresh_since]).flatten();
        changes.any(|time| self.now - time < windows * millis(scope.window))
    }

    /// Whether the load has piled up while pods were missing, and more replicas would not help.
    fn is_only_backlog(&self, case: &Case<'_>) -> bool {
        let own = self.own_pods(case);
        let ledger = self.ledger(case, &own);
        let serving_for = |pod: &Pod| Some(seconds(self.now - pod.became_ready()?));
        let value = |pod: &Pod| self.store.pod_value(self.cluster, pod, &case.resolved.scope).ok();
        let values = own.iter().filter_map(|pod| Some((serving_for(pod)?, value(pod)?.value)));
        let of_new = mean_of(values.clone(), true);
        if let Some(ceiling) = case.resolved.scope.metric.ceiling() {
            // A GPU that works off a backlog reads no more than one that is just full.
            let is_full = |mean: f64| mean > WITHIN_TOLERANCE * ceiling;
            return mean_of(values, false).is_some_and(is_full)
                && of_new.is_some_and(|it| !is_full(it));
        }
        // A few lost pods can stay so for days.
        let lacks_pods = ledger.working() + ledger.lost().min(case.replicas / 4) < case.replicas;
        self.is_much_waiting(&own, case.resolved)
            && (of_new.is_some_and(|mean| mean <= case.each)
                || ((lacks_pods || of_new.is_some()) && self.keeps_up(&own, &ledger)))
    }

    /// With all of its replicas. Engines that count no completions cannot show that.
    fn keeps_up(&self, own: &[&Pod], ledger: &Ledger) -> bool {
        let pods = own.iter().zip(&ledger.entries);
        let working = pods.filter(|(_, entry)| entry.state == State::Serving);
        let engines: Vec<Progress> =
            working.filter_map(|(pod, _)| self.store.progress(pod, self.now).copied()).collect();
        let Some(pace) = pace_when_full(&engines) else { return false };
        let arrivals = engines.iter().map(|engine| engine.arrivals).sum();
        let need = ledger.with_hidden_load(pods_to_keep_up(arrivals, pace));
        // The arrivals at the others are not known.
        let others = ledger.serving() - ledger.working();
        ledger.with_replacements(need.ceil() as u32) + others <= ledger.replicas.due
    }

    fn is_much_waiting(&self, pods: &[&Pod], Resolved { scope, .. }: &Resolved) -> bool {
        if !scope.metric.is(&field::IN_FLIGHT) && !scope.metric.is(&field::WAITING) {
            return false;
        }
        let total = |scope: &Scope| self.pod_values(pods, scope).ok().map(|values| values.sum());
        let of_waiting = Scope { metric: Metric::waiting(), ..scope.clone() };
        total(&of_waiting).zip(total(scope)).is_some_and(|(part, all)| part >= LEAST_WAITING * all)
    }
}

/// How much of the total makes one replica. An answer that is not the total has been divided by the
/// Ready pods, which cancels out.
fn for_each_replica(
    sizing: Sizing,
    resolved: &Resolved,
    objects: &Namespace,
    hpa: &Autoscaler,
) -> f64 {
    let ready = || objects.pods_of(&hpa.target).iter().filter(|pod| pod.counts_as_ready()).count();
    match sizing {
        Sizing::Value(target) if resolved.wants_total => target / ready().max(1) as f64,
        Sizing::Value(target) | Sizing::AverageValue(target) | Sizing::EachPod(target) => target,
    }
}

fn asks(question: &Question, query: &Query<'_>, name: &str, objects: &Namespace) -> bool {
    let is_about = |kind: &str| {
        question.about.as_ref().is_some_and(|about| about.is(&Reference::new(kind, name)))
    };
    let is_of_pods = matches!(question.sizing, Some(Sizing::EachPod(_)));
    let is_same_subject = || match &query.subject {
        Subject::Pods(Which::Matching(selector)) if is_of_pods => {
            let group = question.about.as_ref().and_then(|about| objects.group(about));
            group.is_some_and(|group| group.selector.as_ref() == Some(selector))
        }
        _ if is_of_pods => false,
        Subject::Groups(kind, Which::Named(_)) => is_about(kind.kind()),
        Subject::Target(target) => is_about(&target.kind),
        Subject::Namespace | Subject::External => {
            question.about.is_none() && query.options.narrows_as(&question.selector)
        }
        Subject::Groups(_, Which::Matching(_)) | Subject::Pods(_) => false,
    };
    question.metric.eq_ignore_ascii_case(query.metric) && is_same_subject()
}
