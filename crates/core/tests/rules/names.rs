//! The names that people write, and aliases.

use gpuscale_core::cluster::GroupKind::Deployment;
use gpuscale_core::cluster::{Autoscaler, GroupScale, Question, Sizing};

use super::*;

/// Two vLLM pods, each with 3 requests running, 1 waiting, a cache at 0.1 and a GPU at 40%.
fn two_pods() -> World {
    let mut world = World::of_apps(2);
    let page =
        "vllm:num_requests_running 3\nvllm:num_requests_waiting 1\nvllm:kv_cache_usage_perc 0.1\n";
    world.follow("requests_waiting", "", 3, |_| page.into());
    let gpu = |pod: &str| {
        line(UTIL, pod, pod, 40)
            + &line(MEMORY, pod, pod, 1000)
            + &line("DCGM_FI_DEV_FB_TOTAL", pod, pod, 4000)
    };
    world.read("x", &(gpu("a-0") + &gpu("a-1")));
    world
}

#[test]
fn an_engines_name_keeps_its_unit_and_gives_an_objects_total() {
    let world = two_pods();
    for (metric, of_pod, of_both) in [
        ("vllm:num_requests_waiting", 1.0, 2.0),
        ("vllm_num_requests_running", 3.0, 6.0),
        ("num_requests_running", 3.0, 6.0),
        ("tgi_queue_size", 1.0, 2.0),
        ("gpu_cache_usage_perc", 0.1, 0.2),
        ("vllm_gpu_cache_usage_perc", 0.1, 0.2),
        ("prometheus.googleapis.com|vllm:num_requests_running|gauge", 3.0, 6.0),
        ("dcgm_fi_dev_gpu_util", 40.0, 40.0),
        ("dcgm_fi_dev_gpu_util_sum", 40.0, 80.0),
        ("prometheus.googleapis.com|dcgm_fi_dev_gpu_util|unknown", 40.0, 40.0),
        ("external.googleapis.com|prometheus|DCGM_FI_DEV_GPU_UTIL", 40.0, 40.0),
        ("kubernetes.io|container|accelerator|duty_cycle", 40.0, 40.0),
    ] {
        let values = (world.of_pod("a-0", metric), world.of(Deployment, "a", metric));
        assert_eq!(values, (Ok(of_pod), Ok(of_both)), "{metric}");
    }
}

#[test]
fn googles_labels_pick_what_they_name() {
    let world = two_pods();
    let ask = |selector| {
        world.ask(Subject::External, "kubernetes.io|container|accelerator|duty_cycle", selector)
    };
    for (selector, total) in [
        ("resource.labels.namespace_name=n,resource.labels.cluster_name=any", 80.0),
        ("metric.labels.exported_container=main,metadata.user_labels.app=a", 80.0),
        ("metadata.system_labels.top_level_controller_name=a", 80.0),
        ("metric.labels.exported_pod=a-1", 40.0),
    ] {
        assert_eq!(ask(selector), Ok(vec![total]), "{selector}");
    }
    assert_absent(ask("resource.labels.namespace_name=other"), "namespace_name=other");
}

#[test]
fn an_alias_takes_any_name_a_factor_and_a_ratio() {
    let mut world = two_pods();
    for (meaning, expected) in [
        ("gpu_utilization*0.01", 0.4),
        ("0.01 * gpu_utilization", 0.4),
        ("gpu_utilization/100", 0.4),
        ("DCGM_FI_DEV_FB_USED/DCGM_FI_DEV_FB_TOTAL*100", 25.0),
        ("requests_waiting/requests_in_flight", 0.25),
    ] {
        world.names = Names::new([format!("a.b|c:d={meaning}").as_str()]).unwrap();
        assert_eq!(world.of(Deployment, "a", "a.b|c:d"), Ok(expected), "{meaning}");
    }
    for (alias, complaint) in [
        ("a=gpu_utilization*0", "not of the form"),
        ("a=gpu_utilization*-1", "not of the form"),
        ("a=gpu_utilization/0", "not of the form"),
        ("a=gpu_utilization*nan", "not of the form"),
        ("a=gpu_utilization*", "not of the form"),
        ("a=5", "not of the form"),
        ("a=x*y", "not of the form"),
        ("a/b=gpu_utilization", "not of the form"),
        ("a=gpu_utilization/requests_running", "two metrics of GPUs"),
        ("a=gpu_utilisation*2", "did you mean gpu_utilization?"),
        ("a=x+y", "not a metric"),
    ] {
        assert_absent(Names::new([alias]).map_err(|it| it.to_string()), complaint);
    }
}

#[test]
fn an_alias_of_an_earlier_release_keeps_its_meaning_beside_a_new_name() {
    let mut world = two_pods();
    let aliases =
        ["vllm_num_requests_running=requests_running", "requests_per_second=gpu_utilization"];
    world.names = Names::new(aliases).unwrap();
    assert_eq!(world.of(Deployment, "a", "vllm_num_requests_running"), Ok(3.0));
    assert_eq!(world.of(Deployment, "a", "requests_per_second"), Ok(40.0));
}

#[test]
fn an_alias_is_suggested_only_where_the_name_says_what_it_means() {
    let names = Names::default();
    for (name, meaning) in [
        ("DCGM_FI_DEV_GPU_UTIL_AVG", Some("DCGM_FI_DEV_GPU_UTIL")),
        ("avg_dcgm_fi_dev_gpu_util", Some("DCGM_FI_DEV_GPU_UTIL")),
        ("gpu_utilization_percent", Some("gpu_utilization")),
        ("DCGM_FI_PROF_SM_ACTIVE_percent", None),
        ("DCGM_FI_DEV_GPU_UTIL_MAX", None),
        ("cuda_test_gpu_avg", None),
        ("http_requests_per_second", None),
    ] {
        assert_eq!(names.meaning_of(name).as_deref(), meaning, "{name}");
    }
}

#[test]
fn what_is_forwarded_goes_by_the_name_and_no_pod_is_read_for_it() {
    let mut world = two_pods();
    world.names = Names::new(["mine=jobs"]).unwrap().forwarding(true);
    let about = Some(reference("Deployment", "a"));
    for (metric, is_forwarded) in [
        ("jobs", true),
        ("DCGM_FI_DEV_GPU_UTIL_AVG", true),
        ("mine", false),
        ("mine_sum", false),
        ("vllm_num_requests_waiting", false),
        ("dcgm_fi_dev_gpu_util", false),
    ] {
        let question =
            Question { metric: metric.into(), about: about.clone(), ..Question::default() };
        let hpa = Autoscaler::hpa(reference("Deployment", "a"), vec![question]);
        world.cluster.set_autoscaler("n", "hpa", Some(hpa));
        assert_eq!(world.names.is_forwarded(metric), is_forwarded, "{metric}");
        assert_eq!(world.view().standing_queries("n").count(), usize::from(!is_forwarded));
    }
}

#[test]
fn an_hpa_with_a_value_target_on_a_total_gets_it_while_it_would_grow() {
    let mut world = two_pods();
    let scale = Some(GroupScale { wanted: 3, existing: 3, ..GroupScale::default() }.into());
    let group = Group { selector: "app=a".parse().ok(), scale, ..Group::default() };
    world.cluster.set_group(Deployment, "n", "a", Some(group));
    let metric = "vllm_num_requests_waiting";
    for (sizing, has_value) in [(Sizing::Value(1.0), true), (Sizing::AverageValue(1.0), false)] {
        let question =
            Question { metric: metric.into(), sizing: Some(sizing), ..Question::default() };
        let hpa = Autoscaler::hpa(reference("Deployment", "a"), vec![question]);
        world.cluster.set_autoscaler("n", "hpa", Some(hpa));
        assert_eq!(world.ask(Subject::Namespace, metric, "").is_ok(), has_value);
    }
}
