//! A GPU metric's value for one pod, or for one node.

use smallvec::SmallVec;

use super::aggregate::{Aggregate, Combined, DeviceValue};
use super::attribution::Attribution;
use super::devices::Holding;
use super::scope::Scope;
use super::source::Source;
use super::sources::Store;
use crate::catalog::sharing::Scheme;
use crate::catalog::{Absence, Aggregation, Field};
use crate::cluster::{Cluster, Pod};
use crate::parse::Device;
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
        let mut members: SmallVec<[Combined; 1]> = SmallVec::new();
        members.extend(self.of_own_gpus(cluster, pod, scope)?);
        for worker in scope.workers(pod) {
            members.extend(self.of_own_gpus(cluster, worker, scope).map_err(|cause| {
                Absence::OfWorker { pod: worker.name.clone(), cause: cause.into() }
            })?);
        }
        let group = Combined::of(members.iter().copied(), scope.metric.aggregation());
        Ok(group.ok_or(Absence::NoGpu)?.sample)
    }

    /// `None` if the pod holds none.
    fn of_own_gpus(
        &self,
        cluster: &Cluster,
        pod: &Pod,
        scope: &Scope,
    ) -> Result<Option<Combined>, Absence> {
        if self.check_holds_own_gpu(pod, scope).is_err() {
            return Ok(None);
        }
        let mut aggregate = Aggregate::new(&scope.metric);
        let is_sum = scope.metric.aggregation() == Aggregation::Sum;
        let mut reason = BestReason::default();
        let mut has_value = false;
        let mut has_all_devices = !is_sum;
        for source in self.gpu_sources(&pod.node) {
            let attribution = self
                .attribute(source, cluster, pod, scope)
                .and_then(|attribution| check_published(source, attribution, scope));
            let Some(Attribution { holdings, share }) = reason.or_note(attribution) else {
                continue;
            };
            has_all_devices = has_all_devices || are_all(source, &holdings, pod, scope);
            let factor = if is_sum { share } else { 1.0 };
            if is_sum {
                aggregate.expect(expected(&holdings, pod, scope));
            }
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
        aggregate.finish().filter(|_| has_all_devices).map(Some).ok_or(Absence::DeviceMissing)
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
            let with_field = holdings.iter().filter(|holding| has_field(holding, scope));
            aggregate.expect(with_field.map(|holding| holding.device()));
            aggregate.add_source(&holdings, |holding, field| {
                let outcome = mean(source, holding, field, 0, scope)?;
                Some(DeviceValue {
                    device: holding.device(),
                    sample: outcome.map_err(|absence| last_reason = absence).ok()?,
                    is_second_best: holding.is_owned(),
                })
            });
        }
        Ok(aggregate.finish().ok_or(last_reason)?.sample)
    }
}

fn asked_for(pod: &Pod, scope: &Scope) -> usize {
    let admitted = pod.gpus.iter().filter(|(container, _)| scope.admits(container));
    let claimed = if scope.container.is_empty() { pod.claimed_gpus } else { 0 };
    admitted.map(|(_, count)| *count as usize).sum::<usize>() + claimed as usize
}

fn has_field(holding: &Holding, scope: &Scope) -> bool {
    scope.metric.fields().iter().any(|(field, _)| holding.history(field).is_some())
}

/// The devices that a sum must cover. Where all that the pod asked for have the field, any further
/// one is another name for one of them.
fn expected<'a>(holdings: &[&'a Holding], pod: &Pod, scope: &Scope) -> Vec<&'a Device> {
    let covered = holdings.iter().filter(|it| it.is_owned() && has_field(it, scope)).count();
    let has_all = (1..=covered).contains(&asked_for(pod, scope));
    let counts = |holding: &&&Holding| !has_all || has_field(holding, scope);
    holdings.iter().filter(counts).map(|holding| holding.device()).collect()
}

/// Whether these are as many as the pod asked for. Several shares may be of one device.
fn are_all(source: &Source, holdings: &[&Holding], pod: &Pod, scope: &Scope) -> bool {
    holdings.len() >= asked_for(pod, scope)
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
    scope: &Scope,
) -> Result<Attribution<'a>, Absence> {
    let holdings = &attribution.holdings;
    if holdings.is_empty() || holdings.iter().any(|holding| has_field(holding, scope)) {
        return Ok(attribution);
    }
    let published: Vec<&Field> =
        holdings.iter().flat_map(|holding| &holding.histories).map(|it| &it.field).collect();
    Err(Absence::Unsupported {
        id: source.id.clone(),
        metric: scope.metric.name().to_owned(),
        instead: scope.metric.substitute(&published),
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
