//! 40 sparse models of one namespace on a small pool of GPUs, each with the real controller and the real pool.
//!
//! `SEEDS=100..103 HOURS=24 GPUS=12,16,20` with `--nocapture` gives the manual's figures.
#![allow(clippy::unwrap_used)]

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use gpuscale_api::autoscaler::ConditionKind;
use gpuscale_control::Exchange;
use gpuscale_sim::clients::Clients;
use gpuscale_sim::engine::{Model, Size};
use gpuscale_sim::front::{Front, Routing};
use gpuscale_sim::kubernetes::nodes::{NodeGroup, Removal, Tenancy};
use gpuscale_sim::kubernetes::{Kind, Kubernetes, Template, Workload};
use gpuscale_sim::scaler::{Leader, Signal};
use gpuscale_sim::{Limits, SECOND, Timing, World};

const MODELS: usize = 40;
const NODE_GPUS: u32 = 4;
const SLOTS: u32 = 8;
const COLD_START: u64 = 60 * SECOND;
const REQUEST_SECONDS: f64 = 10.0;
const SESSION_SECONDS: f64 = 600.0;
/// As a gateway's `--hold-timeout`.
const PATIENCE: u64 = 600 * SECOND;
/// The first model keeps a replica.
const MIN_REPLICAS: [i32; 2] = [1, 0];

struct Member {
    world: World,
    leader: Leader,
    clients: Clients,
    random: Rng,
    /// The share of its time in which somebody uses it, and the requests a second meanwhile.
    popularity: f64,
    rate: f64,
    is_in_use: bool,
    unplaced_for: u32,
}

#[derive(Debug, Default)]
struct Sum {
    requests: usize,
    /// For over 2 s, and for over a start and a half.
    waited: usize,
    waited_long: usize,
    lost: usize,
    pod_seconds: u64,
    gifts: usize,
}

impl Member {
    /// The tenth is in use a tenth as often as the first.
    fn new(rank: usize, replicas: u32, tenancy: Tenancy, seed: u64) -> Self {
        let template = Template::new(Model::Slots(SLOTS), COLD_START);
        let objects =
            Kubernetes::new(Workload::new("llm", Kind::Deployment, replicas, template), |spec| {
                (spec.min_replicas, spec.max_replicas) = (MIN_REPLICAS[rank.min(1)], 3);
                spec.concurrency = Some(SLOTS as i32);
                spec.objective = serde_json::from_str(r#"{"queueWait": "2s"}"#).unwrap();
            });
        let limits = Limits { queue_wait: Some(Duration::from_secs(2)), ..Limits::default() };
        let timing = Timing { patience: Some(PATIENCE), ..Timing::PROMPT };
        let front = Front::new(Routing::Gateway, 2, seed);
        let mut random = Rng::with_seed(seed);
        Self {
            world: World::new(objects.on_nodes(Some(tenancy)), front, timing, limits),
            leader: Leader::new(Some(Signal::Requests)),
            clients: Clients::new(seed, true),
            popularity: 0.9 / (rank + 1) as f64,
            rate: 0.02 * 30f64.powf(random.f64()),
            random,
            is_in_use: false,
            unplaced_for: 0,
        }
    }

    fn live(&mut self, is_open: bool) {
        let odds = if self.is_in_use { 1.0 } else { self.popularity / (1.0 - self.popularity) };
        self.is_in_use ^= self.random.f64() < odds / SESSION_SECONDS;
        if self.is_in_use && is_open {
            self.clients.send(&mut self.world, self.rate, |it| Size::lasting(it * REQUEST_SECONDS));
        }
        self.world.tick(&mut self.leader);
        let objects = &self.world.kubernetes;
        assert!(objects.workload.replicas as i32 >= objects.autoscaler.spec.min_replicas);
        let is_unplaced = objects.workload.pods.iter().any(|pod| pod.object.lacks_gpus);
        self.unplaced_for = if is_unplaced { self.unplaced_for + 1 } else { 0 };
        if self.unplaced_for > 5 {
            let status = self.leader.last_status().unwrap();
            assert!(!status.holds(&ConditionKind::GpusAvailable), "rule 5: {status:?}");
        }
    }

    fn add_to(self, sum: &mut Sum) {
        let record = self.world.finish();
        assert!(record.cuts.is_empty(), "rule 8: {:?}", record.cuts);
        assert!(record.refusals.is_empty(), "a sleep was taken for a pause");
        let over = |seconds: f32| record.strains.iter().filter(|it| **it * 2.0 > seconds).count();
        sum.requests += record.strains.len();
        sum.waited += over(2.0);
        sum.waited_long += over(1.5 * (COLD_START / SECOND) as f32);
        sum.lost += over(f32::MAX);
        sum.pod_seconds += record.pods.iter().copied().map(u64::from).sum::<u64>();
        sum.gifts += record.scalings.iter().filter(|it| it.why.contains("are wanted")).count();
    }
}

fn run(seed: u64, hours: u64, gpus: u32, shares: bool, sum: &mut Sum) {
    let first = Tenancy::new(NodeGroup { gpus: NODE_GPUS, start: 0, removal: Removal::Empty });
    first.nodes.borrow_mut().is_fixed = true;
    let exchange = Rc::new(RefCell::new(Exchange::default()));
    let member = |rank: usize| {
        // The pods that there are at first make the nodes.
        let replicas = u32::from(rank < gpus as usize);
        let mut member = Member::new(rank, replicas, first.for_another(), 100 * seed + rank as u64);
        member.leader.exchange = shares.then(|| (rank.to_string(), exchange.clone()));
        member
    };
    let mut members = Vec::from_iter((0..MODELS).map(member));
    for second in 0..hours * 3600 + PATIENCE / SECOND {
        members.iter_mut().for_each(|member| member.live(second < hours * 3600));
    }
    assert_eq!(first.nodes.borrow().billed_gpus(), gpus);
    members.into_iter().for_each(|member| member.add_to(sum));
}

#[test]
fn forty_models_on_twelve_gpus_lose_no_request_and_wait_less_than_with_no_exchange() {
    let setting = |name: &str, usual: &str| std::env::var(name).unwrap_or(usual.into());
    let seeds = setting("SEEDS", "1..2");
    let (from, to) = seeds.split_once("..").unwrap();
    let hours: u64 = setting("HOURS", "3").parse().unwrap();
    for gpus in setting("GPUS", "12").split(',').map(|it| it.parse().unwrap()) {
        let [alone, shared] = [false, true].map(|shares| {
            let mut sum = Sum::default();
            let seeds = from.parse::<u64>().unwrap()..to.parse().unwrap();
            seeds.clone().for_each(|seed| run(seed, hours, gpus, shares, &mut sum));
            let percent = |count: usize| 100.0 * count as f64 / sum.requests as f64;
            println!(
                "{gpus} GPUs, exchange {shares}: {:.1} in use, {:.2}% waited, {:.2}% for long, {:.3}% lost; {sum:?}",
                sum.pod_seconds as f64 / (seeds.count() as u64 * (hours * 3600 + 600)) as f64,
                percent(sum.waited),
                percent(sum.waited_long),
                percent(sum.lost),
            );
            sum
        });
        assert!(
            shared.lost == 0 && shared.waited_long <= alone.waited_long / 2,
            "{shared:?}, {alone:?}"
        );
    }
}
