//! The inference servers that gpuscale knows, and what each calls its series.

use std::sync::LazyLock;

use Role::{Completed, KvCache, Running, Waiting, Waits};

use crate::exposition;

/// What a series says about its server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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

/// A page is the first server's here that it has a gauge of. Triton with TensorRT-LLM also has
/// plain Triton's.
#[rustfmt::skip]
static SERVERS: &[(&str, &[(Role, &str)])] = &[
    ("vLLM", &[
        (Running, "vllm:num_requests_running"),
        (Waiting, "vllm:num_requests_waiting"),
        (KvCache, "vllm:kv_cache_usage_perc"),
        (KvCache, "vllm:gpu_cache_usage_perc"),
        (Completed, "vllm:request_success_total"),
        (Waits, "vllm:request_queue_time_seconds_bucket"),
    ]),
    ("SGLang", &[
        (Running, "sglang:num_running_reqs"),
        (Waiting, "sglang:num_queue_reqs"),
        (KvCache, "sglang:token_usage"),
        (Completed, "sglang:num_requests_total"),
        (Waits, "sglang:queue_time_seconds_bucket"),
    ]),
    ("TGI", &[
        (Running, "tgi_batch_current_size"),
        (Waiting, "tgi_queue_size"),
        (Completed, "tgi_request_success"),
        (Waits, "tgi_request_queue_duration_bucket"),
    ]),
    ("Triton with TensorRT-LLM", &[
        (Running, r#"nv_trt_llm_request_metrics{request_type="scheduled"}"#),
        (Waiting, r#"nv_trt_llm_request_metrics{request_type="waiting"}"#),
        (KvCache, r#"nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type="fraction"}"#),
        (Completed, "nv_inference_request_success"),
    ]),
    ("Triton", &[
        (Waiting, "nv_inference_pending_request_count"),
        (Completed, "nv_inference_request_success"),
    ]),
    ("TensorRT-LLM", &[
        (Running, "trtllm_num_requests_running"),
        (Waiting, "trtllm_num_requests_waiting"),
        (KvCache, "trtllm_kv_cache_utilization"),
        (Completed, "trtllm_request_success_total"),
        (Waits, "trtllm_request_queue_time_seconds_bucket"),
    ]),
    ("llama.cpp", &[
        (Running, "llamacpp:requests_processing"),
        (Waiting, "llamacpp:requests_deferred"),
        (KvCache, "llamacpp:kv_cache_usage_ratio"),
    ]),
    ("NIM", &[
        (Running, "num_requests_running"),
        (Waiting, "num_requests_waiting"),
        (KvCache, "gpu_cache_usage_perc"),
        (Completed, "request_finish_total"),
    ]),
];

/// What a server is called whose pod names its series.
pub const ANNOTATED: &str = "the annotated server";

/// One series of one server.
#[derive(Clone, Debug, PartialEq)]
pub struct Pattern {
    /// Lower is preferred.
    pub(crate) rank: usize,
    pub(crate) server: &'static str,
    pub(crate) role: Role,
    pub(crate) name: String,
    pub(crate) labels: Vec<(String, String)>,
}

impl Pattern {
    /// Takes `name` or `name{label="value"}`.
    pub(crate) fn new(rank: usize, server: &'static str, role: Role, text: &str) -> Option<Self> {
        let line = format!("{text} 0");
        let series = exposition::parse(line.as_bytes()).next()?.1.ok()?;
        let labels =
            series.labels().map(|(name, value)| (name.to_owned(), value.into_owned())).collect();
        series.timestamp.is_none().then(|| Self {
            rank,
            server,
            role,
            name: series.name.to_owned(),
            labels,
        })
    }
}

/// The series of all known servers. Gateways and collectors turn the colon of a prefix into an
/// underscore.
pub fn known() -> &'static [Pattern] {
    static KNOWN: LazyLock<Vec<Pattern>> = LazyLock::new(|| {
        let mut patterns = Vec::new();
        for (rank, (server, rows)) in SERVERS.iter().enumerate() {
            for (role, text) in *rows {
                let spellings =
                    [Some((*text).to_owned()), text.contains(':').then(|| text.replace(':', "_"))];
                patterns.extend(
                    spellings
                        .iter()
                        .flatten()
                        .filter_map(|text| Pattern::new(rank, server, *role, text)),
                );
            }
        }
        patterns
    });
    &KNOWN
}

/// A regular expression for the names of those series.
pub fn names_expression() -> String {
    known().iter().map(|pattern| pattern.name.as_str()).collect::<Vec<_>>().join("|")
}
