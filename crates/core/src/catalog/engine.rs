//! The engines that gpuscale knows, and what each calls its series.

use Role::{Completed, KvCache, Running, Waiting, Waits};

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
}

impl Role {
    pub fn is_gauge(self) -> bool {
        !matches!(self, Completed | Waits)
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
    ]},
    Engine { name: "SGLang", serves_llms: true, series: &[
        (Running, "sglang:num_running_reqs"),
        (Waiting, "sglang:num_queue_reqs"),
        (KvCache, "sglang:token_usage"),
        (Completed, "sglang:num_requests_total"),
        (Waits, "sglang:queue_time_seconds_bucket"),
    ]},
    Engine { name: "TGI", serves_llms: true, series: &[
        (Running, "tgi_batch_current_size"),
        (Waiting, "tgi_queue_size"),
        (Completed, "tgi_request_success"),
        (Waits, "tgi_request_queue_duration_bucket"),
    ]},
    Engine { name: "Triton with TensorRT-LLM", serves_llms: true, series: &[
        (Running, r#"nv_trt_llm_request_metrics{request_type="scheduled"}"#),
        (Waiting, r#"nv_trt_llm_request_metrics{request_type="waiting"}"#),
        (KvCache, r#"nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type="fraction"}"#),
        (Completed, "nv_inference_request_success"),
    ]},
    Engine { name: "Triton", serves_llms: false, series: &[
        (Waiting, "nv_inference_pending_request_count"),
        (Completed, "nv_inference_request_success"),
    ]},
    Engine { name: "TensorRT-LLM", serves_llms: true, series: &[
        (Running, "trtllm_num_requests_running"),
        (Waiting, "trtllm_num_requests_waiting"),
        (KvCache, "trtllm_kv_cache_utilization"),
        (Completed, "trtllm_request_success_total"),
        (Waits, "trtllm_request_queue_time_seconds_bucket"),
    ]},
    Engine { name: "llama.cpp", serves_llms: true, series: &[
        (Running, "llamacpp:requests_processing"),
        (Waiting, "llamacpp:requests_deferred"),
        (KvCache, "llamacpp:kv_cache_usage_ratio"),
    ]},
    Engine { name: "NIM", serves_llms: true, series: &[
        (Running, "num_requests_running"),
        (Waiting, "num_requests_waiting"),
        (KvCache, "gpu_cache_usage_perc"),
        (Completed, "request_finish_total"),
    ]},
];
