//! Starts on a free GPU, and on a new node.

use gpuscale_api::autoscaler::{StartPhases, Starts};
use gpuscale_core::cluster::Node;
use gpuscale_sim::Outage;
use gpuscale_sim::kubernetes::Kind;

use super::site::{NODE_START, POD_START, Site};
use super::*;

fn grow_to(site: &mut Site, replicas: i32) {
    site.edit_spec(|spec| (spec.min_replicas, spec.max_replicas) = (replicas, replicas));
    site.run(400);
}

/// That for which it now orders pods.
fn lead(site: &Site) -> u32 {
    let reason = &site.status().last_decision.as_ref().unwrap().reason;
    reason.split(": in ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap()
}

#[test]
fn each_kind_is_learned_apart_and_it_orders_ahead_by_the_one_that_is_coming() {
    let mut site = Site::new(Kind::Deployment, 1, 2);
    site.edit_spec(|spec| {
        spec.target = None;
        spec.objective = serde_json::from_value(objective()["objective"].clone()).unwrap();
    });
    let quick = POD_START..POD_START + 3;
    let slow = POD_START + NODE_START..POD_START + NODE_START + 15;
    grow_to(&mut site, 2);
    for (replicas, coming) in [(3, &quick), (4, &slow), (5, &quick), (6, &slow)] {
        grow_to(&mut site, replicas);
        site.leader.hand_over();
        site.run(100);
        assert!(coming.contains(&lead(&site)), "{} s at {replicas}", lead(&site));
        let learned = site.status().learned.unwrap();
        assert!(quick.contains(&(learned.cold_start_seconds.unwrap() as u32)), "{learned:?}");
        assert!(slow.contains(&(learned.new_node_start_seconds.unwrap() as u32)), "{learned:?}");
    }
}

#[test]
fn deep_in_debt_it_orders_ahead_for_a_new_node_though_gpus_are_free() {
    for (debt, lead) in [(1, "in 60 s"), (5, "in 400 s")] {
        let mut stage = Stage::new(objective(), &[4.0; 2]);
        stage.run(1);
        let learned = json!({"coldStartSeconds": 60, "newNodeStartSeconds": 400, "lateDebt": debt});
        stage.hand_over_with_learned(learned);
        stage.run(40);
        assert!(stage.last_reason().contains(lead), "{}", stage.last_reason());
    }
}

#[test]
fn the_status_has_the_phases_of_a_start() {
    let mut stage = Stage::new(target(4.0), &[8.0]);
    stage.create_pod("p1");
    let created = stage.wall();
    stage.cluster().nodes.set("new", Some(Node { created: created + 100_000, ..Node::default() }));
    stage.run(299);
    stage.edit_pod("p1", |pod| {
        (pod.node, pod.placed) = ("new".into(), created + 130_000);
        (pod.init_seconds, pod.started) = (20, created + 200_000);
    });
    stage.make_ready("p1", Engine::running(0.0));
    stage.run(40);
    let phases = StartPhases {
        machine_seconds: 100,
        placement_seconds: 30,
        image_seconds: 50,
        init_seconds: 20,
        load_seconds: 100,
    };
    stage.leader.hand_over();
    stage.run(40);
    assert_eq!(
        stage.status().starts,
        Some(Starts { on_free_gpu: None, on_new_node: Some(phases) })
    );
}

#[test]
fn a_wait_for_anothers_gpu_is_no_part_of_either() {
    let mut stage = Stage::new(target(4.0), &[8.0]);
    for name in ["p1", "p2", "p3"] {
        stage.create_pod(name);
        for (lacks_gpus, seconds) in [(true, 300), (false, 29)] {
            stage.edit_pod(name, |pod| pod.lacks_gpus = lacks_gpus);
            stage.run(seconds);
        }
        stage.make_ready(name, Engine::running(0.0));
        stage.run(60);
        let learned = stage.status().learned.unwrap();
        assert_eq!(
            (learned.cold_start_seconds, learned.new_node_start_seconds),
            (Some(30.0), None)
        );
    }
}

#[test]
fn a_new_nodes_time_is_forgotten_where_none_comes() {
    let mut site = Site::new(Kind::Deployment, 1, 1);
    grow_to(&mut site, 2);
    site.world.outages.set(Outage::Gpus, true);
    grow_to(&mut site, 3);
    assert!(site.status().learned.unwrap().new_node_start_seconds.is_some());
    site.run(500);
    assert_eq!(site.status().learned.unwrap().new_node_start_seconds, None);
}
