//! The flags of `gpuscale replay` that describe a pod's engine.

use std::time::Duration;

use anyhow::bail;
use gpuscale_replay::trace::Sizes;
use gpuscale_sim::engine::{Batching, Model};

use crate::process::duration_within;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Kind {
    /// A request takes as long on a full pod as on an empty one
    Slots,
    /// As vLLM: every answer slows down as the batch grows
    Batching,
}

#[derive(clap::Args)]
#[group(id = "engine-flags")]
pub struct Arguments {
    /// How a pod runs its requests
    #[arg(long, default_value = "slots")]
    pub engine: Kind,
    /// The requests that one pod runs at once. With batching the default is 256
    #[arg(
        long,
        value_name = "N",
        default_value = "8",
        default_value_if("engine", "batching", "256")
    )]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    slots: u32,
    /// With slots, for a trace with token counts: the time that one input token takes
    #[arg(long, value_name = "DURATION", default_value = "0.2ms")]
    #[arg(default_value_if("engine", "batching", None), value_parser = duration_within(0.0, 60.0))]
    input_token_time: Option<Duration>,
    /// The same for one output token
    #[arg(long, value_name = "DURATION", default_value = "60ms")]
    #[arg(default_value_if("engine", "batching", None), value_parser = duration_within(0.0, 60.0))]
    output_token_time: Option<Duration>,
    /// With batching: the time of an empty step [default: 16.442ms]
    #[arg(long, value_name = "DURATION", value_parser = duration_within(0.001, 60.0))]
    step_time: Option<Duration>,
    /// What each running answer adds to a step [default: 18.21us]
    #[arg(long, value_name = "DURATION", value_parser = duration_within(0.0, 1.0))]
    step_time_per_answer: Option<Duration>,
    /// What each prompt token adds to a step [default: 47.84us]
    #[arg(long, value_name = "DURATION", value_parser = duration_within(0.0, 1.0))]
    step_time_per_prompt_token: Option<Duration>,
    /// The most tokens in one step [default: 2048]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(16..=1_000_000))]
    step_tokens: Option<u32>,
    /// The tokens that a pod's KV cache holds [default: 467280]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    kv_cache_tokens: Option<u64>,
}

impl Arguments {
    pub fn model(&self) -> Model {
        if self.engine == Kind::Slots {
            return Model::Slots(self.slots);
        }
        let usual = Batching::LLAMA_8B;
        let or = |time: Option<Duration>, usual| time.map_or(usual, |it| it.as_nanos() as u64);
        Model::Batching(Batching {
            slots: self.slots,
            step: or(self.step_time, usual.step),
            for_answer: or(self.step_time_per_answer, usual.for_answer),
            for_prompt_token: or(self.step_time_per_prompt_token, usual.for_prompt_token),
            step_tokens: self.step_tokens.unwrap_or(usual.step_tokens),
            cache_tokens: self.kv_cache_tokens.unwrap_or(usual.cache_tokens),
        })
    }

    pub fn sizes(&self) -> anyhow::Result<Sizes> {
        match (self.engine, self.input_token_time, self.output_token_time) {
            (Kind::Slots, Some(input), Some(output)) => Ok(Sizes::Durations {
                input_token: input.as_secs_f64(),
                output_token: output.as_secs_f64(),
            }),
            (Kind::Batching, None, None) => Ok(Sizes::Tokens),
            _ => bail!(
                "--input-token-time and --output-token-time need --engine slots; with batching, \
                 use --step-time-per-prompt-token and --step-time"
            ),
        }
    }

    /// One that is given, and means something only with batching.
    pub fn batching_flag(&self) -> Option<&'static str> {
        let flags = [
            ("--step-time", self.step_time.is_some()),
            ("--step-time-per-answer", self.step_time_per_answer.is_some()),
            ("--step-time-per-prompt-token", self.step_time_per_prompt_token.is_some()),
            ("--step-tokens", self.step_tokens.is_some()),
            ("--kv-cache-tokens", self.kv_cache_tokens.is_some()),
        ];
        flags.into_iter().find_map(|(flag, is_given)| is_given.then_some(flag))
    }
}
