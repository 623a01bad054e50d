//! What it makes of a gateway's requests.

use gpuscale_core::parse::Verdict;
use serde_json::Value;

use super::sleep::asleep;
use super::*;

#[test]
fn a_backlog_of_one_request_a_second_over_a_120_s_start_takes_3_pods_and_not_15() {
    let mut stage = asleep(objective());
    stage.wake_with(0.0, json!({"podCapacity": 8, "requestSeconds": 15, "coldStartSeconds": 120}));
    for _ in 0..120 {
        stage.gateway(0).held += 1.0;
        stage.run(1);
    }
    assert_eq!(stage.replicas(), 3);
    assert_eq!(stage.condition(ConditionKind::MetricsAvailable).reason, ConditionReason::Read);
}

#[test]
fn of_a_pod_that_has_never_been_seen_full_one_must_serve_before_it_grows() {
    let mut stage = asleep(objective());
    stage.wake_with(500.0, json!({"mostRunning": 1, "requestSeconds": 15}));
    assert_eq!(stage.run(15), 1);
}

#[test]
fn a_target_counts_the_held_requests_of_both_gateway_pods_once() {
    let mut stage = Stage::behind_gateway(target(4.0), &[4.0, 4.0]);
    stage.gateway(0).held = 5.0;
    stage.gateway(1).held = 3.0;
    assert_eq!(stage.run(15), 4);
    assert!(stage.last_reason().contains("the total is 16.00"), "{}", stage.last_reason());
}

#[test]
fn a_capacity_that_was_learned_too_low_rises_while_the_gateway_holds_requests() {
    let mut stage = Stage::behind_gateway(objective(), &[0.0]);
    stage.run(1);
    stage.spec().max_replicas = 1;
    stage.hand_over_with_learned(json!({"podCapacity": 8}));
    stage.gateway(0).held = 100.0;
    for _ in 0..60 {
        let given = f64::from(stage.world.kubernetes.autoscaler.pod_limit().unwrap());
        *stage.engine("p0") = Engine {
            running: given.min(32.0),
            waiting: (given - 32.0).max(0.0),
            completes: 2.0,
            ..stage.engine("p0").clone()
        };
        stage.run(1);
    }
    assert_eq!(stage.world.kubernetes.autoscaler.pod_limit(), Some(36));
}

#[test]
fn a_capacity_does_not_grow_on_the_gateways_own_counts_while_the_engine_is_unread() {
    let mut stage = asleep(objective());
    stage.spec().max_replicas = 1;
    stage.wake_with(100.0, json!({"podCapacity": 8}));
    stage.make_ready("new", Engine { stalls: true, ..Engine::default() });
    for _ in 0..600 {
        let given = f64::from(stage.world.kubernetes.autoscaler.pod_limit().unwrap());
        stage.gateway(0).backends.entry("new".into()).or_default().in_flight = given;
        stage.run(1);
    }
    assert_eq!(stage.world.kubernetes.autoscaler.pod_limit(), Some(9));
}

#[test]
fn held_requests_add_a_pod_only_where_the_targets_metric_leaves_them_out() {
    for (metric, replicas) in [("requests_running", 3), ("requests_waiting", 2)] {
        let spec = json!({"minReplicas": 2, "target": {"metric": metric, "averageValue": 10}});
        let mut stage = Stage::behind_gateway(spec, &[4.0, 4.0]);
        stage.gateway(0).held = 5.0;
        assert_eq!([stage.run(10), stage.run(600)], [2, replicas], "{metric}");
    }
}

const MUTE: &str = "llamacpp:requests_processing 1\nllamacpp:requests_deferred 0\n";

fn on_tokens() -> Value {
    json!({"objective": {"firstToken": "2.5s", "timePerToken": "50ms"}, "maxReplicas": 1})
}

/// For 100 s, so many requests end each second at one gateway pod. Then the status is written.
fn after_verdicts(page: Option<&'static str>, each_second: &[(Verdict, f64)]) -> Stage {
    let mut stage = Stage::behind_gateway(on_tokens(), &[1.0]);
    *stage.engine("p0") = Engine { page, completes: 10.0, late: Some(0.0), ..Engine::running(1.0) };
    for second in 0..140 {
        let gateway = stage.gateway(0);
        gateway.forwarded += 10.0;
        gateway.arrived += 10.0;
        let verdicts = gateway.verdicts.get_or_insert_default();
        let is_busy = (5..105).contains(&second);
        each_second.iter().filter(|_| is_busy).for_each(|(it, count)| verdicts[*it] += count);
        stage.run(1);
    }
    stage
}

#[test]
fn attainment_is_the_gateways_count_on_any_engine() {
    use {ConditionReason::*, Verdict as Of};
    for (page, other, percent, reason) in [
        (Some(MUTE), Of::Late, 90.0, AtMaxReplicas),
        (None, Of::Late, 90.0, AtMaxReplicas),
        (None, Of::Failed, 90.0, RequestsFailed),
        (Some(MUTE), Of::Unstreamed, 100.0, ConditionReason::InTime),
        (Some(MUTE), Of::SlowUnstreamed, 90.0, NotStreamed),
        // This engine has timed those first tokens itself.
        (None, Of::SlowUnstreamed, 100.0, ConditionReason::InTime),
    ] {
        let stage = after_verdicts(page, &[(Of::InTime, 9.0), (other, 1.0)]);
        let attainment = stage.status().attainment.unwrap();
        assert_eq!(
            (attainment.last_hour, attainment.requests_last_hour),
            (Some(percent), Some(1000.0)),
            "{other}"
        );
        assert_eq!(stage.condition(ConditionKind::ObjectiveMet).reason, reason, "{other}");
    }
}

#[test]
fn requests_that_pods_fail_run_up_no_debt() {
    let stage = after_verdicts(None, &[(Verdict::InTime, 5.0), (Verdict::Failed, 5.0)]);
    assert!(stage.status().learned.unwrap().late_debt.unwrap() <= 0.0);
}

#[test]
fn with_no_gateway_a_first_token_that_nothing_times_has_no_attainment_even_at_first() {
    let mut stage = Stage::new(json!({"objective": {"firstToken": "2.5s"}}), &[1.0]);
    stage.engine("p0").completes = 10.0;
    for _ in 0..60 {
        stage.run(1);
        assert_eq!(stage.status().attainment, None);
    }
}

#[test]
fn an_engine_with_no_page_has_its_capacity_learned_from_what_seems_to_wait_at_it() {
    let mut stage = Stage::behind_gateway(objective(), &[0.0]);
    stage.engines.clear();
    for _ in 0..40 {
        let backend = stage.gateway(0).backends.entry("p0".into()).or_default();
        (backend.in_flight, backend.queued) = (12.0, Some(8.0));
        backend.completed += 1.0;
        stage.run(1);
    }
    assert_eq!(stage.status().learned.unwrap().pod_capacity, Some(4.0));
    assert!(stage.replicas() > 1);
}
