//! Any metric of a pod's own page, and what follows from an engine's counters.

use gpuscale_core::cluster::GroupKind::Deployment;
use gpuscale_core::cluster::{Autoscaler, GroupScale, Question, Sizing};

use super::*;

impl World {
    /// With the pods `a-0`, `a-1` and so on.
    pub fn of_apps(pods: usize) -> Self {
        let mut world = Self::new();
        (0..pods).for_each(|number| world.app(&format!("a-{number}")));
        world
    }

    pub fn app(&mut self, name: &str) {
        self.pod(name, "x");
        self.edit(name, |pod| pod.scrape_target.ports = vec![("http".into(), 80)]);
    }

    /// Reads what the metric needs each second, as the server does. A page is given the second.
    pub fn follow(
        &mut self,
        metric: &str,
        selector: &str,
        seconds: u32,
        page: impl Fn(f64) -> String,
    ) {
        self.follow_each(metric, selector, seconds, |_, second| Some(page(second)));
    }

    /// The same with a page for each pod, or no answer.
    fn follow_each(
        &mut self,
        metric: &str,
        selector: &str,
        seconds: u32,
        page: impl Fn(&str, f64) -> Option<String>,
    ) {
        for _ in 0..seconds {
            self.now += 1000;
            let options = Options::new(selector.parse().unwrap(), Duration::from_secs(15)).unwrap();
            let query = Query { namespace: "n", subject: Subject::Namespace, metric, options };
            let needs = self.view().pages_asked(&query).into_iter();
            for (pod, series) in Vec::from_iter(needs.map(|it| (it.pod.key(), it.series))) {
                let Some(text) = page(&pod.1, ((self.now - START) / 1000) as f64) else { continue };
                let serial = format!("{series:?}")
                    .bytes()
                    .fold(0, |sum, it| (sum * 31 + u64::from(it)) % 999_983);
                let id = SourceId::Engine { pod: pod.clone(), serial };
                let is_new = !self.store.health(self.now).any(|source| source.id == id);
                let page = match series {
                    Some(wanted) => {
                        let page = Page::read_for(text.as_bytes(), 1 << 30, &wanted);
                        if is_new {
                            self.store.add_for(id.clone(), wanted);
                        }
                        page
                    }
                    None => {
                        self.store.add(id.clone());
                        Page::read_own(text.as_bytes(), 1 << 30, ("n", &pod.1), &[])
                    }
                };
                self.store.record(&id, Ok(page.unwrap()), self.now);
            }
        }
    }
}

pub fn value(metric: &str, selector: &str, page: impl Fn(f64) -> String) -> Result<f64, String> {
    let mut world = World::of_apps(1);
    world.names = Names::new(["ratio=a_us/b", "wait_ms=queue_wait_seconds*1000"]).unwrap();
    world.follow(metric, selector, 30, page);
    Ok(world.ask(Subject::Pods(Which::Named("a-0")), metric, selector)?[0])
}

fn app(t: f64) -> String {
    let (ok, failed) = (1000.0 + 9.0 * t, t);
    format!(
        "# TYPE jobs gauge\njobs{{queue=\"a\",job=\"x\"}} 3\njobs{{queue=\"b\",job=\"x\"}} 4\njobs{{queue=\"b\",job=\"y\"}} 5\n\
         # TYPE http_requests_total counter\nhttp_requests_total{{code=\"200\"}} {ok}\nhttp_requests_total{{code=\"500\"}} {failed}\n\
         http_requests_created 1.7e9\n# TYPE done counter\ndone {ok}\ncpu_seconds_total {failed}\nrequests_total {ok}\n\
         # TYPE open_total gauge\nopen_total 7\n# TYPE lag summary\nlag{{quantile=\"0.5\"}} 1\nlag{{quantile=\"0.9\"}} 2\n\
         lag_sum {failed}\nlag_count {ok}\nApp:Level{{tp_rank=\"0\"}} 6\nApp:Level{{tp_rank=\"1\"}} 6\n"
    )
}

#[test]
fn a_gauge_has_its_name_and_a_counter_is_a_rate_under_each_of_the_adapters() {
    for (metric, expected) in [
        ("jobs", 12.0),
        ("jobs_sum", 12.0),
        ("http_requests", 10.0),
        ("http_requests_per_second", 10.0),
        ("http_requests_total", 10.0),
        ("done", 9.0),
        ("done_per_second", 9.0),
        ("cpu", 1.0),
        ("requests_per_second", 9.0),
        ("open_total", 7.0),
        ("lag", 2.0),
        ("lag_sum", 1.0),
        ("lag_count", 9.0),
        ("app_level", 6.0),
        ("prometheus.googleapis.com|jobs|gauge", 12.0),
    ] {
        assert_eq!(value(metric, "", app), Ok(expected), "{metric}");
    }
    for metric in ["jobs_per_second", "open"] {
        assert_absent(value(metric, "", app), "there is no metric named");
    }
}

#[test]
fn a_selector_picks_pods_by_the_labels_that_they_have_and_series_by_the_rest() {
    assert_eq!(value("jobs", "queue=b", app), Ok(9.0));
    assert_eq!(value("jobs", "app=a,metric.labels.queue!=b", app), Ok(3.0));
    assert_eq!(value("http_requests", "code in (500,503)", app), Ok(1.0));
    assert_absent(value("jobs", "app=b", app), "no pod in this namespace matches");
    assert_absent(value("jobs", "queue=c", app), "none of its series matches");
    let models = |_| {
        "vllm:num_requests_waiting{model_name=\"a\"} 2\nvllm:num_requests_waiting{model_name=\"b\"} 5\n".into()
    };
    assert_eq!(value("vllm_num_requests_waiting", "model_name=b", models), Ok(5.0));
}

#[test]
fn a_typo_is_told_the_name_on_the_page_or_in_the_catalogue() {
    assert_absent(value("http_requsts_per_second", "", app), "mean http_requests_per_second?");
    assert_absent(value("gpu_utilisation", "", app), "did you mean gpu_utilization?");
}

#[test]
fn a_counter_that_restarts_dips_or_loses_a_series_gives_no_spike() {
    let pages: [fn(f64) -> String; 4] = [
        |t| format!("n_total {}\n", if t < 85.0 { 1e6 + 10.0 * t } else { 10.0 * (t - 85.0) }),
        |t| format!("n_total {}\n", if t == 85.0 { 0.0 } else { 1e6 + 10.0 * t }),
        |t| {
            format!(
                "n_total {}\n{}",
                10.0 * t,
                if t < 85.0 { "n_total{a=\"b\"} 1e6\n" } else { "" }
            )
        },
        |t| {
            format!(
                "n_total {}\n{}",
                10.0 * t,
                if t < 85.0 { "" } else { "n_total{a=\"b\"} 1e6\n" }
            )
        },
    ];
    for page in pages {
        assert!(
            (9.3..=10.0).contains(&value("n", "", page).unwrap()),
            "{:?}",
            value("n", "", page)
        );
    }
}

#[test]
fn a_rate_has_no_value_after_one_read_or_a_restart_and_none_once_the_page_is_silent() {
    let mut world = World::of_apps(1);
    world.follow("done", "", 1, app);
    assert_absent(world.of_pod("a-0", "done"), "a rate takes");
    world.follow("done", "", 2, app);
    assert_eq!(world.of_pod("a-0", "done"), Ok(9.0));
    let now = world.now;
    world.edit("a-0", |pod| pod.started = now + 5000);
    assert!(world.of_pod("a-0", "done").is_err());
    world.now += 31_000;
    assert_absent(world.of_pod("a-0", "done"), "cannot be read");
}

#[test]
fn a_bad_part_too_many_series_or_ever_new_ones_give_no_value() {
    assert_absent(value("n", "", |_| "n{a=\"1\"} 1\nn{a=\"2\"} NaN\n".into()), "NaN");
    assert_absent(value("n", "", |_| "n{a=\"1\"} 1\nn{a=2} 1\n".into()), "is broken");
    let many = |_| (0..2001).map(|id| format!("n{{id=\"{id}\"}} 1\n")).collect();
    assert_absent(value("n", "", many), "over 2,000 series");
    assert_eq!(value("n", "id=7", many), Ok(1.0));
    let churn = |t| {
        (0..200).map(|id| format!("n_total{{id=\"{t}-{id}\"}} 1\n")).collect::<String>()
            + "n_total 1\n"
    };
    assert_absent(value("n", "", churn), "coming and going");
    assert_absent(value("n", "", |t| format!("n_total{{id=\"{t}\"}} 1\n")), "a rate takes");
}

#[test]
fn an_object_has_the_total_and_a_namespace_leaves_out_the_apps_that_lack_the_metric() {
    let mut world = World::of_apps(2);
    world.follow("jobs", "", 3, app);
    world.pod("other-0", "x");
    assert_eq!(world.of(Deployment, "a", "jobs"), Ok(24.0));
    assert_eq!(world.ask(Subject::External, "jobs", ""), Ok(vec![24.0]));
}

#[test]
fn a_pod_with_no_series_that_the_selector_picks_adds_nothing_to_a_total() {
    let mut world = World::of_apps(3);
    ["other-0", "other-1", "other-2"].into_iter().for_each(|name| world.app(name));
    world.follow_each("jobs", "queue=b", 3, |pod, _| match pod {
        "a-0" => Some("jobs{queue=\"b\"} 6\n".into()),
        "other-2" => None,
        _ => Some("jobs{queue=\"a\"} 100\n".into()),
    });
    let of_a = Subject::Groups(Deployment, Which::Named("a"));
    assert_eq!(world.ask(of_a, "jobs", "queue=b"), Ok(vec![6.0]));
    assert_eq!(world.ask(Subject::External, "jobs", "queue=b"), Ok(vec![6.0]));
    let of_other = Subject::Groups(Deployment, Which::Named("other"));
    assert_absent(world.ask(of_other, "jobs", "queue=b"), "none of its series matches");
}

#[test]
fn a_namespaces_total_shrinks_no_workload_whose_pages_have_never_answered() {
    let mut world = World::of_apps(3);
    world.app("other-0");
    let scale = Some(GroupScale { wanted: 3, existing: 3, ..GroupScale::default() }.into());
    let group = Group { selector: "app=a".parse().ok(), scale, ..Group::default() };
    world.cluster.set_group(Deployment, "n", "a", Some(group));
    let question = Question {
        metric: "jobs".into(),
        selector: Default::default(),
        about: None,
        sizing: Some(Sizing::AverageValue(10.0)),
    };
    let hpa = Autoscaler::hpa(reference("Deployment", "a"), vec![question]);
    world.cluster.set_autoscaler("n", "hpa", Some(hpa));
    let page = |pod: &str, own: Option<&str>| match pod {
        "other-0" => Some("jobs 1\n".to_owned()),
        _ => own.map(String::from),
    };
    world.follow_each("jobs", "", 3, |pod, _| page(pod, None));
    assert_absent(world.ask(Subject::External, "jobs", ""), "a serving pod has no reading");
    world.follow_each("jobs", "", 3, |pod, _| page(pod, Some("up 1\n")));
    assert_eq!(world.ask(Subject::External, "jobs", ""), Ok(vec![1.0]));
}

#[test]
fn an_engines_gauge_adds_up_under_a_selector_as_without() {
    let page = |_| {
        "vllm:kv_cache_usage_perc{model_name=\"m\",engine=\"0\"} 0.5\n\
         vllm:kv_cache_usage_perc{model_name=\"m\",engine=\"1\"} 0.7\n\
         sglang:num_queue_reqs{model_name=\"m\",priority=\"\"} 5\n\
         sglang:num_queue_reqs{model_name=\"m\",priority=\"1\"} 2\n\
         sglang:num_queue_reqs{model_name=\"m\",priority=\"2\"} 3\n"
            .into()
    };
    assert_eq!(value("vllm:kv_cache_usage_perc", "model_name=m", page), Ok(0.6));
    assert_eq!(value("sglang:num_queue_reqs", "model_name=m", page), Ok(5.0));
    assert_eq!(value("sglang:num_queue_reqs", "priority=2", page), Ok(3.0));
}

#[test]
fn an_object_has_the_total_of_an_engines_rate_and_the_mean_of_its_times() {
    for (metric, expected) in [("requests_per_second", 8.0), ("queue_wait_seconds", 0.5)] {
        let mut world = World::of_apps(2);
        world.follow(metric, "", 30, vllm);
        assert_eq!(world.of(Deployment, "a", metric), Ok(expected), "{metric}");
    }
}

#[test]
fn an_alias_says_what_it_seeks_on_pages_and_cannot_stand_for_a_recommendation() {
    let names = Names::new(["a=gpu_utilization", "b=done/requests_running*2"]).unwrap();
    assert_eq!(Vec::from_iter(names.unchecked_operands()), [("b", "done")]);
    assert!(Names::new(["a=desired_replicas"]).is_err());
}

#[test]
fn a_ratio_is_0_where_nothing_happens_and_absent_where_requests_only_fail_to_end() {
    let page = |above: f64, below: f64, waiting: u32| {
        move |t: f64| {
            format!(
                "# TYPE a_us counter\na_us {}\n# TYPE b counter\nb {}\nnv_inference_pending_request_count {waiting}\n",
                above * t,
                below * t
            )
        }
    };
    assert_eq!(value("ratio", "", page(5000.0, 4.0, 1)), Ok(1250.0));
    assert_eq!(value("ratio", "", page(0.0, 0.0, 0)), Ok(0.0));
    assert_absent(value("ratio", "", page(0.0, 0.0, 9)), "none ends");
    assert_absent(value("ratio", "", page(5000.0, 0.0, 0)), "divided by is 0");
}

fn vllm(t: f64) -> String {
    let histogram = |name: &str, seconds: f64| {
        format!(
            "vllm:{name}_bucket{{le=\"1\"}} 0\nvllm:{name}_bucket{{le=\"+Inf\"}} {}\nvllm:{name}_sum {}\n",
            4.0 * t,
            seconds * t
        )
    };
    format!(
        "vllm:num_requests_running 3\nvllm:num_requests_waiting 1\nvllm:request_success_total {}\n\
         vllm:generation_tokens_total {}\nvllm:inter_token_latency_seconds_sum {}\n{}{}",
        4.0 * t,
        400.0 * t,
        8.0 * t,
        histogram("request_queue_time_seconds", 2.0),
        histogram("time_to_first_token_seconds", 3.0),
    )
}

#[test]
fn an_engines_counters_give_its_rates_and_means() {
    for (metric, expected) in [
        ("requests_per_second", 4.0),
        ("tokens_per_second", 400.0),
        ("queue_wait_seconds", 0.5),
        ("wait_ms", 500.0),
        ("first_token_seconds", 0.75),
        ("time_per_token_seconds", 0.02),
        ("vllm_generation_tokens_per_second", 400.0),
    ] {
        assert_eq!(value(metric, "", vllm), Ok(expected), "{metric}");
    }
    assert_absent(value("queue_wait_seconds", "", |_| vllm(5.0)), "none ends");
    assert_eq!(
        value("queue_wait_seconds", "", |_| vllm(5.0).replace("waiting 1", "waiting 0")),
        Ok(0.0)
    );
}

#[test]
fn plain_triton_has_its_requests_in_flight_from_its_counters() {
    let triton = |t: f64| {
        format!(
            "nv_inference_pending_request_count 5\nnv_inference_request_success {}\n\
             nv_inference_request_duration_us {}\nnv_inference_queue_duration_us {}\n",
            10.0 * t,
            6e6 * t,
            4e6 * t
        )
    };
    assert_eq!(value("requests_running", "", triton), Ok(2.0));
    assert_eq!(value("requests_in_flight", "", triton), Ok(7.0));
    assert_eq!(value("queue_wait_seconds", "", triton), Ok(0.4));
    assert_absent(value("tokens_per_second", "", triton), "Triton does not publish");
}
