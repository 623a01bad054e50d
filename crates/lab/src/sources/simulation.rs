//! The simulated GPUs: who holds each, and how busy it is.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use gpuscale_sim::engine::{Ended, Engine, Model, Request, SECOND, Size};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::sources::engine::{self, USUAL_MODEL};
use crate::sources::model_server::ModelServer;
use crate::sources::pages::Response;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exporter {
    Usual,
    /// Without its Kubernetes setting, or on GKE without the right id type.
    NamesNoPods,
    /// On a GPU that has no `DCGM_FI_PROF_*` fields.
    NoProfiling,
    None,
}

#[derive(Default)]
pub struct Simulation(Mutex<World>);

/// The engines' clock.
static BEGAN: LazyLock<Instant> = LazyLock::new(Instant::now);

#[derive(Default)]
struct World {
    nodes: HashMap<String, Node>,
    /// By namespace, and `app` label or pod's name.
    loads: HashMap<(String, String), f64>,
    /// By namespace and pod's name.
    engines: HashMap<(String, String), Engine>,
    /// By namespace and `app` label.
    models: HashMap<(String, String), Model>,
    /// By namespace. Those of pods that have gone stay.
    model_servers: HashMap<String, Vec<Arc<ModelServer>>>,
    gateway_ids: Vec<u32>,
    /// By the namespace of the pod that was read.
    reads: HashMap<String, u64>,
    /// By an exporter's node, or an engine's pod.
    faults: HashMap<String, Fault>,
}

/// Makes a response of the page that would have been served.
type Fault = Arc<dyn Fn(String) -> Response + Send + Sync>;

struct Node {
    gpus: Vec<Option<Holder>>,
    exporter: Exporter,
    exporter_stop: Option<CancellationToken>,
}

#[derive(Clone)]
pub(crate) struct Holder {
    pub namespace: String,
    pub pod: String,
    pub container: String,
    pub app: String,
    /// Whether it has loaded its model.
    pub serving: bool,
}

pub(crate) struct Gpu {
    pub uuid: String,
    pub holder: Option<Holder>,
    pub utilization: f64,
}

impl Simulation {
    /// Sets the work that the pods labelled `app=APP` share, or that of one pod by its name. 100
    /// keeps a pod's GPUs fully busy. To a pod's engine it is the number of requests in
    /// flight.
    pub fn set_load(&self, namespace: &str, app: &str, load: f64) {
        self.0.lock().loads.insert((namespace.into(), app.into()), load);
    }

    /// The node's exporter stops listening, while its pod stays Running.
    pub fn kill_exporter(&self, node: &str) {
        self.0
            .lock()
            .nodes
            .get(node)
            .and_then(|node| node.exporter_stop.as_ref())
            .map(CancellationToken::cancel);
    }

    /// From now on the exporter on this node, or the engine in this pod, answers so.
    pub fn set_fault(
        &self,
        node_or_pod: &str,
        fault: impl Fn(String) -> Response + Send + Sync + 'static,
    ) {
        self.0.lock().faults.insert(node_or_pod.into(), Arc::new(fault));
    }

    /// For the app's engines that have had no request yet.
    pub fn set_model(&self, namespace: &str, app: &str, model: Model) {
        self.0.lock().models.insert((namespace.into(), app.into()), model);
    }

    /// Sends requests to the app's engines, each to the one with the fewest, until all have ended.
    /// Each has its time in seconds from now. `ended` gets what their clients see.
    pub async fn send_requests(
        &self,
        namespace: &str,
        app: &str,
        requests: impl Iterator<Item = (f64, Size)>,
        mut ended: impl FnMut(&Ended),
    ) {
        let clock = || BEGAN.elapsed().as_nanos() as u64;
        let began = clock();
        let request = |((time, size), id): ((f64, Size), u32)| {
            Request::new(id, began + (time * SECOND as f64) as u64, size)
        };
        let mut requests = requests.zip(0..).map(request).peekable();
        let mut engines = Vec::new();
        loop {
            tokio::time::sleep(Duration::from_millis(20)).await;
            let now = clock();
            let mut world = self.0.lock();
            while let Some(request) = requests.next_if(|request| request.arrived <= now) {
                world.advance(&engines, request.arrived, &mut ended);
                let chosen = world.route(namespace, app, request);
                engines.extend(chosen.filter(|key| !engines.contains(key)));
            }
            let in_flight = world.advance(&engines, now, &mut ended);
            if in_flight == 0 && requests.peek().is_none() {
                return;
            }
        }
    }

    /// How often the exporters and engines in this namespace have been read.
    pub fn reads(&self, namespace: &str) -> u64 {
        self.0.lock().reads.get(namespace).copied().unwrap_or(0)
    }

    /// Every one that has run in this namespace.
    pub fn model_servers(&self, namespace: &str) -> Vec<Arc<ModelServer>> {
        self.0.lock().model_servers.get(namespace).cloned().unwrap_or_default()
    }

    /// Of the processes that have been started as gateway pods.
    pub fn gateway_ids(&self) -> Vec<u32> {
        self.0.lock().gateway_ids.clone()
    }

    pub(crate) fn add_gateway(&self, process_id: u32) {
        self.0.lock().gateway_ids.push(process_id);
    }

    pub(crate) fn add_model(&self, namespace: &str, server: Arc<ModelServer>) {
        self.0.lock().model_servers.entry(namespace.into()).or_default().push(server);
    }

    pub(crate) fn respond(&self, namespace: &str, node_or_pod: &str, page: String) -> Response {
        let mut world = self.0.lock();
        *world.reads.entry(namespace.into()).or_default() += 1;
        let fault = world.faults.get(node_or_pod).cloned();
        drop(world);
        match fault {
            Some(fault) => fault(page),
            None => Response::Page(page),
        }
    }

    pub(crate) fn engine_page(&self, namespace: &str, app: &str, pod: &str) -> String {
        let world = self.0.lock();
        let model = world.model(namespace, app);
        let unused = Engine::new(model);
        let engine = world.engines.get(&(namespace.into(), pod.into())).unwrap_or(&unused);
        engine::page(engine, model, world.load(namespace, app, pod))
    }

    pub(crate) fn add_node(&self, name: &str, gpus: usize, exporter: Exporter) {
        self.0
            .lock()
            .nodes
            .insert(name.into(), Node { gpus: vec![None; gpus], exporter, exporter_stop: None });
    }

    pub(crate) fn exporter(&self, node: &str) -> Option<Exporter> {
        self.0.lock().nodes.get(node).map(|node| node.exporter)
    }

    pub(crate) fn has_exporter(&self, node: &str) -> bool {
        self.0.lock().nodes.get(node).is_some_and(|node| node.exporter_stop.is_some())
    }

    pub(crate) fn exporter_started(&self, node: &str, stop: CancellationToken) {
        self.0.lock().nodes.get_mut(node).map(|node| node.exporter_stop.replace(stop));
    }

    pub(crate) fn allocate(&self, node: &str, holder: &Holder, count: usize) {
        let mut world = self.0.lock();
        let free = world
            .nodes
            .get_mut(node)
            .into_iter()
            .flat_map(|node| &mut node.gpus)
            .filter(|gpu| gpu.is_none());
        free.take(count).for_each(|gpu| *gpu = Some(holder.clone()));
    }

    pub(crate) fn change_gpus_of(
        &self,
        namespace: &str,
        pod: &str,
        change: impl FnMut(&mut Option<Holder>),
    ) {
        let mut world = self.0.lock();
        let gpus = world.nodes.values_mut().flat_map(|node| &mut node.gpus);
        gpus.filter(|gpu| {
            gpu.as_ref().is_some_and(|it| it.namespace == namespace && it.pod == pod)
        })
        .for_each(change);
    }

    pub(crate) fn gpus(&self, node: &str) -> Vec<Gpu> {
        let world = self.0.lock();
        let utilization = |it: &Holder| world.load(&it.namespace, &it.app, &it.pod).min(100.0);
        let gpu = |(index, holder): (usize, &Option<Holder>)| Gpu {
            uuid: format!("GPU-{node}-{index}"),
            holder: holder.clone(),
            utilization: holder.as_ref().filter(|holder| holder.serving).map_or(0.0, utilization),
        };
        world
            .nodes
            .get(node)
            .into_iter()
            .flat_map(|node| node.gpus.iter().enumerate())
            .map(gpu)
            .collect()
    }
}

impl World {
    fn model(&self, namespace: &str, app: &str) -> Model {
        self.models.get(&(namespace.into(), app.into())).copied().unwrap_or(USUAL_MODEL)
    }

    /// Gives the engine's key. With no pod serving, the request is lost.
    fn route(&mut self, namespace: &str, app: &str, request: Request) -> Option<(String, String)> {
        let keys =
            self.serving(namespace, app).into_iter().map(|pod| (namespace.into(), pod.into()));
        let key = keys.min_by_key(|key| self.engines.get(key).map_or(0, Engine::in_flight))?;
        let model = self.model(namespace, app);
        self.engines.entry(key.clone()).or_insert_with(|| Engine::new(model)).accept(request);
        Some(key)
    }

    /// Gives the requests that these engines then have in flight.
    fn advance(
        &mut self,
        keys: &[(String, String)],
        now: u64,
        ended: &mut impl FnMut(&Ended),
    ) -> u32 {
        let mut in_flight = 0;
        for key in keys {
            let Some(engine) = self.engines.get_mut(key) else { continue };
            engine.advance(now, &mut *ended);
            in_flight += engine.in_flight();
        }
        in_flight
    }

    fn serving(&self, namespace: &str, app: &str) -> std::collections::BTreeSet<&str> {
        let holders = self.nodes.values().flat_map(|node| node.gpus.iter().flatten());
        holders
            .filter(|it| it.serving && it.namespace == namespace && it.app == app)
            .map(|it| &*it.pod)
            .collect()
    }

    /// A workload's load is spread evenly over its serving pods, so more of them really are less
    /// busy.
    fn load(&self, namespace: &str, app: &str, pod: &str) -> f64 {
        let of = |name: &str| self.loads.get(&(namespace.into(), name.into())).copied();
        of(pod).unwrap_or_else(|| {
            of(app).unwrap_or(0.0) / self.serving(namespace, app).len().max(1) as f64
        })
    }
}
