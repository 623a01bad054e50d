//! Batch requests in the simulator, with the real pool and the real policy.
#![allow(clippy::unwrap_used)]

use std::f64::consts::TAU;
use std::time::Duration;

use gpuscale_replay::setup::{BatchSetup, GatewaySetup, Setup};
use gpuscale_replay::simulation::{Outcome, controller, simulate_until};
use gpuscale_replay::trace::{Row, Trace};
use gpuscale_sim::engine::Size;
use gpuscale_sim::front::Routing;

/// With a wave each day, around 0.8 requests a second of 30 s each.
fn day() -> Trace {
    let mut random = fastrand::Rng::with_seed(1);
    let mut exponential = || -(1.0 - random.f64()).ln();
    let mut rows = Vec::new();
    let mut time = 0.0;
    while time < 86_400.0 {
        rows.push(Row::new(time, Size::lasting(30.0 * exponential())));
        time += exponential() / (0.8 - 0.5 * (TAU * time / 86_400.0).cos());
    }
    Trace::new(rows).unwrap()
}

fn run(trace: &Trace, batch: Option<(f64, u64)>, min_replicas: u32) -> Outcome {
    let batch =
        batch.map(|(share, seconds)| BatchSetup { share, wait: Duration::from_secs(seconds) });
    let gateway = GatewaySetup { batch, ..GatewaySetup::USUAL };
    let setup = Setup {
        routing: Routing::Gateway,
        gateway,
        min_replicas,
        cold_start: 120_000,
        ..Setup::USUAL
    };
    simulate_until(trace, trace.end() + 600_000, &setup, &mut controller())
}

#[test]
fn with_a_third_as_batch_a_day_costs_15_percent_less_and_all_are_in_time() {
    let trace = day();
    let (plain, mixed) = (run(&trace, None, 1), run(&trace, Some((1.0 / 3.0, 3600)), 1));
    let figures = (plain.gpu_hours, mixed.gpu_hours, mixed.late_percent, mixed.batch_late_percent);
    assert!(mixed.gpu_hours <= 0.85 * plain.gpu_hours, "{figures:?}");
    assert!(mixed.late_percent <= 1.0 && mixed.batch_late_percent <= Some(1.0), "{figures:?}");
}

#[test]
fn a_job_wakes_a_model_and_gets_the_pods_that_its_wait_takes() {
    // It is 50 minutes' work for 10 slots.
    let job = (0..1000).map(|_| Row::lasting(7200.0, 30.0));
    let trace =
        Trace::new(job.chain([0.0, 14_400.0].map(|time| Row::lasting(time, 1.0))).collect());
    let trace = trace.unwrap();
    for (wait, pods) in [(3600, 2..=3), (900, 6..=12), (600, 10..=18)] {
        let outcome = run(&trace, Some((1.0, wait)), 0);
        let most = *outcome.pods.iter().max().unwrap();
        let figures = (wait, most, outcome.batch_late_percent);
        assert!(outcome.pods[7000] == 0 && pods.contains(&most), "{figures:?}");
        assert_eq!(outcome.batch_late_percent, Some(0.0), "{figures:?}");
    }
}
