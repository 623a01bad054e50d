//! Reads the target's scale, and takes a sleeping workload from 0 replicas to 1. It needs nothing of the server.

use std::time::Duration;

use gpuscale_api::autoscaler::GpuAutoscaler;
use kube::Api;
use tokio::time::{sleep, timeout};

use super::target::{Reading, Target, call};
use crate::pool::{Orders, Pool};
use crate::switchboard::Switchboard;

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
            let outcome = match self.target.read().await {
                Ok(scale) if scale.selector != self.target.selector => return,
                Ok(scale) if scale.replicas == 0 => self.wake_or_refuse(&scale).await,
                outcome => outcome.map(|_| self.board.set_paused(false)),
            };
            if let Err(error) = &outcome {
                tracing::warn!(error = format!("{error:#}"), "cannot read or raise the replicas");
            }
            sleep(if outcome.is_ok() { PAUSE } else { PAUSE_AFTER_ERROR }).await;
        }
    }

    /// A request that has no pod does not wait for the period. With no pods and no sleep, only the
    /// replicas tell a pause from a rollout.
    async fn until_worth_a_reading(&self) {
        let may_have_none = |pool: &Pool| pool.would_wake() || !pool.expects_pods();
        loop {
            let starved = self.board.until_holding(|pool| pool.is_starved() && may_have_none(pool));
            let is_starved = timeout(PERIOD, starved).await.is_ok();
            if is_starved || !self.target.has_fixed_selector || !self.board.view(Pool::expects_pods)
            {
                return;
            }
        }
    }

    async fn wake_or_refuse(&self, scale: &Reading) -> anyhow::Result<()> {
        if !self.board.view(Pool::would_wake) {
            // The watch may have yet to show the mark.
            if let Some(autoscaler) = call(self.autoscalers.get_opt(self.name)).await? {
                self.board.edit(|pool, now| pool.set_orders(now, &Orders::of(&autoscaler)));
            }
        }
        if !self.board.view(Pool::would_wake) {
            // Had it changed, the mark might have been taken off after another pod's waking.
            self.board.set_paused(self.target.read().await? == *scale);
        } else if self.board.view(Pool::is_starved) {
            self.board.edit(|pool, _| pool.note_no_replicas());
            if self.target.raise_to_one(scale).await? {
                tracing::info!("woke the workload");
            }
        }
        Ok(())
    }
}
