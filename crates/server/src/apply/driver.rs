//! One GpuAutoscaler's loop: gather a step's input, and carry out its output.

use std::sync::Arc;
use std::time::Duration;

use gpuscale_api::autoscaler::GpuAutoscaler;
use gpuscale_control::{
    Controller, Exchange, Input, Now, Options, Outcome, Output, Rescale, Snapshot, pages_needed,
};
use gpuscale_core::schedule::since_tick;
use kube::api::ListParams;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::election::Term;
use super::scale::ScaleClient;
use super::update;
use crate::collect::Demand;
use crate::state::{self, State};
use crate::watch::gpu_autoscalers::Objects;

const ROUND_LIMIT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Context {
    pub client: Client,
    pub state: Arc<State>,
    pub demand: Demand,
    pub options: Options,
    pub objects: watch::Receiver<Objects>,
    pub term: Term,
}

/// One namespace's, with its clock.
pub struct SharedExchange {
    exchange: Mutex<Exchange>,
    began: Instant,
}

impl Default for SharedExchange {
    fn default() -> Self {
        Self { exchange: Mutex::default(), began: Instant::now() }
    }
}

impl SharedExchange {
    fn with<T>(&self, act: impl FnOnce(&mut Exchange, f64) -> T) -> T {
        act(&mut self.exchange.lock(), self.began.elapsed().as_secs_f64())
    }
}

pub struct Driver {
    context: Context,
    exchange: Arc<SharedExchange>,
    /// The object's namespace and name.
    key: (String, String),
    controller: Controller,
    has_taken_over: bool,
    scale: ScaleClient,
    began: Instant,
}

impl Driver {
    pub fn new(
        context: Context,
        exchange: Arc<SharedExchange>,
        key: (String, String),
        autoscaler: &GpuAutoscaler,
    ) -> Self {
        Self {
            controller: Controller::new(autoscaler, context.options),
            scale: ScaleClient::new(&context.client, &key.0, &autoscaler.spec.scale_target_ref),
            has_taken_over: false,
            began: Instant::now(),
            context,
            exchange,
            key,
        }
    }

    pub async fn run(mut self) {
        // A new leader's drivers would otherwise all step in one burst.
        sleep(since_tick(&self.key.1, Duration::from_secs(1), state::now())).await;
        loop {
            let began = Instant::now();
            if let Some(autoscaler) = self.newest_object()
                && timeout(ROUND_LIMIT, self.round(&autoscaler)).await.is_err()
            {
                let (namespace, name) = &self.key;
                tracing::warn!(namespace, name, "the API server does not answer");
            }
            sleep_until(began + self.controller.time_to_next_step()).await;
        }
    }

    fn newest_object(&self) -> Option<Arc<GpuAutoscaler>> {
        self.context.objects.borrow().get(&self.key).cloned()
    }

    async fn round(&mut self, autoscaler: &GpuAutoscaler) {
        if !self.has_taken_over && !self.take_over(autoscaler).await {
            return;
        }
        let target = self.snapshot(autoscaler).await;
        let now = Now { wall: state::now(), steady: self.began.elapsed() };
        let input = Input { now, autoscaler, target };
        self.context.state.autoscalers.steps.inc();
        let update = match self.controller.step(&input) {
            Output::Update(update) => update,
            Output::Rescale(rescale) => {
                let outcome = self.rescale(autoscaler, &rescale).await;
                self.controller.rescaled(&input, &rescale, outcome)
            }
        };
        let stake = self.controller.take_stake();
        self.exchange.with(|exchange, now| exchange.post(now, &self.key.1, stake));
        if self.context.term.lasts() {
            update::write(&self.context.client, autoscaler, update, &self.context.term).await;
        }
    }

    /// Goes on from the stored status, and says whether it could. The watch may not have shown an
    /// earlier leader's last write, and to lose `asleepSince` would turn a sleep into a pause.
    async fn take_over(&mut self, watched: &GpuAutoscaler) -> bool {
        let (namespace, name) = &self.key;
        let api = Api::<GpuAutoscaler>::namespaced(self.context.client.clone(), namespace);
        // The role allows a list, and no get.
        let only_this = ListParams::default().fields(&format!("metadata.name={name}"));
        let stored = match api.list(&only_this).await {
            Ok(list) => list.items.into_iter().find(|it| it.metadata.uid == watched.metadata.uid),
            Err(error) => {
                tracing::warn!(namespace, name, %error, "cannot read a GpuAutoscaler");
                None
            }
        };
        let Some(GpuAutoscaler { status, .. }) = stored else { return false };
        let autoscaler = GpuAutoscaler { status, ..watched.clone() };
        self.controller = Controller::new(&autoscaler, self.context.options);
        self.has_taken_over = true;
        true
    }

    async fn snapshot(&mut self, autoscaler: &GpuAutoscaler) -> Result<Snapshot, String> {
        let Context { client, state, demand, .. } = &self.context;
        let (namespace, name) = &self.key;
        if !self.scale.is_of(&autoscaler.spec.scale_target_ref) {
            self.scale = ScaleClient::new(client, namespace, &autoscaler.spec.scale_target_ref);
        }
        let mut scale = self.scale.recent(state).await?;
        if scale.replicas > 0 && self.controller.needs_fresh_replicas(autoscaler) {
            scale = self.scale.fresh().await?;
        }
        if scale.replicas > 0 {
            let reading = demand.read_pages(|view| {
                let pods = view.cluster.namespace(namespace).matching(&scale.selector);
                pages_needed(view, &autoscaler.spec, pods)
            });
            reading.await;
        }
        Ok(state.view(|view| {
            let mut snapshot = Snapshot::take(view, autoscaler, &scale);
            let site = |node: &str| view.cluster.nodes.site(node);
            snapshot.trade = self.exchange.with(|exchange, now| exchange.trade(now, name, site));
            snapshot
        }))
    }

    async fn rescale(&mut self, autoscaler: &GpuAutoscaler, rescale: &Rescale) -> Outcome {
        let Context { objects, term, .. } = &self.context;
        // The term may end, or the spec be edited, while it waits for the API server.
        let decided = Instant::now();
        let is_fresh = || rescale.to() >= rescale.from || decided.elapsed() <= Rescale::VALID_FOR;
        let may_write = || {
            let is_same = |newest: &Arc<GpuAutoscaler>| newest.spec == autoscaler.spec;
            term.lasts() && objects.borrow().get(&self.key).is_some_and(is_same)
        };
        let (namespace, name) = &self.key;
        let outcome = self.scale.write(rescale, may_write, is_fresh).await;
        if outcome == Outcome::Written {
            let Rescale { from, decision, .. } = rescale;
            tracing::info!(namespace, name, from, %decision, "scaled");
            self.context.state.autoscalers.count_scaling(&self.key, rescale.reason());
        }
        outcome
    }
}
