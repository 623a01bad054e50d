//! The value rules that need a cluster and time, on a world that the tests move by hand.
#![allow(clippy::unwrap_used)]

mod backlog;
mod counters;
mod devices;
mod groups;
mod hidden_queues;
mod history;
mod names;
mod own_pages;
mod pods;
mod scale;
mod totals;

use std::time::Duration;

use gpuscale_core::catalog::Names;
use gpuscale_core::catalog::SourceId;
use gpuscale_core::cluster::{Cluster, Group, GroupKind};
use gpuscale_core::cluster::{Phase, Pod, Reference};
use gpuscale_core::parse::Page;
use gpuscale_core::query::{Options, Query, Subject, View, Which};
use gpuscale_core::store::Store;

const UTIL: &str = "DCGM_FI_DEV_GPU_UTIL";
const ENGINE: &str = "DCGM_FI_PROF_GR_ENGINE_ACTIVE";
const MEMORY: &str = "DCGM_FI_DEV_FB_USED";
const START: i64 = 1_790_000_000_000;

struct World {
    names: Names,
    cluster: Cluster,
    store: Store,
    now: i64,
}

/// A series for a pod in the namespace `n`, or with "" for none.
fn line(field: &str, gpu: &str, pod: &str, value: impl std::fmt::Display) -> String {
    format!("{field}{{UUID=\"{gpu}\",namespace=\"n\",pod=\"{pod}\",container=\"main\"}} {value}\n")
}

fn reference(kind: &str, name: &str) -> Reference {
    Reference { kind: kind.into(), name: name.into() }
}

fn exporter(node: &str) -> SourceId {
    SourceId::Exporter { node: node.into(), uid: "1".into() }
}

impl World {
    fn new() -> Self {
        let names = Names::new(["mine=dcgm_gpu_utilization"]).unwrap();
        Self {
            names,
            cluster: Cluster::default(),
            store: Store::new(Duration::from_secs(30)),
            now: START + 60_000,
        }
    }

    /// Adds a Ready pod with one GPU. The Deployment and the Service are named as the pod is, up to
    /// its "-".
    fn pod(&mut self, name: &str, node: &str) {
        let app = name.split('-').next().unwrap();
        let group = Group { selector: format!("app={app}").parse().ok(), ..Group::default() };
        let replicas = Group { controller: Some(reference("Deployment", app)), ..group.clone() };
        self.cluster.set_group(GroupKind::ReplicaSet, "n", name, Some(replicas));
        self.cluster.set_group(GroupKind::Service, "n", app, Some(group.clone()));
        self.cluster.set_group(GroupKind::Deployment, "n", app, Some(group));
        let pod = Pod {
            namespace: "n".into(),
            name: name.into(),
            labels: std::sync::Arc::new([("app".into(), app.into())].into()),
            node: node.into(),
            controller: Some(reference("ReplicaSet", name)),
            gpus: vec![("main".into(), 1)],
            phase: Phase::Running,
            ready: true,
            started: START,
            all_containers_running: true,
            ..Pod::default()
        };
        self.cluster.set_pod("n", name, Some(pod));
    }

    fn edit(&mut self, name: &str, change: impl FnOnce(&mut Pod)) {
        let mut pod = self.cluster.namespace("n").pod(name).unwrap().clone();
        change(&mut pod);
        self.cluster.set_pod("n", name, Some(pod));
    }

    fn read_from(&mut self, id: &SourceId, page: &str) {
        self.store.add(id.clone());
        self.store.record(id, Ok(Page::read(page.as_bytes(), 1 << 20).unwrap()), self.now);
    }

    fn read(&mut self, node: &str, page: &str) {
        self.read_from(&exporter(node), page);
    }

    /// Reads the page at the end of each of the next seconds.
    fn run(&mut self, seconds: u32, node: &str, page: &str) {
        for _ in 0..seconds {
            self.now += 1000;
            self.read(node, page);
        }
    }

    fn view(&self) -> View<'_> {
        View { names: &self.names, cluster: &self.cluster, store: &self.store, now: self.now }
    }

    fn ask(&self, subject: Subject<'_>, metric: &str, selector: &str) -> Result<Vec<f64>, String> {
        let options = Options::new(selector.parse().unwrap(), Duration::from_secs(15))
            .map_err(|e| e.to_string())?;
        let answer = self
            .view()
            .answer(&Query { namespace: "n", subject, metric, options })
            .map_err(|e| e.to_string())?;
        Ok(answer.iter().map(|(_, sample)| (sample.value * 1000.0).round() / 1000.0).collect())
    }

    /// As the server does before it answers.
    fn keep_windows_for(&mut self, pod: &str, metric: &str) {
        let options = Options::new(Default::default(), Duration::from_secs(15)).unwrap();
        let subject = Subject::Pods(Which::Named(pod));
        let query = Query { namespace: "n", subject, metric, options };
        let series = self.view().series_without_window(&query);
        self.store.keep_windows(&series);
        assert!(self.view().series_without_window(&query).is_empty());
    }

    fn of_pod(&self, name: &str, metric: &str) -> Result<f64, String> {
        Ok(self.ask(Subject::Pods(Which::Named(name)), metric, "")?[0])
    }

    fn of(&self, kind: GroupKind, name: &str, metric: &str) -> Result<f64, String> {
        Ok(self.ask(Subject::Groups(kind, Which::Named(name)), metric, "")?[0])
    }
}

#[track_caller]
fn assert_absent<T: std::fmt::Debug>(result: Result<T, String>, text: &str) {
    let reason = result.unwrap_err();
    assert!(reason.contains(text), "{reason}");
}
