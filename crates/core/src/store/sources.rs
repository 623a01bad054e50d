//! All sources, filed by what each may be believed about.

use std::collections::HashMap;
use std::time::Duration;

use smallvec::SmallVec;

use super::counted::SeriesHistory;
use super::gateway_source::GatewayPodSource;
use super::source::Source;
use crate::catalog::{Absence, Field, PodKey, ReadFailure, SourceId};
use crate::cluster::Pod;
use crate::parse::{Page, PageValues, Wanted};

/// Up to this size every field keeps a window. Beyond it only the usual ones do, and those given to
/// `keep_windows`.
const SMALL_CLUSTER_NODES: usize = 64;
const SMALL_PAGE_DEVICES: usize = 512;

/// In order of preference. A node or a pod nearly always has just one.
type Sources = SmallVec<[Source; 1]>;

#[derive(Debug)]
pub struct Store {
    max_age: Duration,
    on_node: foldhash::HashMap<String, Sources>,
    /// By the name of the pod, in whichever namespace, so that a search need not copy a key.
    of_pod: foldhash::HashMap<String, Sources>,
    /// Those that the administrator named.
    named: Sources,
    /// For each node with an exporter that may not be read, why not.
    untrusted: HashMap<String, &'static str>,
    pub(super) gateways: HashMap<PodKey, GatewayPodSource>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SourceHealth {
    pub id: SourceId,
    pub up: bool,
    /// When the last successful read began.
    pub last_read: Option<i64>,
}

impl Store {
    pub fn new(max_age: Duration) -> Self {
        Self {
            max_age,
            on_node: Default::default(),
            of_pod: Default::default(),
            named: Sources::new(),
            untrusted: HashMap::new(),
            gateways: HashMap::new(),
        }
    }

    pub fn add(&mut self, id: SourceId) {
        let sources = match &id {
            SourceId::Agent { node, .. } | SourceId::Exporter { node, .. } => {
                self.on_node.entry(node.clone()).or_default()
            }
            SourceId::Engine { pod: (_, name), .. } => self.of_pod.entry(name.clone()).or_default(),
            SourceId::Named { .. } | SourceId::Prometheus { .. } => &mut self.named,
        };
        if let Err(position) = sources.binary_search_by(|source| source.id.cmp(&id)) {
            sources.reserve_exact(1);
            sources.insert(position, Source::new(id));
        }
    }

    /// For a pod's page that is read for one metric.
    pub fn add_for(&mut self, id: SourceId, wanted: Wanted) {
        self.add(id.clone());
        if let Some(source) = self.source_mut(&id) {
            source.series = Some(SeriesHistory::new(wanted).into());
        }
    }

    pub fn remove(&mut self, id: &SourceId) {
        let Some(sources) = self.filed_with(id) else { return };
        sources.retain(|source| source.id != *id);
        if !sources.is_empty() {
            return;
        }
        if let SourceId::Engine { pod: (_, name), .. } = id {
            self.of_pod.remove(name);
        } else if let Some(node) = id.node() {
            self.on_node.remove(node);
        }
    }

    /// Takes the outcome of a read that began at `now`. A source that has been removed meanwhile
    /// stays removed.
    pub fn record(&mut self, id: &SourceId, outcome: Result<Page, ReadFailure>, now: i64) {
        let is_small_cluster = self.on_node.len() <= SMALL_CLUSTER_NODES;
        let Some(source) = self.source_mut(id) else { return };
        match outcome {
            Ok(page) => {
                let keep_all_windows = is_small_cluster && page.devices.len() <= SMALL_PAGE_DEVICES;
                source.record(page, now, keep_all_windows);
            }
            Err(failure) => source.fail(failure),
        }
    }

    /// The same for a page with the shape of the last one, which must have been plain.
    pub fn update(&mut self, id: &SourceId, values: &PageValues, now: i64) {
        if let Some(source) = self.source_mut(id) {
            source.update(values, now);
        }
    }

    pub fn set_untrusted(&mut self, nodes: HashMap<String, &'static str>) {
        self.untrusted = nodes;
    }

    pub(super) fn source_mut(&mut self, id: &SourceId) -> Option<&mut Source> {
        self.filed_with(id)?.iter_mut().find(|source| source.id == *id)
    }

    fn filed_with(&mut self, id: &SourceId) -> Option<&mut Sources> {
        match id {
            SourceId::Agent { node, .. } | SourceId::Exporter { node, .. } => {
                self.on_node.get_mut(node)
            }
            SourceId::Engine { pod: (_, name), .. } => self.of_pod.get_mut(name),
            SourceId::Named { .. } | SourceId::Prometheus { .. } => Some(&mut self.named),
        }
    }

    /// The only way from a node to GPU readings, so a discovered source can say nothing about
    /// another node's pods.
    pub(super) fn gpu_sources(&self, node: &str) -> impl Iterator<Item = &Source> {
        self.on_node.get(node).into_iter().flatten().chain(&self.named)
    }

    /// The same for the readings of a pod's engine.
    pub(super) fn engine_sources(&self, pod: &Pod) -> impl Iterator<Item = &Source> {
        self.own_sources(pod).filter(|source| source.series.is_none()).chain(&self.named)
    }

    /// The readers of the pod's own page.
    pub(super) fn own_sources(&self, pod: &Pod) -> impl Iterator<Item = &Source> {
        let is_in_namespace = |source: &&Source| matches!(&source.id, SourceId::Engine { pod: (namespace, _), .. } if *namespace == pod.namespace);
        self.of_pod.get(&pod.name).into_iter().flatten().filter(is_in_namespace)
    }

    /// The time from which all that may speak for a pod have been read with no long gap.
    pub(crate) fn read_since(&self, pod: &Pod) -> Option<i64> {
        self.gpu_sources(&pod.node).chain(self.own_sources(pod)).map(|it| it.shows_since(pod)).max()
    }

    fn all(&self) -> impl Iterator<Item = &Source> {
        self.on_node.values().chain(self.of_pod.values()).flatten().chain(&self.named)
    }

    pub(super) fn check_fresh(&self, source: &Source, now: i64) -> Result<(), Absence> {
        source.check_fresh(now, self.max_age)
    }

    pub(super) fn lack_of_source(&self, node: &str) -> Absence {
        match self.untrusted.get(node) {
            Some(why) => Absence::Untrusted { node: node.into(), why },
            None => Absence::NoSource { node: node.into() },
        }
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &str> {
        self.on_node.keys().map(String::as_str)
    }

    pub(crate) fn publishes(&self, field: &Field) -> bool {
        self.all().any(|source| source.devices.publishes(field))
    }

    pub fn health(&self, now: i64) -> impl Iterator<Item = SourceHealth> {
        self.all().map(move |source| SourceHealth {
            id: source.id.clone(),
            up: self.check_fresh(source, now).is_ok() && !source.is_wholly_frozen(),
            last_read: source.last_read,
        })
    }
}
