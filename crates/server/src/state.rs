//! What the server's parts share.

use std::collections::BTreeSet;
use std::time::Duration;

use gpuscale_core::cluster::Cluster;
use gpuscale_core::metric::Names;
use gpuscale_core::query::View;
use gpuscale_core::store::Store;
use parking_lot::RwLock;
use tokio::sync::watch;

use crate::Settings;

pub struct State {
    pub names: Names,
    pub window: Duration,
    pub max_age: Duration,
    pub cluster: RwLock<Cluster>,
    pub store: RwLock<Store>,
    pub readiness: Readiness,
}

impl State {
    pub fn new(settings: &Settings) -> Self {
        Self {
            names: settings.names.clone(),
            window: settings.window,
            max_age: settings.max_age,
            cluster: RwLock::default(),
            store: RwLock::new(Store::new(settings.max_age)),
            readiness: Readiness::default(),
        }
    }

    /// Asks the autoscalers' questions now and then, so that a replica that no HPA has asked yet
    /// has their windows too.
    pub async fn rehearse(self: std::sync::Arc<Self>) {
        self.readiness.wait_until(BTreeSet::is_empty).await;
        loop {
            self.view_each(None, |view, namespace| {
                view.standing_queries(namespace).for_each(|it| drop(view.answer(&it)))
            })
            .await;
            tokio::time::sleep(Duration::from_secs(30)).await;
        }
    }

    /// The only place that holds both locks, so their order cannot differ.
    pub fn view<T>(&self, ask: impl FnOnce(View<'_>) -> T) -> T {
        ask(View {
            names: &self.names,
            cluster: &self.cluster.read(),
            store: &self.store.read(),
            now: now(),
        })
    }

    /// Goes through one namespace, or through all in order, and lets go of the locks between them.
    /// A writer that waits for a long view also holds up every answer that comes after it.
    pub async fn view_each(&self, only: Option<&str>, mut ask: impl FnMut(View<'_>, &str)) {
        let namespaces = Vec::from_iter(self.cluster.read().namespaces(only).map(String::from));
        for namespace in namespaces {
            self.view(|view| ask(view, &namespace));
            tokio::task::yield_now().await;
        }
    }
}

/// Milliseconds since the epoch.
pub fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// What stands between the server and being ready, each in words that say so.
#[derive(Clone, Default)]
pub struct Readiness(watch::Sender<BTreeSet<String>>);

impl Readiness {
    pub fn hold(&self, reason: &str) {
        self.0.send_if_modified(|reasons| reasons.insert(reason.to_owned()));
    }

    pub fn release(&self, reason: &str) {
        self.0.send_if_modified(|reasons| reasons.remove(reason));
    }

    pub fn reasons(&self) -> BTreeSet<String> {
        self.0.borrow().clone()
    }

    pub async fn wait_until(&self, holds: impl FnMut(&BTreeSet<String>) -> bool) {
        // This fails only when the sender is gone, and `self` is one.
        let _ = self.0.subscribe().wait_for(holds).await;
    }
}
