//! The world with its controllers stopped, so that no pod comes or goes unless the test says so. The
//! test also writes the pages of the pods, and the figures on the gateway's.

use std::collections::BTreeMap;
use std::rc::Rc;

use gpuscale_api::autoscaler::{Condition, ConditionKind, Spec, Status};
use gpuscale_control::{Event, Rescale};
use gpuscale_core::catalog::SourceId;
use gpuscale_core::cluster::{Cluster, Phase, Pod};
use gpuscale_core::parse::{GatewayPage, Page};
use gpuscale_sim::engine::Model;
use gpuscale_sim::front::{Front, Routing};
use gpuscale_sim::kubernetes::{Kind, Kubernetes, Life, Template, Workload};
use gpuscale_sim::scaler::{Leader, Server};
use gpuscale_sim::{Limits, Outage, SECOND, Timing, World};
use serde_json::{Value, json};

const DAY: i64 = 86_400_000;

pub fn target(each: f64) -> Value {
    json!({"target": {"metric": "requests_in_flight", "averageValue": each}})
}

pub fn objective() -> Value {
    json!({"objective": {"queueWait": "2s"}})
}

#[derive(Clone, Default)]
pub struct Engine {
    pub running: f64,
    pub waiting: f64,
    /// Each second.
    pub completes: f64,
    pub completed: f64,
    /// The same of its tokens.
    pub generates: f64,
    pub generated: f64,
    /// With histograms of waits and first tokens: the requests that have waited over 5 s, and whether they now do.
    pub late: Option<f64>,
    pub ends_late: bool,
    /// Reads of its page get no answer.
    pub stalls: bool,
    /// In place of vLLM's.
    pub page: Option<&'static str>,
}

impl Engine {
    pub fn running(running: f64) -> Self {
        Self { running, ..Self::default() }
    }

    fn page(&self) -> String {
        let Self { running, waiting, completed, generated, .. } = self;
        let bucket = |bound: &str, count: f64| {
            ["request_queue_time", "time_to_first_token"]
                .map(|name| format!("vllm:{name}_seconds_bucket{{le=\"{bound}\"}} {count}\n"))
                .concat()
        };
        let waits = self.late.map_or(String::new(), |late| {
            bucket("2", completed - late)
                + &bucket("5", completed - late)
                + &bucket("+Inf", *completed)
        });
        self.page.map(String::from).unwrap_or(format!(
            "vllm:num_requests_running {running}\nvllm:num_requests_waiting {waiting}\n\
             vllm:request_success_total {completed}\nvllm:generation_tokens_total {generated}\n{waits}"
        ))
    }
}

pub struct Stage {
    pub world: World,
    pub leader: Leader,
    /// By pod.
    pub engines: BTreeMap<String, Engine>,
    /// What each gateway pod says of its requests. One with none is not heard.
    pub gateways: Vec<Option<GatewayPage>>,
}

impl Stage {
    /// With the pods `p0`, `p1` and so on, which have served for a day and run this many requests.
    pub fn new(spec: Value, running: &[f64]) -> Self {
        Self::with(spec, running, Routing::Random)
    }

    pub fn behind_gateway(spec: Value, running: &[f64]) -> Self {
        let mut stage = Self::with(spec, running, Routing::Gateway);
        stage.gateways = vec![Some(GatewayPage::default()); 2];
        stage.world.outages.0.extend([Outage::GatewayPage(0), Outage::GatewayPage(1)]);
        stage
    }

    fn with(mut spec: Value, running: &[f64], routing: Routing) -> Self {
        let workload = Workload::new("llm", Kind::Deployment, 0, Template::new(Model::Slots(8), 0));
        let objects = Kubernetes::new(workload, |usual| {
            spec["scaleTargetRef"] = json!(usual.scale_target_ref);
            spec.as_object_mut().unwrap().entry("maxReplicas").or_insert(20.into());
            *usual = serde_json::from_value(spec).unwrap();
        });
        let mut world =
            World::new(objects, Front::new(routing, 2, 0), Timing::PROMPT, Limits::default());
        world.outages.set(Outage::Controllers, true);
        let mut leader = Leader::new(None);
        leader.log = Some(Default::default());
        let mut stage = Self { world, leader, engines: BTreeMap::new(), gateways: Vec::new() };
        stage.set_replicas(running.len() as u32);
        for (number, running) in running.iter().enumerate() {
            let name = format!("p{number}");
            let now = stage.wall();
            stage.create_pod(&name);
            stage.make_ready(&name, Engine::running(*running));
            stage.edit_pod(&name, |pod| {
                (pod.created, pod.started) = (now - 2 * DAY, now - 2 * DAY);
                pod.ready_changed = Some(now - DAY);
            });
        }
        stage
    }

    /// Gives the replicas at the end.
    pub fn run(&mut self, seconds: u32) -> u32 {
        for _ in 0..seconds {
            self.read_engines();
            self.read_gateways();
            self.world.tick(&mut self.leader);
        }
        self.replicas()
    }

    fn read_engines(&mut self) {
        let time = self.wall() + SECOND as i64;
        let store = &mut self.leader.server.store;
        for (name, engine) in &mut self.engines {
            engine.completed += engine.completes;
            engine.generated += engine.generates;
            if let Some(late) = engine.late.as_mut().filter(|_| engine.ends_late) {
                *late += engine.completes;
            }
            let id = SourceId::Engine { pod: ("n".into(), name.clone()), serial: 0 };
            store.add(id.clone());
            if !engine.stalls {
                let page = Page::read_own(engine.page().as_bytes(), 1 << 20, ("n", name), &[]);
                store.record(&id, Ok(page.unwrap()), time);
            }
        }
    }

    /// What each makes of the status is its real pool's. It is idle for as long as it has no request.
    fn read_gateways(&mut self) {
        let time = self.wall() + SECOND as i64;
        for (pod, page) in self.gateways.iter_mut().enumerate() {
            let real = self.world.front.gateway().unwrap().page(pod, self.world.now);
            let Some((page, real)) = page.as_mut().zip(real) else { continue };
            (page.would_wake, page.plan) = (real.would_wake, real.plan);
            page.backends.values_mut().for_each(|backend| backend.is_draining = false);
            for (name, backend) in real.backends {
                page.backends.entry(name).or_default().is_draining = backend.is_draining;
            }
            let is_busy = page.held > 0.0 || page.backends.values().any(|it| it.in_flight > 0.0);
            page.idle_seconds = if is_busy { 0.0 } else { page.idle_seconds + 1.0 };
            self.leader.server.store.record_gateway(
                &Server::gateway_pod(pod),
                Ok(page.clone().into()),
                time,
            );
        }
    }
}

/// What a test changes.
impl Stage {
    pub fn workload(&mut self) -> &mut Workload {
        &mut self.world.kubernetes.workload
    }

    pub fn set_replicas(&mut self, replicas: u32) {
        self.workload().replicas = replicas;
    }

    /// It is loading its model.
    pub fn create_pod(&mut self, name: &str) {
        let (now, wall) = (self.world.now, self.wall());
        self.workload().create(now, 0).edit(|pod| {
            (pod.name, pod.node) = (name.into(), "x".into());
            (pod.phase, pod.all_containers_running) = (Phase::Running, true);
            pod.ready_changed = Some(wall);
            pod.gpus.clear();
        });
    }

    /// Creates those that are missing from the replicas.
    pub fn create_pods(&mut self) {
        for number in self.workload().pods.len()..self.replicas() as usize {
            self.create_pod(&format!("p{number}"));
        }
    }

    pub fn make_ready(&mut self, name: &str, engine: Engine) {
        let (since, wall) = (self.world.now, self.wall());
        self.pod(name).life = Life::Ready { since };
        self.edit_pod(name, |pod| (pod.ready, pod.ready_changed) = (true, Some(wall)));
        self.engines.insert(name.into(), engine);
    }

    pub fn edit_pod(&mut self, name: &str, change: impl FnOnce(&mut Pod)) {
        self.pod(name).edit(change);
    }

    pub fn delete_pod(&mut self, name: &str) {
        self.workload().delete(|pod| pod.object.name == name);
        self.engines.remove(name);
    }

    pub fn pod(&mut self, name: &str) -> &mut gpuscale_sim::kubernetes::Pod {
        self.workload().pods.iter_mut().find(|pod| pod.object.name == name).unwrap()
    }

    pub fn engine(&mut self, pod: &str) -> &mut Engine {
        self.engines.get_mut(pod).unwrap()
    }

    pub fn gateway(&mut self, pod: usize) -> &mut GatewayPage {
        self.gateways[pod].get_or_insert_default()
    }

    pub fn set_running(&mut self, each: f64) {
        self.engines.values_mut().for_each(|engine| engine.running = each);
    }

    /// Each call is an edit.
    pub fn spec(&mut self) -> &mut Spec {
        self.world.kubernetes.edit_spec(|_| ());
        &mut Rc::make_mut(&mut self.world.kubernetes.autoscaler).spec
    }

    pub fn stored_status(&mut self) -> &mut Status {
        Rc::make_mut(&mut self.world.kubernetes.autoscaler).status.get_or_insert_default()
    }

    /// A new leader finds these figures in the status.
    pub fn hand_over_with_learned(&mut self, figures: Value) {
        self.stored_status().learned = serde_json::from_value(figures).unwrap();
        self.leader.hand_over();
    }

    /// The server's cache, for objects that the world does not have.
    pub fn cluster(&mut self) -> &mut Cluster {
        &mut self.leader.server.cluster
    }
}

/// What a test sees.
impl Stage {
    pub fn wall(&self) -> i64 {
        self.leader.server.view(self.world.now).now
    }

    pub fn replicas(&self) -> u32 {
        self.world.kubernetes.workload.replicas
    }

    pub fn status(&self) -> &Status {
        self.world.kubernetes.autoscaler.status.as_ref().unwrap()
    }

    pub fn condition(&self, kind: ConditionKind) -> &Condition {
        self.status().condition(&kind).unwrap()
    }

    pub fn last_reason(&self) -> &str {
        &self.status().last_decision.as_ref().unwrap().reason
    }

    /// The pods that have gpuscale's deletion cost.
    pub fn marked(&self) -> Vec<&str> {
        let pods = self.world.kubernetes.pods().map(|pod| &pod.object);
        pods.filter(|pod| pod.deletion_cost == Some(-7331)).map(|pod| pod.name.as_str()).collect()
    }

    pub fn rescales(&self) -> &[Rescale] {
        &self.leader.log.as_ref().unwrap().rescales
    }

    /// Every count that it has asked for.
    pub fn asked_for(&self) -> Vec<u32> {
        self.rescales().iter().map(Rescale::to).collect()
    }

    pub fn events(&self) -> Vec<Event> {
        let updates = &self.leader.log.as_ref().unwrap().updates;
        updates.iter().flat_map(|(_, update)| update.events.clone()).collect()
    }

    /// The second of each.
    pub fn status_writes(&self) -> Vec<u64> {
        let updates = self.leader.log.as_ref().unwrap().updates.iter();
        updates.filter(|(_, it)| it.status.is_some()).map(|(time, _)| time / SECOND).collect()
    }
}
