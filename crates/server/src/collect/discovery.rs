//! Keeps the agent and exporter pods, and decides which of them to believe (see "Sources" in docs/security.md).

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use gpuscale_core::catalog::SourceId;
use gpuscale_mirror::Writers;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::candidate::{Candidate, PageAddress};
use crate::readiness::Readiness;
use crate::watch::mirror;

const NO_DAEMONSET: &str = "it does not belong to a DaemonSet";

/// A namespace and a name.
type Key = (String, String);

#[derive(Clone)]
pub struct Candidates(Arc<Shared>);

#[derive(Default)]
struct Shared {
    known: Mutex<Known>,
    changed: Notify,
    kubelet_root: Option<PathBuf>,
}

#[derive(Default)]
struct Known {
    pods: HashMap<Key, Candidate>,
    daemonset_uids: HashMap<Key, String>,
}

#[derive(Default)]
pub struct Judgement {
    pub trusted: HashMap<SourceId, PageAddress>,
    /// By node.
    pub untrusted: HashMap<String, &'static str>,
    pub exporters: Exporters,
}

/// Those of `trusted`, as another reader would know them.
#[derive(Default)]
pub struct Exporters {
    pub sockets: HashSet<SocketAddr>,
    pub pods: HashSet<Key>,
}

impl Candidates {
    pub fn start(
        client: &kube::Client,
        readiness: &Readiness,
        kubelet_root: Option<PathBuf>,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        let candidates = Self(Arc::new(Shared { kubelet_root, ..Shared::default() }));
        let shared = candidates.clone();
        let mirror = mirror::awaited(Api::all(client.clone()), Writers::Tenants, readiness);
        tasks.spawn(mirror.run(move |namespace: &str, name: &str, object: Option<DaemonSet>| {
            shared.set(
                |known| &mut known.daemonset_uids,
                namespace,
                name,
                object.and_then(live_uid),
            );
        }));
        candidates
    }

    pub fn set_pod(&self, namespace: &str, name: &str, pod: Option<&Pod>) {
        self.set(
            |known| &mut known.pods,
            namespace,
            name,
            pod.and_then(|pod| Candidate::of(pod, self.0.kubelet_root.as_deref())),
        );
    }

    fn set<V: Clone + PartialEq>(
        &self,
        map: fn(&mut Known) -> &mut HashMap<Key, V>,
        namespace: &str,
        name: &str,
        value: Option<V>,
    ) {
        let key = (namespace.to_owned(), name.to_owned());
        let mut known = self.0.known.lock();
        let old = match value.clone() {
            Some(value) => map(&mut known).insert(key, value),
            None => map(&mut known).remove(&key),
        };
        if old != value {
            self.0.changed.notify_one();
        }
    }

    pub async fn changed(&self) {
        self.0.changed.notified().await;
    }

    pub fn judge(&self) -> Judgement {
        let known = self.0.known.lock();
        let mut judgement = Judgement::default();
        for ((namespace, name), Candidate { id, daemonset, page }) in &known.pods {
            // Anyone can write an owner reference, but a privileged pod's namespace is the
            // administrator's.
            let is_live = daemonset.as_ref().is_some_and(|claimed| {
                let key = (namespace.clone(), claimed.name.clone());
                known.daemonset_uids.get(&key) == Some(&claimed.uid)
            });
            match if is_live { page.clone() } else { Err(NO_DAEMONSET) } {
                Ok(page) => {
                    judgement.exporters.sockets.insert(page.socket);
                    judgement.exporters.pods.insert((namespace.clone(), name.clone()));
                    judgement.trusted.insert(id.clone(), page);
                }
                Err(why) => {
                    judgement.untrusted.insert(id.location().to_owned(), why);
                }
            }
        }
        judgement
    }
}

fn live_uid(daemonset: DaemonSet) -> Option<String> {
    let metadata = daemonset.metadata;
    metadata.uid.filter(|_| metadata.deletion_timestamp.is_none())
}
