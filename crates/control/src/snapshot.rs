//! Copies what one step needs out of the watched objects and the store.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use gpuscale_api::autoscaler::{GpuAutoscaler, Spec};
use gpuscale_core::catalog::{Absence, Fault, Metric, Names, Origin, UnknownMetric, field};
use gpuscale_core::cluster::{Gateway, Pod, Selected, Site, mend_selector, sight};
use gpuscale_core::parse::Counters;
use gpuscale_core::query::View;
use gpuscale_core::sample::Sample;
use gpuscale_core::store::{Need, Queue, Scope};
use gpuscale_fleet::{Replicas, Sight};
use gpuscale_policy::{self as policy, GatewayPod, Load};

use crate::input::{PodSnapshot, Scale, Snapshot};
use crate::observe::id;
use crate::spec::target;

/// An idle engine leaves its GPU at 0, and a health check that generates a token near that.
const BUSY_PERCENT: f64 = 20.0;

/// What is measured of each pod.
enum Signal {
    Metric(Metric),
    Queue,
}

impl Signal {
    fn of(spec: &Spec, names: &Names) -> Result<Self, UnknownMetric> {
        let Some(target) = &spec.target else { return Ok(Self::Queue) };
        let asked =
            names.resolve_any(&target.metric).ok_or_else(|| names.unknown(&target.metric))?;
        Ok(Self::Metric(asked.metric))
    }

    fn is_of_engines(&self) -> bool {
        match self {
            Self::Metric(metric) => metric.origin() == Origin::Engine,
            Self::Queue => true,
        }
    }

    fn includes_held(&self) -> bool {
        match self {
            Self::Metric(metric) => metric.includes_held(),
            Self::Queue => true,
        }
    }
}

/// What must be read of the pods' own pages for this spec.
pub fn pages_needed<'a>(view: View<'a>, spec: &Spec, pods: Vec<&'a Pod>) -> Vec<Need<'a>> {
    let metric = match Signal::of(spec, view.names) {
        Ok(Signal::Metric(metric)) => metric,
        Ok(Signal::Queue) => Metric::waiting(),
        Err(_) => return Vec::new(),
    };
    let scope = Scope::new(metric, Duration::ZERO, view.now);
    pods.into_iter().flat_map(|pod| view.store.needs(pod, &scope)).collect()
}

impl Snapshot {
    pub fn take(view: View<'_>, autoscaler: &GpuAutoscaler, scale: &Scale) -> Self {
        let namespace = autoscaler.metadata.namespace.as_deref().unwrap_or_default();
        let objects = view.cluster.namespace(namespace);
        let spec = &autoscaler.spec;
        let target = target(spec);
        let Selected { own: selected, sharing } = objects.selected_by(&target, &scale.selector);
        let seen = Vec::from_iter(selected.iter().map(|pod| pod.as_ref()));
        let watched = objects.group(&target).and_then(|group| group.scale.as_ref());
        let name = autoscaler.metadata.name.as_deref().unwrap_or_default();
        let gateway = objects.gateway(name);
        let signal = Signal::of(spec, view.names);
        let is_in_metric = signal.as_ref().is_ok_and(Signal::includes_held);
        let sight = match view.cluster.is_stale(view.now) {
            true => Sight::Stale,
            false => sight(&target, scale.replicas, scale.existing, &seen),
        };
        let is_ordered = watched.is_some_and(|scale| scale.is_ordered);
        let pods = (signal.map(|it| measure_all(view, &selected, &it, gateway.as_ref())))
            .and_then(|pods| unless_misspelled(pods, view.names));
        let at_rest =
            seen.iter().filter(|pod| gateway.as_ref().is_some_and(|it| is_at_rest(view, pod, it)));
        let describe_merge = |service| {
            let cure = mend_selector(namespace, service, name).replace('\n', " ");
            format!(
                "Service {service} has its old labels beside the gateway's, so every request fails. Run {cure}"
            )
        };
        let merged = gateway.as_ref().and_then(Gateway::service_with_merged_selector);
        Self {
            merged_selector: merged.map(describe_merge),
            at_rest: at_rest.map(|pod| pod.name.clone()).collect(),
            replicas: Replicas { due: scale.replicas, is_ordered, sight, sharing },
            first_ordinal: watched.map_or(0, |scale| scale.first_ordinal),
            failure: scale.failure.clone(),
            room: pods.as_ref().ok().and_then(|pods| room(view, pods)),
            trade: Default::default(),
            pods,
            rival: objects.rival(name, &target).cloned(),
            is_gpu_busy: spec.min_replicas == 0 && seen.iter().any(|pod| is_gpu_busy(view, pod)),
            gateway: gateway.map(|gateway| hear_all(view, &gateway, &seen, spec, is_in_metric)),
        }
    }
}

fn hear_all(
    view: View<'_>,
    gateway: &Gateway<'_>,
    backends: &[&Pod],
    spec: &Spec,
    is_in_metric: bool,
) -> policy::Gateway {
    let hear = |pod: &&Pod| GatewayPod {
        id: id(pod),
        is_ready: pod.ready && !pod.terminating,
        heard: view.store.hear(gateway, pod, view.now).cloned(),
    };
    let is_counted = |pod: &&Pod| {
        measure_queue(view, pod).is_err_and(|why| view.store.is_counted_by(gateway, pod, &why))
            && view.store.queued_at(gateway, pod, view.now).is_none()
    };
    policy::Gateway {
        is_in_path: gateway.is_in_path(),
        stands_in: backends.iter().any(is_counted),
        is_in_metric,
        concurrency: spec.concurrency.map(|it| it.max(1).into()),
        pods: gateway.running.iter().map(hear).collect(),
    }
}

/// A leader's group goes with any of its nodes.
fn site(view: View<'_>, pod: &Pod) -> Site {
    let workers = pod.workers.iter().map(|worker| view.cluster.nodes.site(&worker.node));
    let worse = |a: Site, b: Site| if b.fate() < a.fate() { b } else { a };
    workers.fold(view.cluster.nodes.site(&pod.node), worse)
}

/// A node that offers no GPUs, as where they are claimed, says nothing.
fn room(view: View<'_>, pods: &[PodSnapshot]) -> Option<u32> {
    let pool_and_size = |it: &PodSnapshot| {
        let node = it.site.node.as_ref().filter(|node| node.gpus > 0)?;
        Some((node.pool, it.pod.gpus_held())).filter(|(_, gpus)| *gpus > 0)
    };
    let pools = BTreeMap::from_iter(pods.iter().filter_map(pool_and_size));
    let rooms = pools.into_iter().map(|(pool, gpus)| view.cluster.nodes.room(pool, gpus));
    rooms.reduce(u32::saturating_add)
}

fn is_gpu_busy(view: View<'_>, pod: &Pod) -> bool {
    newest(view, pod, Metric::utilization()).is_ok_and(|percent| percent.value >= BUSY_PERCENT)
}

/// By its own page, or else by its GPU, or else since nothing leads past the gateway.
fn is_at_rest(view: View<'_>, pod: &Pod, gateway: &Gateway<'_>) -> bool {
    match (measure_queue(view, pod), newest(view, pod, Metric::utilization())) {
        (Ok(load), _) => load.running + load.waiting < 1.0,
        (_, Ok(percent)) => percent.value < BUSY_PERCENT,
        _ => gateway.is_only_way_to(pod),
    }
}

fn measure_all(
    view: View<'_>,
    pods: &[&Arc<Pod>],
    signal: &Signal,
    gateway: Option<&Gateway<'_>>,
) -> Vec<PodSnapshot> {
    let mut hung = Vec::new();
    if signal.is_of_engines() {
        hung = view.store.hung(&Vec::from_iter(pods.iter().map(|pod| pod.as_ref())), view.now);
    }
    let snapshot = |pod: &Arc<Pod>| {
        let has_hung = hung.iter().any(|it| it.name == pod.name);
        let load = if has_hung { Err(Absence::Hung) } else { measure(view, pod, signal, gateway) };
        PodSnapshot { pod: pod.as_replica(), site: site(view, pod), load }
    };
    let mut snapshots = Vec::from_iter(pods.iter().copied().map(snapshot));
    if let Signal::Metric(metric) = signal {
        count_shared_gpus_once(view, &mut snapshots, metric);
    }
    snapshots
}

fn count_shared_gpus_once(view: View<'_>, snapshots: &mut [PodSnapshot], metric: &Metric) {
    let read = snapshots.iter_mut().filter_map(|it| Some((&*it.pod, it.load.as_mut().ok()?)));
    let (pods, loads): (Vec<&Pod>, Vec<&mut Load>) = read.unzip();
    let scope = Scope::new(metric.clone(), Duration::ZERO, view.now);
    let parts = view.store.parts_in_total(view.cluster, &pods, &scope).into_iter().flatten();
    loads.into_iter().zip(parts).for_each(|(load, part)| load.value *= part);
}

/// A name that no page has is a slip in the spec if it is close to another. Any other may still
/// come, as a counter does with its first request.
fn unless_misspelled(
    pods: Vec<PodSnapshot>,
    names: &Names,
) -> Result<Vec<PodSnapshot>, UnknownMetric> {
    let slip = |pod: &PodSnapshot| {
        let Err(Absence::UnknownMetric(unknown)) = &pod.load else { return None };
        let is_on_page = names.resolve(&unknown.name).is_none();
        let closest = unknown.closest.clone().or(names.unknown(&unknown.name).closest)?;
        is_on_page.then(|| UnknownMetric { closest: Some(closest), ..unknown.clone() })
    };
    let mut slips = pods.iter().filter(|it| it.pod.is_serving()).map(slip);
    match slips.next().flatten() {
        Some(unknown) if slips.all(|it| it.is_some()) => Err(unknown),
        _ => Ok(pods),
    }
}

fn measure(
    view: View<'_>,
    pod: &Pod,
    signal: &Signal,
    gateway: Option<&Gateway<'_>>,
) -> Result<Load, Absence> {
    let queue = || match gateway {
        Some(gateway) => measure_behind(view, pod, gateway),
        None => measure_queue(view, pod).or_else(|why| measure_capped(view, pod).ok_or(why)),
    };
    let Signal::Metric(metric) = signal else { return queue() };
    let is_in_flight = metric.is(&field::IN_FLIGHT);
    let Sample { value, time } = match newest(view, pod, metric.clone()) {
        // It is in doubt then, and may still grow on what the pods show.
        Err(
            Absence::GatewayUnheard { .. } | Absence::Dropped { fault: Fault::CappedQueue, .. },
        ) if is_in_flight => return queue(),
        outcome => outcome?,
    };
    // An annotated engine may give only the sum.
    match is_in_flight.then(queue) {
        Some(Ok(queue)) => Ok(Load { value, ..queue }),
        _ => Ok(Load { time, value, ..Load::default() }),
    }
}

/// The gateway's counts stand in for those that the pod does not publish.
fn measure_behind(view: View<'_>, pod: &Pod, gateway: &Gateway<'_>) -> Result<Load, Absence> {
    let mut load = match measure_queue(view, pod) {
        Err(absence) if view.store.is_counted_by(gateway, pod, &absence) => {
            let scope = Scope::new(Metric::waiting(), Duration::ZERO, view.now);
            let Sample { value, time } = view.store.forwarded(gateway, pod, &scope)?;
            let own = view.store.capped_queue(pod, view.now).and_then(|it| it.running.ok());
            let beside_queue =
                || value - view.store.queued_at(gateway, pod, view.now).unwrap_or(0.0);
            let running = own.map_or_else(beside_queue, |own| own.value).clamp(0.0, value);
            Load::of_queue(time, running, value - running, Counters::default())
        }
        outcome => outcome?,
    };
    // The gateway holds what a pod refuses, and sends it again.
    load.counters.refused.take_if(|_| gateway.is_in_path());
    if load.counters.completed.is_none() && gateway.is_in_path() {
        let heard =
            gateway.running.iter().filter_map(|it| view.store.hear(gateway, it, view.now).ok());
        let backends = heard.filter_map(|heard| heard.page.backends.get(&pod.name));
        load.counters.completed = backends.map(|it| it.completed).reduce(|a, b| a + b);
    }
    Ok(load)
}

fn measure_queue(view: View<'_>, pod: &Pod) -> Result<Load, Absence> {
    let Queue { running, waiting, counters } = match view.store.queue(view.cluster, pod, view.now) {
        Ok(queue) => queue,
        Err(absence) => {
            let scope = Scope::new(Metric::waiting(), Duration::ZERO, view.now);
            let Sample { time, .. } = view.store.at_rest(view.cluster, pod, absence, &scope)?;
            return Ok(Load::of_queue(time, 0.0, 0.0, Counters::default()));
        }
    };
    let running = match running {
        // Triton does not say what is running. Its GPU then stands for one slot.
        Err(Absence::EngineLacks { .. }) => newest(view, pod, Metric::utilization())?.value / 100.0,
        running => running?.value,
    };
    Ok(Load::of_queue(waiting.time, running, waiting.value, counters.clone()))
}

/// With no reading from a full pod, the workload could not grow when it most needs to.
fn measure_capped(view: View<'_>, pod: &Pod) -> Option<Load> {
    let Queue { running, waiting, counters } = view.store.capped_queue(pod, view.now)?;
    let load = Load::of_queue(waiting.time, running.ok()?.value, waiting.value, counters.clone());
    Some(Load { is_capped: true, ..load })
}

fn newest(view: View<'_>, pod: &Pod, metric: Metric) -> Result<Sample, Absence> {
    view.store.pod_value(view.cluster, pod, &Scope::new(metric, Duration::ZERO, view.now))
}
