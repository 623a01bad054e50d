//! The real queue in the simulator.
#![allow(clippy::unwrap_used)]

use std::time::Duration;

use gpuscale_replay::PolicyName;
use gpuscale_replay::setup::{GatewaySetup, Setup};
use gpuscale_replay::simulation::{Outcome, controller, simulate};
use gpuscale_replay::trace::{Row, Trace};
use gpuscale_sim::Limits;
use gpuscale_sim::engine::{Batching, Model, Size};
use gpuscale_sim::front::Routing;
use gpuscale_sim::scaler::Fixed;

const SETUP: Setup = Setup {
    model: Model::Slots(1),
    cold_start: 120_000,
    step: gpuscale_sim::SECOND,
    limits: Limits {
        queue_wait: Some(Duration::from_secs(10)),
        first_token: None,
        time_per_token: None,
    },
    percentile: 99.0,
    min_replicas: 1,
    max_replicas: 32,
    routing: Routing::Gateway,
    gateway: GatewaySetup::USUAL,
    schedules: Vec::new(),
    nodes: None,
};

/// Poisson arrivals at a rate that depends on the time, with exponential lengths of mean 1.
fn trace(hours: f64, rate: impl Fn(f64) -> f64, size: impl Fn(f64) -> Size) -> Trace {
    let mut random = fastrand::Rng::with_seed(1);
    let mut exponential = || -(1.0 - random.f64()).ln();
    let mut rows = Vec::new();
    let mut time = 0.0;
    while time < hours * 3600.0 {
        rows.push(Row::new(time, size(exponential())));
        time += exponential() / rate(time);
    }
    Trace::new(rows).unwrap()
}

fn waves() -> Trace {
    trace(24.0, |time| 0.3 + 0.15 * (time / 7200.0).sin(), |length| Size::lasting(20.0 * length))
}

fn ours(trace: &Trace, setup: &Setup) -> (Outcome, f64) {
    let mut ours = controller();
    let outcome = simulate(trace, setup, &mut ours);
    (outcome, ours.last_status().unwrap().attainment.unwrap().last_day.unwrap())
}

/// For 13 slots under a load of 10, 28.5% wait at all, and 10.5% for over a third of a request.
#[test]
fn two_gateway_pods_before_13_one_slot_pods_match_erlang_c() {
    let trace = trace(600.0, |_| 1.0 / 3.0, |length| Size::lasting(30.0 * length));
    let setup = Setup { min_replicas: 13, max_replicas: 13, ..SETUP };
    let late = simulate(&trace, &setup, &mut Fixed(13)).late_percent;
    assert!((late - 10.5).abs() < 0.6, "{late}");
}

#[test]
fn one_slot_servers_meet_the_goal_for_15_percent_less_than_the_hpa_and_two_gateway_pods_cost_as_one()
 {
    let trace = waves();
    let (two, attainment) = ours(&trace, &SETUP);
    let (one, _) =
        ours(&trace, &Setup { gateway: GatewaySetup { pods: 1, ..SETUP.gateway }, ..SETUP });
    let hpa = PolicyName::HpaRequests.run(
        &trace,
        &Setup { routing: Routing::LeastRequests, ..SETUP },
        &|| (),
    );
    let figures =
        (two.late_percent, attainment, two.gpu_hours, one.gpu_hours, hpa.outcome.gpu_hours);
    assert!(two.late_percent <= 1.0 && hpa.meets_goal, "{figures:?}");
    assert!((100.0 - attainment - two.late_percent).abs() < 0.2, "{figures:?}");
    assert!(two.gpu_hours <= 0.85 * hpa.outcome.gpu_hours, "{figures:?}");
    assert!((two.gpu_hours / one.gpu_hours - 1.0).abs() <= 0.03, "{figures:?}");
}

#[test]
fn with_a_learned_limit_engines_that_batch_meet_their_goal_too() {
    let model = Model::Batching(Batching { slots: 32, ..Batching::LLAMA_8B });
    let limits = Limits { queue_wait: Some(Duration::from_secs(2)), ..Limits::default() };
    let setup = Setup { model, limits, ..SETUP };
    let size = |length: f64| Size::of_tokens(500, (300.0 * length) as u32 + 1);
    let trace = trace(6.0, |time| 12.0 + 6.0 * (time / 2000.0).sin(), size);
    let (gated, attainment) = ours(&trace, &setup);
    let (direct, _) = ours(&trace, &Setup { routing: Routing::LeastRequests, ..setup.clone() });
    let figures = (gated.late_percent, attainment, gated.gpu_hours, direct.gpu_hours);
    assert!(gated.late_percent <= 1.0 && gated.gpu_hours <= 1.05 * direct.gpu_hours, "{figures:?}");
    assert!((100.0 - attainment - gated.late_percent).abs() < 0.4, "{figures:?}");
}

/// Each hour has 10 minutes, at no set time, with a request every 6 s. So 21 of its 100 come before a pod is Ready,
/// and a pod is paid for those 10 minutes and the 15 after them.
#[test]
fn a_workload_that_is_busy_for_10_minutes_an_hour_sleeps_for_35_and_a_fifth_of_its_requests_are_cold()
 {
    let minutes = [0, 71, 124, 199, 240, 336, 369, 447, 481, 562, 624, 660];
    let times = minutes
        .into_iter()
        .flat_map(|it| (0..100).map(move |request| f64::from(60 * it + 6 * request)));
    let trace = Trace::new(times.map(|time| Row::lasting(time, 3.0)).collect()).unwrap();
    let (outcome, _) = ours(&trace, &Setup { model: Model::Slots(8), min_replicas: 0, ..SETUP });
    assert_eq!((outcome.cold_percent, outcome.pod_starts), (21.0, 11));
    let asleep = outcome.pods.iter().filter(|pods| **pods == 0).count() as f64 / 60.0 / 11.0;
    assert!((asleep - 35.0).abs() < 0.2, "{asleep}");
    assert!(outcome.strains.iter().all(|strain| strain.is_finite()));
}
