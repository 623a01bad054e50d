//! What six workloads under the real policy are billed for, on nodes of 8 GPUs.
//!
//! `SEEDS=100..103 DAYS=7` with `--nocapture` gives the manual's figures. `CURVES=FILE` has five lines,
//! each with a curve's rates for every 10 minutes of whole days, in place of the made-up ones.
#![allow(clippy::unwrap_used)]

use std::f64::consts::TAU;
use std::time::Duration;

use fastrand::Rng;
use gpuscale_sim::clients::Clients;
use gpuscale_sim::engine::{Model, Size};
use gpuscale_sim::front::{Front, Routing};
use gpuscale_sim::kubernetes::nodes::{NodeGroup, Removal, Tenancy};
use gpuscale_sim::kubernetes::{Kind, Kubernetes, Template, Workload};
use gpuscale_sim::scaler::{Leader, Signal};
use gpuscale_sim::{Limits, SECOND, Timing, World};

const DAY: usize = 86_400;
const WINDOW: usize = 600;
const SLOTS: u32 = 8;
const REQUEST_SECONDS: f64 = 30.0;
/// The deviation of a factor on the rate, which wanders over about 2 minutes.
const JITTER: f64 = 0.15;
/// Each workload's curve, its mean load in fully busy pods, and the GPUs of a pod.
const FLEET: [(usize, f64, u32); 6] =
    [(0, 6.0, 1), (1, 8.0, 1), (2, 3.0, 2), (3, 3.0, 1), (4, 4.0, 1), (1, 2.0, 2)];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Variant {
    /// A pod has its GPU at once.
    NoNodes,
    Idlest(Removal),
    Ranked(Removal),
}

/// GPU-hours, of all days but the first.
#[derive(Debug, Default)]
struct Bill {
    pods: f64,
    nodes: f64,
    requests: usize,
    late: usize,
    evictions: u32,
}

struct Member {
    world: World,
    leader: Leader,
    clients: Clients,
    /// For each second.
    rates: Vec<f64>,
}

/// A day's wave with a second, smaller one. The peaks are 3 to 5 times the troughs, and hours apart.
fn made_up_curves() -> Vec<Vec<f64>> {
    let curve = |(swing, peak): (f64, f64)| {
        let angle = |window: usize| TAU * ((window * WINDOW) as f64 / 3600.0 - peak) / 24.0;
        let rate = |angle: f64| 1.0 + swing * (0.85 * angle.cos() - 0.3 * (2.0 * angle).cos());
        (0..DAY / WINDOW).map(angle).map(rate).collect()
    };
    [(0.65, 14.0), (0.55, 15.0), (0.6, 12.0), (0.5, 18.0), (0.6, 16.0)].map(curve).into()
}

fn curves() -> Vec<Vec<f64>> {
    let Ok(path) = std::env::var("CURVES") else { return made_up_curves() };
    let rates = |line: &str| line.split_whitespace().map(|rate| rate.parse().unwrap()).collect();
    std::fs::read_to_string(path).unwrap().lines().map(rates).collect()
}

/// From any day of the curve on, and thinned to the load.
fn rates(curve: &[f64], load: f64, days: usize, random: &mut Rng) -> Vec<f64> {
    let first = random.usize(..curve.len() * WINDOW / DAY) * DAY;
    let kept: f64 = 1.0 - 1.0 / 120.0;
    let mut drift = 0.0;
    let rate = |second: usize| {
        let normal = (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (TAU * random.f64()).cos();
        drift = kept * drift + (1.0 - kept * kept).sqrt() * JITTER * normal;
        let [before, after] = [0, 1].map(|next| curve[(second / WINDOW + next) % curve.len()]);
        (before + (after - before) * (second % WINDOW) as f64 / WINDOW as f64) * drift.exp()
    };
    let rates = Vec::from_iter((first..first + days * DAY).map(rate));
    let mean = rates.iter().sum::<f64>() / rates.len() as f64;
    rates.iter().map(|rate| rate / mean * load * f64::from(SLOTS) / REQUEST_SECONDS).collect()
}

impl Member {
    fn new(rates: Vec<f64>, gpus: u32, tenancy: Option<Tenancy>, seed: u64) -> Self {
        let template = Template { gpus, ..Template::new(Model::Slots(SLOTS), 120 * SECOND) };
        let replicas = (1.5 * rates[0] * REQUEST_SECONDS / f64::from(SLOTS)) as u32 + 1;
        let workload = Workload::new("llm", Kind::Deployment, replicas, template);
        let objects = Kubernetes::new(workload, |spec| {
            spec.max_replicas = 64;
            spec.objective = serde_json::from_str(r#"{"queueWait": "2s"}"#).unwrap();
        });
        let limits = Limits { queue_wait: Some(Duration::from_secs(2)), ..Limits::default() };
        let front = Front::new(Routing::LeastRequests, 0, seed);
        Self {
            world: World::new(objects.on_nodes(tenancy), front, Timing::PROMPT, limits),
            leader: Leader::new(Some(Signal::Requests)),
            clients: Clients::new(seed, true),
            rates,
        }
    }

    fn live(&mut self, second: usize) {
        let size = |length| Size::lasting(length * REQUEST_SECONDS);
        self.clients.send(&mut self.world, self.rates[second], size);
        self.world.tick(&mut self.leader);
    }
}

impl Bill {
    fn add(&mut self, variant: Variant, seed: u64, days: usize) {
        let tenancy = match variant {
            Variant::NoNodes => None,
            Variant::Idlest(removal) | Variant::Ranked(removal) => {
                Some(Tenancy::new(NodeGroup { gpus: 8, start: 360 * SECOND, removal }))
            }
        };
        let curves = curves();
        let mut random = Rng::with_seed(seed);
        let mut members = FLEET.map(|(curve, load, gpus)| {
            let rates = rates(&curves[curve], load, days, &mut random);
            let own = tenancy.as_ref().map(Tenancy::for_another);
            let mut member = Member::new(rates, gpus, own, random.u64(..));
            member.leader.server.sees_nodes = !matches!(variant, Variant::Idlest(_));
            member
        });
        let evictions = || tenancy.as_ref().map_or(0, |it| it.nodes.borrow().evictions);
        (0..DAY).for_each(|second| members.iter_mut().for_each(|it| it.live(second)));
        let unscored = members.each_ref().map(|it| it.world.record.strains.len());
        let unscored_evictions = evictions();
        (DAY..days * DAY).for_each(|second| members.iter_mut().for_each(|it| it.live(second)));

        let hours =
            |gpus: &[u32]| gpus.iter().skip(DAY).map(|it| f64::from(*it) / 3600.0).sum::<f64>();
        self.evictions += evictions() - unscored_evictions;
        self.nodes += hours(&members[0].world.record.billed);
        for (Member { world, .. }, unscored) in members.into_iter().zip(unscored) {
            let gpus = f64::from(world.kubernetes.workload.template.gpus);
            let record = world.finish();
            self.pods += gpus * hours(&record.pods);
            self.requests += record.strains.len() - unscored;
            self.late += record.strains[unscored..].iter().filter(|strain| **strain > 1.0).count();
        }
    }

    fn late_percent(&self) -> f64 {
        100.0 * self.late as f64 / self.requests as f64
    }
}

fn bills<const N: usize>(variants: [Variant; N]) -> [Bill; N] {
    let days = std::env::var("DAYS").map_or(2, |days| days.parse().unwrap());
    let seeds = std::env::var("SEEDS").unwrap_or("0..1".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS is a range, such as 0..5");
    let bill = |variant| {
        let mut bill = Bill::default();
        (first.parse().unwrap()..end.parse().unwrap())
            .for_each(|seed| bill.add(variant, seed, days));
        println!("{variant:?}: {bill:.0?}, {:.2}% late", bill.late_percent());
        bill
    };
    std::thread::scope(|scope| {
        variants.map(|variant| scope.spawn(move || bill(variant))).map(|it| it.join().unwrap())
    })
}

#[test]
fn where_only_empty_nodes_go_the_bill_is_close_to_the_pod_hours() {
    let [without, idlest, ranked] =
        bills([Variant::NoNodes, Variant::Idlest(Removal::Empty), Variant::Ranked(Removal::Empty)]);
    assert!(ranked.nodes <= 1.25 * ranked.pods.min(without.pods));
    assert!(ranked.nodes <= 0.8 * idlest.nodes);
    assert!(ranked.late_percent() <= 1.1);
}

#[test]
fn where_pods_are_evicted_it_spares_most_evictions_and_keeps_the_objective() {
    let [idlest, ranked] =
        bills([Variant::Idlest(Removal::Evict), Variant::Ranked(Removal::Evict)]);
    assert!(3 * ranked.evictions <= idlest.evictions);
    assert!(ranked.nodes <= 1.25 * ranked.pods && ranked.late_percent() <= 1.1);
}
