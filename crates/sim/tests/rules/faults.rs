//! What it does, and says, when something goes wrong with the pods. The simulation in
//! `tests/faults` has the same events in mixes, under real traffic.

use std::sync::Arc;

use gpuscale_core::cluster::{Phase, Reference};
use gpuscale_sim::kubernetes::{Kind, Workload};

use super::*;

fn replicas_reason(stage: &Stage) -> &ConditionReason {
    &stage.condition(ConditionKind::ReplicasAvailable).reason
}

#[test]
fn pods_that_the_watch_has_not_shown_stop_it_from_shrinking() {
    let mut stage = Stage::new(target(4.0), &[2.0; 4]);
    stage.set_replicas(8);
    stage.workload().unseen = 4;
    assert_eq!(stage.run(900), 8);
    assert_eq!(*replicas_reason(&stage), ConditionReason::PodsUnseen);
}

#[test]
fn a_failed_pod_is_not_made_up_for_while_its_replacement_may_be_among_the_unseen() {
    let mut stage = Stage::new(target(4.0), &[4.0; 4]);
    stage.set_replicas(5);
    stage.workload().unseen = 1;
    for name in ["p0", "p1"] {
        stage.edit_pod(name, |pod| (pod.ready, pod.node_lost) = (false, true));
    }
    stage.set_running(8.0);
    assert_eq!(stage.run(300), 5);
    stage.workload().unseen = 0;
    assert_eq!(stage.run(60), 6);
}

#[test]
fn saturated_survivors_are_not_taken_for_the_whole_demand() {
    let mut stage = Stage::new(target(4.0), &[6.0; 3]);
    stage.set_replicas(10);
    assert_eq!(stage.run(900), 10);
    let condition = stage.condition(ConditionKind::ReplicasAvailable);
    assert_eq!(condition.reason, ConditionReason::PodsNotCreated);
    assert!(condition.message.starts_with("only 3 of 10 pods exist"), "{}", condition.message);
}

#[test]
fn one_wrong_sample_scales_nothing() {
    let mut stage = Stage::new(target(4.0), &[4.0; 3]);
    stage.run(100);
    stage.engine("p0").running = 1000.0;
    stage.run(1);
    stage.engine("p0").running = 4.0;
    stage.run(300);
    assert_eq!(stage.asked_for(), [] as [u32; 0]);
}

#[test]
fn the_pod_of_a_lost_node_is_made_up_for() {
    let mut stage = Stage::new(target(4.0), &[4.0; 3]);
    stage.run(100);
    let now = stage.wall();
    stage.edit_pod("p0", |pod| {
        (pod.ready, pod.ready_changed, pod.node_lost) = (false, Some(now), true);
    });
    stage.set_running(6.0);
    assert_eq!(stage.run(60), 4);
    assert_eq!(*replicas_reason(&stage), ConditionReason::NodeLost);
}

#[test]
fn a_bad_image_adds_only_what_its_rollout_takes_away() {
    let mut stage = Stage::new(target(4.0), &[4.0; 9]);
    stage.run(100);
    let mut pods = 9;
    for _ in 0..100 {
        let missing = pods..stage.run(1) + 3;
        for number in missing {
            let name = format!("p{number}");
            stage.create_pod(&name);
            stage.edit_pod(&name, |pod| {
                Arc::make_mut(&mut pod.labels).insert("pod-template-hash".into(), "bad".into());
                (pod.cannot_start, pod.all_containers_running) = (true, false);
            });
            pods += 1;
        }
    }
    assert_eq!(stage.asked_for(), [12]);
}

#[test]
fn a_registry_that_is_down_for_every_new_pod_does_not_double_the_replicas() {
    let mut stage = Stage::new(target(4.0), &[4.0; 9]);
    stage.run(100);
    stage.set_replicas(10);
    let mut pods = 9;
    for _ in 0..100 {
        let missing = pods..stage.replicas();
        for number in missing {
            let name = format!("p{number}");
            stage.create_pod(&name);
            stage.edit_pod(&name, |pod| {
                (pod.cannot_start, pod.all_containers_running) = (true, false);
            });
            pods += 1;
        }
        if stage.world.now == 110_000 {
            stage.edit_pod("p0", |pod| (pod.ready, pod.node_lost) = (false, true));
            stage.set_running(4.5);
        }
        stage.run(1);
    }
    assert!((11..=14).contains(&stage.replicas()), "{:?}", stage.asked_for());
}

#[test]
fn an_ordered_workload_is_asked_for_no_pod_that_would_wait_behind_a_failed_one() {
    let mut stage = Stage::new(target(4.0), &[4.0; 3]);
    stage.workload().kind = Kind::StatefulSet;
    stage.spec().scale_target_ref.kind = "StatefulSet".into();
    for pod in ["p0", "p1", "p2"] {
        stage.edit_pod(pod, |pod| pod.controller = Some(Reference::new("StatefulSet", "llm")));
    }
    stage.run(100);
    stage.edit_pod("p0", |pod| (pod.ready, pod.node_lost) = (false, true));
    stage.set_running(6.0);
    assert_eq!(stage.run(60), 3);
}

#[test]
fn a_pod_that_goes_unread_while_the_others_take_its_load_asks_for_one_more() {
    let mut stage = Stage::new(target(4.0), &[4.0; 7]);
    stage.run(100);
    ["p0", "p1", "p2"].iter().for_each(|name| stage.engine(name).stalls = true);
    stage.set_running(7.0);
    assert_eq!(stage.run(60), 10);
}

#[test]
fn a_pod_that_stays_unready_and_idle_is_made_up_for() {
    let mut stage = Stage::new(target(4.0), &[4.0; 3]);
    stage.run(100);
    let now = stage.wall();
    stage.edit_pod("p0", |pod| (pod.ready, pod.ready_changed) = (false, Some(now)));
    stage.set_running(6.0);
    stage.engine("p0").running = 0.0;
    assert_eq!((stage.run(25), stage.run(10)), (3, 4));
    assert_eq!(*replicas_reason(&stage), ConditionReason::PodsNotReady);
}

#[test]
fn a_pod_that_stays_unread_is_named() {
    let mut stage = Stage::new(target(4.0), &[4.0; 3]);
    stage.run(100);
    stage.engine("p0").stalls = true;
    stage.run(100);
    let condition = stage.condition(ConditionKind::ReplicasAvailable);
    assert_eq!(condition.reason, ConditionReason::PodsUnread);
    assert!(condition.message.contains("pod p0"), "{}", condition.message);
}

#[test]
fn a_queue_that_stays_level_as_clients_give_up_doubles_the_pods() {
    for goal in [target(8.0), objective()] {
        let mut stage = Stage::new(goal, &[6.0; 4]);
        stage.engines.values_mut().for_each(|engine| engine.completes = 2.0);
        stage.run(20);
        for engine in stage.engines.values_mut() {
            (engine.running, engine.waiting, engine.completes) = (8.0, 20.0, 2.7);
        }
        for _ in 0..45 {
            stage.run(1);
            stage.create_pods();
        }
        assert!((8..=10).contains(&stage.replicas()), "{:?}", stage.asked_for());
    }
}

#[test]
fn a_hung_engine_gets_at_most_one_replacement_however_long_its_queue_grows() {
    let mut stage = Stage::new(target(4.0), &[4.0; 4]);
    stage.engines.values_mut().for_each(|engine| engine.completes = 2.0);
    stage.run(100);
    stage.engine("p0").completes = 0.0;
    stage.run(30);
    for _ in 0..600 {
        stage.engine("p0").waiting += 2.0;
        stage.run(1);
    }
    assert!(stage.replicas() <= 5, "{:?}", stage.asked_for());
    assert_eq!(*replicas_reason(&stage), ConditionReason::PodHung);
}

#[test]
fn engines_most_of_whose_requests_take_long_have_not_hung() {
    let mut stage = Stage::new(target(4.0), &[4.0; 4]);
    stage.engines.values_mut().for_each(|engine| engine.completes = 2.0);
    stage.run(100);
    stage.engines.values_mut().skip(1).for_each(|engine| engine.completes = 0.0);
    assert_eq!(stage.run(600), 4);
    assert_eq!(*replicas_reason(&stage), ConditionReason::Present);
}

#[test]
fn with_no_readings_it_does_not_say_that_it_is_scaling() {
    let mut stage = Stage::new(target(4.0), &[4.0; 2]);
    stage.engines.values_mut().for_each(|engine| engine.stalls = true);
    stage.run(10);
    assert_eq!(stage.condition(ConditionKind::Active).reason, ConditionReason::WaitingForReadings);
}

#[test]
fn a_recommendation_that_nobody_follows_falls_with_the_load() {
    let mut spec = target(4.0);
    spec["mode"] = "Recommend".into();
    let mut stage = Stage::new(spec, &[16.0; 5]);
    stage.run(60);
    assert_eq!(stage.status().last_decision.as_ref().unwrap().replicas, 20);
    stage.set_running(4.8);
    stage.run(300);
    assert_eq!(stage.status().last_decision.as_ref().unwrap().replicas, 6);
}

#[test]
fn pods_that_it_sees_overloaded_speak_for_those_that_it_does_not_see() {
    let mut stage = Stage::new(target(8.0), &[8.0; 5]);
    stage.set_replicas(7);
    stage.workload().unseen = 2;
    for _ in 0..30 {
        for engine in stage.engines.values_mut() {
            (engine.completes, engine.waiting) = (3.0, engine.waiting + 0.25);
        }
        stage.run(1);
    }
    assert!(stage.replicas() >= 8, "{:?}", stage.asked_for());
}

#[test]
fn a_pod_that_takes_three_cold_starts_is_made_up_for() {
    let mut stage = Stage::new(target(4.0), &[8.0]);
    stage.run(10);
    stage.hand_over_with_learned(json!({"coldStartSeconds": 100}));
    stage.create_pods();
    assert_eq!((stage.run(295), stage.run(10)), (2, 3));
    assert_eq!(*replicas_reason(&stage), ConditionReason::PodsNotReady);
}

#[test]
fn a_wait_for_a_node_and_an_image_does_not_make_a_pod_overdue() {
    let mut stage = Stage::new(target(4.0), &[8.0]);
    stage.run(10);
    stage.hand_over_with_learned(json!({"coldStartSeconds": 40}));
    stage.create_pods();
    stage.edit_pod("p1", |pod| (pod.phase, pod.lacks_gpus) = (Phase::Pending, true));
    stage.run(900);
    let now = stage.wall();
    stage.edit_pod("p1", |pod| (pod.placed, pod.lacks_gpus) = (now, false));
    assert_eq!((stage.run(595), stage.run(10)), (2, 3));
}

#[test]
fn pods_that_wait_for_nodes_stay_through_a_lull() {
    let mut stage = Stage::new(target(4.0), &[4.0; 2]);
    stage.run(200);
    stage.set_running(12.0);
    stage.run(2);
    stage.create_pods();
    (2..6).for_each(|pod| stage.edit_pod(&format!("p{pod}"), |pod| pod.lacks_gpus = true));
    stage.run(300);
    stage.set_running(0.5);
    assert_eq!(stage.run(120), 6);
}

#[test]
fn a_pod_that_stays_unready_is_made_up_for_in_the_end_whatever_it_reads() {
    let mut stage = Stage::new(target(4.0), &[4.0; 3]);
    let now = stage.wall();
    stage.edit_pod("p0", |pod| (pod.ready, pod.ready_changed) = (false, Some(now)));
    stage.set_running(5.5);
    stage.engine("p0").running = 1.0;
    assert_eq!((stage.run(590), stage.run(20)), (3, 4));
}

#[test]
fn a_canary_that_comes_and_goes_keeps_only_as_many_replicas_as_it_had() {
    let mut stage = Stage::new(target(4.0), &[0.4; 20]);
    for _ in 0..10 {
        let canary = Workload::new("canary", Kind::Deployment, 1, stage.workload().template);
        stage.world.kubernetes.neighbour = Some(canary);
        stage.run(20);
        stage.world.kubernetes.neighbour = None;
        stage.run(20);
    }
    assert_eq!(stage.asked_for(), [3]);
}

#[test]
fn a_new_pods_load_is_not_added_to_readings_that_still_hold_it() {
    let mut stage = Stage::new(target(4.0), &[4.0; 4]);
    stage.spec().target.as_mut().unwrap().metric = "requests_running".into();
    stage.run(100);
    stage.set_replicas(6);
    for name in ["p4", "p5"] {
        stage.create_pod(name);
        stage.make_ready(name, Engine::running(6.0));
    }
    stage.run(20);
    stage.set_running(16.0 / 6.0);
    stage.run(60);
    assert!(stage.asked_for().iter().all(|replicas| *replicas <= 6), "{:?}", stage.asked_for());
}

#[test]
fn a_canary_whose_pods_go_one_by_one_keeps_as_many_replicas_as_it_had() {
    let mut stage = Stage::new(target(4.0), &[0.4; 20]);
    let template = stage.workload().template;
    for (pods, seconds) in [(4, 130), (3, 2), (2, 2), (1, 2), (0, 60)] {
        let canary = Workload::new("canary", Kind::Deployment, pods, template);
        stage.world.kubernetes.neighbour = Some(canary);
        stage.run(seconds);
    }
    assert_eq!(stage.asked_for(), [2 + 4]);
}
