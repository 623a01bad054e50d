//! gpuscale's own controller in the simulator, through the step that the server runs. It is told
//! only the goal and the bounds, and sees only the Pod objects and what vLLM publishes.

use std::sync::Arc;
use std::time::Duration;

use gpuscale_api::autoscaler::{GpuAutoscaler, Mode, Objective, Spec, Status, TargetRef};
use gpuscale_control::{
    Controller, GatewayPod, GatewaySnapshot, Input, Measurement, Now, Options, Outcome, Output,
    PodSnapshot, Snapshot,
};
use gpuscale_core::cluster::{self, Phase, Reference};
use gpuscale_core::parse::{Counters, GatewayPage};
use gpuscale_core::store::Heard;
use gpuscale_gateway::pool::Orders;

use crate::setup::Setup;
use crate::simulator::{self, Pod, Scaler};
use crate::trace::Trace;

/// The pods that are there at first were made long before they last became Ready, so they do not
/// give the cold start away.
const LONG_AGO: i64 = -86_400_000;

const OPTIONS: Options = Options { deletion_cost: true };

pub struct Ours {
    autoscaler: GpuAutoscaler,
    controller: Controller,
    /// Each pod's id and object at the last step, by its position.
    objects: Vec<(u64, Arc<cluster::Pod>)>,
    hide: fn(&mut Counters),
    gateway: Option<GatewaySnapshot>,
    has_new_orders: bool,
}

impl Ours {
    pub fn new(setup: &Setup) -> Self {
        let text = |limit: Option<Duration>| limit.map(|it| format!("{}s", it.as_secs_f64()));
        let objective = Objective {
            queue_wait: text(setup.limits.queue_wait),
            first_token: text(setup.limits.first_token),
            time_per_token: text(setup.limits.time_per_token),
            percentile: setup.percentile,
        };
        let spec = Spec {
            scale_target_ref: TargetRef {
                api_version: "apps/v1".into(),
                kind: "Deployment".into(),
                name: "replay".into(),
            },
            min_replicas: setup.min_replicas.try_into().unwrap_or(i32::MAX),
            max_replicas: setup.max_replicas.try_into().unwrap_or(i32::MAX),
            objective: Some(objective),
            target: None,
            mode: Mode::Auto,
            idle_timeout: text(Some(setup.gateway.idle_timeout)),
            drain_timeout: None,
            concurrency: setup.concurrency().and_then(|slots| slots.try_into().ok()),
        };
        let autoscaler = GpuAutoscaler::new("replay", spec);
        let controller = Controller::new(&autoscaler, OPTIONS);
        Self {
            autoscaler,
            controller,
            objects: Vec::new(),
            hide: |_| (),
            gateway: None,
            has_new_orders: false,
        }
    }

    /// For a time that may go on after its last request.
    pub fn run_until(trace: &Trace, end: u64, setup: &Setup) -> simulator::Outcome {
        simulator::simulate_until(trace, end, setup, &mut Self::new(setup))
    }

    /// As on an engine that counts less than vLLM does.
    pub fn hiding(self, hide: fn(&mut Counters)) -> Self {
        Self { hide, ..self }
    }

    /// As a new leader, which finds this status.
    pub fn resuming(mut self, status: Status) -> Self {
        self.autoscaler.status = Some(status);
        Self { controller: Controller::new(&self.autoscaler, OPTIONS), ..self }
    }

    /// As it was last written.
    pub fn status(&self) -> Option<&Status> {
        self.autoscaler.status.as_ref()
    }

    fn measurement(&self, Pod { engine, .. }: &Pod, now: u64) -> Measurement {
        let mut counters = engine.counters().clone();
        (self.hide)(&mut counters);
        Measurement::of_queue(
            now as i64,
            engine.running().into(),
            engine.waiting().into(),
            counters,
        )
    }

    /// As a watch would, makes an object anew only when its pod has changed.
    fn watch(&mut self, now: u64, pods: &[Pod]) {
        let mut earlier = std::mem::take(&mut self.objects).into_iter();
        for pod in pods {
            let is_ready = pod.ready_at <= now;
            let same = earlier.next().filter(|(id, old)| *id == pod.id && old.ready == is_ready);
            self.objects.push(same.unwrap_or_else(|| (pod.id, object(pod, is_ready).into())));
        }
    }

    fn snapshot(&mut self, now: u64, pods: &[Pod]) -> Snapshot {
        let gateway = self.gateway.take();
        let snapshots = pods.iter().zip(&self.objects).map(|(pod, (_, object))| PodSnapshot {
            measurement: object.serving().map(|()| self.measurement(pod, now)),
            pod: object.clone(),
        });
        let replicas = pods.len() as u32;
        Snapshot {
            replicas,
            failure: None,
            is_ordered: false,
            has_unseen_pods: false,
            is_stale: false,
            pods: Ok(snapshots.collect()),
            rival: None,
            gateway,
        }
    }
}

impl Scaler for Ours {
    fn replicas(&mut self, now: u64, pods: &[Pod]) -> u32 {
        self.watch(now, pods);
        let target = Ok(self.snapshot(now, pods));
        let input = Input {
            now: Now { wall: now as i64, steady: Duration::from_millis(now) },
            autoscaler: &self.autoscaler,
            target,
        };
        let (report, replicas) = match self.controller.step(&input) {
            Output::Report(report) => (report, pods.len() as u32),
            Output::Rescale(rescale) => {
                (self.controller.rescaled(&input, &rescale, Outcome::Written), rescale.to())
            }
        };
        if report.status.is_some() {
            self.autoscaler.status = report.status;
            self.has_new_orders = true;
        }
        replicas
    }

    fn hear(&mut self, now: u64, pages: impl FnOnce() -> Vec<GatewayPage>) {
        let hear = |(page, id): (GatewayPage, u64)| GatewayPod {
            id,
            is_ready: true,
            heard: Ok(Heard { time: now as i64, page: page.into() }),
        };
        let pods = Vec::from_iter(pages().into_iter().zip(0..).map(hear));
        let gateway = GatewaySnapshot {
            is_in_path: true,
            stands_in: false,
            is_in_metric: true,
            is_gpu_busy: false,
            pods,
        };
        self.gateway = Some(gateway).filter(|gateway| !gateway.pods.is_empty());
    }

    fn take_orders(&mut self) -> Option<Orders> {
        std::mem::take(&mut self.has_new_orders).then(|| Orders::of(&self.autoscaler))
    }
}

fn object(pod: &Pod, is_ready: bool) -> cluster::Pod {
    let created = pod.created.map_or(LONG_AGO, |created| created as i64);
    cluster::Pod {
        name: pod.name(),
        node: pod.name(),
        controller: Some(Reference::new("ReplicaSet", "replay")),
        phase: Phase::Running,
        all_containers_running: true,
        created,
        started: created,
        ready: is_ready,
        ready_changed: Some(if is_ready { pod.ready_at as i64 } else { created }),
        ..cluster::Pod::default()
    }
}
