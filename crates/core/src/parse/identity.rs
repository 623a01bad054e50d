//! What a series' labels say about its device and its owner (value rules 2 and 3).

use std::borrow::Cow;
use std::fmt;

use super::exposition::Series;
use crate::catalog::sharing::{SliceSize, is_reservation};
use crate::text::excerpt;

/// Under which Prometheus names the pod that it has scraped.
pub const POD_LABELS: [&str; 3] = ["pod", "kubernetes_pod_name", "pod_name"];
pub const NAMESPACE_LABELS: [&str; 2] = ["namespace", "kubernetes_namespace"];

/// A GPU, or one slice of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Device {
    /// The UUID, or the host and index where there is no usable one.
    gpu: String,
    /// The MIG instance or AMD partition.
    pub slice: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    pub namespace: String,
    pub pod: String,
    pub container: String,
}

impl Device {
    pub(super) fn whole(gpu: String) -> Self {
        Self { gpu, slice: None }
    }

    /// A slice of unknown size is an equal one of the `slices` that its GPU has.
    pub fn part_of_gpu(&self, size: Option<SliceSize>, slices: usize) -> f64 {
        let equal_part = if self.slice.is_some() { 1.0 / slices.max(1) as f64 } else { 1.0 };
        size.map_or(equal_part, SliceSize::fraction)
    }

    /// Equal for the slices of one GPU.
    pub fn gpu(&self) -> &str {
        &self.gpu
    }
}

impl Owner {
    pub(super) fn new([namespace, pod, container]: [Option<&str>; 3]) -> Option<Self> {
        Some(Self {
            namespace: namespace?.to_owned(),
            pod: pod.filter(|name| !is_reservation(name))?.to_owned(),
            container: container.unwrap_or_default().to_owned(),
        })
    }
}

/// A device together with one of its owners, or with none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity {
    pub device: Device,
    /// The machine, by the best name that the page has for it.
    pub host: String,
    pub owner: Option<Owner>,
    /// Of a slice, where the labels say.
    pub size: Option<SliceSize>,
}

/// The labels of one series. As in Prometheus, an empty label is an absent one.
pub struct LabelSet<'a>(Vec<(&'a str, Cow<'a, str>)>);

impl<'a> LabelSet<'a> {
    pub fn of(series: &Series<'a>) -> Self {
        Self(series.labels().filter(|(_, value)| !value.is_empty()).collect())
    }

    pub fn of_pairs(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let present = pairs.filter(|(_, value)| !value.is_empty());
        Self(present.map(|(name, value)| (name, value.into())).collect())
    }

    /// The value of the first of these labels that is present. Azure's store returns names and values
    /// in any letter case.
    pub fn first(&self, names: &[&str]) -> Option<&str> {
        names
            .iter()
            .find_map(|wanted| self.0.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted)))
            .map(|(_, value)| &**value)
    }

    /// Equal for series that agree in the chosen labels.
    pub fn key(&self, chosen: impl Fn(&str) -> bool) -> String {
        let mut labels: Vec<_> = self.0.iter().filter(|(name, _)| chosen(name)).collect();
        labels.sort();
        labels.iter().flat_map(|(name, value)| [name, "\0", value, "\0"]).collect()
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn instance(&self) -> &str {
        self.first(&["instance"]).unwrap_or_default()
    }

    /// The pod of an engine. Never by `exported_pod`: that is the page's own claim, and an engine
    /// is believed only about its own pod.
    pub fn scraped_pod(&self) -> Option<(&str, &str)> {
        Some((self.first(&NAMESPACE_LABELS).unwrap_or_default(), self.first(&POD_LABELS)?))
    }

    /// `relabelled` says that Prometheus has put the exporter's own pod into `pod`.
    pub fn identity(&self, relabelled: bool) -> Identity {
        let host =
            self.first(&["kubernetes_node", "node", "hostname", "instance"]).unwrap_or_default();
        let usable = |uuid: &&str| {
            without_prefix(uuid).chars().any(|c| !"0-".contains(c)) && !is_filler(uuid)
        };
        let gpu = match self.first(&["uuid", "gpu_uuid"]).filter(usable) {
            Some(uuid) => usual_spelling(uuid),
            None => {
                // The exporter's own name for its host is the same on its page and on a federated
                // one.
                let host = self.first(&["hostname"]).unwrap_or(host);
                format!("{host}#{}", self.first(&["gpu", "gpu_id", "device"]).unwrap_or_default())
            }
        };
        let slice = self
            .first(&["GPU_I_ID", "gpu_partition_id"])
            .filter(|id| !is_filler(id))
            .map(str::to_owned);
        Identity {
            size: slice.as_ref().and_then(|_| self.slice_size()),
            device: Device { gpu, slice },
            host: host.to_owned(),
            owner: self.owner(relabelled),
        }
    }

    fn slice_size(&self) -> Option<SliceSize> {
        let model = self.first(&["modelName"]).unwrap_or_default();
        let of_mig = self.first(&["GPU_I_PROFILE"]).and_then(|it| SliceSize::of_mig(it, model));
        of_mig.or_else(|| SliceSize::of_amd(self.first(&["gpu_compute_partition_type"])?))
    }

    /// On a node with no GPU pods no series has `exported_pod`, and only the name gives the
    /// exporter's pod away. dcgm-exporter 1.x has no `pod` label to clash with, and ran inside
    /// node-exporter's pod.
    fn names_exporter(&self, pod: &str) -> bool {
        let by_prometheus = !self.instance().is_empty();
        let others = ["metrics-exporter", "node-exporter", "gpuscale-agent"];
        pod.contains("dcgm-exporter")
            || (by_prometheus && others.iter().any(|name| pod.contains(name)))
    }

    fn owner(&self, relabelled: bool) -> Option<Owner> {
        // Prometheus renames only the labels that clash with its own, so each falls back by itself.
        let current = (["exported_namespace", "namespace"], ["exported_container", "container"]);
        let legacy = (["pod_namespace", "namespace"], ["container_name", "container"]);
        let own = |pod: &&str| !relabelled && !self.names_exporter(pod);
        let (pod, (namespace, container)) =
            match self.first(&["exported_pod"]).or(self.first(&["pod"]).filter(own)) {
                Some(pod) => (pod, current),
                None => (self.first(&["pod_name"])?, legacy),
            };
        Owner::new([self.first(&namespace), Some(pod), self.first(&container)])
    }
}

pub(super) fn without_prefix(uuid: &str) -> &str {
    uuid.strip_prefix("GPU-").or(uuid.strip_prefix("gpu-")).unwrap_or(uuid)
}

/// So that a GPU is one device, whichever source names it.
pub(super) fn usual_spelling(uuid: &str) -> String {
    uuid.strip_prefix("gpu-").map_or_else(|| uuid.to_owned(), |rest| format!("GPU-{rest}"))
}

fn is_filler(value: &str) -> bool {
    ["NA", "N/A", "unknown"].iter().any(|filler| value.eq_ignore_ascii_case(filler))
        || value.starts_with("<<<")
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&excerpt(&self.gpu))?;
        self.slice.iter().try_for_each(|slice| write!(f, " slice {}", excerpt(slice)))
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.device)?;
        self.owner.iter().try_for_each(|owner| {
            write!(f, " (pod {}/{})", excerpt(&owner.namespace), excerpt(&owner.pod))
        })
    }
}
