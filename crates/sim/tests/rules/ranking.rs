//! Which pods a plan takes, where they share nodes.

use std::collections::BTreeMap;

use gpuscale_core::cluster::{Digest, Node, Pod, Restarts, Spread};
use gpuscale_fleet::Fate;

use super::*;

/// `p0`, `p1` and so on, on the nodes that the letters name. Each has one GPU and a preStop.
pub fn on_nodes(nodes: &str, running: &[f64]) -> Stage {
    let mut stage = Stage::new(target(1000.0), running);
    stage.spec().max_replicas = 100;
    stage.spec().min_replicas = running.len() as i32;
    for (number, node) in nodes.chars().enumerate() {
        stage.edit_pod(&format!("p{number}"), |pod| {
            (pod.node, pod.gpus) = (node.into(), vec![("main".into(), 1)]);
        });
    }
    stage
}

pub fn add_tenant(stage: &mut Stage, node: &str, gpus: u32) {
    let gpus = vec![("main".into(), gpus)];
    let (namespace, name) = ("other".into(), node.into());
    let pod = Pod { namespace, name, node: node.into(), gpus, ..Pod::default() };
    stage.cluster().set_pod("other", node, Some(pod));
}

/// From now on, unless the node has that fate already.
pub fn set_fate(stage: &mut Stage, node: &str, fate: Fate) {
    let fate_since = stage.wall();
    stage.cluster().nodes.set(node, Some(Node { fate, fate_since, ..Node::default() }));
}

fn spread_over(stage: &mut Stage, key: &str, max_skew: u32) {
    for pod in &mut stage.workload().pods {
        pod.edit(|it| it.spreads = [Spread { key: Digest::of(key), max_skew }].into());
    }
}

/// The nodes of the pods that are left once it has shrunk, in the pods' order.
fn left_at(stage: &mut Stage, replicas: u32) -> String {
    stage.spec().min_replicas = replicas as i32;
    assert_eq!(stage.run(160), replicas);
    let going = Vec::from_iter(stage.marked().into_iter().map(String::from));
    going.iter().for_each(|pod| stage.delete_pod(pod));
    assert_eq!(stage.workload().pods.len(), replicas as usize);
    stage.workload().pods.iter().map(|pod| pod.object.node.as_str()).collect()
}

#[test]
fn whole_nodes_are_emptied_and_another_tenants_gpus_count() {
    let mut stage = on_nodes(&"abcd".repeat(6), &[0.0; 24]);
    add_tenant(&mut stage, "c", 1);
    let left = left_at(&mut stage, 12);
    assert_eq!(left.matches('c').count(), 6);
    assert_eq!(left.chars().collect::<std::collections::BTreeSet<_>>().len(), 2, "{left}");
}

#[test]
fn the_emptiest_node_goes_before_the_idlest_pod_and_the_idlest_breaks_ties() {
    assert_eq!(left_at(&mut on_nodes("aaabbc", &[0.0, 0.0, 0.0, 2.0, 1.0, 9.0]), 5), "aaabb");
    let mut stage = on_nodes("aaabbcc", &[0.0, 0.0, 0.0, 2.0, 3.0, 9.0, 1.0]);
    assert_eq!(left_at(&mut stage, 6), "aaabbc");
    assert_eq!(stage.engine("p5").running, 9.0);
}

#[test]
fn of_two_nodes_that_are_as_full_the_one_goes_that_it_can_empty() {
    let mut stage = on_nodes("aaaabcc", &[0.0, 0.0, 0.0, 0.0, 0.0, 5.0, 5.0]);
    add_tenant(&mut stage, "b", 1);
    assert_eq!(left_at(&mut stage, 5), "aaaab");
}

#[test]
fn a_node_that_is_going_or_unneeded_is_emptied_first() {
    let mut stage = on_nodes("aaabbcd", &[0.0; 7]);
    for (name, fate) in [("a", Fate::Going), ("b", Fate::Unneeded)] {
        // The pods came after the sign, so none is due to be replaced.
        let node = Node { fate, fate_since: -1, ..Node::default() };
        stage.cluster().nodes.set(name, Some(node));
    }
    assert_eq!(left_at(&mut stage, 3), "bcd");
}

#[test]
fn several_replicas_are_never_left_on_one_node_by_choice() {
    let mut stage = on_nodes("aaaaabb", &[0.0; 7]);
    assert_eq!(left_at(&mut stage, 4), "aaab");
    assert_eq!(left_at(&mut stage, 2), "ab");
    add_tenant(&mut stage, "b", 1);
    assert_eq!(left_at(&mut stage, 1), "b");
}

#[test]
fn a_spread_over_zones_is_kept_and_nodes_are_emptied_within_it() {
    let mut stage = on_nodes("aaaabbbbccddee", &[0.0; 14]);
    let zones = BTreeMap::from([("a", 1), ("b", 1), ("c", 2), ("d", 2), ("e", 2)]);
    for (name, zone) in &zones {
        let labels = [(Digest::of("zone"), Digest::of(zone))].into();
        stage.cluster().nodes.set(name, Some(Node { labels, ..Node::default() }));
    }
    spread_over(&mut stage, "zone", 1);
    let left = left_at(&mut stage, 8);
    assert_eq!(left.chars().filter(|node| zones[&*node.to_string()] == 1).count(), 4, "{left}");
    assert_eq!(left.chars().collect::<std::collections::BTreeSet<_>>().len(), 3, "{left}");
}

#[test]
fn an_early_warning_gives_way_to_a_spread() {
    let mut stage = on_nodes("aaabbb", &[0.0; 6]);
    set_fate(&mut stage, "a", Fate::Unneeded);
    spread_over(&mut stage, "kubernetes.io/hostname", 1);
    assert_eq!(left_at(&mut stage, 3), "abb");
}

#[test]
fn pods_that_avoid_each_other_go_from_the_most_crowded_node() {
    let mut stage = on_nodes("aaabbc", &[0.0; 6]);
    spread_over(&mut stage, "kubernetes.io/hostname", 1);
    assert_eq!(left_at(&mut stage, 3), "abc");
}

#[test]
fn a_much_busier_pod_that_nothing_drains_does_not_go_for_its_nodes_sake() {
    for (running, left) in [(9.0, "aabbc"), (4.0, "aaabb")] {
        let mut stage = on_nodes("aaabbc", &[2.0, 2.0, 2.0, 9.0, 9.0, running]);
        stage.workload().pods.iter_mut().for_each(|pod| pod.edit(|it| it.has_pre_stop = false));
        assert_eq!(left_at(&mut stage, 5), left);
    }
}

#[test]
fn with_no_costs_the_pod_is_drained_whose_containers_have_restarted_most() {
    let mut stage = Stage::behind_gateway(target(100.0), &[0.0; 2]);
    stage.leader.options.deletion_cost = false;
    // Its init container's restarts are in the sum, and its sidecar's come second.
    let of_others = Restarts { of_containers: 0, of_sidecars: 2 };
    stage.edit_pod("p0", |pod| (pod.restarts, pod.most_restarts) = (7, of_others));
    let of_engine = Restarts { of_containers: 1, of_sidecars: 0 };
    stage.edit_pod("p1", |pod| (pod.restarts, pod.most_restarts) = (1, of_engine));
    assert_eq!(stage.run(300), 1);
    assert_eq!(stage.status().draining, Some(vec!["p1".into()]));
}
