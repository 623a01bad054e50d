//! One GpuAutoscaler's loop: gather a step's input, and carry out its output.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gpuscale_api::autoscaler::GpuAutoscaler;
use gpuscale_control::{Controller, Input, Now, Options, Outcome, Output, Snapshot, needs_engines};
use kube::{Client, ResourceExt};
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::scale::ScaleClient;
use super::{pod_costs, report};
use crate::collect::Demand;
use crate::state::{self, State};

const PERIOD: Duration = Duration::from_secs(1);
const ROUND_LIMIT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Context {
    pub client: Client,
    pub state: Arc<State>,
    pub demand: Demand,
    pub options: Options,
}

pub struct Driver {
    context: Context,
    namespace: String,
    autoscaler: GpuAutoscaler,
    controller: Controller,
    scale: ScaleClient,
    began: Instant,
}

impl Driver {
    pub fn new(context: Context, autoscaler: GpuAutoscaler) -> Self {
        let namespace = autoscaler.namespace().unwrap_or_default();
        Self {
            controller: Controller::new(&autoscaler, context.options),
            scale: ScaleClient::new(&context.client, &namespace, &autoscaler.spec.scale_target_ref),
            began: Instant::now(),
            context,
            namespace,
            autoscaler,
        }
    }

    pub async fn run(mut self) {
        let mut ticks = interval(PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            if timeout(ROUND_LIMIT, self.round()).await.is_err() {
                let name = self.autoscaler.name_any();
                tracing::warn!(namespace = self.namespace, name, "the API server does not answer");
            }
        }
    }

    async fn round(&mut self) {
        let target = self.snapshot().await;
        let now = Now { wall: state::now(), steady: self.began.elapsed() };
        let input = Input { now, autoscaler: &self.autoscaler, target };
        let client = &self.context.client;
        let report = match self.controller.step(&input) {
            Output::Report(report) => report,
            Output::Rescale(rescale) => {
                pod_costs::write(client, &self.namespace, &rescale.cost_changes).await;
                let outcome = self.scale.write(rescale.from, rescale.to()).await;
                if outcome == Outcome::Written {
                    tracing::info!(
                        namespace = self.namespace,
                        name = self.autoscaler.name_any(),
                        from = rescale.from,
                        decision = %rescale.decision,
                        "scaled"
                    );
                }
                self.controller.rescaled(&input, &rescale, outcome)
            }
        };
        report::write(client, &self.autoscaler, report).await;
    }

    async fn snapshot(&mut self) -> Result<Snapshot, String> {
        let scale = self.scale.recent().await?;
        let Context { state, demand, .. } = &self.context;
        if scale.replicas > 0 && needs_engines(&self.autoscaler.spec, &state.names) {
            let namespace = &self.namespace;
            demand
                .read_engines(|view| view.cluster.namespace(namespace).matching(&scale.selector))
                .await;
        }
        Ok(state.view(|view| Snapshot::take(view, &self.autoscaler, &scale)))
    }
}
