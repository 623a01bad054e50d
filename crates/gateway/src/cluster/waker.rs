//! Reads the target's scale, and takes a sleeping workload from 0 replicas to 1. It needs nothing of the server.

use std::time::Duration;

use gpuscale_api::autoscaler::GpuAutoscaler;
use kube::Api;
use tokio::time::sleep;

use super::target::{Pace, Reading, Target, call};
use crate::beat::next_beat;
use crate::pool::{AtZero, Orders, Pool, Scale};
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
    pub pace: &'a Pace,
}

impl Waker<'_> {
    /// Ends if the target has come to select other pods.
    pub async fn run(&self) {
        loop {
            self.until_worth_a_reading().await;
            let asked_at = self.board.now();
            let outcome = match Box::pin(self.target.read()).await {
                Ok(scale) if scale.selector != self.target.selector => return,
                Ok(scale) => Box::pin(self.act_on(asked_at, &scale)).await,
                Err(error) => Err(error),
            };
            if let Err(error) = &outcome {
                tracing::warn!(
                    autoscaler = self.name,
                    error = format!("{error:#}"),
                    "cannot read or raise the replicas"
                );
            }
            sleep(if outcome.is_ok() { PAUSE } else { PAUSE_AFTER_ERROR }).await;
        }
    }

    async fn until_worth_a_reading(&self) {
        let in_turn = async {
            sleep(PERIOD).await;
            while self.target.has_fixed_selector && !self.board.view(Pool::awaits_replicas) {
                next_beat(PERIOD).await;
            }
            self.pace.wait_for_turn().await;
        };
        tokio::select! {
            () = self.board.until_holding(Pool::needs_replicas) => {}
            () = in_turn => {}
        }
    }

    async fn act_on(&self, asked_at: Moment, reading: &Reading) -> anyhow::Result<()> {
        let at_zero = self.tell_the_pool(asked_at, reading).await?;
        let asked_at = self.board.now();
        // Had the scale changed, the mark might have been taken off after another pod's waking.
        let is_paused = at_zero == Some(AtZero::Refuse) && self.target.read().await? == *reading;
        self.board.set_paused(is_paused.then_some(asked_at));
        if at_zero == Some(AtZero::Wake) {
            if self.target.raise_to_one(reading).await? {
                tracing::info!(autoscaler = self.name, "woke the workload");
            }
            let asked_at = self.board.now();
            self.tell_the_pool(asked_at, &self.target.read().await?).await?;
        }
        Ok(())
    }

    async fn tell_the_pool(
        &self,
        asked_at: Moment,
        reading: &Reading,
    ) -> anyhow::Result<Option<AtZero>> {
        let scale = match reading.replicas {
            0 => Scale::Zero(self.read_orders().await?),
            replicas => Scale::Up(replicas),
        };
        Ok(self.board.edit(|pool, now| pool.note_scale(asked_at, now, &scale)))
    }

    /// A waking can do without them, but a refusal cannot.
    async fn read_orders(&self) -> anyhow::Result<Option<Orders>> {
        match call(self.autoscalers.get_opt(self.name)).await {
            Err(_) if self.board.view(Pool::would_wake) => Ok(None),
            read => Ok(read?.as_ref().map(Orders::of)),
        }
    }
}
