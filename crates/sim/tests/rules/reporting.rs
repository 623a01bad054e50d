//! Status and Events.

use gpuscale_api::autoscaler::Mode;

use super::*;

#[test]
fn a_scaling_is_one_event_and_shows_in_status_at_once() {
    let mut stage = Stage::new(target(4.0), &[4.0, 4.0]);
    stage.run(20);
    stage.set_running(8.0);
    stage.run(1);
    let reason = "up to 4: the total is 16.00, at a target of 4 for each pod";
    assert_eq!(stage.events(), [Event::Scaled { note: format!("From 2, {reason}") }]);
    assert_eq!((stage.status().current_replicas, stage.last_reason()), (Some(4), reason));
    assert_eq!(stage.status().last_decision.as_ref().unwrap().time, "2026-09-21T14:13:41Z");
}

#[test]
fn status_is_written_every_30_seconds_at_rest_and_at_most_every_2() {
    let mut stage = Stage::new(target(4.0), &[4.0]);
    stage.spec().mode = Mode::Recommend;
    stage.run(70);
    assert_eq!(stage.status_writes(), [1, 31, 61]);
    for replicas in 2..8 {
        stage.set_replicas(replicas);
        stage.run(1);
    }
    assert_eq!(stage.status_writes()[3..], [71, 73, 75]);
}

#[test]
fn a_trouble_is_one_event_however_long_it_lasts_and_another_when_it_comes_back() {
    let mut stage = Stage::new(target(4.0), &[8.0]);
    stage.set_replicas(2);
    stage.create_pod("p1");
    for lacks_gpus in [true, false, true] {
        stage.edit_pod("p1", |pod| pod.lacks_gpus = lacks_gpus);
        stage.run(100);
        assert_eq!(stage.status().holds(&ConditionKind::GpusAvailable), !lacks_gpus);
    }
    let note = "the scheduler finds no free GPU for 1 of its pods".to_owned();
    assert_eq!(
        stage.events(),
        vec![Event::Trouble { reason: ConditionReason::PendingForGpus, note }; 2]
    );
}

#[test]
fn a_condition_keeps_the_time_of_its_transition_under_a_new_leader() {
    let mut spec = target(4.0);
    spec["maxReplicas"] = 2.into();
    let mut stage = Stage::new(spec, &[4.0, 4.0]);
    stage.run(20);
    stage.set_running(10.0);
    stage.run(100);
    let limits = stage.condition(ConditionKind::WithinLimits).clone();
    assert_eq!(limits.reason, ConditionReason::AtMaxReplicas);
    assert!(limits.message.starts_with("at maxReplicas, 2, though it needs 5"));
    assert_eq!(limits.last_transition_time, "2026-09-21T14:13:41Z");

    let active = stage.condition(ConditionKind::Active).clone();
    stage.leader.hand_over();
    stage.run(100);
    assert_eq!(*stage.condition(ConditionKind::Active), active);
}

#[test]
fn with_no_pod_serving_it_says_so() {
    let mut stage = Stage::new(objective(), &[]);
    stage.set_replicas(1);
    stage.create_pod("p0");
    stage.run(1);
    let metrics = stage.condition(ConditionKind::MetricsAvailable);
    assert_eq!(
        (&metrics.reason, &*metrics.message),
        (&ConditionReason::NoReadings, "no pod is serving")
    );
}
