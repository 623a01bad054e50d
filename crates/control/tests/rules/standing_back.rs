//! When it writes nothing, and what it says then.

use gpuscale_api::autoscaler::{ConditionStatus, Mode};
use gpuscale_control::autoscaler::reduce;
use gpuscale_core::cluster::{Autoscaler, Reference};

use super::*;

/// It would go from 1 to 3.
fn overloaded() -> World {
    World::new(target(4.0), &[12.0])
}

#[track_caller]
fn assert_inactive(world: &World, reason: ConditionReason, message: &str) {
    let active = world.condition(ConditionKind::Active);
    assert_eq!((&active.status, &active.reason), (&ConditionStatus::False, &reason));
    assert!(active.message.contains(message), "{}", active.message);
}

#[test]
fn a_target_at_zero_is_left_alone_until_someone_raises_it() {
    let mut world = overloaded();
    world.replicas = 0;
    assert_eq!(world.run(60), 0);
    assert_inactive(&world, ConditionReason::ScaledToZero, "0 replicas");
    world.replicas = 1;
    assert_eq!(world.run(10), 3);
}

#[test]
fn a_target_that_cannot_be_read_is_named() {
    let mut world = overloaded();
    world.scale_failure = Some("not found");
    assert_eq!(world.run(60), 1);
    assert_inactive(&world, ConditionReason::NoTarget, "Deployment llm (apps/v1): not found");
}

#[test]
fn a_spec_that_makes_no_sense_says_why() {
    for (spec, message) in [
        (json!({"target": {"metric": "requests_wating", "averageValue": 1}}), "requests_waiting?"),
        (json!({"objective": {"queueWait": ""}}), "queueWait: "),
        (json!({}), "neither objective nor target"),
    ] {
        let mut world = World::new(spec, &[12.0]);
        assert_eq!(world.run(60), 1);
        assert_inactive(&world, ConditionReason::InvalidSpec, message);
    }
}

#[test]
fn it_stands_back_for_another_writer_of_the_same_target_only() {
    let beside = |name: &str, acts: bool| {
        let mut world = overloaded();
        let target = Reference::new("deployment", name);
        let other = Autoscaler { acts, ..Autoscaler::hpa(target, Vec::new()) };
        world.cluster.set_autoscaler("n", "HorizontalPodAutoscaler/h", Some(other));
        world.cluster.set_autoscaler(
            "n",
            &Autoscaler::own_key("llm"),
            Some(reduce(&world.autoscaler)),
        );
        world.run(60);
        world
    };
    let world = beside("llm", true);
    assert_inactive(&world, ConditionReason::OtherAutoscaler, "HorizontalPodAutoscaler/h has");
    assert!(world.rescales.is_empty() && world.last_reason().starts_with("up to 3"));
    assert_eq!([beside("other", true).replicas, beside("llm", false).replicas], [3, 3]);
}

#[test]
fn a_recommendation_writes_nothing_and_does_not_echo_another_scaler() {
    let mut world = overloaded();
    world.autoscaler.spec.mode = Mode::Recommend;
    let recommended = |world: &World| reduce(&world.autoscaler).recommendation.map(|it| it.value);
    world.run(60);
    assert_eq!(recommended(&world), Some(3.0));
    world.replicas = 10;
    world.run(60);
    assert_eq!(recommended(&world), Some(3.0));
    assert!(world.rescales.is_empty());

    world.engine("p0").stalls = true;
    world.run(60);
    assert_eq!(recommended(&world), None);
}

#[test]
fn a_write_that_did_not_happen_is_not_reported_as_a_scaling_and_is_tried_again() {
    for (outcome, reason) in [
        (Outcome::Refused("forbidden".into()), ConditionReason::CannotScale),
        (Outcome::NoTarget("not found".into()), ConditionReason::NoTarget),
        (Outcome::Superseded, ConditionReason::Scaling),
    ] {
        let mut world = overloaded();
        world.outcome = outcome;
        world.run(60);
        assert_eq!(world.condition(ConditionKind::Active).reason, reason);
        assert_eq!(world.status().current_replicas, Some(1));
        assert!(!world.events.iter().any(|event| matches!(event, Event::Scaled { .. })));
        world.outcome = Outcome::Written;
        assert_eq!(world.run(1), 3);
    }
}
