//! The simulator against queueing theory, and the policy in it.
#![allow(clippy::unwrap_used)]

use gpuscale_replay::simulator::{Pod, Routing, Scaler, Setup, simulate};
use gpuscale_replay::trace::{TokenTimes, Trace};
use gpuscale_replay::{PolicyName, report};

const SETUP: Setup = Setup {
    slots: 8,
    cold_start: 60_000,
    queue_wait: 2000,
    percentile: 99.0,
    max_replicas: 64,
    routing: Routing::LeastRequests,
};

struct Script(fn(u64) -> u32);

impl Scaler for Script {
    fn replicas(&mut self, now: u64, _: &[Pod]) -> u32 {
        self.0(now)
    }
}

fn sample() -> Trace {
    Trace::read(
        include_bytes!("../../../examples/trace.csv.gz"),
        TokenTimes { input: 0.0, output: 0.0 },
    )
    .unwrap()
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
    let trace = Trace::new((0..600_000).map(&mut request).collect()).unwrap();
    let late = simulate(
        &trace,
        &Setup { slots: 13, queue_wait: 500, max_replicas: 1, ..SETUP },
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
    let trace = Trace::new(vec![
        (0.0, 1.0),
        (400.0, 1.0),
        (400.0, 1.0),
        (470.0, 100.0),
        (471.0, 100.0),
        (899.0, 1.0),
    ])
    .unwrap();
    let outcome = simulate(
        &trace,
        &Setup { slots: 1, queue_wait: 500, ..SETUP },
        &mut Script(|now| 1 + u32::from((400_000..500_000).contains(&now))),
    );
    // The second pod is not Ready for the two at 400 s, and runs the one of 471 s to its end.
    assert_eq!(
        (outcome.pod_starts, outcome.late_percent, (outcome.gpu_hours * 3600.0).round()),
        (1, 20.0, 600.0 + 172.0)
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
fn in_the_report_a_traces_name_stays_text() {
    let trace = Trace::new(vec![(0.0, 1.0), (301.0, 1.0)]).unwrap();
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
