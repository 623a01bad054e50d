//! Users who each hold a conversation with real engines, and what those say was cached.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::client::client;

/// Each engine must serve its model under this name.
pub const MODEL: &str = "chat";
const USERS: usize = 12;
const TURNS: usize = 5;
const AT_ONCE: usize = 2;
const WORDS: [&str; 8] = ["red", "cat", "sun", "map", "cup", "sea", "owl", "ink"];
/// In words.
const FIRST_MESSAGE: usize = 300;
const LATER_MESSAGE: usize = 100;
/// vLLM on a CPU caches whole blocks of this many tokens.
const BLOCK_TOKENS: u64 = 128;

/// Of all turns but each user's first.
pub struct LaterTurns(Vec<Turn>);

struct Turn {
    prompt_tokens: u64,
    cached_tokens: u64,
    /// Whether all of the user's last prompt was cached.
    is_hit: bool,
    first_token: Duration,
}

struct User {
    messages: Vec<Value>,
    last_prompt_tokens: u64,
}

fn message(words: usize) -> Value {
    let words = Vec::from_iter((0..words).filter_map(|_| fastrand::choice(WORDS)));
    json!({"role": "user", "content": words.join(",")})
}

impl User {
    async fn speak(&mut self, address: SocketAddr) -> Result<Turn> {
        let words = if self.last_prompt_tokens == 0 { FIRST_MESSAGE } else { LATER_MESSAGE };
        self.messages.push(message(words));
        let body = json!({
            "model": MODEL, "messages": self.messages, "max_tokens": 1, "temperature": 0,
            "stream": true, "stream_options": {"include_usage": true},
            // A model of random weights would else give bytes that are no text.
            "grammar": "root ::= [a-z]+",
        });
        let request = client()?.post(format!("http://{address}/v1/chat/completions"));
        let request = request.header("content-type", "application/json").body(body.to_string());
        let began = Instant::now();
        let text = request.send().await?.error_for_status()?.text().await?;
        let first_token = began.elapsed();

        let events = text.lines().filter_map(|line| line.strip_prefix("data: "));
        let mut events = events.filter_map(|event| serde_json::from_str::<Value>(event).ok());
        let usage =
            events.rfind(|it| it["usage"].is_object()).context(text.clone())?["usage"].take();
        let prompt_tokens = usage["prompt_tokens"].as_u64().context(text.clone())?;
        let cached_tokens = usage["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap_or(0);
        let before = std::mem::replace(&mut self.last_prompt_tokens, prompt_tokens);
        self.messages.push(json!({"role": "assistant", "content": "Go on."}));
        let is_hit = cached_tokens + BLOCK_TOKENS > before;
        Ok(Turn { prompt_tokens, cached_tokens, is_hit, first_token })
    }
}

impl LaterTurns {
    /// In each round all users speak, in a new order, and each to any of the addresses. An answer has one
    /// token.
    pub async fn through(addresses: &[SocketAddr]) -> Result<Self> {
        let system = json!({"role": "system", "content": "You answer in few words."});
        let user = |_| User { messages: vec![system.clone()], last_prompt_tokens: 0 };
        let mut users = Vec::from_iter((0..USERS).map(user));
        let mut turns = Vec::new();
        for _ in 0..TURNS {
            fastrand::shuffle(&mut users);
            let speak = |user| User::speak(user, addresses[fastrand::usize(..addresses.len())]);
            let round = stream::iter(Vec::from_iter(users.iter_mut().map(speak)));
            turns.extend(round.buffer_unordered(AT_ONCE).try_collect::<Vec<_>>().await?);
        }
        Ok(Self(turns.split_off(USERS)))
    }

    pub fn hit_share(&self) -> f64 {
        self.0.iter().filter(|turn| turn.is_hit).count() as f64 / self.0.len() as f64
    }

    /// Of their prompts' tokens.
    pub fn cached_share(&self) -> f64 {
        let sum = |tokens: fn(&Turn) -> u64| self.0.iter().map(tokens).sum::<u64>() as f64;
        sum(|turn| turn.cached_tokens) / sum(|turn| turn.prompt_tokens)
    }

    pub fn first_token(&self, percentile: usize) -> Duration {
        let mut times = Vec::from_iter(self.0.iter().map(|turn| turn.first_token));
        times.sort();
        times[times.len() * percentile / 100]
    }
}
