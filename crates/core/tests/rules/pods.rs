//! Which pods have a value, and from which devices.

use gpuscale_core::catalog::AliasError;

use super::*;

#[test]
fn only_a_serving_pod_has_a_value() {
    let state = |change: fn(&mut Pod)| {
        let mut world = World::new();
        world.pod("a", "x");
        world.read("x", &line(UTIL, "g", "a", 50));
        world.edit("a", change);
        world.of_pod("a", UTIL)
    };
    assert_eq!(state(|pod| (pod.ready, pod.ready_changed) = (false, Some(START + 1000))), Ok(50.0));
    assert_absent(
        state(|pod| (pod.ready, pod.ready_changed) = (false, Some(START))),
        "not been Ready",
    );
    assert_absent(
        state(|pod| (pod.ready, pod.all_containers_running) = (false, false)),
        "not running",
    );
    assert_absent(state(|pod| pod.terminating = true), "terminating");
    assert_absent(state(|pod| pod.phase = Phase::Finished), "finished");
    assert_absent(state(|pod| pod.phase = Phase::Pending), "Pending");
}

#[test]
fn a_discovered_source_is_believed_only_about_its_own_node() {
    let mut world = World::new();
    world.pod("a", "x");
    world.read("y", &line(UTIL, "g", "a", 99));
    assert_absent(world.of_pod("a", UTIL), "no GPU exporter covers node x");
    world.read_from(
        &SourceId::Named { position: 0, address: "e".into() },
        &line(UTIL, "g", "a", 40),
    );
    assert_eq!(world.of_pod("a", UTIL), Ok(40.0));
}

#[test]
fn two_sources_of_one_device_count_once() {
    let mut world = World::new();
    world.pod("a", "x");
    world.read("x", &line(MEMORY, "g", "a", 100));
    world.read_from(
        &SourceId::Named { position: 0, address: "e".into() },
        &line(MEMORY, "g", "a", 90),
    );
    assert_eq!(world.of_pod("a", MEMORY), Ok(100.0));
}

#[test]
fn unnamed_gpus_go_to_the_one_workload_that_holds_them_all() {
    let mut world = World::new();
    let page = [(UTIL, "g", 80), (UTIL, "h", 40), (MEMORY, "g", 300), (MEMORY, "h", 100)];
    world.read("x", &page.map(|(field, gpu, value)| line(field, gpu, "", value)).concat());
    world.pod("a-1", "x");
    assert_absent(world.of_pod("a-1", UTIL), "names no pods");

    world.pod("a-2", "x");
    assert_eq!((world.of_pod("a-1", UTIL), world.of_pod("a-2", MEMORY)), (Ok(60.0), Ok(200.0)));

    world.edit("a-2", |pod| pod.ready = false);
    assert_absent(world.of_pod("a-1", UTIL), "a pod there that is not serving");

    world.cluster.set_pod("n", "a-2", None);
    world.pod("b-1", "x");
    assert_absent(world.of_pod("a-1", UTIL), "names no pods");

    world.edit("b-1", |pod| pod.phase = Phase::Finished);
    world.edit("a-1", |pod| pod.gpus[0].1 = 2);
    assert_eq!(world.of_pod("a-1", MEMORY), Ok(400.0));
}

#[test]
fn a_named_exporter_that_names_no_pods_is_placed_by_its_hostname() {
    let mut world = World::new();
    world.pod("a-1", "x");
    world.pod("a-2", "y");
    let id = SourceId::Named { position: 0, address: "e".into() };
    world.read_from(&id, "DCGM_FI_DEV_GPU_UTIL{UUID=\"g\",Hostname=\"x\"} 30");
    assert_eq!(world.of_pod("a-1", UTIL), Ok(30.0));
    assert_absent(world.of_pod("a-2", UTIL), "covers node y");
}

#[test]
fn the_metric_selector_narrows_to_a_container_or_by_pod_labels() {
    let mut world = World::new();
    world.pod("a", "x");
    world
        .read("x", &(line(UTIL, "g", "a", 80) + &line(UTIL, "h", "a", 20).replace("main", "side")));
    let ask = |selector: &str| world.ask(Subject::Pods(Which::Named("a")), UTIL, selector);
    assert_eq!(
        (ask("app=a"), ask("gpuscale.dev/container=side")),
        (Ok(vec![50.0]), Ok(vec![20.0]))
    );
    assert_absent(ask("gpuscale.dev/container=other"), "no container");
    assert_absent(ask("app=b"), "matches the selector app=b");
    assert_absent(ask("gpuscale.dev/widow=5s"), "unknown metric selector");
}

#[test]
fn a_misspelling_and_a_missing_field_have_different_reasons() {
    let mut world = World::new();
    world.pod("a", "x");
    world.read("x", &(line(UTIL, "g", "a", 80) + &line("DCGM_FI_DEV_FAN_SPEED", "g", "a", 7)));
    assert_absent(world.of_pod("a", "DCGM_FI_DEV_GPU_UTILL"), "did you mean DCGM_FI_DEV_GPU_UTIL?");
    assert_absent(world.of_pod("a", "gpu_utilisation_sum"), "did you mean gpu_utilization_sum?");
    assert_absent(world.of_pod("a", "banana"), "no metric named \"banana\"");
    assert_absent(
        world.of_pod("a", ENGINE),
        "the hardware lacks it, or it is switched off; gpu_utilization works",
    );
    assert_eq!(world.of_pod("a", "DCGM_FI_DEV_FAN_SPEED"), Ok(7.0));
    assert_eq!(
        (world.of_pod("a", "mine"), world.of_pod("a", "dcgm_gpu_utilization")),
        (Ok(80.0), Ok(80.0))
    );
}

#[test]
fn a_bad_alias_is_refused() {
    let error = |alias: &str| Names::new([alias]).unwrap_err();
    assert!(matches!(error("a"), AliasError::Form(_)));
    assert!(matches!(error("a/b=gpu_utilization"), AliasError::Form(_)));
    assert!(matches!(error("DCGM_FI_DEV_FB_USED=gpu_utilization"), AliasError::Taken(_)));
    assert!(error("a=gpu_utilisation").to_string().contains("did you mean gpu_utilization?"));
    assert!(Names::new(["a=gpu_utilization_sum"]).unwrap().resolve("a").unwrap().total);
}

#[test]
fn each_field_comes_from_the_agent_if_it_has_it_and_else_from_the_exporter() {
    let mut world = World::new();
    world.pod("a", "x");
    world.pod("b", "x");
    world.read_from(
        &SourceId::Agent { node: "x".into(), uid: "2".into() },
        &line(MEMORY, "g", "a", 100),
    );
    for named in ["a", ""] {
        world.read(
            "x",
            &(line(MEMORY, "g", named, 90)
                + &line(ENGINE, "g", named, 0.5)
                + &line(ENGINE, "h", "", 1)),
        );
        assert_eq!((world.of_pod("a", MEMORY), world.of_pod("a", ENGINE)), (Ok(100.0), Ok(0.5)));
    }
}

#[test]
fn a_known_share_beats_the_whole_devices_value() {
    let mut world = World::new();
    world.pod("a", "x");
    world.read("x", &line(UTIL, "g", "", 75));
    world.read_from(
        &SourceId::Named { position: 0, address: "e".into() },
        &line(UTIL, "g", "a", 20),
    );
    assert_eq!(world.of_pod("a", UTIL), Ok(20.0));
}
