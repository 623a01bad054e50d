//! What the gateways' pods have said, and what that adds to a pod's requests (value rule 10).

use super::gateway_source::{GatewaySource, Heard};
use super::history::History;
use super::scope::Scope;
use super::sources::Store;
use crate::catalog::{Absence, Field, PodKey, ReadFailure, field};
use crate::cluster::{Cluster, Gateway, Pod};
use crate::parse::GatewayPages;
use crate::sample::Sample;

/// A gateway pod is read every second, and is unheard after this long.
const LONGEST_SILENCE_MS: i64 = 5000;

impl Store {
    /// Takes the outcome of a read that began at `now`.
    pub fn record_gateway(
        &mut self,
        pod: &PodKey,
        outcome: Result<GatewayPages, ReadFailure>,
        now: i64,
    ) {
        let source = self.gateways.entry(pod.clone()).or_default();
        match outcome {
            Ok(pages) => source.record(pages, now),
            Err(failure) => source.failure = Some(failure),
        }
    }

    pub fn retain_gateways(&mut self, is_kept: impl Fn(&PodKey) -> bool) {
        self.gateways.retain(|pod, _| is_kept(pod));
    }

    /// `pod` is one of the gateway's.
    pub fn hear(&self, gateway: &Gateway<'_>, pod: &Pod, now: i64) -> Result<&Heard, Absence> {
        self.gateway_source(gateway, pod, now).map(|source| &source.heard)
    }

    fn gateway_source(
        &self,
        gateway: &Gateway<'_>,
        pod: &Pod,
        now: i64,
    ) -> Result<&GatewaySource, Absence> {
        let of_pod = self.gateways.get(&pod.key());
        let said = of_pod.and_then(|it| it.workloads.get(gateway.name).or(it.workloads.get("")));
        let why = match (said, of_pod.and_then(|it| it.failure.as_ref())) {
            (Some(Ok(source)), _) if (now - source.heard.time).abs() <= LONGEST_SILENCE_MS => {
                return Ok(source);
            }
            (_, Some(failure)) => failure.to_string(),
            (Some(Err(obstacle)), _) => obstacle.clone(),
            (None, _) if of_pod.is_some() => "it has not seen this GpuAutoscaler".into(),
            _ => "it has not been read lately".into(),
        };
        Err(Absence::GatewayUnheard { pod: pod.name.clone(), why })
    }

    /// The requests that all of a gateway's pods hold.
    pub fn held(&self, gateway: &Gateway<'_>, scope: &Scope) -> Result<Sample, Absence> {
        self.sum_over(gateway, scope, |source| Some(&source.held))
    }

    /// Whether the gateway's counts stand in for those that this pod does not publish.
    pub fn is_counted_by(&self, gateway: &Gateway<'_>, pod: &Pod, absence: &Absence) -> bool {
        let is_mute = match absence {
            Absence::EngineLacks { .. } => true,
            Absence::Dropped { fault, .. } if fault.hides_requests() => true,
            _ => self.engine_name(pod).is_none(),
        };
        is_mute && pod.is_serving() && gateway.is_in_path() && !gateway.running.is_empty()
    }

    /// The requests that the gateway has given the pod, and that have not ended.
    pub fn forwarded(
        &self,
        gateway: &Gateway<'_>,
        pod: &Pod,
        scope: &Scope,
    ) -> Result<Sample, Absence> {
        self.sum_over(gateway, scope, |source| source.in_flight.get(&pod.name))
    }

    /// Those of them that seem to wait at the pod now. `None` where the gateway cannot tell.
    pub fn queued_at(&self, gateway: &Gateway<'_>, pod: &Pod, now: i64) -> Option<f64> {
        let heard = gateway.running.iter().filter_map(|it| self.hear(gateway, it, now).ok());
        heard.filter_map(|it| it.page.backends.get(&pod.name)?.queued).reduce(|a, b| a + b)
    }

    /// Each serving pod has an equal part of the held requests, so a total counts them once.
    pub(super) fn value_behind(
        &self,
        cluster: &Cluster,
        gateway: &Gateway<'_>,
        pod: &Pod,
        scope: &Scope,
    ) -> Result<Sample, Absence> {
        let field = scope.metric.preferred_field();
        let includes_held = scope.metric.includes_held();
        let is_of_requests = includes_held || *field == field::RUNNING;
        let at_pod = match self.engine_value(cluster, pod, scope) {
            Err(absence) if is_of_requests && self.is_counted_by(gateway, pod, &absence) => {
                self.value_from(cluster, gateway, pod, scope)
            }
            outcome => outcome,
        }?;
        if !includes_held {
            return Ok(at_pod);
        }
        let objects = cluster.namespace(&pod.namespace);
        let share =
            self.held(gateway, scope)?.divided_by(objects.serving_pods_of(gateway.target).max(1));
        Ok(Sample { value: at_pod.value + share.value, ..at_pod })
    }

    /// What a pod has been given is running, unless the pod says that it waits or that fewer run.
    fn value_from(
        &self,
        cluster: &Cluster,
        gateway: &Gateway<'_>,
        pod: &Pod,
        scope: &Scope,
    ) -> Result<Sample, Absence> {
        let forwarded = self.forwarded(gateway, pod, scope)?;
        let own = |field: Field| {
            let sample =
                self.engine_value(cluster, pod, &Scope { metric: field.into(), ..scope.clone() });
            sample.ok().map(|sample| sample.value)
        };
        let beyond_running = || Some((forwarded.value - own(field::RUNNING)?).max(0.0));
        let waiting = own(field::WAITING).or_else(beyond_running).unwrap_or(0.0);
        let value = match scope.metric.preferred_field() {
            field if *field == field::WAITING => waiting,
            field if *field == field::RUNNING => (forwarded.value - waiting).max(0.0),
            _ => forwarded.value,
        };
        Ok(Sample { value, ..forwarded })
    }

    /// A pod that the Service sends to must be heard, or the sum would be too low. It has the time
    /// of its oldest part.
    fn sum_over(
        &self,
        gateway: &Gateway<'_>,
        scope: &Scope,
        history: impl Fn(&GatewaySource) -> Option<&History>,
    ) -> Result<Sample, Absence> {
        let mut sum = Sample { value: 0.0, time: scope.now };
        for pod in &gateway.running {
            let source = match self.gateway_source(gateway, pod, scope.now) {
                Err(_) if !pod.ready || pod.terminating => continue,
                outcome => outcome?,
            };
            let mean = history(source).map(|it| it.mean(0, scope.window, scope.now)).transpose()?;
            sum.value += mean.map_or(0.0, |mean| mean.value);
            sum.time = sum.time.min(source.heard.time);
        }
        Ok(sum)
    }
}
