//! A GPU metric's value for one pod, or for one node.

use super::aggregate::{Aggregate, DeviceValue};
use super::attribution::Attribution;
use super::devices::Holding;
use super::scope::Scope;
use super::source::Source;
use super::sources::Store;
use crate::catalog::sharing::Scheme;
use crate::catalog::{Absence, Aggregation, Field, Metric};
use crate::cluster::{Cluster, Pod};
use crate::sample::Sample;

/// Of the reasons met on the way to a value, the one that says the most.
#[derive(Default)]
struct BestReason(Option<Absence>);

impl BestReason {
    fn note(&mut self, absence: Absence) {
        if self.0.as_ref().is_none_or(|best| absence.says_more_than(best)) {
            self.0 = Some(absence);
        }
    }

    /// Notes the reason if there is no value.
    fn or_note<T>(&mut self, outcome: Result<T, Absence>) -> Option<T> {
        outcome.map_err(|absence| self.note(absence)).ok()
    }
}

impl Store {
    /// A leader's covers its workers' GPUs.
    pub(super) fn gpu_value(
        &self,
        cluster: &Cluster,
        pod: &Pod,
        scope: &Scope,
    ) -> Result<Sample, Absence> {
        self.check_holds_gpu(pod, scope)?;
        pod.serving()?;
        let mut aggregate = Aggregate::new(&scope.metric);
        self.add_devices(&mut aggregate, cluster, pod, scope)?;
        for worker in scope.workers(pod) {
            self.add_devices(&mut aggregate, cluster, worker, scope).map_err(|cause| {
                Absence::OfWorker { pod: worker.name.clone(), cause: cause.into() }
            })?;
        }
        aggregate.finish().ok_or(Absence::DeviceMissing)
    }

    /// Fails if the pod holds GPUs and none has a value.
    fn add_devices<'a>(
        &'a self,
        aggregate: &mut Aggregate<'a>,
        cluster: &Cluster,
        pod: &Pod,
        scope: &Scope,
    ) -> Result<(), Absence> {
        if self.check_holds_own_gpu(pod, scope).is_err() {
            return Ok(());
        }
        let is_sum = scope.metric.aggregation() == Aggregation::Sum;
        let mut reason = BestReason::default();
        let mut has_value = false;
        let mut has_all_devices = !is_sum;
        for source in self.gpu_sources(&pod.node) {
            let attribution = self
                .attribute(source, cluster, pod, scope)
                .and_then(|attribution| check_published(source, attribution, &scope.metric));
            let Some(Attribution { holdings, share }) = reason.or_note(attribution) else {
                continue;
            };
            has_all_devices = has_all_devices || are_all(source, &holdings, pod, scope);
            let factor = if is_sum { share } else { 1.0 };
            aggregate.expect(holdings.iter().map(|holding| holding.device()));
            aggregate.add_source(&holdings, |holding, field| {
                let outcome = mean(source, holding, field, pod.first_sample_time(), scope)?;
                let sample = reason.or_note(outcome)?.times(factor);
                has_value = true;
                let is_second_best = !holding.is_owned();
                Some(DeviceValue { device: holding.device(), sample, is_second_best })
            });
        }
        if !has_value {
            let reason = reason.0.unwrap_or_else(|| self.lack_of_source(&pod.node));
            return Err(under_scheme(reason, pod.sharing));
        }
        if has_all_devices { Ok(()) } else { Err(Absence::DeviceMissing) }
    }

    /// Over all of a node's GPUs, whoever holds them. `pods` are the node's.
    pub(crate) fn node_value(
        &self,
        node: &str,
        pods: &[&Pod],
        scope: &Scope,
    ) -> Result<Sample, Absence> {
        let mut aggregate = Aggregate::new(&scope.metric);
        let mut last_reason = self.lack_of_source(node);
        for source in self.gpu_sources(node) {
            let host = source.devices.host(node);
            if host.is_none() && source.id.node().is_none() {
                continue;
            }
            if let Err(absence) = self.check_fresh(source, scope.now) {
                last_reason = absence;
                continue;
            }
            last_reason = Absence::NoGpuMetrics(source.id.clone());
            let unowned = host.into_iter().flat_map(|host| source.devices.unowned(host));
            let owned = pods.iter().flat_map(|pod| source.devices.held_by(pod));
            let holdings: Vec<&Holding> = unowned.chain(owned).collect();
            let has_field = |it: &&&Holding| {
                scope.metric.fields().iter().any(|(field, _)| it.history(field).is_some())
            };
            aggregate.expect(holdings.iter().filter(has_field).map(|holding| holding.device()));
            aggregate.add_source(&holdings, |holding, field| {
                let outcome = mean(source, holding, field, 0, scope)?;
                Some(DeviceValue {
                    device: holding.device(),
                    sample: outcome.map_err(|absence| last_reason = absence).ok()?,
                    is_second_best: holding.is_owned(),
                })
            });
        }
        aggregate.finish().ok_or(last_reason)
    }
}

/// Whether these are as many as the pod asked for. Several shares may be of one device.
fn are_all(source: &Source, holdings: &[&Holding], pod: &Pod, scope: &Scope) -> bool {
    let admitted = pod.gpus.iter().filter(|(container, _)| scope.admits(container));
    let asked: usize = admitted.map(|(_, count)| *count as usize).sum();
    holdings.len() >= asked
        || pod.sharing.is_some()
        || holdings.iter().any(|holding| source.devices.is_shared(holding))
}

/// The usual advice for a pod that no source names is of no use under these.
fn under_scheme(reason: Absence, scheme: Option<Scheme>) -> Absence {
    use Absence::{NamesNoPods, NoSource, NotAttributed, NotNamed};
    let is_unnamed =
        matches!(reason, NoSource { .. } | NamesNoPods(_) | NotNamed(_) | NotAttributed(_));
    match scheme.filter(|_| is_unnamed) {
        Some(Scheme::Hami) => Absence::NotInMonitor,
        Some(Scheme::Kai) => Absence::NotTraced,
        _ => reason,
    }
}

/// Fails if the source has the pod's devices, but none of the metric's fields for them.
fn check_published<'a>(
    source: &Source,
    attribution: Attribution<'a>,
    metric: &Metric,
) -> Result<Attribution<'a>, Absence> {
    let holdings = &attribution.holdings;
    let is_published = |field: &Field| holdings.iter().any(|it| it.history(field).is_some());
    if holdings.is_empty() || metric.fields().iter().any(|(field, _)| is_published(field)) {
        return Ok(attribution);
    }
    let published: Vec<&Field> =
        holdings.iter().flat_map(|holding| &holding.histories).map(|it| &it.field).collect();
    Err(Absence::Unsupported {
        id: source.id.clone(),
        metric: metric.name().to_owned(),
        instead: metric.substitute(&published),
    })
}

/// Over the window, of samples since `started`. `None` if the source does not publish the field.
fn mean(
    source: &Source,
    holding: &Holding,
    field: &Field,
    started: i64,
    scope: &Scope,
) -> Option<Result<Sample, Absence>> {
    let history = holding.history(field)?;
    Some(source.check_moving(holding).and_then(|()| history.mean(started, scope.window, scope.now)))
}
