//! What it does, and says, when something goes wrong with the pods. The simulation in
//! `crates/replay/tests/faults` has the same events in mixes, under real traffic.

use std::sync::Arc;

use gpuscale_core::cluster::{Group, GroupKind, GroupScale};

use super::*;

fn replicas_reason(world: &World) -> &ConditionReason {
    &world.condition(ConditionKind::ReplicasAvailable).reason
}

#[test]
fn pods_that_the_watch_has_not_shown_stop_it_from_shrinking() {
    let mut world = World::new(target(4.0), &[2.0; 4]);
    (world.replicas, world.unseen) = (8, 4);
    assert_eq!(world.run(900), 8);
    assert_eq!(*replicas_reason(&world), ConditionReason::PodsUnseen);
}

#[test]
fn a_failed_pod_is_not_made_up_for_while_its_replacement_may_be_among_the_unseen() {
    let mut world = World::new(target(4.0), &[4.0; 4]);
    (world.replicas, world.unseen) = (5, 1);
    for name in ["p0", "p1"] {
        world.edit_pod(name, |pod| (pod.ready, pod.node_lost) = (false, true));
    }
    world.set_running(8.0);
    assert_eq!(world.run(300), 5);
    world.unseen = 0;
    assert_eq!(world.run(60), 6);
}

#[test]
fn saturated_survivors_are_not_taken_for_the_whole_demand() {
    let mut world = World::new(target(4.0), &[6.0; 3]);
    world.replicas = 10;
    assert_eq!(world.run(900), 10);
    let condition = world.condition(ConditionKind::ReplicasAvailable);
    assert_eq!(condition.reason, ConditionReason::PodsNotCreated);
    assert!(condition.message.starts_with("only 3 of 10 pods exist"), "{}", condition.message);
}

#[test]
fn one_wrong_sample_scales_nothing() {
    let mut world = World::new(target(4.0), &[4.0; 3]);
    world.run(100);
    world.engine("p0").running = 1000.0;
    world.run(1);
    world.engine("p0").running = 4.0;
    world.run(300);
    assert_eq!(world.asked_for(), [] as [u32; 0]);
}

#[test]
fn the_pod_of_a_lost_node_is_made_up_for() {
    let mut world = World::new(target(4.0), &[4.0; 3]);
    world.run(100);
    let now = world.now.wall;
    world.edit_pod("p0", |pod| {
        (pod.ready, pod.ready_changed, pod.node_lost) = (false, Some(now), true);
    });
    world.set_running(6.0);
    assert_eq!(world.run(60), 4);
    assert_eq!(*replicas_reason(&world), ConditionReason::NodeLost);
}

#[test]
fn a_bad_image_adds_only_what_its_rollout_takes_away() {
    let mut world = World::new(target(4.0), &[4.0; 9]);
    world.run(100);
    let mut pods = 9;
    for _ in 0..100 {
        let missing = pods..world.run(1) + 3;
        for number in missing {
            let name = format!("p{number}");
            world.create_pod(&name);
            world.edit_pod(&name, |pod| {
                Arc::make_mut(&mut pod.labels).insert("pod-template-hash".into(), "bad".into());
                (pod.cannot_start, pod.all_containers_running) = (true, false);
            });
            pods += 1;
        }
    }
    assert_eq!(world.asked_for(), [12]);
}

#[test]
fn a_registry_that_is_down_for_every_new_pod_does_not_double_the_replicas() {
    let mut world = World::new(target(4.0), &[4.0; 9]);
    world.run(100);
    world.replicas = 10;
    let mut pods = 9;
    for _ in 0..100 {
        let missing = pods..world.replicas;
        for number in missing {
            let name = format!("p{number}");
            world.create_pod(&name);
            world.edit_pod(&name, |pod| {
                (pod.cannot_start, pod.all_containers_running) = (true, false);
            });
            pods += 1;
        }
        if world.now.steady.as_secs() == 110 {
            world.edit_pod("p0", |pod| (pod.ready, pod.node_lost) = (false, true));
            world.set_running(4.5);
        }
        world.run(1);
    }
    assert!((11..=14).contains(&world.replicas), "{:?}", world.asked_for());
}

#[test]
fn an_ordered_workload_is_asked_for_no_pod_that_would_wait_behind_a_failed_one() {
    let mut world = World::new(target(4.0), &[4.0; 3]);
    let scale = GroupScale { is_ordered: true, ..GroupScale::default() };
    let group = Group { scale: Some(scale.into()), ..Group::default() };
    world.cluster.set_group(GroupKind::Deployment, "n", "llm", Some(group));
    world.run(100);
    world.edit_pod("p0", |pod| (pod.ready, pod.node_lost) = (false, true));
    world.set_running(6.0);
    assert_eq!(world.run(60), 3);
}

#[test]
fn a_pod_that_goes_unread_while_the_others_take_its_load_asks_for_one_more() {
    let mut world = World::new(target(4.0), &[4.0; 7]);
    world.run(100);
    ["p0", "p1", "p2"].iter().for_each(|name| world.engine(name).stalls = true);
    world.set_running(7.0);
    assert_eq!(world.run(60), 10);
}

#[test]
fn a_pod_that_stays_unready_and_idle_is_made_up_for() {
    let mut world = World::new(target(4.0), &[4.0; 3]);
    world.run(100);
    let now = world.now.wall;
    world.edit_pod("p0", |pod| (pod.ready, pod.ready_changed) = (false, Some(now)));
    world.set_running(6.0);
    world.engine("p0").running = 0.0;
    assert_eq!((world.run(25), world.run(10)), (3, 4));
    assert_eq!(*replicas_reason(&world), ConditionReason::PodsNotReady);
}

#[test]
fn a_pod_that_stays_unread_is_named() {
    let mut world = World::new(target(4.0), &[4.0; 3]);
    world.run(100);
    world.engine("p0").stalls = true;
    world.run(100);
    let condition = world.condition(ConditionKind::ReplicasAvailable);
    assert_eq!(condition.reason, ConditionReason::PodsUnread);
    assert!(condition.message.contains("pod p0"), "{}", condition.message);
}

#[test]
fn a_queue_that_stays_level_as_clients_give_up_doubles_the_pods() {
    for goal in [target(8.0), objective()] {
        let mut world = World::new(goal, &[6.0; 4]);
        world.engines.values_mut().for_each(|engine| engine.completes = 2.0);
        world.run(20);
        for engine in world.engines.values_mut() {
            (engine.running, engine.waiting, engine.completes) = (8.0, 20.0, 2.7);
        }
        let mut pods = 4;
        for _ in 0..45 {
            let missing = pods..world.run(1);
            for number in missing {
                world.create_pod(&format!("p{number}"));
                pods += 1;
            }
        }
        assert!((8..=10).contains(&world.replicas), "{:?}", world.asked_for());
    }
}

#[test]
fn a_hung_engine_gets_at_most_one_replacement_however_long_its_queue_grows() {
    let mut world = World::new(target(4.0), &[4.0; 4]);
    world.engines.values_mut().for_each(|engine| engine.completes = 2.0);
    world.run(100);
    world.engine("p0").completes = 0.0;
    world.run(30);
    for _ in 0..600 {
        world.engine("p0").waiting += 2.0;
        world.run(1);
    }
    assert!(world.replicas <= 5, "{:?}", world.asked_for());
    assert_eq!(*replicas_reason(&world), ConditionReason::PodHung);
}

#[test]
fn engines_most_of_whose_requests_take_long_have_not_hung() {
    let mut world = World::new(target(4.0), &[4.0; 4]);
    world.engines.values_mut().for_each(|engine| engine.completes = 2.0);
    world.run(100);
    world.engines.values_mut().skip(1).for_each(|engine| engine.completes = 0.0);
    assert_eq!(world.run(600), 4);
    assert_eq!(*replicas_reason(&world), ConditionReason::Present);
}

#[test]
fn with_no_readings_it_does_not_say_that_it_is_scaling() {
    let mut world = World::new(target(4.0), &[4.0; 2]);
    world.engines.values_mut().for_each(|engine| engine.stalls = true);
    world.run(10);
    assert_eq!(world.condition(ConditionKind::Active).reason, ConditionReason::WaitingForReadings);
}

#[test]
fn a_recommendation_that_nobody_follows_falls_with_the_load() {
    let mut spec = target(4.0);
    spec["mode"] = "Recommend".into();
    let mut world = World::new(spec, &[16.0; 5]);
    world.run(60);
    assert_eq!(world.status().last_decision.as_ref().unwrap().replicas, 20);
    world.set_running(4.8);
    world.run(300);
    assert_eq!(world.status().last_decision.as_ref().unwrap().replicas, 6);
}

#[test]
fn pods_that_it_sees_overloaded_speak_for_those_that_it_does_not_see() {
    let mut world = World::new(target(8.0), &[8.0; 5]);
    (world.replicas, world.unseen) = (7, 2);
    for _ in 0..30 {
        for engine in world.engines.values_mut() {
            (engine.completes, engine.waiting) = (3.0, engine.waiting + 0.25);
        }
        world.run(1);
    }
    assert!(world.replicas >= 8, "{:?}", world.asked_for());
}
