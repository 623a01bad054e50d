//! Who gives up which GPUs.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuscale_control::{Exchange, Stake};
use gpuscale_core::cluster::{Digest, Node, Pod, Site};

/// Nodes of 4 GPUs.
#[derive(Default)]
struct Namespace {
    exchange: Exchange,
    now: f64,
    stakes: BTreeMap<&'static str, Stake>,
    /// By node: the GPUs of terminating pods, and those with the free ones. Any other is full.
    leaving: BTreeMap<&'static str, u32>,
    vacant: BTreeMap<&'static str, u32>,
}

fn pod(name: &str, node: &str, gpus: u32) -> Arc<Pod> {
    let gpus = vec![("a".into(), gpus)];
    Arc::new(Pod { name: name.into(), node: node.into(), gpus, ..Pod::default() })
}

fn waiting(gpus: &[u32]) -> Stake {
    Stake { waiting: gpus.iter().map(|gpus| pod("new", "", *gpus)).collect(), ..Stake::default() }
}

fn spare(count: u32, pods: &[Arc<Pod>]) -> Stake {
    Stake { spare: count, removable: pods.into(), ..Stake::default() }
}

fn idle(seconds: f64, pods: &[Arc<Pod>]) -> Stake {
    Stake { idle: Some((seconds, pods.into())), cold_start: 120.0, ..Stake::default() }
}

impl Namespace {
    fn of<const N: usize>(stakes: [(&'static str, Stake); N]) -> Self {
        Self { stakes: stakes.into(), ..Self::default() }
    }

    /// Gives the pods that are to go. With `are_given`, they do.
    fn round(&mut self, are_given: bool) -> Vec<String> {
        self.now += 1.0;
        for (name, stake) in &self.stakes {
            self.exchange.post(self.now, name, stake.clone());
        }
        let site = |name: &str| Site {
            node: Some(Node { gpus: 4, ..Node::default() }.into()),
            gpus_leaving: *self.leaving.get(name).unwrap_or(&0),
            gpus_in_use: 4 - self.vacant.get(name).unwrap_or(&0),
        };
        let mut pods = Vec::new();
        for name in self.stakes.keys() {
            let gift = self.exchange.trade(self.now, name, site).gift;
            pods.extend(gift.iter().flat_map(|gift| gift.pods.clone()));
            if are_given && gift.is_some() {
                self.exchange.post(self.now, name, Stake { has_given: gift, ..Stake::default() });
            }
        }
        pods
    }
}

#[test]
fn spare_replicas_go_first_and_then_the_longest_idle_and_no_more_than_it_takes() {
    for (wanted, expected) in [(1, &["s1"][..]), (2, &["l", "s1"]), (9, &["b", "l", "s1"])] {
        let mut namespace = Namespace::of([
            ("brief", idle(10.0, &[pod("b", "n1", 1)])),
            ("long", idle(99.0, &[pod("l", "n2", 1)])),
            ("spare", spare(1, &[pod("s1", "n3", 1), pod("s2", "n3", 1)])),
            ("waits", waiting(&vec![1; wanted])),
        ]);
        assert_eq!(namespace.round(false), expected);
    }
}

#[test]
fn of_two_that_fell_idle_together_and_step_in_turn_one_is_told_to_give_at_each_of_its_steps() {
    let mut exchange = Exchange::default();
    let node = Some(Arc::new(Node { gpus: 2, ..Node::default() }));
    let site = |_: &str| Site { node: node.clone(), gpus_in_use: 2, gpus_leaving: 0 };
    let mut told = Vec::new();
    for (step, name) in ["a", "b"].repeat(10).into_iter().enumerate() {
        let now = 10.0 + step as f64 / 2.0;
        exchange.post(now, "waits", waiting(&[1]));
        told.extend(exchange.trade(now, name, site).gift.map(|_| name));
        exchange.post(now, name, idle(now, &[pod(name, "n", 1)]));
    }
    assert_eq!(told, ["a"; 9]);
}

#[test]
fn a_large_pod_takes_only_gpus_of_its_kind_that_make_room_on_one_node() {
    let of_slices = Arc::new(Pod { gpu_kind: Digest::of("mig"), ..Pod::clone(&pod("m", "n1", 4)) });
    let mut namespace = Namespace::of([
        ("a", spare(2, &[pod("a1", "n1", 1), pod("a2", "n2", 1)])),
        ("b", idle(10.0, &[pod("b", "n2", 1)])),
        ("m", idle(99.0, &[of_slices])),
        ("waits", waiting(&[3])),
    ]);
    assert!(namespace.round(false).is_empty());
    namespace.vacant.insert("n2", 1);
    assert_eq!(namespace.round(false), ["a2", "b"]);
}

#[test]
fn nobody_gives_twice_for_a_pod_whose_gpu_is_on_its_way() {
    let mut namespace = Namespace::of([
        ("a", idle(99.0, &[pod("a", "n1", 2)])),
        ("b", idle(10.0, &[pod("b", "n2", 1)])),
        ("waits", waiting(&[1, 1])),
    ]);
    assert_eq!(namespace.round(true), ["a"]);
    namespace.stakes.remove("a");
    namespace.vacant.insert("n1", 2);
    assert!(namespace.round(false).is_empty());
    // Another namespace's pod has taken one.
    namespace.vacant.insert("n1", 1);
    assert_eq!(namespace.round(false), ["b"]);
}

#[test]
fn a_pod_waits_out_a_pre_stop_but_not_a_pod_that_is_stuck() {
    let mut namespace =
        Namespace::of([("a", idle(99.0, &[pod("a", "n", 1)])), ("b", waiting(&[1]))]);
    (namespace.vacant, namespace.leaving) = ([("n", 1)].into(), [("n", 1)].into());
    assert!((0..130).all(|_| namespace.round(false).is_empty()));
    assert!((0..30).any(|_| namespace.round(false) == ["a"]));
}

#[test]
fn nobody_gives_on_a_node_whose_free_gpus_the_scheduler_refuses() {
    let mut namespace =
        Namespace::of([("a", idle(99.0, &[pod("a", "n", 1)])), ("b", waiting(&[1]))]);
    namespace.vacant.insert("n", 1);
    assert!((0..300).all(|_| namespace.round(false).is_empty()));
}

#[test]
fn a_stuck_pod_does_not_make_refused_gpus_count() {
    let mut namespace = Namespace::of([
        ("a", idle(99.0, &[pod("a", "stuck", 1)])),
        ("b", idle(10.0, &[pod("b", "other", 1)])),
        ("waits", waiting(&[1])),
    ]);
    (namespace.vacant, namespace.leaving) = ([("stuck", 3)].into(), [("stuck", 1)].into());
    assert!((0..160).any(|_| namespace.round(false) == ["b"]));
}

#[test]
fn a_gpu_goes_back_only_after_a_pause_as_long_as_a_start() {
    let mut namespace =
        Namespace::of([("a", idle(10.0, &[pod("a", "n", 1)])), ("b", waiting(&[1]))]);
    assert_eq!(namespace.round(true), ["a"]);
    for (seconds, expected) in [(100.0, &[][..]), (120.0, &["b"])] {
        namespace.stakes = [("a", waiting(&[1])), ("b", idle(seconds, &[pod("b", "n", 1)]))].into();
        assert_eq!(namespace.round(false), expected);
    }
}
