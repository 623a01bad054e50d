//! Values over several pods.

use gpuscale_core::cluster::GroupKind::{Deployment, Job, Service};
use gpuscale_core::cluster::{Autoscaler, GroupScale, Question, Sizing, sight};
use gpuscale_fleet::Sight;

use super::*;

const SUM: &str = "DCGM_FI_DEV_GPU_UTIL_sum";

/// One pod to a node. `None` is a node with no source.
fn fleet(values: &[Option<u32>]) -> World {
    let mut world = World::new();
    for (n, value) in values.iter().enumerate() {
        let name = format!("a-{n}");
        world.pod(&name, &name);
        value.iter().for_each(|value| world.read(&name, &line(UTIL, "g", &name, value)));
    }
    world
}

#[test]
fn an_unread_pod_counts_at_the_mean_of_the_others() {
    let world = fleet(&[Some(90), Some(30), None]);
    assert_eq!(
        (world.of(Deployment, "a", SUM), world.of(Service, "a", UTIL)),
        (Ok(180.0), Ok(60.0))
    );
    assert_eq!(
        world.ask(Subject::Pods(Which::Matching("app=a".parse().unwrap())), UTIL, ""),
        Ok(vec![90.0, 30.0])
    );
}

#[test]
fn a_gpu_that_pods_share_counts_once() {
    for (values, total) in [([90, 90, 90], 90.0), ([50, 30, 10], 90.0)] {
        let mut world = World::new();
        let names = ["a-0", "a-1", "a-2"];
        names.iter().for_each(|name| world.pod(name, "x"));
        let lines = names.iter().zip(values).map(|(name, value)| line(UTIL, "g", name, value));
        world.read("x", &String::from_iter(lines));
        assert_eq!(world.of(Deployment, "a", SUM), Ok(total));
        assert_eq!(world.of_pod("a-0", UTIL), Ok(values[0].into()));
    }
}

#[test]
fn true_shares_add_up_beside_another_workloads() {
    let mut world = World::new();
    let shares = [("a-0", 10), ("a-1", 20), ("b-0", 60), ("", 90)];
    shares[..3].iter().for_each(|(name, _)| world.pod(name, "x"));
    world.read("x", &shares.map(|(name, value)| line(UTIL, "g", name, value)).concat());
    assert_eq!(world.of(Deployment, "a", SUM), Ok(30.0));
}

#[test]
fn a_total_with_an_unread_pod_can_grow_a_workload_but_not_shrink_it() {
    let mut world = fleet(&[Some(30), Some(30), None]);
    let mut total_at_target = |each: f64| {
        let target = reference("Deployment", "a");
        let about = Some(target.clone());
        let question = Question {
            metric: SUM.into(),
            selector: Default::default(),
            about,
            sizing: Some(Sizing::AverageValue(each)),
        };
        let hpa = Autoscaler::hpa(target, vec![question]);
        world.cluster.set_autoscaler("n", "hpa", Some(hpa));
        world.of(Deployment, "a", SUM)
    };
    assert_eq!((total_at_target(10.0), total_at_target(30.0)), (Ok(90.0), Ok(90.0)));
    assert_absent(total_at_target(60.0), "shrink");
}

#[test]
fn an_hpa_that_has_had_no_value_does_not_shrink_on_a_first_one_that_is_low_by_chance() {
    let mut world = World::new();
    let pods = ["a-0", "a-1", "a-2"];
    pods.iter().for_each(|name| world.pod(name, "x"));
    let page = |value: u32| String::from_iter(pods.map(|name| line(UTIL, name, name, value)));
    let total = |world: &mut World, lacks_values: bool| {
        let target = reference("Deployment", "a");
        let about = Some(target.clone());
        let question = Question {
            metric: SUM.into(),
            selector: Default::default(),
            about,
            sizing: Some(Sizing::AverageValue(60.0)),
        };
        let hpa = Autoscaler { lacks_values, ..Autoscaler::hpa(target, vec![question]) };
        world.cluster.set_autoscaler("n", "hpa", Some(hpa));
        world.of(Deployment, "a", SUM)
    };
    world.run(180, "x", &page(10));
    assert_absent(total(&mut world, true), "it has not settled");
    world.run(15, "x", &page(40));
    assert_eq!(total(&mut world, true), Ok(120.0));
    world.run(60, "x", &page(60));
    world.run(20, "x", &page(30));
    assert_eq!(total(&mut world, false), Ok(90.0));
    assert_absent(total(&mut world, true), "it has not settled");
    world.run(40, "x", &page(30));
    assert_eq!(total(&mut world, true), Ok(90.0));

    world.run(360, "x", "up 1\n");
    world.run(1, "x", &page(30));
    assert_absent(total(&mut world, true), "it has not settled");
    world.run(240, "x", &page(30));
    assert_eq!(total(&mut world, true), Ok(90.0));
}

#[test]
fn only_a_stateful_set_counts_its_terminating_pods() {
    let leaving = Pod { terminating: true, ..Pod::default() };
    let seen = [&Pod::default(), &leaving];
    assert_eq!(sight(&reference("StatefulSet", "a"), 2, 2, &seen), Sight::Whole);
    assert_eq!(sight(&reference("Deployment", "a"), 2, 2, &seen), Sight::Partial);
}

#[test]
fn an_hpa_can_shrink_on_the_total_of_another_workload() {
    let mut world = fleet(&[Some(90), Some(90), None]);
    (0..20).for_each(|number| world.pod(&format!("front-{number}"), "x"));
    let scale = GroupScale { wanted: 20, existing: 20, ..GroupScale::default() };
    let front =
        Group { selector: "app=front".parse().ok(), scale: Some(scale.into()), ..Group::default() };
    world.cluster.set_group(Deployment, "n", "front", Some(front));
    let about = Some(reference("Deployment", "a"));
    let question = Question {
        metric: SUM.into(),
        selector: Default::default(),
        about,
        sizing: Some(Sizing::AverageValue(30.0)),
    };
    let target = reference("Deployment", "front");
    let hpa = Autoscaler::hpa(target, vec![question]);
    world.cluster.set_autoscaler("n", "hpa", Some(hpa));
    assert_eq!(world.of(Deployment, "a", SUM), Ok(270.0));
}

#[test]
fn half_of_the_pods_are_too_few_for_a_total() {
    assert_absent(fleet(&[Some(90), None]).of(Deployment, "a", SUM), "only 1 of 2 serving pods");
}

#[test]
fn the_divisor_is_the_count_that_the_hpa_multiplies_by() {
    let mut world = fleet(&[Some(60); 4]);
    let overload = |pod: &mut Pod| (pod.ready, pod.ready_changed) = (false, Some(START + 1000));
    world.edit("a-0", overload);
    assert_eq!(
        (world.of(Deployment, "a", SUM), world.of(Deployment, "a", UTIL)),
        (Ok(240.0), Ok(80.0))
    );
    world.edit("a-1", |pod| pod.terminating = true);
    assert_eq!(
        (world.of(Deployment, "a", SUM), world.of(Deployment, "a", UTIL)),
        (Ok(180.0), Ok(60.0))
    );
    ["a-1", "a-2", "a-3"].iter().for_each(|name| world.edit(name, overload));
    assert_eq!(world.of(Deployment, "a", SUM), Ok(180.0));
    assert_absent(world.of(Deployment, "a", UTIL), "no pod is Ready");
}

#[test]
fn only_pods_that_hold_a_gpu_count() {
    let mut world = fleet(&[Some(60), Some(20)]);
    for name in ["web-1", "web-2"] {
        world.pod(name, "a-0");
        world.edit(name, |pod| pod.gpus.clear());
    }
    assert_eq!(world.ask(Subject::Namespace, UTIL, ""), Ok(vec![40.0]));
    assert_absent(world.of(Deployment, "web", UTIL), "holds no GPU");
    assert_absent(world.of(Job, "a", UTIL), "no Job named \"a\"");
    assert_eq!(
        world.ask(Subject::Groups(Deployment, Which::Matching(Default::default())), SUM, ""),
        Ok(vec![80.0])
    );
}

#[test]
fn the_exporters_service_stands_for_the_workload_that_is_meant() {
    let mut world = fleet(&[Some(60)]);
    assert_eq!(world.of(Service, "nvidia-dcgm-exporter", UTIL), Ok(60.0));

    world.pod("b-0", "y");
    world.read("y", &line(UTIL, "g", "b-0", 20));
    assert_absent(world.of(Service, "dcgm-exporter", UTIL), "2 workloads");

    let hpa = |kind: &str, name: &str| {
        let about = Some(reference("Service", "dcgm-exporter"));
        let metrics = vec![Question {
            metric: UTIL.into(),
            selector: Default::default(),
            about,
            sizing: None,
        }];
        Some(Autoscaler::hpa(reference(kind, name), metrics))
    };
    world.cluster.set_autoscaler("n", "one", hpa("Deployment", "b"));
    assert_eq!(world.of(Service, "dcgm-exporter", UTIL), Ok(20.0));

    world.edit("b-0", |pod| pod.controller = Some(reference("Rollout", "b")));
    world.cluster.set_autoscaler("n", "one", hpa("Rollout", "b"));
    assert_eq!(world.of(Service, "dcgm-exporter", UTIL), Ok(20.0));

    world.cluster.set_autoscaler("n", "two", hpa("Deployment", "a"));
    assert_absent(world.of(Service, "dcgm-exporter", UTIL), "use a Pods metric");
}

#[test]
fn a_pod_under_an_unknown_resource_name_still_counts_when_its_source_is_gone() {
    let mut world = fleet(&[Some(80), Some(80), None]);
    for name in ["a-0", "a-1", "a-2"] {
        world.edit(name, |pod| {
            (pod.gpus, pod.controller) = (Vec::new(), Some(reference("ReplicaSet", "a-0")))
        });
    }
    assert_eq!(world.of(Deployment, "a", SUM), Ok(240.0));
}

#[test]
fn among_many_workloads_a_selector_finds_the_pods_that_have_its_labels_now() {
    let mut world = World::new();
    for app in "abcdefgh".chars() {
        (0..2).for_each(|number| world.pod(&format!("{app}-{number}"), "x"));
    }
    let relabel =
        |pod: &mut Pod| pod.labels = std::sync::Arc::new([("app".into(), "c".into())].into());
    world.edit("a-0", relabel);
    world.edit("a-1", relabel);
    world.cluster.set_pod("n", "c-0", None);
    let names = |text: &str| {
        let pods = world.cluster.namespace("n").matching(&text.parse().unwrap());
        Vec::from_iter(pods.iter().map(|pod| pod.name.as_str())).join(" ")
    };
    assert_eq!([names("app=a"), names("app=c"), names("app=b,other")], ["", "a-0 a-1 c-1", ""]);
}

/// Ten pods that have served for an hour, under an HPA with a target of 60.
fn ten_under_an_hpa(wanted: u32) -> World {
    let mut world = World::new();
    for name in (0..10).map(|number| format!("a-{number}")) {
        world.pod(&name, "x");
        world.edit(&name, |pod| pod.ready_changed = Some(START - 3_600_000));
    }
    let scale = Some(GroupScale { wanted, existing: 10, ..GroupScale::default() }.into());
    let group = Group { selector: "app=a".parse().ok(), scale, ..Group::default() };
    world.cluster.set_group(Deployment, "n", "a", Some(group));
    let target = reference("Deployment", "a");
    let question = Question {
        metric: SUM.into(),
        about: Some(target.clone()),
        sizing: Some(Sizing::AverageValue(60.0)),
        ..Question::default()
    };
    world.cluster.set_autoscaler("n", "hpa", Some(Autoscaler::hpa(target, vec![question])));
    world
}

fn page_of(values: [u32; 10]) -> String {
    let lines = values.iter().enumerate().map(|(n, it)| (format!("a-{n}"), it));
    lines.map(|(name, value)| line(UTIL, &name, &name, value)).collect()
}

#[test]
fn a_total_within_an_hpas_tolerance_of_the_pods_that_exist_would_take_back_those_that_do_not() {
    let mut world = ten_under_an_hpa(11);
    world.run(20, "x", &page_of([64; 10]));
    assert_absent(world.of(Deployment, "a", SUM), "shrink");
}

#[test]
fn full_gpus_beside_a_new_one_with_room_are_a_backlog() {
    let total_with_a_new_one_at = |value: u32| {
        let mut world = ten_under_an_hpa(10);
        world.edit("a-0", |pod| pod.ready_changed = Some(START));
        let mut values = [100; 10];
        values[0] = value;
        world.run(20, "x", &page_of(values));
        world.of(Deployment, "a", SUM)
    };
    assert_absent(total_with_a_new_one_at(50), "for a backlog");
    assert_eq!(total_with_a_new_one_at(100), Ok(1000.0));
}

#[test]
fn an_hpa_that_has_had_no_value_does_not_wait_for_the_namespaces_other_pods() {
    let mut world = ten_under_an_hpa(10);
    let sizing = Some(Sizing::AverageValue(60.0));
    let question = Question { metric: SUM.into(), sizing, ..Question::default() };
    let hpa = Autoscaler::hpa(reference("Deployment", "a"), vec![question]);
    world.cluster.set_autoscaler("n", "hpa", Some(Autoscaler { lacks_values: true, ..hpa }));
    let page = page_of([10; 10]) + &line(UTIL, "job-0", "job-0", 10);
    world.pod("job-0", "x");
    world.run(200, "x", &page);
    assert!(world.ask(Subject::External, SUM, "").is_err());
    world.run(60, "x", &page);
    let now = world.now;
    world.edit("job-0", |pod| pod.ready_changed = Some(now));
    assert_eq!(world.ask(Subject::External, SUM, ""), Ok(vec![110.0]));
}
