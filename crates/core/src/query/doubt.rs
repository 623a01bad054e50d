//! Keeps a total that is in doubt from shrinking a workload (value rule 1).
//!
//! An HPA takes a total for the whole demand. Where it may be only a part, and the HPA would shrink
//! on it, there is no value, and the HPA holds. Any other HPA gets it, and can still grow.

use std::collections::BTreeSet;

use super::question::{Query, Resolved, Subject, Which};
use super::total::Total;
use super::view::View;
use crate::catalog::{Absence, Doubt};
use crate::cluster::{Pod, Question, Reference};

/// An HPA takes a value this close under its target for the target.
const WITHIN_TOLERANCE: f64 = 0.9;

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
        for autoscaler in objects.autoscalers.values() {
            let questions = autoscaler.metrics.iter().filter(|it| asks(it, query, name));
            for each in questions.filter_map(|question| question.target) {
                let scale = objects.group(&autoscaler.target).and_then(|it| it.scale.as_ref());
                let replicas = scale.map_or(total.alive, |scale| scale.wanted as usize);
                let demand = total.sample.value / each;
                if demand.ceil() >= replicas as f64 {
                    continue;
                }
                let targets = objects.pods_of(&autoscaler.target);
                let seen = targets.iter().filter(|pod| pod.is_counted_by(&autoscaler.target));
                let existing = scale.map_or(0, |scale| scale.existing.min(scale.wanted));
                if self.cluster.is_stale(self.now) || existing as usize > seen.count() {
                    return Err(Absence::InDoubt(Doubt::Unseen));
                }
                self.check_own_pods(resolved, pods, &targets, demand, replicas)
                    .map_err(Absence::InDoubt)?;
            }
        }
        Ok(())
    }

    /// Only the target's own pods can raise a doubt, and only in a total that is over all of them.
    fn check_own_pods(
        &self,
        resolved: &Resolved,
        pods: &[&Pod],
        targets: &[&Pod],
        demand: f64,
        replicas: usize,
    ) -> Result<(), Doubt> {
        let alive = targets.iter().filter(|pod| pod.is_alive());
        let names: BTreeSet<&str> = alive.map(|pod| pod.name.as_str()).collect();
        let mut own = self.counted(pods, &resolved.scope, resolved.mix);
        own.retain(|pod| names.contains(pod.name.as_str()));
        if own.is_empty() || own.len() < names.len() {
            return Ok(());
        }
        match self.total(&own, &resolved.scope, resolved.mix) {
            Ok(own) if own.read < own.serving => Err(Doubt::Unread),
            Ok(own) if own.serving < replicas && holds_on_each_pod(&own, demand, replicas) => {
                Err(Doubt::NotServing)
            }
            Ok(_) => Ok(()),
            Err(_) => Err(Doubt::Unread),
        }
    }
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
/// other pod with no value at the target. `demand` is in replicas.
fn holds_on_each_pod(total: &Total, demand: f64, replicas: usize) -> bool {
    let counted = total.started.max(total.serving) as f64;
    let with_the_others = demand + counted - total.serving as f64;
    with_the_others >= WITHIN_TOLERANCE * counted || with_the_others.ceil() >= replicas as f64
}
