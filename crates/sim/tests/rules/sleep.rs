//! When it sleeps, and whose 0 replicas are.

use gpuscale_core::cluster::{Group, GroupKind, Pod};
use gpuscale_core::parse::Models;
use gpuscale_sim::Outage;
use serde_json::Value;

use super::*;

pub fn sleepy(mut spec: Value) -> Value {
    spec["minReplicas"] = 0.into();
    spec["idleTimeout"] = "2m".into();
    spec
}

pub fn asleep(spec: Value) -> Stage {
    let mut stage = Stage::behind_gateway(sleepy(spec), &[0.0]);
    assert_eq!(stage.run(125), 0);
    stage.delete_pod("p0");
    stage
}

pub const GATEWAY_PODS: [&str; 2] = ["gateway-0", "gateway-1"];

impl Stage {
    pub fn edit_gateway_pod(&mut self, name: &str, change: impl FnOnce(&mut Pod)) {
        self.run(1);
        let mut pod = self.cluster().namespace("n").pod(name).unwrap().clone();
        change(&mut pod);
        self.cluster().set_pod("n", name, Some(pod));
    }

    pub fn point_service_at(&mut self, selector: &str) {
        let service = Group { selector: selector.parse().ok(), ..Group::default() };
        self.cluster().set_group(GroupKind::Service, "n", "llm", Some(service));
    }

    pub fn gateway_reason(&self) -> &ConditionReason {
        &self.condition(ConditionKind::GatewayAvailable).reason
    }

    /// As a gateway does, for a workload of which these figures have been learned.
    pub fn wake_with(&mut self, held: f64, learned: Value) {
        self.stored_status().learned = serde_json::from_value(learned).unwrap();
        self.leader.hand_over();
        self.set_replicas(1);
        self.create_pod("new");
        self.gateway(0).held = held;
    }
}

#[test]
fn it_sleeps_one_idle_timeout_after_the_last_request_at_either_gateway_pod() {
    let mut stage = Stage::behind_gateway(sleepy(objective()), &[0.0]);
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
    assert!(stage.last_reason().starts_with("awake at 1: it sleeps only behind a gateway"));
    stage.point_service_at("gpuscale.dev/gateway=llm");
    assert_eq!(stage.run(115), 1);
    assert!(stage.last_reason().starts_with("awake at 1: it sleeps once it has had no request"));
    assert_eq!(stage.run(10), 0);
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
fn a_0_after_a_waking_that_only_the_gateway_saw_is_a_pause() {
    for (was_woken, reason) in
        [(false, ConditionReason::Asleep), (true, ConditionReason::ScaledToZero)]
    {
        let mut stage = asleep(objective());
        stage.run(10);
        stage.world.outages.set(Outage::Leader, true);
        stage.set_replicas(was_woken.into());
        stage.create_pod("woken, or a chart's hook");
        stage.run(10);
        stage.set_replicas(0);
        stage.delete_pod("woken, or a chart's hook");
        stage.world.outages.set(Outage::Leader, false);
        stage.run(60);
        assert_eq!(stage.condition(ConditionKind::Active).reason, reason);
        assert_eq!(stage.gateway(0).would_wake, !was_woken);
    }
}

#[test]
fn restored_from_a_backup_while_asleep_it_still_wakes_with_or_without_a_server() {
    let mut stage = asleep(objective());
    stage.world.outages.set(Outage::Leader, true);
    stage.world.kubernetes.make_autoscaler_anew();
    stage.run(60);
    assert!(stage.gateway(0).would_wake);
    stage.world.outages.set(Outage::Leader, false);
    stage.run(60);
    assert_eq!(stage.condition(ConditionKind::Active).reason, ConditionReason::Asleep);
    stage.world.send(stage.world.now, gpuscale_sim::engine::Size::lasting(1.0));
    assert_eq!(stage.replicas(), 1);
}

#[test]
fn a_sleep_of_format_2_keeps_its_mark_until_an_unheard_gateway_has_woken_it() {
    let mut stage = asleep(objective());
    stage.run(10);
    stage.stored_status().plan = None;
    let mark = stage.status().asleep_since.clone();
    stage.gateways = vec![None; 2];
    stage.leader.hand_over();
    assert_eq!((stage.run(600), &stage.status().asleep_since), (0, &mark));
    assert_eq!(stage.condition(ConditionKind::Active).reason, ConditionReason::Asleep);
    stage.set_replicas(1);
    stage.run(1);
    assert_eq!((&stage.status().asleep_since, stage.status().plan), (&None, None));
    assert!(stage.status().history.last().unwrap().reason.starts_with("woken to 1"));
}
