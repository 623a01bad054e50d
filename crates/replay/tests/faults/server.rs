//! The server's watches and readers, which fill the real cluster cache and the real store.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use gpuscale_core::catalog::{Names, SourceId};
use gpuscale_core::cluster::{self, Autoscaler, Cluster, Group, GroupKind, GroupScale};
use gpuscale_core::parse::{Counters, Page, PageValues};
use gpuscale_core::query::View;
use gpuscale_core::store::Store;

use crate::deployment::{Deployment, Pod, wall};

/// Between two confirmations of a watch that works.
const WATCH_PERIOD: u32 = 20;

/// What one pod's sources say.
pub struct Figures {
    pub running: f64,
    pub waiting: f64,
    pub counters: Counters,
}

pub struct Server {
    names: Names,
    pub cluster: Cluster,
    pub store: Store,
    /// By name.
    watched: BTreeMap<String, Watched>,
}

struct Watched {
    object: Arc<cluster::Pod>,
    source: Option<SourceId>,
    /// Of the exporter's page.
    series: String,
}

impl Server {
    pub fn new() -> Self {
        let store = Store::new(Duration::from_secs(30));
        Self {
            names: Names::default(),
            cluster: Cluster::default(),
            store,
            watched: BTreeMap::new(),
        }
    }

    pub fn view(&self, now: u32) -> View<'_> {
        View { names: &self.names, cluster: &self.cluster, store: &self.store, now: wall(now) }
    }

    pub fn watch_pods<'a>(&mut self, now: u32, pods: impl Iterator<Item = &'a Pod> + Clone) {
        for Pod { object, .. } in pods.clone() {
            if self.watched.get(&object.name).is_none_or(|it| !Arc::ptr_eq(&it.object, object)) {
                let old = self.watched.remove(&object.name);
                let same_run = old.as_ref().is_some_and(|old| old.object.started == object.started);
                let mut source = old.and_then(|old| old.source);
                source.take_if(|_| !same_run).inspect(|id| self.store.remove(id));
                let series = format!(
                    "DCGM_FI_DEV_GPU_UTIL{{UUID=\"{0}\",namespace=\"n\",pod=\"{0}\"}}",
                    object.name
                );
                self.watched.insert(
                    object.name.clone(),
                    Watched { object: object.clone(), source, series },
                );
                self.cluster.set_pod("n", &object.name, Some((**object).clone()));
            }
        }
        if self.watched.len() > pods.clone().count() {
            let is_gone = |name: &String| !pods.clone().any(|pod| pod.object.name == *name);
            for (name, gone) in self.watched.extract_if(.., |name, _| is_gone(name)) {
                self.cluster.set_pod("n", &name, None);
                gone.source.inspect(|id| self.store.remove(id));
            }
        }
        if now.is_multiple_of(WATCH_PERIOD) {
            self.cluster.confirm("pods", wall(now));
        }
    }

    pub fn watch_hpa(&mut self, hpa: &Autoscaler) {
        self.cluster.set_autoscaler("n", "HorizontalPodAutoscaler/llm", Some(hpa.clone()));
    }

    pub fn watch_workload(&mut self, workload: &Deployment) {
        let reference = workload.reference();
        let existing = workload.pods.len() as u32;
        let scale = GroupScale {
            wanted: workload.replicas,
            existing,
            is_ordered: workload.is_ordered,
            ..GroupScale::default()
        };
        let known = self.cluster.namespace("n").group(&reference);
        if known.is_some_and(|group| group.scale.as_deref() == Some(&scale)) {
            return;
        }
        let group = Group {
            selector: "app=llm".parse().ok(),
            scale: Some(scale.into()),
            ..Group::default()
        };
        self.cluster.set_group(GroupKind::of(&reference).unwrap(), "n", workload.name, Some(group));
        let replica_set = Group { controller: Some(reference), ..Group::default() };
        self.cluster.set_group(GroupKind::ReplicaSet, "n", workload.name, Some(replica_set));
    }

    /// Only a pod that the server knows to be serving is read, at the address that it knows.
    pub fn read_engine(&mut self, now: u32, pod: &Pod, figures: Figures) {
        let Some(watched) = self.watched.get_mut(&pod.object.name) else { return };
        if !watched.object.is_serving() || watched.object.created != pod.object.created {
            return;
        }
        let id = watched.source.get_or_insert_with(|| {
            let id = SourceId::Engine { pod: pod.object.key(), serial: 0 };
            self.store.add(id.clone());
            id
        });
        let page =
            Page::of_engine(pod.object.key(), figures.running, figures.waiting, figures.counters);
        self.store.record(id, Ok(page), wall(now));
    }

    /// Each pod has a node of its own, with an exporter. Its GPU is as busy as its slots are full.
    pub fn read_gpu(&mut self, now: u32, pod: &Pod, figures: Figures) {
        let Some(watched) = self.watched.get_mut(&pod.object.name) else { return };
        let percent =
            (100.0 * figures.running / f64::from(pod.template.model.slots())).min(100.0) as u32;
        let page = format!("{} {percent}", watched.series);
        match &watched.source {
            Some(id) => self.store.update(id, &PageValues::of(page.as_bytes()).unwrap(), wall(now)),
            None => {
                let id = SourceId::Exporter { node: pod.object.node.clone(), uid: String::new() };
                self.store.add(id.clone());
                self.store.record(
                    &id,
                    Ok(Page::read(page.as_bytes(), 1 << 20).unwrap()),
                    wall(now),
                );
                watched.source = Some(id);
            }
        }
    }
}
