//! What makes a large cluster cheap must not change its answers.

use gpuscale_core::parse::PageValues;
use proptest::prelude::*;

use super::*;

const ENERGY: &str = "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION";

#[test]
fn in_a_large_cluster_an_unusual_field_keeps_a_window_once_it_is_asked_for() {
    let mut world = World::new();
    (0..100).for_each(|node| world.store.add(exporter(&node.to_string())));
    world.pod("a", "x");
    let run = |world: &mut World, seconds, value| {
        world.run(seconds, "x", &(line(UTIL, "g", "a", value) + &line(MEMORY, "g", "a", value)))
    };
    run(&mut world, 10, 0);
    run(&mut world, 5, 90);
    assert_eq!((world.of_pod("a", UTIL), world.of_pod("a", MEMORY)), (Ok(30.0), Ok(90.0)));
    world.keep_windows_for("a", MEMORY);
    run(&mut world, 5, 90);
    run(&mut world, 10, 0);
    assert_eq!((world.of_pod("a", UTIL), world.of_pod("a", MEMORY)), (Ok(30.0), Ok(30.0)));
}

#[test]
fn an_answer_starts_no_window_and_a_window_is_started_only_for_the_pods_asked_about() {
    let mut world = World::new();
    (0..100).for_each(|node| world.store.add(exporter(&node.to_string())));
    ["a", "b"].into_iter().for_each(|pod| world.pod(pod, "x"));
    let page = |value| line(MEMORY, "g", "a", value) + &line(MEMORY, "h", "b", value);
    world.run(1, "x", &page(0));
    assert_eq!(world.of_pod("b", MEMORY), Ok(0.0));
    world.keep_windows_for("a", MEMORY);
    world.run(1, "x", &page(90));
    assert_eq!((world.of_pod("a", MEMORY), world.of_pod("b", MEMORY)), (Ok(45.0), Ok(90.0)));
}

#[test]
fn a_list_of_over_a_thousand_serving_pods_has_no_engines_read() {
    let mut world = World::new();
    (0..1000).for_each(|pod| world.pod(&format!("a-{pod}"), "x"));
    let listed = |world: &World, namespace, selector: &str| {
        world.view().engines_listed(namespace, &selector.parse().unwrap(), true).len()
    };
    assert_eq!(
        [None, Some("n"), Some("other")].map(|namespace| listed(&world, namespace, "")),
        [1000, 1000, 0]
    );
    world.pod("b", "x");
    assert_eq!(["", "app=b"].map(|selector| listed(&world, None, selector)), [0, 1]);
}

#[test]
fn a_list_sends_no_request_to_a_gateway_or_a_pod_with_no_sign_of_an_engine() {
    let mut world = World::new();
    for name in ["engine", "gateway", "redis"] {
        world.pod(name, "x");
        world.edit(name, |pod| {
            pod.gpus.clear();
            pod.scrape_target.ports = [("metrics".into(), 8000)].into();
            pod.scrape_target.names_engine = name != "redis";
        });
    }
    world.edit("redis", |pod| {
        pod.scrape_target.annotations.push(("prometheus.io/port".into(), "8000".into()));
    });
    let labels = [(gpuscale_api::gateway::LABEL.into(), "engine".into())];
    world.edit("gateway", |pod| pod.labels = std::sync::Arc::new(labels.into()));
    for namespace in [None, Some("n")] {
        assert!(world.view().engines_listed(namespace, &"".parse().unwrap(), false).is_empty());
        let listed = world.view().engines_listed(namespace, &"".parse().unwrap(), true);
        assert_eq!(Vec::from_iter(listed.iter().map(|it| &it.pod.name)), ["engine"]);
    }
}

#[test]
fn only_a_plain_page_is_read_by_its_values_alone() {
    let shape = |page: &str| {
        PageValues::of(page.as_bytes())
            .filter(|_| Page::read(page.as_bytes(), 1 << 20).unwrap().is_plain)
            .map(|it| it.shape)
    };
    let page = line(UTIL, "g", "a", 3);
    assert!(shape(&page).is_some() && shape(&page) == shape(&line(UTIL, "g", "a", "NaN")));
    for other in [line(UTIL, "g", "b", 3), format!("\n{page}")] {
        assert_ne!(shape(&page), shape(&other));
    }
    let with_comments =
        |count: usize| shape(&(page.clone() + &"#\n".repeat(count) + &line(UTIL, "h", "a", 2)));
    assert_ne!(with_comments(1), with_comments(2));
    for odd in [
        page.repeat(2),
        line(UTIL, "g", "a", 0.85),
        line(UTIL, "g", "a", "1 1790000000000"),
        line(UTIL, "g", "a", "1 # {a=\"b\"} 2"),
        page.clone() + "a{b} 1\n",
        page + "tgi_queue_size 1\n",
    ] {
        assert_eq!(shape(&odd), None, "{odd}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..Default::default() })]

    #[test]
    fn a_window_is_exact_across_gaps_and_a_clock_that_is_set_back(
        reads in prop::collection::vec((prop_oneof![8 => 0..9000_i64, 1 => -70_000..140_000_i64], 0..100_u8), 1..80),
        seconds in 1..=60_i64,
    ) {
        let (mut world, mut samples) = (World::new(), Vec::<(i64, f64)>::new());
        world.pod("a", "x");
        world.now += 86_400_000;
        for (step, value) in reads {
            world.now += step;
            world.read("x", &line(UTIL, "g", "a", value));
            samples.retain(|(time, _)| (world.now - 59_999..world.now).contains(time));
            samples.push((world.now, value.into()));
            let inside = Vec::from_iter(samples.iter().filter(|(time, _)| *time > world.now - seconds * 1000));
            let mean = inside.iter().map(|(_, value)| value).sum::<f64>() / inside.len() as f64;
            let answer = world.ask(Subject::Pods(Which::Named("a")), UTIL, &format!("gpuscale.dev/window={seconds}s"));
            prop_assert_eq!(answer, Ok(vec![(mean * 1000.0).round() / 1000.0]));
        }
    }

    #[test]
    fn the_index_of_labels_finds_the_pods_that_match(
        changes in prop::collection::vec((0..8_u8, prop::option::of(prop::collection::btree_map("[abc]", "[12]", 0..4))), 1..40),
        terms in prop::collection::vec("[abc](=1|=2|!=1| in \\(1,2\\)| notin \\(2\\)|>1|)|![abc]", 0..3),
    ) {
        let (mut cluster, mut all) = (Cluster::default(), std::collections::BTreeMap::new());
        for (name, labels) in changes {
            let pod = labels.map(|it| Pod { name: name.to_string(), labels: it.into(), ..Pod::default() });
            all.insert(name.to_string(), pod.clone());
            cluster.set_pod("n", &name.to_string(), pod);
        }
        let selector: gpuscale_core::selector::Selector = terms.join(",").parse().unwrap();
        let matching = Vec::from_iter(all.values().flatten().filter(|pod| selector.matches(&pod.labels)));
        prop_assert_eq!(cluster.namespace("n").matching(&selector), matching);
    }

    #[test]
    fn reading_only_values_gives_the_answers_of_full_reads(
        reads in prop::collection::vec((1..200_i64, prop::collection::vec(prop::sample::select(vec!["0", "0", "0", "0.5", "77", "77", "120", "NaN", "2147483632"]), 12)), 2..12),
    ) {
        let (mut full, mut by_values) = (World::new(), World::new());
        for world in [&mut full, &mut by_values] {
            ["a", "b"].into_iter().for_each(|pod| world.pod(pod, "x"));
        }
        for (index, (seconds, values)) in reads.iter().enumerate() {
            let series = [UTIL, ENGINE, ENERGY].into_iter().flat_map(|field| [("g", "b"), ("g", "a"), ("h", "a"), ("i", "")].map(|it| (field, it)));
            let page: String = series.zip(values).map(|((field, (gpu, pod)), value)| line(field, gpu, pod, if field == ENERGY && *seconds > 20 { "7" } else { value })).collect();
            (full.now, by_values.now) = (full.now + seconds * 1000, by_values.now + seconds * 1000);
            full.read("x", &page);
            match PageValues::of(page.as_bytes()).filter(|_| index > 0) {
                Some(values) => by_values.store.update(&exporter("x"), &values, by_values.now),
                None => by_values.read("x", &page),
            }
            for (pod, metric) in [("a", UTIL), ("a", ENGINE), ("b", ENGINE), ("b", "gpu_utilization")] {
                prop_assert_eq!(full.of_pod(pod, metric), by_values.of_pod(pod, metric));
            }
        }
    }
}
