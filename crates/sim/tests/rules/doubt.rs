//! Doubt never shrinks (safety rule 1). Each test has a case that only one guard covers.

use gpuscale_core::parse::{GatewayPage, Stage as Echo};
use gpuscale_sim::scaler::Server;

use super::*;

/// Until it first has fewer replicas.
fn seconds_to_shrink(stage: &mut Stage) -> usize {
    let before = stage.replicas();
    (0..3600).position(|_| stage.run(1) < before).unwrap()
}

#[test]
fn time_in_doubt_does_not_count_toward_the_hold() {
    let mut stage = Stage::new(target(4.0), &[4.0; 4]);
    stage.run(100);
    stage.set_running(1.0);
    stage.engine("p0").stalls = true;
    stage.run(900);
    stage.engine("p0").stalls = false;
    let hold = seconds_to_shrink(&mut Stage::new(target(4.0), &[1.0; 4]));
    assert!(seconds_to_shrink(&mut stage) + 10 >= hold);
}

#[test]
fn replicas_that_someone_adds_in_doubt_stay_until_the_readings_have_settled() {
    let mut stage = Stage::new(target(4.0), &[4.0; 4]);
    stage.run(900);
    stage.engine("p0").stalls = true;
    stage.run(60);
    stage.set_replicas(6);
    for name in ["p4", "p5"] {
        stage.create_pod(name);
        stage.make_ready(name, Engine::running(0.0));
    }
    assert_eq!(stage.run(900), 6);
    stage.engine("p0").stalls = false;
    assert!((30..40).contains(&seconds_to_shrink(&mut stage)));
}

#[test]
fn the_requests_that_hung_pods_take_are_load_too() {
    let mut stage = Stage::new(target(4.0), &[2.4; 10]);
    stage.spec().min_replicas = 10;
    stage.engines.values_mut().for_each(|engine| engine.completes = 2.0);
    stage.run(100);
    ["p0", "p1"].iter().for_each(|name| stage.engine(name).completes = 0.0);
    stage.run(900);
    stage.spec().min_replicas = 1;
    assert_eq!(stage.run(900), 6 + 2);
}

#[test]
fn the_hold_stands_still_while_a_gateway_pod_is_unheard() {
    let mut stage = Stage::behind_gateway(target(4.0), &[0.0; 2]);
    stage.spec().target.as_mut().unwrap().metric = "requests_running".into();
    stage.gateways[1] = None;
    stage.run(900);
    stage.gateway(1);
    assert!(seconds_to_shrink(&mut stage) >= 60);
}

/// Its pod is closed at both gateway pods, and has one request left.
fn draining() -> Stage {
    let mut stage = Stage::behind_gateway(target(100.0), &[0.0; 2]);
    for pod in ["p0", "p1"] {
        stage.gateway(0).backends.entry(pod.into()).or_default().in_flight = 1.0;
    }
    stage.run(330);
    assert!(stage.status().draining.is_some());
    stage
}

#[test]
fn no_pod_goes_on_a_gateways_word_that_is_seconds_old() {
    for (silence, replicas) in [(0, 1), (4, 2)] {
        let mut stage = draining();
        stage.gateways[1] = None;
        stage.run(silence);
        stage.gateway(0).backends.clear();
        assert_eq!(stage.run(1), replicas);
    }
}

#[test]
fn a_drain_is_called_off_at_once_when_a_gateway_pod_needs_its_pod() {
    let mut stage = draining();
    let plan = Some((stage.status().plan.unwrap().id, Echo::Withdrawn));
    let now = stage.wall() + 1;
    stage.gateways[1] = None;
    let page = GatewayPage { plan, ..GatewayPage::default() };
    stage.leader.server.store.record_gateway(&Server::gateway_pod(1), Ok(page.into()), now);
    assert_eq!((stage.run(2), &stage.status().draining), (2, &None));
}
