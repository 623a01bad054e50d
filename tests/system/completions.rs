//! Clients of llama.cpp's `/completion`.

use anyhow::{Context, Result, ensure};
use gpuscale_lab::readers::client::client;
use reqwest::Client;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

const TOKENS: usize = 400;

#[derive(PartialEq)]
pub enum Answered {
    ByPod,
    ThroughGateway,
}

/// It fails unless the whole answer comes.
pub async fn complete(client: Client, url: String) -> Result<Answered> {
    let body = json!({"prompt": "a", "n_predict": TOKENS, "stream": true, "ignore_eos": true, "grammar": "root ::= [a-z]+"});
    let answer = client.post(url).body(body.to_string()).send().await?.error_for_status()?;
    let is_direct = answer.headers().contains_key("keep-alive");
    let text = answer.text().await?;
    let last =
        text.trim().lines().last().and_then(|line| line.strip_prefix("data: ")).unwrap_or_default();
    let last: Value =
        serde_json::from_str(last).with_context(|| format!("the stream was cut: {last}"))?;
    ensure!(
        last["stop"] == true && last["tokens_predicted"] == TOKENS,
        "the stream was cut: {last}"
    );
    Ok(if is_direct { Answered::ByPod } else { Answered::ThroughGateway })
}

/// A client that asks again and again, on a new connection each time or on one that it keeps.
pub struct Steady {
    stop: oneshot::Sender<()>,
    answers: JoinHandle<Result<usize>>,
}

impl Steady {
    pub fn start(url: &str, keeps_connection: bool) -> Self {
        let (stop, mut stopped) = oneshot::channel();
        let url = url.to_owned();
        let answers = tokio::spawn(async move {
            let mut kept = client()?;
            let mut answers = 0;
            while answers == 0 || stopped.try_recv() == Err(oneshot::error::TryRecvError::Empty) {
                let answered = complete(kept.clone(), url.clone()).await?;
                // llama.cpp closes after a stream without saying so, and a request that is sent
                // just then fails, with no gateway in its way.
                if !keeps_connection || answered == Answered::ByPod {
                    kept = client()?;
                }
                answers += 1;
            }
            Ok(answers)
        });
        Self { stop, answers }
    }

    pub async fn finish(self, during: &str) -> Result<()> {
        drop(self.stop);
        let answers =
            self.answers.await?.with_context(|| format!("a request failed during {during}"))?;
        println!("{answers} whole answers during {during}");
        Ok(())
    }
}
