//! Sleeping, waking and draining under faults, with two gateway pods that are each a little behind
//! the others, in ticks of 100 ms. The pauses between the bursts end around the moment of going to
//! sleep.

mod judge;
mod run;
mod scenario;

use self::scenario::Scenario;
use crate::{for_each, seeds};

#[test]
fn behind_a_gateway_no_request_is_cut_or_stranded_a_pause_stays_and_it_sleeps_in_the_end() {
    let seeds = seeds(0..500);
    let runs = for_each(seeds.clone(), |seed| run::run(&Scenario::new(seed)));
    for (seed, run) in seeds.clone().zip(&runs) {
        if run.wrong.is_some() || runs.len() == 1 {
            let wrong = run.wrong.as_deref().unwrap_or("nothing is wrong");
            println!("SEEDS={seed}: {wrong}\n  {:?}\n  {}", Scenario::new(seed), run.last_steps);
        }
    }
    let sum = |count: fn(&run::Run) -> usize| runs.iter().map(count).sum::<usize>();
    let sleeps = sum(|it| it.sleeps);
    let shrinks = sum(|it| it.shrinks);
    let close_calls = sum(|it| it.close_calls);
    let orders = sum(|it| it.orders);
    println!(
        "{orders} orders for a job, {sleeps} sleeps, {shrinks} other scale-downs, {close_calls} requests while it went to sleep"
    );
    assert_eq!(sum(|it| it.wrong.iter().count()), 0);
    assert!(runs.len() < 100 || sleeps.min(shrinks).min(close_calls) > runs.len());
    assert!(runs.len() < 100 || orders > runs.len() / 20);
}

#[test]
fn an_autoscaler_that_is_made_anew_during_a_write_cuts_no_request() {
    for seed in [9_201_320, 9_203_813, 5_219_075] {
        assert_eq!(run::run(&Scenario::without_nodes(seed)).wrong, None);
    }
}

#[test]
fn a_pod_that_outlasts_a_sleep_opens_beside_a_stray_one_while_no_server_leads() {
    assert_eq!(run::run(&Scenario::without_nodes(4_112_814)).wrong, None);
}

#[test]
fn a_surplus_pod_that_waits_for_an_earlier_ones_start_stays_closed() {
    for seed in [5_201_667, 6_300_377, 6_309_044, 6_314_033, 6_316_756] {
        assert_eq!(run::run(&Scenario::without_nodes(seed)).wrong, None);
    }
}

#[test]
fn a_mark_that_a_lagging_watch_shows_after_it_has_gone_ends_no_pause() {
    for seed in [9_102_623, 9_102_962] {
        assert_eq!(run::run(&Scenario::without_nodes(seed)).wrong, None);
    }
}

#[test]
fn a_pod_that_becomes_ready_during_a_write_has_no_other_go_in_its_place() {
    for seed in [8_100_595, 8_102_204, 8_106_975] {
        assert_eq!(run::run(&Scenario::without_orders(seed)).wrong, None);
    }
}

#[test]
fn a_stateful_sets_pod_that_comes_back_during_a_plan_is_closed_with_the_others() {
    assert_eq!(run::run(&Scenario::without_orders(8_202_290)).wrong, None);
}
