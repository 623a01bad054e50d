//! The size of an engine's KV cache, from its page. A gateway sizes its index of the pod by it.

use super::exposition::{self, Series};

const VLLM_CONFIG: &str = "vllm:cache_config_info";
const SGLANG_SIZES: [&str; 2] = ["sglang:max_total_num_tokens", "sglang_max_total_num_tokens"];
const PROMPT_TOKENS: [&str; 3] =
    ["vllm:prompt_tokens_total", "sglang:prompt_tokens_total", "sglang_prompt_tokens_total"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct KvCache {
    /// Those that it can keep for later requests. Of several engines in one pod, the smallest one's,
    /// since it is not for the gateway to say which gets a request.
    pub tokens: f64,
    /// A counter, which includes the cached ones.
    pub prompt_tokens: Option<f64>,
}

impl KvCache {
    /// `None` if the page does not say.
    pub fn read(page: &[u8]) -> Option<Self> {
        let names = || PROMPT_TOKENS.into_iter().chain(SGLANG_SIZES).chain([VLLM_CONFIG]);
        let lines = exposition::parse_only(page, |name| names().any(|it| it.as_bytes() == name));
        let mut sizes = Vec::new();
        let mut counts = Vec::new();
        for series in lines.filter_map(|(_, line)| line.ok()) {
            match series.name {
                VLLM_CONFIG => sizes.extend(size_in_labels(&series)),
                name if SGLANG_SIZES.contains(&name) => sizes.push(series.value),
                _ => counts.push(series.value),
            }
        }
        let is_possible = |figure: &f64| (0.0..1e18).contains(figure);
        Some(Self {
            tokens: sizes.into_iter().filter(is_possible).reduce(f64::min)?,
            prompt_tokens: counts.into_iter().reduce(|sum, it| sum + it).filter(is_possible),
        })
    }
}

fn size_in_labels(config: &Series<'_>) -> Option<f64> {
    let label = |wanted: &str| config.labels().find(|(name, _)| *name == wanted).map(|it| it.1);
    let number = |name: &str| label(name)?.parse::<f64>().ok();
    if label("enable_prefix_caching").is_some_and(|it| it == "False") {
        return Some(0.0);
    }
    number("kv_cache_size_tokens")
        .or_else(|| Some(number("num_gpu_blocks")? * number("block_size")?))
}
