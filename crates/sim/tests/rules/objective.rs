//! What it says of its objective, and of its past.

use gpuscale_api::autoscaler::{Attainment, ConditionStatus, Mode};

use super::*;

/// Two pods that each end 10 requests a second.
fn in_time() -> Stage {
    let mut spec = objective();
    spec["maxReplicas"] = 2.into();
    spec["minReplicas"] = 2.into();
    let mut stage = Stage::new(spec, &[2.0; 2]);
    stage
        .engines
        .values_mut()
        .for_each(|engine| (engine.completes, engine.late) = (10.0, Some(0.0)));
    stage.run(600);
    stage
}

fn overload(stage: &mut Stage, is_overloaded: bool) {
    for engine in stage.engines.values_mut() {
        engine.ends_late = is_overloaded;
        (engine.running, engine.waiting) = if is_overloaded { (8.0, 30.0) } else { (2.0, 0.0) };
    }
}

fn verdict(stage: &Stage) -> (ConditionStatus, ConditionReason) {
    let met = stage.condition(ConditionKind::ObjectiveMet);
    (met.status.clone(), met.reason.clone())
}

fn attainment(stage: &Stage) -> Attainment {
    stage.status().attainment.unwrap()
}

#[test]
fn a_miss_shows_within_seconds_with_its_cause() {
    type Prepare = fn(&mut Stage);
    let cases: [(i32, Prepare, ConditionReason); 4] = [
        (2, |_| (), ConditionReason::AtMaxReplicas),
        (20, |stage| stage.create_pod("new"), ConditionReason::Surge),
        (20, |stage| stage.spec().mode = Mode::Recommend, ConditionReason::NotApplied),
        (
            20,
            |stage| {
                stage.create_pod("new");
                stage.edit_pod("new", |pod| pod.lacks_gpus = true);
            },
            ConditionReason::PendingForGpus,
        ),
    ];
    for (max_replicas, prepare, cause) in cases {
        let mut stage = in_time();
        stage.spec().max_replicas = max_replicas;
        assert_eq!(verdict(&stage), (ConditionStatus::True, ConditionReason::InTime));
        overload(&mut stage, true);
        prepare(&mut stage);
        stage.run(15);
        assert_eq!(verdict(&stage), (ConditionStatus::False, cause));
    }
}

#[test]
fn engines_that_all_hang_are_a_miss_though_no_request_ends_late() {
    let mut stage = in_time();
    overload(&mut stage, true);
    stage.engines.values_mut().for_each(|engine| engine.completes = 0.0);
    stage.run(50);
    assert_eq!(verdict(&stage), (ConditionStatus::False, ConditionReason::PodHung));
}

#[test]
fn a_request_every_few_minutes_is_a_miss_if_each_is_late() {
    let mut stage = Stage::new(objective(), &[0.0]);
    (stage.engine("p0").late, stage.engine("p0").ends_late) = (Some(0.0), true);
    for _ in 0..5 {
        stage.engine("p0").completes = 0.0;
        stage.run(200);
        stage.engine("p0").completes = 1.0;
        stage.run(1);
    }
    stage.engine("p0").completes = 0.0;
    stage.run(10);
    assert_eq!(verdict(&stage).0, ConditionStatus::False);
}

#[test]
fn queues_that_a_slow_source_seldom_catches_do_not_pass_for_an_engine_that_is_slow_when_idle() {
    let spec = json!({"objective": {"firstToken": "2s"}, "maxReplicas": 1});
    let mut stage = Stage::new(spec, &[8.0]);
    let engine = stage.engine("p0");
    (engine.completes, engine.late, engine.ends_late) = (10.0, Some(0.0), true);
    for waiting in [30.0, 0.0, 0.0].repeat(8) {
        (stage.engine("p0").waiting, stage.engine("p0").stalls) = (waiting, false);
        stage.run(1);
        stage.engine("p0").stalls = true;
        stage.run(19);
    }
    assert_eq!(verdict(&stage), (ConditionStatus::False, ConditionReason::AtMaxReplicas));
}

#[test]
fn a_miss_keeps_its_cause_until_five_minutes_are_in_time() {
    let mut stage = in_time();
    overload(&mut stage, true);
    stage.run(60);
    overload(&mut stage, false);
    stage.run(200);
    assert_eq!(verdict(&stage).1, ConditionReason::AtMaxReplicas);
    stage.run(140);
    assert_eq!(verdict(&stage).1, ConditionReason::InTime);
}

#[test]
fn a_miss_leaves_the_hours_attainment_after_an_hour_and_stays_in_the_days() {
    let mut stage = in_time();
    overload(&mut stage, true);
    stage.run(60);
    overload(&mut stage, false);
    stage.run(340);
    let percent = attainment(&stage).last_hour.unwrap();
    assert!((93.7..94.2).contains(&percent), "{percent}");
    stage.run(5000);
    let Attainment { last_hour, last_day, .. } = attainment(&stage);
    assert!(
        last_hour == Some(100.0) && (98.95..99.05).contains(&last_day.unwrap()),
        "{last_day:?}"
    );
}

#[test]
fn attainment_outlasts_a_leader_but_not_the_objective() {
    let mut stage = in_time();
    overload(&mut stage, true);
    stage.run(60);
    let before = attainment(&stage);
    stage.leader.hand_over();
    stage.run(1);
    assert_eq!(attainment(&stage).last_day, before.last_day);

    overload(&mut stage, false);
    stage.spec().objective.as_mut().unwrap().queue_wait = Some("3s".into());
    stage.run(40);
    assert_eq!(attainment(&stage).last_day, Some(100.0));
}

#[test]
fn with_no_readings_it_does_not_claim_that_the_objective_is_met() {
    let mut stage = in_time();
    stage.engines.values_mut().for_each(|engine| engine.stalls = true);
    stage.run(20);
    assert_eq!(verdict(&stage), (ConditionStatus::Unknown, ConditionReason::NoReadings));
}

#[test]
fn a_target_has_no_such_condition() {
    let mut stage = in_time();
    stage.spec().objective = None;
    stage.spec().target = serde_json::from_value(target(4.0)["target"].take()).unwrap();
    stage.run(5);
    assert_eq!(stage.status().condition(&ConditionKind::ObjectiveMet), None);
    assert_eq!(stage.status().attainment, None);
}

#[test]
fn history_has_the_last_30_scalings_of_all_leaders() {
    let mut stage = Stage::new(target(4.0), &[1.0]);
    stage.spec().max_replicas = 100;
    for replicas in 2..=41 {
        stage.spec().min_replicas = replicas;
        stage.run(1);
        stage.leader.hand_over();
    }
    let history = &stage.status().history;
    assert_eq!((history.len(), history[0].from, history[29].to), (30, 11, 41));
    assert_eq!(history[29].time, "2026-09-21T14:14:00Z");
    assert!(history[29].reason.starts_with("at minReplicas, 41"), "{}", history[29].reason);
    assert!(stage.rescales().iter().all(|rescale| rescale.reason() == "MinReplicas"));
}
