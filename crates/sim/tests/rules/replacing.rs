//! Pods whose nodes are going.

use gpuscale_api::autoscaler::{Condition, Phase};
use gpuscale_fleet::Fate;
use gpuscale_sim::engine::Size;
use gpuscale_sim::front::{Front, Routing};
use gpuscale_sim::kubernetes::nodes::End;
use gpuscale_sim::kubernetes::{Kind, Workload};
use gpuscale_sim::scaler::{Leader, Signal};
use gpuscale_sim::{Outage, SECOND};

use super::ranking::set_fate;
use super::site::{NODE_START, POD_START, Site};
use super::*;

#[test]
fn a_lone_replica_on_a_cordoned_node_goes_only_once_another_serves() {
    let mut site = Site::new(Kind::Deployment, 1, 1);
    site.cordon("node-1");
    site.run(NODE_START);
    assert_eq!((site.status().plan.unwrap().phase, &site.status().draining), (Phase::Surge, &None));
    site.run(200);
    assert_eq!((site.nodes(), site.scalings()), (vec!["node-2"], vec![2, 1]));
    site.assert_unharmed(1);
    let reasons = Vec::from_iter(site.status().history.iter().map(|it| it.reason.as_str()));
    assert!(reasons[0].starts_with("up to 2 for a while") && reasons[1].starts_with("back to 1"));
}

#[test]
fn a_new_leader_in_any_phase_carries_it_on_and_adds_no_second_surge() {
    for phase in [Phase::Surge, Phase::Close, Phase::Empty, Phase::Done] {
        let mut site = Site::new(Kind::Deployment, 2, 1);
        // With a queue, the policy keeps whatever replicas it is shown.
        site.rate = 2.0;
        site.edit_spec(|spec| (spec.max_surge, spec.concurrency) = (Some(5), Some(8)));
        site.run(60);
        site.cordon("node-1");
        site.run_until(phase);
        site.run(u32::from(phase == Phase::Surge) * 30);
        site.leader.hand_over();
        site.run(600);
        assert_eq!((site.nodes(), site.scalings()), (vec!["node-2", "node-3"], vec![3, 2]));
        site.assert_unharmed(2);
    }
}

#[test]
fn the_surge_is_a_quarter_over_max_replicas_or_as_stated_and_the_rest_follow_in_turn() {
    for (stated, scalings) in
        [(None, &[10, 8, 10, 8][..]), (Some(3), &[11, 8, 9, 8]), (Some(0), &[])]
    {
        let mut site = Site::new(Kind::Deployment, 8, 4);
        site.edit_spec(|spec| spec.max_surge = stated);
        site.cordon("node-1");
        site.run(900);
        assert_eq!(site.scalings(), scalings);
        assert_eq!(site.nodes().contains(&"node-1"), scalings.is_empty());
        let is_told = site.replicas_available().message.contains("maxSurge is 0");
        assert_eq!(is_told, scalings.is_empty());
        site.assert_unharmed(8);
    }
}

#[test]
fn a_replacement_that_finds_no_gpu_is_given_up_and_a_condition_says_so() {
    let mut site = Site::new(Kind::Deployment, 1, 1);
    site.world.outages.set(Outage::Gpus, true);
    site.cordon("node-1");
    site.run(2000);
    assert_eq!((site.nodes(), site.scalings()), (vec!["node-1"], vec![2, 1]));
    site.assert_unharmed(1);
    let Condition { reason, message, .. } = site.replicas_available();
    assert!(*reason == ConditionReason::NotReplaced && message.contains("no node"), "{message}");

    site.world.outages.set(Outage::Gpus, false);
    site.run(900);
    assert_eq!(
        (site.nodes(), &site.replicas_available().reason),
        (vec!["node-2"], &ConditionReason::Present)
    );
}

#[test]
fn a_warning_that_is_withdrawn_takes_the_starting_pod_away_again() {
    for after in [20, NODE_START + 30] {
        let mut site = Site::new(Kind::Deployment, 1, 1);
        site.cordon("node-1");
        site.run(after);
        site.edit_nodes(|nodes| nodes.set_fate("node-1", Fate::Staying));
        site.run(20);
        assert_eq!((site.nodes(), site.scalings()), (vec!["node-1"], vec![2, 1]));
        site.assert_unharmed(1);
    }
}

#[test]
fn an_eviction_in_the_surge_leaves_the_replacement_and_not_a_younger_pod() {
    let mut site = Site::new(Kind::Deployment, 1, 1);
    site.cordon("node-1");
    site.run(NODE_START + 40);
    site.edit_nodes(|nodes| nodes.end("node-1", End::Drained));
    site.run(10);
    assert_eq!((site.nodes(), site.scalings()), (vec!["node-2"], vec![2, 1]));
}

#[test]
fn where_it_cannot_choose_the_pod_the_surge_stays_until_the_eviction_is_over() {
    for kind in [Kind::StatefulSet, Kind::Deployment] {
        let mut site = Site::new(kind, 1, 2);
        site.leader.options.deletion_cost = false;
        site.leader.hand_over();
        site.cordon("node-1");
        site.run(400);
        assert_eq!(site.nodes(), ["node-1", "node-2"]);
        site.rate = 0.0;
        site.run(20);
        site.edit_nodes(|nodes| nodes.end("node-1", End::Drained));
        site.rate = 0.2;
        site.run(200);
        assert_eq!((site.nodes(), site.scalings()), (vec!["node-2"], vec![2, 1]));
        site.assert_unharmed(1);
    }
}

#[test]
fn load_that_rises_in_a_surge_is_answered_on_top_of_it() {
    let mut site = Site::new(Kind::Deployment, 2, 1);
    site.edit_spec(|spec| spec.max_replicas = 4);
    site.rate = 0.1;
    site.run(400);
    site.cordon("node-1");
    site.run(30);
    site.rate = 2.5;
    site.run(900);
    let scalings = site.scalings();
    assert_eq!((scalings.iter().max(), scalings.last()), (Some(&5), Some(&4)), "{scalings:?}");
    assert!(!site.nodes().contains(&"node-1"));
}

/// As a cluster-autoscaler might that finds whichever node the pod is on unneeded.
#[test]
fn an_early_warning_moves_a_pod_after_five_minutes_and_not_again_for_half_an_hour() {
    let mut stage = Stage::behind_gateway(target(4.0), &[0.0]);
    let mut moves = Vec::new();
    for second in 0..3000 {
        for name in
            stage.workload().pods.iter().map(|it| it.object.name.clone()).collect::<Vec<_>>()
        {
            stage.edit_pod(&name, |pod| pod.node.clone_from(&name));
            set_fate(&mut stage, &name, Fate::Unneeded);
        }
        let pods = stage.workload().pods.len() as u32;
        match stage.run(1) {
            2 if pods == 1 => {
                let name = format!("new{second}");
                stage.create_pod(&name);
                stage.make_ready(&name, Engine::running(0.0));
                moves.push(second / 60);
            }
            1 if pods == 2 => {
                let old = stage.marked().concat();
                stage.delete_pod(&old);
            }
            _ => {}
        }
    }
    assert_eq!(moves, [5, 35]);
}

#[test]
fn a_pod_that_lands_on_the_cordoned_node_all_the_same_is_not_moved_again() {
    let mut stage = Stage::behind_gateway(target(4.0), &[0.0]);
    set_fate(&mut stage, "x", Fate::Going);
    assert_eq!(stage.run(3), 2);
    stage.create_pod("new");
    let placed = stage.wall();
    stage.edit_pod("new", |pod| pod.placed = placed);
    stage.make_ready("new", Engine::running(0.0));
    assert_eq!((stage.run(10), stage.marked()), (1, vec!["p0"]));
    stage.delete_pod("p0");
    stage.run(3000);
    assert_eq!(stage.asked_for(), [2, 1]);
}

#[test]
fn whatever_hinders_a_surge_or_its_end_it_is_added_only_once() {
    let troubles: [fn(&mut Site, bool); 4] = [
        |site, holds| site.world.outages.set(Outage::GatewayPage(0), holds),
        |site, holds| site.world.outages.set(Outage::StatusWrites, holds),
        |site, holds| site.world.outages.set(Outage::CostWrites, holds),
        |site, holds| site.leader.scale_failure = holds.then_some("timeout"),
    ];
    for (trouble, seconds) in troubles.into_iter().zip([2500, 2500, 2500, 12]) {
        let mut site = Site::new(Kind::Deployment, 2, 1);
        site.edit_spec(|spec| spec.max_replicas = 10);
        site.rate = 0.1;
        site.cordon("node-1");
        for _ in 0..3 {
            site.run(10);
            trouble(&mut site, true);
            site.run(seconds);
            trouble(&mut site, false);
        }
        site.run(900);
        assert_eq!((site.nodes(), site.scalings()), (vec!["node-2", "node-3"], vec![3, 2]));
    }
}

#[test]
fn a_pod_that_it_cannot_choose_and_nobody_evicts_is_given_up_for_good() {
    let mut site = Site::new(Kind::StatefulSet, 1, 1);
    site.cordon("node-1");
    site.run(NODE_START + POD_START + 590);
    assert_eq!(site.scalings(), [2]);
    site.run(7200);
    assert_eq!(site.scalings(), [2, 1]);
    assert!(site.replicas_available().message.contains("nobody has evicted"));
}

#[test]
fn a_stateful_sets_added_pod_stays_for_as_long_as_the_evicted_one_finds_no_gpu() {
    let mut site = Site::new(Kind::StatefulSet, 1, 1);
    site.cordon("node-1");
    site.run(400);
    site.world.outages.set(Outage::Gpus, true);
    site.edit_nodes(|nodes| nodes.end("node-1", End::Drained));
    site.run(3000);
    assert_eq!((site.scalings(), site.fewest_ready), (vec![2], 1));
}

#[test]
fn an_old_pod_that_flaps_or_restarts_keeps_its_replacement() {
    let troubles: [fn(&mut Workload, u64); 2] = [
        |workload, now| workload.pods[0].fail_probe(now, now + 5 * SECOND),
        |workload, now| workload.crash(now, now + SECOND, |pod| pod.is_ready()),
    ];
    for trouble in troubles {
        let mut site = Site::new(Kind::Deployment, 1, 1);
        site.cordon("node-1");
        site.run(NODE_START + 40);
        trouble(&mut site.world.kubernetes.workload, site.world.now);
        site.run(100);
        assert_eq!((site.nodes(), site.scalings()), (vec!["node-2"], vec![2, 1]));
    }
}

#[test]
fn another_pod_that_crashes_does_not_stall_it() {
    let mut site = Site::new(Kind::Deployment, 3, 1);
    let now = site.world.now;
    site.world.kubernetes.workload.crash(now, u64::MAX, |pod| pod.object.node == "node-3");
    site.run(100);
    site.cordon("node-1");
    site.run(NODE_START + 2 * POD_START + 60);
    assert!(!site.nodes().contains(&"node-1"), "{:?}", site.nodes());
}

#[test]
fn a_second_cordon_does_not_wait_for_the_first_ones_drain() {
    let mut site = Site::new(Kind::Deployment, 2, 1);
    site.edit_spec(|spec| spec.max_surge = Some(2));
    site.rate = 0.0;
    site.cordon("node-1");
    site.run(NODE_START);
    (0..4).for_each(|_| site.world.send(site.world.now, Size::lasting(500.0)));
    site.run_until(Phase::Empty);
    site.cordon("node-2");
    site.run(3);
    assert_eq!(site.scalings(), [3, 4]);
    site.run(600);
    assert_eq!(site.nodes(), ["node-3", "node-4"]);
    site.assert_unharmed(2);
}

#[test]
fn with_no_gateway_and_no_pre_stop_a_replaced_pod_is_waited_for() {
    let mut stage = Stage::new(target(4.0), &[2.0]);
    stage.edit_pod("p0", |pod| pod.has_pre_stop = false);
    stage.engine("p0").completes = 2.0;
    set_fate(&mut stage, "x", Fate::Going);
    assert_eq!(stage.run(3), 2);
    stage.create_pod("new");
    stage.edit_pod("new", |pod| pod.node = "y".into());
    stage.make_ready("new", Engine::running(0.0));
    assert_eq!(stage.run(500), 2);
    stage.engine("p0").running = 0.0;
    assert_eq!((stage.run(2), stage.marked()), (1, vec!["p0"]));
}

#[test]
fn a_max_replicas_that_is_lowered_in_a_surge_holds_at_once() {
    let mut site = Site::new(Kind::Deployment, 8, 1);
    site.cordon("node-1");
    site.run(20);
    site.edit_spec(|spec| (spec.min_replicas, spec.max_replicas) = (1, 2));
    site.rate = 0.2;
    site.run(60);
    assert!(site.world.kubernetes.workload.replicas <= 3, "{:?}", site.scalings());
}

#[test]
fn a_rollout_that_begins_in_a_surge_keeps_the_added_replica_until_it_is_over() {
    let mut site = Site::new(Kind::Deployment, 3, 4);
    site.world.front = Front::new(Routing::LeastRequests, 0, 1);
    site.leader = Leader::new(Some(Signal::Requests));
    site.cordon("node-1");
    site.run(20);
    site.world.kubernetes.workload.template.revision = 2;
    site.run(NODE_START);
    assert_eq!(
        (site.scalings(), &site.replicas_available().reason),
        (vec![4], &ConditionReason::NotReplaced)
    );
    site.run(900);
    assert_eq!((site.scalings(), site.fewest_ready), (vec![4, 3], 3));
}

#[test]
fn a_move_for_an_early_warning_waits_for_no_new_node_and_is_tried_anew_when_the_node_goes() {
    let mut stage = Stage::behind_gateway(target(4.0), &[0.0]);
    set_fate(&mut stage, "x", Fate::Unneeded);
    assert_eq!(stage.run(305), 2);
    stage.create_pod("new");
    stage.edit_pod("new", |pod| (pod.node, pod.lacks_gpus) = (String::new(), true));
    assert_eq!(stage.run(15), 1);
    stage.delete_pod("new");
    assert_eq!(stage.run(1500), 1);
    set_fate(&mut stage, "x", Fate::Going);
    assert_eq!(stage.run(3), 2);
}

#[test]
fn an_early_warning_that_the_replacement_itself_takes_away_does_not_undo_the_move() {
    let mut stage = Stage::behind_gateway(target(4.0), &[0.0]);
    set_fate(&mut stage, "x", Fate::Unneeded);
    assert_eq!(stage.run(305), 2);
    stage.create_pod("new");
    stage.edit_pod("new", |pod| pod.node = "y".into());
    set_fate(&mut stage, "x", Fate::Staying);
    assert_eq!(stage.run(100), 2);
    stage.make_ready("new", Engine::running(0.0));
    assert_eq!((stage.run(10), stage.marked()), (1, vec!["p0"]));
}

#[test]
fn a_node_that_is_deleted_before_its_pod_does_not_take_the_replacement_along() {
    let mut stage = Stage::behind_gateway(target(4.0), &[0.0]);
    set_fate(&mut stage, "x", Fate::Going);
    assert_eq!(stage.run(3), 2);
    stage.create_pod("new");
    stage.edit_pod("new", |pod| pod.node = "y".into());
    stage.cluster().nodes.set("x", None);
    assert_eq!(stage.run(60), 2);
}

#[test]
fn a_stateful_set_whose_pod_is_evicted_early_keeps_the_one_that_is_nearly_ready() {
    let mut site = Site::new(Kind::StatefulSet, 1, 1);
    site.cordon("node-1");
    site.run(NODE_START + 50);
    site.edit_nodes(|nodes| nodes.end("node-1", End::Drained));
    site.run(40);
    assert!(site.world.kubernetes.pods().any(|pod| pod.is_ready()));
    site.run(600);
    assert_eq!((site.scalings(), site.status().plan), (vec![2, 1], None));
}

#[test]
fn a_surge_that_cannot_end_holds_no_more_than_it_has_added() {
    let mut stage = Stage::new(target(4.0), &[]);
    stage.workload().kind = Kind::StatefulSet;
    stage.spec().scale_target_ref.kind = "StatefulSet".into();
    stage.spec().min_replicas = 4;
    stage.set_replicas(4);
    for number in 0..5 {
        let name = format!("llm-{number}");
        stage.create_pod(&name);
        stage.edit_pod(&name, |pod| pod.node.clone_from(&name));
        stage.make_ready(&name, Engine::running(0.0));
        if number == 3 {
            set_fate(&mut stage, "llm-0", Fate::Going);
            assert_eq!(stage.run(3), 5);
        }
    }
    stage.delete_pod("llm-0");
    stage.create_pod("llm-0");
    stage.edit_pod("llm-0", |pod| pod.lacks_gpus = true);
    assert_eq!(stage.run(900), 5);
    stage.spec().min_replicas = 2;
    assert_eq!(stage.run(900), 3);
}
