//! What it says of its objective, and of its past.

use gpuscale_api::autoscaler::{Attainment, ConditionStatus, Mode};

use super::*;

/// Two pods that each end 10 requests a second.
fn in_time() -> World {
    let mut spec = objective();
    spec["maxReplicas"] = 2.into();
    spec["minReplicas"] = 2.into();
    let mut world = World::new(spec, &[2.0; 2]);
    world
        .engines
        .values_mut()
        .for_each(|engine| (engine.completes, engine.late) = (10.0, Some(0.0)));
    world.run(600);
    world
}

fn overload(world: &mut World, is_overloaded: bool) {
    for engine in world.engines.values_mut() {
        engine.ends_late = is_overloaded;
        (engine.running, engine.waiting) = if is_overloaded { (8.0, 30.0) } else { (2.0, 0.0) };
    }
}

fn verdict(world: &World) -> (ConditionStatus, ConditionReason) {
    let met = world.condition(ConditionKind::ObjectiveMet);
    (met.status.clone(), met.reason.clone())
}

fn attainment(world: &World) -> Attainment {
    world.status().attainment.unwrap()
}

#[test]
fn a_miss_shows_within_seconds_with_its_cause() {
    type Stage = fn(&mut World);
    let cases: [(i32, Stage, ConditionReason); 4] = [
        (2, |_| (), ConditionReason::AtMaxReplicas),
        (20, |world| world.create_pod("new"), ConditionReason::Surge),
        (20, |world| world.autoscaler.spec.mode = Mode::Recommend, ConditionReason::NotApplied),
        (
            20,
            |world| {
                world.create_pod("new");
                world.edit_pod("new", |pod| pod.lacks_gpus = true);
            },
            ConditionReason::PendingForGpus,
        ),
    ];
    for (max_replicas, stage, cause) in cases {
        let mut world = in_time();
        world.autoscaler.spec.max_replicas = max_replicas;
        assert_eq!(verdict(&world), (ConditionStatus::True, ConditionReason::InTime));
        overload(&mut world, true);
        stage(&mut world);
        world.run(15);
        assert_eq!(verdict(&world), (ConditionStatus::False, cause));
    }
}

#[test]
fn engines_that_all_hang_are_a_miss_though_no_request_ends_late() {
    let mut world = in_time();
    overload(&mut world, true);
    world.engines.values_mut().for_each(|engine| engine.completes = 0.0);
    world.run(50);
    assert_eq!(verdict(&world), (ConditionStatus::False, ConditionReason::PodHung));
}

#[test]
fn a_request_every_few_minutes_is_a_miss_if_each_is_late() {
    let mut world = World::new(objective(), &[0.0]);
    (world.engine("p0").late, world.engine("p0").ends_late) = (Some(0.0), true);
    for _ in 0..5 {
        world.engine("p0").completes = 0.0;
        world.run(200);
        world.engine("p0").completes = 1.0;
        world.run(1);
    }
    world.engine("p0").completes = 0.0;
    world.run(10);
    assert_eq!(verdict(&world).0, ConditionStatus::False);
}

#[test]
fn queues_that_a_slow_source_seldom_catches_do_not_pass_for_an_engine_that_is_slow_when_idle() {
    let spec = json!({"objective": {"firstToken": "2s"}, "maxReplicas": 1});
    let mut world = World::new(spec, &[8.0]);
    let engine = world.engine("p0");
    (engine.completes, engine.late, engine.ends_late) = (10.0, Some(0.0), true);
    for waiting in [30.0, 0.0, 0.0].repeat(8) {
        (world.engine("p0").waiting, world.engine("p0").stalls) = (waiting, false);
        world.run(1);
        world.engine("p0").stalls = true;
        world.run(19);
    }
    assert_eq!(verdict(&world), (ConditionStatus::False, ConditionReason::AtMaxReplicas));
}

#[test]
fn a_miss_keeps_its_cause_until_five_minutes_are_in_time() {
    let mut world = in_time();
    overload(&mut world, true);
    world.run(60);
    overload(&mut world, false);
    world.run(200);
    assert_eq!(verdict(&world).1, ConditionReason::AtMaxReplicas);
    world.run(140);
    assert_eq!(verdict(&world).1, ConditionReason::InTime);
}

#[test]
fn a_miss_leaves_the_hours_attainment_after_an_hour_and_stays_in_the_days() {
    let mut world = in_time();
    overload(&mut world, true);
    world.run(60);
    overload(&mut world, false);
    world.run(340);
    let percent = attainment(&world).last_hour.unwrap();
    assert!((93.7..94.2).contains(&percent), "{percent}");
    world.run(5000);
    let Attainment { last_hour, last_day, .. } = attainment(&world);
    assert!(
        last_hour == Some(100.0) && (98.95..99.05).contains(&last_day.unwrap()),
        "{last_day:?}"
    );
}

#[test]
fn attainment_outlasts_a_leader_but_not_the_objective() {
    let mut world = in_time();
    overload(&mut world, true);
    world.run(60);
    let before = attainment(&world);
    world.change_leader();
    world.run(1);
    assert_eq!(attainment(&world).last_day, before.last_day);

    overload(&mut world, false);
    world.autoscaler.spec.objective.as_mut().unwrap().queue_wait = Some("3s".into());
    world.run(40);
    assert_eq!(attainment(&world).last_day, Some(100.0));
}

#[test]
fn with_no_readings_it_does_not_claim_that_the_objective_is_met() {
    let mut world = in_time();
    world.engines.values_mut().for_each(|engine| engine.stalls = true);
    world.run(20);
    assert_eq!(verdict(&world), (ConditionStatus::Unknown, ConditionReason::NoReadings));
}

#[test]
fn a_target_has_no_such_condition() {
    let mut world = in_time();
    world.autoscaler.spec.objective = None;
    world.autoscaler.spec.target = serde_json::from_value(target(4.0)["target"].take()).unwrap();
    world.run(5);
    assert_eq!(world.status().condition(&ConditionKind::ObjectiveMet), None);
    assert_eq!(world.status().attainment, None);
}

#[test]
fn history_has_the_last_30_scalings_of_all_leaders() {
    let mut world = World::new(target(4.0), &[1.0]);
    world.autoscaler.spec.max_replicas = 100;
    for replicas in 2..=41 {
        world.autoscaler.spec.min_replicas = replicas;
        world.run(1);
        world.change_leader();
    }
    let history = &world.status().history;
    assert_eq!((history.len(), history[0].from, history[29].to), (30, 11, 41));
    assert_eq!(history[29].time, "2026-09-21T14:14:00Z");
    assert!(history[29].reason.starts_with("at minReplicas, 41"), "{}", history[29].reason);
    assert!(world.rescales.iter().all(|rescale| rescale.reason() == "MinReplicas"));
}
