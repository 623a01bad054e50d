//! Which of a store's series are believed (see "Sources" in docs/security.md).
//!
//! A GPU's series names its own pod, so any page that Prometheus scrapes could fake one. And a store
//! of several clusters may have another pod of the same name.

use std::collections::{HashMap, HashSet};
use std::net::{Ipv4Addr, SocketAddr};

use gpuscale_core::cluster::{Cluster, Pod};
use gpuscale_core::parse::stored::{NAMESPACE_LABELS, POD_LABELS};
use gpuscale_promapi::{CLUSTER_LABELS, Settings, Stored};

use crate::collect::discovery::Exporters;

const NOT_AN_EXPORTER: &str = "some of its GPU series were not scraped from an exporter of this \
    cluster, and are left out; name the exporter's with --prometheus-gpu-matchers";
const PERHAPS_A_NAMESAKE: &str = "some of its series may be of a namesake in another cluster, and \
    are left out; pick this cluster with --prometheus-matchers";
const TWO_PODS: &str = "some of its series name two pods as their target, and are left out";

pub struct Trust<'a> {
    settings: &'a Settings,
    exporters: &'a Exporters,
    /// The labels under which the answer has more than one cluster.
    differing: HashSet<&'static str>,
}

impl<'a> Trust<'a> {
    pub fn new(settings: &'a Settings, exporters: &'a Exporters, all: &[Stored]) -> Self {
        let mut first = HashMap::new();
        let clusters = all.iter().filter_map(cluster_of);
        let differing =
            clusters.filter(|(label, name)| first.entry(*label).or_insert(*name) != name);
        Self { settings, exporters, differing: differing.map(|(label, _)| label).collect() }
    }

    pub fn check_gpus(&self, series: &Stored, cluster: &Cluster) -> Result<(), &'static str> {
        if self.is_of_exporter(series) {
            return Ok(());
        }
        // What has no `instance` was made by a rule, and not scraped.
        if self.settings.gpu_matchers.trim().is_empty() && series.label("instance").is_some() {
            return Err(NOT_AN_EXPORTER);
        }
        let namespace = first(series, &["exported_namespace", "namespace", "pod_namespace"]);
        let name = first(series, &["exported_pod", "pod", "pod_name"]);
        let pod =
            namespace.zip(name).map(|(namespace, name)| cluster.namespace(namespace).pod(name));
        match pod {
            Some(None) if series.label("exported_pod").is_some() => Ok(()),
            pod => self.check_cluster(series, pod.flatten().is_some_and(has_random_name)),
        }
    }

    pub fn check_engine(&self, series: &Stored, cluster: &Cluster) -> Result<(), &'static str> {
        let Some((namespace, name)) = target(series)? else { return Ok(()) };
        let Some(pod) = cluster.namespace(namespace).pod(name) else { return Ok(()) };
        // A collector in the pod itself scrapes no address of note.
        let socket =
            socket(series).filter(|it| it.ip() != Ipv4Addr::LOCALHOST && !it.ip().is_unspecified());
        let is_here = socket.map(|socket| Some(socket.ip()) == pod.scrape_target.ip);
        let may_have_namesake = !has_random_name(pod) || cluster_of(series).is_some();
        match is_here {
            Some(true) => Ok(()),
            Some(false) if may_have_namesake && !self.has_matchers() => Err(PERHAPS_A_NAMESAKE),
            _ => self.check_cluster(series, has_random_name(pod)),
        }
    }

    /// For a series whose target does not show that it is of this cluster.
    fn check_cluster(&self, series: &Stored, is_unique: bool) -> Result<(), &'static str> {
        let is_sure =
            |(label, _)| !self.differing.contains(label) && (is_unique || self.has_matchers());
        if cluster_of(series).is_none_or(is_sure) { Ok(()) } else { Err(PERHAPS_A_NAMESAKE) }
    }

    fn has_matchers(&self) -> bool {
        !self.settings.matchers.trim().is_empty()
    }

    /// By its address, unless the store has put a name in the place of that.
    fn is_of_exporter(&self, series: &Stored) -> bool {
        if let Some(socket) = socket(series) {
            let is_one_of_several =
                cluster_of(series).is_some_and(|(it, _)| self.differing.contains(it));
            // Two clusters may use the same addresses.
            let is_another = is_one_of_several
                && series.label("exported_pod").is_some()
                && !self.names_exporter(series);
            return self.exporters.sockets.contains(&socket) && !is_another;
        }
        self.names_exporter(series)
    }

    fn names_exporter(&self, series: &Stored) -> bool {
        let pod = target(series).ok().flatten();
        pod.is_some_and(|(namespace, name)| {
            self.exporters.pods.contains(&(namespace.into(), name.into()))
        })
    }
}

fn first<'a>(series: &'a Stored, labels: &[&str]) -> Option<&'a str> {
    labels.iter().find_map(|label| series.label(label))
}

fn socket(series: &Stored) -> Option<SocketAddr> {
    series.label("instance")?.parse().ok()
}

/// With its label.
fn cluster_of(series: &Stored) -> Option<(&'static str, &str)> {
    CLUSTER_LABELS.into_iter().find_map(|label| Some((label, series.label(label)?)))
}

/// The pod that was scraped. A page can set whichever of these labels its job does not.
fn target(series: &Stored) -> Result<Option<(&str, &str)>, &'static str> {
    let agreed = |labels: &[&str]| {
        let mut values = labels.iter().filter_map(|label| series.label(label));
        let first = values.next();
        if values.all(|other| Some(other) == first) { Ok(first) } else { Err(TWO_PODS) }
    };
    Ok(agreed(&NAMESPACE_LABELS)?.zip(agreed(&POD_LABELS)?))
}

/// No other cluster has a pod of that name.
fn has_random_name(pod: &Pod) -> bool {
    pod.controller
        .as_ref()
        .is_some_and(|it| ["ReplicaSet", "Job", "DaemonSet"].contains(&it.kind.as_str()))
}
