//! When the replicas change, and which pod goes.

use gpuscale_core::catalog::SourceId;
use gpuscale_core::cluster::{Phase, Reference};
use gpuscale_core::parse::Page;

use super::*;

#[test]
fn a_doubled_load_is_answered_in_the_next_second_and_only_once() {
    let mut stage = Stage::new(target(4.0), &[4.0, 4.0]);
    assert_eq!(stage.run(60), 2);
    stage.set_running(8.0);
    assert_eq!(stage.run(1), 4);
    ["p2", "p3"].into_iter().for_each(|pod| stage.create_pod(pod));
    stage.run(300);
    assert_eq!(stage.asked_for(), [4]);
}

#[test]
fn a_replica_goes_only_after_it_has_been_spare_for_two_and_a_half_cold_starts() {
    let mut stage = Stage::new(target(4.0), &[0.0; 3]);
    // No start has been seen, so it assumes 60 s.
    assert_eq!(stage.run(1), 3);
    assert!(stage.last_reason().starts_with("keeping 3 for another 150 s"));
    assert_eq!(stage.run(150), 3);
    assert_eq!(stage.run(2), 1);
}

#[test]
fn setting_the_wall_clock_forward_does_not_shorten_the_hold() {
    let mut stage = Stage::new(target(4.0), &[0.0; 3]);
    stage.run(10);
    stage.leader.server.clock_ahead = 3_600_000;
    assert_eq!(stage.run(141), 3);
    assert_eq!(stage.run(2), 1);
}

#[test]
fn a_new_leader_waits_as_long_before_it_removes_a_replica() {
    let mut stage = Stage::new(target(4.0), &[0.0; 3]);
    stage.run(140);
    stage.leader.hand_over();
    assert_eq!(stage.run(151), 3);
    assert_eq!(stage.run(2), 1);
}

#[test]
fn while_one_page_stalls_nothing_shrinks() {
    for goal in [target(4.0), objective()] {
        let mut stage = Stage::new(goal, &[0.0; 3]);
        stage.run(20);
        stage.engine("p1").stalls = true;
        assert_eq!(stage.run(600), 3);
        assert!(stage.last_reason().ends_with("1 of 3 serving pods have no reading"));
        stage.engine("p1").stalls = false;
        assert_eq!(stage.run(600), 1);
    }
}

#[test]
fn a_sample_is_overdue_long_before_the_store_gives_it_up() {
    let mut stage = Stage::new(target(4.0), &[4.0]);
    stage.run(20);
    stage.engine("p0").stalls = true;
    stage.run(12);
    assert_eq!(stage.condition(ConditionKind::MetricsAvailable).reason, ConditionReason::Read);
    stage.run(1);
    let metrics = stage.condition(ConditionKind::MetricsAvailable);
    assert_eq!(metrics.reason, ConditionReason::NoReadings);
    assert!(metrics.message.starts_with("pod p0: its newest sample is timestamped over 12 s ago"));
}

#[test]
fn a_pod_that_overload_has_made_unready_is_still_demand() {
    let mut stage = Stage::new(target(4.0), &[4.0, 4.0]);
    stage.run(60);
    let now = stage.wall();
    stage.edit_pod("p1", |pod| (pod.ready, pod.ready_changed) = (false, Some(now)));
    stage.engine("p1").running = 12.0;
    assert_eq!(stage.run(2), 4);
}

#[test]
fn pods_that_are_terminating_or_have_finished_are_neither_demand_nor_unread() {
    let mut stage = Stage::new(target(4.0), &[1.0, 50.0, 50.0]);
    stage.edit_pod("p1", |pod| pod.terminating = true);
    stage.edit_pod("p2", |pod| pod.phase = Phase::Finished);
    assert_eq!(stage.run(200), 1);
    assert_eq!(stage.asked_for(), [1]);
}

#[test]
fn a_pod_is_made_up_for_once_it_has_restarted_twice_or_cannot_start() {
    let with_second_pod = |restarts: u32, cannot_start: bool| {
        let mut stage = Stage::new(target(4.0), &[8.0]);
        stage.set_replicas(2);
        stage.create_pod("p1");
        stage.edit_pod("p1", |pod| (pod.restarts, pod.cannot_start) = (restarts, cannot_start));
        stage.run(30)
    };
    assert_eq!(with_second_pod(1, false), 2);
    assert_eq!(with_second_pod(2, false), 3);
    assert_eq!(with_second_pod(0, true), 3);
}

#[test]
fn the_bounds_hold_with_no_readings_too() {
    let mut spec = target(4.0);
    (spec["minReplicas"], spec["maxReplicas"]) = (2.into(), 3.into());
    for (before, after) in [(1, 2), (3, 3), (9, 3)] {
        let mut stage = Stage::new(spec.clone(), &[]);
        stage.set_replicas(before);
        assert_eq!(stage.run(2), after);
    }
}

#[test]
fn for_an_engine_that_does_not_say_what_runs_the_gpu_stands_for_one_slot() {
    let mut stage = Stage::new(objective(), &[0.0]);
    stage.engine("p0").page = Some("nv_inference_pending_request_count 0\n");
    let id = SourceId::Exporter { node: "x".into(), uid: "1".into() };
    let page = br#"DCGM_FI_DEV_GPU_UTIL{UUID="g",namespace="n",pod="p0"} 70"#;
    stage.leader.server.store.add(id.clone());
    stage.leader.server.store.record(&id, Ok(Page::read(page, 1 << 20).unwrap()), stage.wall());
    stage.run(1);
    assert!(stage.last_reason().contains("expects 0.7 requests"), "{}", stage.last_reason());
}

#[test]
fn the_least_busy_pod_is_marked_and_a_users_cost_is_left_alone() {
    let mut stage = Stage::new(target(5.0), &[8.0, 1.0, 5.0, 0.0]);
    stage.edit_pod("p3", |pod| pod.deletion_cost = Some(100));
    stage.edit_pod("p0", |pod| pod.deletion_cost = Some(-7331));
    assert_eq!(stage.run(200), 3);
    assert_eq!(
        (stage.marked(), stage.world.kubernetes.workload.pods[3].object.deletion_cost),
        (vec!["p1"], Some(100))
    );
}

#[test]
fn no_other_pod_is_marked_if_one_goes_first_anyway_or_no_replica_set_chooses() {
    let changes = |prepare: fn(&mut Stage)| {
        let mut stage = Stage::new(target(5.0), &[5.0, 4.0, 1.0]);
        prepare(&mut stage);
        assert_eq!(stage.run(200), 2);
        stage.marked().concat()
    };
    fn of_other_kind(pod: &mut gpuscale_sim::kubernetes::Pod) {
        pod.edit(|it| it.controller = Some(Reference::new("Deployment", "llm")));
    }
    assert_eq!(changes(|_| ()), "p2");
    assert_eq!(changes(|stage| stage.edit_pod("p0", |pod| pod.deletion_cost = Some(-1))), "");
    assert_eq!(changes(|stage| stage.edit_pod("p0", |pod| pod.ready = false)), "p0");
    assert_eq!(changes(|stage| stage.workload().pods.iter_mut().for_each(of_other_kind)), "");
}
