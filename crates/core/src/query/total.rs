//! How the values of several pods add up (value rule 1).

use std::collections::BTreeSet;

use super::question::Mix;
use super::view::View;
use crate::catalog::engine::{Quirk, quirk_of};
use crate::catalog::{Absence, Origin};
use crate::cluster::{Pod, Reference};
use crate::sample::Sample;
use crate::store::{Scope, Shown};

/// The sum over some pods.
pub(super) struct Total {
    pub sample: Sample,
    /// Of the pods that are read, each with the whole of a GPU that it shares.
    pub mean: f64,
    /// Its Ready pods, as the HPA counts them.
    pub ready: usize,
}

pub(super) struct PodValues<'p> {
    /// At least one, unless no pod was asked about.
    pub read: Vec<(&'p Pod, Sample)>,
    /// The serving pods whose load is no demand.
    pub hung: usize,
    /// Those whose page has the metric, in no series that the selector picks. They add nothing.
    pub unmatched: usize,
    /// The most telling reason among the pods that have no value.
    pub unread: Option<Absence>,
}

impl PodValues<'_> {
    pub fn sum(&self) -> f64 {
        self.read.iter().map(|(_, sample)| sample.value).sum()
    }
}

impl View<'_> {
    pub(super) fn total(&self, pods: &[&Pod], scope: &Scope, mix: Mix) -> Result<Total, Absence> {
        let counted = self.counted(pods, scope, mix);
        let count = |holds: fn(&Pod) -> bool| counted.iter().filter(|pod| holds(pod)).count();
        // Where no pod counts, the others say why not.
        let values = self.pod_values(if counted.is_empty() { pods } else { &counted }, scope)?;
        let mean = values.sum() / values.read.len() as f64;
        let sum = self.sum_of(&values, scope);
        let PodValues { read, hung, unmatched, unread } = values;
        let serving = count(Pod::is_serving) - hung;
        let known = read.len() + unmatched;
        if let Some(cause) = unread.filter(|_| known * 2 <= serving) {
            return Err(Absence::TooFewRead { read: known, serving, cause: cause.into() });
        }
        // An unread pod counts at the mean of the others. As 0, three dead exporters would shrink
        // ten pods to seven.
        let value = sum * (serving as f64 / known as f64);
        let time = read.iter().map(|(_, sample)| sample.time).max().unwrap_or(scope.now);
        Ok(Total { sample: Sample { value, time }, mean, ready: count(Pod::counts_as_ready) })
    }

    /// A shared GPU counts once.
    fn sum_of(&self, values: &PodValues<'_>, scope: &Scope) -> f64 {
        let pods = Vec::from_iter(values.read.iter().map(|(pod, _)| *pod));
        match self.store.parts_in_total(self.cluster, &pods, scope) {
            Some(parts) => {
                values.read.iter().zip(parts).map(|((_, it), part)| it.value * part).sum()
            }
            None => values.sum(),
        }
    }

    /// Fails if none of the pods has a value.
    pub(super) fn pod_values<'p>(
        &self,
        pods: &[&'p Pod],
        scope: &Scope,
    ) -> Result<PodValues<'p>, Absence> {
        let mut read = Vec::with_capacity(pods.len());
        let mut telling: Option<(&Pod, Absence)> = None;
        let hung = self.hung(pods, scope);
        let mut unmatched = 0;
        for pod in pods {
            let value = self.value_unless_hung(pod, &hung, scope);
            unmatched += usize::from(matches!(value, Err(Absence::NoSeriesMatches { .. })));
            match value {
                Ok(sample) => read.push((*pod, sample)),
                Err(cause) if telling.as_ref().is_none_or(|(_, it)| cause.says_more_than(it)) => {
                    telling = Some((pod, cause));
                }
                Err(_) => {}
            }
        }
        let unread = telling.map(|(pod, cause)| Absence::OfPod {
            pod: pod.name.clone(),
            more: pods.len() - read.len() - 1,
            cause: cause.into(),
        });
        match unread {
            Some(reason) if read.is_empty() => Err(reason),
            unread => Ok(PodValues { read, hung: hung.len(), unmatched, unread }),
        }
    }

    /// Only an engine's metric asks after that, since only then are the engines read.
    pub(super) fn hung<'p>(&self, pods: &[&'p Pod], scope: &Scope) -> Vec<&'p Pod> {
        match scope.metric.origin() {
            Origin::Engine => self.store.hung(pods, self.now),
            Origin::Gpu => Vec::new(),
        }
    }

    pub(super) fn value_unless_hung(
        &self,
        pod: &Pod,
        hung: &[&Pod],
        scope: &Scope,
    ) -> Result<Sample, Absence> {
        if hung.iter().any(|it| it.name == pod.name) {
            return Err(Absence::Hung);
        }
        self.store.pod_value(self.cluster, pod, scope)
    }

    /// The pods that should have a value.
    pub(super) fn counted<'p>(&self, pods: &[&'p Pod], scope: &Scope, mix: Mix) -> Vec<&'p Pod> {
        let mut counted = match (scope.metric.origin(), mix) {
            (Origin::Gpu, _) => self.with_gpus(pods, scope),
            (Origin::Engine, Mix::OneApplication) => pods.to_vec(),
            (Origin::Engine, Mix::AnyApplications) => self.of_workloads_that_have(pods, scope),
        };
        let workers = counted.iter().flat_map(|pod| &pod.workers);
        let workers = BTreeSet::from_iter(workers.map(|worker| &worker.name));
        if !workers.is_empty() {
            counted.retain(|pod| !workers.contains(&pod.name) || self.has_own_value(pod, scope));
        }
        counted
    }

    /// Whether a worker has more to add to its leader's. Most have no engine of their own.
    fn has_own_value(&self, worker: &Pod, scope: &Scope) -> bool {
        match (scope.metric.origin(), self.store.shown(worker, scope)) {
            (Origin::Gpu, _) => !scope.covers_workers,
            (Origin::Engine, Some(shown)) => shown == Shown::Series,
            (Origin::Engine, None) => self.store.engine_name(worker).is_some(),
        }
    }

    /// Under a resource name that is not known here, only its source says that a pod holds a GPU.
    /// Should that source vanish, the pod's siblings still show it.
    fn with_gpus<'p>(&self, pods: &[&'p Pod], scope: &Scope) -> Vec<&'p Pod> {
        let holds_gpu = |pod: &Pod| self.store.check_holds_gpu(pod, scope).is_ok();
        let controllers: BTreeSet<&Reference> = (pods.iter())
            .filter(|pod| holds_gpu(pod))
            .filter_map(|pod| pod.controller.as_ref())
            .collect();
        let has_sibling_with_gpu = |pod: &Pod| {
            pod.gpus.is_empty()
                && pod.controller.as_ref().is_some_and(|it| controllers.contains(it))
        };
        pods.iter().copied().filter(|pod| has_sibling_with_gpu(pod) || holds_gpu(pod)).collect()
    }

    fn of_workloads_that_have<'p>(&self, pods: &[&'p Pod], scope: &Scope) -> Vec<&'p Pod> {
        let may_have = |pod: &Pod| {
            let shown = self.store.shown(pod, scope);
            shown.map_or_else(|| self.may_have_engine(pod), |shown| shown == Shown::Series)
        };
        let workloads: BTreeSet<Reference> = (pods.iter())
            .filter(|pod| may_have(pod))
            .map(|pod| self.cluster.workload(pod))
            .collect();
        pods.iter().copied().filter(|pod| workloads.contains(&self.cluster.workload(pod))).collect()
    }

    pub(super) fn is_behind_gateway(&self, pod: &Pod) -> bool {
        self.cluster.namespace(&pod.namespace).gateway_before(pod).is_some()
    }

    /// A GPU pod whose page cannot be read may well have one.
    fn may_have_engine(&self, pod: &Pod) -> bool {
        let is_unread = || {
            matches!(
                self.store.check_engine_is_read(pod, self.now),
                Err(Absence::Unreadable { .. } | Absence::Overdue(_) | Absence::NotReadYet(_))
            )
        };
        // A mesh counts the requests of every app in it.
        let is_engine = |name: &str| quirk_of(name) != Some(Quirk::Sidecar) || !pod.gpus.is_empty();
        self.store.engine_name(pod).is_some_and(is_engine)
            || self.is_behind_gateway(pod)
            || (!pod.gpus.is_empty() && pod.scrape_target.ports_to_try().is_ok() && is_unread())
    }
}
