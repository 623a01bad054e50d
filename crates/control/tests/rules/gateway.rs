//! Behind a gateway: when it sleeps, and what it makes of held requests.

use std::sync::Arc;

use gpuscale_control::autoscaler::reduce;
use gpuscale_core::cluster::{Autoscaler, Group, GroupKind, Phase, Pod, Reference};
use gpuscale_core::parse::{GatewayPage, Models, Verdict};
use serde_json::Value;

use super::*;

fn sleepy(mut spec: Value) -> Value {
    spec["minReplicas"] = 0.into();
    spec["idleTimeout"] = "2m".into();
    spec
}

fn behind_gateway(spec: Value, running: &[f64]) -> World {
    let mut world = World::new(spec, running);
    world.cluster.set_autoscaler("n", &Autoscaler::own_key("llm"), Some(reduce(&world.autoscaler)));
    let replica_set =
        Group { controller: Some(Reference::new("Deployment", "llm")), ..Group::default() };
    world.cluster.set_group(GroupKind::ReplicaSet, "n", "llm", Some(replica_set));
    for number in 0..running.len() {
        world.edit_pod(&format!("p{number}"), |pod| {
            pod.controller = Some(Reference::new("ReplicaSet", "llm"))
        });
    }
    for name in ["g0", "g1"] {
        let labels = Arc::new([("gpuscale.dev/gateway".into(), "llm".into())].into());
        let pod = Pod {
            namespace: "n".into(),
            name: name.into(),
            labels,
            phase: Phase::Running,
            ready: true,
            ..Pod::default()
        };
        world.cluster.set_pod("n", name, Some(pod));
        world.gateways.insert(name.into(), Some(GatewayPage::default()));
    }
    world
}

fn asleep(spec: Value) -> World {
    let mut world = behind_gateway(sleepy(spec), &[0.0]);
    assert_eq!(world.run(125), 0);
    world.cluster.set_pod("n", "p0", None);
    world.engines.clear();
    world
}

impl World {
    fn gateway(&mut self, pod: &str) -> &mut GatewayPage {
        self.gateways.get_mut(pod).unwrap().get_or_insert_default()
    }

    fn point_service_at(&mut self, selector: &str) {
        let service = Group { selector: selector.parse().ok(), ..Group::default() };
        self.cluster.set_group(GroupKind::Service, "n", "llm", Some(service));
    }

    fn gateway_reason(&self) -> &ConditionReason {
        &self.condition(ConditionKind::GatewayAvailable).reason
    }

    /// As a gateway does, for a workload of which these figures have been learned.
    fn wake_with(&mut self, held: f64, learned: Value) {
        self.autoscaler.status.as_mut().unwrap().learned = serde_json::from_value(learned).unwrap();
        self.change_leader();
        self.replicas = 1;
        self.create_pod("new");
        self.gateway("g0").held = held;
    }
}

#[test]
fn it_sleeps_one_idle_timeout_after_the_last_request_at_either_gateway_pod() {
    let mut world = behind_gateway(sleepy(objective()), &[0.0, 0.0]);
    world.run(50);
    world.gateway("g1").idle_seconds = 0.0;
    assert_ne!(world.run(118), 0);
    assert_eq!(world.run(5), 0);
    world.run(600);
    assert_eq!(world.condition(ConditionKind::Active).reason, ConditionReason::Asleep);
    assert!(
        !world.events.iter().any(|event| matches!(event, Event::Trouble { .. })),
        "{:?}",
        world.events
    );
}

#[test]
fn with_no_gateway_min_replicas_0_is_1() {
    let mut world = World::new(sleepy(objective()), &[0.0, 0.0]);
    assert_eq!(world.run(3600), 1);
    assert_eq!(*world.gateway_reason(), ConditionReason::NoGateway);
}

#[test]
fn it_neither_sleeps_nor_shrinks_while_a_gateway_pod_is_unheard() {
    let mut world = behind_gateway(sleepy(objective()), &[0.0, 0.0]);
    world.gateways.insert("g1".into(), None);
    assert_eq!(world.run(3600), 2);
    assert_eq!(*world.gateway_reason(), ConditionReason::GatewayUnheard);
    world.gateway("g1").idle_seconds = 3600.0;
    assert_eq!(world.run(5), 0);
}

#[test]
fn it_does_not_sleep_until_a_service_selects_the_gateway() {
    let mut world = behind_gateway(sleepy(objective()), &[0.0]);
    world.point_service_at("app=llm");
    assert_eq!(world.run(3600), 1);
    assert_eq!(*world.gateway_reason(), ConditionReason::NotInPath);
    world.point_service_at("gpuscale.dev/gateway=llm");
    assert_eq!([world.run(115), world.run(10)], [1, 0]);
}

#[test]
fn requests_that_go_past_the_gateway_keep_it_awake() {
    let mut world = behind_gateway(sleepy(objective()), &[0.0]);
    for _ in 0..10 {
        world.engine("p0").completed += 1.0;
        assert_eq!(world.run(100), 1);
    }
}

#[test]
fn a_request_while_the_sleep_is_announced_calls_it_off() {
    let mut world = behind_gateway(sleepy(objective()), &[0.0]);
    while world.autoscaler.status.as_ref().is_none_or(|status| status.asleep_since.is_none()) {
        world.run(1);
    }
    world.gateway("g0").held = 1.0;
    assert_eq!(world.run(1), 1);
    assert_eq!((&world.status().asleep_since, &world.status().draining), (&None, &None));
}

#[test]
fn a_new_leader_leaves_it_asleep_and_wakes_it_for_each_cause() {
    let causes: [fn(&mut World); 4] = [
        |world| world.autoscaler.spec.min_replicas = 1,
        |world| world.point_service_at("app=llm"),
        |world| ["g0", "g1"].into_iter().for_each(|pod| world.cluster.set_pod("n", pod, None)),
        |world| world.gateway("g0").held = 1.0,
    ];
    for cause in causes {
        let mut world = asleep(objective());
        world.change_leader();
        assert_eq!(world.run(600), 0);
        cause(&mut world);
        assert_eq!(world.run(1), 1);
        assert_eq!(world.status().asleep_since, None);
    }
}

#[test]
fn a_pod_that_takes_longer_to_start_than_the_idle_timeout_gets_to_serve() {
    let mut world = asleep(objective());
    world.wake_with(0.0, json!({}));
    assert_eq!(world.run(900), 1);
    world.make_ready("new", Engine::default());
    assert_eq!([world.run(115), world.run(10)], [1, 0]);
}

#[test]
fn a_backlog_of_one_request_a_second_over_a_120_s_start_takes_3_pods_and_not_15() {
    let mut world = asleep(objective());
    world.wake_with(0.0, json!({"podCapacity": 8, "requestSeconds": 15, "coldStartSeconds": 120}));
    for _ in 0..120 {
        world.gateway("g0").held += 1.0;
        world.run(1);
    }
    assert_eq!(world.replicas, 3);
    assert_eq!(world.condition(ConditionKind::MetricsAvailable).reason, ConditionReason::Read);
}

#[test]
fn of_a_pod_that_has_never_been_seen_full_one_must_serve_before_it_grows() {
    let mut world = asleep(objective());
    world.wake_with(500.0, json!({"mostRunning": 1, "requestSeconds": 15}));
    assert_eq!(world.run(15), 1);
}

#[test]
fn a_target_counts_the_held_requests_of_both_gateway_pods_once() {
    let mut world = behind_gateway(target(4.0), &[4.0, 4.0]);
    world.gateway("g0").held = 5.0;
    world.gateway("g1").held = 3.0;
    assert_eq!(world.run(15), 4);
    assert!(world.last_reason().contains("the total is 16.00"), "{}", world.last_reason());
}

#[test]
fn the_pod_with_the_fewest_requests_is_drained_and_stays_the_one() {
    let mut world = behind_gateway(target(100.0), &[0.0; 3]);
    world.autoscaler.spec.min_replicas = 2;
    for (pod, in_flight) in [("p0", 3.0), ("p1", 1.0), ("p2", 2.0)] {
        world.gateway("g1").backends.entry(pod.into()).or_default().in_flight = in_flight;
    }
    assert_eq!(world.run(300), 3);
    world.gateway("g1").backends.get_mut("p2").unwrap().in_flight = 0.0;
    assert_eq!(world.run(100), 3);
    assert_eq!(world.status().draining, Some(vec!["p1".into()]));
    world.gateway("g1").backends.get_mut("p1").unwrap().in_flight = 0.0;
    assert_eq!(world.run(1), 2);
    assert_eq!(Vec::from_iter(world.rescales[0].cost_changes.iter().map(|it| &it.pod)), ["p1"]);
}

#[test]
fn a_pod_that_is_left_with_long_answers_goes_only_when_they_have_ended() {
    let mut world = behind_gateway(target(100.0), &[4.0; 4]);
    world.engines.values_mut().for_each(|engine| engine.completes = 2.0);
    for (pod, in_flight) in [("p0", 4.0), ("p1", 2.0), ("p2", 4.0), ("p3", 4.0)] {
        world.engine(pod).running = in_flight;
        world.gateway("g1").backends.entry(pod.into()).or_default().in_flight = in_flight;
    }
    world.autoscaler.spec.min_replicas = 3;
    assert_eq!(world.run(300), 4);
    assert_eq!(world.status().draining, Some(vec!["p1".into()]));
    world.engine("p1").completes = 0.0;
    world.run(70);
    assert!(world.asked_for().iter().all(|replicas| *replicas >= 4), "{:?}", world.asked_for());
    world.engine("p1").running = 0.0;
    world.gateway("g1").backends.get_mut("p1").unwrap().in_flight = 0.0;
    assert_eq!(world.run(120), 3);
}

#[test]
fn during_a_rollout_no_replica_goes_and_it_says_so() {
    let mut world = behind_gateway(target(100.0), &[0.0; 2]);
    world.edit_pod("p1", |pod| pod.controller = Some(Reference::new("ReplicaSet", "next")));
    assert_eq!(world.run(900), 2);
    assert_eq!(*world.gateway_reason(), ConditionReason::CannotDrain);
}

#[test]
fn a_capacity_that_was_learned_too_low_rises_while_the_gateway_holds_requests() {
    let mut world = behind_gateway(objective(), &[0.0]);
    world.run(1);
    world.autoscaler.spec.max_replicas = 1;
    world.autoscaler.status.as_mut().unwrap().learned =
        serde_json::from_value(json!({"podCapacity": 8})).unwrap();
    world.change_leader();
    world.gateway("g0").held = 100.0;
    for _ in 0..60 {
        let given = f64::from(world.autoscaler.pod_limit().unwrap());
        *world.engine("p0") = Engine {
            running: given.min(32.0),
            waiting: (given - 32.0).max(0.0),
            completes: 2.0,
            ..world.engine("p0").clone()
        };
        world.run(1);
    }
    assert_eq!(world.autoscaler.pod_limit(), Some(36));
}

#[test]
fn a_capacity_does_not_grow_on_the_gateways_own_counts_while_the_engine_is_unread() {
    let mut world = asleep(objective());
    world.autoscaler.spec.max_replicas = 1;
    world.wake_with(100.0, json!({"podCapacity": 8}));
    world.make_ready("new", Engine { stalls: true, ..Engine::default() });
    for _ in 0..600 {
        let given = f64::from(world.autoscaler.pod_limit().unwrap());
        world.gateway("g0").backends.entry("new".into()).or_default().in_flight = given;
        world.run(1);
    }
    assert_eq!(world.autoscaler.pod_limit(), Some(9));
}

#[test]
fn a_gateway_pod_that_has_never_served_stops_neither_a_sleep_nor_the_waking() {
    let mut world = behind_gateway(sleepy(objective()), &[0.0]);
    world.edit_pod("g1", |pod| (pod.ready, pod.all_containers_running) = (false, true));
    world.deaf = vec!["g1"];
    assert_eq!(world.run(125), 0);
    world.change_leader();
    world.run(60);
    world.gateway("g0").held = 1.0;
    assert_eq!(world.run(1), 1);
}

#[test]
fn a_new_leader_takes_a_0_for_a_pause_only_if_no_gateway_pod_would_wake_it() {
    for (deaf, is_asleep) in [(vec!["g1"], true), (vec!["g0", "g1"], false)] {
        let mut world = asleep(objective());
        world.deaf = deaf;
        world.change_leader();
        world.run(60);
        assert_eq!(world.status().asleep_since.is_some(), is_asleep);
    }
}

#[test]
fn a_service_for_scrapes_of_the_gateway_does_not_put_it_in_the_path() {
    for port in ["gpuscale", "9410"] {
        let mut world = behind_gateway(sleepy(objective()), &[0.0]);
        for name in ["g0", "g1"] {
            world.edit_pod(name, |pod| pod.scrape_target.ports = vec![("gpuscale".into(), 9410)]);
        }
        world.point_service_at("app=llm");
        let selector = "gpuscale.dev/gateway=llm".parse().ok();
        let scrapes = Group { selector, only_port: Some(port.into()), ..Group::default() };
        world.cluster.set_group(GroupKind::Service, "n", "scrapes", Some(scrapes));
        assert_eq!(world.run(600), 1);
    }
}

#[test]
fn a_pod_that_never_comes_up_is_given_an_hour() {
    let mut world = asleep(objective());
    world.wake_with(0.0, json!({}));
    assert_eq!([world.run(3700), world.run(30)], [1, 0]);
}

#[test]
fn it_does_not_leave_one_pod_with_the_requests_of_three() {
    let mut world = behind_gateway(target(100.0), &[0.0; 4]);
    world.autoscaler.spec.min_replicas = 3;
    world.forbid_deletion_costs();
    world.edit_pod("p0", |pod| pod.ready_changed = Some(0));
    for pod in ["p0", "p1", "p2", "p3"] {
        world.gateway("g0").backends.entry(pod.into()).or_default().in_flight = 1.0;
    }
    for _ in 0..900 {
        assert_eq!((world.run(1), &world.status().draining), (4, &None));
    }
    assert_eq!(*world.gateway_reason(), ConditionReason::CannotDrain);
    world.gateway("g0").backends.clear();
    assert_eq!(world.run(5), 3);
}

#[test]
fn a_gateway_that_never_confirms_is_one_lasting_trouble() {
    let mut world = behind_gateway(target(100.0), &[0.0; 2]);
    world.deaf = vec!["g1"];
    world.run(600);
    let since = world.condition(ConditionKind::GatewayAvailable).last_transition_time.clone();
    for _ in 0..120 {
        assert_eq!(world.run(1), 2);
        assert_eq!(*world.gateway_reason(), ConditionReason::CannotDrain);
    }
    assert_eq!(world.condition(ConditionKind::GatewayAvailable).last_transition_time, since);
    assert_eq!(world.events.len(), 1, "{:?}", world.events);
    world.deaf.clear();
    assert_eq!(world.run(30), 1);
    assert_eq!(*world.gateway_reason(), ConditionReason::Heard);
}

#[test]
fn pods_of_a_kind_that_it_cannot_drain_go_with_a_warning() {
    let mut world = behind_gateway(target(100.0), &[0.0; 2]);
    for pod in ["p0", "p1"] {
        world.edit_pod(pod, |pod| pod.controller = Some(Reference::new("Deployment", "llm")));
    }
    assert_eq!(world.run(600), 1);
    assert!(format!("{:?}", world.events).contains("so it drains none"), "{:?}", world.events);
}

#[test]
fn held_requests_add_a_pod_only_where_the_targets_metric_leaves_them_out() {
    for (metric, replicas) in [("requests_running", 3), ("requests_waiting", 2)] {
        let spec = json!({"minReplicas": 2, "target": {"metric": metric, "averageValue": 10}});
        let mut world = behind_gateway(spec, &[4.0, 4.0]);
        world.gateway("g0").held = 5.0;
        assert_eq!([world.run(10), world.run(600)], [2, replicas], "{metric}");
    }
}

const MUTE: &str = "llamacpp:requests_processing 1\nllamacpp:requests_deferred 0\n";

fn on_tokens() -> Value {
    json!({"objective": {"firstToken": "2.5s", "timePerToken": "50ms"}, "maxReplicas": 1})
}

/// For 100 s, so many requests end each second at one gateway pod. Then the status is written.
fn after_verdicts(page: Option<&'static str>, each_second: &[(Verdict, f64)]) -> World {
    let mut world = behind_gateway(on_tokens(), &[1.0]);
    *world.engine("p0") = Engine { page, completes: 10.0, late: Some(0.0), ..Engine::running(1.0) };
    for second in 0..140 {
        let gateway = world.gateway("g0");
        gateway.forwarded += 10.0;
        gateway.arrived += 10.0;
        let verdicts = gateway.verdicts.get_or_insert_default();
        let is_busy = (5..105).contains(&second);
        each_second.iter().filter(|_| is_busy).for_each(|(it, count)| verdicts[*it] += count);
        world.run(1);
    }
    world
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
        let world = after_verdicts(page, &[(Of::InTime, 9.0), (other, 1.0)]);
        let attainment = world.status().attainment.unwrap();
        assert_eq!(
            (attainment.last_hour, attainment.requests_last_hour),
            (Some(percent), Some(1000.0)),
            "{other}"
        );
        assert_eq!(world.condition(ConditionKind::ObjectiveMet).reason, reason, "{other}");
    }
}

#[test]
fn requests_that_pods_fail_run_up_no_debt() {
    let world = after_verdicts(None, &[(Verdict::InTime, 5.0), (Verdict::Failed, 5.0)]);
    assert!(world.status().learned.unwrap().late_debt.unwrap() <= 0.0);
}

#[test]
fn with_no_gateway_a_first_token_that_nothing_times_has_no_attainment_even_at_first() {
    let mut world = World::new(json!({"objective": {"firstToken": "2.5s"}}), &[1.0]);
    world.engine("p0").completes = 10.0;
    for _ in 0..60 {
        world.run(1);
        assert_eq!(world.status().attainment, None);
    }
}

#[test]
fn the_models_outlast_a_sleep_and_new_gateway_pods_unless_they_are_private() {
    let mut world = behind_gateway(sleepy(objective()), &[0.0]);
    world.gateway("g0").models = Some(Models::Public(vec!["chat".into()]));
    assert_eq!(world.run(125), 0);
    world.gateway("g0").models = None;
    world.change_leader();
    world.run(40);
    assert_eq!(world.status().models, Some(vec!["chat".into()]));
    world.gateway("g1").models = Some(Models::Private);
    world.run(3);
    assert_eq!((&world.status().models, world.status().models_are_private), (&None, Some(true)));
}

#[test]
fn an_engine_with_no_page_has_its_capacity_learned_from_what_seems_to_wait_at_it() {
    let mut world = behind_gateway(objective(), &[0.0]);
    world.engines.clear();
    for _ in 0..40 {
        let backend = world.gateway("g0").backends.entry("p0".into()).or_default();
        (backend.in_flight, backend.queued) = (12.0, Some(8.0));
        backend.completed += 1.0;
        world.run(1);
    }
    assert_eq!(world.status().learned.unwrap().pod_capacity, Some(4.0));
    assert!(world.replicas > 1);
}
