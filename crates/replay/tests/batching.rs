//! The engine that batches, and objectives on it, through the real control step.
#![allow(clippy::unwrap_used)]

use std::rc::Rc;
use std::time::Duration;

use gpuscale_api::autoscaler::{ConditionKind, ConditionReason, Status};
use gpuscale_core::parse::Counters;
use gpuscale_replay::setup::{GatewaySetup, Setup};
use gpuscale_replay::simulation::{Outcome, controller, simulate};
use gpuscale_replay::trace::{Row, Trace};
use gpuscale_sim::Limits;
use gpuscale_sim::World;
use gpuscale_sim::engine::{Batching, Engine, Model, Request, SECOND, Size};
use gpuscale_sim::front::Routing;
use gpuscale_sim::scaler::{Leader, Scaler};

const LLAMA: Batching = Batching::LLAMA_8B;
/// Of the requests below, one pod can end 13 a second, and 10 at 50 ms a token.
const ANSWER: f64 = 200.0;
const PROMPT: f64 = 1200.0;

fn limits(first_token: f64, time_per_token: f64) -> Limits {
    Limits {
        queue_wait: None,
        first_token: Some(Duration::from_secs_f64(first_token)),
        time_per_token: Some(Duration::from_secs_f64(time_per_token)),
    }
}

fn setup(limits: Limits) -> Setup {
    Setup {
        model: Model::Batching(LLAMA),
        cold_start: 60_000,
        step: gpuscale_sim::SECOND,
        limits,
        percentile: 99.0,
        max_replicas: 32,
        min_replicas: 1,
        routing: Routing::LeastRequests,
        gateway: GatewaySetup::USUAL,
        schedules: Vec::new(),
        nodes: None,
    }
}

/// `traffic` gives the requests a second at each time, and how many times the usual their sizes are.
fn trace(seconds: f64, traffic: impl Fn(f64) -> (f64, f64)) -> Trace {
    let mut random = fastrand::Rng::with_seed(1);
    let mut exponential = || -(1.0 - random.f64()).ln();
    let mut rows = Vec::new();
    let mut time = 0.0;
    while time < seconds {
        let (rate, size) = traffic(time);
        time += exponential() / rate;
        let mut tokens =
            |mean: f64| (size * mean * (exponential() + exponential()) / 2.0) as u32 + 2;
        rows.push(Row::new(time, Size::of_tokens(tokens(PROMPT), tokens(ANSWER))));
    }
    Trace::new(rows).unwrap()
}

/// Between 15 and 45 a second, twice an hour.
fn waves() -> Trace {
    trace(3400.0, |time| (30.0 - 15.0 * (time / 1800.0 * std::f64::consts::TAU).cos(), 1.0))
}

fn run_hiding(trace: &Trace, setup: &Setup, hide: fn(&mut Counters)) -> (Outcome, Status) {
    let mut ours = controller();
    ours.server.hide = hide;
    let outcome = simulate(trace, setup, &mut ours);
    (outcome, ours.last_status().unwrap())
}

fn run(trace: &Trace, setup: &Setup) -> (Outcome, Status) {
    run_hiding(trace, setup, |_| ())
}

/// A new leader, which finds this status.
struct Resuming(Option<Status>, Leader);

impl Scaler for Resuming {
    fn act(&mut self, world: &mut World) {
        if self.0.is_some() {
            Rc::make_mut(&mut world.kubernetes.autoscaler).status = self.0.take();
        }
        self.1.act(world);
    }
}

fn verdict(status: &Status) -> ConditionReason {
    status.condition(&ConditionKind::ObjectiveMet).unwrap().reason.clone()
}

fn percent_in_time(outcome: &Outcome) -> f64 {
    let in_time = outcome.strains.iter().filter(|strain| **strain <= 1.0).count();
    100.0 * in_time as f64 / outcome.strains.len() as f64
}

fn peak(outcome: &Outcome) -> u32 {
    *outcome.pods.iter().max().unwrap()
}

#[test]
fn a_lone_request_takes_its_prefills_and_then_a_step_for_each_token() {
    let mut engine = Engine::new(Model::Batching(LLAMA));
    engine.accept(Request::new(0, 0, Size::of_tokens(3000, 101)));
    let mut all = Vec::new();
    engine.advance(60 * SECOND, |ended| all.push(*ended));
    let first_token = 2.0 * 16.442e-3 + 3000.0 * 47.84e-6;
    assert!((all[0].first_token - first_token).abs() < 1e-9, "{all:?}");
    assert!((all[0].time_per_token - 16.46021e-3).abs() < 1e-9, "{all:?}");
    assert_eq!(engine.counters().token_times.unwrap().count, 100.0);
}

#[test]
fn requests_wait_for_room_in_the_cache_and_one_too_large_for_it_runs_alone() {
    let mut engine = Engine::new(Model::Batching(Batching { cache_tokens: 1000, ..LLAMA }));
    for (id, prompt) in [(0, 300), (1, 300), (2, 5000), (3, 300)] {
        engine.accept(Request::new(id, 0, Size::of_tokens(prompt, 100)));
    }
    engine.advance(SECOND, |_| ());
    assert_eq!((engine.running(), engine.waiting()), (2, 2));
    let mut order = Vec::new();
    engine.advance(60 * SECOND, |ended| order.push(ended.id));
    assert_eq!(order, [0, 1, 2, 3]);
}

#[test]
fn it_keeps_the_time_per_token_under_both_routings_and_learns_the_engine() {
    // Its first hour is cautious. The work itself is 2.6 GPU-hours.
    for (routing, most_hours) in [(Routing::LeastRequests, 7.0), (Routing::Random, 8.0)] {
        let (outcome, status) = run(&waves(), &Setup { routing, ..setup(limits(2.0, 0.05)) });
        assert!(outcome.late_percent <= 1.0, "{routing}: {}", outcome.late_percent);
        assert!(outcome.gpu_hours < most_hours, "{routing}: {}", outcome.gpu_hours);
        let learned = status.learned.unwrap();
        assert!((0.014..0.021).contains(&learned.token_seconds.unwrap()), "{learned:?}");
        assert!((learned.answer_tokens.unwrap() / ANSWER - 1.0).abs() < 0.1, "{learned:?}");
    }
}

#[test]
fn it_keeps_a_queue_wait_too() {
    let limits = Limits { queue_wait: Some(Duration::from_secs(2)), ..Limits::default() };
    let (outcome, status) = run(&waves(), &setup(limits));
    assert!(outcome.late_percent <= 1.0, "{}", outcome.late_percent);
    assert_eq!(verdict(&status), ConditionReason::InTime);
}

#[test]
fn requests_that_become_three_times_as_long_are_a_rise() {
    let trace = trace(2400.0, |time| (12.0, if time < 1200.0 { 1.0 } else { 3.0 }));
    let (outcome, _) = run(&trace, &setup(limits(2.0, 0.05)));
    let settled = trace.requests.partition_point(|request| request.time < 1_560_000);
    let late = outcome.strains[settled..].iter().filter(|strain| **strain > 1.0).count();
    assert!(late * 100 < outcome.strains.len() - settled, "{late} are late");
}

#[test]
fn attainment_is_what_the_clients_saw_in_a_miss_at_max_replicas() {
    let (outcome, status) = run(&waves(), &Setup { max_replicas: 4, ..setup(limits(2.0, 0.05)) });
    let (shown, seen) = (status.attainment.unwrap().last_hour.unwrap(), percent_in_time(&outcome));
    assert!(seen < 90.0 && (shown - seen).abs() < 0.5, "{shown} against {seen}");
}

#[test]
fn a_limit_between_two_bounds_is_kept_cheaply_and_shows_no_more_than_the_page_proves() {
    // vLLM's bucket is from 25 to 50 ms, and most answers are in it.
    let (outcome, status) = run(&waves(), &setup(limits(2.0, 0.04)));
    let (shown, seen) = (status.attainment.unwrap().last_hour.unwrap(), percent_in_time(&outcome));
    assert!(seen >= 99.0 && shown < seen - 10.0, "{shown} against {seen}");
    assert!(outcome.gpu_hours < 9.0, "{}", outcome.gpu_hours);
}

#[test]
fn with_no_histogram_of_answers_it_goes_by_the_token_counters() {
    let hide = |counters: &mut Counters| counters.times_per_token.clear();
    let (outcome, _) = run_hiding(&waves(), &setup(limits(2.0, 0.05)), hide);
    assert!(outcome.late_percent <= 1.0, "{}", outcome.late_percent);
    let (outcome, status) =
        run_hiding(&waves(), &Setup { max_replicas: 4, ..setup(limits(2.0, 0.05)) }, hide);
    let (shown, seen) = (status.attainment.unwrap().last_hour.unwrap(), percent_in_time(&outcome));
    assert!((shown - seen).abs() < 2.0, "{shown} against {seen}");
}

#[test]
fn a_limit_that_an_empty_pod_misses_is_named_and_takes_few_replicas() {
    for (limits, rate) in
        [(limits(2.0, 0.012), 1.0), (limits(2.0, 0.012), 20.0), (limits(0.05, 0.05), 20.0)]
    {
        let (outcome, status) = run(&trace(1800.0, |_| (rate, 1.0)), &setup(limits));
        assert_eq!(verdict(&status), ConditionReason::TooSlowWhenIdle, "{limits:?}");
        let last = *outcome.pods.last().unwrap();
        assert!(peak(&outcome) <= 12 && last <= 4, "{limits:?}: {}, then {last}", peak(&outcome));
    }
}

#[test]
fn a_new_leader_does_not_add_replicas_to_find_out_again_that_a_pod_is_too_slow() {
    let (trace, setup) = (trace(1800.0, |_| (20.0, 1.0)), setup(limits(2.0, 0.012)));
    let (first, stored) = run(&trace, &setup);
    let mut next_leader = Resuming(Some(stored), controller());
    let second = simulate(&trace, &setup, &mut next_leader);
    assert_eq!(verdict(&next_leader.1.last_status().unwrap()), ConditionReason::TooSlowWhenIdle);
    assert!(peak(&second) <= 4 && peak(&first) > 4, "{}, then {}", peak(&first), peak(&second));
}

#[test]
fn a_tight_limit_is_not_given_up_because_the_pods_were_packed_at_first() {
    let trace = trace(1800.0, |time| (if time < 20.0 { 200.0 } else { 25.0 }, 1.0));
    let (outcome, status) = run(&trace, &setup(limits(2.0, 0.028)));
    assert_eq!(verdict(&status), ConditionReason::InTime, "{:?}", outcome.pods.last());
}

#[test]
fn an_engine_that_cannot_show_a_limit_is_named_and_kept_from_queueing() {
    let hidden: [fn(&mut Counters); 2] = [
        |counters| counters.first_tokens.clear(),
        |counters| (counters.token_times, counters.times_per_token) = (None, Vec::new()),
    ];
    for hide in hidden {
        let (outcome, status) = run_hiding(&waves(), &setup(limits(2.0, 0.05)), hide);
        assert_eq!((verdict(&status), status.attainment), (ConditionReason::NotMeasurable, None));
        assert!((4..=12).contains(&peak(&outcome)), "{}", peak(&outcome));
    }
}

#[test]
fn with_no_counter_of_requests_it_shows_no_request_time() {
    let (_, status) = run_hiding(&waves(), &setup(limits(2.0, 0.05)), |it| it.completed = None);
    assert_eq!(status.learned.unwrap().request_seconds, None);
}
