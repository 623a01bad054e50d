//! Mixes that chance seldom or never draws, and in which one guard alone stands between the workload
//! and a wrong scaling.

use std::ops::Range;

use gpuscale_sim::Outage;
use gpuscale_sim::fault::{Fault, Kind};
use gpuscale_sim::front::Routing;
use gpuscale_sim::kubernetes::{self, Lie};
use gpuscale_sim::scaler::Signal;
use gpuscale_sim::scaler::hpa::Form;

use super::judge;
use super::mix::Mix;
use super::run::run;
use super::scenario::{Goal, Scenario};

const TARGET: Goal = Goal::Target(Signal::Requests);
const HPA: Goal = Goal::Hpa(Signal::Requests, Form::Total);

fn steady(goal: Goal) -> Scenario {
    Scenario {
        seed: 0,
        goal,
        routing: Routing::Random,
        kind: kubernetes::Kind::Deployment,
        has_pre_stop: true,
        slots: 32,
        request_seconds: 4.0,
        has_long_tail: false,
        busy_pods: 4.0,
        swing: 0.0,
        cold_start: 20,
        sticky_share: 0.0,
        doubles_at: None,
        gpus_per_node: None,
        job: None,
        floor: None,
    }
}

fn fault(kind: Kind, during: Range<u32>) -> Fault {
    Fault { kind, during, share: 0.2 }
}

fn assert_survives(scenario: &Scenario, faults: &[Fault]) {
    for seed in 0..8 {
        let scenario = Scenario { seed, ..scenario.clone() };
        let mix = Mix::of(faults);
        let twin = run(&scenario, &Mix::of(&[]));
        let run = run(&scenario, &mix);
        if let Err((_, why)) = judge::verdict(&scenario, &run, &twin) {
            panic!("{why}\n{}", judge::timeline(&scenario, &mix, &run, &twin));
        }
    }
}

#[test]
fn the_pods_that_clients_stick_to_go_unread() {
    let stall = fault(Kind::BusiestPagesStall, 1000..1500);
    let large = Scenario { busy_pods: 8.0, sticky_share: 0.18, ..steady(TARGET) };
    assert_survives(&large, std::slice::from_ref(&stall));
    let small = Scenario { sticky_share: 0.4, ..steady(HPA) };
    assert_survives(&small, &[Fault { share: 0.35, ..stall }]);
}

#[test]
fn the_load_doubles_while_the_pod_watch_is_frozen() {
    for goal in [TARGET, HPA] {
        let scenario = Scenario { doubles_at: Some(1010), ..steady(goal) };
        assert_survives(&scenario, &[fault(Kind::Outage(Outage::PodWatch), 1000..1600)]);
    }
}

#[test]
fn the_pod_watch_freezes_while_a_rollouts_first_pods_start() {
    let rollout = fault(Kind::Rollout, 1000..1001);
    assert_survives(
        &steady(Goal::Objective),
        &[rollout, fault(Kind::Outage(Outage::PodWatch), 1005..1900)],
    );
}

#[test]
fn four_engines_hang_one_after_another() {
    let hangs = [1000, 1010, 1020, 1030].map(|start| fault(Kind::Hang, start..1500));
    assert_survives(&steady(TARGET), &hangs);
}

#[test]
fn the_api_server_pauses_for_longer_than_a_hold_under_a_noisy_load() {
    let noisy = Scenario { slots: 4, busy_pods: 5.0, ..steady(TARGET) };
    assert_survives(&noisy, &[fault(Kind::Outage(Outage::ServersLink), 1000..1200)]);
}

#[test]
fn every_other_page_shows_its_counters_as_0() {
    let starts = [1000, 1002, 1004, 1006, 1008];
    let blips = starts.map(|start| fault(Kind::Lie(Lie::Counters(0.0)), start..start + 1));
    assert_survives(&steady(Goal::Objective), &blips);
}
