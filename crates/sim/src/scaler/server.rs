//! The server's watches and readers, which fill the real cluster cache and the real store.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use gpuscale_api::autoscaler::GpuAutoscaler;
use gpuscale_api::gateway::LABEL;
use gpuscale_control::reduce;
use gpuscale_core::catalog::{Names, PodKey, SourceId};
use gpuscale_core::cluster::{self, Autoscaler, Cluster, Group, GroupKind, GroupScale, Phase};
use gpuscale_core::parse::{Counters, Page, PageValues};
use gpuscale_core::query::View;
use gpuscale_core::selector::Selector;
use gpuscale_core::store::Store;

use super::node_watch::NodeWatch;
use crate::front::Gateway;
use crate::kubernetes::{Kind, Lie, NAME, NAMESPACE, Pod, SELECTOR, Workload};
use crate::outage::Outage;
use crate::time::{SECOND, USUAL_BEGINNING};
use crate::world::World;

/// Between two confirmations of a watch that works.
const WATCH_PERIOD: u64 = 20 * SECOND;
const MAX_AGE: Duration = Duration::from_secs(30);
const PAGE_LIMIT: usize = 1 << 20;

/// What is read of each pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Signal {
    Requests,
    /// A pod has a node of its own, with an exporter. Its GPU is as busy as its slots are full.
    Gpu,
}

impl Signal {
    pub fn metric(self) -> &'static str {
        match self {
            Self::Requests => "requests_in_flight",
            Self::Gpu => "gpu_utilization",
        }
    }
}

pub type PageWriter = Box<dyn FnMut(&Pod) -> String>;

pub struct Server {
    pub cluster: Cluster,
    pub store: Store,
    /// As on an engine that counts less than vLLM does.
    pub hide: fn(&mut Counters),
    /// Writes a pod's page, for an engine that is not like vLLM.
    pub page_of: Option<PageWriter>,
    /// `None` where the pods have no page.
    pub signal: Option<Signal>,
    /// As in the workload's template.
    beginning: i64,
    /// How far its wall clock has been set forward.
    pub clock_ahead: i64,
    /// Without this it takes each pod for alone on its node, and so removes the idlest.
    pub sees_nodes: bool,
    node_watch: NodeWatch,
    names: Names,
    selector: Selector,
    pods: Vec<Watched>,
    autoscaler: Option<Rc<GpuAutoscaler>>,
    /// Whether each runs.
    gateway_pods: Vec<bool>,
}

struct Watched {
    object: Arc<cluster::Pod>,
    source: Option<SourceId>,
}

/// What one pod's sources say.
struct Figures {
    running: f64,
    waiting: f64,
    counters: Counters,
}

impl Server {
    pub fn new(signal: Option<Signal>) -> Self {
        Self {
            cluster: Cluster::default(),
            store: Store::new(MAX_AGE),
            hide: |_| (),
            page_of: None,
            signal,
            beginning: USUAL_BEGINNING,
            clock_ahead: 0,
            sees_nodes: true,
            node_watch: NodeWatch::default(),
            names: Names::default(),
            selector: SELECTOR.parse().unwrap_or_default(),
            pods: Vec::new(),
            autoscaler: None,
            gateway_pods: Vec::new(),
        }
    }

    pub fn view(&self, now: u64) -> View<'_> {
        View { names: &self.names, cluster: &self.cluster, store: &self.store, now: self.wall(now) }
    }

    pub(super) fn wall(&self, now: u64) -> i64 {
        self.beginning + now as i64 + self.clock_ahead
    }

    pub fn gateway_pod(position: usize) -> PodKey {
        (NAMESPACE.into(), format!("gateway-{position}"))
    }

    pub(super) fn selector(&self) -> &Selector {
        &self.selector
    }

    pub(super) fn collect(&mut self, world: &World) {
        self.beginning = world.kubernetes.workload.template.beginning;
        if !world.is_at(world.timing.reads_at) {
            return;
        }
        if !world.outages.cut_off_server() {
            self.watch(world);
        }
        if !world.outages.has(Outage::Pages) {
            self.read_pods(world);
        }
        if let Some(gateway) = world.front.gateway() {
            self.read_gateway(world, gateway);
        }
    }
}

/// The watches.
impl Server {
    pub(super) fn watch_hpa(&mut self, hpa: &Autoscaler) {
        self.cluster.set_autoscaler(NAMESPACE, "HorizontalPodAutoscaler/llm", Some(hpa.clone()));
    }

    pub(super) fn watch_autoscaler(&mut self, autoscaler: &Rc<GpuAutoscaler>) {
        if self.autoscaler.as_ref().is_none_or(|known| !Rc::ptr_eq(known, autoscaler)) {
            self.cluster.set_autoscaler(
                NAMESPACE,
                &Autoscaler::own_key(NAME),
                Some(reduce(autoscaler)),
            );
            self.autoscaler = Some(autoscaler.clone());
        }
    }

    fn watch(&mut self, world: &World) {
        let objects = &world.kubernetes;
        [&objects.workload]
            .into_iter()
            .chain(&objects.neighbour)
            .for_each(|it| self.watch_workload(it));
        if world.outages.has(Outage::PodWatch) {
            return;
        }
        if let Some(tenancy) = objects.tenancy.as_ref().filter(|_| self.sees_nodes) {
            let now = self.wall(world.now);
            self.node_watch.follow(tenancy, &mut self.cluster, now);
        }
        let known = self.pods.iter().map(|it| Arc::as_ptr(&it.object));
        if !objects.pods().map(|pod| Arc::as_ptr(&pod.object)).eq(known) {
            self.watch_pods(world);
        }
        if let Some(gateway) = world.front.gateway() {
            self.watch_gateway_pods(gateway);
        }
        if world.now % WATCH_PERIOD < SECOND {
            self.cluster.confirm("pods", self.wall(world.now));
        }
    }

    fn watch_workload(&mut self, workload: &Workload) {
        let kind = match workload.kind {
            Kind::Deployment => GroupKind::Deployment,
            Kind::StatefulSet => GroupKind::StatefulSet,
        };
        let scale = GroupScale {
            wanted: workload.replicas,
            existing: workload.existing(),
            is_ordered: workload.kind == Kind::StatefulSet,
            first_ordinal: workload.first_ordinal,
            ..GroupScale::default()
        };
        let known = self.cluster.namespace(NAMESPACE).group(&workload.reference());
        let counts = |it: &GroupScale| (it.wanted, it.existing, it.first_ordinal);
        if known.and_then(|group| group.scale.as_deref()).map(counts) != Some(counts(&scale)) {
            let selector = Some(self.selector.clone());
            let group = Group { selector, scale: Some(scale.into()), ..Group::default() };
            self.cluster.set_group(kind, NAMESPACE, workload.name, Some(group));
        }
    }

    fn watch_pods(&mut self, world: &World) {
        let objects = &world.kubernetes;
        let mut old = std::mem::take(&mut self.pods);
        for Pod { object, .. } in objects.pods() {
            let earlier = old.extract_if(.., |it| it.object.name == object.name).next();
            if earlier.as_ref().is_none_or(|it| !Arc::ptr_eq(&it.object, object)) {
                let owner =
                    objects.neighbour.as_ref().filter(|it| object.name.starts_with(it.name));
                self.watch_pod(object, owner.unwrap_or(&objects.workload));
            }
            let is_same_run =
                earlier.as_ref().is_some_and(|it| it.object.started == object.started);
            let mut source = earlier.and_then(|it| it.source);
            source.take_if(|_| !is_same_run).inspect(|id| self.store.remove(id));
            self.pods.push(Watched { object: object.clone(), source });
        }
        for gone in old {
            self.cluster.set_pod(NAMESPACE, &gone.object.name, None);
            gone.source.inspect(|id| self.store.remove(id));
        }
    }

    fn watch_pod(&mut self, pod: &cluster::Pod, owner: &Workload) {
        if let Some(replica_set) = pod.controller.as_ref().filter(|it| it.kind == "ReplicaSet") {
            let group = Group { controller: Some(owner.reference()), ..Group::default() };
            self.cluster.set_group(
                GroupKind::ReplicaSet,
                NAMESPACE,
                &replica_set.name,
                Some(group),
            );
        }
        let node = if self.sees_nodes || pod.node.is_empty() { &pod.node } else { &pod.name };
        let seen = cluster::Pod { node: node.clone(), ..pod.clone() };
        self.cluster.set_pod(NAMESPACE, &pod.name, Some(seen));
    }

    fn watch_gateway_pods(&mut self, gateway: &Gateway) {
        let running = || (0..gateway.size()).map(|pod| gateway.is_running(pod));
        if running().eq(self.gateway_pods.iter().copied()) {
            return;
        }
        self.gateway_pods = running().collect();
        for (position, is_running) in running().enumerate() {
            let (namespace, name) = Self::gateway_pod(position);
            let pod = cluster::Pod {
                namespace,
                name: name.clone(),
                labels: Arc::new([(LABEL.into(), NAME.into())].into()),
                phase: Phase::Running,
                ready: is_running,
                all_containers_running: is_running,
                ..cluster::Pod::default()
            };
            self.cluster.set_pod(NAMESPACE, &name, Some(pod));
        }
    }
}

/// The readers.
impl Server {
    /// Only a pod that the server knows to be serving is read, at the address that it knows.
    fn read_pods(&mut self, world: &World) {
        let Some(signal) = self.signal else { return };
        let now = self.wall(world.now);
        for (position, pod) in world.kubernetes.pods().enumerate().filter(|(_, it)| it.listens()) {
            // Unless the watch is behind, it is found at once.
            let position = position.min(self.pods.len());
            let (before, rest) = self.pods.split_at_mut(position);
            let is_same = |it: &&mut Watched| {
                it.object.uid_start == pod.object.uid_start && it.object.name == pod.object.name
            };
            let Some(watched) = rest.iter_mut().chain(before).find(is_same) else { continue };
            let Some(mut figures) = Figures::of(pod) else { continue };
            (self.hide)(&mut figures.counters);
            match signal {
                Signal::Gpu => watched.read_gpu(&mut self.store, pod, &figures, now),
                Signal::Requests if watched.object.is_serving() => {
                    let (namespace, name) = pod.object.key();
                    let page = match &mut self.page_of {
                        Some(write) => Page::read_own(
                            write(pod).as_bytes(),
                            PAGE_LIMIT,
                            (&namespace, &name),
                            &[],
                        )
                        .ok(),
                        None => Some(Page::of_engine(
                            (namespace, name),
                            figures.running,
                            figures.waiting,
                            figures.counters,
                        )),
                    };
                    page.into_iter()
                        .for_each(|page| watched.read_engine(&mut self.store, page, now));
                }
                Signal::Requests => {}
            }
        }
    }

    fn read_gateway(&mut self, world: &World, gateway: &Gateway) {
        for pod in (0..gateway.size()).filter(|pod| !world.outages.has(Outage::GatewayPage(*pod))) {
            if let Some(page) = gateway.page(pod, world.now) {
                let now = self.wall(world.now);
                self.store.record_gateway(&Self::gateway_pod(pod), Ok(page.into()), now);
            }
        }
    }
}

impl Watched {
    fn read_engine(&mut self, store: &mut Store, page: Page, now: i64) {
        let id = self.source.get_or_insert_with(|| {
            let id = SourceId::Engine { pod: self.object.key(), serial: 0 };
            store.add(id.clone());
            id
        });
        store.record(id, Ok(page), now);
    }

    fn read_gpu(&mut self, store: &mut Store, pod: &Pod, figures: &Figures, now: i64) {
        let percent = (100.0 * figures.running / f64::from(pod.template.model.slots())).min(100.0);
        let page = format!(
            "DCGM_FI_DEV_GPU_UTIL{{UUID=\"{0}\",namespace=\"{NAMESPACE}\",pod=\"{0}\"}} {1}",
            self.object.name, percent as u32
        );
        if let Some((id, values)) = self.source.as_ref().zip(PageValues::of(page.as_bytes())) {
            store.update(id, &values, now);
        } else if let Ok(page) = Page::read(page.as_bytes(), PAGE_LIMIT) {
            let id = SourceId::Exporter { node: self.object.node.clone(), uid: String::new() };
            store.add(id.clone());
            store.record(self.source.insert(id), Ok(page), now);
        }
    }
}

impl Figures {
    /// `None` if its page stalls.
    fn of(pod: &Pod) -> Option<Self> {
        let mut figures = Self {
            running: pod.engine.running().into(),
            waiting: pod.engine.waiting().into(),
            counters: pod.engine.counters().clone(),
        };
        if pod.counted_before > 0.0 {
            figures.recount(|count| count + pod.counted_before);
        }
        for lie in &pod.lies {
            match *lie {
                Lie::Stall => return None,
                Lie::Running(count) => figures.running = count,
                Lie::Waiting(count) => figures.waiting = count,
                Lie::Counters(count) => figures.recount(|_| count),
            }
        }
        Some(figures)
    }

    /// Every count, as a function makes it of the true one.
    fn recount(&mut self, count: impl Fn(f64) -> f64) {
        let Counters { completed, waits, first_tokens, times_per_token, token_times, .. } =
            &mut self.counters;
        *completed = completed.map(&count);
        for histogram in [waits, first_tokens, times_per_token] {
            histogram.iter_mut().for_each(|(_, requests)| *requests = count(*requests));
        }
        if let Some(sum) = token_times {
            sum.count = count(sum.count);
            sum.seconds = count(sum.seconds);
        }
    }
}
