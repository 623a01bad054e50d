//! Behind a gateway: when it sleeps, and what it makes of held requests.

use gpuscale_core::cluster::{Group, GroupKind, Pod, Reference};
use gpuscale_core::parse::{Models, Verdict};
use gpuscale_sim::Outage;
use serde_json::Value;

use super::*;

fn sleepy(mut spec: Value) -> Value {
    spec["minReplicas"] = 0.into();
    spec["idleTimeout"] = "2m".into();
    spec
}

fn asleep(spec: Value) -> Stage {
    let mut stage = Stage::behind_gateway(sleepy(spec), &[0.0]);
    assert_eq!(stage.run(125), 0);
    stage.delete_pod("p0");
    stage
}

const GATEWAY_PODS: [&str; 2] = ["gateway-0", "gateway-1"];

impl Stage {
    fn edit_gateway_pod(&mut self, name: &str, change: impl FnOnce(&mut Pod)) {
        self.run(1);
        let mut pod = self.cluster().namespace("n").pod(name).unwrap().clone();
        change(&mut pod);
        self.cluster().set_pod("n", name, Some(pod));
    }

    fn point_service_at(&mut self, selector: &str) {
        let service = Group { selector: selector.parse().ok(), ..Group::default() };
        self.cluster().set_group(GroupKind::Service, "n", "llm", Some(service));
    }

    fn gateway_reason(&self) -> &ConditionReason {
        &self.condition(ConditionKind::GatewayAvailable).reason
    }

    /// As a gateway does, for a workload of which these figures have been learned.
    fn wake_with(&mut self, held: f64, learned: Value) {
        self.stored_status().learned = serde_json::from_value(learned).unwrap();
        self.leader.hand_over();
        self.set_replicas(1);
        self.create_pod("new");
        self.gateway(0).held = held;
    }
}

#[test]
fn it_sleeps_one_idle_timeout_after_the_last_request_at_either_gateway_pod() {
    let mut stage = Stage::behind_gateway(sleepy(objective()), &[0.0, 0.0]);
    stage.run(50);
    stage.gateway(1).idle_seconds = 0.0;
    assert_ne!(stage.run(118), 0);
    assert_eq!(stage.run(5), 0);
    stage.run(600);
    assert_eq!(stage.condition(ConditionKind::Active).reason, ConditionReason::Asleep);
    assert!(
        !stage.events().iter().any(|event| matches!(event, Event::Trouble { .. })),
        "{:?}",
        stage.events()
    );
}

#[test]
fn with_no_gateway_min_replicas_0_is_1() {
    let mut stage = Stage::new(sleepy(objective()), &[0.0, 0.0]);
    assert_eq!(stage.run(3600), 1);
    assert_eq!(*stage.gateway_reason(), ConditionReason::NoGateway);
}

#[test]
fn it_neither_sleeps_nor_shrinks_while_a_gateway_pod_is_unheard() {
    let mut stage = Stage::behind_gateway(sleepy(objective()), &[0.0, 0.0]);
    stage.gateways[1] = None;
    assert_eq!(stage.run(3600), 2);
    assert_eq!(*stage.gateway_reason(), ConditionReason::GatewayUnheard);
    stage.gateway(1).idle_seconds = 3600.0;
    assert_eq!(stage.run(5), 0);
}

#[test]
fn it_does_not_sleep_until_a_service_selects_the_gateway() {
    let mut stage = Stage::behind_gateway(sleepy(objective()), &[0.0]);
    stage.point_service_at("app=llm");
    assert_eq!(stage.run(3600), 1);
    assert_eq!(*stage.gateway_reason(), ConditionReason::NotInPath);
    stage.point_service_at("gpuscale.dev/gateway=llm");
    assert_eq!([stage.run(115), stage.run(10)], [1, 0]);
}

#[test]
fn requests_that_go_past_the_gateway_keep_it_awake() {
    let mut stage = Stage::behind_gateway(sleepy(objective()), &[0.0]);
    for _ in 0..10 {
        stage.engine("p0").completed += 1.0;
        assert_eq!(stage.run(100), 1);
    }
}

#[test]
fn a_request_while_the_sleep_is_announced_calls_it_off() {
    let mut stage = Stage::behind_gateway(sleepy(objective()), &[0.0]);
    while stage.stored_status().asleep_since.is_none() {
        stage.run(1);
    }
    stage.gateway(0).held = 1.0;
    assert_eq!(stage.run(1), 1);
    assert_eq!((&stage.status().asleep_since, &stage.status().draining), (&None, &None));
}

#[test]
fn a_new_leader_leaves_it_asleep_and_wakes_it_for_each_cause() {
    let causes: [fn(&mut Stage); 4] = [
        |stage| stage.spec().min_replicas = 1,
        |stage| stage.point_service_at("app=llm"),
        |stage| GATEWAY_PODS.into_iter().for_each(|pod| stage.cluster().set_pod("n", pod, None)),
        |stage| stage.gateway(0).held = 1.0,
    ];
    for cause in causes {
        let mut stage = asleep(objective());
        stage.leader.hand_over();
        assert_eq!(stage.run(600), 0);
        cause(&mut stage);
        assert_eq!(stage.run(1), 1);
        assert_eq!(stage.status().asleep_since, None);
    }
}

#[test]
fn a_pod_that_takes_longer_to_start_than_the_idle_timeout_gets_to_serve() {
    let mut stage = asleep(objective());
    stage.wake_with(0.0, json!({}));
    assert_eq!(stage.run(900), 1);
    stage.make_ready("new", Engine::default());
    assert_eq!([stage.run(115), stage.run(10)], [1, 0]);
}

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
fn the_pod_with_the_fewest_requests_is_drained_and_stays_the_one() {
    let mut stage = Stage::behind_gateway(target(100.0), &[0.0; 3]);
    stage.spec().min_replicas = 2;
    for (pod, in_flight) in [("p0", 3.0), ("p1", 1.0), ("p2", 2.0)] {
        stage.gateway(1).backends.entry(pod.into()).or_default().in_flight = in_flight;
    }
    assert_eq!(stage.run(300), 3);
    stage.gateway(1).backends.get_mut("p2").unwrap().in_flight = 0.0;
    assert_eq!(stage.run(100), 3);
    assert_eq!(stage.status().draining, Some(vec!["p1".into()]));
    stage.gateway(1).backends.get_mut("p1").unwrap().in_flight = 0.0;
    assert_eq!(stage.run(1), 2);
    assert_eq!(Vec::from_iter(stage.rescales()[0].cost_changes.iter().map(|it| &it.pod)), ["p1"]);
}

#[test]
fn a_pod_that_is_left_with_long_answers_goes_only_when_they_have_ended() {
    let mut stage = Stage::behind_gateway(target(100.0), &[4.0; 4]);
    stage.engines.values_mut().for_each(|engine| engine.completes = 2.0);
    for (pod, in_flight) in [("p0", 4.0), ("p1", 2.0), ("p2", 4.0), ("p3", 4.0)] {
        stage.engine(pod).running = in_flight;
        stage.gateway(1).backends.entry(pod.into()).or_default().in_flight = in_flight;
    }
    stage.spec().min_replicas = 3;
    assert_eq!(stage.run(300), 4);
    assert_eq!(stage.status().draining, Some(vec!["p1".into()]));
    stage.engine("p1").completes = 0.0;
    stage.run(70);
    assert!(stage.asked_for().iter().all(|replicas| *replicas >= 4), "{:?}", stage.asked_for());
    stage.engine("p1").running = 0.0;
    stage.gateway(1).backends.get_mut("p1").unwrap().in_flight = 0.0;
    assert_eq!(stage.run(120), 3);
}

#[test]
fn during_a_rollout_no_replica_goes_and_it_says_so() {
    let mut stage = Stage::behind_gateway(target(100.0), &[0.0; 2]);
    stage.edit_pod("p1", |pod| pod.controller = Some(Reference::new("ReplicaSet", "next")));
    assert_eq!(stage.run(900), 2);
    assert_eq!(*stage.gateway_reason(), ConditionReason::CannotDrain);
}

#[test]
fn a_capacity_that_was_learned_too_low_rises_while_the_gateway_holds_requests() {
    let mut stage = Stage::behind_gateway(objective(), &[0.0]);
    stage.run(1);
    stage.spec().max_replicas = 1;
    stage.stored_status().learned = serde_json::from_value(json!({"podCapacity": 8})).unwrap();
    stage.leader.hand_over();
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
fn a_gateway_pod_that_has_never_served_stops_neither_a_sleep_nor_the_waking() {
    let mut stage = Stage::behind_gateway(sleepy(objective()), &[0.0]);
    stage.edit_gateway_pod("gateway-1", |pod| {
        (pod.ready, pod.all_containers_running) = (false, true)
    });
    stage.world.outages.set(Outage::GatewayWatch(1), true);
    assert_eq!(stage.run(125), 0);
    stage.leader.hand_over();
    stage.run(60);
    stage.gateway(0).held = 1.0;
    assert_eq!(stage.run(1), 1);
}

#[test]
fn a_new_leader_takes_a_0_for_a_pause_only_if_no_gateway_pod_would_wake_it() {
    for (woken, is_asleep) in [(1, true), (2, false)] {
        let mut stage = asleep(objective());
        stage.world.outages.0.extend((0..woken).map(Outage::GatewayWatch));
        let _ = woken;
        stage.leader.hand_over();
        stage.run(60);
        assert_eq!(stage.status().asleep_since.is_some(), is_asleep);
    }
}

#[test]
fn a_service_for_scrapes_of_the_gateway_does_not_put_it_in_the_path() {
    for port in ["gpuscale", "9410"] {
        let mut stage = Stage::behind_gateway(sleepy(objective()), &[0.0]);
        for name in GATEWAY_PODS {
            stage.edit_gateway_pod(name, |pod| {
                pod.scrape_target.ports = vec![("gpuscale".into(), 9410)]
            });
        }
        stage.point_service_at("app=llm");
        let selector = "gpuscale.dev/gateway=llm".parse().ok();
        let scrapes = Group { selector, only_port: Some(port.into()), ..Group::default() };
        stage.cluster().set_group(GroupKind::Service, "n", "scrapes", Some(scrapes));
        assert_eq!(stage.run(600), 1);
    }
}

#[test]
fn a_pod_that_never_comes_up_is_given_an_hour() {
    let mut stage = asleep(objective());
    stage.wake_with(0.0, json!({}));
    assert_eq!([stage.run(3700), stage.run(30)], [1, 0]);
}

#[test]
fn it_does_not_leave_one_pod_with_the_requests_of_three() {
    let mut stage = Stage::behind_gateway(target(100.0), &[0.0; 4]);
    stage.spec().min_replicas = 3;
    stage.leader.options.deletion_cost = false;
    stage.edit_pod("p0", |pod| pod.ready_changed = Some(0));
    for pod in ["p0", "p1", "p2", "p3"] {
        stage.gateway(0).backends.entry(pod.into()).or_default().in_flight = 1.0;
    }
    for _ in 0..900 {
        assert_eq!((stage.run(1), &stage.status().draining), (4, &None));
    }
    assert_eq!(*stage.gateway_reason(), ConditionReason::CannotDrain);
    stage.gateway(0).backends.clear();
    assert_eq!(stage.run(5), 3);
}

#[test]
fn a_gateway_that_never_confirms_is_one_lasting_trouble() {
    let mut stage = Stage::behind_gateway(target(100.0), &[0.0; 2]);
    stage.world.outages.set(Outage::GatewayWatch(1), true);
    stage.run(600);
    let since = stage.condition(ConditionKind::GatewayAvailable).last_transition_time.clone();
    for _ in 0..120 {
        assert_eq!(stage.run(1), 2);
        assert_eq!(*stage.gateway_reason(), ConditionReason::CannotDrain);
    }
    assert_eq!(stage.condition(ConditionKind::GatewayAvailable).last_transition_time, since);
    assert_eq!(stage.events().len(), 1, "{:?}", stage.events());
    stage.world.outages.set(Outage::GatewayWatch(1), false);
    assert_eq!(stage.run(30), 1);
    assert_eq!(*stage.gateway_reason(), ConditionReason::Heard);
}

#[test]
fn pods_of_a_kind_that_it_cannot_drain_go_with_a_warning() {
    let mut stage = Stage::behind_gateway(target(100.0), &[0.0; 2]);
    for pod in ["p0", "p1"] {
        stage.edit_pod(pod, |pod| pod.controller = Some(Reference::new("Deployment", "llm")));
    }
    assert_eq!(stage.run(600), 1);
    assert!(format!("{:?}", stage.events()).contains("so it drains none"), "{:?}", stage.events());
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
fn the_models_outlast_a_sleep_and_new_gateway_pods_unless_they_are_private() {
    let mut stage = Stage::behind_gateway(sleepy(objective()), &[0.0]);
    stage.gateway(0).models = Some(Models::Public(vec!["chat".into()]));
    assert_eq!(stage.run(125), 0);
    stage.gateway(0).models = None;
    stage.leader.hand_over();
    stage.run(40);
    assert_eq!(stage.status().models, Some(vec!["chat".into()]));
    stage.gateway(1).models = Some(Models::Private);
    stage.run(3);
    assert_eq!((&stage.status().models, stage.status().models_are_private), (&None, Some(true)));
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
