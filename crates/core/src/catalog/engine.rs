//! The engines that gpuscale knows, and what each calls its series.

use Role::*;

/// What a series says about its engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Running,
    Waiting,
    InFlight,
    /// From 0 to 1.
    KvCache,
    /// A counter of requests.
    Completed,
    /// The buckets of a histogram of seconds in the queue.
    Waits,
    /// Its sum. Triton has one for the requests that it has completed, and no histogram.
    WaitSeconds,
    WaitMicroseconds,
    /// The same from their arrival to their end.
    RequestMicroseconds,
    /// A counter of the tokens in answers.
    GeneratedTokens,
    /// The same of the time from a request's arrival to its first token.
    FirstTokens,
    FirstTokensInMilliseconds,
    /// The sums of those two.
    FirstTokenSeconds,
    FirstTokenMilliseconds,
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
        matches!(self, Running | Waiting | InFlight | KvCache)
    }
}

pub struct Engine {
    pub name: &'static str,
    /// Whether it is made for LLMs, which keep a GPU busy and its memory full under any load. Plain
    /// Triton often runs one request at a time.
    pub serves_llms: bool,
    /// Each as `name` or `name{label="value"}`.
    pub series: &'static [(Role, &'static str)],
}

/// A page is of the first engine here that it has a gauge of. Triton with TensorRT-LLM also has
/// plain Triton's.
#[rustfmt::skip]
pub static ENGINES: &[Engine] = &[
    Engine { name: "vLLM", serves_llms: true, series: &[
        (Running, "vllm:num_requests_running"),
        (Waiting, "vllm:num_requests_waiting"),
        (KvCache, "vllm:kv_cache_usage_perc"),
        (KvCache, "vllm:gpu_cache_usage_perc"),
        (Completed, "vllm:request_success_total"),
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
    Engine { name: "SGLang", serves_llms: true, series: &[
        (Running, "sglang:num_running_reqs"),
        (Waiting, "sglang:num_queue_reqs"),
        (KvCache, "sglang:token_usage"),
        (Completed, "sglang:num_requests_total"),
        (Waits, "sglang:queue_time_seconds_bucket"),
        (WaitSeconds, "sglang:queue_time_seconds_sum"),
        (GeneratedTokens, "sglang:generation_tokens_total"),
        // An answer that is not streamed has its first output only after 50 tokens.
        (FirstTokens, r#"sglang:time_to_first_token_seconds_bucket{is_streaming="true"}"#),
        (FirstTokenSeconds, r#"sglang:time_to_first_token_seconds_sum{is_streaming="true"}"#),
        (FirstTokens, r#"sglang:time_to_first_token_seconds_bucket{is_streaming=""}"#),
        (FirstTokenSeconds, r#"sglang:time_to_first_token_seconds_sum{is_streaming=""}"#),
        (TimesPerToken, "sglang:request_time_per_output_token_seconds_bucket"),
        (TokenSeconds, "sglang:inter_token_latency_seconds_sum"),
        (Tokens, "sglang:inter_token_latency_seconds_count"),
    ]},
    Engine { name: "TGI", serves_llms: true, series: &[
        (Running, "tgi_batch_current_size"),
        (Waiting, "tgi_queue_size"),
        (Completed, "tgi_request_success"),
        (Waits, "tgi_request_queue_duration_bucket"),
        (WaitSeconds, "tgi_request_queue_duration_sum"),
        (GeneratedTokens, "tgi_request_generated_tokens_sum"),
        (PrefillSeconds, r#"tgi_batch_inference_duration_sum{method="prefill"}"#),
        (Prefills, r#"tgi_batch_inference_duration_count{method="prefill"}"#),
        (TimesPerToken, "tgi_request_mean_time_per_token_duration_bucket"),
        (TokenSeconds, "tgi_request_mean_time_per_token_duration_sum"),
        (Tokens, "tgi_request_mean_time_per_token_duration_count"),
    ]},
    Engine { name: "Triton with TensorRT-LLM", serves_llms: true, series: &[
        (Running, r#"nv_trt_llm_request_metrics{request_type="scheduled"}"#),
        (Waiting, r#"nv_trt_llm_request_metrics{request_type="waiting"}"#),
        (KvCache, r#"nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type="fraction"}"#),
        (Completed, "nv_inference_request_success"),
        (FirstTokensInMilliseconds, "nv_inference_first_response_histogram_ms_bucket"),
        (FirstTokenMilliseconds, "nv_inference_first_response_histogram_ms_sum"),
    ]},
    Engine { name: "Triton", serves_llms: false, series: &[
        (Waiting, "nv_inference_pending_request_count"),
        (WaitMicroseconds, "nv_inference_queue_duration_us"),
        (RequestMicroseconds, "nv_inference_request_duration_us"),
        (Completed, "nv_inference_request_success"),
    ]},
    Engine { name: "TensorRT-LLM", serves_llms: true, series: &[
        (Running, "trtllm_num_requests_running"),
        (Waiting, "trtllm_num_requests_waiting"),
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
    Engine { name: "llama.cpp", serves_llms: true, series: &[
        (Running, "llamacpp:requests_processing"),
        (Waiting, "llamacpp:requests_deferred"),
        (KvCache, "llamacpp:kv_cache_usage_ratio"),
        (TokenSeconds, "llamacpp:tokens_predicted_seconds_total"),
        (Tokens, "llamacpp:tokens_predicted_total"),
        (GeneratedTokens, "llamacpp:tokens_predicted_total"),
    ]},
    Engine { name: "NIM", serves_llms: true, series: &[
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
];
