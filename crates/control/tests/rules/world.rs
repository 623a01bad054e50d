//! One Deployment of vLLM pods, with the real store and the real step between it and the
//! controller. A test moves it a second at a time, and plays the server and the API server.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use gpuscale_api::autoscaler::{Condition, ConditionKind, GpuAutoscaler, Status};
use gpuscale_control::{
    Controller, Event, Input, Now, Options, Outcome, Output, Rescale, Scale, Snapshot,
};
use gpuscale_core::catalog::{Names, SourceId};
use gpuscale_core::cluster::{Cluster, Phase, Pod, Reference};
use gpuscale_core::parse::{GatewayPage, Page};
use gpuscale_core::query::View;
use gpuscale_core::store::Store;
use serde_json::{Value, json};

const START: i64 = 1_790_000_000_000;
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
        let Self { running, waiting, completed, .. } = self;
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
             vllm:request_success_total {completed}\n{waits}"
        ))
    }
}

pub struct World {
    pub now: Now,
    pub autoscaler: GpuAutoscaler,
    pub cluster: Cluster,
    pub store: Store,
    /// By pod.
    pub engines: BTreeMap<String, Engine>,
    /// By pod. One with none is not heard.
    pub gateways: BTreeMap<String, Option<GatewayPage>>,
    /// Gateway pods that do not see the status.
    pub deaf: Vec<&'static str>,
    /// Of the Deployment. No pod comes or goes unless the test says so.
    pub replicas: u32,
    /// Pods that exist, and that the watch has not shown.
    pub unseen: u32,
    pub scale_failure: Option<&'static str>,
    pub outcome: Outcome,
    pub rescales: Vec<Rescale>,
    pub events: Vec<Event>,
    /// The second of each.
    pub status_writes: Vec<u64>,
    controller: Controller,
}

const OPTIONS: Options = Options { deletion_cost: true };

impl World {
    /// With the pods `p0`, `p1` and so on, which have served for a day and run this many requests.
    pub fn new(mut spec: Value, running: &[f64]) -> Self {
        spec["scaleTargetRef"] =
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "llm"});
        spec.as_object_mut().unwrap().entry("maxReplicas").or_insert(20.into());
        let metadata = json!({"namespace": "n", "name": "llm", "uid": "1", "generation": 1});
        let autoscaler =
            serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
        let mut world = Self {
            now: Now { wall: START, steady: Duration::ZERO },
            controller: Controller::new(&autoscaler, OPTIONS),
            autoscaler,
            cluster: Cluster::default(),
            store: Store::new(Duration::from_secs(30)),
            engines: BTreeMap::new(),
            gateways: BTreeMap::new(),
            deaf: Vec::new(),
            replicas: running.len() as u32,
            unseen: 0,
            scale_failure: None,
            outcome: Outcome::Written,
            rescales: Vec::new(),
            events: Vec::new(),
            status_writes: Vec::new(),
        };
        for (number, running) in running.iter().enumerate() {
            let name = format!("p{number}");
            world.create_pod(&name);
            world.make_ready(&name, Engine::running(*running));
            world.edit_pod(&name, |pod| {
                (pod.created, pod.started) = (START - 2 * DAY, START - 2 * DAY);
                pod.ready_changed = Some(START - DAY);
            });
        }
        world
    }

    /// It is loading its model.
    pub fn create_pod(&mut self, name: &str) {
        let pod = Pod {
            namespace: "n".into(),
            name: name.into(),
            labels: Arc::new([("app".into(), "llm".into())].into()),
            node: "x".into(),
            controller: Some(Reference::new("Deployment", "llm")),
            phase: Phase::Running,
            all_containers_running: true,
            created: self.now.wall,
            started: self.now.wall,
            ready_changed: Some(self.now.wall),
            ..Pod::default()
        };
        self.cluster.set_pod("n", name, Some(pod));
    }

    pub fn make_ready(&mut self, name: &str, engine: Engine) {
        let now = self.now.wall;
        self.edit_pod(name, |pod| (pod.ready, pod.ready_changed) = (true, Some(now)));
        self.engines.insert(name.into(), engine);
    }

    pub fn edit_pod(&mut self, name: &str, change: impl FnOnce(&mut Pod)) {
        let mut pod = self.cluster.namespace("n").pod(name).unwrap().clone();
        change(&mut pod);
        self.cluster.set_pod("n", name, Some(pod));
    }

    pub fn engine(&mut self, pod: &str) -> &mut Engine {
        self.engines.get_mut(pod).unwrap()
    }

    pub fn set_running(&mut self, each: f64) {
        self.engines.values_mut().for_each(|engine| engine.running = each);
    }

    /// Another replica of the server takes over, from what is stored.
    pub fn change_leader(&mut self) {
        self.controller = Controller::new(&self.autoscaler, OPTIONS);
    }

    pub fn forbid_deletion_costs(&mut self) {
        self.controller = Controller::new(&self.autoscaler, Options { deletion_cost: false });
    }

    /// Gives the replicas at the end.
    pub fn run(&mut self, seconds: u32) -> u32 {
        for _ in 0..seconds {
            self.now.wall += 1000;
            self.now.steady += Duration::from_secs(1);
            self.read_engines();
            self.read_gateways();
            self.step();
        }
        self.replicas
    }

    fn read_engines(&mut self) {
        for (name, engine) in &mut self.engines {
            engine.completed += engine.completes;
            if let Some(late) = engine.late.as_mut().filter(|_| engine.ends_late) {
                *late += engine.completes;
            }
            let id = SourceId::Engine { pod: ("n".into(), name.clone()), serial: 0 };
            self.store.add(id.clone());
            if !engine.stalls {
                let page = Page::read_own(engine.page().as_bytes(), 1 << 20, ("n", name), &[]);
                self.store.record(&id, Ok(page.unwrap()), self.now.wall);
            }
        }
    }

    /// Each does what the status says, and is idle for as long as it has no request.
    fn read_gateways(&mut self) {
        for (name, page) in &mut self.gateways {
            let Some(page) = page else { continue };
            let status = self.autoscaler.status.clone().filter(|_| !self.deaf.contains(&&**name));
            let status = status.unwrap_or_default();
            page.would_wake = status.asleep_since.is_some();
            page.backends.values_mut().for_each(|backend| backend.is_draining = false);
            for pod in status.draining.iter().flatten() {
                page.backends.entry(pod.clone()).or_default().is_draining = true;
            }
            let is_busy = page.held > 0.0 || page.backends.values().any(|it| it.in_flight > 0.0);
            page.idle_seconds = if is_busy { 0.0 } else { page.idle_seconds + 1.0 };
            self.store.record_gateway(&("n".into(), name.clone()), Ok(page.clone()), self.now.wall);
        }
    }

    fn step(&mut self) {
        let names = Names::default();
        let view =
            View { names: &names, cluster: &self.cluster, store: &self.store, now: self.now.wall };
        let scale = Scale {
            replicas: self.replicas,
            existing: (self.cluster.namespace("n").all_pods())
                .filter(|pod| pod.is_alive() && pod.labels.contains_key("app"))
                .count() as u32
                + self.unseen,
            selector: "app=llm".parse().unwrap(),
            failure: None,
        };
        let target = match self.scale_failure {
            Some(why) => Err(why.to_owned()),
            None => Ok(Snapshot::take(view, &self.autoscaler, &scale)),
        };
        let input = Input { now: self.now, autoscaler: &self.autoscaler, target };
        let report = match self.controller.step(&input) {
            Output::Report(report) => report,
            Output::Rescale(rescale) => {
                assert_eq!(rescale.from, self.replicas);
                if self.outcome == Outcome::Written {
                    self.replicas = rescale.to();
                }
                self.rescales.push(rescale.clone());
                self.controller.rescaled(&input, &rescale, self.outcome.clone())
            }
        };
        self.events.extend(report.events);
        if let Some(status) = report.status {
            self.autoscaler.status = Some(status);
            self.status_writes.push(self.now.steady.as_secs());
        }
    }

    pub fn status(&self) -> &Status {
        self.autoscaler.status.as_ref().unwrap()
    }

    pub fn condition(&self, kind: ConditionKind) -> &Condition {
        self.status().condition(&kind).unwrap()
    }

    pub fn last_reason(&self) -> &str {
        &self.status().last_decision.as_ref().unwrap().reason
    }

    /// Every count that it has asked for.
    pub fn asked_for(&self) -> Vec<u32> {
        self.rescales.iter().map(Rescale::to).collect()
    }
}
