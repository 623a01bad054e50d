//! What it learns from the pods, and what outlasts a leader or an edit.

use gpuscale_api::autoscaler::LearnedFigures;

use super::*;

fn learned(world: &World) -> LearnedFigures {
    world.status().learned.unwrap()
}

/// One full pod of 8 slots, whose requests take 2 s, with a queue that makes them late.
fn after_a_backlog() -> World {
    let mut world = World::new(objective(), &[8.0]);
    (world.engine("p0").waiting, world.engine("p0").completes) = (40.0, 4.0);
    let mut pods = 1;
    for _ in 0..120 {
        let missing = pods..world.run(1);
        for number in missing {
            world.create_pod(&format!("p{number}"));
            pods += 1;
        }
    }
    world
}

#[test]
fn a_cold_start_is_from_a_pods_creation_until_it_is_first_ready() {
    let mut world = World::new(target(4.0), &[8.0]);
    world.replicas = 2;
    world.create_pod("p1");
    world.run(94);
    assert_eq!(learned(&world).cold_start_seconds, None);
    world.make_ready("p1", Engine::running(0.0));
    world.run(60);
    assert_eq!(learned(&world).cold_start_seconds, Some(95.0));

    // Overload makes it unready for a while.
    let now = world.now.wall;
    world.edit_pod("p1", |pod| (pod.ready, pod.ready_changed) = (false, Some(now)));
    world.run(60);
    world.make_ready("p1", Engine::running(0.0));
    world.run(60);
    assert_eq!(learned(&world).cold_start_seconds, Some(95.0));
}

#[test]
fn a_start_whose_end_a_silent_watch_hid_is_not_learned() {
    let mut world = World::new(target(4.0), &[8.0]);
    world.create_pod("p1");
    world.run(5);
    (world.replicas, world.unseen) = (3, 1);
    world.run(900);
    world.unseen = 0;
    world.make_ready("p1", Engine::running(0.0));
    world.run(60);
    assert_eq!(learned(&world).cold_start_seconds, None);
}

#[test]
fn one_slow_start_changes_nothing_and_two_do() {
    let mut world = World::new(target(4.0), &[8.0]);
    let figures = [("p1", 30), ("p2", 900), ("p3", 900)].map(|(name, seconds)| {
        world.create_pod(name);
        world.run(seconds - 1);
        world.make_ready(name, Engine::running(0.0));
        world.run(60);
        learned(&world).cold_start_seconds.unwrap()
    });
    assert_eq!(figures, [30.0, 30.0, 900.0]);
}

#[test]
fn a_new_leader_knows_the_most_that_a_pod_has_run() {
    let mut world = World::new(objective(), &[20.0; 2]);
    world.engines.values_mut().for_each(|engine| engine.completes = 5.0);
    world.run(10);
    world.set_running(10.0);
    world.run(900);
    let before = world.asked_for();
    world.change_leader();
    world.run(600);
    assert_eq!(world.asked_for(), before);
}

#[test]
fn a_start_with_a_restart_in_it_is_not_learned() {
    let mut world = World::new(target(4.0), &[8.0]);
    world.create_pod("p1");
    world.run(95);
    world.edit_pod("p1", |pod| pod.restarts = 1);
    world.make_ready("p1", Engine::running(0.0));
    world.run(60);
    assert_eq!(learned(&world).cold_start_seconds, None);
}

#[test]
fn a_counter_that_outlives_a_sidecars_restart_is_no_surge() {
    let mut world = World::new(objective(), &[2.0, 2.0]);
    world.engines.values_mut().for_each(|it| (it.completes, it.completed) = (1.0, 1e6));
    let before = world.run(600);
    let now = world.now.wall;
    world.edit_pod("p1", |pod| (pod.restarts, pod.ready, pod.started) = (1, false, now));
    world.run(5);
    world.edit_pod("p1", |pod| pod.ready = true);
    world.run(120);
    assert!(world.replicas <= before + 1, "{before}, then {:?}", world.asked_for());
    let request = learned(&world).request_seconds.unwrap();
    assert!((1.9..2.1).contains(&request), "{request}");
}

#[test]
fn a_new_leader_starts_from_the_stored_figures() {
    let mut world = after_a_backlog();
    let stored = learned(&world);
    assert_eq!((stored.pod_capacity, stored.request_seconds), (Some(8.0), Some(2.0)));
    assert!(stored.late_debt > Some(1.0), "{stored:?}");
    world.change_leader();
    world.run(1);
    assert_eq!(learned(&world), stored);
}

#[test]
fn an_edit_takes_effect_at_once_and_only_a_new_goal_forgets_the_debt() {
    let mut world = after_a_backlog();
    let stored = learned(&world);
    world.autoscaler.spec.max_replicas = 1;
    world.autoscaler.metadata.generation = Some(2);
    assert_eq!(world.run(1), 1);
    assert!(learned(&world).late_debt.unwrap() > 3.0);
    assert_eq!(world.status().observed_generation, Some(2));

    world.autoscaler.spec.objective.as_mut().unwrap().percentile = 95.0;
    world.autoscaler.metadata.generation = Some(3);
    world.run(2);
    let late_debt = learned(&world).late_debt;
    assert!(late_debt.unwrap().abs() < 0.1, "{late_debt:?}");
    assert_eq!(learned(&world), LearnedFigures { late_debt, ..stored });
}
