//! What it learns from the pods, and what outlasts a leader or an edit.

use std::sync::Arc;

use gpuscale_api::autoscaler::LearnedFigures;

use super::*;

fn learned(stage: &Stage) -> LearnedFigures {
    stage.status().learned.unwrap()
}

/// One full pod of 8 slots, whose requests take 2 s, with a queue that makes them late.
fn after_a_backlog() -> Stage {
    let mut stage = Stage::new(objective(), &[8.0]);
    (stage.engine("p0").waiting, stage.engine("p0").completes) = (40.0, 4.0);
    for _ in 0..120 {
        stage.run(1);
        stage.create_pods();
    }
    stage
}

/// Every pod is replaced by one that runs this many requests of 2 s.
fn roll_out(stage: &mut Stage, running: f64) {
    for old in Vec::from_iter(stage.engines.keys().cloned()) {
        let new = format!("next-{old}");
        stage.delete_pod(&old);
        stage.create_pod(&new);
        stage.make_ready(&new, Engine { completes: running / 2.0, ..Engine::running(running) });
        stage.edit_pod(&new, |pod| {
            Arc::make_mut(&mut pod.labels).insert("pod-template-hash".into(), "next".into());
        });
    }
}

#[test]
fn a_cold_start_is_from_a_pods_creation_until_it_is_first_ready() {
    let mut stage = Stage::new(target(4.0), &[8.0]);
    stage.set_replicas(2);
    stage.create_pod("p1");
    stage.run(94);
    assert_eq!(learned(&stage).cold_start_seconds, None);
    stage.make_ready("p1", Engine::running(0.0));
    stage.run(60);
    assert_eq!(learned(&stage).cold_start_seconds, Some(95.0));

    // Overload makes it unready for a while.
    let now = stage.wall();
    stage.edit_pod("p1", |pod| (pod.ready, pod.ready_changed) = (false, Some(now)));
    stage.run(60);
    stage.make_ready("p1", Engine::running(0.0));
    stage.run(60);
    assert_eq!(learned(&stage).cold_start_seconds, Some(95.0));
}

#[test]
fn a_start_whose_end_a_silent_watch_hid_is_not_learned() {
    let mut stage = Stage::new(target(4.0), &[8.0]);
    stage.create_pod("p1");
    stage.run(5);
    stage.set_replicas(3);
    stage.workload().unseen = 1;
    stage.run(900);
    stage.workload().unseen = 0;
    stage.make_ready("p1", Engine::running(0.0));
    stage.run(60);
    assert_eq!(learned(&stage).cold_start_seconds, None);
}

#[test]
fn one_slow_start_changes_nothing_and_two_do() {
    let mut stage = Stage::new(target(4.0), &[8.0]);
    let figures = [("p1", 30), ("p2", 900), ("p3", 900)].map(|(name, seconds)| {
        stage.create_pod(name);
        stage.run(seconds - 1);
        stage.make_ready(name, Engine::running(0.0));
        stage.run(60);
        learned(&stage).cold_start_seconds.unwrap()
    });
    assert_eq!(figures, [30.0, 30.0, 900.0]);
}

#[test]
fn a_new_leader_knows_the_most_that_a_pod_has_run() {
    let mut stage = Stage::new(objective(), &[20.0; 2]);
    stage.engines.values_mut().for_each(|engine| engine.completes = 5.0);
    stage.run(10);
    stage.set_running(10.0);
    stage.run(900);
    let before = stage.asked_for();
    stage.leader.hand_over();
    stage.run(600);
    assert_eq!(stage.asked_for(), before);
}

#[test]
fn a_start_with_a_restart_in_it_is_not_learned() {
    let mut stage = Stage::new(target(4.0), &[8.0]);
    stage.create_pod("p1");
    stage.run(95);
    stage.edit_pod("p1", |pod| pod.restarts = 1);
    stage.make_ready("p1", Engine::running(0.0));
    stage.run(60);
    assert_eq!(learned(&stage).cold_start_seconds, None);
}

#[test]
fn a_counter_that_outlives_a_sidecars_restart_is_no_surge() {
    let mut stage = Stage::new(objective(), &[2.0, 2.0]);
    stage.engines.values_mut().for_each(|it| (it.completes, it.completed) = (1.0, 1e6));
    let before = stage.run(600);
    let now = stage.wall();
    stage.edit_pod("p1", |pod| (pod.restarts, pod.ready, pod.started) = (1, false, now));
    stage.run(5);
    stage.edit_pod("p1", |pod| pod.ready = true);
    stage.run(120);
    assert!(stage.replicas() <= before + 1, "{before}, then {:?}", stage.asked_for());
    let request = learned(&stage).request_seconds.unwrap();
    assert!((1.9..2.1).contains(&request), "{request}");
}

#[test]
fn a_new_leader_starts_from_the_stored_figures() {
    let mut stage = after_a_backlog();
    let stored = learned(&stage);
    assert_eq!((stored.pod_capacity, stored.request_seconds), (Some(8.0), Some(2.0)));
    assert!(stored.late_debt > Some(1.0), "{stored:?}");
    stage.leader.hand_over();
    stage.run(1);
    assert_eq!(learned(&stage), stored);
}

#[test]
fn an_edit_takes_effect_at_once_and_only_a_new_goal_forgets_the_debt() {
    let mut stage = after_a_backlog();
    let stored = learned(&stage);
    stage.spec().max_replicas = 1;
    assert_eq!(stage.run(2), 1);
    assert!(learned(&stage).late_debt.unwrap() > 3.0);
    assert_eq!(stage.status().observed_generation, Some(2));

    stage.spec().objective.as_mut().unwrap().percentile = 95.0;
    stage.run(2);
    let late_debt = learned(&stage).late_debt;
    assert!(late_debt.unwrap().abs() < 0.1, "{late_debt:?}");
    assert_eq!(learned(&stage), LearnedFigures { late_debt, ..stored });
}

#[test]
fn a_concurrency_that_the_pods_have_refuted_is_not_believed_again_after_a_rollout() {
    let events: [fn(&mut Stage); 3] =
        [|_| (), |stage| stage.leader.hand_over(), |stage| stage.engine("next-p0").running = 9.0];
    for event in events {
        let mut stage = Stage::behind_gateway(objective(), &[5.0; 6]);
        stage.spec().concurrency = Some(32);
        stage.engines.values_mut().for_each(|engine| engine.completes = 2.5);
        stage.run(1);
        stage.hand_over_with_learned(json!({"podCapacity": 8}));
        stage.run(100);
        roll_out(&mut stage, 5.0);
        stage.run(40);
        event(&mut stage);
        stage.run(900);
        assert!(stage.asked_for().iter().all(|it| it * 8 >= 30), "{:?}", stage.asked_for());
    }
}

#[test]
fn a_new_leader_does_not_take_an_earlier_templates_figure_for_the_present_ones() {
    let mut stage = Stage::new(objective(), &[15.0; 8]);
    stage.engines.values_mut().for_each(|engine| engine.completes = 7.5);
    stage.run(1);
    stage.hand_over_with_learned(json!({"podCapacity": 64}));
    stage.run(10);
    roll_out(&mut stage, 15.0);
    stage.run(40);
    assert_eq!(learned(&stage).most_running, Some(15.0));
    stage.leader.hand_over();
    assert!(stage.run(900) >= 7, "{:?}", stage.asked_for());
}

#[test]
fn a_lasting_queue_corrects_a_capacity_that_was_learned_too_high() {
    let mut stage = Stage::new(objective(), &[4.0; 2]);
    stage.run(1);
    stage.hand_over_with_learned(json!({"podCapacity": 64}));
    for engine in stage.engines.values_mut() {
        (engine.waiting, engine.completes) = (5.0, 2.0);
    }
    stage.run(60);
    assert_eq!(learned(&stage).pod_capacity, Some(4.0));
}

#[test]
fn after_a_rollout_pods_go_only_as_far_as_the_new_ones_have_borne_out() {
    let mut stage = Stage::new(objective(), &[6.0; 8]);
    stage.engines.values_mut().for_each(|engine| engine.completes = 3.0);
    stage.run(1);
    stage.hand_over_with_learned(json!({"podCapacity": 64}));
    stage.run(10);
    roll_out(&mut stage, 6.0);
    assert!(stage.run(900) >= 7, "{:?}", stage.asked_for());
}

#[test]
fn the_requests_in_time_outlast_a_leader_and_not_a_goal() {
    let mut stage = after_a_backlog();
    let mut status = stage.status().clone();
    status.learned.as_mut().unwrap().requests_in_time = Some(5.0);
    stage.world.kubernetes.set_status(status);
    stage.leader.hand_over();
    stage.run(40);
    assert_eq!(learned(&stage).requests_in_time, Some(5.0));
    stage.spec().objective.as_mut().unwrap().percentile = 95.0;
    stage.run(2);
    assert_eq!(learned(&stage).requests_in_time, None);
}
