//! Follows one GpuAutoscaler's target: finds it, has its pods watched, and wakes it.

use std::sync::Arc;
use std::time::Duration;

use gpuscale_api::autoscaler::TargetRef;
use kube::{Api, Client};
use tokio::sync::{Semaphore, watch};
use tokio::time::sleep;

use super::feed::{Feed, Subscription};
use super::models;
use super::pods::Pods;
use super::ports::TargetPort;
use super::starts::Starts;
use super::target::{Pace, Target};
use super::waker::Waker;
use crate::proxy::Proxy;
use crate::workload::{Sight, Workload};

const RETRY: Duration = Duration::from_secs(1);
/// Each takes a connection to the API server.
const SEARCHES_AT_ONCE: usize = 4;

/// What all workloads have in common.
pub struct Context {
    client: Client,
    pub namespace: String,
    pub proxy: Arc<Proxy>,
    feed: Arc<Feed>,
    searches: Semaphore,
    pace: Pace,
}

#[derive(Clone, PartialEq)]
pub struct Wanted {
    pub target: TargetRef,
    pub ports: Vec<TargetPort>,
}

pub struct Follower {
    context: Arc<Context>,
    workload: Arc<Workload>,
    starts: Arc<Starts>,
    /// The target whose pods it has.
    served: Option<(TargetRef, Subscription)>,
}

impl Context {
    pub fn new(client: Client, namespace: String, proxy: Arc<Proxy>, feed: Arc<Feed>) -> Self {
        let searches = Semaphore::new(SEARCHES_AT_ONCE);
        Self { client, namespace, proxy, feed, searches, pace: Pace::default() }
    }
}

impl Follower {
    pub fn new(context: Arc<Context>, workload: Arc<Workload>) -> Self {
        let starts = Arc::new(Starts::new(workload.board.clone()));
        Self { context, workload, starts, served: None }
    }

    /// It keeps one target's pods until it can read the next one's scale.
    pub async fn run(mut self, mut newest: watch::Receiver<Option<Wanted>>) {
        while let Ok(Some(wanted)) = newest.wait_for(Option::is_some).await.map(|it| it.clone()) {
            let follow = async {
                match self.find(&wanted.target).await {
                    Ok(target) => self.serve(&wanted, &target).await,
                    Err(error) => self.note_failure(&wanted.target, &error).await,
                }
            };
            tokio::select! {
                () = Box::pin(follow) => {}
                _ = newest.changed() => {}
            }
        }
    }

    async fn find(&self, reference: &TargetRef) -> anyhow::Result<Target> {
        let Context { client, namespace, searches, .. } = &*self.context;
        let _turn = searches.acquire().await?;
        Box::pin(Target::find(client, namespace, reference)).await
    }

    async fn note_failure(&self, reference: &TargetRef, error: &anyhow::Error) {
        let TargetRef { kind, name, .. } = reference;
        let why = format!("cannot read the scale of {kind} {name}: {error}");
        tracing::warn!("{why}");
        let Workload { board, sight, .. } = &*self.workload;
        match &self.served {
            Some((served, _)) if served == reference => {}
            Some(_) => *sight.lock() = Sight::Astray(why),
            None => {
                board.set_failure(Some(format!(
                    "the gateway cannot read the scale of {kind} {name}"
                )));
                *sight.lock() = Sight::Failing(why);
            }
        }
        sleep(RETRY).await;
        self.context.pace.wait_for_turn().await;
    }

    /// Until the target has come to select other pods.
    async fn serve(&mut self, wanted: &Wanted, target: &Target) {
        let Context { client, namespace, proxy, feed, pace, .. } = &*self.context;
        let Workload { name, board, listings, sight, .. } = &*self.workload;
        match self.served.take() {
            Some((earlier, _)) if earlier != wanted.target => listings.lock().forget(board.now()),
            Some(_) => {}
            None => *sight.lock() = Sight::Looking,
        }
        board.set_failure(None);
        let pods = Pods::new(
            self.workload.clone(),
            proxy.directory.clone(),
            wanted.ports.clone(),
            self.starts.clone(),
        );
        self.served = Some((wanted.target.clone(), feed.subscribe(&target.selector, pods)));

        let autoscalers = Api::namespaced(client.clone(), namespace);
        let waker = Waker { board, target, autoscalers, name, pace };
        tokio::select! {
            () = waker.run() => {}
            () = models::keep_learning(proxy, &self.workload, wanted.ports.len()) => {}
            () = self.starts.look_for_missing_volumes(client, namespace, pace) => {}
        }
    }
}
