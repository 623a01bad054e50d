//! A GPU metric's value for one pod, or for one node.

use super::aggregate::{Aggregate, DeviceValue};
use super::attribution::Attribution;
use super::devices::Holding;
use super::scope::Scope;
use super::source::Source;
use super::sources::Store;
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
    pub(super) fn gpu_value(
        &self,
        cluster: &Cluster,
        pod: &Pod,
        scope: &Scope,
    ) -> Result<Sample, Absence> {
        self.check_holds_gpu(pod, scope)?;
        pod.serving()?;
        let mut aggregate = Aggregate::new(&scope.metric);
        let mut reason = BestReason::default();
        for source in self.gpu_sources(&pod.node) {
            let attribution = self
                .attribute(source, cluster, pod, scope)
                .and_then(|attribution| check_published(source, attribution, &scope.metric));
            let Some(Attribution { holdings, share }) = reason.or_note(attribution) else {
                continue;
            };
            let factor = if scope.metric.aggregation() == Aggregation::Sum { share } else { 1.0 };
            aggregate.add_source(&holdings, |holding, field| {
                let sample = reason.or_note(mean(
                    source,
                    holding,
                    field,
                    pod.first_sample_time(),
                    scope,
                )?)?;
                Some(DeviceValue {
                    device: holding.device(),
                    sample: sample.times(factor),
                    is_second_best: !holding.is_owned(),
                })
            });
        }
        let lack = || self.lack_of_source(&pod.node);
        aggregate.finish().ok_or_else(|| reason.0.unwrap_or_else(lack))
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
