//! Reads the target's scale, and takes a sleeping workload from 0 replicas to 1. It needs nothing of the server.

use std::time::Duration;

use gpuscale_api::autoscaler::GpuAutoscaler;
use kube::Api;
use tokio::time::{sleep, timeout};

use super::target::{Reading, Target, call};
use crate::pool::{Orders, Pool};
use crate::switchboard::Switchboard;
use crate::time::Moment;

const PERIOD: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(250);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

pub struct Waker<'a> {
    pub board: &'a Switchboard,
    pub target: &'a Target,
    pub autoscalers: Api<GpuAutoscaler>,
    pub name: &'a str,
}

impl Waker<'_> {
    /// Ends if the target has come to select other pods.
    pub async fn run(&self) {
        loop {
            self.until_worth_a_reading().await;
            let asked_at = self.board.now();
            let outcome = match self.target.read().await {
                Ok(scale) if scale.selector != self.target.selector => return,
                Ok(scale) => self.act_on(asked_at, &scale).await,
                Err(error) => Err(error),
            };
            if let Err(error) = &outcome {
                tracing::warn!(error = format!("{error:#}"), "cannot read or raise the replicas");
            }
            sleep(if outcome.is_ok() { PAUSE } else { PAUSE_AFTER_ERROR }).await;
        }
    }

    async fn until_worth_a_reading(&self) {
        loop {
            let is_urgent =
                timeout(PERIOD, self.board.until_holding(Pool::needs_replicas)).await.is_ok();
            if is_urgent
                || !self.target.has_fixed_selector
                || self.board.view(Pool::awaits_replicas)
            {
                return;
            }
        }
    }

    async fn act_on(&self, asked_at: Moment, scale: &Reading) -> anyhow::Result<()> {
        let may_be_paused = || scale.replicas == 0 && !self.board.view(Pool::would_wake);
        // The watch may have yet to show that the mark has come, or gone.
        if scale.replicas == 0 {
            match call(self.autoscalers.get_opt(self.name)).await {
                Ok(Some(it)) => self.board.edit(|pool, now| pool.set_orders(now, &Orders::of(&it))),
                Err(error) if may_be_paused() => return Err(error),
                Ok(None) | Err(_) => {}
            }
        }
        // Had the scale changed, the mark might have been taken off after another pod's waking.
        self.board.set_paused(may_be_paused() && self.target.read().await? == *scale);
        let wakes = self.board.edit(|pool, now| pool.note_replicas(asked_at, now, scale.replicas));
        if wakes {
            if self.target.raise_to_one(scale).await? {
                tracing::info!("woke the workload");
            }
            let asked_at = self.board.now();
            let replicas = self.target.read().await?.replicas;
            self.board.edit(|pool, now| pool.note_replicas(asked_at, now, replicas));
        }
        Ok(())
    }
}
