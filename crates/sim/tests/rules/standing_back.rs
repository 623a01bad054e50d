//! When it writes nothing, and what it says then.

use gpuscale_api::autoscaler::{ConditionStatus, Mode};
use gpuscale_control::reduce;
use gpuscale_core::cluster::{Autoscaler, Reference};

use super::*;

/// It would go from 1 to 3.
fn overloaded() -> Stage {
    Stage::new(target(4.0), &[12.0])
}

#[track_caller]
fn assert_inactive(stage: &Stage, reason: ConditionReason, message: &str) {
    let active = stage.condition(ConditionKind::Active);
    assert_eq!((&active.status, &active.reason), (&ConditionStatus::False, &reason));
    assert!(active.message.contains(message), "{}", active.message);
}

#[test]
fn a_target_at_zero_is_left_alone_until_someone_raises_it() {
    let mut stage = overloaded();
    stage.set_replicas(0);
    assert_eq!(stage.run(60), 0);
    assert_inactive(&stage, ConditionReason::ScaledToZero, "0 replicas");
    stage.set_replicas(1);
    assert_eq!(stage.run(10), 3);
}

#[test]
fn a_target_that_cannot_be_read_is_named() {
    let mut stage = overloaded();
    stage.leader.scale_failure = Some("not found");
    assert_eq!(stage.run(60), 1);
    assert_inactive(&stage, ConditionReason::NoTarget, "Deployment llm (apps/v1): not found");
}

#[test]
fn a_spec_that_makes_no_sense_says_why() {
    for (spec, message) in [
        (json!({"target": {"metric": "requests_wating", "averageValue": 1}}), "requests_waiting?"),
        (json!({"objective": {"queueWait": ""}}), "queueWait: "),
        (json!({}), "neither objective nor target"),
    ] {
        let mut stage = Stage::new(spec, &[12.0]);
        assert_eq!(stage.run(60), 1);
        assert_inactive(&stage, ConditionReason::InvalidSpec, message);
    }
}

#[test]
fn it_stands_back_for_another_writer_of_the_same_target_only() {
    let beside = |name: &str, acts: bool| {
        let mut stage = overloaded();
        let target = Reference::new("deployment", name);
        let other = Autoscaler { acts, ..Autoscaler::hpa(target, Vec::new()) };
        stage.cluster().set_autoscaler("n", "HorizontalPodAutoscaler/h", Some(other));
        stage.run(60);
        stage
    };
    let stage = beside("llm", true);
    assert_inactive(&stage, ConditionReason::OtherAutoscaler, "HorizontalPodAutoscaler/h has");
    assert!(stage.rescales().is_empty() && stage.last_reason().starts_with("up to 3"));
    assert_eq!([beside("other", true).replicas(), beside("llm", false).replicas()], [3, 3]);
}

#[test]
fn a_recommendation_writes_nothing_and_does_not_echo_another_scaler() {
    let mut stage = overloaded();
    stage.spec().mode = Mode::Recommend;
    let recommended = |stage: &Stage| {
        reduce(&stage.world.kubernetes.autoscaler).recommendation.map(|it| it.value)
    };
    stage.run(60);
    assert_eq!(recommended(&stage), Some(3.0));
    stage.set_replicas(10);
    stage.run(60);
    assert_eq!(recommended(&stage), Some(3.0));
    assert!(stage.rescales().is_empty());

    stage.engine("p0").stalls = true;
    stage.run(60);
    assert_eq!(recommended(&stage), None);
}

#[test]
fn a_write_that_did_not_happen_is_not_reported_as_a_scaling_and_is_tried_again() {
    for (outcome, reason) in [
        (Outcome::Refused("forbidden".into()), ConditionReason::CannotScale),
        (Outcome::NoTarget("not found".into()), ConditionReason::NoTarget),
        (Outcome::Superseded, ConditionReason::Scaling),
    ] {
        let mut stage = overloaded();
        stage.leader.write_failure = Some(outcome);
        stage.run(60);
        assert_eq!(stage.condition(ConditionKind::Active).reason, reason);
        assert_eq!(stage.status().current_replicas, Some(1));
        assert!(!stage.events().iter().any(|event| matches!(event, Event::Scaled { .. })));
        stage.leader.write_failure = None;
        assert_eq!(stage.run(1), 3);
    }
}
