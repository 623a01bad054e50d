//! How to tell an engine that is not running, and which objective suits each.

use gpuscale_core::catalog::engine::ENGINES;
use serde_json::Value;

use crate::cluster::{items, text};

/// It has no page, so the catalogue does not know it.
pub const OLLAMA: &str = "Ollama";

pub struct Profile {
    /// The catalogue's.
    pub name: &'static str,
    /// How a part of its image's name, or of its command, begins.
    pub signs: &'static [&'static str],
    /// With none, it shows no queue.
    pub limits: &'static [(&'static str, &'static str)],
    pub why: &'static str,
    /// Without this flag or the variable beside it, it has no page.
    pub switch: Option<(&'static str, &'static str)>,
}

const TOKENS: &[(&str, &str)] = &[("firstToken", "2500ms"), ("timePerToken", "50ms")];
const WAIT: &[(&str, &str)] = &[("queueWait", "2s")];
const ON_BOUNDS: &str = "batches, so load slows its tokens before it queues. Both limits are bounds of its histograms, which count them exactly";
const BATCHES: &str = "batches, so load slows its tokens before it queues. A limit is counted exactly only on a bound of its histogram";
const SLOTS: &str = "shows its queue, and times no first token";
const NO_QUEUE: &str = "shows no queue";

const fn row(
    name: &'static str,
    signs: &'static [&'static str],
    limits: &'static [(&'static str, &'static str)],
    why: &'static str,
) -> Profile {
    Profile { name, signs, limits, why, switch: None }
}

#[rustfmt::skip]
static PROFILES: &[Profile] = &[
    row("vLLM", &["vllm"], TOKENS, ON_BOUNDS),
    Profile {
        switch: Some(("--enable-metrics", "")),
        ..row("SGLang", &["sglang"], &[("firstToken", "2s"), ("timePerToken", "60ms")], ON_BOUNDS)
    },
    row("TGI", &["tgi", "text-generation-inference", "text-generation-launcher"],
        &[("queueWait", "1684ms"), ("timePerToken", "66ms")],
        "batches, and times no first token. Both limits are just over bounds of its histograms"),
    row("TensorRT-LLM", &["trtllm-serve", "tensorrt-llm"], TOKENS, BATCHES),
    row("NIM", &["nim"], TOKENS, BATCHES),
    row("LMDeploy", &["lmdeploy"], TOKENS, BATCHES),
    row("Dynamo's frontend", &["dynamo.frontend"], TOKENS, BATCHES),
    row("Triton with vLLM", &[], TOKENS, BATCHES),
    row("Triton with TensorRT-LLM", &[], WAIT, "shows its queue, and no time per token"),
    row("Triton", &["tritonserver"], WAIT, SLOTS),
    Profile {
        switch: Some(("--metrics", "LLAMA_ARG_ENDPOINT_METRICS")),
        ..row("llama.cpp", &["llama.cpp", "llama-cpp", "llama-server"], WAIT, SLOTS)
    },
    row("Text Embeddings Inference", &["text-embeddings-inference", "text-embeddings-router"],
        &[("queueWait", "1918ms")], "has no tokens. The limit is just over a bound of its histogram"),
    row(OLLAMA, &["ollama"], &[], NO_QUEUE),
    row("BentoML", &["bentoml"], &[], NO_QUEUE),
    row("BentoML's API server", &[], &[], NO_QUEUE),
    row("BentoML's runner", &[], &[], NO_QUEUE),
    Profile {
        switch: Some(("--metrics_enable", "")),
        ..row("OpenVINO Model Server", &["model_server", "ovms"], &[], NO_QUEUE)
    },
    row("MLServer", &["mlserver"], &[], NO_QUEUE),
];

impl Profile {
    pub fn named(name: &str) -> Option<&'static Self> {
        PROFILES.iter().find(|it| it.name == name)
    }

    /// By what its containers run, or else by their images. `pod` may be a template.
    pub fn of(pod: &Value) -> Option<&'static Self> {
        let containers = || items(&pod["spec"]["containers"]).iter();
        let programs = containers().flat_map(|it| command_line(it).take_while(is_no_long_flag));
        let images = containers().map(|container| text(&container["image"]));
        let mut parts = programs.chain(images).flat_map(|word| word.split(['/', ':']));
        parts.find_map(|part| PROFILES.iter().find(|it| it.signs.iter().any(|it| begins(part, it))))
    }

    pub fn serves_llms(&self) -> bool {
        self.name == OLLAMA || ENGINES.iter().any(|it| it.name == self.name && it.serves_llms)
    }

    /// The flag without which it has no page, if the pod lacks that.
    pub fn missing_switch(&self, pod: &Value) -> Option<&'static str> {
        let (flag, name) = self.switch?;
        let mut words = items(&pod["spec"]["containers"]).iter().flat_map(command_line);
        let is_on = words.any(|word| word.split('=').next() == Some(flag));
        (!is_on && variable(pod, name).is_none()).then_some(flag)
    }
}

/// Of any of its containers.
pub fn variable<'a>(pod: &'a Value, name: &str) -> Option<&'a str> {
    let mut all = items(&pod["spec"]["containers"]).iter().flat_map(|it| items(&it["env"]));
    all.find(|it| it["name"] == name).map(|it| text(&it["value"]))
}

/// A shell's script is taken apart too.
fn command_line(container: &Value) -> impl Iterator<Item = &str> {
    let words = items(&container["command"]).iter().chain(items(&container["args"]));
    words.flat_map(|word| text(word).split_whitespace())
}

/// What follows one is a setting, such as a model's name.
fn is_no_long_flag(word: &&str) -> bool {
    !word.starts_with("--")
}

fn begins(part: &str, sign: &str) -> bool {
    part.strip_prefix(sign).is_some_and(|rest| rest.is_empty() || rest.starts_with(['-', '.', '@']))
}

#[cfg(test)]
mod tests {
    use gpuscale_core::catalog::engine::{Quirk, Role};
    use serde_json::json;

    use super::*;

    #[test]
    fn each_engine_of_the_catalogue_has_limits_if_it_shows_a_queue() {
        for engine in ENGINES.iter().filter(|it| it.quirk != Some(Quirk::Sidecar)) {
            let is_queue =
                |(role, _): &(Role, &str)| matches!(role, Role::Waiting | Role::Admitted);
            let has_limits = Profile::named(engine.name).map(|it| !it.limits.is_empty());
            assert_eq!(has_limits, Some(engine.series.iter().any(is_queue)), "{}", engine.name);
        }
    }

    #[test]
    fn an_engine_is_told_by_its_command_or_its_image_and_not_by_its_model() {
        for (image, line, expected) in [
            ("vllm/vllm-openai:v0.11", "--model acme/ollama-x", Some("vLLM")),
            ("acme/serving", "python3 -m sglang.launch_server", Some("SGLang")),
            ("acme/serving", "/opt/bin/llama-server -m a.gguf", Some("llama.cpp")),
            ("ai-dynamo/vllm-runtime", "python3 -m dynamo.frontend", Some("Dynamo's frontend")),
            ("nvidia/tritonserver:25.08-vllm-python-py3", "", Some("Triton")),
            ("ollama/ollama@sha256:0", "", Some(OLLAMA)),
            ("acme/minimal", "serve --model nim/chat", None),
        ] {
            let pod = json!({"spec": {"containers": [{"image": image, "args": [line]}]}});
            assert_eq!(Profile::of(&pod).map(|it| it.name), expected, "{image} {line}");
        }
    }
}
