//! What each engine's page says of its requests' times.

use gpuscale_core::parse::{Counters, Sum};

use super::*;

fn counters(page: &str) -> Counters {
    let mut world = World::new();
    world.pod("a-0", "x");
    let id = SourceId::Engine { pod: ("n".into(), "a-0".into()), serial: 0 };
    world.store.add(id.clone());
    let page = Page::read_own(page.as_bytes(), 1 << 20, ("n", "a-0"), &[]).unwrap();
    world.store.record(&id, Ok(page), world.now);
    let pod = world.cluster.namespace("n").pod("a-0").unwrap();
    world.store.queue(&world.cluster, pod, world.now).unwrap().counters.clone()
}

/// 7 of 10 requests took at most `bound`.
fn histogram(name: &str, labels: &str, bound: f64) -> String {
    format!(
        "{name}_bucket{{{labels}le=\"{bound}\"}} 7\n{name}_bucket{{{labels}le=\"+Inf\"}} 10\n\
         {name}_sum{{{labels}}} 4\n{name}_count{{{labels}}} 10\n"
    )
}

fn seven_of_ten(bound: f64) -> Vec<(f64, f64)> {
    vec![(bound, 7.0), (f64::INFINITY, 10.0)]
}

const TEN_IN_FOUR_SECONDS: Option<Sum> = Some(Sum { count: 10.0, seconds: 4.0 });

#[test]
fn a_real_vllms_page_has_them_all() {
    let it = counters(include_str!("../engines/vllm-captured.prom"));
    assert!(it.first_tokens.contains(&(2.5, 10.0)) && it.times_per_token.contains(&(1.0, 9.0)));
    assert_eq!(it.first_token_seconds, Some(56.33095359802246));
    assert_eq!(it.token_times, Some(Sum { count: 46.0, seconds: 24.591579484999556 }));
}

#[test]
fn a_histogram_of_single_tokens_is_not_one_of_requests() {
    for page in [
        "vllm:num_requests_waiting 0\nvllm:generation_tokens_total 10\n".to_owned()
            + &histogram("vllm:time_per_output_token_seconds", "", 0.05),
        "num_requests_waiting 0\n".to_owned()
            + &histogram("time_per_output_token_seconds", "", 0.05),
        "sglang:num_queue_reqs 0\n".to_owned()
            + &histogram("sglang:inter_token_latency_seconds", "", 0.04),
    ] {
        let it = counters(&page);
        assert_eq!(
            (it.times_per_token, it.token_times),
            (Vec::new(), TEN_IN_FOUR_SECONDS),
            "{page}"
        );
    }
}

#[test]
fn sglangs_first_tokens_of_whole_answers_count_only_in_releases_that_time_them() {
    let name = "sglang:time_to_first_token_seconds";
    let split = histogram(name, "is_streaming=\"true\",", 2.0)
        + &histogram(name, "is_streaming=\"false\",", 2.0);
    let newer = histogram("sglang:request_time_per_output_token_seconds", "", 0.05);
    let it = counters(&format!("sglang:num_queue_reqs 0\n{split}{newer}"));
    assert_eq!(it.first_tokens, [(2.0, 14.0), (f64::INFINITY, 20.0)]);
    for histograms in [split, histogram(name, "", 2.0)] {
        let it = counters(&format!("sglang:num_queue_reqs 0\n{histograms}"));
        assert_eq!(it.first_tokens, seven_of_ten(2.0));
    }
}

#[test]
fn tgis_first_token_comes_one_prefill_after_the_wait() {
    let it = counters(
        &("tgi_queue_size 0\n".to_owned()
            + &histogram("tgi_request_queue_duration", "", 1.0)
            + &histogram("tgi_batch_inference_duration", "method=\"prefill\",", 1.0)
            + &histogram("tgi_batch_inference_duration", "method=\"decode\",", 1.0)
            + &histogram("tgi_request_mean_time_per_token_duration", "", 0.05)),
    );
    assert_eq!((it.first_tokens, it.times_per_token), (seven_of_ten(1.4), seven_of_ten(0.05)));
    assert_eq!(it.token_times, TEN_IN_FOUR_SECONDS);
}

#[test]
fn tensorrt_llm_times_each_request_and_triton_counts_milliseconds() {
    let it = counters(
        &("trtllm_num_requests_waiting 0\ntrtllm_num_requests_running 0\ntrtllm_num_scheduled_requests 0\n".to_owned()
            + &histogram("trtllm_time_to_first_token_seconds", "", 1.0)
            + &histogram("trtllm_time_per_output_token_seconds", "", 0.05)),
    );
    assert_eq!((it.first_tokens, it.times_per_token), (seven_of_ten(1.0), seven_of_ten(0.05)));

    let name = "nv_inference_first_response_histogram_ms";
    let it = counters(
        &("nv_trt_llm_request_metrics{model=\"llm\",request_type=\"waiting\"} 0\n".to_owned()
            + &histogram(name, "model=\"llm\",", 500.0)
            + &histogram(name, "model=\"ensemble\",", 500.0)),
    );
    assert_eq!(it.first_tokens, seven_of_ten(0.5));
}

#[test]
fn an_engines_refusals_are_counted_apart_from_its_other_failures() {
    let it = counters(
        "tgi_queue_size 0\ntgi_request_success 54\ntgi_request_failure{err=\"overloaded\"} 46\n\
         tgi_request_failure{err=\"validation\"} 3\n",
    );
    assert_eq!((it.completed, it.refused), (Some(54.0), Some(46.0)));
}

#[test]
fn llama_cpp_has_only_the_mean_time_per_token() {
    let it = counters(
        "llamacpp:requests_deferred 0\nllamacpp:tokens_predicted_total 10\n\
         llamacpp:tokens_predicted_seconds_total 4\n",
    );
    assert_eq!(
        it,
        Counters {
            token_times: TEN_IN_FOUR_SECONDS,
            generated_tokens: Some(10.0),
            ..Counters::default()
        }
    );
}
