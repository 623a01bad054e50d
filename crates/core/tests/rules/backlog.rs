//! An HPA on the total of requests, while some of its replicas are missing.

use gpuscale_core::cluster::GroupKind::Deployment;
use gpuscale_core::cluster::{Autoscaler, GroupScale, Question, Sizing};

use super::*;

const SUM: &str = "requests_in_flight_sum";

/// Two pods serve. Each runs 8 requests, and ends 4 of them a second.
fn after_a_minute_of(arrivals: u32, replicas: u32, has_counter: bool) -> Result<f64, String> {
    after_a_minute(|second| (8, (arrivals / 2 - 4) * second), replicas, has_counter)
}

/// `each` gives the requests that run and that wait at one pod, in each second.
fn after_a_minute(
    each: impl Fn(u32) -> (u32, u32),
    replicas: u32,
    has_counter: bool,
) -> Result<f64, String> {
    world_after_a_minute(each, replicas, has_counter).of(Deployment, "a", SUM)
}

fn world_after_a_minute(
    each: impl Fn(u32) -> (u32, u32),
    replicas: u32,
    has_counter: bool,
) -> World {
    let mut world = World::new();
    let pods = ["a-0", "a-1"];
    pods.iter().for_each(|name| world.pod(name, "x"));
    let scale = GroupScale { wanted: replicas, existing: 2, ..GroupScale::default() };
    let group =
        Group { selector: "app=a".parse().ok(), scale: Some(scale.into()), ..Group::default() };
    world.cluster.set_group(Deployment, "n", "a", Some(group));
    let target = reference("Deployment", "a");
    let about = Some(target.clone());
    let question = Question {
        metric: SUM.into(),
        selector: Default::default(),
        about,
        sizing: Some(Sizing::AverageValue(6.0)),
    };
    world.cluster.set_autoscaler("n", "hpa", Some(Autoscaler::hpa(target, vec![question])));

    for second in 1..=60 {
        world.now += 1000;
        let (running, waiting) = each(second);
        let mut page =
            format!("vllm:num_requests_running {running}\nvllm:num_requests_waiting {waiting}\n");
        if has_counter {
            page += &format!("vllm:request_success_total {}\n", 4 * second);
        }
        for name in pods {
            let id = SourceId::Engine { pod: ("n".into(), name.into()), serial: 0 };
            world.store.add(id.clone());
            let page = Page::read_own(page.as_bytes(), 1 << 20, ("n", name), &[]).unwrap();
            world.store.record(&id, Ok(page), world.now);
        }
    }
    world
}

#[test]
fn a_backlog_that_the_missing_replicas_will_clear_does_not_grow_it() {
    assert_absent(after_a_minute_of(12, 4, true), "for a backlog");
}

#[test]
fn arrivals_that_all_replicas_could_not_keep_up_with_do() {
    assert_eq!(after_a_minute_of(20, 4, true), Ok(652.0));
    assert_eq!(after_a_minute_of(12, 2, true), Ok(228.0));
}

#[test]
fn so_does_the_queue_of_an_engine_that_counts_no_completions() {
    assert_eq!(after_a_minute_of(12, 4, false), Ok(228.0));
}

#[test]
fn so_do_requests_that_run_after_an_earlier_queue_has_gone() {
    let each = |second: u32| (16, if second < 20 { 5 } else { 0 });
    assert_eq!(after_a_minute(each, 4, true), Ok(32.0));
}

#[test]
fn an_hpa_on_a_pods_metric_gets_no_values_for_a_backlog_either() {
    const EACH: &str = "requests_in_flight";
    let values = |arrivals: u32, sizing| {
        let mut world = world_after_a_minute(|second| (8, (arrivals / 2 - 4) * second), 4, true);
        let target = reference("Deployment", "a");
        let question = Question {
            metric: EACH.into(),
            about: Some(target.clone()),
            sizing,
            ..Question::default()
        };
        world.cluster.set_autoscaler("n", "hpa", Some(Autoscaler::hpa(target, vec![question])));
        world.ask(Subject::Pods(Which::Matching("app=a".parse().unwrap())), EACH, "")
    };
    assert_absent(values(12, Some(Sizing::EachPod(6.0))), "for a backlog");
    assert!(values(20, Some(Sizing::EachPod(6.0))).is_ok() && values(12, None).is_ok());
}
