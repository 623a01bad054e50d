//! Keeps a total that is in doubt from moving a workload (value rule 1).
//!
//! An HPA takes a total for the whole demand. Where it may be only a part, and the HPA would shrink
//! on it, there is no value, and the HPA holds. So too where it would grow for a mere backlog. Any
//! other HPA gets it.

use std::collections::BTreeSet;

use super::question::{Query, Resolved, Subject, Which};
use super::total::Total;
use super::view::View;
use crate::catalog::{Absence, Doubt};
use crate::cluster::{Autoscaler, Namespace, Pod, Question, Reference, has_unseen_pods};
use crate::sample::millis;
use crate::store::{LONGEST_WINDOW, Scope};

/// An HPA takes a value this close under its target for the target.
const WITHIN_TOLERANCE: f64 = 0.9;

/// A total, and one HPA that sizes its workload by it.
struct Case<'a> {
    objects: &'a Namespace,
    hpa: &'a Autoscaler,
    resolved: &'a Resolved,
    /// Those that the total is over.
    pods: &'a [&'a Pod],
    total: &'a Total,
    /// How much of the total makes one replica.
    each: f64,
    replicas: usize,
}

impl Case<'_> {
    /// In replicas.
    fn demand(&self) -> f64 {
        self.total.sample.value / self.each
    }
}

impl View<'_> {
    /// `total` is over the pods of the object that has this name.
    pub(super) fn check_safe(
        &self,
        query: &Query<'_>,
        resolved: &Resolved,
        name: &str,
        pods: &[&Pod],
        total: &Total,
    ) -> Result<(), Absence> {
        let objects = self.cluster.namespace(query.namespace);
        for hpa in objects.autoscalers.values() {
            let questions = hpa.metrics.iter().filter(|it| asks(it, query, name));
            for each in questions.filter_map(|it| for_each_replica(it, resolved, objects, hpa)) {
                let scale = objects.group(&hpa.target).and_then(|it| it.scale.as_ref());
                let replicas = scale.map_or(total.alive, |scale| scale.wanted as usize);
                let case = Case { objects, hpa, resolved, pods, total, each, replicas };
                if case.demand().ceil() < replicas as f64 {
                    self.check_may_shrink(&case).map_err(Absence::InDoubt)?;
                } else if case.demand() * WITHIN_TOLERANCE > replicas as f64
                    && let Some(own) = self.own_pods(&case)
                    && self.is_only_backlog(&own, resolved, replicas)
                {
                    return Err(Absence::OnlyBacklog);
                }
            }
        }
        Ok(())
    }

    fn check_may_shrink(&self, case: &Case<'_>) -> Result<(), Doubt> {
        let Case { objects, hpa, resolved, replicas, .. } = *case;
        let scale = objects.group(&hpa.target).and_then(|it| it.scale.as_ref());
        let lacks_pods = scale.is_some_and(|scale| {
            let seen = objects.pods_of(&hpa.target);
            has_unseen_pods(&hpa.target, scale.wanted, scale.existing, &seen)
        });
        if self.cluster.is_stale(self.now) || lacks_pods {
            return Err(Doubt::Unseen);
        }
        if self.may_lack_own_pods(case) {
            return Err(Doubt::Unread);
        }
        if let Some(own) = self.own_pods(case) {
            let own = self.total(&own, &resolved.scope, resolved.mix).map_err(|_| Doubt::Unread)?;
            if own.read < own.serving {
                return Err(Doubt::Unread);
            }
            if own.ready.min(own.serving) < replicas
                && holds_on_each_pod(&own, case.demand(), replicas)
            {
                return Err(Doubt::NotServing);
            }
        }
        if hpa.lacks_values && self.may_be_low_by_chance(case) {
            return Err(Doubt::FirstValue);
        }
        Ok(())
    }

    /// A workload is left out of a namespace's total until one of its pages has had the metric.
    fn may_lack_own_pods(&self, case: &Case<'_>) -> bool {
        let targets = case.objects.pods_of(&case.hpa.target);
        let is_selected = |pod: &Pod| case.pods.iter().any(|it| it.name == pod.name);
        let is_silent = |pod: &Pod| self.store.is_silent(pod, &case.resolved.scope);
        targets.into_iter().any(|pod| is_silent(pod) && is_selected(pod))
    }

    /// Only the target's own pods can raise a doubt, and only in a total that is over all of them.
    fn own_pods<'p>(&self, case: &Case<'p>) -> Option<Vec<&'p Pod>> {
        let targets = case.objects.pods_of(&case.hpa.target);
        let alive = targets.iter().filter(|pod| pod.is_alive());
        let names: BTreeSet<&str> = alive.map(|pod| pod.name.as_str()).collect();
        let mut own = self.counted(case.pods, &case.resolved.scope, case.resolved.mix);
        own.retain(|pod| names.contains(pod.name.as_str()));
        (!own.is_empty() && own.len() == names.len()).then_some(own)
    }

    /// An HPA shrinks to the highest of its last 5 minutes' values. After a gap that is the first
    /// one, however low by chance.
    fn may_be_low_by_chance(&self, case: &Case<'_>) -> bool {
        let last_ready = case.pods.iter().filter_map(|pod| pod.became_ready()).max();
        // A new pod takes a while to fill.
        if last_ready.is_some_and(|time| self.now - time < 2 * millis(case.resolved.scope.window)) {
            return true;
        }
        let scope = Scope { window: LONGEST_WINDOW, ..case.resolved.scope.clone() };
        let longer = self.total(case.pods, &scope, case.resolved.mix);
        longer.is_ok_and(|it| case.demand().ceil() < (it.sample.value / case.each).ceil())
    }
}

/// How much of the total makes one replica. An answer that is not the total has been divided by the
/// Ready pods, which cancels out.
fn for_each_replica(
    question: &Question,
    resolved: &Resolved,
    objects: &Namespace,
    hpa: &Autoscaler,
) -> Option<f64> {
    let target = question.target?;
    if !(question.is_value && resolved.wants_total) {
        return Some(target);
    }
    let ready = objects.pods_of(&hpa.target).iter().filter(|pod| pod.counts_as_ready()).count();
    Some(target / ready.max(1) as f64)
}

fn asks(question: &Question, query: &Query<'_>, name: &str) -> bool {
    let is_about = |kind: &str| {
        question.about.as_ref().is_some_and(|about| about.is(&Reference::new(kind, name)))
    };
    let is_same_subject = match &query.subject {
        Subject::Groups(kind, Which::Named(_)) => is_about(kind.kind()),
        Subject::Target(target) => is_about(&target.kind),
        Subject::Namespace | Subject::External => {
            question.about.is_none() && query.options.narrows_as(&question.selector)
        }
        Subject::Groups(_, Which::Matching(_)) | Subject::Pods(_) => false,
    };
    is_same_subject && question.metric.eq_ignore_ascii_case(query.metric)
}

/// Whether an HPA on the per-pod metric would hold. It leaves Pending pods out, and counts any
/// other pod with no value at the target. So does this with one that is not Ready, since it gets no
/// requests. `demand` is in replicas.
fn holds_on_each_pod(total: &Total, demand: f64, replicas: usize) -> bool {
    let counted = total.started.max(total.serving) as f64;
    let with_the_others = demand + counted - total.ready.min(total.serving) as f64;
    with_the_others >= WITHIN_TOLERANCE * counted || with_the_others.ceil() >= replicas as f64
}
