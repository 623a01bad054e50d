//! The models and adapters that an engine's page names, for a gateway that may not read its list.

use std::collections::BTreeSet;

use super::exposition;

/// By how its series begin: the label with a model's name, or with several between commas.
const LABELS: [(&str, &str); 6] = [
    ("vllm:", "model_name"),
    ("vllm:lora_requests_info", "running_lora_adapters"),
    ("vllm:lora_requests_info", "waiting_lora_adapters"),
    ("sglang:", "model_name"),
    ("sglang_", "model_name"),
    ("nv_inference_", "model"),
];

pub fn model_names(page: &[u8]) -> Vec<String> {
    let mut names = BTreeSet::new();
    for series in exposition::parse(page).filter_map(|(_, line)| line.ok()) {
        let names_models = |label: &str| {
            LABELS.iter().any(|(start, wanted)| label == *wanted && series.name.starts_with(start))
        };
        for (_, text) in series.labels().filter(|(label, _)| names_models(label)) {
            names.extend(text.split(',').filter(|name| !name.is_empty()).map(String::from));
        }
    }
    super::storable_names(names.into_iter().collect())
}
