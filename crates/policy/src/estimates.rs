//! What the pods' figures say about the traffic, and about what one pod can do.

use gpuscale_fleet::rates::{Average, Spell};
use gpuscale_fleet::{State, tuning};

use crate::capacity::{Account, AtCapacity, Engine};
use crate::cold_start::ColdStart;
use crate::decision::Timeliness;
use crate::goal::Objective;
use crate::input::{Gateway, Learned, Workload};
use crate::late::Lateness;
use crate::shortage::{Shortage, ShortageWatch};
use crate::traffic::{Flow, GatewayTraffic, Held, PodRecord, Routing, Traffic};

pub struct Estimator {
    objective: Option<Objective>,
    pub cold_start: ColdStart,
    traffic: Traffic,
    gateway: GatewayTraffic,
    engine: Engine,
    routing: Routing,
    lateness: Option<Lateness>,
    shortage: ShortageWatch,
    usual_queue: Average,
    level_queue: Spell,
    all_capped: Spell,
}

/// What is believed at one moment.
pub struct Estimates<'a> {
    pub workload: &'a Workload<'a>,
    /// The time that this moment stands for in an average.
    pub seconds: f64,
    /// Of the next pod, and of one that is given up now and needed again.
    pub cold_start: f64,
    pub restart: f64,
    /// Those that are read.
    pub pods: Vec<&'a PodRecord>,
    /// With what a gateway holds, and under an objective without batch requests.
    pub flow: Flow,
    pub held: Held,
    /// Since the last moment.
    pub refused: f64,
    pub at_capacity: AtCapacity,
    /// See `Routing::blind_unevenness`.
    pub blind_unevenness: f64,
    pub timeliness: Timeliness,
    /// The pods that it may take, whatever is counted. Where clients give up, a queue stays level
    /// under any load, and those who gave up are counted nowhere.
    pub if_saturated: f64,
    /// Whether nearly all pods have been full for a moment, with queues that they do not show.
    pub is_all_capped: bool,
    pub shortage: Option<Shortage>,
}

impl Estimates<'_> {
    /// The seconds by which rates lag for a source that is read less often than each second.
    pub fn source_lag(&self) -> f64 {
        let spacing = self.pods.iter().filter_map(|pod| pod.spacing).reduce(f64::min);
        spacing.map_or(0.0, |spacing| (spacing - 1.0).clamp(0.0, tuning().study))
    }
}

impl Estimator {
    pub fn new(objective: Option<Objective>, learned: Learned) -> Self {
        Self {
            objective,
            cold_start: ColdStart::new(&learned),
            traffic: Traffic::default(),
            gateway: GatewayTraffic::new(objective.is_some()),
            engine: Engine::new(objective.and_then(|it| it.time_per_token), &learned),
            routing: Routing::default(),
            lateness: objective.map(Lateness::new),
            shortage: ShortageWatch::default(),
            usual_queue: Average::default(),
            level_queue: Spell::default(),
            all_capped: Spell::default(),
        }
    }

    pub fn learned(&self) -> Learned {
        Learned {
            cold_start: self.cold_start.on_free_gpu.median(),
            new_node_start: self.cold_start.on_new_node.median(),
            ..self.engine.learned()
        }
    }

    /// Keeps its figures only until the pods show others.
    pub fn doubt(&mut self) {
        self.cold_start.doubt();
        self.engine.doubt();
        self.lateness = self.objective.map(Lateness::new);
        self.shortage.begin(Shortage::Loss);
    }

    /// `needed` is the pods that the load took when that was last known.
    pub fn update<'a>(
        &'a mut self,
        workload: &'a Workload<'a>,
        seconds: f64,
        needed: u32,
        debt: Option<f64>,
    ) -> Estimates<'a> {
        self.cold_start.learn(workload, seconds);
        let is_deep_in_debt = debt > Some(tuning().deep_debt);
        let mut flow = self.traffic.update(workload.pods, self.objective.as_ref(), seconds);
        let held = self.gateway.update(workload, &mut flow, seconds);
        let pods: Vec<&PodRecord> = self.traffic.read_pods().collect();
        self.engine.learn_slowdown(&pods, self.shortage.present() == Some(Shortage::Loss));
        self.engine.learn(&pods, &flow, workload.gateway, &held, seconds);
        let flow = held.without_batch(flow);
        if let Some((debt, lateness)) = debt.zip(self.lateness.as_ref()) {
            let account = Account { debt, late_starts: lateness.late_starts() };
            self.engine.learn_from_lateness(account, &pods, seconds);
        }
        let refused = pods.iter().filter_map(|pod| pod.new_interval).map(|it| it.refused()).sum();
        let timeliness =
            self.lateness.as_mut().map(|it| it.update(&pods, &self.engine, &held, seconds));
        let timeliness = timeliness.map(|it| Timeliness {
            judged: it.judged + refused,
            late: it.late + refused,
            ..it
        });

        let queueing = pods.iter().filter(|pod| pod.has_lasting_queue());
        let queued: f64 = queueing.clone().map(|pod| pod.figures.waiting.believed()).sum();
        let has_queue = held.is_lasting() || refused > 0.0 || queued * 10.0 > flow.running;
        let are_gpus_overdue = self.cold_start.are_gpus_overdue(workload);
        let shortage =
            self.shortage.update(workload.ledger, are_gpus_overdue, needed, has_queue, seconds);
        // Routing by prefix minds the load, though it fills pods unevenly for their caches.
        if workload.gateway.is_some_and(Gateway::routes_prompts) {
            self.routing = Routing::default();
        } else if workload.pods.iter().all(|pod| pod.state == State::Serving) {
            self.routing.learn(&pods, seconds);
        }
        let usual = self.usual_queue.add(flow.waiting, seconds, tuning().lasting);
        let is_level = (flow.waiting - usual).abs() <= 0.05 * usual + 2.0 * usual.sqrt();
        let is_level = self.level_queue.note(is_level && usual >= 1.0, seconds) >= tuning().brief;
        let is_saturated =
            queueing.count() == pods.len() && held.requests == 0.0 && shortage.is_none();
        let capped = workload.pods.iter().filter(|pod| pod.load.is_some_and(|it| it.is_capped));
        let is_all_capped = capped.count() * 4 > pods.len() * 3;
        let is_all_capped = self.all_capped.note(is_all_capped, seconds) >= tuning().moment;
        Estimates {
            is_all_capped,
            workload,
            seconds,
            cold_start: self.cold_start.coming(workload, is_deep_in_debt),
            restart: self.cold_start.restart(is_deep_in_debt),
            flow,
            held,
            refused,
            at_capacity: self.engine.at_capacity(&pods, &flow),
            blind_unevenness: self.routing.blind_unevenness(),
            timeliness: timeliness.unwrap_or_default(),
            if_saturated: if (is_level && is_saturated) || (is_all_capped && shortage.is_none()) {
                2.0 * workload.pods.len() as f64
            } else {
                0.0
            },
            shortage,
            pods,
        }
    }
}
