//! Takes a sleeping workload from 0 replicas to 1. It needs nothing of the server.

use std::time::Duration;

use gpuscale_api::autoscaler::GpuAutoscaler;
use kube::Api;
use tokio::time::sleep;

use super::target::{Reading, Target, call};
use crate::queue::{Dispatcher, Orders};
use crate::switchboard::Switchboard;

const PAUSE: Duration = Duration::from_millis(250);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

pub struct Waker<'a> {
    pub board: &'a Switchboard,
    pub target: &'a Target,
    pub autoscalers: Api<GpuAutoscaler>,
    pub name: &'a str,
}

impl Waker<'_> {
    /// Ends if the target has been made anew, with other pods.
    pub async fn run(&self) {
        let may_have_none = |queue: &Dispatcher| queue.would_wake() || !queue.expects_pods();
        loop {
            self.board.until_holding(|queue| queue.is_starved() && may_have_none(queue)).await;
            let outcome = match self.target.read().await {
                Ok(scale) if scale.selector != self.target.selector => return,
                Ok(scale) if scale.replicas == 0 => self.wake_or_refuse(&scale).await,
                outcome => outcome.map(drop),
            };
            if let Err(error) = &outcome {
                tracing::warn!(error = format!("{error:#}"), "cannot wake the workload");
            }
            sleep(if outcome.is_ok() { PAUSE } else { PAUSE_AFTER_ERROR }).await;
        }
    }

    async fn wake_or_refuse(&self, scale: &Reading) -> anyhow::Result<()> {
        if !self.would_wake() {
            // The watch may have yet to show the mark.
            if let Some(autoscaler) = call(self.autoscalers.get_opt(self.name)).await? {
                self.board.edit(|queue, now| queue.set_orders(now, &Orders::of(&autoscaler)));
            }
        }
        if self.would_wake() {
            self.board.edit(|queue, _| queue.note_no_replicas());
            if self.target.raise_to_one(scale).await? {
                tracing::info!("woke the workload");
            }
        } else if self.target.read().await? == *scale {
            // Had it changed, the mark might have been taken off after another pod's waking.
            self.board.refuse_all_held();
        }
        Ok(())
    }

    fn would_wake(&self) -> bool {
        self.board.view(|queue, _| queue.would_wake())
    }
}
