//! Demand is work, and not a count of requests. Here the world runs, with clients and engines.

use gpuscale_sim::clients::Clients;
use gpuscale_sim::engine::{Model, Size};
use gpuscale_sim::front::{Front, Routing};
use gpuscale_sim::kubernetes::{Kind, Kubernetes, Template, Workload};
use gpuscale_sim::scaler::{Leader, Signal};
use gpuscale_sim::{Limits, SECOND, Timing, World};

use super::*;

/// The replicas in each of 1800 seconds. `load` gives the requests of a second, and their length.
fn replicas(routing: Routing, first: u32, load: impl Fn(u32) -> [(f64, f64); 2]) -> Vec<u32> {
    let template = Template::new(Model::Slots(8), 30 * SECOND);
    let objects =
        Kubernetes::new(Workload::new("llm", Kind::Deployment, first, template), |spec| {
            spec.objective = serde_json::from_value(json!({"queueWait": "2s"})).unwrap();
            spec.max_replicas = 40;
        });
    let mut world =
        World::new(objects, Front::new(routing, 2, 0), Timing::PROMPT, Limits::default());
    let mut leader = Leader::new(Some(Signal::Requests));
    let mut clients = Clients::new(1, false);
    let mut random = fastrand::Rng::with_seed(1);
    let mut second = |now| {
        let [(rate, seconds), (other_rate, other_seconds)] = load(now);
        let is_other = Vec::from_iter((0..1000).map(|_| random.f64() * (rate + other_rate) > rate));
        clients.send(&mut world, rate + other_rate, |length| {
            let is_other = is_other[(length * 1e6) as usize % 1000];
            Size::lasting(length * if is_other { other_seconds } else { seconds })
        });
        world.tick(&mut leader);
        world.kubernetes.workload.replicas
    };
    (0..1800).map(&mut second).collect()
}

const ROUTINGS: [Routing; 3] = [Routing::LeastRequests, Routing::Random, Routing::Gateway];

#[test]
fn an_embedding_server_at_2_requests_a_second_stays_at_one_replica() {
    for routing in ROUTINGS {
        for seconds in [0.005, 0.02, 0.1] {
            let replicas = replicas(routing, 1, |_| [(2.0, seconds), (0.0, 0.0)]);
            assert_eq!(replicas.iter().max(), Some(&1), "{routing}, {seconds}");
        }
    }
}

#[test]
fn a_flood_of_requests_that_take_no_time_is_no_rise_and_its_end_no_fall() {
    for routing in ROUTINGS {
        let with = |rate| {
            let flood = |now| if (900..1200).contains(&now) { rate } else { 0.0 };
            let replicas = replicas(routing, 5, |now| [(4.0, 6.0), (flood(now), 0.001)]);
            (*replicas[900..].iter().min().unwrap(), *replicas[900..].iter().max().unwrap())
        };
        let (least, most) = with(0.0);
        let flooded = with(100.0);
        assert!(
            flooded.0 + 1 >= least && flooded.1 <= most + 1,
            "{routing}: {flooded:?}, {least}, {most}"
        );
    }
}

#[test]
fn answers_that_become_three_times_as_long_are_a_rise() {
    let load = |now| [(4.0, if now < 900 { 4.0 } else { 12.0 }), (0.0, 0.0)];
    assert!(replicas(Routing::LeastRequests, 4, load)[990] >= 7);
}
