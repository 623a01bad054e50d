//! The simulator against queueing theory, and the policy in it.
#![allow(clippy::unwrap_used)]

use std::time::Duration;

use gpuscale_replay::setup::{GatewaySetup, Setup};
use gpuscale_replay::simulation::simulate;
use gpuscale_replay::trace::{Log, Options, Row, Sizes, Trace};
use gpuscale_replay::{PolicyName, report};
use gpuscale_sim::Limits;
use gpuscale_sim::World;
use gpuscale_sim::engine::Model;
use gpuscale_sim::front::Routing;
use gpuscale_sim::scaler::Scaler;

const SETUP: Setup = Setup {
    model: Model::Slots(8),
    cold_start: 60_000,
    step: gpuscale_sim::SECOND,
    limits: wait_of(2000),
    percentile: 99.0,
    max_replicas: 64,
    min_replicas: 1,
    routing: Routing::LeastRequests,
    gateway: GatewaySetup::USUAL,
    schedules: Vec::new(),
    nodes: None,
};

const fn wait_of(milliseconds: u64) -> Limits {
    let queue_wait = Some(Duration::from_millis(milliseconds));
    Limits { queue_wait, first_token: None, time_per_token: None }
}

/// Of times and durations.
fn trace(rows: Vec<(f64, f64)>) -> Trace {
    Trace::new(rows.into_iter().map(|(time, seconds)| Row::lasting(time, seconds)).collect())
        .unwrap()
}

struct Script(fn(u64) -> u32);

impl Scaler for Script {
    fn act(&mut self, world: &mut World) {
        world.scale(self.0(world.now), "");
    }
}

fn sample() -> Trace {
    let options = Options::new(Sizes::Durations { input_token: 0.0, output_token: 0.0 });
    Log::read(include_bytes!("../../../examples/trace.csv.gz"), &options).unwrap().trace
}

#[test]
fn one_pods_queue_matches_erlang_c() {
    let (slots, load, service, wait) = (13.0, 10.0, 1.5, 0.5);
    let (mut random, mut time) = (fastrand::Rng::with_seed(1), 0.0);
    let mut exponential = |mean: f64| -mean * (1.0 - random.f64()).ln();
    let mut request = |_| {
        time += exponential(service / load);
        (time, exponential(service))
    };
    let trace = trace((0..600_000).map(&mut request).collect());
    let late = simulate(
        &trace,
        &Setup { model: Model::Slots(13), limits: wait_of(500), max_replicas: 1, ..SETUP },
        &mut Script(|_| 1),
    )
    .late_percent;
    let erlang_b = (1..=13)
        .fold(1.0, |blocked, servers| load * blocked / (f64::from(servers) + load * blocked));
    let erlang_c = erlang_b / (1.0 - load / slots * (1.0 - erlang_b));
    let expected = 100.0 * erlang_c * (-(slots - load) * wait / service).exp();
    assert!((late / expected - 1.0).abs() < 0.05, "{late} against {expected}");
}

#[test]
fn a_pod_is_paid_for_from_its_creation_until_it_has_drained() {
    let trace = trace(vec![
        (0.0, 1.0),
        (400.0, 1.0),
        (400.0, 1.0),
        (470.0, 100.0),
        (471.0, 100.0),
        (899.0, 1.0),
    ]);
    let outcome = simulate(
        &trace,
        &Setup { model: Model::Slots(1), limits: wait_of(500), ..SETUP },
        &mut Script(|now| 1 + u32::from((400_000..500_000).contains(&now))),
    );
    // The second pod is not Ready for the two at 400 s, and runs the one of 471 s to its end.
    assert_eq!(
        (outcome.pod_starts, outcome.late_percent, (outcome.gpu_hours * 3600.0).round()),
        (1, 20.0, 600.0 + 171.0)
    );
}

#[test]
fn the_policy_meets_its_goal_under_both_routings_for_less_than_a_fixed_fleet() {
    let trace = sample();
    for routing in [Routing::LeastRequests, Routing::Random] {
        let [ours, fixed] = [PolicyName::Gpuscale, PolicyName::Static]
            .map(|it| it.run(&trace, &Setup { routing, ..SETUP }, &|| ()));
        assert!(ours.meets_goal && fixed.meets_goal, "{routing}: {}", ours.outcome.late_percent);
        assert!(
            ours.outcome.gpu_hours < 0.9 * fixed.outcome.gpu_hours,
            "{routing}: {} {}",
            ours.outcome.gpu_hours,
            fixed.outcome.gpu_hours
        );
    }
}

#[test]
fn the_hpa_with_its_best_window_outlasts_lulls_that_the_default_does_not() {
    // Every quarter of an hour, the load is 8 times as much for 2 minutes.
    let is_sent = |tenth: &u32| tenth % 9000 < 1200 || tenth.is_multiple_of(8);
    let trace =
        trace((0..216_000).filter(is_sent).map(|tenth| (f64::from(tenth) / 10.0, 4.0)).collect());
    let [usual, best] =
        [PolicyName::HpaRequests, PolicyName::HpaWindow].map(|it| it.run(&trace, &SETUP, &|| ()));
    assert!(
        best.meets_goal && best.outcome.gpu_hours < usual.outcome.gpu_hours,
        "{}",
        best.setting
    );
}

#[test]
fn in_the_report_a_traces_name_stays_text() {
    let trace = trace(vec![(0.0, 1.0), (301.0, 1.0)]);
    let page = report::page(
        "</title><script>x()</script>&",
        &trace,
        &SETUP,
        &[PolicyName::Knative.run(&trace, &SETUP, &|| ())],
    )
    .unwrap();
    assert!(
        page.contains("&lt;script&gt;x()&lt;/script&gt;&amp;")
            && !page.contains("<script")
            && !page.contains("NaN")
    );
    assert_eq!(page.matches("<svg").count(), 3);
}
