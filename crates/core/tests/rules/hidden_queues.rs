//! Engines whose gauges can be believed only some of the time.

use super::own_pages::value;
use super::*;

const IN_FLIGHT: &str = "requests_in_flight";

fn trtllm_serve(running: u32, completed: f64) -> String {
    format!(
        "trtllm_num_requests_running {running}\ntrtllm_num_scheduled_requests {running}\ntrtllm_num_requests_waiting 0\ntrtllm_request_success_total {completed}\n"
    )
}

#[test]
fn gauges_that_stand_still_have_no_value_unless_the_gpu_is_idle() {
    let mut world = World::of_apps(1);
    world.follow(IN_FLIGHT, "", 60, |t| trtllm_serve(1, (t / 20.0).floor()));
    assert_eq!(world.of_pod("a-0", IN_FLIGHT), Ok(1.0));
    world.follow(IN_FLIGHT, "", 32, |_| trtllm_serve(1, 99.0));
    assert_absent(world.of_pod("a-0", IN_FLIGHT), "gpuscale expose");
    world.read("x", &line(UTIL, "g", "a-0", 100));
    assert_absent(world.of_pod("a-0", IN_FLIGHT), "only when a request ends");
    world.run(16, "x", &line(UTIL, "g", "a-0", 0));
    assert_eq!(world.of_pod("a-0", IN_FLIGHT), Ok(0.0));
    world.follow(IN_FLIGHT, "", 1, |_| trtllm_serve(40, 100.0));
    assert_eq!(world.of_pod("a-0", IN_FLIGHT), Ok(40.0));
}

#[test]
fn the_samples_from_before_a_cap_was_reached_do_not_stand_in() {
    let page = |t: f64| {
        let active = if t < 89.0 { 3 } else { 8 };
        let series = [("scheduled", active), ("waiting", 0), ("active", active), ("max", 8)];
        let line =
            |(kind, it)| format!("nv_trt_llm_request_metrics{{request_type=\"{kind}\"}} {it}\n");
        series.map(line).concat()
    };
    assert_absent(value(IN_FLIGHT, "", page), "has admitted all that it can");
    assert!(value("requests_running", "", page).unwrap() > 3.0);
}

#[test]
fn a_triton_whose_gpu_does_far_more_than_its_requests_has_no_queue_of_0() {
    let page = |t: f64| {
        format!(
            "nv_inference_pending_request_count 0\nnv_inference_request_success {}\n\
             nv_inference_request_duration_us {}\nnv_inference_queue_duration_us 0\n",
            10.0 * t,
            1000.0 * t
        )
    };
    let mut world = World::of_apps(1);
    for (percent, is_hidden) in [(0, false), (95, true)] {
        for _ in 0..40 {
            world.follow("requests_waiting", "", 1, page);
            world.read("x", &line(UTIL, "g", "a-0", percent));
        }
        assert_eq!(world.of_pod("a-0", "requests_waiting").is_err(), is_hidden);
    }
}

#[test]
fn health_checks_are_no_completed_requests() {
    let page = |t: f64| {
        format!(
            "bentoml_service_request_in_progress{{endpoint=\"/tag\"}} 1\n\
             bentoml_service_request_total{{endpoint=\"/tag\"}} {}\nbentoml_service_request_total{{endpoint=\"/readyz\"}} {t}\n",
            3.0 * t
        )
    };
    assert_eq!(value("requests_per_second", "", page), Ok(3.0));
}

#[test]
fn a_namespaces_total_leaves_out_an_app_with_only_a_sidecar_and_no_gpu() {
    let mut world = World::of_apps(1);
    world.app("web-0");
    world.edit("web-0", |pod| pod.gpus.clear());
    let page =
        "envoy_http_downstream_rq_active{http_conn_manager_prefix=\"inbound_0.0.0.0_80\"} 4\n";
    world.follow(IN_FLIGHT, "", 2, |_| page.into());
    assert_eq!(world.of_pod("web-0", IN_FLIGHT), Ok(4.0));
    assert_eq!(world.ask(Subject::External, IN_FLIGHT, ""), Ok(vec![4.0]));
}

#[test]
fn gauges_stand_still_by_their_own_times() {
    let mut world = World::of_apps(1);
    let line = |(name, it)| {
        format!("trtllm_num_{name}{{namespace=\"n\",pod=\"a-0\"}} {it} {}\n", world.now)
    };
    let page = [("requests_running", 7), ("scheduled_requests", 2), ("requests_waiting", 0)]
        .map(line)
        .concat();
    for _ in 0..55 {
        world.now += 1000;
        world.read_from(&SourceId::Prometheus { address: "p".into() }, &page);
    }
    assert_eq!(world.of_pod("a-0", "requests_waiting"), Ok(5.0));
}
