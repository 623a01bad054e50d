//! What routing by prefix gains, in the simulated world:
//! `cargo run --release -p gpuscale-replay --example prefixes -- load|day FOLDER`.
//!
//! The folder has the public traces that `docs/routing.md` names.

mod day;
mod load;
mod recorded;
mod traffic;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Parser, ValueEnum};
use gpuscale_replay::setup::{GatewaySetup, Setup};
use gpuscale_sim::Limits;
use gpuscale_sim::engine::{Batching, Model};
use gpuscale_sim::front::Routing;

use crate::traffic::Traffic;

#[derive(Parser)]
struct Arguments {
    question: Question,
    folder: PathBuf,
    #[arg(long, value_delimiter = ',', default_value = "chat,agent,tenants")]
    traffic: Vec<String>,
    /// For a day: about as many as its peak takes on A100s with fewest requests
    #[arg(long, default_value_t = 8)]
    pods: u32,
    /// In place of an A100, and with 5 s to the first token in place of 10
    #[arg(long)]
    h100: bool,
    /// A multiple of the usual KV cache
    #[arg(long, default_value_t = 1)]
    caches: u64,
    #[arg(long)]
    concurrency: Option<u32>,
    /// For a day, only the first counts
    #[arg(long, value_delimiter = ',', default_value = "1,2,3")]
    seeds: Vec<u64>,
    /// For a day: leave out the HPA, whose search takes most of the time
    #[arg(long)]
    skip_hpa: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Question {
    /// The highest load on a fixed fleet
    Load,
    /// The bill for a day
    Day,
}

struct Workload {
    name: String,
    traffic: Traffic,
    /// Of a run on a fixed fleet.
    seconds: f64,
    /// About the requests a second that one A100 carries with fewest requests.
    rate_of_pod: f64,
}

impl Workload {
    fn named(name: &str, folder: &Path) -> Result<Self, Box<dyn Error>> {
        let (mut traffic, seconds, rate_of_pod) = match name {
            "chat" | "unshared" => (recorded::CHAT.read(folder)?, 3600.0, 0.36),
            "synthetic" => (recorded::SYNTHETIC.read(folder)?, 7200.0, 0.2),
            "agent-a" => (recorded::AGENT_A.read(folder)?, 21_600.0, 0.08),
            "agent" => (recorded::AGENT_B.read(folder)?, 21_600.0, 0.08),
            "tenants" => (Traffic::of_system_prompts(300), 600.0, 1.8),
            "hot" => (Traffic::of_system_prompts(1), 400.0, 10.0),
            _ => return Err(format!("no traffic is named {name}").into()),
        };
        if name == "unshared" {
            traffic.0.iter_mut().flatten().for_each(|turn| turn.blocks.clear());
        }
        Ok(Self { name: name.into(), traffic, seconds, rate_of_pod })
    }
}

impl Arguments {
    /// Both are Llama 3.1 8B under vLLM 0.8.4, as fitted by the inference-sim project.
    fn engine(&self) -> Batching {
        let a100 = Batching::LLAMA_8B;
        let h100 =
            Batching { step: 5_753_000, for_answer: 6_000, for_prompt_token: 17_250, ..a100 };
        Batching {
            cache_tokens: self.caches * a100.cache_tokens,
            ..if self.h100 { h100 } else { a100 }
        }
    }

    fn setup(&self, routing: Routing) -> Setup {
        Setup {
            model: Model::Batching(self.engine()),
            cold_start: 120_000,
            limits: Limits {
                queue_wait: None,
                first_token: Some(Duration::from_secs(if self.h100 { 5 } else { 10 })),
                time_per_token: Some(Duration::from_millis(50)),
            },
            routing,
            gateway: GatewaySetup { concurrency: self.concurrency, ..GatewaySetup::USUAL },
            ..Setup::USUAL
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Arguments::parse();
    for name in &arguments.traffic {
        let workload = Workload::named(name, &arguments.folder)?;
        match arguments.question {
            Question::Load => load::print(&workload, &arguments),
            Question::Day => day::print(&workload, &arguments),
        }
    }
    Ok(())
}
