//! How pods are removed: which go, and when.

use gpuscale_core::cluster::Reference;
use gpuscale_sim::Outage;
use gpuscale_sim::kubernetes::Kind;

use super::*;

#[test]
fn the_pod_with_the_fewest_requests_is_drained_and_stays_the_one() {
    let mut stage = Stage::behind_gateway(target(100.0), &[0.0; 3]);
    stage.spec().min_replicas = 2;
    for (pod, in_flight) in [("p0", 3.0), ("p1", 1.0), ("p2", 2.0)] {
        stage.gateway(1).backends.entry(pod.into()).or_default().in_flight = in_flight;
    }
    assert_eq!(stage.run(300), 3);
    stage.gateway(1).backends.get_mut("p2").unwrap().in_flight = 0.0;
    assert_eq!(stage.run(100), 3);
    assert_eq!(stage.status().draining, Some(vec!["p1".into()]));
    stage.gateway(1).backends.get_mut("p1").unwrap().in_flight = 0.0;
    assert_eq!(stage.run(1), 2);
    assert_eq!(stage.marked(), ["p1"]);
}

#[test]
fn a_pod_that_is_left_with_long_answers_goes_only_when_they_have_ended() {
    let mut stage = Stage::behind_gateway(target(100.0), &[4.0; 4]);
    stage.engines.values_mut().for_each(|engine| engine.completes = 2.0);
    for (pod, in_flight) in [("p0", 4.0), ("p1", 2.0), ("p2", 4.0), ("p3", 4.0)] {
        stage.engine(pod).running = in_flight;
        stage.gateway(1).backends.entry(pod.into()).or_default().in_flight = in_flight;
    }
    stage.spec().min_replicas = 3;
    assert_eq!(stage.run(300), 4);
    assert_eq!(stage.status().draining, Some(vec!["p1".into()]));
    stage.engine("p1").completes = 0.0;
    stage.run(70);
    assert!(stage.asked_for().iter().all(|replicas| *replicas >= 4), "{:?}", stage.asked_for());
    stage.engine("p1").running = 0.0;
    stage.gateway(1).backends.get_mut("p1").unwrap().in_flight = 0.0;
    assert_eq!(stage.run(120), 3);
}

#[test]
fn during_a_rollout_no_replica_goes_and_it_says_so() {
    let mut stage = Stage::behind_gateway(target(100.0), &[0.0; 2]);
    stage.edit_pod("p1", |pod| pod.controller = Some(Reference::new("ReplicaSet", "next")));
    assert_eq!(stage.run(900), 2);
    assert_eq!(*stage.gateway_reason(), ConditionReason::CannotDrain);
}

#[test]
fn it_does_not_leave_one_pod_with_the_requests_of_three() {
    let mut stage = Stage::behind_gateway(target(100.0), &[0.0; 4]);
    stage.spec().min_replicas = 3;
    stage.leader.options.deletion_cost = false;
    stage.edit_pod("p0", |pod| pod.ready_changed = Some(0));
    for pod in ["p0", "p1", "p2", "p3"] {
        stage.gateway(0).backends.entry(pod.into()).or_default().in_flight = 1.0;
    }
    for _ in 0..900 {
        assert_eq!((stage.run(1), &stage.status().draining), (4, &None));
    }
    assert_eq!(*stage.gateway_reason(), ConditionReason::CannotDrain);
    stage.gateway(0).backends.clear();
    assert_eq!(stage.run(5), 3);
}

#[test]
fn a_gateway_that_never_confirms_is_one_lasting_trouble() {
    let mut stage = Stage::behind_gateway(target(100.0), &[0.0; 2]);
    stage.world.outages.set(Outage::GatewayWatch(1), true);
    stage.run(600);
    let since = stage.condition(ConditionKind::GatewayAvailable).last_transition_time.clone();
    for _ in 0..120 {
        assert_eq!(stage.run(1), 2);
        assert_eq!(*stage.gateway_reason(), ConditionReason::CannotDrain);
    }
    assert_eq!(stage.condition(ConditionKind::GatewayAvailable).last_transition_time, since);
    assert_eq!(stage.events().len(), 1, "{:?}", stage.events());
    stage.world.outages.set(Outage::GatewayWatch(1), false);
    assert_eq!(stage.run(45), 1);
    assert_eq!(*stage.gateway_reason(), ConditionReason::Heard);
}

#[test]
fn pods_of_a_kind_that_it_cannot_drain_go_with_a_warning() {
    let mut stage = Stage::behind_gateway(target(100.0), &[0.0; 2]);
    for pod in ["p0", "p1"] {
        stage.edit_pod(pod, |pod| pod.controller = Some(Reference::new("Deployment", "llm")));
    }
    assert_eq!(stage.run(600), 1);
    assert!(format!("{:?}", stage.events()).contains("so it drains none"), "{:?}", stage.events());
}

#[test]
fn an_engine_whose_tokens_rise_has_not_hung_however_long_its_answers() {
    for (tokens, reason) in [(0.0, ConditionReason::PodHung), (50.0, ConditionReason::Present)] {
        let mut stage = Stage::new(target(4.0), &[4.0; 4]);
        stage.engines.values_mut().for_each(|engine| engine.completes = 2.0);
        stage.run(100);
        (stage.engine("p0").completes, stage.engine("p0").generates) = (0.0, tokens);
        stage.run(300);
        assert_eq!(stage.condition(ConditionKind::ReplicasAvailable).reason, reason);
    }
}

#[test]
fn the_cost_is_written_when_a_drain_begins_and_no_pod_goes_until_it_shows() {
    let mut stage = Stage::behind_gateway(target(100.0), &[0.0, 1.0]);
    stage.gateway(0).backends.entry("p1".into()).or_default().in_flight = 1.0;
    stage.world.outages.set(Outage::CostWrites, true);
    assert_eq!(stage.run(600), 2);
    assert!(format!("{:?}", stage.events()).contains("deletion cost"), "{:?}", stage.events());
    stage.world.outages.set(Outage::CostWrites, false);
    assert_eq!((stage.run(30), stage.marked()), (1, vec!["p0"]));
}

#[test]
fn a_drain_that_is_called_off_takes_its_cost_back() {
    let mut stage = Stage::behind_gateway(target(4.0), &[1.0, 2.0]);
    stage.run(200);
    assert_eq!(stage.marked().len(), 1);
    stage.set_running(4.0);
    assert_eq!((stage.run(30), stage.marked().len(), stage.status().plan), (2, 0, None));
}

#[test]
fn with_no_gateway_and_no_pre_stop_it_waits_for_a_pod_that_works_on_few_requests() {
    let after = |has_pre_stop: bool, completes: f64, seconds: u32| {
        let mut stage = Stage::new(target(100.0), &[1.0, 2.0]);
        stage.edit_pod("p0", |pod| pod.has_pre_stop = has_pre_stop);
        stage.engines.values_mut().for_each(|it| (it.generates, it.completes) = (50.0, completes));
        let while_busy = stage.run(seconds);
        stage.engine("p0").running = 0.0;
        (while_busy, stage.run(2))
    };
    assert_eq!(after(false, 0.0, 400), (2, 1));
    assert_eq!(after(true, 0.0, 160), (1, 1));
    // It would never be empty.
    assert_eq!(after(false, 2.0, 160), (1, 1));
}

#[test]
fn a_drain_of_format_2_removes_nothing_behind_unheard_gateways_and_opens_its_pod_unless_that_goes()
{
    for (replicas, is_still_named) in [(2, false), (1, true)] {
        let mut stage = Stage::behind_gateway(target(100.0), &[1.0, 1.0]);
        stage.run(5);
        stage.stored_status().draining = Some(vec!["p1".into()]);
        stage.set_replicas(replicas);
        stage.gateways = vec![None; 2];
        stage.leader.hand_over();
        assert_eq!(stage.run(600), replicas);
        assert_eq!(stage.status().draining.is_some(), is_still_named);
        stage.delete_pod("p1");
        stage.run(1);
        assert_eq!(stage.status().draining, None);
    }
}

#[test]
fn a_write_that_is_always_refused_is_one_lasting_trouble() {
    let mut stage = Stage::behind_gateway(target(100.0), &[0.0; 2]);
    stage.leader.write_failure = Some(Outcome::Refused("forbidden".into()));
    stage.run(600);
    assert_eq!(stage.events().len(), 1, "{:?}", stage.events());
    stage.leader.write_failure = None;
    assert_eq!(stage.run(10), 1);
}

#[test]
fn max_replicas_holds_after_the_drain_timeout_and_is_never_taken_for_a_sleep() {
    let mut stage = Stage::behind_gateway(super::sleep::sleepy(target(100.0)), &[0.0; 3]);
    stage.world.outages.set(Outage::GatewayWatch(1), true);
    stage.spec().max_replicas = 2;
    assert_eq!([stage.run(595), stage.run(15), stage.run(900)], [3, 2, 2]);
}

#[test]
fn a_stateful_set_whose_ordinals_start_at_1_gets_its_pod_back_when_a_drain_is_forgotten() {
    let mut stage = Stage::behind_gateway(target(4.0), &[]);
    (stage.workload().kind, stage.workload().first_ordinal) = (Kind::StatefulSet, 1);
    stage.spec().scale_target_ref.kind = "StatefulSet".into();
    stage.set_replicas(2);
    for name in ["llm-1", "llm-2"] {
        stage.create_pod(name);
        stage.make_ready(name, Engine::running(1.0));
        stage.gateway(0).backends.entry(name.into()).or_default().in_flight = 1.0;
    }
    stage.run(300);
    assert_eq!(stage.status().draining, Some(vec!["llm-2".into()]));
    stage.set_running(4.0);
    stage.leader.hand_over();
    assert_eq!((stage.run(60), &stage.status().draining), (2, &None));
}

#[test]
fn three_hundred_pods_are_closed_and_go_at_once() {
    let mut stage = Stage::behind_gateway(target(4.0), &[0.0; 301]);
    stage.spec().max_replicas = 400;
    assert_eq!((stage.run(200), stage.asked_for()), (1, vec![1]));
    assert_eq!(stage.gateway(0).backends.values().filter(|it| it.is_draining).count(), 300);
}
