//! What the server's parts share.

use std::time::Duration;

use gpuscale_core::catalog::Names;
use gpuscale_core::cluster::Cluster;
use gpuscale_core::query::View;
use gpuscale_core::store::Store;
use parking_lot::RwLock;

use crate::autoscalers::Autoscalers;
use crate::liveness::Liveness;
use crate::meter::Meter;
use crate::readiness::Readiness;

pub struct State {
    pub names: Names,
    pub window: Duration,
    pub max_age: Duration,
    pub cluster: RwLock<Cluster>,
    pub store: RwLock<Store>,
    pub readiness: Readiness,
    pub liveness: Liveness,
    pub autoscalers: Autoscalers,
    pub meter: Meter,
}

impl State {
    pub fn new(names: Names, window: Duration, max_age: Duration) -> Self {
        Self {
            names,
            window,
            max_age,
            cluster: RwLock::default(),
            store: RwLock::new(Store::new(max_age)),
            readiness: Readiness::default(),
            liveness: Liveness::default(),
            autoscalers: Autoscalers::default(),
            meter: Meter::default(),
        }
    }

    /// The only place that holds both locks, so their order cannot differ.
    pub fn view<T>(&self, ask: impl FnOnce(View<'_>) -> T) -> T {
        let cluster = self.cluster.read();
        let store = self.store.read();
        ask(View { names: &self.names, cluster: &cluster, store: &store, now: now() })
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
