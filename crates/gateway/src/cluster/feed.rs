//! One watch of pods for all workloads. It keeps none of them, so it lists anew for each workload
//! that joins.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use gpuscale_core::selector::Selector;
use gpuscale_mirror::{Mirror, Writers};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::pods::Pods;

/// Between two lists, so that many workloads which join at once take few.
const SHORTEST_WATCH: Duration = Duration::from_millis(500);

pub struct Feed {
    api: Api<Pod>,
    /// Otherwise it watches only the pods of its one workload.
    is_shared: bool,
    state: Mutex<State>,
    joined: Notify,
    listed: Notify,
}

#[derive(Default)]
struct State {
    readers: HashMap<u64, Reader>,
    last_id: u64,
    last_selector: String,
}

struct Reader {
    /// `None` selects no pod.
    selector: Option<Selector>,
    pods: Pods,
    /// During a list that began after it joined: those of its pods that this has yet to show.
    unconfirmed: Option<HashSet<String>>,
}

/// The workload has its pods until this is dropped.
pub struct Subscription {
    feed: Arc<Feed>,
    id: u64,
}

impl Feed {
    pub fn new(api: Api<Pod>, is_shared: bool) -> Self {
        Self {
            api,
            is_shared,
            state: Mutex::default(),
            joined: Notify::new(),
            listed: Notify::new(),
        }
    }

    pub fn subscribe(self: &Arc<Self>, selector: &str, pods: Pods) -> Subscription {
        let mut state = self.state.lock();
        state.last_id += 1;
        state.last_selector = selector.to_owned();
        let id = state.last_id;
        state
            .readers
            .insert(id, Reader { selector: selector.parse().ok(), pods, unconfirmed: None });
        self.joined.notify_one();
        Subscription { feed: self.clone(), id }
    }

    pub async fn run(self: Arc<Self>) {
        self.joined.notified().await;
        loop {
            let next_list = async {
                tokio::join!(self.listed.notified(), sleep(SHORTEST_WATCH));
                self.joined.notified().await;
            };
            tokio::select! {
                biased;
                () = next_list => {}
                () = self.watch() => {}
            }
        }
    }

    async fn watch(self: &Arc<Self>) {
        let (confirmed, fed) = (self.clone(), self.clone());
        let mirror = Mirror::new(self.api.clone(), Writers::Tenants, move || confirmed.confirm());
        let mirror = {
            let mut state = self.state.lock();
            for reader in state.readers.values_mut() {
                reader.unconfirmed = Some(reader.pods.names().cloned().collect());
            }
            if self.is_shared { mirror } else { mirror.labelled(&state.last_selector) }
        };
        mirror.run(move |_: &str, name: &str, pod: Option<Pod>| fed.set(name, pod.as_ref())).await;
    }

    fn set(&self, name: &str, pod: Option<&Pod>) {
        for Reader { selector, pods, unconfirmed } in self.state.lock().readers.values_mut() {
            let is_selected =
                |pod: &&Pod| selector.as_ref().is_some_and(|it| it.matches(pod.labels()));
            let pod = pod.filter(is_selected);
            if pod.is_some() || pods.has(name) {
                pods.set(name, pod);
                unconfirmed.iter_mut().for_each(|names| _ = names.remove(name));
            }
        }
    }

    /// What a new list lacks was deleted between two watches.
    fn confirm(&self) {
        for Reader { pods, unconfirmed, .. } in self.state.lock().readers.values_mut() {
            if let Some(names) = unconfirmed.take() {
                names.iter().for_each(|name| pods.set(name, None));
                pods.note_listed();
            }
        }
        self.listed.notify_waiters();
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.feed.state.lock().readers.remove(&self.id);
    }
}
