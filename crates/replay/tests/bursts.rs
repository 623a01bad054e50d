//! What recurring bursts cost, beside the best fixed fleet.
#![allow(clippy::unwrap_used)]

use std::time::Duration;

use gpuscale_replay::setup::{GatewaySetup, Setup};
use gpuscale_replay::trace::{Row, Trace};
use gpuscale_replay::{PolicyName, report};
use gpuscale_sim::Limits;
use gpuscale_sim::engine::{Batching, Model, Size};
use gpuscale_sim::front::Routing;
use gpuscale_sim::kubernetes::nodes::{NodeGroup, Removal};

const SLOTS: Setup = Setup {
    model: Model::Slots(8),
    cold_start: 120_000,
    step: gpuscale_sim::SECOND,
    limits: Limits {
        queue_wait: Some(Duration::from_secs(2)),
        first_token: None,
        time_per_token: None,
    },
    percentile: 99.0,
    min_replicas: 1,
    max_replicas: 24,
    schedules: Vec::new(),
    routing: Routing::LeastRequests,
    gateway: GatewaySetup::USUAL,
    nodes: None,
};

/// So many requests within 30 s, in the middle of each period.
struct Job {
    period: u32,
    requests: u32,
}

/// Beside the job, requests come by chance at this rate. Lengths have a long tail.
fn trace(hours: u32, rate: f64, job: Job, size: fn(f64, f64) -> Size) -> Trace {
    let mut random = fastrand::Rng::with_seed(1);
    let seconds = f64::from(hours * 3600);
    let mut times = Vec::from_iter((0..(rate * seconds) as u32).map(|_| seconds * random.f64()));
    for start in (job.period / 2..hours * 3600).step_by(job.period as usize) {
        times.extend((0..job.requests).map(|_| f64::from(start) + 30.0 * random.f64()));
    }
    let mut length = || -((1.0 - random.f64()) * (1.0 - random.f64())).ln() / 2.0;
    let rows = times.into_iter().map(|time| Row::new(time, size(length(), length())));
    Trace::new(rows.collect()).unwrap()
}

fn of_ten_seconds(length: f64, _: f64) -> Size {
    Size::lasting(10.0 * length)
}

#[track_caller]
fn assert_costs(trace: &Trace, setup: &Setup, of_fixed: f64, late_percent: f64) {
    let [ours, fixed] = [PolicyName::Gpuscale, PolicyName::Static].map(|policy| {
        let outcome = policy.run(trace, setup, &|| ()).outcome;
        (outcome.billed_gpu_hours.unwrap_or(outcome.gpu_hours), outcome.late_percent)
    });
    assert!(ours.0 <= of_fixed * fixed.0 && ours.1 <= late_percent, "{ours:?} against {fixed:?}");
}

#[test]
fn a_job_every_15_minutes_takes_half_of_a_fixed_fleet() {
    let trace = trace(12, 1.0, Job { period: 900, requests: 300 }, of_ten_seconds);
    assert_costs(&trace, &SLOTS, 0.55, 1.0);
}

#[test]
fn so_it_does_on_engines_that_batch_under_limits_on_tokens() {
    let size = |prompt: f64, answer: f64| {
        Size::of_tokens((1000.0 * prompt) as u32 + 1, (200.0 * answer) as u32 + 2)
    };
    let trace = trace(8, 2.0, Job { period: 900, requests: 1500 }, size);
    let limits = Limits {
        queue_wait: None,
        first_token: Some(Duration::from_millis(2500)),
        time_per_token: Some(Duration::from_millis(50)),
    };
    let setup = Setup { model: Model::Batching(Batching::LLAMA_8B), limits, ..SLOTS };
    assert_costs(&trace, &setup, 0.6, 1.3);
}

/// The second job is late, which is 1% of four days'.
#[test]
fn a_workload_that_sleeps_between_hourly_jobs_takes_a_fifth() {
    let trace = trace(96, 0.0, Job { period: 3600, requests: 100 }, of_ten_seconds);
    assert_costs(&trace, &Setup { routing: Routing::Gateway, min_replicas: 0, ..SLOTS }, 0.25, 1.3);
}

#[test]
fn pods_that_need_new_nodes_are_ordered_in_time_for_those() {
    let trace = trace(24, 1.0, Job { period: 1800, requests: 300 }, of_ten_seconds);
    let nodes = Some(NodeGroup { gpus: 1, start: 360_000, removal: Removal::Empty });
    assert_costs(&trace, &Setup { nodes, ..SLOTS }, 1.0, 1.3);
}

#[test]
fn it_does_not_go_to_sleep_when_it_would_have_to_wake_at_once_for_a_node() {
    // Its node goes in the first pause.
    let times = [0].into_iter().chain((0..30).map(|job| 3000 + 480 * job));
    let trace = Trace::new(times.map(|time| Row::lasting(time.into(), 2.0)).collect()).unwrap();
    let setup = Setup {
        cold_start: 60_000,
        routing: Routing::Gateway,
        min_replicas: 0,
        gateway: GatewaySetup { idle_timeout: Duration::from_secs(30), ..GatewaySetup::USUAL },
        nodes: Some(NodeGroup { gpus: 1, start: 420_000, removal: Removal::Empty }),
        ..SLOTS
    };
    let outcome = PolicyName::Gpuscale.run(&trace, &setup, &|| ()).outcome;
    assert!(outcome.pod_starts < 10, "{} starts for 30 jobs", outcome.pod_starts);
}

#[test]
fn the_page_marks_each_burst_on_each_plot() {
    let trace = trace(2, 1.0, Job { period: 900, requests: 300 }, of_ten_seconds);
    let run = PolicyName::Gpuscale.run(&trace, &SLOTS, &|| ());
    let starts = run.outcome.bursts.iter().map(|burst| (burst.start + 5000) / 10_000 * 10);
    assert_eq!(Vec::from_iter(starts), Vec::from_iter((450..7200).step_by(900)));
    let page = report::page("t", &trace, &SLOTS, &[run]).unwrap();
    assert!(page.contains("8 in all") && page.matches(" y=0 ").count() == 3 * 8);
}
