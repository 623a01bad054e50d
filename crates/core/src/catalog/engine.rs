//! The engines that gpuscale knows, and what each calls its series.

use Role::*;

/// What a series says about its engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Running,
    Waiting,
    /// A further queue, which is added to `Waiting`. Series with the same word say the same.
    WaitingIn(&'static str),
    InFlight,
    /// The requests that it has taken on, and the most that it can. Those that do not run wait too.
    Admitted,
    MostAdmitted,
    /// Requests that wait to be admitted. It shows only some of them.
    Unadmitted,
    /// From 0 to 1.
    GpuBusy,
    /// A page without it is not of this engine.
    Mark,
    /// From 0 to 1.
    KvCache,
    /// A counter of requests.
    Completed,
    /// The same of those that it turned away for lack of room. It may appear only with the first.
    Refused,
    Failed,
    /// The same of those that it has passed on to a queue with no gauge, and of their first responses.
    HandedOver,
    Answered,
    /// The buckets of a histogram of seconds in the queue.
    Waits,
    /// Its sum. Triton has one for the requests that it has completed, and no histogram.
    WaitSeconds,
    WaitMicroseconds,
    /// The same from their arrival to their end.
    RequestMicroseconds,
    /// The seconds that all requests have run for together, counted as they run.
    RunningSeconds,
    /// A counter of the tokens in answers.
    GeneratedTokens,
    /// The same of the time from a request's arrival to its first token.
    FirstTokens,
    FirstTokensInMilliseconds,
    /// The sums of those two.
    FirstTokenSeconds,
    FirstTokenMilliseconds,
    /// Of the answers that come whole. It is true only in releases that have `TimesPerToken`.
    Unstreamed(&'static Role),
    /// The same of a request's mean time per token. A histogram of single tokens is not this.
    TimesPerToken,
    /// Two counters, whose ratio is the mean time per token.
    TokenSeconds,
    Tokens,
    /// The same for the mean time of a prefill.
    PrefillSeconds,
    Prefills,
}

impl Role {
    pub fn is_gauge(self) -> bool {
        matches!(
            self,
            Running
                | Waiting
                | WaitingIn(_)
                | InFlight
                | Admitted
                | MostAdmitted
                | Unadmitted
                | KvCache
        )
    }
}

/// Where an engine's gauges are not what they seem.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quirk {
    /// It passes each request on at once, to a queue that has no gauge.
    HidesQueue,
    /// It sets them only when a request ends.
    StandsStill,
    /// They are a proxy's, which may be beside any app. A page of the app's own is better.
    Sidecar,
}

/// The label values of health checks and the like, which are no completed requests.
pub static PROBES: &[(&[&str], &[&str])] = &[
    (&["exported_endpoint", "endpoint"], &["/livez", "/readyz", "/healthz"]),
    (&["method"], &["ModelReady", "ModelMetadata", "GetModelStatus", "GetModelMetadata"]),
];

/// Histograms of the seconds from a request's arrival to its end. Only `report` reads them.
pub static REQUEST_TIMES: [&str; 7] = [
    "vllm:e2e_request_latency_seconds",
    "sglang:e2e_request_latency_seconds",
    "tgi_request_duration",
    "trtllm_e2e_request_latency_seconds",
    "e2e_request_latency_seconds",
    "lmdeploy:e2e_request_latency_seconds",
    "te_request_duration",
];

/// Collectors turn the colon of a prefix into an underscore, and Ray puts its own prefix before vLLM's.
pub fn spellings(name: &str) -> Vec<String> {
    let mut all = vec![name.to_owned(), name.replace(':', "_")];
    if name.starts_with("vllm:") {
        all.extend(all.clone().iter().map(|name| format!("ray_{name}")));
    }
    all.dedup();
    all
}

/// Whether a GPU does far more than the requests that its engine counts can explain. A request
/// keeps a GPU busy for at most as long as it runs. `busy` is from 0 to 1.
pub fn has_uncounted_work(running: f64, busy: f64) -> bool {
    busy >= 0.2 && running < busy / 10.0
}

pub fn quirk_of(name: &str) -> Option<Quirk> {
    ENGINES.iter().find(|engine| engine.name == name)?.quirk
}

pub struct Engine {
    pub name: &'static str,
    /// Whether it is made for LLMs, which keep a GPU busy and its memory full under any load. Plain
    /// Triton often runs one request at a time.
    pub serves_llms: bool,
    pub quirk: Option<Quirk>,
    /// Each as `name` or `name{label="value"}`. A value that ends in `*` gives only its start.
    pub series: &'static [(Role, &'static str)],
}

/// A page is of the first engine here that it has a gauge of, and any mark. Triton's backends also
/// have plain Triton's gauge.
#[rustfmt::skip]
pub static ENGINES: &[Engine] = &[
    Engine { name: "vLLM", serves_llms: true, quirk: None, series: &[
        (Running, "vllm:num_requests_running"),
        (Waiting, "vllm:num_requests_waiting"),
        (KvCache, "vllm:kv_cache_usage_perc"),
        (KvCache, "vllm:gpu_cache_usage_perc"),
        (Completed, "vllm:request_success_total"),
        (Refused, "vllm:admission_rejections_total"),
        (Waits, "vllm:request_queue_time_seconds_bucket"),
        (WaitSeconds, "vllm:request_queue_time_seconds_sum"),
        (GeneratedTokens, "vllm:generation_tokens_total"),
        (FirstTokens, "vllm:time_to_first_token_seconds_bucket"),
        (FirstTokenSeconds, "vllm:time_to_first_token_seconds_sum"),
        (TimesPerToken, "vllm:request_time_per_output_token_seconds_bucket"),
        (TokenSeconds, "vllm:inter_token_latency_seconds_sum"),
        (TokenSeconds, "vllm:time_per_output_token_seconds_sum"),
        // Those histograms count steps, and with speculative decoding a step gives several tokens.
        (Tokens, "vllm:generation_tokens_total"),
    ]},
    Engine { name: "SGLang", serves_llms: true, quirk: None, series: &[
        (Running, "sglang:num_running_reqs"),
        (Waiting, "sglang:num_queue_reqs"),
        (WaitingIn("prefill"), "sglang:num_prefill_bootstrap_queue_reqs"),
        (WaitingIn("prefill"), "sglang:num_prefill_prealloc_queue_reqs"),
        (WaitingIn("decode"), "sglang:num_decode_prealloc_queue_reqs"),
        (KvCache, "sglang:token_usage"),
        (Completed, "sglang:num_requests_total"),
        (Waits, "sglang:queue_time_seconds_bucket"),
        (WaitSeconds, "sglang:queue_time_seconds_sum"),
        (GeneratedTokens, "sglang:generation_tokens_total"),
        (FirstTokens, r#"sglang:time_to_first_token_seconds_bucket{is_streaming="true"}"#),
        (FirstTokenSeconds, r#"sglang:time_to_first_token_seconds_sum{is_streaming="true"}"#),
        (FirstTokens, r#"sglang:time_to_first_token_seconds_bucket{is_streaming=""}"#),
        (FirstTokenSeconds, r#"sglang:time_to_first_token_seconds_sum{is_streaming=""}"#),
        // Before 0.5.22 these are timed at their first output, which comes after 50 tokens.
        (Unstreamed(&FirstTokens), r#"sglang:time_to_first_token_seconds_bucket{is_streaming="false"}"#),
        (Unstreamed(&FirstTokenSeconds), r#"sglang:time_to_first_token_seconds_sum{is_streaming="false"}"#),
        (TimesPerToken, "sglang:request_time_per_output_token_seconds_bucket"),
        (TokenSeconds, "sglang:inter_token_latency_seconds_sum"),
        (Tokens, "sglang:inter_token_latency_seconds_count"),
    ]},
    Engine { name: "TGI", serves_llms: true, quirk: None, series: &[
        (Running, "tgi_batch_current_size"),
        (Waiting, "tgi_queue_size"),
        (Completed, "tgi_request_success"),
        (Refused, r#"tgi_request_failure{err="overloaded"}"#),
        (Waits, "tgi_request_queue_duration_bucket"),
        (WaitSeconds, "tgi_request_queue_duration_sum"),
        (GeneratedTokens, "tgi_request_generated_tokens_sum"),
        (PrefillSeconds, r#"tgi_batch_inference_duration_sum{method="prefill"}"#),
        (Prefills, r#"tgi_batch_inference_duration_count{method="prefill"}"#),
        (TimesPerToken, "tgi_request_mean_time_per_token_duration_bucket"),
        (TokenSeconds, "tgi_request_mean_time_per_token_duration_sum"),
        (Tokens, "tgi_request_mean_time_per_token_duration_count"),
    ]},
    Engine { name: "Triton with TensorRT-LLM", serves_llms: true, quirk: None, series: &[
        (Running, r#"nv_trt_llm_request_metrics{request_type="scheduled"}"#),
        (Waiting, r#"nv_trt_llm_request_metrics{request_type="waiting"}"#),
        (Admitted, r#"nv_trt_llm_request_metrics{request_type="active"}"#),
        (MostAdmitted, r#"nv_trt_llm_request_metrics{request_type="max"}"#),
        (KvCache, r#"nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type="fraction"}"#),
        (Completed, "nv_inference_request_success"),
        (Refused, r#"nv_inference_request_failure{reason="REJECTED"}"#),
        (Failed, "nv_inference_request_failure"),
        (RequestMicroseconds, "nv_inference_request_duration_us"),
        (FirstTokensInMilliseconds, "nv_inference_first_response_histogram_ms_bucket"),
        (FirstTokenMilliseconds, "nv_inference_first_response_histogram_ms_sum"),
    ]},
    Engine { name: "Triton with vLLM", serves_llms: true, quirk: Some(Quirk::HidesQueue), series: &[
        (Mark, "vllm:prompt_tokens_total"),
        (Waiting, "nv_inference_pending_request_count"),
        (HandedOver, "nv_inference_request_success"),
        (Answered, "nv_inference_first_response_histogram_ms_count"),
        (Refused, r#"nv_inference_request_failure{reason="REJECTED"}"#),
        (RunningSeconds, "vllm:time_per_output_token_seconds_sum"),
        (Completed, "vllm:e2e_request_latency_seconds_count"),
        (GeneratedTokens, "vllm:generation_tokens_total"),
        (FirstTokens, "vllm:time_to_first_token_seconds_bucket"),
        (FirstTokenSeconds, "vllm:time_to_first_token_seconds_sum"),
        (TokenSeconds, "vllm:time_per_output_token_seconds_sum"),
        (Tokens, "vllm:generation_tokens_total"),
    ]},
    Engine { name: "Triton", serves_llms: false, quirk: None, series: &[
        (Waiting, "nv_inference_pending_request_count"),
        (WaitMicroseconds, "nv_inference_queue_duration_us"),
        (RequestMicroseconds, "nv_inference_request_duration_us"),
        (Completed, "nv_inference_request_success"),
        (Refused, r#"nv_inference_request_failure{reason="REJECTED"}"#),
        // With no metrics of its own, the vLLM backend looks like any other.
        (HandedOver, "nv_inference_request_success"),
        (Answered, "nv_inference_first_response_histogram_ms_count"),
        (GpuBusy, "nv_gpu_utilization"),
    ]},
    Engine { name: "TensorRT-LLM", serves_llms: true, quirk: Some(Quirk::StandsStill), series: &[
        (Running, "trtllm_num_scheduled_requests"),
        (Admitted, "trtllm_num_requests_running"),
        (MostAdmitted, "trtllm_max_num_active_requests"),
        (Unadmitted, "trtllm_num_requests_waiting"),
        (GeneratedTokens, "trtllm_generation_tokens_total"),
        (KvCache, "trtllm_kv_cache_utilization"),
        (Completed, "trtllm_request_success_total"),
        (Waits, "trtllm_request_queue_time_seconds_bucket"),
        (WaitSeconds, "trtllm_request_queue_time_seconds_sum"),
        (FirstTokens, "trtllm_time_to_first_token_seconds_bucket"),
        (FirstTokenSeconds, "trtllm_time_to_first_token_seconds_sum"),
        (TimesPerToken, "trtllm_time_per_output_token_seconds_bucket"),
        (TokenSeconds, "trtllm_time_per_output_token_seconds_sum"),
        (Tokens, "trtllm_time_per_output_token_seconds_count"),
    ]},
    Engine { name: "llama.cpp", serves_llms: true, quirk: None, series: &[
        (Running, "llamacpp:requests_processing"),
        (Waiting, "llamacpp:requests_deferred"),
        (KvCache, "llamacpp:kv_cache_usage_ratio"),
        (TokenSeconds, "llamacpp:tokens_predicted_seconds_total"),
        (Tokens, "llamacpp:tokens_predicted_total"),
        (GeneratedTokens, "llamacpp:tokens_predicted_total"),
    ]},
    Engine { name: "NIM", serves_llms: true, quirk: None, series: &[
        (Running, "num_requests_running"),
        (Waiting, "num_requests_waiting"),
        (KvCache, "gpu_cache_usage_perc"),
        (Completed, "request_finish_total"),
        (GeneratedTokens, "generation_tokens_total"),
        (FirstTokens, "time_to_first_token_seconds_bucket"),
        (FirstTokenSeconds, "time_to_first_token_seconds_sum"),
        (TokenSeconds, "time_per_output_token_seconds_sum"),
        (Tokens, "time_per_output_token_seconds_count"),
    ]},
    Engine { name: "LMDeploy", serves_llms: true, quirk: None, series: &[
        (Running, "lmdeploy:num_requests_running"),
        (Waiting, "lmdeploy:num_requests_waiting"),
        (WaitingIn("API"), "lmdeploy:num_api_requests_waiting"),
        (KvCache, "lmdeploy:gpu_cache_usage_perc"),
        (Completed, "lmdeploy:request_success_total"),
        (Waits, "lmdeploy:request_queue_time_seconds_bucket"),
        (WaitSeconds, "lmdeploy:request_queue_time_seconds_sum"),
        (GeneratedTokens, "lmdeploy:generation_tokens_total"),
        (FirstTokens, "lmdeploy:time_to_first_token_seconds_bucket"),
        (FirstTokenSeconds, "lmdeploy:time_to_first_token_seconds_sum"),
        (TokenSeconds, "lmdeploy:time_per_output_token_seconds_sum"),
        (Tokens, "lmdeploy:time_per_output_token_seconds_count"),
    ]},
    Engine { name: "Text Embeddings Inference", serves_llms: false, quirk: None, series: &[
        (Waiting, "te_queue_size"),
        (Completed, "te_request_success"),
        (Waits, "te_request_queue_duration_bucket"),
        (WaitSeconds, "te_request_queue_duration_sum"),
    ]},
    Engine { name: "Dynamo's frontend", serves_llms: true, quirk: None, series: &[
        (InFlight, "dynamo_frontend_inflight_requests"),
        (InFlight, "dynamo_frontend_active_requests"),
        (Waiting, "dynamo_frontend_queued_requests"),
        (Completed, "dynamo_frontend_requests_total"),
        (GeneratedTokens, "dynamo_frontend_output_tokens_total"),
        (FirstTokens, "dynamo_frontend_time_to_first_token_seconds_bucket"),
        (FirstTokenSeconds, "dynamo_frontend_time_to_first_token_seconds_sum"),
        (TokenSeconds, "dynamo_frontend_inter_token_latency_seconds_sum"),
        (Tokens, "dynamo_frontend_inter_token_latency_seconds_count"),
    ]},
    Engine { name: "BentoML", serves_llms: false, quirk: None, series: &[
        (InFlight, "bentoml_service_request_in_progress"),
        (Completed, "bentoml_service_request_total"),
    ]},
    // A request at a runner is also one at the API server before it.
    Engine { name: "BentoML's API server", serves_llms: false, quirk: None, series: &[
        (InFlight, "bentoml_api_server_request_in_progress"),
        (Completed, "bentoml_api_server_request_total"),
    ]},
    Engine { name: "BentoML's runner", serves_llms: false, quirk: None, series: &[
        (InFlight, "bentoml_runner_request_in_progress"),
        (Completed, "bentoml_runner_request_total"),
    ]},
    Engine { name: "OpenVINO Model Server", serves_llms: false, quirk: None, series: &[
        (InFlight, "ovms_current_requests"),
        (InFlight, "ovms_current_graphs"),
        (Completed, "ovms_requests_success"),
        (Completed, "ovms_requests_accepted"),
        (WaitMicroseconds, "ovms_wait_for_infer_req_time_us_sum"),
    ]},
    Engine { name: "MLServer", serves_llms: false, quirk: None, series: &[
        (InFlight, "rest_server_requests_in_progress"),
        (Completed, "model_infer_request_success_total"),
    ]},
    Engine { name: "Istio's sidecar", serves_llms: false, quirk: Some(Quirk::Sidecar), series: &[
        (InFlight, r#"envoy_http_downstream_rq_active{http_conn_manager_prefix="inbound_*"}"#),
        (Completed, r#"envoy_http_downstream_rq_completed{http_conn_manager_prefix="inbound_*"}"#),
    ]},
];
