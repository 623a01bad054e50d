//! Windows, staleness and sensors that stop.

use gpuscale_api::reason::FailureKind;
use gpuscale_core::catalog::ReadFailure;

use super::*;

fn one_pod() -> World {
    let mut world = World::new();
    world.pod("a", "x");
    world
}

#[test]
fn a_value_is_the_mean_over_its_window() {
    let mut world = one_pod();
    world.run(40, "x", &line(UTIL, "g", "a", 0));
    world.run(5, "x", &line(UTIL, "g", "a", 90));
    let over = |window: &str| {
        world.ask(Subject::Pods(Which::Named("a")), UTIL, &format!("gpuscale.dev/window={window}"))
    };
    assert_eq!(world.of_pod("a", UTIL), Ok(30.0));
    assert_eq!((over("5s"), over("1m")), (Ok(vec![90.0]), Ok(vec![10.0])));
    for bad in ["61s", "500ms", "5", "-5s"] {
        assert_absent(over(bad), "from 1s to 60s");
    }
}

#[test]
fn an_empty_window_takes_the_newest_sample_until_max_age() {
    let mut world = one_pod();
    world.run(5, "x", &line(UTIL, "g", "a", 10));
    world.run(1, "x", &line(UTIL, "g", "a", 70));
    world.now += 30_000;
    let refused = ReadFailure::new(FailureKind::Refused, "connection refused");
    world.store.record(&exporter("x"), Err(refused), world.now);
    assert_eq!(world.of_pod("a", UTIL), Ok(70.0));
    world.now += 1;
    assert_absent(
        world.of_pod("a", UTIL),
        "the exporter on node x cannot be read: connection refused",
    );
}

#[test]
fn samples_from_before_the_current_start_are_discarded() {
    let mut world = one_pod();
    world.run(5, "x", &line(UTIL, "g", "a", 100));
    let restart = world.now + 500;
    world.edit("a", |pod| pod.started = restart);
    assert_absent(world.of_pod("a", UTIL), "no sample since");
    world.run(2, "x", &line(UTIL, "g", "a", 20));
    assert_eq!(world.of_pod("a", UTIL), Ok(20.0));
}

#[test]
fn a_gpu_that_changes_hands_takes_no_readings_along() {
    let mut world = one_pod();
    world.pod("b", "x");
    world.run(5, "x", &line(UTIL, "g", "a", 100));
    world.run(1, "x", &line(UTIL, "g", "b", 10));
    assert_eq!(world.of_pod("b", UTIL), Ok(10.0));
    assert_absent(world.of_pod("a", UTIL), "not this one");
}

#[test]
fn a_passing_blank_is_bridged_and_a_lasting_one_is_not() {
    let mut world = one_pod();
    world.run(5, "x", &line(UTIL, "g", "a", 60));
    world.run(14, "x", &line(UTIL, "g", "a", "NaN"));
    assert_eq!(world.of_pod("a", UTIL), Ok(60.0));
    world.run(1, "x", &line(UTIL, "g", "a", "NaN"));
    assert_absent(world.of_pod("a", UTIL), "NaN");
}

#[test]
fn a_profiling_zero_is_dropped_only_when_it_stays() {
    let mut world = one_pod();
    let page = |engine: f64| line(UTIL, "g", "a", 99) + &line(ENGINE, "g", "a", engine);
    world.run(10, "x", &page(0.9));
    world.run(5, "x", &page(0.0));
    assert_eq!(world.of_pod("a", ENGINE), Ok(0.6));
    world.run(10, "x", &page(0.0));
    assert_absent(world.of_pod("a", ENGINE), "stays at exactly 0");
    assert_eq!(world.of_pod("a", "gpu_utilization"), Ok(99.0));
}

#[test]
fn an_exporter_is_frozen_when_its_energy_counter_stands_still() {
    let mut world = one_pod();
    let page = |energy: u32| {
        line(UTIL, "g", "a", 0) + &line("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", "g", "a", energy)
    };
    world.run(180, "x", &page(5000));
    assert_eq!(world.of_pod("a", UTIL), Ok(0.0));
    world.run(1, "x", &page(5000));
    assert_absent(world.of_pod("a", UTIL), "frozen");
    world.run(1, "x", &page(5001));
    assert_eq!(world.of_pod("a", UTIL), Ok(0.0));
    world.run(200, "x", &page(0));
    assert_eq!(world.of_pod("a", UTIL), Ok(0.0), "a counter at 0 and still gauges prove nothing");
}

#[test]
fn a_timestamped_sample_counts_once_and_lasts_150_seconds() {
    let mut world = one_pod();
    let first = world.now;
    world.run(1, "x", &line(UTIL, "g", "a", format!("10 {first}")));
    world.run(9, "x", &line(UTIL, "g", "a", format!("30 {}", first + 1000)));
    assert_eq!(world.of_pod("a", UTIL), Ok(20.0));
    world.run(141, "x", &line(UTIL, "g", "a", format!("30 {}", first + 1000)));
    assert_eq!(world.of_pod("a", UTIL), Ok(30.0));
    world.run(1, "x", &line(UTIL, "g", "a", format!("30 {}", first + 1000)));
    assert_absent(world.of_pod("a", UTIL), "over 150 s ago");
}
